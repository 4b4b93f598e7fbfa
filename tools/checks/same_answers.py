"""Learns and predicts with another machine's Python and with this one, and compares the answers.

python -m tools.checks.same_answers "OTHER PYTHON'S COMMAND" [--only CHECK]...

Labels, verdicts and `unknown` must be the same. So must the probabilities of a task of classes, to 1e-4: in int8 too,
since a ResNet's sums are exact there. A transformer's are not, so a defect's score may differ a little.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl.data.images.synthetic import write_task

TOLERANCE, SCORE_TOLERANCE = 1e-4, 0.05  # a defect's pass mark is 1
TASKS = ("plates", "gears")
HERE = (sys.executable,)
Python = Sequence[str]
Answers = list[dict[str, Any]]


def run(python: Python, *words: object) -> str:
    command = [*python, "-m", "edge_secl", *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def answers(python: Python, store: Path, images: list[Path]) -> Answers:
    lines = run(python, "predict", *images, "--task", TASKS[0], "--store", store, "--json").splitlines()
    return list(map(json.loads, lines))


def agree(case: str, found: Answers, expected: Answers, values: Callable[[Any], Any], tolerance: float) -> bool:
    pairs = list(zip(found, expected, strict=True))
    differing = sum(any(one[key] != other[key] for key in ("label", "verdict", "unknown")) for one, other in pairs)
    difference = max(np.abs(np.subtract(values(one), values(other))).max() for one, other in pairs)
    print(f"  {case}: {differing} answers differ, and their numbers by {difference:.1e} at most", flush=True)
    return not differing and difference <= tolerance


def classes(precision: str, other: Python, work: Path) -> bool:
    trunk, folders = work / "resnet18.safetensors", [write_task(work / name, name, 8, 4) for name in TASKS]
    run(HERE, "fetch-trunk", trunk)

    def learned(python: Python, store: Path) -> Path:
        options = "--trunk", trunk, "--size=64", "--head=gaussian", "--precision", precision
        run(python, "learn", "--task-dir", folders[0], "--store", store, *options)
        run(HERE, "learn", "--task-dir", folders[1], "--store", store, *options)
        run(HERE, "tune", "--task-dir", folders[0], "--store", store, "--good=good", "--miss=0.3")
        return store

    images, ours = sorted(work.glob("*/test/*/*.jpg")), learned(HERE, work / "ours")
    expected = answers(HERE, ours, images)
    doubtful = sum(answer["confidence"] < 0.99 for answer in expected)
    print(f"Classes in {precision}: {len(images)} images, of which {doubtful} are in doubt")
    if not doubtful:
        sys.exit("Every answer is certain, so a difference could not show.")
    cases = {
        "learned here, predicted there": answers(other, ours, images),
        "learned there, predicted here": answers(HERE, learned(other, work / "theirs"), images),
    }
    agreed = [
        agree(case, found, expected, lambda answer: list(answer["probabilities"].values()), TOLERANCE)
        for case, found in cases.items()
    ]
    return all(agreed)


def defects(other: Python, work: Path) -> bool:
    folder, store = write_task(work / TASKS[0], TASKS[0], 24, 3), work / "store"
    run(HERE, "learn", "--task-dir", folder, "--store", store, "--good=good", "--size=112", "--precision=int8")
    images = sorted(folder.glob("test/*/*.jpg"))
    expected = answers(HERE, store, images)
    failing = sum(answer["verdict"] == "fail" for answer in expected)
    print(f"Defects in int8: {len(images)} images, of which {failing} fail")
    if failing in (0, len(images)):
        sys.exit("Every verdict is the same, so a difference might not show.")
    found = answers(other, store, images)
    return agree("learned here, predicted there", found, expected, lambda answer: answer["score"], SCORE_TOLERANCE)


CHECKS: dict[str, Callable[[Python, Path], bool]] = {
    "fp32": partial(classes, "fp32"),
    "int8": partial(classes, "int8"),
    "defects": defects,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=shlex.split)
    parser.add_argument("--only", action="append", choices=CHECKS)
    options, failed = parser.parse_args(), []
    subprocess.run([*options.other, "-c", "import platform; print('Comparing with', platform.machine())"], check=True)
    for name in options.only or CHECKS:
        with tempfile.TemporaryDirectory() as scratch:
            failed += [] if CHECKS[name](options.other, Path(scratch)) else [name]
    if failed:
        sys.exit(f"The machines disagree in: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
