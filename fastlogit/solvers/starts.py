"""Ways to arrive near the optimum, or at it, more cheaply than by Newton steps on all the data."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .newton import CHEAP_STEP, Result, Settings, Stop
from .penalty import elastic_net
from .problem import Point, Problem

Solve = Callable[[Problem, np.ndarray | None, Settings], Result]

_FLOAT32_GAP = 1e-8  # the least that dual epochs can certify
_MAX_STIFFNESS = 10.0  # on word counts, conjugate gradients win from about here
_MAX_EVEN_STIFFNESS = 1e5  # rows of equal length, as TF-IDF's are, stay nearly orthogonal
_MAX_EPOCHS = 150


def from_subsample(problem: Problem, settings: Settings, solve: Solve) -> Point | None:
    """Return the optimum of a few rows as a point of the whole problem, if they are enough to help."""
    data = problem.data
    n_rows = max(min(data.n_rows // 16, 300 * problem.size), 8 * problem.size, 2000)
    if 5 * n_rows > data.n_rows or data.pass_work < 1e6 or (sample := data.subsample(n_rows)) is None:
        return None
    # The few rows say less about each coefficient, so the penalty should say more.
    few = Problem(sample, problem.penalty.scaled(math.sqrt(data.n_rows / n_rows)))
    rough = replace(settings, gap=min(0.3 * problem.size / n_rows, 0.02), max_iter=20, final=False, report=None)
    result = solve(few, few.null(), rough)
    data.passes += sample.passes * sample.pass_work / data.pass_work
    if result.stop != "converged":
        return None
    point = problem.at(result.coef)
    # A start fitted to a sample can be far out on the outliers that the sample missed.
    return point if point.value < few.at(few.null()).value else None


def from_row_space(problem: Problem, settings: Settings, solve: Solve) -> Result | None:
    """Solve a wide L2 problem in the span of its rows, which holds the optimum."""
    if (reduced := problem.data.row_space()) is None:
        return None
    (rows, expand), penalty = reduced, problem.penalty
    small = Problem(rows, elastic_net(rows.n_features, penalty.convexity, fit_intercept=penalty.fit_intercept))
    result = solve(small, None, replace(settings, gap=settings.gap / 2))
    if result.stop == "overflow":
        return None
    point = problem.at(expand(result.coef))
    # The gradient has the same norm in both bases, but for what rounding in the rows' Gram matrix has hidden.
    full, seen = point.gradient[:-1], small.at(result.coef).gradient[:-1]
    gap = result.gap + 0.5 * abs(np.vdot(full, full) - np.vdot(seen, seen)) / penalty.convexity / point.value
    stop: Stop = result.stop if gap <= settings.gap else "stalled"
    return Result(point.coef, point.value, gap, result.n_iter, stop)


def from_dual_epochs(problem: Problem, settings: Settings) -> Result | None:
    """Run dual coordinate ascent for as long as it converges quickly."""
    ascent = problem.data.dual(problem.penalty.convexity, problem.null(), settings.seed)
    if ascent is None or not 1e-10 < ascent.mean_norm < 1e10:
        return None
    stiffness = ascent.stiffness()
    limit = _MAX_STIFFNESS if ascent.norms.max() > 2 * ascent.mean_norm else _MAX_EVEN_STIFFNESS
    if not 1e-8 < stiffness.mean() < limit or stiffness.max() > 100 * limit:
        return None
    ascent.begin(problem.penalty.fit_intercept, problem.data.class_weights())
    target, history, value = 0.9 * max(settings.gap, _FLOAT32_GAP), [], math.inf
    for _ in range(int(min(_MAX_EPOCHS, 0.6 * settings.max_iter / CHEAP_STEP))):
        gap, value = ascent.epoch()
        problem.data.passes += 1
        if not (math.isfinite(gap + value) and value > 0):
            return None
        history.append(gap / value)
        if settings.report:
            settings.report(value, history[-1])
        span = min(len(history) - 1, 5)
        rate = (history[-1] / history[-1 - span]) ** (1 / span) if span and history[-1 - span] else 1.0
        # The rows met the gap, on average, half an epoch ago, and their updates then closed much of it.
        if history[-1] * min(1.5 * rate, 1.0) <= target:
            gap, value = ascent.check()
            problem.data.passes += 1
            if gap <= target * value:
                stop: Stop = "converged" if gap <= settings.gap * value else "stalled"
                return Result(
                    ascent.coef(),
                    value,
                    gap / value,
                    CHEAP_STEP * len(history),
                    stop,
                )
        if len(history) > 7 and history[-1] * min(rate, 1.0) ** (_MAX_EPOCHS - len(history)) > target:
            break
    if not history or history[-1] > 0.5:
        return None
    return Result(ascent.coef(), value, history[-1], CHEAP_STEP * len(history), "stalled")
