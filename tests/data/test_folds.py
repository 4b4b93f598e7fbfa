import numpy as np

from edge_secl.data.splits.folds import ALWAYS_LEARNED, dealt


def test_each_class_is_spread_evenly():
    labels = np.repeat([0, 1, 2], 10)
    folds = dealt(np.arange(30), labels, 5)
    assert np.bincount(5 * labels + folds).tolist() == [2] * 15


def test_groups_stay_whole_even_across_classes():
    random = np.random.default_rng(0)
    groups, labels = random.integers(20, size=100), random.integers(3, size=100)
    folds = dealt(groups, labels, 5)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert set(folds) == set(range(5))


def test_a_class_that_is_one_group_is_always_learned():
    folds = dealt(np.array([0, 0, 0, 1, 2]), np.array([0, 0, 0, 1, 1]), 5)
    assert folds[:3].tolist() == [ALWAYS_LEARNED] * 3
    assert sorted(folds[3:]) == [0, 1]
