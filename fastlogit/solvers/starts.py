"""Ways to arrive near the optimum more cheaply than by Newton steps on all the data.

A start returns None if it has nothing to offer. Its result has converged only if the finish has said so.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..backends.base import Rows
from ..core.families import row_weights
from ..kernels.floats import TINY
from . import finish
from .penalty import elastic_net
from .problem import Models, Problem
from .steps import Result, Settings, Stop
from .strategy import subsample_rows

Solve = Callable[[Problem, np.ndarray | None, Settings], Result]

_SAMPLING_ERROR_SHARE = 0.3  # a sample's optimum is off by about coefficients / rows, and is solved to this share of it
_LOOSEST_GAP = 0.02
_SAMPLE_ITERATIONS = 20
_ROW_SPACE_GAP_SHARES = (0.3, 1e-4)  # tried in turn, since the duality gap of a point is looser than its true gap
_ROW_SPACE_ITERATION_SHARE = 0.6


def from_subsample(problem: Problem, settings: Settings, solve: Solve) -> Result | None:
    """Fit a few of the rows, roughly."""
    sizes = problem.data.sizes
    n_rows = subsample_rows(sizes)
    if (sample := problem.data.sample(n_rows)) is None:
        return None
    # A sample's estimate is noisier, so it is shrunk more: the penalty is scaled by sqrt(rows / sampled rows).
    few = Problem(sample, problem.penalty.scaled(math.sqrt(sizes.n_rows / n_rows)))
    gap = min(_SAMPLING_ERROR_SHARE * sizes.n_coefficients / n_rows, _LOOSEST_GAP)
    rough = replace(settings, gap=gap, max_iter=_SAMPLE_ITERATIONS, is_final=False, report=None)
    result = solve(few, few.null(), rough)
    if result.stop != "converged":
        return None
    return Result(result.coef, value=math.inf, gap=math.inf, n_iter=0, stop="unfinished", route=("subsample",))


def from_row_space(problem: Problem, settings: Settings, solve: Solve) -> Result | None:
    """Solve a wide ridge problem in the span of its rows; see backends/row_space.py."""
    if (space := problem.data.row_space()) is None or (rows := space.rows.local) is None:
        return None
    ridge = elastic_net(rows.matrix.shape[1], problem.penalty.convexity, fit_intercept=problem.penalty.fit_intercept)
    small = Problem(space.rows, ridge)
    max_iter = _ROW_SPACE_ITERATION_SHARE * settings.max_iter
    start = None
    n_iter = 0.0
    for share in _ROW_SPACE_GAP_SHARES:
        result = solve(small, start, replace(settings, gap=share * settings.gap, max_iter=max_iter - n_iter))
        if result.stop == "overflow":
            return None
        start = result.coef
        n_iter += result.n_iter
        # Forming X X' squares the condition number, and the gap on the real columns shows what that lost.
        coef = space.expand(start)
        is_done, gaps = finish.examine_dual(Models.of(problem), coef, _dual_point(small, rows, start), settings.gap)
        if is_done[0] or result.stop != "converged":
            break
    stop: Stop = "converged" if is_done[0] else "unfinished"
    value = float(gaps.value[0])
    return Result(coef, value, float(gaps.gap[0]) / value, n_iter, stop, route=("row-space", *result.route))


def _dual_point(problem: Problem, rows: Rows, coef: np.ndarray) -> np.ndarray:
    """Return the unweighted slopes of the rows' losses at `coef`, shaped (n_outputs, n_rows)."""
    slopes = problem.family.row_terms(rows.matrix.scores(coef, rows.targets.offset), rows.targets).slopes
    return slopes / np.maximum(row_weights(rows.targets), TINY)
