"""`doctor`."""

from dataclasses import asdict

from typer import Exit

from edge_secl.cli.options import JsonOption
from edge_secl.cli.output import print_json, say


def doctor(as_json: JsonOption = False) -> None:
    """Check the board, its memory, torch and onnxruntime. Exits with 1 if something is at fault."""
    from edge_secl.device.doctor import examine

    findings = examine()
    sound = not any(finding.remedy for finding in findings)
    if as_json:
        print_json({"ok": sound, "checks": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            say(f"{'FAULT' if finding.remedy else 'ok':6}{finding.subject:13}{finding.found}")
            if finding.remedy:
                say(f"{'':19}{finding.remedy}")
    raise Exit(0 if sound else 1)
