"""`tune`, and where its verdict goes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from served import served
from support import photos, pixels, predict_all, seen_by, snapshot
from typer.testing import CliRunner

import edge_secl
from edge_secl import InputError, Predictor, StoreError
from edge_secl.cli import app
from edge_secl.station.serial.device import open_device


@pytest.fixture(scope="module")
def tuned(learned, tasks, tmp_path_factory):
    """Green lamps pass. Read only."""
    store = shutil.copytree(learned, tmp_path_factory.mktemp("tuned") / "store")
    edge_secl.tune(tasks["lamps"], store, good="green", miss=0.1)
    return store


@pytest.fixture
def changing(tuned, tmp_path):
    return shutil.copytree(tuned, tmp_path / "changing")


def errors(store, folder, task, good):
    """Bad parts that pass, and good ones that fail."""
    predictor = Predictor(store, threads=1)
    found = [(path.parent.name in good, predictor.predict(path, task).verdict) for path in photos(folder)]
    return found.count((False, "pass")), found.count((True, "fail"))


def pass_mark(store):
    return edge_secl.status(store)["tasks"][0]["pass_mark"]


def said(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


@pytest.mark.parametrize("goal", ["miss", "false_reject"])
def test_the_verdicts_are_those_that_tune_counted(goal, store, tasks, tmp_path):
    folder, good = shutil.copytree(tasks["lamps"], tmp_path / "lamps"), ["amber", "green"]
    for old, new in (("red", "green"), ("green", "red")):  # so that no mark is free of errors
        for path in sorted((folder / "test" / old).iterdir())[:2]:
            path.rename(folder / "test" / new / f"was-{old}-{path.name}")
    before = predict_all(Predictor(store), pixels(folder), "lamps")
    result = edge_secl.tune(folder, store, good=good, **{goal: 0.4})
    assert errors(store, folder, "lamps", good) == (result["missed"], result["rejected"]) != (0, 0)
    assert result[goal] <= 0.4 and result[f"{goal}_interval"][0] <= result[goal] < result[f"{goal}_interval"][1]
    assert len({(row["missed"], row["rejected"]) for row in result["trade"]}) > 1

    after = predict_all(Predictor(store), pixels(folder), "lamps")
    assert after[0].model == result["model"] != before[0].model
    assert [replace(answer, model=before[0].model, verdict=None, reason=None, version=2) for answer in after] == before


def test_a_dry_run_prints_the_figures_and_says_that_the_folder_is_too_small(tuned, tasks):
    before = snapshot(tuned)
    output = said("tune", "--task-dir", tasks["lamps"], "--miss", 0.05, "--dry-run", "--store", tuned)
    assert "Good: green" in output and "0.0% (0.0% to 20.6%): 0 of 16 bad parts" in output
    assert "takes 72 bad parts, and it has 16" in output and snapshot(tuned) == before
    assert not edge_secl.tune(tasks["lamps"], tuned, miss=0.3, dry_run=True)["too_small"]


def test_unknown_good_parts_that_no_mark_can_pass_are_named(changing, tasks):
    novelty = [Predictor(changing).predict(path, "lamps").novelty for path in photos(tasks["lamps"])[8:16]]
    edge_secl.set_threshold("lamps", float(np.median(novelty)), changing)
    result = edge_secl.tune(tasks["lamps"], changing, false_reject=0.1)
    assert result["good_unknown"] == result["rejected"] == errors(changing, tasks["lamps"], "lamps", ["green"])[1] == 4
    assert any("No pass mark reaches 10%" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"good": "green"}, "one of --miss"),
        ({"good": "green", "miss": 0.1, "false_reject": 0.1}, "one of --miss"),
        ({"good": "green", "miss": 5}, "0.05 for 5%"),
        ({"miss": 0.1}, "Give --good"),
        ({"good": "Green", "miss": 0.1}, "no class 'Green'"),
        ({"good": ["amber", "green", "red"], "miss": 0.1}, "no part is bad"),
        ({"name": "fasteners", "good": "nut", "false_reject": 0.1}, "no image of 'nut'"),
        ({"name": "bulbs", "miss": 0.1}, "no task 'bulbs'"),
    ],
)
def test_what_cannot_be_tuned_is_refused(options, message, learned, tasks):
    with pytest.raises(InputError, match=message):
        edge_secl.tune(tasks["lamps"], learned, dry_run=True, **options)


def test_a_train_split_is_never_scored_but_a_folder_without_splits_is(tuned, tasks, tmp_path):
    def tune(folder):
        return edge_secl.tune(folder, tuned, name="lamps", miss=0.3, dry_run=True)

    plain = shutil.copytree(tasks["lamps"] / "test", tmp_path / "lamps" / "train")
    assert tune(plain)["split"] == "all"
    with pytest.raises(InputError, match="only a train split"):
        tune(plain.parent)
    rows = [f"{path.relative_to(plain)},{path.parent.name}," for path in sorted(plain.glob("*/*"))]
    (plain / "labels.csv").write_text("\n".join(["file,label,split", *rows]))
    assert tune(plain)["split"] == "all"
    (plain / "labels.csv").write_text("\n".join(["file,label,split", *(f"{row}train" for row in rows)]))
    with pytest.raises(InputError, match="only a train split"):
        tune(plain)


def test_a_task_that_changes_meanwhile_keeps_its_change(changing, tasks):
    def change(task):
        return lambda _, done, total: done == total and edge_secl.set_threshold(task, 3, changing)

    edge_secl.tune(tasks["lamps"], changing, miss=0.2, progress=change("fasteners"))
    with pytest.raises(StoreError, match="changed while"):
        edge_secl.tune(tasks["lamps"], changing, miss=0.2, progress=change("lamps"))
    assert [task["threshold"] for task in edge_secl.status(changing)["tasks"]] == [3, 3]


def test_teaching_makes_the_mark_due_until_it_is_tuned_again(changing, tasks, tmp_path):
    edge_secl.rename("green", "go", changing)
    assert (pass_mark(changing)["good"], pass_mark(changing)["due"]) == (["go"], False)
    edge_secl.rollback(store=changing)
    edge_secl.Teacher(changing).teach(photos(tasks["lamps"])[:1], "lamps", "amber")
    assert pass_mark(changing)["due"] and Predictor(changing / "model.onnx").entries["lamps"]["pass_mark_due"]
    said("report", "--store", changing, "-o", tmp_path / "report.html")
    for text in (said("status", "--store", changing), (tmp_path / "report.html").read_text()):
        assert "0 of 16" in text and "due to be checked again" in text
    edge_secl.tune(tasks["lamps"], changing, miss=0.1)
    assert not pass_mark(changing)["due"]


def test_the_mark_follows_its_classes(changing, tasks, learn):
    learn(tasks["lamps"], changing, replace=True, head="gaussian")
    assert (pass_mark(changing)["good"], pass_mark(changing)["due"]) == (["green"], True)
    edge_secl.rename("amber", "red", changing, task="lamps", join=True)
    assert pass_mark(changing)["good"] == ["green"]
    assert errors(changing, tasks["lamps"], "lamps", ["green"])[0] == 0


def test_every_change_that_is_made_keeps_the_mark_and_calls_it_due(tuned, tasks, learn, tmp_path):
    other = shutil.copytree(tuned, tmp_path / "other")
    edge_secl.Teacher(other).teach(photos(tasks["gears"])[:2], "lamps", "gear", new=True)
    changes = {
        "join": lambda store: edge_secl.rename("amber", "green", store, join=True),
        "forget": lambda store: edge_secl.forget("lamps", store, label="amber"),
        "extend": lambda store: edge_secl.learn(tasks["gears"], store, name="lamps", extend=True),
        "merge": lambda store: edge_secl.merge(other, "lamps", store),
        "view": lambda store: learn(tasks["lamps"], store, replace=True, head="gaussian", size=32),
    }
    for name, change in changes.items():
        change(store := shutil.copytree(tuned, tmp_path / name))
        assert (pass_mark(store)["good"], pass_mark(store)["due"]) == (["green"], True), name
        assert Predictor(store, threads=1).predict(photos(tasks["lamps"])[-1], "lamps").verdict == "fail", name


def test_a_change_that_would_lose_the_mark_is_refused(changing, tasks, learn):
    edge_secl.rename("amber", "red", changing, join=True)
    before = snapshot(changing)
    for message, change in (
        ("no bad class", lambda: edge_secl.rename("red", "green", changing, join=True)),
        ("no good class", lambda: edge_secl.rename("green", "red", changing, join=True)),
        ("no bad class", lambda: edge_secl.forget("lamps", changing, label="red")),
        ("no good class", lambda: edge_secl.forget("lamps", changing, label="green")),
        ("no good class", lambda: learn(tasks["gears"], changing, name="lamps", replace=True)),
        ("no good class", lambda: learn(tasks["gears"], changing, name="lamps", replace=True, dry_run=True)),
        ("lose its pass mark", lambda: learn(tasks["plates"], changing, name="lamps", replace=True, good="good")),
    ):
        with pytest.raises(InputError, match=message):
            change()
        assert snapshot(changing) == before


def test_an_old_version_whose_good_class_was_forgotten_fails_every_part(changing, tasks):
    marked = edge_secl.status(changing)["version"]
    edge_secl.tune(tasks["lamps"], changing, good="amber", miss=0.1)
    edge_secl.forget("lamps", changing, label="green")
    edge_secl.rollback(marked, changing)
    assert pass_mark(changing)["due"] and errors(changing, tasks["lamps"], "lamps", ["amber"]) == (0, 8)


def test_the_verdict_reaches_the_command_the_service_and_the_bridge(tuned, tasks):
    lamps, predictor = photos(tasks["lamps"]), Predictor(tuned, threads=1)
    model = predictor.entries["lamps"]["model"]
    chosen = {predictor.predict(path, "lamps").verdict: path for path in lamps}
    assert set(chosen) == {"pass", "fail"}
    with served(tuned) as (client, _), open_device(tuned, None, None, 0) as device:
        for verdict, path in chosen.items():
            assert f": {verdict.upper()}, " in said("predict", path, "--store", tuned)
            assert device.classify(path.read_bytes(), "lamps").verdict == verdict
            answer = client.post("/predict", content=path.read_bytes()).json()
            assert (answer["verdict"], answer["model"]) == (verdict, model)
            assert f'verdicts_total{{task="lamps",verdict="{verdict}"}} 1.0' in client.get("/metrics").text

            image = {"name": "image", "datatype": "UINT8", "shape": [1, 48, 48, 3]}
            request = {
                "inputs": [image | {"data": seen_by(predictor, path).tolist()}],
                "outputs": [{"name": "pass_lamps"}],
            }
            answer = client.post("/v2/models/edge_secl/infer", json=request).json()
            assert (answer["outputs"][0]["data"], answer["parameters"]["model_lamps"]) == ([verdict == "pass"], model)


def test_a_defect_task_has_a_verdict_from_the_start_and_tune_moves_its_score(tasks, learn, tmp_path):
    store, plates = tmp_path / "store", tasks["plates"]
    learn(plates, store, kind="defect", good="good")
    before = Predictor(store, threads=1).predict(photos(plates)[0])
    assert before.verdict == ("fail" if before.score > 1 or before.unknown else "pass")
    result = edge_secl.tune(plates, store, miss=0.2)
    assert errors(store, plates, "plates", ["good"]) == (result["missed"], result["rejected"])
    after = Predictor(store, threads=1).predict(photos(plates)[0])
    assert after.score == pytest.approx(before.score / result["pass_mark"]) and after.model != before.model


def test_lessons_that_are_approved_while_it_scores_stay_folded_in(store, tasks):
    edge_secl.Teacher(store).teach(photos(tasks["lamps"])[0], "lamps", "amber")

    def approve(_, done, total):
        if done == total:
            edge_secl.approve("meanwhile", store)

    result = edge_secl.tune(tasks["lamps"], store, good="green", miss=0.3, progress=approve)
    assert [lesson["open"] for lesson in edge_secl.lessons(store)] == [False]
    assert not edge_secl.status(store)["damaged"] and not pass_mark(store)["due"]
    assert Predictor(store).entries["lamps"]["model"] == result["model"]
