"""Passes over X. Each reads a block of rows once, and names neither a layout nor a link.

All take the same leading arguments: `bounds`, the rows of each part; `block`, (parts, n_outputs, block
rows) of scratch; and `row`, (parts, padded n_outputs) of scratch.
"""

from typing import Any, NamedTuple

import numpy as np

from .families import Targets, apply_curvature, derivatives
from .jit import helper, kernel
from .layouts import Layout, add_gradient, add_scores, add_squares, row_norms
from .simd import first_lanes, lanes, load, splat, store, total, where


class Frame(NamedTuple):
    """Centres and inverse scales of the columns, padded with zeros to whole vectors."""

    centre: np.ndarray
    scale: np.ndarray


@helper
def block_scores(X: Layout, start: int, stop: int, coef: Any, bias: Any, offset: Any, row: Any, scores: Any) -> None:
    """Set `scores` to X[start:stop] @ coef + bias + offset."""
    for k in range(len(scores)):
        for i in range(start, stop, lanes(scores)):
            base = splat(scores, bias[k])
            if offset.size:
                base += load(offset, k * offset.shape[1] + i, stop - i, scores)
            store(scores, k * scores.shape[1] + i - start, None, base)
    add_scores(X, start, stop, coef, row, scores)


@helper
def add_row_sums(slopes: np.ndarray, count: int, out: np.ndarray) -> None:
    for k in range(len(slopes)):
        sums = splat(slopes, 0)
        for i in range(0, count, lanes(slopes)):
            sums += where(first_lanes(slopes, count - i), load(slopes, k * slopes.shape[1] + i, None, slopes), 0.0)
        out[k] += total(sums)


@helper
def clear(array: np.ndarray) -> None:
    for at in range(0, array.size, lanes(array)):
        store(array, at, array.size - at, splat(array, 0))


@kernel
def gradient_pass(
    part: int, n_parts: int, bounds: Any, block: Any, row: Any, sums: Any, totals: Any, X: Layout, family: Any,
    targets: Targets, coef: Any, bias: Any, curvature: Any, frame: Frame, norms: Any,
) -> None:  # fmt: skip
    """Add the gradient to `sums`, and the intercept's gradient then the loss to `totals`.

    Stores the rows' curvature, and their norms unless `norms` is empty.
    """
    scores, last, out = block[part], bounds[part + 1], sums[part]
    if bounds[0] == 0:
        clear(out)
    for start in range(bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        block_scores(X, start, stop, coef, bias, targets.offset, row[part], scores)
        totals[part, len(scores)] += derivatives(family, targets, start, stop, scores, curvature)
        add_row_sums(scores, stop - start, totals[part])
        add_gradient(X, start, stop, scores, row[part], out)
        if len(norms):
            row_norms(X, start, stop, frame.centre, frame.scale, norms)


@kernel
def product_pass(
    part: int, n_parts: int, bounds: Any, block: Any, row: Any, sums: Any, totals: Any, X: Layout, family: Any,
    targets: Targets, direction: Any, bias: Any, curvature: Any,
) -> None:  # fmt: skip
    """Add the Hessian's product with (direction, bias) to `sums` and `totals`."""
    scores, last, out = block[part], bounds[part + 1], sums[part]
    if bounds[0] == 0:
        clear(out)
    for start in range(bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        block_scores(X, start, stop, direction, bias, curvature[:0], row[part], scores)
        apply_curvature(family, targets, start, stop, curvature, scores)
        add_row_sums(scores, stop - start, totals[part])
        add_gradient(X, start, stop, scores, row[part], out)


@kernel
def transpose_pass(
    part: int, n_parts: int, bounds: Any, block: Any, row: Any, sums: Any, totals: Any, X: Layout, values: Any,
    squared: bool,
) -> None:  # fmt: skip
    """Add X.T @ values.T, with X's entries squared or not, to `sums`, and the values' sums to `totals`."""
    slopes, last, out = block[part], bounds[part + 1], sums[part]
    if bounds[0] == 0:
        clear(out)
    for start in range(bounds[part], last, slopes.shape[1]):
        stop = min(start + slopes.shape[1], last)
        for k in range(len(slopes)):
            for i in range(start, stop, lanes(slopes)):
                value = load(values, k * values.shape[1] + i, stop - i, slopes)
                store(slopes, k * slopes.shape[1] + i - start, None, value)
        add_row_sums(slopes, stop - start, totals[part])
        if squared:
            add_squares(X, start, stop, slopes, row[part], out)
        else:
            add_gradient(X, start, stop, slopes, row[part], out)


@kernel
def score_pass(
    part: int,
    n_parts: int,
    bounds: Any,
    block: Any,
    row: Any,
    X: Layout,
    coef: Any,
    bias: Any,
    offset: Any,
    out: Any,
) -> None:
    """Set `out`, shaped (n_outputs, n_rows), to the scores."""
    scores, last = block[part], bounds[part + 1]
    for start in range(bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        block_scores(X, start, stop, coef, bias, offset, row[part], scores)
        for k in range(len(scores)):
            for i in range(start, stop, lanes(scores)):
                store(
                    out,
                    k * out.shape[1] + i,
                    stop - i,
                    load(scores, k * scores.shape[1] + i - start, None, scores),
                )


@kernel
def add_parts(part: int, n_parts: int, sums: np.ndarray) -> None:
    """Add the later rows of `sums` to its first, in order."""
    size = sums.shape[1]
    stop = size * (part + 1) // n_parts
    for at in range(size * part // n_parts, stop, lanes(sums)):
        value = load(sums, at, stop - at, sums)
        for other in range(1, len(sums)):
            value += load(sums, other * size + at, stop - at, sums)
        store(sums, at, stop - at, value)
