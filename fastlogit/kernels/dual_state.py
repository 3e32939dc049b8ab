"""What surrounds the rounds of dual epochs: their first state, the intercepts' anchors, and reading the coefficients.

solvers/ascent.py calls these from Python, and small_epochs.py from compiled code.

An intercept has no ridge term, and so no dual form. It is the coefficient of a constant feature, whose penalty is
toward its anchor alone: its value one epoch ago. The larger that feature, the looser its anchor, and the more all the
rows overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from .buffers import padded, table
from .dual_steps import DualState
from .families import Batch, targets_of
from .jit import helper, kernel
from .passes import clear
from .simd import absolute, item, lanes, load, splat, store, total
from .thresholds import soft_threshold

# A row's own curvature is scaled by this, which over-relaxes its step.
_RELAXATION = 0.62
_L1_RELAXATION = 0.5  # the columns that are not in use add nothing to that curvature

# The constant feature's square is a share of the rows' typical squared norm. The intercept crawls unless that is larger
# where one class is rare, since other features can then stand in for it, and larger still under a strong penalty.
_CONSTANT_SHARE = 0.02
_LOPSIDED_CONSTANT_SHARE = 0.2
_DENSE_SOFTMAX_CONSTANT_SHARE = 0.06
_CONSTANT_PER_RARE_ROW = 40.0
_MOST_CONSTANT_PER_ALPHA = 3.0
# The square doubles after an epoch in which its anchors' term of the gap is this share of the rows' term.
_INTERCEPT_LAG = 0.1
_MOST_CONSTANT_SHARE = 0.5


class Setting(NamedTuple):
    """What the epochs of one softmax, or of a batch of binary models, know of them."""

    alphas: np.ndarray  # each model's L2 strength
    class_weights: np.ndarray  # (models, classes)
    typical_norm: float  # of the rows, squared
    is_sparse: bool
    has_l1: bool
    has_intercept: bool


@helper
def _constant_square(setting: Setting, model: int) -> float:
    class_weights = setting.class_weights[model]
    rarest = np.inf
    total_weight = 0.0
    for weight in class_weights:
        rarest = min(rarest, weight)
        total_weight += weight
    share = _CONSTANT_SHARE
    if len(class_weights) == 2:
        share += _LOPSIDED_CONSTANT_SHARE * (1 - 2 * rarest / total_weight) ** 2
    elif not setting.is_sparse:
        share += _DENSE_SOFTMAX_CONSTANT_SHARE
    least = setting.alphas[model] * min(_CONSTANT_PER_RARE_ROW / rarest, _MOST_CONSTANT_PER_ALPHA)
    return max(share * setting.typical_norm, least)


@kernel(_nrt=True)
def first_state(setting: Setting, batch: Batch, sigma_prime: float) -> DualState:
    """Return the state in which every slope is zero."""
    n_rows = batch.y.shape[1]
    n_models, n_classes = setting.class_weights.shape
    is_binary = n_classes == 2
    width = n_models if is_binary else n_classes
    slopes = table(n_rows, width, np.float32)
    clear(slopes)
    weights = table(n_rows, n_models, np.float32)
    by_output = np.zeros((3, padded(width)), np.float32)
    rates, constant_squares, urgencies = by_output[0], by_output[1], by_output[2]
    for model in range(n_models):
        y, weight, _ = targets_of(batch, model)
        for i in range(n_rows):
            sign = -1.0 if is_binary and not y[i] else 1.0
            weights[i, model] = sign * weight[i] if len(weight) else sign
        rates[model] = sigma_prime / setting.alphas[model]
        constant_squares[model] = _constant_square(setting, model) if setting.has_intercept else 0.0
        urgencies[model] = 1.0
    labels = np.empty(0 if is_binary else n_rows, np.int32)
    for i in range(len(labels)):
        labels[i] = batch.y[0, i]
    relaxation = _L1_RELAXATION if setting.has_l1 else _RELAXATION
    gaps = np.zeros(n_rows, np.float32)
    return DualState(slopes, labels, weights, gaps, relaxation, rates, constant_squares, urgencies)


@kernel
def move_intercepts(
    setting: Setting, rows_gaps: np.ndarray, squares: np.ndarray, anchors: np.ndarray, intercepts: np.ndarray
) -> None:
    """Move the `anchors`, shaped (models, outputs), to the intercepts. `rows_gaps` are those of the last epoch.

    An intercept is its anchor plus the constant's square times a sum of slopes, so moving the anchor adds that again.
    """
    n_models, n_outputs = anchors.shape
    for model in range(n_models):
        own = intercepts[model * n_outputs :]
        squared_lag = 0.0
        for k in range(n_outputs):
            squared_lag += (own[k] - anchors[model, k]) ** 2
        is_held = 0.5 * setting.alphas[model] * squared_lag > _INTERCEPT_LAG * squares[model] * rows_gaps[model]
        factor = 2.0 if is_held and squares[model] < _MOST_CONSTANT_SHARE * setting.typical_norm else 1.0
        squares[model] *= factor
        for k in range(n_outputs):
            lag = own[k] - anchors[model, k]
            anchors[model, k] = own[k]
            own[k] += factor * lag


@kernel
def read_features(stored: np.ndarray, thresholds: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the coefficients of a sparse layout's table, each through its soft threshold."""
    if stored.shape[1] == 1:  # the loop over the features is then the one to vectorise
        for j in range(len(stored)):
            out[j, 0] = soft_threshold(item(stored, j), item(thresholds, j))
        return
    for j in range(len(stored)):
        for k in range(stored.shape[1]):
            out[j, k] = soft_threshold(stored[j, k], thresholds[j])


@kernel
def unit_penalties(stored: np.ndarray, thresholds: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the penalty over alpha of each output of such a table: the sum of w^2 / 2 + threshold * |w|.

    It serves only the epochs' estimate of the objective. `thresholds` may be empty.
    """
    width = stored.shape[1]
    zero = splat(stored, 0)
    if width == 1:
        sums = zero
        for j in range(0, len(stored), lanes(stored)):
            count = len(stored) - j
            threshold = load(thresholds, j, count, stored) if len(thresholds) else zero
            sums += _unit_penalty(load(stored, j, count, stored), threshold)
        out[0] = total(sums)
        return
    clear(out)
    for j in range(len(stored)):
        threshold = splat(stored, item(thresholds, j)) if len(thresholds) else zero
        for k in range(0, width, lanes(stored)):
            term = _unit_penalty(load(stored, j * width + k, width - k, stored), threshold)
            store(out, k, width - k, load(out, k, width - k, stored) + term)


@helper(forceinline=True)
def _unit_penalty(stored: Any, threshold: Any) -> Any:
    size = absolute(soft_threshold(stored, threshold))
    return size * (size * 0.5 + threshold)
