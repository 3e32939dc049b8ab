"""Robust column statistics from a few rows. They steer the solvers, and never decide the answer.

Conjugate gradients centre by the curvature-weighted mean instead, which decouples the intercept exactly, and SGD
keeps running statistics, because it never sees all of its rows.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ..kernels.passes import Frame
from .devices import DeviceMatrix
from .matrix import NO_VALUES, Matrix, padded

_SAMPLE_ENTRIES = 100_000
FEWEST_ROWS = 64  # in a sample for these statistics, however wide the rows are
_ROWS_PER_SAMPLED_ROW = 128  # the sample is this many rows, and one more for each this many of X
_MEDIAN_ROWS = 31
GOLDEN_RATIO = 0.6180339887498949
_SPIKE = 6.0  # in root mean squares: a normal sample has no entry this far out
_OUTLYING_SHARE = 0.999  # of a column's sum of squares. Rare pixels reach 0.9, and are better left in.
_UNSEEN_SQUARES = 0.5  # for a column that is constant in the sample, which is taken for a rare indicator


@lru_cache(maxsize=16)
def spread_positions(n_rows: int, size: int) -> np.ndarray:
    """Spread `size` positions by the golden ratio, which does not lock on to periodic data."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort((np.arange(1, size + 1) * GOLDEN_RATIO % 1.0 * n_rows).astype(np.intp))


def make_frame(centre: np.ndarray, scale: np.ndarray) -> Frame:
    padded_centre, padded_scale = np.zeros((2, padded(len(centre))))
    padded_centre[: len(centre)] = centre
    padded_scale[: len(centre)] = scale
    return Frame(padded_centre, padded_scale)


def _rough_medians(values: Any, xp: Any = np) -> Any:
    """Return each column's median over a few of the rows, in the array library `xp`."""
    few = values[:: max(values.shape[0] // _MEDIAN_ROWS, 1), :]
    return xp.sort(few, axis=0)[few.shape[0] // 2, :]


def _log_sums(distances: Any, xp: Any = np) -> tuple[Any, Any]:
    """Return how many of each column's distances are not zero, and the sum of their logarithms."""
    is_apart = distances > 0
    counts = xp.sum(xp.astype(is_apart, xp.float64), axis=0)
    return counts, xp.sum(xp.log(xp.where(is_apart, distances, 1.0)), axis=0)


class ColumnStats:
    """Statistics of a sample of `matrix`'s rows, each computed on first use."""

    def __init__(self, matrix: Matrix, is_sample: bool = False) -> None:
        self._matrix = matrix
        if is_sample:
            self.sample = matrix

    def restrict(self, columns: np.ndarray) -> "ColumnStats":
        """Return the statistics of some columns, which are in increasing order."""
        return type(self)(self.sample.take_columns(columns), is_sample=True)

    @cached_property
    def sample(self) -> Matrix:
        """Rows from all over the matrix."""
        n_rows = self._matrix.shape[0]
        affordable = max(self._matrix.rows_holding(_SAMPLE_ENTRIES), FEWEST_ROWS)
        size = min(affordable, _ROWS_PER_SAMPLED_ROW + n_rows // _ROWS_PER_SAMPLED_ROW)
        return self._matrix.take_rows(spread_positions(n_rows, size))

    @cached_property
    def _common(self) -> tuple[np.ndarray | slice, np.ndarray]:
        """The columns that most rows have, and their values."""
        return self.sample.common_columns()

    @cached_property
    def _rare(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the size of each entry of the other columns. Their centre is zero."""
        return self.sample.entries_outside(self._common[0])

    @cached_property
    def centre(self) -> np.ndarray:
        """A median of each column."""
        columns, values = self._common
        centre = np.zeros(self._matrix.shape[1])
        centre[columns] = _rough_medians(values)
        return centre

    @cached_property
    def _distances(self) -> np.ndarray:
        """Of the common columns' values from their centres."""
        columns, values = self._common
        return np.abs(values - self.centre[columns])

    @cached_property
    def _extremes(self) -> np.ndarray:
        return self._distances.max(axis=0)

    def _add_by_column(self, common_sums: np.ndarray, rare_terms: np.ndarray) -> np.ndarray:
        sums = np.bincount(self._rare[0], rare_terms, self._matrix.shape[1]).astype(np.float64, copy=False)
        sums[self._common[0]] = common_sums
        return sums

    @cached_property
    def _squares(self) -> np.ndarray:
        """The sum of each common column's squared distances, without a lone outlier."""
        squares = np.einsum("ij,ij->j", self._distances, self._distances)
        for column in np.flatnonzero(self._extremes**2 > _OUTLYING_SHARE * squares):
            rest = np.sort(self._distances[:, column])[:-1]
            squares[column] = rest @ rest or squares[column]
        return squares

    @cached_property
    def _logs(self) -> tuple[np.ndarray, np.ndarray]:
        return _log_sums(self._distances)

    @cached_property
    def scale(self) -> np.ndarray:
        """The inverse of each column's root mean square about its centre, without a lone outlier of the sample.

        An outlier that set its column's scale would seem to have little leverage.
        """
        squares = self._add_by_column(self._squares, self._rare[1] ** 2)
        squares[~((squares > 1e-200) & (squares < 1e300))] = _UNSEEN_SQUARES
        return np.sqrt(self.sample.shape[0] / squares)

    @cached_property
    def frame(self) -> Frame:
        return make_frame(self.centre, self.scale)

    @cached_property
    def is_spiky(self) -> bool:
        """Whether a few rows can carry a column, as with outliers and rare indicators."""
        if len(self._extremes) < self._matrix.shape[1]:
            return True
        extremes = self._extremes * self.scale
        return not (extremes.min() > 0 and extremes.max() < _SPIKE)

    @cached_property
    def presence(self) -> np.ndarray:
        """The share of the rows in which each column is not zero."""
        counts = self._add_by_column(np.count_nonzero(self._common[1], axis=0), np.ones(len(self._rare[0])))
        return counts / self.sample.shape[0]

    @cached_property
    def typical_size(self) -> np.ndarray:
        """The geometric mean distance from its centre of a column's other values, which outliers hardly change.

        It is 1 for a column that is constant in the sample.
        """
        counts = self._add_by_column(self._logs[0], np.ones(len(self._rare[0])))
        logs = self._add_by_column(self._logs[1], np.log(self._rare[1]))
        return np.exp(logs / np.maximum(counts, 1))


class DeviceStats(ColumnStats):
    """The same statistics of a `DeviceMatrix`, but for `presence`. The sample is reduced on its device."""

    _common = (slice(None), NO_VALUES)  # every column, whose values stay where they are
    _rare = (np.empty(0, np.intp), NO_VALUES)

    def __init__(self, matrix: Matrix, is_sample: bool = False) -> None:
        super().__init__(matrix, is_sample)
        assert isinstance(self.sample, DeviceMatrix)
        xp = self.sample.place.xp
        values = xp.astype(self.sample.values, xp.float64)
        centre = _rough_medians(values, xp)
        distances = xp.sort(xp.abs(values - centre), axis=0)
        extremes = distances[-1, :]
        rest = xp.sum(distances[:-1, :] ** 2, axis=0)
        squares = rest + extremes**2
        squares = xp.where((extremes**2 > _OUTLYING_SHARE * squares) & (rest > 0), rest, squares)
        fetched = self.sample.place.fetch_all(centre, extremes, squares, *_log_sums(distances, xp))
        self.centre, self._extremes, self._squares = fetched[:3]
        self._logs = (fetched[3], fetched[4])
