"""SparseGrow's weights, scored as its first author's notebook scores them: each test batch is normalised by its own
statistics, and holds pictures of one data set. The product never answers so.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.interpreter import normalised
from edge_secl.methods.sparsegrow.network import SparseNetwork
from edge_secl.model.structure import INPUT, Model
from tools.experiments.task_arrays import Images

BATCH, SAMPLE = 128, 512


@torch.no_grad()
def batch_accuracy(then: Model, final: Model, train: Images, test: Images) -> float:
    """Of `final`, on the data set that `then` learned last.

    A model holds BatchNorm folded, so its scale and shift are read back from what it gave on the training pictures.
    """
    moments: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
    order = torch.Generator().manual_seed(0)

    def note(name: str, maps: torch.Tensor) -> torch.Tensor:
        moments[name] = torch.std_mean(maps, (0, 2, 3))
        return maps

    def normalise(name: str, maps: torch.Tensor) -> torch.Tensor:
        scale, shift = (F.pad(x, (0, maps.shape[1] - len(x))) for x in moments[name])
        return F.batch_norm(maps, None, None, scale, shift, training=True)

    def hooked(model: Model, hook: Callable[[str, torch.Tensor], torch.Tensor]) -> nn.Module:
        network = SparseNetwork(model, len(model.tasks[0].classes), sets=[then.tasks[-1].record.statistics or 0])
        for part in network.body:
            part.normaliser.register_forward_hook(lambda _, __, maps, name=part.layer.name: hook(name, maps))
        return network

    sample = torch.randperm(len(train.labels), generator=order)[:SAMPLE]
    hooked(then, note)({INPUT: normalised(torch.from_numpy(train.pixels)[sample])})
    network, right = hooked(final, normalise), 0
    for rows in torch.randperm(len(test.labels), generator=order).tensor_split(-(-len(test.labels) // BATCH)):
        logits = network({INPUT: normalised(torch.from_numpy(test.pixels)[rows])})
        right += int((logits.argmax(1) == torch.from_numpy(test.labels)[rows]).sum())
    return right / len(test.labels)
