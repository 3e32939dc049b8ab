"""A back end's sums plus the penalty: the function that the solvers minimise.

    F(coef) = sum_i weight_i * loss(scores_i, y_i) + sum(l1 * |coef| + l2 * coef^2 / 2),   within the bounds

Solvers work on centred columns, X - centre, which is the same model with the intercept b + centre @ w. That keeps a
column's offset out of the Hessian's condition number. `centre_gradient` and `uncentre_step` convert.
"""

from typing import NamedTuple

import numpy as np

from ..backends.base import NOTHING, Backend, Curvature, Want
from ..core.matrix import Matrix
from ..kernels import proximal
from ..kernels.families import Batch, batch_of
from .penalty import Penalty


class Point(NamedTuple):
    coef: np.ndarray
    value: float
    gradient: np.ndarray  # of all but the L1 term
    curvature: Curvature  # of the loss


class Problem:
    def __init__(self, data: Backend, penalty: Penalty) -> None:
        self.data = data
        self.penalty = penalty
        self.family = data.family
        self.shape = (len(penalty.l2), data.family.n_outputs)
        self.free = penalty.free(data.family.n_outputs)
        # Whether one number may be added to a feature's coefficients in all classes, which leaves the loss alone.
        self.is_symmetric = data.family.is_shift_invariant and penalty.pinned is None and penalty.bounds is None

    @property
    def is_plain(self) -> bool:
        """Whether this is a logit or a softmax with no constraint, and no penalty on an intercept."""
        penalty = self.penalty
        has_usual_intercept = penalty.has_free_intercept or not penalty.fit_intercept
        return penalty.bounds is None and penalty.pinned is None and self.family.is_canonical and has_usual_intercept

    def at(self, coef: np.ndarray, want: Want = NOTHING) -> Point:
        loss, gradient, curvature = self.data.evaluate(coef, want)
        ridge_gradient = self.penalty.l2 * coef
        gradient += ridge_gradient
        if self.free is not None:
            gradient *= self.free
        value = loss + 0.5 * float(np.vdot(ridge_gradient, coef)) + self.penalty.l1_value(coef)
        return Point(coef, value, gradient, curvature)

    def null(self) -> np.ndarray:
        """Return the coefficients that predict the classes' shares."""
        coef = np.zeros(self.shape)
        if self.penalty.fit_intercept:
            coef[-1] = self.family.null_intercepts(self.data.class_weights)
        return coef if self.free is None and self.penalty.bounds is None else self.admit(coef)

    def admit(self, coef: np.ndarray) -> np.ndarray:
        """Return an allowed point near `coef`."""
        if self.penalty.pinned is not None:
            coef = coef - coef[:, [self.penalty.pinned]]
        if self.free is not None:
            coef = coef * self.free
        return self.balance(self.penalty.confine(coef))

    def balance(self, coef: np.ndarray) -> np.ndarray:
        """Of the symmetric models that are equal to `coef`, return the one with the least penalty."""
        if not self.is_symmetric:
            return coef
        n_outputs = self.shape[1]
        if not self.penalty.has_l1:
            return coef - (coef @ np.full(n_outputs, 1 / n_outputs))[:, None]
        balanced = coef.copy()
        proximal.balance(self.penalty.l1, self.penalty.l2, np.empty(n_outputs), balanced)
        return balanced

    def rebalance(self, coef: np.ndarray, gradient: np.ndarray) -> float:
        """Balance the features of `coef` and update its gradient, both in place. Return the penalty saved."""
        if not self.is_symmetric:
            return 0.0
        balanced = self.balance(coef)
        balanced[-1] = coef[-1]
        change = self.penalty.l2 * (balanced - coef)
        saved = self.penalty.l1_change(balanced, coef) - 0.5 * float(np.vdot(change, balanced + coef))
        coef[:] = balanced
        gradient += change
        return saved

    def restrict(self, columns: np.ndarray) -> "Problem":
        return Problem(self.data.restrict(columns), self.penalty.restrict(columns))


class Models(NamedTuple):
    """Problems on the same rows in memory, which differ only in their targets and in their penalties' strengths.

    Their coefficients stand side by side, in an array of shape (n_features + 1, models * outputs).
    """

    problem: Problem  # its penalty is multiplied by each of the strengths
    strengths: np.ndarray
    batch: Batch

    @classmethod
    def of(cls, problem: Problem, strengths: np.ndarray | None = None) -> "Models":
        """Return the models with the problem's own targets: by default, just that problem."""
        assert problem.data.local is not None
        return cls(problem, np.ones(1) if strengths is None else strengths, batch_of(problem.data.local.targets))

    @property
    def matrix(self) -> Matrix:
        assert self.problem.data.local is not None
        return self.problem.data.local.matrix


def centre_gradient(gradient: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the gradient for the same model written on columns shifted by `centre`."""
    shifted = gradient.copy()
    shifted[:-1] -= centre[:, None] * gradient[-1]
    return shifted


def uncentre_step(step: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Turn a step of the model on shifted columns, in place, into a step of the original."""
    step[-1] -= centre @ step[:-1]
    return step
