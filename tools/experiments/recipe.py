"""What all rivals share, so that they train as edge-secl does: its schedule, precision and measure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.device.cuda import training_precision
from edge_secl.methods.interpreter import normalised
from edge_secl.methods.optimizer import one_cycle
from tools.experiments.task_arrays import Images

KEPT_A_CLASS = 20  # images, by the methods that replay; their papers keep 2,000 for 100 classes
TEMPERATURE = 2


@dataclass(frozen=True)
class Recipe:
    """Each task starts with a fresh optimizer state, as in edge-secl."""

    optimizer: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
    epochs: int
    size: int = 32
    flip: bool = False
    batch: int = 32
    one_cycle: bool = False  # with the optimizer's rate as the peak; else that rate throughout
    smoothing: float = 0.0
    still_statistics: bool = False  # BatchNorm keeps the first task's statistics, which no penalty protects
    seed: int = 0

    def set_rate(self, optimizer: torch.optim.Optimizer, done: float) -> None:
        for group in optimizer.param_groups if self.one_cycle else ():
            group["lr"] = one_cycle(done, optimizer.defaults["lr"])


class Features(nn.Module):
    """`body` on uint8 pixels, in the precision that edge-secl trains in."""

    def __init__(self, body: nn.Module, size: int) -> None:
        super().__init__()
        self.body = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():
            self.width = self.eval()(torch.zeros(1, size, size, 3)).shape[1]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, training_precision("cpu") == torch.bfloat16):
            return self.body(normalised(pixels)).float()


def hold_statistics(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()


def distillation(logits: torch.Tensor, teachers: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits / TEMPERATURE, (teachers / TEMPERATURE).softmax(1))


@torch.no_grad()
def accuracy(logits_of: Callable[[torch.Tensor], torch.Tensor], images: Images) -> float:
    predicted = torch.cat([logits_of(batch).argmax(1) for batch in torch.from_numpy(images.pixels).split(64)])
    return float((predicted.numpy() == images.labels).mean())
