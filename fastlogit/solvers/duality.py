"""Duality gaps: true bounds on how far each of a batch of models is from its optimum.

Take any probabilities q_i whose slopes s_i = q_i - onehot(y_i) sum to zero, as a free intercept needs, and let
g = X' (weight * s). With p_i the model's probabilities, R the penalty and R* its conjugate, Fenchel duality gives

    F(w) - F(optimum) <= sum_i weight_i * KL(q_i, p_i) + R(w) + R*(-g) + g' w.

For the elastic net, R*(g) = sum((|g| - l1)_+^2 / (2 * l2)). Under L2 alone the penalty's terms are therefore
|l2 * w + g|^2 / (2 * l2). Under L1 alone R* is zero or infinite, so the slopes are first shrunk until |g| <= l1.
"""

from typing import NamedTuple

import numpy as np

from ..core.dual_sums import Primal, balancing_factors, dual_sums
from ..core.matrix import NO_VALUES, Matrix
from ..kernels.duality import DualPoint, add_net_terms, add_ridge_terms, steepest_ratios
from .problem import Models, Problem


class Subset(NamedTuple):
    """The columns that may have coefficients. The others' are zero."""

    columns: np.ndarray
    matrix: Matrix  # of those columns


class Gaps(NamedTuple):
    """The first three have an entry for each model."""

    value: np.ndarray
    gap: np.ndarray  # absolute
    n_shifted: np.ndarray  # rows whose primal and dual probabilities differ by more than the limit
    gradient: np.ndarray  # g, shaped like the coefficients of all the columns
    ratios: np.ndarray  # under L1, each feature's largest |g| / l1 in any model


def has_gap(problem: Problem) -> bool:
    """Return whether `measure` can bound this problem's gap."""
    return problem.is_plain and problem.penalty.is_everywhere and problem.data.local is not None


def _by_model(values: np.ndarray, n_models: int) -> np.ndarray:
    """Add up a number for each output into one for each model."""
    return values.reshape(n_models, -1).sum(axis=1)


def measure(models: Models, coef: np.ndarray, slopes: np.ndarray, shift_limit: float, subset: Subset | None) -> Gaps:
    """Bound the gaps at `coef` by a feasible dual point near `slopes`, shaped (models * outputs, n_rows).

    With a `subset`, which needs an L1 penalty, `coef` has only its features and the intercepts.
    """
    problem = models.problem
    n_models = len(models.strengths)
    n_classes = problem.family.n_classes
    factors = np.ones((n_models, n_classes))
    if problem.penalty.fit_intercept:
        factors = balancing_factors(models.batch, slopes, n_models, n_classes)
    dual = DualPoint(slopes, factors)
    primal = Primal(coef, shift_limit)
    gaps = _with_l1(models, dual, primal, subset) if problem.penalty.has_l1 else _with_ridge(models, dual, primal)
    problem.data.count_passes(n_models)
    if problem.penalty.fit_intercept:
        # Clipping can leave the slopes a sum. The bound then gains that times the intercept's error, taken as 1.
        gaps.gap[:] += _by_model(np.abs(gaps.gradient[-1]), n_models)
    return gaps


def _with_ridge(models: Models, dual: DualPoint, primal: Primal) -> Gaps:
    n_models = len(models.strengths)
    sums = dual_sums(models.matrix, models.batch, dual, primal, has_gradient=True)
    strengths = models.strengths.repeat(models.problem.shape[1])
    terms = np.zeros((2, len(strengths)))
    coef, gradient = np.ascontiguousarray(primal.coef), np.ascontiguousarray(sums.gradient)
    add_ridge_terms(coef, gradient, models.problem.penalty.l2[:, 0], strengths, terms)
    value = sums.loss + 0.5 * _by_model(terms[0] * strengths, n_models)
    gap = sums.divergence + 0.5 * _by_model(terms[1] / strengths, n_models)
    return Gaps(value, gap, sums.n_shifted, gradient, NO_VALUES)


def _steepest(gradient: np.ndarray, l1: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest |gradient| / (l1 * strength) of each feature, and of each output."""
    feature_scales = np.append(1 / l1[:-1], 0.0)
    by_feature, by_output = np.empty(len(l1)), np.empty(len(strengths))
    if gradient.flags.f_contiguous:
        steepest_ratios(gradient.T, 1 / strengths, feature_scales, by_output, by_feature)
    else:
        steepest_ratios(gradient, feature_scales, 1 / strengths, by_feature, by_output)
    return by_feature[:-1], by_output


def _with_l1(models: Models, dual: DualPoint, primal: Primal, subset: Subset | None) -> Gaps:
    penalty = models.problem.penalty
    n_models = len(models.strengths)
    n_outputs = models.problem.shape[1]
    is_one_pass = subset is None and penalty.convexity > 0  # since the slopes need no shrinking
    sums = dual_sums(models.matrix, models.batch, dual, primal if is_one_pass else None, has_gradient=True)
    gradient = sums.gradient
    strengths = models.strengths.repeat(n_outputs)
    ratios, output_ratios = _steepest(gradient, penalty.l1[:, 0], strengths)
    shrinkage = np.ones(n_models)
    if not penalty.convexity:
        shrinkage /= output_ratios.reshape(n_models, -1).max(axis=1, initial=1.0)
    columns, matrix = subset or (np.arange(len(ratios)), models.matrix)
    if not is_one_pass:
        dual = DualPoint(dual.slopes, dual.class_factors * shrinkage[:, None])
        sums = dual_sums(matrix, models.batch, dual, primal, has_gradient=False)
    places = np.full(len(ratios), -1)
    places[columns] = np.arange(len(columns))
    features = np.flatnonzero((places >= 0) | (ratios > 1))  # the others' terms are zero
    scales = np.array([strengths, shrinkage.repeat(n_outputs)])
    terms = np.zeros_like(scales)
    add_net_terms(primal.coef, places[features], gradient, features, penalty.l1[:, 0], penalty.l2[:, 0], scales, terms)
    values, gaps = (_by_model(own, n_models) for own in terms)
    gaps += 0.0 * gradient.sum()  # this alone shows a NaN or an infinity in the other columns
    return Gaps(sums.loss + values, sums.divergence + gaps, sums.n_shifted, gradient, ratios)
