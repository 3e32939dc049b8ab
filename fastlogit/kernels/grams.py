"""Weighted Gram matrices of the centred rows with a constant appended, from all rows or from a sample.

A binary row weighs its curvature. A softmax row weighs p_k p_l for the pair of classes (k, l), and p_k (1 - p_k) for
(k, k). A sample draws rows in proportion to weight times leverage, and divides each by its chance of being drawn, so
that the sum is unbiased (Horvitz and Thompson 1952).
"""

import math
from typing import NamedTuple

import numpy as np

from .jit import helper, kernel
from .layouts import Layout, copy_row, write_entries
from .parts import share
from .passes import Frame
from .random import next_random
from .simd import add_item, item, lanes, load, maximum, splat, store, total, where
from .tiles import add_gram

_ROWS_AHEAD = 4  # are prefetched
_PAIR_SEED = 7919  # a prime, so that each pair of classes draws other rows
_THRESHOLD_ROUNDS = 8
_THRESHOLD_SETTLED = 0.7  # the threshold only falls; a round that keeps this much of it is the last


class GramRows(NamedTuple):
    """The rows of one kernel call, and how they are weighed and drawn. Empty arrays stand for ones."""

    first: int
    last: int
    curvature: np.ndarray  # as the family stores it
    weight: np.ndarray
    leverage: np.ndarray
    pairs: np.ndarray
    quota: float  # rows to draw from each slice


class GramScratch(NamedTuple):
    """Working memory. The first axis of each array is the part."""

    importance: np.ndarray  # of each row of a slice: its weight in the Gram matrix times its leverage
    drawn: np.ndarray  # positions in the slice
    blocks: np.ndarray  # dense: a strip of rows. Sparse: the values of one row.
    columns: np.ndarray  # sparse: the columns of one row


@helper
def _weigh(rows: GramRows, pair: int, start: int, stop: int, importance: np.ndarray) -> None:
    curvature = rows.curvature
    k = rows.pairs[pair, 0]
    other = rows.pairs[pair, 1]
    n_rows = curvature.shape[1]
    for i in range(start, stop, lanes(importance)):
        value = load(curvature, k * n_rows + i, stop - i, importance)
        if len(curvature) > 1:
            if k == other:
                value *= 1.0 - value
            else:
                value *= load(curvature, other * n_rows + i, stop - i, importance)
            if len(rows.weight):
                value *= load(rows.weight, i, stop - i, importance)
        if len(rows.leverage):
            value *= load(rows.leverage, i, stop - i, importance)
        store(importance, i - start, None, maximum(value, 0.0))


@helper
def _threshold(importance: np.ndarray, count: int, quota: float) -> float:
    """Return t such that drawing each row with probability min(1, importance / t) gives about `quota` rows."""
    threshold = math.inf
    for _ in range(_THRESHOLD_ROUNDS):
        sums = splat(importance, 0)
        for i in range(0, count, lanes(importance)):
            value = load(importance, i, None, importance)
            sums += where(value < threshold, value, threshold)
        previous = threshold
        threshold = total(sums) / quota
        if threshold > _THRESHOLD_SETTLED * previous:
            break
    return threshold


@helper
def _draw(rows: GramRows, pair: int, start: int, stop: int, importance: np.ndarray, drawn: np.ndarray) -> int:
    """Draw from the rows start..stop-1, and return how many. Each one's `importance` becomes its weight in the sum."""
    count = stop - start
    _weigh(rows, pair, start, stop, importance)
    threshold = _threshold(importance, count, rows.quota) if rows.quota < count else 0.0
    unit = threshold * 2.0**-32
    state = np.uint64(start + _PAIR_SEED * pair)
    n_drawn = 0
    for i in range(count):
        state, bits = next_random(state)
        drawn[n_drawn] = i
        n_drawn += item(importance, i) > unit * bits
    for at in range(n_drawn):
        i = item(drawn, at)
        leverage = item(rows.leverage, start + i) if len(rows.leverage) else 1.0
        importance[np.uint64(i)] = max(item(importance, i), threshold) / leverage
    return n_drawn


@kernel
def gram_pass(
    part: int, n_parts: int, X: Layout, rows: GramRows, frame: Frame, n_features: int, scratch: GramScratch,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Add to out[pair, slice] the upper Gram matrix of that slice of the rows, scaled by `frame`, in dense strips."""
    weights = scratch.importance[part]
    drawn = scratch.drawn[part]
    strip = scratch.blocks[part]
    n_slices = out.shape[1]
    for task in range(part, len(rows.pairs) * n_slices, n_parts):
        pair, piece = divmod(task, n_slices)
        start, stop = share(piece, n_slices, rows.last - rows.first)
        start += rows.first
        n_drawn = _draw(rows, pair, start, stop + rows.first, weights, drawn)
        for head in range(0, n_drawn, len(strip)):
            height = min(len(strip), n_drawn - head)
            for r in range(height):
                i = drawn[head + r]
                later = drawn[min(head + r + _ROWS_AHEAD, n_drawn - 1)]
                factor = math.sqrt(weights[i])
                copy_row(X, start + i, start + later, frame.centre, frame.scale, factor, strip[r, :n_features])
                strip[r, n_features] = factor
            add_gram(strip[:height, : out.shape[2]], out[pair, piece])


class Centring(NamedTuple):
    """The few columns of a sparse matrix whose centre is not zero. They are treated as present in every row."""

    columns: np.ndarray  # ends with the constant's
    zero_values: np.ndarray  # what a zero becomes in each: minus the centre, and 1 for the constant
    places: np.ndarray  # for every column, its position in `columns`, or -1


@helper(forceinline=True)
def _centred_row(X: Layout, i: int, centring: Centring, values: np.ndarray, columns: np.ndarray) -> int:
    """Write row i's centred entries to `values` and `columns`, and return how many there are."""
    count = len(centring.columns)
    for at in range(count):
        columns[at] = centring.columns[at]
        values[at] = centring.zero_values[at]
    for at in range(count, count + write_entries(X, i, columns[count:], values[count:])):
        j = item(columns, at)
        place = item(centring.places, j)
        if place >= 0:
            add_item(values, place, item(values, at))
        else:
            columns[np.uint64(count)] = j
            values[np.uint64(count)] = item(values, at)
            count += 1
    return count


@kernel
def sparse_gram_pass(
    part: int, n_parts: int, X: Layout, rows: GramRows, centring: Centring, scratch: GramScratch, out: np.ndarray
) -> None:
    """Do what `gram_pass` does, unscaled, by one product for each pair of a row's entries."""
    weights = scratch.importance[part]
    drawn = scratch.drawn[part]
    values = scratch.blocks[part, 0]
    columns = scratch.columns[part]
    n_slices = out.shape[1]
    width = out.shape[3]
    for task in range(part, len(rows.pairs) * n_slices, n_parts):
        pair, piece = divmod(task, n_slices)
        start, stop = share(piece, n_slices, rows.last - rows.first)
        start += rows.first
        gram = out[pair, piece]
        for at in range(_draw(rows, pair, start, stop + rows.first, weights, drawn)):
            i = item(drawn, at)
            count = _centred_row(X, start + i, centring, values, columns)
            for a in range(count):
                j = item(columns, a)
                weighted = item(weights, i) * item(values, a)
                add_item(gram, j * width + j, weighted * item(values, a))
                for b in range(a + 1, count):
                    other = item(columns, b)
                    twice_if_repeated = 2.0 if other == j else 1.0
                    term = twice_if_repeated * weighted * item(values, b)
                    add_item(gram, min(j, other) * width + max(j, other), term)


@kernel
def finish_grams(part: int, n_parts: int, scale: np.ndarray, n_features: int, out: np.ndarray) -> None:
    """Add the slices of each upper triangle into the first, and undo the scaling of the columns."""
    n_slices, height, width = out.shape[1:]
    for task in range(part, len(out) * (n_features + 1), n_parts):
        pair, r = divmod(task, n_features + 1)
        row_scale = scale[r] if r < n_features else 1.0
        for c in range(r & -lanes(out), n_features + 1, lanes(out)):
            at = (pair * n_slices * height + r) * width + c
            value = load(out, at, None, out)
            for piece in range(1, n_slices):
                value += load(out, at + piece * height * width, None, out)
            column_scale = load(scale, c, n_features - c, out)
            store(out, at, None, value / (where(column_scale > 0.0, column_scale, 1.0) * row_scale))
