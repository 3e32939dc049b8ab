"""The rows that stochastic descent trains on, and the few operations that it needs on them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...core import threads
from ...core.matrix import Dense, Matrix, Sparse
from ...kernels import sgd_columns
from ...kernels.layouts import Csr
from ...kernels.sgd_tables import DenseRows, SparseRows
from .split import SGD_COPIED_ENTRIES

NO_VALUES = np.empty(0)
NO_INDICES = np.empty(0, np.int64)


class Rows(NamedTuple):
    """Labelled rows. The matrix is C-ordered, or CSR with its rows stored in order."""

    matrix: Matrix
    y: np.ndarray  # int32 class numbers
    weight: np.ndarray  # sample weight times class weight; empty for ones
    sample_weight: np.ndarray  # how many rows each counts as, when the automatic rate takes a mean; empty for ones

    @property
    def mass(self) -> float:
        """The total sample weight."""
        return float(self.sample_weight.sum() if len(self.sample_weight) else len(self.y))

    def full_weight(self) -> np.ndarray:
        return self.weight if len(self.weight) else np.ones(len(self.y))

    def class_totals(self, n_outputs: int) -> np.ndarray:
        return np.bincount(self.y, self.weight if len(self.weight) else None, max(n_outputs, 2))

    def in_units_of(self, unit: float) -> "Rows":
        """Return the rows with both weights divided by `unit`."""
        if unit == 1:
            return self
        counts = self.sample_weight if len(self.sample_weight) else np.ones(len(self.y))
        return Rows(self.matrix, self.y, self.full_weight() / unit, counts / unit)

    def take(self, chosen: np.ndarray) -> "Rows":
        """Return a copy of the rows whose numbers are `chosen`."""
        return Rows(
            _as_matrix(self.matrix.take_rows(chosen).to_array()),
            self.y[chosen],
            self.weight[chosen] if len(self.weight) else NO_VALUES,
            self.sample_weight[chosen] if len(self.sample_weight) else NO_VALUES,
        )

    def last(self, count: int) -> "Rows":
        """Return a copy of the last `count` rows."""
        return self.take(np.arange(max(len(self.y) - count, 0), len(self.y)))

    def after(self, earlier: "Rows | None") -> "Rows":
        """Return the rows `earlier` and then these, dense or sparse as these are."""
        if earlier is None:
            return self
        top = earlier.matrix.to_array()
        bottom = self.matrix.to_array()
        if sparse.issparse(bottom):
            X = sparse.vstack([sparse.csr_array(top), bottom], format="csr")
        else:
            X = np.vstack([top.toarray() if sparse.issparse(top) else top, bottom])
        counts = [rows.sample_weight if len(rows.sample_weight) else np.ones(len(rows.y)) for rows in (earlier, self)]
        weight = np.concatenate([earlier.full_weight(), self.full_weight()])
        return Rows(_as_matrix(X), np.concatenate([earlier.y, self.y]), weight, np.concatenate(counts))

    def to_dict(self) -> dict[str, Any]:
        return {"X": self.matrix.to_array(), "y": self.y, "weight": self.weight, "sample_weight": self.sample_weight}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Rows":
        return cls(_as_matrix(stored["X"]), stored["y"], stored["weight"], stored["sample_weight"])


def _as_matrix(X: Any) -> Matrix:
    if not sparse.issparse(X):
        return Dense(X)
    # The narrowest indices are the ones that the kernels have most likely been compiled for.
    indices = X.indices.astype(np.int32 if X.shape[1] < 2**31 else np.int64, copy=False)
    return Sparse.from_csr(X.data, indices, X.indptr, X.shape[1])


def in_row_order(matrix: Matrix) -> Matrix:
    """Return the matrix with its rows contiguous, because steps jump between rows."""
    if not isinstance(matrix, Dense) or matrix.values.flags.c_contiguous:
        return matrix
    values = matrix.values
    out = np.empty(matrix.shape, matrix.dtype)
    step = max(16, SGD_COPIED_ENTRIES // matrix.shape[1])
    threads.each(lambda i: np.copyto(out[i : i + step], values[i : i + step]), range(0, len(out), step))
    return Dense(out)


def kernel_view(matrix: Matrix, centre: np.ndarray) -> DenseRows | SparseRows:
    """Return the matrix as the kernels read it. They centre dense rows; sparse ones must be centred already."""
    if isinstance(matrix, Dense):
        return DenseRows(matrix.values, centre if len(centre) else np.zeros(matrix.shape[1]))
    return SparseRows(*matrix.layout)


def stored_entries(matrix: Sparse) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and the column numbers of all entries."""
    data, indices, starts, stops = matrix.layout
    if matrix.n_entries and stops[-1] > matrix.n_entries:  # threads that select columns leave gaps between rows
        is_gap = starts[1:] > stops[:-1]
        runs = list(map(slice, np.append(starts[0], starts[1:][is_gap]), np.append(stops[:-1][is_gap], stops[-1])))
        return np.concatenate([data[run] for run in runs]), np.concatenate([indices[run] for run in runs])
    return data[: matrix.n_entries], indices[: matrix.n_entries]


def read_block(matrix: Matrix, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return matrix[rows][:, columns] as a dense float64 array. `columns` is sorted."""
    if isinstance(matrix, Dense):
        return matrix.values[np.ix_(rows, columns)].astype(np.float64, copy=False)
    block = np.zeros((len(rows), len(columns)))
    if len(columns):
        sgd_columns.add_block(matrix.layout, rows, columns, block)
    return block


def centred_sparse(matrix: Matrix, columns: np.ndarray, centre: np.ndarray) -> Matrix:
    """Return a copy of sparse rows with `centre` subtracted from `columns`. Dense rows are returned as they are."""
    if not (isinstance(matrix, Sparse) and len(columns)):
        return matrix
    n_rows, n_features = matrix.shape
    room = matrix.n_entries + n_rows * len(columns)
    out = Csr(
        np.empty(room, matrix.dtype),
        np.empty(room, matrix.layout.indices.dtype),
        np.empty(n_rows, np.int64),
        np.empty(n_rows, np.int64),
    )
    sgd_columns.subtract_centre(matrix.layout, columns, centre, out)
    end = out.stops[-1]
    return Sparse(out.data[:end], out.indices[:end], out.starts, out.stops, n_features)
