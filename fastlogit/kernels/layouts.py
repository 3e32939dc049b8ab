"""The ways X can lie in memory. A layout is a few products over a block of rows.

A block of scores or slopes has shape (n_outputs, block rows), so that the families vectorise across
rows. Coefficients end with the intercept, which the products skip. They are (n_outputs, n_features + 1)
for the dense layouts and the transpose of that for Csr.

Every layout has the five methods that RowMajor documents. Kernels call them as functions, `add_scores(X, ...)`; see
`jit.method`. Loads and stores address an array by flat position; see simd.py.
"""

from typing import Any, NamedTuple

import numpy as np

from .cpu import FLOATS_PER_LINE
from .jit import helper, method
from .simd import add_item, cast, item, lanes, load, prefetch, splat, store, total
from .tiles import add_dots, add_product

add_scores = method("add_scores")
add_gradient = method("add_gradient")
add_squares = method("add_squares")
row_norms = method("row_norms")
copy_row = method("copy_row")
write_entries = method("write_entries", forceinline=True)  # only sparse layouts have it
coefficient = method("coefficient", forceinline=True)  # only Csr and single_rows.Thresholded have it

# The processor follows about this many columns at once with its own prefetching.
_COLUMNS_AT_ONCE = 16
# Coefficients within this many bytes stay in the second-level cache, and prefetching them only costs.
CACHED_BYTES = 1_000_000

# How far ahead to prefetch.
_DENSE_BYTES_AHEAD = 4096  # one page
_DENSE_ROWS_AHEAD = 4  # in addition to that page
_SPARSE_ENTRIES_AHEAD = 256  # for the entries of X itself
_COEF_LINES_AHEAD = 48  # cache lines of the coefficients that later entries will read
_LEAST_COEF_ROWS_AHEAD = 8  # ... however many lines one row of coefficients takes


class RowMajor(NamedTuple):
    """A dense C-ordered matrix."""

    values: np.ndarray

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        """Add the products of rows start..stop-1 with `coef` to `out`; `row` is scratch, one per output."""
        bytes_ahead = _DENSE_BYTES_AHEAD + _DENSE_ROWS_AHEAD * self.values.strides[0]
        add_dots(coef, self.values[start:stop], bytes_ahead, out)

    def add_gradient(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        """Add the rows, weighted by `slopes`, to `out`."""
        bytes_ahead = (stop - start) * self.values.strides[0]  # this block is in cache, so fetch the next one
        add_product(slopes, self.values[start:stop], bytes_ahead, out)

    def add_squares(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        """Add the rows' squared entries, weighted by `slopes`, to `out`."""
        n_features = self.values.shape[1]
        for k in range(len(out)):
            for j in range(0, n_features, lanes(out)):
                at = k * out.shape[1] + j
                count = n_features - j
                sums = load(out, at, count, out)
                for i in range(start, stop):
                    x = load(self.values, i * n_features + j, count, out)
                    sums += x * x * item(slopes, k * slopes.shape[1] + i - start)
                store(out, at, count, sums)

    def row_norms(self, start: int, stop: int, centre: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
        """Set out[i] to the squared norm of row i, centred and scaled. `centre` and `scale` are padded."""
        n_features = self.values.shape[1]
        for i in range(start, stop):
            sums = splat(out, 0)
            for j in range(0, n_features, lanes(out)):
                x = load(self.values, i * n_features + j, n_features - j, out)
                z = (x - load(centre, j, None, out)) * load(scale, j, None, out)
                sums += z * z
            out[i] = total(sums)

    def copy_row(self, i: int, later: int, centre: np.ndarray, scale: np.ndarray, factor: float, out: Any) -> None:
        """Write row i, centred, scaled and times `factor`, to `out`. Row `later` will be wanted soon."""
        n_features = self.values.shape[1]
        for j in range(0, n_features, lanes(centre)):
            prefetch(self.values, later * n_features + j)
            x = load(self.values, i * n_features + j, n_features - j, centre)
            z = (x - load(centre, j, None, x)) * load(scale, j, None, x)
            store(out, j, n_features - j, z * factor)


class ColumnMajor(NamedTuple):
    """A dense Fortran-ordered matrix, held as its transpose. The methods are those of RowMajor."""

    columns: np.ndarray

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        for j in range(0, len(self.columns), _COLUMNS_AT_ONCE):
            block = self.columns[j : j + _COLUMNS_AT_ONCE, start:stop]
            add_product(coef[:, j:], block, _COLUMNS_AT_ONCE * self.columns.strides[0], out)

    def add_gradient(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        add_dots(slopes, self.columns[:, start:stop], 0, out)

    def add_squares(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        for j in range(len(self.columns)):
            for k in range(len(out)):
                sums = splat(out, 0)
                for i in range(start, stop, lanes(out)):
                    x = load(self.columns, j * self.columns.shape[1] + i, stop - i, out)
                    sums += x * x * load(slopes, k * slopes.shape[1] + i - start, stop - i, out)
                out[k, j] += total(sums)

    def row_norms(self, start: int, stop: int, centre: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
        for i in range(start, stop):
            out[i] = 0.0
        for j in range(len(self.columns)):
            for i in range(start, stop, lanes(out)):
                z = (load(self.columns, j * self.columns.shape[1] + i, stop - i, out) - centre[j]) * scale[j]
                store(out, i, stop - i, load(out, i, stop - i, out) + z * z)

    def copy_row(self, i: int, later: int, centre: np.ndarray, scale: np.ndarray, factor: float, out: Any) -> None:
        n_rows = self.columns.shape[1]
        for j in range(len(self.columns)):
            prefetch(self.columns, j * n_rows + later)
            out[j] = (item(self.columns, j * n_rows + i) - centre[j]) * scale[j] * factor


class Csr(NamedTuple):
    """Sparse rows. Row i is entries starts[i]..stops[i]-1, so a subset of rows shares the entries."""

    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        ahead = lookahead(coef)
        for i in range(start, stop):
            if len(out) == 1:
                add_item(out, i - start, row_dot(self, i, coef, ahead))
            else:
                row_scores(self, i, coef, ahead, row)
                for k in range(len(out)):
                    add_item(out, k * out.shape[1] + i - start, item(row, k))

    def add_gradient(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        _scatter(self, start, stop, slopes, row, None, out)  # not squared; see `_entry`

    def add_squares(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        _scatter(self, start, stop, slopes, row, True, out)

    def row_norms(self, start: int, stop: int, centre: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
        for i in range(start, stop):
            norm = 0.0  # not centred: that would read every column
            for at in range(self.starts[i], self.stops[i]):
                z = item(self.data, at) * item(scale, item(self.indices, at))
                norm += z * z
            out[i] = norm

    def copy_row(self, i: int, later: int, centre: np.ndarray, scale: np.ndarray, factor: float, out: Any) -> None:
        prefetch(self.data, self.starts[later])
        prefetch(self.indices, self.starts[later])
        for j in range(len(out)):
            out[j] = -centre[j] * scale[j] * factor
        for at in range(self.starts[i], self.stops[i]):
            j = item(self.indices, at)
            value = item(self.data, at)
            multiplier = scale[j] * factor
            # Subtracting the centre before scaling keeps a column's offset from rounding away its spread.
            # If out[j] has changed since the fill above, this entry repeats a column, and is added to it.
            is_first = out[j] == cast(out, -centre[j] * scale[j] * factor)
            out[j] = (value - centre[j]) * multiplier if is_first else out[j] + value * multiplier

    def write_entries(self, i: int, columns: np.ndarray, values: np.ndarray) -> int:
        """Write the column and the value of each entry of row i, in any order. Return how many there are."""
        start = item(self.starts, i)
        count = item(self.stops, i) - start
        for at in range(count):
            columns[at] = item(self.indices, start + at)
            values[at] = item(self.data, start + at)
        return count

    def coefficient(self, j: int, stored: Any) -> Any:
        """Return the coefficient of column j, or a vector of them, from what the table holds."""
        return stored


@helper(forceinline=True)
def lookahead(coef: np.ndarray) -> int:
    """Return how many entries ahead to prefetch rows of `coef`; zero turns prefetching off."""
    if coef.size * coef.itemsize < CACHED_BYTES:
        return 0
    lines_per_row = (coef.shape[1] + FLOATS_PER_LINE - 1) // FLOATS_PER_LINE
    return max(_COEF_LINES_AHEAD // lines_per_row, _LEAST_COEF_ROWS_AHEAD)


@helper(forceinline=True)
def _clip_ahead(X: Csr, i: int, ahead: int) -> int:
    """Shorten `ahead` so that the look-ahead from row i stays inside `indices`."""
    return min(ahead, len(X.indices) - item(X.stops, i))


@helper(forceinline=True)
def _entry(X: Csr, at: int, squared: bool | None, like: np.ndarray) -> Any:
    """Return a stored value in `like`'s dtype, or its square.

    `squared` is True or None, never False: None has a type of its own, so Numba compiles the test away.
    """
    value = cast(like, item(X.data, at))
    return value if squared is None else value * value


@helper(forceinline=True)
def entry_product(X: Csr, at: int, coef: np.ndarray) -> Any:
    """Return a stored value times its column's coefficient."""
    j = item(X.indices, at)
    return cast(coef, item(X.data, at)) * coefficient(X, j, item(coef, j))


@helper(forceinline=True)
def _prefetch_four(X: Csr, at: int, ahead: int, entries_ahead: int, coef: np.ndarray) -> None:
    """Prefetch X's own entries at `at + entries_ahead`, and the coefficients of four entries from `at + ahead`."""
    prefetch(X.data, at + entries_ahead)
    prefetch(X.indices, at + entries_ahead)
    if ahead:
        for step in range(4):
            prefetch(coef, item(X.indices, at + ahead + step))


@helper(forceinline=True)
def row_dot(X: Csr, i: int, coef: np.ndarray, ahead: int, entries_ahead: int = _SPARSE_ENTRIES_AHEAD) -> Any:
    """Return the product of row i with one column of coefficients."""
    at = item(X.starts, i)
    stop = item(X.stops, i)
    ahead = _clip_ahead(X, i, ahead)
    even = odd = cast(coef, 0)  # two sums, so that an addition need not wait for the one before
    while at + 3 < stop:
        _prefetch_four(X, at, ahead, entries_ahead, coef)
        even += entry_product(X, at, coef) + entry_product(X, at + 1, coef)
        odd += entry_product(X, at + 2, coef) + entry_product(X, at + 3, coef)
        at += 4
    while at < stop:
        even += entry_product(X, at, coef)
        at += 1
    return even + odd


@helper(forceinline=True)
def add_row(
    X: Csr,
    i: int,
    slope: Any,
    ahead: int,
    squared: bool | None,
    out: np.ndarray,
    entries_ahead: int = _SPARSE_ENTRIES_AHEAD,
) -> None:
    """Add `slope` times row i, or times its squares, to one column."""
    at = item(X.starts, i)
    stop = item(X.stops, i)
    ahead = _clip_ahead(X, i, ahead)
    while at + 3 < stop:
        _prefetch_four(X, at, ahead, entries_ahead, out)
        for step in range(4):
            add_item(out, item(X.indices, at + step), slope * _entry(X, at + step, squared, out))
        at += 4
    while at < stop:
        add_item(out, item(X.indices, at), slope * _entry(X, at, squared, out))
        at += 1


@helper(forceinline=True)
def row_scores(X: Csr, i: int, coef: np.ndarray, ahead: int, row: np.ndarray) -> None:
    """Set `row`, which is padded, to the product of row i with `coef`, shaped (features, outputs)."""
    width = coef.shape[1]
    ahead = _clip_ahead(X, i, ahead)
    for k in range(0, width, lanes(coef)):
        sums = other_sums = splat(coef, 0)  # they take turns, so that an addition need not wait for the one before
        count = min(width - k, lanes(coef))
        for at in range(item(X.starts, i), item(X.stops, i)):
            if ahead:
                later = item(X.indices, at + ahead) * width + k
                prefetch(coef, later)
                prefetch(coef, later + count - 1)
            j = item(X.indices, at)
            product = coefficient(X, j, load(coef, j * width + k, count, coef)) * item(X.data, at)
            sums, other_sums = other_sums, sums + product
        store(row, k, None, sums + other_sums)


@helper(forceinline=True)
def add_outer(X: Csr, i: int, row: np.ndarray, ahead: int, squared: bool | None, out: np.ndarray) -> None:
    """Add the outer product of row i, or of its squares, with `row` to `out`."""
    width = out.shape[1]
    ahead = _clip_ahead(X, i, ahead)
    for k in range(0, width, lanes(out)):
        slopes = load(row, k, None, out)
        count = min(width - k, lanes(out))
        for at in range(item(X.starts, i), item(X.stops, i)):
            if ahead:
                later = item(X.indices, at + ahead) * width + k
                prefetch(out, later)
                prefetch(out, later + count - 1)
            target = item(X.indices, at) * width + k
            store(out, target, count, load(out, target, count, out) + slopes * _entry(X, at, squared, out))


@helper
def _scatter(X: Csr, start: int, stop: int, slopes: Any, row: Any, squared: bool | None, out: np.ndarray) -> None:
    """Add rows start..stop-1, or their squares, weighted by `slopes`, to `out`."""
    ahead = lookahead(out)
    # This block is in cache by now, so prefetch one whole block ahead.
    entries_ahead = item(X.stops, stop - 1) - item(X.starts, start)
    for i in range(start, stop):
        if len(slopes) == 1:
            add_row(X, i, item(slopes, i - start), ahead, squared, out, entries_ahead)
        else:
            for k in range(len(slopes)):
                row[k] = item(slopes, k * slopes.shape[1] + i - start)
            add_outer(X, i, row, ahead, squared, out)


Layout = RowMajor | ColumnMajor | Csr  # or Codes, which codes.py builds on these
