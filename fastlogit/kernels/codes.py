"""The layout of a table whose categorical columns are held as codes. Each stands for an indicator for each level."""

from typing import Any, NamedTuple

import numpy as np

from .jit import helper, kernel
from .layouts import ColumnMajor, Csr, add_gradient, add_scores, add_squares, write_entries
from .simd import add_item, cast, item, lanes, load, splat, store


class Codes(NamedTuple):
    """Numeric columns, and categorical ones in three widths. The methods are those of Csr.

    A code is a level's number within its column. A negative one stands for no level at all.
    Coefficients are oriented as for Csr.
    """

    numbers: np.ndarray  # (numeric columns, rows)
    narrow: np.ndarray  # (rows, columns), int8
    medium: np.ndarray  # int16
    wide: np.ndarray  # int32
    places: np.ndarray  # the coefficient of each numeric column, in increasing order
    firsts: np.ndarray  # the coefficient of the first level of each narrow column, then of each medium and wide one

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        j = 0
        while j < len(self.places):
            run, own = _numeric_run(self, j, coef)
            add_scores(run, start, stop, own, row, out)
            j += len(run.columns)
        narrow_firsts, medium_firsts, wide_firsts = _firsts(self)
        _gather(self.narrow, narrow_firsts, start, stop, coef, row, out)
        _gather(self.medium, medium_firsts, start, stop, coef, row, out)
        _gather(self.wide, wide_firsts, start, stop, coef, row, out)

    def add_gradient(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        j = 0
        while j < len(self.places):
            run, own = _numeric_run(self, j, out)
            add_gradient(run, start, stop, slopes, row, own)
            j += len(run.columns)
        _scatter(self, start, stop, slopes, row, out)

    def add_squares(self, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        j = 0
        while j < len(self.places):
            run, own = _numeric_run(self, j, out)
            add_squares(run, start, stop, slopes, row, own)
            j += len(run.columns)
        _scatter(self, start, stop, slopes, row, out)  # an indicator is its own square

    def row_norms(self, start: int, stop: int, centre: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
        for i in range(start, stop):
            norm = 0.0
            for j in range(len(self.places)):
                z = (self.numbers[j, i] - centre[self.places[j]]) * scale[self.places[j]]
                norm += z * z
            for column in range(len(self.firsts)):  # levels are not centred: that would read every one
                at = _level(self, i, column)
                if at >= 0:
                    norm += item(scale, at) ** 2
            out[i] = norm

    def copy_row(self, i: int, later: int, centre: np.ndarray, scale: np.ndarray, factor: float, out: Any) -> None:
        for j in range(len(out)):
            out[j] = -centre[j] * scale[j] * factor
        for j in range(len(self.places)):
            at = self.places[j]
            out[at] = (self.numbers[j, i] - centre[at]) * scale[at] * factor
        for column in range(len(self.firsts)):
            at = _level(self, i, column)
            if at >= 0:
                out[at] = (1.0 - centre[at]) * scale[at] * factor

    def write_entries(self, i: int, columns: np.ndarray, values: np.ndarray) -> int:
        count = len(self.places)
        for j in range(count):
            columns[j] = self.places[j]
            values[j] = self.numbers[j, i]
        for column in range(len(self.firsts)):
            at = _level(self, i, column)
            columns[np.uint64(count)] = at
            values[np.uint64(count)] = 1.0
            count += at >= 0
        return count


@helper(forceinline=True)
def _numeric_run(X: Codes, first: int, coef: np.ndarray) -> tuple[ColumnMajor, np.ndarray]:
    """Return the numeric columns from `first` on that have no levels between them, and their part of `coef`."""
    place = X.places[first]
    count = 1
    while first + count < len(X.places) and X.places[first + count] == place + count:
        count += 1
    return ColumnMajor(X.numbers[first : first + count]), coef[place : place + count].T


@helper(forceinline=True)
def _firsts(X: Codes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_narrow = X.narrow.shape[1]
    return X.firsts, X.firsts[n_narrow:], X.firsts[n_narrow + X.medium.shape[1] :]


@helper(forceinline=True)
def _level_in(codes: np.ndarray, i: int, column: int, first: int) -> int:
    code = item(codes, i * codes.shape[1] + column)
    return first + code if code >= 0 else -1


@helper(forceinline=True)
def _level(X: Codes, i: int, column: int) -> int:
    """Return the coefficient of row i's level in a categorical column, or -1 if it has none."""
    first = item(X.firsts, column)
    if column < X.narrow.shape[1]:
        return _level_in(X.narrow, i, column, first)
    column -= X.narrow.shape[1]
    if column < X.medium.shape[1]:
        return _level_in(X.medium, i, column, first)
    return _level_in(X.wide, i, column - X.medium.shape[1], first)


@helper
def _gather(codes: Any, firsts: Any, start: int, stop: int, coef: Any, row: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` the coefficients of the rows' levels in the columns of one width."""
    n_columns = codes.shape[1]
    width = coef.shape[1]
    if width == 1:
        # Column by column: the rows do not wait for each other, and one column's coefficients stay in cache.
        for column in range(n_columns):
            own = coef[firsts[column] :]
            for i in range(start, stop):
                code = item(codes, i * n_columns + column)
                if code >= 0:
                    add_item(out, i - start, item(own, code))
    elif n_columns:
        for i in range(start, stop):
            for k in range(0, width, lanes(coef)):
                sums = splat(coef, 0)
                for column in range(n_columns):
                    code = item(codes, i * n_columns + column)
                    if code >= 0:
                        sums += load(coef, (item(firsts, column) + code) * width + k, width - k, coef)
                store(row, k, None, sums)
            for k in range(width):
                add_item(out, k * out.shape[1] + i - start, item(row, k))


@helper(forceinline=True)
def _add_to_levels(codes: np.ndarray, firsts: np.ndarray, i: int, slope: Any, out: np.ndarray) -> None:
    for column in range(codes.shape[1]):
        code = item(codes, i * codes.shape[1] + column)
        if code >= 0:
            add_item(out, item(firsts, column) + code, slope)


@helper
def _scatter(X: Codes, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """Add each row's slopes to its levels.

    It goes row by row. Down one column, an addition to a common level would wait for the one before.
    """
    narrow_firsts, medium_firsts, wide_firsts = _firsts(X)
    width = len(slopes)
    if width == 1:
        for i in range(start, stop):
            slope = cast(out, item(slopes, i - start))
            _add_to_levels(X.narrow, narrow_firsts, i, slope, out)
            _add_to_levels(X.medium, medium_firsts, i, slope, out)
            _add_to_levels(X.wide, wide_firsts, i, slope, out)
        return
    for i in range(start, stop):
        for k in range(width):
            row[k] = item(slopes, k * slopes.shape[1] + i - start)
        for k in range(0, width, lanes(out)):
            own = load(row, k, None, out)
            for column in range(len(X.firsts)):
                at = _level(X, i, column)
                if at >= 0:
                    store(out, at * width + k, width - k, load(out, at * width + k, width - k, out) + own)


@kernel
def copy_to_rows(
    part: int, n_parts: int, bounds: np.ndarray, heads: np.ndarray, X: Codes, position: np.ndarray, one_row: Any,
    out: Csr,
) -> None:  # fmt: skip
    """Copy to `out`, from heads[part] on, the entries whose column has a `position`, counted from 1.

    Each part needs one spare entry, and a row of each of the two arrays `one_row`. If `out` has no room for entries,
    only its starts and stops are set.
    """
    columns = one_row[0][part]
    values = one_row[1][part]
    head = np.uint64(heads[part])
    for i in range(bounds[part], bounds[part + 1]):
        out.starts[i] = head
        for at in range(write_entries(X, i, columns, values)):
            j = item(position, item(columns, at))
            if len(out.data):
                out.data[head] = item(values, at)
                out.indices[head] = j - 1
            head += np.uint64(j > 0)
        out.stops[i] = head
