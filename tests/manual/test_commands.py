"""The tutorial and each guide are followed as they are written, and must print what they quote.

A `console` block is run. Every other page, those of the reference too, starts in a copy of the folder that the tutorial
leaves. An `sh` block cannot be run here, and in a guide its first line says what it needs.

`REWRITE_MANUAL=1 pytest tests/manual` puts what the commands print into the pages. A quote that still matches keeps its
`...`. One that does not, or that is a lone `?`, becomes the whole output: trim it.
"""

import fcntl
import os
import re
import shutil
import time

import pytest
from manual.pages import EXAMPLES, GUIDES, TUTORIAL, Command, blocks
from manual.quotes import found_in
from manual.terminal import Terminal
from support import ROOT

from edge_secl.device import builds

REWRITE = bool(os.environ.get("REWRITE_MANUAL"))
TOOLS = ("curl", "mbpoll", "mosquitto", "mosquitto_sub", "mosquitto_pub")
# These only look at a running station, which a reader's pace gives the time to start or to answer.
LOOKS = re.compile(r"curl (-s )?'?http|mbpoll .* -c \d|edge-secl history|mosquitto_sub")
PATIENCE = 60  # seconds


def output_of(command: Command, terminal: Terminal) -> list[str]:
    deadline = time.monotonic() + PATIENCE

    def is_final(output):
        if found_in(command.quoted, output) is not None or (output and command.quoted == ["?"]):
            return True
        time.sleep(0.2)
        return time.monotonic() > deadline

    job = terminal.start(command.line)
    if job in terminal.background:
        while job.process.is_alive() and not is_final(job.output()):
            pass
        return job.output()
    code = job.wait()
    while terminal.background and LOOKS.match(command.line) and not is_final(job.output()):
        code = (job := terminal.start(command.line)).wait()
    refused = any(line.startswith("Error: ") for line in command.quoted)
    assert code in ((2, 3) if refused else (0,)), "\n".join([command.line, *job.output()])
    return job.output()


def check(command: Command, terminal: Terminal) -> list[str]:
    """Gives the quoted lines as they were printed this time."""
    if command.line.startswith("kill %"):
        terminal.stop_background()
        return []
    if command.line.startswith("export "):
        terminal.environment.update([command.line.removeprefix("export ").split("=", 1)])
        return []
    if command.line.startswith("unset "):
        del terminal.environment[command.line.removeprefix("unset ")]
        return []
    output = output_of(command, terminal)
    fresh = found_in(command.quoted, output)
    assert REWRITE or fresh is not None, "\n".join([f"$ {command.line}", *command.quoted, "It printed:", *output])
    return output if fresh is None else fresh


def follow(page, folder):
    text = page.read_text()
    if missing := [tool for tool in TOOLS if f"$ {tool} " in text and not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    done = ""
    with Terminal(folder, ROOT) as terminal:
        for block in blocks(page):
            if block.file_name:
                (folder / block.file_name).write_text(terminal.with_free_ports(block.text))
            for command in block.commands() if block.language == "console" else ():
                before, text = text.split("\n".join([f"$ {command.line}", *command.quoted, ""]), 1)
                done += before + "\n".join([f"$ {command.line}", *check(command, terminal), ""])
                if REWRITE:
                    page.write_text(done + text)
        assert not terminal.background, "the page leaves a command running"


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory, pretrained):
    """The folder in which the tutorial was followed: once, however many workers run the tests."""
    if not builds.torch_build():
        pytest.skip("the tutorial's install has torch")
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with (base / "tutorial.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (base / "tutorial").exists():
            follow(TUTORIAL, folder := tmp_path_factory.mktemp("tutorial"))
            folder.rename(base / "tutorial")
    return base / "tutorial"


def test_the_tutorial_ends_with_verdicts_on_a_belt(after_tutorial):
    commands = [command for block in blocks(TUTORIAL) for command in block.commands()]
    belt = [command for command in commands if "--find motion --task" in command.line and command.line[-1] != "&"][-1]
    assert re.fullmatch(r"Parts: \d+, of which [1-9]\d* passed and [1-9]\d* failed\.", belt.quoted[-1])
    assert (after_tutorial / "edge-secl-store" / "model.onnx").exists()


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_can_be_followed(page, after_tutorial, tmp_path):
    follow(page, shutil.copytree(after_tutorial, tmp_path / "work"))


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: f"{page.parent.name}-{page.stem}")
def test_the_examples_on_the_other_pages_print_what_they_show(page, after_tutorial, tmp_path):
    follow(page, shutil.copytree(after_tutorial, tmp_path / "work"))


@pytest.mark.parametrize("page", [TUTORIAL, *GUIDES], ids=lambda page: page.stem)
def test_a_block_that_is_not_run_says_what_it_needs(page):
    for block in blocks(page):
        assert block.language != "sh" or block.text.startswith("# Needs "), block.text
        assert block.language != "console" or block.text.startswith("$ "), block.text
        assert block.language, block.text


@pytest.mark.parametrize(
    ("quoted", "matches"),
    [
        (["a.jpg: good (97%)", "Parts: 3, of which 2 passed"], True),
        (["a.jpg: ...", "..."], True),
        (["a.jpg: cracked (97%)"], False),
        (["a.jpg: good"], False),
        (["Parts: 3, of which 3 passed"], False),
        (["Parts: 3, of which 2 passed", "a.jpg: good (97%)"], False),
    ],
)
def test_a_quote_may_differ_in_its_scores_but_not_in_its_words_or_counts(quoted, matches):
    output = ["a.jpg:  good (99.5%)", "b.jpg: good (80%)", "Parts: 3, of which 2 passed"]
    assert (found_in(quoted, output) is not None) == matches
