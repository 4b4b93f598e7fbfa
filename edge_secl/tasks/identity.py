"""`model` in an answer: a hash of all that a task's answers are computed from."""

from dataclasses import astuple

from edge_secl.model.digests import parameters_digest
from edge_secl.model.structure import POOLED, TRUNK, Model, Task, weights
from edge_secl.tasks.kinds import KINDS

DIGITS = 16


def model_hash(model: Model, task: Task) -> str:
    """Of stored values only: names are left out, and so is what a device derives, since its roundings are its own."""
    framing, gaussian, mark = model.view.framing, task.gaussian, task.pass_mark
    layers = model.needed([*task.sources, *([POOLED] if gaussian else [])])
    if model.method == "secl" and model.trunk.fingerprint:  # it stands for the frozen weights
        layers = [layer for layer in layers if layer.block != TRUNK]
    parameters = [
        [model.trunk.fingerprint, *framing.size, framing.pixel_min, framing.pixel_max],
        task.region and astuple(task.region),
        weights(layers),
        KINDS[task.kind].parameters(task),
        gaussian and [gaussian.means, gaussian.variance, gaussian.factor, gaussian.novelty_scale],
        float(task.threshold),
        mark and [mark.good, float(mark.value)],
    ]
    return parameters_digest(parameters)[:DIGITS]


def is_due(model: Model, task: Task) -> bool:
    """Whether the task has changed since `tune` measured its pass mark."""
    tuning = task.pass_mark and task.pass_mark.tuning
    return bool(tuning and tuning.model != model_hash(model, task))
