"""Weights as whole numbers."""

import numpy as np

# Without VNNI, x86 adds two products of a level and a weight in 16 bits, and 2 × 255 × 64 is the most that fits.
MOST = 64
AT_ONCE = 32  # filters, so that rounding takes little memory


def rounded(weights: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`weights` are [filters, inputs, ...], and a level of each input is worth its `steps`.

    Returns them as int8 that read those levels, and each filter's scale.
    """
    whole, scale = np.empty(weights.shape, np.int8), np.empty(len(weights), np.float32)
    for start in range(0, len(weights), AT_ONCE):
        some = slice(start, start + AT_ONCE)
        whole[some], scale[some] = _rounded(weights[some] * steps.reshape(-1, *[1] * (weights.ndim - 2)))
    return whole, scale


def _rounded(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring pixels are much alike, so rounding errors of one sign would add up.

    They are made to cancel, first within each kernel and then within the filter, as in SQuant (Guo et al., 2022).
    """
    rows = weights.reshape(len(weights), -1)
    scale = np.maximum(np.abs(rows).max(1) / np.float32(MOST - 1), np.float32(1e-12))
    exact = rows / scale[:, None]
    whole = np.rint(exact)
    for length in dict.fromkeys((weights[0, 0].size, rows.shape[1])):
        if length > 1:
            _cancel(whole.reshape(-1, length), exact.reshape(-1, length))
    return whole.clip(-MOST, MOST).astype(np.int8).reshape(weights.shape), scale


def _cancel(whole: np.ndarray, exact: np.ndarray) -> None:
    """In each row, round the other way those weights that were nearest to it, until the errors sum to under a half."""
    errors = exact - whole
    owed = np.rint(errors.sum(1, dtype=np.float64)).astype(np.int64)
    while (rows := np.flatnonzero(owed)).size:
        sign = np.sign(owed[rows]).astype(np.float32)
        places = (errors[rows] * sign[:, None]).argmax(1)
        whole[rows, places] += sign
        errors[rows, places] -= sign
        owed[rows] -= sign.astype(np.int64)
