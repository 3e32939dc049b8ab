"""Rows held in this process's memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..core import tuning
from ..core.column_stats import ColumnStats
from ..core.costs import Sizes
from ..core.families import Family, row_weights, take_targets
from ..core.matrix import NO_VALUES, Dense, Matrix, PassPlan, Sparse
from ..kernels import duality, passes
from ..kernels.families import Targets
from ..kernels.passes import Frame
from ..kernels.random import draw_by_class
from . import grams
from .base import (
    NOTHING,
    Backend,
    Curvature,
    DualEvaluation,
    DualQuestion,
    Evaluation,
    GramRequest,
    Line,
    Moments,
    Product,
    Rows,
    RowSpace,
    StepEffect,
    StepQuestion,
    Sums,
    Want,
)
from .row_space import find_basis

_NO_FRAME = Frame(NO_VALUES, NO_VALUES)
_CHUNK_NUMBERS = 2**16  # NumPy works on this many scores, or entries of X, at a time
# An exact Newton step leaves an outlier 1 / e of its slope and curvature. A Hessian that is several times too stiff
# leaves it more, so the finish looks out for a smaller loss of curvature.
_FADING_SLOPE = 0.5
_FADING_CURVATURE = 0.9
_FADED = 3.0  # a Hessian that gives a row this many times its present curvature is out of date for that row
# Scores that change by less than this move no probability by 0.01, and leave every curvature nearly as it is.
_HARMLESS_LOGIT_MOVE = 0.04  # between two classes; in a softmax, both of their scores may change by half of it
_HARMLESS_MOVE = 5e-4  # the same for any link: the cloglog's curvature underflows before it falls faster
_CANCELLATION = 1e-13
_LEVERAGE_FLOOR = 0.25  # of a typical row's squared norm: rows near the centre still inform the intercept
_LARGEST_LEVERAGE = 1e100


class Meter:
    """The work that a back end and those made from it have done."""

    def __init__(self) -> None:
        self.work = 0.0


class Memory(Backend):
    """A matrix with its targets. `memory` is what a fast route may take, by default a share of the matrix's bytes."""

    def __init__(
        self,
        rows: Rows,
        family: Family,
        stats: ColumnStats | None = None,
        meter: Meter | None = None,
        memory: float | None = None,
    ) -> None:
        self.matrix, self.targets = rows
        self.family = family
        self._stats = stats or ColumnStats(self.matrix)
        self._meter = meter or Meter()
        self._pass_work = self.matrix.work(family.n_outputs)
        self._memory = tuning.WORKING_SHARE * self.matrix.n_bytes if memory is None else memory
        self._leverage: tuple[Frame, np.ndarray] | None = None  # for the last frame asked for

    @cached_property
    def sizes(self) -> Sizes:  # type: ignore[override]
        return Sizes(
            *self.matrix.shape,
            n_outputs=self.family.n_outputs,
            is_sparse=self.matrix.is_sparse,
            arithmetic_work=self._pass_work,
            fetch_work=0.0,
            gram_row_work=grams.row_work(self.matrix),
            memory=max(self._memory, tuning.FREE_BYTES),
        )

    @property
    def stats(self) -> ColumnStats:
        return self._stats

    @cached_property
    def _class_counts(self) -> np.ndarray:
        if self.family.n_classes > 2:
            return np.bincount(self.targets.y, minlength=self.family.n_classes)
        n_positive = np.count_nonzero(self.targets.y)  # ten times as fast
        return np.array([len(self.targets.y) - n_positive, n_positive])

    @cached_property
    def class_weights(self) -> np.ndarray:
        if len(self.targets.weight):
            return np.bincount(self.targets.y, self.targets.weight, self.family.n_classes)
        return self._class_counts.astype(np.float64)

    @property
    def n_passes(self) -> float:
        return self._meter.work / self._pass_work

    @property
    def local(self) -> Rows:
        return Rows(self.matrix, self.targets)

    def count_passes(self, n_passes: float) -> None:
        self._meter.work += n_passes * self._pass_work

    @cached_property
    def plan(self) -> PassPlan:
        """For float64 passes."""
        return PassPlan(self.matrix, self.family.n_outputs, np.float64)

    def _derived(self, matrix: Matrix, targets: Targets, stats: ColumnStats | None = None) -> "Memory":
        """Return the back end of the same model on other rows, whose copy of X counts against our memory."""
        is_copy = not np.may_share_memory(matrix.layout[0], self.matrix.layout[0])
        return Memory(Rows(matrix, targets), self.family, stats, self._meter, self._memory - is_copy * matrix.n_bytes)

    def evaluate(self, coef: np.ndarray, want: Want = NOTHING) -> Evaluation:
        self.count_passes(1)
        if not self.family.link.is_compiled:
            self.count_passes(1)
            terms = self.family.row_terms(self.matrix.scores(coef, self.targets.offset), self.targets)
            gradient = self.matrix.weighted_sums(terms.slopes, plan=self.plan)
            return Evaluation(terms.loss, gradient, RowCurvature(self, coef, terms.curvature))
        n_rows = self.matrix.shape[0]
        request = want.grams
        frame = request.frame if request and self._lacks_leverage(request) else _NO_FRAME
        norms = NO_VALUES if frame is _NO_FRAME else np.empty(n_rows)
        curvature = np.empty((self.family.n_outputs, n_rows))
        rows = (self.matrix.layout, self.family.compiled, self.targets)
        scores = self.plan.terms(coef, self.targets.offset)
        gradient, scalars = self.plan.reduce(passes.gradient_pass, *rows, scores, curvature, frame, norms)
        if len(norms):
            self._keep_leverage(frame, norms)
        return Evaluation(float(scalars[0]), gradient.copy(), RowCurvature(self, coef, curvature))

    def _lacks_leverage(self, request: GramRequest) -> bool:
        is_needed = request.by_leverage and request.n_drawn < self.matrix.shape[0]
        return is_needed and (self._leverage is None or self._leverage[0] is not request.frame)

    def _keep_leverage(self, frame: Frame, norms: np.ndarray) -> None:
        norms += _LEVERAGE_FLOOR * self.matrix.shape[1] + 1
        self._leverage = (frame, np.minimum(norms, _LARGEST_LEVERAGE, out=norms))

    def leverage(self, request: GramRequest) -> np.ndarray:
        """Return what stands in for the rows' leverage, their standardised squared norms, if `request` needs it."""
        if self._lacks_leverage(request):
            norms = np.empty(self.matrix.shape[0])
            self.plan.run(passes.norm_pass, self.matrix.layout, request.frame, norms)
            self.count_passes(1)
            self._keep_leverage(request.frame, norms)
        return self._leverage[1] if self._leverage and request.by_leverage else NO_VALUES

    def along(self, coef: np.ndarray, direction: np.ndarray) -> Line:
        scores = self.matrix.scores(coef, self.targets.offset)
        moves = self.matrix.scores(direction)
        self.count_passes(1)  # each product is half of one
        height = max(_CHUNK_NUMBERS // len(scores), 1)
        chunks = [slice(start, start + height) for start in range(0, scores.shape[1], height)]

        def at(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            losses, slopes = np.zeros((2, len(lengths)))
            for rows in chunks:
                targets = take_targets(self.targets, rows)
                for trial, length in enumerate(lengths):
                    terms = self.family.row_terms(scores[:, rows] + length * moves[:, rows], targets)
                    losses[trial] += terms.loss
                    slopes[trial] += np.einsum("ij,ij->", terms.slopes, moves[:, rows])
            return losses, slopes

        return Line(at, 1)

    def restrict(self, columns: np.ndarray) -> "Memory":
        self.count_passes(1)
        return self._derived(self.matrix.take_columns(columns), self.targets)

    def take_rows(self, rows: np.ndarray | slice) -> "Memory":
        return self._derived(self.matrix.take_rows(rows), take_targets(self.targets, rows), self.stats)

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, "Memory"]]:
        """Yield `rows` a few at a time, each with its back end, so that no copy is large."""
        n_rows, n_features = self.matrix.shape
        if self.matrix.is_sparse:  # its rows are not copied, but each chunk has sums as wide as the model
            height = max(_CHUNK_NUMBERS // self.family.n_outputs, n_features)
        else:
            height = max(_CHUNK_NUMBERS // (self.family.n_outputs + n_features), n_rows // 64, 1)
        for start in range(0, len(rows), height):
            some = rows[start : start + height]
            yield some, self.take_rows(some)

    def with_targets(self, targets: Targets) -> "Memory":
        return self._derived(self.matrix, targets, self.stats)

    def fold(self, rows: np.ndarray) -> "Memory":
        if self.matrix.is_sparse:
            return self.take_rows(rows)
        repeats = np.bincount(rows, minlength=self.matrix.shape[0])
        return self.with_targets(self.targets._replace(weight=repeats * row_weights(self.targets)))

    def without_fading(self, coef: np.ndarray, direction: np.ndarray, unless: Sequence[np.ndarray] = ()) -> "Memory":
        scores = self.matrix.scores(coef, self.targets.offset)

        def slope_sizes(moves: Any) -> np.ndarray:
            self.count_passes(0.5)
            return np.abs(self.family.row_terms(scores + moves, self.targets).slopes)

        before = slope_sizes(0.0)
        is_fading = slope_sizes(self.matrix.scores(direction)) < _FADING_SLOPE * before
        for other in unless:
            is_fading &= slope_sizes(self.matrix.scores(other)) <= before
        return self.with_targets(self.family.without_margins(self.targets, is_fading))

    def sample(self, n_rows: int) -> "Memory":
        if n_rows >= self.matrix.shape[0]:
            return self
        rates = sampling_rates(self._class_counts, n_rows)
        rows = np.empty(self.matrix.shape[0] + 1, np.int64)
        rows = rows[: draw_by_class(self.targets.y, rates, rows)]
        targets = take_targets(self.targets, rows)
        targets = targets._replace(weight=row_weights(targets) / rates[targets.y])
        return self._derived(self.matrix.take_rows(rows), targets, self.stats)

    def map_sum(self, job: Callable[["Memory"], Sums]) -> Sums:
        return job(self)

    def evaluate_dual(self, question: DualQuestion) -> DualEvaluation | None:
        if not self.family.is_canonical:
            return None
        factors = np.ones(self.family.n_classes)
        if question.has_intercept:
            flows = np.zeros((len(factors), len(factors)))
            duality.add_flows(self.targets, question.slopes, flows)
            factors = _balancing_factors(flows)
        dual = duality.DualPoint(question.slopes, factors, question.shift_limit)
        plan = self.plan
        scratch = np.zeros((plan.n_parts, 2, self.family.n_classes, plan.block_rows))
        scores = plan.terms(question.coef, self.targets.offset)
        gradient, scalars = plan.reduce(duality.duality_pass, self.matrix.layout, self.targets, scores, dual, scratch)
        self.count_passes(1)
        return DualEvaluation(scalars[duality.LOSS], scalars[duality.DIVERGENCE], gradient, scalars[duality.N_SHIFTED])

    def row_space(self) -> RowSpace | None:
        if self.matrix.is_sparse or (basis := find_basis(self.matrix.to_array())) is None:
            return None

        def expand(coef: np.ndarray) -> np.ndarray:
            full = self.matrix.weighted_sums(basis.row_multiples(coef[:-1]), plan=self.plan)
            full[-1] = coef[-1]
            return full

        self.count_passes(2)
        return RowSpace(self._derived(Dense(basis.coordinates), self.targets), expand)


def sampling_rates(class_counts: np.ndarray, n_rows: float) -> np.ndarray:
    """Return each class's rate in a sample of about `n_rows`. Shares follow the sizes' roots, so no class is lost."""
    roots = np.sqrt(np.maximum(class_counts, 1))
    return np.minimum(n_rows / (roots * roots.sum()), 1.0)


def _balancing_factors(flows: np.ndarray) -> np.ndarray:
    """Return a factor near 1 for each class's dual slopes, which makes them all sum to zero, as an intercept needs.

    Class y gives flows[y, k] to class k. The factors t solve sum_y t[y] flows[y, k] = t[k] sum_l flows[k, l].
    """
    outflows = flows.sum(axis=1)
    equations = flows.T - np.diag(outflows)
    equations[0] = outflows  # one equation is redundant, and makes way for keeping the total
    totals = np.zeros(len(flows))
    totals[0] = outflows.sum()
    try:
        return np.maximum(np.linalg.solve(equations, totals), 0.0)
    except np.linalg.LinAlgError:  # a class with no flow; the imbalance then shows in the gap
        return np.ones(len(flows))


class RowCurvature(Curvature):
    """Curvature held for each row, in the form that the family stores."""

    def __init__(self, data: Memory, coef: np.ndarray, stored: np.ndarray) -> None:
        self.coef = coef
        self.stored = stored
        self._data = data

    def _multiply(self, plan: PassPlan, direction: np.ndarray, moves: np.ndarray) -> np.ndarray:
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
            sizes = self._diagonal().sum(axis=0) * (data.matrix.squared_norms + 1)
            curved = np.flatnonzero(sizes >= min(negligible, tuning.CG_FLAT_SHARE * sizes.mean()))
            if 0 < len(curved) < (1 - tuning.CG_MIN_SKIPPED_SHARE) * len(sizes):
                return RowCurvature(data.take_rows(curved), self.coef, self.stored.take(curved, axis=1)).product(dtype)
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
        height = max(_CHUNK_NUMBERS // len(stored), 1)
        for start in range(0, len(weight), height):
            rows = slice(start, start + height)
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
        data = self._data if request.columns is None else self._data.restrict(request.columns)
        data.count_passes(min(request.n_drawn / data.matrix.shape[0], 1.0))
        return grams.weighted_grams(data.matrix, request, self.stored, data.targets.weight, data.leverage(request))

    def effect_of(self, question: StepQuestion) -> StepEffect:
        data = self._data
        family = data.family
        moves = np.empty(data.matrix.shape[0])
        product = self._multiply(data.plan, question.direction, moves).copy()
        harmless = _HARMLESS_LOGIT_MOVE / min(family.n_outputs, 2) if family.is_canonical else _HARMLESS_MOVE
        n_shifted = 0
        model_error = 0.0
        fading_diagonal: Any = 0.0
        # Only the few rows that move far are examined further.
        for rows, some in data.chunks(np.flatnonzero(~(moves <= harmless))):
            some.count_passes(1)
            scores = some.matrix.scores(self.coef, some.targets.offset)
            before = family.row_terms(scores, some.targets)
            changes = some.matrix.scores(question.direction)
            after = family.row_terms(scores + changes, some.targets)
            # A slope is the weight times the probability's error under the logit, and changes no less under others.
            shifts = np.abs(after.slopes - before.slopes)
            is_settled = shifts.max(axis=0) <= question.shift_limit * row_weights(some.targets)
            n_shifted += int(np.count_nonzero(~is_settled))
            diagonal = family.diagonal(before.curvature, some.targets.weight)
            is_fading = family.diagonal(after.curvature, some.targets.weight) < _FADING_CURVATURE * diagonal
            decreases = np.abs(np.einsum("ij,ij->j", after.slopes - before.slopes, changes))
            model_error += float(decreases @ np.where(is_fading.any(axis=0), 1.0, np.minimum(2 * moves[rows], 1) ** 2))
            if is_fading.any():
                fading_diagonal = fading_diagonal + _centred_diagonal(some, diagonal * is_fading, question.centre)
        return StepEffect(product, n_shifted, model_error, fading_diagonal, self._faded_diagonal(question))

    def _faded_diagonal(self, question: StepQuestion) -> Any:
        origin = question.origin
        if not isinstance(origin, RowCurvature) or origin is self:
            return 0.0
        has_faded = np.zeros(self.stored.shape[1], np.bool_)
        for then, now in zip(origin.stored, self.stored, strict=True):
            has_faded |= then > _FADED * now
        total: Any = 0.0
        for rows, some in self._data.chunks(np.flatnonzero(has_faded)):
            then = some.family.diagonal(origin.stored[:, rows], some.targets.weight)
            now = some.family.diagonal(self.stored[:, rows], some.targets.weight)
            total = total + _centred_diagonal(some, np.where(then > _FADED * now, then, 0.0), question.centre)
        return total


def _centred_diagonal(data: Memory, curvature: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the sums of curvature * (x - centre)^2 for each column and output, and of the curvature itself."""
    data.count_passes(1)
    curvature = np.ascontiguousarray(curvature)
    diagonal = data.matrix.weighted_sums(curvature, squared=True, plan=data.plan)
    if centre.any():
        sums = data.matrix.weighted_sums(curvature, plan=data.plan)
        diagonal[:-1] *= 1 - _CANCELLATION  # so that a constant column's rounding is not taken for curvature
        diagonal[:-1] += centre[:, None] * (centre[:, None] * sums[-1] - 2 * sums[:-1])
    return diagonal


class SignedCurvature(RowCurvature):
    """The curvature of a loss that is not convex. The Gram kernels take roots, so they get each sign apart."""

    def grams(self, request: GramRequest) -> np.ndarray:
        positive, negative = (RowCurvature(self._data, self.coef, np.maximum(s * self.stored, 0.0)) for s in (1, -1))
        return positive.grams(request) - negative.grams(request)
