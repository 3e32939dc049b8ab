"""Rows in memory, copied into the layouts of kernels/columns.py, and what working on those costs."""

from typing import Any, NamedTuple

import numpy as np

from ..kernels import columns
from ..kernels.layouts import Csr
from ..kernels.path import Costs
from ..kernels.simd import MAX_LANES
from . import tuning
from .matrix import Dense, Matrix, Sparse, aligned, padded


class Columns(NamedTuple):
    layout: Any
    centre: np.ndarray  # that was subtracted from the columns
    costs: Costs


def transposed(matrix: Sparse, dtype: Any = np.float64) -> Csr:
    """Return a sparse matrix's columns, as the rows of its transpose."""
    starts, stops = np.zeros((2, matrix.shape[1]), np.int64)
    index_dtype = np.uint32 if matrix.shape[0] <= 2**32 else np.uint64
    out = Csr(np.empty(matrix.n_entries, dtype), np.empty(matrix.n_entries, index_dtype), starts, stops)
    columns.transpose(matrix.layout, out)
    return out


def column_costs(matrix: Matrix, n_outputs: int) -> Costs:
    n_rows = matrix.shape[0]
    sweep = (matrix.work(n_outputs), tuning.FACE_MEMBER_WORK, tuning.FACE_SOLVE_WORK, 0.0)
    factoring = tuning.FACTOR_ENTRY_WORK / 2
    if isinstance(matrix, Sparse):
        outer_products = tuning.FACE_SPARSE_FACTOR * n_rows * n_outputs * matrix.outer_product_work
        return Costs(sweep, (outer_products, 0.0, factoring, tuning.FACE_CUBIC_WORK))
    pairs = factoring + n_rows * tuning.FACE_PAIR_WORK
    return Costs(sweep, (0.0, float(n_rows), pairs, tuning.FACE_CUBIC_WORK))


def by_columns(matrix: Matrix, n_outputs: int, may_centre: bool, dtype: Any) -> Columns:
    """Copy `matrix`. Dense columns are stored in `dtype`, and centred if they may be, to keep out their offsets."""
    n_rows, n_features = matrix.shape
    centre = np.zeros(n_features)
    if isinstance(matrix, Sparse):
        data, indices, starts, stops = matrix.layout
        rows = Sparse(Csr(data.astype(np.float64, copy=False), indices, starts, stops), n_features)
        block = aligned((n_outputs, padded(n_rows)), np.float64)
        layout: Any = columns.SparseColumns(rows.layout, transposed(rows), block, np.empty((n_outputs, n_features + 1)))
        return Columns(layout, centre, column_costs(matrix, n_outputs))
    array = matrix.to_array()
    if may_centre:
        centre = array.sum(axis=0, dtype=np.float64) / n_rows
    values = aligned((n_features + 1, padded(n_rows) | MAX_LANES), dtype)  # an odd number of cache lines
    np.subtract(array.T, centre[:, None], out=values[:-1, :n_rows], casting="same_kind")
    values[-1] = 1.0
    values[:, n_rows:] = 0.0
    block_rows = min(Dense(values.T).block_rows(n_outputs), padded(n_rows))
    strips = aligned((columns.RUN + columns.PARTNERS, columns.STRIP_ROWS), np.float64)
    layout = columns.DenseColumns(values, aligned((n_outputs, block_rows), np.float64, fill=True), strips)
    return Columns(layout, centre, column_costs(matrix, n_outputs))
