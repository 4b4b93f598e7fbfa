"""`doctor`."""

from typer import Exit

from edge_secl.cli.options import JsonOption
from edge_secl.cli.output import say


def doctor(as_json: JsonOption = False) -> None:
    """Check the install, the board, its memory, torch and onnxruntime. Exits with 1 if something is at fault."""
    from edge_secl.device.doctor import examine
    from edge_secl.device.installation import render

    findings = examine()
    say(render(findings, as_json))
    raise Exit(1 if any(finding.remedy for finding in findings) else 0)
