"""Minibatch steps on a table of coefficients (see sgd_tables.py), at the user's rate or an automatic one.

The automatic rate is set by probes: now and then a batch is scored again after its own step, which shows
how far a unit of gain moves scores. The gain is whatever moves them by the distance wanted at that time.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .families import Targets, derivatives
from .jit import helper, kernel
from .sgd_tables import add_batch, add_batch_scores, add_weights
from .simd import first_lanes, item, lanes, load, maximum, prefetch, splat, store, total, where

# The clock is one float64 array: these fields, the intercepts, then the sums of their squared gradients.
L1 = 0  # the penalties, totalled over all steps
L2 = 1
STEPS = 2
ROWS = 3
LOSS = 4  # weighted, since it was last cleared
AVERAGED = 5  # steps in the sum of iterates
PENDING = 6  # steps still to enter it
AGE = 7  # steps, each discounted if its batch had little to teach
RESPONSE = 8  # over DESCENT, the probes' running estimate of the distance per unit of gain
DESCENT = 9
PROBED_ROWS = 10  # the running size of the probed batches
NOISE = 11  # the running mean of a batch's squared slopes
STIFFEST = 12
CEILING = 13  # on the gain in this epoch; if zero, it is worked out at each step
MEAN_HEAT = 14  # of this epoch
FIELDS = 16

LEAST_SHRINK = 1e-17  # stands for zero, where one step's L2 penalty would erase the coefficients
LEAST_RIDGE = 1e-12  # with no L2 penalty the ceiling on the gain is finite but never met
# The next five were chosen on text, raw tables, images and rare classes.
_DISTANCE = 5.0  # in logits: how far an early step moves the scores of its own batch
_SURE_DISTANCE = 1.9  # a full gradient step of less than 2 descends
_MAX_DISTANCE = 8.0  # a probed step that goes further is cut back
_PATIENCE = 1024.0  # steps, after which the distance falls with the square root of time
_INTERCEPT_STEP = 0.5
_PROBE_EVERY = 16
_LARGE_BATCH = 1024  # steps this large are few, so each is probed


class Rule(NamedTuple):
    """How steps are taken. The user's rate is eta / (offset + steps) ** power."""

    automatic: bool
    eta: float  # if automatic, the gain until a probe has spoken
    offset: float
    power: float
    l1: float
    l2: float
    mean_weight: float  # of a row, in the sum that the penalty is weighed against
    n_features: int
    fit_intercept: bool
    average_from: float  # the row count at which iterates start to be averaged
    average_every: float  # steps between sweeps of the table into their sum


class Scratch(NamedTuple):
    """Working memory. The first axis of each array is the part."""

    blocks: np.ndarray  # three of shape (n_outputs, padded batch size)
    labels: np.ndarray
    weights: np.ndarray
    rows: np.ndarray  # for the methods of DenseRows or SparseRows


@helper(forceinline=True)
def _slope_sums(slopes: Any, k: int, count: int) -> tuple[float, float, float]:
    """Return the sum of one output's slopes, of their sizes and of their squares."""
    sums = sizes = squares = splat(slopes, 0)
    for i in range(0, count, lanes(slopes)):
        slope = load(slopes, k * slopes.shape[1] + i, count - i, slopes)
        sums, sizes, squares = sums + slope, sizes + maximum(slope, 0.0 - slope), squares + slope * slope
    return total(sums), total(sizes), total(squares)


@helper(forceinline=True)
def _scale(factor: float, count: int, block: Any, out: Any) -> None:
    for k in range(len(block)):
        for at in range(k * block.shape[1], k * block.shape[1] + count, lanes(block)):
            store(out, at, None, load(block, at, None, block) * factor)


@helper(forceinline=True)
def _fill(values: Any, count: int, block: Any) -> None:
    for k in range(len(block)):
        for at in range(k * block.shape[1], k * block.shape[1] + count, lanes(block)):
            store(block, at, None, splat(block, item(values, k)))


@helper(forceinline=True)
def _gather_targets(order: Any, first: int, last: int, y: Any, weight: Any, out: Targets) -> None:
    for t in range(first, last):
        later = item(order, min(t + 16, len(order) - 1))
        prefetch(y, later)
        if len(weight):
            prefetch(weight, later)
        out.y[t - first] = item(y, item(order, t))
        out.weight[t - first] = item(weight, item(order, t)) if len(weight) else 1.0


@helper
def _movement(pushes: Any, count: int, gain: float, before: Any, after: Any) -> tuple[float, float]:
    """Return the curvature along a step and the descent it promised. A slope's size bounds its curvature."""
    response = descent = splat(pushes, 0)
    for k in range(len(pushes)):
        for i in range(0, count, lanes(pushes)):
            at = k * pushes.shape[1] + i
            push = load(pushes, at, count - i, pushes) * (1 / gain)
            move = load(after, at, None, after) - load(before, at, None, before)
            move = where(first_lanes(pushes, count - i), move, 0.0)
            response, descent = response + maximum(push, 0.0 - push) * move * move, descent + push * move
    return total(response), total(descent)


@helper(forceinline=True)
def _automatic_gain(rule: Rule, clock: Any, heat: float, count: int, crowd: float) -> float:
    # Under a strong penalty the best rate is 1 / (alpha * t), however flat the loss is.
    held = (clock[L2] + clock[STIFFEST]) * crowd
    ceiling = clock[CEILING] or held / (clock[ROWS] * rule.mean_weight * max(rule.l2, LEAST_RIDGE))
    if not clock[RESPONSE]:
        return min(rule.eta, ceiling)
    # A small batch mostly moves its own rows, which does no harm; a large one moves all, and would overshoot.
    distance = _SURE_DISTANCE + (_DISTANCE - _SURE_DISTANCE) * min(1.0, 64 / count)
    distance /= math.sqrt(1 + clock[AGE] / _PATIENCE)
    gain = distance * clock[DESCENT] / clock[RESPONSE] * min(1.0, 2 * clock[PROBED_ROWS] / count)
    # At the ceiling an epoch's rows must count alike, so that their noise cancels. Where the penalty
    # outweighs a row's squared norm, as on wide text, that matters more than slowing down at the end.
    is_flat = clock[RESPONSE] * (clock[L2] + clock[STIFFEST]) < clock[DESCENT] * rule.l2 * rule.n_features
    level = clock[MEAN_HEAT]
    if is_flat and clock[CEILING]:
        level = max(level, min(0.075 * crowd, 0.5))  # averaging more threads removes more noise
    return ceiling if gain * level > ceiling else min(gain * heat, ceiling)


@helper(forceinline=True)
def _step_intercepts(rule: Rule, clock: Any, heat: float, slopes: Any, count: int, mass: float) -> bool:
    """Take an AdaGrad step on the intercepts and age the clock. Return whether to probe this batch."""
    error = noise = 0.0
    for k in range(len(slopes)):
        gradient, sizes, squares = _slope_sums(slopes, k, count)
        error, noise, at = error + sizes, noise + squares, FIELDS + len(slopes) + k
        # The second term keeps a gradient that is mere rounding from making a whole step.
        clock[at] += float(gradient) ** 2 + (0.01 * sizes) ** 2
        if rule.fit_intercept and clock[at] > 0:
            clock[FIELDS + k] -= _INTERCEPT_STEP * heat * gradient / math.sqrt(clock[at])
    unusual = noise > 6 * clock[NOISE] or count > 2 * clock[PROBED_ROWS] or count >= _LARGE_BATCH
    clock[AGE] += min(1.0, 8 * error / mass)
    clock[NOISE] += (noise - clock[NOISE]) / min(clock[STEPS] + 1, 256)
    return unusual or clock[STEPS] < _PROBE_EVERY or int(clock[STEPS]) % _PROBE_EVERY == 0


@helper(forceinline=True)
def _record_probe(clock: Any, response: float, descent: float, gain: float, count: int) -> float:
    """Update the estimate of distance per gain. Return the share of the step that may stand."""
    if not (response > 0 and descent > 0):
        return 1.0
    memory = 0.5 if clock[STEPS] < _PROBE_EVERY or count >= _LARGE_BATCH else 0.9
    clock[RESPONSE] = memory * clock[RESPONSE] + response / gain / gain
    clock[DESCENT] = memory * clock[DESCENT] + descent / gain
    clock[PROBED_ROWS] += (count - clock[PROBED_ROWS]) * (0.5 if clock[PROBED_ROWS] else 1.0)
    return min(1.0, _MAX_DISTANCE * descent / response)


@kernel
def descend(
    part: int, n_parts: int, bounds: Any, order: Any, size: int, crowd: float, divisor: float, heat: float,
    cooling: float, X: Any, family: Any, y: Any, weight: Any, scratch: Scratch, tables: Any, clocks: Any,
    averages: Any, rule: Rule,
) -> None:  # fmt: skip
    """Step through order[bounds[part]:bounds[part + 1]] in batches of `size`, on this part's own state.

    The states of `crowd` such parts will be averaged. If they share one batch, `divisor` is their mean row
    count, else zero. The rate is multiplied by `heat`, less `cooling` for each row passed.
    """
    table, clock, rows, end = tables[part], clocks[part], scratch.rows[part], bounds[part + 1]
    slopes, before, after = scratch.blocks[part, 0], scratch.blocks[part, 1], scratch.blocks[part, 2]
    batch, bias = Targets(scratch.labels[part], scratch.weights[part], scratch.weights[:0]), clock[FIELDS:]
    for first in range(bounds[part], end, size):
        last = min(first + size, end)
        count = last - first
        _gather_targets(order, first, last, y, weight, batch)
        _fill(bias, count, slopes)
        add_batch_scores(X, order, first, last, False, table, clock[L1], clock[L2], rows, slopes)
        if rule.automatic:
            _scale(1.0, count, slopes, before)
        clock[LOSS] += crowd * derivatives(family, batch, 0, count, slopes, after)
        n_rows, now, probes = divisor or float(count), heat - cooling * (first - bounds[part]), False
        clock[ROWS] += crowd * n_rows

        if rule.automatic:
            _fill(bias, count, after)  # a probe must not see the intercepts' step
            gain, mass = _automatic_gain(rule, clock, now, count, crowd), n_rows * rule.mean_weight
            probes = _step_intercepts(rule, clock, now, slopes, count, mass)
            more_l1, more_l2 = gain * mass * rule.l1, gain * mass * rule.l2
        else:
            eta = now * (rule.eta / (rule.offset + clock[STEPS]) ** rule.power if rule.power else rule.eta)
            if rule.fit_intercept:
                for k in range(len(slopes)):
                    bias[k] -= eta / n_rows * _slope_sums(slopes, k, count)[0]
            pace = eta * clock[L2] / max(1 - eta * rule.l2, LEAST_SHRINK)
            gain, more_l1, more_l2 = pace / n_rows, pace * rule.l1, pace * min(rule.l2, 1 / eta)

        _scale(-gain, count, slopes, slopes)
        add_batch(X, order, first, last, slopes, rows, table)
        kept = 1.0
        if probes:
            add_batch_scores(X, order, first, last, True, table, clock[L1], clock[L2], rows, after)
            response, descent = _movement(slopes, count, gain, before, after)
            kept = _record_probe(clock, response, descent, gain, count)
            if kept < 1:
                _scale(kept - 1, count, slopes, slopes)
                add_batch(X, order, first, last, slopes, rows, table)
        clock[L1] += kept * more_l1
        clock[L2] += kept * more_l2
        clock[STEPS] += 1

        if clock[ROWS] + 0.5 >= rule.average_from:
            clock[PENDING] += 1
            if clock[PENDING] >= rule.average_every:
                add_weights(X, table, clock[L1], clock[L2], clock[PENDING], averages[part])
                for k in range(len(slopes)):
                    averages[part, -1, k] += clock[PENDING] * bias[k]
                clock[AVERAGED], clock[PENDING] = clock[AVERAGED] + clock[PENDING], 0.0


@kernel
def survey(
    part: int, n_parts: int, bounds: Any, order: Any, X: Any, family: Any, y: Any, weight: Any,
    scratch: Scratch, table: Any, clock: Any, sums: Any,
) -> None:  # fmt: skip
    """Add to sums[part] the intercepts' gradients, their curvatures and the loss, over a share of `order`."""
    slopes, spare, rows = scratch.blocks[part, 0], scratch.blocks[part, 1], scratch.rows[part]
    batch = Targets(scratch.labels[part], scratch.weights[part], scratch.weights[:0])
    n_outputs, size = slopes.shape
    for first in range(bounds[part], bounds[part + 1], size):
        last = min(first + size, bounds[part + 1])
        _gather_targets(order, first, last, y, weight, batch)
        _fill(clock[FIELDS:], last - first, slopes)
        add_batch_scores(X, order, first, last, False, table, clock[L1], clock[L2], rows, slopes)
        sums[part, 2 * n_outputs] += derivatives(family, batch, 0, last - first, slopes, spare)
        for k in range(n_outputs):
            for i in range(last - first):
                slope = slopes[k, i]
                sums[part, k] += slope
                sums[part, n_outputs + k] += abs(slope) * (1 - abs(slope) / batch.weight[i]) if slope else 0.0
