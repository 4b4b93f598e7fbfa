"""Sets of BatchNorm statistics that a network keeps side by side, and what chooses among them for a picture."""

from dataclasses import dataclass

from edge_secl.model.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Statistics:
    """A layer's convolutions and bias give x, and a set makes that scale * x + shift. Each is [sets, filters]."""

    scale: Tensor
    shift: Tensor


@dataclass(frozen=True, eq=False)
class Chooser:
    """A Gaussian for each data set, over a picture's *signature*: the root of each filter's mean output.

    The filters are a copy of the first layer's as the first data set left them, so no signature ever changes.
    """

    weight: Tensor
    bias: Tensor
    means: Tensor  # [data sets, filters]
    whitening: Tensor  # [data sets, filters, filters]: times a signature less its mean, it gives unit variance
    log_heights: Tensor  # [data sets]: of each density at its mean
    sets: tuple[int, ...]  # the set of statistics that each data set was learned with

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.weight, self.bias, self.means, self.whitening, self.log_heights
