"""A short seeded run of each fuzzer."""

import pytest

from tools.checks.fuzz import fuzz

CASES = {"frames": 1500, "tables": 250, "store_json": 150, "inference": 250, "wrappings": 1500}


@pytest.mark.parametrize("target", CASES)
def test_damaged_input_is_accepted_rightly_or_refused_with_a_reason(target):
    result = fuzz(target, CASES[target])
    assert not result["failures"] and result["accepted"] and result["refused"]
