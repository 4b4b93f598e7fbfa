"""Where a pass mark goes, and the intervals around its errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_secl.kinds.tuning import choose, interval, parts_needed

scores = st.lists(st.integers(-20, 20).map(float), min_size=1, max_size=40).map(np.array)


@given(scores, scores, st.sampled_from(["miss", "false_reject"]), st.floats(0.01, 0.9))
def test_a_mark_keeps_to_the_share_and_no_other_is_better_in_both_errors(bad, good, goal, share):
    def errors(mark):
        return (bad <= mark).sum(), (good > mark).sum()

    mark, missed, rejected = choose(bad, good, goal, share)
    assert errors(mark) == (missed, rejected)
    assert (missed / len(bad) if goal == "miss" else rejected / len(good)) <= share
    rivals = {errors(other) for other in np.arange(-20.5, 21)} - {(missed, rejected)}
    assert not any(m <= missed and r <= rejected for m, r in rivals)


@pytest.mark.parametrize("goal", ["miss", "false_reject"])
def test_new_parts_keep_to_the_share_on_average(goal):
    chance, rates = np.random.default_rng(0), []
    for _ in range(400):
        mark = choose(chance.uniform(0.2, 1.2, 60), chance.uniform(0, 1, 60), goal, 0.3).mark
        rates.append(mark - 0.2 if goal == "miss" else 1 - mark)
    assert 0.25 < np.mean(rates) <= 0.3


def test_parts_that_lie_apart_get_a_mark_half_way_and_unknown_ones_fail():
    assert choose(np.arange(10.0, 110), np.arange(-100.0, 1), "miss", 0.1) == (5, 0, 0)
    assert choose(np.array([4, np.inf]), np.array([0, 2, np.inf]), "false_reject", 0.01) == (3, 0, 1)


def test_with_good_parts_alone_the_whole_share_is_spent():
    assert choose(np.array([]), np.arange(99.0), "false_reject", 0.05) == (94.5, 0, 4)


@pytest.mark.parametrize(
    ("errors", "parts", "published"),
    [(0, 20, (0, 0.1684)), (5, 100, (0.0164, 0.1128)), (10, 10, (0.6915, 1)), (5000, 10_000, (0.4902, 0.5098))],
)
def test_intervals_are_clopper_and_pearsons(errors, parts, published):
    assert interval(errors, parts) == pytest.approx(published, abs=1e-4)


def test_the_parts_needed_are_the_fewest_that_can_show_a_share():
    assert interval(0, parts_needed(0.05))[1] <= 0.05 < interval(0, parts_needed(0.05) - 1)[1]
