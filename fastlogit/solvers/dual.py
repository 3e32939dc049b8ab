"""The state of dual coordinate ascent on a sparse matrix in memory."""

import numpy as np

from ..core import threads
from ..core.matrix import CALL_WORK, Sparse, aligned, padded
from ..kernels import dual
from ..kernels.families import Targets
from ..kernels.random import shuffle

# Each thread's updates are damped by the number of threads, so more than this add epochs as fast as they shorten them.
_MAX_PARTS = 4
_LEVER = 0.02  # the intercept's constant feature, squared, over the rows' mean squared norm


class DualAscent:
    """Epochs over shuffled rows. The intercept is pulled to a centre that follows it, so it ends unpenalised."""

    def __init__(self, matrix: Sparse, targets: Targets, strength: float, coef: np.ndarray, seed: int) -> None:
        self.matrix, self.targets, self.strength, self.seed = matrix, targets, strength, seed
        self.norms = matrix.squared_norms
        self.mean_norm = float(self.norms.mean(dtype=np.float64))
        self.shape, self.centre = coef.shape, coef[-1].astype(np.float32)

    def stiffness(self) -> np.ndarray:
        """Return how strongly each row's own update moves its score. Epochs converge fast where it is small."""
        weight = self.targets.weight
        return self.norms * (weight if len(weight) else 1.0) / self.strength

    def begin(self, fit_intercept: bool, class_weights: np.ndarray) -> None:
        n_rows, (height, width) = self.matrix.shape[0], self.shape
        work, size = self.matrix.work(width), height * width
        self.n_parts = n_parts = min(threads.parts(work / 8), _MAX_PARTS, 1 + int(work // (4 * size)))
        # Threads that meet often need less damping; but a meeting costs a sweep of the coefficients.
        often = n_parts > 1 and work > 100 * size
        self.n_turns = max(4 if often else 1, int(work // (2 * CALL_WORK * n_parts)))
        boldness = 0.67 * n_parts if often else float(n_parts)
        # Under a strong penalty the constant must be larger, or the rarest class's intercept would crawl.
        self.rarest = max(float(class_weights[class_weights > 0].min()), 1.0)
        lever = max(_LEVER * self.mean_norm, 15 * self.strength / max(self.rarest, 30.0)) * fit_intercept
        slopes = np.zeros((n_rows, width), np.float32)
        self.state = dual.DualState(slopes, self.norms, 1 / self.strength, lever, boldness, max(0.62, 0.9 / boldness))
        self.copies = aligned((n_parts, *self.shape), np.float32, fill=True)
        self.shared = aligned(self.shape, np.float32, fill=True) if n_parts > 1 else self.copies[0]
        self.shared[-1] = self.copies[:, -1] = self.centre
        self.order = np.arange(n_rows, dtype=np.int32 if n_rows < 2**31 else np.int64)
        self.scratch = np.zeros((n_parts, 2, padded(width) + 32), np.float32)

    def _visit(self, order: np.ndarray, updates: bool) -> tuple[float, float]:
        totals = np.zeros((self.n_parts, 16))
        data = (self.matrix.layout, self.targets, self.state, self.scratch, self.copies, totals)
        for rows in np.array_split(order, self.n_turns):
            threads.run(dual.dual_round, self.n_parts, rows, updates, *data)
            if updates and self.n_parts > 1:
                threads.run(
                    dual.merge,
                    threads.parts(4 * self.copies.size),
                    self.state.boldness,
                    self.shared,
                    self.copies,
                )
        gap, loss = totals[:, :2].sum(axis=0)
        if self.state.lever:
            # The slopes must sum to zero for the bound to hold; this is the price of making them.
            excess = (self.shared[-1] - self.centre).astype(np.float64) * self.strength / self.state.lever
            gap += 0.5 * (excess @ excess) * (self.mean_norm / self.strength + 4 / self.rarest)
        features = self.shared[:-1]
        return float(gap), float(loss + 0.5 * self.strength * np.vdot(features, features))

    def epoch(self) -> tuple[float, float]:
        """Update every row once. Return the duality gap and the value, as the rows met them on the way."""
        self.centre, self.shared[-1] = self.shared[-1].copy(), 2 * self.shared[-1] - self.centre
        self.copies[:, -1] = self.shared[-1]
        self.seed += 1
        # Neighbouring rows come from memory together, and plenty of runs mix as well as single rows.
        # Threads that kept their own rows from epoch to epoch would converge far more slowly.
        shuffle(self.seed, min(1 + len(self.order) // 12_000, 32), self.order)
        return self._visit(self.order, True)

    def check(self) -> tuple[float, float]:
        """Return the duality gap and the value at the current coefficients."""
        return self._visit(np.arange(len(self.order), dtype=self.order.dtype), False)

    def coef(self) -> np.ndarray:
        return self.shared.astype(np.float64)
