"""The passes that give the duality gaps of a batch of models, on threads. kernels/gaps.py has the theory."""

from typing import NamedTuple

import numpy as np

from ..kernels import duality
from ..kernels.duality import N_TOTALS, DualPoint, Primal
from ..kernels.families import Batch
from ..kernels.passes import Scores, Sums
from . import threads, tuning
from .matrix import NO_OFFSET, Matrix
from .pass_plan import PassPlan

_NO_SCORES = Scores(NO_OFFSET, np.empty(0), NO_OFFSET)


class DualPasses(NamedTuple):
    matrix: Matrix
    batch: Batch

    def balance(self, dual: DualPoint) -> None:
        """Turn the class factors, which are ones, into those that make each model's slopes sum to zero."""
        n_models, n_classes = dual.class_factors.shape
        n_parts = min(threads.parts(tuning.FLOW_WORK * dual.slopes.size), n_models)
        threads.run(duality.balance, n_parts, self.batch, dual, np.zeros((n_models, n_classes, n_classes)))

    def add_up(
        self, dual: DualPoint, primal: Primal, has_gradient: bool, compares: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Make one pass, for the dual point's gradient, for its comparison with `primal`, or for both.

        Returns [X, 1].T @ (weight * dual slopes), in either memory order, and each model's totals of
        kernels/duality.py. What was not asked for means nothing.
        """
        matrix, batch = self
        n_models = len(dual.class_factors)
        plan = PassPlan(matrix, len(dual.slopes), np.float64, reduces=has_gradient)
        scores = _NO_SCORES
        if compares:
            scores = plan.terms(primal.coef, np.tile(batch.offset, (n_models, 1)) if batch.offset.size else NO_OFFSET)
        totals = np.zeros((plan.n_parts, n_models, N_TOTALS * compares))
        scratch = np.zeros((plan.n_parts, len(dual.slopes) // n_models, plan.block_rows))
        arguments = (matrix.layout, batch, dual, duality.Comparison(scores, primal.shift_limit, totals), scratch)
        gradient = NO_OFFSET
        if has_gradient:
            gradient = plan.reduce(duality.duality_pass, *arguments, order="K")[0]
        else:
            plan.run(duality.duality_pass, Sums(np.empty((plan.n_parts, 0, 0)), NO_OFFSET), *arguments)
        return gradient, totals.sum(axis=0)
