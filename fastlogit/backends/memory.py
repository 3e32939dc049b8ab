"""Rows held in this process's memory."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..core import threads
from ..core.column_stats import Sketch
from ..core.matrix import NO_OFFSET, Dense, Matrix, Plan, Sparse
from ..kernels import grams, passes
from ..kernels.families import Logit, Softmax, Targets
from ..kernels.random import draw_by_class
from ..solvers.dual import DualAscent
from .base import Backend, Product
from .grams import GramPlan

NO_VALUES = np.empty(0)
_NO_FRAME = passes.Frame(NO_VALUES, NO_VALUES)
_MEMORY = 0.3  # on word counts this saved a tenth to a half of the products
_ROW_SPACE_ROWS = 1000  # past this, the rows' Gram matrix costs more passes than conjugate gradients need


class Memory(Backend):
    """A matrix with its targets. It remembers the rows' curvature at the last point it evaluated."""

    def __init__(self, matrix: Matrix, family: Any, targets: Targets, n_outputs: int, sketch: Sketch | None = None):
        self.matrix, self.family, self.targets, self.n_outputs = matrix, family, targets, n_outputs
        self.n_rows, self.n_features = matrix.shape
        self.n_bytes, self.is_sparse = matrix.n_bytes, isinstance(matrix, Sparse)
        self.pass_work = matrix.work(n_outputs)
        self._sketch = sketch or Sketch(matrix)
        self._curvature = np.empty((n_outputs, self.n_rows))
        self._evaluated: np.ndarray | None = None
        self._leverage, self._wants_leverage = NO_VALUES, False
        self._blend: np.ndarray | None = None
        self._gram_plan: GramPlan | None = None

    def _like(self, matrix: Matrix, targets: Targets, sketch: Sketch | None = None) -> "Memory":
        """Return the back end of the same model on other data."""
        return Memory(matrix, self.family, targets, self.n_outputs, sketch)

    @property
    def sketch(self) -> Sketch:
        return self._sketch

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self.matrix, self.n_outputs, np.float64)

    @cached_property
    def _class_counts(self) -> np.ndarray:
        if self.n_outputs > 1:
            return np.bincount(self.targets.y, minlength=self.n_outputs)
        positives = np.count_nonzero(self.targets.y)
        return np.array([self.n_rows - positives, positives])

    def class_weights(self) -> np.ndarray:
        y, weight, _ = self.targets
        return np.bincount(y, weight, max(self.n_outputs, 2)) if len(weight) else self._class_counts.astype(float)

    def expect_grams(self) -> None:
        self._wants_leverage = not len(self._leverage) and self.sketch.is_spiky

    def doubt_grams(self) -> None:
        self._wants_leverage = not len(self._leverage)

    def evaluate(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        self._evaluated = None
        frame, norms = (self.sketch.frame, np.empty(self.n_rows)) if self._wants_leverage else (_NO_FRAME, NO_VALUES)
        plan, data = self._plan, (self.matrix.layout, self.family, self.targets)
        gradient, loss = plan.reduce(passes.gradient_pass, *data, *plan.pack(coef), self._curvature, frame, norms)
        if self._wants_leverage:
            # A row's standardised norm stands in for its leverage: outliers and rare columns must be drawn.
            norms += 0.25 * self.n_features + 1
            self._leverage, self._wants_leverage = np.minimum(norms, 1e100, out=norms), False
        self._evaluated, self.passes = coef, self.passes + 1
        return loss, gradient.copy()

    def curvature(self, coef: np.ndarray) -> np.ndarray:
        """Return what the family stores for each row at `coef`, valid until another point is evaluated."""
        if coef is not self._evaluated:
            self.evaluate(coef)
        return self._curvature

    def product(self, coef: np.ndarray, dtype: Any, negligible: float = 0.0) -> Product:
        rows, kept = self, None
        if negligible and isinstance(self.matrix, Sparse) and self.pass_work > 1e6:
            # A long row can swing through its curved region in one step, so it keeps some of its earlier curvature.
            blend = self.curvature(coef).astype(np.float32)
            if self._blend is not None:
                blend += _MEMORY * (self._blend - blend)
            self._blend = blend
            # Confident rows have next to no curvature, and in a well-fitted text model they are many.
            sizes = self._diagonal(blend).sum(axis=0) * (self.matrix.squared_norms + 1)
            chosen = np.flatnonzero(sizes >= min(negligible, 0.03 * sizes.mean()))
            if 0 < len(chosen) < 0.9 * self.n_rows:
                rows, blend = self.take_rows(chosen), blend.take(chosen, axis=1)
            kept = blend.astype(np.float64)
            if self.n_outputs > 1:
                kept /= kept.sum(axis=0)  # probabilities, whose rounding would bend the flat direction
        plan = rows._plan if dtype == np.float64 else Plan(rows.matrix, self.n_outputs, dtype)
        data, share = (rows.matrix.layout, self.family, rows.targets), rows.pass_work / self.pass_work

        def multiply(direction: np.ndarray) -> np.ndarray:
            self.passes += share
            curvature = self.curvature(coef) if kept is None else kept
            return plan.reduce(passes.product_pass, *data, *plan.pack(direction), curvature)[0]

        return multiply

    def _diagonal(self, stored: np.ndarray) -> np.ndarray:
        """Return each row's weighted second derivative in each of its scores, from its stored curvature."""
        if self.n_outputs == 1:
            return stored
        bend = 1.0 - stored
        bend *= stored
        if len(self.targets.weight):
            bend *= self.targets.weight
        return bend

    def moments(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bend = self._diagonal(self.curvature(coef))
        self.passes += 2
        first = self.matrix.weighted_sums(bend.sum(axis=0, keepdims=True))[:, 0].copy()
        return first, self.matrix.weighted_sums(bend, squared=True, plan=self._plan).copy()

    def grams(self, coef: np.ndarray, pairs: np.ndarray, quota: float, dtype: Any) -> np.ndarray:
        wish = (len(pairs), min(quota, self.n_rows), dtype)
        if self._gram_plan is None or self._gram_plan.wish != wish:
            self._gram_plan = GramPlan(self.matrix, *wish)
        data = (self.matrix.layout, self.curvature(coef), self.targets.weight, self._leverage, pairs)
        self.passes += wish[0] * wish[1] / self.n_rows
        return self._gram_plan.run(data, self.sketch.frame)

    def curvature_loss(self, coef: np.ndarray) -> Callable[[np.ndarray], float]:
        before = self.curvature(coef).astype(np.float32)
        weight = self.targets.weight if self.n_outputs > 1 else NO_VALUES
        return lambda later: grams.lost_curvature(before, self.curvature(later), weight)

    def restrict(self, columns: np.ndarray) -> "Memory":
        self.passes += 1
        return self._like(self.matrix.take_columns(columns), self.targets)

    def take_rows(self, rows: np.ndarray, factor: Any = None) -> "Memory":
        """Return the back end of some rows, with their weights multiplied by `factor`."""
        y, weight, offset = self.targets
        weight = weight[rows] if len(weight) else weight
        if factor is not None:
            weight = weight * factor if len(weight) else factor
        targets = Targets(y[rows], weight, offset.take(rows, axis=1) if offset.size else NO_OFFSET)
        return self._like(self.matrix.take_rows(rows), targets, self.sketch)

    def fold(self, rows: np.ndarray) -> "Memory":
        """Return the back end of some rows, which may repeat, without copying X."""
        if self.is_sparse:
            return self.take_rows(rows)
        weight = np.bincount(rows, minlength=self.n_rows).astype(np.float64)
        if len(self.targets.weight):
            weight *= self.targets.weight
        return self._like(self.matrix, self.targets._replace(weight=weight), self.sketch)

    def dual(self, strength: float, coef: np.ndarray, seed: int) -> DualAscent | None:
        if not isinstance(self.matrix, Sparse) or type(self.family) not in (Logit, Softmax) or self.targets.offset.size:
            return None
        return DualAscent(self.matrix, self.targets, strength, coef, seed)

    def row_space(self) -> tuple[Backend, Product] | None:
        if self.is_sparse or self.n_rows > min(self.n_features / 2, _ROW_SPACE_ROWS):
            return None
        X = self.matrix.to_array()
        width = max(min(-(-self.n_features // threads.parts(0.05 * X.size * len(X))), 2**20 // len(X)), 1)

        def gram(start: int) -> np.ndarray:
            piece = np.asarray(X[:, start : start + width], np.float64)
            return piece @ piece.T

        starts = np.arange(0, self.n_features, width)
        inner = sum(
            threads.each(lambda run: sum(map(gram, run)), np.array_split(starts, min(len(starts), threads.count())))
        )
        if not np.isfinite(inner).all():
            return None
        factor, order, rank, _ = lapack.dpstrf(inner, lower=1)
        if not rank:
            return None
        factor, order = np.tril(factor[:, :rank]), order - 1
        rows = np.empty((self.n_rows, rank))
        rows[order] = factor

        def expand(coef: np.ndarray) -> np.ndarray:
            shares = np.zeros((self.n_outputs, self.n_rows))
            shares[:, order[:rank]] = lapack.dtrtrs(factor[:rank], coef[:-1], lower=1, trans=1)[0].T
            full = self.matrix.weighted_sums(shares, plan=self._plan).copy()
            full[-1] = coef[-1]
            return full

        self.passes += 2
        return self._like(Dense(rows), self.targets), expand

    def subsample(self, n_rows: int) -> "Memory":
        # Rare classes get a larger share, so that every class is present.
        counts = np.maximum(self._class_counts, 1)
        rates = np.minimum(n_rows / np.sqrt(counts * float(self.n_rows)) / np.sqrt(counts / self.n_rows).sum(), 1.0)
        rows = np.empty(self.n_rows + 1, np.int64)
        rows = rows[: draw_by_class(self.targets.y, rates, rows)]
        return self.take_rows(rows, (1 / rates)[self.targets.y[rows]])
