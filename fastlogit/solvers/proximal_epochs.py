"""Dual epochs as a start for an L1 penalty on sparse rows, where there is too little ridge for them to finish.

Each epoch works on the problem with the further penalty ridge * |w - anchor|^2 / 2, which is an elastic net. The anchor
then moves a little past the coefficients: an accelerated proximal point method (Güler 1992). Each row's step sees its
true loss, so rare features do not overshoot as they do in Newton's first steps. A duality gap under L1 is of first
order in the error, and would take as many epochs again, so Newton's method goes on from here.
"""

import math
from dataclasses import replace

import numpy as np

from ..core import threads, tuning
from ..core.matrix import Sparse
from ..kernels.anchor import Anchor, momentum_after, move_anchor, proximal_ridge
from ..kernels.simd import MAX_LANES
from . import dual
from .ascent import Ascent, SparseRows, typical
from .problem import Models, Problem
from .steps import Result, Settings

ROUTE = ("proximal-epochs",)

_MOST_EPOCHS = 60
_RATE_EPOCHS = 5
_SLOW_RATE = 0.6  # the epochs end once that many shrink the gap by less
_ERRATIC_GAP = 0.03  # ... unless it is above this. Under a weak penalty it swings for a while, and then falls quickly.
_GAP = 1e-5  # relative, at which the epochs end
# With few coefficients in use an exact Hessian is cheap, and takes over sooner: at a gap of _FEW_GAP over their count.
_FEW_COEFFICIENTS = 1000
_FEW_GAP = 10.0


class _ProximalAscent(Ascent):
    """Epochs on a problem whose L2 term is in part, by the share `anchored_share`, toward a moving anchor."""

    def __init__(self, problem: Problem, rows: SparseRows, anchored_share: float, seed: int) -> None:
        super().__init__(Models.of(problem), rows, problem.data.class_weights[None], seed)
        self._anchored_share = anchored_share
        self._last, self._anchors = np.zeros((2, *self._table.shape), np.float32)

    def move_anchor(self, momentum: float) -> tuple[float, int]:
        """Return the squared distance from the coefficients to the old anchor, and how many are in use."""
        n_parts = threads.parts(tuning.ANCHOR_WORK * self._table.size)
        sums = np.zeros((n_parts, MAX_LANES))  # a cache line or two each
        thresholds = self._rows.thresholds
        assert thresholds is not None
        anchor = Anchor(self._anchors, self._last, thresholds, self._factors, self._anchored_share, momentum)
        threads.run(move_anchor, n_parts, anchor, self._table, self._copies, sums)
        return float(sums[:, 0].sum()), int(sums[:, 1].sum())


def from_thresholded_epochs(problem: Problem, settings: Settings) -> Result | None:
    """Run epochs under a penalty with an L1 term: plain ones if its ridge is enough, and otherwise proximal ones."""
    penalty = problem.penalty
    if (data := problem.data.as_sparse()) is None:
        return None
    copied = Problem(data, penalty)
    matrix = Models.of(copied).matrix
    assert isinstance(matrix, Sparse)
    own_ridge = penalty.convexity if penalty.is_plain_net else 0.0
    ridge = proximal_ridge(float(penalty.l1[:-1].mean()), own_ridge, typical(matrix.squared_norms))
    if not ridge:
        return dual.from_dual_epochs(copied, settings, tuning.DUAL_MAX_EPOCHS)
    l2 = penalty.l2 + ridge
    l2[-1] = 0.0  # a start may leave out the intercept's penalty
    net = Problem(data, replace(penalty, l2=l2))
    rows = dual.rows_for_epochs(net)
    if not (isinstance(rows, SparseRows) and dual.are_hopeful(net, rows, _MOST_EPOCHS)):
        return None
    ascent = _ProximalAscent(net, rows, ridge / net.penalty.convexity, settings.seed)
    ascent.epoch()
    history: list[float] = []
    for n_epochs in range(_MOST_EPOCHS):
        distance, n_used = ascent.move_anchor(momentum_after(n_epochs))
        gaps, values = ascent.epoch()
        gap = (gaps[0] + 0.5 * ridge * distance) / values[0]
        if not gap > (_GAP if n_used > _FEW_COEFFICIENTS else _FEW_GAP / max(n_used, 1)):
            break
        history.append(gap)
        is_steady = n_epochs >= 2 * _RATE_EPOCHS and max(history[-_RATE_EPOCHS:]) < _ERRATIC_GAP
        if is_steady and min(history) > _SLOW_RATE * min(history[:-_RATE_EPOCHS]):
            break
    data.count_passes(ascent.n_visits / matrix.shape[0])
    coef = problem.balance(ascent.coef(np.float64))
    return Result(coef, math.inf, math.inf, 0, "unfinished", ROUTE) if math.isfinite(gap + coef.sum()) else None
