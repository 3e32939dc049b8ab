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
def _finish(scores: np.ndarray, count: int, mode: int) -> Any:
    """Replace softmax scores as `mode` asks; labels go in the first row. Returns NaN if one is not finite."""
    stride, alarm = scores.shape[1], splat(scores, 0)
    for i in range(0, count, lanes(scores)):
        top, best = load(scores, i, None, scores), splat(scores, 0)
        for k in range(len(scores)):
            score = load(scores, k * stride + i, None, scores)
            alarm += where(first_lanes(scores, count - i), score * 0.0, 0.0)
            top, best = where(score > top, score, top), where(score > top, k, best)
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
    return total(alarm)


@kernel
def predict_pass(
    part: int, n_parts: int, split: Split, X: Layout, terms: Scores, mode: int, out: np.ndarray, alarms: np.ndarray
) -> None:
    """Fill `out`, shaped (n_rows, columns). A binary model is a softmax whose first score is zero."""
    scores = split.blocks[part]
    last = split.bounds[part + 1]
    width = out.shape[1]
    n_zero = len(scores) - len(terms.bias)
    first = n_zero if mode == SCORES else 0
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        clear(scores[:n_zero])
        block_scores(X, start, stop, terms, split.rows[part], scores[n_zero:])
        if _finish(scores, stop - start, mode) != 0:
            alarms[part] = True
        for i in range(stop - start):
            for k in range(width):
                out[np.uint64(start + i), k] = item(scores, (first + k) * scores.shape[1] + i)


@kernel
def sigmoid_pass(part: int, n_parts: int, values: np.ndarray, out: np.ndarray) -> None:
    start, stop = share(part, n_parts, len(out))
    for at in range(start, stop, lanes(out)):
        store(out, at, stop - at, sigmoids(load(values, at, stop - at, out))[1])
