"""The sums behind teaching and merging, on made-up features."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_secl import InputError
from edge_secl.features.frozen import Features
from edge_secl.kinds import gaussian, ledger
from edge_secl.kinds.calibration import log_softmax
from edge_secl.kinds.classes import pictures
from edge_secl.kinds.classes.refit import row_logits
from edge_secl.kinds.metrics import calibration_error
from edge_secl.model.structure import POOLED, Task
from edge_secl.store.tensors import tensors_in
from tools.benchmarks.classroom import Arrays, folded, merged, taught

WIDTH = 48
EMPTY = Task("made up", "logits", "classes")


def draw(count, seed, classes=3):
    """Features of classes that overlap a little, and their labels."""
    centres = 1 + 0.03 * np.random.default_rng(0).normal(size=(40, WIDTH))
    labels = (np.arange(count) + seed) % classes
    values = centres[labels] + 0.1 * np.random.default_rng(seed + 1).normal(size=(count, WIDTH))
    return values.astype(np.float32), labels


def features_of(values):
    return Features(len(values), 1, Arrays({POOLED: values}), None)


def teach(task, values, labels):
    return taught(task, [f"{label:02}" for label in labels], np.arange(len(labels)), features_of(values))


def logits(task, values):
    return row_logits(task.parameters.heads, values)


def test_two_gaussians_less_what_both_hold_are_the_gaussian_of_all():
    common, ours, theirs = draw(30, 1), draw(20, 2), draw(25, 3)
    parts = [(1, [common, ours]), (1, [common, theirs]), (-1, [common])]
    found = gaussian.combined([(sign, gaussian.fit(chunks, 3), np.arange(3)) for sign, chunks in parts], 3)
    whole = gaussian.fit([common, ours, theirs], 3)
    for name in ("counts", "means", "variance"):
        np.testing.assert_allclose(getattr(found, name), getattr(whole, name), rtol=1e-4)
    first, second = (np.asarray(x.factor, np.float32) for x in (found, whole))
    np.testing.assert_allclose(first.T @ first, second.T @ second, atol=5e-3)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=6, max_size=20))
def test_in_any_order_of_lessons_foldings_and_merges_each_lesson_counts_once(steps):
    """A step with two different copies is a merge; with one, a lesson; with 3, a folding."""
    copies, held = [teach(EMPTY, *draw(12, 0))] * 3, [set(), set(), set()]
    for number, (ours, theirs) in enumerate([(0, 0), (1, 1), (2, 2), *steps]):
        if theirs == 3:
            copies[ours] = folded(copies[ours])
        elif ours == theirs:
            copies[ours], held[ours] = teach(copies[ours], *draw(1, number)), held[ours] | {number}
        else:
            copies[ours], held[ours] = merged(copies[ours], copies[theirs]), held[ours] | held[theirs]
        wanted = 4 + np.bincount([lesson % 3 for lesson in held[ours]], minlength=3)
        task = copies[ours]
        by_class = np.asarray(task.gaussian.counts)[np.argsort(task.classes)]
        np.testing.assert_allclose(by_class, wanted, atol=1e-3)
        assert task.record.taught == wanted.sum()


def test_corrections_leave_the_sums_true_through_folding_and_merging():
    start, (values, labels) = folded(teach(EMPTY, *draw(60, 0))), draw(30, 7)
    wrong, copies = (labels + 1) % 3, []
    for share in np.array_split(np.arange(30), 3):
        copies.append(folded(teach(start, values[share], wrong[share])))
    assert np.abs(np.asarray(copies[0].parameters.rows.shifts)).max() > 1e-3
    task = merged(merged(copies[0], copies[1]), copies[2])
    true = gaussian.fit([draw(60, 0), (values, wrong)], 3)
    np.testing.assert_allclose(np.asarray(task.gaussian.means)[np.argsort(task.classes)], true.means, atol=1e-3)


def test_a_large_lesson_is_kept_as_sums_and_counts_whole():
    start, (values, labels) = folded(teach(EMPTY, *draw(60, 0))), draw(900, 5)
    task = teach(start, values, labels)
    assert task.ledger.open[0].added.values.shape[0] <= pictures.SAMPLED + pictures.MOST_HELD
    true = gaussian.fit([draw(60, 0), (values, labels)], 3)
    np.testing.assert_allclose(np.asarray(task.gaussian.means)[np.argsort(task.classes)], true.means, atol=1e-3)
    np.testing.assert_allclose(task.gaussian.variance, true.variance, rtol=1e-2)


def test_copies_whose_common_state_is_gone_are_refused(monkeypatch):
    shared = teach(folded(teach(EMPTY, *draw(12, 0))), *draw(1, 1))
    monkeypatch.setattr(ledger, "MOST_CLOSED", 1)
    ours, theirs = (folded(teach(shared, *draw(1, seed))) for seed in (2, 3))
    with pytest.raises(InputError, match="would count twice"):
        merged(ours, theirs)
    assert ledger.merged(ours, theirs, [folded(shared)]).task.record.taught == 15


def test_added_classes_keep_the_order_of_the_old_ones_and_cost_the_same_each():
    values, labels = draw(320, 0, classes=16)
    task, sizes = teach(EMPTY, values[labels < 4], labels[labels < 4]), []
    for label in range(4, 16):
        before = log_softmax(logits(task, values))
        task = teach(task, values[labels == label], labels[labels == label])
        np.testing.assert_allclose(log_softmax(logits(task, values)[:, :label]), before, atol=1e-3)
        sizes.append(sum(tensor.nbytes for tensor in tensors_in([task.parameters.heads, task.gaussian])))
    assert len(set(np.diff(sizes))) == 1


def test_confidence_and_unknown_find_their_way_back_from_a_wrong_start():
    task, (values, labels) = folded(teach(EMPTY, *draw(150, 0))), draw(1500, 9000)

    def errors(task):
        """The calibration error, and the share of the task's own images that it calls unknown."""
        scores = log_softmax(logits(task, values))
        unknown = gaussian.NoveltyScorer(task.gaussian).distance(values) > task.gaussian.novelty_scale
        return calibration_error(np.exp(scores.max(1)), scores.argmax(1) == labels), unknown.mean()

    wrong = replace(task.gaussian, novelty_scale=0.5 * task.gaussian.novelty_scale)
    task = replace(task, gaussian=wrong, record=replace(task.record, gaussian_scale=0.2)).with_parameters(rows=None)
    assert errors(task)[1] > 0.25
    task = teach(task, *draw(1, 500))  # the first lesson builds the head from the record
    assert errors(task)[0] > 0.12
    for seed in range(1, 100):
        task = teach(folded(task) if seed % 10 == 0 else task, *draw(4, seed))
    assert errors(task)[0] < 0.06 and 0.02 < errors(task)[1] < 0.12
