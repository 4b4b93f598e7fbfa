"""Plain networks trained on one data set after another, and the three ways of growing one that SparseGrow's paper
compares: layer expansion, lateral connections and added depth. New weights are random, and nothing is frozen.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from edge_secl.device.cuda import training_precision
from edge_secl.methods.interpreter import normalised
from edge_secl.trunks import catalog, cnn, resnet
from edge_secl.trunks.resnet import random_resnet18
from tools.experiments.recipe import Recipe, hold_statistics
from tools.experiments.task_arrays import Images
from tools.finetune import ResNet18

WIDER = 50  # layer expansion adds one filter in this many, which is about 4% of the parameters
LATERAL = 0.04  # the parameters of a lateral branch, as a share of those of the stage beside it


def stages(trunk: str, size: int, seed: int) -> list[nn.Module]:
    """The network that edge-secl trains under that name, without its head: from images to [N, features, 1, 1]."""
    torch.manual_seed(seed)
    if trunk == "cnn-small":
        found, inputs = [], 3
        for layer in cnn.whole_network(catalog.new_model(trunk, size, "sparsegrow", False), 2).layers:
            (link,) = layer.links
            assert link.weight is not None
            pool = [nn.MaxPool2d(*layer.pool)] if layer.pool else []
            convolution, *rest = _unit(inputs, layer.filters, link.weight.shape[2], link.padding)
            found.append(nn.Sequential(convolution, *pool, *rest))
            inputs = layer.filters
        return [*found]
    if trunk == resnet.SCRATCH:
        state = {name: torch.from_numpy(x) for name, x in random_resnet18(np.random.default_rng(seed)).items()}
    else:
        state = load_file(catalog.weights_file(trunk))
    net = ResNet18(state, 2)
    stem = nn.Sequential(net.conv1, nn.MaxPool2d(3, 2, 1), net.bn1, nn.ReLU())
    return [stem, *(net.get_submodule(f"layer{stage}") for stage in range(1, 5)), nn.AdaptiveAvgPool2d(1)]


def _unit(inputs: int, filters: int, kernel: int, padding: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, filters, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), nn.ReLU())


def _convolutions(module: nn.Module) -> list[nn.Conv2d]:
    return [part for part in module.modules() if isinstance(part, nn.Conv2d)]


def size_of(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class Plain(nn.Module):
    def __init__(self, body: Sequence[nn.Module], classes: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.head = nn.Conv2d(_convolutions(self.body)[-1].out_channels, classes, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, training_precision("cpu") == torch.bfloat16):
            return self.head(self.body(normalised(pixels))).flatten(1).float()


@torch.no_grad()
def expand_layers(network: Plain) -> None:
    """A layer's new width depends on its old one alone, so those that a residual connection joins stay equal."""

    def wider(width: int) -> int:
        return width + max(1, round(width / WIDER))

    first = _convolutions(network)[0]
    for parent in list(network.modules()):
        for name, old in parent.named_children():
            if isinstance(old, nn.Conv2d):
                inputs = old.in_channels if old is first else wider(old.in_channels)
                filters = old.out_channels if old is network.head else wider(old.out_channels)
                geometry = (old.kernel_size[0], old.stride[0], int(old.padding[0]))
                new: nn.Module = nn.Conv2d(inputs, filters, *geometry, bias=old.bias is not None)
            elif isinstance(old, nn.BatchNorm2d):
                new = nn.BatchNorm2d(wider(old.num_features))
            else:
                continue
            for key, value in old.state_dict().items():
                new.state_dict()[key][tuple(map(slice, value.shape))] = value
            setattr(parent, name, new)


class Beside(nn.Module):
    """A stage, and a narrow branch from its input that adds to its output."""

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        first, last = _convolutions(stage)[0], _convolutions(stage)[-1]
        an_input = first.in_channels * first.kernel_size[0] ** 2
        width = max(1, round(LATERAL * size_of(stage) / (an_input + last.out_channels)))
        unit = _unit(first.in_channels, width, first.kernel_size[0], int(first.padding[0]), first.stride[0])
        self.stage, self.branch = stage, nn.Sequential(*unit, nn.Conv2d(width, last.out_channels, 1))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        output = self.stage(maps)
        return output + F.adaptive_max_pool2d(self.branch(maps), output.shape[2:])


def connect_laterally(network: Plain) -> None:
    network.body = nn.Sequential(*(Beside(stage) if _convolutions(stage) else stage for stage in network.body))


def add_depth(network: Plain) -> None:
    """One more hidden layer, under the head."""
    network.body.append(_unit(network.head.in_channels, network.head.in_channels, 1, 0))


def sgd(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, 0.01, momentum=0.9)


def steps(
    network: Plain, images: Images, recipe: Recipe, epochs: int, later: bool
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Batches of pixels and labels. The gradients that the caller leaves after each are applied."""
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    if later and recipe.still_statistics:
        hold_statistics(network)
    optimizer, count = recipe.optimizer(network.parameters()), -(-len(images.labels) // recipe.batch)
    pixels, labels = torch.from_numpy(images.pixels), torch.from_numpy(images.labels)
    for epoch in range(epochs):
        for step, chosen in enumerate(torch.randperm(len(labels)).tensor_split(count), epoch * count):
            recipe.set_rate(optimizer, step / (epochs * count))
            yield pixels[chosen], labels[chosen]
            optimizer.step()
            optimizer.zero_grad()


def learn_first(network: Plain, images: Images, recipe: Recipe) -> Plain:
    """With nothing to keep yet, most methods learn the first data set alike."""
    for pixels, labels in steps(network, images, recipe, recipe.epochs, False):
        F.cross_entropy(network(pixels), labels).backward()
    return network.eval()


def fine_tuning(
    network: Plain, stream: Sequence[Images], recipe: Recipe, grow: Callable[[Plain], None] | None = None
) -> Iterator[Plain]:
    """The network in eval mode after each data set. It has learned the first already, and grows before the others."""
    yield network
    for images in stream[1:]:
        if grow:
            grow(network)
        for pixels, labels in steps(network, images, recipe, recipe.epochs, True):
            F.cross_entropy(network(pixels), labels).backward()
        yield network.eval()
