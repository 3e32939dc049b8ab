"""Rounds of dual coordinate ascent over sparse or dense rows, in float32. solvers/dual.py states the method."""

import math
from typing import Any, NamedTuple

import numpy as np

from .cpu import FLOATS_PER_LINE
from .dual_steps import NORMS, SCORES, SLOPES, WEIGHTS, DualState, step_row, step_strip
from .jit import helper, kernel
from .layouts import Layout, RowMajor, copy_row
from .parts import share
from .passes import Frame, clear, combine
from .random import next_random
from .simd import MAX_LANES, absolute, cast, item, lanes, load, prefetch, splat, store, total
from .single_rows import move_by_row, move_by_strip, prefetch_rows, score_row, score_strip
from .tiles import add_dots, add_product

_POINTERS_AHEAD = 8  # rows: how early a row's bounds, label and dual variable are prefetched
_ENTRIES_AHEAD = 3  # rows: how early its first entries are
_DENSE_ROWS_AHEAD = 2
_PARTNERS = 4  # are compared with each sampled row
_LAG = 3.0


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
    rows: np.ndarray  # scratch: the rows of each part's strip


class Strips(NamedTuple):
    """Each thread's copy of a few dense rows."""

    frame: Frame
    values: np.ndarray  # (parts, rows, padded features)
    grams: np.ndarray  # (parts, rows and a margin, rows): their inner products


@helper
def gap_at_end(gap: Any, rate: Any) -> Any:
    """Estimate the gap after an epoch. `gap` was measured while it ran, and is `rate` times that of the one before."""
    return gap * np.minimum(_LAG * rate, 1.0)


@helper(forceinline=True)
def _prefetch_state(state: DualState, i: int) -> None:
    width = state.slopes.shape[1]
    n_models = state.weights.shape[1]
    prefetch(state.labels, i)
    for k in range(0, n_models, FLOATS_PER_LINE):
        prefetch(state.weights, i * n_models + k)
    for k in range(0, width, FLOATS_PER_LINE):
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
        score_row(X, i, near, coef, row)
        step_row(state, i, item(norms, i), intercepts, tally, row)
        move_by_row(X, i, following, row, coef)


@kernel
def strip_round(
    part: int, n_parts: int, order: np.ndarray, X: Layout, overlap: Overlap, state: DualState, threads: Threads
) -> None:
    """Do as `sparse_round` for one binary model, several rows at a time. No row may come twice in a strip.

    One short row's step would wait on the last one's. Each lane takes its own stretch of `order`, so that rows which
    are neighbours in X, and may be alike, do not meet.
    """
    coef = threads.coefs[part]
    strip = threads.rows[part]
    rows = overlap.rows[part]
    first, last = share(part, n_parts, len(order))
    stride = -((first - last) // min(overlap.height, lanes(strip)))
    for head in range(first, first + stride):
        count = 0
        for t in range(head, last, stride):
            i = item(order, t)
            if overlap.prefetches:
                near = item(order, min(t + 1, last - 1))
                prefetch_rows(X, item(order, min(t + 2, last - 1)), near)
                prefetch(overlap.norms, near)
                prefetch(state.weights, near)
                prefetch(state.slopes, near)
            lane = np.uint64(count)
            rows[lane] = i
            strip[WEIGHTS, lane] = item(state.weights, i)
            strip[SLOPES, lane] = item(state.slopes, i)
            strip[NORMS, lane] = item(overlap.norms, i)
            count += 1
        score_strip(X, rows, count, coef, strip[SCORES])
        step_strip(state, count, overlap.cosine, strip, coef[len(coef) - 1], threads.tallies[part])
        move_by_strip(X, rows, count, strip[SCORES], coef)
        for r in range(count):
            row = np.uint64(item(rows, r))
            state.slopes[row, 0] = item(strip[SLOPES], r)
            state.gaps[row] = item(strip[NORMS], r)


@kernel(_nrt=True)
def sample_cosines(
    X: Layout, norms: np.ndarray, n_pairs: int, most_spread: float, zeros: np.ndarray
) -> tuple[float, int]:
    """Return the mean cosine between two rows, and how many rows a strip may have. `zeros` is a column of scratch.

    A strip allows for the mean. Its height times the cosines' standard deviation must stay within `most_spread`.
    """
    state = np.uint64(0)
    rows = np.empty(1 + _PARTNERS, np.int64)
    multiples = np.ones(1, np.float32)
    products = np.empty(MAX_LANES, np.float32)
    sums = squares = 0.0
    for _ in range(n_pairs // _PARTNERS):
        for r in range(len(rows)):
            state, bits = next_random(state)
            rows[r] = bits * len(norms) >> 32
        multiples[0] = 1.0
        move_by_strip(X, rows, 1, multiples, zeros)
        score_strip(X, rows[1:], _PARTNERS, zeros, products)
        multiples[0] = -1.0
        move_by_strip(X, rows, 1, multiples, zeros)
        for r in range(_PARTNERS):
            length = math.sqrt(np.float64(norms[rows[0]]) * norms[rows[r + 1]])
            cosine = products[r] / length if length and rows[r + 1] != rows[0] else 0.0
            sums += cosine
            squares += cosine * cosine
    mean = sums / n_pairs
    spread = math.sqrt(max(squares / n_pairs - mean * mean, 0.0))
    height = 1 + int(most_spread / spread) if spread * MAX_LANES > most_spread else MAX_LANES
    return min(max(mean, 0.0), 1.0), height


@kernel
def choose_hard(gaps: np.ndarray, factor: float, hard: np.ndarray) -> tuple[int, float]:
    """Write to `hard` the rows with over `factor` times the mean gap. Return their count and their share of the gap."""
    sums = splat(gaps, 0)
    for i in range(0, len(gaps), lanes(gaps)):
        sums += load(gaps, i, len(gaps) - i, gaps)
    limit = factor * total(sums) / len(gaps)
    count = 0
    for i in range(len(gaps)):
        hard[np.uint64(count)] = i
        count = min(count + (item(gaps, i) > limit), len(hard) - 1)
    held = 0.0
    for at in range(count):
        held += item(gaps, item(hard, at))
    return count, held / total(sums)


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
    """Add the threads' updates, at their true size, to `shared`, and hand every thread the result.

    `shared` is where they started. If sigma' is their number, any point gives the same, so it may be the first copy.
    """
    start, stop = share(part, n_parts, shared.size)
    for at in range(start, stop, lanes(shared)):
        before = load(shared, at, stop - at, shared)
        moves = sizes = splat(shared, 0)
        for copy in range(len(copies)):
            move = load(copies, copy * shared.size + at, stop - at, shared) - before
            moves += move
            sizes += absolute(move)
        if total(sizes) == 0:  # a round of a few rows leaves most lines as they were, and writing them costs the most
            continue
        after = before + moves * (1 / sigma_prime)
        store(shared, at, stop - at, after)
        for copy in range(len(copies)):
            store(copies, copy * shared.size + at, stop - at, after)
