"""Proximal Newton on a Hessian matrix: steps that minimise a quadratic plus the L1 term, within the bounds."""

import math

import numpy as np

from ..kernels import proximal
from ..objective import Point, Problem, centre_gradient, uncentre_step
from .explicit import Builder, Cholesky
from .newton import Model, Step


class _Subproblem:
    """The model about a point, and the best coefficients found on it so far."""

    def __init__(self, model: "ExplicitProximal", point: Point, centre: np.ndarray) -> None:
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


class ExplicitProximal(Model):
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
