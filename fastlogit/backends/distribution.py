"""Rows in memory under a link that only Python can evaluate."""

from collections.abc import Callable

import numpy as np

from ..core.column_stats import Sketch
from ..core.matrix import Matrix
from ..kernels.families import Targets
from ..kernels.links import Stored
from .memory import Memory

Terms = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Interpreted(Memory):
    """Takes the rows' loss, slope and curvature from `terms(scores, y)`, between two passes over X."""

    def __init__(self, matrix: Matrix, terms: Terms, targets: Targets, sketch: Sketch | None = None) -> None:
        super().__init__(matrix, Stored(), targets, 1, sketch)  # type: ignore[call-arg]
        self._terms = terms
        self._last: tuple[np.ndarray | None, np.ndarray] = None, np.empty(0)

    def evaluate(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        y, weight, offset = self.targets
        scores = self.matrix.scores(coef, offset)[0]
        values = self._terms(scores, y)
        if len(weight):
            values = np.where(weight > 0, values * weight, 0.0)
        self._last, self.passes = (coef, values[2:].copy()), self.passes + 2
        loss = values[0].sum() if np.isfinite(scores).all() else np.nan
        return float(loss), self.matrix.weighted_sums(values[1:2]).copy()

    def curvature(self, coef: np.ndarray) -> np.ndarray:
        if coef is not self._last[0]:
            self.evaluate(coef)
        return self._last[1]

    def _like(self, matrix: Matrix, targets: Targets, sketch: Sketch | None = None) -> Memory:
        return Interpreted(matrix, self._terms, targets, sketch)
