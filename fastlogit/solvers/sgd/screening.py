"""Which rows are outliers, and which sparse columns have an offset.

No rate suits both a column's ordinary values and one that is a million times larger, so such rows are left out of
the steps and fitted by correction.py. A column's spread is a quantile of its absolute deviations from its median,
in a small sample of rows. Its limit is the deviation whose fourth power would swamp the column's scale, and a row's
excess is its largest ratio of deviation to limit.

Counts and incomes have long tails that pass the limits, and the steps cope with those. So the rows are taken in
order of excess, and the outliers begin at the first wide gap.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...core import tuning
from ...core.matrix import NO_VALUES, Dense, Matrix
from .rows import NO_INDICES, Rows, centred_dtype, centred_sparse, read_block
from .scaling import Moments
from .state import OFFSET_RATIO, Dwarfed, Limits, Outliers, State, look_up

_SAMPLE_ROWS = 64
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_SAMPLE_POINTS = np.sort(np.arange(1, _SAMPLE_ROWS + 1) * _GOLDEN_RATIO % 1)  # even, but in step with no period
_OUTLIER_SHARE = 0.2  # the spread ignores this share of the deviations,
_SENTINEL_GAP = 1e3  # or up to half of them, if they are this many times all the others
_MIN_DEVIATIONS = 5  # a column with fewer non-zero deviations in the sample gets a far wider limit
_FULL_SHARE = 0.75  # a sparse column is treated like a dense one if this share of the sample has it
_WORDS_PER_ROW = 20  # in rows with more other entries, such a column is a word if its median is no larger than they are
_WORD_OFFSET_RATIO = 10.0  # and is at most this many times its spread
_SWAMPING_RATIO = 3.0  # a limit is this many spreads times the fourth root of the number of rows,
_MIN_SPREADS = 10.0  # and at least this many spreads
_TAIL_GAP = 8.0  # the ratio of two successive excesses that ends the ordinary rows
_MIN_ABSORBED = 2.0  # times the root of the scale: a deviation that any stream takes as ordinary
_MAX_TAIL = 30.0  # a greater excess is an outlier's, gap or not
_MIN_CELL_SPREADS = 4.0  # a cell that is remembered lies this many of the state's spreads out, whatever its limit
_DWARFED_RATIO = 100.0  # a column's spread dwarfs values that are this many times smaller


class Found(NamedTuple):
    rows: np.ndarray  # their numbers, the most extreme first
    tail: float  # the largest excess of an ordinary row so far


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
    measure = _sparse_profile if matrix.is_sparse else _dense_profile
    found = measure(matrix, sample, n_spreads, fit_intercept)
    if np.isinf(found.limits.smallest):  # every limit will come from a stream's scales, and may be small
        return found._replace(limits=found.limits._replace(smallest=0.0))
    return found


def _dense_profile(matrix: Matrix, sample: np.ndarray, n_spreads: float, fit_intercept: bool) -> Profile:
    block = matrix.take_rows(sample).to_array().T.astype(centred_dtype(matrix), order="C")
    centre = NO_VALUES
    if fit_intercept:
        block.sort(axis=1)
        centre = block[:, len(sample) // 2].astype(np.float64)
        block -= centre[:, None]
    values = n_spreads * _spreads(block)
    limits = Limits(np.arange(len(values)), values, np.inf, float(values.min()), len(sample))
    return Profile(limits, centre, NO_INDICES)


def _sparse_profile(matrix: Matrix, sample: np.ndarray, n_spreads: float, fit_intercept: bool) -> Profile:
    """Columns that most rows store get their own limits, and may be centred. The others share one limit."""
    entries, indices, _ = matrix.take_rows(sample).storage()
    # A column has `n_full` entries or more if it recurs that far on in the sorted indices.
    n_full = math.ceil(_FULL_SHARE * len(sample))
    ordered = np.sort(indices)
    later = ordered[n_full - 1 :]
    columns = later[later == ordered[: len(later)]].astype(np.int64)
    others: np.ndarray = entries.astype(centred_dtype(matrix))
    if len(columns):
        columns = np.unique(columns)
        if len(sample) > 1:  # one row cannot say which columns are common
            others = others[~np.isin(indices, columns, kind="sort")]
    default = n_spreads * float(_spreads(others[None])[0]) if len(others) else np.inf
    if not len(columns):
        return Profile(Limits(NO_INDICES, NO_VALUES, default, default, len(sample)), NO_VALUES, NO_INDICES)

    block = read_block(matrix, sample, columns).T.copy()
    medians = np.zeros(len(columns))
    has_offset = np.zeros(len(columns), np.bool_)
    if fit_intercept:
        # In a sample of all rows, repeating a row must decide nothing that weighting it would not.
        distinct = np.unique(block, axis=1) if len(sample) < _SAMPLE_ROWS else block
        n_rows = distinct.shape[1]
        medians = np.sort(distinct, axis=1)[:, n_rows // 2]
        spreads = np.sort(np.abs(distinct - medians[:, None]), axis=1)[:, -1 - int(_OUTLIER_SHARE * n_rows)]
        # Centring indicators, or the commonest words of TF-IDF, would not repay the copy of X.
        is_indicator = (medians == 1) & (spreads == 0)
        other_size = default / n_spreads if len(others) > _WORDS_PER_ROW * len(sample) else 0.0
        is_word = np.abs(medians) <= np.minimum(other_size, _WORD_OFFSET_RATIO * spreads)
        has_offset = (np.abs(medians) > OFFSET_RATIO * spreads) & ~is_indicator & ~is_word
    values = n_spreads * _spreads(block - (medians * has_offset)[:, None])
    limits = Limits(columns, values, default, float(values.min(initial=default)), len(sample))
    return Profile(limits, medians[has_offset], columns[has_offset])


def _spreads(deviations: np.ndarray) -> np.ndarray:
    """Return a quantile of each row's non-zero sizes, or infinity if it has none. Overwrites `deviations`."""
    sizes = np.abs(deviations, out=deviations)
    sizes.sort(axis=1)
    counts = (sizes > 0).sum(axis=1)
    n_ignored = (_OUTLIER_SHARE * counts).astype(np.int64)
    largest = sizes[:, ::-1][:, : sizes.shape[1] // 2 + 1]
    is_gap = largest[:, :-1] > _SENTINEL_GAP * largest[:, 1:]
    if is_gap.any():
        ranks = np.arange(1, largest.shape[1])  # how many sizes lie above a gap
        n_ignored = np.maximum(n_ignored, (is_gap * ranks * (2 * ranks < counts[:, None])).max(axis=1))
    quantiles = sizes[np.arange(len(sizes)), -1 - n_ignored].astype(np.float64)
    return np.where(counts > 0, quantiles * np.where(counts >= _MIN_DEVIATIONS, 1, _MAX_TAIL), np.inf)


def find_outliers(state: State, rows: Rows, moments: Moments) -> Found:
    """Return the outliers among `rows`. Most rows are cleared by their moments, with no further pass."""
    limits = state.limits
    none = Found(NO_INDICES, state.tail)
    if limits is None or moments.bound**0.25 <= limits.smallest:
        return none
    suspects = None
    if moments.quartics is not None:
        suspects = np.flatnonzero(~(moments.quartics <= np.float64(limits.smallest) ** 4))
        harmless = np.maximum(_limits_of(state, limits, suspects), _absorbed(state, suspects))
        suspects = suspects[~(moments.quartics[suspects] ** 0.25 <= harmless)]
        if not len(suspects):
            return none
    excess = _excess(state, limits, rows.matrix, suspects)
    if not np.isfinite(excess).all():
        return none  # the rows' moments are not finite either, which is reported
    tail = state.tail
    for value in np.sort(excess[excess > max(tail, 1 / _TAIL_GAP)]).tolist():
        if value > _threshold(tail):
            break
        tail = value
    outliers = np.flatnonzero(excess > _threshold(tail))
    return Found(outliers[np.argsort(-excess[outliers], kind="stable")], tail)


def outlying_cells(state: State, matrix: Matrix) -> sparse.csr_array:
    """Return the deviations from the centre that pass their columns' limits. All other cells are left out."""
    if matrix.is_sparse:
        cells = centred_sparse(matrix, state.centred_columns, state.centre).to_array().astype(np.float64)
    else:
        cells = sparse.csr_array(matrix.to_array() - state.centre_of(np.arange(matrix.shape[1])))
    cells.data[_ratios(state, cells.data, cells.indices) <= 1] = 0.0
    cells.eliminate_zeros()
    return cells


def remember(state: State, new: Rows | None, capacity: int) -> Outliers | None:
    """Return the most extreme of a stream's old and `new` outliers, and the latest among equals.

    Those that the stream's growing scales have caught up with are dropped.
    """
    parts = [state.outliers] if state.outliers else []
    if new:
        has_weight = np.flatnonzero(new.full_weight())
        parts.append(Outliers(outlying_cells(state, new.matrix)[has_weight], new.y[has_weight]))
    cells = sparse.vstack([part.cells for part in parts], format="csr")
    y = np.concatenate([part.y for part in parts])
    ratios = _ratios(state, cells.data, cells.indices)
    excess = np.zeros(len(y))
    np.maximum.at(excess, np.repeat(np.arange(len(y)), np.diff(cells.indptr)), ratios)
    kept = np.argsort(excess, kind="stable")[-capacity:]
    kept = np.sort(kept[excess[kept] > 1])
    return Outliers(cells[kept], y[kept]) if len(kept) else None


def dwarfed(state: State, matrix: Matrix) -> Dwarfed | None:
    """Return the columns whose spread dwarfs these rows' values, as it did those of the rows just before."""
    entries = sparse.coo_array(matrix.to_array())
    columns = entries.col[entries.data != 0].astype(np.int64)
    is_small = _DWARFED_RATIO * np.abs(entries.data[entries.data != 0]) < state.spreads_of(columns)
    columns = np.setdiff1d(columns[is_small], columns[~is_small])
    n_rows = matrix.shape[0]
    if state.dwarfed and len(still := np.intersect1d(columns, state.dwarfed.columns)):
        return Dwarfed(still, state.dwarfed.n_rows + n_rows)
    return Dwarfed(columns, n_rows) if len(columns) else None


def _ratios(state: State, deviations: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return each deviation's ratio to the limit of its column, or zero if it is small beside the scale."""
    assert state.limits is not None
    sizes = np.abs(deviations)
    return sizes * (sizes > _MIN_CELL_SPREADS * state.spreads_of(columns)) / _limits_of(state, state.limits, columns)


def _threshold(tail: float) -> float:
    """Return the excess above which a row is an outlier, given the largest excess of an ordinary row."""
    return min(max(1.0, _TAIL_GAP * tail), _MAX_TAIL)


def _excess(state: State, limits: Limits, matrix: Matrix, suspects: np.ndarray | None) -> np.ndarray:
    """Return each row's largest ratio of deviation to limit. Columns that are not `suspects` may be skipped."""
    matrix = centred_sparse(matrix, state.centred_columns, state.centre)
    if not isinstance(matrix, Dense):
        return _sparse_excess(state, limits, matrix)
    return _dense_excess(state, limits, matrix, np.arange(matrix.shape[1]) if suspects is None else suspects)


def _limits_of(state: State, limits: Limits, columns: np.ndarray) -> np.ndarray:
    """Return these columns' limits. One that the sample could not judge gets a wide one from a stream's scales."""
    sampled = look_up(limits.columns, limits.values, columns, limits.default)
    absorbed = _absorbed(state, columns)
    return np.where(np.isinf(sampled) & (absorbed > 0), _MAX_TAIL * absorbed, sampled)


def _absorbed(state: State, columns: np.ndarray) -> np.ndarray:
    """Return the deviations that a stream's scales have grown to absorb. These have no excess, whatever the limits."""
    # Each absorbed value raises the scale, and so admits larger ones. Only a stream with long tails may climb fast.
    return min(max(_MIN_ABSORBED, _TAIL_GAP * state.tail), _TAIL_GAP) * np.sqrt(state.scales[columns])


def _dense_excess(state: State, limits: Limits, matrix: Dense, columns: np.ndarray) -> np.ndarray:
    n_rows = matrix.shape[0]
    centre = state.centre_of(columns)[:, None]
    bounds = _limits_of(state, limits, columns)[:, None]
    absorbed = _absorbed(state, columns)[:, None]
    step = tuning.SGD_COPIED_ENTRIES // len(columns) + 1
    excess = np.empty(n_rows)
    for start in range(0, n_rows, step):
        block = np.subtract(matrix.read(np.s_[start : start + step, columns]).T, centre, order="C")
        np.abs(block, out=block)
        block *= block > absorbed
        block /= bounds
        excess[start : start + step] = block.max(axis=0)
    return excess


def _sparse_excess(state: State, limits: Limits, matrix: Matrix) -> np.ndarray:
    """`matrix` is centred. Values far below every limit count as zero."""
    values, indices, lengths = matrix.storage()
    large = np.flatnonzero(~(np.abs(values) <= limits.smallest / 2))
    columns = indices[large].astype(np.int64)
    sizes = np.abs(values[large])
    ratios = sizes * (sizes > _absorbed(state, columns)) / _limits_of(state, limits, columns)
    # A rare column that is new, and whose values are commonly large, is only in other units.
    is_new = (ratios > 1) & (state.scales[columns] == 0)
    if is_new.any():
        is_new &= ~np.isin(columns, limits.columns, kind="sort")
        new, which, n_large = np.unique(columns[is_new], return_inverse=True, return_counts=True)
        n_stored = _count_entries(indices, new, matrix.shape[1])
        ratios[is_new] *= (n_large <= _OUTLIER_SHARE * n_stored)[which]
    ends = lengths.cumsum()
    excess = np.zeros(matrix.shape[0])
    np.maximum.at(excess, np.searchsorted(ends, large, side="right"), ratios)
    return excess


def _count_entries(indices: np.ndarray, columns: np.ndarray, n_features: int) -> np.ndarray:
    """Return how often each of `columns` occurs in `indices`, at a cost that the width does not set."""
    if n_features <= len(indices):
        return np.bincount(indices.astype(np.int64), minlength=n_features)[columns]
    ordered = np.sort(indices)
    return np.searchsorted(ordered, columns, side="right") - np.searchsorted(ordered, columns)
