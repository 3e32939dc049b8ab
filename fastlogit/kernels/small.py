"""Small fits in one call: the whole solve, and then the evidence that solvers/finish.py judges.

X is row-major or sparse, in float64. `coef` is shaped (n_features + 1, n_outputs); it holds the start, and gets the
result. The evidence is measured afresh from that result, and rests on nothing that the solve has kept.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from . import duality, faces, gaps, path
from .buffers import padded, table
from .columns import Sweep, by_columns, sweep
from .families import Batch, Targets, batch_of
from .jit import as_helper, helper, kernel
from .passes import Scores, Sums, combine, copy, unsplit

_balance = as_helper(duality.balance)
_duality_pass = as_helper(duality.duality_pass)
_follow = as_helper(path.follow)
_shift_intercepts = as_helper(path.shift_intercepts)

_LEAST_PIVOT = 1e-6  # of its diagonal entry: with a smaller one, a Newton step is no evidence
_LARGEST_CANCELLATION = 1e6  # a column's centre times its coefficient


class Aim(NamedTuple):
    relative_gap: float
    shift_limit: float  # on the difference between a dual probability and the primal one


class Evidence(NamedTuple):
    """With no evidence, the gap is infinite."""

    value: float
    gap: float  # absolute
    n_shifted: float
    n_passes: int


class _Passes(NamedTuple):
    """The passes of gaps.py over the rows of one model, in one part. core/dual_passes.py documents the methods."""

    X: Any
    is_sparse: bool
    batch: Batch

    def balance(self, dual: duality.DualPoint) -> None:
        n_classes = dual.class_factors.shape[1]
        _balance(0, 1, self.batch, dual, np.zeros((1, n_classes, n_classes)))

    def add_up(self, dual: duality.DualPoint, primal: duality.Primal, has_gradient: bool, compares: bool) -> Any:
        coef = primal.coef
        height, n_outputs = coef.shape
        oriented = coef if self.is_sparse else _transposed(coef)
        features = np.empty((1, len(oriented) * has_gradient, oriented.shape[1]))
        sums = Sums(features, np.zeros((1, n_outputs)))
        split = unsplit(self.batch.y.shape[1], n_outputs)
        totals = np.zeros((1, 1, duality.N_TOTALS * compares))
        scores = Scores(oriented, coef[height - 1], self.batch.offset)
        comparison = duality.Comparison(scores, primal.shift_limit, totals)
        _duality_pass(0, 1, split, sums, self.X, self.batch, dual, comparison, split.blocks.copy())
        gradient = features[0] if self.is_sparse else _transposed(features[0])
        if has_gradient:
            copy(sums.scalars, gradient[height - 1])
        return gradient, totals[0]


@helper(_nrt=True)
def _transposed(values: np.ndarray) -> np.ndarray:
    out = np.empty((values.shape[1], len(values)))
    for r in range(len(values)):
        for c in range(len(out)):
            out[c, r] = values[r, c]
    return out


@helper(_nrt=True)
def duality_gap(
    X: Any, is_sparse: bool, targets: Targets, penalty: faces.UnitPenalty, limit: float, coef: Any, slopes: Any
) -> tuple[float, float, float]:
    """Return the objective, its gap and the count of shifted rows."""
    passes = _Passes(X, is_sparse, batch_of(targets))
    has_l1, has_ridge = False, True
    for j in range(len(coef) - 1):
        has_l1 |= penalty.l1[j] > 0
        has_ridge &= penalty.l2[j] > 0
    net = gaps.Net(penalty.l1, penalty.l2, np.ones(1), has_l1, has_ridge, penalty.has_intercept)
    all_columns = gaps.Subset(np.empty(0, np.intp), passes)
    found = gaps.measure(passes, all_columns, net, duality.Primal(coef, limit), slopes, max(len(slopes), 2))
    return found.value[0], found.gap[0], found.n_shifted[0]


@helper(_nrt=True)
def _newton_gap(loss: faces.Loss, penalty: faces.UnitPenalty, limit: float, coef: np.ndarray) -> tuple[float, float]:
    """Return the loss of an unpenalised fit and its gap, if an exact Newton step moves no score by more than `limit`.

    The curvature then stays within exp(limit) of what it is, all the way to the optimum.
    """
    n_outputs, width = coef.shape
    n_rows = len(loss.targets.y)
    face = faces.make_face(n_outputs, width, n_rows, coef.size)
    curvature = np.empty((n_outputs, n_rows))
    gradient = np.empty_like(coef)
    slopes = table(n_outputs, padded(n_rows), np.float64)
    value = sweep(loss.columns, Sweep(loss.family, loss.targets, curvature, False), coef, slopes, gradient)
    faces.rebuild(loss, penalty, 1.0, coef, curvature, face)
    lower = face.factor.lower
    for a in range(face.size[0]):
        diagonal = 0.0
        for b in range(a + 1):
            diagonal += lower[a, b] ** 2
        if not lower[a, a] ** 2 > _LEAST_PIVOT * diagonal:
            return value, math.inf
    move = coef.copy()
    decrease = faces.step(penalty, 1.0, coef, gradient, face, move)
    combine(-1.0, coef, 1.0, move)
    # Each row's slopes change by its curvature times its move, so their relative changes show the moves.
    moved = slopes.copy()
    sweep(loss.columns, Sweep(loss.family, loss.targets, curvature, True), move, moved, gradient)
    for k in range(n_outputs):
        for i in range(n_rows):
            if not abs(moved[k, i] - slopes[k, i]) <= limit * abs(slopes[k, i]):
                return value, math.inf
    return value, 2 * decrease


@kernel(_nrt=True)
def by_active_set(
    X: Any, is_sparse: bool, family: Any, targets: Targets, penalty: Any, aim: Aim, costs: path.Costs, coef: np.ndarray
) -> Evidence:
    """Solve by kernels/path.py, as a path of one point."""
    width, n_outputs = coef.shape
    n_rows = len(targets.y)
    centre = np.zeros(width - 1)
    loss = faces.Loss(by_columns(X, n_outputs, penalty.has_intercept, np.float64, centre), family, targets)
    stored = np.zeros((3, 2, n_outputs, width))
    slopes = np.zeros((1, n_outputs, padded(n_rows)))
    points = path.Points(
        1, np.array([math.inf, 1.0]), stored[0], stored[1], stored[2], slopes, np.zeros(2, np.int64), True
    )
    for k in range(n_outputs):
        for j in range(width):
            points.coefs[0, k, j] = coef[j, k]
    _shift_intercepts(1.0, centre, points.coefs[0])
    n_solved = _follow(loss, penalty, aim.relative_gap, costs, points)
    n_passes = points.n_sweeps[1] + 1
    if n_solved < 2:
        return Evidence(math.inf, math.inf, 0.0, n_passes)
    solved = points.proposals[1]
    is_penalised = penalty.l1[0] > 0 or penalty.l2[0] > 0
    value, gap = (0.0, 0.0) if is_penalised else _newton_gap(loss, penalty, aim.shift_limit, solved)
    _shift_intercepts(-1.0, centre, solved)
    for k in range(n_outputs):
        for j in range(width):
            coef[j, k] = solved[k, j]
            if j < width - 1 and abs(centre[j] * solved[k, j]) > _LARGEST_CANCELLATION:
                gap = math.inf
    n_shifted = 0.0
    if is_penalised:
        value, gap, n_shifted = duality_gap(X, is_sparse, targets, penalty, aim.shift_limit, coef, slopes[0])
    return Evidence(value, gap, n_shifted, n_passes)
