"""Exact minimisation of a softmax's quadratic model on its *members*: the coefficients that are in use or may enter.

Under L1, a rare feature can serve one class about as well as it can count against the rivals. Such flat valleys run
across classes and end at kinks, and products need thousands of steps to follow them. A feature is in use in few
classes, so the members' Hessian is far smaller than that of the same features in all classes.
"""

import numpy as np

from ..backends.base import Curvature
from ..kernels import proximal
from .penalty import Penalty
from .problem import Problem
from .proximal_newton import ROUGH_SWEEP, Subproblem

_GROWTH = 0.3  # of the coefficients in use: at most this many more may enter in one step
_FEWEST_ENTERING = 50


def suits(problem: Problem) -> bool:
    return problem.family.is_shift_invariant and problem.penalty.has_l1 and problem.data.local is not None


def choose(problem: Problem, state: proximal.Iterate) -> np.ndarray:
    """Return the mask of the members. Those that enter are the ones that would gain most alone."""
    gains = problem.penalty.steepest(state.coef, state.gradient) ** 2 * state.inverse
    is_used = state.coef != 0
    is_used[-1] = True
    is_used &= state.inverse > 0
    gains[is_used] = 0.0
    most = min(int(_GROWTH * np.count_nonzero(is_used)) + _FEWEST_ENTERING, gains.size - 1)
    members = is_used | (gains > np.partition(gains, -most - 1, axis=None)[-most - 1])
    if problem.penalty.has_free_intercept and problem.penalty.pinned is None:  # one intercept is to spare
        members[-1, problem.data.class_weights.argmax()] = False
    return members


def minimise(
    problem: Problem,
    curvature: Curvature,
    centre: np.ndarray,
    state: proximal.Iterate,
    members: np.ndarray,
    target: float,
) -> np.ndarray:
    """Return the coefficients that minimise the model at `state` on the members."""
    penalty = problem.penalty

    def flat(values: np.ndarray) -> np.ndarray:
        """Return the members' values as the coefficients of a single output."""
        return np.broadcast_to(values, members.shape).T[members.T][:, None]

    bounds = penalty.bounds and (flat(penalty.bounds[0]), flat(penalty.bounds[1]))
    own = Penalty(flat(penalty.l1), flat(penalty.l2), bounds=bounds)
    matrix = curvature.on_members(members, centre)
    np.einsum("ii->i", matrix)[:] += own.l2[:, 0]
    model = Subproblem(own, matrix, flat(state.coef), flat(state.gradient))
    model.sweep(ROUGH_SWEEP)
    model.solve(target)
    coef = state.coef.copy()
    coef.T[members.T] = model.coef[:, 0]
    return coef
