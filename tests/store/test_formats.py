import json
import shutil
from dataclasses import is_dataclass

from support import ROOT

import edge_secl
from edge_secl.store import Store
from edge_secl.store.tensors import StoredTensor
from edge_secl.store.versions import Verb

FORMAT_1 = ROOT / "tests" / "fixtures" / "store-1"


def described(value):
    """Every field of a model, with tensors by their hashes."""
    if isinstance(value, StoredTensor):
        return value.digest
    if is_dataclass(value):
        return described(vars(value))
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    return [described(item) for item in value] if isinstance(value, tuple | list) else value


def test_the_first_write_to_a_store_of_format_1_keeps_every_version_whole(tmp_path):
    store = shutil.copytree(FORMAT_1, tmp_path / "store")
    before = described(Store(store).versions())
    edge_secl.set_threshold("lamps", 2, store)
    assert json.loads((store / "store.json").read_text())["format"] == 3
    assert described(Store(store).versions()[:-1]) == before


def test_a_version_says_what_made_it(store):
    edge_secl.rename("red", "sha256", store)
    changes = [(version.verb, version.subject) for version in Store(store).versions()]
    assert changes == [(Verb.LEARN, "lamps"), (Verb.LEARN, "fasteners"), (Verb.RENAME, "red to sha256")]
