"""The sums that give the duality gaps of a batch of models, on rows in memory. solvers/duality.py has the theory."""

from typing import NamedTuple

import numpy as np

from ..kernels import duality
from ..kernels.duality import DualPoint
from ..kernels.families import Batch
from ..kernels.passes import Scores, Sums
from . import threads, tuning
from .matrix import NO_OFFSET, Matrix
from .pass_plan import PassPlan

_NO_SCORES = Scores(NO_OFFSET, np.empty(0), NO_OFFSET)


class Primal(NamedTuple):
    """Coefficients to compare a dual point with."""

    coef: np.ndarray  # (n_features + 1, models * outputs)
    shift_limit: float


class DualSums(NamedTuple):
    """Each but the first has an entry for each model. What was not asked for is empty."""

    gradient: np.ndarray  # [X, 1].T @ (weight * dual slopes), in either memory order
    loss: np.ndarray
    divergence: np.ndarray  # sum of weight * KL(dual probabilities, primal probabilities)
    n_shifted: np.ndarray  # rows whose two probabilities differ by more than the limit


def balancing_factors(batch: Batch, slopes: np.ndarray, n_models: int, n_classes: int) -> np.ndarray:
    """Return a factor near 1 for each model's classes that makes its slopes sum to zero, as an intercept needs."""
    factors = np.ones((n_models, n_classes))
    n_parts = min(threads.parts(tuning.FLOW_WORK * slopes.size), n_models)
    threads.run(duality.balance, n_parts, batch, slopes, np.zeros((n_models, n_classes, n_classes)), factors)
    return factors


def dual_sums(matrix: Matrix, batch: Batch, dual: DualPoint, primal: Primal | None, has_gradient: bool) -> DualSums:
    """Make one pass, for the dual point's gradient, for its comparison with `primal`, or for both."""
    n_models = len(dual.class_factors)
    plan = PassPlan(matrix, len(dual.slopes), np.float64, reduces=has_gradient)
    comparison = duality.Comparison(_NO_SCORES, 0.0, np.empty((plan.n_parts, n_models, 0)))
    if primal is not None:
        offset = np.tile(batch.offset, (n_models, 1)) if batch.offset.size else NO_OFFSET
        totals = np.zeros((plan.n_parts, n_models, 3))
        comparison = duality.Comparison(plan.terms(primal.coef, offset), primal.shift_limit, totals)
    scratch = np.zeros((plan.n_parts, len(dual.slopes) // n_models, plan.block_rows))
    arguments = (matrix.layout, batch, dual, comparison, scratch)
    gradient = NO_OFFSET
    if has_gradient:
        gradient = plan.reduce(duality.duality_pass, *arguments, order="K")[0]
    else:
        plan.run(duality.duality_pass, Sums(np.empty((plan.n_parts, 0, 0)), NO_OFFSET), *arguments)
    return DualSums(gradient, *comparison.totals.sum(axis=0).reshape(-1, 3).T)
