"""Hessians known only through their products: conjugate gradients and truncated Newton."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import get_blas_funcs

from .newton import Model, Step
from .problem import Point, Problem, centre_gradient, uncentre_step

MAX_PRODUCTS = 250  # in one solve
# The data's share of the preconditioner. On text, this needed a fifth to a half fewer products than 1.
_MIX = 0.1
_FLOAT32_RANGE = 1e14  # of the diagonal, either way from 1
_FLOAT32_SPREAD = 1e-3  # the least variance of a column, over its mean square
# A residual this far below the target ends a solve that the penalty is too weak to certify.
_UNCERTIFIED = 1e-7


class Operator:
    """The penalised Hessian of the model on centred columns, with a diagonal preconditioner."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.dtype: type = np.float32 if problem.data.pass_work > 1e5 else np.float64
        self.measured_value, self.n_moves = math.inf, 0

    def use_float64(self) -> bool:
        changed, self.dtype, self.measured_value = self.dtype is np.float32, np.float64, math.inf
        return changed

    def move_to(self, point: Point, target: float) -> None:
        """Take the Hessian at `point`. After the first steps, keep the preconditioner while the value stays near."""
        if target < 1e-11 * point.value and self.dtype is np.float32:
            self.use_float64()
        if not (self.n_moves > 1 and 0.7 < point.value / self.measured_value < 1.4):
            self._measure(point)
        self.n_moves += 1
        self._product = self.problem.data.product(point.coef, self.dtype, self.problem.penalty.convexity)

    def _measure(self, point: Point) -> None:
        problem, penalty = self.problem, self.problem.penalty
        first, diagonal = problem.data.moments(point.coef)
        self.centre = first[:-1] / max(first[-1], 1e-300) * penalty.can_centre
        squares = diagonal[:-1] @ np.ones(problem.shape[1])
        if not math.isfinite(squares.sum()):
            raise OverflowError
        spread = 1 - self.centre * first[:-1] / np.maximum(squares, 1e-300)
        # Duplicate entries understate the squares, and rounding hides a spread below 1e-14.
        spread = np.where(spread < -1e-9, 1.0, np.maximum(spread, 1e-14))
        diagonal[:-1] *= spread[:, None]
        diagonal *= _MIX
        diagonal += penalty.l2
        in_range = diagonal.max() < _FLOAT32_RANGE and diagonal.min(where=diagonal > 0, initial=1) > 1 / _FLOAT32_RANGE
        # Confident rows cancel in softmax's products, so a vanishing loss needs float64 too.
        if not (in_range and spread.min(initial=1) > _FLOAT32_SPREAD and point.value > 1e-4 * problem.data.n_rows):
            self.dtype = np.float64
        self.inverse = np.divide(1, diagonal, out=np.zeros(problem.shape, self.dtype), where=diagonal > 1e-300)
        if problem.free is not None:
            self.inverse *= problem.free
        self._centre = self.centre.astype(self.dtype)
        self._l2: np.ndarray = penalty.l2.astype(self.dtype)
        self._axpy, self._ger = get_blas_funcs(("axpy", "ger"), (self.inverse,))
        self._spare = np.empty_like(self.inverse)
        self.measured_value = point.value

    def add(self, factor: float, vector: np.ndarray, out: np.ndarray) -> None:
        self._axpy(vector.ravel(), out.ravel(), a=factor)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Return the product with a vector of this operator's dtype, valid until the next call."""
        intercept = vector[-1].copy()
        out = self._product(uncentre_step(vector, self._centre))
        vector[-1] = intercept
        if out.shape[1] == 1:
            self.add(-out[-1, 0], self._centre, out[:-1])
        elif len(out) > 1:
            self._ger(-1.0, out[-1], self._centre, a=out[:-1].T, overwrite_a=1)
        out += np.multiply(self._l2, vector, out=self._spare)
        if self.problem.free is not None:
            out *= self.problem.free
        return out

    def bound(self, residual: np.ndarray) -> float:
        """Return the most that a model with this gradient can still fall, given the penalty's curvature."""
        if not (convexity := self.problem.penalty.convexity):
            return math.inf
        features, intercept = residual[:-1], residual[-1]
        return 0.5 * float(np.vdot(features, features)) / convexity + _MIX * float(intercept**2 @ self.inverse[-1])

    def solve(
        self, slope: np.ndarray, enough: Callable[[float, float, np.ndarray], bool]
    ) -> tuple[np.ndarray, float, bool]:
        """Minimise the model with gradient `slope` by conjugate gradients.

        `enough` sees the decrease so far, the preconditioned residual's square, and the residual.
        Returns the step, its decrease, and whether `enough` was met.
        """
        residual = np.negative(slope, dtype=self.dtype)
        step, search, guess = np.zeros_like(residual), np.zeros_like(residual), np.empty_like(residual)
        mean: np.ndarray = np.full(slope.shape[1], 1 / slope.shape[1], self.dtype)
        decrease, previous = 0.0, math.inf
        for _ in range(MAX_PRODUCTS):
            np.multiply(residual, self.inverse, out=guess)
            if self.problem.is_symmetric:
                self._ger(-1.0, mean * len(mean), guess @ mean, a=guess.T, overwrite_a=1)
            size = float(np.vdot(residual, guess))
            if size <= 0 or enough(decrease, size, residual):
                return step, decrease, True
            self.add(size / previous, search, guess)
            search, guess, previous = guess, search, size
            image = self.times(search)
            bend = float(np.vdot(search, image))
            if not bend > 1e-14 * size:
                return (step, decrease, False) if decrease else (search, size, False)
            self.add(size / bend, search, step)
            self.add(-size / bend, image, residual)
            decrease += 0.5 * size * size / bend
        return step, decrease, False


def truncation(operator: Operator, target: float) -> Callable[[float, float, np.ndarray], bool]:
    """Return the rule that ends a solve: early while far away, and on evidence once the decrease is tiny."""
    history: list[float] = []

    def enough(decrease: float, size: float, residual: np.ndarray) -> bool:
        history.append(decrease)
        bound, count = operator.bound(residual), len(history) - 1
        if 3 * decrease <= target:
            return decrease + bound <= 0.8 * target or size <= _UNCERTIFIED * target
        # Nash and Sofer's rule: stop when the last products gained well under the average.
        return bound <= 0.4 * target or (count > 1 and count * (decrease - history[-3]) <= decrease)

    return enough


class NewtonCg(Model):
    """Truncated Newton."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.operator = Operator(problem)

    def step(self, point: Point, target: float) -> Step:
        operator = self.operator
        if operator.measured_value < math.inf:
            bound = operator.bound(centre_gradient(point.gradient, operator.centre))
            if bound <= 0.8 * target:
                return Step(point.gradient, bound, certain=True)
        operator.move_to(point, target)
        slope = centre_gradient(point.gradient, operator.centre)
        step, decrease, finished = operator.solve(slope, truncation(operator, target))
        direction = uncentre_step(step.astype(np.float64), operator.centre)
        if not finished:
            operator.use_float64()
        return Step(direction, 3 * decrease if finished else max(3 * decrease, 2 * target), is_cheap=finished)

    def moved(self, old: Point, new: Point, length: float) -> None:
        if length < 0.1:
            self.operator.measured_value = math.inf

    def sharpen(self) -> bool:
        return self.operator.use_float64()
