"""Measures the light in a picture, for the drift monitor.

Answers cannot show small changes, since tasks ignore them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_secl.core.sampling import evenly_spaced
from edge_secl.features.cache import Rows

SIDE = 64  # about so many pixels are sampled along each side
HIGHLIGHT = 0.99  # the quantile that shows the lamp more than the part
DARK = 4  # grey levels that are added before the logarithm, since near black all is noise
PICTURES, FEWEST_A_CLASS = 400, 4  # the most pictures that `learn` measures, and the fewest of a class


def light_of(pixels: np.ndarray) -> np.ndarray:
    """The logarithms of the mean R, G and B, and of their highlights."""
    down, across = (max(1, side // SIDE) for side in pixels.shape[:2])
    values = np.sort(pixels[::down, ::across].reshape(-1, 3).T, kind="stable")
    return np.log(np.concatenate([values.mean(1), values[:, int(HIGHLIGHT * values.shape[1])]]) + DARK)


def usual_light(lights: np.ndarray, groups: Sequence[str]) -> dict[str, Any]:
    """A mean light for each group, since a line may run one class for hours, and the covariance within the groups.."""
    names, places, counts = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.stack([lights[places == place].mean(0) for place in range(len(names))])
    spare = len(lights) - len(names)
    rest = lights - (means[places] if spare else lights.mean(0))
    return {
        "means": dict(zip(names.tolist(), means.round(3).tolist(), strict=True)),
        "pictures": dict(zip(names.tolist(), counts.tolist(), strict=True)),
        "covariance": (rest.T @ rest / (spare or len(lights))).round(6).tolist(),
    }


def measured(pixels: Rows, rows: np.ndarray, groups: Sequence[str]) -> dict[str, Any]:
    """`usual_light` from a spread of each group's `rows`."""
    names, places = np.unique(groups, return_inverse=True)
    each, chosen = max(FEWEST_A_CLASS, PICTURES // len(names)), []
    for place in range(len(names)):
        own = np.flatnonzero(places == place)
        chosen += own[evenly_spaced(len(own), each)].tolist()
    lights = np.stack([light_of(pixels.read(rows[i : i + 1])["image"][0]) for i in chosen])
    return usual_light(lights, [groups[i] for i in chosen])
