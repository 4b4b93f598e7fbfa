"""Which folders hold bad parts, and which picture a mask belongs to."""

import shutil

import pytest
from parts import SIZE, write_plates
from PIL import Image

import edge_secl
from edge_secl import InputError


def folder_of(root, *names):
    for n, name in enumerate(names):
        write_plates(root / name, range(10 * n, 10 * n + 4))
    return root


@pytest.mark.parametrize("other", ["normal_test", "OK 2", "golden", "defect_free"])
def test_a_folder_that_may_hold_good_parts_is_not_taken_as_bad(tmp_path, learn, other):
    folder = folder_of(tmp_path / "parts", "normal", "abnormal", other)
    with pytest.raises(InputError, match=f"unclear whether the parts in '{other}' .* --good normal"):
        learn(folder, tmp_path / "store", kind="defect")
    plan = learn(folder, tmp_path / "store", good=["normal", other], dry_run=True)
    assert plan.counts["good"]["train"] == 8 and plan.counts["defect"]["val"] == 4
    assert "Taken as bad parts, which can lower the pass mark: 'abnormal'." in plan.warnings


@pytest.mark.parametrize("names", [("ok", "NG"), ("train/good", "val/good", "val/scratch")])
def test_clear_folders_need_no_option_and_are_named(tmp_path, learn, names):
    plan = learn(folder_of(tmp_path / "parts", *names), tmp_path / "store", kind="defect", dry_run=True)
    assert any(warning.endswith(f"pass mark: '{names[-1].removeprefix('val/')}'.") for warning in plan.warnings)


def test_bad_parts_alone_are_not_learned_as_good(tmp_path, learn):
    with pytest.raises(InputError, match="--good"):
        learn(folder_of(tmp_path / "parts", "bad"), tmp_path / "store", kind="defect")


def test_eval_asks_too(tmp_path, inspecting):
    with pytest.raises(InputError, match="unclear whether the parts in 'good_2'"):
        edge_secl.evaluate(folder_of(tmp_path / "plates", "good", "good_2", "scratch"), inspecting)


@pytest.mark.parametrize("names", [("200.png", "201.png"), ("left.png", "right.png")])
def test_masks_in_a_folder_for_each_picture_are_joined_and_a_stray_one_is_listed(tmp_path, plates, inspecting, names):
    folder = shutil.copytree(plates, tmp_path / "plates")
    for path in list(folder.glob("ground_truth/*/*_mask.png")):
        (own := path.with_name(path.name[:3])).mkdir()
        for name, rows in zip(names, [(0, 40), (40, 128)], strict=True):
            half = Image.new("L", SIZE)
            half.paste(Image.open(path).crop((0, rows[0], SIZE[0], rows[1])), (0, rows[0]))
            half.save(own / name)
        path.unlink()
    half.save(stray := folder / "ground_truth/right/999_mask.png")
    before, after = (edge_secl.evaluate(each, inspecting) for each in (plates, folder))
    assert after["pixel_auroc"] == before["pixel_auroc"] > 0.9
    assert after["skipped"] == [str(stray)] and not before["skipped"]
