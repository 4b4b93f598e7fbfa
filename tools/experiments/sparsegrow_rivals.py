"""PackNet and PRE-DFKD, as SparseGrow's paper uses them: with one head, and no task at inference."""

import copy
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import nn

from tools.experiments.recipe import Recipe, distillation
from tools.experiments.sparsegrow_baselines import Plain, steps
from tools.experiments.task_arrays import Images

RETRAINING_SHARE = 0.25  # of PackNet's epochs, those that follow its pruning
CODE, GENERATOR_STEPS = 32, 60


def packnet(network: Plain, stream: Sequence[Images], recipe: Recipe, pruned: float) -> Iterator[Plain]:
    """Mallya and Lazebnik (2018): train the free weights, prune the share `pruned` of them, retrain, and freeze.

    Its paper answers with the mask of the image's task. With no task given, all weights answer. Biases and BatchNorm
    are the first data set's.
    """
    free = {p: torch.full_like(p, True, dtype=torch.bool) for p in network.parameters()}
    retraining = max(1, int(RETRAINING_SHARE * recipe.epochs))

    def train(images: Images, epochs: int, moving: dict[nn.Parameter, torch.Tensor], later: bool) -> None:
        for pixels, labels in steps(network, images, recipe, epochs, later):
            F.cross_entropy(network(pixels), labels).backward()
            for parameter, mask in moving.items():
                assert parameter.grad is not None
                parameter.grad.mul_(mask)

    for count, images in enumerate(stream):
        train(images, max(1, recipe.epochs - retraining), free, count > 0)
        taken = dict(free)
        for parameter, mask in free.items():
            if parameter.ndim > 1 and mask.any():
                sizes = parameter.detach().abs()
                taken[parameter] = mask & (sizes > sizes[mask].kthvalue(max(1, int(pruned * mask.sum()))).values)
                parameter.data[mask & ~taken[parameter]] = 0
        train(images, retraining, taken, count > 0)
        free = {parameter: mask & ~taken[parameter] for parameter, mask in free.items()}
        yield network.eval()


def pre_dfkd(network: Plain, stream: Sequence[Images], recipe: Recipe, strength: float) -> Iterator[Plain]:
    """Binici, Aggarwal, Pham, Leman and Mitra (2022): distil the old network on images that a generator invents.

    `strength` weighs the distillation. The generator is trained before each data set, and not against the student.
    The paper's second generator, which replays the first one's earlier images, is replaced by those images themselves.
    """
    for count, images in enumerate(stream):
        teacher = copy.deepcopy(network).eval().requires_grad_(False)
        invented = _invented(teacher, recipe) if count else None
        for pixels, labels in steps(network, images, recipe, recipe.epochs, count > 0):
            loss = F.cross_entropy(network(pixels), labels)
            if invented is not None:
                replayed = invented[torch.randint(len(invented), (len(pixels),))]
                loss = loss + strength * distillation(network(replayed), teacher(replayed))
            loss.backward()
        yield network.eval()


def _invented(teacher: Plain, recipe: Recipe) -> torch.Tensor:
    """Images that the teacher is sure of, of all its classes alike, with the statistics that its BatchNorm knows."""
    side, found, gaps = recipe.size // 2, [], []
    generator = nn.Sequential(
        nn.Linear(CODE, 16 * side**2),
        nn.Unflatten(1, (16, side, side)),
        nn.BatchNorm2d(16),
        nn.LeakyReLU(0.2),
        nn.ConvTranspose2d(16, 3, 4, 2, 1),
        nn.BatchNorm2d(3),
        nn.Sigmoid(),
    )

    def note_gap(norm: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        variance, mean = torch.var_mean(inputs[0].float(), (0, 2, 3))
        spread = (norm.get_buffer("running_var") + 1e-5).sqrt()
        shift, stretch = (mean - norm.get_buffer("running_mean")) / spread, (variance + 1e-5).sqrt() / spread - 1
        gaps.append((shift.square() + stretch.square()).mean())

    hooks = [x.register_forward_pre_hook(note_gap) for x in teacher.modules() if isinstance(x, nn.BatchNorm2d)]
    optimizer = torch.optim.Adam(generator.parameters(), 0.02)
    for _ in range(GENERATOR_STEPS):
        pixels = 255 * generator(torch.randn(recipe.batch, CODE)).permute(0, 2, 3, 1)
        logits = teacher(pixels)
        shares = logits.softmax(1).mean(0)
        sure, alike = F.cross_entropy(logits, logits.argmax(1)), (shares * shares.clamp_min(1e-6).log()).sum()
        (sure + 5 * alike + 5 * torch.stack(gaps).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        gaps.clear()
        found.append(pixels.detach())
    for hook in hooks:
        hook.remove()
    return torch.cat(found[GENERATOR_STEPS // 2 :])
