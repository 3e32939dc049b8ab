"""The Hessian of rows in memory, held as each row's curvature: its products, its moments and its Gram matrices."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core import tuning
from ..core.column_stats import spread_positions
from ..core.costs import Sizes
from ..core.families import Family, row_weights
from ..core.matrix import NO_VALUES, Matrix, Sparse
from ..core.pass_plan import PassPlan
from ..kernels import passes
from ..kernels.families import Targets
from . import grams
from .base import FADED_RATIO, FADING_SHARE, Curvature, GramRequest, Moments, Product, StepEffect, StepQuestion
from .member_hessian import member_hessian

CHUNK_NUMBERS = 2**16  # NumPy works on this many scores, or entries of X, at a time
# Scores that change by less than this move no probability by 0.01, and leave every curvature nearly as it is.
_HARMLESS_LOGIT_MOVE = 0.04  # between two classes; in a softmax, both of their scores may change by half of it
_HARMLESS_MOVE = 5e-4  # the same for any link: the cloglog's curvature underflows before it falls faster
_CANCELLATION = 1e-13  # the relative rounding error of a sum of squares


class LocalData(Protocol):
    """What the curvature needs of `memory.Memory`, which imports this file and documents these."""

    matrix: Matrix
    targets: Targets
    family: Family

    @property
    def sizes(self) -> Sizes: ...
    @property
    def plan(self) -> PassPlan: ...
    def count_passes(self, n_passes: float) -> None: ...
    def leverage(self, request: GramRequest) -> np.ndarray: ...
    def narrowed(self, columns: np.ndarray) -> "LocalData": ...
    def take_rows(self, rows: np.ndarray) -> "LocalData": ...
    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, "LocalData"]]: ...


def score_chunks(scores: np.ndarray) -> list[slice]:
    """Cut the rows of `scores`, shaped (n_outputs, n_rows), into runs whose temporary arrays are small."""
    n_outputs, n_rows = scores.shape
    height = max(CHUNK_NUMBERS // n_outputs, 1)
    return [slice(start, start + height) for start in range(0, n_rows, height)]


def harmless_move(family: Family) -> float:
    """Return the change of score up to which a row counts for nothing in a `StepEffect`."""
    return _HARMLESS_LOGIT_MOVE / min(family.n_outputs, 2) if family.is_canonical else _HARMLESS_MOVE


class RowEffects(NamedTuple):
    """What each row adds to a `StepEffect`."""

    is_shifted: Any
    model_error: Any
    fading: Any  # (n_outputs, n_rows): the second derivatives that fade, and zero for the others


def row_effects(changes: Any, shifts: Any, limits: Any, diagonal: Any, next_diagonal: Any, xp: Any = np) -> RowEffects:
    """Judge a step's `changes` of the scores and `shifts` of the slopes, in the array library `xp`.

    The diagonals are the second derivatives before and after it. A slope is the weight times the probability's error
    under the logit, and changes no less under other links. So `limits` are the weights times the allowed shift.
    """
    is_settled = xp.max(xp.abs(shifts), axis=0) <= limits
    is_fading = next_diagonal < FADING_SHARE * diagonal
    moves = xp.max(xp.abs(changes), axis=0)
    error_shares = xp.where(xp.any(is_fading, axis=0) | (moves > 0.5), 1.0, (2 * moves) ** 2)  # see StepEffect
    decreases = xp.abs(xp.sum(shifts * changes, axis=0))
    return RowEffects(~is_settled, decreases * error_shares, xp.where(is_fading, diagonal, 0.0))


class RowCurvature(Curvature):
    """Curvature held for each row, in the form that the family stores."""

    def __init__(self, data: LocalData, coef: np.ndarray, stored: np.ndarray) -> None:
        self.coef = coef
        self.stored = stored
        self._data = data

    def _multiply(self, plan: PassPlan, direction: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Return the Hessian times `direction`. Unless `moves` is empty, it gets each row's largest change of score."""
        data = self._data
        data.count_passes(1)
        rows = (data.matrix.layout, data.family.compiled, data.targets)
        return plan.reduce(passes.product_pass, *rows, plan.terms(direction), self.stored, moves)[0]

    def _diagonal(self) -> np.ndarray:
        return self._data.family.diagonal(self.stored, self._data.targets.weight)

    def product(self, dtype: Any, negligible: float = 0.0) -> Product:
        data = self._data
        if negligible and isinstance(data.matrix, Sparse) and data.sizes.pass_work > tuning.CG_SKIPPING_MIN_WORK:
            # Confident rows have next to no curvature, and in a well-fitted text model they are many.
            traces = self._diagonal().sum(axis=0) * (data.matrix.squared_norms + 1)  # of each row's Hessian
            curved = np.flatnonzero(traces >= min(negligible, tuning.CG_FLAT_SHARE * traces.mean()))
            if 0 < len(curved) < (1 - tuning.CG_MIN_SKIPPED_SHARE) * len(traces):
                subset = RowCurvature(data.take_rows(curved), self.coef, self.stored.take(curved, axis=1))
                return subset.product(dtype)
        plan = data.plan if dtype == np.float64 else PassPlan(data.matrix, data.family.n_outputs, dtype)
        return lambda direction: self._multiply(plan, direction, NO_VALUES)

    def observed(self) -> Curvature:
        return self if self._data.family.link.is_convex else self._information(observed=True)

    def expected(self) -> Curvature:
        family = self._data.family
        return self if family.is_canonical or not family.link.is_convex else self._information(observed=False)

    def _information(self, observed: bool) -> Curvature:
        data = self._data
        scores = data.matrix.scores(self.coef, data.targets.offset)[0]
        weight = row_weights(data.targets)
        values = np.where(weight > 0, weight * data.family.link.information(scores, data.targets.y, observed), 0.0)
        return SignedCurvature(data, self.coef, values[None])

    def damped(self, barrier: float) -> Curvature:
        data = self._data
        data.count_passes(0.5)
        stored = data.matrix.scores(self.coef, data.targets.offset)
        weight = row_weights(data.targets)
        for rows in score_chunks(stored):  # each chunk's scores are replaced by its damped curvature
            stored[:, rows] = data.family.damp(self.stored[:, rows], stored[:, rows], weight[rows], barrier)
        return RowCurvature(data, self.coef, stored)

    def blended(self, earlier: Curvature, share: float) -> Curvature:
        if not isinstance(earlier, RowCurvature):
            return self
        stored = self._data.family.blend(self.stored, earlier.stored, share)
        return RowCurvature(self._data, self.coef, stored)

    def moments(self) -> Moments:
        data = self._data
        data.count_passes(1)  # each sum is half of one
        diagonal = self._diagonal()
        first = data.matrix.weighted_sums(diagonal.sum(axis=0, keepdims=True))[:, 0]
        return Moments(first, data.matrix.weighted_sums(diagonal, squared=True, plan=data.plan))

    def grams(self, request: GramRequest) -> np.ndarray:
        n_rows = self._data.matrix.shape[0]
        pool_size = tuning.CG_BLOCK_POOL * request.n_drawn
        if request.columns is not None and 2 * pool_size < n_rows:  # the columns of all the rows would be a large copy
            rows = spread_positions(n_rows, int(pool_size))
            pool = RowCurvature(self._data.take_rows(rows), self.coef, self.stored.take(rows, axis=1))
            return pool.grams(request) * (n_rows / len(rows))
        data = self._data if request.columns is None else self._data.narrowed(request.columns)
        data.count_passes(min(request.n_drawn / data.matrix.shape[0], 1.0))
        stored = self._diagonal().sum(axis=0, keepdims=True) if request.is_pooled else self.stored
        return grams.weighted_grams(data.matrix, request, stored, data.targets.weight, data.leverage(request))

    def on_members(self, members: np.ndarray, centre: np.ndarray) -> np.ndarray:
        data = self._data
        data.count_passes(1)
        roots = self.stored * np.sqrt(row_weights(data.targets))
        return member_hessian(data.matrix, members, centre, self._diagonal(), roots)

    def effect_of(self, question: StepQuestion) -> StepEffect:
        data = self._data
        family = data.family
        moves = np.empty(data.matrix.shape[0])
        product = self._multiply(data.plan, question.direction, moves).copy()
        n_shifted = 0
        model_error = 0.0
        fading_diagonal: Any = 0.0
        # Only the few rows that move far are examined further. The negation also takes in any NaN.
        for _, some in data.chunks(np.flatnonzero(~(moves <= harmless_move(family)))):
            some.count_passes(1)
            scores = some.matrix.scores(self.coef, some.targets.offset)
            before = family.row_terms(scores, some.targets)
            changes = some.matrix.scores(question.direction)
            after = family.row_terms(scores + changes, some.targets)
            effects = row_effects(
                changes,
                shifts=after.slopes - before.slopes,
                limits=question.shift_limit * row_weights(some.targets),
                diagonal=family.diagonal(before.curvature, some.targets.weight),
                next_diagonal=family.diagonal(after.curvature, some.targets.weight),
            )
            n_shifted += int(np.count_nonzero(effects.is_shifted))
            model_error += float(effects.model_error.sum())
            if effects.fading.any():
                fading_diagonal += _centred_diagonal(some, effects.fading, question.centre)
        return StepEffect(product, n_shifted, model_error, fading_diagonal, self._faded_diagonal(question))

    def _faded_diagonal(self, question: StepQuestion) -> Any:
        """Return the centred diagonal, at the question's origin, of the rows that have since lost their curvature."""
        origin = question.origin
        if not isinstance(origin, RowCurvature) or origin is self:
            return 0.0
        has_faded = np.zeros(self.stored.shape[1], np.bool_)
        for then, now in zip(origin.stored, self.stored, strict=True):
            has_faded |= then > FADED_RATIO * now
        total: Any = 0.0
        for rows, some in self._data.chunks(np.flatnonzero(has_faded)):
            then = some.family.diagonal(origin.stored[:, rows], some.targets.weight)
            now = some.family.diagonal(self.stored[:, rows], some.targets.weight)
            total += _centred_diagonal(some, np.where(then > FADED_RATIO * now, then, 0.0), question.centre)
        return total


def _centred_diagonal(data: LocalData, curvature: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the sums of curvature * (x - centre)^2 for each column and output, and of the curvature itself."""
    data.count_passes(1)
    curvature = np.ascontiguousarray(curvature)
    # One part, and no plan that outlives the call: each part's sums are as large as the model.
    plan = PassPlan(data.matrix, len(curvature), np.float64, work=1.0)
    diagonal = data.matrix.weighted_sums(curvature, squared=True, plan=plan)
    if centre.any():
        # sum h (x - c)^2 = sum h x^2 - 2 c (sum h x - c / 2 * sum h)
        sums = data.matrix.weighted_sums(curvature, plan=plan)
        del plan
        sums[:-1] -= np.outer(centre / 2, sums[-1])
        sums[:-1] *= 2 * centre[:, None]
        diagonal[:-1] *= 1 - _CANCELLATION  # so that a constant column's rounding is not taken for curvature
        diagonal[:-1] -= sums[:-1]
    return diagonal


class SignedCurvature(RowCurvature):
    """The curvature of a loss that is not convex. The Gram kernels take roots, so they get each sign apart."""

    def grams(self, request: GramRequest) -> np.ndarray:
        positive = RowCurvature(self._data, self.coef, np.maximum(self.stored, 0.0))
        negative = RowCurvature(self._data, self.coef, np.maximum(-self.stored, 0.0))
        return positive.grams(request) - negative.grams(request)
