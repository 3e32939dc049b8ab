"""Proximal Newton: steps that minimise a quadratic model plus the L1 term, within the bounds.

The model is minimised face by face: solve it where the coefficients keep their signs, project, and repeat.
"""

import math
from abc import abstractmethod

import numpy as np

from ..kernels import proximal
from ..objective import Point, Problem, centre_gradient, uncentre_step
from .explicit import Builder, Cholesky
from .implicit import Operator, truncation
from .newton import Model, Step


class _Subproblem:
    """The model about a point, and the best coefficients found on it so far."""

    def __init__(self, model: "_Proximal", point: Point, centre: np.ndarray) -> None:
        self.model, self.penalty, self.point, self.centre = model, model.problem.penalty, point, centre
        self.coef, self.gradient = point.coef.copy(), centre_gradient(point.gradient, centre)
        self.decrease = 0.0

    def face(self) -> np.ndarray:
        """Find the steepest subgradient and the smooth intervals; return the mask of what may move."""
        self.slope, self.floor, self.ceiling = np.empty((3, *self.coef.shape))
        limits = self.penalty.limits()
        proximal.find_face(
            self.coef, self.gradient, self.penalty.l1, *limits, self.slope, self.floor, self.ceiling
        )
        return self.floor < self.ceiling

    def advance(self, step: np.ndarray) -> bool:
        """Move along `step`, projected on the face, if that lowers the model. Return whether all of it was taken."""
        length = 1.0
        for _ in range(20):
            aim = self.coef + length * step
            coef = np.minimum(np.maximum(aim, self.floor), self.ceiling)
            move = coef - self.coef
            image = self.model.times(move)
            gain = -float(np.vdot(move, self.slope) + 0.5 * np.vdot(move, image))
            if gain > 0:
                self.coef, self.gradient, self.decrease = coef, self.gradient + image, self.decrease + gain
                return length == 1.0 and bool((coef == aim).all())
            if (coef == aim).all():
                return True  # rounding error
            length *= 0.3
        return False

    def balance(self) -> None:
        """Take the free gain of shifting softmax features, along which the loss is flat."""
        if self.model.problem.is_symmetric:
            coef, penalty = self.penalty.balance(self.coef), self.penalty
            coef[-1] = self.coef[-1]
            move = coef - self.coef
            gain = penalty.l1_value(self.coef) - penalty.l1_value(coef)
            gain -= float(np.vdot(move, self.gradient + 0.5 * penalty.l2 * move))
            self.coef, self.gradient, self.decrease = (
                coef,
                self.gradient + penalty.l2 * move,
                self.decrease + gain,
            )

    def direction(self) -> np.ndarray:
        return uncentre_step(self.coef - self.point.coef, self.centre)


class _Proximal(Model):
    @abstractmethod
    def times(self, move: np.ndarray) -> np.ndarray:
        """Return the Hessian's product with `move`."""


class ExplicitProximal(_Proximal):
    """Coordinate descent on a Hessian matrix, finished by Cholesky solves on the face."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.builder = Builder(problem)
        self.centre = self.builder.centre
        self.last_decrease = math.inf

    def times(self, move: np.ndarray) -> np.ndarray:
        return (self.hessian @ move.T.ravel()).reshape(move.shape[::-1]).T

    def step(self, point: Point, target: float) -> Step:
        (self.hessian,) = self.builder.matrices(point)
        sub, penalty, shape = _Subproblem(self, point, self.centre), self.problem.penalty, point.coef.shape
        n_sweeps = 20 + 300_000 // self.hessian.size
        for _ in range(50):
            flat, before = sub.gradient.T.flatten(), sub.decrease
            gain, stalled = proximal.sweep(
                self.hessian, penalty.l1, *penalty.limits(), n_sweeps, sub.coef, flat
            )
            sub.gradient, sub.decrease = (
                np.ascontiguousarray(flat.reshape(shape[::-1]).T),
                sub.decrease + gain,
            )
            if stalled and sub.decrease > target and not self.problem.is_symmetric:
                break
            sub.balance()
            moving = np.flatnonzero(sub.face().T)
            if not len(moving):
                break
            factor = Cholesky(self.hessian[moving[:, None], moving])
            if not self.builder.check(factor.pivot):
                return self.step(point, target)
            step = np.zeros(self.problem.size)
            step[moving] = -factor.solve(sub.slope.T.ravel()[moving])
            whole = sub.advance(step.reshape(shape[::-1]).T)
            if sub.decrease - before <= (0.01 if sub.decrease > target else 1e-4) * sub.decrease or (
                whole and (stalled or sub.decrease > target)
            ):
                break
        if sub.decrease > 0.1 * self.last_decrease and sub.decrease < 1e-3 * point.value:
            self.builder.grow(2.0)
        self.last_decrease = sub.decrease
        return Step(sub.direction(), 3 * abs(sub.decrease), safe=self.builder.is_exact)

    def moved(self, old: Point, new: Point, length: float) -> None:
        if length < 0.5:
            self.builder.grow(2.0)

    def sharpen(self) -> bool:
        return self.builder.grow(16.0) or self.builder.use_float64()


class ImplicitProximal(_Proximal):
    """Conjugate gradients on the face."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.operator = Operator(problem)

    def times(self, move: np.ndarray) -> np.ndarray:
        return self.operator.times(move.astype(self.operator.dtype))

    def step(self, point: Point, target: float) -> Step:
        operator = self.operator
        operator.move_to(point, target)
        sub, first, finished = _Subproblem(self, point, operator.centre), 0.0, False
        for _ in range(10):
            sub.balance()
            face = sub.face()
            size = float(np.vdot(sub.slope * operator.inverse, sub.slope))
            first = first or size
            if size <= (0.03 * first if sub.decrease > 0.2 * target else 1e-3 * target):
                finished = True
                break
            rule = lambda decrease, left, _: left <= max(0.1 * size, 0.01 * first)
            sub.advance(operator.solve(sub.slope, face, rule)[0])
        return Step(sub.direction(), max(5 * sub.decrease, 0 if finished else 2 * target))

    def moved(self, old: Point, new: Point, length: float) -> None:
        if length < 0.1:
            self.operator.measured_value = math.inf

    def sharpen(self) -> bool:
        return self.operator.use_float64()
