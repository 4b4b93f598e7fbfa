"""Wrong lessons, right ones, and `undo` of the wrong, against a copy of the store that had only the right ones.

python -m tools.benchmarks.undoing [--classes FOLDER...] [--defects FOLDER...] --work DIR [--pictures N]

All the tasks are in one store. DIR keeps the learned tasks between runs, and may be that of `teaching` and `taps`.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import edge_secl
from edge_secl import Prediction
from tools.benchmarks.classroom import learn_half
from tools.benchmarks.taps import Labelled, Subject, labelled, name_of, of_defects
from tools.measure import write_results

WRONG, RIGHT = 5, 30
WATCHED = 3  # pictures of each other task


def of_classes(folder: Path, work: Path) -> Subject:
    learn_half(folder, work / name_of(folder), name_of(folder))
    return Subject(name_of(folder), work / name_of(folder), labelled(folder / "test"))


def answers(store: Path, subjects: Sequence[Subject], count: int | None = None) -> list[Prediction]:
    predictor = edge_secl.Predictor(store)
    return [replace(predictor.predict(path, x.name), version=0) for x in subjects for path, _ in x.test[:count]]


def lessons(subject: Subject, start: Path) -> tuple[list[Labelled], list[Labelled]]:
    """The wrong ones contradict right answers. The right ones are first of all the task's mistakes."""
    classes, found = sorted({label for _, label in subject.test}), answers(start, [subject])
    correct = [x for x, answer in zip(subject.test, found, strict=True) if answer.label == x[1]]
    wrong = [(path, classes[classes.index(label) - 1]) for path, label in correct[:WRONG]]
    return wrong, [*(x for x in subject.test if x not in correct), *correct[WRONG:]][:RIGHT]


def differences(found: Sequence[Prediction], wanted: Sequence[Prediction]) -> dict[str, float]:
    pairs = list(zip(found, wanted, strict=True))
    return {
        "labels": sum(x.label != y.label for x, y in pairs),
        "verdicts": sum((x.verdict, x.unknown) != (y.verdict, y.unknown) for x, y in pairs),
        "probabilities": max(abs(p - y.probabilities[name]) for x, y in pairs for name, p in x.probabilities.items()),
    }


def benchmark(subject: Subject, others: Sequence[Subject], start: Path) -> dict[str, Any]:
    """Every lesson is forced, so that both stores have the same ones."""
    wrong, right = lessons(subject, start)
    with tempfile.TemporaryDirectory() as scratch:
        mended, clean = (shutil.copytree(start, Path(scratch, name)) for name in ("mended", "clean"))
        ids = {}
        for store, given in ((mended, wrong + right), (clean, right)):
            teacher = edge_secl.Teacher(store)
            ids[store] = [teacher.teach(image, subject.name, label, force=True).id for image, label in given]
        wanted, before = answers(clean, [subject]), answers(mended, [subject])
        edge_secl.undo(ids[mended][: len(wrong)], mended)
        return {
            "lessons": {"wrong": len(wrong), "right": len(right)},
            "pictures": len(wanted),
            "before undo": differences(before, wanted),
            "after undo": differences(answers(mended, [subject]), wanted),
            "other tasks unchanged": answers(mended, others, WATCHED) == answers(start, others, WATCHED),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--classes", type=Path, nargs="+", default=[])
    parser.add_argument("--defects", type=Path, nargs="+", default=[])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--pictures", type=int, default=60, help="Of each task, among which are those taught.")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, results = parser.parse_args(), {}
    subjects = [*(of_defects(x, args.work) for x in args.defects), *(of_classes(x, args.work) for x in args.classes)]
    subjects = [replace(subject, test=subject.test[: args.pictures]) for subject in subjects]
    with tempfile.TemporaryDirectory() as scratch:
        start = Path(scratch, "store")
        for subject in subjects:
            edge_secl.merge(subject.store, subject.name, start)
        for subject in subjects:
            results[subject.name] = benchmark(subject, [x for x in subjects if x is not subject], start)
            print(subject.name, json.dumps(results[subject.name]), flush=True)
            write_results(args.out, results)


if __name__ == "__main__":
    main()
