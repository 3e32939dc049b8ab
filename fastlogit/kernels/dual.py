"""Dual coordinate ascent on sparse rows, for the logit and softmax losses with an L2 penalty.

Row i's dual variable is the slope it currently lends the coefficients: coef = -sum_i pull_i * slope_i * x_i,
with pull = weight / strength. Each thread works on its own copy of the coefficients, with its updates
exaggerated by `boldness` so that their sum does not overshoot (CoCoA+, Ma et al. 2015).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .families import Targets
from .jit import helper, kernel
from .layouts import Csr, add_outer, add_row, lookahead, row_dot, row_scores
from .parts import share
from .simd import (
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


class DualState(NamedTuple):
    slopes: np.ndarray  # (n_rows, n_outputs), float32
    norms: np.ndarray  # the rows' squared norms
    pull: float  # 1 / strength
    lever: float  # the square of the constant feature that carries the intercept
    boldness: float
    caution: float  # scales a row's own curvature; below 1 it over-relaxes


@kernel
def squared_norms(part: int, n_parts: int, bounds: np.ndarray, X: Csr, out: np.ndarray) -> None:
    for i in range(bounds[part], bounds[part + 1]):
        sums, stop = splat(out, 0), X.stops[i]
        for at in range(X.starts[i], stop, lanes(out)):
            value = load(X.data, at, stop - at, out)
            sums += value * value
        out[i] = total(sums)


@helper(forceinline=True)
def _divergence(dual: Any, p: Any) -> Any:
    """Bound each lane's term of the Kullback-Leibler divergence, which is the row's share of the duality gap."""
    return (
        (dual - p)
        * (dual - p)
        / (maximum(maximum(p, where(dual < p, dual, p) * 2.0), maximum(dual, 0.0 - dual) * 0.02) + 1e-30)
    )


@helper(forceinline=True)
def _binary_change(
    score: float, positive: bool, slope: float, stiffness: float, like: Any
) -> tuple[float, float, float]:
    """Return the change of a row's slope that nearly maximises the dual, its share of the gap, and its likelihood."""
    sign = -1.0 if positive else 1.0
    miss, old = 1.0 / (1.0 + math.exp(-sign * score)), sign * slope
    # The steepest slope of the sigmoid between the two keeps the step from overshooting.
    bend = 0.25 if (miss > 0.5) != (old > 0.5) else max(miss * (1.0 - miss), old * (1.0 - old))
    first = first_lanes(like, 1)
    gaps = _divergence(where(first, old, 1.0 - old), where(first, miss, 1.0 - miss))
    return (
        sign * (miss - old) / (1.0 + stiffness * bend),
        total(where(first_lanes(like, 2), gaps, 0.0)),
        1.0 - miss,
    )


@helper(forceinline=True)
def _softmax_change(row: Any, bends: Any, width: int, label: int, slopes: Any, at: int, stiffness: float) -> Any:
    """Replace the scores in `row` by the change of its slopes; return its share of the gap and its likelihood."""
    top, sums, step = splat(row, -np.inf), splat(row, 0), lanes(row)
    for k in range(0, width, step):
        top = maximum(top, where(first_lanes(row, width - k), load(row, k, None, row), -np.inf))
    peak = largest(top)
    for k in range(0, width, step):
        power = where(first_lanes(row, width - k), exp(load(row, k, None, row) - peak), 0.0)
        store(row, k, None, power)
        sums += power
    inverse = cast(row, 1) / total(sums)
    likelihood = item(row, label) * inverse
    pushed = yielded = gaps = splat(row, 0)
    for k in range(0, width, step):
        own = where(first_lanes(row, label + 1 - k), where(first_lanes(row, label - k), 0.0, 1.0), 0.0)
        p, old = load(row, k, None, row) * inverse, load(slopes, at + k, width - k, row) + own
        bend = maximum(p, old)
        damping = 1.0 / (1.0 + bend * stiffness)
        store(row, k, None, (p - old) * damping)
        store(bends, k, None, bend * damping)
        pushed, yielded = pushed + (p - old) * damping, yielded + bend * damping
        gaps += _divergence(old, p)
    # A Newton step whose Hessian is diagonal plus rank one: the second term keeps the slopes' sum at zero.
    level = total(pushed) / total(yielded)
    for k in range(0, width, step):
        store(row, k, None, load(row, k, None, row) - load(bends, k, None, row) * level)
    return total(gaps), likelihood


@kernel
def dual_round(
    part: int, n_parts: int, mine: Any, updates: bool, X: Csr, targets: Targets,
    state: DualState, scratch: Any, copies: Any, totals: Any,
) -> None:  # fmt: skip
    """Visit a share of the rows `mine`, and add their duality gap and their loss, as met, to `totals`."""
    coef, row, bends, slopes = copies[part], scratch[part, 0], scratch[part, 1], state.slopes
    first, last = share(part, n_parts, len(mine))
    width, ahead, gap, loss = coef.shape[1], lookahead(coef), 0.0, 0.0
    bias, reach = coef.size - width, 0 if updates else ahead
    for t in range(first, last):
        i, following = item(mine, t), item(mine, min(t + 1, last - 1))
        far, near = item(mine, min(t + 8, last - 1)), item(mine, min(t + 3, last - 1))
        prefetch(X.starts, far)
        prefetch(X.stops, far)
        prefetch(targets.y, far)
        prefetch(state.norms, far)
        prefetch(slopes, far * width)
        prefetch(slopes, far * width + width - 1)
        for at in range(item(X.starts, near), min(item(X.stops, near) + 7, item(X.starts, near) + 64), 8):
            prefetch(X.data, at)
            prefetch(X.indices, at)
        # While this row's coefficients are written, the following row's are fetched.
        jump = item(X.starts, following) - item(X.starts, i) if ahead else 0
        weight = item(targets.weight, i) if len(targets.weight) else 1.0
        pull = weight * state.pull * state.boldness
        stiffness = pull * state.caution * (item(state.norms, i) + state.lever)
        if width == 1:
            stream = item(X.starts, near) - item(X.starts, i) + 64
            score = row_dot(X, i, coef, reach, stream) + item(coef, bias)
            change, excess, likelihood = _binary_change(score, item(targets.y, i) > 0, item(slopes, i), stiffness, row)
            if updates:
                add_item(slopes, i, change)
                add_item(coef, bias, -pull * state.lever * change)
                add_row(X, i, cast(coef, -pull * change), jump, None, coef)
        else:
            row_scores(X, i, coef, reach, row)
            for k in range(0, width, lanes(row)):
                store(row, k, None, load(row, k, None, row) + load(coef, bias + k, width - k, row))
            excess, likelihood = _softmax_change(row, bends, width, item(targets.y, i), slopes, i * width, stiffness)
            if updates:
                for k in range(0, width, lanes(row)):
                    moves, count = load(row, k, None, row), width - k
                    store(slopes, i * width + k, count, load(slopes, i * width + k, count, row) + moves)
                    store(coef, bias + k, count, load(coef, bias + k, count, row) - moves * (pull * state.lever))
                    store(row, k, None, moves * -pull)
                add_outer(X, i, row, jump, None, coef)
        gap, loss = gap + weight * excess, loss - weight * math.log(likelihood + 1e-16)
    totals[part, 0] += gap
    totals[part, 1] += loss


@kernel
def merge(part: int, n_parts: int, boldness: float, shared: np.ndarray, copies: np.ndarray) -> None:
    """Add the threads' updates, at their true size, to `shared`, and hand every thread the result."""
    start, stop = share(part, n_parts, shared.size)
    for at in range(start, stop, lanes(shared)):
        before, moves = load(shared, at, stop - at, shared), splat(shared, 0)
        for copy in range(len(copies)):
            moves += load(copies, copy * shared.size + at, stop - at, shared) - before
        after = before + moves * (1 / boldness)
        store(shared, at, stop - at, after)
        for copy in range(len(copies)):
            store(copies, copy * shared.size + at, stop - at, after)
