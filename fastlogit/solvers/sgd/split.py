"""How stochastic descent divides its work among threads and among kernel calls.

Each thread steps on its own replica of the state, and the replicas are then averaged. If each takes one step on a
share of one batch, that is exactly the batch's step. The automatic rate also lets them take many (local SGD).
"""

import math
from typing import NamedTuple

import numpy as np

from ...core import threads
from ...core.matrix import CALL_WORK, Matrix, Sparse
from ...kernels.sgd import MIN_SHRINKAGE
from .schedule import Schedule

# ---- Costs and thresholds, set with bench/sgd.py. Work is in the units of Matrix.work. ----
SGD_ROW_OVERHEAD = 50  # work to fetch a shuffled row and its label
SGD_MERGE_WORK = 4  # work to average one entry of a replica
SGD_LOCAL_WORK_PER_MERGE = 2  # a thread that takes whole batches must work this many times its merge
SGD_SHARED_WORK_PER_MERGE = 4  # likewise one that shares each batch
SGD_ROUND_WORK_PER_MERGE = 16  # likewise in each round, if an epoch is to have several
SGD_MAX_ROUNDS = 4  # the most merges in an epoch, unless calls would be too long
SGD_MIN_LOCAL_STEPS = 32  # each thread needs this many steps an epoch, or averaging wastes them
SGD_FREE_REPLICAS = 3  # allowed whatever their size
SGD_DATA_BYTES_PER_REPLICA_BYTE = 4  # further replicas stay this small beside X
SGD_BLOCK_ENTRIES = 1_000_000  # bounds a thread's scores, however large the batch
SGD_GATHERED_ROWS = 64  # dense rows copied together into a block that stays in cache
SGD_COPIED_ENTRIES = 65_536  # one thread's piece when a matrix is copied to row order
SGD_COPY_SPEEDUP = 8  # a plain copy of the table over an indexed one, entry for entry
SGD_SCALING_WORK_PER_FEATURE = 16  # work that repays one more thread's sums of fourth powers
SGD_SCALING_CALL_WORK = 4 * CALL_WORK
SGD_LOSS_CALL_WORK = 2 * CALL_WORK
SGD_SWEPT_FEATURES_PER_ENTRY = 4  # averaging sweeps this many features in the time that a step takes per entry
SGD_SWEPT_FEATURES_PER_STEP = 256  # and this many in a step's fixed time
SGD_ROWS_PER_SHUFFLED_RUN = 16_000  # with more rows than this, neighbours are shuffled together in short runs
SGD_MAX_SHUFFLED_RUN = 4
SGD_FIT_OUTLIER_WORK = 2e8  # multiply-adds in one Newton step on the outliers
SGD_STREAM_OUTLIER_WORK = 1e7
SGD_OUTLIER_ENTRIES = 4_000_000  # of the dense block that holds them
# ---- End of the costs and thresholds. ----

_MAX_LOG_GROWTH = 200  # of the totalled L2 penalty within a call, so that it cannot overflow


class Split(NamedTuple):
    n_parts: int
    shares_batches: bool  # each batch is divided; otherwise each thread takes whole batches
    step_rows: int  # the most rows in one thread's step
    round_rows: int  # rows between two averagings of the replicas

    def n_calls(self, n_rows: int) -> int:
        """Return the number of kernel calls in a divided batch of `n_rows`."""
        return -(-n_rows // (self.step_rows * self.n_parts))


def has_few_entries(matrix: Matrix, margin: int = 1) -> bool:
    """Return whether these are sparse rows with too few entries to pay for a sweep of all features."""
    return isinstance(matrix, Sparse) and margin * matrix.n_entries < matrix.shape[1]


def row_work(matrix: Matrix, n_outputs: int) -> float:
    return matrix.work(n_outputs) / matrix.shape[0] + SGD_ROW_OVERHEAD


def even_bounds(start: int, stop: int, count: int) -> np.ndarray:
    """Return the bounds of `count` equal shares of range(start, stop)."""
    return np.array([start + (stop - start) * part // count for part in range(count + 1)])


def averaging_interval(matrix: Matrix, batch_rows: int) -> float:
    """Return the steps between sweeps of the table into the average, such that sweeps cost no more than steps."""
    batch_entries = batch_rows * matrix.n_entries / matrix.shape[0]
    return float(matrix.shape[1] // (SGD_SWEPT_FEATURES_PER_ENTRY * batch_entries + SGD_SWEPT_FEATURES_PER_STEP) + 1)


def outlier_capacity(matrix: Matrix, n_outputs: int, work: float) -> int:
    """Return how many outlying rows can be fitted exactly, with `work` for each Newton step.

    A Newton step on m of them, with p features and K outputs, costs m * min(m, p)^2 * K^3.
    """
    budget = work / n_outputs**3
    by_work = max(budget ** (1 / 3), budget / matrix.shape[1] ** 2)
    row_entries = matrix.n_entries / matrix.shape[0] + 1
    by_memory = max(math.sqrt(SGD_OUTLIER_ENTRIES / row_entries), SGD_OUTLIER_ENTRIES / matrix.shape[1] / n_outputs**2)
    return max(1, int(min(by_work, by_memory)))


def split_epoch(matrix: Matrix, table: np.ndarray, n_rows: int, batch_rows: int, schedule: Schedule) -> Split:
    """Divide an epoch over `n_rows` rows of `matrix`."""
    n_outputs = table.shape[1] - 1
    cost = row_work(matrix, n_outputs)
    work = cost * n_rows
    batch_work = cost * batch_rows
    merge_work = SGD_MERGE_WORK * table.size
    max_step_rows = max(2, int(min(CALL_WORK / cost, max(SGD_BLOCK_ENTRIES // n_outputs, len(table)))))
    max_parts = 1
    if not has_few_entries(matrix):
        max_parts = SGD_FREE_REPLICAS + matrix.n_bytes // (SGD_DATA_BYTES_PER_REPLICA_BYTE * table.nbytes)

    n_parts = n_rounds = 1
    if schedule.automatic and batch_rows <= max_step_rows:
        n_parts = min(threads.parts(work / 2), 1 + int(work // (SGD_LOCAL_WORK_PER_MERGE * merge_work)), max_parts)
        n_parts = max(min(n_parts, n_rows // (batch_rows * SGD_MIN_LOCAL_STEPS)), 1)
    if n_parts > 1:
        n_rounds = int(min(max(work / (SGD_ROUND_WORK_PER_MERGE * merge_work * n_parts), 1), SGD_MAX_ROUNDS))
    else:
        n_repaid = 1 + int(batch_work // (SGD_SHARED_WORK_PER_MERGE * merge_work))
        n_sharing = min(threads.parts(batch_work / 2), n_repaid, max_parts, batch_rows)
        if n_sharing > 1 or batch_rows > max_step_rows:
            # A last batch with fewer rows than threads goes whole to the first.
            step_rows = max(min(-(-batch_rows // n_sharing), max_step_rows), n_sharing)
            return Split(n_sharing, True, step_rows, batch_rows)

    n_steps = min(-(-n_rows // (batch_rows * n_parts * n_rounds)), 1 + int(CALL_WORK // batch_work))
    if not schedule.automatic:
        eta, offset, power = schedule.user_rate()
        log_growth = -math.log(max(1 - eta / offset**power * schedule.l2, MIN_SHRINKAGE))
        if log_growth * n_steps > _MAX_LOG_GROWTH:
            n_steps = int(_MAX_LOG_GROWTH / log_growth)
    return Split(n_parts, False, batch_rows, n_steps * batch_rows * n_parts)
