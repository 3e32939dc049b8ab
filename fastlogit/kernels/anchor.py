"""The ridge of proximal epochs, and the move of their anchor. solvers/proximal_epochs.py states the method."""

import math
from typing import Any, NamedTuple

import numpy as np

from .jit import helper, kernel
from .parts import share
from .simd import absolute, item, lanes, load, splat, store, total, where
from .thresholds import soft_threshold

# Ridges, over the L1 strength times a typical row's length.
_RIDGE = 0.15
_ENOUGH_RIDGE = 0.02  # of the problem's own, for plain epochs
_MOMENTUM = 0.45


class Anchor(NamedTuple):
    """The first two have the shape of the epochs' table, and the next two an entry for each column."""

    point: np.ndarray
    last: np.ndarray  # the coefficients one epoch ago
    thresholds: np.ndarray
    factors: np.ndarray  # by which the epochs' columns were shortened
    share: float  # of the L2 strength, that pulls toward the anchor
    momentum: float


@helper
def proximal_ridge(l1: float, l2: float, squared_norm: float) -> float:
    """Return the ridge that epochs must add for rows of a typical `squared_norm`. It is zero if `l2` is enough."""
    unit = l1 * math.sqrt(squared_norm)
    return _RIDGE * unit if l2 < _ENOUGH_RIDGE * unit else 0.0


@helper
def momentum_after(n_moves: int) -> float:
    """Return the momentum of the anchor's next move. The first has no last move to follow."""
    return _MOMENTUM if n_moves else 0.0


@helper(forceinline=True)
def _move_lanes(anchor: Anchor, at: int, count: int, threshold: Any, factor: Any, table: Any, copies: Any) -> Any:
    """Do as `move_anchor` for `count` coefficients. Return each one's squared distance, and 1 if it is in use."""
    stored = load(table, at, count, table)
    w = soft_threshold(stored, threshold) * factor
    point = load(anchor.point, at, count, table)
    last = load(anchor.last, at, count, table)
    if total(absolute(w) + absolute(point) + absolute(last)) != 0:  # most are not in use, and need no writing
        ahead = w + (w - last) * anchor.momentum
        stored += (ahead - point) * factor * anchor.share
        store(anchor.point, at, count, ahead)
        store(anchor.last, at, count, w)
        store(table, at, count, stored)
        for copy in range(len(copies)):
            store(copies, copy * table.size + at, count, stored)
    return (w - point) * (w - point), where(w == 0.0, 0.0, 1.0)


@kernel
def move_anchor(part: int, n_parts: int, anchor: Anchor, table: np.ndarray, copies: np.ndarray, sums: Any) -> None:
    """Move the anchor to w + momentum * (w - last), and add that move to the table and to the threads' `copies`.

    sums[part] gets the squared distance from w to the old anchor, and the count of coefficients in use.
    """
    width = table.shape[1]
    distances = n_used = splat(table, 0)
    first, last = share(part, n_parts, len(table) - 1)
    # The lanes hold several columns of one output, or else several outputs of one column.
    for j in range(first, last, lanes(table) if width == 1 else 1):
        if width == 1:
            threshold = load(anchor.thresholds, j, last - j, table)
            factor = load(anchor.factors, j, last - j, table)
        else:
            threshold = splat(table, item(anchor.thresholds, j))
            factor = splat(table, item(anchor.factors, j))
        for k in range(0, width, lanes(table)):
            count = last - j if width == 1 else width - k
            distance, is_used = _move_lanes(anchor, j * width + k, count, threshold, factor, table, copies)
            distances += distance
            n_used += is_used
    sums[part, 0] = total(distances)
    sums[part, 1] = total(n_used)
