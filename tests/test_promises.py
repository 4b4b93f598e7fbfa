"""What a release promises: its programs keep working, and its stores keep opening.

`fixtures/interface.txt` lists what the manual and `--help` show, a name a line. A line goes only with an upgrade step
in the changelog.
"""

import inspect
import json
import re
import shutil
from dataclasses import fields, is_dataclass

import onnxruntime
import pytest
from filming import film, lamp
from parts import write_mvtec
from served import served
from support import ROOT, photos, snapshot
from typer.main import get_command
from typer.testing import CliRunner

import edge_secl
from edge_secl.cli import app
from edge_secl.settings import Settings
from edge_secl.station.settings import WatchSettings
from firmware_bridge.__main__ import app as board_app

FIXTURES = ROOT / "tests" / "fixtures"


def commands():
    for program, typer_app in (("edge-secl", app), ("firmware_bridge", board_app)):
        for name, command in get_command(typer_app).commands.items():
            arguments = [p for p in command.params if p.param_type_name == "argument"]
            yield f"command {program} {name}"
            yield from (f"command {program} {name} argument {i + 1}" for i in range(len(arguments)))
            yield from (f"command {program} {name} {flag}" for p in command.params for flag in p.opts if "-" in flag)


def python_names():
    methods = {f"Predictor.{name}": getattr(edge_secl.Predictor, name) for name in ("predict", "predict_each")}
    methods["Teacher.teach"] = edge_secl.Teacher.teach
    for name, value in ({name: getattr(edge_secl, name) for name in edge_secl.__all__} | methods).items():
        yield f"python {name}"
        if is_dataclass(value):
            yield from (f"python {name}.{field.name}" for field in fields(value))
        elif not (inspect.isclass(value) and issubclass(value, Exception)):
            named = [p for p in inspect.signature(value).parameters.values() if p.name not in ("self", "options")]
            for place, p in enumerate(named, 1):
                yield f"python {name}({p.name})"  # a program may go on giving one that has gained a default
                yield from [f"python {name}({p.name}=)"] * (p.default is not p.empty)
                yield from [f"python {name}({p.name}) at {place}"] * (p.kind != p.KEYWORD_ONLY)
    yield from (f"python learn({field.name}=)" for field in fields(Settings))
    yield from (f"python watch({field.name}=)" for field in fields(WatchSettings))


def keys(kind, value):
    """Those of an object and of the objects inside it, but for those whose keys are the user's names."""
    for key, inner in value.items():
        yield f"{kind} {key}"
        first = inner[0] if isinstance(inner, list) and inner else inner
        if key in ("plan", "tasks", "views") and isinstance(first, dict):
            yield from (f"{kind} {key}.{name}" for name in first)


def mislabelled(folder, scratch):
    copy = shutil.copytree(folder / "test", scratch / "mislabelled")
    min((copy / "red").iterdir()).rename(copy / "green" / "stray.jpg")
    return copy


def json_keys(store, other, tasks, scratch):
    lamps, plates = tasks["lamps"], write_mvtec(scratch / "plates", good=6)
    for words in (
        ("learn", "--task-dir", tasks["gears"], "--dry-run"),
        ("learn", "--task-dir", tasks["gears"], "--head", "gaussian"),
        ("predict", photos(lamps)[0]),
        ("eval", "--task-dir", lamps, "--route"),
        ("review", "--task-dir", mislabelled(lamps, scratch)),
        ("tune", "--task-dir", lamps, "--good", "green", "--miss", 0.1),
        ("status",),
        ("watch", film(scratch / "lamp.mp4", [lamp("red")])),
        ("teach", photos(lamps)[0], "--task", "lamps", "--label", "red", "--id", "first"),
        ("lessons",),
        ("undo", "first"),
        ("approve", "monday"),
        ("learn", "--task-dir", plates, "--trunk", "resnet18", "--size", 48),
        ("predict", plates / "test" / "left", "--task", "plates", "--heatmaps", scratch / "maps"),
    ):
        said = CliRunner().invoke(app, [*map(str, words), "--store", str(store), "--json"], catch_exceptions=False)
        printed = json.loads(said.stdout.splitlines()[-1])
        yield from keys(f"json {words[0]}" + " --dry-run" * ("--dry-run" in words), printed)
    session = onnxruntime.InferenceSession(other / "model.onnx")
    yield from keys("onnx metadata", json.loads(session.get_modelmeta().custom_metadata_map["edge_secl"]))
    yield from (f"onnx value {value.name} {value.type}" for value in (*session.get_inputs(), *session.get_outputs()))


def routes(store, photo):
    with served(store) as (client, _):
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            yield from (f"route {method.upper()} {path}" for method in methods)
        yield from (f"route GET {path}" for path in ("/", "/docs") if client.get(path).is_success)
        yield from keys("json /predict", client.post("/predict?task=lamps", content=photo.read_bytes()).json())
        yield from keys("json /tasks", client.get("/tasks").json())
        names = re.findall(r"^# TYPE (edge_secl_\w+)", client.get("/metrics").text, re.MULTILINE)
        yield from (f"metric {name}" for name in names if not name.endswith("_created"))


def test_all_that_the_manual_shows_is_there(store, learned, tasks, tmp_path):
    found = {*commands(), *python_names(), *json_keys(store, learned, tasks, tmp_path)}
    found |= set(routes(learned, photos(tasks["lamps"])[0]))
    released = set((FIXTURES / "interface.txt").read_text().splitlines())
    assert sorted(released - found) == [], "released programs use these"


@pytest.fixture
def released_store(tmp_path):
    """Format 1: `lamps` with a block and a class added later, and `fasteners` with the Gaussian head alone."""
    return shutil.copytree(FIXTURES / "store-1", tmp_path / "released")


def assert_answers_as_released(model):
    predictor = edge_secl.Predictor(model)
    for name, then in json.loads((FIXTURES / "store-1-answers" / "answers.json").read_text()).items():
        now = predictor.predict(FIXTURES / "store-1-answers" / name)
        assert (now.task, now.label, now.unknown) == (then["task"], then["label"], then["unknown"])
        assert now.novelty == pytest.approx(then["novelty"], rel=1e-2)
        assert now.probabilities == pytest.approx(then["probabilities"], abs=1e-3)


def test_a_store_of_format_1_opens_whole_and_answers_as_it_did(released_store):
    before, found = snapshot(released_store), edge_secl.status(released_store)
    assert not found["damaged"] and [task["head"] for task in found["tasks"]] == ["block", "gaussian"]
    assert_answers_as_released(released_store)
    assert_answers_as_released(released_store / "model.onnx")
    assert snapshot(released_store) == before


def test_a_store_of_format_1_goes_on_learning_and_keeps_its_history(released_store, tasks):
    assert edge_secl.learn(tasks["gears"], released_store, device="cpu", epochs=2).filters["trained"]
    assert edge_secl.rollback(store=released_store)["tasks"] == ["lamps", "fasteners"]
    assert_answers_as_released(released_store)
    edge_secl.rollback(1, released_store)
    assert edge_secl.Predictor(released_store).tasks == {"lamps": ["amber", "green"]}
