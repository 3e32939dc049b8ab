"""How an epoch of stochastic descent is divided among threads and among kernel calls."""

import math
from typing import NamedTuple

import numpy as np

from ...core import threads
from ...core.matrix import CALL_WORK, Matrix, Sparse
from ...kernels.sgd import LEAST_SHRINK
from .schedule import Schedule

_ROUNDS = 4  # the most times an epoch that threads average their states, unless calls would be too long
_LOCAL_STEPS = 32  # each thread needs this many steps an epoch, or averaging wastes them
_BLOCK_ENTRIES = 1_000_000  # bounds a thread's scores, however large the batch


class Split(NamedTuple):
    n_parts: int
    shares_batches: bool  # each batch is divided; otherwise each thread takes whole batches
    step_rows: int  # the most rows in one thread's step
    stride: int  # rows between two averagings of the threads' states

    def n_calls(self, n_rows: int) -> int:
        """Return the number of kernel calls in a divided batch of `n_rows`."""
        return -(-n_rows // (self.step_rows * self.n_parts))


def is_few(matrix: Matrix, margin: int = 1) -> bool:
    """Return whether these sparse rows are too few to pay for a sweep of all features."""
    return isinstance(matrix, Sparse) and margin * matrix.n_entries < matrix.shape[1]


def row_work(matrix: Matrix, n_outputs: int) -> float:
    return matrix.work(n_outputs) / matrix.shape[0] + 50


def split_epoch(matrix: Matrix, table: np.ndarray, n_rows: int, size: int, schedule: Schedule) -> Split:
    """Divide `n_rows` rows of `matrix`, in batches of `size`."""
    n_outputs, sweep = table.shape[1] - 1, 4 * table.size
    cost = row_work(matrix, n_outputs)
    work, batch_work = cost * n_rows, cost * size
    longest = max(2, int(min(CALL_WORK / cost, max(_BLOCK_ENTRIES // n_outputs, len(table)))))
    # Averaging sweeps every copy, which must stay small beside the work between two sweeps and beside X.
    most = 1 if is_few(matrix) else 3 + matrix.n_bytes // (4 * table.nbytes)
    n_parts = n_rounds = 1
    if schedule.automatic and size <= longest:
        n_parts = min(threads.parts(work / 2), 1 + int(work // (2 * sweep)), most)
        n_parts = max(min(n_parts, n_rows // (size * _LOCAL_STEPS)), 1)
    if n_parts > 1:
        n_rounds = int(min(max(work / (16 * sweep * n_parts), 1), _ROUNDS))
    else:
        sharing = min(threads.parts(batch_work / 2), 1 + int(batch_work // (4 * sweep)), most, size)
        if sharing > 1 or size > longest:
            # A last batch with fewer rows than threads goes whole to the first.
            return Split(sharing, True, max(min(-(-size // sharing), longest), sharing), size)
    n_steps = min(-(-n_rows // (size * n_parts * n_rounds)), 1 + int(CALL_WORK // batch_work))
    if not schedule.automatic:
        eta, offset, power = schedule.rate()
        decay = -math.log(max(1 - eta / offset**power * schedule.l2, LEAST_SHRINK))
        if decay * n_steps > 200:  # the totalled penalty must not overflow within a call
            n_steps = int(200 / decay)
    return Split(n_parts, False, size, n_steps * size * n_parts)
