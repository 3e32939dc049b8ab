"""Exact gradients with a Hessian that is sampled, block-diagonal or a few steps old: the fast method for tables.

A step is that of L-BFGS (Nocedal 1980), whose initial matrix is the Cholesky factor of a subsampled Hessian (Byrd,
Chin, Neveitt and Nocedal 2011). The factor is built anew when the steps that a fresh one would save cost more than it.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ..backends.base import NOTHING, Curvature, Want
from ..core import tuning
from ..kernels.floats import TINY
from . import hessian
from .problem import Point, Problem, centre_gradient, uncentre_step
from .steps import NEAR, POOR_RATE, Approximation, Method, Step

_N_PAIRS = 30
_MARGIN = 3.0  # how many times the gap may exceed the decrease that this approximation predicts
_BLOCK_MARGIN = 10.0
_LEAST_RATE = 0.005  # the least share of its predicted decrease that a step is expected to leave

# Relative changes of the objective.
_FAR = 0.1  # beyond this, a Hessian soon goes out of date
_SAME_CURVATURE = 0.01  # the pairs of diagonal blocks outlive a rebuild after no more progress than this

# Rates: the ratio of one step's predicted decrease to the last one's.
_SLOWEST_RATE = 0.8

# Diagonal blocks miss that the classes compete, which up to doubles the curvature. So their step is scaled.
_FIRST_BLOCK_SCALE = 0.6
_BLOCK_SCALES = (0.1, 1.5)
_BLOCK_LIFETIME = 5.0  # in steps, at least: only the pairs learn how classes interact
_EARLY_REBUILD = 0.6  # of the lifetime, while far from the optimum
_OVERSHOT = 0.2  # a step length


class _Pair(NamedTuple):
    move: np.ndarray  # s
    change: np.ndarray  # y, of the gradient
    inverse_curvature: float  # 1 / (s' y)


class _Factor(NamedTuple):
    factored: hessian.Factored
    origin: Curvature
    value: float  # of the objective there
    is_damped: bool


class QuasiNewton(Method):
    """With `coupled=False` the Hessian has only its diagonal block for each output."""

    def __init__(self, problem: Problem, coupled: bool = True) -> None:
        super().__init__(problem)
        sizes = problem.data.sizes
        self._is_blockwise = not coupled
        self._sampler = hessian.Sampler(problem, problem.family.hessian_shape(coupled), is_exact=False)
        # Where fetching the rows costs more than a Hessian, every pass may as well bring one.
        self._is_always_fresh = coupled and sizes.fetch_work > 0 and self._sampler.work <= sizes.pass_work
        self._factor: _Factor | None = None
        self._pairs: deque[_Pair] = deque(maxlen=_N_PAIRS)
        self._scale = _FIRST_BLOCK_SCALE if self._is_blockwise else 1.0
        self._age = 0  # steps since the factor was built
        self._last_decrease = math.inf

    @property
    def want(self) -> Want:
        return Want(self._sampler.request()) if self._is_always_fresh or self._factor is None else NOTHING

    def step(self, point: Point, target: float) -> Step:
        if self._factor and not self._is_always_fresh:
            step = self._step_from(self._factor, point)
            if not self._should_rebuild(self._factor, point, step, target):
                self._last_decrease = step.decrease
                return step._replace(is_cheap=True)
        step = self._step_from(self._rebuild(point, target), point)
        self._last_decrease = step.decrease
        return step

    def _is_far(self, point: Point) -> bool:
        return _MARGIN * self._last_decrease > NEAR * point.value

    def _rebuild(self, point: Point, target: float) -> _Factor:
        is_same = self._factor and self._factor.value < (1 + _SAME_CURVATURE) * point.value
        if not (self._is_blockwise and is_same):
            self._pairs.clear()
        self._factor = None  # free it first
        if not self._is_far(point):
            self._barrier = 0.0
        problem = self.problem
        sampler = self._sampler
        is_rough = target > NEAR * point.value or math.inf > self._last_decrease > _FAR * point.value
        curvature = self._curvature(point)
        while True:
            request = sampler.request(is_rough)
            self.work += sampler.work
            factored = hessian.Factored(
                hessian.build(problem.family, problem.penalty, curvature, request, sampler.centre)
            )
            if sampler.accepts(factored.diagonal, factored.least_share):
                break
        self._factor = _Factor(factored, point.curvature, point.value, self._barrier > 0)
        self._age = 0
        return self._factor

    def _precondition(self, factor: _Factor, gradient: np.ndarray) -> np.ndarray:
        step = factor.factored.solve(gradient)
        if self.problem.is_symmetric:
            step -= step.mean(axis=1, keepdims=True)
        return step

    def _solve(self, factor: _Factor, gradient: np.ndarray) -> np.ndarray:
        """Multiply a centred gradient by the inverse Hessian, by the two-loop recursion."""
        rest = gradient.copy()
        weights = []
        for pair in reversed(self._pairs):
            weights.append(pair.inverse_curvature * np.vdot(pair.move, rest))
            rest -= weights[-1] * pair.change
        step = self._scale * self._precondition(factor, rest)
        for pair in self._pairs:
            step += (weights.pop() - pair.inverse_curvature * np.vdot(pair.change, step)) * pair.move
        return step

    def _step_from(self, factor: _Factor, point: Point) -> Step:
        centre = self._sampler.centre
        gradient = centre_gradient(point.gradient, centre)
        step = -self._solve(factor, gradient)
        decrease = -0.5 * float(np.vdot(step, gradient))
        margin = _BLOCK_MARGIN / min(self._scale, 1.0) if self._is_blockwise else _MARGIN
        rate = min(max(decrease / self._last_decrease, _LEAST_RATE), 1.0) if self._last_decrease > 0 else 1.0

        def estimate_gap(coef: np.ndarray, residual: np.ndarray) -> float:
            if not factor.factored.is_resolved:
                return math.inf
            # A pair that spans an outlier's kink is far too stiff, and only the factor's rows can be checked.
            with_pairs = margin * abs(np.vdot(residual, self._solve(factor, residual)))
            without = _MARGIN * abs(np.vdot(residual, self._precondition(factor, residual)))
            return 0.5 * float(max(with_pairs, without))

        factored = factor.factored
        approximation = Approximation(
            factor.origin, centre, factored.diagonal, factored.unshared, estimate_gap, is_matrix=True
        )
        direction = uncentre_step(step, centre)
        return Step(direction, decrease, margin * rate * abs(decrease), None if factor.is_damped else approximation)

    def _should_rebuild(self, factor: _Factor, point: Point, step: Step, target: float) -> bool:
        if not step.decrease > 0 or (factor.is_damped and not self._is_far(point)):
            return True
        if step.leftover <= target and not factor.is_damped:
            return False
        progress = factor.value / point.value - 1
        is_arriving = step.decrease < NEAR * point.value and target < _FAR * NEAR * point.value
        if progress > _MARGIN * NEAR and is_arriving:
            return True  # the finish needs a Hessian from near the optimum, and the sooner built the more it helps
        rate = step.decrease / self._last_decrease
        steps_left = math.log(target / (_MARGIN * step.decrease)) / math.log(min(max(rate, TINY), _SLOWEST_RATE))
        lifetime = self._sampler.work / (self.problem.data.sizes.pass_work + tuning.STEP_OVERHEAD_WORK)
        if self._is_blockwise:
            lifetime = max(lifetime, _BLOCK_LIFETIME)
        if steps_left <= 2 + lifetime or self._age < lifetime * (_EARLY_REBUILD if progress > _FAR else 1.0):
            return False
        if progress < NEAR and rate > (_SLOWEST_RATE if self._is_blockwise else POOR_RATE):
            self._sampler.grow()  # the point has hardly moved, so the sample is to blame
        return True

    def moved(self, old: Point, new: Point, length: float) -> None:
        self._age += 1
        if length < _OVERSHOT or not (self._factor and self._factor.is_damped):
            super().moved(old, new, length if length < _OVERSHOT else 1.0)
        else:
            self._barrier = min(self._barrier, 0.01 * (old.value - new.value))
        if length < _OVERSHOT:
            self._factor = None
            if self._age == 1:
                self._sampler.grow()
        elif self._factor and not self._is_always_fresh:
            centre = self._sampler.centre
            move = uncentre_step(new.coef - old.coef, -centre)
            change = centre_gradient(new.gradient - old.gradient, centre)
            curvature = float(np.vdot(move, change))
            if curvature > 0:
                self._pairs.append(_Pair(move, change, 1 / curvature))
            if curvature > 0 and self._is_blockwise:
                scale = curvature / np.vdot(change, self._precondition(self._factor, change))
                self._scale = float(np.clip(scale, *_BLOCK_SCALES))

    def refresh(self) -> bool:
        was_old = self._age > 0
        self._factor = None
        return super().refresh() or was_old
