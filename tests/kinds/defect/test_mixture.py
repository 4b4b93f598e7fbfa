"""The centres that stand for good parts' patches."""

import numpy as np

from edge_secl.kinds.defect import mixture


def test_a_centre_is_rare_if_few_parts_vouch_for_it_however_many_patches_those_have():
    random = np.random.default_rng(0)
    centres = 10 * np.eye(5, dtype=np.float32)
    sorts, parts = np.tile([0, 1, 2, 0, 1, 2], (30, 1)), np.arange(30).repeat(6)
    sorts[:2, :3] = 3  # a flaw that covers half of two parts
    sorts[10:15, 0] = 4  # a small mark that five parts have
    patches = centres[sorts.ravel()] + random.normal(0, 0.1, (180, 5)).astype(np.float32)
    # Each part a second time, as its nudged picture is, gives the flaw no more company.
    rarity = mixture.rarity(centres, np.tile(patches, (2, 1)), np.tile(parts, 2))
    assert rarity[3] > 150
    assert np.delete(rarity, 3).max() < 1
