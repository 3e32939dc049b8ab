"""Rows that are never all in one place: every sum adds up those of in-memory pieces.

A piece's back end is made anew for each pass, and remembers nothing. So a question about the curvature evaluates the
piece again first, which costs little beside fetching it.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core import tuning
from ..core.column_stats import ColumnStats
from ..core.costs import Sizes
from .base import (
    NOTHING,
    Backend,
    Curvature,
    Evaluation,
    GramRequest,
    Line,
    Moments,
    Product,
    StepEffect,
    StepQuestion,
    Sums,
    Want,
)
from .memory import Memory
from .recipe import Recipe
from .survey import Survey

Job = Callable[[Memory], Sums]
_LENGTHS_PER_PASS = 16  # that a line search tries
_SAMPLE_SURPLUS = 4  # more rows than were asked for cost little beside the pass that they may save


def add_to(total: list[Any], sums: Sums) -> list[Any]:
    """Add `sums` to `total`, which starts empty, in float64; return `total`.

    A piece with nothing to add to an array may give the number 0.0 in its place.
    """
    if not total:
        total += [np.array(part, np.float64, order="C") for part in sums]
        return total
    for at, part in enumerate(sums):
        if np.ndim(part) > total[at].ndim:
            total[at] = total[at] + part
        else:
            total[at] += part
    return total


class _Whole(NamedTuple):
    """What a piece must know of all the rows, to draw its share of a sample."""

    n_rows: int
    class_weights: np.ndarray


class _Prepared(NamedTuple):
    """The answers that came with a pass. Only those that were wanted mean anything."""

    want: Want
    grams: Any = None
    moments: Any = None


def _share_of(request: GramRequest, whole: _Whole, piece: Memory) -> GramRequest:
    """Return the request for one piece's part of the rows that `request` draws from all of them."""
    n_drawn = request.n_drawn
    if n_drawn >= whole.n_rows:
        return request
    if not request.by_leverage:
        n_drawn = min(n_drawn, tuning.CHUNK_MAX_DRAWS_PER_COLUMN * (piece.sizes.n_features + 1))
    # A piece that holds most of a rare class holds far more of the curvature than of the rows.
    present = whole.class_weights > 0
    class_share = np.mean(piece.class_weights[present] / whole.class_weights[present])
    share = max(piece.sizes.n_rows / whole.n_rows, class_share)
    return request._replace(n_drawn=max(share * n_drawn, tuning.CHUNK_MIN_DRAWS))


def _evaluate(coef: np.ndarray, barrier: float, want: Want, whole: _Whole, piece: Memory) -> Sums:
    """Return the loss, the gradient, the Gram matrices and the two moments; 0.0 stands for what is not wanted."""
    request = None if want.grams is None else _share_of(want.grams, whole, piece)
    loss, gradient, curvature = piece.evaluate(coef, Want(request))
    if barrier:
        curvature = curvature.damped(barrier)
    grams = curvature.grams(request) if request else 0.0
    first, second = curvature.moments() if want.moments else (0.0, 0.0)
    return loss, gradient, grams, first, second


def _multiply(coef: np.ndarray, barrier: float, direction: np.ndarray, dtype: Any, piece: Memory) -> Sums:
    curvature = piece.evaluate(coef).curvature
    if barrier:
        curvature = curvature.damped(barrier)
    multiply = curvature.product(dtype)
    return (multiply(direction),)


def _effect(coef: np.ndarray, question: StepQuestion, origin: np.ndarray | None, piece: Memory) -> Sums:
    if origin is not None:
        question = question._replace(origin=piece.evaluate(origin).curvature)
    return piece.evaluate(coef).curvature.effect_of(question)


def _along(coef: np.ndarray, direction: np.ndarray, lengths: np.ndarray, piece: Memory) -> Sums:
    return piece.along(coef, direction).at(lengths)


class Chunked(Backend):
    """A back end that fetches its pieces for every pass. Subclasses say how, in `map_sum`.

    Its sizes and column statistics are estimated from the survey's sample. `memory` is what a fast route may take.
    """

    def __init__(self, survey: Survey, recipe: Recipe, memory: float, fetch_work: float) -> None:
        self.survey = survey
        self.recipe = recipe
        self.family = recipe.family
        self._memory = memory
        self._sample = recipe.backend(recipe.narrow(survey.sample), memory)
        growth = survey.n_rows / self._sample.sizes.n_rows
        self.matrix_bytes = growth * self._sample.matrix.n_bytes
        self.sizes: Sizes = self._sample.sizes._replace(
            n_rows=survey.n_rows,
            arithmetic_work=growth * self._sample.sizes.arithmetic_work,
            fetch_work=fetch_work,
        )

    @abstractmethod
    def map_sum(self, job: Job) -> list[Any]:
        """Fetch every piece, and return the total of `job` over their back ends."""

    @property
    def stats(self) -> ColumnStats:
        return self._sample.stats

    @property
    def class_weights(self) -> np.ndarray:
        factors = self.recipe.class_factors
        return self.survey.weights * (1.0 if factors is None else factors)

    def sample(self, n_rows: int) -> Backend | None:
        if _SAMPLE_SURPLUS * self._sample.sizes.n_rows < n_rows:
            return None
        return self._sample.sample(_SAMPLE_SURPLUS * n_rows)

    def evaluate(self, coef: np.ndarray, want: Want = NOTHING) -> Evaluation:
        loss, gradient, prepared = self.prepare(coef, 0.0, want)
        return Evaluation(loss, gradient, _ChunkedCurvature(self, coef, 0.0, prepared))

    def prepare(self, coef: np.ndarray, barrier: float, want: Want) -> tuple[float, np.ndarray, _Prepared]:
        """Make a pass. Return the loss, its gradient, and what is wanted of the curvature under this damping."""
        job = partial(_evaluate, coef, barrier, want, _Whole(self.sizes.n_rows, self.class_weights))
        loss, gradient, grams, *moments = self.map_sum(job)
        return float(loss), gradient, _Prepared(want, grams, Moments(*moments))

    def along(self, coef: np.ndarray, direction: np.ndarray) -> Line:
        def at(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            losses, slopes = self.map_sum(partial(_along, coef, direction, lengths))
            return losses, slopes

        return Line(at, _LENGTHS_PER_PASS)

    def without_fading(
        self, coef: np.ndarray, direction: np.ndarray, unless: Sequence[np.ndarray] = (), share: float = 0.5
    ) -> Backend:
        edit = partial(Memory.without_fading, coef=coef, direction=direction, unless=unless, share=share)
        relaxed = copy.copy(self)
        relaxed.recipe = replace(self.recipe, edits=(*self.recipe.edits, edit))
        return relaxed


class _ChunkedCurvature(Curvature):
    """Holds what its evaluation was asked to prepare. Anything else takes a pass."""

    def __init__(self, data: Chunked, coef: np.ndarray, barrier: float, prepared: _Prepared) -> None:
        self.coef = coef
        self._data = data
        self._barrier = barrier
        self._prepared = prepared

    def damped(self, barrier: float) -> Curvature:
        return _ChunkedCurvature(self._data, self.coef, barrier, _Prepared(NOTHING))

    def product(self, dtype: Any, negligible: float = 0.0) -> Product:
        def multiply(direction: np.ndarray) -> np.ndarray:
            (total,) = self._data.map_sum(partial(_multiply, self.coef, self._barrier, direction, dtype))
            return total.astype(dtype, copy=False)

        return multiply

    def moments(self) -> Moments:
        if self._prepared.want.moments:
            return Moments(*map(np.copy, self._prepared.moments))
        _, _, prepared = self._data.prepare(self.coef, self._barrier, Want(moments=True))
        return prepared.moments

    def grams(self, request: GramRequest) -> np.ndarray:
        if self._prepared.want.grams and self._prepared.want.grams.matches(request):
            return self._prepared.grams.copy()
        _, _, prepared = self._data.prepare(self.coef, self._barrier, Want(request))
        return prepared.grams

    def effect_of(self, question: StepQuestion) -> StepEffect:
        # A curvature cannot travel, so each piece gets the origin's coefficients and evaluates it again.
        origin = None if question.origin is None or question.origin is self else question.origin.coef
        job = partial(_effect, self.coef, question._replace(origin=None), origin)
        return StepEffect(*self._data.map_sum(job))
