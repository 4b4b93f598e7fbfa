import json
import shutil

from support import ROOT

import edge_secl
from edge_secl.store import Store, format1
from edge_secl.store.versions import Verb

FORMAT_1 = ROOT / "tests" / "fixtures" / "store-1"


def test_format_1_is_written_as_it_was_read(tmp_path):
    store = shutil.copytree(FORMAT_1, tmp_path / "store")
    body = json.loads((store / "store.json").read_text())
    again = json.loads(json.dumps(format1.encode(format1.decode(body, store / "tensors"), store / "tensors")))

    def spelled_out(body):
        versions = []
        for version in body["versions"]:
            parts = {key: [body["parts"][name] for name in version["model"][key]] for key in ("layers", "tasks")}
            for task in parts["tasks"]:
                task["record"] = {key: value for key, value in task["record"].items() if value is not None}
            versions.append(version | {"model": version["model"] | parts})
        return versions

    assert spelled_out(again) == spelled_out(body)


def test_a_version_says_what_made_it(store):
    edge_secl.rename("red", "sha256", store)
    changes = [(version.verb, version.subject) for version in Store(store).versions()]
    assert changes == [(Verb.LEARN, "lamps"), (Verb.LEARN, "fasteners"), (Verb.RENAME, "red to sha256")]
