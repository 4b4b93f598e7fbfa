"""A short seeded run of each fuzzer."""

import json

import pytest

from edge_secl.errors import StoreError
from edge_secl.store import manifest
from edge_secl.store.tensors import json_digest
from tools.checks.fuzz import FORMAT_1, fuzz

CASES = {"frames": 1500, "tables": 250, "store_json": 150, "inference": 250, "wrappings": 1500}


@pytest.mark.parametrize("target", CASES)
def test_damaged_input_is_accepted_rightly_or_refused_with_a_reason(target):
    result = fuzz(target, CASES[target])
    assert not result["failures"] and result["accepted"] and result["refused"]


@pytest.mark.parametrize(("name", "edited"), [('"secl"', '""'), ('"lamps"', '""')])
def test_a_store_whose_method_or_task_has_no_name_is_refused(name, edited, tmp_path):
    body = json.loads((FORMAT_1 / "store.json").read_text().replace(name, edited))
    del body["sha256"]
    (tmp_path / "store.json").write_text(json.dumps(body | {"sha256": json_digest(body)}))
    with pytest.raises(StoreError, match="has no name"):
        manifest.loads(tmp_path / "store.json", FORMAT_1 / "tensors")
