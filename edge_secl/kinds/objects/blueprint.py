"""The shape of a block that finds objects: a feature pyramid (Lin et al., 2017), from the coarsest map down."""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_secl.kinds.objects.parameters import CLASSES
from edge_secl.model.structure import Layer, Link


def blueprint(widths: Mapping[str, int], filters: Sequence[int], classes: int) -> tuple[Layer, ...]:
    """The layers, and last the head, with weights that are only shapes. `widths` are the maps', finest first."""
    widths, layers = dict(widths), list[Layer]()

    def add(sources: Sequence[str], count: int, kernel: int, stage: int | None) -> None:
        shapes = {source: (count, widths[source], kernel, kernel) for source in sources}
        links = [Link(x, np.broadcast_to(np.float32(0), shape), padding=kernel // 2) for x, shape in shapes.items()]
        layers.append(Layer(f"{len(layers)}", tuple(links), np.zeros(count, np.float32), block="", stage=stage))
        widths[layers[-1].name] = count

    for stage, (source, count) in reversed(list(enumerate(zip(list(widths), filters, strict=True)))):
        add([source, *(layer.name for layer in layers[-1:])], count, 1, stage)
        for _ in range(1 if stage else 2):
            add([layers[-1].name], count, 3, stage)
    add([layers[-1].name, layers[-3].name], CLASSES + classes, 1, None)
    return tuple(layers)
