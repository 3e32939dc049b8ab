"""The ways X can lie in memory. A layout is a few products over a block of rows.

A block of scores or slopes has shape (n_outputs, block rows), so that the families vectorise across
rows. Coefficients end with the intercept, which the products skip. They are (n_outputs, n_features + 1)
for the dense layouts and the transpose of that for Csr.
"""

from typing import Any, NamedTuple

import numpy as np

from .jit import helper, method
from .simd import add_item, cast, item, lanes, load, prefetch, splat, store, total
from .tiles import add_dots, add_product

add_scores = method("add_scores")
add_gradient = method("add_gradient")
add_squares = method("add_squares")
row_norms = method("row_norms")
copy_row = method("copy_row")

# The processor follows about this many columns at once with its own prefetching.
_STREAMS = 16
# Coefficients within this many bytes stay in the second-level cache, and prefetching them only costs.
CACHED_BYTES = 1_000_000
_LOOKAHEAD = 48
_STREAM = 256  # entries of X itself are fetched this far ahead


class RowMajor(NamedTuple):
    """A dense C-ordered matrix."""

    values: np.ndarray

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        """Add the products of rows start..stop-1 with `coef` to `out`; `row` is scratch, one per output."""
        add_dots(coef, self.values[start:stop], 4096 + 4 * self.values.strides[0], out)

    def add_gradient(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        """Add the rows, weighted by `slopes`, to `out`."""
        add_product(slopes, self.values[start:stop], (stop - start) * self.values.strides[0], out)

    def add_squares(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        """Add the rows' squared entries, weighted by `slopes`, to `out`."""
        n_features = self.values.shape[1]
        for k in range(len(out)):
            for j in range(0, n_features, lanes(out)):
                at, count = k * out.shape[1] + j, n_features - j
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
            store(out, j, n_features - j, (x - load(centre, j, None, x)) * load(scale, j, None, x) * factor)


class ColumnMajor(NamedTuple):
    """A dense Fortran-ordered matrix, held as its transpose. The methods are those of RowMajor."""

    columns: np.ndarray

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        for j in range(0, len(self.columns), _STREAMS):
            block = self.columns[j : j + _STREAMS, start:stop]
            add_product(coef[:, j:], block, _STREAMS * self.columns.strides[0], out)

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
        _scatter(self, start, stop, slopes, row, None, out)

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
            value, unit = item(self.data, at), scale[j] * factor
            # Centring first keeps a column's offset from rounding away its spread. A duplicate entry just adds.
            is_first = out[j] == cast(out, -centre[j] * scale[j] * factor)
            out[j] = (value - centre[j]) * unit if is_first else out[j] + value * unit


@helper(forceinline=True)
def lookahead(coef: np.ndarray) -> int:
    """Return how many entries ahead to prefetch rows of `coef`; zero turns prefetching off."""
    return 0 if coef.size * coef.itemsize < CACHED_BYTES else max(_LOOKAHEAD // ((coef.shape[1] + 15) // 16), 8)


@helper(forceinline=True)
def _safe(X: Csr, i: int, ahead: int) -> int:
    """Shorten `ahead` so that the look-ahead from row i stays inside `indices`."""
    return min(ahead, len(X.indices) - item(X.stops, i))


@helper(forceinline=True)
def _entry(X: Csr, at: int, squared: bool | None, like: np.ndarray) -> Any:
    value = cast(like, item(X.data, at))
    return value if squared is None else value * value


@helper(forceinline=True)
def _product(X: Csr, at: int, coef: np.ndarray) -> Any:
    return cast(coef, item(X.data, at)) * item(coef, item(X.indices, at))


@helper(forceinline=True)
def _fetch_four(X: Csr, at: int, ahead: int, stream: int, coef: np.ndarray) -> None:
    """Prefetch the coefficients of four entries `ahead` of `at`, and the entries `stream` ahead."""
    prefetch(X.data, at + stream)
    prefetch(X.indices, at + stream)
    if ahead:
        for step in range(4):
            prefetch(coef, item(X.indices, at + ahead + step))


@helper(forceinline=True)
def row_dot(X: Csr, i: int, coef: np.ndarray, ahead: int, stream: int = _STREAM) -> Any:
    """Return the product of row i with one column of coefficients."""
    at, stop, ahead = item(X.starts, i), item(X.stops, i), _safe(X, i, ahead)
    even = odd = cast(coef, 0)
    while at + 3 < stop:
        _fetch_four(X, at, ahead, stream, coef)
        even += _product(X, at, coef) + _product(X, at + 1, coef)
        odd += _product(X, at + 2, coef) + _product(X, at + 3, coef)
        at += 4
    while at < stop:
        even += _product(X, at, coef)
        at += 1
    return even + odd


@helper(forceinline=True)
def add_row(
    X: Csr, i: int, slope: Any, ahead: int, squared: bool | None, out: np.ndarray, stream: int = _STREAM
) -> None:
    """Add `slope` times row i, or times its squares, to one column."""
    at, stop, ahead = item(X.starts, i), item(X.stops, i), _safe(X, i, ahead)
    while at + 3 < stop:
        _fetch_four(X, at, ahead, stream, out)
        for step in range(4):
            add_item(out, item(X.indices, at + step), slope * _entry(X, at + step, squared, out))
        at += 4
    while at < stop:
        add_item(out, item(X.indices, at), slope * _entry(X, at, squared, out))
        at += 1


@helper(forceinline=True)
def row_scores(X: Csr, i: int, coef: np.ndarray, ahead: int, row: np.ndarray) -> None:
    """Set `row`, which is padded, to the product of row i with `coef`, shaped (features, outputs)."""
    width, ahead = coef.shape[1], _safe(X, i, ahead)
    for k in range(0, width, lanes(coef)):
        sums, count = splat(coef, 0), min(width - k, lanes(coef))
        for at in range(item(X.starts, i), item(X.stops, i)):
            if ahead:
                later = item(X.indices, at + ahead) * width + k
                prefetch(coef, later)
                prefetch(coef, later + count - 1)
            sums += load(coef, item(X.indices, at) * width + k, count, coef) * item(X.data, at)
        store(row, k, None, sums)


@helper(forceinline=True)
def add_outer(X: Csr, i: int, row: np.ndarray, ahead: int, squared: bool | None, out: np.ndarray) -> None:
    """Add the outer product of row i, or of its squares, with `row` to `out`."""
    width, ahead = out.shape[1], _safe(X, i, ahead)
    for k in range(0, width, lanes(out)):
        slopes, count = load(row, k, None, out), min(width - k, lanes(out))
        for at in range(item(X.starts, i), item(X.stops, i)):
            if ahead:
                later = item(X.indices, at + ahead) * width + k
                prefetch(out, later)
                prefetch(out, later + count - 1)
            target = item(X.indices, at) * width + k
            store(out, target, count, load(out, target, count, out) + slopes * _entry(X, at, squared, out))


@helper
def _scatter(X: Csr, start: int, stop: int, slopes: Any, row: Any, squared: bool | None, out: np.ndarray) -> None:
    # The block is in cache by now, so memory is free to bring the next one.
    ahead, stream = lookahead(out), item(X.stops, stop - 1) - item(X.starts, start)
    for i in range(start, stop):
        if len(slopes) == 1:
            add_row(X, i, item(slopes, i - start), ahead, squared, out, stream)
        else:
            for k in range(len(slopes)):
                row[k] = item(slopes, k * slopes.shape[1] + i - start)
            add_outer(X, i, row, ahead, squared, out)


Layout = RowMajor | ColumnMajor | Csr
