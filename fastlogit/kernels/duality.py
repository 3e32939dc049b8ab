"""The duality gap of the logit and softmax losses, in float64 on all rows. solvers/finish.py has the theory.

A row's dual variable is a distribution q over the classes. It is given as the slopes q - onehot(y), shaped
(rows, outputs), of which only the rival classes' are read: they are clipped at zero and scaled by a factor for the
row's class, and the row's own class takes the rest.
"""

from typing import NamedTuple

import numpy as np

from .families import Targets, row_weights
from .jit import helper, kernel
from .layouts import Layout, add_gradient
from .passes import Scores, Split, Sums, add_row_sums, block_scores, clear
from .simd import absolute, exp, item, lanes, load, log1p, maximum, splat, store, total, where

LOSS, DIVERGENCE, N_SHIFTED = range(3)  # the scalars after the intercepts' sums
_TINY = 1e-300


class DualPoint(NamedTuple):
    slopes: np.ndarray  # (rows, outputs)
    class_factors: np.ndarray
    shift_limit: float  # rows whose dual and primal probabilities differ by more are counted


@helper(forceinline=True)
def _rival_share(slopes: np.ndarray, i: int, k: int, label: int) -> float:
    """Return the probability that row i's dual variable gives to the class k, or zero for its own class."""
    if k == label:
        return 0.0
    if slopes.shape[1] > 1:
        return max(float(item(slopes, i * slopes.shape[1] + k)), 0.0)
    return max(float(item(slopes, i)) * (1 - 2 * label), 0.0)


@kernel
def add_flows(targets: Targets, slopes: np.ndarray, flows: np.ndarray) -> None:
    """Add to flows[y, k] the weighted probability that the rows of class y give to the rival class k."""
    n_classes = len(flows)
    for i in range(len(slopes)):
        label = item(targets.y, i)
        weight = item(targets.weight, i) if len(targets.weight) else 1.0
        row = flows[label]
        for k in range(n_classes):
            row[k] += weight * _rival_share(slopes, i, k, label)


@helper(forceinline=True)
def _divergence(q: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return q log(q / p) - q + p in each lane. Where q < p, it is the close upper bound (q - p)^2 / (q + p)."""
    excess = q - p
    above = q * log1p(maximum(0.0, excess) / (p + _TINY)) - excess
    return where(excess > 0.0, above, excess * excess / (q + p + _TINY))


@helper
def _gather_rivals(targets: Targets, dual: DualPoint, start: int, stop: int, rivals: np.ndarray) -> None:
    """Set `rivals`, shaped (classes, block rows), to the scaled rival probabilities of some rows."""
    for i in range(start, stop):
        label = item(targets.y, i)
        factor = item(dual.class_factors, label)
        for k in range(len(rivals)):
            rivals[k, np.uint64(i - start)] = factor * _rival_share(dual.slopes, i, k, label)


@helper
def _compare(
    targets: Targets, limit: float, start: int, stop: int, rivals: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> None:
    """Add the rows' loss, divergence and count to `out`. Replace `scores`, one for each class, by the dual slopes."""
    stride = scores.shape[1]
    losses = divergences = n_shifted = splat(scores, 0)
    for i in range(start, stop, lanes(scores)):
        at = i - start
        weight = row_weights(targets, i, stop - i, scores)
        label = load(targets.y, i, stop - i, scores)
        top = own_score = load(scores, at, None, scores)
        dual_miss = splat(scores, 0)
        for k in range(len(scores)):
            score = load(scores, k * stride + at, None, scores)
            top = maximum(top, score)
            own_score = where(label == k, score, own_score)
            dual_miss += load(rivals, k * stride + at, None, scores)
        rival_powers = own_power = splat(scores, 0)
        for k in range(len(scores)):
            power = exp(load(scores, k * stride + at, None, scores) - top)
            store(scores, k * stride + at, None, power)
            rival_powers += where(label == k, 0.0, power)
            own_power = where(label == k, power, own_power)
        normaliser = 1.0 / (rival_powers + own_power)
        shrink = 1.0 / maximum(1.0, dual_miss)  # the rivals can take at most all the probability
        dual_miss = dual_miss * shrink
        divergence = shift = splat(scores, 0)
        for k in range(len(scores)):
            p = load(scores, k * stride + at, None, scores) * normaliser
            rival = load(rivals, k * stride + at, None, scores) * shrink
            q = where(label == k, maximum(0.0, 1.0 - dual_miss), rival)
            divergence += _divergence(q, p)
            shift = maximum(shift, absolute(q - p))
            store(scores, k * stride + at, None, weight * where(label == k, 0.0 - dual_miss, rival))
        loss = log1p(rival_powers + (own_power - 1.0)) + (top - own_score)
        losses += where(weight > 0.0, weight * loss, 0.0)
        divergences += where(weight > 0.0, weight * divergence, 0.0)
        n_shifted += where(weight > 0.0, where(shift > limit, 1.0, 0.0), 0.0)
    out[LOSS] += total(losses)
    out[DIVERGENCE] += total(divergences)
    out[N_SHIFTED] += total(n_shifted)


@kernel
def duality_pass(
    part: int, n_parts: int, split: Split, sums: Sums, X: Layout, targets: Targets, terms: Scores, dual: DualPoint,
    scratch: np.ndarray,
) -> None:  # fmt: skip
    """Add up [X, 1].T @ (weight * dual slopes), the loss, and the divergence of the dual from the primal.

    `scratch` is (parts, 2, classes, block rows). A binary model is a softmax whose first score is zero.
    """
    class_scores = scratch[part, 0]
    rivals = scratch[part, 1]
    n_outputs = len(terms.bias)
    n_zero = len(class_scores) - n_outputs
    scores = class_scores[n_zero:]
    row = split.rows[part]
    last = split.bounds[part + 1]
    if split.bounds[0] == 0:
        clear(sums.features[part])
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        clear(class_scores[:n_zero])
        block_scores(X, start, stop, terms, row, scores)
        _gather_rivals(targets, dual, start, stop, rivals)
        _compare(targets, dual.shift_limit, start, stop, rivals, class_scores, sums.scalars[part, n_outputs:])
        add_row_sums(scores, stop - start, sums.scalars[part])
        add_gradient(X, start, stop, scores, row, sums.features[part])
