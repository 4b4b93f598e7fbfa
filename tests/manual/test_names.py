"""Whatever a page names is there: the pages and headings that it links to, and the commands and options it shows."""

import re
import shlex

import pytest
from manual.pages import PAGES, blocks, prose
from support import ROOT
from typer.main import get_command

from edge_secl.cli import app

COMMANDS = get_command(app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    """Each link within the project, as its file and its anchor."""
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]*)', prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def command_lines(page):
    """The words after `edge-secl`, in blocks that are run, in those that are not, and in systemd's units."""
    for block in blocks(page):
        lines = {"console": "\n".join(x.line for x in block.commands()), "sh": block.text, "ini": block.text}
        text = lines.get(block.language, "").replace("\\\n", " ")
        for line in re.findall(r"(?:^|bin/|\| )edge-secl (\w[^|&>\n]*)", text, re.MULTILINE):
            yield shlex.split(line, comments=True)


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert not broken


def test_every_page_can_be_reached_from_the_readme():
    listed = {to for to, _ in links(ROOT / "README.md")}
    assert not [page for page in PAGES if "docs" in page.relative_to(ROOT).parts and page not in listed]


@each_page
def test_every_command_line_is_one_that_the_program_takes(page):
    for name, *words in command_lines(page):
        if "--help" not in words:
            COMMANDS[name].make_context(name, words)  # parses and converts, and runs nothing


@each_page
def test_every_option_in_the_text_belongs_to_its_command(page):
    for name, rest in re.findall(r"`(?:edge-secl )?([a-z-]+) ([^`]*)`", prose(page)):
        if name in COMMANDS and page.name != "CHANGELOG.md":
            known = {"--help", *(flag for option in COMMANDS[name].params for flag in option.opts)}
            assert set(re.findall(r"--[a-z-]+", rest)) <= known, f"{name} {rest}"
