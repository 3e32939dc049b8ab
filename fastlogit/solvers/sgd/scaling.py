"""The centres and scales of the columns, which make the automatic rate blind to offsets and units.

Feature j's steps are divided by its scale, sqrt(sum_i weight_i * (x_ij - centre_j)^4). Like AdaGrad's denominator
(Duchi et al. 2011) it gives rare features longer steps. The fourth power gives it the units of x^2, and keeps one
large value from throwing its coefficient far. Both are updated call by call, which is why they differ from the
column statistics of the Newton solvers.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core import costs, threads
from ...core.matrix import NO_VALUES, Dense, Matrix, padded
from ...core.pass_plan import max_summing_parts
from ...kernels import passes, sgd, sgd_sweeps, sgd_tables
from .rows import Rows, centred_sparse, kernel_view, read_block
from .schedule import DivergedError
from .split import has_few_entries
from .state import State

_CENTRE_ROWS = 256  # about this many rows of a call estimate its mean
_FLOAT32_RANGE = 1e18  # its square is below float32's 3e38


class Moments(NamedTuple):
    """What some rows would add to the state's centre and scales."""

    centre: np.ndarray  # the state's next centre
    matrix: Matrix  # the rows, less that centre if they are sparse
    quartics: np.ndarray | None  # the columns' sums of fourth powers; None if the rows have few entries
    bound: float  # at least the largest such sum; not finite if a value is not


def measure(state: State, rows: Rows, fit_intercept: bool) -> Moments:
    """Return the moments of `rows`, and change nothing."""
    centre = _next_centre(state, rows) if fit_intercept else state.centre
    matrix = centred_sparse(rows.matrix, state.centred_columns, centre)
    if has_few_entries(matrix):
        values = matrix.storage()[0]
        largest = np.maximum(float(values.max(initial=0)), -float(values.min(initial=0)))
        return Moments(centre, matrix, None, largest**4 * len(values) * rows.weight.max(initial=1))
    quartics = _quartics(matrix, centre, rows.weight)
    return Moments(centre, matrix, quartics, quartics.max())


def add_moments(state: State, rows: Rows, moments: Moments) -> None:
    """Move the state's centre and grow its scales, in a way that changes no score."""
    if not math.isfinite(moments.bound):
        raise DivergedError
    counters = state.counters
    state.mass += rows.mass
    if len(moments.centre):
        state.move_centre(moments.centre, state.centred_columns)
    if max(math.sqrt(moments.bound), counters[sgd.LARGEST_SCALE], counters[sgd.L2]) > _FLOAT32_RANGE:
        state.table = state.table.astype(np.float64, copy=False)
    if moments.quartics is None:
        view = kernel_view(moments.matrix, NO_VALUES)
        largest = sgd_sweeps.grow_scales_by_entry(view, rows.weight, counters[sgd.L1], counters[sgd.L2], state.table)
    else:
        largest = sgd_sweeps.grow_scales(moments.quartics, counters[sgd.L1], counters[sgd.L2], state.table)
    counters[sgd.LARGEST_SCALE] = max(counters[sgd.LARGEST_SCALE], largest)


def _next_centre(state: State, rows: Rows) -> np.ndarray:
    """Return the running mean of the centred columns, with a sample of `rows` standing for them all."""
    matrix = rows.matrix
    if not (isinstance(matrix, Dense) or len(state.centred_columns)):
        return NO_VALUES
    stride = len(rows.y) // _CENTRE_ROWS | 1
    if isinstance(matrix, Dense):
        sample = matrix.read(np.s_[::stride])
    else:
        sample = read_block(matrix, np.arange(0, len(rows.y), stride), state.centred_columns)
    weight = rows.weight[::stride] if len(rows.weight) else np.ones(len(sample))
    # Differences from a row keep a constant column exactly zero.
    old = state.centre if len(state.centre) else sample[weight.argmax()].astype(np.float64)
    shift = weight @ (sample - old) / (weight.sum() or 1.0)
    return old + shift * (rows.mass / (state.mass + rows.mass))


def _quartics(matrix: Matrix, centre: np.ndarray, weight: np.ndarray) -> np.ndarray:
    n_features = matrix.shape[1]
    work = matrix.work(1)
    n_parts = min(threads.parts(work), max_summing_parts(work, n_features + 1, matrix.n_bytes))
    n_pieces = n_parts * costs.n_calls(work, n_parts)
    bounds = matrix.split(n_pieces)
    sums = np.empty((n_parts, padded(n_features + 16)))  # the margin keeps threads off each other's cache lines
    for piece in range(0, n_pieces, n_parts):
        threads.run(sgd_tables.quartic_pass, n_parts, bounds[piece:], kernel_view(matrix, centre), weight, sums)
    if n_parts > 1:
        threads.run(passes.add_parts, threads.parts(2 * sums.size), sums)
    return sums[0, :n_features]
