"""The duality gaps of problems whose rows are in memory. kernels/gaps.py has the theory and the steps."""

from typing import NamedTuple

import numpy as np

from ..core.dual_passes import DualPasses
from ..core.matrix import Matrix
from ..kernels import gaps
from ..kernels.duality import Primal
from ..kernels.gaps import Gaps
from .problem import Models, Problem

_ALL_COLUMNS = np.empty(0, np.intp)


class Subset(NamedTuple):
    """The columns that may have coefficients, in order. The others' are zero."""

    columns: np.ndarray
    matrix: Matrix  # of those columns


def has_gap(problem: Problem) -> bool:
    """Return whether `measure` can bound this problem's gap."""
    return problem.is_plain and problem.penalty.is_everywhere and problem.data.local is not None


def measure(models: Models, coef: np.ndarray, slopes: np.ndarray, shift_limit: float, subset: Subset | None) -> Gaps:
    """Bound the gaps at `coef` by a feasible dual point near `slopes`, shaped (models * outputs, n_rows).

    With a `subset`, which needs an L1 penalty, `coef` has only its features and the intercepts.
    """
    problem, strengths, batch = models
    penalty = problem.penalty
    has_ridge = penalty.convexity > 0
    columns, matrix = subset or (_ALL_COLUMNS, models.matrix)
    problem.data.count_passes(len(strengths))
    return gaps.measure(
        DualPasses(models.matrix, batch),
        gaps.Subset(columns, DualPasses(matrix, batch)),
        gaps.Net(penalty.l1[:, 0], penalty.l2[:, 0], strengths, penalty.has_l1, has_ridge, penalty.fit_intercept),
        Primal(coef, shift_limit),
        slopes,
        problem.family.n_classes,
    )
