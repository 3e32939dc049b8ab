"""The rows that stochastic descent trains on, and the few operations that it needs on them."""

from typing import NamedTuple

import numpy as np

from ...core import threads, tuning
from ...core.families import Family
from ...core.halves import for_kernels
from ...core.matrix import NO_VALUES, Dense, Matrix, Sparse
from ...kernels import sgd_columns
from ...kernels.layouts import Csr
from ...kernels.sgd_tables import DenseRows, SparseRows

NO_INDICES = np.empty(0, np.int64)


class Rows(NamedTuple):
    """Labelled rows. The matrix is C-ordered, or CSR with its rows stored in order."""

    matrix: Matrix
    family: Family
    y: np.ndarray  # int32 class numbers
    weight: np.ndarray  # sample weight times class weight; empty for ones
    sample_weight: np.ndarray  # how many rows each counts as, when the automatic rate takes a mean; empty for ones

    @property
    def mass(self) -> float:
        """The total sample weight."""
        return float(self.sample_weight.sum() if len(self.sample_weight) else len(self.y))

    def full_weight(self) -> np.ndarray:
        return self.weight if len(self.weight) else np.ones(len(self.y))

    def class_totals(self) -> np.ndarray:
        return np.bincount(self.y, self.weight if len(self.weight) else None, self.family.n_classes)

    def in_units_of(self, unit: float) -> "Rows":
        """Return the rows with both weights divided by `unit`."""
        if unit == 1:
            return self
        counts = self.sample_weight if len(self.sample_weight) else np.ones(len(self.y))
        return self._replace(weight=self.full_weight() / unit, sample_weight=counts / unit)

    def take(self, chosen: np.ndarray) -> "Rows":
        """Return a copy of the rows whose numbers are `chosen`."""
        return Rows(
            _compact(self.matrix.take_rows(chosen)),
            self.family,
            self.y[chosen],
            self.weight[chosen] if len(self.weight) else NO_VALUES,
            self.sample_weight[chosen] if len(self.sample_weight) else NO_VALUES,
        )


def _compact(matrix: Matrix) -> Matrix:
    """Return the matrix with its rows stored in order, and no other rows between them."""
    if not matrix.is_sparse:
        return matrix
    data, indices, lengths = matrix.storage()
    return Sparse.from_csr(data, indices, np.append(0, lengths.cumsum()), matrix.shape[1])


def in_row_order(matrix: Matrix) -> Matrix:
    """Return the matrix with its rows contiguous, because steps jump between rows."""
    if not isinstance(matrix, Dense) or matrix.values.flags.c_contiguous:
        return matrix
    values = matrix.values
    out = np.empty(matrix.shape, matrix.dtype)
    step = max(16, tuning.SGD_COPIED_ENTRIES // matrix.shape[1])
    threads.each(lambda i: np.copyto(out[i : i + step], values[i : i + step]), range(0, len(out), step))
    return Dense(out)


def kernel_view(matrix: Matrix, centre: np.ndarray) -> DenseRows | SparseRows:
    """Return the matrix as the kernels read it. They centre dense rows; sparse ones must be centred already."""
    if isinstance(matrix, Dense):
        return DenseRows(for_kernels(matrix.values), centre if len(centre) else np.zeros(matrix.shape[1]))
    return SparseRows(*matrix.layout)


def read_block(matrix: Matrix, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return matrix[rows][:, columns] as a dense float64 array. `columns` is sorted."""
    if isinstance(matrix, Dense):
        return matrix.read(np.ix_(rows, columns)).astype(np.float64, copy=False)
    block = np.zeros((len(rows), len(columns)))
    if len(columns):
        sgd_columns.add_block(matrix.layout, rows, columns, block)
    return block


def centred_dtype(matrix: Matrix) -> type:
    """Return a dtype that can hold the entries less their centre, which an integer one cannot."""
    return np.float64 if matrix.dtype.kind in "iu" or matrix.dtype == np.float64 else np.float32


def centred_sparse(matrix: Matrix, columns: np.ndarray, centre: np.ndarray) -> Matrix:
    """Return a copy of sparse rows with `centre` subtracted from `columns`. Dense rows are returned as they are."""
    if not (isinstance(matrix, Sparse) and len(columns)):
        return matrix
    n_rows, n_features = matrix.shape
    room = matrix.n_entries + n_rows * len(columns)
    out = Csr(
        np.empty(room, centred_dtype(matrix)),
        np.empty(room, matrix.layout.indices.dtype),
        np.empty(n_rows, np.int64),
        np.empty(n_rows, np.int64),
    )
    sgd_columns.subtract_centre(matrix.layout, columns, centre, out)
    end = out.stops[-1]
    return Sparse(out._replace(data=out.data[:end], indices=out.indices[:end]), n_features)
