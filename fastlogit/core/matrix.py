"""A validated matrix in memory: its layout for the kernels, its subsets, and its products."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels import passes, sparse_entries
from ..kernels.buffers import padded
from ..kernels.layouts import ColumnMajor, Csr, RowMajor
from . import costs, threads, tuning
from .halves import for_kernels, widened
from .pass_plan import NO_OFFSET, PassPlan
from .schema import Schema

NO_VALUES = np.empty(0)
_BLOCK_ROWS = (16, 256)  # at least and at most
_TILE_ROWS = 64  # the least that fill the dense tiles of several outputs, or span a few cache lines of a column
_COLUMN_BLOCK_FACTOR = 8  # a Fortran-ordered block is this much larger, and stays in the second-level cache
_MAX_COLUMN_BLOCK_ROWS = 1024


def frozen(array: np.ndarray) -> np.ndarray:
    """Return a read-only view, so that one compiled kernel serves writable and read-only input."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def _block_rows(row_bytes: float, fewest: int = _BLOCK_ROWS[0], most: int = _BLOCK_ROWS[1]) -> int:
    return min(max(padded(int(tuning.BLOCK_BYTES / row_bytes)), fewest), most)


def even_bounds(n_rows: int, n_pieces: int) -> np.ndarray:
    """Return the bounds of equal shares of the rows."""
    return np.array((0, n_rows)) if n_pieces == 1 else np.arange(n_pieces + 1) * n_rows // n_pieces


def positions_of(kept: np.ndarray, n_columns: int) -> np.ndarray:
    """Return each column's place among those `kept`, counted from 1, or 0 if it is not kept."""
    position = np.zeros(n_columns, np.int32)
    position[kept] = np.arange(1, len(kept) + 1)
    return position


class Matrix(ABC):
    """The products and subsets that the rest of the package needs. Subclasses hold the storage."""

    layout: Any  # one of kernels/layouts.py, or kernels/codes.py's
    shape: tuple[int, int]
    dtype: np.dtype
    n_entries: int
    n_bytes: int
    is_sparse: bool  # whether a row has entries in only some columns, and coefficients lie feature by feature
    schema: Schema | None = None  # of the frame that it was read from. Its subsets have none.

    def rows_holding(self, n_entries: int) -> int:
        """Return how many rows of average length hold `n_entries`, and at least one."""
        return max(n_entries * self.shape[0] // (self.n_entries + 1), 1)

    @abstractmethod
    def take_rows(self, rows: np.ndarray | slice) -> "Matrix":
        """Return the matrix of some rows. It may share this one's memory."""

    @abstractmethod
    def take_columns(self, kept: np.ndarray) -> "Matrix":
        """Return a copy of the columns `kept`, which are in increasing order."""

    @abstractmethod
    def to_array(self) -> Any:
        """Return a NumPy array or a SciPy CSR array with the same entries. Half precision is copied to float32."""

    @abstractmethod
    def to_sparse(self) -> "Sparse":
        """Return the same entries as sparse rows."""

    @abstractmethod
    def in_float64(self) -> "Matrix":
        """Return the matrix in float64, in C order or with 32-bit indices: the two forms that all routes compile."""

    @abstractmethod
    def storage(self) -> tuple[np.ndarray, ...]:
        """Return the values, then any codes, or column indices and row lengths, with no gaps between rows."""

    @abstractmethod
    def common_columns(self) -> tuple[np.ndarray | slice, np.ndarray]:
        """Return the columns that are stored for over half of the rows, and their values in float64."""

    @abstractmethod
    def entries_outside(self, common: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the column and the absolute value of each non-zero that is not in the `common_columns`."""

    @abstractmethod
    def orient(self, coef: np.ndarray) -> np.ndarray:
        """Swap between (n_features + 1, n_outputs) and the layout's orientation."""

    @abstractmethod
    def split(self, n_pieces: int) -> np.ndarray:
        """Return the bounds of `n_pieces` runs of rows with equal work."""

    @abstractmethod
    def block_rows(self, n_outputs: int) -> int:
        """Return how many rows a pass takes at a time."""

    @abstractmethod
    def work(self, n_outputs: int) -> float:
        """Return the work of a pass."""

    @property
    def longest_row(self) -> int:
        """The most entries that a row has."""
        return self.shape[1]

    @property
    def level_runs(self) -> list[slice]:
        """The columns that stand for the levels of each categorical one. A row has at most one entry in a run."""
        return []

    @property
    def outer_product_work(self) -> float:
        """The work of adding a row to a Gram matrix entry by entry. Dense tiles may do it for less."""
        return math.inf

    def scores(self, coef: np.ndarray, offset: np.ndarray = NO_OFFSET) -> np.ndarray:
        """Return X @ coef[:-1] + coef[-1] + offset.T, transposed to (n_outputs, n_rows)."""
        out = np.empty((coef.shape[1], self.shape[0]), coef.dtype)
        plan = PassPlan(self, coef.shape[1], coef.dtype, reduces=False)
        plan.run(passes.score_pass, self.layout, plan.terms(coef, offset), out)
        return out

    def weighted_sums(self, values: np.ndarray, squared: bool = False, plan: PassPlan | None = None) -> np.ndarray:
        """Return [X, 1].T @ values.T, or the same with X's entries squared."""
        plan = plan or PassPlan(self, len(values), np.float64)
        return plan.reduce(passes.transpose_pass, self.layout, values, squared)[0].copy()


class Dense(Matrix):
    """`values` is the storage, which may be in half precision. Take numbers from it through `read`."""

    is_sparse = False

    def __init__(self, values: np.ndarray) -> None:
        if not (values.flags.aligned and (values.flags.c_contiguous or values.flags.f_contiguous)):
            values = values.copy(order="K")
        self.values = values = frozen(values)
        stored = for_kernels(values)
        self.layout = RowMajor(stored) if values.flags.c_contiguous else ColumnMajor(stored.T)
        self.shape = values.shape
        self.dtype = values.dtype
        self.n_entries = values.size
        self.n_bytes = values.nbytes

    def _take(self, positions: np.ndarray, axis: int) -> Matrix:
        """Copy some rows or columns, in the same memory order."""
        if self.values.flags.c_contiguous:
            return Dense(self.values.take(positions, axis=axis))
        return Dense(self.values.T.take(positions, axis=1 - axis).T)

    def take_rows(self, rows: np.ndarray | slice) -> Matrix:
        return Dense(self.values[rows]) if isinstance(rows, slice) else self._take(rows, 0)

    def take_columns(self, kept: np.ndarray) -> Matrix:
        return self._take(kept, 1)

    def read(self, index: Any) -> np.ndarray:
        """Return `to_array()[index]`, converting no other entries."""
        return widened(self.values[index])

    def to_array(self) -> np.ndarray:
        return widened(self.values)

    def to_sparse(self) -> "Sparse":
        rows = sparse.csr_array(self.to_array())
        return Sparse.from_csr(rows.data, rows.indices, rows.indptr, self.shape[1])

    def in_float64(self) -> Matrix:
        is_ready = self.dtype == np.float64 and self.values.flags.c_contiguous
        return self if is_ready else Dense(np.ascontiguousarray(self.to_array(), np.float64))

    def storage(self) -> tuple[np.ndarray, ...]:
        return (self.values,)

    def common_columns(self) -> tuple[np.ndarray | slice, np.ndarray]:
        return slice(None), np.asarray(self.to_array(), np.float64)

    def entries_outside(self, common: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(0, np.intp), NO_VALUES

    def orient(self, coef: np.ndarray) -> np.ndarray:
        return coef.T

    def split(self, n_pieces: int) -> np.ndarray:
        return even_bounds(self.shape[0], n_pieces)

    def block_rows(self, n_outputs: int) -> int:
        if isinstance(self.layout, ColumnMajor):
            row_bytes = self.dtype.itemsize * (self.shape[1] + n_outputs)
            return _block_rows(row_bytes / _COLUMN_BLOCK_FACTOR, _TILE_ROWS, _MAX_COLUMN_BLOCK_ROWS)
        return _block_rows(self.values.strides[0] + 8, _BLOCK_ROWS[0] if n_outputs == 1 else _TILE_ROWS)

    def work(self, n_outputs: int) -> float:
        return costs.dense_pass_work(*self.shape, n_outputs)


class Sparse(Matrix):
    layout: Csr
    is_sparse = True

    def __init__(self, layout: Csr, width: int, ends: np.ndarray | None = None) -> None:
        """`ends` is the running count of the rows' entries, if known."""
        data, indices, starts, stops = layout
        unsigned = indices.view(np.uint32 if indices.itemsize == 4 else np.uint64)
        self.layout = Csr(frozen(data), frozen(unsigned), frozen(starts), frozen(stops))
        self.shape = (len(starts), width)
        self.dtype = data.dtype
        self._ends = (stops - starts).cumsum() if ends is None else ends
        self.n_entries = int(self._ends[-1]) if len(starts) else 0
        self.n_bytes = self.n_entries * (data.itemsize + indices.itemsize)

    @classmethod
    def from_csr(cls, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> "Sparse":
        """`indptr` starts at zero."""
        indptr = np.ascontiguousarray(indptr, np.int64)
        stops = indptr[1:]
        return cls(Csr(np.ascontiguousarray(data), np.ascontiguousarray(indices), indptr[:-1], stops), width, stops)

    @property
    def row_lengths(self) -> np.ndarray:
        return self.layout.stops - self.layout.starts

    @property
    def longest_row(self) -> int:
        return int(self.row_lengths.max(initial=0))

    def to_sparse(self) -> "Sparse":
        return self

    def in_float64(self) -> Matrix:
        data, indices, starts, stops = self.layout
        if data.dtype == np.float64 and indices.itemsize == 4:
            return self
        layout = Csr(data.astype(np.float64, copy=False), indices.astype(np.uint32, copy=False), starts, stops)
        return Sparse(layout, self.shape[1], self._ends)

    def take_rows(self, rows: np.ndarray | slice) -> Matrix:
        data, indices, starts, stops = self.layout
        return Sparse(Csr(data, indices, starts[rows].copy(), stops[rows].copy()), self.shape[1])

    def take_columns(self, kept: np.ndarray) -> Matrix:
        position = positions_of(kept, self.shape[1])
        n_parts = threads.parts(self.work(1))
        bounds = self.split(n_parts)
        heads = np.zeros(n_parts + 1, np.int64)
        threads.run(sparse_entries.count_entries, n_parts, bounds, self.layout, position, heads[1:])
        heads = heads.cumsum() + np.arange(n_parts + 1)  # each part needs one spare entry
        starts, stops = np.empty((2, self.shape[0]), np.int64)
        out = Csr(np.empty(heads[-1], self.dtype), np.empty(heads[-1], np.uint32), starts, stops)
        threads.run(sparse_entries.keep_columns, n_parts, bounds, heads, self.layout, position, out)
        return Sparse(out, len(kept))

    @cached_property
    def squared_norms(self) -> np.ndarray:
        """Of the rows, in float32."""
        norms = np.empty(self.shape[0], np.float32)
        n_parts = threads.parts(self.n_entries)
        threads.run(sparse_entries.squared_norms, n_parts, self.split(n_parts), self.layout, norms)
        return norms

    def scaled(self, factors: np.ndarray, values: np.ndarray) -> "Sparse":
        """Return the matrix with its columns multiplied by `factors`. It keeps its entries in `values`."""
        norms = np.empty(self.shape[0], np.float32)
        n_parts = threads.parts(self.work(1))
        threads.run(sparse_entries.scale_columns, n_parts, self.split(n_parts), self.layout, factors, values, norms)
        matrix = Sparse(self.layout._replace(data=values), self.shape[1], self._ends)
        matrix.squared_norms = norms
        return matrix

    @cached_property
    def outer_product_work(self) -> float:
        lengths = self.row_lengths + 1.0
        return costs.sparse_gram_row_work(float(lengths @ lengths) / max(len(lengths), 1))

    def renumbered(self) -> tuple["Sparse", np.ndarray]:
        """Return the matrix with a column for each stored entry, and the columns that those came from."""
        used = self.layout.indices[: self.layout.stops.max()]
        return Sparse(self.layout._replace(indices=np.arange(len(used), dtype=used.dtype)), len(used)), used

    def used_columns(self) -> np.ndarray:
        used = np.zeros(self.shape[1], np.bool_)
        n_parts = threads.parts(self.work(1))
        threads.run(sparse_entries.mark_columns, n_parts, self.split(n_parts), self.layout, used)
        return np.flatnonzero(used)

    def storage(self) -> tuple[np.ndarray, ...]:
        data, indices, starts, stops = self.layout
        lengths = self.row_lengths
        if len(starts) and np.array_equal(starts[1:], stops[:-1]):
            entries: Any = slice(starts[0], stops[-1])
        else:
            entries = np.arange(self.n_entries) + np.repeat(stops - self._ends, lengths)
        return data[entries], indices[entries], lengths

    def to_array(self) -> Any:
        data, indices, _ = self.storage()
        return sparse.csr_array((np.array(data), indices.astype(np.int64), np.append(0, self._ends)), shape=self.shape)

    def common_columns(self) -> tuple[np.ndarray | slice, np.ndarray]:
        counts = np.bincount(self.storage()[1].astype(np.intp), minlength=self.shape[1])
        columns = np.flatnonzero(2 * counts > self.shape[0])
        if not len(columns):
            return columns, np.empty((self.shape[0], 0))
        return columns, self.take_columns(columns).to_array().astype(np.float64).toarray()

    def entries_outside(self, common: Any) -> tuple[np.ndarray, np.ndarray]:
        data, indices, _ = self.storage()
        is_outside = (data != 0) & ~np.isin(indices, common)
        return indices[is_outside].astype(np.intp), np.abs(data[is_outside].astype(np.float64))

    def orient(self, coef: np.ndarray) -> np.ndarray:
        return coef

    def split(self, n_pieces: int) -> np.ndarray:
        if n_pieces == 1:
            return np.array([0, self.shape[0]])
        inner = np.searchsorted(self._ends, np.arange(1, n_pieces) * self.n_entries // n_pieces) + 1
        return np.concatenate([[0], np.minimum(inner, self.shape[0]), [self.shape[0]]])

    def block_rows(self, n_outputs: int) -> int:
        return _block_rows(self.n_bytes / max(self.shape[0], 1) + 8 * n_outputs)

    def work(self, n_outputs: int) -> float:
        return costs.sparse_pass_work(self.shape[0], self.n_entries, n_outputs)
