"""Minibatch steps on a table of coefficients (see sgd_tables.py), at the user's rate or an automatic one.

A step adds -rate * X_batch.T @ slopes to the table, where a slope is the derivative of a row's loss in its score.

The automatic rate is set by probes. Now and then a batch is scored again after its own step. With m_i the move of
row i's score per unit of rate, and s_i its slope,

    curvature = sum |s_i| m_i^2,    descent = -sum s_i m_i,

so curvature / descent is a weighted mean of the moves. (|s_i| bounds the second derivative of the logistic loss.)
The rate is whatever makes that mean equal a target distance, which falls with time. The intercepts have their own
AdaGrad rate (Duchi et al. 2011).
"""

import math
from typing import NamedTuple

import numpy as np

from .families import Logit, Softmax, Targets, derivatives
from .jit import helper, kernel
from .sgd_tables import DenseRows, SparseRows, add_batch, add_batch_scores, add_coef
from .simd import first_lanes, item, lanes, load, maximum, prefetch, splat, store, total, where

# The counters are one float64 array. Saved models hold it, so these positions are fixed.
L1 = 0  # the penalties, totalled over all steps
L2 = 1
STEPS = 2
ROWS = 3
LOSS = 4  # weighted, since it was last cleared
AVERAGED = 5  # steps in the sum of iterates
PENDING = 6  # steps still to enter it
EFFECTIVE_STEPS = 7  # steps, each discounted if its batch was already well predicted
CURVATURE = 8  # decaying sums over the probes
DESCENT = 9
PROBED_ROWS = 10  # the running size of the probed batches
SQUARED_SLOPES = 11  # the running mean of a batch's sum of them
LARGEST_SCALE = 12
MAX_RATE = 13  # in this epoch; if zero, it is worked out at each step
MEAN_RATE_FACTOR = 14  # of this epoch
# From here come four runs of n_outputs numbers: the intercepts, their summed squared gradients,
# then decaying sums of their gradients and of the squares of those.
INTERCEPTS = 16
INTERCEPT_RUNS = 4

MIN_SHRINKAGE = 1e-17  # stands for zero, where one step's L2 penalty would erase the coefficients
MIN_L2 = 1e-12  # with no L2 penalty the cap on the rate is finite but never met

# The rest were chosen on text, raw tables, images and rare classes.
_DISTANCE = 5.0  # in logits: how far an early step moves the scores of its own batch
_SAFE_DISTANCE = 1.9  # a full gradient step of less than 2 descends
_MAX_DISTANCE = 8.0  # a probed step that goes further is cut back
_SMALL_BATCH = 64  # above this many rows the distance tends to the safe one
_DECAY_STEPS = 1024.0  # after these, the distance falls with the square root of time
_FULL_STEP_ERROR = 0.125  # a batch whose mean |slope| is smaller counts as part of a step
_FLAT_FACTOR_PER_REPLICA = 0.075  # averaging more replicas removes more noise, so they need not slow down
_MAX_FLAT_FACTOR = 0.5
_PROBE_EVERY = 16
_LARGE_BATCH = 1024  # steps this large are few, so each is probed
_SURPRISE = 6  # a batch is probed if its squared slopes are this many times the usual
_SLOPE_MEMORY = 256  # steps in that running mean
_PROBE_DECAY = 0.9
_EARLY_PROBE_DECAY = 0.5
_INTERCEPT_RATE = 0.5
_ROUNDING_SHARE = 0.01  # of a batch's summed |slopes|: a gradient far below it makes no whole AdaGrad step
_TREND_DECAY = 0.97
_TREND_CHI_SQUARE = 6.0  # noise alone gives (sum of gradients)^2 / (sum of their squares) about 1
_LABELS_AHEAD = 16  # rows by which labels and weights are prefetched


class Rule(NamedTuple):
    """How steps are taken. The user's rate is eta / (offset + steps) ** power."""

    automatic: bool
    eta: float  # if automatic, the rate before the first probe
    offset: float
    power: float
    l1: float
    l2: float
    mean_weight: float  # of a row, in the sum that the penalty is weighed against
    n_features: int
    fit_intercept: bool
    average_from: float  # the row count at which iterates start to be averaged
    average_every: float  # steps between sweeps of the table into their sum


class Visit(NamedTuple):
    """The rows of one call: each part takes order[bounds[part]:bounds[part + 1]]."""

    bounds: np.ndarray
    order: np.ndarray
    y: np.ndarray
    weight: np.ndarray  # empty for ones


class Round(NamedTuple):
    """The steps between two averagings of the replicas."""

    batch_rows: int
    n_replicas: float  # how many will be averaged
    shared_rows: float  # if they divide one batch, their mean row count; else zero
    rate_factor: float  # multiplies the rate at the first row
    factor_decay: float  # what it loses with each row


class Replicas(NamedTuple):
    """Each part's own copy of the state. The first axis of each array is the part."""

    tables: np.ndarray
    counters: np.ndarray
    averages: np.ndarray


class Scratch(NamedTuple):
    """Working memory. The first axis of each array is the part."""

    blocks: np.ndarray  # three of shape (n_outputs, padded batch size)
    labels: np.ndarray
    weights: np.ndarray
    rows: np.ndarray  # for the methods of DenseRows or SparseRows


@helper(forceinline=True)
def _slope_sums(slopes: np.ndarray, k: int, count: int) -> tuple[float, float, float]:
    """Return the sum of one output's slopes, of their absolute values and of their squares."""
    sums = sizes = squares = splat(slopes, 0)
    for i in range(0, count, lanes(slopes)):
        slope = load(slopes, k * slopes.shape[1] + i, count - i, slopes)
        sums += slope
        sizes += maximum(slope, 0.0 - slope)
        squares += slope * slope
    return total(sums), total(sizes), total(squares)


@helper(forceinline=True)
def _multiply(factor: float, count: int, block: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(block)):
        for at in range(k * block.shape[1], k * block.shape[1] + count, lanes(block)):
            store(out, at, None, load(block, at, None, block) * factor)


@helper(forceinline=True)
def _fill(values: np.ndarray, count: int, block: np.ndarray) -> None:
    """Set the first `count` entries of each row k of `block` to values[k]."""
    for k in range(len(block)):
        for at in range(k * block.shape[1], k * block.shape[1] + count, lanes(block)):
            store(block, at, None, splat(block, item(values, k)))


@helper(forceinline=True)
def _gather_targets(visit: Visit, first: int, last: int, out: Targets) -> None:
    order = visit.order
    for t in range(first, last):
        later = item(order, min(t + _LABELS_AHEAD, len(order) - 1))
        prefetch(visit.y, later)
        if len(visit.weight):
            prefetch(visit.weight, later)
        out.y[t - first] = item(visit.y, item(order, t))
        out.weight[t - first] = item(visit.weight, item(order, t)) if len(visit.weight) else 1.0


@helper
def _probe_sums(
    steps: np.ndarray, count: int, rate: float, before: np.ndarray, after: np.ndarray
) -> tuple[float, float]:
    """Return sum |slope| * move^2 and -sum slope * move, where steps = -rate * slopes and move = after - before."""
    curvature = descent = splat(steps, 0)
    for k in range(len(steps)):
        for i in range(0, count, lanes(steps)):
            at = k * steps.shape[1] + i
            residual = load(steps, at, count - i, steps) * (1 / rate)
            move = load(after, at, None, after) - load(before, at, None, before)
            move = where(first_lanes(steps, count - i), move, 0.0)
            curvature += maximum(residual, 0.0 - residual) * move * move
            descent += residual * move
    return total(curvature), total(descent)


@helper(forceinline=True)
def _automatic_rate(rule: Rule, counters: np.ndarray, factor: float, count: int, n_replicas: float) -> float:
    """Return the rate for a batch of `count` rows. `factor` is the schedule's multiplier."""
    # Under a strong penalty the best rate is 1 / (alpha * t), however flat the loss is. That is the cap.
    denominator = counters[L2] + counters[LARGEST_SCALE]
    cap = counters[MAX_RATE] or denominator * n_replicas / (counters[ROWS] * rule.mean_weight * max(rule.l2, MIN_L2))
    if not counters[CURVATURE]:
        return min(rule.eta, cap)
    # A small batch mostly moves its own rows, which does no harm; a large one moves all, and would overshoot.
    distance = _SAFE_DISTANCE + (_DISTANCE - _SAFE_DISTANCE) * min(1.0, _SMALL_BATCH / count)
    distance /= math.sqrt(1 + counters[EFFECTIVE_STEPS] / _DECAY_STEPS)
    rate = distance * counters[DESCENT] / counters[CURVATURE] * min(1.0, 2 * counters[PROBED_ROWS] / count)
    # At the cap an epoch's rows must count alike, so that their noise cancels. Where the penalty
    # outweighs a row's squared norm, as on wide text, that matters more than slowing down at the end.
    is_flat = counters[CURVATURE] * denominator < counters[DESCENT] * rule.l2 * rule.n_features
    mean_factor = counters[MEAN_RATE_FACTOR]
    if is_flat and counters[MAX_RATE]:
        mean_factor = max(mean_factor, min(_FLAT_FACTOR_PER_REPLICA * n_replicas, _MAX_FLAT_FACTOR))
    return cap if rate * mean_factor > cap else min(rate * factor, cap)


@helper(forceinline=True)
def _step_intercept(counters: np.ndarray, k: int, n_outputs: int, gradient: float, size: float, factor: float) -> None:
    """Take an AdaGrad step on intercept k. `size` is the batch's sum of |slopes|.

    A stream whose first rows lack a class starts with that intercept far too low, and AdaGrad would take thousands
    of steps to mend it. So steps towards zero are lengthened while the gradients keep one sign.
    """
    intercept = INTERCEPTS + k
    squares = intercept + n_outputs
    trend = squares + n_outputs
    trend_squares = trend + n_outputs
    square = gradient**2 + (_ROUNDING_SHARE * size) ** 2
    counters[squares] += square
    counters[trend] = _TREND_DECAY * counters[trend] + gradient
    counters[trend_squares] = _TREND_DECAY * counters[trend_squares] + square
    if counters[squares] > 0:
        step = _INTERCEPT_RATE * factor * gradient / math.sqrt(counters[squares])
        chance = _TREND_CHI_SQUARE * counters[trend_squares]
        if counters[trend] ** 2 > chance > 0 and counters[trend] * counters[intercept] > 0:
            step *= counters[trend] ** 2 / chance
        counters[intercept] -= step


@helper(forceinline=True)
def _record_batch(counters: np.ndarray, mean_error: float, squared_slopes: float, count: int) -> bool:
    """Add a batch to the running counts. Return whether to probe its step."""
    is_surprising = squared_slopes > _SURPRISE * counters[SQUARED_SLOPES]
    is_large = count > 2 * counters[PROBED_ROWS] or count >= _LARGE_BATCH
    is_due = counters[STEPS] < _PROBE_EVERY or int(counters[STEPS]) % _PROBE_EVERY == 0
    counters[EFFECTIVE_STEPS] += min(1.0, mean_error / _FULL_STEP_ERROR)
    counters[SQUARED_SLOPES] += (squared_slopes - counters[SQUARED_SLOPES]) / min(counters[STEPS] + 1, _SLOPE_MEMORY)
    return is_surprising or is_large or is_due


@helper(forceinline=True)
def _record_probe(counters: np.ndarray, curvature: float, descent: float, rate: float, count: int) -> float:
    """Add a probe to the decaying sums. Return the share of its step that may stand."""
    if not (curvature > 0 and descent > 0):
        return 1.0
    decay = _EARLY_PROBE_DECAY if counters[STEPS] < _PROBE_EVERY or count >= _LARGE_BATCH else _PROBE_DECAY
    counters[CURVATURE] = decay * counters[CURVATURE] + curvature / rate / rate
    counters[DESCENT] = decay * counters[DESCENT] + descent / rate
    counters[PROBED_ROWS] += (count - counters[PROBED_ROWS]) * (0.5 if counters[PROBED_ROWS] else 1.0)
    return min(1.0, _MAX_DISTANCE * descent / curvature)


@kernel
def take_steps(
    part: int,
    n_parts: int,
    X: DenseRows | SparseRows,
    family: Logit | Softmax,
    visit: Visit,
    this_round: Round,
    rule: Rule,
    replicas: Replicas,
    scratch: Scratch,
) -> None:
    """Step through this part's rows, batch by batch, on this part's replica."""
    table = replicas.tables[part]
    counters = replicas.counters[part]
    intercepts = counters[INTERCEPTS:]
    slopes = scratch.blocks[part, 0]  # holds the batch's scores, then its slopes, then its steps
    before = scratch.blocks[part, 1]
    after = scratch.blocks[part, 2]
    rows = scratch.rows[part]
    batch = Targets(scratch.labels[part], scratch.weights[part], scratch.weights[:0])
    n_outputs = len(slopes)
    order = visit.order
    begin = visit.bounds[part]
    end = visit.bounds[part + 1]

    for first in range(begin, end, this_round.batch_rows):
        last = min(first + this_round.batch_rows, end)
        count = last - first
        _gather_targets(visit, first, last, batch)
        _fill(intercepts, count, slopes)
        add_batch_scores(X, order, first, last, False, table, counters[L1], counters[L2], rows, slopes)
        if rule.automatic:
            _multiply(1.0, count, slopes, before)
        counters[LOSS] += this_round.n_replicas * derivatives(family, batch, 0, count, slopes, after)
        n_rows = this_round.shared_rows or float(count)
        counters[ROWS] += this_round.n_replicas * n_rows
        factor = this_round.rate_factor - this_round.factor_decay * (first - begin)

        if rule.automatic:
            _fill(intercepts, count, after)  # a probe must not see the intercepts' step
            rate = _automatic_rate(rule, counters, factor, count, this_round.n_replicas)
            error = squared_slopes = 0.0
            for k in range(n_outputs):
                gradient, size, squares = _slope_sums(slopes, k, count)
                error += size
                squared_slopes += squares
                if rule.fit_intercept:
                    _step_intercept(counters, k, n_outputs, np.float64(gradient), size, factor)
            mass = n_rows * rule.mean_weight
            is_probed = _record_batch(counters, error / mass, squared_slopes, count)
            more_l1 = rate * mass * rule.l1
            more_l2 = rate * mass * rule.l2
        else:
            eta = factor * (rule.eta / (rule.offset + counters[STEPS]) ** rule.power if rule.power else rule.eta)
            if rule.fit_intercept:
                for k in range(n_outputs):
                    intercepts[k] -= eta / n_rows * _slope_sums(slopes, k, count)[0]
            # With w = z / L2, the step w <- (1 - eta * l2) * w - eta * gradient divides L2 by (1 - eta * l2).
            table_eta = eta * counters[L2] / max(1 - eta * rule.l2, MIN_SHRINKAGE)
            rate = table_eta / n_rows
            is_probed = False
            more_l1 = table_eta * rule.l1
            more_l2 = table_eta * min(rule.l2, 1 / eta)

        _multiply(-rate, count, slopes, slopes)
        add_batch(X, order, first, last, slopes, rows, table)
        kept = 1.0
        if is_probed:
            add_batch_scores(X, order, first, last, True, table, counters[L1], counters[L2], rows, after)
            curvature, descent = _probe_sums(slopes, count, rate, before, after)
            kept = _record_probe(counters, curvature, descent, rate, count)
            if kept < 1:
                _multiply(kept - 1, count, slopes, slopes)
                add_batch(X, order, first, last, slopes, rows, table)
        counters[L1] += kept * more_l1
        counters[L2] += kept * more_l2
        counters[STEPS] += 1

        if counters[ROWS] + 0.5 >= rule.average_from:
            counters[PENDING] += 1
            if counters[PENDING] >= rule.average_every:
                add_coef(X, table, counters[L1], counters[L2], counters[PENDING], replicas.averages[part])
                for k in range(n_outputs):
                    replicas.averages[part, -1, k] += counters[PENDING] * intercepts[k]
                counters[AVERAGED] += counters[PENDING]
                counters[PENDING] = 0.0


@kernel
def add_loss_sums(
    part: int,
    n_parts: int,
    X: DenseRows | SparseRows,
    family: Logit | Softmax,
    visit: Visit,
    table: np.ndarray,
    counters: np.ndarray,
    scratch: Scratch,
    sums: np.ndarray,
) -> None:
    """Add to sums[part] the intercepts' gradients, their curvatures and the loss, over this part's rows."""
    slopes = scratch.blocks[part, 0]
    unused = scratch.blocks[part, 1]
    rows = scratch.rows[part]
    batch = Targets(scratch.labels[part], scratch.weights[part], scratch.weights[:0])
    n_outputs, batch_rows = slopes.shape
    end = visit.bounds[part + 1]
    for first in range(visit.bounds[part], end, batch_rows):
        last = min(first + batch_rows, end)
        _gather_targets(visit, first, last, batch)
        _fill(counters[INTERCEPTS:], last - first, slopes)
        add_batch_scores(X, visit.order, first, last, False, table, counters[L1], counters[L2], rows, slopes)
        sums[part, 2 * n_outputs] += derivatives(family, batch, 0, last - first, slopes, unused)
        for k in range(n_outputs):
            for i in range(last - first):
                slope = slopes[k, i]
                sums[part, k] += slope
                sums[part, n_outputs + k] += abs(slope) * (1 - abs(slope) / batch.weight[i]) if slope else 0.0
