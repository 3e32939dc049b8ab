"""Small problems, solved whole in compiled code. On any doubt they are left to the other routes."""

import numpy as np

from ..backends.base import Rows
from ..core import tuning
from ..core.columns import column_costs
from ..kernels import small
from ..kernels.small_epochs import Epochs, by_epochs
from . import active_set, dual, finish, proximal_epochs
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
    if not all(data.class_weights.tolist()):
        return None
    costs = column_costs(matrix, n_outputs, tuning.TINY_SOLVE_HESSIAN_WORK)
    coef = problem.null() if start is None else start.copy()
    compiled = active_set.unit_penalty(problem, slice(None), gap)
    layout = matrix.in_float64().layout
    shift_limit = finish.shift_limit(settings.gap)
    has_hessian = penalty.has_l1 or costs.capacity >= coef.size
    wants_epochs = not has_hessian or (start is None and active_set.screens(problem))
    route: tuple[str, ...] = ()
    if wants_epochs and _allows_epochs(problem, rows, settings):
        coef = coef if start is None else problem.null()
        epochs = Epochs(settings.seed, _MOST_EPOCHS, data.class_weights[None], tuning.DUAL_STRIP_SPREAD)
        found = by_epochs(layout, rows.targets, compiled, small.Aim(settings.gap, shift_limit), epochs, coef)
        if result := _judged(problem, settings, found, coef, CHEAP_STEP * found.n_passes, dual.ROUTE):
            return result
        route = proximal_epochs.ROUTE if found.n_passes < _MOST_EPOCHS else dual.ROUTE  # plain ones ran out
    if not has_hessian:
        return None
    aim = small.Aim(gap, shift_limit)
    found = small.by_active_set(
        layout, matrix.is_sparse, problem.family.compiled, rows.targets, compiled, aim, costs, coef
    )
    return _judged(problem, settings, found, coef, found.n_passes - 1.0, route + active_set.ROUTE)


def _allows_epochs(problem: Problem, rows: Rows, settings: Settings) -> bool:
    penalty = problem.penalty
    suits_rows = rows.matrix.is_sparse and not rows.targets.offset.size
    return suits_rows and penalty.is_uniform and not penalty.is_absent and settings.gap >= dual.FLOAT32_GAP


def _judged(
    problem: Problem, settings: Settings, found: small.Evidence, coef: np.ndarray, n_iter: float, route: tuple[str, ...]
) -> Result | None:
    """Return the result of a compiled solve, if the finish accepts its evidence."""
    problem.data.count_passes(found.n_passes)
    if not finish.is_done(found.value, found.gap, found.n_shifted, settings.gap):
        return None
    gap = found.gap / found.value
    return Result(coef, found.value, gap, n_iter, "converged", route, is_regular=problem.penalty.is_absent)
