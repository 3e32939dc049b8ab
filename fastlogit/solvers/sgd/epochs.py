"""Epochs of stochastic descent over a matrix in memory.

Threads step on their own copies of the state, which are then averaged. If each takes one step on a share
of one batch, that is exactly the batch's step. The automatic rate also lets them take many (local SGD).
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core import threads
from ...core.matrix import CALL_WORK, Dense, Matrix, Sparse, aligned, padded
from ...kernels import passes, sgd, sgd_tables
from ...kernels.families import Logit, Softmax
from ...kernels.random import shuffle
from .schedule import Schedule, has_diverged
from .split import is_few, row_work, split_epoch
from .state import State

_BATCH_ROWS = 16  # one vector of float32 scores
_GROWTH = 1.7  # the total gain grows at most as this power of the epochs, so that early ones are forgotten
_ONE_BATCH_ROWS = 64  # so few rows are one batch, which makes their fit independent of their order
_GATHERED_ROWS = 64
_CENTRE_ROWS = 256


class Rows(NamedTuple):
    """The rows `order` of a matrix. An empty `weight` stands for ones."""

    matrix: Matrix
    y: np.ndarray
    weight: np.ndarray
    order: np.ndarray
    mass: float  # their total sample weight, by which the automatic rate divides the loss


def by_rows(matrix: Matrix) -> Matrix:
    """Return the matrix with its rows contiguous, because steps jump between rows."""
    if not isinstance(matrix, Dense) or matrix.values.flags.c_contiguous:
        return matrix
    values, out, step = matrix.values, np.empty(matrix.shape, matrix.dtype), max(16, 65536 // matrix.shape[1])
    threads.each(lambda i: np.copyto(out[i : i + step], values[i : i + step]), range(0, len(out), step))
    return Dense(out)


def _copies(array: np.ndarray, count: int) -> np.ndarray:
    """Return `count` copies of `array`, stacked. One copy is the array itself."""
    if count == 1:
        return array[None]
    copies = aligned((count, *array.shape), array.dtype)
    threads.each(lambda copy: np.copyto(copy, array), copies, threads.parts(array.size))
    return copies


def _shares(start: int, stop: int, count: int) -> np.ndarray:
    return np.array([start + (stop - start) * part // count for part in range(count + 1)])


class Descent:
    """Steps a state through some rows, in place."""

    def __init__(self, state: State, rows: Rows, schedule: Schedule) -> None:
        self.state, self.schedule, arrays = state, schedule, state.arrays
        self.matrix, self.y, self.weight, self.order, mass = rows
        self.is_sparse, self.n_rows = isinstance(self.matrix, Sparse), len(self.order)
        self.mass, size = float(self.n_rows), schedule.batch_size
        if schedule.automatic:
            # Weights near 1 keep float32 slopes in range.
            arrays["unit"] = unit = arrays["unit"] or mass / self.n_rows
            if unit != 1:
                self.weight = self.weight / unit if len(self.weight) else np.full(len(self.y), 1 / unit)
            self.mass = mass / unit
        if size == "auto":
            size = 1 if not schedule.automatic else None if self.n_rows <= _ONE_BATCH_ROWS else _BATCH_ROWS
        self.size = min(size or self.n_rows, self.n_rows)
        self.row_entries = self.matrix.n_entries / self.matrix.shape[0]
        # A sweep of the table into the average must cost no more than the steps since the last.
        self.average_every = float(self.matrix.shape[1] // (4 * self.size * self.row_entries + 256) + 1)
        family: Any = Logit if state.n_outputs == 1 else Softmax
        self.family, self.n_epochs = family(), 0

    def _view(self, matrix: Matrix) -> Any:
        if isinstance(matrix, Dense):
            centre = self.state.arrays["centre"]
            return sgd_tables.DenseRows(matrix.values, centre if len(centre) else np.zeros(matrix.shape[1]))
        return sgd_tables.SparseRows(*matrix.layout)

    def _oriented(self, table: np.ndarray) -> np.ndarray:
        return table if self.is_sparse else table.T

    def _scratch(self, n_parts: int, size: int) -> sgd.Scratch:
        n_outputs, dtype, width = self.state.n_outputs, self.state.arrays["table"].dtype, padded(size)
        dense = (n_outputs + min(size, _GATHERED_ROWS), self.matrix.shape[1])
        # The spare block and the margins keep threads off each other's cache lines.
        return sgd.Scratch(
            np.zeros((n_parts, 4, n_outputs, width), dtype),
            np.zeros((n_parts, width + 32), np.int32),
            np.zeros((n_parts, width + 32)),
            np.zeros((n_parts, *((1, padded(n_outputs) + 64) if self.is_sparse else dense)), dtype),
        )

    @contextlib.contextmanager
    def undoable(self) -> Iterator[None]:
        """Leave the arrays that the state held on entry as they were, if an epoch inside fails."""
        arrays = self.state.arrays
        if arrays["clock"][sgd.PENDING] + self.n_rows / self.size + 1 >= self.average_every:
            arrays["average"] = arrays["average"].copy()
        if not is_few(self.matrix, 8):  # a plain copy is about that much quicker, entry for entry
            arrays["table"] = arrays["table"].copy(order="K")
            yield
            return
        table, touched = arrays["table"], self._view(self.matrix).indices[: self.matrix.n_entries]
        saved = table.take(touched, axis=0)
        try:
            yield
        except BaseException:
            table[touched] = saved
            raise

    def measure(self) -> bool:
        """Fold the rows' centres and scales into the state. Return False if they are not finite.

        A feature's stiffness is the root of its summed fourth powers. That makes steps blind to its units,
        favours rare features as AdaGrad does, and keeps an outlier from throwing its coefficient far.
        """
        state, matrix, arrays, weight = self.state, self.matrix, self.state.arrays, self.weight
        arrays["mass"] += self.mass
        if isinstance(matrix, Dense) and self.schedule.fit_intercept:
            rows = self.order[:: self.n_rows // _CENTRE_ROWS | 1]
            shares = weight[rows] if len(weight) else np.ones(len(rows))
            # Differences from a row keep a constant column exactly zero.
            old = arrays["centre"] if len(arrays["centre"]) else matrix.values[rows[0]].astype(np.float64)
            shift = shares @ (matrix.values[rows] - old) / (shares.sum() or 1.0)
            state.move_centre(old + shift * (self.mass / arrays["mass"]))
        if is_few(matrix):
            view = self._view(matrix)
            values = view.data[: matrix.n_entries]
            largest = np.maximum(float(values.max(initial=0)), -float(values.min(initial=0)))
            most = largest**4 * len(values) * weight.max(initial=1)
            return state.stiffen(sgd_tables.stiffen_entries, most, view, weight)
        work = matrix.work(1)
        n_parts = min(threads.parts(work), 1 + int(work // (16 * matrix.shape[1] + 1)))
        n_pieces = n_parts * (int(work // (4 * CALL_WORK * n_parts)) + 1)
        bounds, sums = matrix.split(n_pieces), np.empty((n_parts, padded(matrix.shape[1]) + 16))
        for piece in range(0, n_pieces, n_parts):
            threads.run(sgd_tables.quartic_pass, n_parts, bounds[piece:], self._view(matrix), weight, sums)
        if n_parts > 1:
            threads.run(passes.add_parts, threads.parts(2 * sums.size), sums)
        return state.stiffen(sgd_tables.stiffen_all, sums[0].max(), sums[0])

    def _begin(self) -> None:
        arrays, schedule, mean_weight = self.state.arrays, self.schedule, self.mass / self.n_rows
        self.split = split_epoch(self.matrix, arrays["table"], self.n_rows, self.size, schedule)
        eta, offset, power = schedule.rate()
        if schedule.automatic:  # moves no score by much more than 1, were all rows alike
            eta = math.sqrt(arrays["mass"]) / (mean_weight * self.size * (self.row_entries + 1))
        self.rule = sgd.Rule(
            schedule.automatic, eta, offset, power, schedule.l1, schedule.l2, mean_weight,
            self.matrix.shape[1], schedule.fit_intercept, float(schedule.average or math.inf),
            self.average_every,
        )  # fmt: skip
        if schedule.average and not len(arrays["average"]):
            arrays["average"] = np.zeros((self.matrix.shape[1] + 1, self.state.n_outputs))
        stored = (self._oriented(arrays["table"]), arrays["clock"], arrays["average"])
        self.copies = [_copies(array, self.split.n_parts) for array in stored]
        table, arrays["clock"], arrays["average"] = (copies[0] for copies in self.copies)
        arrays["table"] = self._oriented(table)
        scratch = self._scratch(self.split.n_parts, self.split.step_rows)
        self._data = (self._view(self.matrix), self.family, self.y, self.weight, scratch)

    def _run(self, start: int, stop: int, crowd: int, divisor: float, heat: float, cooling: float) -> None:
        """Give each thread a share of order[start:stop], then average their states."""
        n_parts = self.split.n_parts if crowd > 1 else 1
        rows = (_shares(start, stop, n_parts), self.order, self.split.step_rows)
        rates = (float(crowd), divisor, heat, cooling)
        threads.run(sgd.descend, n_parts, *rows, *rates, *self._data, *self.copies, self.rule)
        for copies in self.copies if self.split.n_parts > 1 else ():
            if n_parts == 1:
                copies[1:] = copies[0]
            elif copies.size:
                flat = copies.reshape(n_parts, -1)
                threads.run(sgd_tables.average_copies, threads.parts(flat.size), flat)

    def _run_batch(self, start: int, stop: int, heat: float) -> None:
        """Take one step on order[start:stop], in as many calls as keep each short."""
        n_parts, n_calls = self.split.n_parts, self.split.n_calls(stop - start)
        crowd = n_calls * n_parts if stop - start >= n_parts else 1
        if n_calls == 1:
            self._run(start, stop, crowd, (stop - start) / crowd, heat, 0.0)
            return
        bounds = _shares(start, stop, n_calls).tolist()
        origins = [copies[0].copy() for copies in self.copies]
        moves = [np.zeros_like(origin) for origin in origins]
        for call in range(n_calls):
            self._run(bounds[call], bounds[call + 1], crowd, (stop - start) / crowd, heat, 0.0)
            for copies, origin, move in zip(self.copies, origins, moves, strict=True):
                move += copies[0] - origin
                copies[:] = origin if call + 1 < n_calls else origin + move / n_calls

    def _rescale(self) -> None:
        """Divide the table and the totalled penalties by the L2 total, which changes no coefficient."""
        tables, clocks, _ = self.copies
        self.copies[0] = tables = tables / clocks[0, sgd.L2]  # a new array, so that the old can be restored
        self.state.arrays["table"] = self._oriented(tables[0])
        clocks[:, [sgd.L1, sgd.L2]] /= clocks[0, sgd.L2]

    def epoch(self, seed: int | None, heat: float, final_heat: float) -> float:
        """Step through all rows, shuffled unless `seed` is None. Return their mean loss as they were met.

        The rate is multiplied by a factor that goes from `heat` to `final_heat`.
        """
        if not self.n_epochs:
            self._begin()
        if seed is not None and self.size < self.n_rows:
            # Neighbouring rows come from memory together; with many rows, short runs mix as well.
            shuffle(seed, min(1 + self.n_rows // 16_000, 4) if self.schedule.automatic else 1, self.order)
        split, clocks, fall = self.split, self.copies[1], (heat - final_heat) / self.n_rows
        clocks[:, sgd.LOSS] = 0.0
        if self.schedule.automatic:
            growth = (1 + 1 / self.n_epochs) ** _GROWTH - 1 if self.n_epochs else 0.0
            crowd = split.n_parts * split.n_calls(self.size)
            held = (clocks[0, sgd.L2] + clocks[0, sgd.STIFFEST]) * crowd / self.mass
            clocks[:, sgd.CEILING] = growth * held / max(self.schedule.l2, sgd.LEAST_RIDGE)
            clocks[:, sgd.MEAN_HEAT] = (heat + final_heat) / 2
        for start in range(0, self.n_rows, split.stride):
            stop = min(start + split.stride, self.n_rows)
            if not self.schedule.automatic and clocks[0, sgd.L2] > 1e30:
                self._rescale()
            if split.shares_batches:
                self._run_batch(start, stop, heat - fall * start)
            else:
                self._run(start, stop, split.n_parts, 0.0, heat - fall * start, fall * split.n_parts)
        self.n_epochs += 1
        return float(clocks[0, sgd.LOSS] / self.mass)

    def penalty(self) -> float:
        return self.state.penalty(self.schedule.l1, self.schedule.l2)

    def _survey(self, order: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return the intercepts' gradients, their curvatures and the loss, summed over the rows `order`."""
        work, arrays = row_work(self.matrix, self.state.n_outputs) * len(order), self.state.arrays
        n_parts = threads.parts(work)
        bounds = _shares(0, len(order), n_parts * (int(work // (2 * CALL_WORK * n_parts)) + 1))
        sums = np.zeros((n_parts, 2 * self.state.n_outputs + 16))
        data = (order, self._view(self.matrix), self.family, self.y, weight, self._scratch(n_parts, 16))
        for piece in range(0, len(bounds) - 1, n_parts):
            table = self._oriented(arrays["table"])
            threads.run(sgd.survey, n_parts, bounds[piece:], *data, table, arrays["clock"], sums)
        return sums.sum(axis=0)

    def loss(self, order: np.ndarray, weight: np.ndarray) -> float:
        """Return the weighted mean loss of the rows `order`, at the last iterate."""
        mass = weight[order].sum() if len(weight) else len(order)
        return float(self._survey(order, weight)[2 * self.state.n_outputs] / (mass or 1.0))

    @property
    def empty_loss(self) -> float:
        """The mean loss of the model whose coefficients are all zero."""
        mean_weight = self.weight.sum() / self.n_rows if len(self.weight) else 1.0
        return math.log(max(self.state.n_outputs, 2)) * max(mean_weight, 1e-300)

    def has_blown_up(self) -> bool:
        """Return whether the last step, which no epoch's loss has seen, diverged at the user's rate."""
        if self.schedule.automatic:
            return False
        last = self.order[-min(max(self.size, 16), 256) :]
        # Rows that the step threw far to the right side have no loss, but the intercepts show it.
        loss = self._survey(last, self.weight)[2 * self.state.n_outputs] / len(last)
        return has_diverged(self.schedule, loss + np.abs(self.state.bias).max(), max(self.empty_loss, 1.0))

    def settle_intercepts(self) -> None:
        """Take a Newton step on the intercepts alone, over all rows.

        The last few steps leave a common error in all scores, most of all on uncentred sparse rows.
        """
        k, sums = self.state.n_outputs, self._survey(np.arange(len(self.y)), self.weight)
        step = (sums[:k] / (sums[k : 2 * k] + 1e-9 * self.mass)).clip(-1, 1)
        self.state.bias[:] -= step if k == 1 else 0.7 * step  # classes that compete would overshoot

    def release(self) -> None:
        """Let go of the other threads' copies."""
        if self.split.n_parts > 1:
            for name in ("table", "clock", "average"):
                self.state.arrays[name] = self.state.arrays[name].copy(order="K")
