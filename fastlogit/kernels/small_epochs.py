"""Dual or proximal epochs on a few sparse rows, in one call; see small.py.

The steps are the kernels that solvers/ascent.py calls. So few rows need none of its threads, revisits or shortened
columns.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from . import dual
from .anchor import Anchor, momentum_after, move_anchor, proximal_ridge
from .buffers import padded
from .dual import Overlap, Threads, gap_at_end
from .dual_state import Setting, first_state, move_intercepts, read_features, unit_penalties
from .dual_steps import GAP, LOSS, NORMS
from .families import Targets, batch_of
from .jit import as_helper, helper, kernel
from .layouts import Csr
from .passes import clear, copy
from .random import shuffle
from .simd import MAX_LANES
from .single_rows import Thresholded
from .small import Aim, Evidence, duality_gap
from .sparse_entries import squared_norms

_move_anchor = as_helper(move_anchor)
_sample_cosines = as_helper(dual.sample_cosines)
_shuffle = as_helper(shuffle)
_sparse_round = as_helper(dual.sparse_round)
_squared_norms = as_helper(squared_norms)
_strip_round = as_helper(dual.strip_round)

_COSINE_PAIRS = 64
_START_GAP = 1e-2  # relative, at which proximal epochs end
_MOST_START_EPOCHS = 20
_STIFFENING = 2.0  # of the proximal ridge: an exact Hessian takes over after a few epochs, which then gain more


class Epochs(NamedTuple):
    seed: int
    most: int
    class_weights: np.ndarray  # in one row
    strip_spread: float


@helper
def _read_coefficients(table: np.ndarray, thresholds: np.ndarray, coef: np.ndarray) -> None:
    read_features(table[:-1], thresholds, coef[:-1])
    copy(table[-1], coef[-1])


@kernel(_nrt=True)
def by_epochs(X: Csr, targets: Targets, penalty: Any, aim: Aim, epochs: Epochs, coef: np.ndarray) -> Evidence:
    """Solve a problem whose features all have the same penalty. The start is only the intercepts.

    With too little ridge there is no evidence, and `coef` gets a start for small.py if the epochs have found one.
    """
    height, width = coef.shape
    n_rows = len(targets.y)
    norms = np.empty(n_rows, np.float32)
    _squared_norms(0, 1, np.array([0, n_rows]), X, norms)
    mean_norm = 0.0
    for i in range(n_rows):
        mean_norm += norms[i] / n_rows
    ridge = _STIFFENING * proximal_ridge(penalty.l1[0], penalty.l2[0], mean_norm)
    alpha = penalty.l2[0] + ridge
    thresholds = np.full(height, penalty.l1[0] / alpha, np.float32)
    rows = Thresholded(X.data, X.indices, X.starts, X.stops, thresholds, 0)
    has_l1 = penalty.l1[0] > 0
    setting = Setting(np.full(1, alpha), epochs.class_weights, mean_norm, True, has_l1, penalty.has_intercept)
    state = first_state(setting, batch_of(targets), 1.0)
    tables = np.zeros((3 if ridge else 1, height, width), np.float32)
    table = tables[0]
    threads = Threads(
        tables[:1], np.zeros((1, NORMS + 1, padded(width)), np.float32), np.zeros((1, 3, padded(width)), np.float32)
    )
    cosine, n_lanes = _sample_cosines(X, norms, _COSINE_PAIRS, epochs.strip_spread, table) if width == 1 else (0.0, 1)
    clear(table)
    overlap = Overlap(norms, n_lanes, cosine, False, np.zeros((1, MAX_LANES), np.int64))
    factors = np.ones(height if ridge else 0, np.float32)
    order = np.arange(n_rows).astype(np.int32)
    intercept_anchors = np.empty((1, width), np.float32)
    copy(coef[-1], intercept_anchors)
    copy(coef[-1], table[-1])
    rows_gap = np.empty(1)
    penalties = np.empty(width, np.float32)
    last_gap = math.inf
    for epoch in range(epochs.most):
        if epoch:
            move_intercepts(setting, rows_gap, state.constant_squares, intercept_anchors, table[-1])
        if ridge and epoch:
            anchor = Anchor(tables[1], tables[2], thresholds, factors, ridge / alpha, momentum_after(epoch - 1))
            _move_anchor(0, 1, anchor, table, threads.coefs, np.empty((1, 2)))
        _shuffle(epochs.seed + epoch + 1, 1, order)
        clear(threads.tallies)
        if width == 1:
            _strip_round(0, 1, order, rows, overlap, state, threads)
        else:
            _sparse_round(0, 1, order, rows, norms, state, threads)
        rows_gap[0] = threads.tallies[0, GAP, 0]
        unit_penalties(table[:-1], thresholds, penalties)
        gap = rows_gap[0] / (threads.tallies[0, LOSS, 0] + alpha * penalties.sum())
        if ridge and (gap < _START_GAP or epoch == _MOST_START_EPOCHS):
            if gap < 1:
                _read_coefficients(table, thresholds, coef)
            return Evidence(math.inf, math.inf, 0.0, epoch + 1)
        if not ridge and epoch and gap_at_end(gap, gap / last_gap) <= aim.relative_gap:
            _read_coefficients(table, thresholds, coef)
            dual_point = np.empty((width, n_rows))
            for k in range(width):
                for i in range(n_rows):
                    dual_point[k, i] = state.slopes[i, k]
            value, bound, n_shifted = duality_gap(X, True, targets, penalty, aim.shift_limit, coef, dual_point)
            if bound <= aim.relative_gap * value:
                return Evidence(value, bound, n_shifted, epoch + 2)
        last_gap = gap
    return Evidence(math.inf, math.inf, 0.0, epochs.most)
