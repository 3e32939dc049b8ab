"""A back end's sums plus the penalty: the function that the solvers minimise."""

from typing import NamedTuple

import numpy as np

from ..backends.base import Backend
from .penalty import Penalty


class Point(NamedTuple):
    """Coefficients with the objective's value, and the gradient of all of it but the L1 term."""

    coef: np.ndarray
    value: float
    gradient: np.ndarray


class Problem:
    """The weighted sum of the rows' losses, plus the penalty."""

    def __init__(self, data: Backend, penalty: Penalty) -> None:
        self.data, self.penalty = data, penalty
        self.shape = (data.n_features + 1, data.n_outputs)
        self.size = self.shape[0] * self.shape[1]
        self.free = penalty.free(data.n_outputs)
        self.is_symmetric = penalty.is_symmetric(data.n_outputs)

    def at(self, coef: np.ndarray) -> Point:
        loss, gradient = self.data.evaluate(coef)
        pull = self.penalty.l2 * coef
        gradient += pull
        if self.free is not None:
            gradient *= self.free
        return Point(coef, loss + 0.5 * float(np.vdot(pull, coef)) + self.penalty.l1_value(coef), gradient)

    def null(self) -> np.ndarray:
        """Return the coefficients that predict the classes' shares."""
        coef = np.zeros(self.shape)
        if self.penalty.fit_intercept:
            weights = self.data.class_weights()
            logs = np.log(np.maximum(weights, 1e-12 * weights.sum()))
            coef[-1] = logs[1] - logs[0] if self.shape[1] == 1 else logs - logs.mean()
        return coef if self.free is None and self.penalty.bounds is None else self.penalty.admit(coef)

    def restrict(self, columns: np.ndarray) -> "Problem":
        return Problem(self.data.restrict(columns), self.penalty.restrict(columns))


def centre_gradient(gradient: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the gradient for the same model written on columns shifted by `centre`."""
    shifted = gradient.copy()
    shifted[:-1] -= centre[:, None] * gradient[-1]
    return shifted


def uncentre_step(step: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Turn a step of the model on shifted columns, in place, into a step of the original."""
    step[-1] -= centre @ step[:-1]
    return step
