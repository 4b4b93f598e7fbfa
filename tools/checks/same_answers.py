"""Learns and predicts with another machine's Python and with this one, and compares the probabilities."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from edge_secl.data.images.synthetic import write_task

TOLERANCE = 1e-4
TASKS = ("plates", "gears")


def run(python: str, *words: object) -> str:
    command = [python, "-m", "edge_secl", *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def learn(python: str, folders: list[Path], store: Path, trunk: Path) -> Path:
    for folder in folders:
        run(python, "learn", "--task-dir", folder, "--store", store, "--trunk", trunk, "--size=64", "--head=gaussian")
    return store


def probabilities(python: str, store: Path, images: list[Path]) -> np.ndarray:
    lines = run(python, "predict", *images, "--task", TASKS[0], "--store", store, "--json").splitlines()
    return np.array([list(json.loads(line)["probabilities"].values()) for line in lines])


def main(other: str, work: Path) -> None:
    here, trunk = sys.executable, work / "resnet18.safetensors"
    subprocess.run([other, "-c", "import platform; print('Comparing with', platform.machine())"], check=True)
    run(here, "fetch-trunk", trunk)
    folders = [write_task(work / name, name, 8, 4) for name in TASKS]
    images = sorted(work.glob("*/test/*/*.jpg"))
    ours, theirs = learn(here, folders, work / "ours", trunk), learn(other, folders, work / "theirs", trunk)

    expected = probabilities(here, ours, images)
    doubtful = int((expected.max(axis=1) < 0.99).sum())
    print(f"{len(images)} images, of which {doubtful} are in doubt. The largest difference in a probability:")
    if not doubtful:
        sys.exit("Every answer is certain, so a difference could not show.")
    cases = {
        "learned here, predicted there": probabilities(other, ours, images),
        "learned there, predicted here": probabilities(here, theirs, images),
        "learned and predicted there": probabilities(other, theirs, images),
    }
    differences = {case: np.abs(found - expected).max() for case, found in cases.items()}
    for case, difference in differences.items():
        print(f"  {case}: {difference:.1e}")
    if not all(difference <= TOLERANCE for difference in differences.values()):
        sys.exit(f"That is over {TOLERANCE}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
