"""L1 problems, solved on a growing subset of the features and checked on all of them."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..kernels import proximal
from .newton import Result, Settings
from .problem import Point, Problem

_FIRST_SIZE = 50
_NEARLY = 0.8  # features pulled this hard, over their L1 strength, are likely to enter soon
_MAX_ROUNDS = 100
_MAX_SHARE = 0.6  # of X, that a subset may copy


def _choose(problem: Problem, wanted: np.ndarray, scores: np.ndarray, n_used: int) -> np.ndarray | None:
    """Return the features in use and the most urgent others, or None if enough of them are too much to copy."""
    data, ranked = problem.data, wanted[np.argsort(-scores)]
    least = min(len(ranked), n_used + max(n_used // 2, _FIRST_SIZE))
    if data.is_sparse:  # most of its columns are nearly free, so it takes all that fit
        size = int(np.searchsorted(data.sketch.shares[ranked].cumsum(), _MAX_SHARE))
    else:
        size = min(n_used + max(n_used, _FIRST_SIZE, data.n_rows // 50), int(_MAX_SHARE * data.n_features))
    if size < least:
        return None
    return np.sort(ranked[:size]) if len(ranked) else np.zeros(1, np.intp)


def solve_on_subsets(
    problem: Problem,
    point: Point,
    settings: Settings,
    solve: Callable[[Problem, np.ndarray, Settings], Result],
) -> Result:
    """Alternate `solve` on the promising features with a check of every feature's optimality condition."""
    penalty, n_features = problem.penalty, problem.data.n_features
    urgency, n_iter = np.empty(n_features), 0.0
    columns, part = np.empty(0, np.intp), None
    result, gap = Result(point.coef, point.value, math.inf, 0, "max_iter"), math.inf
    for _ in range(_MAX_ROUNDS):
        if not math.isfinite(point.value + point.gradient.sum()):
            return result._replace(stop="overflow")
        proximal.urgency(point.coef, point.gradient, penalty.l1, *penalty.limits(), urgency)
        wanted = np.flatnonzero(urgency > _NEARLY)
        scores = urgency[wanted]
        n_used = int(np.count_nonzero(scores == np.inf))
        urgency[columns] = 0.0
        n_missing = int(np.count_nonzero(urgency[wanted] > 1))
        if part is not None and not n_missing and gap <= settings.gap:
            return result
        if n_missing or part is None:
            part = None  # free its columns before copying the next
            chosen = _choose(problem, wanted, scores, n_used)
            if chosen is None:
                rest = solve(problem, point.coef, replace(settings, max_iter=settings.max_iter - n_iter))
                return rest._replace(n_iter=rest.n_iter + n_iter)
            columns = chosen
            part = problem.restrict(columns)
        # While many features are still missing, the subset's own optimum is not worth reaching.
        share = n_missing / max(n_used, 1)
        gap = settings.gap if share < 0.05 else max(settings.gap, min(0.1 * share**2, 0.05))
        rows = np.append(columns, n_features)
        left = replace(settings, gap=gap, max_iter=settings.max_iter - n_iter, final=gap == settings.gap)
        inner = solve(part, point.coef[rows], left)
        n_iter += min(inner.n_iter, 1) if inner.stop == "converged" else inner.n_iter
        coef = np.zeros(problem.shape)
        coef[rows] = inner.coef
        problem.data.passes += part.data.passes * part.data.pass_work / problem.data.pass_work
        part.data.passes = 0.0
        result = inner._replace(coef=coef, n_iter=n_iter)
        if inner.stop != "converged":
            return result
        point = problem.at(coef)
    return result._replace(stop="max_iter")
