"""Pretrained trunks by name."""

import re
import socket

import pytest

from edge_secl.trunks import catalog


@pytest.mark.parametrize("name", catalog.PRETRAINED)
def test_the_pinned_commit_is_taken_from_the_cache_with_no_network(name, tmp_path, monkeypatch):
    repository, commit = catalog.PRETRAINED[name]
    assert re.fullmatch("[0-9a-f]{40}", commit)
    cache, newer = tmp_path / f"models--{repository.replace('/', '--')}", "f" * 40
    for path, text in {
        f"snapshots/{commit}/model.safetensors": "pinned",
        f"snapshots/{newer}/model.safetensors": "newer",
        "refs/main": newer,
    }.items():
        (cache / path).parent.mkdir(parents=True)
        (cache / path).write_text(text)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it asked the network"))
    assert catalog.download(name).read_text() == "pinned"
