"""Figures for `review` and `tune`.

python -m tools.benchmarks.checking review STREAM...             # how many labels made wrong are listed first
python -m tools.benchmarks.checking tune TASK_DIR --good CLASS   # whether a miss rate holds on other images
"""

import argparse
import math
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

import edge_secl
from edge_secl.api.tuning import scorer
from edge_secl.cli.output import print_table
from edge_secl.data.labels.listing import Sample, list_task
from edge_secl.kinds.tuning import TAIL, choose
from edge_secl.store import Store
from tools.measure import task_folders, write_results

WRONG, LOOKED_AT = 0.05, 0.1  # shares of a task's training images
MISS, HALVINGS = 0.05, 20


def linked(samples: Iterable[Sample], folder: Path) -> list[str]:
    """Make a task folder of links, and return their paths."""
    paths = []
    for i, sample in enumerate(samples):
        source = Path(str(sample.source))
        (folder / sample.label).mkdir(parents=True, exist_ok=True)
        paths.append(folder / sample.label / f"{i}{source.suffix}")
        paths[-1].symlink_to(source.resolve())
    return list(map(str, paths))


def review(folder: Path, scratch: Path, seed: int) -> dict[str, Any]:
    chance = np.random.default_rng(seed)
    samples = [sample for sample in list_task(folder).samples if sample.split == "train"]
    classes = sorted({sample.label for sample in samples})
    spoiled = chance.choice(len(samples), round(WRONG * len(samples)), replace=False)
    for i in spoiled:
        others = [name for name in classes if name != samples[i].label]
        samples[i] = replace(samples[i], label=others[chance.integers(len(others))])
    paths = linked(samples, scratch / folder.name)
    suspects = edge_secl.review(scratch / folder.name, scratch / "no-store")["suspects"]
    first = {suspect["path"] for suspect in suspects[: int(LOOKED_AT * len(samples))]}
    found = sum(paths[i] in first for i in spoiled)
    return {"images": len(samples), "wrong": len(spoiled), "listed": len(suspects), "found": found}


def prediction_interval(missed: int, parts: int, new_parts: int) -> tuple[int, int]:
    """The central 95% of the misses among `new_parts`: beta-binomial, from Jeffreys' prior."""

    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    a, b = missed + 0.5, parts - missed + 0.5
    chances = [
        math.comb(new_parts, k) * math.exp(log_beta(a + k, b + new_parts - k) - log_beta(a, b))
        for k in range(new_parts + 1)
    ]
    low, high = np.searchsorted(np.cumsum(chances), [TAIL, 1 - TAIL])
    return int(low), int(high)


def halving(scores: np.ndarray, is_good: np.ndarray, seed: int) -> dict[str, Any]:
    """Choose the mark on one half as `tune` does, and count the verdicts of the other."""
    first, other = np.array_split(np.random.default_rng(seed).permutation(len(scores)), 2)
    bad, good = scores[first][~is_good[first]], scores[first][is_good[first]]
    choice = choose(bad, good, "miss", MISS)
    passed = scores[other] <= choice.mark
    missed, new_bad = int(passed[~is_good[other]].sum()), int((~is_good[other]).sum())
    low, high = prediction_interval(choice.missed, len(bad), new_bad)
    return {
        "tuned_miss": choice.missed / len(bad),
        "miss": missed / new_bad,
        "false_reject": float((~passed[is_good[other]]).mean()),
        "low": low / new_bad,
        "high": high / new_bad,
        "inside": low <= missed <= high,
    }


def tune(folder: Path, name: str, good: list[str], learned: Path | None, scratch: Path) -> dict[str, Any]:
    store, listing = scratch / "store", list_task(folder)
    if learned:
        shutil.copytree(learned, store)
    else:
        edge_secl.learn(folder, store, name=name)
    whole = edge_secl.tune(folder, store, name=name, good=good, miss=MISS)
    samples, model = [sample for sample in listing.samples if sample.split == "test"], Store(store).load(name)
    score = scorer(model, model.task(name), None)
    scores = np.array([score(sample.source) for sample in samples])
    is_good = np.array([sample.label in whole["good"] for sample in samples])
    rows = [halving(scores, is_good, seed) for seed in range(HALVINGS)]
    return {
        "task": folder.name,
        "inside": sum(row["inside"] for row in rows),
        "width": mean(row["high"] - row["low"] for row in rows),
        **{key: mean(row[key] for row in rows) for key in ("miss", "false_reject")},
        "on_all": {key: whole[key] for key in ("bad_images", "good_images", "good_unknown", "trade")},
        "halvings": rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figure", choices=("review", "tune"))
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--good", action="append", default=[])
    parser.add_argument("--store", type=Path, help="for tune: one that has learned the task; it is copied")
    parser.add_argument("--name", help="for tune: the task's, in that store")
    parser.add_argument("--seed", type=int, default=0, help="for review: picks the labels that are made wrong")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.figure == "review":
            folders = [folder for stream in options.folders for folder in task_folders(stream)]
            tasks = {folder.name: review(folder, Path(scratch), options.seed) for folder in folders}
            header = ("Task", "Images", "Made wrong", "Listed", "Found in the first tenth")
            print_table(header, ((name, *row.values()) for name, row in tasks.items()))
            results = {"seed": options.seed, "tasks": tasks}
        else:
            folder = options.folders[0]
            results = tune(folder, options.name or folder.name, options.good, options.store, Path(scratch))
            shares = (f"{results[key]:.1%}" for key in ("width", "miss", "false_reject"))
            print_table(("Inside", "Width", "Missed", "Rejected"), [(f"{results['inside']} of {HALVINGS}", *shares)])
    write_results(options.output or Path(f"results/checking/{options.figure}.json"), results)


if __name__ == "__main__":
    main()
