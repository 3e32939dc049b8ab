"""Rows held in this process's memory. curvature.py answers the questions about their Hessian."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..core import tuning
from ..core.column_stats import ColumnStats
from ..core.costs import Sizes
from ..core.families import Family, row_weights, take_targets
from ..core.matrix import NO_VALUES, Dense, Matrix, Sparse
from ..core.pass_plan import PassPlan
from ..kernels import passes
from ..kernels.families import Targets
from ..kernels.passes import Frame
from ..kernels.random import draw_by_class
from . import grams
from .base import (
    NOTHING,
    Backend,
    Evaluation,
    GramRequest,
    Line,
    Rows,
    RowSpace,
    Sums,
    Want,
)
from .curvature import CHUNK_NUMBERS, RowCurvature, score_chunks
from .row_space import Basis, find_basis

_NO_FRAME = Frame(NO_VALUES, NO_VALUES)
_MOST_DENSE_CHUNKS = 64  # into which `chunks` cuts all the rows, so that the interpreter's share stays small
_SPARSE_ENTRY_BYTES = 16  # a value, its column, and the value's copy in a shortened column
LEVERAGE_FLOOR = 0.25  # of a typical row's squared norm: rows near the centre still inform the intercept
LARGEST_LEVERAGE = 1e100


class Meter:
    """The work that a back end and those made from it have done."""

    def __init__(self) -> None:
        self.work = 0.0


class Memory(Backend):
    """A matrix with its targets. `memory` is what a fast route may take, by default a share of the matrix's bytes."""

    _stats_class = ColumnStats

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
        self._stats = stats or self._stats_class(self.matrix)
        self._meter = meter or Meter()
        self._pass_work = self.matrix.work(family.n_outputs)
        self._memory = tuning.WORKING_SHARE * self.matrix.n_bytes if memory is None else memory
        self._leverage: tuple[Frame, np.ndarray] | None = None  # for the last frame asked for
        self._narrowed: tuple[np.ndarray, Memory] | None = None  # for the last columns asked for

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
        is_copy = matrix is not self.matrix and not np.may_share_memory(matrix.layout[0], self.matrix.layout[0])
        memory = self._memory - matrix.n_bytes if is_copy else self._memory
        return Memory(Rows(matrix, targets), self.family, stats, self._meter, memory)

    def evaluate(self, coef: np.ndarray, want: Want = NOTHING) -> Evaluation:
        self.count_passes(1)
        if not self.family.link.is_compiled:
            self.count_passes(1)  # Python evaluates the link, so the scores and the gradient take a pass each
            terms = self.family.row_terms(self.matrix.scores(coef, self.targets.offset), self.targets)
            gradient = self.matrix.weighted_sums(terms.slopes, plan=self.plan)
            return Evaluation(terms.loss, gradient, RowCurvature(self, coef, terms.curvature))
        n_rows = self.matrix.shape[0]
        # If a sampled Hessian will need the rows' norms, this pass measures them too. Empty arrays mean that it won't.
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
        """Turn the rows' squared norms in `frame` into their stand-ins for leverage, in place, and cache those."""
        norms += LEVERAGE_FLOOR * self.matrix.shape[1] + 1
        self._leverage = (frame, np.minimum(norms, LARGEST_LEVERAGE, out=norms))

    def leverage(self, request: GramRequest) -> np.ndarray:
        """Return the rows' standardised squared norms, which stand in for their leverage.

        The array is empty unless `request` draws by leverage.
        """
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
        chunks = score_chunks(scores)

        def at(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            losses, slopes = np.zeros((2, len(lengths)))
            for rows in chunks:
                targets = take_targets(self.targets, rows)
                for trial, length in enumerate(lengths):
                    terms = self.family.row_terms(scores[:, rows] + length * moves[:, rows], targets)
                    losses[trial] += terms.loss
                    slopes[trial] += np.einsum("ij,ij->", terms.slopes, moves[:, rows])
            return losses, slopes

        return Line(at, batch=1)

    def restrict(self, columns: np.ndarray) -> "Memory":
        self.count_passes(1)
        return self._derived(self.matrix.take_columns(columns), self.targets)

    def narrowed(self, columns: np.ndarray) -> "Memory":
        """Return the same as `restrict`, and keep it, since a preconditioner asks for the same columns at each step."""
        if self._narrowed is None or not np.array_equal(self._narrowed[0], columns):
            self._narrowed = (columns, self.restrict(columns))
        return self._narrowed[1]

    def take_rows(self, rows: np.ndarray | slice) -> "Memory":
        return self._derived(self.matrix.take_rows(rows), take_targets(self.targets, rows), self.stats)

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, "Memory"]]:
        """Yield `rows` a few at a time, each with its back end, so that no copy is large."""
        n_rows, n_features = self.matrix.shape
        if self.matrix.is_sparse:  # its rows are not copied, but each chunk has sums as wide as the model
            height = max(CHUNK_NUMBERS // self.family.n_outputs, n_features)
        else:
            height = max(CHUNK_NUMBERS // (self.family.n_outputs + n_features), n_rows // _MOST_DENSE_CHUNKS, 1)
        for start in range(0, len(rows), height):
            some = rows[start : start + height]
            yield some, self.take_rows(some)

    def with_targets(self, targets: Targets) -> "Memory":
        return self._derived(self.matrix, targets, self.stats)

    def twin(self) -> "Memory":
        return self.with_targets(self.targets)

    def fold(self, rows: np.ndarray) -> "Memory":
        # A subset of sparse rows shares their entries, but dense rows would be copied.
        return self.take_rows(rows) if self.matrix.is_sparse else self.reweighted(rows)

    def reweighted(self, rows: np.ndarray) -> "Memory":
        repeats = np.bincount(rows, minlength=self.matrix.shape[0])
        return self.with_targets(self.targets._replace(weight=repeats * row_weights(self.targets)))

    def without_fading(
        self, coef: np.ndarray, direction: np.ndarray, unless: Sequence[np.ndarray] = (), share: float = 0.5
    ) -> "Memory":
        scores = self.matrix.scores(coef, self.targets.offset)

        def slope_sizes(moves: Any) -> np.ndarray:
            self.count_passes(0.5)
            return np.abs(self.family.row_terms(scores + moves, self.targets).slopes)

        before = slope_sizes(0.0)
        is_fading = slope_sizes(self.matrix.scores(direction)) < share * before
        for other in unless:
            is_fading &= slope_sizes(self.matrix.scores(other)) <= before
        return self.with_targets(self.family.without_margins(self.targets, is_fading))

    def sample(self, n_rows: int) -> "Memory":
        if n_rows >= self.matrix.shape[0]:
            return self
        rates = sampling_rates(self._class_counts, n_rows)
        drawn = np.empty(self.matrix.shape[0] + 1, np.int64)
        n_drawn = draw_by_class(self.targets.y, rates, drawn)
        rows = drawn[:n_drawn]
        targets = take_targets(self.targets, rows)
        targets = targets._replace(weight=row_weights(targets) / rates[targets.y])
        return self._derived(self.matrix.take_rows(rows), targets, self.stats)

    def map_sum(self, job: Callable[["Memory"], Sums]) -> Sums:
        return job(self)

    def as_sparse(self) -> "Memory | None":
        if isinstance(self.matrix, Sparse):
            return self
        if not self.matrix.is_sparse or _SPARSE_ENTRY_BYTES * self.matrix.n_entries > tuning.CODED_COPY_BYTES:
            return None
        self.count_passes(1)
        return self._derived(self.matrix.to_sparse(), self.targets)

    @cached_property
    def _basis(self) -> Basis | None:
        """Of the rows' span. Every fit of a path uses the same one."""
        self.count_passes(1)
        return None if self.matrix.is_sparse else find_basis(self.matrix.storage()[0])

    def row_space(self) -> RowSpace | None:
        if (basis := self._basis) is None:
            return None

        def expand(coef: np.ndarray) -> np.ndarray:
            full = self.matrix.weighted_sums(basis.row_multiples(coef[:-1]), plan=self.plan)
            full[-1] = coef[-1]
            return full

        self.count_passes(1)  # for `expand`
        return RowSpace(self._derived(Dense(basis.coordinates), self.targets), expand)


def sampling_rates(class_counts: np.ndarray, n_rows: float) -> np.ndarray:
    """Return each class's rate in a sample of about `n_rows`.

    A class's share of the sample is proportional to the square root of its size, so that rare classes are not lost.
    """
    roots = np.sqrt(np.maximum(class_counts, 1))
    return np.minimum(n_rows / (roots * roots.sum()), 1.0)
