"""`model` in an answer: a hash of all that a task's answers are computed from."""

from dataclasses import astuple

from edge_secl.kinds.kind import kind_named
from edge_secl.model.structure import POOLED, TRUNK, Model, Task, choosing_tensors, weights
from edge_secl.model.tensors import parameters_digest

DIGITS = 16


def model_hash(model: Model, task: Task) -> str:
    """A hash of the stored values that the task's answers depend on.

    Names are left out. So is anything that a device derives from those values, since each device rounds differently.
    """
    framing, gaussian, mark = model.view.framing, task.gaussian, task.pass_mark
    layers = model.needed([*task.sources, *([POOLED] if gaussian else [])])
    if model.method == "secl" and model.trunk.fingerprint:  # the fingerprint stands for the frozen weights
        layers = [layer for layer in layers if layer.block != TRUNK]
    parameters = [
        [model.trunk.fingerprint, *framing.size, framing.pixel_min, framing.pixel_max],
        task.region and astuple(task.region),
        [*weights(layers), *choosing_tensors(layers)],
        kind_named(task.kind).weights(task),
        gaussian and [gaussian.means, gaussian.variance, gaussian.factor, gaussian.novelty_scale],
        float(task.threshold),
        mark and [mark.good, float(mark.value), *([x.label, x.least, x.most] for x in mark.expected)],
    ]
    # These are the same for every task of format 2 or older, which must keep the hash that it has always had.
    if task.learned_in > 2:
        parameters += [
            [model.trunk.mean, model.trunk.std, model.trunk.pooled, model.trunk.tiles],
            [[layer.pool, [(link.stride, link.padding) for link in layer.links]] for layer in layers],
            gaussian and astuple(gaussian.metric),
            kind_named(task.kind).rules(task),
        ]
    if model.trunk.int8:
        parameters.append([model.trunk.int8.digest])
    return parameters_digest(parameters)[:DIGITS]


def is_due(model: Model, task: Task) -> bool:
    """Whether the task has changed since `tune` measured its pass mark."""
    tuning = task.pass_mark and task.pass_mark.tuning
    return bool(tuning and tuning.model != model_hash(model, task))
