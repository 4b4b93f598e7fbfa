"""The Gaussian of a task's pooled features, as it is stored."""

from dataclasses import dataclass

from edge_secl.model.tensors import Tensor


@dataclass(frozen=True)
class Metric:
    """How distances are measured under a Gaussian. It is stored, so that later releases measure them the same way."""

    shrinkage: float  # the share by which the correlations are pulled towards zero
    # The least variance, as a share of the mean one. A filter that never fired in training may fire later.
    variance_floor: float
    # A distance is divided by the features' energy plus this, so that faint features do not inflate it.
    least_energy: float
    first_deep: int  # the features from here on describe content, and the earlier ones texture


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Class means of the pooled features, and their shared covariance as a diagonal and a low-rank factor."""

    counts: Tensor  # [classes]
    means: Tensor  # [classes, D]
    variance: Tensor  # [D], within classes
    factor: Tensor  # [rank, D], fp16; factor.T @ factor approximates the correlation matrix
    metric: Metric
    novelty_scale: float = 1.0  # the distance within which most validation images lay
