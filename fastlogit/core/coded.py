"""A table with categorical columns in memory. It is the matrix of their indicators, which is never built."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..kernels.codes import Codes, copy_to_rows
from ..kernels.layouts import Csr
from ..kernels.simd import MAX_LANES
from . import costs, threads, tuning
from .matrix import Matrix, Sparse, even_bounds, frozen, positions_of

_WIDTHS = (np.int8, np.int16, np.int32)
_INTERLEAVED_CODES = 2**18  # at a time, so that they stay in cache while each column is written
_BLOCK_ROWS = 256


class Categorical(NamedTuple):
    """A categorical column, before it is laid out."""

    codes: np.ndarray
    n_levels: int
    first: int  # the matrix's column for its first level
    # The level of each code, or -1 for none; a negative code counts from the end. Without it, codes are the levels.
    table: np.ndarray | None = None


def _interleaved(columns: Sequence[Categorical], n_rows: int, dtype: Any) -> np.ndarray:
    """Return the columns' levels side by side."""
    out = np.empty((n_rows, len(columns)), dtype)
    tables = [None if column.table is None else column.table.astype(dtype) for column in columns]
    height = max(_INTERLEAVED_CODES // max(len(columns), 1), 1)
    for start in range(0, n_rows if columns else 0, height):
        rows = slice(start, start + height)
        for at, (column, table) in enumerate(zip(columns, tables, strict=True)):
            out[rows, at] = column.codes[rows] if table is None else table.take(column.codes[rows])
    return out


class Coded(Matrix):
    """`n_levels` has the number of levels of each categorical column, in the order of `layout.firsts`."""

    layout: Codes
    is_sparse = True

    def __init__(self, layout: Codes, n_levels: np.ndarray) -> None:
        self.layout = Codes(*(frozen(np.ascontiguousarray(array)) for array in layout))
        self.n_levels = n_levels
        n_numeric, n_rows = layout.numbers.shape
        self.shape = (n_rows, n_numeric + int(n_levels.sum()))
        self.dtype = layout.numbers.dtype
        self.n_entries = n_rows * self.longest_row
        self.n_bytes = sum(array.nbytes for array in self.storage())

    @classmethod
    def of(cls, numbers: np.ndarray, places: Any, columns: Sequence[Categorical]) -> "Coded":
        """`numbers` is shaped (numeric columns, rows), and `places` says which of the matrix's columns those are."""
        groups: list[list[Categorical]] = [[] for _ in _WIDTHS]
        for column in columns:
            groups[(column.n_levels > 2**7) + (column.n_levels > 2**15)].append(column)
        codes = [_interleaved(group, numbers.shape[1], dtype) for group, dtype in zip(groups, _WIDTHS, strict=True)]
        in_order = [column for group in groups for column in group]
        firsts = np.array([column.first for column in in_order], np.int64)
        layout = Codes(numbers, *codes, np.array(places, np.int64), firsts)  # type: ignore[call-arg, arg-type]
        return cls(layout, np.array([column.n_levels for column in in_order], np.int64))

    def _with_rows(self, numbers: np.ndarray, codes: Sequence[np.ndarray]) -> "Coded":
        narrow, medium, wide = codes
        return Coded(self.layout._replace(numbers=numbers, narrow=narrow, medium=medium, wide=wide), self.n_levels)

    @classmethod
    def stacked(cls, matrices: Sequence["Coded"]) -> "Coded":
        """Return a copy of the rows of matrices that have the same columns, one under another."""
        numbers, *codes = zip(*(matrix.storage() for matrix in matrices), strict=True)
        return matrices[0]._with_rows(np.concatenate(numbers, axis=1), [np.concatenate(own) for own in codes])

    def take_rows(self, rows: np.ndarray | slice) -> "Coded":
        numbers, *codes = self.storage()
        if isinstance(rows, slice):
            return self._with_rows(numbers[:, rows], [own[rows] for own in codes])
        return self._with_rows(numbers.take(rows, axis=1), [own.take(rows, axis=0) for own in codes])

    def take_columns(self, kept: np.ndarray) -> Matrix:
        """A few columns become sparse rows, whose passes do not read the codes of all the others."""
        position = positions_of(kept, self.shape[1])
        sample = self.take_rows(slice(None, None, -(-self.shape[0] // tuning.CODED_SAMPLE_ROWS) or 1))
        if sample._as_sparse(position, len(kept)).n_entries <= tuning.CODED_SPARSE_SHARE * sample.n_entries:
            return self._as_sparse(position, len(kept))
        layout = self.layout
        codes = [column for own in self.storage()[1:] for column in own.T]
        columns = []
        for own, first, n_levels in zip(codes, layout.firsts.tolist(), self.n_levels.tolist(), strict=True):
            new_first, new_last = np.searchsorted(kept, (first, first + n_levels)).tolist()
            if new_last > new_first:
                table = np.append(np.maximum(position[first : first + n_levels] - 1 - new_first, -1), -1)
                columns.append(Categorical(own, new_last - new_first, new_first, table))
        places = position[layout.places]
        return Coded.of(layout.numbers[places > 0], places[places > 0] - 1, columns)

    def _as_sparse(self, position: np.ndarray, width: int) -> Sparse:
        """Return the columns that have a `position`, counted from 1."""
        n_parts = min(threads.parts(self.work(1)), max(self.shape[0], 1))
        bounds = self.split(n_parts)
        length = self.longest_row + MAX_LANES  # the margin keeps parts' cache lines apart
        one_row = (np.empty((n_parts, length), np.int64), np.empty((n_parts, length)))
        starts, stops = np.empty((2, self.shape[0]), np.int64)

        def copy(heads: np.ndarray) -> Csr:
            out = Csr(np.empty(heads[-1]), np.empty(heads[-1], np.uint32), starts, stops)
            threads.run(copy_to_rows, n_parts, bounds, heads, self.layout, position, one_row, out)
            return out

        copy(np.zeros(n_parts + 1, np.int64))  # only counts
        counts = [stops[last - 1] if last > first else 0 for first, last in pairwise(bounds.tolist())]
        return Sparse(copy(np.cumsum([0, *counts])), width)

    @cached_property
    def squared_norms(self) -> np.ndarray:
        """Of the rows, in float32, as if each had a level in every column."""
        numbers = self.layout.numbers
        norms = np.einsum("ji,ji->i", numbers, numbers, dtype=np.float32, casting="same_kind")
        norms += len(self.n_levels)
        return norms

    def to_sparse(self) -> Sparse:
        return self._as_sparse(np.arange(1, self.shape[1] + 1, dtype=np.int32), self.shape[1])

    def in_float64(self) -> Matrix:
        return self.to_sparse()

    def to_array(self) -> Any:
        return self.to_sparse().to_array().sorted_indices()

    def storage(self) -> tuple[np.ndarray, ...]:
        return self.layout[:4]

    def common_columns(self) -> tuple[np.ndarray | slice, np.ndarray]:
        """Only numeric columns count, since a level gains nothing from a centre."""
        return self.layout.places, self.layout.numbers.T.astype(np.float64)

    def entries_outside(self, common: Any) -> tuple[np.ndarray, np.ndarray]:
        levels = []
        n_before = 0
        for codes in self.storage()[1:]:
            firsts = self.layout.firsts[n_before : n_before + codes.shape[1]]
            levels.append((codes + firsts)[codes >= 0])
            n_before += codes.shape[1]
        columns = np.concatenate(levels)
        return columns, np.ones(len(columns))

    def orient(self, coef: np.ndarray) -> np.ndarray:
        return coef

    def split(self, n_pieces: int) -> np.ndarray:
        return even_bounds(self.shape[0], n_pieces)

    def block_rows(self, n_outputs: int) -> int:
        return _BLOCK_ROWS

    def work(self, n_outputs: int) -> float:
        return costs.coded_pass_work(self.shape[0], len(self.layout.places), len(self.n_levels), n_outputs)

    @property
    def longest_row(self) -> int:
        return len(self.layout.places) + len(self.n_levels)

    @property
    def level_runs(self) -> list[slice]:
        firsts = self.layout.firsts
        return list(map(slice, firsts.tolist(), (firsts + self.n_levels).tolist()))

    @property
    def outer_product_work(self) -> float:
        return costs.sparse_gram_row_work((self.longest_row + 1) ** 2)
