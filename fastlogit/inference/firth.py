"""Firth's bias reduction for the binary logit: maximise the likelihood times the root of det(information).

The penalty removes the first-order bias of the estimate (Firth 1993), and keeps it finite under separation (Heinze
and Schemper 2002). `fit` copies X into orthonormal columns, climbs to a maximum (firth_likelihood.py) and, if there
may be others, searches for the highest (firth_search.py). Tests and intervals are in firth_profiles.py.
"""

from typing import NamedTuple

import numpy as np

from ..core.column_stats import ColumnStats
from ..core.families import Binary
from ..core.matrix import Matrix
from ..data.validation import refuse_values
from ..kernels.families import Targets
from . import firth_pickles
from .firth_likelihood import FULL_PRECISION, MAX_STEPS, Climb, PenalisedLikelihood, Point, climb
from .firth_search import Constraint, may_have_rivals, search
from .information import Factor, Space
from .row_sums import add_chunks, design, gram

MAX_ENTRIES = 2**28  # of the dense float64 copy of X: 2 GiB
_COLD_WORK = 1e7  # rows times columns squared; past this a ridge fit is a cheaper start than zero
_NEAR_MAXIMUM = 1e-2  # Newton decrement from which a climb that met its step limit might pass for converged
DOUBT = (
    "Firth's penalised likelihood could not be searched in full: few rows carry the information on these "
    "coefficients, so it may have many maxima. The fit is the highest one found, and a higher one may exist. "
    "A finite C in place of firth=True gives a single optimum."
)


class FirthFit(NamedTuple):
    coef: np.ndarray  # (n_features + 1, 1), with the intercept last
    n_steps: int  # of the climb from the start
    n_evaluations: int  # of the penalised likelihood, those of any search included
    decrement: float  # Newton's, at `coef`: about twice the log-likelihood still to gain
    collinear: np.ndarray  # column numbers
    in_doubt: bool  # whether a higher maximum may exist; if so, tell the user `DOUBT`


class OrthonormalModel:
    """The penalised likelihood of a copy of X with orthonormal columns, and the map between theta and coefficients.

    A change of basis adds only a constant to the penalty: f + `constant` is the value in X's own basis.
    """

    def __init__(self, matrix: Matrix, targets: Targets, weight_scale: float, intercept: bool) -> None:
        n_rows = matrix.shape[0]
        self._space = space = Space(ColumnStats(matrix), Binary(), intercept)
        if n_rows * space.width > MAX_ENTRIES:
            raise ValueError(
                f"firth=True works on a dense copy of X, and {n_rows:,} x {space.width:,} is past its "
                f"limit of {MAX_ENTRIES:,} entries. A finite C also keeps the coefficients finite."
            )
        weight = targets.weight * weight_scale if len(targets.weight) else np.ones(n_rows)
        offset = targets.offset[0] if targets.offset.size else np.zeros(n_rows)
        self._moments = gram(matrix, space, weight / weight.sum())
        if not np.isfinite(self._moments).all():
            refuse_values(matrix)
        self._factor = Factor(self._moments)
        if not self._factor.rank:
            raise ValueError("firth=True needs an intercept or a column that is not all zero.")
        self._basis = self._factor.root()
        self.constant = float(np.linalg.slogdet(self._basis[self._factor.kept])[1])
        Z = np.empty((n_rows, self._factor.rank))

        def fill(rows: slice) -> float:
            Z[rows] = design(matrix, rows, space.centre, intercept) @ self._basis
            return 0.0

        add_chunks(n_rows, space.width, fill)
        self.likelihood = PenalisedLikelihood(Z, targets.y, weight, offset)

    def coef(self, theta: np.ndarray) -> np.ndarray:
        """Turn (rank, ...) into coefficients (n_features + 1, 1, ...)."""
        return self._space.expand(self._basis @ theta)

    def collinear(self) -> np.ndarray:
        """Return the columns whose coefficients are not unique."""
        null_vectors = self._space.expand(self._factor.null_space())
        return np.flatnonzero(null_vectors[:-1].any(axis=(1, 2)))

    def start(self, coef: np.ndarray | None) -> Point:
        """Return the point with the scores of `coef`, or else with scores nearest to zero."""
        likelihood = self.likelihood
        if coef is None:
            theta = -(likelihood.weight * likelihood.offset) @ likelihood.Z / likelihood.weight.sum()
        else:
            slopes = coef[:-1, 0]
            centred = np.append(slopes, coef[-1, 0] + self._space.centre @ slopes)
            theta = self._basis.T @ (self._moments @ centred[: self._space.width])
        point = likelihood.at(theta)
        if not np.isfinite(point.value):
            raise ValueError("Firth's penalty is not finite here: the offsets or the coefficients are too large.")
        return point

    def polish(self, start: Point, max_steps: int = MAX_STEPS) -> Climb:
        """Climb from `start` to a maximum, at full precision. The result is a batch of one."""
        return climb(self.likelihood, start.take(None), np.eye(len(start.theta)), FULL_PRECISION, max_steps)


def wants_start(matrix: Matrix, intercept: bool) -> bool:
    """Return whether starting `fit` from a ridge fit would save more than it costs."""
    n_rows = matrix.shape[0]
    width = matrix.shape[1] + intercept
    return n_rows * width**2 > _COLD_WORK and n_rows * width <= MAX_ENTRIES


def fit(
    matrix: Matrix,
    targets: Targets,
    weight_scale: float,
    intercept: bool,
    start: np.ndarray | None = None,
    max_steps: int = MAX_STEPS,
) -> FirthFit:
    """Return the highest maximum of the penalised likelihood. It gives no warning itself.

    Row i counts as `targets.weight[i] * weight_scale` observations. `start` is shaped like the result's `coef`.
    `max_steps` limits the climb from there; a climb that it cuts well short is not followed by a search.
    """
    with np.errstate(all="ignore"):
        model = OrthonormalModel(matrix, targets, weight_scale, intercept)
        likelihood = model.likelihood
        result = model.polish(model.start(start), max_steps)
        n_steps = int(result.n_steps[0])
        first = result.points.take(0)
        is_cut_short = n_steps >= max_steps and result.decrement[0] > _NEAR_MAXIMUM
        in_doubt = False
        if not is_cut_short and may_have_rivals(likelihood, first):
            maxima, in_doubt = search(likelihood, first, Constraint.none(len(first.theta)))
            if maxima[0] is not first:
                result = model.polish(maxima[0])
    return FirthFit(
        coef=model.coef(result.points.theta[0]),
        n_steps=n_steps,
        n_evaluations=likelihood.n_evaluations,
        decrement=float(result.decrement[0]),
        collinear=model.collinear(),
        in_doubt=in_doubt,
    )


def __getattr__(name: str) -> type:
    """Supply the classes that summaries pickled by version 0.1.0 look for in this module."""
    return firth_pickles.released_class(name)
