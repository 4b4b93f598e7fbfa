"""Routing, unknown images, and changes to a task after it is learned."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from support import answers, cli, photos, pixels, predict_all, snapshot

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.data.images import synthetic
from edge_secl.store import Store
from edge_secl.store.retention import KEPT_VERSIONS
from edge_secl.store.tensors import tensors_in


def classes_of(source, folder, *names):
    for name in names:
        shutil.copytree(source / "train" / name, folder / name)
    return folder


def test_with_no_task_the_model_picks_it_and_the_file_agrees(discerning, tasks):
    predictor, session = Predictor(discerning), onnxruntime.InferenceSession(discerning / "model.onnx")
    for name in ("lamps", "fasteners", "plates"):
        images = pixels(tasks[name])
        found = predict_all(predictor, images)
        scores, unknown = session.run(["task_scores", "unknown"], {"image": images})
        assert [answer.task for answer in found] == [("lamps", "fasteners")[i] for i in scores.argmax(1)]
        assert [answer.unknown for answer in found] == unknown.tolist()
        assert unknown.mean() > 0.8 if name == "plates" else unknown.mean() < 0.35


def test_with_a_task_unknown_means_unlike_that_task(discerning, tasks):
    assert all(answer.unknown for answer in predict_all(Predictor(discerning), pixels(tasks["lamps"]), "fasteners"))


def test_the_threshold_can_be_changed_for_the_file_too(store, tasks):
    cli("threshold", "lamps", "0.001", "--store", store)
    images = pixels(tasks["lamps"])
    assert all(answer.unknown for answer in predict_all(Predictor(store), images, "lamps"))
    assert onnxruntime.InferenceSession(store / "model.onnx").run(["unknown"], {"image": images})[0].all()


def test_eval_route_shows_where_images_went(discerning, tasks):
    known = json.loads(cli("eval", "--task-dir", tasks["lamps"], "--route", "--json", "--store", discerning).stdout)
    assert known["routing_accuracy"] == known["accuracy"] == 1 and known["routed"] == {"lamps": 24}
    drifted = edge_secl.evaluate(tasks["plates"], discerning, route=True)
    assert drifted["unknown_rate"] > 0.8 and drifted["accuracy"] == 0 and "never learned" in drifted["warnings"][0]


def test_added_classes_leave_the_old_ones_in_their_order(store, tasks, learn, tmp_path):
    others = answers(store, tasks["fasteners"], "fasteners")
    for name, new in (("gears", "six-teeth"), ("plates", "good")):
        before = [row for folder in tasks.values() for row in answers(store, folder, "lamps")]
        result = learn(classes_of(tasks[name], tmp_path / name, new), store, name="lamps", extend=True)
        after = [row for folder in tasks.values() for row in answers(store, folder, "lamps")]
        assert result.classes == [*before[0], new]
        assert result.lesson == {"images": 24, "right": 24, "id": edge_secl.lessons(store)[-1]["id"]}
        for old, now in zip(before, after, strict=True):
            shares = np.array([now[label] for label in old])
            np.testing.assert_allclose(shares / shares.sum(), list(old.values()), atol=1e-3)
        assert all(Predictor(store).predict(p, "lamps").label == new for p in (tasks[name] / "test" / new).iterdir())
    assert edge_secl.evaluate(tasks["lamps"], store)["accuracy"] == 1
    assert answers(store, tasks["fasteners"], "fasteners") == others


def test_more_images_of_known_classes_leave_the_block_in_place(store, tasks, learn, tmp_path):
    assert learn(synthetic.write_task(tmp_path / "lamps", "lamps", 10, seed=1), store, extend=True).head == "block"
    model = Store(store).load()
    assert np.asarray(model.task("lamps").gaussian.counts).tolist() == [34, 34, 34]
    assert model.task("lamps").block in {layer.block for layer in model.layers}
    assert edge_secl.evaluate(tasks["lamps"], store)["accuracy"] == 1


def test_five_images_a_class_are_learned_with_a_warning(learn, tasks, tmp_path):
    result = learn(synthetic.write_task(tmp_path / "lamps", "lamps", 5), tmp_path / "store")
    assert result.head == "gaussian" and any("rough" in warning for warning in result.warnings)
    assert edge_secl.evaluate(tasks["lamps"], tmp_path / "store")["accuracy"] > 0.9


def test_replace_keeps_the_place_and_output_and_other_tasks(store, tasks, learn):
    others = answers(store, tasks["fasteners"], "fasteners")
    learn(tasks["plates"], store, name="lamps", replace=True)
    first = Predictor(store).entries["lamps"]
    assert (first["output"], first["classes"]) == ("logits_lamps", ["cracked", "drilled", "good"])
    assert answers(store, tasks["fasteners"], "fasteners") == others


def test_replace_keeps_the_threshold_that_the_user_set(store, tasks, learn):
    edge_secl.set_threshold("lamps", 1.5, store)
    learn(tasks["lamps"], store, replace=True, epochs=2)
    assert edge_secl.status(store)["tasks"][0]["threshold"] == 1.5


def test_copies_of_an_image_count_as_one_image(tasks, learn, tmp_path):
    for extend, count in ((False, 24), (True, 48)):
        learn(tasks["lamps"], tmp_path, flip=True, head="gaussian", extend=extend)
        assert np.asarray(Store(tmp_path).load().task("lamps").gaussian.counts).tolist() == [count] * 3


def test_rename_changes_names_but_no_output_or_number(store, tasks):
    before = answers(store, tasks["lamps"], "lamps")
    cli("rename", "lamps", "Größe <b>", "--store", store)
    cli("rename", "amber", "=1+1", "--store", store)
    after = answers(store, tasks["lamps"], "Gro\u0308ße <b>")
    assert list(after[0]) == ["=1+1", "green", "red"]
    assert [list(row.values()) for row in after] == [list(row.values()) for row in before]
    assert Predictor(store / "model.onnx").first.metadata["tasks"][0]["output"] == "logits_lamps"
    assert "=1+1" in edge_secl.status(store)["tasks"][0]["validation"]["confusion"]
    for old, new, task in (("fasteners", "Größe <b>", None), ("nut", "bolt", None), ("red", "x", "fasteners")):
        with pytest.raises(InputError):
            edge_secl.rename(old, new, store, task=task)


def test_rollback_restores_answers_under_a_new_number_and_goes_on_back(store, tasks, learn):
    before = answers(store, tasks["lamps"], None)
    learn(tasks["gears"], store, name="lamps", replace=True, head="gaussian")
    assert json.loads(cli("rollback", "--json", "--store", store).stdout)["version"] == 4
    assert answers(store, tasks["lamps"], None) == answers(store / "model.onnx", tasks["lamps"], None) == before
    assert edge_secl.rollback(store=store)["tasks"] == ["lamps"]
    with pytest.raises(InputError, match="no earlier version"):
        edge_secl.rollback(store=store)
    assert edge_secl.rollback(2, store)["tasks"] == ["lamps", "fasteners"]


def test_old_versions_are_bounded_and_share_their_tensors(store):
    files, learned = set(snapshot(store)), edge_secl.status(store)["version"]
    for i in range(KEPT_VERSIONS + 2):
        edge_secl.set_threshold("lamps", 1 + i, store)
    kept = sorted(version["version"] for version in edge_secl.status(store)["versions"])
    assert kept == [learned, *range(learned + 3, learned + 3 + KEPT_VERSIONS)]
    assert set(snapshot(store)) == files
    with pytest.raises(InputError, match="no version 1 "):
        edge_secl.rollback(1, store)


def test_forget_removes_the_parameters_from_every_version(store, tasks):
    model, others = Store(store).load(), answers(store, tasks["fasteners"], "fasteners")
    task = model.task("lamps")
    own = [
        task.parameters.heads,
        task.gaussian.means,
        task.importance,
        [x for x in model.layers if x.block == task.block],
    ]
    secrets = [np.asarray(tensor).tobytes() for tensor in tensors_in(own)]
    assert secrets[0] in (store / "model.onnx").read_bytes()
    edge_secl.rename("lamps", "lights", store)

    assert "Nothing that it learned remains" in cli("forget", "lights", "--store", store).stdout
    left = b"".join(snapshot(store).values())
    assert not any(secret in left for secret in (*secrets, b"amber"))
    assert edge_secl.rollback(1, store)["tasks"] == []
    assert edge_secl.rollback(2, store)["tasks"] == ["fasteners"]
    assert answers(store, tasks["fasteners"], "fasteners") == others


def test_a_store_whose_tasks_are_all_forgotten_learns_again(store, tasks, learn):
    for name in ("lamps", "fasteners"):
        edge_secl.forget(name, store)
    onnxruntime.InferenceSession(store / "model.onnx")
    assert "no task" in cli("predict", photos(tasks["lamps"])[0], "--store", store, code=2).stderr
    cli("status", "--store", store)
    assert learn(tasks["lamps"], store, head="gaussian").version == 5


@pytest.fixture(scope="module")
def cnn_store(tmp_path_factory, tasks, learn):
    """Three tasks on a CNN, the last of which reads the block of the second."""
    path = tmp_path_factory.mktemp("cnn") / "store"
    for name in ("first", "second", "third"):
        assert learn(tasks["lamps"], path, name=name, trunk="cnn-small", size=32, epochs=4).head == "block"
    return path


def test_filters_that_another_task_reads_stay_until_it_goes(cnn_store, tasks, tmp_path):
    store = shutil.copytree(cnn_store, tmp_path / "store")
    before = answers(store, tasks["lamps"], "third")
    for name, part in (("second", "block"), ("first", "trunk")):
        (remains,) = edge_secl.forget(name, store)["remains"]
        assert (remains["part"], remains["read_by"]) == (part, ["third"])
    assert answers(store, tasks["lamps"], "third") == before
    assert edge_secl.forget("third", store)["remains"] == []
    assert not list((store / "tensors").iterdir())


def test_merge_brings_a_task_with_the_blocks_that_it_reads(cnn_store, tasks, tmp_path):
    store = shutil.copytree(cnn_store, tmp_path / "store")
    edge_secl.rollback(1, store)
    edge_secl.forget("second", store)
    cli("merge", cnn_store, "--task", "third", "--store", store)
    assert list(Predictor(store).tasks) == ["first", "third"]
    assert answers(store, tasks["lamps"], "third") == answers(cnn_store, tasks["lamps"], "third")


def test_merge_fills_a_new_store_and_keeps_unlike_trunks_apart(learned, cnn_store, tasks, learn, tmp_path):
    edge_secl.merge(learned, "fasteners", tmp_path / "new")
    assert answers(tmp_path / "new", tasks["fasteners"], None) == answers(learned, tasks["fasteners"], "fasteners")
    assert not edge_secl.merge(learned, "fasteners", tmp_path / "new")["changed"]
    learn(tasks["gears"], tmp_path / "other", trunk="cnn-small", size=32, epochs=1)
    for store in (tmp_path / "new", tmp_path / "other"):
        edge_secl.merge(cnn_store, "second", store)
        assert [view["file"] for view in edge_secl.status(store)["views"]] == ["model.onnx", "model-cnn-small-32.onnx"]
        assert answers(store, tasks["lamps"], "second") == answers(cnn_store, tasks["lamps"], "second")
