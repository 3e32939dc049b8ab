"""One row's step of dual coordinate ascent, in float32, with the outputs across the vector's lanes.

The outputs are a softmax's classes, or else each is a binary model of its own. solvers/dual.py states the method.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .families import sigmoids
from .jit import helper
from .simd import (
    absolute,
    cast,
    exp,
    first_lanes,
    item,
    lanes,
    largest,
    load,
    log1p,
    maximum,
    splat,
    sqrt,
    store,
    total,
    where,
)

SPARE, GAP, LOSS = range(3)  # the rows of a thread's tally
SCORES, WEIGHTS, SLOPES, NORMS = range(4)  # the rows of a strip
_LARGEST_LOG_RATIO = 50.0  # of a dual probability to its primal one, as far as the gap's estimate counts it


class DualState(NamedTuple):
    """The last three arrays have an entry for each output, and are padded with zeros to whole vectors."""

    slopes: np.ndarray  # (n_rows, n_outputs): each row's dual variable, q - onehot(y)
    labels: np.ndarray  # of a softmax's rows; empty for binary models
    weights: np.ndarray  # (n_rows, n_models). A binary model's are negated in its negative rows.
    gaps: np.ndarray  # each row's share of the duality gaps, times their urgencies, when it was last met
    relaxation: float  # scales a row's own curvature; below 1, steps over-relax
    rates: np.ndarray  # sigma' / alpha: the coefficients move by -rate * weight * (the slope's change) * x
    constant_squares: np.ndarray  # of the constant feature that carries the intercept
    urgencies: np.ndarray


@helper(forceinline=True)
def _divergence(q: Any, p: Any) -> Any:
    """Estimate from above each lane's term of the Kullback-Leibler divergence of q from p."""
    smaller = where(q < p, q, p)
    scale = maximum(maximum(p, smaller * 2.0), absolute(q) * (1 / _LARGEST_LOG_RATIO))
    return (q - p) * (q - p) / (scale + 1e-30)


@helper(forceinline=True)
def _add(array: np.ndarray, at: int, value: Any) -> None:
    store(array, at, None, load(array, at, None, array) + value)


@helper(forceinline=True)
def _compare(signed_weight: Any, score: Any, slope: Any) -> tuple[Any, Any, Any, Any]:
    """Return each binary slope's distance from that of its score, a curvature for the step, the gap and the loss."""
    weight = absolute(signed_weight)
    sign = where(signed_weight > 0.0, 1.0, -1.0)
    margin = sign * score
    primal_miss, primal_hit, small = sigmoids(margin)
    dual_miss = 0.0 - sign * slope
    dual_hit = 1.0 - dual_miss
    # The steepest slope of the sigmoid between the two keeps the step from overshooting.
    spans_the_middle = (primal_miss - 0.5) * (dual_miss - 0.5) < 0.0
    curvature = where(spans_the_middle, 0.25, maximum(primal_miss * primal_hit, dual_miss * dual_hit))
    gap = weight * (_divergence(dual_miss, primal_miss) + _divergence(dual_hit, primal_hit))
    loss = weight * (log1p(small) + maximum(0.0, 0.0 - margin))
    return sign * (dual_miss - primal_miss), curvature, gap, loss


@helper(forceinline=True)
def _binary_steps(state: DualState, i: int, norm: float, intercepts: np.ndarray, tally: np.ndarray, row: Any) -> None:
    """Change each model's slope by nearly what maximises its dual."""
    width = state.slopes.shape[1]
    urgent_gaps = splat(row, 0)
    for k in range(0, width, lanes(row)):
        count = width - k
        signed_weight = load(state.weights, i * width + k, count, row)
        intercept = load(intercepts, k, count, row)
        slope = load(state.slopes, i * width + k, count, row)
        distance, curvature, gap, loss = _compare(signed_weight, load(row, k, None, row) + intercept, slope)
        rate = absolute(signed_weight) * load(state.rates, k, None, row)
        constant_square = load(state.constant_squares, k, None, row)
        self_effect = rate * state.relaxation * (constant_square + norm)  # of a unit change of slope on the score
        change = distance / (1.0 + self_effect * curvature)
        move = 0.0 - rate * change
        store(row, k, None, move)
        store(state.slopes, i * width + k, count, slope + change)
        store(intercepts, k, count, intercept + move * constant_square)
        _add(tally[GAP], k, gap)
        _add(tally[LOSS], k, loss)
        urgent_gaps += gap * load(state.urgencies, k, None, row)
    state.gaps[np.uint64(i)] = total(urgent_gaps)


@helper(forceinline=True)
def step_strip(state: DualState, count: int, cosine: float, strip: np.ndarray, intercept: Any, tally: Any) -> None:
    """Step `count` rows of one binary model at once, with the rows across the lanes.

    `strip` holds the rows' SCORES without the intercept, WEIGHTS, SLOPES and squared NORMS. It gets the multiples of
    the rows to add to the coefficients in place of the scores, the new slopes, and the gaps in place of the norms.

    A step moves the other rows' scores too. Their inner products are taken to be a_i * a_j, where
    a_i^2 = constant_square + cosine * norm_i, so the Newton system is a diagonal plus a matrix of rank one.
    """
    signed_weight = load(strip[WEIGHTS], 0, count, strip)
    slope = load(strip[SLOPES], 0, count, strip)
    norm = load(strip[NORMS], 0, count, strip)
    score = load(strip[SCORES], 0, count, strip) + item(intercept, 0)
    distance, curvature, gap, loss = _compare(signed_weight, score, slope)
    rate = absolute(signed_weight) * item(state.rates, 0)
    constant_square = item(state.constant_squares, 0)
    shared = sqrt(norm * cosine + constant_square)
    damping = 1.0 / (1.0 + rate * curvature * norm * (state.relaxation * (1 - cosine)))
    response = curvature * damping * shared
    common_move = total(rate * shared * distance * damping) / (1 + total(rate * shared * response))
    change = distance * damping - response * common_move
    move = 0.0 - rate * change
    store(strip[SCORES], 0, None, move)
    store(strip[SLOPES], 0, None, slope + change)
    store(strip[NORMS], 0, None, gap)
    intercept[0] += total(move) * constant_square
    tally[GAP, 0] += total(gap)
    tally[LOSS, 0] += total(loss)


@helper(forceinline=True)
def _softmax_step(state: DualState, i: int, norm: float, intercepts: np.ndarray, tally: np.ndarray, row: Any) -> None:
    """Change the slopes by a Newton step whose Hessian is a diagonal plus a matrix of rank one."""
    slopes = state.slopes
    spare = tally[SPARE]
    width = slopes.shape[1]
    step = lanes(row)
    label = item(state.labels, i)
    weight = item(state.weights, i)
    rate = weight * item(state.rates, 0)
    constant_square = item(state.constant_squares, 0)
    self_effect = rate * state.relaxation * (constant_square + norm)
    top = splat(row, -np.inf)
    for k in range(0, width, step):
        score = load(row, k, None, row) + load(intercepts, k, width - k, row)
        store(row, k, None, score)
        top = maximum(top, where(first_lanes(row, width - k), score, -np.inf))
    peak = largest(top)
    powers = splat(row, 0)
    for k in range(0, width, step):
        power = where(first_lanes(row, width - k), exp(load(row, k, None, row) - peak), 0.0)
        store(row, k, None, power)
        powers += power
    normaliser = cast(row, 1) / total(powers)
    likelihood = item(row, label) * normaliser
    changes = responses = gaps = splat(row, 0)
    for k in range(0, width, step):  # the diagonal's step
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
    multiplier = total(changes) / total(responses)  # the term of rank one keeps the slopes' sum at zero
    for k in range(0, width, step):
        count = width - k
        change = load(row, k, None, row) - load(spare, k, None, row) * multiplier
        store(slopes, i * width + k, count, load(slopes, i * width + k, count, row) + change)
        store(intercepts, k, count, load(intercepts, k, count, row) - change * (rate * constant_square))
        store(row, k, None, change * -rate)
    gap = weight * total(gaps)
    state.gaps[np.uint64(i)] = gap * item(state.urgencies, 0)
    tally[GAP, 0] += gap
    tally[LOSS, 0] -= weight * math.log(likelihood + 1e-16)


@helper(forceinline=True)
def step_row(state: DualState, i: int, norm: float, intercepts: np.ndarray, tally: np.ndarray, row: Any) -> None:
    """Update row i's slopes and the intercepts, and add its gap and loss before that to each model's `tally`.

    `row` holds the row's products with the coefficients, and gets the multiples of the row to add to them. `norm` is
    the row's squared norm.
    """
    if len(state.labels):
        _softmax_step(state, i, norm, intercepts, tally, row)
    else:
        _binary_steps(state, i, norm, intercepts, tally, row)
