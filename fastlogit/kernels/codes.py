"""The layout of a table whose categorical columns are held as codes. Each stands for an indicator for each level."""

from typing import Any, NamedTuple

import numpy as np

from .jit import helper, kernel
from .layouts import ColumnMajor, Csr, add_gradient, add_scores, add_squares, write_entries
from .simd import add_item, cast, item, lanes, load, prefetch, splat, store

Four = tuple[Any, Any, Any, Any]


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
        if len(out) == 1:
            for i in range(start, stop, 4):
                _sum_levels(self, _four_from(i, stop), coef, out[0], i - start)
            return
        for i in range(start, stop):
            _score_levels(self, i, coef, row)
            for k in range(len(out)):
                add_item(out, k * out.shape[1] + i - start, item(row, k))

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


@helper(forceinline=True)
def _coefficient(codes: np.ndarray, at: int, first: int, coef: np.ndarray) -> Any:
    code = item(codes, at)
    return item(coef, first + code) if code >= 0 else cast(coef, 0)


@helper(forceinline=True)
def _sum_in(codes: np.ndarray, firsts: np.ndarray, rows: Four, coef: np.ndarray, sums: Four) -> Four:
    n_columns = codes.shape[1]
    a, b, c, d = sums
    for column in range(n_columns):
        first = item(firsts, column)
        a += _coefficient(codes, rows[0] * n_columns + column, first, coef)
        b += _coefficient(codes, rows[1] * n_columns + column, first, coef)
        c += _coefficient(codes, rows[2] * n_columns + column, first, coef)
        d += _coefficient(codes, rows[3] * n_columns + column, first, coef)
    return a, b, c, d


@helper(forceinline=True)
def _sum_levels(X: Codes, rows: Four, coef: np.ndarray, out: np.ndarray, at: int) -> None:
    """Add to out[at:] the sum of one column of coefficients over the levels of each of four rows.

    A row has too few codes of each width to pay for a loop by itself.
    """
    narrow, medium, wide = _firsts(X)
    sums = (item(out, at), item(out, at + 1), item(out, at + 2), item(out, at + 3))
    sums = _sum_in(X.narrow, narrow, rows, coef, sums)
    sums = _sum_in(X.medium, medium, rows, coef, sums)
    sums = _sum_in(X.wide, wide, rows, coef, sums)
    for r in range(4):
        out[np.uint64(at + r)] = sums[r]


@helper(forceinline=True)
def _add_in(codes: np.ndarray, firsts: np.ndarray, rows: Four, slopes: Four, out: np.ndarray) -> None:
    n_columns = codes.shape[1]
    for column in range(n_columns):
        first = item(firsts, column)
        for r in range(4):
            code = item(codes, rows[r] * n_columns + column)
            if code >= 0:
                add_item(out, first + code, slopes[r])


@helper(forceinline=True)
def _add_to_levels(X: Codes, rows: Four, slopes: np.ndarray, at: int, count: int, out: np.ndarray) -> None:
    """Add slopes[at:] to the levels of four rows, or of the first `count`, in one column of sums."""
    narrow, medium, wide = _firsts(X)
    zero = cast(out, 0)
    own = (
        cast(out, item(slopes, at)),
        cast(out, item(slopes, at + 1)) if count > 1 else zero,
        cast(out, item(slopes, at + 2)) if count > 2 else zero,
        cast(out, item(slopes, at + 3)) if count > 3 else zero,
    )
    _add_in(X.narrow, narrow, rows, own, out)
    _add_in(X.medium, medium, rows, own, out)
    _add_in(X.wide, wide, rows, own, out)


@helper(forceinline=True)
def _four_from(i: int, stop: int) -> Four:
    """Return the rows from i on. The last row before `stop` stands in for any beyond."""
    return i, min(i + 1, stop - 1), min(i + 2, stop - 1), min(i + 3, stop - 1)


@helper(forceinline=True)
def _four_of(rows: np.ndarray, at: int, count: int) -> Four:
    a, b, c, d = _four_from(at, count)
    return item(rows, a), item(rows, b), item(rows, c), item(rows, d)


@helper(forceinline=True)
def _score_levels(X: Codes, i: int, coef: np.ndarray, row: np.ndarray) -> None:
    """Set `row` to the sums of each output's coefficients over row i's levels."""
    width = coef.shape[1]
    for k in range(0, width, lanes(coef)):
        sums = splat(coef, 0)
        for column in range(len(X.firsts)):
            at = _level(X, i, column)
            if at >= 0:
                sums += load(coef, at * width + k, width - k, coef)
        store(row, k, None, sums)


@helper(forceinline=True)
def _spread_to_levels(X: Codes, i: int, row: np.ndarray, out: np.ndarray) -> None:
    """Add `row`, a slope for each output, to row i's levels."""
    width = out.shape[1]
    for k in range(0, width, lanes(out)):
        slopes = load(row, k, None, out)
        for column in range(len(X.firsts)):
            at = _level(X, i, column)
            if at >= 0:
                store(out, at * width + k, width - k, load(out, at * width + k, width - k, out) + slopes)


@helper
def _scatter(X: Codes, start: int, stop: int, slopes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """Add each row's slopes to its levels.

    It takes a few rows at a time. Down one column, an addition to a common level would wait for the one before.
    """
    if len(slopes) == 1:
        for i in range(start, stop, 4):
            _add_to_levels(X, _four_from(i, stop), slopes, i - start, stop - i, out)
        return
    for i in range(start, stop):
        for k in range(len(slopes)):
            row[k] = item(slopes, k * slopes.shape[1] + i - start)
        _spread_to_levels(X, i, row, out)


# What single_rows.py asks of this layout.


def prefetch_rows(X: Codes, far: int, near: int) -> None:
    prefetch(X.narrow, far * X.narrow.shape[1])
    prefetch(X.medium, far * X.medium.shape[1])
    prefetch(X.wide, far * X.wide.shape[1])
    for j in range(len(X.places)):
        prefetch(X.numbers, j * X.numbers.shape[1] + far)


def score_strip(X: Codes, rows: np.ndarray, count: int, coef: np.ndarray, scores: np.ndarray) -> None:
    store(scores, 0, None, splat(scores, 0))
    for r in range(0, count, 4):
        _sum_levels(X, _four_of(rows, r, count), coef, scores, r)
    for j in range(len(X.places)):
        for r in range(count):
            add_item(scores, r, item(X.numbers[j], item(rows, r)) * item(coef, X.places[j]))


def move_by_strip(X: Codes, rows: np.ndarray, count: int, multiples: np.ndarray, coef: np.ndarray) -> None:
    for r in range(0, count, 4):
        _add_to_levels(X, _four_of(rows, r, count), multiples, r, count - r, coef)
    for j in range(len(X.places)):
        move = 0.0
        for r in range(count):
            move += item(multiples, r) * item(X.numbers[j], item(rows, r))
        add_item(coef, X.places[j], move)


def score_row(X: Codes, i: int, near: int, coef: np.ndarray, row: np.ndarray) -> None:
    _score_levels(X, i, coef, row)
    for j in range(len(X.places)):
        for k in range(coef.shape[1]):
            row[k] += cast(coef, X.numbers[j, i]) * coef[X.places[j], k]


def move_by_row(X: Codes, i: int, following: int, row: np.ndarray, coef: np.ndarray) -> None:
    _spread_to_levels(X, i, row, coef)
    for j in range(len(X.places)):
        for k in range(coef.shape[1]):
            coef[X.places[j], k] += cast(coef, X.numbers[j, i]) * row[k]


@kernel
def copy_to_rows(
    part: int, n_parts: int, bounds: np.ndarray, heads: np.ndarray, X: Codes, position: np.ndarray, one_row: Any,
    out: Csr,
) -> None:  # fmt: skip
    """Copy to `out`, from heads[part] on, the entries whose column has a `position`, counted from 1.

    Each part has a row of each of the two arrays `one_row`. If `out` has no room for entries, only its starts and stops
    are set.
    """
    columns = one_row[0][part]
    values = one_row[1][part]
    head = np.uint64(heads[part])
    for i in range(bounds[part], bounds[part + 1]):
        out.starts[i] = head
        for at in range(write_entries(X, i, columns, values)):
            j = item(position, item(columns, at))
            if j > 0 and len(out.data):
                out.data[head] = item(values, at)
                out.indices[head] = j - 1
            head += np.uint64(j > 0)
        out.stops[i] = head
