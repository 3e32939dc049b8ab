"""L1 problems, solved on a growing subset of the features and checked on all of them.

A feature may stay at zero while |gradient| <= l1. If that holds outside a subset, the subset's optimum is the whole
problem's. So each round copies the features in use and the worst violators, and solves on those (as in skglm:
Bertrand et al. 2022). The fit ends when the finish has accepted a subset's point, and no other feature violates.
"""

import math
from dataclasses import replace

import numpy as np

from ..core import tuning
from ..kernels import proximal
from .newton import first_point
from .problem import Problem
from .starts import Solve
from .steps import Result, Settings

_MAX_ROUNDS = 100
_ENTRY_BYTES = 12  # a value and its column
_COEFFICIENT_BYTES = 64  # in the arrays of a solve, at least
# While many violators are missing, the subset's own optimum is not worth reaching. With `share` the violators over
# the features in use, a round's relative gap is _GAP_FACTOR * share^2.
_GAP_FACTOR = 0.1
_LOOSEST_GAP = 0.05
_FEW_VIOLATORS = 0.05  # with a smaller share the round is solved to the end


def _choose(problem: Problem, ranked: np.ndarray, n_needed: int) -> np.ndarray | None:
    """Return the `n_needed` first features and some that follow, or None if that would copy too much of X."""
    sizes = problem.data.sizes
    fewest = min(len(ranked), n_needed + max(n_needed // 2, tuning.WORKING_SET_FIRST_SIZE))
    if sizes.is_sparse:  # most of its columns are nearly free, so it takes all that fit
        presence = problem.data.stats.presence
        # The columns that are left out need none of a solve's arrays, which leaves more room for the copy.
        saved_bytes = _COEFFICIENT_BYTES * (sizes.n_features - len(ranked)) * sizes.n_outputs
        entries_per_row = max(
            tuning.WORKING_SET_MAX_SHARE * presence.sum() + saved_bytes / (_ENTRY_BYTES * sizes.n_rows),
            tuning.FREE_BYTES / (_ENTRY_BYTES * sizes.n_rows),
        )
        count = int(np.searchsorted(presence[ranked].cumsum(), entries_per_row, "right"))
    else:
        growth = max(n_needed, tuning.WORKING_SET_FIRST_SIZE, sizes.n_rows // tuning.WORKING_SET_ROWS_PER_FEATURE)
        count = min(n_needed + growth, int(tuning.WORKING_SET_MAX_SHARE * sizes.n_features))
    if count < fewest:
        return None
    return np.sort(ranked[:count]) if len(ranked) else np.zeros(1, np.intp)  # a matrix needs one column


def solve_on_working_sets(problem: Problem, start: np.ndarray | None, settings: Settings, solve: Solve) -> Result:
    """Alternate `solve` on the promising features with a check of every feature's optimality condition."""
    penalty = problem.penalty
    n_features = problem.shape[0] - 1
    point = first_point(problem, start)
    result = Result(point.coef, point.value, gap=math.inf, n_iter=0, stop="max_iter", route=("working-set",))
    kkt_ratio = np.empty(n_features)  # |gradient| / l1, or infinity for a feature in use
    columns = np.empty(0, np.intp)
    subset: Problem | None = None
    is_final_round = False  # whether the latest round goes all the way, so that the finish accepts its point
    for _ in range(_MAX_ROUNDS):
        if not math.isfinite(point.value + point.gradient.sum()):
            return result._replace(stop="overflow")
        proximal.urgency(point.coef, point.gradient, penalty.l1, *penalty.limits, kkt_ratio)
        is_violator = (kkt_ratio > 1) & (kkt_ratio < np.inf)
        is_violator[columns] = False
        n_violators = int(np.count_nonzero(is_violator))
        if is_final_round and not n_violators:
            return result
        n_used = int(np.count_nonzero(kkt_ratio == np.inf))
        left = replace(settings, max_iter=settings.max_iter - result.n_iter)
        if n_violators or subset is None:
            if is_final_round:  # from here on the subset only grows, so that rounds cannot cycle
                kkt_ratio[columns] = np.inf
            subset = None  # free its columns before copying the next
            wanted = np.flatnonzero(kkt_ratio > tuning.WORKING_SET_NEARLY_ACTIVE)
            ranked = wanted[np.argsort(-kkt_ratio[wanted])]
            chosen = _choose(problem, ranked, int(np.count_nonzero(kkt_ratio[wanted] == np.inf)))
            if chosen is None:
                return solve(problem, point.coef, left).after(result.n_iter, *result.route)
            columns = chosen
            subset = problem.restrict(columns)
        share = n_violators / max(n_used, 1)
        rough_gap = min(_GAP_FACTOR * share**2, _LOOSEST_GAP)
        # A round that has brought in no feature was too rough for this problem's signal.
        is_final_round = share < _FEW_VIOLATORS or rough_gap <= settings.gap or (result.n_iter > 0 and not n_used)
        rows = np.append(columns, n_features)
        inner = solve(
            subset, point.coef[rows], left if is_final_round else replace(left, gap=rough_gap, is_final=False)
        )
        coef = np.zeros(problem.shape)
        coef[rows] = inner.coef
        # A round counts as one iteration, unless it failed.
        n_iter = 1 if inner.stop == "converged" else inner.n_iter
        result = inner._replace(coef=coef, n_iter=n_iter, diagonal=None).after(result.n_iter, *result.route)
        if inner.stop != "converged" and (is_final_round or inner.stop != "stalled"):
            return result
        point = problem.at(coef)
    return result._replace(stop="max_iter")
