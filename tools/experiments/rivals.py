"""The rivals in SECL's paper that Avalanche lacks: DER, FOSTER and DyTox; and a separate network for each task.

All depart from their papers in the same three ways. Each image's task is given, as it is to SECL, so a loss sees only
that task's classes, and the steps that balance old classes against new are left out. The images that they keep are
drawn at random, not herded. And they train as edge-secl does, by `recipe.Recipe`.
"""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.batches import flipped_and_shifted
from tools.experiments.recipe import KEPT_A_CLASS, Features, Recipe, accuracy, distillation
from tools.experiments.task_arrays import Images

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of pixels, and class ids that count through all tasks


class Rival(nn.Module):
    """Gives the logits of all the classes learned so far."""

    keeps_images = True

    def __init__(self, make_body: Callable[[], nn.Module], recipe: Recipe, strength: float) -> None:
        super().__init__()
        self.new_features = lambda: Features(make_body(), recipe.size)
        self.recipe, self.strength = recipe, strength
        self.task_of = torch.zeros(0, dtype=torch.long)  # by class
        self.known = 0  # classes before the present task's

    def learn(self, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        raise NotImplementedError

    def within_task(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        others = self.task_of != self.task_of[labels][:, None]
        scores = logits.masked_fill(others, -torch.inf).log_softmax(1)
        smoothed = scores.masked_fill(others, 0).sum(1) / (~others).sum(1)
        return (1 - self.recipe.smoothing) * F.nll_loss(scores, labels) - self.recipe.smoothing * smoothed.mean()

    def new_or_old(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The loss of a head that tells the new classes apart, and takes all old ones for one."""
        return F.cross_entropy(logits, (labels - self.known + 1).clamp_min(0))

    def fit(self, parts: Sequence[nn.Module], loss: Loss, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        """Train `parts` and nothing else."""
        recipe, trained = self.recipe, nn.ModuleList(parts)
        self.eval().requires_grad_(False)
        optimizer = recipe.optimizer(trained.train().requires_grad_().parameters())
        steps = -(-len(labels) // recipe.batch)
        for epoch in range(recipe.epochs):
            for step, chosen in enumerate(torch.randperm(len(labels)).tensor_split(steps), epoch * steps):
                recipe.set_rate(optimizer, step / (recipe.epochs * steps))
                loss(flipped_and_shifted(pixels[chosen]) if recipe.flip else pixels[chosen], labels[chosen]).backward()
                optimizer.step()
                optimizer.zero_grad()
        trained.eval().requires_grad_(False)


class Separate(Rival):
    keeps_images = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.networks = nn.ModuleList()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return torch.cat([network(pixels) for network in self.networks], 1)

    def learn(self, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        features = self.new_features()
        network = nn.Sequential(features, nn.Linear(features.width, len(self.task_of) - self.known))
        self.fit([network], lambda x, y: self.within_task(F.pad(network(x), (self.known, 0)), y), pixels, labels)
        self.networks.append(network)


class Der(Rival):
    """Yan, Xie and He (2021): a further network for each task, and one head on the features of them all.

    `strength` weighs the auxiliary loss. This is the paper's form without pruning masks.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.bodies, self.head = nn.ModuleList(), nn.Linear(1, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(torch.cat([body(pixels) for body in self.bodies], 1))

    def learn(self, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        new = copy.deepcopy(self.bodies[-1]) if self.known else self.new_features()
        assert isinstance(new, Features)
        self.bodies.append(new)
        self.head = _widened(self.head if self.known else None, new.width * len(self.bodies), len(self.task_of))
        auxiliary = nn.Linear(new.width, len(self.task_of) - self.known + 1)

        def loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            features = [body(x) for body in self.bodies]
            main = self.within_task(self.head(torch.cat(features, 1)), y)
            return main + self.strength * self.new_or_old(auxiliary(features[-1]), y) if self.known else main

        self.fit([new, self.head, auxiliary], loss, pixels, labels)


class Foster(Rival):
    """Wang, Zhou, Ye and Zhan (2022): boost the network with a second one, then distil both into one.

    `strength` weighs the distillation while boosting. Each of the two stages has all the epochs, and the student starts
    from the second network.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.body, self.head = self.new_features(), nn.Linear(1, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(pixels))

    def learn(self, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        width, classes = self.body.width, len(self.task_of)
        if not self.known:
            self.head = nn.Linear(width, classes)
            self.fit([self.body, self.head], lambda x, y: self.within_task(self(x), y), pixels, labels)
            return
        old, old_head, new = self.body, self.head, copy.deepcopy(self.body)
        joint, own = _widened(old_head, 2 * width, classes), _widened(old_head, width, classes)

        def boosting(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            before, after = old(x), new(x)
            logits = joint(torch.cat([before, after], 1))
            kept = distillation(logits[:, : self.known], old_head(before))
            return self.within_task(logits, y) + self.within_task(own(after), y) + self.strength * kept

        def compression(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
            taught, logits = joint(torch.cat([old(x), new(x)], 1)), self(x)
            tasks = (self.task_of == task for task in self.task_of.unique())
            return torch.stack([distillation(logits[:, task], taught[:, task]) for task in tasks]).mean()

        self.fit([new, joint, own], boosting, pixels, labels)
        self.body, self.head = copy.deepcopy(new), own
        self.fit([self.body, self.head], compression, pixels, labels)


class DyTox(Rival):
    """Douillard, Ramé, Couairon and Cord (2022): a shared transformer, with a token and a head for each task.

    `strength` weighs the distillation. It has about `cnn-small`'s parameters, so two blocks of plain self-attention
    where the paper has five gated ones; and its losses are softmax, not binary.
    """

    WIDTH, PATCH, DIVERGENCE = 64, 8, 0.1

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.encoder = Features(_Encoder(self.WIDTH, self.PATCH, self.recipe.size), self.recipe.size)
        self.decoder, self.experts = _TaskAttention(self.WIDTH), nn.ModuleList()

    def embeddings(self, pixels: torch.Tensor) -> torch.Tensor:
        tokens = torch.stack([expert.get_parameter("token") for expert in self.experts])
        return self.decoder(tokens.expand(len(pixels), -1, -1), self.encoder(pixels))

    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        return torch.cat([expert(embeddings[:, i]) for i, expert in enumerate(self.experts)], 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.logits(self.embeddings(pixels))

    def learn(self, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        before, added = copy.deepcopy(self).eval().requires_grad_(False), len(self.task_of) - self.known
        expert = nn.Sequential(nn.LayerNorm(self.WIDTH), nn.Linear(self.WIDTH, added))
        expert.register_parameter("token", nn.Parameter(0.02 * torch.randn(self.WIDTH)))
        self.experts.append(expert)
        divergence = nn.Linear(self.WIDTH, added + 1)

        def loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            embeddings = self.embeddings(x)
            logits = self.logits(embeddings)
            total = self.within_task(logits, y)
            if self.known:
                total = total + self.strength * distillation(logits[:, : self.known], before(x))
                total = total + self.DIVERGENCE * self.new_or_old(divergence(embeddings[:, -1]), y)
            return total

        self.fit([self.encoder, self.decoder, expert, divergence], loss, pixels, labels)


class _Encoder(nn.Module):
    def __init__(self, width: int, patch: int, size: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.places = nn.Parameter(0.02 * torch.randn((size // patch) ** 2, width))
        blocks = (
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.blocks = nn.Sequential(*blocks)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.blocks(self.patches(images).flatten(2).mT + self.places)


class _TaskAttention(nn.Module):
    """Each task's token looks at the patches, and at no other token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), nn.MultiheadAttention(width, 4, batch_first=True)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: torch.Tensor, patches: torch.Tensor) -> torch.Tensor:
        patches = self.norm(patches)
        tokens = tokens + self.attention(self.norm(tokens), patches, patches, need_weights=False)[0]
        return tokens + self.mix(tokens)


@torch.no_grad()
def _widened(old: nn.Linear | None, inputs: int, classes: int) -> nn.Linear:
    """A head whose old classes start as they were."""
    head = nn.Linear(inputs, classes)
    if old:
        head.weight[: old.out_features] = F.pad(old.weight, (0, inputs - old.in_features))
        head.bias[: old.out_features] = old.bias
    return head


RIVALS: dict[str, type[Rival]] = {"separate": Separate, "der": Der, "foster": Foster, "dytox": DyTox}


def run_rival(rival: Rival, data: Sequence[tuple[Images, Images]]) -> dict[str, Any]:
    """`data` holds each task's training images, and those to score on. The seconds cover training alone."""
    kept_pixels, kept_labels = torch.from_numpy(data[0][0].pixels[:0]), torch.zeros(0, dtype=torch.long)
    matrix, seconds = [], 0.0
    for task, (train, _) in enumerate(data):
        rival.known = len(rival.task_of)
        rival.task_of = torch.cat([rival.task_of, torch.full((len(train.classes),), task)])
        pixels, labels = torch.from_numpy(train.pixels), torch.from_numpy(train.labels) + rival.known
        started = time.process_time()
        rival.learn(torch.cat([kept_pixels, pixels]), torch.cat([kept_labels, labels]))
        seconds += time.process_time() - started
        if rival.keeps_images:
            order = torch.randperm(len(labels))
            kept = torch.cat([order[labels[order] == label][:KEPT_A_CLASS] for label in labels.unique()])
            kept_pixels, kept_labels = torch.cat([kept_pixels, pixels[kept]]), torch.cat([kept_labels, labels[kept]])
        matrix.append([_accuracy(rival, t, data[t][1]) for t in range(task + 1)])
    size = int(np.sum([parameter.numel() for parameter in rival.parameters()]))
    return {"accuracy_matrix": matrix, "cpu_seconds": seconds, "parameters": size, "images_kept": len(kept_labels)}


def _accuracy(rival: Rival, task: int, images: Images) -> float:
    if isinstance(rival, Separate):
        return accuracy(rival.networks[task], images)
    return accuracy(lambda pixels: rival.eval()(pixels)[:, rival.task_of == task], images)
