"""EWC, LwF, PackNet and PRE-DFKD, as SparseGrow's paper uses them: with one head, and no task at inference."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from tools.experiments.recipe import Recipe, distillation
from tools.experiments.sparsegrow_baselines import Plain, steps
from tools.experiments.task_arrays import Images

RETRAINING_SHARE = 0.25  # of PackNet's epochs, those that follow its pruning
FISHER_IMAGES = 2048
CODE, GENERATOR_STEPS = 32, 60


def ewc(
    network: Plain,
    stream: Sequence[Images],
    recipe: Recipe,
    strength: float,
    grow: Callable[[Plain], None] | None = None,
    own_statistics: bool = False,
) -> Iterator[Plain]:
    """Kirkpatrick et al. (2017), from a network that has learned the first data set: a penalty for each one learned.

    With `own_statistics`, BatchNorm learns each data set freely, for the caller to keep and to put back.
    """
    held = [name for name, _ in network.named_parameters() if not (own_statistics and name in norm_state(network))]
    stiffness: dict[str, torch.Tensor] = {}  # the penalties add up to one, with this weight and this centre
    centres: dict[str, torch.Tensor] = {}
    yield network
    for before, images in pairwise(stream):
        information = fisher(network, before, recipe.batch)
        for name in held:
            now, added = network.get_parameter(name).detach(), strength * information[name]
            old, centre = (_padded(x[name], now) if name in x else 0 * now for x in (stiffness, centres))
            stiffness[name] = old + added
            centres[name] = (old * centre + added * now) / stiffness[name].clamp_min(1e-30)
        if grow:
            grow(network)
        parameters = dict(network.named_parameters())
        penalties = [(parameters[x], *(_padded(y[x], parameters[x]) for y in (stiffness, centres))) for x in held]
        for pixels, labels in steps(network, images, recipe, recipe.epochs, not own_statistics):
            F.cross_entropy(network(pixels), labels).backward()
            for parameter, weight, centre in penalties:
                assert parameter.grad is not None
                parameter.grad.addcmul_(weight, parameter.detach() - centre)
        yield network.eval()


def fisher(network: Plain, images: Images, batch: int) -> dict[str, torch.Tensor]:
    """The diagonal of the Fisher information of one image.

    Labels are drawn from the network's answers, so gradients average zero, and a batch's square is the sum of theirs.
    """
    names, parameters = zip(*network.eval().named_parameters(), strict=True)
    found = [torch.zeros_like(parameter) for parameter in parameters]
    count = min(FISHER_IMAGES, len(images.labels))
    for chosen in torch.randint(len(images.labels), (count,)).split(batch):
        logits = network(torch.from_numpy(images.pixels)[chosen])
        loss = F.cross_entropy(logits, torch.multinomial(logits.softmax(1), 1)[:, 0], reduction="sum")
        for total, gradient in zip(found, torch.autograd.grad(loss, parameters), strict=True):
            total.addcmul_(gradient, gradient, value=1 / count)
    return dict(zip(names, found, strict=True))


def _padded(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    padded = torch.zeros_like(like)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def norm_state(network: Plain) -> dict[str, torch.Tensor]:
    """A copy of every BatchNorm's statistics, scale and shift."""
    norms = ((name, part) for name, part in network.named_modules() if isinstance(part, nn.BatchNorm2d))
    return {key: value.clone() for name, part in norms for key, value in part.state_dict(prefix=f"{name}.").items()}


def lwf(
    network: Plain,
    stream: Sequence[Images],
    recipe: Recipe,
    strength: float,
    grow: Callable[[Plain], None] | None = None,
) -> Iterator[Plain]:
    """Li and Hoiem (2017), from a network that has learned the first data set: keep its answers on the new images."""
    yield network
    for images in stream[1:]:
        teacher = copy.deepcopy(network).requires_grad_(False)
        if grow:
            grow(network)
        for pixels, labels in steps(network, images, recipe, recipe.epochs, True):
            logits = network(pixels)
            (F.cross_entropy(logits, labels) + strength * distillation(logits, teacher(pixels))).backward()
        yield network.eval()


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

    The network has learned the first data set already. `strength` weighs the distillation.
    The generator is trained before each data set, and not against the student.
    The paper's second generator, which replays the first one's earlier images, is replaced by those images themselves.
    """
    yield network
    for images in stream[1:]:
        teacher = copy.deepcopy(network).requires_grad_(False)
        invented = _invented(teacher, recipe)
        for pixels, labels in steps(network, images, recipe, recipe.epochs, True):
            replayed = invented[torch.randint(len(invented), (len(pixels),))]
            kept = distillation(network(replayed), teacher(replayed))
            (F.cross_entropy(network(pixels), labels) + strength * kept).backward()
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
