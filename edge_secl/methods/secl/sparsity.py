"""SECL's importance (Eq. 1) and the proximal steps of its penalties (Eq. 4 to 6).

Eq. 4 as printed is weight decay plus a plain lasso, which empties no filter. These are the penalties that it cites:
‖θ‖₂ for group sparsity and ½‖θ‖₁² for exclusive sparsity. Each row of a matrix here is one filter's θ.
"""

import torch

PRUNE = 0.4  # of the trained filters
PRUNE_FROM, PRUNE_UNTIL = 0.2, 0.7  # shares of the run
SPARSE_UNTIL = 0.75  # the share of the run in which the proximal steps act
FEWEST_FILTERS = 2  # that pruning leaves in a layer


def zeta(stage: int, stages: int) -> float:
    """The weight of group sparsity: all in the first layer, none in the last."""
    return 1 - stage / max(1, stages - 1)


def group_step(theta: torch.Tensor, strength: float) -> torch.Tensor:
    """argmin ½‖x − θ‖² + strength · ‖x‖₂"""
    return theta * (1 - strength / theta.norm(dim=1, keepdim=True).clamp_min(1e-12)).clamp_min(0)


def exclusive_step(theta: torch.Tensor, strength: float) -> torch.Tensor:
    """argmin ½‖x − θ‖² + strength · ½‖x‖₁²

    A soft threshold at cS / (1 + ck), where S sums the k magnitudes that survive. Over k, that is the largest.
    """
    sums = theta.abs().sort(dim=1, descending=True).values.cumsum(1)
    survivors = torch.arange(1, theta.shape[1] + 1, device=theta.device)
    threshold = (strength * sums / (1 + strength * survivors)).amax(1, keepdim=True)
    return theta.sign() * (theta.abs() - threshold).clamp_min(0)


def stability_step(theta: torch.Tensor, old: torch.Tensor, strength: torch.Tensor) -> torch.Tensor:
    """argmin ½‖x − θ‖² + strength · ‖x − old‖₂², with a strength for each filter"""
    return old + (theta - old) / (1 + 2 * strength.view(-1, *[1] * (theta.ndim - 1)))


def expansion_step(theta: torch.Tensor, strength: float) -> torch.Tensor:
    """argmin ½‖x − θ‖² + strength · ‖x‖₂²"""
    return theta / (1 + 2 * strength)


class Importance:
    """Eq. 1 over batches: each activation's standard deviation across images, averaged over a filter's positions."""

    def __init__(self) -> None:
        self._count = 0
        self._sums: dict[str, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}

    @torch.no_grad()
    def observe(self, activations: dict[str, torch.Tensor]) -> None:
        for name, batch in activations.items():
            values = batch.permute(0, 2, 3, 1).float()
            # Summed about the first image, or a constant filter's variance would be all rounding error.
            origin, total, squares = self._sums.get(name) or (
                values[0].clone(),
                *values.new_zeros(2, *values.shape[1:]),
            )
            centred = values - origin
            self._sums[name] = origin, total + centred.sum(0), squares + centred.square_().sum(0)
        self._count += len(next(iter(activations.values())))

    def result(self) -> dict[str, torch.Tensor]:
        return {
            name: (squares / self._count - (total / self._count).square()).clamp_min(0).sqrt().mean((0, 1))
            for name, (_, total, squares) in self._sums.items()
        }


def pruned_share(done: float, target: float) -> float:
    """A cubic schedule (Zhu and Gupta, 2017): fast while filters are cheap, with time left to recover."""
    along = min(1.0, max(0.0, (done - PRUNE_FROM) / (PRUNE_UNTIL - PRUNE_FROM)))
    return target * (1 - (1 - along) ** 3)


def survivors(importance: list[torch.Tensor], alive: list[torch.Tensor], share: float) -> list[torch.Tensor]:
    """Masks that leave out `share` of all filters: those least important relative to their layer's mean."""
    relative = []
    for omega, mask in zip(importance, alive, strict=True):
        ranks = torch.where(mask, omega / omega[mask].mean().clamp_min(1e-12), -1.0)
        ranks[ranks.topk(min(FEWEST_FILTERS, int(mask.sum()))).indices] = torch.inf
        relative.append(ranks)
    ranks = torch.cat(relative)
    keep = ranks >= 0
    keep[ranks.argsort(stable=True)[: round(share * len(ranks))]] = False
    return list((keep | ranks.isinf()).split([len(mask) for mask in alive]))
