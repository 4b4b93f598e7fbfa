"""What a task's answers measure on ordinary pictures, as the drift monitor needs it. No answer depends on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

LEVELS = (np.arange(20) + 0.5) / 20  # at which a measure's quantiles are kept
Usual = Mapping[str, Any]  # a measure → {"pictures": how many were measured, "quantiles": at `LEVELS`}


def usual_of(**measures: ArrayLike) -> Usual:
    """From a value for each plain picture of a good part, taken by a model that had not learned that picture."""
    found = {name: np.asarray(values, np.float64) for name, values in measures.items()}
    return {
        name: {"pictures": len(values), "quantiles": [float(f"{x:.5g}") for x in np.quantile(values, LEVELS)]}
        for name, values in found.items()
        if len(values)
    }
