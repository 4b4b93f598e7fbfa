"""A whole model made trainable under masks, with the one head that all its data sets share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.interpreter import reduced, to_torch
from edge_secl.methods.sparsegrow.masking import SMALLEST, SparseWeight
from edge_secl.methods.sparsegrow.normalising import Normaliser, folded
from edge_secl.methods.sparsegrow.widening import new_filters
from edge_secl.model.structure import Head, Layer, Link, Model, Tap
from edge_secl.trunks import blueprint, cnn

HEAD = "head"


class SparseLayer(nn.Module):
    """`origin` is where its weights come from: "stored", "pretrained" or "untrained".

    `added` gives the new filters of each layer, by name, and `statistics` the set that it uses.
    """

    corrected: torch.Tensor | None  # [sets, data sets]: each set's mean, from the data sets' means

    def __init__(self, layer: Layer, origin: str, added: Mapping[str, int], statistics: int, silent: bool) -> None:
        super().__init__()
        self.layer, filters, hidden = layer, added.get(layer.name, 0), layer.name != HEAD
        self.convolutions = [link for link in layer.links if link.weight is not None]
        self.weights: list[SparseWeight] = []
        for i, link in enumerate(self.convolutions):
            assert link.weight is not None
            if origin == "stored":
                stored = SparseWeight.stored(link.weight, layer.extras, str(i))
                self.weights.append(stored.widened(filters, added.get(link.source, 0), hidden, silent))
            elif origin == "pretrained":
                self.weights.append(SparseWeight.pretrained(link.weight))
            else:
                self.weights.append(SparseWeight.untrained(link.weight.shape))
        self.registered = nn.ModuleList(self.weights)
        self.bias = nn.Parameter(F.pad(to_torch(layer.bias), (0, filters)))
        self.norm = nn.BatchNorm2d(layer.filters) if hidden and origin == "untrained" else None
        self.normaliser = Normaliser(layer, statistics, filters)
        self.settled = layer.filters if origin == "stored" else 0  # the filters whose bias is frozen
        self.register_buffer("corrected", None, persistent=False)

    def correct(self, sets: Sequence[int]) -> None:
        """From now on, keep the means of the sets that are not in training true. `sets` are the earlier data sets'."""
        members = F.one_hot(torch.tensor(sets), max(*sets, self.normaliser.chosen) + 1).float()
        members[:, self.normaliser.chosen] = 0
        self.corrected = (members / members.sum(0).clamp_min(1)).T
        for weight in self.weights:
            weight.interference.watch(torch.tensordot(members @ self.corrected, weight.interference.means, 1))

    def convolved(self, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """What its convolutions and its bias add up to."""
        total, *others = (
            F.conv2d(values[link.source], weight(), None if i or self.norm else self.bias, link.stride, link.padding)
            for i, (link, weight) in enumerate(zip(self.convolutions, self.weights, strict=True))
        )
        return sum(others, total)

    def normalised(self, convolved: torch.Tensor) -> torch.Tensor:
        """Pooling comes first, which leaves a quarter of the work. The result is the same, as no scale is negative."""
        pooled = F.max_pool2d(convolved, *self.layer.pool) if self.layer.pool else convolved
        return self.norm(pooled) if self.norm else self.normaliser(pooled)

    def output(self, normalised: torch.Tensor, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return sum((values[link.source] for link in self.layer.links if link.weight is None), normalised).relu()

    @torch.no_grad()
    def tidy(self, may_reset: bool) -> None:
        """After a step."""
        for weight in self.weights:
            weight.tidy(may_reset)
        if self.layer.pool and (norm := self.norm or self.normaliser.norm):
            norm.weight.clamp_min_(SMALLEST)

    def hold(self) -> None:
        """Clear the gradients of the frozen biases. Adam then leaves them exactly as they are."""
        if self.bias.grad is not None:
            self.bias.grad[: self.settled] = 0

    @torch.no_grad()
    def freeze(self) -> None:
        """Freeze the unmasked weights and the biases, with BatchNorm folded into them."""
        self.normaliser.freeze()
        if self.norm:
            gain, shift = folded(self.norm)
            self.bias.copy_(shift)
            for weight in self.weights:
                weight.gain.mul_(gain.view_as(weight.gain))
        for weight in self.weights:
            if self.corrected is not None:
                self.normaliser.make_up_for(self.corrected @ weight.shifts())
            weight.freeze()
        self.norm, self.settled = None, len(self.bias)

    def plain(self) -> Layer:
        """Its frozen weights, with the rest as extras."""
        arrays = [weight.arrays(str(i)) for i, weight in enumerate(self.weights)]
        frozen = (values for values, _ in arrays)
        links = tuple(x if x.weight is None else replace(x, weight=next(frozen)) for x in self.layer.links)
        statistics, extras = self.normaliser.arrays()
        extras |= {key: value for _, state in arrays for key, value in state.items()}
        bias = self.bias.detach().cpu().numpy()
        return replace(self.layer, links=links, bias=bias, extras=extras, statistics=statistics)


class SparseNetwork(nn.Module):
    """The head is one more layer, with a filter a class, so that it is masked, frozen and widened like the others."""

    def __init__(self, model: Model, classes: int, growth: float = 0.0, sets: Sequence[int] = (0,)) -> None:
        """`sets` are those of statistics that the earlier data sets use, and then this one's."""
        super().__init__()
        layers, head = starting_point(model, classes)
        self._taps = [(tap.source, tap.reduce) for tap in head.taps]
        widths = {layer.name: layer.filters for layer in layers}
        links = tuple(
            Link(tap.source, to_torch(tap.weight).view(head.bias.shape[0], widths[tap.source], -1, 1).numpy())
            for tap in head.taps
        )
        top = Layer(HEAD, links, head.bias, extras=head.extras)
        self.added = new_filters(layers, top, growth if model.tasks else 0.0)
        added, own = self.added | {HEAD: classes - top.filters}, sets[-1] > max(sets[:-1], default=0)
        origin = "stored" if model.tasks else "pretrained" if model.trunk.fingerprint else "untrained"
        self.body = [SparseLayer(layer, origin, added, sets[-1], own) for layer in layers]
        self.head = SparseLayer(top, "stored" if model.tasks else "untrained", added, 0, own)
        self.layers = [*self.body, self.head]
        self.registered = nn.ModuleList(self.body)
        self.weights = [weight for part in self.layers for weight in part.weights]
        self.observed = round(float(self.weights[0].interference.data_sets))  # a store of format 1 observed none
        for part in self.body if sets[:-1] else ():
            part.correct(sets[:-1])

    @property
    def compounding(self) -> int:
        """How many times the sum of their squares the tensors' moves come to together.

        They do not cancel as independent noise would, since each one weakens the same old signal.
        """
        return len(self.weights)

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        values = dict(inputs)
        for part in self.body:
            values[part.layer.name] = part.output(part.normalised(part.convolved(values)), values)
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
            totals.append(part.convolved(values))
            normalised = part.normalised(totals[-1])
            part.normaliser.observe(normalised, share)
            values[part.layer.name] = part.output(normalised, values)
        logits = self._logits(values)
        signs = torch.randn_like(logits).sign()  # a random mix of the logits stands for them all
        signs = (signs - signs.mean(1, keepdim=True)) / logits.shape[1] ** 0.5
        for part, derivative in zip(self.body, torch.autograd.grad(logits, totals, signs), strict=True):
            for link, weight in zip(part.convolutions, part.weights, strict=True):
                weight.interference.observe(values[link.source], derivative, link.stride, link.padding, share)
        for (source, how), weight in zip(self._taps, self.head.weights, strict=True):
            read = reduced(values[source], how).view(-1, *weight.free.shape[1:])
            weight.interference.observe(read, signs[:, :, None, None], 1, 0, share)

    @torch.no_grad()
    def measure_statistics(self, batches: Iterable[Mapping[str, torch.Tensor]]) -> None:
        """Measure those of any BatchNorm anew: after a short run, its running averages lag behind the weights."""
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        for count, inputs in enumerate(batches if norms else (), 1):
            for norm in norms:
                norm.momentum = 1 / count
            self(inputs)

    @torch.no_grad()
    def variance(self) -> float:
        """The mean squared move that the weights not yet frozen give a logit of the earlier data sets."""
        changes = ((weight.interference, weight() - weight.frozen) for weight in self.weights)
        total = sum(float((each.gradient(change) * change).sum()) for each, change in changes)
        return self.compounding * total / max(1, self.observed) ** 2  # each factor is a sum over the data sets

    @torch.no_grad()
    def head_shifts(self) -> torch.Tensor:
        """[data sets, classes]: how far what is not yet frozen in the head moves the mean of each logit."""
        bias = F.pad(self.head.bias[self.head.settled :], (self.head.settled, 0))
        return sum((weight.shifts() for weight in self.head.weights), bias).cpu()

    def freeze(self) -> None:
        for part in self.layers:
            part.freeze()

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
