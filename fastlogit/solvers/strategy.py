"""Choosing a start and a model of the Hessian from the size and cost of the problem."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .hessian import TINY_WORK, build_bytes, build_work
from .newton import Model, Result, Settings, Step, minimise
from .newton_cg import NewtonCg
from .problem import Point, Problem
from .proximal_cg import ProximalCg
from .proximal_newton import ExplicitProximal
from .quasi_newton import CALL_OVERHEAD, QuasiNewton
from .starts import from_dual_epochs, from_row_space, from_subsample
from .working_set import solve_on_subsets

MAX_HESSIAN_BYTES = 2**31
# Passes that conjugate gradients may be expected to need. Sparse columns are closer to orthogonal.
_CG_PASSES = {False: 60, True: 15}
_FREE_WORK = 2e6  # half a millisecond
_SUBSET_FEATURES = 100  # with fewer, a working set saves nothing


class _Ladder(Model):
    """Uses the cheapest model until it has cost more than the next would, or has failed."""

    def __init__(self, problem: Problem, rungs: list[tuple[Callable[[], Model], float]]) -> None:
        super().__init__(problem)
        self.rungs = rungs
        self._climb()

    def _climb(self) -> bool:
        if not self.rungs:
            return False
        self.model, self.since = self.rungs.pop(0)[0](), self.problem.data.passes
        return True

    def step(self, point: Point, target: float) -> Step:
        data = self.problem.data
        if self.rungs and data.passes - self.since > 100 + 6 * self.rungs[0][1] / (data.pass_work + CALL_OVERHEAD):
            self._climb()
        return self.model.step(point, target)

    def moved(self, old: Point, new: Point, length: float) -> None:
        self.model.moved(old, new, length)

    def sharpen(self) -> bool:
        return self.model.sharpen() or self._climb()


def _is_cheap(problem: Problem, blocks: bool, n_passes: float) -> bool:
    data = problem.data
    fits = build_bytes(data, blocks) <= max(0.5 * data.n_bytes, 8 * data.n_rows * data.n_outputs, 6e7)
    return fits and build_work(data, blocks) <= n_passes * data.pass_work + _FREE_WORK


def _choose(problem: Problem, method: str) -> tuple[Model, bool]:
    """Return the model, and whether it starts with an explicit Hessian."""
    data, smooth = problem.data, problem.penalty.is_smooth
    implicit = partial(NewtonCg if smooth else ProximalCg, problem)
    explicit = partial(QuasiNewton if smooth else ExplicitProximal, problem)
    fits = build_bytes(data, False) <= MAX_HESSIAN_BYTES
    if method == "newton-cholesky":
        if not fits:
            raise ValueError(
                f"solver='newton-cholesky' cannot hold a Hessian of {problem.size} coefficients; use 'auto'."
            )
        return QuasiNewton(problem, exact=True) if smooth else explicit(), True
    budget = -math.inf if method == "newton-cg" else _CG_PASSES[data.is_sparse]
    has_blocks = smooth and data.n_outputs > 1
    if _is_cheap(problem, False, budget / 4 if has_blocks or not smooth else budget):
        return explicit(), True
    rungs: list[tuple[Callable[[], Model], float]] = []
    cheap_blocks = has_blocks and _is_cheap(problem, True, budget)
    if not cheap_blocks:
        rungs.append((implicit, 0.0))
    if has_blocks and build_bytes(data, True) <= MAX_HESSIAN_BYTES:
        rungs.append((partial(QuasiNewton, problem, blocks=True), build_work(data, True)))
    if fits:
        rungs.append((explicit, build_work(data, False)))
    return _Ladder(problem, rungs), cheap_blocks


def _first_point(problem: Problem, start: np.ndarray | None) -> Point:
    """Evaluate `start`, or else the null model: a start far out in the tails has no curvature to follow."""
    if start is not None:
        point = problem.at(start)
        guessing = problem.data.class_weights().sum() * math.log(problem.shape[1] + 1)
        if point.value < 3 * guessing:
            return point
    null = problem.at(problem.null())
    return point if start is not None and point.value < null.value else null


def _newton(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    model, explicit = _choose(problem, settings.method)
    point = None
    if (start is None or not settings.near) and settings.method == "auto" and settings.is_free:
        if problem.penalty.is_plain_ridge and (early := _shortcut(problem, explicit, settings)):
            if early.stop == "converged":
                return early
            left = replace(settings, max_iter=settings.max_iter - early.n_iter)
            rest = minimise(model, _first_point(problem, early.coef), left)
            return rest._replace(n_iter=rest.n_iter + early.n_iter)
        point = from_subsample(problem, settings, _newton) if explicit and start is None else None
    return minimise(model, point or _first_point(problem, start), settings)


def _shortcut(problem: Problem, explicit: bool, settings: Settings) -> Result | None:
    if problem.data.n_features > 100 and (result := from_row_space(problem, settings, _newton)):
        return result
    return None if explicit else from_dual_epochs(problem, settings)


def solve(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
    """Minimise the problem, from `start` if one is given."""
    penalty, data = problem.penalty, problem.data
    # Where more digits cost next to nothing, or are what an unpenalised fit is read for, take them.
    exact_work = build_work(data, False, data.n_rows)
    if penalty.is_smooth and not penalty.l2.any() and exact_work < 5e7 and settings.method != "newton-cg":
        settings = replace(settings, gap=min(settings.gap, 1e-14), method="newton-cholesky")
    elif exact_work < TINY_WORK:
        settings = replace(settings, gap=settings.gap * 1e-3)
    if start is None and not settings.max_iter:
        start = np.zeros(problem.shape)
    if start is not None:
        start = penalty.admit(start)
    if penalty.has_l1 and data.n_features > _SUBSET_FEATURES:
        result = solve_on_subsets(problem, _first_point(problem, start), settings, _newton)
    else:
        result = _newton(problem, start, settings)
    return result._replace(coef=penalty.balance(result.coef))
