"""Small problems near separation, and a many-start SciPy search of Firth's penalised likelihood."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    offset: np.ndarray

    @property
    def design(self):
        return np.column_stack([np.ones(len(self.y)), self.X])


def small_problem(seed, rows=(8, 60), columns=(1, 5)):
    """Draw normal, lognormal and binary columns, classes that overlap little or not at all, weights and offsets."""
    rng = np.random.default_rng(seed)
    while True:
        n_rows = rng.integers(*rows, endpoint=True)
        n_columns = rng.integers(*columns, endpoint=True)
        shape = (n_rows, n_columns)
        kinds = [rng.normal(size=shape), rng.lognormal(sigma=rng.choice([1, 1.5]), size=shape), rng.random(shape) < 0.3]
        X = np.choose(rng.choice(3, n_columns, p=[0.4, 0.4, 0.2]), kinds)
        scores = (X - np.median(X, axis=0)) @ rng.normal(0, 2, n_columns)
        y = (scores + rng.choice([0.1, 0.3, 1, 3]) * rng.logistic(size=n_rows) > 0).astype(int)
        weight = rng.choice([0.5, 1, 2, 3], n_rows) if rng.random() < 0.3 else np.ones(n_rows)
        offset = rng.normal(size=n_rows) * (rng.random() < 0.3)
        problem = Problem(X, y, weight, offset)
        if 0 < y.sum() < n_rows and np.linalg.matrix_rank(problem.design) > n_columns:
            return problem


def penalised_loss(coef, design, y, weight, offset):
    """Return minus the penalised log-likelihood, and its gradient."""
    scores = design @ coef + offset
    p = special.expit(scores)
    Q, R = np.linalg.qr(design * np.sqrt(weight * p * special.expit(-scores))[:, None])
    pivots = np.abs(R.diagonal())
    if pivots.min() <= 1e-12 * pivots.max():
        return 1e9, np.zeros(len(coef))
    value = weight @ np.logaddexp(0, (1 - 2 * y) * scores) - np.log(pivots).sum()
    return value, (weight * (p - y) + (Q**2).sum(axis=1) * (p - 0.5)) @ design


def least_loss(problem, around, n_starts, term=None, value=0.0):
    """Return the least loss from starts scattered about multiples of `around`, with any `term` held at `value`."""
    data = (problem.design, problem.y, problem.weight, problem.offset)
    free = np.arange(len(around)) != term

    def loss(rest):
        coef = np.full(len(around), value, float)
        coef[free] = rest
        height, gradient = penalised_loss(coef, *data)
        return height, gradient[free]

    rng = np.random.default_rng(1)
    multiples = np.geomspace(0.3, 8, n_starts)[:, None]
    noise = rng.normal(size=(2, n_starts, len(around)))
    starts = multiples * around * (1 + 0.4 * noise[0]) + noise[1]
    if term is not None and value * around[term] > 0:
        starts[::3] *= value / around[term] / multiples[::3]
    return min(optimize.minimize(loss, start[free], jac=True, method="L-BFGS-B").fun for start in [around, *starts])


def maximum_near(problem, start, term=None):
    """Return the coefficients and the loss of the maximum that SciPy reaches from `start`, with any `term` held."""
    data = (problem.design, problem.y, problem.weight, problem.offset)
    free = np.arange(len(start)) != term

    def loss(coef):
        height, gradient = penalised_loss(coef, *data)
        return height, gradient * free

    found = optimize.minimize(loss, start, jac=True, method="BFGS", tol=1e-8)
    return found.x, found.fun
