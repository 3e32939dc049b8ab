"""Weighted Gram matrices of the centred and scaled rows, from all rows or from a sample."""

import math
from typing import Any

import numpy as np

from .jit import helper, kernel
from .layouts import Layout, copy_row
from .parts import share
from .passes import Frame
from .random import next_random
from .simd import item, lanes, load, maximum, splat, store, total, where
from .tiles import add_gram

_ROWS_AHEAD = 4


@helper
def _masses(curvature: Any, weight: Any, leverage: Any, k: int, other: int, start: int, stop: int, mass: Any) -> None:
    """Set `mass` to the rows' weights in the Gram matrix of a pair of classes, times their leverage."""
    n_rows = curvature.shape[1]
    for i in range(start, stop, lanes(mass)):
        value = load(curvature, k * n_rows + i, stop - i, mass)
        if len(curvature) > 1:
            value *= 1.0 - value if k == other else load(curvature, other * n_rows + i, stop - i, mass)
            if len(weight):
                value *= load(weight, i, stop - i, mass)
        if len(leverage):
            value *= load(leverage, i, stop - i, mass)
        store(mass, i - start, None, maximum(value, 0.0))


@helper
def _threshold(mass: np.ndarray, count: int, quota: float) -> float:
    """Return t such that drawing each row with probability min(1, mass / t) gives about `quota` rows."""
    threshold = math.inf
    for _ in range(8):
        sums = splat(mass, 0)
        for i in range(0, count, lanes(mass)):
            value = load(mass, i, None, mass)
            sums += where(value < threshold, value, threshold)
        previous, threshold = threshold, total(sums) / quota
        if threshold > 0.7 * previous:
            break
    return threshold


@helper
def _draw(mass: np.ndarray, count: int, threshold: float, seed: int, chosen: np.ndarray) -> int:
    state, n_chosen, unit = np.uint64(seed), 0, threshold * 2.0**-32
    for i in range(count):
        state, bits = next_random(state)
        chosen[n_chosen] = i
        n_chosen += item(mass, i) > unit * bits
    return n_chosen


@kernel
def gram_pass(
    part: int, n_parts: int, first: int, last: int, X: Layout, curvature: Any, weight: Any, leverage: Any,
    pairs: Any, quota: float, frame: Frame, n_features: int, masses: Any, draws: Any, blocks: Any, out: Any,
) -> None:  # fmt: skip
    """Add to out[pair, slice] the upper Gram matrix of that slice of rows first..last-1, intercept last.

    Softmax rows weigh p_k * p_l for the pair (k, l), and p_k * (1 - p_k) for (k, k). About `quota` rows
    of a slice are drawn, in proportion to weight times leverage, and reweighted so that the sum is unbiased.
    """
    mass, chosen, Z, n_slices = masses[part], draws[part], blocks[part], out.shape[1]
    for task in range(part, len(pairs) * n_slices, n_parts):
        pair, piece = task // n_slices, task % n_slices
        start, stop = share(piece, n_slices, last - first)
        start, stop = start + first, stop + first
        _masses(curvature, weight, leverage, pairs[pair, 0], pairs[pair, 1], start, stop, mass)
        threshold = _threshold(mass, stop - start, quota) if quota < stop - start else 0.0
        n_chosen = _draw(mass, stop - start, threshold, start + 7919 * pair, chosen)
        for head in range(0, n_chosen, len(Z)):
            height = min(len(Z), n_chosen - head)
            for r in range(height):
                i, later = start + chosen[head + r], start + chosen[min(head + r + _ROWS_AHEAD, n_chosen - 1)]
                factor = math.sqrt(max(mass[i - start], threshold) / (leverage[i] if len(leverage) else 1.0))
                copy_row(X, i, later, frame.centre, frame.scale, factor, Z[r, :n_features])
                Z[r, n_features] = factor
            add_gram(Z[:height, : out.shape[2]], out[pair, piece])


@kernel
def finish_grams(part: int, n_parts: int, scale: np.ndarray, n_features: int, out: np.ndarray) -> None:
    """Add the slices of each upper triangle into the first, and undo the scaling of the columns."""
    n_slices, height, width = out.shape[1:]
    for task in range(part, len(out) * (n_features + 1), n_parts):
        pair, r = task // (n_features + 1), task % (n_features + 1)
        for c in range(r & -lanes(out), n_features + 1, lanes(out)):
            at = (pair * n_slices * height + r) * width + c
            value = load(out, at, None, out)
            for piece in range(1, n_slices):
                value += load(out, at + piece * height * width, None, out)
            across = load(scale, c, n_features - c, out)
            store(
                out,
                at,
                None,
                value / (where(across > 0.0, across, 1.0) * (scale[r] if r < n_features else 1.0)),
            )


@kernel
def lost_curvature(before: np.ndarray, now: np.ndarray, weight: np.ndarray) -> float:
    """Return the weighted sum of the curvature that has fallen to under a third."""
    sums, n_rows = splat(now, 0), now.shape[1]
    for k in range(len(now)):
        for i in range(0, n_rows, lanes(now)):
            at, count = k * n_rows + i, n_rows - i
            lost = maximum(0.0, load(before, at, count, now) - 3.0 * load(now, at, count, now))
            sums += lost * load(weight, i, count, now) if len(weight) else lost
    return total(sums)
