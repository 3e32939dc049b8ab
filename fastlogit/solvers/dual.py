"""Dual epochs as a start: when they are worth trying, and when they end. ascent.py has the method."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..core import tuning
from ..core.coded import Coded
from ..core.matrix import Sparse
from ..kernels.dual import gap_at_end
from . import finish
from .ascent import Ascent, DenseRows, SparseRows, typical
from .problem import Models, Problem
from .steps import CHEAP_STEP, Result, Settings, Stop

ROUTE = ("dual-epochs",)
FLOAT32_GAP = 1e-8  # the least relative gap that epochs can reach
_NORM_RANGE = 1e10  # of the rows' mean squared norm, either way from 1, that float32 can carry
_LEAST_CONDITION = 1e-8
_WORST_ROW = 100  # times the limit on the mean condition
_ITERATION_SHARE = 0.6  # of max_iter, which leaves the rest to the method that follows

# The rate of convergence is measured over this many epochs, or this share of them all if that is more.
_RATE_EPOCHS = 5
_RATE_SHARE = 1 / 3
_TRIAL_EPOCHS = 8  # before that rate may end the route
# Under a weak penalty the first epochs are erratic, and the other routes are slow. The trial then gets these more for
# each power of ten in the condition number, up to a share of the budget.
_TRIAL_EPOCHS_PER_DECADE = 6
_WEAK_CONDITION = 100.0
_MOST_TRIAL_SHARE = 1 / 3
_TARGET_SHARE = 0.9
_USEFUL_GAP = 0.5  # a point with a larger one is no better than the null model
_MAX_EXAMINATIONS = 3


class Found(NamedTuple):
    """Where the epochs have left a batch of models."""

    coef: np.ndarray  # side by side
    is_done: np.ndarray
    values: np.ndarray
    gaps: np.ndarray  # relative
    n_iter: float

    def after(self, earlier: "Found | None") -> "Found":
        """Return this with the earlier points of the models that were done then."""
        if earlier is None:
            return self
        for own, other in zip(self[:-1], earlier[:-1], strict=True):
            np.copyto(own, other, where=earlier.is_done)
        return self


def rows_for_epochs(problem: Problem) -> SparseRows | DenseRows | None:
    """Return the rows as epochs read them, or None if epochs cannot solve this problem at all."""
    local = problem.data.local
    penalty = problem.penalty
    if local is None or local.targets.offset.size or not (penalty.is_plain_net and problem.family.is_canonical):
        return None
    rows: SparseRows | DenseRows
    if penalty.has_l1:
        if not isinstance(local.matrix, Sparse):
            return None
        rows = SparseRows(local.matrix, (penalty.l1[:-1, 0] / penalty.convexity).astype(np.float32))
    elif isinstance(local.matrix, Sparse | Coded):
        rows = SparseRows(local.matrix)
    else:
        rows = DenseRows(local.matrix, problem.data.stats.sample.to_array(), penalty.fit_intercept)
    return rows if 1 / _NORM_RANGE < rows.norms.mean(dtype=np.float64) < _NORM_RANGE else None


def dense_condition_limit(budget: float) -> float:
    """Return the largest mean of weight * |x|^2 / alpha at which dense rows surely finish in a `budget` of epochs."""
    fewest, per_condition = tuning.DUAL_DENSE_EPOCHS
    return (budget - fewest) / per_condition


def _is_well_conditioned(problem: Problem, rows: SparseRows | DenseRows, budget: float) -> bool:
    """Return whether the rows are short enough beside the penalty for epochs to be worth a trial."""
    assert problem.data.local is not None
    weight = problem.data.local.targets.weight
    norms = rows.norms
    conditions = norms / problem.penalty.convexity
    if len(weight):
        conditions = weight * (conditions if len(norms) == len(weight) else conditions.mean())
    if isinstance(problem.data.local.matrix, Sparse):  # anchoring.py copes with long rows
        return _LEAST_CONDITION < typical(conditions) < tuning.DUAL_MAX_CONDITION
    if isinstance(rows, SparseRows):
        sizes = problem.data.sizes
        is_tall = sizes.n_rows > tuning.DUAL_TALL_ROWS_PER_LEVEL * sizes.n_features
        shares = problem.data.class_weights / problem.data.class_weights.sum()
        limit = tuning.DUAL_MAX_CODED_CURVATURE[is_tall] / np.mean(shares * (1 - shares))
    elif tuning.DUAL_TRIAL_SHARE * budget >= _TRIAL_EPOCHS:
        limit = tuning.DUAL_MAX_CONDITION
    else:
        limit = dense_condition_limit(budget)
    return bool(_LEAST_CONDITION < conditions.mean() < limit and conditions.max() <= _WORST_ROW * limit)


def are_hopeful(problem: Problem, rows: SparseRows | DenseRows, budget: float) -> bool:
    """Return whether epochs on these rows may converge within a `budget` of them."""
    return bool(problem.data.class_weights.all()) and _is_well_conditioned(problem, rows, budget)


def from_dual_epochs(problem: Problem, settings: Settings, budget: float) -> Result | None:
    """Run epochs while they may finish within a `budget` of them. Return None if they do not suit the rows."""
    rows = rows_for_epochs(problem)
    if isinstance(rows, DenseRows) and rows.is_by_column:
        budget /= 1 + tuning.DUAL_GATHER_OUTPUTS / problem.shape[1]
    if rows is None or not are_hopeful(problem, rows, budget):
        return None
    models = Models.of(problem)
    # Coefficients of float32 rows are stored in float32. Judging them so saves the pass that would check the rounding.
    dtype = np.float32 if models.matrix.dtype == np.float32 else np.float64
    found = run_epochs(models, rows, problem.data.class_weights[None], settings, budget, dtype)
    if not found.gaps[0] <= _USEFUL_GAP:
        return None
    stop: Stop = "converged" if found.is_done[0] else "unfinished"
    value, gap = float(found.values[0]), float(found.gaps[0])
    return Result(found.coef, value, gap, found.n_iter, stop, ROUTE, is_rounded=dtype is np.float32)


def _shrinkage(history: list[np.ndarray], n_epochs: float) -> np.ndarray:
    """Return the factor by which that many more epochs should shrink the gaps, from their absolute `history`.

    A long row can raise one epoch's gap, so the least counts. Under a weak penalty the objective at first falls as fast
    as the gap, so the relative gap would show no progress.
    """
    span = max(_RATE_EPOCHS, int(_RATE_SHARE * len(history)))
    latest = np.fmin.reduce(history)
    earlier = np.fmin.reduce(history[:-span])
    return np.fmin(latest / earlier, 1.0) ** (n_epochs / span)


def _trial_epochs(condition: float, budget: float) -> float:
    decades = math.log10(max(condition / _WEAK_CONDITION, 1.0))
    return max(min(_TRIAL_EPOCHS + _TRIAL_EPOCHS_PER_DECADE * decades, _MOST_TRIAL_SHARE * budget), _TRIAL_EPOCHS)


def run_epochs(
    models: Models,
    rows: SparseRows | DenseRows,
    class_weights: np.ndarray,
    settings: Settings,
    budget: float,
    dtype: Any = np.float64,
) -> Found:
    """Run epochs until each model is done, or is too slow to be so within a `budget` of further epochs.

    The coefficients are judged as they will be stored, in `dtype`.
    """
    n_models = len(models.strengths)
    ascent = Ascent(models, rows, class_weights, settings.seed)
    max_epochs = int(_ITERATION_SHARE * settings.max_iter / CHEAP_STEP)
    n_trial_epochs = _trial_epochs(ascent.condition, budget)
    targets = np.full(n_models, _TARGET_SHARE * max(settings.gap, FLOAT32_GAP))
    is_open = np.ones(n_models, np.bool_)
    found: Found | None = None
    history: list[np.ndarray] = []  # of the absolute gaps
    least_gaps = np.full(n_models, np.inf)  # relative
    n_examined = 0
    while n_examined < _MAX_EXAMINATIONS:
        absolute, values = ascent.epoch()
        history.append(absolute)
        gaps = np.where(values > 0, absolute / values, np.inf)
        least_gaps = np.fmin(least_gaps, gaps)
        if settings.report:
            settings.report(values[0], gaps[0])
        span = min(len(history) - 1, _RATE_EPOCHS)
        rates = np.fmin((absolute / history[-1 - span]) ** (1 / max(span, 1)), 1.0)
        is_ready = is_open & (gap_at_end(gaps, rates) <= targets)
        is_in_time = np.isfinite(gaps) & (len(history) < max_epochs)
        if len(history) >= n_trial_epochs:
            is_in_time &= least_gaps * _shrinkage(history, min(budget, max_epochs - len(history))) <= targets
        if (is_open & is_in_time & ~is_ready).any():
            continue
        if not is_ready.any():
            break
        coef = ascent.coef(dtype)
        is_done, measured = finish.examine_dual(models, coef, ascent.slopes, settings.gap)
        relative = measured.gap / measured.value
        found = Found(coef, is_done, measured.value, relative, CHEAP_STEP * len(history)).after(found)
        is_open = ~found.is_done
        n_examined += 1
        if settings.gap < FLOAT32_GAP or not (is_open & is_in_time).any():
            break
        targets *= np.where(is_ready, np.fmin(_TARGET_SHARE * settings.gap / relative, 0.5), 1.0)
    models.problem.data.count_passes(n_models * ascent.n_visits / models.matrix.shape[0])
    if found and found.n_iter == CHEAP_STEP * len(history):
        return found
    return Found(ascent.coef(dtype), ~is_open, values, gaps, CHEAP_STEP * len(history)).after(found)
