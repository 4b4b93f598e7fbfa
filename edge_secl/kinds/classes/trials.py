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
TWIN_FOLDS = 3  # if there are enough validation images, only the twins are cross-validated, in this many folds
TURNED_SHRINKAGE = 0.1  # turning moves the features far along a few directions, which must then count for even less
CONFUSED = 0.25  # nudges count as changing the class if more than this share of twins lose their label
NO_IMAGES = np.zeros(0, int)


class Trials(NamedTuple):
    """The outcome of testing pictures and twins.

    Logits are at the usual temperature and distances in `evidence.unit`, so that they hold for the final Gaussian too.
    """

    rows: np.ndarray  # the tested rows of the features; `logits` and `distances` have an entry for each
    logits: np.ndarray
    distances: np.ndarray
    twins: np.ndarray  # the rows of the tested twins; the fields below have an entry for each
    twin_logits: np.ndarray
    excesses: np.ndarray  # for each twin, how much farther it lay than its picture
    losses: np.ndarray  # for each twin, 1 if only its picture got the right label, and -1 if only the twin did

    @property
    def confused(self) -> bool:
        lost = self.losses.sum()
        return bool(lost > CONFUSED * len(self.losses) and lost > 2 * np.sqrt(np.abs(self.losses).sum()))

    def nudged_quantiles(self, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Quantiles of the distances of nudged pictures.

        Most have no twin, so each is paired with every twin's excess.
        """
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
        """A Gaussian of these images, with no allowance for nudges.

        Validation images have copies only under `--vary`.
        """
        features, labels, classes = self.features, self.data.labels, len(self.data.classes)
        copied = np.isin(images, self.data.train) | bool(features.variation) | (features.copies == 1)
        for way, chosen in ((fit_copies, images[copied]), (fit, images[~copied])):
            start = way(features, chosen, labels, classes, start) if len(chosen) else start
        assert start is not None
        if features.variation and "rotate" in features.variation.ways:
            start = replace(start, metric=replace(start.metric, shrinkage=TURNED_SHRINKAGE))
        return start

    def allowing(self, plain: Gaussian, but: np.ndarray = NO_IMAGES) -> Gaussian:
        """The Gaussian widened to allow for nudges, as measured on all twins except those of the pictures in `but`."""
        images = np.setdiff1d(self.twinned, but)
        if not len(images):
            return plain
        each = MOVE_SHARE * float(np.asarray(plain.counts).sum()) / len(images)
        return gaussian.widened(plain, np.sqrt(each) * moves_of(self.features, images))

    def tried(self, plain: Gaussian, held: np.ndarray, twinned: np.ndarray) -> Trials:
        """Test the Gaussian on the pictures `held`, and on the twins of `twinned`."""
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
        """The pictures to learn, dealt into folds. There are none if every class is a single group."""
        data = self.data
        images = np.concatenate([data.train, data.val]) if data.split_here else data.train
        folds = dealt(data.groups[images], data.labels[images], FOLDS)
        return [images[folds == fold] for fold in np.unique(folds) if fold != ALWAYS_LEARNED]

    def cross_validated(self, folds: list[np.ndarray]) -> tuple[Gaussian, Trials]:
        """The plain Gaussian of the training pictures, and a test of every picture by a Gaussian
        that has not seen it.
        """
        data, trained = self.data, self.plain(self.data.train)
        images = np.concatenate([data.train, data.val]) if data.split_here else data.train
        parts = [self.tried(self.plain(np.setdiff1d(images, x)), x, np.intersect1d(x, self.twinned)) for x in folds]
        return trained, _joined(parts if data.split_here else [*parts, self.tried(trained, data.val, NO_IMAGES)])

    def validated(self) -> tuple[Gaussian, Trials]:
        """Like `cross_validated`, but it tests only validation pictures and twins.

        Twinned pictures are learned last.
        """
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
    """Fit and test a Gaussian that allows for nudges, unless small changes are what tells the classes apart."""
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
