"""What several test files do to a store."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edge_secl import Predictor
from edge_secl.core.framing import framed
from edge_secl.data.images.pixels import load_pixels
from edge_secl.kinds.answers import Question
from edge_secl.model.structure import Model, Trunk, View
from edge_secl.trunks.cnn import CNNS

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the benchmark data is not beside this checkout")


def cli(*words, code=0, **options):
    """Run the real command in a process of its own. No run may end in a traceback."""
    command = [sys.executable, "-m", "edge_secl", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **{"cwd": ROOT} | options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def bare_model(trunk, size, **parts):
    return Model(View(Trunk(trunk, "cnn" if trunk in CNNS else "resnet"), framed(size)), **parts)


def photos(folder):
    return sorted((folder / "test").rglob("*.jpg"))


def pixels(folder, size=48):
    return np.stack([load_pixels(path, size) for path in photos(folder)])


def answers(store, folder, task):
    predictor = Predictor(store)
    return [predictor.predict(path, task).probabilities for path in photos(folder)]


def snapshot(store):
    """The content of every file of a store."""
    return {path.relative_to(store): path.read_bytes() for path in store.rglob("*.*") if path.is_file()}


def predict_all(predictor, images, task=None):
    return [predictor.predict(image, task) for image in images]


def seen_by(predictor, image, task=None):
    """The pixels that a task's graph is given, or else the first view's."""
    return predictor.crops(image, Question(task))[0].pixels
