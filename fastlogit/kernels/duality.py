"""The rows' terms of the duality gap of the logit and softmax losses, in float64. gaps.py has the theory.

A row's dual variable is a distribution q over the classes. It is given as the slopes q - onehot(y), of which only the
rival classes' are read: they are clipped at zero and scaled by a factor for the row's class, and the row's own class
takes the rest. One pass serves a batch of models, whose outputs follow one another.
"""

from typing import Any, NamedTuple

import numpy as np

from .families import Batch, Targets, row_weights, sigmoids, targets_of
from .floats import TINY
from .jit import helper, kernel
from .layouts import Layout, add_gradient
from .passes import Scores, Split, Sums, add_row_sums, block_scores, start_sums
from .simd import absolute, exp, item, lanes, load, log1p, maximum, splat, store, total, where

# The totals of each model: its loss, the sum of weight * KL(dual probabilities, primal probabilities), and the count of
# rows whose two probabilities differ by more than a limit.
N_TOTALS = 3
LOSS, DIVERGENCE, N_SHIFTED = range(N_TOTALS)


class DualPoint(NamedTuple):
    slopes: np.ndarray  # (models * outputs, rows), in either memory order
    class_factors: np.ndarray  # (models, classes)


class Primal(NamedTuple):
    """Coefficients to compare a dual point with."""

    coef: np.ndarray  # (n_features + 1, models * outputs)
    shift_limit: float


class Comparison(NamedTuple):
    """The primal point that a pass compares the dual point with, and where the results go."""

    terms: Scores
    shift_limit: float  # rows whose dual and primal probabilities differ by more are counted
    totals: np.ndarray  # (parts, models, N_TOTALS); the last axis is empty if there is nothing to compare


@helper(fastmath={"contract", "reassoc", "nnan", "nsz"})
def _add_flows(targets: Targets, slopes: np.ndarray, flows: np.ndarray) -> None:
    """Add to flows[y, k] the weighted probability that the rows of class y give to the rival class k."""
    y, weights, _ = targets
    if len(slopes) == 1:
        from_negatives = from_positives = 0.0
        for i in range(len(y)):
            slope = slopes[0, i] * (weights[i] if len(weights) else 1.0)
            from_negatives += 0.0 if y[i] else max(slope, 0.0)
            from_positives += max(-slope, 0.0) if y[i] else 0.0
        flows[0, 1] += from_negatives
        flows[1, 0] += from_positives
        return
    for i in range(len(y)):
        row = flows[y[i]]
        weight = weights[i] if len(weights) else 1.0
        for k in range(len(slopes)):
            row[k] += weight * max(slopes[k, i], 0.0)


@helper
def _equilibrium(flows: np.ndarray, factors: np.ndarray) -> None:
    """Solve sum_y t[y] flows[y, k] = t[k] sum_l flows[k, l] for the `factors` t, keeping the total flow.

    That is a Markov chain's steady state, found without subtraction (Grassmann, Taksar and Heyman 1985). The
    diagonal holds each class's outflow. If some class has none, the factors stay, and the imbalance shows in the gap.
    """
    n_classes = len(flows)
    for k in range(n_classes):
        flows[k, k] = 0.0
        outflow = 0.0
        for other in range(n_classes):
            outflow += flows[k, other]
        flows[k, k] = outflow
    for last in range(n_classes - 1, 0, -1):
        outflow = 0.0
        for k in range(last):
            outflow += flows[last, k]
        if not outflow > 0:
            return
        for y in range(last):
            flows[y, last] /= outflow
            kept = flows[y, y]
            for k in range(last):
                flows[y, k] += flows[y, last] * flows[last, k]
            flows[y, y] = kept
    before = after = flows[0, 0]
    for k in range(1, n_classes):
        factors[k] = 0.0
        for y in range(k):
            factors[k] += factors[y] * flows[y, k]
        before += flows[k, k]
        after += factors[k] * flows[k, k]
    for k in range(n_classes):
        factors[k] *= before / after if after > 0 else 1.0


@kernel
def balance(part: int, n_parts: int, batch: Batch, dual: DualPoint, flows: np.ndarray) -> None:
    """Turn the class factors, which are ones, into those that make each model's slopes sum to zero.

    `flows` is scratch, zeros of shape (models, classes, classes).
    """
    slopes, factors = dual
    n_outputs = len(slopes) // len(factors)
    for model in range(part, len(factors), n_parts):
        _add_flows(targets_of(batch, model), slopes[model * n_outputs : (model + 1) * n_outputs], flows[model])
        _equilibrium(flows[model], factors[model])


@helper
def _gather(slopes: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for k in range(len(slopes)):
        for i in range(stop - start):
            out[k, i] = slopes[k, np.uint64(start + i)]


@helper(forceinline=True)
def _divergence(q: Any, p: Any, surprise: Any) -> Any:
    """Bound q log(q / p) - q + p from above, closely where q is near p. `surprise` is at least -log(p)."""
    near = (q - p) * (q - p) / (p + where(q < p, q, p) + TINY)
    far = q * surprise + p
    return where(far < near, far, near)


@helper(forceinline=True)
def _add_weighted(weight: Any, value: Any, sums: Any) -> Any:
    return sums + where(weight > 0.0, weight * value, 0.0)


@helper
def _binary_block(
    targets: Targets, factors: np.ndarray, limit: float, start: int, stop: int, slopes: Any, scores: Any, out: Any
) -> None:
    """Replace `scores` by the weighted feasible slopes. Unless `out` is empty, add the rows' totals to it."""
    losses = divergences = n_shifted = zero = splat(scores, 0)
    for i in range(start, stop, lanes(scores)):
        weight = row_weights(targets, i, stop - i, scores)
        is_positive = load(targets.y, i, stop - i, scores) > 0.0
        sign = where(is_positive, 1.0, -1.0)
        dual_miss = maximum(0.0 - sign * load(slopes, i - start, None, scores), 0.0)
        dual_miss *= where(is_positive, item(factors, 1), item(factors, 0))
        dual_miss = where(dual_miss > 1.0, 1.0, dual_miss)
        if len(out):
            margin = sign * load(scores, i - start, None, scores)
            miss, hit, small = sigmoids(margin)
            loss = log1p(small) + maximum(0.0, 0.0 - margin)
            divergence = _divergence(dual_miss, miss, loss + margin) + _divergence(1.0 - dual_miss, hit, loss)
            losses = _add_weighted(weight, loss, losses)
            divergences = _add_weighted(weight, divergence, divergences)
            n_shifted += where(weight > 0.0, where(absolute(dual_miss - miss) > limit, 1.0, 0.0), 0.0)
        store(scores, i - start, None, _add_weighted(weight, 0.0 - sign * dual_miss, zero))
    if len(out):
        out[LOSS] += total(losses)
        out[DIVERGENCE] += total(divergences)
        out[N_SHIFTED] += total(n_shifted)


@helper
def _softmax_block(
    targets: Targets, factors: np.ndarray, limit: float, start: int, stop: int, slopes: Any, scores: Any, out: Any
) -> None:
    """Do the same for several classes."""
    stride = scores.shape[1]
    losses = divergences = n_shifted = zero = splat(scores, 0)
    for i in range(start, stop, lanes(scores)):
        at = i - start
        weight = row_weights(targets, i, stop - i, scores)
        label = load(targets.y, i, stop - i, scores)
        factor = miss = zero
        for k in range(len(slopes)):
            factor = where(label == k, item(factors, k), factor)
            miss += where(label == k, 0.0, maximum(load(slopes, k * stride + at, None, slopes), 0.0))
        factor = where(factor * miss > 1.0, 1.0 / miss, factor)  # the rivals can take at most all the probability
        for k in range(len(slopes)):
            rival = maximum(load(slopes, k * stride + at, None, slopes), 0.0)
            store(slopes, k * stride + at, None, factor * where(label == k, 0.0 - miss, rival))
        if len(out):
            loss, divergence, shift = _compare_classes(label, at, slopes, scores)
            losses = _add_weighted(weight, loss, losses)
            divergences = _add_weighted(weight, divergence, divergences)
            n_shifted += where(weight > 0.0, where(shift > limit, 1.0, 0.0), 0.0)
        for k in range(len(slopes)):
            store(
                scores, k * stride + at, None, _add_weighted(weight, load(slopes, k * stride + at, None, slopes), zero)
            )
    if len(out):
        out[LOSS] += total(losses)
        out[DIVERGENCE] += total(divergences)
        out[N_SHIFTED] += total(n_shifted)


@helper(forceinline=True)
def _compare_classes(label: Any, at: int, slopes: np.ndarray, scores: np.ndarray) -> tuple[Any, Any, Any]:
    """Return a vector of rows' loss, divergence and largest difference of probability. It overwrites their scores."""
    stride = scores.shape[1]
    top = bottom = own_score = load(scores, at, None, scores)
    for k in range(1, len(scores)):
        score = load(scores, k * stride + at, None, scores)
        top = maximum(top, score)
        bottom = where(score < bottom, score, bottom)
        own_score = where(label == k, score, own_score)
    rival_powers = own_power = divergence = shift = splat(scores, 0)
    for k in range(len(scores)):
        power = exp(load(scores, k * stride + at, None, scores) - top)
        store(scores, k * stride + at, None, power)
        rival_powers += where(label == k, 0.0, power)
        own_power = where(label == k, power, own_power)
    normaliser = 1.0 / (rival_powers + own_power)
    log_sum = log1p(rival_powers + (own_power - 1.0))
    for k in range(len(scores)):
        p = load(scores, k * stride + at, None, scores) * normaliser
        q = maximum(0.0, load(slopes, k * stride + at, None, scores) + where(label == k, 1.0, 0.0))
        divergence += _divergence(q, p, log_sum + (top - bottom))
        shift = maximum(shift, absolute(q - p))
    return log_sum + (top - own_score), divergence, shift


@kernel
def duality_pass(
    part: int, n_parts: int, split: Split, sums: Sums, X: Layout, batch: Batch, dual: DualPoint, primal: Comparison,
    scratch: np.ndarray,
) -> None:  # fmt: skip
    """Add up [X, 1].T @ (weight * dual slopes), and each model's loss and divergence of the dual from the primal.

    Either is left out if its array is empty. `scratch` is (parts, one model's outputs, block rows).
    """
    block = split.blocks[part]
    slopes = scratch[part]
    n_outputs = len(slopes)
    start_sums(part, split, sums)
    last = split.bounds[part + 1]
    for start in range(split.bounds[part], last, block.shape[1]):
        stop = min(start + block.shape[1], last)
        if primal.totals.size:
            block_scores(X, start, stop, primal.terms, split.rows[part], block)
        for model in range(len(dual.class_factors)):
            first = model * n_outputs
            _gather(dual.slopes[first : first + n_outputs], start, stop, slopes)
            rows = (targets_of(batch, model), dual.class_factors[model], primal.shift_limit, start, stop)
            if n_outputs == 1:
                _binary_block(*rows, slopes, block[first : first + 1], primal.totals[part, model])
            else:
                _softmax_block(*rows, slopes, block[first : first + n_outputs], primal.totals[part, model])
        if sums.features.size:
            add_row_sums(block, stop - start, sums.scalars[part])
            add_gradient(X, start, stop, block, split.rows[part], sums.features[part])
