"""The dual step that equal rows take together.

Equal rows with different labels pull against each other. At the optimum they share one distribution q, in which none of
their labels is rare. Single steps approach that by about alpha / |x|^2 a visit, which under a weak penalty takes
thousands of visits. But moving every q_i to the rows' weighted mean leaves the coefficients as they are, and is the
best such move, since the dual is concave.
"""

import numpy as np

from ..core.matrix import Matrix
from ..kernels.dual_steps import DualState


class Duplicates:
    """Finds equal rows by their products with one random vector. A false match could only slow the epochs."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._projection = np.random.default_rng(0).random((matrix.shape[1] + 1, 1))

    def level(self, rows: np.ndarray, state: DualState) -> None:
        """Give each group of equal rows among `rows` its mean distribution."""
        keys = self._matrix.take_rows(rows).scores(self._projection)[0]
        order = keys.argsort(kind="stable")
        is_repeat = np.diff(keys[order], prepend=np.nan) == 0
        is_grouped = is_repeat | np.roll(is_repeat, -1)
        if not is_grouped.any():
            return
        rows = rows[order[is_grouped]]
        is_first = ~is_repeat[is_grouped]
        starts = np.flatnonzero(is_first)
        groups = is_first.cumsum() - 1
        signed_weights = state.weights[rows].astype(np.float64)
        weights = np.abs(signed_weights)
        totals = np.add.reduceat(weights, starts)[groups]

        def group_means(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(weights * values, starts)[groups] / totals

        slopes = state.slopes[rows]
        onehot = np.arange(slopes.shape[1]) == state.labels[rows, None] if len(state.labels) else signed_weights > 0
        # Slopes are q - onehot. The two terms are kept apart, so that tiny slopes keep their digits.
        state.slopes[rows] = np.where(weights > 0, group_means(slopes) + (group_means(onehot) - onehot), slopes)
