"""Minimising a problem: choose the strategy, then run its working set, its start and its ladder of methods."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..core import costs, threads, tuning
from .dual import from_dual_epochs
from .ladder import Rung
from .newton import minimise
from .newton_cg import NewtonCg
from .newton_cholesky import NewtonCholesky
from .problem import Problem
from .proximal_cg import ProximalCg
from .proximal_newton import ProximalNewton
from .quasi_newton import QuasiNewton
from .starts import from_row_space, from_subsample
from .steps import Method, Result, Settings
from .strategy import Strategy, choose
from .working_set import solve_on_working_sets

_FAST: dict[str, Callable[[Problem], Method]] = {
    "quasi-newton": QuasiNewton,
    "block-quasi-newton": partial(QuasiNewton, coupled=False),
    "newton-cg": partial(NewtonCg, is_safe=False),
    "sampled-proximal-newton": partial(ProximalNewton, is_safe=False),
    "proximal-cg": partial(ProximalCg, is_safe=False),
}
_EXACT: dict[str, Callable[[Problem], Method]] = {
    "newton-cholesky": NewtonCholesky,
    "proximal-newton": partial(ProximalNewton, is_safe=True),
}
_METHODS: dict[str, Callable[[Problem], Method]] = {
    **_FAST,
    **_EXACT,
    "safe-newton-cg": partial(NewtonCg, is_safe=True),
    "safe-proximal-cg": partial(ProximalCg, is_safe=True),
}


def solve(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    """Minimise the problem, from `start` if one is given."""
    if start is None and not settings.max_iter:
        start = np.zeros(problem.shape)
    if start is not None:
        start = problem.admit(start)
    strategy = _strategy(problem, start, settings)
    if strategy.uses_working_set:
        result = solve_on_working_sets(problem, start, settings, _solve_directly)
    else:
        result = _follow(strategy, problem, start, settings)
    return result._replace(coef=problem.balance(result.coef))


def _strategy(problem: Problem, start: np.ndarray | None, settings: Settings) -> Strategy:
    return choose(problem.data.sizes, problem.penalty, problem.family, settings, threads.count(), start is not None)


def _solve_directly(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    """Minimise a part of a larger fit, over all of its features at once, and no further than that fit asks."""
    strategy = _strategy(problem, start, settings)._replace(gap=settings.gap)
    return _follow(strategy, problem, start, settings)


def _follow(strategy: Strategy, problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    sizes = problem.data.sizes
    if settings.method == "newton-cholesky" and costs.hessian_bytes(sizes, 1) > tuning.MAX_HESSIAN_BYTES:
        raise ValueError(
            f"solver='newton-cholesky' cannot hold a Hessian of {sizes.n_coefficients} coefficients; use 'auto'."
        )
    ladder = [Rung(name, _METHODS[name], work, name not in _FAST, name in _EXACT) for name, work in strategy.ladder]
    early = None
    if strategy.start == "subsample":
        early = from_subsample(problem, settings, _solve_directly)
    elif strategy.start == "row-space":
        early = from_row_space(problem, settings, _solve_directly)
    elif strategy.start == "dual-epochs":
        early = from_dual_epochs(problem, settings)
    if early is None:
        return minimise(problem, start, ladder, settings, strategy.gap)
    if early.stop == "converged":
        return early
    left = replace(settings, max_iter=settings.max_iter - early.n_iter)
    return minimise(problem, early.coef, ladder, left, strategy.gap).after(early.n_iter, *early.route)
