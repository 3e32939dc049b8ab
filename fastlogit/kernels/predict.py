"""Scores turned into labels and probabilities, in the pass that computes them."""

from typing import Any

import numpy as np

from .families import sigmoids
from .jit import helper, kernel
from .layouts import Layout
from .parts import share
from .passes import Scores, Split, block_scores, clear
from .simd import exp, first_lanes, item, lanes, load, log1p, splat, store, total, where

SCORES, LABELS, PROBABILITIES, LOG_PROBABILITIES = range(4)


@helper
def _transform(scores: np.ndarray, count: int, mode: int) -> Any:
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


@kernel
def predict_pass(
    part: int,
    n_parts: int,
    split: Split,
    X: Layout,
    terms: Scores,
    mode: int,
    out: np.ndarray,
    is_not_finite: np.ndarray,
) -> None:
    """Fill `out`, shaped (n_rows, columns), and set is_not_finite[part] if a score is NaN or infinite.

    A binary model is a softmax whose first score is zero.
    """
    scores = split.blocks[part]
    last = split.bounds[part + 1]
    width = out.shape[1]
    n_zero = len(scores) - len(terms.bias)  # 1 for a binary model, else 0
    first = n_zero if mode == SCORES else 0  # the first row of `scores` to copy out
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        clear(scores[:n_zero])
        block_scores(X, start, stop, terms, split.rows[part], scores[n_zero:])
        if _transform(scores, stop - start, mode) != 0:
            is_not_finite[part] = True
        for i in range(stop - start):
            for k in range(width):
                out[np.uint64(start + i), k] = item(scores, (first + k) * scores.shape[1] + i)


@kernel
def sigmoid_pass(part: int, n_parts: int, values: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to 1 / (1 + exp(-values))."""
    start, stop = share(part, n_parts, len(out))
    for at in range(start, stop, lanes(out)):
        store(out, at, stop - at, sigmoids(load(values, at, stop - at, out))[1])
