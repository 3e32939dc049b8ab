"""Sums over chunks of rows that the kernels do not offer. BLAS does their arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..core import threads
from ..core.matrix import Matrix
from .information import Space

_CHUNK_ENTRIES = 2**16  # half a megabyte, which stays in the second-level cache
_RUN_WORK = 4e9  # multiply-adds of one thread between two chances for Ctrl-C


def design(matrix: Matrix, rows: Any, space: Space) -> np.ndarray:
    """Return some rows as dense float64, centred and followed by any intercept."""
    values = matrix.take_rows(rows).to_array().toarray() if matrix.is_sparse else matrix.to_array()[rows]
    out = np.empty((len(values), space.width))
    np.subtract(values, space.centre, out=out[:, : len(space.centre)])
    out[:, len(space.centre) :] = 1.0
    return out


def add_chunks(n_rows: int, width: int, job: Callable[[slice], Any]) -> Any:
    """Return the sum of `job` over chunks of rows, in an order that the thread count fixes.

    A row takes `width` numbers of scratch, and about the square of that in work.
    """
    height = max(_CHUNK_ENTRIES // width, 256)
    starts, n_parts = np.arange(0, n_rows, height), threads.parts(n_rows * width * (4 + 0.02 * width))
    per_round, total = n_parts * max(int(_RUN_WORK // (height * width * (width + 100))), 1), 0.0

    def run(some: np.ndarray) -> Any:
        return sum(job(slice(start, start + height)) for start in some.tolist())

    for head in range(0, len(starts), per_round):
        total = total + sum(threads.each(run, np.array_split(starts[head : head + per_round], n_parts)))
    return total


def gram(matrix: Matrix, space: Space, weight: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the design under weights of either sign."""

    def job(rows: slice) -> np.ndarray:
        Z = design(matrix, rows, space)
        return (Z.T * weight[rows]) @ Z

    return add_chunks(len(weight), space.width, job)


def score_spread(matrix: Matrix, space: Space, slopes: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """Return the sum of the outer products of the independent units' gradients.

    `slopes` is (free outputs, n_rows). `units` numbers each row's unit; None makes each row its own.
    """
    n_rows = matrix.shape[0]
    order = None if units is None else np.argsort(units, kind="stable")
    edges: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # a chunk's first and last units may go on in others

    def job(chunk: slice) -> np.ndarray:
        rows = chunk if order is None else order[chunk]
        Z = design(matrix, rows, space)
        scores = (slopes[:, rows].T[:, :, None] * Z[:, None, :]).reshape(len(Z), -1)
        if units is not None:
            labels, heads = np.unique(units[rows], return_index=True)
            scores = _add_runs(scores, heads)
            ends = sorted({0, len(heads) - 1})
            edges[chunk.start], scores = (labels[ends], scores[ends]), scores[1:-1]
        return scores.T @ scores

    total = add_chunks(n_rows, space.size, job)
    if edges:
        labels, scores = map(np.concatenate, zip(*(edges[start] for start in sorted(edges)), strict=True))
        scores = _add_runs(scores, np.unique(labels, return_index=True)[1])
        total += scores.T @ scores
    return total


def _add_runs(rows: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Add up the runs of rows that start at `heads`, several times faster than np.add.reduceat."""
    count = len(rows)
    return sparse.csr_array((np.ones(count), np.arange(count), np.append(heads, count))) @ rows
