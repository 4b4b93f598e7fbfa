"""SECL for objects: free filters are trained on the cached maps of windows, and the least important are pruned."""

import numpy as np
import torch

from edge_secl.core.progress import Progress
from edge_secl.features.frozen import batches
from edge_secl.kinds.objects.blueprint import blueprint
from edge_secl.kinds.objects.course import Course
from edge_secl.kinds.objects.parameters import STRIDE, Block
from edge_secl.kinds.objects.targets import targets
from edge_secl.kinds.objects.windows import CLASS
from edge_secl.learning.job import CourseJob
from edge_secl.methods.optimizer import AdamW, one_cycle
from edge_secl.methods.secl import sparsity
from edge_secl.methods.secl.frozen import sparsify
from edge_secl.methods.secl.looks import Looks
from edge_secl.methods.secl.pyramid import Pyramid, loss

LEARNING_RATE, LAST_RATE, WARM_UP, DECAY = 1e-2, 3e-3, 0.1, 0.05
PRUNE = 0.25
LAST_SHARE = 0.25  # in this last share of the epochs, the pictures that were held out are learned too
LAMBDA_SHARE = 0.1  # of λp, since an epoch here sums ten times the learning rate of one of classes
RANKING_BATCHES = 8


def learn(job: CourseJob, progress: Progress) -> tuple[Block, Block]:
    """Returns the block twice: before it has seen the pictures that were held out, and at the end."""
    course: Course = job.course
    torch.manual_seed(job.settings.seed)
    data, everything = _Windows(job), np.arange(len(course.windows))
    sides = np.concatenate([x.boxes[:, 2:CLASS] - x.boxes[:, :2] for x in course.windows.windows])
    widths = {name: len(spread) for name, spread in data.spreads.items()}
    layers = blueprint(widths, job.filters, len(course.classes))
    network = Pyramid(layers, data.spreads, float(np.log(sides / STRIDE).mean())).to(job.device)
    optimizer, looks = AdamW(network.parameters(), DECAY), Looks(len(course.classes), widths)
    last = max(1, round(LAST_SHARE * job.epochs)) if course.first < len(everything) else 0
    first, prune = max(1, job.epochs - last), PRUNE if job.settings.prune is None else job.settings.prune
    done, total = 0, first * course.first + last * len(everything)

    def train(rows: np.ndarray, epochs: int, peak: float, share: float) -> Block:
        nonlocal done
        for epoch in range(epochs):
            steps, importance, summed_rate = data.shuffled(rows), sparsity.Importance(), 0.0
            before, after = (sparsity.pruned_share(at / epochs, share) for at in (epoch, epoch + 1))
            for i, chosen in enumerate(steps):
                maps = data.read(chosen)
                looks.observe(chosen, maps, [course.windows.windows[row].boxes for row in chosen])
                said, activations = network(maps)
                loss(said, [data.targets[row] for row in chosen]).backward()
                optimizer.step(rate := one_cycle((epoch + i / len(steps)) / epochs, peak, WARM_UP))
                summed_rate += rate
                if after > before and i >= len(steps) - RANKING_BATCHES:
                    importance.observe({name: activations[name] for name in network.alive()})
                del maps, said, activations  # or they would live through the next forward pass
                progress("Training", done := done + len(chosen), total)
            if after > before:
                sparsify(network.layers, summed_rate * job.settings.lambda_p * LAMBDA_SHARE)
                masks = sparsity.survivors(list(importance.result().values()), list(network.alive().values()), after)
                for filters, mask in zip(network.layers, masks, strict=True):
                    filters.alive.copy_(mask)
        *hidden, head = network.cut()
        return Block(job.name, course.classes, tuple(hidden), head, looks.fitted())

    tested = train(everything[: course.first], first, LEARNING_RATE, prune)
    return tested, train(everything, last, LAST_RATE, 0) if last else tested


class _Windows:
    """The cached maps, as batches on the training device."""

    def __init__(self, job: CourseJob) -> None:
        self._job, windows = job, job.course.windows
        self.targets = [targets(window.boxes, windows.side) for window in windows.windows]
        squares = [
            {name: value.square().mean((0, 2, 3)) for name, value in self.read(rows).items()}
            for rows in batches(np.arange(job.course.first), job.batch)[:RANKING_BATCHES]
        ]
        means = {name: torch.stack([each[name] for each in squares]).mean(0) for name in squares[0]}
        self.spreads = {name: (mean + 0.1 * mean.mean() + 1e-12).sqrt() for name, mean in means.items()}

    def shuffled(self, rows: np.ndarray) -> list[np.ndarray]:
        return batches(rows[torch.randperm(len(rows)).numpy()], self._job.batch)

    def read(self, rows: np.ndarray) -> dict[str, torch.Tensor]:
        maps = self._job.maps.read(rows)
        return {name: torch.from_numpy(x).to(self._job.device).float().permute(0, 3, 1, 2) for name, x in maps.items()}
