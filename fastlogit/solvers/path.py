"""A sequence of fits that share their data, each started from those before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..backends.base import Backend
from .newton import Result, Settings
from .penalty import Penalty
from .problem import Problem
from .strategy import solve


def entry_strength(data: Backend, shape: Penalty, settings: Settings) -> tuple[float, Result]:
    """Return the least multiple of the L1 penalty `shape` that keeps every penalised coefficient out, and that fit."""
    problem = Problem(data, shape.scaled(1e100))
    result = solve(problem, None, replace(settings, gap=min(settings.gap, 1e-12)))
    gradient, penalised = problem.at(result.coef).gradient, shape.l1[:, 0] > 0
    if shape.bounds is not None:
        gradient *= np.where(gradient > 0, shape.bounds[0] < 0, shape.bounds[1] > 0)
    pulls = np.abs(gradient[penalised]) / shape.l1[penalised]
    return float(pulls.max(initial=0)) * (1 + 1e-9), result


def follow(
    data: Backend,
    penalties: Callable[[float], Penalty],
    alphas: Sequence[float],
    settings: Settings,
    guide: list[np.ndarray] | None = None,
) -> Iterator[Result]:
    """Yield the fit at each strength in turn, strongest first.

    `guide` is the same path on similar data, such as another fold; its moves predict this path's.
    """
    previous = None
    for at, alpha in enumerate(alphas):
        problem, start = Problem(data, penalties(alpha)), previous
        if guide and problem.penalty.is_smooth:
            start = guide[at] if previous is None else previous + guide[at] - guide[at - 1]
        result = solve(problem, start, replace(settings, near=False))
        yield result
        previous = result.coef if result.stop == "converged" else None
