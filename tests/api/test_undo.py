"""`lessons`, `undo`, `approve`, `--check`, and what `rollback` and `merge` make of lessons."""

import json
import random
import shutil
from datetime import timedelta

import numpy as np
import pytest
from support import ROOT, answers, cli, photos, snapshot

import edge_secl
from edge_secl import HarmError, InputError, Predictor, Teacher
from edge_secl.kinds import ledger
from edge_secl.kinds.kind import kind_named
from edge_secl.store import Store, retention


def shots(folder, label, split="test"):
    return sorted((folder / split / label).iterdir())


def listed(store, key="id", **only):
    return [lesson[key] for lesson in edge_secl.lessons(store) if lesson.items() >= only.items()]


def kept_features(store, task="lamps"):
    return [np.asarray(lesson.added.values).tobytes() for lesson in Store(store).contents().task(task).ledger.open]


def holds_any(store, secrets):
    stored = b"".join(snapshot(store).values())
    return any(secret in stored for secret in secrets)


def test_undo_gives_the_task_that_never_had_those_lessons_and_erases_them(store, tasks, tmp_path):
    lamps, clean = tasks["lamps"], shutil.copytree(store, tmp_path / "clean")
    others, teacher = answers(store, tasks["fasteners"], "fasteners"), Teacher(store)
    wrong = [teacher.teach(photo, "lamps", "green", by="night shift").id for photo in shots(lamps, "red")[:3]]
    secrets = kept_features(store)
    for each in (teacher, Teacher(clean)):
        for photo in (*shots(lamps, "amber")[:6], *shots(lamps, "green")[:6]):
            each.teach(photo, "lamps", photo.parent.name)
    assert listed(store, by="night shift") == wrong
    assert listed(store, "was")[0] == ["red"] and listed(store, "names")[0] == [str(shots(lamps, "red")[0])]
    assert holds_any(store, secrets) and answers(store, lamps, "lamps") != answers(clean, lamps, "lamps")

    assert f"Took back {wrong[0]}" in cli("undo", *wrong, "--store", store).stdout
    for found, wanted in zip(answers(store, lamps, "lamps"), answers(clean, lamps, "lamps"), strict=True):
        assert found == pytest.approx(wanted, abs=1e-4)
    assert answers(store, tasks["fasteners"], "fasteners") == others
    assert len(listed(store, open=True)) == 12 and not holds_any(store, secrets)
    edge_secl.rollback(store=store)
    assert len(listed(store)) == 12 and Predictor(store).predict(shots(lamps, "red")[0], "lamps").label == "red"


def test_a_lesson_is_doubtful_if_it_contradicts_a_sure_answer_or_its_picture_is_a_stranger(discerning, tasks, tmp_path):
    store = shutil.copytree(discerning, tmp_path / "store")
    predictor, teacher = Predictor(store), Teacher(store)
    answered = {photo: predictor.predict(photo, "fasteners") for photo in photos(tasks["fasteners"])}
    right, sure = sorted((x for x in answered if not answered[x].unknown), key=lambda x: answered[x].confidence)[-2:]
    assert not teacher.teach(right, "fasteners", answered[right].label).doubtful
    wrong = teacher.teach(sure, "fasteners", min(answered[sure].probabilities, key=answered[sure].probabilities.get))
    stranger = teacher.teach(photos(tasks["lamps"])[0], "fasteners", "nut")
    assert "sure of another label" in wrong.warnings[0] and f"undo {stranger.id}" in stranger.warnings[0]
    assert listed(store, doubtful=True) == [wrong.id, stranger.id]
    assert "open, doubtful" in cli("lessons", "--store", store).stdout


def test_undo_takes_a_new_class_or_task_with_it_and_refuses_what_it_cannot_do(store, tasks):
    teacher, photo = Teacher(store), photos(tasks["gears"])[0]
    before = answers(store, tasks["lamps"], "lamps")
    ids = [teacher.teach(photo, task, "gear", new=True).id for task in ("lamps", "gears")]
    edge_secl.rename("gear", "cog", store, task="lamps")
    stored = snapshot(store)
    with pytest.raises(InputError, match="no open lesson 'typo'"):
        edge_secl.undo([ids[0], "typo"], store)
    assert snapshot(store) == stored
    assert edge_secl.undo(ids, store)["classes_gone"] == {"lamps": ["cog"], "gears": ["gear"]}
    assert list(Predictor(store).tasks) == ["lamps", "fasteners"] and answers(store, tasks["lamps"], "lamps") == before


def test_a_picture_has_one_open_lesson_and_an_id_is_used_once(store, tasks):
    (photo, other, *_), teacher = shots(tasks["lamps"], "red"), Teacher(store)
    first = teacher.teach(photo, "lamps", "green", id="tap 1")
    second = teacher.teach(photo.read_bytes(), "lamps", "red")
    stored = snapshot(store)
    assert second.replaced == ["tap 1"] and teacher.teach(photo, "lamps", "red").id == second.id
    assert teacher.teach(other, "lamps", "green", id="tap 1") == first and snapshot(store) == stored

    words = ("teach", other.parent, "--task", "lamps", "--label", "red", "--id", "batch", "--json", "--store", store)
    reply = json.loads(cli(*words).stdout)
    edge_secl.approve("monday", store)
    assert json.loads(cli(*words).stdout) == reply and listed(store, "images") == [1, 8]


def test_lessons_push_out_no_approved_version_nor_the_last_learn_or_tune(store, tasks):
    lamps, teacher = tasks["lamps"], Teacher(store)
    first = teacher.teach(shots(lamps, "red")[0], "lamps", "red").id
    secrets, approved = kept_features(store), answers(store, lamps, "lamps")
    assert edge_secl.approve("commissioned", store)["folded"] == 1
    assert answers(store, lamps, "lamps") == approved and not holds_any(store, secrets)
    with pytest.raises(InputError, match="is folded in"):
        edge_secl.undo(first, store)
    for name in ("commissioned", "12"):
        with pytest.raises(InputError, match=r"Choose another name|version's number"):
            edge_secl.approve(name, store)
    edge_secl.tune(lamps, store, good="green", miss=0.2)
    for photo in shots(lamps, "amber", "train")[: retention.KEPT_VERSIONS + 1]:
        teacher.teach(photo, "lamps", "amber")
    actions = [version["action"] for version in edge_secl.status(store)["versions"]]
    assert actions[:4] == ["learn fasteners", "approve commissioned", "tune lamps", "teach lamps"]
    cli("rollback", "commissioned", "--store", store)
    assert answers(store, lamps, "lamps") == approved and listed(store, "open") == [False]


def test_the_oldest_lessons_are_folded_in_past_the_bounds(store, tasks, monkeypatch):
    monkeypatch.setattr(retention, "FEWEST_OPEN", 3)
    monkeypatch.setattr(retention, "MOST_OPEN", 5)
    teacher, pictures = Teacher(store), shots(tasks["lamps"], "red")
    for photo in pictures[:5]:
        teacher.teach(photo, "lamps", "red")
    secrets = kept_features(store)
    teacher.teach(pictures[5], "lamps", "red")
    assert listed(store, "open") == [False] * 3 + [True] * 3 and not holds_any(store, secrets[:3])
    edge_secl.undo(listed(store)[-1], store)
    assert edge_secl.status(store)["tasks"][0]["taught"] == 5

    before = answers(store, tasks["lamps"], "lamps")
    monkeypatch.setattr(retention, "OPEN_FOR", timedelta(seconds=-1))
    assert listed(store, "open") == [False] * 5 and not holds_any(store, secrets)
    assert answers(store, tasks["lamps"], "lamps") == before


def test_check_refuses_a_lesson_or_a_merge_that_does_worse(store, tasks, tmp_path):
    lamps, other = tasks["lamps"], shutil.copytree(store, tmp_path / "other")
    stored, teacher, wrong = snapshot(store), Teacher(store, check=lamps), shots(lamps, "red", "train")
    with pytest.raises(HarmError, match=r"accuracy on .* would fall from"):
        teacher.teach(wrong, "lamps", "green")
    with pytest.raises(InputError, match="nothing that 'fasteners' knows"):
        teacher.teach(photos(tasks["fasteners"])[0], "fasteners", "bolt")
    Teacher(other).teach(wrong, "lamps", "green")
    assert "would fall" in cli("merge", other, "--task", "lamps", "--check", lamps, "--store", store, code=2).stderr
    assert snapshot(store) == stored and teacher.teach(wrong[0], "lamps", "red").right == 1

    edge_secl.tune(lamps, store, good="green", false_reject=0.2)
    with pytest.raises(HarmError, match="bad part"):
        teacher.teach(shots(lamps, "red"), "lamps", "green")
    assert teacher.teach(shots(lamps, "red"), "lamps", "green", force=True).doubtful


def test_a_tested_copy_goes_into_service_whole(store, tasks, tmp_path):
    lamps, bench = tasks["lamps"], shutil.copytree(store, tmp_path / "bench")
    Teacher(store).teach(shots(lamps, "red")[0], "lamps", "green")
    Teacher(bench).teach(shots(lamps, "red")[1], "lamps", "red")
    tuned = edge_secl.tune(lamps, bench, good="green", miss=0.2)
    cli("merge", bench, "--task", "lamps", "--replace", "--store", store)
    (task, _) = edge_secl.status(store)["tasks"]
    assert (task["model"], task["pass_mark"]["due"]) == (tuned["model"], False) and listed(store) == listed(bench)


def test_a_forgotten_class_takes_its_lessons_and_no_merge_brings_them_back(store, tasks, tmp_path):
    device = shutil.copytree(store, tmp_path / "device")
    teacher, amber = Teacher(device), shots(tasks["lamps"], "amber")
    teacher.teach(amber[:4], "lamps", "amber")
    edge_secl.approve("first", device)
    teacher.teach(amber[4], "lamps", "amber")
    secrets = kept_features(device)
    secrets += [np.asarray(ledger.approved(Store(device).contents().task("lamps")).gaussian.means)[0].tobytes()]
    edge_secl.merge(device, "lamps", store)
    assert holds_any(store, secrets)
    edge_secl.forget("lamps", store, label="amber")
    teacher.teach(amber[5], "lamps", "amber")
    kept = teacher.teach(shots(tasks["lamps"], "red")[0], "lamps", "red").id
    edge_secl.merge(device, "lamps", store)
    assert listed(store) == [kept] and not holds_any(store, [*secrets, b"amber"])


def test_the_lessons_of_a_released_store_count_as_folded_and_its_copies_merge(tmp_path):
    ours, theirs = (shutil.copytree(ROOT / "tests/fixtures/store-2", tmp_path / name) for name in ("ours", "theirs"))
    pictures, before = ROOT / "tests/fixtures/store-2-answers", edge_secl.status(ours)["tasks"][0]
    assert before["taught"] and not before["open_lessons"]
    edge_secl.undo(Teacher(ours).teach(pictures / "lamps-blue.png", "lamps", "blue").id, ours)
    assert edge_secl.status(ours)["tasks"][0]["model"] == before["model"]
    for store, label in ((ours, "blue"), (theirs, "green")):
        Teacher(store).teach(pictures / f"lamps-{label}.png", "lamps", label)
        edge_secl.approve("taught", store)
    assert edge_secl.merge(theirs, "lamps", ours)["images"] == 1


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_among_three_stores_count_the_lessons_of_a_plain_model(learned, tasks, tmp_path, seed):
    """A model is, for each lesson that a store has met, its state. The greater state wins a merge."""
    is_open, undone, folded = range(3)
    rng, pictures = random.Random(seed), sorted((tasks["lamps"] / "train").rglob("*.jpg"))
    stores = [shutil.copytree(learned, tmp_path / name) for name in "abc"]
    teachers, labels = {store: Teacher(store) for store in stores}, {}
    models = {store: {} for store in stores}
    earlier = {store: {2: {}} for store in stores}  # version → the model then

    def rewrite(store, change):
        for model in (models[store], *earlier[store].values()):
            model.update({key: change(key) for key, state in model.items() if state == is_open})

    rng.shuffle(pictures)
    for step, action in enumerate(
        rng.choices(["teach", "undo", "approve", "merge", "rollback"], (6, 2, 1, 5, 1), k=36)
    ):
        store, other = rng.sample(stores, 2)
        model, still_open = models[store], [key for key, state in models[store].items() if state == is_open]
        if action == "teach":
            key, labels[f"l{step}"] = f"l{step}", rng.choice(["amber", "green", "red", "blue"])
            teachers[store].teach(pictures[step], "lamps", labels[key], new=True, id=key)
            model[key] = is_open
        elif action == "undo" and still_open:
            edge_secl.undo(chosen := rng.choice(still_open), store)
            rewrite(store, lambda key, chosen=chosen: undone if key == chosen else is_open)
        elif action == "approve":
            edge_secl.approve(f"v{step}", store)
            rewrite(store, lambda _: folded)
        elif action == "merge":
            both = {key: {model.get(key, is_open), state} for key, state in models[other].items()}
            returned = edge_secl.merge(other, "lamps", store)["returned"]
            assert set(returned) == {key for key, states in both.items() if states == {undone, folded}}
            model.update({key: max(states) for key, states in both.items()})
        elif action == "rollback":
            version = rng.choice([x["version"] for x in edge_secl.status(store)["versions"] if x["version"] > 1])
            edge_secl.rollback(version, store)
            models[store] = model = dict.fromkeys(model, undone) | earlier[store][version]

        contents = Store(store).contents()
        earlier[store][contents.version] = dict(model)
        counting = {key: state == is_open for key, state in model.items() if state != undone}
        assert {lesson["id"]: lesson["open"] for lesson in edge_secl.lessons(store)} == counting
        task, wanted = contents.task("lamps"), dict.fromkeys(("amber", "green", "red"), 24)
        for key in counting:
            wanted[labels[key]] = wanted.get(labels[key], 0) + 1
        assert kind_named(task.kind).pictures_by_class(task) == wanted
        assert task.record.taught == len(counting)


def test_a_picture_of_a_batch_that_is_taught_again_gets_its_later_label(store, tasks):
    teacher, batch = Teacher(store), photos(tasks["gears"])[:3]
    teacher.teach(batch, "lamps", "red")
    assert teacher.teach(batch[0], "lamps", "amber").right == 1
    assert Predictor(store).predict(batch[0], "lamps").label == "amber"
