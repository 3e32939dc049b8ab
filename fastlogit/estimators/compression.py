"""Making a fitted model small, by pruning and quantising its coefficients.

A coefficient's *effect* is (coefficient * its column's standard deviation)^2: the variance that it gives to a score.
Pruning drops the coefficients of least effect. The rest keep 8 significant bits, as bfloat16 numbers do.
"""

import copy
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..core.alerts import require_fitted, warn
from ..text.lean import LeanColumns, LeanHashedTfidf
from .base import LeanClassifier
from .lean_pipeline import steps_of

# The limits below were set on the corpora of bench/text_corpora.py.
_FREE_LOSS = 0.001  # the share of the total effect that is always given up
_MOST_LOSS = 0.08  # and the most that is given up to reach _SIZE, where the columns are sparse
_SIZE = 0.09  # the share of its bytes that a model should keep
# A larger effect comes from an outlier, or from columns that cancel. It counts as no more than this, so that it cannot
# make all the others look small.
_LARGE_EFFECT = 1.0
_UNROUNDED_EFFECT = 25.0  # above this, rounding a coefficient could move the scores by 0.02
_SPARSE_SHARE = 0.05  # columns count as sparse if a row uses less than this share of them
_FEWEST_KEPT = 500  # coefficients; a smaller model is not worth any loss
_FEWEST_WARNED = 10_000  # coefficients that stay for want of X
# About the bytes of a coefficient before and after, and of a term with its bucket and IDF.
_WHOLE_BYTES, _KEPT_BYTES, _TERM_BYTES = 8, 5, 17
# A column of unknown scale is pruned only if most of its non-zero coefficients are slight beside its largest. That is
# so for a rare word among many classes, and not for a measurement, whose units could make any of them matter.
_SLIGHT, _MOST = 0.02, 0.75
_BLOCK_SIZE = 1 << 20  # coefficients at a time
_N_LEVELS = 1 << 15
# What only further training or reporting needs, and may be as large as the coefficients.
_TRAINING_STATE = ("state_", "coefs_paths_", "_records", "_has_intercept")


class _Spread(NamedTuple):
    """What is known of the columns' values."""

    scale: np.ndarray  # their standard deviations
    mean: np.ndarray
    is_sparse: bool


def compress(model: Any, X: Any = None, *, keep: float | None = None) -> Any:
    """Return a copy of a fitted model with pruned and quantised coefficients.

    The copy's `coef_` is float32, and sparse if that is smaller. A `HashedTfidf` or `SeenColumns` before the classifier
    forgets the columns that have no coefficient left. A text model's file becomes about a tenth of its size or less.

    Where the scales come from X, `intercept_` moves so that each score keeps its mean. It does so even with
    ``fit_intercept=False``, since the copy would otherwise lose accuracy on columns that are not centred.

    Parameters
    ----------
    model : classifier of fastlogit, or a Pipeline that ends in one
    X : optional
        The training input, from which the columns' scales are taken. A step with an `idf_` before the classifier makes
        it needless. With neither, only coefficients that are slight beside others of their column are dropped.
    keep : float, optional
        Keep about this share of the non-zero coefficients, instead of choosing how many. It needs X or an `idf_`.

    Returns
    -------
    estimator
        Of the same class as `model`, which is left as it was.
    """
    if X is None:
        return compress_with_blocks(model, None, keep)
    has_steps = len(steps_of(model)) > 1
    return compress_with_blocks(model, map(model[:-1].transform, [X]) if has_steps else [X], keep)


def compress_with_blocks(model: Any, blocks: Iterable[Any] | None, keep: float | None = None) -> Any:
    """Do as `compress`, given the classifier's own training input in blocks of rows. It reads them only if needed."""
    *before, classifier = steps_of(model)
    if not isinstance(classifier, LeanClassifier):
        raise TypeError(f"compress takes a fastlogit classifier or a Pipeline that ends in one, got {classifier!r}.")
    if keep is not None and not (isinstance(keep, Real) and 0 < keep <= 1):
        raise ValueError(f"keep must be a share above 0 and at most 1, got {keep!r}.")
    require_fitted(classifier, "coef_")
    coef = classifier.coef_
    coef = sparse.csc_array(coef) if sparse.issparse(coef) else np.atleast_2d(coef)
    features: Any = before[-1] if before else None
    has_columns = isinstance(features, LeanColumns)

    spread = None
    if hasattr(features, "idf_"):
        spread = _spread_from_idf(np.asarray(features.idf_, np.float64))
    elif blocks is not None:
        spread = _spread_from_rows((classifier._read(X, reset=False)[0].to_array() for X in blocks), coef.shape[1])
    elif keep is not None:
        raise ValueError("keep needs X, since the size of a coefficient means nothing without its column's scale.")

    if spread is None:
        kept = sparse.hstack([_without_slight(block) for _, block in _blocks(coef)], format="csc")
        if kept.nnz > _FEWEST_WARNED and 2 * kept.nnz > coef.size:
            warn("compress could drop few coefficients, since it does not know the columns' scales. Pass it X.")
    else:
        lowest = _lowest_level(coef, spread, keep, _TERM_BYTES if has_columns else 0)
        kept = sparse.hstack([_pruned(block, spread.scale[span], lowest) for span, block in _blocks(coef)], "csc")

    small = copy.copy(classifier)
    small.__dict__ = copy.deepcopy({k: v for k, v in vars(classifier).items() if k not in ("coef_", *_TRAINING_STATE)})
    if hasattr(small, "_likelihood"):
        small._likelihood = None  # standard errors hold only at the optimum
    if spread is not None and spread.mean.any():  # each score keeps its mean
        small.intercept_ = classifier.intercept_ + (coef @ spread.mean - kept @ spread.mean)
    before = copy.deepcopy(before)
    if has_columns:
        is_used = np.diff(kept.indptr) > 0
        is_used[[0, -1]] = True  # the command line checks a LIBSVM file against the range of indices in training
        used = np.flatnonzero(is_used)
        kept = kept[:, used]
        before[-1]._keep(used)
        small.n_features_in_ = len(used)
        if isinstance(features, LeanHashedTfidf):
            before[-1].idf_ = _quantised(before[-1].idf_)
    small.coef_ = _smallest_form(kept)
    if model is classifier:
        return small
    pipeline = copy.copy(model)
    pipeline.steps = [(name, step) for (name, _), step in zip(model.steps, [*before, small], strict=True)]
    return pipeline


def _spread_from_idf(idf: np.ndarray) -> _Spread:
    """idf = 1 + log((1 + n) / (1 + df)) gives df, if the rarest term is in one document. Rows have length 1."""
    uses = 2 * np.exp(idf.max() - idf) - 1
    squares = idf**2 * uses
    return _Spread(np.sqrt(squares / squares.sum()), np.zeros(len(idf)), is_sparse=True)


def _spread_from_rows(blocks: Iterable[Any], n_columns: int) -> _Spread:
    sums, squares = np.zeros((2, n_columns))
    n_rows = n_entries = 0
    for X in blocks:
        X = X.astype(np.float64, copy=False)
        sums += X.sum(axis=0)
        squares += (X * X).sum(axis=0)
        n_rows += X.shape[0]
        n_entries += X.size  # of a sparse array, the stored entries
    if not np.isfinite(squares).all():
        raise ValueError("X contains NaN, infinity or a value too large to square.")
    mean = sums / n_rows
    # Rounding hides a variance below about this share of the mean square.
    variance = np.maximum(squares / n_rows - mean**2, 1e-15 * mean**2)
    return _Spread(np.sqrt(variance), mean, n_entries < _SPARSE_SHARE * n_rows * n_columns)


def _blocks(coef: Any) -> Iterator[tuple[slice, sparse.csc_array]]:
    """Yield spans of the columns, and a copy of each one's coefficients in float64."""
    n_outputs, n_columns = coef.shape
    width = max(1, _BLOCK_SIZE * n_columns // max(coef.size, 1))
    for start in range(0, n_columns, width):
        span = slice(start, start + width)
        block = coef[:, span].astype(np.float64)
        if not sparse.issparse(block):  # SciPy's own conversion searches for the zeros, and takes ten times as long
            outputs = np.tile(np.arange(n_outputs, dtype=np.int32), block.shape[1])
            heads = np.arange(0, block.size + 1, n_outputs, dtype=np.int32)
            block = sparse.csc_array((block.ravel("F"), outputs, heads), shape=block.shape)
        if not (np.abs(block.data) < np.finfo(np.float32).max / 2).all():
            raise ValueError("coef_ contains NaN, infinity or a value too large for float32.")
        yield span, block


def _by_entry(values: np.ndarray, block: sparse.csc_array) -> np.ndarray:
    """Repeat each column's value for each of its entries."""
    return np.repeat(values, np.diff(block.indptr))


def _by_column(function: np.ufunc, values: np.ndarray, block: sparse.csc_array) -> np.ndarray:
    """Reduce the entries' values over each column. An empty column gives zero."""
    is_used = np.diff(block.indptr) > 0
    reduced = function.reduceat(values, block.indptr[:-1][is_used])
    out = np.zeros(len(is_used), reduced.dtype)
    out[is_used] = reduced
    return out


def _sizes_and_levels(block: sparse.csc_array, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the roots of the effects, and their levels: their leading bits, which are whole numbers in one order."""
    sizes = np.abs(block.data) * _by_entry(scale, block)
    return sizes, sizes.astype(np.float32).view(np.int32) >> 16


def _lowest_level(coef: Any, spread: _Spread, keep: float | None, term_bytes: int) -> int:
    """Return the lowest level whose coefficients stay. Those of level 0 have no effect, and never do."""
    table = np.zeros((3, _N_LEVELS))
    for span, block in _blocks(coef):
        sizes, levels = _sizes_and_levels(block, spread.scale[span])
        table[0] += np.bincount(levels, minlength=_N_LEVELS)
        table[1] += np.bincount(levels, np.minimum(sizes**2, _LARGE_EFFECT), _N_LEVELS)
        table[2] += np.bincount(_by_column(np.maximum, levels, block), minlength=_N_LEVELS)
    # What stays, if each level from 1 up is the lowest.
    n_kept, effect, n_columns = np.cumsum(table[:, :0:-1], axis=1)[:, ::-1]

    def last(holds: np.ndarray) -> int:
        return max(int(np.count_nonzero(holds)), 1)

    if keep is not None:
        return last(n_kept >= keep * n_kept[0])
    highest = last(n_kept >= _FEWEST_KEPT)
    for_free = min(last(effect >= (1 - _FREE_LOSS) * effect[0]), highest)
    budget = _SIZE * (_WHOLE_BYTES * n_kept[0] + term_bytes * n_columns[0])
    for_size = min(last(_KEPT_BYTES * n_kept + term_bytes * n_columns > budget) + 1, highest)
    is_worth_it = spread.is_sparse and effect[for_size - 1] >= (1 - _MOST_LOSS) * effect[0]
    return max(for_free, for_size) if is_worth_it else for_free


def _quantised(values: np.ndarray) -> np.ndarray:
    """Round to 8 significant bits. The low half of each float32 is then zero, and a model file leaves it out."""
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


def _only(block: sparse.csc_array, is_kept: np.ndarray) -> sparse.csc_array:
    places = np.flatnonzero(is_kept)
    heads = np.searchsorted(places, block.indptr).astype(block.indptr.dtype)
    return sparse.csc_array((block.data[places].astype(np.float32), block.indices[places], heads), shape=block.shape)


def _pruned(block: sparse.csc_array, scale: np.ndarray, lowest: int) -> sparse.csc_array:
    sizes, levels = _sizes_and_levels(block, scale)
    is_kept = levels >= lowest
    block = _only(block, is_kept)
    block.data = np.where(sizes[is_kept] ** 2 > _UNROUNDED_EFFECT, block.data, _quantised(block.data))
    return block


def _without_slight(block: sparse.csc_array) -> sparse.csc_array:
    """Prune and quantise only the columns that few outputs depend on."""
    sizes = np.abs(block.data)
    is_large = sizes > _by_entry(_SLIGHT * _by_column(np.maximum, sizes, block), block)
    n_large, n_used = (_by_column(np.add, mask, block) for mask in (is_large, sizes > 0))
    is_peaked = _by_entry(n_large < (1 - _MOST) * n_used, block)
    block.data = np.where(is_peaked, _quantised(block.data), block.data)
    return _only(block, np.where(is_peaked, is_large, sizes > 0))


def _smallest_form(coef: sparse.csc_array) -> Any:
    """Return the coefficients in the order that prediction reads, as a dense array if that takes no more memory."""
    matrix = sparse.csr_matrix(coef) if coef.shape[0] == 1 else sparse.csc_matrix(coef)
    n_bytes = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return matrix if n_bytes < matrix.dtype.itemsize * coef.shape[0] * coef.shape[1] else matrix.toarray(order="F")
