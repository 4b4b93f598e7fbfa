"""A task's heads once training is over: the Gaussian head, its blend with the block, and their calibration."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.data.splits.scan import Dataset
from edge_secl.kinds import calibration, gaussian
from edge_secl.kinds.calibration import clearly_worse, fit_scale, spread
from edge_secl.kinds.classes import evidence
from edge_secl.kinds.classes.parameters import Classifier
from edge_secl.kinds.classes.refit import usual_temperature
from edge_secl.kinds.classes.sums import scored
from edge_secl.kinds.classes.trials import Trials, tried
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.gaussian import Discriminant, NoveltyScorer
from edge_secl.kinds.metrics import score
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.structure import Model, Task
from edge_secl.model.usual import usual_of

# The Gaussian head's weight, where the block's is 1. On a pretrained trunk it is mostly the better of the two. A trunk
# that was trained from scratch has seen only one task, so its pooled features serve others poorly.
PRETRAINED_SAY, SCRATCH_SAY = 2.0, 0.2
FEW = 64  # with fewer validation images than this, the task is cross-validated
# The same limit for a task with a block. The block is not trained again for each fold, so the Gaussian head stands in
# for it there.
FEW_WITH_BLOCK = 30
STRICT = (
    "Small changes of light or place are what tells these classes apart, so the task does not allow for them. Keep "
    "the light and the camera steady: pictures that drift will be unknown, or get the wrong label."
)
CONFUSED = (
    "Small changes of light or place changed the label of many pictures. Keep the light and the camera steady, or add "
    "pictures from other days."
)


def with_gaussian(task: Task, job: Fitting) -> Fitted:
    """Give a new task its Gaussian, and the head that validation favours."""
    features, data, block_logits = job.features, job.data, job.trained
    few = len(data.val) < (FEW if block_logits is None else FEW_WITH_BLOCK)
    fitter, plain, trials, cross_validated = tried(features, data, few)
    # A validation folder of the user's stays unlearned, so that `eval` on it means something.
    fitted = fitter.allowing(fitter.plain(data.val, plain) if data.split_here else plain)
    whole, rows = Discriminant.of(fitted), trials.rows

    def truth(rows: np.ndarray) -> np.ndarray:
        return data.labels[rows % features.images]

    sharpness = evidence.trusted(fit_scale(trials.logits, truth(rows)), int((rows < features.images).sum()))
    gaussian_scale = sharpness * usual_temperature(whole, fitted)
    if block_logits is None and cross_validated:
        alone = logits = trials.logits
        share, block_share, scale = 1.0, 0.0, gaussian_scale
    else:
        rows = features.checked(data.val)
        alone = scored(NoveltyScorer(fitter.allowing(plain)), features, rows)[0]
        share, block_share = _shares(alone, block_logits, truth(rows), features.pretrained)
        if share and block_share and job.trained_twins is not None and len(trials.twins):
            on_twins = trials.twin_logits * share * spread(alone) / spread(trials.logits)
            blended = (
                on_twins
                + block_share * job.trained_twins[np.searchsorted(features.twinned, trials.twins % features.images)]
            )
            if clearly_worse(*(x.argmax(1) == truth(trials.twins) for x in (blended, on_twins))):
                # The block saw no nudged pictures, and nudges make it clearly worse, so it is dropped.
                block_share = 0.0
        logits = share * alone + (0 if block_logits is None else block_share * block_logits)
        if cross_validated and few and share:
            others = ~np.isin(trials.rows, rows)
            logits = np.concatenate([logits, trials.logits[others] * spread(logits) / spread(trials.logits)])
            alone, rows = np.concatenate([alone, trials.logits[others]]), np.concatenate([rows, trials.rows[others]])
        else:
            gaussian_scale = fit_scale(alone, truth(rows))
        scale = fit_scale(logits, truth(rows))

    parts = [(task.parameters.heads[0], block_share)] if block_share else []
    parts += [(whole.head(), share)] if share else []
    head = replace(calibration.blend(*parts), scale=scale)
    fitted, novelty, found = _with_novelty_scale(fitted, trials, data.labels, (job.replaced or task).threshold)
    # If the user gave validation pictures, only they count. They may be from another day, which is the fairer test
    # however few they are.
    counted = rows < features.images if data.split_here else np.isin(rows, data.val)
    scores = score(task.classes, truth(rows[counted]), logits[counted].argmax(1))
    record = replace(
        task.record,
        head="block" if block_share else "gaussian",
        validation=scores | found | {"cross_validated": scores["images"] > len(data.val)},
        gaussian_accuracy=float((alone.argmax(1) == truth(rows))[counted].mean()),
        gaussian_scale=gaussian_scale,
        usual=usual_of(novelty=novelty),
    )
    if not block_share:
        task = replace(task, reads=(), importance={})
    strict = len(fitter.twinned) < len(features.twinned)
    task = replace(task, parameters=Classifier((head,)), gaussian=fitted, record=record, nudged=not strict)
    return Fitted(task, (STRICT,) if strict else (CONFUSED,) if trials.confused else ())


def _shares(logits: np.ndarray, block: np.ndarray | None, truth: np.ndarray, pretrained: bool) -> tuple[float, float]:
    """The weights of the Gaussian head's `logits` and of the block's.

    They answer together, unless one alone is clearly better.
    """
    if block is None:
        return 1 / spread(logits), 0.0
    share, block_share = (PRETRAINED_SAY if pretrained else SCRATCH_SAY) / spread(logits), 1 / spread(block)
    blended = (share * logits + block_share * block).argmax(1) == truth
    if clearly_worse(blended, block.argmax(1) == truth):
        return 0.0, block_share
    return share, 0.0 if clearly_worse(blended, logits.argmax(1) == truth) else block_share


def _with_novelty_scale(
    fitted: Gaussian, trials: Trials, labels: np.ndarray, threshold: float
) -> tuple[Gaussian, np.ndarray, dict[str, Any]]:
    """The Gaussian with its novelty scale, each tried picture's novelty, and some keys of `Record.validation`."""
    unit, least = evidence.unit(fitted), gaussian.distance_of_change(fitted, gaussian.LEAST_CHANGE)
    classes = labels[trials.rows % len(labels)]
    weights = evidence.says(np.asarray(fitted.counts))[classes] / np.bincount(classes)[classes]
    median, upper, high = np.maximum(unit * trials.nudged_quantiles(weights, calibration.LEVELS), 1e-30)
    scale = max(min(calibration.reach(median, high), calibration.farthest(median, upper)), least)
    novelty = unit * trials.distances[trials.rows < len(labels)] / scale
    found = {
        "unknown": {"images": int((novelty > threshold).sum()), "of": len(novelty)},
        "nudged_novelty": float(median / scale),
    }
    return replace(fitted, novelty_scale=scale), novelty, found


def calibrated(model: Model, name: str, logits: np.ndarray, data: Dataset) -> Model:
    """Calibrate the head of a method that has no Gaussians, for every task that shares it.

    `logits` are for the validation images, and then for any copies of them.
    """
    task = model.task(name)
    truth = np.array([task.classes.index(label) for label in data.classes])[data.labels[data.val]]
    head = replace(
        task.parameters.heads[0],
        scale=task.parameters.heads[0].scale * fit_scale(logits, np.resize(truth, len(logits))),
    )
    record = replace(task.record, head="block", validation=score(task.classes, truth, logits[: len(truth)].argmax(1)))
    model = model.with_task(replace(task, record=record))
    tasks = (other.with_parameters(heads=(head,)) if other.output == task.output else other for other in model.tasks)
    return replace(model, tasks=tuple(tasks))
