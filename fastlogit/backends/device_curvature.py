"""The Hessian of rows on a device, held there as each row's curvature. curvature.py is the same for host memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core import tuning
from ..core.costs import Sizes
from ..core.device_families import DeviceFamily
from ..core.devices import Array, DeviceMatrix, Place, fetch, scores_of, sums_of
from ..core.families import Family
from .base import FADED_RATIO, Curvature, GramRequest, Moments, Product, StepEffect, StepQuestion
from .curvature import harmless_move, row_effects
from .device_grams import Weigh, exact_grams, sampled_grams


class Chunk(NamedTuple):
    """Some consecutive rows and their targets, all on the device."""

    rows: slice
    values: Array
    y: Array
    weight: Array
    offset: Array  # or 0.0

    def scores(self, coef: Array) -> Array:
        return scores_of(self.values, coef) + self.offset


class DeviceData(Protocol):
    """What the curvature needs of `device.Device`, which imports this file and documents these."""

    matrix: DeviceMatrix
    family: Family

    @property
    def place(self) -> Place: ...
    @property
    def sizes(self) -> Sizes: ...
    @property
    def device_family(self) -> DeviceFamily: ...
    @property
    def weight(self) -> Array: ...
    def count_passes(self, n_passes: float) -> None: ...
    def one_pass(self, dtype: Any = np.float64) -> Iterator[Chunk]: ...
    def leverage(self, request: GramRequest) -> Array: ...
    def narrowed(self, columns: np.ndarray) -> Any: ...


class DeviceCurvature(Curvature):
    def __init__(self, data: DeviceData, coef: np.ndarray, stored: Array) -> None:
        self.coef = coef
        self.stored = stored
        self._data = data
        self._xp = data.place.xp

    @cached_property
    def _diagonal(self) -> Array:
        return self._data.device_family.diagonal(self.stored, self._data.weight)

    def product(self, dtype: Any, negligible: float = 0.0) -> Product:
        data = self._data
        xp = self._xp
        working = np.promote_types(dtype, data.matrix.dtype)  # rounding X would cost more than it saves

        def multiply(direction: np.ndarray) -> np.ndarray:
            sent = data.place.put(direction.astype(working, copy=False))
            total: Array = 0.0
            for chunk in data.one_pass(working):
                changes = xp.astype(scores_of(chunk.values, sent), xp.float64, copy=False)
                terms = data.device_family.apply_curvature(self.stored[:, chunk.rows], chunk.weight, changes)
                total = total + sums_of(xp, chunk.values, xp.astype(terms, sent.dtype, copy=False))
            return np.ascontiguousarray(fetch(total), dtype)

        return multiply

    def damped(self, barrier: float) -> Curvature:
        data = self._data
        coef = data.place.put(self.coef)
        parts = [
            data.family.damp(self.stored[:, chunk.rows], chunk.scores(coef), chunk.weight, barrier, self._xp)
            for chunk in data.one_pass()
        ]
        return DeviceCurvature(data, self.coef, data.place.joined(parts))

    def blended(self, earlier: Curvature, share: float) -> Curvature:
        assert isinstance(earlier, DeviceCurvature)
        stored = self._data.family.blend(self.stored, earlier.stored, share, self._xp)
        return DeviceCurvature(self._data, self.coef, stored)

    def moments(self) -> Moments:
        xp = self._xp
        first: Array = 0.0
        second: Array = 0.0
        for chunk in self._data.one_pass():
            diagonal = self._diagonal[:, chunk.rows]
            first = first + sums_of(xp, chunk.values, xp.sum(diagonal, axis=0, keepdims=True))
            second = second + sums_of(xp, chunk.values * chunk.values, diagonal)
        first, second = self._data.place.fetch_all(first, second)
        return Moments(first[:, 0], second)

    def _weigher(self, request: GramRequest) -> Weigh:
        """Return the rows' weights in the Gram matrices, which kernels/grams.py defines."""
        xp = self._xp
        if request.is_pooled:
            return lambda pairs, rows: xp.sum(self._diagonal[:, rows], axis=0, keepdims=True)
        if request.pairs[0, 0] == request.pairs[0, 1]:  # then each output is paired with itself
            return lambda pairs, rows: self._diagonal[pairs, rows]
        outputs = self._data.place.put(request.pairs)

        def weigh(pairs: slice, rows: slice) -> Array:
            first, second = (xp.take(self.stored[:, rows], outputs[pairs, side], axis=0) for side in (0, 1))
            return first * second * self._data.weight[rows]

        return weigh

    def grams(self, request: GramRequest) -> np.ndarray:
        data = self._data if request.columns is None else self._data.narrowed(request.columns)
        n_rows, n_features = data.matrix.shape
        centre = data.place.put(request.frame.centre[:n_features])
        terms = (data.matrix, centre, len(request.pairs), self._weigher(request))
        # Narrow rows cost less to add than to draw.
        if (n_rows - request.n_drawn) * data.sizes.gram_row_work <= tuning.GRAM_DRAW_WORK * n_rows:
            data.count_passes(1)
            return fetch(exact_grams(*terms))
        data.count_passes(request.n_drawn / n_rows)
        return fetch(sampled_grams(*terms, data.leverage(request), int(request.n_drawn)))

    def effect_of(self, question: StepQuestion) -> StepEffect:
        data = self._data
        xp = self._xp
        family = data.device_family
        coef, direction = data.place.put(self.coef), data.place.put(question.direction)
        product: Array = 0.0
        n_shifted: Array = 0.0
        model_error: Array = 0.0
        fading_parts = []
        # Every row is examined, since picking out those that move far would make the host wait.
        for chunk in data.one_pass():
            stored = self.stored[:, chunk.rows]
            scores = chunk.scores(coef)
            changes = scores_of(chunk.values, direction)
            product = product + sums_of(xp, chunk.values, family.apply_curvature(stored, chunk.weight, changes))
            is_far = ~(
                xp.max(xp.abs(changes), axis=0) <= harmless_move(data.family)
            )  # the negation also takes in any NaN
            before = family.terms(scores, chunk.y, chunk.weight)
            after = family.terms(scores + changes, chunk.y, chunk.weight)
            effects = row_effects(
                changes,
                shifts=after.slopes - before.slopes,
                limits=question.shift_limit * chunk.weight,
                diagonal=family.diagonal(before.curvature, chunk.weight),
                next_diagonal=family.diagonal(after.curvature, chunk.weight),
                xp=xp,
            )
            n_shifted = n_shifted + xp.sum(xp.astype(is_far & effects.is_shifted, xp.float64))
            model_error = model_error + xp.sum(xp.where(is_far, effects.model_error, 0.0))
            fading_parts.append(xp.where(is_far, effects.fading, 0.0))
        fading = data.place.joined(fading_parts)
        faded = self._faded(question.origin)
        sums = data.place.fetch_all(product, n_shifted, model_error, xp.sum(fading), xp.sum(faded))
        product, n_shifted, model_error, fading_total, faded_total = sums
        fading_diagonal = self._centred_diagonal(fading, question.centre) if fading_total else 0.0
        faded_diagonal = self._centred_diagonal(faded, question.centre) if faded_total else 0.0
        return StepEffect(product, float(n_shifted), float(model_error), fading_diagonal, faded_diagonal)

    def _faded(self, origin: Curvature | None) -> Array:
        """Return the second derivatives at `origin` that have since lost most of their size, and zero for others."""
        xp = self._xp
        if not isinstance(origin, DeviceCurvature) or origin is self:
            return xp.zeros_like(self.stored[:, :1])
        has_faded = xp.any(origin.stored > FADED_RATIO * self.stored, axis=0)
        return xp.where(has_faded & (origin._diagonal > FADED_RATIO * self._diagonal), origin._diagonal, 0.0)

    def _centred_diagonal(self, curvature: Array, centre: np.ndarray) -> np.ndarray:
        """Return the sums of curvature * (x - centre)^2 for each column and output, and of the curvature itself."""
        sent = self._data.place.put(centre)
        chunks = self._data.one_pass()
        return fetch(sum(sums_of(self._xp, (chunk.values - sent) ** 2, curvature[:, chunk.rows]) for chunk in chunks))
