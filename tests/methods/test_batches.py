import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT

from edge_secl.methods.batches import corner_window


@pytest.mark.parametrize("height, width", [(16, 16), (13, 27), (14, 6), (3, 40)])
def test_a_window_keeps_the_maps_of_all_stages_in_step(height, width):
    places = np.indices((height, width)).transpose(1, 2, 0)[None]
    maps, corners = {str(stride): places[:, ::stride, ::stride] for stride in (1, 2, 4)}, set()
    torch.manual_seed(0)
    for _ in range(20):
        window = corner_window(maps)
        assert all(np.array_equal(window[str(stride)], window["1"][:, ::stride, ::stride]) for stride in (2, 4))
        assert 0.45 < window["1"].size / places.size < 0.85
        corners.add(tuple(window["1"][0, 0, 0]))
    assert len(corners) == (4 if min(height, width) > 12 else 2)


def test_swapped_windows_keep_the_middle_of_their_own_picture_and_nothing_else():
    owners = np.arange(3)[:, None, None, None] + np.zeros((3, 16, 16, 1))
    owners[:, 4:12, 4:12] += 10
    maps = {str(stride): owners[:, ::stride, ::stride] for stride in (1, 2, 4)}
    for _ in range(8):
        for name, window in corner_window(maps, swapped=True).items():
            values, counts = np.unique(window[1], return_counts=True)
            assert values.tolist() == [0, 11] and counts[1] == (8 // int(name)) ** 2
    assert (owners[1] % 10 == 1).all()


def test_the_training_process_loads_neither_onnx_nor_onnxruntime():
    code = "import sys, edge_secl.methods.worker, edge_secl.methods.secl.frozen; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert "torch" in loaded.split() and not {"onnx", "onnxruntime"} & set(loaded.split())
