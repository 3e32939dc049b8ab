"""Epochs of stochastic descent over rows in memory.

The steps are in kernels/sgd.py. This file shuffles the rows, hands them to the threads in rounds, and averages
the threads' replicas after each round (local SGD, Stich 2019).

The mean of P replicas has moved only as far as one of them, which saw a P-th of the rows. Where columns correlate,
that loses most of an epoch's progress. Nesterov's momentum on the means restores it (block momentum, Chen and Huo
2016): a momentum of 1 - 1 / gain lengthens a steady move `gain` times. The gain is P times the rate's factor, so it
ends as the rate falls, and the last rounds keep the lower noise of a plain mean. The first moves are far from steady,
so after k rounds the gain is at most (k + 2) / 3, as in Nesterov's own schedule.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core import costs, threads, tuning
from ...core.matrix import Matrix, even_bounds, padded
from ...core.pass_plan import aligned
from ...kernels import sgd, sgd_sweeps
from ...kernels.floats import TINY
from ...kernels.random import shuffle
from . import split
from .rows import Rows, kernel_view
from .schedule import Schedule, check_loss
from .state import State

_BATCH_ROWS = 16  # one vector of float32 scores
_ONE_BATCH_ROWS = 64  # so few rows are one batch, which makes their fit independent of their order
_GROWTH = 1.7  # the summed rates grow at most as this power of the epochs, so that early ones are forgotten
_MAX_SHARED_FACTOR = 0.5  # of the measured rate: the most that replicas keep to the end, to stay at the cap
_MAX_L2_TOTAL = 1e30  # beyond this the table is rescaled
_MAX_CHECKED_ROWS = 256  # scored to see whether the last step diverged
_MARGIN = 32  # entries that keep threads off each other's cache lines


class LossSums(NamedTuple):
    """Weighted sums over some rows, at the last iterate."""

    gradient: np.ndarray  # in the intercepts
    curvature: np.ndarray  # in each intercept alone
    loss: float


def batch_rows(schedule: Schedule, n_rows: int) -> int:
    size = schedule.batch_size
    if not isinstance(size, str):
        return min(size or n_rows, n_rows)
    if not schedule.automatic:
        return 1
    return n_rows if n_rows <= _ONE_BATCH_ROWS else _BATCH_ROWS


def loss_sums(state: State, rows: Rows, chosen: np.ndarray) -> LossSums:
    """Return the sums over the rows numbered `chosen`. Sparse rows must be centred already."""
    n_outputs = state.n_outputs
    work = split.row_work(rows.matrix, n_outputs) * len(chosen)
    n_parts = threads.parts(work)
    n_pieces = n_parts * costs.n_calls(work, n_parts)
    bounds = even_bounds(len(chosen), n_pieces)
    X = kernel_view(rows.matrix, state.centre)
    table = _oriented(state.table, rows.matrix)
    scratch = _scratch(state, rows.matrix, n_parts, _BATCH_ROWS)
    sums = np.zeros((n_parts, 2 * n_outputs + _MARGIN))
    for piece in range(0, n_pieces, n_parts):
        visit = sgd.Visit(bounds[piece:], chosen, rows.y, rows.weight)
        threads.run(sgd.add_loss_sums, n_parts, X, rows.family.compiled, visit, table, state.counters, scratch, sums)
    total = sums.sum(axis=0)
    return LossSums(total[:n_outputs], total[n_outputs : 2 * n_outputs], float(total[2 * n_outputs]))


class Epochs:
    """Steps a state through some rows, in place. Sparse rows must be centred already.

    The state is whole after every epoch, but must not be changed between epochs: the other replicas would miss that.
    """

    def __init__(self, state: State, rows: Rows, order: np.ndarray, schedule: Schedule) -> None:
        """`order` numbers the rows to step on, and is shuffled in place."""
        matrix = rows.matrix
        self._state = state
        self._rows = rows
        self._order = order
        self._schedule = schedule
        self._mass = rows.mass if schedule.automatic else float(len(order))
        self._batch_rows = batch_rows(schedule, len(order))
        self._split = split.split_epoch(matrix, state.table, len(order), self._batch_rows, schedule)
        self._rule = self._make_rule()
        self._X = kernel_view(matrix, state.centre)
        self._scratch = _scratch(state, matrix, self._split.n_parts, self._split.step_rows)
        if schedule.average and not len(state.average):
            state.average = np.zeros((matrix.shape[1] + 1, state.n_outputs))
        self._replicas = sgd.Replicas(
            _copies(_oriented(state.table, matrix), self._split.n_parts),
            _copies(state.counters, self._split.n_parts),
            _copies(state.average, self._split.n_parts),
        )
        self._n_merges = 0
        self._last_means = None
        if self._split.has_momentum:
            self._last_means = (self._replicas.tables[0].flatten(), state.counters.copy())
        mean_weight = rows.weight.sum() / len(order) if len(rows.weight) else 1.0
        self._zero_model_loss = math.log(rows.family.n_classes) * max(mean_weight, TINY)

    def _make_rule(self) -> sgd.Rule:
        schedule = self._schedule
        matrix = self._rows.matrix
        mean_weight = self._mass / len(self._order)
        eta, offset, power = schedule.user_rate()
        if schedule.automatic:  # moves no score by much more than 1, were all rows alike
            row_entries = matrix.n_entries / matrix.shape[0]
            eta = math.sqrt(self._state.mass) / (mean_weight * self._batch_rows * (row_entries + 1))
        return sgd.Rule(
            automatic=schedule.automatic,
            eta=eta,
            offset=offset,
            power=power,
            l1=schedule.l1,
            l2=schedule.l2,
            mean_weight=mean_weight,
            n_features=matrix.shape[1],
            fit_intercept=schedule.fit_intercept,
            average_from=float(schedule.average or math.inf),
            average_every=split.averaging_interval(matrix, self._batch_rows),
        )

    def run(self, epoch: int, seed: int | None, first_factor: float, last_factor: float) -> float:
        """Step through all rows, shuffled unless `seed` is None. Return their mean loss as they were met.

        `epoch` counts from zero. The rate's factor falls linearly from `first_factor` to `last_factor`.
        """
        n_rows = len(self._order)
        n_parts = self._split.n_parts
        automatic = self._schedule.automatic
        counters = self._replicas.counters
        if seed is not None and self._batch_rows < n_rows:
            # Neighbouring rows come from memory together; with many rows, short runs mix as well.
            run = min(1 + n_rows // tuning.SGD_ROWS_PER_SHUFFLED_RUN, tuning.SGD_MAX_SHUFFLED_RUN)
            shuffle(seed, run if automatic else 1, self._order)
        counters[:, sgd.LOSS] = 0.0
        if automatic:
            counters[:, sgd.MAX_RATE] = self._max_rate(epoch)
            # This decides whether the epoch runs at the cap, which grows with the replicas. Many decide as two would.
            mean_factor = (first_factor + last_factor) / 2
            counters[:, sgd.MEAN_RATE_FACTOR] = max(mean_factor, min(mean_factor * n_parts / 2, _MAX_SHARED_FACTOR))
        centred = self._state.centred_columns if len(self._state.average) else ()
        sums_before = self._replicas.averages[0, centred] if len(centred) else None

        decay = (first_factor - last_factor) / n_rows
        for start in range(0, n_rows, self._split.round_rows):
            stop = min(start + self._split.round_rows, n_rows)
            factor = first_factor - decay * start
            if not automatic and counters[0, sgd.L2] > _MAX_L2_TOTAL:
                self._rescale()
            if self._split.shares_batches:
                self._run_shared_batch(start, stop, factor)
            else:
                self._run_round(
                    start, stop, sgd.Round(self._split.step_rows, float(n_parts), 0.0, factor, decay * n_parts)
                )

        if sums_before is not None:  # the average holds the intercepts of uncentred rows
            averages = self._replicas.averages
            averages[:, -1] -= self._state.centre @ (averages[0, centred] - sums_before)
        self._state.table = _oriented(self._replicas.tables[0], self._rows.matrix)
        self._state.counters = counters[0]
        self._state.average = self._replicas.averages[0]
        loss = float(counters[0, sgd.LOSS] / self._mass)
        check_loss(self._schedule, loss, self._zero_model_loss)
        return loss

    def __enter__(self) -> "Epochs":
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        """Check the last step, and give the state arrays of its own, so that the other replicas are freed."""
        if error_type is None and not self._schedule.automatic:
            self._check_last_step()
        if self._split.n_parts > 1:
            self._state.table = self._state.table.copy(order="K")
            self._state.counters = self._state.counters.copy()
            self._state.average = self._state.average.copy()

    def _check_last_step(self) -> None:
        """Raise if the last step, which no epoch's loss has seen, diverged."""
        last = self._order[-min(max(self._batch_rows, _BATCH_ROWS), _MAX_CHECKED_ROWS) :]
        loss = loss_sums(self._state, self._rows, last).loss / len(last)
        # Rows that the step threw far to the right side have no loss, but the intercepts show it.
        check_loss(self._schedule, loss + np.abs(self._state.intercepts).max(), max(self._zero_model_loss, 1.0))

    def _max_rate(self, epoch: int) -> float:
        """Return the rate at which this epoch grows the table's denominators by the most that is allowed."""
        if not epoch:
            return 0.0
        counters = self._replicas.counters[0]
        growth = (1 + 1 / epoch) ** _GROWTH - 1
        n_replicas = self._split.n_parts * self._split.n_calls(self._batch_rows)
        denominator = (counters[sgd.L2] + counters[sgd.LARGEST_SCALE]) * n_replicas / self._mass
        return growth * denominator / max(self._schedule.l2, sgd.MIN_L2)

    def _run_round(self, start: int, stop: int, this_round: sgd.Round) -> None:
        """Give each thread a share of order[start:stop], then average their replicas."""
        n_parts = self._split.n_parts if this_round.n_replicas > 1 else 1
        visit = sgd.Visit(start + even_bounds(stop - start, n_parts), self._order, self._rows.y, self._rows.weight)
        family = self._rows.family.compiled
        threads.run(
            sgd.take_steps, n_parts, self._X, family, visit, this_round, self._rule, self._replicas, self._scratch
        )
        if self._split.n_parts == 1:
            return
        if n_parts == 1:
            for copies in self._replicas:
                copies[1:] = copies[0]
        else:
            last_factor = this_round.rate_factor - this_round.factor_decay * (stop - start) / n_parts
            self._n_merges += 1
            gain = min(n_parts * last_factor, (self._n_merges + 2) / 3)
            self._merge(momentum=1 - 1 / max(gain, 1.0))

    def _merge(self, momentum: float) -> None:
        """Set each replica to their mean, moved on by `momentum` if the split has any."""
        tables, counters, averages = self._replicas
        _average(counters)
        _average(averages)
        if self._last_means is None:
            _average(tables)
            return
        last_table, last_counters = self._last_means
        _average(tables, momentum, last_table)
        moves = counters[0] - last_counters
        last_counters[:] = counters[0]
        # With the table, these make up the model. The other counters describe the steps, and keep their mean.
        for entries in (sgd.L1, sgd.L2, slice(sgd.INTERCEPTS, sgd.INTERCEPTS + self._state.n_outputs)):
            counters[:, entries] += momentum * moves[entries]

    def _run_shared_batch(self, start: int, stop: int, factor: float) -> None:
        """Take one step on order[start:stop], in as many calls as keep each short."""
        n_rows = stop - start
        n_calls = self._split.n_calls(n_rows)
        n_replicas = n_calls * self._split.n_parts if n_rows >= self._split.n_parts else 1
        this_round = sgd.Round(self._split.step_rows, float(n_replicas), n_rows / n_replicas, factor, 0.0)
        if n_calls == 1:
            self._run_round(start, stop, this_round)
            return
        # Every call starts from the same point, and their moves are averaged.
        bounds = (start + even_bounds(stop - start, n_calls)).tolist()
        origins = [copies[0].copy() for copies in self._replicas]
        moves = [np.zeros_like(origin) for origin in origins]
        for call in range(n_calls):
            self._run_round(bounds[call], bounds[call + 1], this_round)
            for copies, origin, move in zip(self._replicas, origins, moves, strict=True):
                move += copies[0] - origin
                copies[:] = origin if call + 1 < n_calls else origin + move / n_calls

    def _rescale(self) -> None:
        """Divide the table and the totalled penalties by the L2 total, which changes no coefficient."""
        counters = self._replicas.counters
        tables = self._replicas.tables / counters[0, sgd.L2]  # a new array, so that the old can be restored
        self._replicas = self._replicas._replace(tables=tables)
        counters[:, [sgd.L1, sgd.L2]] /= counters[0, sgd.L2]


def _oriented(table: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Swap between the state's orientation of the table and the kernels'."""
    return table if matrix.is_sparse else table.T


def _average(copies: np.ndarray, momentum: float = 0.0, last_mean: np.ndarray | None = None) -> None:
    """Run `average_copies` on stacked copies of any shape."""
    if copies.size:
        last_mean = np.empty(0, copies.dtype) if last_mean is None else last_mean
        flat = copies.reshape(len(copies), -1)
        threads.run(sgd_sweeps.average_copies, threads.parts(copies.size), flat, momentum, last_mean)


def _copies(array: np.ndarray, count: int) -> np.ndarray:
    """Return `count` copies of `array`, stacked. One copy is the array itself."""
    if count == 1:
        return array[None]
    copies = aligned((count, *array.shape), array.dtype)
    threads.each(lambda copy: np.copyto(copy, array), copies, threads.parts(array.size))
    return copies


def _scratch(state: State, matrix: Matrix, n_parts: int, n_rows: int) -> sgd.Scratch:
    n_outputs = state.n_outputs
    dtype = state.table.dtype
    width = padded(n_rows)
    if matrix.is_sparse:
        row_shape = (1, padded(n_outputs) + 2 * _MARGIN)
    else:
        row_shape = (n_outputs + min(n_rows, tuning.SGD_GATHERED_ROWS), matrix.shape[1])
    return sgd.Scratch(
        blocks=np.zeros((n_parts, 4, n_outputs, width), dtype),  # the fourth is a margin
        labels=np.zeros((n_parts, width + _MARGIN), np.int32),
        weights=np.zeros((n_parts, width + _MARGIN)),
        rows=np.zeros((n_parts, *row_shape), dtype),
    )
