"""A validated matrix in memory: its layout for the kernels, and how a pass over it is split."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..kernels import dual, passes, sparse_columns
from ..kernels.layouts import ColumnMajor, Csr, Layout, RowMajor
from ..kernels.simd import MAX_LANES
from . import threads

NO_OFFSET = np.empty((0, 0))
# One kernel call does at most this much work per thread, about a quarter of a second, so that Ctrl-C is heard.
CALL_WORK = 200_000_000
_BLOCK_BYTES = 32_768  # a block is read twice, and should still be in the first-level cache


def frozen(array: np.ndarray) -> np.ndarray:
    """Return a read-only view, so that one compiled kernel serves writable and read-only input."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def padded(size: int) -> int:
    return -(-size // MAX_LANES) * MAX_LANES


def aligned(shape: tuple[int, ...], dtype: Any, fill: bool = False) -> np.ndarray:
    """Return an array that starts on a cache line, zeroed if `fill`."""
    if (size := math.prod(shape)) < 2048:  # too small to gain what aligning costs
        return np.zeros(shape, dtype)
    n_bytes = size * np.dtype(dtype).itemsize
    raw = (np.zeros if fill else np.empty)(n_bytes + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % 64)


class Matrix:
    """The products and subsets that the rest of the package needs. Subclasses hold the storage."""

    layout: Layout
    shape: tuple[int, int]
    dtype: np.dtype
    n_entries: int
    n_bytes: int

    def take_rows(self, rows: Any) -> "Matrix":
        raise NotImplementedError

    def take_columns(self, kept: np.ndarray) -> "Matrix":
        """Return the matrix of the columns `kept`, which are in increasing order."""
        raise NotImplementedError

    def to_array(self) -> Any:
        """Return a NumPy array or a SciPy CSR array with the same entries."""
        raise NotImplementedError

    def orient(self, coef: np.ndarray) -> np.ndarray:
        """Swap between (n_features + 1, n_outputs) and the layout's orientation."""
        raise NotImplementedError

    def split(self, n_pieces: int) -> np.ndarray:
        """Return the bounds of `n_pieces` runs of rows with equal work."""
        raise NotImplementedError

    def block_rows(self, n_outputs: int) -> int:
        raise NotImplementedError

    def work(self, n_outputs: int) -> float:
        """Return the cost of a pass, in units of about a quarter of a nanosecond."""
        raise NotImplementedError

    def scores(self, coef: np.ndarray, offset: np.ndarray = NO_OFFSET) -> np.ndarray:
        """Return X @ coef[:-1] + coef[-1] + offset.T, transposed to (n_outputs, n_rows)."""
        out = np.empty((coef.shape[1], self.shape[0]), coef.dtype)
        plan = Plan(self, coef.shape[1], coef.dtype, reduces=False)
        plan.run(passes.score_pass, self.layout, *plan.pack(coef), offset, out)
        return out

    def weighted_sums(self, values: np.ndarray, squared: bool = False, plan: "Plan | None" = None) -> np.ndarray:
        """Return [X, 1].T @ values.T, or the same with X's entries squared."""
        plan = plan or Plan(self, len(values), np.float64)
        return plan.reduce(passes.transpose_pass, self.layout, values, squared)[0]


class Dense(Matrix):
    def __init__(self, values: np.ndarray) -> None:
        if not (values.flags.aligned and (values.flags.c_contiguous or values.flags.f_contiguous)):
            values = values.copy(order="K")
        self.values = values = frozen(values)
        self.layout = RowMajor(values) if values.flags.c_contiguous else ColumnMajor(values.T)
        self.shape, self.dtype, self.n_entries, self.n_bytes = (
            values.shape,
            values.dtype,
            values.size,
            values.nbytes,
        )

    def take_rows(self, rows: Any) -> Matrix:
        if isinstance(rows, slice):
            return Dense(self.values[rows])
        by_row = self.values.flags.c_contiguous
        return Dense(self.values.take(rows, axis=0) if by_row else self.values.T.take(rows, axis=1).T)

    def take_columns(self, kept: np.ndarray) -> Matrix:
        by_row = self.values.flags.c_contiguous
        return Dense(self.values.take(kept, axis=1) if by_row else self.values.T.take(kept, axis=0).T)

    def to_array(self) -> np.ndarray:
        return self.values

    def orient(self, coef: np.ndarray) -> np.ndarray:
        return coef.T

    def split(self, n_pieces: int) -> np.ndarray:
        n_rows = self.shape[0]
        return np.array((0, n_rows)) if n_pieces == 1 else np.arange(n_pieces + 1) * n_rows // n_pieces

    def block_rows(self, n_outputs: int) -> int:
        if isinstance(self.layout, ColumnMajor):  # each column's run must span several cache lines
            return min(max(padded(8 * _BLOCK_BYTES // self.dtype.itemsize // (self.shape[1] + n_outputs)), 64), 1024)
        return min(max(padded(_BLOCK_BYTES // (self.values.strides[0] + 8)), 16 if n_outputs == 1 else 64), 256)

    def work(self, n_outputs: int) -> float:
        return self.n_entries * (0.8 + 0.2 * n_outputs) + 12.0 * self.shape[0] * n_outputs


class Sparse(Matrix):
    layout: Csr

    def __init__(
        self, data: np.ndarray, indices: np.ndarray, starts: np.ndarray, stops: np.ndarray, width: int, ends: Any = None
    ) -> None:
        """`ends` is the running count of the rows' entries, if known."""
        unsigned = indices.view(np.uint32 if indices.itemsize == 4 else np.uint64)
        self.layout = Csr(frozen(data), frozen(unsigned), frozen(starts), frozen(stops))
        self.shape, self.dtype = (len(starts), width), data.dtype
        self._ends = (stops - starts).cumsum() if ends is None else ends
        self.n_entries = int(self._ends[-1]) if len(starts) else 0
        self.n_bytes = self.n_entries * (data.itemsize + indices.itemsize)

    @classmethod
    def from_csr(cls, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> "Sparse":
        """`indptr` starts at zero."""
        indptr = np.ascontiguousarray(indptr, np.int64)
        stops = indptr[1:]
        return cls(np.ascontiguousarray(data), np.ascontiguousarray(indices), indptr[:-1], stops, width, stops)

    def take_rows(self, rows: Any) -> Matrix:
        data, indices, starts, stops = self.layout
        return Sparse(data, indices, starts[rows].copy(), stops[rows].copy(), self.shape[1])

    def take_columns(self, kept: np.ndarray) -> Matrix:
        position = np.zeros(self.shape[1], np.int32)
        position[kept] = np.arange(1, len(kept) + 1)
        bounds = self.split(threads.parts(self.work(1)))
        heads = np.zeros(len(bounds), np.int64)
        threads.run(sparse_columns.count_entries, len(bounds) - 1, bounds, self.layout, position, heads[1:])
        heads = heads.cumsum() + np.arange(len(bounds))
        data, indices = np.empty(heads[-1], self.dtype), np.empty(heads[-1], np.uint32)
        starts, stops = np.empty((2, self.shape[0]), np.int64)
        threads.run(
            sparse_columns.keep_columns,
            len(bounds) - 1,
            bounds,
            heads,
            self.layout,
            position,
            Csr(data, indices, starts, stops),
        )
        return Sparse(data, indices, starts, stops, len(kept))

    @cached_property
    def squared_norms(self) -> np.ndarray:
        """Of the rows, in float32."""
        norms, bounds = np.empty(self.shape[0], np.float32), self.split(threads.parts(self.n_entries))
        threads.run(dual.squared_norms, len(bounds) - 1, bounds, self.layout, norms)
        return norms

    def renumbered(self) -> tuple["Sparse", np.ndarray]:
        """Return the matrix with a column for each stored entry, and the columns that those came from."""
        data, indices, starts, stops = self.layout
        used = indices[: stops.max()]
        return Sparse(data, np.arange(len(used), dtype=indices.dtype), starts, stops, len(used)), used

    def used_columns(self) -> np.ndarray:
        used = np.zeros(self.shape[1], np.bool_)
        bounds = self.split(threads.parts(self.work(1)))
        threads.run(sparse_columns.mark_columns, len(bounds) - 1, bounds, self.layout, used)
        return np.flatnonzero(used)

    def to_array(self) -> Any:
        data, indices, starts, stops = self.layout
        at = np.arange(self.n_entries) + np.repeat(stops - self._ends, stops - starts)
        return sparse.csr_array((data[at], indices[at].astype(np.int64), np.append(0, self._ends)), shape=self.shape)

    def orient(self, coef: np.ndarray) -> np.ndarray:
        return coef

    def split(self, n_pieces: int) -> np.ndarray:
        if n_pieces == 1:
            return np.array([0, self.shape[0]])
        inner = np.searchsorted(self._ends, np.arange(1, n_pieces) * self.n_entries // n_pieces) + 1
        return np.concatenate([[0], np.minimum(inner, self.shape[0]), [self.shape[0]]])

    def block_rows(self, n_outputs: int) -> int:
        return min(
            max(padded(_BLOCK_BYTES * self.shape[0] // (self.n_bytes + 8 * n_outputs * self.shape[0] + 1)), 16),
            256,
        )

    def work(self, n_outputs: int) -> float:
        return self.n_entries * (6.0 if n_outputs == 1 else 12.0 + n_outputs) + 20.0 * self.shape[0] * n_outputs


class Plan:
    """The split of a matrix into parts, and the scratch that passes over it reuse."""

    def __init__(self, matrix: Matrix, n_outputs: int, dtype: Any, reduces: bool = True, work: float = 0.0) -> None:
        self.matrix, self.n_outputs, self.dtype = matrix, n_outputs, dtype
        work = work or matrix.work(n_outputs)
        n_parts = min(threads.parts(work), max(matrix.shape[0], 1))
        if reduces:
            # Every part clears and adds its own sums, which must stay small beside the pass and beside X.
            size = (matrix.shape[1] + 1) * n_outputs
            n_parts = min(n_parts, 1 + int(work // (4 * size)), 3 + matrix.n_bytes // (32 * size))
        n_calls = int(work // (4 * CALL_WORK * n_parts)) + 1
        bounds = matrix.split(n_calls * n_parts)
        self.n_parts, self.calls = n_parts, [bounds]
        if n_calls > 1:
            self.calls = [bounds[call * n_parts : (call + 1) * n_parts + 1] for call in range(n_calls)]
        self.block = np.zeros(
            (n_parts, n_outputs, min(matrix.block_rows(n_outputs), padded(matrix.shape[0] + 1))), dtype
        )
        self.row = np.zeros((n_parts, padded(n_outputs) + 2 * MAX_LANES), dtype)
        self._sums: np.ndarray | None = None

    def pack(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients as the layout reads them, and the intercepts."""
        return np.ascontiguousarray(self.matrix.orient(coef), self.dtype), coef[-1].astype(np.float64)

    def run(self, function: Any, *args: Any) -> None:
        for bounds in self.calls:
            threads.run(function, self.n_parts, bounds, self.block, self.row, *args)

    def reduce(self, function: Any, *args: Any) -> tuple[np.ndarray, float]:
        """Run a pass. Return its sums, shaped like coefficients and valid until the next pass, and the loss."""
        if self._sums is None:
            shape = self.matrix.orient(np.empty((self.matrix.shape[1] + 1, self.n_outputs), np.bool_)).shape
            self._sums = aligned((self.n_parts, *shape), self.dtype)
        sums, totals = self._sums, np.zeros((self.n_parts, self.n_outputs + 16))
        self.run(function, sums, totals, *args)
        if self.n_parts > 1:
            threads.run(passes.add_parts, threads.parts(2 * sums.size), sums.reshape(self.n_parts, -1))
            totals = totals.sum(axis=0, keepdims=True)
        out = self.matrix.orient(sums[0])
        out[-1] = totals[0, : self.n_outputs]
        return np.ascontiguousarray(out), float(totals[0, self.n_outputs])
