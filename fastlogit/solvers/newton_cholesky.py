"""Newton's method with the exact Hessian, in float64: the safe method for a smooth penalty.

Each step solves H d = -g by Cholesky (Nocedal and Wright, Numerical Optimization, chapter 3).
"""

import numpy as np

from ..backends.base import Want
from . import hessian
from .problem import Point, Problem, centre_gradient, uncentre_step
from .steps import Approximation, Method, Step

# How many times the gap may exceed r' H^-1 r / 2, for a residual gradient r.
MARGIN = 2.0
UNRESOLVED_MARGIN = 1e3  # where columns are collinear down to the factor's jitter


class NewtonCholesky(Method):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._sampler = hessian.Sampler(problem, problem.family.hessian_shape(), is_exact=True)

    @property
    def want(self) -> Want:
        return Want(self._sampler.request())

    def step(self, point: Point, target: float) -> Step:
        problem = self.problem
        centre = self._sampler.centre
        damping = self._damping(point, centre)
        request = self._sampler.request()
        factored = hessian.Factored(
            hessian.build(problem.family, problem.penalty, point.curvature, request, centre, damping)
        )
        self.work += self._sampler.work
        gradient = centre_gradient(point.gradient, centre)
        step = -factored.solve(gradient)
        decrease = -0.5 * float(np.vdot(step, gradient))
        direction = uncentre_step(problem.balance(step), centre)
        if damping is not None:
            return Step(direction, decrease, 0.0, None)
        margin = MARGIN if factored.is_resolved else UNRESOLVED_MARGIN

        def estimate_gap(coef: np.ndarray, residual: np.ndarray) -> float:
            return margin * 0.5 * abs(float(np.vdot(residual, factored.solve(residual))))

        approximation = Approximation(point.curvature, centre, factored.diagonal, factored.unshared, estimate_gap, True)
        return Step(direction, decrease, 0.0, approximation)
