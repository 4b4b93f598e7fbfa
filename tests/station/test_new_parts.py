"""A source, a trigger or an output is one function and one line in a table, whatever kind of task answers."""

import pickle
from contextlib import contextmanager
from itertools import islice

import pytest
from PIL import Image
from toy_kind import Tagged, tinted_pictures

import edge_secl
from edge_secl.settings import KINDS
from edge_secl.station.outputs import OUTPUTS
from edge_secl.station.outputs.output import Output
from edge_secl.station.sources import SOURCES
from edge_secl.station.sources.source import Frame, Source
from edge_secl.station.triggers import TRIGGERS, every_frame


@pytest.fixture
def tints(tmp_path, monkeypatch, learn):
    monkeypatch.setitem(KINDS, "tags", "toy_kind")
    learn(tinted_pictures(tmp_path / "tints"), tmp_path / "store", kind="tags")
    return tmp_path / "store"


@pytest.fixture
def shown(tmp_path):
    """The answers that a toy output gets, while `slides:N,N,...` is a source of the learned pictures."""
    answers = []

    def slides(text, timeout):
        def read():
            for number, name in enumerate(text.removeprefix("slides:").split(",")):
                path = tmp_path / "tints" / f"{name}.png"
                yield Frame(number, number, path.name, lambda path=path: Image.open(path).convert("RGB"))

        return Source(text, read, live=False) if text.startswith("slides:") else None

    class Display(Output):
        def tell(self, news):
            answers.extend(news.reported)

    SOURCES.append(slides)
    OUTPUTS.append(lambda settings, source, controls: Display())
    yield answers
    del SOURCES[-1], OUTPUTS[-1]


def test_a_toy_kind_source_and_output_go_from_learn_to_an_answer(tints, shown, tmp_path):
    settings = {"on_change": True, "csv": tmp_path / "a.csv", "keep": tmp_path / "kept"}
    answers = list(edge_secl.watch("slides:1,5,3,2", tints, tasks="tints", **settings))
    assert [(answer.frame, answer.tags) for answer in shown] == [(0, ["red"]), (2, ["blue", "red"]), (3, ["blue"])]
    assert answers == shown == pickle.loads(pickle.dumps(shown))
    assert isinstance(answers[0], Tagged)
    assert answers[0].as_json().items() >= {"path": "1.png", "label": None, "tags": ["red"]}.items()
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 4
    assert not list(tmp_path.glob("kept/*/doubtful"))  # no confidence is not a low one


def test_a_toy_trigger_chooses_the_frames(tints, shown):
    @contextmanager
    def every_other(line):
        with every_frame(line) as frames:
            yield islice(frames, 0, None, 2)

    TRIGGERS.insert(0, (every_other, lambda line: True))
    try:
        assert [answer.path for answer in edge_secl.watch("slides:1,5,3,2", tints, tasks="tints")] == ["1.png", "3.png"]
    finally:
        del TRIGGERS[0]


def test_watch_is_held_to_a_memory_budget(learned, shown):
    with pytest.raises(edge_secl.BudgetError, match=r"--memory-budget \d+MiB"):
        edge_secl.watch("slides:1", learned, memory_budget="20MiB")
