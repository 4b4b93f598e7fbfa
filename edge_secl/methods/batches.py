"""A task's images as batches on the training device, and the loss on them."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np
import torch
import torch.nn.functional as F

from edge_secl.device.cuda import training_precision
from edge_secl.features.copies import SHIFT
from edge_secl.features.frozen import batches
from edge_secl.learning.job import TrainingTask
from edge_secl.methods.interpreter import normalised
from edge_secl.model.structure import INPUT

Batch = tuple[dict[str, torch.Tensor], torch.Tensor]  # inputs by name, and class ids
LABEL_SMOOTHING = 0.1


class Batches:
    """The cached maps when the task has them, else the pixels, as `INPUT`. No loader processes: they cost memory."""

    def __init__(self, task: TrainingTask, flip: bool) -> None:
        self._task, self._flip = task, flip
        self.dtype = training_precision(task.device)
        self.steps = len(self._split(task.train))  # an epoch
        self._waiting: list[np.ndarray] = []
        counts = np.bincount(task.labels[task.train], minlength=len(task.classes))
        self._weights = torch.tensor(counts.mean() / counts.clip(1), dtype=torch.float32, device=task.device)

    def shuffled(self) -> Iterator[Batch]:
        """One epoch, drawn from torch's generator."""
        return (self._read(chosen, True) for chosen in self._epoch())

    def drawn(self, swapped: bool) -> Batch:
        """The next batch of epoch after epoch. `swapped` is as for `corner_window`."""
        self._waiting = self._waiting or self._epoch()
        return self._read(self._waiting.pop(), True, swapped)

    def plain(self, images: np.ndarray, batch: int | None = None) -> Iterator[Batch]:
        return (self._read(chosen, False) for chosen in (batches(images, batch) if batch else self._split(images)))

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(torch.device(self._task.device).type, torch.bfloat16, self.dtype == torch.bfloat16)

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, smoothing: float = 0.0) -> torch.Tensor:
        """Cross-entropy in which every class weighs the same, however few its images."""
        losses = F.cross_entropy(logits.float(), labels, reduction="none", label_smoothing=smoothing)
        return (losses * self._weights[labels]).mean()

    def _epoch(self) -> list[np.ndarray]:
        return self._split(self._task.train[torch.randperm(len(self._task.train)).numpy()])

    def _split(self, images: np.ndarray) -> list[np.ndarray]:
        return batches(images, max(3, self._task.batch))  # at 2, an odd count would leave a batch of one

    def _read(self, images: np.ndarray, augment: bool, swapped: bool = False) -> Batch:
        task, features = self._task, self._task.features
        labels = torch.from_numpy(task.labels[images]).to(task.device)
        if features and features.maps:
            maps = features.maps.read(_any_copy(images, features.copies if augment else 1, features.images))
            if augment and task.block and task.block.on_windows:
                maps = corner_window(maps, swapped)
            tensors = {name: torch.from_numpy(value).to(task.device) for name, value in maps.items()}
            return {
                name: value.to(self.dtype).contiguous().permute(0, 3, 1, 2) for name, value in tensors.items()
            }, labels
        if augment and task.varied:
            read = task.varied.read(_any_copy(images, task.varied.count, task.varied.images))["image"]
        else:
            read = task.pixels.read(images)["image"]
        pixels = torch.from_numpy(read).to(task.device)
        pixels = flipped_and_shifted(pixels) if augment and self._flip else pixels
        return {INPUT: normalised(pixels).to(self.dtype)}, labels


def corner_window(maps: dict[str, np.ndarray], swapped: bool = False) -> dict[str, np.ndarray]:
    """The same three quarters of the height and width of each [N, H, W, C] map, from a random corner.

    To a block that is a cropped picture, with no further pass of the trunk, and for about half the work. If `swapped`,
    each window takes what lies outside the picture's middle from the next picture: the same thing, in another place.
    """
    windows, edges = dict(maps), []
    for axis in (1, 2):
        coarsest = min(value.shape[axis] for value in maps.values())
        if coarsest < 4:
            continue
        from_start, before = bool(torch.randint(2, ())), (slice(None),) * axis
        for name, value in windows.items():
            side = value.shape[axis]
            cut = coarsest // 4 * 2 ** round(math.log2(side / coarsest))
            windows[name] = value[(*before, slice(0, side - cut) if from_start else slice(cut, side))]
            edges.append((name, (*before, slice(0, cut) if from_start else slice(-cut, None))))
    if swapped:
        donors = {name: np.roll(value, 1, 0) for name, value in windows.items()}
        windows = {name: value.copy() for name, value in windows.items()}
        for name, edge in edges:
            windows[name][edge] = donors[name][edge]
    return windows


def _any_copy(chosen: np.ndarray, copies: int, images: int) -> np.ndarray:
    return chosen + images * torch.randint(copies, (len(chosen),)).numpy() if copies > 1 else chosen


def flipped_and_shifted(pixels: torch.Tensor) -> torch.Tensor:
    """Each image of [N, H, W, 3] mirrored or not, and moved a little, with its edges reflected."""
    count, height, width = pixels.shape[:3]
    margin = min(height, width) // SHIFT
    shifts = torch.randint(-margin, margin + 1, (2, count, 1))
    rows, columns = (
        (side - 1 - (side - 1 - (torch.arange(side) + shift).abs()).abs()).to(pixels.device)
        for side, shift in zip((height, width), shifts, strict=True)
    )
    columns = torch.where(torch.rand(count, 1).to(pixels.device) < 0.5, columns.flip(1), columns)
    return pixels[torch.arange(count, device=pixels.device)[:, None, None], rows[:, :, None], columns[:, None, :]]
