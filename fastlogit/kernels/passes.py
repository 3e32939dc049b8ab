"""Passes over X. Each reads a block of rows once, and names neither a layout nor a link.

A pass is a parallel kernel `f(part, n_parts, split, ...)`; see core/threads.py. Coefficients come in the layout's
orientation, with the intercepts apart as `bias`.

Each pass spells out the same loop over its blocks, because a kernel cannot take the loop's body as an argument.
"""

from typing import Any, NamedTuple

import numpy as np

from .buffers import padded
from .families import Targets, apply_curvature, derivatives
from .jit import helper, kernel
from .layouts import Layout, add_gradient, add_scores, add_squares, row_norms
from .parts import share
from .simd import absolute, first_lanes, lanes, load, maximum, splat, store, total, where

_UNSPLIT_BLOCK_ROWS = 128


class Split(NamedTuple):
    """The rows of each part in one kernel call, and each part's scratch."""

    bounds: np.ndarray  # part i has the rows bounds[i] to bounds[i + 1] - 1
    blocks: np.ndarray  # (parts, outputs, block rows)
    rows: np.ndarray  # (parts, padded outputs)


class Sums(NamedTuple):
    """What each part adds up, over all the calls of a pass."""

    features: np.ndarray  # (parts, ...), in the layout's orientation
    scalars: np.ndarray  # (parts, ...): one sum for each intercept, then the loss, then what else a pass counts


class Frame(NamedTuple):
    """Centres and inverse scales of the columns, padded with zeros to whole vectors."""

    centre: np.ndarray
    scale: np.ndarray


class Scores(NamedTuple):
    """The terms of X @ coef + bias + offset. An empty offset stands for none."""

    coef: np.ndarray
    bias: np.ndarray
    offset: np.ndarray  # (outputs, rows)


@helper(_nrt=True)
def unsplit(n_rows: int, n_outputs: int) -> Split:
    """Return all the rows as one part, for a kernel that makes a pass of its own."""
    blocks = np.zeros((1, n_outputs, _UNSPLIT_BLOCK_ROWS))
    return Split(np.array([0, n_rows]), blocks, np.zeros((1, padded(n_outputs))))


@helper
def start_sums(part: int, split: Split, sums: Sums) -> None:
    """Clear a part's sums of the features, if this is the first call of the pass: the one that starts at row zero."""
    if split.bounds[0] == 0:
        clear(sums.features[part])


@helper
def block_scores(X: Layout, start: int, stop: int, terms: Scores, row: np.ndarray, scores: np.ndarray) -> None:
    """Set `scores` to those of the rows start..stop-1."""
    offset = terms.offset
    for k in range(len(scores)):
        for i in range(start, stop, lanes(scores)):
            base = splat(scores, terms.bias[k])
            if offset.size:
                base += load(offset, k * offset.shape[1] + i, stop - i, scores)
            store(scores, k * scores.shape[1] + i - start, None, base)
    add_scores(X, start, stop, terms.coef, row, scores)


@helper
def add_row_sums(slopes: np.ndarray, count: int, out: np.ndarray) -> None:
    """Add to out[k] the sum of the first `count` slopes of output k."""
    for k in range(len(slopes)):
        sums = splat(slopes, 0)
        for i in range(0, count, lanes(slopes)):
            sums += where(first_lanes(slopes, count - i), load(slopes, k * slopes.shape[1] + i, None, slopes), 0.0)
        out[k] += total(sums)


@helper
def clear(array: np.ndarray) -> None:
    for at in range(0, array.size, lanes(array)):
        store(array, at, array.size - at, splat(array, 0))


@helper
def copy(source: np.ndarray, out: np.ndarray) -> None:
    for at in range(0, out.size, lanes(out)):
        store(out, at, out.size - at, load(source, at, out.size - at, out))


@helper
def combine(factor: float, source: np.ndarray, own_factor: float, out: np.ndarray) -> None:
    """Set out = factor * source + own_factor * out."""
    for at in range(0, out.size, lanes(out)):
        count = out.size - at
        store(out, at, count, load(source, at, count, out) * factor + load(out, at, count, out) * own_factor)


@kernel
def gradient_pass(
    part: int, n_parts: int, split: Split, sums: Sums, X: Layout, family: Any, targets: Targets, terms: Scores,
    curvature: np.ndarray, frame: Frame, norms: np.ndarray,
) -> None:  # fmt: skip
    """Add up the loss and its gradient, and store the rows' curvature.

    Unless `norms` is empty, it gets the rows' squared norms in `frame`, while they are in the cache.
    """
    scores = split.blocks[part]
    row = split.rows[part]
    start_sums(part, split, sums)
    last = split.bounds[part + 1]
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        block_scores(X, start, stop, terms, row, scores)
        sums.scalars[part, len(scores)] += derivatives(family, targets, start, stop, scores, curvature)
        add_row_sums(scores, stop - start, sums.scalars[part])
        add_gradient(X, start, stop, scores, row, sums.features[part])
        if len(norms):
            row_norms(X, start, stop, frame.centre, frame.scale, norms)


@helper
def _store_largest(scores: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for i in range(start, stop, lanes(scores)):
        top = splat(scores, 0)
        for k in range(len(scores)):
            top = maximum(top, absolute(load(scores, k * scores.shape[1] + i - start, None, scores)))
        store(out, i, stop - i, top)


@kernel
def product_pass(
    part: int, n_parts: int, split: Split, sums: Sums, X: Layout, family: Any, targets: Targets, direction: Scores,
    curvature: np.ndarray, moves: np.ndarray,
) -> None:  # fmt: skip
    """Add up the Hessian's product with `direction`.

    Unless `moves` is empty, it gets the largest change that the direction makes to a score of each row.
    """
    scores = split.blocks[part]
    row = split.rows[part]
    start_sums(part, split, sums)
    last = split.bounds[part + 1]
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        block_scores(X, start, stop, direction, row, scores)
        if len(moves):
            _store_largest(scores, start, stop, moves)
        apply_curvature(family, targets, start, stop, curvature, scores)
        add_row_sums(scores, stop - start, sums.scalars[part])
        add_gradient(X, start, stop, scores, row, sums.features[part])


@kernel
def transpose_pass(
    part: int, n_parts: int, split: Split, sums: Sums, X: Layout, values: np.ndarray, squared: bool
) -> None:
    """Add up [X, 1].T @ values.T, with X's entries squared or not."""
    block = split.blocks[part]
    start_sums(part, split, sums)
    last = split.bounds[part + 1]
    for start in range(split.bounds[part], last, block.shape[1]):
        stop = min(start + block.shape[1], last)
        for k in range(len(block)):
            for i in range(start, stop, lanes(block)):
                value = load(values, k * values.shape[1] + i, stop - i, block)
                store(block, k * block.shape[1] + i - start, None, value)
        add_row_sums(block, stop - start, sums.scalars[part])
        if squared:
            add_squares(X, start, stop, block, split.rows[part], sums.features[part])
        else:
            add_gradient(X, start, stop, block, split.rows[part], sums.features[part])


@kernel
def score_pass(part: int, n_parts: int, split: Split, X: Layout, terms: Scores, out: np.ndarray) -> None:
    """Set `out`, shaped (outputs, rows), to the scores."""
    scores = split.blocks[part]
    last = split.bounds[part + 1]
    for start in range(split.bounds[part], last, scores.shape[1]):
        stop = min(start + scores.shape[1], last)
        block_scores(X, start, stop, terms, split.rows[part], scores)
        for k in range(len(scores)):
            for i in range(start, stop, lanes(scores)):
                value = load(scores, k * scores.shape[1] + i - start, None, scores)
                store(out, k * out.shape[1] + i, stop - i, value)


@kernel
def norm_pass(part: int, n_parts: int, split: Split, X: Layout, frame: Frame, norms: np.ndarray) -> None:
    """Set `norms` to the rows' squared norms in `frame`."""
    height = split.blocks.shape[2]
    last = split.bounds[part + 1]
    for start in range(split.bounds[part], last, height):
        row_norms(X, start, min(start + height, last), frame.centre, frame.scale, norms)


@kernel
def add_parts(part: int, n_parts: int, sums: np.ndarray) -> None:
    """Add the later rows of `sums` to its first, in order."""
    size = sums.shape[1]
    start, stop = share(part, n_parts, size)
    for at in range(start, stop, lanes(sums)):
        value = load(sums, at, stop - at, sums)
        for other in range(1, len(sums)):
            value += load(sums, other * size + at, stop - at, sums)
        store(sums, at, stop - at, value)
