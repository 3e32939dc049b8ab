"""Rounds of dual coordinate ascent over sparse or dense rows, in float32. solvers/dual.py states the method."""

import math
from typing import NamedTuple

import numpy as np

from .dual_steps import NORMS, SCORES, SLOPES, WEIGHTS, DualState, step_row, step_strip
from .jit import helper, kernel
from .layouts import Layout, RowMajor, copy_row
from .parts import share
from .passes import Frame, clear, combine
from .random import next_random
from .simd import cast, item, lanes, load, prefetch, splat, store, total
from .single_rows import dot_row, dot_short_row, move_by_outer, move_by_row, move_by_short_row, prefetch_rows, score_row
from .tiles import add_dots, add_product

_POINTERS_AHEAD = 8  # rows: how early a row's bounds, label and dual variable are prefetched
_ENTRIES_AHEAD = 3  # rows: how early its first entries are
_DENSE_ROWS_AHEAD = 2
_FLOATS_PER_LINE = 16


class Threads(NamedTuple):
    """What each thread owns. The first axis of each array is the part."""

    coefs: np.ndarray  # in the layout's orientation, and then a row that starts with the intercepts
    rows: np.ndarray  # (rows of a strip, padded outputs): their scores, and then their moves
    tallies: np.ndarray  # see `step_row`


class Overlap(NamedTuple):
    """How sparse rows are stepped together."""

    norms: np.ndarray  # squared
    height: int  # the most rows in a strip
    cosine: float  # between two rows, on average
    prefetches: bool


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


@kernel
def sparse_round(
    part: int, n_parts: int, order: np.ndarray, X: Layout, norms: np.ndarray, state: DualState, threads: Threads
) -> None:
    """Update a share of the sparse or coded rows `order`, whose squared norms are `norms`."""
    coef = threads.coefs[part]
    intercepts = coef[len(coef) - 1]
    row = threads.rows[part, 0]
    tally = threads.tallies[part]
    first, last = share(part, n_parts, len(order))
    for t in range(first, last):
        i = item(order, t)
        following = item(order, min(t + 1, last - 1))
        near = item(order, min(t + _ENTRIES_AHEAD, last - 1))
        far = item(order, min(t + _POINTERS_AHEAD, last - 1))
        prefetch_rows(X, far, near)
        prefetch(norms, far)
        _prefetch_state(state, far)
        if coef.shape[1] == 1:
            store(row, 0, None, splat(row, dot_row(X, i, near, coef)))
        else:
            score_row(X, i, coef, row)
        step_row(state, i, item(norms, i), intercepts, tally, row)
        if coef.shape[1] == 1:
            move_by_row(X, i, following, item(row, 0), coef)
        else:
            move_by_outer(X, i, following, row, coef)


@kernel
def strip_round(
    part: int, n_parts: int, order: np.ndarray, X: Layout, rows: Overlap, state: DualState, threads: Threads
) -> None:
    """Do as `sparse_round` for one binary model, several rows at a time. No row may come twice in a strip.

    One short row's step would wait on the last one's. Each lane takes its own stretch of `order`, so that rows which
    are neighbours in X, and may be alike, do not meet.
    """
    coef = threads.coefs[part]
    strip = threads.rows[part]
    first, last = share(part, n_parts, len(order))
    stride = -((first - last) // min(rows.height, lanes(strip)))
    for head in range(first, first + stride):
        count = 0
        for t in range(head, last, stride):
            i = item(order, t)
            if rows.prefetches:
                near = item(order, min(t + 1, last - 1))
                far = item(order, min(t + 2, last - 1))
                prefetch_rows(X, far, near)
                prefetch(rows.norms, near)
                prefetch(state.weights, near)
                prefetch(state.slopes, near)
            lane = np.uint64(count)
            strip[SCORES, lane] = dot_short_row(X, i, i, coef)
            strip[WEIGHTS, lane] = item(state.weights, i)
            strip[SLOPES, lane] = item(state.slopes, i)
            strip[NORMS, lane] = item(rows.norms, i)
            count += 1
        step_strip(state, count, rows.cosine, strip, coef[len(coef) - 1], threads.tallies[part])
        for r in range(count):
            i = item(order, head + r * stride)
            state.slopes[np.uint64(i), 0] = item(strip[SLOPES], r)
            state.gaps[np.uint64(i)] = item(strip[NORMS], r)
            move_by_short_row(X, i, i, item(strip[SCORES], r), coef)


@kernel
def sample_cosines(X: Layout, norms: np.ndarray, n_pairs: int, zeros: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation of the cosine between two rows. `zeros` is a column of scratch."""
    state = np.uint64(0)
    sums = squares = 0.0
    for _ in range(n_pairs):
        state, bits = next_random(state)
        i = np.int64(bits) * len(norms) >> 32
        state, bits = next_random(state)
        other = (i + 1 + (np.int64(bits) * (len(norms) - 1) >> 32)) % len(norms)
        move_by_row(X, i, i, cast(zeros, 1), zeros)
        cosine = dot_row(X, other, other, zeros) / (math.sqrt(np.float64(norms[i]) * norms[other]) + 1e-30)
        move_by_row(X, i, i, cast(zeros, -1), zeros)
        sums += cosine
        squares += cosine * cosine
    mean = sums / n_pairs
    return mean, math.sqrt(max(squares / n_pairs - mean * mean, 0.0))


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
