"""Rows in memory, copied into the layouts of kernels/columns.py, and what working on those costs."""

import math
from typing import Any

import numpy as np

from ..kernels import columns
from ..kernels.path import Costs
from . import costs, tuning
from .matrix import Dense, Matrix


def column_costs(matrix: Matrix, n_outputs: int, hessian_budget: float) -> Costs:
    """The capacity is about how many coefficients have a Hessian within the budget."""
    n_rows = matrix.shape[0]
    sweep = (matrix.work(n_outputs), tuning.FACE_MEMBER_WORK, tuning.FACE_SOLVE_WORK, 0.0)
    pairs = tuning.FACTOR_ENTRY_WORK / 2
    if matrix.is_sparse:
        row_work = costs.sparse_gram_row_work((matrix.n_entries / n_rows + 1) ** 2)
        factor = 1 if n_outputs == 1 else tuning.FACE_SPARSE_FACTOR * n_outputs
        hessian = (factor * n_rows * row_work, 0.0, pairs, tuning.FACE_CUBIC_WORK)
    else:
        hessian = (0.0, float(n_rows), pairs + n_rows * tuning.FACE_PAIR_WORK, tuning.FACE_CUBIC_WORK)
    size = min(math.sqrt(hessian_budget / hessian[2]), math.cbrt(hessian_budget / hessian[3]))
    return Costs(sweep, hessian, min(int(size), tuning.FACE_MAX_SIZE))


def by_columns(matrix: Matrix, n_outputs: int, may_centre: bool, dtype: Any) -> tuple[Any, np.ndarray]:
    """Return a copy of `matrix`, and the centres that were subtracted. Only a dense copy is centred, or in `dtype`."""
    centre = np.zeros(matrix.shape[1])
    if matrix.is_sparse:
        dtype = np.float64
    if matrix.is_sparse or matrix.dtype != np.float32:
        matrix = matrix.in_float64()
    else:
        matrix = Dense(np.ascontiguousarray(matrix.to_array()))
    return columns.copy_by_columns(matrix.layout, n_outputs, may_centre, np.dtype(dtype), centre), centre
