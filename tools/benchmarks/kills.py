"""Kill `edge-secl learn` at random moments, and check each time that nothing was lost.

Half of the kills fall anywhere in the run. The other half wait until the commit has begun, which is too short to be
hit often by chance. Options that are not listed here go to `learn`.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime

import edge_secl
from edge_secl.inference.predictor import Predictor
from tools.measure import EDGE_SECL, write_results


def kill_repeatedly(store: Path, task_dir: Path, options: list[str], kills: int, scratch: Path) -> Counter[str]:
    """Each run works on a copy of `store`. Counts what the kills left behind; raises if any lost something."""
    rng, copy, before = random.Random(0), scratch / "killed", Predictor(store)
    command = [*EDGE_SECL, "learn", "--task-dir", str(task_dir), "--store", str(copy), *options]

    def start(until_commit: bool) -> subprocess.Popen[bytes]:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(store, copy)
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True)
        while until_commit and process.poll() is None and not (copy / "model.onnx.edge-secl.partial").exists():
            time.sleep(0.001)
        return process

    began, process = time.monotonic(), start(True)
    committing = time.monotonic()
    while (copy / "model.onnx.edge-secl.partial").exists():
        time.sleep(0.001)
    spans = (time.monotonic() - began, 1.3 * (time.monotonic() - committing))
    if process.wait():
        raise SystemExit(f"This fails even when it is not killed: {' '.join(command)}")

    outcomes: Counter[str] = Counter()
    for i in range(kills):
        process = start(until_commit=bool(i % 2))
        time.sleep(rng.uniform(0, spans[i % 2]))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        outcomes[check(copy, before)] += 1
    return outcomes


def check(store: Path, before: Predictor) -> str:
    onnxruntime.InferenceSession(store / "model.onnx")
    exported, half_written = Predictor(store / "model.onnx").version, any(store.rglob("*.partial"))
    found, after = edge_secl.status(store), Predictor(store)
    assert not found["damaged"] and found["version"] in (before.version, before.version + 1)
    assert Predictor(store / "model.onnx").version == found["version"], "model.onnx was not repaired"
    image = np.random.default_rng(0).integers(0, 256, (before.size, before.size, 3), np.uint8)
    for task in before.tasks:
        assert after.predict(image, task).probabilities == before.predict(image, task).probabilities
    if found["version"] == before.version:
        return "old version, killed while writing" if half_written else "old version"
    return "new version" if exported == found["version"] else "new version, model.onnx repaired"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("store", type=Path, help="a store with a task or more; it is not changed")
    parser.add_argument("task_dir", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = kill_repeatedly(args.store, args.task_dir, options, args.kills, Path(scratch))
    print(f"Nothing was lost in {args.kills} kills: {dict(outcomes)}")
    write_results(args.out, {"kills": args.kills, "options": options, "outcomes": dict(outcomes)})


if __name__ == "__main__":
    main()
