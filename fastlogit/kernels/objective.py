"""The value and the gradient of `tools.objective.Objective` in one call, for data on which Python would dominate."""

from typing import Any

import numpy as np

from . import passes
from .families import Targets
from .jit import as_helper, kernel
from .layouts import Layout

_gradient_pass = as_helper(passes.gradient_pass)


@kernel(_nrt=True)
def value_and_gradient(
    X: Layout,
    is_sparse: bool,
    family: Any,
    targets: Targets,
    n_features: int,
    n_outputs: int,
    scale: float,
    ridge: float,
    x: np.ndarray,
    out: np.ndarray,
) -> float:
    """Return scale * loss + ridge * |W|^2 / 2, and set `out` to its gradient.

    `x` and `out` hold each output's coefficients, followed by its intercept if the model has one.
    """
    width = len(x) // n_outputs
    n_rows = len(targets.y)
    has_intercept = width > n_features
    features = np.empty((2, n_features + 1, n_outputs) if is_sparse else (2, n_outputs, n_features + 1))
    coef = features[1]
    bias = np.empty(n_outputs)
    squares = 0.0
    for k in range(n_outputs):
        bias[k] = x[k * width + n_features] if has_intercept else 0.0
        for j in range(n_features):
            weight = x[k * width + j]
            coef[(j, k) if is_sparse else (k, j)] = weight
            squares += ridge * weight * weight
    split = passes.unsplit(n_rows, n_outputs)
    sums = passes.Sums(features, np.zeros((1, n_outputs + 1)))
    terms = passes.Scores(coef, bias, targets.offset)
    curvature = np.empty((n_outputs, n_rows))
    empty = bias[:0]
    _gradient_pass(0, 1, split, sums, X, family, targets, terms, curvature, passes.Frame(empty, empty), empty)
    gradient = features[0]
    for k in range(n_outputs):
        for j in range(n_features):
            out[k * width + j] = scale * gradient[(j, k) if is_sparse else (k, j)] + ridge * x[k * width + j]
        if has_intercept:
            out[k * width + n_features] = scale * sums.scalars[0, k]
    return scale * sums.scalars[0, n_outputs] + squares / 2
