"""Sweeps over the whole table of sgd_tables.py, between the steps: its scales, its coefficients and its copies.

They take the table as a view with one row per feature, in either order.
"""

import math
from typing import Any

import numpy as np

from .gather import add_pairs, load_pairs
from .jit import helper, kernel
from .parts import share
from .sgd_tables import STRIP, SparseRows, fetch_features
from .simd import (
    cast,
    item,
    lanes,
    largest,
    load,
    maximum,
    splat,
    sqrt,
    store,
)
from .thresholds import soft_threshold


@helper(forceinline=True)
def _grow_scale(j: Any, quartic: Any, l1: Any, l2: Any, table: np.ndarray) -> Any:
    """Add to a feature's squared scale, and leave its coefficients as they are. Return the scale."""
    last = np.uint64(table.shape[1] - 1)
    old = table[j, last]
    table[j, last] = new = np.sqrt(old * old + cast(table, quartic))
    growth = (new - old) / (old + l2)
    for k in range(last):
        table[j, k] += soft_threshold(table[j, k], l1) * growth
    return new


@kernel
def grow_scales(quartics: np.ndarray, l1: float, l2: float, table: np.ndarray) -> float:
    """Add `quartics` to the features' squared scale. Return the largest scale."""
    top = cast(table, 0)
    threshold = cast(table, l1)
    ridge = cast(table, l2)
    for j in range(np.uint64(len(table))):
        top = max(top, _grow_scale(j, quartics[j], threshold, ridge, table))
    return float(top)


@kernel
def grow_scales_by_entry(X: SparseRows, weight: np.ndarray, l1: float, l2: float, table: np.ndarray) -> float:
    """Add the weighted fourth power of each entry to its feature's. Return the largest scale met."""
    top = cast(table, 0)
    tops = splat(table, 0)
    threshold = cast(table, l1)
    ridge = cast(table, l2)
    ahead = 0
    n_outputs = table.shape[1] - 1
    for i in range(len(X.starts)):
        start = item(X.starts, i)
        stop = item(X.stops, i)
        factor = math.sqrt(item(weight, i)) if len(weight) else 1.0
        while start < stop:
            if ahead < start + 4 * STRIP:
                ahead = fetch_features(X, ahead, n_outputs, table)
            if n_outputs == 1 and start + lanes(table) <= stop:
                z, old = load_pairs(table, X.indices, start)
                x = load(X.data, start, None, table)
                square = x * x * factor
                growth = sqrt(old * old + square * square) - old
                add_pairs(table, X.indices, start, soft_threshold(z, threshold) * (growth / (old + ridge)), growth)
                tops = maximum(tops, old + growth)
                start = start + lanes(table)
            else:
                j = np.uint64(item(X.indices, start))
                quartic = (np.float64(item(X.data, start)) ** 2 * factor) ** 2
                top = max(top, _grow_scale(j, quartic, threshold, ridge, table))
                start = start + 1
    return float(max(top, largest(tops)))


@kernel
def write_coef(part: int, n_parts: int, table: np.ndarray, l1: float, l2: float, out: np.ndarray) -> None:
    """Write the coefficients to `out`, which is zero. Pages that hold no coefficient are never touched."""
    first, last = share(part, n_parts, len(table))
    for j in range(first, last):
        inverse = 1.0 / (table[j, -1] + l2)
        for k in range(out.shape[1]):
            if table[j, k] != 0:
                out[j, k] = soft_threshold(table[j, k], l1) * inverse


@kernel
def coef_norms(part: int, n_parts: int, table: np.ndarray, l1: float, l2: float, out: np.ndarray) -> None:
    """Set out[part] to a share of the coefficients' L1 norm and squared L2 norm."""
    first, last = share(part, n_parts, len(table))
    sizes = squares = 0.0
    for j in range(first, last):
        size = square = 0.0
        for k in range(table.shape[1] - 1):
            z = soft_threshold(np.float64(table[j, k]), l1)
            size = size + abs(z)
            square = square + z * z
        inverse = 1.0 / (table[j, -1] + l2)
        sizes = sizes + size * inverse
        squares = squares + square * inverse * inverse
    out[part, 0] = sizes
    out[part, 1] = squares


@kernel
def average_copies(part: int, n_parts: int, copies: np.ndarray, momentum: float, last_mean: np.ndarray) -> None:
    """Set every row of `copies` to their mean.

    Unless `last_mean` is empty, add `momentum` times the mean's move from there, and store the new mean in it.
    """
    size = copies.shape[1]
    start, stop = share(part, n_parts, size)
    for at in range(start, stop, lanes(copies)):
        first = load(copies, at, stop - at, copies)
        moves = splat(copies, 0)
        for copy in range(1, len(copies)):
            moves += load(copies, copy * size + at, stop - at, copies) - first
        merged = first + moves * (1 / len(copies))
        if last_mean.size:
            move = merged - load(last_mean, at, stop - at, copies)
            store(last_mean, at, stop - at, merged)
            merged += move * momentum
        for copy in range(len(copies)):
            store(copies, copy * size + at, stop - at, merged)
