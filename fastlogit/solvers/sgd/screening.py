"""Which rows are outliers, and which sparse columns have an offset.

No rate suits both a column's ordinary values and one that is a million times larger, so such rows are left out of
the steps and fitted by correction.py. A column's spread is a quantile of its absolute deviations from its median,
in a small sample of rows. A row is an outlier if one of its values lies so many spreads from the centre that its
fourth power would swamp the column's scale.
"""

from typing import NamedTuple

import numpy as np

from ...core.matrix import Dense, Matrix, Sparse
from .rows import NO_INDICES, NO_VALUES, Rows, centred_sparse, read_block, stored_entries
from .scaling import Moments
from .split import SGD_BLOCK_ENTRIES
from .state import OFFSET_RATIO, Limits, State, look_up

_SAMPLE_ROWS = 64
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SAMPLE_POINTS = np.sort(np.arange(1, _SAMPLE_ROWS + 1) * _GOLDEN_RATIO % 1)  # even, but in step with no period
_OUTLIER_SHARE = 0.2  # the spread ignores this share of the deviations; large values that are commoner are ordinary
_MIN_DEVIATIONS = 5  # a column with fewer non-zero deviations in the sample has no spread of its own
_FULL_SHARE = 0.75  # a sparse column is treated like a dense one if this share of the sample has it
_SWAMPING_RATIO = 3.0  # an outlier is this many times the fourth root of its column's summed fourth powers
_MIN_SPREADS = 10.0  # and at least this many spreads from the centre


class Profile(NamedTuple):
    """What a sample of rows says about the columns."""

    limits: Limits
    centre: np.ndarray  # the medians of the columns to centre, or empty
    centred_columns: np.ndarray  # as in State


def profile(rows: Rows, fit_intercept: bool) -> Profile:
    """Return robust limits and centres for the columns of `rows`."""
    matrix = rows.matrix
    sample = np.flatnonzero(rows.weight) if len(rows.weight) and rows.weight.any() else np.arange(len(rows.y))
    n_spreads = max(_MIN_SPREADS, _SWAMPING_RATIO * len(sample) ** 0.25)
    if len(sample) > _SAMPLE_ROWS:
        sample = sample[(_SAMPLE_POINTS * len(sample)).astype(np.int64)]

    if isinstance(matrix, Dense):
        columns = np.arange(matrix.shape[1])
        block = matrix.values[sample].T.copy()
        default = np.inf
    else:
        columns, typical_size = _full_columns(matrix, sample)
        block = read_block(matrix, sample, columns).T.copy()
        default = n_spreads * typical_size

    centre = NO_VALUES
    centred_columns = NO_INDICES
    if fit_intercept:
        block.sort(axis=1)
        centre = block[:, len(sample) // 2].astype(np.float64)
        if isinstance(matrix, Dense):
            block -= block[:, [len(sample) // 2]]
        else:
            deviations = np.sort(np.abs(block - centre[:, None]), axis=1)
            spreads = deviations[:, int((1 - _OUTLIER_SHARE) * (len(sample) - 1))]
            is_indicator = (centre == 1) & (spreads == 0)  # centring these would not repay the copy of X
            has_offset = (np.abs(centre) > OFFSET_RATIO * spreads) & ~is_indicator
            centre = centre[has_offset]
            centred_columns = columns[has_offset]
            block[has_offset] -= centre[:, None]
    values = n_spreads * _spreads(block)
    limits = Limits(columns, values, default, float(values.min(initial=default)))
    return Profile(limits, centre, centred_columns)


def _full_columns(matrix: Matrix, sample: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the columns that most sampled rows store, and the typical size of the other columns' values."""
    piece = matrix.take_rows(sample).to_array()
    columns, counts = np.unique(piece.indices, return_counts=True)
    full = columns[counts >= _FULL_SHARE * len(sample)].astype(np.int64)
    others = piece.data[~np.isin(piece.indices, full, kind="sort")] if len(full) else piece.data
    return full, float(_spreads(others[None].copy())[0]) if len(others) else np.inf


def _spreads(deviations: np.ndarray) -> np.ndarray:
    """Return a quantile of each row's non-zero sizes, or infinity if it has too few. Overwrites `deviations`."""
    sizes = np.abs(deviations, out=deviations)
    sizes.sort(axis=1)
    counts = (sizes > 0).sum(axis=1)
    n_ignored = (_OUTLIER_SHARE * counts).astype(np.int64)
    quantiles = sizes[np.arange(len(sizes)), -1 - n_ignored].astype(np.float64)
    return np.where(counts >= _MIN_DEVIATIONS, quantiles, np.inf)


def find_outliers(state: State, rows: Rows, moments: Moments) -> np.ndarray:
    """Return the numbers of the outlying rows, the most extreme first.

    Ordinary rows are cleared by their moments, with no further pass.
    """
    limits = state.limits
    if limits is None or moments.bound**0.25 <= limits.smallest:
        return NO_INDICES
    suspects = None
    if moments.quartics is not None:
        suspects = np.flatnonzero(~(moments.quartics <= np.float64(limits.smallest) ** 4))
        suspects = suspects[~(moments.quartics[suspects] ** 0.25 <= _limits_of(state, limits, suspects))]
        if not len(suspects):
            return NO_INDICES
    matrix = centred_sparse(rows.matrix, state.centred_columns, state.centre)
    if isinstance(matrix, Sparse):
        excess = _sparse_excess(state, limits, matrix)
    else:
        assert suspects is not None
        excess = _dense_excess(state, limits, matrix, suspects)
    if not np.isfinite(excess).all():
        return NO_INDICES  # the rows' moments are not finite either, which is reported
    outliers = np.flatnonzero(excess > 1)
    return outliers[np.argsort(-excess[outliers], kind="stable")]


def _limits_of(state: State, limits: Limits, columns: np.ndarray) -> np.ndarray:
    """Return these columns' limits, which widen as a stream's scales grow."""
    sampled = look_up(limits.columns, limits.values, columns, limits.default)
    return np.maximum(sampled, _SWAMPING_RATIO * np.sqrt(state.scales[columns]))


def _dense_excess(state: State, limits: Limits, matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    """Return each row's largest ratio of deviation to limit, in these columns."""
    n_rows = matrix.shape[0]
    centre = state.centre_of(columns)
    bounds = _limits_of(state, limits, columns)
    step = SGD_BLOCK_ENTRIES // len(columns) + 1
    excess = np.empty(n_rows)
    for start in range(0, n_rows, step):
        block = read_block(matrix, np.arange(start, min(start + step, n_rows)), columns)
        excess[start : start + step] = (np.abs(block - centre) / bounds).max(axis=1)
    return excess


def _sparse_excess(state: State, limits: Limits, matrix: Sparse) -> np.ndarray:
    """Return each centred row's largest ratio of value to limit, or zero if that is small."""
    values, indices = stored_entries(matrix)
    excess = np.zeros(matrix.shape[0])
    large = np.flatnonzero(~(np.abs(values) <= limits.smallest))
    if not len(large):
        return excess
    ratios = np.abs(values[large]) / _limits_of(state, limits, indices[large].astype(np.int64))
    large = large[~(ratios <= 1)]
    ratios = ratios[~(ratios <= 1)]
    if not len(large):
        return excess
    # A rare column that is new, and whose values are commonly large, is only in other units.
    columns, which, n_large = np.unique(indices[large].astype(np.int64), return_inverse=True, return_counts=True)
    is_new = (state.scales[columns] == 0) & ~np.isin(columns, limits.columns, kind="sort")
    if is_new.any():
        at = np.searchsorted(columns, indices).clip(max=len(columns) - 1)
        n_stored = np.bincount(at[columns[at] == indices], minlength=len(columns))
        ratios[(is_new & (n_large > _OUTLIER_SHARE * n_stored))[which]] *= 0.0  # NaN stays NaN
    ends = np.cumsum(matrix.layout.stops - matrix.layout.starts)
    np.maximum.at(excess, np.searchsorted(ends, large, side="right"), ratios)
    return excess
