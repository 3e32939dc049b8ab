"""How stochastic descent divides its work among threads and among kernel calls.

Each thread steps on its own replica of the state, and the replicas are then averaged. If each takes one step on a
share of one batch, that is exactly the batch's step. The automatic rate also lets them take many (local SGD).
"""

import math
from typing import NamedTuple

import numpy as np

from ...core import threads, tuning
from ...core.matrix import Matrix
from ...kernels.sgd import MIN_SHRINKAGE
from .schedule import Schedule

_MAX_LOG_GROWTH = 200  # of the totalled L2 penalty within a call, so that it cannot overflow


class Split(NamedTuple):
    n_parts: int
    shares_batches: bool  # each batch is divided; otherwise each thread takes whole batches
    step_rows: int  # the most rows in one thread's step
    round_rows: int  # rows between two averagings of the replicas
    has_momentum: bool = False  # in those averagings; see epochs.py

    def n_calls(self, n_rows: int) -> int:
        """Return the number of kernel calls in a divided batch of `n_rows`."""
        return -(-n_rows // (self.step_rows * self.n_parts))


def has_few_entries(matrix: Matrix, margin: int = 1) -> bool:
    """Return whether these are sparse rows with too few entries to pay for a sweep of all features."""
    return matrix.is_sparse and margin * matrix.n_entries < matrix.shape[1]


def row_work(matrix: Matrix, n_outputs: int) -> float:
    return matrix.work(n_outputs) / matrix.shape[0] + tuning.SGD_ROW_OVERHEAD


def averaging_interval(matrix: Matrix, batch_rows: int) -> float:
    """Return the steps between sweeps of the table into the average, such that sweeps cost no more than steps."""
    batch_entries = batch_rows * matrix.n_entries / matrix.shape[0]
    swept_per_step = tuning.SGD_SWEPT_FEATURES_PER_ENTRY * batch_entries + tuning.SGD_SWEPT_FEATURES_PER_STEP
    return float(matrix.shape[1] // swept_per_step + 1)


def outlier_capacity(matrix: Matrix, n_outputs: int, work: float) -> int:
    """Return how many outlying rows can be fitted exactly, with `work` for each Newton step.

    A Newton step on m of them, with p features and K outputs, costs m * min(m, p)^2 * K^3.
    """
    budget = work / n_outputs**3
    by_work = max(budget ** (1 / 3), budget / matrix.shape[1] ** 2)
    row_entries = matrix.n_entries / matrix.shape[0] + 1
    by_memory = max(
        math.sqrt(tuning.SGD_OUTLIER_ENTRIES / row_entries), tuning.SGD_OUTLIER_ENTRIES / matrix.shape[1] / n_outputs**2
    )
    return max(1, int(min(by_work, by_memory)))


def split_epoch(matrix: Matrix, table: np.ndarray, n_rows: int, batch_rows: int, schedule: Schedule) -> Split:
    """Divide an epoch over `n_rows` rows of `matrix`."""
    n_outputs = table.shape[1] - 1
    cost = row_work(matrix, n_outputs)
    work = cost * n_rows
    batch_work = cost * batch_rows
    merge_work = tuning.SGD_MERGE_WORK * table.size
    block_rows = max(tuning.SGD_BLOCK_ENTRIES // n_outputs, len(table))
    max_step_rows = max(2, int(min(tuning.SGD_CALL_WORK / cost, block_rows)))
    max_parts = 1
    if not has_few_entries(matrix):
        max_parts = tuning.FREE_PARTS + matrix.n_bytes // (tuning.SUMS_BYTES_RATIO * table.nbytes)

    n_parts = n_rounds = 1
    repaid_rounds = work / (tuning.SGD_ROUND_WORK_PER_MERGE * merge_work + tuning.SGD_ROUND_WORK)  # times the parts
    if schedule.automatic and batch_rows <= max_step_rows:
        n_repaid = 1 + int(work // (tuning.SGD_LOCAL_WORK_PER_MERGE * merge_work))
        # Momentum needs a round in each epoch for each replica, and without it only a few keep up with one.
        n_keeping_up = max(math.isqrt(int(repaid_rounds)), tuning.SGD_PLAIN_REPLICAS)
        n_parts = min(threads.parts(work / 2), n_repaid, n_keeping_up, max_parts)
        n_parts = max(min(n_parts, n_rows // (batch_rows * tuning.SGD_MIN_LOCAL_STEPS)), 1)
    if n_parts > 1:
        n_rounds = int(min(max(repaid_rounds / n_parts, 1), max(n_parts, tuning.SGD_ROUNDS)))
    else:
        n_repaid = 1 + int(batch_work // (tuning.SGD_SHARED_WORK_PER_MERGE * merge_work))
        n_sharing = min(threads.parts(batch_work / 2), n_repaid, max_parts, batch_rows)
        if n_sharing > 1 or batch_rows > max_step_rows:
            # A last batch with fewer rows than threads goes whole to the first.
            step_rows = max(min(-(-batch_rows // n_sharing), max_step_rows), n_sharing)
            return Split(n_sharing, True, step_rows, batch_rows)

    n_steps = min(-(-n_rows // (batch_rows * n_parts * n_rounds)), 1 + int(tuning.SGD_CALL_WORK // batch_work))
    if not schedule.automatic:
        eta, offset, power = schedule.user_rate()
        log_growth = -math.log(max(1 - eta / offset**power * schedule.l2, MIN_SHRINKAGE))
        if log_growth * n_steps > _MAX_LOG_GROWTH:
            n_steps = int(_MAX_LOG_GROWTH / log_growth)
    return Split(n_parts, False, batch_rows, n_steps * batch_rows * n_parts, has_momentum=2 < n_parts <= n_rounds)
