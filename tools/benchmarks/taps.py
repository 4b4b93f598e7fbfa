"""Which lessons a defect task refuses: every held-out part is taught once wrongly and once rightly, to the clean task.

python -m tools.benchmarks.taps FOLDER... --work DIR

Each FOLDER is in MVTec's layout. DIR keeps the stores and the maps between runs.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.data.labels.listing import list_task
from edge_secl.kinds import ledger
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.parameters import DEFECT, GOOD, detector_of
from edge_secl.kinds.defect.pass_mark import expected_rejected
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.cached_answers import answers
from edge_secl.model.structure import Task
from edge_secl.store import Store
from tools.benchmarks import classroom
from tools.measure import write_results

LEARNED, HELD_OUT = 40, 30  # at most, of the good parts for training: the sets have few of their own to test on


@dataclass(frozen=True)
class Tap:
    """One lesson. The shares are of all the held-out parts but the one that was taught."""

    refused: bool
    expected: float  # of good parts to be rejected, afterwards
    rejected: tuple[float, float]  # of good parts, before and after
    missed: tuple[float, float]  # of bad parts


class Parts:
    """A defect task, and the maps of the parts that it was not learned from."""

    def __init__(self, folder: Path, work: Path) -> None:
        self.name = folder.name.partition("-")[2] or folder.name
        self.store = Store(work / self.name)
        listed = list_task(folder).samples
        shuffled = [listed[i] for i in np.random.default_rng(0).permutation(len(listed))]
        train = [sample for sample in shuffled if sample.split == "train"]
        learned, held_out = train[:LEARNED], train[LEARNED : LEARNED + HELD_OUT]
        if not self.store.exists():
            edge_secl.learn([(x.source, GOOD) for x in learned], self.store.path, name=self.name, kind="defect")
        self.samples = [sample for sample in shuffled if sample.split == "test" or sample in held_out]
        self.good = np.array([sample.label == GOOD for sample in self.samples])
        self.model, self.task = self.store.load(self.name), self.store.contents().task(self.name)
        detector = detector_of(self.task)
        values = classroom.extracted(self.model, detector.sources, self.samples, work / f"{self.name}.npz")
        self.features, self.images = classroom.features_of(values), np.arange(len(self.samples))
        self.cached = CachedImages(self.features, detector.scoring)
        self.distances = self.cached.distances(detector, self.images)
        self.failing = self.distances > detector.pass_mark
        self.was = self.answers(self.task)

    def answers(self, task: Task) -> list[Prediction]:
        return list(answers(self.model, task, self.features, self.images))

    def tap(self, image: int, as_good: bool) -> Tap:
        task, first = classroom.teachable(self.task), detector_of(self.task)
        given = classroom.given([GOOD if as_good else DEFECT], np.array([image]), self.features, [self.was[image]])
        lesson = classroom.lesson_for(task, given)
        after = ledger.with_lesson(task, lesson)
        refused = kind_named(task.kind).harm(ledger.approved(task), task, after, given, lesson.added) is not None
        detector = detector_of(after)
        failing = self.distances > detector.pass_mark
        if detector.centres.shape != first.centres.shape and not refused:  # more centres make no passing part fail
            failing[failing] = self.cached.distances(detector, self.images[failing]) > detector.pass_mark
        good, bad = self.good & (self.images != image), ~self.good & (self.images != image)
        rejected = float(self.failing[good].mean()), float(failing[good].mean())
        missed = 1 - float(self.failing[bad].mean()), 1 - float(failing[bad].mean())
        return Tap(refused, expected_rejected(detector), rejected, missed)


def summary(parts: Parts, chosen: np.ndarray, as_good: bool) -> dict[str, float]:
    """The rises are the worst among the lessons that were accepted."""
    taps = [parts.tap(image, as_good) for image in parts.images[chosen]]
    accepted, expected = [tap for tap in taps if not tap.refused], expected_rejected(detector_of(parts.task))
    return {
        "lessons": len(taps),
        "refused": len(taps) - len(accepted),
        "expected before": expected,
        "expected at worst": max((tap.expected for tap in accepted), default=expected),
        "rejected before": float(parts.failing[parts.good].mean()),
        "rise in rejected": max((tap.rejected[1] - tap.rejected[0] for tap in accepted), default=0.0),
        "missed before": 1 - float(parts.failing[~parts.good].mean()),
        "rise in missed": max((tap.missed[1] - tap.missed[0] for tap in accepted), default=0.0),
    }


def benchmark(parts: Parts) -> dict[str, dict[str, float]]:
    good, failing = parts.good, parts.failing
    return {
        "wrong: good as defect": summary(parts, good, as_good=False),
        "wrong: bad as good": summary(parts, ~good, as_good=True),
        "right: false alarm as good": summary(parts, good & failing, as_good=True),
        "right: miss as defect": summary(parts, ~good & ~failing, as_good=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, results = parser.parse_args(), {}
    for folder in args.folders:
        parts = Parts(folder, args.work)
        rows = results[parts.name] = benchmark(parts)
        columns = next(iter(rows.values()))
        print_table((parts.name, *columns), ((x, *(f"{v:.3g}" for v in row.values())) for x, row in rows.items()))
    write_results(args.out, results)


if __name__ == "__main__":
    main()
