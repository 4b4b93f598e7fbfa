"""Large pictures: what a cell covers, and tiles."""

import numpy as np
import pytest
from parts import plate, write_plates
from support import cli
from tiny_trunks import write_dinov2

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.model.structure import PATCHES
from edge_secl.settings import Settings
from edge_secl.trunks.catalog import new_model


def test_the_dry_run_says_what_a_cell_covers_and_offers_tiles(tmp_path):
    folder, weights = write_plates(tmp_path / "large", range(3), size=(1008, 1008)), write_dinov2(tmp_path)
    options = {"kind": "defect", "trunk": weights, "dry_run": True}
    whole, tiled = (edge_secl.learn(folder, tmp_path / "store", tiles=tiles, **options) for tiles in (None, 3))
    assert whole.cell == {"width": 42, "height": 42} and "--tiles 3" in whole.warnings[-1]
    assert tiled.cell == {"width": 14, "height": 14} and not any("--tiles" in x for x in tiled.warnings)
    assert tiled.plan["peak_mib"] > whole.plan["peak_mib"]
    words = ["--task-dir", folder, "--store", tmp_path / "store", "--kind", "defect", "--trunk", weights]
    said = cli("learn", *words, "--region", "0,0,672,672", "--dry-run").stdout
    assert "cells of 28 × 28 of the camera's pixels" in said


def test_each_tile_is_seen_as_a_picture_of_its_own(tmp_path):
    weights, pixels = str(write_dinov2(tmp_path)), np.random.default_rng(0).integers(0, 255, (2, 56, 84, 3), np.uint8)
    tiled = new_model(weights, (84, 56), "secl", True, Settings(tiles=2))
    joined = frozen_in_onnxruntime(tiled, [PATCHES])(pixels)[PATCHES]
    alone = frozen_in_onnxruntime(new_model(weights, (42, 28), "secl", True), [PATCHES])
    assert np.allclose(joined[:, 2:, :3], alone(np.ascontiguousarray(pixels[:, 28:, :42]))[PATCHES], atol=1e-2)


def test_a_tiled_task_boxes_a_flaw_and_takes_lessons(tmp_path, tasks):
    folder, store = write_plates(tmp_path / "plates", range(8)), tmp_path / "store"
    edge_secl.learn(folder, store, kind="defect", trunk=write_dinov2(tmp_path), size=168, tiles=2)
    edge_secl.learn(write_plates(tmp_path / "more", [9]), store, name="plates", extend=True)
    box = Predictor(store).predict(plate(20, (84, 30, 104, 50))).boxes[0]
    assert box["x"] < 94 < box["x"] + box["width"] and box["y"] < 40 < box["y"] + box["height"]
    with pytest.raises(InputError, match="--tiles is for a task that looks for flaws"):
        edge_secl.learn(tasks["lamps"], store, tiles=2)
