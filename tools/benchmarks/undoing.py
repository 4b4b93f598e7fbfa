"""On real stores: wrong lessons, right ones, and `undo` of the wrong, against a copy that had only the right ones.

python -m tools.benchmarks.undoing --classes FOLDER... --defects FOLDER... --work DIR

All the tasks are in one store. DIR keeps the tasks and their features between runs, as for `teaching` and `taps`.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import edge_secl
from edge_secl.data.labels.listing import Sample, Source
from edge_secl.features.frozen import Features
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.defect.parameters import DEFECT, GOOD
from edge_secl.learning.cached_answers import answers
from edge_secl.store import Store
from tools.benchmarks.classroom import Classroom
from tools.benchmarks.taps import Parts
from tools.benchmarks.teaching import RIGHT, WRONG
from tools.measure import write_results

WATCHED = 3  # pictures of each other task


@dataclass(frozen=True)
class Subject:
    name: str
    store: Store
    samples: Sequence[Sample]
    labels: Sequence[str]  # the right one for each sample
    features: Features
    test: np.ndarray

    def answers(self, store: Path) -> list[Prediction]:
        model = Store(store).load(self.name)
        return list(answers(model, model.task(self.name), self.features, self.test))


def of_classes(room: Classroom) -> Subject:
    return Subject(room.name, room.store, room.samples, [x.label for x in room.samples], room.features, room.test)


def of_defects(parts: Parts) -> Subject:
    labels = [GOOD if good else DEFECT for good in parts.good]
    return Subject(parts.name, parts.store, parts.samples, labels, parts.features, parts.images)


def lessons(subject: Subject, start: Path) -> tuple[list[tuple[Source, str]], list[tuple[Source, str]]]:
    """The wrong ones contradict right answers. The right ones are first of all the task's mistakes."""
    classes, labels = Store(start).contents().task(subject.name).classes, subject.labels
    correct = np.array([x.label == labels[i] for i, x in zip(subject.test, subject.answers(start), strict=True)])
    wrong, right = np.split(subject.test[correct], [WRONG])
    right = np.concatenate([subject.test[~correct], right])[:RIGHT]
    return (
        [(subject.samples[i].source, classes[classes.index(labels[i]) - 1]) for i in wrong],
        [(subject.samples[i].source, labels[i]) for i in right],
    )


def differences(found: Sequence[Prediction], wanted: Sequence[Prediction]) -> dict[str, float]:
    pairs = list(zip(found, wanted, strict=True))
    return {
        "labels": sum(x.label != y.label for x, y in pairs),
        "verdicts": sum(x.verdict != y.verdict for x, y in pairs),
        "probabilities": max(abs(p - y.probabilities[name]) for x, y in pairs for name, p in x.probabilities.items()),
    }


def watched(store: Path, others: Sequence[Subject]) -> list[Any]:
    predictor = edge_secl.Predictor(store, threads=1)
    found = [predictor.predict(x.samples[i].source, x.name) for x in others for i in x.test[:WATCHED]]
    return [(answer.model, answer.probabilities, answer.novelty) for answer in found]


def benchmark(subject: Subject, others: Sequence[Subject], start: Path) -> dict[str, Any]:
    """Every lesson is forced, so that both stores have the same ones."""
    wrong, right = lessons(subject, start)
    with tempfile.TemporaryDirectory() as scratch:
        mended, clean = (shutil.copytree(start, Path(scratch, name)) for name in ("mended", "clean"))
        ids = {}
        for store, given in ((mended, wrong + right), (clean, right)):
            teacher = edge_secl.Teacher(store)
            ids[store] = [teacher.teach(image, subject.name, label, force=True).id for image, label in given]
        wanted, before = subject.answers(clean), subject.answers(mended)
        edge_secl.undo(ids[mended][:WRONG], mended)
        return {
            "pictures": len(wanted),
            "before undo": differences(before, wanted),
            "after undo": differences(subject.answers(mended), wanted),
            "other tasks unchanged": watched(mended, others) == watched(start, others),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--classes", type=Path, nargs="+", default=[])
    parser.add_argument("--defects", type=Path, nargs="+", default=[])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, results = parser.parse_args(), {}
    subjects = [of_defects(Parts(folder, args.work)) for folder in args.defects]
    subjects += [of_classes(Classroom(folder, args.work)) for folder in args.classes]
    with tempfile.TemporaryDirectory() as scratch:
        start = Path(scratch, "store")
        for subject in subjects:
            edge_secl.merge(subject.store.path, subject.name, start)
        for subject in subjects:
            results[subject.name] = benchmark(subject, [x for x in subjects if x is not subject], start)
            print(subject.name, json.dumps(results[subject.name]), flush=True)
    write_results(args.out, results)


if __name__ == "__main__":
    main()
