"""What the commands say to someone who has read nothing else."""

import re
import shlex

import pytest
from support import photos
from typer.testing import CliRunner

from edge_secl.cli import JOBS, app
from edge_secl.kinds.kind import kind_named

JARGON = re.compile(r"(?<![-\w])(trunk|head|block|filter|gaussian|novelty)s?\b", re.IGNORECASE)


def said(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("command", [name for names in JOBS.values() for name in names if name != "learn"])
def test_help_uses_no_term_of_art(command):
    assert not JARGON.findall(said(command, "--help"))


def test_the_help_of_learn_explains_each_term_before_it_uses_it():
    text = said("learn", "--help")
    assert "The trunk (the pretrained network" in text and "(a filter is one pattern detector)" in text
    assert not JARGON.findall(text.partition("The trunk (")[0])


def test_learn_says_what_to_rely_on_and_then_gives_commands_that_work(tasks, trunk, tmp_path):
    store = ("--store", tmp_path / "my store")
    small = ("--trunk", trunk, "--size", 48, "--head", "gaussian", *store)
    text = said("learn", "--task-dir", tasks["lamps"], "--name", "signal lamps", *small)
    assert text.index("Accuracy") < text.index("Next:") < text.index("memory")
    assert not JARGON.findall(text.replace(str(tmp_path), ""))
    ours = {"PHOTO": photos(tasks["lamps"])[0], "CLASS": "amber"}
    commands = [shlex.split(line) for line in re.findall(r"  edge-secl (.*)", text)]
    assert [words[0] for words in commands] == ["predict", "eval", "teach"]
    for words in commands:
        assert not JARGON.findall(said(*(ours.get(word, word) for word in words)))

    text = said("learn", "--task-dir", tasks["gears"], "--name", "signal lamps", "--extend", *store)
    assert "six-teeth" in text and "Took back" in said(*shlex.split(re.findall(r"  edge-secl (undo .*)", text)[0]))
    assert not JARGON.findall(said("status", *store))


def test_extending_a_task_of_objects_speaks_of_finding_and_not_of_labels():
    result = {"task": "trays", "classes": ["nut", "washer"], "lesson": {"images": 5, "right": 4}}
    text = "\n".join(kind_named("objects").tell_extended(result))
    assert "finds: nut, washer" in text and "4 of those 5" in text and "label" not in text
