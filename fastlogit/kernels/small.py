"""Small fits in one call: the whole solve, and then the evidence that solvers/finish.py judges.

X is row-major or sparse, in float64. `coef` is shaped (n_features + 1, n_outputs); it holds the start, and gets the
result. The evidence is measured afresh from that result, and rests on nothing that the solve has kept.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from . import duality, faces, path
from .buffers import padded, table
from .columns import Sweep, by_columns, sweep
from .families import Batch, Targets
from .jit import as_helper, helper, kernel
from .passes import Scores, Split, Sums, combine

_add_net_terms = as_helper(duality.add_net_terms)
_balance = as_helper(duality.balance)
_duality_pass = as_helper(duality.duality_pass)
_follow = as_helper(path.follow)
_shift_intercepts = as_helper(path.shift_intercepts)

_BLOCK_ROWS = 128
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


@helper(_nrt=True)
def duality_gap(
    X: Any, is_sparse: bool, targets: Targets, penalty: faces.UnitPenalty, limit: float, coef: Any, slopes: Any
) -> tuple[float, float, float]:
    """Return the objective, its gap and the count of shifted rows, by the steps of `solvers.duality.measure`."""
    height, n_outputs = coef.shape
    n_classes = max(n_outputs, 2)
    batch = Batch(targets.y.reshape((1, -1)), targets.weight.reshape((1, len(targets.weight))), targets.offset)
    dual = duality.DualPoint(slopes, np.ones((1, n_classes)))
    if penalty.has_intercept:
        _balance(0, 1, batch, slopes, np.zeros((1, n_classes, n_classes)), dual.class_factors)
    features = np.empty((1, height, n_outputs) if is_sparse else (1, n_outputs, height))
    oriented = np.empty_like(features[0])
    for j in range(height):
        for k in range(n_outputs):
            oriented[(j, k) if is_sparse else (k, j)] = coef[j, k]
    blocks = np.zeros((2, n_outputs, _BLOCK_ROWS))
    split = Split(np.array([0, len(targets.y)]), blocks[:1], np.zeros((1, padded(n_outputs))))
    sums = Sums(features, np.zeros((1, n_outputs)))
    totals = np.zeros((1, 1, 3))
    primal = duality.Comparison(Scores(oriented, coef[-1].copy(), targets.offset), limit, totals)
    _duality_pass(0, 1, split, sums, X, batch, dual, primal, blocks[1:])
    gradient = np.empty_like(coef)
    steepest = 1.0
    for j in range(height - 1):
        for k in range(n_outputs):
            gradient[j, k] = features[0][(j, k) if is_sparse else (k, j)]
            if not penalty.l2[j]:
                steepest = max(steepest, abs(gradient[j, k]) / penalty.l1[j])
    # Shrinking the dual point toward the labels adds at most that share of the loss, since a divergence is convex.
    loss, divergence, n_shifted = totals[0, 0]
    gap = divergence + (1 - 1 / steepest) * loss
    terms = np.zeros((2, n_outputs))
    scales = np.ones((2, n_outputs))
    scales[1] = 1 / steepest
    everything = np.arange(height - 1)
    _add_net_terms(coef, everything, gradient, everything, penalty.l1, penalty.l2, scales, terms)
    for k in range(n_outputs):
        loss += terms[0, k]
        gap += terms[1, k] + penalty.has_intercept * abs(sums.scalars[0, k])
    return loss, gap, n_shifted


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
