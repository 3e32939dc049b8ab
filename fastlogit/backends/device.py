"""Dense rows on another device, such as a GPU, through the Array API. Every sum that decides anything is float64.

X and each row's curvature stay on the device. A pass sends the coefficients there, and fetches its sums at the end.
The targets are on both sides, so `Memory`'s ways of sampling rows and setting them aside serve here too.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..core import tuning
from ..core.column_stats import ColumnStats, DeviceStats
from ..core.costs import Sizes
from ..core.device_families import DeviceFamily, Logit, Softmax
from ..core.devices import Array, DeviceMatrix, Place, scores_of, sums_of
from ..core.families import Family, row_weights
from ..core.matrix import Matrix
from ..kernels.families import Targets
from .base import NOTHING, Evaluation, GramRequest, Line, Rows, Want
from .device_curvature import Chunk, DeviceCurvature
from .memory import LARGEST_LEVERAGE, LEVERAGE_FLOOR, Memory

_SCORE_ARRAYS = 8  # that a chunk's loss and derivatives hold at once
_MOST_LENGTHS = 16  # that a line search tries at once


class Device(Memory):
    """A `DeviceMatrix` with its targets, under the logit link."""

    matrix: DeviceMatrix
    _stats_class = DeviceStats

    @property
    def place(self) -> Place:
        return self.matrix.place

    @cached_property
    def sizes(self) -> Sizes:  # type: ignore[override]
        size = self.matrix.shape[1] + 1
        return Sizes(
            *self.matrix.shape,
            n_outputs=self.family.n_outputs,
            is_sparse=False,
            arithmetic_work=self._pass_work,
            fetch_work=tuning.DEVICE_LATENCY_WORK,
            gram_row_work=size * (tuning.DEVICE_GRAM_COPY_WORK + tuning.DEVICE_PRODUCT_WORK * size),
            memory=max(self._memory, 8 * tuning.DEVICE_CHUNK_NUMBERS),
            is_on_device=True,
        )

    @property
    def local(self) -> None:  # type: ignore[override]
        return None

    @property
    def whole(self) -> Rows:
        return Rows(self.matrix, self.targets)

    def row_space(self) -> None:
        return None

    @cached_property
    def device_family(self) -> DeviceFamily:
        return Logit(self.place) if self.family.n_outputs == 1 else Softmax(self.place, self.family.n_classes)

    @cached_property
    def _sent(self) -> Targets:
        """The targets on the device, with a weight for every row."""
        targets = self.targets._replace(weight=row_weights(self.targets))
        return Targets(*map(self.place.put, targets))

    @property
    def weight(self) -> Array:
        """Of every row, on the device."""
        return self._sent.weight

    def _derived(self, matrix: Matrix, targets: Targets, stats: ColumnStats | None = None) -> "Device":
        memory = self._memory if matrix is self.matrix else self._memory - matrix.n_bytes
        derived = Device(Rows(matrix, targets), self.family, stats, self._meter, memory)
        if targets is self.targets:
            derived._sent = self._sent
        return derived

    def one_pass(self, dtype: Any = np.float64) -> Iterator[Chunk]:
        """Yield all the rows, with their values in `dtype`."""
        self.count_passes(1)
        y, weight, offset = self._sent
        for rows, values in self.matrix.chunks(_SCORE_ARRAYS * self.family.n_outputs, dtype):
            yield Chunk(rows, values, y[rows], weight[rows], offset[:, rows] if self.targets.offset.size else 0.0)

    def evaluate(self, coef: np.ndarray, want: Want = NOTHING) -> Evaluation:
        sent = self.place.put(coef)
        loss: Array = 0.0
        gradient: Array = 0.0
        curvature = []
        for chunk in self.one_pass():
            terms = self.device_family.terms(chunk.scores(sent), chunk.y, chunk.weight)
            loss = loss + terms.loss
            gradient = gradient + sums_of(self.place.xp, chunk.values, terms.slopes)
            curvature.append(terms.curvature)
        gradient, loss = self.place.fetch_all(gradient, loss)
        return Evaluation(float(loss), gradient, DeviceCurvature(self, coef, self.place.joined(curvature)))

    def along(self, coef: np.ndarray, direction: np.ndarray) -> Line:
        place = self.place
        start, step = place.put(coef), place.put(direction)
        parts = [(rows.scores(start), scores_of(rows.values, step), rows.y, rows.weight) for rows in self.one_pass()]

        def at(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sent = place.put(np.asarray(lengths, np.float64)[:, None, None])
            losses: Array = 0.0
            slopes: Array = 0.0
            for scores, moves, y, weight in parts:
                terms = self.device_family.terms(scores + sent * moves, y, weight)
                losses = losses + terms.loss
                slopes = slopes + place.xp.sum(terms.slopes * moves, axis=(1, 2))
            losses, slopes = place.fetch_all(losses, slopes)
            return losses, slopes

        length_work = tuning.DEVICE_ROW_WORK * self.matrix.shape[0] * self.family.n_outputs
        return Line(at, batch=int(np.clip(tuning.DEVICE_LATENCY_WORK // length_work, 1, _MOST_LENGTHS)))

    def leverage(self, request: GramRequest) -> Array:
        """Return what `Memory.leverage` does, on the device, or 1.0 unless `request` draws by leverage."""
        if self._lacks_leverage(request):
            xp = self.place.xp
            n_features = self.matrix.shape[1]
            centre, scale = (self.place.put(part[:n_features]) for part in request.frame)
            parts = [xp.sum(((chunk.values - centre) * scale) ** 2, axis=1) for chunk in self.one_pass()]
            norms = self.place.joined(parts) + (LEVERAGE_FLOOR * n_features + 1)
            self._leverage = (request.frame, xp.where(norms < LARGEST_LEVERAGE, norms, LARGEST_LEVERAGE))
        return self._leverage[1] if self._leverage and request.by_leverage else 1.0


def backend_of(rows: Rows, family: Family, stats: ColumnStats | None = None, memory: float | None = None) -> Memory:
    """Return the back end of rows that are all in one place: on a device, or in host memory."""
    is_on_device = isinstance(rows.matrix, DeviceMatrix)
    assert family.is_canonical or not is_on_device
    return (Device if is_on_device else Memory)(rows, family, stats, memory=memory)
