"""Scores turned into labels and probabilities, in the pass that computes them."""

from typing import Any

import numpy as np

from .families import sigmoids
from .jit import helper, kernel
from .layouts import Layout
from .parts import share
from .passes import Scores, Split, block_scores, clear
from .selection import select_largest
from .simd import exp, first_lanes, item, lanes, load, log1p, maximum, splat, store, total, where

SCORES, LABELS, PROBABILITIES, LOG_PROBABILITIES = range(4)
# How scores become probabilities: by their softmax, by a sigmoid each, or by those sigmoids over their sum.
SOFTMAX, SIGMOIDS, NORMALISED_SIGMOIDS = range(3)


@helper
def _sigmoids(scores: np.ndarray, count: int, mode: int) -> Any:
    """Do as `_softmax` for independent outputs. Each one's label is 1 if it is present, and 0 if not."""
    nan_check = splat(scores, 0)
    for k in range(len(scores)):
        for i in range(0, count, lanes(scores)):
            at = k * scores.shape[1] + i
            score = load(scores, at, None, scores)
            nan_check += where(first_lanes(scores, count - i), score * 0.0, 0.0)
            if mode == LABELS:
                store(scores, at, None, where(score > 0.0, splat(scores, 1), 0.0))
            elif mode == PROBABILITIES:
                store(scores, at, None, sigmoids(score)[1])
            elif mode == LOG_PROBABILITIES:
                store(scores, at, None, 0.0 - log1p(sigmoids(score)[2]) - maximum(0.0, 0.0 - score))
    return total(nan_check)


@helper
def _softmax(scores: np.ndarray, count: int, mode: int) -> Any:
    """Replace the softmax scores of `count` rows by what `mode` asks for; labels go in scores[0].

    Returns zero if all the scores were finite, and NaN if not.
    """
    stride = scores.shape[1]
    nan_check = splat(scores, 0)  # adds up score * 0
    for i in range(0, count, lanes(scores)):
        top = load(scores, i, None, scores)
        best = splat(scores, 0)
        for k in range(len(scores)):
            score = load(scores, k * stride + i, None, scores)
            nan_check += where(first_lanes(scores, count - i), score * 0.0, 0.0)
            best = where(score > top, k, best)
            top = where(score > top, score, top)
        if mode == LABELS:
            store(scores, i, None, best)
        elif mode != SCORES:
            others = splat(scores, 0)  # kept apart from the top class's 1, so that its logarithm is exact
            for k in range(len(scores)):
                shifted = load(scores, k * stride + i, None, scores) - top
                power = exp(shifted)
                others += where(best == k, 0.0, power)
                store(scores, k * stride + i, None, power if mode == PROBABILITIES else shifted)
            norm = 1.0 / (1.0 + others) if mode == PROBABILITIES else log1p(others)
            for k in range(len(scores)):
                value = load(scores, k * stride + i, None, scores)
                store(scores, k * stride + i, None, value * norm if mode == PROBABILITIES else value - norm)
    return total(nan_check)


@helper
def _transform(scores: np.ndarray, count: int, response: int, mode: int) -> bool:
    """Replace the scores of `count` rows by what `mode` asks for, and return whether they were all finite."""
    if response == SIGMOIDS:
        return _sigmoids(scores, count, mode) == 0
    is_finite = True
    if response == NORMALISED_SIGMOIDS and mode in (PROBABILITIES, LOG_PROBABILITIES):
        # The softmax of the sigmoids' logarithms is exact even where all the sigmoids underflow.
        is_finite = _sigmoids(scores, count, np.int64(LOG_PROBABILITIES)) == 0
    return _softmax(scores, count, mode) == 0 and is_finite


@helper
def _class_scores(X: Layout, start: int, stop: int, terms: Scores, row: np.ndarray, scores: np.ndarray) -> None:
    """Do as `block_scores`, for every class. A binary model is a softmax whose first score is zero."""
    n_zero = len(scores) - len(terms.bias)
    clear(scores[:n_zero])
    block_scores(X, start, stop, terms, row, scores[n_zero:])


@kernel
def predict_pass(
    part: int,
    n_parts: int,
    split: Split,
    X: Layout,
    terms: Scores,
    response: int,
    mode: int,
    out: np.ndarray,
    is_not_finite: np.ndarray,
) -> None:
    """Fill `out`, shaped (n_rows, columns), and set is_not_finite[part] if a score is NaN or infinite."""
    scores = split.blocks[part]
    last = split.bounds[part + 1]
    width = out.shape[1]
    first = len(scores) - len(terms.bias) if mode == SCORES else 0  # the first row of `scores` to copy out
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        _class_scores(X, start, stop, terms, split.rows[part], scores)
        if not _transform(scores, stop - start, response, mode):
            is_not_finite[part] = True
        for i in range(stop - start):
            for k in range(width):
                out[np.uint64(start + i), k] = item(scores, (first + k) * scores.shape[1] + i)


@kernel
def top_pass(
    part: int,
    n_parts: int,
    split: Split,
    X: Layout,
    terms: Scores,
    response: int,
    labels: np.ndarray,
    out: np.ndarray,
    is_not_finite: np.ndarray,
) -> None:
    """Fill `labels` and `out`, both (n_rows, k), with the classes of highest score and their probabilities."""
    scores = split.blocks[part]
    last = split.bounds[part + 1]
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        _class_scores(X, start, stop, terms, split.rows[part], scores)
        select_largest(scores, out[start:stop], labels[start:stop])
        if not _transform(scores, stop - start, response, np.int64(PROBABILITIES)):
            is_not_finite[part] = True
        for i in range(start, stop):
            for place in range(out.shape[1]):
                out[i, place] = scores[labels[i, place], i - start]


@kernel
def sigmoid_pass(part: int, n_parts: int, values: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to 1 / (1 + exp(-values))."""
    start, stop = share(part, n_parts, len(out))
    for at in range(start, stop, lanes(out)):
        store(out, at, stop - at, sigmoids(load(values, at, stop - at, out))[1])
