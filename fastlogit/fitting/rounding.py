"""Rounding fitted coefficients to float32, where that keeps the fit."""

from typing import Any

import numpy as np

from ..solvers.problem import Problem
from ..solvers.steps import Result

_ALLOWED_LOSS = 3e-7  # relative: what rounding may add to the objective
# Ordinary rounding costs about 1e-14 by the Hessian's diagonal. An outlier at its kink can cost far more than the
# diagonal predicts, so anything above this is measured.
_SURELY_HARMLESS = 1e-12


def choose_precision(problem: Problem, result: Result, dtype: Any) -> tuple[np.ndarray, Any]:
    """Return coefficients to store, and their dtype: `dtype`, or float64 if rounding to that would spoil the fit."""
    coef = result.coef
    if dtype == np.float64:
        return coef, dtype
    rounded = coef.astype(dtype).astype(np.float64)
    error = rounded - coef
    if not error.any():
        return rounded, dtype
    if problem.penalty.has_free_intercept:
        # A coefficient's rounding, times its column's offset, shifts every score. The intercept takes that up.
        exact_intercept = coef[-1] - problem.data.stats.centre @ error[:-1]
        rounded[-1] = exact_intercept.astype(dtype)
        error[-1] = rounded[-1] - exact_intercept
    if result.diagonal is not None and np.vdot(error * result.diagonal, error) <= _SURELY_HARMLESS * result.value:
        return rounded, dtype
    if not np.isfinite(result.value) or problem.at(rounded).value <= result.value * (1 + _ALLOWED_LOSS):
        return rounded, dtype
    return coef, np.float64


def clip_to_bounds(coef: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    """Move each coefficient, in place, to the nearest number of its dtype within the bounds."""
    coef[:] = np.clip(coef, lower, upper)
    np.nextafter(coef, np.inf, out=coef, where=(coef < lower) & (lower < upper))
    np.nextafter(coef, -np.inf, out=coef, where=(coef > upper) & (lower < upper))
