"""Wrong lessons to defect tasks: how many are refused, and how many more good parts the others would reject.

python -m tools.benchmarks.taps FOLDER... --work DIR [--taps N]

Each FOLDER is in MVTec's layout, and gets its share of the N taps. Half call a good part defective, and half a bad part
good. They add up in runs of five, and each run is then taken back. DIR keeps the learned tasks between runs.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edge_secl
from tools.benchmarks.trunk_cache import caching
from tools.measure import write_results

GOOD, DEFECT = "good", "defect"
LEARNED, GOOD_TESTED = 40, 30  # good parts. Where a set has fewer to test on, unlearned training parts fill up
RUN = 5
Labelled = tuple[Path, str]


@dataclass(frozen=True)
class Subject:
    name: str
    store: Path
    test: list[Labelled]  # in a random order, with their right labels


def shuffled(pictures: Sequence[Labelled]) -> list[Labelled]:
    return [pictures[i] for i in np.random.default_rng(0).permutation(len(pictures))]


def labelled(split: Path) -> list[Labelled]:
    return shuffled([(path, path.parent.name) for path in sorted(split.glob("*/*"))])


def name_of(folder: Path) -> str:
    return folder.name.partition("-")[2] or folder.name


def of_defects(folder: Path, work: Path) -> Subject:
    name, train = name_of(folder), labelled(folder / "train")
    if not (work / name / "store.json").exists():
        edge_secl.learn(train[:LEARNED], work / name, name=name, kind="defect")
    test = [(path, GOOD if label == GOOD else DEFECT) for path, label in labelled(folder / "test")]
    lacking = max(GOOD_TESTED - sum(label == GOOD for _, label in test), 0)
    return Subject(name, work / name, shuffled(test + train[LEARNED : LEARNED + lacking]))


def expected(store: Path) -> float:
    return float(edge_secl.status(store)["tasks"][0]["expected_rejected"])


def rejected(store: Path, good: Sequence[Path]) -> float:
    predictor = edge_secl.Predictor(store)
    return float(np.mean([predictor.predict(path).verdict == "fail" for path in good]))


def wrong_taps(subject: Subject, count: int) -> list[Labelled]:
    good = [(path, DEFECT) for path, label in subject.test if label == GOOD]
    bad = [(path, GOOD) for path, label in subject.test if label != GOOD]
    return shuffled([(good, bad)[i % 2][i // 2 % len((good, bad)[i % 2])] for i in range(count)])


def benchmark(subject: Subject, count: int) -> dict[str, object]:
    """A rise is the expected share after a tap, over the lesser of those before the tap and before its run.

    The shares that are really rejected are of good parts that were not learned, at the start and at the worst moment:
    the end of the run with the highest expected share, or else with the most good parts accepted as defective.
    """
    taps, refused, rises = wrong_taps(subject, count), {GOOD: 0, DEFECT: 0}, [1.0]
    with tempfile.TemporaryDirectory() as scratch:
        store, worst = (shutil.copytree(subject.store, Path(scratch, name)) for name in ("store", "worst"))
        teacher, first = edge_secl.Teacher(store), expected(store)
        highest = (first, 0)
        for start in range(0, count, RUN):
            for path, label in taps[start : start + RUN]:
                before = expected(store)
                try:
                    teacher.teach(path, subject.name, label)
                except edge_secl.HarmError:
                    refused[label] += 1
                    continue
                rises.append(expected(store) / min(first, before))
            if (now := (expected(store), sum(x["label"] == DEFECT for x in edge_secl.lessons(store)))) > highest:
                highest = now
                shutil.rmtree(worst)
                shutil.copytree(store, worst)
            if ids := [lesson["id"] for lesson in edge_secl.lessons(store)]:
                edge_secl.undo(ids, store)
        good = [path for path, label in subject.test if label == GOOD][:GOOD_TESTED]
        return {
            "taps": {f"as {label}": sum(label == given for _, given in taps) for label in refused},
            "refused": {f"as {label}": number for label, number in refused.items()},
            "greatest rise": max(rises),
            "expected to be rejected": {"at first": first, "at worst": expected(worst)},
            "rejected": {"of": len(good), "at first": rejected(subject.store, good), "at worst": rejected(worst, good)},
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--taps", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, results = parser.parse_args(), {}
    for folder, share in zip(args.folders, np.array_split(range(args.taps), len(args.folders)), strict=True):
        subject = of_defects(folder, args.work)
        with caching(args.work / "trunk"):
            results[subject.name] = benchmark(subject, len(share))
        print(subject.name, json.dumps(results[subject.name]), flush=True)
        write_results(args.out, results)


if __name__ == "__main__":
    main()
