"""Newton's step between columns that are too nearly collinear for a Hessian matrix.

A Gram matrix squares the columns' differences, so it loses those below about 1e-7 of the columns, and its factor is far
too stiff between them. A product X' (curvature * (X d)) keeps them. So conjugate gradients on products, with that
factor as their preconditioner, find the rest of the step, in about one product for each such direction.
"""

import numpy as np

from .hessian import Factored
from .hessian_free import Operator
from .problem import Point, Problem, centre_gradient, uncentre_step

_MOST_PRODUCTS = 8
# Of the Hessian's diagonal. Columns that differ by less than its root are taken as equal: coefficients that told them
# apart would lose the scores to rounding.
_LEAST_CURVATURE = 1e-25
_MOST_EXCESS = 1e11  # of the factor's curvature over that


def collinear_step(
    problem: Problem, point: Point, centre: np.ndarray, factored: Factored, free: np.ndarray | bool, least_gain: float
) -> np.ndarray | None:
    """Return that step of the `free` coefficients, unless it promises less than `least_gain`."""
    operator = Operator(problem, point.curvature, centre, np.float64)
    # A softmax does not change when all its classes move together, so that would only magnify rounding errors.
    may_shift = np.broadcast_to(free, problem.shape).all(axis=1, keepdims=True)
    may_shift &= problem.family.is_shift_invariant and problem.penalty.pinned is None

    def project(vector: np.ndarray) -> np.ndarray:
        return (vector - may_shift * vector.mean(axis=1, keepdims=True)) * free

    def precondition(residual: np.ndarray, out: np.ndarray) -> None:
        out[:] = project(factored.solve(project(residual)))

    def is_enough(decrease: float, size: float, residual: np.ndarray) -> bool:
        return operator.n_products >= _MOST_PRODUCTS or _MOST_EXCESS * size < least_gain

    slope = problem.penalty.steepest(point.coef, centre_gradient(point.gradient, centre))
    step, decrease, *_ = operator.solve(slope, precondition, is_enough)
    if not decrease > max(least_gain, _LEAST_CURVATURE * float(np.vdot(step, factored.diagonal * step))):
        return None
    return uncentre_step(step, centre)
