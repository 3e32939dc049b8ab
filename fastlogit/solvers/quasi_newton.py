"""Steps from a Cholesky factor of a recent Hessian, corrected by L-BFGS pairs."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from .hessian import TINY_WORK, Builder, Cholesky
from .newton import Model, Step
from .problem import Point, Problem, centre_gradient, uncentre_step

_PAIRS = 30
_NEAR = 1e-3  # a relative gap within which the curvature hardly changes
CALL_OVERHEAD = 100_000  # the interpreter's share of an iteration, in the units of `pass_work`


class QuasiNewton(Model):
    """Exact gradients with a Hessian that may be sampled, block-diagonal or a few steps old."""

    def __init__(self, problem: Problem, blocks: bool = False, exact: bool = False) -> None:
        super().__init__(problem)
        self.builder = Builder(problem, blocks, exact)
        self.always_fresh = exact or (not blocks and self.builder.is_exact and self.builder.work() < TINY_WORK)
        self.centre = self.builder.centre
        self.factors: list[Cholesky] = []
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_PAIRS)
        # Diagonal blocks miss that classes pull against each other, which up to doubles the curvature.
        self.damping = 0.6 if blocks else 1.0
        self.age = 0  # steps since the factors were built
        self.built_value = self.last_decrease = math.inf
        self.curvature_loss: Callable[[np.ndarray], float] | None = None

    def _build(self, point: Point, target: float) -> None:
        # Far from the optimum the Hessian soon goes out of date, so fewer rows will do.
        rough = target > _NEAR * point.value or math.inf > self.last_decrease > 0.1 * point.value
        if not (self.builder.blocks and self.built_value < 1.01 * point.value):
            self.pairs.clear()
        self.builder.is_cautious &= self._is_far(point)
        self.factors = []
        self.factors, self.age, self.built_value = self.builder.factors(point, rough), 0, point.value
        self.curvature_loss = None if self.always_fresh else self.problem.data.curvature_loss(point.coef)

    def _is_far(self, point: Point) -> bool:
        return self.last_decrease > 0.3 * _NEAR * point.value

    def _patience(self) -> float:
        """Return how many steps cost as much as a new Hessian."""
        steps = self.builder.work() / (self.problem.data.pass_work + CALL_OVERHEAD)
        return max(steps, 5.0) if self.builder.blocks else steps  # only the pairs know how classes interact

    def _precondition(self, gradient: np.ndarray) -> np.ndarray:
        columns = centre_gradient(gradient, self.centre).T.reshape(len(self.factors), -1)
        for at, factor in enumerate(self.factors):
            columns[at] = factor.solve(columns[at])
        step = np.ascontiguousarray(columns.reshape(gradient.shape[::-1]).T)
        if self.problem.is_symmetric:
            step -= step.sum(axis=1, keepdims=True) / step.shape[1]
        return uncentre_step(step, self.centre)

    def _direction(self, point: Point) -> tuple[np.ndarray, float]:
        """Return the two-loop L-BFGS step and the decrease it predicts."""
        rest, weights = -point.gradient, []
        for move, change, inverse in reversed(self.pairs):
            weights.append(inverse * np.vdot(move, rest))
            rest -= weights[-1] * change
        step = self.damping * self._precondition(rest)
        for move, change, inverse in self.pairs:
            step += (weights.pop() - inverse * np.vdot(change, step)) * move
        return step, -0.5 * float(np.vdot(step, point.gradient))

    def _estimate(self, point: Point, decrease: float, target: float) -> float:
        """Turn a predicted decrease into a cautious estimate of the gap."""
        gap = abs(decrease) * (
            6 / min(self.damping, 1.0) if self.builder.blocks else 2 if self.builder.was_exact and not self.age else 3
        )
        if self.builder.is_cautious:
            return max(gap, 2 * target)
        if self.age and gap <= target:
            # Rows whose curvature has vanished since the build make the old Hessian too stiff, and hide their loss.
            lost = self.curvature_loss(point.coef) if self.curvature_loss else 4 * abs(self.built_value - point.value)
            gap += min(lost, math.sqrt(2 * lost * abs(decrease)))
        return gap

    def step(self, point: Point, target: float) -> Step:
        if self.factors and not self.always_fresh:
            direction, decrease = self._direction(point)
            gap, rate = self._estimate(point, decrease, target), decrease / self.last_decrease
            if gap <= target or not self._should_rebuild(point, decrease, rate, target):
                self.last_decrease = decrease
                return Step(direction, gap, is_cheap=True)
            if rate > (0.8 if self.builder.blocks else 0.1) and self.built_value - point.value < 1e-3 * point.value:
                self.builder.grow(2.0)  # the point has hardly moved, so the sample is to blame
        self._build(point, target)
        direction, self.last_decrease = self._direction(point)
        exact = self.builder.was_exact and not self.builder.blocks
        return Step(direction, self._estimate(point, self.last_decrease, target), exact=exact)

    def _should_rebuild(self, point: Point, decrease: float, rate: float, target: float) -> bool:
        moved, patience = self.built_value / point.value - 1, self._patience()
        if self.builder.is_cautious and not self._is_far(point):
            return True
        if not decrease > 0 or decrease < (0.3 if patience < 3 else 0.03) * target:
            return True  # only the Hessian's age keeps the fit from ending
        if moved > 3 * _NEAR and decrease < _NEAR * point.value and target < 0.1 * _NEAR * point.value:
            return True  # only a Hessian from near the optimum can confirm it, and the sooner built the more it helps
        steps_left = math.log(target / (3 * decrease)) / math.log(min(max(rate, 1e-300), 0.8))
        return steps_left > 2 + patience and self.age >= patience * (0.6 if moved > 0.1 else 1.0)

    def moved(self, old: Point, new: Point, length: float) -> None:
        if self.always_fresh:
            return
        self.age += 1
        move, change = new.coef - old.coef, new.gradient - old.gradient
        bend = float(np.vdot(move, change))
        if length < 0.3 and self.builder.blocks and not self.builder.is_cautious and self._is_far(new):
            self.factors, self.builder.is_cautious = [], True  # one rare class's overshoot is holding all back
        elif length < 0.1:
            self.factors = []
            if self.age == 1:
                self.builder.grow(2.0)
        elif bend > 0:
            self.pairs.append((move, change, 1 / bend))
            if self.builder.blocks:
                self.damping = min(max(bend / np.vdot(change, self._precondition(change)), 0.1), 1.5)

    def sharpen(self) -> bool:
        self.factors = []
        return self.age > 0 or self.builder.grow(16.0) or self.builder.use_float64()
