"""Proximal terms for dual epochs, on the common columns of sparse rows.

Epochs converge quickly on rows that are nearly orthogonal. Raw counts are not, since frequent words make up most of
every row's length. So each epoch solves the problem with the further penalty

    sum_j alpha * stiffness_j * (w_j - anchor_j)^2 / 2,

where the anchors are the coefficients of the epoch before: a proximal point method (Rockafellar 1976), whose terms
vanish at the optimum. That is a plain ridge problem in the columns x_j / sqrt(1 + stiffness_j), where common columns
are short. The stiffness is a share of the column's load, the number of rows that it would make up by itself.

Too little stiffness leaves the epochs slow, and too much holds the coefficients back. Each fault has its own term in
the duality gap, so the share is adjusted to keep their ratio in a range, as in ADMM's residual balancing.
"""

import numpy as np

from ..core.matrix import Sparse
from ..kernels.column_anchors import N_SUMS, Anchored, add_pulls, move_anchors

_USUAL_CURVATURE = 0.1  # of a row
_LEAST_LOAD = 0.3  # columns with less get no stiffness
_FIRST_SHARE = 0.2
_LAG_RANGE = (0.003, 0.04)  # of the anchors' term of the gap, over the rows' term
_RAISING = 3.0
_LOWERING = 0.1
_SLOW_RATE = 0.45  # epochs that shrink the rows' term by less may get more stiffness
_SETTLING_EPOCHS = 2  # after a change, before the next
_MOST_SHARE = 10.0


class ColumnAnchors:
    """The common columns of a matrix, and their stiffness. Coefficients are shaped (those columns, outputs).

    The epochs' own coefficients are those of the shortened columns.
    """

    def __init__(
        self, matrix: Sparse, weight: np.ndarray | float, alpha: float, thresholds: np.ndarray | None, width: int
    ) -> None:
        row_shares = weight / (alpha / _USUAL_CURVATURE + weight * matrix.squared_norms.astype(np.float64))
        loads = matrix.weighted_sums(row_shares[None], squared=True)[:-1, 0]
        self.columns = np.flatnonzero(loads > _LEAST_LOAD)
        self._loads = loads[self.columns] - _LEAST_LOAD
        self._thresholds = np.zeros(len(self.columns), np.float32) if thresholds is None else thresholds[self.columns]
        self._matrix = matrix
        self._values = np.empty(len(matrix.layout.data), np.float32)
        self._set_share(_FIRST_SHARE)
        self._wanted_share = _FIRST_SHARE
        self._may_raise = True
        self._last_gap = np.inf
        self._n_epochs = 0  # at this share
        self._anchors = np.zeros((len(self.columns), width))
        # The share of the rows' squared lengths that the first stiffness takes away.
        self.shortening = float(loads[self.columns] @ (1 - self._factors**2) / loads.sum())

    def _set_share(self, share: float) -> None:
        self._share = share
        self._stiffness = share * self._loads
        self._factors = 1 / np.sqrt(1 + self._stiffness)

    def shortened(self) -> tuple[Sparse, np.ndarray]:
        """Return the matrix for the epochs, which overwrites the last one, and the factors of its columns."""
        factors = np.ones(self._matrix.shape[1], np.float32)
        factors[self.columns] = self._factors
        return self._matrix.scaled(factors, self._values), factors

    def coef(self, own: np.ndarray) -> np.ndarray:
        """Return the coefficients of the original columns, from the epochs' own."""
        return own * self._factors[:, None]

    def _anchored(self) -> Anchored:
        thresholds = self._thresholds * self._factors.astype(np.float32)
        return Anchored(self.columns, thresholds, self._stiffness, self._factors, self._anchors)

    def sums(self, table: np.ndarray) -> np.ndarray:
        """Return the sums of kernels/column_anchors.py, for each output."""
        sums = np.zeros((N_SUMS, table.shape[1]))
        add_pulls(self._anchored(), table, sums)
        return sums

    def observe(self, rows_gap: float, anchors_gap: float) -> None:
        """Choose the next epoch's share from this one's two terms of the gap, in the shortened columns."""
        self._n_epochs += 1
        is_slow = rows_gap > _SLOW_RATE * self._last_gap
        self._last_gap = rows_gap
        if self._n_epochs < _SETTLING_EPOCHS:
            return
        if anchors_gap > _LAG_RANGE[1] * rows_gap:
            self._wanted_share = _LOWERING * self._share
            self._may_raise = False
        elif anchors_gap < _LAG_RANGE[0] * rows_gap and is_slow and self._may_raise and self._share < _MOST_SHARE:
            self._wanted_share = _RAISING * self._share

    def advance(self, table: np.ndarray, copies: np.ndarray) -> bool:
        """Move the anchors to the coefficients in `table` and its `copies`. Return whether the stiffness changed."""
        before = self._anchored()
        has_changed = self._wanted_share != self._share
        if has_changed:
            self._set_share(self._wanted_share)
            self._n_epochs = 0
        move_anchors(before, self._factors, table, copies)
        return has_changed
