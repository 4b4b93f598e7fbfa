"""`review`, the mistakes of `eval`, and their contact sheets."""

import base64
import html
import io
import json
import re
import shutil
import sys

import pytest
from PIL import Image
from support import ROOT, snapshot

import edge_secl
from edge_secl import BudgetError, InputError
from edge_secl.api import sheets
from tools.measure import measure

MARKUP = '<b onclick=x>&amp;".jpg'
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from edge_secl.cli import main; main()"


@pytest.fixture(scope="module")
def spoiled(tasks, tmp_path_factory):
    """`lamps` with a red training image and a green test image among the amber ones; path → the right label."""
    folder = shutil.copytree(tasks["lamps"], tmp_path_factory.mktemp("spoiled") / "lamps")
    moved = {}
    for split, label, name in (("train", "red", "stray.jpg"), ("test", "green", MARKUP)):
        moved[str(min((folder / split / label).iterdir()).rename(folder / split / "amber" / name))] = label
    (folder / "train" / "red" / "broken.jpg").write_bytes(b"\xff\xd8\xff and no more")
    return folder, moved


def pictures(sheet):
    found = re.findall(r'<img src="data:image/jpeg;base64,([^"]+)" alt="([^"]*)"', sheet.read_text())
    return {html.unescape(path): Image.open(io.BytesIO(base64.b64decode(data))) for data, path in found}


def test_review_lists_wrong_labels_first_with_no_store_and_no_torch_and_under_its_budget(spoiled, trunk, tmp_path):
    folder, moved = spoiled
    with pytest.raises(BudgetError, match="--memory-budget"):
        edge_secl.review(folder, tmp_path / "store", trunk=trunk, memory_budget="20MiB")

    words = ["--task-dir", folder, "--store", tmp_path / "store", "--trunk", trunk, "--size", 48, "--json"]
    words += ["--memory-budget", "200MiB", "-o", tmp_path / "sheet.html"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        done = measure([sys.executable, "-c", WITHOUT_TORCH, "review", *words], interval=0.05)
    lines = [json.loads(line) for line in done.output.splitlines()]
    assert {line["path"]: line["suggested"] for line in lines[:2]} == moved
    assert [line["label"] for line in lines[:2]] == ["amber", "amber"]
    assert [line["margin"] for line in lines] == sorted(line["margin"] for line in lines)
    assert list(pictures(tmp_path / "sheet.html")) == [line["path"] for line in lines]
    assert done.peak_mib <= 200 and not (tmp_path / "store").exists()


def test_review_sees_as_the_task_does_and_names_what_it_could_not_check(spoiled, learned, tmp_path):
    folder, before = shutil.copytree(spoiled[0], tmp_path / "lamps"), snapshot(learned)
    (folder / "train" / "gren").mkdir()
    min((folder / "train" / "green").iterdir()).rename(folder / "train" / "gren" / "1.jpg")
    result = edge_secl.review(folder, learned)
    assert result["images"] == 95 and result["skipped"] == [str(folder / "train" / "red" / "broken.jpg")]
    assert any("one image" in warning and "'gren'" in warning for warning in result["warnings"])
    assert snapshot(learned) == before
    with pytest.raises(InputError, match="no task 'bulbs'"):
        edge_secl.review(folder, learned, name="bulbs")
    with pytest.raises(InputError, match="pretrained"):
        edge_secl.review(folder, learned, trunk="cnn")
    shutil.copytree(folder / "test" / "red", tmp_path / "one" / "red")
    with pytest.raises(InputError, match="two classes"):
        edge_secl.review(tmp_path / "one", learned)


def test_eval_lists_its_mistakes_and_shows_the_part_that_it_saw(spoiled, learned, tmp_path):
    sheet, path = tmp_path / "sheet.html", next(path for path in spoiled[1] if MARKUP in path)
    result = edge_secl.evaluate(spoiled[0], learned)
    assert len(result["mistakes"]) == round((1 - result["accuracy"]) * result["images"])
    assert (path, "amber", "green") in [(x["path"], x["label"], x["suggested"]) for x in result["mistakes"]]

    width, height = Image.open(path).size
    edge_secl.evaluate(spoiled[0], learned / "model.onnx", region=(0, 0, width, height - 4), output=sheet)
    assert pictures(sheet)[path].size == (width, height - 4)
    assert "<b " not in sheet.read_text() and "://" not in sheet.read_text()


def test_a_long_sheet_says_what_it_leaves_out(spoiled, learned, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MOST_CARDS", 1)
    found = edge_secl.review(spoiled[0], learned, output=tmp_path / "sheet.html")["suspects"]
    assert list(pictures(tmp_path / "sheet.html")) == [found[0]["path"]]
    assert f"first 1 of {len(found)}" in (tmp_path / "sheet.html").read_text()


@pytest.mark.parametrize("function", [edge_secl.review, edge_secl.evaluate])
def test_a_sheet_never_goes_in_a_store_or_over_a_picture(function, spoiled, store, learned, tmp_path):
    (tmp_path / "link").symlink_to(store)
    for output in (store / "a.html", store / "new" / "a.html", tmp_path / "link" / "a.html"):
        for used in (store, learned):
            with pytest.raises(InputError, match="never holds pictures"):
                function(spoiled[0], used, output=output)
    with pytest.raises(InputError, match=r"ends in \.html"):
        function(spoiled[0], store, output=tmp_path / "photo.jpg")
    (tmp_path / "index.html").write_text("<p>Mine")
    with pytest.raises(InputError, match="did not write it"):
        function(tmp_path / "refused before this is read", store, output=tmp_path / "index.html")
