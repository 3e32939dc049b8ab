"""The inner loop of dual coordinate ascent on sparse rows, in float32. solvers/dual.py states the method."""

import math
from typing import Any, NamedTuple

import numpy as np

from .families import Targets
from .jit import helper, kernel
from .layouts import Csr, add_outer, add_row, lookahead, row_dot, row_scores
from .parts import share
from .simd import (
    absolute,
    add_item,
    cast,
    exp,
    first_lanes,
    item,
    lanes,
    largest,
    load,
    maximum,
    prefetch,
    splat,
    store,
    total,
    where,
)

GAP, LOSS = range(2)  # the columns of `Threads.totals`
_POINTERS_AHEAD = 8  # rows: how early a row's bounds, label and dual variable are prefetched
_ENTRIES_AHEAD = 3  # rows: how early its first entries are
_FIRST_ENTRIES = 64
_LARGEST_LOG_RATIO = 50.0  # of a dual probability to its primal one, as far as the gap's estimate counts it


class DualState(NamedTuple):
    slopes: np.ndarray  # (n_rows, n_outputs): each row's dual variable, q - onehot(y)
    gaps: np.ndarray  # each row's weighted share of the duality gap, when it was last met
    norms: np.ndarray  # the rows' squared norms
    inverse_strength: float  # 1 / alpha
    constant_square: float  # the square of the constant feature that carries the intercept
    sigma_prime: float  # CoCoA+'s factor on each thread's own updates
    relaxation: float  # scales a row's own curvature; below 1, steps over-relax


class Threads(NamedTuple):
    """What each thread owns. The first axis of each array is the part."""

    coefs: np.ndarray  # (features + 1, outputs)
    scratch: np.ndarray  # two padded rows of outputs
    totals: np.ndarray


@helper(forceinline=True)
def _divergence(q: Any, p: Any) -> Any:
    """Estimate from above each lane's term of the Kullback-Leibler divergence of q from p."""
    smaller = where(q < p, q, p)
    scale = maximum(maximum(p, smaller * 2.0), absolute(q) * (1 / _LARGEST_LOG_RATIO))
    return (q - p) * (q - p) / (scale + 1e-30)


@helper(forceinline=True)
def _binary_change(
    score: float, positive: bool, slope: float, self_effect: float, like: np.ndarray
) -> tuple[float, float, float]:
    """Return the change of a row's slope that nearly maximises the dual, its share of the gap, and its likelihood.

    `self_effect` is how far a unit change of the row's slope moves its own score.
    """
    sign = -1.0 if positive else 1.0
    primal_miss = 1.0 / (1.0 + math.exp(-sign * score))
    dual_miss = sign * slope
    # The steepest slope of the sigmoid between the two keeps the step from overshooting.
    if (primal_miss > 0.5) != (dual_miss > 0.5):
        curvature = 0.25
    else:
        curvature = max(primal_miss * (1.0 - primal_miss), dual_miss * (1.0 - dual_miss))
    change = sign * (primal_miss - dual_miss) / (1.0 + self_effect * curvature)
    # The two classes take the first two lanes.
    first = first_lanes(like, 1)
    gaps = _divergence(where(first, dual_miss, 1.0 - dual_miss), where(first, primal_miss, 1.0 - primal_miss))
    return change, total(where(first_lanes(like, 2), gaps, 0.0)), 1.0 - primal_miss


@helper(forceinline=True)
def _softmax_change(
    row: np.ndarray, spare: np.ndarray, label: int, slopes: np.ndarray, i: int, self_effect: float
) -> tuple[float, float]:
    """Replace the scores in `row` by the change of row i's slopes. Return its share of the gap and its likelihood."""
    width = slopes.shape[1]
    step = lanes(row)
    top = splat(row, -np.inf)
    for k in range(0, width, step):
        top = maximum(top, where(first_lanes(row, width - k), load(row, k, None, row), -np.inf))
    peak = largest(top)
    powers = splat(row, 0)
    for k in range(0, width, step):
        power = where(first_lanes(row, width - k), exp(load(row, k, None, row) - peak), 0.0)
        store(row, k, None, power)
        powers += power
    normaliser = cast(row, 1) / total(powers)
    likelihood = item(row, label) * normaliser
    # A Newton step whose Hessian is a diagonal plus a matrix of rank one. First comes the diagonal's step.
    changes = responses = gaps = splat(row, 0)
    for k in range(0, width, step):
        onehot = where(first_lanes(row, label + 1 - k), where(first_lanes(row, label - k), 0.0, 1.0), 0.0)
        p = load(row, k, None, row) * normaliser
        q = load(slopes, i * width + k, width - k, row) + onehot
        curvature = maximum(p, q)
        damping = 1.0 / (1.0 + curvature * self_effect)
        store(row, k, None, (p - q) * damping)
        store(spare, k, None, curvature * damping)
        changes += (p - q) * damping
        responses += curvature * damping
        gaps += _divergence(q, p)
    # The term of rank one keeps the slopes' sum at zero.
    multiplier = total(changes) / total(responses)
    for k in range(0, width, step):
        store(row, k, None, load(row, k, None, row) - load(spare, k, None, row) * multiplier)
    return total(gaps), likelihood


@helper(forceinline=True)
def _prefetch_rows(X: Csr, targets: Targets, state: DualState, far: int, near: int) -> None:
    width = state.slopes.shape[1]
    prefetch(X.starts, far)
    prefetch(X.stops, far)
    prefetch(targets.y, far)
    prefetch(state.norms, far)
    prefetch(state.slopes, far * width)
    prefetch(state.slopes, far * width + width - 1)
    start = item(X.starts, near)
    for at in range(start, min(item(X.stops, near) + 7, start + _FIRST_ENTRIES), 8):
        prefetch(X.data, at)
        prefetch(X.indices, at)


@kernel
def dual_round(
    part: int, n_parts: int, order: np.ndarray, X: Csr, targets: Targets, state: DualState, threads: Threads
) -> None:
    """Update a share of the rows `order`, and add up their duality gap and their loss as they were met."""
    coef = threads.coefs[part]
    row = threads.scratch[part, 0]
    spare = threads.scratch[part, 1]
    slopes = state.slopes
    width = coef.shape[1]
    intercept = coef.size - width
    is_prefetching = lookahead(coef) > 0
    first, last = share(part, n_parts, len(order))
    gap = loss = 0.0
    for t in range(first, last):
        i = item(order, t)
        near = item(order, min(t + _ENTRIES_AHEAD, last - 1))
        _prefetch_rows(X, targets, state, item(order, min(t + _POINTERS_AHEAD, last - 1)), near)
        # While this row's coefficients are written, the following row's are fetched.
        following = item(order, min(t + 1, last - 1))
        ahead = item(X.starts, following) - item(X.starts, i) if is_prefetching else 0
        label = item(targets.y, i)
        weight = item(targets.weight, i) if len(targets.weight) else 1.0
        rate = weight * state.inverse_strength * state.sigma_prime  # coef moves by -rate * change * x
        self_effect = rate * state.relaxation * (item(state.norms, i) + state.constant_square)
        if width == 1:
            stream = item(X.starts, near) - item(X.starts, i) + _FIRST_ENTRIES
            score = row_dot(X, i, coef, 0, stream) + item(coef, intercept)
            change, row_gap, likelihood = _binary_change(score, label > 0, item(slopes, i), self_effect, row)
            add_item(slopes, i, change)
            add_item(coef, intercept, -rate * state.constant_square * change)
            add_row(X, i, cast(coef, -rate * change), ahead, None, coef)
        else:
            row_scores(X, i, coef, 0, row)
            for k in range(0, width, lanes(row)):
                store(row, k, None, load(row, k, None, row) + load(coef, intercept + k, width - k, row))
            row_gap, likelihood = _softmax_change(row, spare, label, slopes, i, self_effect)
            for k in range(0, width, lanes(row)):
                changes = load(row, k, None, row)
                count = width - k
                store(slopes, i * width + k, count, load(slopes, i * width + k, count, row) + changes)
                moved = load(coef, intercept + k, count, row) - changes * (rate * state.constant_square)
                store(coef, intercept + k, count, moved)
                store(row, k, None, changes * -rate)
            add_outer(X, i, row, ahead, None, coef)
        state.gaps[np.uint64(i)] = weight * row_gap
        gap += weight * row_gap
        loss -= weight * math.log(likelihood + 1e-16)
    threads.totals[part, GAP] += gap
    threads.totals[part, LOSS] += loss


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
