"""Small problems, solved whole by kernels/small.py. On any doubt they are left to the other routes."""

import numpy as np

from ..core import tuning
from ..core.columns import column_costs
from ..kernels import small
from . import active_set, anchoring, ascent, dual, finish
from .problem import Problem
from .steps import CHEAP_STEP, Result, Settings

_GAP_SHARE = 0.01  # before the last step, which goes much further: more digits cost next to nothing here
_MOST_EPOCHS = 40


def solve_small(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result | None:
    """Return the optimum, if the problem is small and the finish accepts what compiled code finds."""
    data = problem.data
    penalty = problem.penalty
    rows = data.local
    if rows is None or not (settings.takes_shortcuts and settings.is_final and problem.is_plain):
        return None
    n_outputs = problem.shape[1]
    matrix = rows.matrix
    if matrix.work(n_outputs) + tuning.TINY_COEFFICIENT_WORK * problem.shape[0] * n_outputs > tuning.TINY_PASS_WORK:
        return None
    if penalty.is_absent:
        gap = min(settings.gap, tuning.FULL_PRECISION_GAP)
    elif settings.gap < active_set.LEAST_GAP or not penalty.is_everywhere:
        return None
    else:
        gap = max(settings.gap * _GAP_SHARE, active_set.LEAST_GAP)
    class_weights = data.class_weights.tolist()
    if not all(class_weights):
        return None
    costs = column_costs(matrix, n_outputs, tuning.TINY_SOLVE_HESSIAN_WORK)
    coef = problem.null() if start is None else start.copy()
    compiled = active_set.unit_penalty(problem, slice(None), gap)
    if penalty.has_l1 or costs.capacity >= coef.size:
        aim = small.Aim(gap, finish.shift_limit(settings.gap))
        layout = matrix.in_float64().layout
        found = small.by_active_set(
            layout, matrix.is_sparse, problem.family.compiled, rows.targets, compiled, aim, costs, coef
        )
        route, n_iter = active_set.ROUTE, float(found.n_passes - 1)
    elif (
        matrix.is_sparse
        and penalty.is_plain_ridge
        and not rows.targets.offset.size
        and settings.gap >= dual.FLOAT32_GAP
    ):
        aim = small.Aim(settings.gap, finish.shift_limit(settings.gap))
        share, least = anchoring.constant_square_terms(class_weights, penalty.convexity, is_sparse=True)
        epochs = small.Epochs(
            settings.seed, _MOST_EPOCHS, ascent.RELAXATION, share, least, dual.LAG, tuning.DUAL_STRIP_SPREAD
        )
        coef = coef if start is None else problem.null()
        found = small.by_dual_epochs(matrix.in_float64().layout, rows.targets, compiled, aim, epochs, coef)
        route, n_iter = dual.ROUTE, CHEAP_STEP * found.n_passes
    else:
        return None
    data.count_passes(found.n_passes)
    if not finish.is_done(found.value, found.gap, found.n_shifted, settings.gap):
        return None
    return Result(coef, found.value, found.gap / found.value, n_iter, "converged", route, is_regular=penalty.is_absent)
