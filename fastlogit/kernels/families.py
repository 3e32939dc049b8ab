"""The losses of one row, applied to a block of scores shaped (n_outputs, block rows)."""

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
        weight, score = row_weights(targets, i, stop - i, scores), load(scores, i - start, None, scores)
        loss, slope, bend = terms(link, score, load(targets.y, i, stop - i, scores) > 0.0)
        losses += where(weight > 0.0, weight * loss, 0.0) + score * 0.0  # a NaN or infinite score must show
        store(scores, i - start, None, where(weight > 0.0, weight * slope, 0.0))
        store(curvature, i, stop - i, weight * bend)
    return total(losses)


def binary_curvature(
    link: Any, targets: Targets, start: int, stop: int, curvature: np.ndarray, scores: np.ndarray
) -> None:
    """Multiply `scores` by the rows' weighted Hessians."""
    for i in range(start, stop, lanes(scores)):
        bend = load(curvature, i, stop - i, scores)
        store(scores, i - start, None, load(scores, i - start, None, scores) * bend)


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
        miss, hit, small = sigmoids(margin)
        return log1p(small) + maximum(0.0, 0.0 - margin), where(positive, 0.0 - miss, miss), miss * hit


class Softmax(NamedTuple):
    """The multinomial loss. What it stores as curvature is the unweighted probabilities."""

    def derivatives(self, targets: Targets, start: int, stop: int, scores: np.ndarray, curvature: Any) -> float:
        losses, stride = splat(scores, 0), scores.shape[1]
        for i in range(start, stop, lanes(scores)):
            at, count = i - start, stop - i
            weight, label = row_weights(targets, i, count, scores), load(targets.y, i, count, scores)
            top = own = load(scores, at, None, scores)
            for k in range(1, len(scores)):
                score = load(scores, k * stride + at, None, scores)
                top, own = maximum(top, score), where(label == k, score, own)
            # Summing the other classes apart keeps the loss and slope of a confident row exact.
            others = mine = splat(scores, 0)
            for k in range(len(scores)):
                power = exp(load(scores, k * stride + at, None, scores) - top)
                store(scores, k * stride + at, None, power)
                others, mine = others + where(label == k, 0.0, power), where(label == k, power, mine)
            losses += weight * (log1p(others + (mine - 1.0)) + (top - own))
            inverse = 1.0 / (others + mine)
            for k in range(len(scores)):
                p = load(scores, k * stride + at, None, scores) * inverse
                store(curvature, k * curvature.shape[1] + i, count, p)
                store(scores, k * stride + at, None, weight * where(label == k, 0.0 - others * inverse, p))
        return total(losses)

    def apply_curvature(self, targets: Targets, start: int, stop: int, curvature: Any, scores: np.ndarray) -> None:
        stride, n_rows = scores.shape[1], curvature.shape[1]
        for i in range(start, stop, lanes(scores)):
            at, count = i - start, stop - i
            weight, mean = row_weights(targets, i, count, scores), splat(scores, 0)
            for k in range(len(scores)):
                mean += load(curvature, k * n_rows + i, count, scores) * load(scores, k * stride + at, None, scores)
            for k in range(len(scores)):
                p = load(curvature, k * n_rows + i, count, scores)
                store(
                    scores,
                    k * stride + at,
                    None,
                    weight * p * (load(scores, k * stride + at, None, scores) - mean),
                )


@kernel
def block_terms(family: Any, targets: Targets, scores: np.ndarray, curvature: np.ndarray) -> float:
    """Apply `derivatives` to all of the targets' rows, whose `scores` are padded to whole vectors."""
    return derivatives(family, targets, 0, len(targets.y), scores, curvature)
