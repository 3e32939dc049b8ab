"""Rounds of dual coordinate ascent over sparse or dense rows, in float32. solvers/dual.py states the method."""

from typing import NamedTuple

import numpy as np

from .dual_steps import DualState, step_row
from .jit import helper, kernel
from .layouts import Csr, Layout, RowMajor, add_outer, add_row, copy_row, lookahead, row_dot, row_scores
from .parts import share
from .passes import Frame, clear, combine
from .simd import cast, item, lanes, load, prefetch, splat, store, total
from .tiles import add_dots, add_product

_POINTERS_AHEAD = 8  # rows: how early a row's bounds, label and dual variable are prefetched
_ENTRIES_AHEAD = 3  # rows: how early its first entries are
_FIRST_ENTRIES = 64
_DENSE_ROWS_AHEAD = 2
_FLOATS_PER_LINE = 16


class Threads(NamedTuple):
    """What each thread owns. The first axis of each array is the part."""

    coefs: np.ndarray  # in the layout's orientation, and then a row that starts with the intercepts
    rows: np.ndarray  # (rows of a strip, padded outputs): their scores, and then their moves
    tallies: np.ndarray  # see `step_row`


class Strips(NamedTuple):
    """Each thread's copy of a few dense rows."""

    frame: Frame
    values: np.ndarray  # (parts, rows, padded features)
    grams: np.ndarray  # (parts, rows and a margin, rows): their inner products


@helper(forceinline=True)
def _prefetch_state(state: DualState, i: int) -> None:
    width = state.slopes.shape[1]
    n_models = state.weights.shape[1]
    prefetch(state.labels, i)
    for k in range(0, n_models, _FLOATS_PER_LINE):
        prefetch(state.weights, i * n_models + k)
    for k in range(0, width, _FLOATS_PER_LINE):
        prefetch(state.slopes, i * width + k)
    prefetch(state.slopes, i * width + width - 1)


@helper(forceinline=True)
def _prefetch_rows(X: Csr, norms: np.ndarray, far: int, near: int) -> None:
    prefetch(X.starts, far)
    prefetch(X.stops, far)
    prefetch(norms, far)
    start = item(X.starts, near)
    for at in range(start, min(item(X.stops, near) + 7, start + _FIRST_ENTRIES), 8):
        prefetch(X.data, at)
        prefetch(X.indices, at)


@kernel
def sparse_round(
    part: int, n_parts: int, order: np.ndarray, X: Csr, norms: np.ndarray, state: DualState, threads: Threads
) -> None:
    """Update a share of the rows `order`, whose squared norms are `norms`."""
    coef = threads.coefs[part]
    intercepts = coef[len(coef) - 1]
    row = threads.rows[part, 0]
    tally = threads.tallies[part]
    is_prefetching = lookahead(coef) > 0
    first, last = share(part, n_parts, len(order))
    for t in range(first, last):
        i = item(order, t)
        near = item(order, min(t + _ENTRIES_AHEAD, last - 1))
        far = item(order, min(t + _POINTERS_AHEAD, last - 1))
        _prefetch_rows(X, norms, far, near)
        _prefetch_state(state, far)
        # While this row's coefficients are written, the following row's are fetched.
        following = item(order, min(t + 1, last - 1))
        ahead = item(X.starts, following) - item(X.starts, i) if is_prefetching else 0
        if coef.shape[1] == 1:
            stream = item(X.starts, near) - item(X.starts, i) + _FIRST_ENTRIES
            store(row, 0, None, splat(row, row_dot(X, i, coef, 0, stream)))
        else:
            row_scores(X, i, coef, 0, row)
        step_row(state, i, item(norms, i), intercepts, tally, row)
        if coef.shape[1] == 1:
            add_row(X, i, item(row, 0), ahead, None, coef)
        else:
            add_outer(X, i, row, ahead, None, coef)


@kernel
def single_round(
    part: int, n_parts: int, order: np.ndarray, X: RowMajor, strips: Strips, state: DualState, threads: Threads
) -> None:
    """Update a share of the dense rows `order`, for one output.

    One loop applies the last row's step and scores this row, so that the arithmetic hides behind the reading.
    """
    coef = threads.coefs[part, 0]
    row = threads.rows[part, 0]
    centred = strips.values[part, 0]
    n_features = X.values.shape[1]
    move = cast(coef, 0)
    first, last = share(part, n_parts, len(order))
    for t in range(first, last):
        i = item(order, t)
        later = item(order, min(t + _DENSE_ROWS_AHEAD, last - 1))
        _prefetch_state(state, later)
        score = norm = splat(coef, 0)
        for j in range(0, n_features, lanes(coef)):
            prefetch(X.values, later * n_features + j)
            w = load(coef, j, None, coef) + load(centred, j, None, coef) * move
            x = load(X.values, i * n_features + j, n_features - j, coef) - load(strips.frame.centre, j, None, coef)
            store(coef, j, None, w)
            store(centred, j, None, x)
            score += w * x
            norm += x * x
        store(row, 0, None, splat(row, total(score)))
        step_row(state, i, total(norm), threads.coefs[part, 1], threads.tallies[part], row)
        move = item(row, 0)
    combine(move, centred, 1.0, coef)


@kernel
def dense_round(
    part: int, n_parts: int, order: np.ndarray, X: Layout, strips: Strips, state: DualState, threads: Threads
) -> None:
    """Update a share of the rows `order`, a strip at a time.

    The coefficients are read and written once for each strip, by tiled products. The strip's inner products tell each
    row what the steps before it have done to its scores, so the result is that of one row at a time.
    """
    width = state.slopes.shape[1]
    coef = threads.coefs[part, :width]
    intercepts = threads.coefs[part, width]
    tally = threads.tallies[part]
    gram = strips.grams[part]
    height = gram.shape[1]
    first, last = share(part, n_parts, len(order))
    for start in range(first, last, height):
        count = min(height, last - start)
        strip = strips.values[part, :count]
        rows = threads.rows[part, :count]
        for r in range(count):
            later = item(order, min(start + r + height, last - 1))
            _prefetch_state(state, later)
            copy_row(X, item(order, start + r), later, strips.frame.centre, strips.frame.scale, 1.0, strip[r])
        clear(rows)
        clear(gram[:height])
        add_dots(coef, strip, 0, rows.T)
        add_dots(strip, strip, 0, gram)
        for r in range(count):
            row = rows[r]
            for k in range(0, width, lanes(row)):
                scores = load(row, k, None, row)
                for earlier in range(r):
                    scores += load(rows, earlier * rows.shape[1] + k, None, row) * item(gram, r * height + earlier)
                store(row, k, None, scores)
            step_row(state, item(order, start + r), item(gram, r * height + r), intercepts, tally, row)
        add_product(rows[:, :width].T, strip, 0, coef)


@kernel
def merge(part: int, n_parts: int, sigma_prime: float, shared: np.ndarray, copies: np.ndarray) -> None:
    """Add the threads' updates, at their true size, to `shared`, and hand every thread the result."""
    start, stop = share(part, n_parts, shared.size)
    for at in range(start, stop, lanes(shared)):
        before = load(shared, at, stop - at, shared)
        moves = splat(shared, 0)
        for copy in range(len(copies)):
            moves += load(copies, copy * shared.size + at, stop - at, shared) - before
        after = before + moves * (1 / sigma_prime)
        store(shared, at, stop - at, after)
        for copy in range(len(copies)):
            store(copies, copy * shared.size + at, stop - at, after)
