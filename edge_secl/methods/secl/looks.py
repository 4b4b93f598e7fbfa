"""A second opinion on an object's class: a Gaussian head on the trunk's maps, averaged over its box.

It is linear, so it can be applied to the maps first, and only a few logits need averaging.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from edge_secl.kinds.objects.parameters import DECODING, STRIDE
from edge_secl.kinds.objects.windows import CLASS, CUT, TRUST
from edge_secl.model.structure import Layer, Link

SHRINKAGE = 0.5  # this share of the covariance's diagonal is added to it
GAP = 16.0  # the logits by which a class's mean is ahead of the nearest other's, for the median class
MOST_A_WINDOW = 16  # the most objects that are taken from one window


class Looks:
    """Sums of the objects' features.

    They are centred on the first objects' mean, or rounding would ruin the covariance.
    """

    def __init__(self, classes: int, widths: Mapping[str, int]) -> None:
        width, self._widths, self._seen = sum(widths.values()) * (classes > 1), widths, set[int]()
        self._counts, self._sums = torch.zeros(classes), torch.zeros(classes, width)
        self._products = torch.zeros(width, width)
        self._origin: torch.Tensor | None = None

    @torch.no_grad()
    def observe(self, rows: np.ndarray, maps: Mapping[str, torch.Tensor], boxes: Sequence[np.ndarray]) -> None:
        """Each window counts once. The maps are [N, C, side, side], finest first."""
        cells = max(x.shape[2] for x in maps.values())
        for i, row in enumerate(rows.tolist()):
            own = boxes[i][boxes[i][:, TRUST] > CUT][:MOST_A_WINDOW]
            if row in self._seen or len(self._counts) == 1 or not len(own):
                continue
            self._seen.add(row)
            low, high = torch.from_numpy(own[:, :CLASS, None] / STRIDE).split(2, 1)
            bells = -0.5 * ((torch.arange(cells) + 0.5 - (low + high) / 2) / (DECODING.focus * (high - low))) ** 2
            pooled = []
            for value in maps.values():
                enlarging = F.interpolate(torch.eye(value.shape[2])[None], cells, mode="linear")[0]
                across, down = (bells.softmax(2) @ enlarging.T).to(value.device).unbind(1)
                pooled.append((down[:, :, None] * across[:, None]).flatten(1) @ value[i].flatten(1).T)
            features, labels = torch.cat(pooled, 1).cpu(), torch.from_numpy(own[:, CLASS]).long()
            self._origin = features.mean(0) if self._origin is None else self._origin
            features -= self._origin
            self._counts += torch.bincount(labels, minlength=len(self._counts))
            self._sums.index_add_(0, labels, features)
            self._products.addmm_(features.T, features)

    def fitted(self) -> Layer | None:
        if self._origin is None:
            return None
        means, overall = self._sums / self._counts.clamp_min(1)[:, None], self._sums.sum(0) / self._counts.sum()
        covariance = torch.addmm(self._products, self._sums.T, means, alpha=-1).div_(self._counts.sum())
        means, centre = means - overall, self._origin + overall
        diagonal = covariance.diagonal() + 0.01 * covariance.diagonal().mean() + 1e-12
        covariance.diagonal().add_(SHRINKAGE * diagonal)
        weight = torch.linalg.solve(covariance, means.T).T
        bias = -0.5 * (weight * means).sum(1)
        own = means @ weight.T + bias
        gaps = (own.diagonal()[:, None] - own).fill_diagonal_(torch.inf).amin(1)
        scale = GAP / gaps.median().clamp_min(GAP)
        parts = (scale * weight).split(list(self._widths.values()), 1)
        links = tuple(
            Link(name, x.contiguous().numpy()[:, :, None, None]) for name, x in zip(self._widths, parts, strict=True)
        )
        return Layer("looks", links, (scale * (bias - weight @ centre)).numpy(), block="")
