"""Weighted Gram matrices of rows on a device, from all of them or from a sample. Many pairs share each product.

They are float64 whatever is asked for. A library may round the inputs of a float32 product to 10 bits, as TensorFloat
does, and the finish trusts a factor's pivots much further than that.

Rows are drawn by priority sampling (Duffield, Lund and Thorup 2007). A row's priority is its importance over a uniform
number. The m highest are kept, and with t the next priority, each stands for max(1, t / importance) rows. The sum is
unbiased, and the sample's size is known in advance, so the host need not wait for it.
"""

from collections.abc import Callable

import numpy as np

from ..core.column_stats import GOLDEN_RATIO
from ..core.devices import Array, DeviceMatrix, Place, runs

_PAIR_SHIFT = 2**0.5  # of the uniform numbers, so that each pair of classes draws other rows
_DRAW_ARRAYS = 4  # that a draw holds, each with a number for every row and pair

# From some of the pairs and some of the rows to those rows' weights in those Gram matrices, shaped (pairs, rows).
Weigh = Callable[[slice, slice], Array]


def _design(place: Place, values: Array, centre: Array) -> Array:
    """Return [values - centre, 1]."""
    xp = place.xp
    return xp.concat([values - centre, xp.ones_like(values[..., :1])], axis=-1)


def exact_grams(matrix: DeviceMatrix, centre: Array, n_pairs: int, weigh: Weigh) -> Array:
    """Return the Gram matrices of all the rows, shaped (pairs, n_features + 1, n_features + 1)."""
    xp = matrix.place.xp
    size = matrix.shape[1] + 1
    total: Array = 0.0
    for rows, values in matrix.chunks((n_pairs + 1) * size):
        design = _design(matrix.place, values, centre)
        weighted = design[:, None, :] * weigh(slice(0, n_pairs), rows).T[:, :, None]
        total = total + xp.reshape(weighted, (-1, n_pairs * size)).T @ design
    return xp.reshape(total, (n_pairs, size, size))


def _draw(place: Place, weights: Array, leverage: Array, pairs: slice, n_drawn: int) -> tuple[Array, Array]:
    """Return the rows that each of some pairs draws, and their weights in its sample."""
    xp = place.xp
    steps = xp.arange(1, weights.shape[1] + 1, dtype=xp.float64, device=place.device) * GOLDEN_RATIO
    shifts = place.put(_PAIR_SHIFT * np.arange(pairs.start, pairs.stop)[:, None])
    importance = weights * leverage
    priority = importance / (1.0 - (steps + shifts) % 1.0)
    order = xp.argsort(-priority, axis=1, stable=False)
    drawn = order[:, :n_drawn]
    threshold = xp.take_along_axis(priority, order[:, n_drawn : n_drawn + 1], axis=1)
    importance = xp.take_along_axis(importance, drawn, axis=1)
    stands_for = xp.where(importance < threshold, threshold / importance, 1.0)
    return drawn, xp.take_along_axis(weights, drawn, axis=1) * stands_for


def sampled_grams(
    matrix: DeviceMatrix, centre: Array, n_pairs: int, weigh: Weigh, leverage: Array, n_drawn: int
) -> Array:
    """Estimate `exact_grams` from `n_drawn` rows for each pair, which must be fewer than all."""
    place = matrix.place
    xp = place.xp
    n_rows, n_features = matrix.shape
    grams = []
    for pairs in runs(n_pairs, _DRAW_ARRAYS * n_rows):
        drawn, weights = _draw(place, weigh(pairs, slice(0, n_rows)), leverage, pairs, n_drawn)
        total: Array = 0.0
        for some in runs(n_drawn, 3 * drawn.shape[0] * (n_features + 1)):  # the values, the design and its multiple
            values = xp.take(matrix.values, xp.reshape(drawn[:, some], (-1,)), axis=0)
            values = xp.reshape(xp.astype(values, xp.float64, copy=False), (drawn.shape[0], -1, n_features))
            design = _design(place, values, centre)
            total = total + xp.matrix_transpose(design * weights[:, some][:, :, None]) @ design
        grams.append(total)
    return place.joined(grams, axis=0)
