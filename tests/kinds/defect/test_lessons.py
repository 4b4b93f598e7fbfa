"""Teaching, tuning and merging a defect task."""

import shutil

import pytest
from parts import plate, write_plates
from support import snapshot

import edge_secl
from edge_secl import HarmError, InputError, Predictor, Teacher
from edge_secl.kinds.defect import growing
from edge_secl.store import Store

STAIN, STICKER, OTHER_STICKER = (84, 76, 104, 96), {"colour": (215, 205, 150)}, {"colour": (120, 150, 220)}
SPECK, LIKE_SPECK = (84, 76, 92, 84), (36, 44, 44, 52)  # too small to fail until one is taught


def verdicts(store, *pictures):
    predictor = Predictor(store)
    return [predictor.predict(picture, "plates").verdict for picture in pictures]


def centres(store):
    return Store(store).contents().tasks[0].parameters.evidence[0].centres.shape[0]


def test_a_false_alarm_taught_as_good_passes_and_flaws_still_fail(inspector):
    alarm = plate(300, **STICKER)
    assert verdicts(inspector, alarm) == ["fail"]
    assert Teacher(inspector).teach(alarm, "plates", "good", force=True).right == 1
    assert verdicts(inspector, alarm, plate(0), plate(301, STAIN)) == ["pass", "pass", "fail"]


def test_extend_takes_in_a_variant_and_the_task_stays_small(inspector, tmp_path, monkeypatch):
    most = centres(inspector) + 10
    monkeypatch.setitem(growing.MOST_CENTRES, "surface", most)
    variant = write_plates(tmp_path / "plates", range(300, 316), **OTHER_STICKER)
    assert (
        edge_secl.learn(variant, inspector, extend=True, force=True).lesson.items()
        >= {"images": 16, "right": 16}.items()
    )
    unseen = verdicts(inspector, *(plate(seed, **OTHER_STICKER) for seed in range(400, 410)))
    assert unseen.count("pass") >= 8 and verdicts(inspector, plate(410, STAIN, **OTHER_STICKER)) == ["fail"]
    assert centres(inspector) <= most


def test_a_taught_flaw_makes_flaws_like_it_fail_and_leaves_the_pass_mark(inspector):
    teacher, good = Teacher(inspector), [plate(seed) for seed in range(320, 330)]
    before = [Predictor(inspector).predict(picture).score for picture in good]
    assert teacher.teach(plate(300, STAIN), "plates", "defect").warnings == []  # it failed already
    assert verdicts(inspector, plate(301, SPECK), plate(302, LIKE_SPECK)) == ["pass", "pass"]
    assert teacher.teach(plate(301, SPECK), "plates", "defect").right == 1
    assert verdicts(inspector, plate(301, SPECK), plate(302, LIKE_SPECK)) == ["fail", "fail"]
    assert [Predictor(inspector).predict(picture).score for picture in good] == pytest.approx(before)
    with pytest.raises(InputError, match="one of 'good', 'defect'"):
        teacher.teach(plate(0), "plates", "scratch", new=True)


def test_the_newest_lesson_holds_against_an_open_one_that_contradicts_it(inspector):
    teacher = Teacher(inspector)
    for seed, label, verdict in ((301, "defect", "fail"), (302, "good", "pass"), (303, "defect", "fail")):
        teacher.teach(plate(seed, SPECK), "plates", label, force=True)
        assert verdicts(inspector, plate(seed, SPECK)) == [verdict]


def test_tune_moves_the_pass_mark_and_the_score_with_it(inspector, plates):
    before = Predictor(inspector).predict(plate(0))
    tuned = edge_secl.tune(plates, inspector, miss=0.1)  # the two sorts lie far apart, and the mark goes between them
    after = Predictor(inspector).predict(plate(0))
    assert after.score != before.score and before.model != after.model == tuned["model"]
    answers = [Predictor(inspector).predict(path) for path in (plates / "test").rglob("*.png")]
    assert [answer.score > 1 for answer in answers] == [answer.verdict == "fail" for answer in answers]


@pytest.mark.parametrize("options", [{}, {"size": 128}])
def test_replace_keeps_a_tuned_mark_and_calls_it_due(inspector, plates, learn, options, tmp_path):
    for name, seeds in (("good", range(300, 306)), ("faint", range(306, 312))):  # so the mark must reject good parts
        write_plates(tmp_path / "checked" / name, seeds)
    edge_secl.tune(tmp_path / "checked", inspector, name="plates", miss=0.2)
    before = edge_secl.status(inspector)["tasks"][0]
    result = learn(plates, inspector, replace=True, **options)
    after = edge_secl.status(inspector)["tasks"][0]
    assert after["expected_rejected"] == pytest.approx(before["expected_rejected"], abs=0.01)
    assert result.rejected > 0.15 and after["pass_mark"]["due"] and "due to be checked" in result.warnings[-1]


def test_tune_does_not_guess_that_a_second_folder_of_good_parts_is_bad(inspector, tmp_path):
    for name in ("normal", "normal_test"):
        write_plates(tmp_path / "checked" / name, range(300, 302))
    with pytest.raises(InputError, match="unclear whether the parts in 'normal_test'"):
        edge_secl.tune(tmp_path / "checked", inspector, name="plates", false_reject=0.1)


def test_replace_still_fails_what_a_lesson_called_bad_and_refuses_to_end_the_verdict(inspector, plates, tasks, learn):
    assert verdicts(inspector, plate(301, SPECK)) == ["pass"]
    Teacher(inspector).teach(plate(301, SPECK), "plates", "defect")
    learn(plates, inspector, replace=True, size=128)
    assert verdicts(inspector, plate(301, SPECK)) == ["fail"]
    with pytest.raises(InputError, match="lose its pass mark"):
        learn(tasks["lamps"], inspector, name="plates", replace=True, kind="classes")


def test_merge_takes_the_lessons_of_another_copy_once(inspector, tmp_path, plates, learn):
    other = shutil.copytree(inspector, tmp_path / "other")
    assert not edge_secl.merge(other, "plates", inspector)["changed"]
    ours, theirs = plate(300, **STICKER), plate(301, **OTHER_STICKER)
    Teacher(inspector).teach(ours, "plates", "good", force=True)
    Teacher(other).teach(theirs, "plates", "good", force=True)
    assert verdicts(inspector, ours, theirs) == ["pass", "fail"]
    assert edge_secl.merge(other, "plates", inspector)["images"] == 1
    assert verdicts(inspector, ours, theirs, plate(302, STAIN), plate(0)) == ["pass", "pass", "fail", "pass"]
    assert not edge_secl.merge(other, "plates", inspector)["changed"]

    Teacher(other).teach(plate(0), "plates", "defect", force=True)
    edge_secl.merge(other, "plates", inspector)
    assert verdicts(inspector, plate(0)) == ["fail"]

    learn(plates / "test" / "good", other, name="plates", replace=True, size=128)
    with pytest.raises(InputError, match="learned separately"):
        edge_secl.merge(other, "plates", inspector)


def test_review_of_good_parts_alone_says_what_does_that_job(plates):
    with pytest.raises(InputError, match="lists those that look flawed"):
        edge_secl.review(plates / "train")


def test_a_wrong_tap_is_refused_with_its_cost_and_a_forced_one_is_mended_by_the_right_label(inspector):
    predictor, teacher, stored = Predictor(inspector), Teacher(inspector), snapshot(inspector)
    calm = min((plate(seed) for seed in range(320, 330)), key=lambda picture: predictor.predict(picture).score)
    before = predictor.predict(calm)
    with pytest.raises(HarmError, match=r"About \d+% of good parts (look worse|would then be rejected).*--force"):
        teacher.teach(calm, "plates", "defect")
    with pytest.raises(HarmError, match=r"A part that scores \d+\.\d, where 1 is the pass mark, would pass"):
        teacher.teach(plate(300, STAIN), "plates", "good")
    assert snapshot(inspector) == stored
    wrong = teacher.teach(calm, "plates", "defect", force=True)
    assert wrong.doubtful and teacher.teach(calm, "plates", "good").replaced == [wrong.id]
    assert Predictor(inspector).predict(calm).score == before.score


def test_undo_leaves_the_task_that_never_had_the_lessons(inspector, tmp_path):
    clean, teacher = shutil.copytree(inspector, tmp_path / "clean"), Teacher(inspector)
    wrong = [(plate(300, STAIN), "good"), (plate(1), "defect"), (plate(302, **STICKER), "good")]
    ids = [teacher.teach(picture, "plates", label, force=True).id for picture, label in wrong]
    for store in (inspector, clean):
        for picture, label in ((plate(303, **STICKER), "good"), (plate(304, STAIN), "defect"), (plate(5), "good")):
            Teacher(store).teach(picture, "plates", label, force=True)
    edge_secl.undo(ids, inspector)
    assert Predictor(inspector).predict(plate(9)).model == Predictor(clean).predict(plate(9)).model


def test_a_tuned_mark_stays_whichever_lessons_are_taken_back(inspector, plates):
    teacher = Teacher(inspector)
    teacher.teach(plate(301, SPECK), "plates", "defect")
    other = teacher.teach(plate(300, STAIN), "plates", "defect")
    edge_secl.tune(plates, inspector, miss=0.1)
    tuned = Predictor(inspector).predict(plate(0))
    edge_secl.undo(other.id, inspector)
    assert tuned.verdict == "pass" and Predictor(inspector).predict(plate(0)).model == tuned.model
