"""Proximal Newton on a Hessian matrix: steps that minimise a quadratic plus the L1 term, within the bounds."""

import math

import numpy as np

from ..kernels import proximal
from .hessian import Builder, Cholesky
from .newton import Model, Step
from .penalty import Penalty
from .problem import Point, Problem, centre_gradient, uncentre_step

_MAX_ROUNDS = 30
_FACE_WORK = 3e9  # floating-point operations that one descent along faces may spend on factoring


class _Quadratic:
    """The model about a point, and the best coefficients found on it so far."""

    def __init__(self, hessian: np.ndarray, penalty: Penalty, coef: np.ndarray, gradient: np.ndarray) -> None:
        self.hessian, self.penalty, self.coef = hessian, penalty, coef.copy()
        self.gradient = gradient.T.flatten()  # in the Hessian's order
        self.decrease, self.pivot = 0.0, 1.0

    def sweep(self, tolerance: float) -> bool:
        """Run coordinate descent for about the cost of a factorisation. Return whether it levelled off."""
        limits, n_sweeps = self.penalty.limits(), 20 + 150_000 // self.hessian.size
        gain, level = proximal.sweep(
            self.hessian, self.penalty.l1, *limits, n_sweeps, tolerance, self.coef, self.gradient
        )
        self.decrease += gain
        return level

    def balance(self) -> None:
        """Take the free gain of shifting softmax features, along which the loss is flat."""
        self.coef, change, gain = self.penalty.rebalance(self.coef)
        self.gradient += change.T.ravel()
        self.decrease += gain

    def descend_faces(self) -> None:
        """Solve exactly with the signs held; fix the coefficients that reach a kink or a bound, and solve again."""
        shape = self.coef.shape
        face, gradient = np.empty((3, *shape)), np.ascontiguousarray(self.gradient.reshape(shape[::-1]).T)
        proximal.find_face(self.coef, gradient, self.penalty.l1, *self.penalty.limits(), *face)
        (slope, floor, ceiling), coef = (part.T.ravel() for part in face), self.coef.T.flatten()
        moving, work = np.flatnonzero(floor < ceiling), 0.0
        while len(moving) and work < _FACE_WORK:
            rows = self.hessian[moving]
            block, start, low, high = rows[:, moving], coef[moving], floor[moving], ceiling[moving]
            factor, pull = Cholesky(block), slope[moving]
            step, self.pivot, work = (
                -factor.solve(pull),
                min(self.pivot, factor.pivot),
                work + len(moving) ** 3 / 3,
            )
            room = np.where(step == 0, np.inf, (np.where(step > 0, high, low) - start) / step)
            # Going to the first obstacle always gains. Projecting a longer step may gain more, and fix many at once.
            first = min(room.min(), 1.0)
            lengths = np.array([length for length in (1.0, 0.5, 0.2, 0.05) if length > first] + [first])[:, None]
            ends = np.where(room <= lengths, np.where(step > 0, high, low), start + lengths * step)
            moves = ends - start
            gains = -(moves * (pull + 0.5 * moves @ block)).sum(axis=1)
            best = int(gains.argmax())
            if not gains[best] >= 0:
                break
            change = moves[best] @ rows
            coef[moving], slope, self.gradient = ends[best], slope + change, self.gradient + change
            self.decrease += gains[best]
            if first == 1.0:
                break
            moving = moving[room > lengths[best]]
        self.coef = np.ascontiguousarray(coef.reshape(shape[::-1]).T)


class ExplicitProximal(Model):
    """Coordinate descent finds the signs, and Cholesky solves finish what it is too slow for."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.builder = Builder(problem)
        self.centre = self.builder.centre
        self.last_decrease = math.inf

    def step(self, point: Point, target: float) -> Step:
        (hessian,) = self.builder.matrices(point)
        model = _Quadratic(hessian, self.problem.penalty, point.coef, centre_gradient(point.gradient, self.centre))
        for count in range(_MAX_ROUNDS):
            before = model.decrease
            level = model.sweep(1e-3 if self.last_decrease > 1e-3 * point.value else 1e-4)
            # Sweeps also level off in a narrow valley, so they are trusted only while steps gain as they should.
            gaining = model.decrease > 0.01 * point.value or model.decrease < 0.3 * self.last_decrease
            if level and not count and gaining and model.decrease > max(target, 1e-5 * point.value):
                break
            model.balance()
            model.descend_faces()
            if not self.builder.check(model.pivot):
                return self.step(point, target)
            if not model.decrease - before > (0.05 if model.decrease > target else 1e-3) * model.decrease:
                break
        if 0.1 * self.last_decrease < model.decrease < 1e-3 * point.value:
            self.builder.grow(2.0)
        self.last_decrease = model.decrease
        direction = uncentre_step(model.coef - point.coef, self.centre)
        return Step(direction, 3 * abs(model.decrease), exact=self.builder.is_exact)

    def moved(self, old: Point, new: Point, length: float) -> None:
        if length < 0.5:
            self.builder.grow(2.0)

    def sharpen(self) -> bool:
        return self.builder.grow(16.0) or self.builder.use_float64()
