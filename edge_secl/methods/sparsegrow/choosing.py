"""Whether a data set gets BatchNorm statistics of its own, and the Gaussian by which the graph knows its pictures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from edge_secl.methods.interpreter import to_torch
from edge_secl.model.statistics import Chooser
from edge_secl.model.structure import Layer, Tensor

MOST_CONFUSED = 0.1  # of two data sets' pictures, the share that may be taken for the other's
KEPT = 256  # signatures of each data set
SHRINKAGE = 0.01  # of a signature's mean variance, added in every direction, so that a small drift is no surprise


def blank_chooser(first: Layer) -> Chooser:
    """With the filters of the first layer as they are now, and no data set."""
    weight, filters = first.links[0].weight, first.filters
    assert weight is not None
    shapes = ((0, filters), (0, filters, filters), (0,))
    means, whitening, log_heights = (np.zeros(shape, np.float32) for shape in shapes)
    return Chooser(weight, first.bias, means, whitening, log_heights, ())


@torch.no_grad()
def signatures(chooser: Chooser, first: Layer, batches: Iterable[torch.Tensor]) -> torch.Tensor:
    link, found = first.links[0], []
    for pixels in batches:
        weight, bias = (to_torch(tensor, pixels.device) for tensor in (chooser.weight, chooser.bias))
        found.append(F.conv2d(pixels.float(), weight, bias, link.stride, link.padding).relu_().mean((2, 3)).cpu())
    return torch.cat(found).sqrt()


def with_data_set(chooser: Chooser, seen: torch.Tensor, statistics: int) -> Chooser:
    """With a Gaussian for the signatures `seen`, which leads to that set of statistics."""
    count, filters = seen.shape
    centred = (seen - seen.mean(0)).double()
    covariance = centred.T @ centred / count
    floor = covariance.diagonal().mean() * (SHRINKAGE + filters / count**1.5) + 1e-6  # few pictures show little spread
    variances, directions = torch.linalg.eigh(covariance + floor * torch.eye(filters))
    added = seen.mean(0), (directions / variances.sqrt()).T, -variances.log().sum() / 2
    means, whitening, log_heights = (
        np.concatenate([np.asarray(old), new.float().numpy()[None]])
        for old, new in zip((chooser.means, chooser.whitening, chooser.log_heights), added, strict=True)
    )
    return replace(chooser, means=means, whitening=whitening, log_heights=log_heights, sets=(*chooser.sets, statistics))


def shares(chooser: Chooser, seen: torch.Tensor) -> torch.Tensor:
    """[N, sets], as the graph gives them."""
    means, whitening, log_heights = map(to_torch, (chooser.means, chooser.whitening, chooser.log_heights))
    distances = [((seen - mean) @ matrix.T).square().sum(1) for mean, matrix in zip(means, whitening, strict=True)]
    return (log_heights - torch.stack(distances, 1) / 2).softmax(1) @ F.one_hot(torch.tensor(chooser.sets)).float()


def kept_signatures(first: Layer) -> list[torch.Tensor]:
    """Of each data set. Its Gaussian would not do: it hides that a new data set is one class of an old one."""
    return [to_torch(first.extras[f"signatures.{i}"]) for i in range(len(first.chooser.sets) if first.chooser else 0)]


def as_extras(data_sets: Sequence[torch.Tensor]) -> dict[str, Tensor]:
    return {f"signatures.{i}": seen[:KEPT].numpy() for i, seen in enumerate(data_sets)}


def strayed(first: Layer, after: Chooser, data_set: int) -> float:
    """The share of a data set's pictures that `after` leads away from their statistics, and the stored chooser not."""
    before, seen = first.chooser, kept_signatures(first)[data_set]
    assert before is not None
    own = before.sets[data_set]
    return float((shares(before, seen)[:, own] - shares(after, seen)[:, own]).clamp_min(0).mean())


def with_new_data_set(chooser: Chooser, seen: torch.Tensor, earlier: Sequence[torch.Tensor], classes: int) -> Chooser:
    """It gets a new set of statistics if one picture tells it from every earlier data set, else the likeliest one's.

    A single class gets none, since normalising it would take away what marks it.
    """
    new = max(chooser.sets, default=-1) + 1
    apart = with_data_set(chooser, seen, new)
    taken = [float(shares(apart, old)[:, new].mean()) for old in earlier]
    lost = 1 - float(shares(apart, seen)[:, new].mean())
    if not earlier or (classes > 1 and max(lost, *taken) <= MOST_CONFUSED):
        return apart
    return with_data_set(chooser, seen, int(shares(chooser, seen).mean(0).argmax()))
