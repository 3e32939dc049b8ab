"""The losses of one row, applied to a block of scores shaped (n_outputs, block rows).

A compiled family has two methods, which kernels call as functions; see `jit.method`:

- `derivatives` replaces the scores by the weighted slopes, stores the rows' curvature, and returns the weighted loss.
- `apply_curvature` multiplies each row's scores by that row's weighted Hessian.

A binary link supplies only `terms`. Its *margin* is the score for a positive row, and minus the score for a negative.
"""

from typing import Any, NamedTuple

import numpy as np

from .jit import helper, kernel, method
from .simd import exp, first_lanes, lanes, load, log1p, maximum, splat, store, total, where

derivatives = method("derivatives")
apply_curvature = method("apply_curvature")
terms = method("terms", forceinline=True)


class Targets(NamedTuple):
    """What each row adds to its scores and is compared with. An empty array stands for the default."""

    y: np.ndarray  # int32 class numbers
    weight: np.ndarray
    offset: np.ndarray  # (n_outputs, n_rows)


class Batch(NamedTuple):
    """The targets of several models on the same rows. If `y` or `weight` has one row, all the models share it."""

    y: np.ndarray  # (models, n_rows)
    weight: np.ndarray  # the same, or with no columns
    offset: np.ndarray  # (n_outputs, n_rows), for every model


@helper(inline="always")
def batch_of(targets: Targets) -> Batch:
    """Return the batch whose models all have these targets."""
    return Batch(targets.y[None], targets.weight[None], targets.offset)


@helper(inline="always")
def targets_of(batch: Batch, model: int) -> Targets:
    return Targets(batch.y[model % len(batch.y)], batch.weight[model % len(batch.weight)], batch.offset)


@helper(forceinline=True)
def row_weights(targets: Targets, i: int, count: int, like: np.ndarray) -> Any:
    """Return the weights of `count` rows from row i; the lanes past them are zero."""
    if len(targets.weight):
        return load(targets.weight, i, count, like)
    return where(first_lanes(like, count), 1.0, 0.0)


def binary_derivatives(
    link: Any, targets: Targets, start: int, stop: int, scores: np.ndarray, curvature: np.ndarray
) -> float:
    """Turn scores into weighted slopes, store the weighted curvature, and return the weighted loss."""
    losses = splat(scores, 0)
    for i in range(start, stop, lanes(scores)):
        weight = row_weights(targets, i, stop - i, scores)
        score = load(scores, i - start, None, scores)
        positive = load(targets.y, i, stop - i, scores) > 0.0
        loss, slope, row_curvature = terms(link, score, positive)
        # score * 0 is NaN if the score is not finite, which carries bad input into the loss even at zero weight.
        losses += where(weight > 0.0, weight * loss, 0.0) + score * 0.0
        store(scores, i - start, None, where(weight > 0.0, weight * slope, 0.0))
        store(curvature, i, stop - i, weight * row_curvature)
    return total(losses)


def binary_curvature(
    link: Any, targets: Targets, start: int, stop: int, curvature: np.ndarray, scores: np.ndarray
) -> None:
    """Multiply `scores` by the rows' weighted Hessians."""
    for i in range(start, stop, lanes(scores)):
        row_curvature = load(curvature, i, stop - i, scores)
        store(scores, i - start, None, load(scores, i - start, None, scores) * row_curvature)


@helper(forceinline=True)
def sigmoids(margin: Any) -> tuple[Any, Any, Any]:
    """Return sigmoid(-margin), sigmoid(margin) and exp(-|margin|), exact in both tails."""
    small = exp(0.0 - maximum(0.0 - margin, margin))
    large = 1.0 / (1.0 + small)
    return where(margin > 0.0, small * large, large), where(margin > 0.0, large, small * large), small


class Logit(NamedTuple):
    """The logistic link. Any binary link is `terms` plus the two shared block loops."""

    derivatives = binary_derivatives  # type: ignore[misc]
    apply_curvature = binary_curvature  # type: ignore[misc]

    def terms(self, score: Any, positive: Any) -> tuple[Any, Any, Any]:
        """Return the loss and its first two derivatives in the score, for a vector of rows."""
        margin = where(positive, score, 0.0 - score)
        p_wrong, p_right, small = sigmoids(margin)
        loss = log1p(small) + maximum(0.0, 0.0 - margin)
        slope = where(positive, 0.0 - p_wrong, p_wrong)
        return loss, slope, p_wrong * p_right


class Softmax(NamedTuple):
    """The multinomial loss. What it stores as curvature is the unweighted probabilities."""

    def derivatives(self, targets: Targets, start: int, stop: int, scores: np.ndarray, curvature: Any) -> float:
        """A row's loss is log(sum(exp(scores))) - scores[y], and its slopes are p - onehot(y)."""
        losses = splat(scores, 0)
        stride = scores.shape[1]
        for i in range(start, stop, lanes(scores)):
            at = i - start
            count = stop - i
            weight = row_weights(targets, i, count, scores)
            label = load(targets.y, i, count, scores)
            top = own_score = load(scores, at, None, scores)
            for k in range(1, len(scores)):
                score = load(scores, k * stride + at, None, scores)
                top = maximum(top, score)
                own_score = where(label == k, score, own_score)
            # Summing the other classes apart keeps the loss and slope of a confident row exact.
            others = own_power = splat(scores, 0)
            for k in range(len(scores)):
                power = exp(load(scores, k * stride + at, None, scores) - top)
                store(scores, k * stride + at, None, power)
                others = others + where(label == k, 0.0, power)
                own_power = where(label == k, power, own_power)
            losses += weight * (log1p(others + (own_power - 1.0)) + (top - own_score))
            inverse = 1.0 / (others + own_power)
            for k in range(len(scores)):
                p = load(scores, k * stride + at, None, scores) * inverse
                store(curvature, k * curvature.shape[1] + i, count, p)
                slope = where(label == k, 0.0 - others * inverse, p)
                store(scores, k * stride + at, None, weight * slope)
        return total(losses)

    def apply_curvature(self, targets: Targets, start: int, stop: int, curvature: Any, scores: np.ndarray) -> None:
        """A row's Hessian is weight * (diag(p) - p p'), so its product with v is weight * p * (v - p @ v)."""
        stride = scores.shape[1]
        n_rows = curvature.shape[1]
        for i in range(start, stop, lanes(scores)):
            at = i - start
            count = stop - i
            weight = row_weights(targets, i, count, scores)
            mean = splat(scores, 0)
            for k in range(len(scores)):
                mean += load(curvature, k * n_rows + i, count, scores) * load(scores, k * stride + at, None, scores)
            for k in range(len(scores)):
                p = load(curvature, k * n_rows + i, count, scores)
                centred = load(scores, k * stride + at, None, scores) - mean
                store(scores, k * stride + at, None, weight * p * centred)


@kernel
def block_terms(family: Any, targets: Targets, scores: np.ndarray, curvature: np.ndarray) -> float:
    """Apply `derivatives` to all of the targets' rows, whose `scores` are padded to whole vectors."""
    return derivatives(family, targets, 0, len(targets.y), scores, curvature)
