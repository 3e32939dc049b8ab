"""Rows that are never all in one place: every sum adds up those of in-memory pieces."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.column_stats import Sketch
from ..core.matrix import NO_OFFSET, Matrix
from ..kernels.families import Targets
from ..kernels.passes import Frame
from .base import Backend, Product
from .memory import NO_VALUES, Memory
from .pieces import Piece, recode
from .survey import Census

Sums = Sequence[Any]  # of numbers and arrays
Job = Callable[[Memory], Sums]
_FEWEST_DRAWS = 16  # from a piece, for a sampled Gram matrix
_DRAWS_PER_COLUMN = 1000  # a sample this size shrinks the gap as many times per step; more saves no pass


@dataclass(frozen=True)
class Recipe:
    """How a piece becomes part of the whole problem."""

    make: Callable[[Matrix, Targets, int, Sketch | None], Memory]  # also takes the number of classes
    classes: np.ndarray
    factors: np.ndarray | None  # multiply each class's weights; None if no row has a weight
    columns: np.ndarray | None  # those to keep

    def narrow(self, piece: Piece) -> Piece:
        return piece if self.columns is None else piece._replace(matrix=piece.matrix.take_columns(self.columns))

    def targets(self, piece: Piece) -> Targets:
        codes, weight = recode(piece, self.classes), piece.weight
        if self.factors is not None:
            weight = self.factors[codes] if weight is None else self.factors[codes] * weight
        offset = NO_OFFSET if piece.offset is None else np.ascontiguousarray(piece.offset.T)
        return Targets(codes, NO_VALUES if weight is None else weight, offset)

    def backend(self, narrowed: Piece, sketch: Sketch | None = None) -> Memory:
        return self.make(narrowed.matrix, self.targets(narrowed), len(self.classes), sketch)

    def restrict(self, columns: np.ndarray) -> "Recipe":
        return replace(self, columns=columns if self.columns is None else self.columns[columns])


class Grams(NamedTuple):
    """The arguments of `Backend.grams`."""

    pairs: np.ndarray
    quota: float
    dtype: Any

    def covers(self, other: "Grams") -> bool:
        precise = self.dtype == np.float64 or other.dtype == np.float32
        return precise and self.quota >= other.quota and np.array_equal(self.pairs, other.pairs)


class _SharedFrame(Sketch):
    """All that a piece needs of the whole problem's sketch, so that Gram matrices share their centres."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


def add_to(total: list[Any], sums: Sums) -> list[Any]:
    """Add `sums` to `total`, which starts empty, in float64; return `total`."""
    if not total:
        total += [np.array(part, np.float64, order="C") for part in sums]
    else:
        for whole, part in zip(total, sums, strict=True):
            whole += part
    return total


def _gradient(coef: np.ndarray, rows: Memory) -> Sums:
    return rows.evaluate(coef)


def _gradient_and_grams(
    coef: np.ndarray, wish: Grams, n_rows: int, weights: np.ndarray, is_spiky: bool, rows: Memory
) -> Sums:
    quota = wish.quota
    if quota < n_rows:
        if is_spiky:
            rows.doubt_grams()
        else:
            quota = min(quota, _DRAWS_PER_COLUMN * (rows.n_features + 1))
        # A piece that holds most of a rare class holds far more of the curvature than of the rows.
        share = max(rows.n_rows / n_rows, np.mean(rows.class_weights()[weights > 0] / weights[weights > 0]))
        quota = max(share * quota, _FEWEST_DRAWS)
    return *rows.evaluate(coef), rows.grams(coef, wish.pairs, quota, wish.dtype)


def _product(coef: np.ndarray, direction: np.ndarray, dtype: Any, rows: Memory) -> Sums:
    return (rows.product(coef, dtype)(direction),)


def _gradient_and_moments(coef: np.ndarray, rows: Memory) -> Sums:
    return *rows.evaluate(coef), *rows.moments(coef)


class Summed(Backend):
    """A back end whose passes are dear: each answers the question asked, and the next one if that is cheap.

    `forecast` returns the Gram matrices that a solver is likely to ask for next, given its last wish, if any,
    and whether it has been asking at every point; or None if they are too dear to make on spec.
    """

    def __init__(
        self,
        census: Census,
        recipe: Recipe,
        memory: int,
        forecast: Callable[[Backend, Grams | None, bool], Grams | None],
    ) -> None:
        self.census, self.recipe, self.memory, self.forecast = census, recipe, memory, forecast
        self._sample = sample = recipe.backend(recipe.narrow(census.sample))
        self.n_rows, self.n_features, self.n_outputs = census.n_rows, sample.n_features, sample.n_outputs
        self.is_sparse, growth = census.is_sparse, census.n_rows / sample.n_rows
        self.n_bytes = memory // 2  # a Hessian may take half of this
        self.whole_bytes = growth * sample.n_bytes
        self.pass_work = growth * sample.pass_work + self._fetch_work()
        self._wants_grams = self._doubted = False
        self._streak, self._asked_here = 0, False  # points in a row at which Gram matrices were asked for
        self._wants_moments = self.is_sparse
        self._moments: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._last_wish: Grams | None = None
        self._grams: tuple[np.ndarray, Grams, np.ndarray] | None = None

    @abstractmethod
    def _fetch_work(self) -> float:
        """Return what a pass costs besides its arithmetic."""

    @abstractmethod
    def _add_up(self, job: Job, sketch: Sketch | None) -> list[Any]:
        """Return the total of `job` over the back ends of all pieces."""

    def total(self, job: Job, sketch: Sketch | None = None) -> list[Any]:
        """Make one pass, and return the total of `job` over all pieces."""
        self.passes += 1
        return self._add_up(job, sketch)

    @property
    def sketch(self) -> Sketch:
        return self._sample.sketch

    def class_weights(self) -> np.ndarray:
        return self.census.weights * (1.0 if self.recipe.factors is None else self.recipe.factors)

    def subsample(self, n_rows: int) -> Backend | None:
        self._wants_grams = True  # only solvers with an explicit Hessian start from a sample
        if 4 * self._sample.n_rows < n_rows:
            return None
        # More rows than were asked for cost little beside the pass that they may save.
        return self._sample.subsample(min(4 * n_rows, self._sample.n_rows))

    def expect_grams(self) -> None:
        self._wants_grams = True

    def doubt_grams(self) -> None:
        self._doubted = True

    def evaluate(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        # Conjugate gradients ask for moments at their first few points, and seldom after.
        wants_moments, self._wants_moments = self._wants_moments and not self._wants_grams, False
        streak = self._streak = self._streak if self._asked_here else 0
        self._grams, self._moments, self._asked_here = None, None, False
        if wants_moments:
            loss, gradient, first, diagonal = self.total(partial(_gradient_and_moments, coef))
            self._moments = (coef, first, diagonal)
        elif self._wants_grams and (wish := self.forecast(self, self._last_wish, streak > 1)):
            loss, gradient, grams = self._gram_pass(coef, wish)
            self._grams = (coef, wish, grams)
        else:
            loss, gradient = self.total(partial(_gradient, coef))
        return float(loss), gradient

    def _gram_pass(self, coef: np.ndarray, wish: Grams) -> list[Any]:
        is_spiky = self._doubted or self.sketch.is_spiky
        job = partial(_gradient_and_grams, coef, wish, self.n_rows, self.class_weights(), is_spiky)
        return self.total(job, _SharedFrame(self.sketch.frame))

    def grams(self, coef: np.ndarray, pairs: np.ndarray, quota: float, dtype: Any) -> np.ndarray:
        wish, ready = Grams(pairs, min(quota, self.n_rows), dtype), self._grams
        self._wants_grams, self._last_wish, self._grams = True, wish, None  # the caller writes to its result
        self._streak, self._asked_here = self._streak + (not self._asked_here), True
        if ready and ready[0] is coef and ready[1].covers(wish):
            return ready[2]
        return self._gram_pass(coef, wish)[2]

    def product(self, coef: np.ndarray, dtype: Any, negligible: float = 0.0) -> Product:
        self._wants_grams = False
        return lambda vector: self.total(partial(_product, coef, vector, dtype))[0].astype(dtype, copy=False)

    def moments(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ready, self._moments, self._wants_moments = self._moments, None, True
        if ready and ready[0] is coef:
            return ready[1:]
        first, diagonal = self.total(partial(_gradient_and_moments, coef))[2:]
        return first, diagonal
