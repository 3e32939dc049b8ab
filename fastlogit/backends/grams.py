"""Gram matrices of a matrix in memory: the choice of kernel, and the split among threads."""

import numpy as np

from ..core import costs, threads, tuning
from ..core.matrix import Matrix, padded
from ..core.pass_plan import aligned
from ..kernels import grams
from ..kernels.simd import MAX_LANES
from .base import GramRequest

_STRIP_ROWS = 128  # a strip of this many rows stays in the first-level cache
_TILE_HEIGHT = 4
_SCRATCH_ROWS = 2**22  # in all parts of one call
_PAIRS_PER_PART = 4  # with this many, whole pairs balance the threads well enough
_NO_COLUMNS = np.empty((0, 0), np.int64)


def row_work(matrix: Matrix) -> float:
    """Return the work of adding a row to a Gram matrix, by the quicker of the two kernels."""
    return min(costs.dense_gram_row_work(matrix.shape[1]), matrix.outer_product_work)


def _centring(centre: np.ndarray) -> grams.Centring:
    """Return what centring adds to a sparse row: -centre in the columns that have one, then the constant 1."""
    columns = np.flatnonzero(centre)
    places = np.full(len(centre), -1)
    places[columns] = np.arange(len(columns))
    return grams.Centring(np.append(columns, len(centre)), np.append(-centre[columns], 1.0), places)


def weighted_grams(
    matrix: Matrix, request: GramRequest, curvature: np.ndarray, weight: np.ndarray, leverage: np.ndarray
) -> np.ndarray:
    """Return the upper triangles that `request` asks for, shaped (pairs, n_features + 1, n_features + 1)."""
    n_rows, n_features = matrix.shape
    size = n_features + 1
    n_pairs = len(request.pairs)
    n_drawn = min(request.n_drawn, n_rows)
    work = costs.gram_work(n_pairs, n_rows, n_drawn, row_work(matrix))
    n_parts = threads.parts(work)
    # Threads take whole pairs if there are enough. Otherwise they take slices of the rows, each with its own sums.
    by_work = work // (tuning.FACTOR_ENTRY_WORK * size * size * n_pairs)
    by_memory = max(2, matrix.n_bytes // (tuning.SUMS_BYTES_RATIO * 8 * size * size * n_pairs))
    n_slices = 1 if n_pairs >= _PAIRS_PER_PART * n_parts else max(int(min(n_parts, by_work, by_memory)), 1)
    n_parts = min(n_parts, n_slices * n_pairs)
    n_calls = max(costs.n_calls(work, n_parts), n_rows * n_parts // (n_slices * _SCRATCH_ROWS) + 1)
    quota = n_drawn / (n_calls * n_slices) if n_drawn < n_rows else np.inf

    height = -(-size // _TILE_HEIGHT) * _TILE_HEIGHT
    out = aligned((n_pairs, n_slices, height, padded(height)), np.float64, fill=True)
    longest = n_rows // (n_calls * n_slices) + 2 * MAX_LANES
    importance = np.empty((n_parts, longest))
    drawn = np.empty((n_parts, longest), np.int32)
    if matrix.outer_product_work <= row_work(matrix):
        centring = _centring(request.frame.centre[:n_features])
        length = matrix.longest_row + len(centring.columns) + MAX_LANES
        one_row = (np.empty((n_parts, 1, length)), np.empty((n_parts, length), np.int64))
        kernel = grams.sparse_gram_pass
        arguments: tuple[object, ...] = (centring, grams.GramScratch(importance, drawn, *one_row))
        scale = np.ones(padded(n_features))
    else:
        # An odd number of cache lines per row keeps a column of the strip from colliding in the cache.
        strips = aligned((n_parts, _STRIP_ROWS, padded(height) | MAX_LANES), request.dtype, fill=True)
        kernel = grams.gram_pass
        arguments = (request.frame, n_features, grams.GramScratch(importance, drawn, strips, _NO_COLUMNS))
        scale = request.frame.scale
    for call in range(n_calls):
        first = n_rows * call // n_calls
        last = n_rows * (call + 1) // n_calls
        rows = grams.GramRows(first, last, curvature, weight, leverage, request.pairs, quota)
        threads.run(kernel, n_parts, matrix.layout, rows, *arguments, out)
    threads.run(grams.finish_grams, threads.parts(tuning.GRAM_COPY_WORK * out.size), scale, n_features, out)
    return out[:, 0, :size, :size]
