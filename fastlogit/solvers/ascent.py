"""The state and the epochs of stochastic dual coordinate ascent, for one softmax or a batch of binary models.

Under a ridge penalty alpha, row i has a dual variable, its slope s_i = q_i - onehot(y_i), and the coefficients are

    w = -sum_i weight_i * s_i * x_i / alpha.

Under an elastic net, that sum is what the table holds, and w is its soft threshold at l1 / alpha (Prox-SDCA).

An epoch visits the rows in random order, and moves each slope toward the one that the row's score implies (SDCA:
Shalev-Shwartz and Zhang 2013). Each thread works on its own copy of w, with its updates scaled by sigma' so that their
sum cannot overshoot (CoCoA+: Ma et al. 2015). anchoring.py deals with common columns, and kernels/dual_state.py with
the intercepts.
"""

import math
from typing import Any

import numpy as np

from ..core import costs, threads, tuning
from ..core.coded import Coded
from ..core.column_stats import make_frame, spread_positions
from ..core.matrix import Matrix, Sparse, padded
from ..core.pass_plan import aligned
from ..kernels import dual
from ..kernels.column_anchors import EXTRA_SQUARES, N_SUMS, PULLS, SHORTENED_PULLS
from ..kernels.dual_state import Setting, first_state, move_intercepts, read_features, unit_penalties
from ..kernels.dual_steps import GAP, LOSS, NORMS
from ..kernels.layouts import CACHED_BYTES, ColumnMajor
from ..kernels.passes import Frame
from ..kernels.random import shuffle
from ..kernels.simd import MAX_LANES
from ..kernels.single_rows import Thresholded
from .anchoring import ColumnAnchors
from .duplicates import Duplicates
from .problem import Models

_COSINE_PAIRS = 200  # of rows, from which their overlap is judged
_TYPICAL_ROWS = 500  # that are sampled
_HUGE = 3.0  # times the ninth decile
_SETTLED_GAP = 0.01  # relative; from here on the penalty hardly changes, and is not measured again

_NO_THRESHOLDS = np.empty(0, np.float32)

_STRIP_ROWS = (4, 16)  # at least and at most. Their inner products should cost little beside their scores.
_OUTPUTS_PER_STRIP_ROW = 2


class SparseRows:
    """Sparse or coded rows as the epochs read them. Only sparse ones may have `thresholds`, for an L1 penalty."""

    shortest_run = 1  # of neighbouring rows that are visited together

    def __init__(self, matrix: Sparse | Coded, thresholds: np.ndarray | None = None) -> None:
        self.layout: Any = matrix.layout
        if thresholds is not None:
            self.layout = Thresholded._make((*matrix.layout, thresholds, int(np.ptp(thresholds) > 0)))
        self.thresholds = thresholds
        self._matrix = matrix
        self._n_features = matrix.shape[1]
        self.norms = matrix.squared_norms

    def takes_strips(self, width: int) -> bool:
        return width == 1 and self._matrix.n_entries <= tuning.DUAL_STRIP_MAX_LENGTH * len(self.norms)

    def kernel(self, width: int) -> Any:
        return dual.strip_round if self.takes_strips(width) else dual.sparse_round

    def strip_height(self, width: int) -> int:
        return NORMS + 1 if self.takes_strips(width) else 1

    def table_shape(self, width: int) -> tuple[int, int]:
        """Return the shape of the kernel's coefficients and intercepts, for `width` outputs."""
        return self._n_features + 1, width

    def argument(self, n_parts: int, width: int) -> Any:
        if not self.takes_strips(width):
            return self.norms
        scratch = np.zeros((self._n_features, 1), np.float32)
        layout = self._matrix.layout
        cosine, height = dual.sample_cosines(layout, self.norms, _COSINE_PAIRS, tuning.DUAL_STRIP_SPREAD, scratch)
        rows = np.zeros((n_parts, 2 * MAX_LANES), np.int64)  # the margin keeps each thread's cache lines to itself
        return dual.Overlap(self.norms, height, cosine, self._matrix.n_bytes > CACHED_BYTES, rows)

    def unit_penalties(self, table: np.ndarray) -> np.ndarray:
        """Return each output's penalty over alpha."""
        out = np.empty(table.shape[1], np.float32)
        unit_penalties(table[:-1], _NO_THRESHOLDS if self.thresholds is None else self.thresholds, out)
        return out

    def coef(self, table: np.ndarray) -> np.ndarray:
        """Return the coefficients in the solvers' form."""
        coef = table.astype(np.float64)
        if self.thresholds is not None:
            read_features(table[:-1], self.thresholds, coef[:-1])
        return coef


class DenseRows:
    """The same for dense rows. They are centred, which shortens them and takes the intercept out of their way."""

    thresholds = None

    def __init__(self, matrix: Matrix, sample: np.ndarray, has_intercept: bool) -> None:
        self.layout = matrix.layout
        self._n_features = matrix.shape[1]
        dtype = np.float64 if matrix.dtype.itemsize == 8 else np.float32
        self._centre = (sample.mean(axis=0) * has_intercept).astype(dtype)
        centre, scale = make_frame(self._centre, np.ones(self._n_features))
        self._frame = Frame(centre.astype(dtype), scale.astype(dtype))
        centred = sample - self._centre
        self.norms = np.einsum("ij,ij->i", centred, centred)  # of the sample only
        self.is_by_column = isinstance(matrix.layout, ColumnMajor)
        self.shortest_run = MAX_LANES if self.is_by_column else 1  # rows that share cache lines

    def kernel(self, width: int) -> Any:
        return dual.single_round if width == 1 and not self.is_by_column else dual.dense_round

    def strip_height(self, width: int) -> int:
        fewest, most = _STRIP_ROWS
        return min(max(width // _OUTPUTS_PER_STRIP_ROW // fewest, 1) * fewest, most)

    def table_shape(self, width: int) -> tuple[int, int]:
        return width + 1, padded(max(self._n_features, width))

    def argument(self, n_parts: int, width: int) -> Any:
        height = self.strip_height(width)
        values = aligned((n_parts, height, padded(self._n_features)), np.float32, fill=True)
        return dual.Strips(self._frame, values, aligned((n_parts, height + MAX_LANES, height), np.float32))

    def unit_penalties(self, table: np.ndarray) -> np.ndarray:
        features = table[:-1, : self._n_features]
        return np.vecdot(features, features) / 2

    def coef(self, table: np.ndarray) -> np.ndarray:
        coef = np.vstack([table[:-1, : self._n_features].T, table[-1, : len(table) - 1]], dtype=np.float64)
        coef[-1] -= self._centre @ coef[:-1]
        return np.ascontiguousarray(coef)


def typical(values: np.ndarray) -> float:
    """Return the mean of the rows' squared norms, or of the like, without the excess of a few huge ones."""
    sample = values[spread_positions(len(values), _TYPICAL_ROWS)]
    decile = len(sample) * 9 // 10
    limit = _HUGE * np.partition(sample, decile)[decile]
    return float(np.minimum(sample, limit or np.inf).mean())


def _column_anchors(models: Models, alphas: np.ndarray, thresholds: np.ndarray | None) -> ColumnAnchors | None:
    """Return the proximal terms for sparse rows whose condition number is large, if they shorten the rows enough."""
    matrix = models.matrix
    if not isinstance(matrix, Sparse):
        return None
    weight = models.batch.weight.mean(axis=0) if models.batch.weight.size else 1.0
    alpha = float(alphas.min())
    if typical(weight * matrix.squared_norms) < tuning.DUAL_ANCHORED_CONDITION * alpha:
        return None
    anchors = ColumnAnchors(matrix, weight, alpha, thresholds, len(alphas) * models.problem.shape[1])
    return anchors if anchors.shortening > tuning.DUAL_LEAST_SHORTENING else None


def _n_parts(matrix: Matrix, width: int, condition: float) -> int:
    """Return how many threads share an epoch over `width` outputs."""
    work = matrix.work(width)
    share = 1.0
    if matrix.is_sparse or width == 1:
        # Damping by the number of threads adds no epochs if the rows hardly move their own scores.
        is_undamped = not matrix.is_sparse and condition < tuning.DUAL_REVISIT_CONDITION
        share = tuning.DUAL_PART_WORK_SHARES[is_undamped]
    by_merges = 1 + int(work // (tuning.SUMS_WORK_RATIO * (matrix.shape[1] + 1) * width))
    return min(threads.parts(share * work), tuning.DUAL_MAX_PARTS, by_merges)


class Ascent:
    """The dual variables and the coefficients, in float32. `class_weights` has a row for each model."""

    def __init__(self, models: Models, rows: SparseRows | DenseRows, class_weights: np.ndarray, seed: int) -> None:
        problem = models.problem
        matrix = models.matrix
        n_rows = matrix.shape[0]
        self._n_models = len(models.strengths)
        self._width = width = self._n_models * problem.shape[1]
        size = problem.shape[0] * width
        work = matrix.work(width)
        self._takes_strips = isinstance(rows, SparseRows) and rows.takes_strips(width)
        self._alphas = problem.penalty.convexity * models.strengths
        n_parts = _n_parts(matrix, width, self._condition_of(rows))
        # sigma' = the number of threads is always safe. With frequent merges a smaller one converges sooner.
        merges_often = n_parts > 1 and work > tuning.DUAL_FREQUENT_MERGE_WORK * size
        self._sigma_prime = tuning.DUAL_SIGMA_PER_THREAD * n_parts if merges_often else float(n_parts)
        self._n_rounds = max(tuning.DUAL_MERGES if merges_often else 1, costs.n_calls(work, n_parts))
        self._columns = _column_anchors(models, self._alphas, rows.thresholds)
        self._thresholds = rows.thresholds  # of the original columns
        self._factors = np.ones(0 if rows.thresholds is None else matrix.shape[1], np.float32)  # that shorten them
        if self._columns:
            rows = self._shortened(self._columns)
        penalty = problem.penalty
        self._setting = Setting(
            self._alphas, class_weights, typical(rows.norms), matrix.is_sparse, penalty.has_l1, penalty.fit_intercept
        )
        self._state = first_state(self._setting, models.batch, self._sigma_prime)
        self._intercept_anchors = np.zeros((self._n_models, problem.shape[1]), np.float32)
        if penalty.fit_intercept:
            self._intercept_anchors[:] = [problem.family.null_intercepts(weights) for weights in class_weights]
        self.n_visits = 0
        self.condition = self._condition_of(rows)  # with the columns shortened
        # A row that hardly moves its own score has nothing to gain from a second visit.
        self._revisits = self.condition > tuning.DUAL_REVISIT_CONDITION
        self._duplicates = Duplicates(matrix) if self.condition > tuning.DUAL_DUPLICATES_CONDITION else None
        self._penalties: Any = 0.0  # of each model's coefficients, over its alpha
        self._is_settled = False
        self._rows_gaps = np.full(self._n_models, np.inf)  # of the last epoch
        self._rows = rows
        self._argument = rows.argument(n_parts, width)
        self._seed = seed
        self._order = np.arange(n_rows, dtype=np.int32 if n_rows < 2**31 else np.int64)
        self._hard = np.empty(int(n_rows / tuning.DUAL_HARD_ROW) + 2, self._order.dtype)  # no more rows can be hard
        self._copies = aligned((n_parts, *rows.table_shape(width)), np.float32, fill=True)
        stride = padded(width) + 2 * MAX_LANES  # the margin keeps each thread's cache lines to itself
        self._threads = dual.Threads(
            self._copies,
            aligned((n_parts, rows.strip_height(width), stride), np.float32, fill=True),
            aligned((n_parts, 3, stride), np.float32, fill=True),
        )
        # With sigma' = the number of threads, a merge is the copies' mean, and needs no record of where they started.
        self._table = aligned(self._copies.shape[1:], np.float32, fill=True) if merges_often else self._copies[0]
        self._table[-1, :width] = self._intercept_anchors.ravel()

    def _condition_of(self, rows: SparseRows | DenseRows) -> float:
        """Return SDCA's condition number, for the mean row under the weakest penalty."""
        return float(rows.norms.mean() / self._alphas.min())

    @property
    def slopes(self) -> np.ndarray:
        """The dual point, shaped (models * outputs, n_rows)."""
        return self._state.slopes.T

    def coef(self, dtype: Any) -> np.ndarray:
        """Return the models' coefficients side by side, in float64, but rounded to `dtype`."""
        coef = self._rows.coef(self._table)
        coef[-1] = coef[-1].astype(dtype)  # the rest come from float32
        if anchors := self._columns:
            coef[anchors.columns] = anchors.coef(coef[anchors.columns]).astype(dtype)
        return coef

    def _round(self, order: np.ndarray) -> None:
        """Give each thread an equal share of the rows `order`, then merge their updates."""
        self.n_visits += len(order)
        kernel = self._rows.kernel(self._width)
        threads.run(kernel, len(self._copies), order, self._rows.layout, self._argument, self._state, self._threads)
        self._merge(self._sigma_prime)

    def _merge(self, sigma_prime: float) -> None:
        if len(self._copies) > 1:
            n_mergers = threads.parts(tuning.SUMS_WORK_RATIO * self._copies.size)
            threads.run(dual.merge, n_mergers, sigma_prime, self._table, self._copies)

    def _revisit(self) -> None:
        """If a few rows hold most of the gap, as near-duplicates with other labels do, update them again.

        Such rows must see each other's steps, so one thread takes them all, one at a time, on the merged table.
        """
        state = self._state._replace(rates=self._state.rates / np.float32(self._sigma_prime))
        alone = self._threads._replace(coefs=self._table[None])
        rows = self._argument._replace(height=1) if self._takes_strips else self._argument
        kernel = self._rows.kernel(self._width)
        allowance = tuning.DUAL_REVISIT_SHARE * len(state.gaps) / len(self._copies)
        n_visits = 0
        n_repeats = tuning.DUAL_REVISITS
        while n_visits < allowance:
            n_hard, held = dual.choose_hard(state.gaps, tuning.DUAL_HARD_ROW, self._hard)
            if not (n_hard and held >= tuning.DUAL_HARD_SHARE):
                break
            hard = self._hard[:n_hard]
            if self._duplicates and not n_visits:
                self._duplicates.level(hard, state)
            shuffle(self._seed, 1, hard)
            n_repeats = min(n_repeats, math.ceil((allowance - n_visits) / n_hard))
            threads.run(kernel, 1, np.tile(hard, n_repeats), self._rows.layout, rows, state, alone)
            n_visits += n_repeats * n_hard
            n_repeats *= 2
        self.n_visits += n_visits
        if n_visits:
            self._merge(math.inf)  # which gives the threads' copies no weight

    def epoch(self) -> tuple[np.ndarray, np.ndarray]:
        """Update every row once. Return the models' gaps and objectives, with each row as it was met."""
        self._move_anchors()
        # Neighbouring rows come from memory together, and plenty of runs mix as well as single rows.
        # Threads that kept their own rows from epoch to epoch would converge far more slowly.
        self._seed += 1
        run_length = min(1 + len(self._order) // tuning.DUAL_ROWS_PER_RUN_STEP, tuning.DUAL_LONGEST_RUN)
        shuffle(self._seed, max(run_length, self._rows.shortest_run), self._order)
        tallies = self._threads.tallies
        tallies[:] = 0
        for order in np.array_split(self._order, self._n_rounds):
            self._round(order)
        totals = tallies[:, :, : self._n_models].sum(axis=0, dtype=np.float64)
        # A revisit costs several times what a row in a strip does, so strips go without while they converge quickly.
        is_quick = self._takes_strips and totals[GAP, 0] < tuning.DUAL_QUICK_RATE * self._rows_gaps[0]
        if self._revisits and not is_quick:
            self._revisit()
        self._rows_gaps = totals[GAP]
        anchored = np.zeros((N_SUMS, self._n_models))
        if self._columns:
            anchored = self._by_model(self._columns.sums(self._table))
        if not self._is_settled:
            self._penalties = self._by_model(self._rows.unit_penalties(self._table)) + anchored[EXTRA_SQUARES] / 2
        values = totals[LOSS] + self._alphas * self._penalties
        self._is_settled = bool((totals[GAP] < _SETTLED_GAP * values).all())
        self._state.urgencies[: self._n_models] = values.min() / values
        if not self._columns:
            return totals[GAP], values
        anchors_gaps = self._alphas / 2 * anchored[SHORTENED_PULLS]
        self._columns.observe(float((totals[GAP] / values).sum()), float((anchors_gaps / values).sum()))
        return totals[GAP] + self._alphas / 2 * anchored[PULLS], values

    def _by_model(self, by_output: np.ndarray) -> np.ndarray:
        """Add up the last axis, which has the outputs, into one that has the models."""
        return by_output.reshape(*by_output.shape[:-1], self._n_models, -1).sum(axis=-1)

    def _shortened(self, anchors: ColumnAnchors) -> SparseRows:
        matrix, self._factors = anchors.shortened()
        return SparseRows(matrix, None if self._thresholds is None else self._thresholds * self._factors)

    def _move_anchors(self) -> None:
        """Move all the anchors to where the last epoch has left the coefficients."""
        squares = self._state.constant_squares
        move_intercepts(self._setting, self._rows_gaps, squares, self._intercept_anchors, self._table[-1])
        self._copies[:, -1] = self._table[-1]
        if self._columns and self._columns.advance(self._table, self._copies):
            self._rows = self._shortened(self._columns)
            self._argument = self._rows.argument(len(self._copies), self._width)
            self.n_visits += len(self._order) // 2
