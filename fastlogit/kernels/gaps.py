"""Duality gaps: true bounds on how far each of a batch of models is from its optimum.

Take any probabilities q_i whose slopes s_i = q_i - onehot(y_i) sum to zero, as a free intercept needs, and let
g = X' (weight * s). With p_i the model's probabilities, R the penalty and R* its conjugate, Fenchel duality gives

    F(w) - F(optimum) <= sum_i weight_i * KL(q_i, p_i) + R(w) + R*(-g) + g' w.

For the elastic net, R*(g) = sum((|g| - l1)_+^2 / (2 * l2)). Under L2 alone the penalty's terms are therefore
|l2 * w + g|^2 / (2 * l2). Under L1 alone R* is zero or infinite, so the slopes are first shrunk until |g| <= l1.

`measure` runs in Python for large problems, and is compiled into the solves of small ones. It reads the rows through
*passes*, which have two methods: core/dual_passes.py has those on threads, and small.py those within a kernel.
"""

from typing import Any, NamedTuple

import numpy as np

from .duality import DIVERGENCE, LOSS, N_SHIFTED, DualPoint, Primal
from .jit import helper, kernel, method
from .passes import clear
from .simd import absolute, lanes, largest, load, maximum, splat, store, total

_balance = method("balance", _nrt=True)
_add_up = method("add_up", _nrt=True)

_VALUE, _GAP = range(2)  # the penalty's terms


class Net(NamedTuple):
    """An elastic net that penalises every feature."""

    l1: np.ndarray  # for each feature, and the intercept
    l2: np.ndarray
    strengths: np.ndarray  # by which each model multiplies both
    has_l1: bool
    has_ridge: bool  # on every feature
    has_intercept: bool


class Subset(NamedTuple):
    """The columns that may have coefficients, in order, and the passes over them alone. No columns stand for all."""

    columns: np.ndarray
    passes: Any


class Gaps(NamedTuple):
    """The first three have an entry for each model."""

    value: np.ndarray
    gap: np.ndarray  # absolute
    n_shifted: np.ndarray  # rows whose primal and dual probabilities differ by more than the limit
    gradient: np.ndarray  # g, shaped like the coefficients of all the columns
    ratios: np.ndarray  # under L1, each feature's largest |g| / l1 in any model


@helper(_nrt=True)
def measure(passes: Any, subset: Subset, net: Net, primal: Primal, slopes: np.ndarray, n_classes: int) -> Gaps:
    """Bound the gaps at `primal` by a feasible dual point near `slopes`, shaped (models * outputs, n_rows).

    A subset needs an L1 penalty. The primal point then has only its features and the intercepts.
    """
    n_models = len(net.strengths)
    dual = DualPoint(slopes, np.ones((n_models, n_classes)))
    if net.has_intercept:
        _balance(passes, dual)
    is_one_pass = net.has_ridge and not len(subset.columns)  # since the slopes need no shrinking
    gradient, totals = _add_up(passes, dual, primal, True, is_one_pass)
    terms = np.zeros((2, len(slopes)))
    ratios = np.empty(len(net.l1) if net.has_l1 else 0)
    if net.has_l1:
        shrinkage = _shrink(net, gradient, dual.class_factors, ratios)
        if not is_one_pass:
            _, totals = _add_up(subset.passes, dual, primal, False, True)
        _add_net_terms(net, primal.coef, subset.columns, gradient, ratios, shrinkage, terms)
    else:
        gradient = np.ascontiguousarray(gradient)
        _add_ridge_terms(net, np.ascontiguousarray(primal.coef), gradient, terms)
    _add_by_model(net, terms, gradient, totals)
    return Gaps(totals[:, LOSS], totals[:, DIVERGENCE], totals[:, N_SHIFTED], gradient, ratios[:-1])


@helper
def _largest_scaled(table: Any, line_scales: Any, entry_scales: Any, by_line: Any, by_entry: Any) -> float:
    """Set `by_line` and `by_entry` to the maxima of |entry c of line r| * line_scales[r] * entry_scales[c].

    A line is a row or a column, whichever lies together in memory. Returns zero, or NaN if an entry is not finite.
    """
    width = len(by_entry)
    clear(by_entry)
    probe = splat(table, 0)
    for r in range(len(by_line)):
        top = splat(table, 0)
        for c in range(0, width, lanes(table)):
            count = width - c
            size = absolute(load(table, r * width + c, count, table))
            ratio = size * load(entry_scales, c, count, table) * line_scales[r]
            store(by_entry, c, count, maximum(load(by_entry, c, count, table), ratio))
            top = maximum(top, ratio)
            probe += size
        by_line[r] = largest(top)
    return 0.0 * total(probe)


@kernel(_nrt=True)
def _shrink(net: Net, gradient: np.ndarray, class_factors: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Set the features' `ratios`. With no ridge, shrink each model's `class_factors` until its ratios are at most 1.

    Returns each model's shrinkage, which is NaN if the gradient is not finite.
    """
    n_models = len(net.strengths)
    n_outputs = gradient.shape[1] // n_models
    feature_scales = np.zeros(len(gradient))
    for j in range(len(gradient) - 1):
        feature_scales[j] = 1 / net.l1[j]
    output_scales = np.empty(gradient.shape[1])
    for k in range(len(output_scales)):
        output_scales[k] = 1 / net.strengths[k // n_outputs]
    by_output = np.empty(len(output_scales))
    if gradient.strides[0] <= gradient.strides[1]:
        probe = _largest_scaled(gradient, output_scales, feature_scales, by_output, ratios)
    else:
        probe = _largest_scaled(gradient, feature_scales, output_scales, ratios, by_output)
    shrinkage = np.empty(n_models)
    for model in range(n_models):
        steepest = 1.0
        for k in range(0 if net.has_ridge else n_outputs):
            steepest = max(steepest, by_output[model * n_outputs + k])
        shrinkage[model] = 1 / steepest + probe
        for label in range(class_factors.shape[1]):
            class_factors[model, label] /= steepest
    return shrinkage


@kernel
def _add_net_terms(
    net: Net, coef: np.ndarray, columns: np.ndarray, gradient: np.ndarray, ratios: np.ndarray, shrinkage: np.ndarray,
    terms: np.ndarray,
) -> None:  # fmt: skip
    """Add each output's value of the elastic net, and its terms of the gap. `columns` are those of a `Subset`."""
    n_outputs = gradient.shape[1] // len(shrinkage)
    place = 0  # of the next column in `coef`
    for j in range(len(gradient) - 1):
        is_held = not len(columns) or (place < len(columns) and columns[place] == j)
        if not (is_held or ratios[j] > 1):
            continue  # its terms are zero
        for model in range(len(shrinkage)):
            lasso = net.strengths[model] * net.l1[j]
            ridge = net.strengths[model] * net.l2[j]
            for k in range(model * n_outputs, (model + 1) * n_outputs):
                w = coef[place, k] if is_held else 0.0
                pull = -shrinkage[model] * gradient[j, k]
                if w or not abs(pull) <= lasso:
                    absorbed = min(max(pull, -lasso), lasso)
                    mismatch = ridge * w - (pull - absorbed)
                    terms[_VALUE, k] += lasso * abs(w) + 0.5 * ridge * w * w
                    terms[_GAP, k] += lasso * abs(w) - absorbed * w
                    terms[_GAP, k] += mismatch**2 / (2 * ridge) if ridge else 0.0 * pull
        place += is_held


@kernel(fastmath={"contract", "reassoc"}, _nrt=True)
def _add_ridge_terms(net: Net, coef: np.ndarray, gradient: np.ndarray, terms: np.ndarray) -> None:
    """Do the same for a ridge r alone, whose terms are the sums of r * w^2 / 2 and of (r * w + g)^2 / (2 * r)."""
    n_features = len(coef) - 1
    width = coef.shape[1]
    strengths = np.empty(width)
    for k in range(width):
        strengths[k] = net.strengths[k * len(net.strengths) // width]
    if width == 1:  # the loop over the features is then the one to vectorise
        squares = mismatches = 0.0
        for j in range(n_features):
            squares += net.l2[j] * coef[j, 0] ** 2
            mismatches += (strengths[0] * net.l2[j] * coef[j, 0] + gradient[j, 0]) ** 2 / net.l2[j]
        terms[_VALUE, 0] = squares
        terms[_GAP, 0] = mismatches
    else:
        for j in range(n_features):
            l2 = net.l2[j]
            inverse = 1 / l2
            for k in range(width):
                terms[_VALUE, k] += l2 * coef[j, k] ** 2
                terms[_GAP, k] += (strengths[k] * l2 * coef[j, k] + gradient[j, k]) ** 2 * inverse
    for k in range(width):
        terms[_VALUE, k] *= 0.5 * strengths[k]
        terms[_GAP, k] *= 0.5 / strengths[k]


@kernel
def _add_by_model(net: Net, terms: np.ndarray, gradient: np.ndarray, totals: np.ndarray) -> None:
    """Add the outputs' terms to their model's loss and divergence, which become its objective and its gap."""
    width = terms.shape[1]
    for k in range(width):
        model = k * len(totals) // width
        totals[model, LOSS] += terms[_VALUE, k]
        totals[model, DIVERGENCE] += terms[_GAP, k]
        if net.has_intercept:
            # Clipping can leave the slopes a sum. The bound then gains that times the intercept's error, taken as 1.
            totals[model, DIVERGENCE] += abs(gradient[-1, k])
