"""A whole model made trainable under masks, with the one head that all its data sets share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.interpreter import fired, reduced, to_torch
from edge_secl.methods.sparsegrow.masking import SparseWeight
from edge_secl.model.structure import Head, Layer, Link, Model, Tap
from edge_secl.trunks import blueprint, cnn

HEAD = "head"


class SparseLayer(nn.Module):
    """`origin` is where its weights come from: "stored", "pretrained" or "untrained"."""

    def __init__(self, layer: Layer, origin: str, normalised: bool = False) -> None:
        super().__init__()
        self.layer = layer
        self.convolutions = [link for link in layer.links if link.weight is not None]
        self.weights: list[SparseWeight] = []
        for i, weight in enumerate(link.weight for link in layer.links if link.weight is not None):
            if origin == "stored":
                self.weights.append(SparseWeight.stored(weight, layer.extras, str(i)))
            elif origin == "pretrained":
                self.weights.append(SparseWeight.pretrained(weight))
            else:
                self.weights.append(SparseWeight.untrained(weight.shape))
        self.registered = nn.ModuleList(self.weights)
        self.bias = nn.Parameter(to_torch(layer.bias))
        self.norm = nn.BatchNorm2d(layer.filters) if normalised else None
        self.settled = layer.filters if origin == "stored" else 0  # the filters whose bias is frozen
        self.held: list[torch.Size] = []  # of each weight, the corner that may not learn for now

    def total(self, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """What the filters add up to, before pooling and ReLU."""
        total, *others = (
            F.conv2d(values[link.source], weight(), None if i or self.norm else self.bias, link.stride, link.padding)
            for i, (link, weight) in enumerate(zip(self.convolutions, self.weights, strict=True))
        )
        total = sum(others, total)
        shortcuts = (values[link.source] for link in self.layer.links if link.weight is None)
        return sum(shortcuts, self.norm(total) if self.norm else total)

    def hold(self) -> None:
        """Clear the gradients of what may not learn. Adam then leaves it exactly as it is."""
        if self.bias.grad is not None:
            self.bias.grad[: self.settled] = 0
        for weight, (filters, inputs, *_) in zip(self.weights, self.held, strict=False):
            assert weight.free.grad is not None and weight.threshold.grad is not None
            weight.free.grad[:filters, :inputs] = 0
            weight.threshold.grad[:filters] = 0

    @torch.no_grad()
    def freeze(self) -> None:
        """Freeze the unmasked weights and the biases, with BatchNorm folded into them."""
        if norm := self.norm:
            assert norm.running_mean is not None and norm.running_var is not None
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            self.bias.copy_(norm.bias - gain * norm.running_mean)
            for weight in self.weights:
                weight.gain.mul_(gain.view_as(weight.gain))
        for weight in self.weights:
            weight.freeze()
        self.norm, self.settled, self.held = None, len(self.bias), []

    def widen(self, added: Mapping[str, int]) -> None:
        filters = added.get(self.layer.name, 0)
        self.weights = [
            weight.widened(filters, added.get(link.source, 0), like_the_rest=self.layer.name != HEAD)
            for link, weight in zip(self.convolutions, self.weights, strict=True)
        ]
        self.registered = nn.ModuleList(self.weights)
        self.bias = nn.Parameter(F.pad(self.bias.detach(), (0, filters)))

    def plain(self) -> Layer:
        """Its frozen weights, with the rest as extras."""
        arrays = [weight.arrays(str(i)) for i, weight in enumerate(self.weights)]
        frozen = (values for values, _ in arrays)
        links = tuple(x if x.weight is None else replace(x, weight=next(frozen)) for x in self.layer.links)
        extras = {key: value for _, state in arrays for key, value in state.items()}
        return replace(self.layer, links=links, bias=self.bias.detach().cpu().numpy(), extras=extras)


class SparseNetwork(nn.Module):
    """The head is one more layer, with a filter a class, so that it is masked, frozen and widened like the others."""

    def __init__(self, model: Model, classes: int) -> None:
        super().__init__()
        layers, head = starting_point(model, classes)
        origin = "stored" if model.tasks else "pretrained" if model.trunk.fingerprint else "untrained"
        self.body = [SparseLayer(layer, origin, normalised=origin == "untrained") for layer in layers]
        self._taps = [(tap.source, tap.reduce) for tap in head.taps]
        widths = {layer.name: layer.filters for layer in layers}
        links = tuple(
            Link(tap.source, to_torch(tap.weight).view(head.bias.shape[0], widths[tap.source], -1, 1).numpy())
            for tap in head.taps
        )
        self.head = SparseLayer(
            Layer(HEAD, links, head.bias, extras=head.extras), "stored" if model.tasks else "untrained"
        )
        self.head.widen({HEAD: classes - head.bias.shape[0]})
        self.layers = [*self.body, self.head]
        self.registered = nn.ModuleList(self.body)

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        values = dict(inputs)
        for part in self.body:
            values[part.layer.name] = fired(part.layer, part.total(values))
        return self._logits(values)

    def _logits(self, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
        pairs = zip(self._taps, self.head.weights, strict=True)
        return sum(
            (F.linear(reduced(values[s], how), weight().flatten(1)) for (s, how), weight in pairs), self.head.bias
        )

    def observe(self, inputs: Mapping[str, torch.Tensor], share: float) -> None:
        """Add a batch, which is `share` of its data set, to each tensor's interference."""
        values, totals = dict(inputs), []
        for part in self.body:
            totals.append(part.total(values))
            values[part.layer.name] = fired(part.layer, totals[-1])
        logits = self._logits(values)
        signs = torch.randn_like(logits).sign()  # a random mix of the logits stands for them all
        signs = (signs - signs.mean(1, keepdim=True)) / logits.shape[1] ** 0.5
        for part, derivative in zip(self.body, torch.autograd.grad(logits, totals, signs), strict=True):
            for link, weight in zip(part.convolutions, part.weights, strict=True):
                weight.interference.observe(values[link.source], derivative, link.stride, link.padding, share)
        for (source, how), weight in zip(self._taps, self.head.weights, strict=True):
            read = reduced(values[source], how).view(-1, *weight.free.shape[1:])
            weight.interference.observe(read, signs[:, :, None, None], 1, 0, share)

    def freeze(self) -> None:
        for part in self.layers:
            part.freeze()

    def widen(self, added: Mapping[str, int]) -> None:
        """Add filters to the layers named. Until the next `freeze`, only the weights that this adds can learn."""
        for part in self.layers:
            part.held = [weight.free.shape for weight in part.weights]
            part.widen(added)

    def plain(self) -> tuple[tuple[Layer, ...], Head]:
        head = self.head.plain()
        weights = (to_torch(link.weight).flatten(1).numpy() for link in head.links if link.weight is not None)
        taps = tuple(Tap(source, how, weight) for (source, how), weight in zip(self._taps, weights, strict=True))
        return tuple(part.plain() for part in self.body), Head(taps, head.bias, extras=head.extras)


def starting_point(model: Model, classes: int) -> tuple[Sequence[Layer], Head]:
    if model.tasks:
        return model.layers, model.tasks[0].parameters.heads[0]
    if not model.layers:
        network = cnn.whole_network(model, classes)
        return network.layers, network.head
    last = model.layers[-1]
    return model.layers, Head(
        (Tap(last.name, "mean", blueprint.blank(classes, last.filters)),), blueprint.blank(classes)
    )
