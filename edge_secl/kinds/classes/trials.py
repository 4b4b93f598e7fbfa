"""How a new task's Gaussian answers pictures that it has not learned: by cross-validation, where they are few."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edge_secl.data.splits.folds import ALWAYS_LEARNED, dealt
from edge_secl.data.splits.scan import Dataset
from edge_secl.features.frozen import Features
from edge_secl.kinds import gaussian
from edge_secl.kinds.calibration import clearly_worse
from edge_secl.kinds.classes import evidence
from edge_secl.kinds.classes.refit import usual_temperature
from edge_secl.kinds.classes.sums import MOVE_SHARE, fit, fit_copies, moves_of, scored
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.model.gaussian import Gaussian

FOLDS = 5
TWIN_FOLDS = 3  # where validation is large enough, only the twins are cross-validated
TURNED_SHRINKAGE = 0.1  # turning moves the features far along a few directions, which have to be discounted more fully
CONFUSED = 0.25  # the share of twins that must lose their label, and that beyond doubt, for nudges to change a class
NO_IMAGES = np.zeros(0, int)


class Trials(NamedTuple):
    """Logits are at the usual temperature and distances in `evidence.unit`, so they hold for the final Gaussian too."""

    rows: np.ndarray  # of the features; the next two have an entry for each
    logits: np.ndarray
    distances: np.ndarray
    twins: np.ndarray  # rows too; the others have an entry for each
    twin_logits: np.ndarray
    excesses: np.ndarray  # for each twin, how much farther it lay than its picture
    losses: np.ndarray  # for each twin, 1 if only its picture got the right label, and -1 if only the twin did

    @property
    def confused(self) -> bool:
        lost = self.losses.sum()
        return bool(lost > CONFUSED * len(self.losses) and lost > 2 * np.sqrt(np.abs(self.losses).sum()))

    def nudged_quantiles(self, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Of every picture's distance with every twin's excess, which stands for the twin that most do not have."""
        excesses = np.maximum(self.excesses, 0) if len(self.excesses) else np.zeros(1)
        distances = np.add.outer(self.distances, excesses).ravel()
        order = np.argsort(distances)
        below = np.cumsum(np.repeat(weights, len(excesses))[order])
        return np.interp(np.array(levels) * below[-1], below, distances[order])


@dataclass(frozen=True)
class Fitter:
    """Fits Gaussians to any of a new task's pictures."""

    features: Features
    data: Dataset
    twinned: np.ndarray  # the pictures whose twins count

    def plain(self, images: np.ndarray, start: Gaussian | None = None) -> Gaussian:
        """With no allowance for nudges. Validation images have copies only under `--vary`."""
        features, labels, classes = self.features, self.data.labels, len(self.data.classes)
        copied = np.isin(images, self.data.train) | bool(features.variation) | (features.copies == 1)
        for way, chosen in ((fit_copies, images[copied]), (fit, images[~copied])):
            start = way(features, chosen, labels, classes, start) if len(chosen) else start
        assert start is not None
        if features.variation and "rotate" in features.variation.ways:
            start = replace(start, metric=replace(start.metric, shrinkage=TURNED_SHRINKAGE))
        return start

    def allowing(self, plain: Gaussian, but: np.ndarray = NO_IMAGES) -> Gaussian:
        """With the moves of all twins `but` those of some pictures, which stand for the moves of all that it holds."""
        images = np.setdiff1d(self.twinned, but)
        if not len(images):
            return plain
        each = MOVE_SHARE * float(np.asarray(plain.counts).sum()) / len(images)
        return gaussian.widened(plain, np.sqrt(each) * moves_of(self.features, images))

    def tried(self, plain: Gaussian, held: np.ndarray, twinned: np.ndarray) -> Trials:
        """On the pictures `held`, and on the twins of `twinned`."""
        features, fitted = self.features, self.allowing(plain, but=twinned)
        ready, rows = NoveltyScorer(fitted), features.checked(held)
        logits, distances = scored(ready, features, np.concatenate([rows, twinned, features.twins(twinned)]))
        logits, distances = logits * usual_temperature(ready.whole, fitted), distances / evidence.unit(fitted)
        own, twins = np.split(np.arange(len(rows), len(logits)), 2)
        right = [logits[places].argmax(1) == self.data.labels[twinned] for places in (own, twins)]
        excesses, losses = distances[twins] - distances[own], right[0].astype(int) - right[1]
        return Trials(
            rows, logits[: len(rows)], distances[: len(rows)], features.twins(twinned), logits[twins], excesses, losses
        )

    def folds(self) -> list[np.ndarray]:
        """Of the pictures that will be learned. There are none if every class is a single group."""
        data = self.data
        images = np.concatenate([data.train, data.val]) if data.split_here else data.train
        folds = dealt(data.groups[images], data.labels[images], FOLDS)
        return [images[folds == fold] for fold in np.unique(folds) if fold != ALWAYS_LEARNED]

    def cross_validated(self, folds: list[np.ndarray]) -> tuple[Gaussian, Trials]:
        """The plain Gaussian of the training pictures, and trials of those and of the validation pictures."""
        data, trained = self.data, self.plain(self.data.train)
        images = np.concatenate([data.train, data.val]) if data.split_here else data.train
        parts = [self.tried(self.plain(np.setdiff1d(images, x)), x, np.intersect1d(x, self.twinned)) for x in folds]
        return trained, _joined(parts if data.split_here else [*parts, self.tried(trained, data.val, NO_IMAGES)])

    def validated(self) -> tuple[Gaussian, Trials]:
        """The same, with trials of the validation pictures alone. Pictures that have a twin are learned after those."""
        train, firsts = self.data.train, np.unique(self.data.labels[self.data.train], return_index=True)[1]
        later = np.setdiff1d(self.twinned, train[firsts])
        plain = self.plain(np.setdiff1d(train, later))

        def parts() -> Iterator[Trials]:
            count = min(TWIN_FOLDS, max(len(self.twinned), 1))
            for fold in range(count):
                yield self.tried(plain, self.data.val[fold::count], self.twinned[fold::count])

        return self.plain(later, plain), _joined(list(parts()))


class Tried(NamedTuple):
    fitter: Fitter  # with no twins, if nudges turned out to tell the classes apart
    plain: Gaussian  # of the training pictures
    trials: Trials
    cross_validated: bool


def tried(features: Features, data: Dataset, few: bool) -> Tried:
    """Nudges are allowed for, unless they change pictures' labels and allowing for them costs plain pictures theirs."""
    fitter = Fitter(features, data, features.twinned)
    folds = fitter.folds() if few or len(data.train) < TWIN_FOLDS * len(features.twinned) else []

    def by(fitter: Fitter) -> Tried:
        return Tried(fitter, *(fitter.cross_validated(folds) if folds else fitter.validated()), bool(folds))

    def right(trials: Trials) -> np.ndarray:
        return (trials.logits.argmax(1) == data.labels[trials.rows % features.images])[np.argsort(trials.rows)]

    lenient = by(fitter)
    if not lenient.trials.confused:
        return lenient
    strict = by(replace(fitter, twinned=NO_IMAGES))
    return strict if clearly_worse(right(lenient.trials), right(strict.trials)) else lenient


def _joined(parts: list[Trials]) -> Trials:
    return Trials(*map(np.concatenate, zip(*parts, strict=True)))
