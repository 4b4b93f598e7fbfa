"""How a task answers ordinary pictures. The drift monitor compares with this, and no answer depends on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

LEVELS = (np.arange(20) + 0.5) / 20  # at which a measure's quantiles are kept
# A measure → {"pictures": how many were measured, "quantiles": at `LEVELS`}; and "light", from features/light.py.
Usual = Mapping[str, Any]


def usual_of(**measures: ArrayLike) -> Usual:
    """The quantiles of each measure, which has a value for each good picture from a model that had not learned it."""
    found = {name: np.asarray(values, np.float64) for name, values in measures.items()}
    return {
        name: {"pictures": len(values), "quantiles": [float(f"{x:.5g}") for x in np.quantile(values, LEVELS)]}
        for name, values in found.items()
        if len(values)
    }


def with_light_relabelled(usual: Usual, old: str, new: str | None) -> Usual:
    """With the light of the class `old` counted for `new`, or dropped if that is None."""
    if "light" not in usual or old not in usual["light"]["means"]:
        return usual
    means, pictures = dict(usual["light"]["means"]), dict(usual["light"]["pictures"])
    mean, count = means.pop(old), pictures.pop(old)
    if new is not None:
        weights = count, pictures.get(new, 0)
        means[new] = np.average([mean, means.get(new, mean)], axis=0, weights=weights).round(3).tolist()
        pictures[new] = sum(weights)
    return {**usual, "light": {**usual["light"], "means": means, "pictures": pictures}}
