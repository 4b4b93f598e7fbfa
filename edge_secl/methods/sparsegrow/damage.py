"""How far learning a data set lowers the accuracy of earlier ones, estimated without their pictures.

The store keeps the logits and labels of some held-out pictures of each. They are moved as the new weights would move
them: by a shift that the head's change gives exactly, and by noise as large as the interference says. That misses a
move aimed at the old answers, as when labels contradict them. New pictures that look alike show such a move.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from edge_secl.methods.interpreter import to_torch
from edge_secl.model.structure import Tensor

DRAWS = 64
NOISE = 0.75  # of the interference, which is what the tensors' moves would come to if all were equal and in step


@dataclass(frozen=True)
class Answers:
    logits: torch.Tensor  # [pictures, classes]
    labels: torch.Tensor

    @classmethod
    def stored(cls, extras: Mapping[str, Tensor], data_set: int) -> "Answers | None":
        """Stores of formats 1 and 2 have none."""
        if f"logits.{data_set}" not in extras:
            return None
        return cls(to_torch(extras[f"logits.{data_set}"]), to_torch(extras[f"labels.{data_set}"]).long())

    def arrays(self, data_set: int) -> dict[str, Tensor]:
        return {f"logits.{data_set}": self.logits.numpy(), f"labels.{data_set}": self.labels.float().numpy()}

    @property
    def accuracy(self) -> float:
        return float((self.logits.argmax(1) == self.labels).float().mean())

    def overturned(self, before: torch.Tensor, after: torch.Tensor) -> float:
        """The fall in accuracy, by the logits of pictures that look like these, before and after they were learned.

        Only those count that were answered as surely as the surer half of these, so each counts twice.
        """
        sure = _margins(before) >= _margins(self.logits).median()
        changed = before.argmax(1) != after.argmax(1)
        return round(self.accuracy * min(1.0, 2 * float((sure & changed).float().mean())), 4)

    def moved(self, shift: torch.Tensor, variance: float, strayed: float) -> "Answers":
        """One draw. `shift` has any new classes too. The share `strayed` gets other statistics, and so any answer."""
        logits = F.pad(self.logits, (0, len(shift) - self.logits.shape[1])) + shift
        logits += (NOISE * variance) ** 0.5 * torch.randn_like(logits)
        return Answers(torch.where(torch.rand(len(logits), 1) < strayed, torch.randn_like(logits), logits), self.labels)

    def fall(self, shift: torch.Tensor, variance: float, strayed: float) -> float:
        """In accuracy, as expected of `moved`."""
        after = sum(self.moved(shift, variance, strayed).accuracy for _ in range(DRAWS)) / DRAWS
        return round(max(0.0, self.accuracy - after), 4)


def _margins(logits: torch.Tensor) -> torch.Tensor:
    first, second = logits.topk(2).values.T
    return first - second
