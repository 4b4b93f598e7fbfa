"""Whether a command printed what a page quotes.

The quoted lines must all be there, in their order. `...` stands for any text. Scores, times and ids differ from run
to run, so any number matches any other, except in the lines whose point is a count.
"""

import re

GAP = "..."
VARYING = r"\b[0-9a-f]{8,}\b|-?\d+(?:[.,]\d+)*(?:e-?\d+)?"
# The counts of `watch`, `history`, `teach` and a task of objects, and the bits that a PLC reads.
COUNTS = re.compile(r"^(Parts|Frames|All parts): |now right\.$|\d objects \(|^\[\d\]:\s+[01]$")


def _pieces(quoted: str) -> list[tuple[str, bool]]:
    """Its pieces, each with whether it may vary."""
    split = [quoted] if COUNTS.search(quoted) else re.split(f"({VARYING})", quoted)
    return [(piece, bool(i % 2)) for i, piece in enumerate(split)]


def _pattern(text: str) -> str:
    """Columns are as wide as their numbers, so runs of spaces and of a table's rule may have any length."""
    loose = {" ": r"\s+", "\t": r"\s+", "─": "─+", ".": ".*"}
    parts = re.split(r"(\s+|─+|\.\.\.)", text)
    return "".join(loose[part[0]] if i % 2 else re.escape(part) for i, part in enumerate(parts))


def _as_printed(quoted: str, line: str) -> str | None:
    pieces = _pieces(quoted.strip())
    found = re.fullmatch("".join(f"({VARYING})" if varies else _pattern(text) for text, varies in pieces), line.strip())
    if not found:
        return None
    if GAP not in quoted:
        return line.rstrip()
    numbers = iter(found.groups())
    indent = quoted[: len(quoted) - len(quoted.lstrip())]
    return indent + "".join(next(numbers) if varies else text for text, varies in pieces)


def found_in(quoted: list[str], output: list[str]) -> list[str] | None:
    """The quoted lines with this output's numbers, or None if one of them is missing."""
    rest, fresh = iter(output), []
    for wanted in quoted:
        if wanted.strip() in ("", GAP):
            fresh.append(wanted)
        elif printed := next(filter(None, (_as_printed(wanted, line) for line in rest)), None):
            fresh.append(printed)
        else:
            return None
    return fresh
