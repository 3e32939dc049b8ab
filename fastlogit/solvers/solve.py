"""Minimising a problem: choose the strategy, then run its working set, its start and its ladder of methods."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..core import costs, threads, tuning
from .active_set import from_active_set
from .dual import from_dual_epochs
from .ladder import Kind, Rung
from .newton import minimise
from .newton_cg import NewtonCg
from .newton_cholesky import NewtonCholesky
from .problem import Problem
from .proximal_cg import ProximalCg
from .proximal_epochs import from_thresholded_epochs
from .proximal_newton import ProximalNewton
from .quasi_newton import QuasiNewton
from .small import solve_small
from .starts import from_row_space, from_subsample
from .steps import Result, Settings
from .strategy import Strategy, choose, epoch_budget, shared_epoch_budget
from .working_set import solve_on_working_sets

_METHODS = {
    "quasi-newton": Kind(QuasiNewton),
    "block-quasi-newton": Kind(partial(QuasiNewton, coupled=False)),
    "newton-cg": Kind(partial(NewtonCg, is_safe=False)),
    "sampled-proximal-newton": Kind(partial(ProximalNewton, is_safe=False)),
    "proximal-cg": Kind(partial(ProximalCg, is_safe=False)),
    "safe-newton-cg": Kind(partial(NewtonCg, is_safe=True), is_safe=True),
    "safe-proximal-cg": Kind(partial(ProximalCg, is_safe=True), is_safe=True),
    "newton-cholesky": Kind(NewtonCholesky, is_safe=True, is_exact_matrix=True),
    "proximal-newton": Kind(partial(ProximalNewton, is_safe=True), is_safe=True, is_exact_matrix=True),
}


def solve(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    """Minimise the problem, from `start` if one is given."""
    if start is None and not settings.max_iter:
        start = np.zeros(problem.shape)
    if start is not None:
        start = problem.admit(start)
    result = _solve(problem, start, settings, is_part=False)
    if problem.is_symmetric and not result.is_rounded:  # epochs keep the classes balanced to float32's precision
        return result._replace(coef=problem.balance(result.coef))
    return result


def _solve_part(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    """Minimise a subsample's, a row space's or a working set's problem: on all its features, to the caller's gap."""
    return _solve(problem, start, settings, is_part=True)


def _solve(problem: Problem, start: np.ndarray | None, settings: Settings, is_part: bool) -> Result:
    if result := solve_small(problem, start, settings):
        return _reported(result, settings)
    with threads.team():  # a tiny fit has not set one up
        return _solve_by_strategy(problem, start, settings, is_part)


def _solve_by_strategy(problem: Problem, start: np.ndarray | None, settings: Settings, is_part: bool) -> Result:
    strategy = _strategy(problem, start, settings)
    if is_part:
        strategy = strategy._replace(gap=settings.gap, tries_thresholds=False, uses_working_set=False)
    begun = from_thresholded_epochs(problem, settings) if strategy.tries_thresholds else None
    return _go_on_from(begun, problem, start, settings, partial(_solve_on_columns, strategy, problem))


def _solve_on_columns(strategy: Strategy, problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    if strategy.is_small and (result := from_active_set(problem, start, replace(settings, gap=strategy.gap))):
        return _reported(result, settings)
    if strategy.uses_working_set:
        return solve_on_working_sets(problem, start, settings, _solve_part)
    return _follow(strategy, problem, start, settings)


def _reported(result: Result, settings: Settings) -> Result:
    """Report the end of a compiled solve, which has no steps to show."""
    if settings.report:
        settings.report(result.value, result.gap)
    return result


def _strategy(problem: Problem, start: np.ndarray | None, settings: Settings) -> Strategy:
    sizes = problem.data.sizes
    return choose(sizes, problem.penalty, problem.family, settings, threads.count(), has_coef=start is not None)


def near_start(problem: Problem, settings: Settings) -> np.ndarray | None:
    """Return a point near the optimum of an L1 problem, if epochs can find one."""
    is_suited = _strategy(problem, None, settings).tries_thresholds
    begun = from_thresholded_epochs(problem, settings) if is_suited else None
    return begun.coef if begun else None


def batch_budget(problem: Problem, settings: Settings) -> float:
    """Return how many epochs over a batch of such binary problems cost what solving them one by one would."""
    sizes = problem.data.sizes
    if sizes.is_sparse:
        return tuning.DUAL_MAX_EPOCHS
    first = _strategy(problem, None, settings).ladder[0]
    fit_work = epoch_budget(sizes, first) * sizes.pass_work + tuning.FIT_OVERHEAD_WORK
    epoch_work = costs.dense_pass_work(sizes.n_rows, sizes.n_features, tuning.BATCH_MODELS)
    return min(tuning.BATCH_MODELS * fit_work / epoch_work, tuning.DUAL_MAX_EPOCHS)


def _begin(name: str, strategy: Strategy, problem: Problem, settings: Settings) -> Result | None:
    if name == "dual-epochs":
        budget = shared_epoch_budget(problem.data.sizes, strategy.ladder[0], threads.count())
        return from_dual_epochs(problem, settings, budget)
    return (from_subsample if name == "subsample" else from_row_space)(problem, settings, _solve_part)


def _follow(strategy: Strategy, problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    sizes = problem.data.sizes
    if settings.method == "newton-cholesky" and costs.hessian_bytes(sizes, 1) > tuning.MAX_HESSIAN_BYTES:
        raise ValueError(
            f"solver='newton-cholesky' cannot hold a Hessian of {sizes.n_coefficients} coefficients; use 'auto'."
        )
    rungs = [Rung(name, step_work, _METHODS[name]) for name, step_work in strategy.ladder]
    begun = next(filter(None, (_begin(name, strategy, problem, settings) for name in strategy.starts)), None)
    return _go_on_from(
        begun, problem, start, settings, lambda coef, left: minimise(problem, coef, rungs, left, strategy.gap)
    )


def _go_on_from(
    begun: Result | None,
    problem: Problem,
    start: np.ndarray | None,
    settings: Settings,
    go_on: Callable[[np.ndarray | None, Settings], Result],
) -> Result:
    """Return what a start has found if that is done. Otherwise go on from it, or from `start` if that is better."""
    if begun is None:
        return go_on(start, settings)
    if begun.stop == "converged":
        return begun
    if start is not None and begun.value == math.inf:  # that stands for a value which was not worth a pass until now
        begun = begun._replace(value=problem.at(begun.coef).value)
    if start is None or not problem.at(start).value < begun.value:
        start = begun.coef
    left = replace(settings, max_iter=settings.max_iter - begun.n_iter)
    return go_on(start, left).after(begun.n_iter, *begun.route)
