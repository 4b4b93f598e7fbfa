"""Faults of the install that stop the command line from starting. It imports nothing that an install provides."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata

OLDEST_TYPER = (0, 16)  # earlier ones fail with click 8.2 and later
REINSTALL = "In the checkout, run `pip install --upgrade pip`, then `pip install .`"


@dataclass(frozen=True)
class Finding:
    subject: str
    found: str
    remedy: str | None = None  # set when this is a fault


def render(findings: Sequence[Finding], as_json: bool) -> str:
    if as_json:
        sound = not any(finding.remedy for finding in findings)
        return json.dumps({"ok": sound, "checks": [asdict(finding) for finding in findings]})
    lines = []
    for finding in findings:
        lines.append(f"{'FAULT' if finding.remedy else 'ok':6}{finding.subject:13}{finding.found}")
        if finding.remedy:
            lines.append(f"{'':19}{finding.remedy}")
    return "\n".join(lines)


def installed(name: str) -> str | None:
    """The version of a distribution, or None."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def faults() -> list[Finding]:
    found = []
    if installed("UNKNOWN") and not installed("edge-secl"):
        cause = "it was built as UNKNOWN-0.0.0, with no command and no dependencies, by a setuptools older than 61"
        found.append(Finding("install", cause, f"Run `pip uninstall UNKNOWN`. {REINSTALL}"))
    elif missing := [name for name in ("numpy", "psutil", "typer") if not installed(name)]:
        found.append(Finding("install", f"this Python lacks {', '.join(missing)}", REINSTALL))
    typer = installed("typer")
    if typer and tuple(map(int, re.findall(r"\d+", typer)[:2])) < OLDEST_TYPER:
        remedy = "Run `pip install 'typer>={}.{}'`.".format(*OLDEST_TYPER)
        found.append(Finding("typer", f"{typer} is too old, and fails with click 8.2 and later", remedy))
    return found
