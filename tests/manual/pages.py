"""The manual's pages, and the blocks of code in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support import ROOT

TUTORIAL = ROOT / "docs" / "tutorial.md"
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
EXAMPLES = sorted(page for folder in ("reference", "how") for page in (ROOT / "docs" / folder).glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```\n", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Command:
    line: str
    quoted: list[str]  # the output that the page shows


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file_name(self) -> str | None:
        """A block that the reader is to save starts with its file's name, as a comment."""
        found = re.match(r"# ([\w-]+\.\w+)\n", self.text)
        return found and found[1]

    def commands(self) -> list[Command]:
        """Those of a `console` block, where each follows a prompt."""
        found = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", self.text, re.MULTILINE)
        return [Command(line, quoted.splitlines()) for line, quoted in found]


def blocks(page: Path) -> list[Block]:
    return [Block(language, textwrap.dedent(text)) for language, text in FENCED.findall(page.read_text())]


def prose(page: Path) -> str:
    return FENCED.sub("", page.read_text())
