"""How far a change to one weight tensor would move the logits of the data sets learned so far, without their images.

Freezing keeps old weights, but not old outputs: a free weight that comes into use also acts on the old images. To
second order a change D moves their logits by tr(Dᵀ · outputs · D · inputs), where `inputs` is the second moment of the
patches that the tensor read, and `outputs` that of the logits' derivatives by its filters. These are the Kronecker
factors that Ritter, Botev and Barber (2018) use against forgetting. They are no part of SparseGrow's paper.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.interpreter import to_torch
from edge_secl.model.structure import Tensor

RANK = 128  # the directions of `inputs` that are kept whole; the rest is kept as a diagonal
PATCHES = 128  # drawn from each batch
DAMPING = 0.1  # of the mean of `outputs`' diagonal, added to it: no filter is taken to be harmless
PARTS = ("directions", "rest", "outputs", "data_sets", "means")


class Interference(nn.Module):
    """A patch is ordered [height, width, inputs], as weights are in memory."""

    directions: torch.Tensor  # [at most RANK, height, width, inputs]
    rest: torch.Tensor  # [height, width, inputs]
    outputs: torch.Tensor  # [filters, filters]
    means: torch.Tensor  # [data sets, height, width, inputs]: `inputs` is the spread around these
    watched: torch.Tensor  # the directions, and what no shift makes up for of the means
    heard: torch.Tensor  # [filters, 1]: 0 for a filter that is silent on all those data sets, else 1
    data_sets: torch.Tensor  # [1]: each factor is a sum over so many

    def __init__(self, *parts: torch.Tensor) -> None:
        super().__init__()
        for name, value in zip(PARTS, parts, strict=True):
            self.register_buffer(name, value.contiguous(), persistent=False)
        self.register_buffer("watched", torch.cat([self.directions, self.means]).flatten(1), persistent=False)
        self.register_buffer("heard", torch.ones(len(self.outputs), 1).to(self.outputs), persistent=False)

    @classmethod
    def none(cls, shape: Sequence[int]) -> "Interference":
        filters, inputs, *kernel = shape
        patch = (*kernel, inputs)
        return cls(*map(torch.zeros, ((1, *patch), patch, (filters, filters), (1,), (0, *patch))))

    @classmethod
    def stored(cls, shape: Sequence[int], extras: Mapping[str, Tensor], key: str) -> "Interference":
        """A store of format 1 has none. One of format 2 has no means: its `inputs` is the spread around zero."""
        blank = cls.none(shape)
        return cls(*(to_torch(extras.get(f"{key}.{name}", blank.get_buffer(name).numpy())) for name in PARTS))

    def arrays(self, key: str) -> dict[str, np.ndarray]:
        return {f"{key}.{name}": self.get_buffer(name).cpu().contiguous().numpy() for name in PARTS}

    def widened(self, filters: int, inputs: int, read_at_once: bool, silent: bool) -> "Interference":
        """Additions that are `silent` on the old images are free of charge.

        Otherwise what a new input does on those images is unknown, so it is taken to be as active as the others.
        A new filter harms nothing until it is read, which the head's are at once.
        """
        typical = (self.rest + self.directions.square().sum(0) + self.means.square().sum(0)).mean(-1, keepdim=True)
        outputs = F.pad(self.outputs, (0, filters, 0, filters))
        if read_at_once:
            outputs.diagonal()[len(self.outputs) :] = self.outputs.diagonal().mean()
        rest = torch.cat([self.rest, typical.expand(-1, -1, inputs) * (not silent)], -1)
        directions, means = (F.pad(patches, (0, inputs)) for patches in (self.directions, self.means))
        wider = Interference(directions, rest, outputs, self.data_sets, means)
        wider.heard[len(self.outputs) :] = read_at_once or not silent
        return wider

    def watch(self, made_up: torch.Tensor) -> None:
        """`made_up` is the part of each data set's mean on which a shift will make up for any change."""
        self.watched = torch.cat([self.directions, self.means - made_up]).flatten(1)

    def begin(self) -> None:
        """Before the first batch of a data set is observed."""
        self.means = torch.cat([self.means, torch.zeros_like(self.rest)[None]])

    @torch.no_grad()
    def observe(self, source: torch.Tensor, derivative: torch.Tensor, stride: int, padding: int, share: float) -> None:
        """Add a batch that is `share` of a data set: what the tensor read, and a logit's derivative by its output."""
        height, width, _ = self.rest.shape
        windows = F.pad(source, (padding,) * 4).unfold(2, height, stride).unfold(3, width, stride)
        count, _, rows, columns = windows.shape[:4]
        chosen = torch.randperm(count * rows * columns)[:PATCHES].to(source.device)
        patches = windows[chosen // (rows * columns), :, chosen // columns % rows, chosen % columns]
        mean = windows.mean((0, 2, 3)).permute(1, 2, 0)
        self.means[-1] += share * mean
        patches = (patches.permute(0, 2, 3, 1) - mean).flatten(1).float() * (share / len(chosen)) ** 0.5

        both = torch.cat([self.directions.flatten(1), patches])
        principal = torch.linalg.eigh((both @ both.T).cpu().double()).eigenvectors.T.flip(0).to(both) @ both
        self.directions = principal[:RANK].view(-1, *self.rest.shape).clone()
        self.rest += principal[RANK:].square().sum(0).view_as(self.rest)
        # Where a picture is plain, a change moves all places alike; where it is busy, each on its own.
        for moves in (derivative.sum((2, 3)), derivative.permute(0, 2, 3, 1).flatten(0, 2)):
            self.outputs += moves.T @ moves * (share / count / 2)
        self.data_sets += share

    def gradient(self, change: torch.Tensor) -> torch.Tensor:
        """Of half the logits' mean squared move. The diagonal rest meets only the diagonal of `outputs`."""
        flat, directions = change.permute(0, 2, 3, 1).flatten(1), self.watched
        own = self.outputs.diagonal()[:, None]
        damping = DAMPING * own.mean() * self.heard
        along = flat @ directions.T
        along = self.outputs @ along + damping * along
        total = (flat * self.rest.flatten()).mul_(own + damping).addmm_(along, directions)
        return total.view(-1, *self.rest.shape).permute(0, 3, 1, 2)
