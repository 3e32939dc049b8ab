"""Dual coordinate ascent on sparse rows in memory, for the logit or softmax loss with a plain ridge penalty alpha.

Row i has a dual variable, its slope s_i = q_i - onehot(y_i), and the coefficients are

    w = -sum_i weight_i * s_i * x_i / alpha.

An epoch visits the rows in random order, and moves each slope toward the one that the row's score implies (SDCA:
Shalev-Shwartz and Zhang 2013). Each thread works on its own copy of w, with its updates scaled by sigma' so that their
sum cannot overshoot (CoCoA+: Ma et al. 2015). The intercept is the coefficient of a constant feature, penalised
toward its value of the epoch before: a proximal point method, which leaves it unpenalised in the end.
"""

import math

import numpy as np

from ..backends.base import Rows
from ..core import costs, threads, tuning
from ..core.matrix import Sparse, aligned, padded
from ..kernels import dual
from ..kernels.random import shuffle
from ..kernels.simd import MAX_LANES
from . import finish
from .problem import Problem
from .steps import CHEAP_STEP, Result, Settings

_ROUTE = ("dual-epochs",)
_FLOAT32_GAP = 1e-8  # the least relative gap that epochs can reach
_NORM_RANGE = 1e10  # of the rows' mean squared norm, either way from 1, that float32 can carry
_LEAST_CONDITION = 1e-8
_EVEN_ROWS = 2.0  # no squared norm is more than this many times the mean
_WORST_ROW = 100  # times the limit on the mean condition
_ITERATION_SHARE = 0.6  # of max_iter, which leaves the rest to the method that follows

# The constant feature's square: a share of the rows' mean squared norm. Under a strong penalty it must be larger, or
# the rarest class's intercept would crawl.
_CONSTANT_SHARE = 0.02
_CONSTANT_PER_RARE_ROW = 15.0
_FEWEST_RARE_ROWS = 30.0
# A row's own curvature is scaled down, which over-relaxes its step.
_LEAST_RELAXATION = 0.62
_RELAXATION_TIMES_SIGMA = 0.9

_RATE_EPOCHS = 5  # over which the rate of convergence is measured
_TRIAL_EPOCHS = 8  # before that rate may end the route
# An epoch's gap is measured while it runs, and overstates the final one. That is taken as gap * min(_LAG * rate, 1).
_LAG = 2.2
_TARGET_SHARE = 0.9
_USEFUL_GAP = 0.5  # a point with a larger one is no better than the null model
_MAX_EXAMINATIONS = 3


class _Ascent:
    """The dual variables and the coefficients, in float32."""

    def __init__(self, problem: Problem, rows: Rows, matrix: Sparse, seed: int) -> None:
        n_rows = matrix.shape[0]
        height, n_outputs = problem.shape
        size = height * n_outputs
        work = matrix.work(n_outputs)
        n_parts = min(
            threads.parts(tuning.DUAL_PART_WORK_SHARE * work),
            tuning.DUAL_MAX_PARTS,
            1 + int(work // (tuning.SUMS_WORK_RATIO * size)),
        )
        # sigma' = the number of threads is always safe. With frequent merges a smaller one converges sooner.
        merges_often = n_parts > 1 and work > tuning.DUAL_FREQUENT_MERGE_WORK * size
        sigma_prime = tuning.DUAL_SIGMA_PER_THREAD * n_parts if merges_often else float(n_parts)
        self._n_rounds = max(tuning.DUAL_MERGES if merges_often else 1, costs.n_calls(work, n_parts))
        self._alpha = problem.penalty.convexity
        constant_square = 0.0
        if problem.penalty.fit_intercept:
            rarest = max(problem.data.class_weights.min(), _FEWEST_RARE_ROWS)
            mean_norm = float(matrix.squared_norms.mean(dtype=np.float64))
            constant_square = max(_CONSTANT_SHARE * mean_norm, _CONSTANT_PER_RARE_ROW * self._alpha / rarest)
        self.slopes = np.zeros((n_rows, n_outputs), np.float32)
        self._state = dual.DualState(
            self.slopes,
            np.zeros(n_rows, np.float32),
            matrix.squared_norms,
            inverse_strength=1 / self._alpha,
            constant_square=constant_square,
            sigma_prime=sigma_prime,
            relaxation=max(_LEAST_RELAXATION, _RELAXATION_TIMES_SIGMA / sigma_prime),
        )
        self.n_visits = 0
        self._rows = rows
        self._seed = seed
        self._order = np.arange(n_rows, dtype=np.int32 if n_rows < 2**31 else np.int64)
        # The margins here and in the totals keep each thread's cache lines to itself.
        self._scratch = np.zeros((n_parts, 2, padded(n_outputs) + 2 * MAX_LANES), np.float32)
        self._copies = aligned((n_parts, *problem.shape), np.float32, fill=True)
        self.coef = aligned(problem.shape, np.float32, fill=True) if n_parts > 1 else self._copies[0]
        self._anchor = problem.null()[-1].astype(np.float32)  # what the intercept is penalised toward
        self.coef[-1] = self._anchor

    def _round(self, order: np.ndarray) -> np.ndarray:
        """Give each thread an equal share of the rows `order`, then merge their updates. Return the kernel's totals."""
        n_parts = len(self._copies)
        own = dual.Threads(self._copies, self._scratch, np.zeros((n_parts, MAX_LANES)))
        threads.run(dual.dual_round, n_parts, order, self._rows.matrix.layout, self._rows.targets, self._state, own)
        if n_parts > 1:
            n_mergers = threads.parts(tuning.SUMS_WORK_RATIO * self._copies.size)
            threads.run(dual.merge, n_mergers, self._state.sigma_prime, self.coef, self._copies)
        self.n_visits += len(order)
        return own.totals.sum(axis=0)

    def _revisit(self, gap: float) -> None:
        """If a few rows hold most of the gap, as near-duplicates with other labels do, update them again."""
        gaps = self._state.gaps
        hard: np.ndarray = np.flatnonzero(gaps > tuning.DUAL_HARD_ROW * gap / len(gaps)).astype(self._order.dtype)
        n_parts = len(self._copies)
        if len(hard) < n_parts or gaps[hard].sum() < tuning.DUAL_HARD_SHARE * gap:
            return
        shuffle(self._seed, 1, hard)
        shares = hard[: len(hard) // n_parts * n_parts].reshape(n_parts, -1)  # no row may go to two threads
        self._round(np.tile(shares, tuning.DUAL_REVISITS).ravel())

    def epoch(self) -> tuple[float, float]:
        """Update every row once. Return the gap and the objective, with each row's term taken before its update."""
        # intercept = anchor + c, where c depends only on the slopes. Moving the anchor there adds c again.
        intercept = self.coef[-1].copy()
        self.coef[-1] += intercept - self._anchor
        self._copies[:, -1] = self.coef[-1]
        self._anchor = intercept
        # Neighbouring rows come from memory together, and plenty of runs mix as well as single rows.
        # Threads that kept their own rows from epoch to epoch would converge far more slowly.
        self._seed += 1
        run_length = min(1 + len(self._order) // tuning.DUAL_ROWS_PER_RUN_STEP, tuning.DUAL_LONGEST_RUN)
        shuffle(self._seed, run_length, self._order)
        totals = np.sum([self._round(order) for order in np.array_split(self._order, self._n_rounds)], axis=0)
        self._revisit(totals[dual.GAP])
        features = self.coef[:-1]
        value = totals[dual.LOSS] + 0.5 * self._alpha * np.vdot(features, features)
        return float(totals[dual.GAP]), float(value)


def _suits_epochs(problem: Problem, rows: Rows, matrix: Sparse) -> bool:
    """Return whether the rows are nearly orthogonal beside the penalty, which is when epochs converge quickly."""
    norms = matrix.squared_norms
    mean_norm = norms.mean(dtype=np.float64)
    if (
        rows.targets.offset.size
        or not problem.data.class_weights.all()
        or not 1 / _NORM_RANGE < mean_norm < _NORM_RANGE
    ):
        return False
    conditions = norms * (rows.targets.weight if len(rows.targets.weight) else 1.0) / problem.penalty.convexity
    limit = tuning.DUAL_MAX_CONDITION if norms.max() > _EVEN_ROWS * mean_norm else tuning.DUAL_MAX_EVEN_CONDITION
    return bool(_LEAST_CONDITION < conditions.mean() < limit and conditions.max() <= _WORST_ROW * limit)


def from_dual_epochs(problem: Problem, settings: Settings) -> Result | None:
    """Run epochs for as long as they converge quickly. Return None if they do not suit the rows."""
    rows = problem.data.local
    if rows is None or not isinstance(rows.matrix, Sparse) or not _suits_epochs(problem, rows, rows.matrix):
        return None
    ascent = _Ascent(problem, rows, rows.matrix, settings.seed)
    target = _TARGET_SHARE * max(settings.gap, _FLOAT32_GAP)
    max_epochs = int(min(tuning.DUAL_MAX_EPOCHS, _ITERATION_SHARE * settings.max_iter / CHEAP_STEP))
    gaps: list[float] = []
    n_examined = 0
    while len(gaps) < max_epochs and n_examined < _MAX_EXAMINATIONS:
        n_visits = ascent.n_visits
        gap, value = ascent.epoch()
        problem.data.count_passes((ascent.n_visits - n_visits) / len(ascent.slopes))
        if not (math.isfinite(gap + value) and value > 0):
            return None
        gaps.append(gap / value)
        if settings.report:
            settings.report(value, gaps[-1])
        span = min(len(gaps) - 1, _RATE_EPOCHS)
        rate = (gaps[-1] / gaps[-1 - span]) ** (1 / span) if span and gaps[-1 - span] else 1.0
        if gaps[-1] * min(_LAG * rate, 1.0) <= target:
            verdict = finish.examine_dual(problem, ascent.coef.astype(np.float64), ascent.slopes, settings.gap)
            relative = verdict.gap / verdict.value
            if verdict.finding == "done":
                return Result(verdict.coef, verdict.value, relative, CHEAP_STEP * len(gaps), "converged", _ROUTE)
            if settings.gap < _FLOAT32_GAP:
                break
            n_examined += 1
            target *= min(_TARGET_SHARE * settings.gap / relative, 0.5)
        elif len(gaps) >= _TRIAL_EPOCHS and gaps[-1] * min(rate, 1.0) ** (max_epochs - len(gaps)) > target:
            break
    if not gaps or gaps[-1] > _USEFUL_GAP:
        return None
    return Result(ascent.coef.astype(np.float64), value, gaps[-1], CHEAP_STEP * len(gaps), "unfinished", _ROUTE)
