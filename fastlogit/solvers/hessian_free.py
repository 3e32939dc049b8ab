"""The penalised Hessian known only through its products, and conjugate gradients on it.

Columns are centred at their curvature-weighted means, which decouples the intercepts. The preconditioner is the
Hessian's diagonal, mixed with the penalty as in Hsia, Chiang and Lin (2018). The safe methods add an exact block for
the columns that are likely to be correlated: the most common ones of sparse data, such as frequent words or a few
numeric columns, and all of narrow dense data. The fast methods use that block to estimate their gap, and as a
preconditioner where sparse rows make it cheap. With no such block, the classes of a dense softmax share one for all the
columns. Each categorical column adds a term of rank one, for the shift of all its levels together.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs

from ..backends.base import Curvature, GramRequest
from ..core import costs, tuning
from ..core.families import Binary
from ..kernels.floats import TINY
from . import hessian
from .linalg import Cholesky
from .problem import Problem, uncentre_step

MAX_PRODUCTS = 120  # in one solve
_FLOAT32_RANGE = 1e14  # of the diagonal, either way from 1
_FLOAT32_SPREAD = 1e-3  # the least variance of a column, over its mean square, that float32 products resolve
_FLOAT32_MEAN_LOSS = 1e-4  # confident rows cancel in softmax's products, so a smaller loss needs float64
_LEAST_SPREAD = 1e-14  # rounding hides a smaller one
_NEGATIVE_SHARE = -1e-9  # a variance, over the mean square, that rounding cannot explain
_LEAST_CURVATURE = 1e-14  # along a search direction, in the preconditioner's metric
_BLOCK_SHARE = 0.001  # of the rows must have a column, for it to join the block
_LEAST_SHIFT_SHARE = 1e-5  # of the rows' curvature: float32 products do not resolve less
_LARGE_OFFSET = 10.0  # times a column's spread
_MAX_COUPLED_BLOCK = 600  # coefficients; with more, each output has its own block
_LEAST_COUPLED_COLUMNS = 16

Precondition = Callable[[np.ndarray, np.ndarray], None]  # sets its second argument from the residual
# Sees the decrease so far, the preconditioned residual's square and the residual. Returns whether to stop.
StopRule = Callable[[float, float, np.ndarray], bool]


def _correlated_columns(problem: Problem) -> np.ndarray:
    """Return the columns that are likely to be correlated, the most so first. Of a few dense ones, that is all."""
    stats = problem.data.stats
    sizes = problem.data.sizes
    if sizes.is_sparse:
        strength = stats.presence / _BLOCK_SHARE
    elif sizes.n_features <= tuning.CG_BLOCK_COLUMNS:
        return np.arange(sizes.n_features)
    elif problem.penalty.has_free_intercept:
        return np.empty(0, np.intp)
    else:  # with no intercept to centre them, columns with offsets are all nearly constant
        strength = np.abs(stats.centre) * stats.scale / _LARGE_OFFSET
    columns = np.flatnonzero(strength >= 1)
    return columns[np.argsort(-strength[columns], kind="stable")]


def _shift_inverses(problem: Problem, second_moments: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """Return the levels of each categorical column, and each output's inverse curvature when they all move together.

    The intercept can undo such a shift, so little but the penalty resists it, which no diagonal shows. The loss adds
    the variance of the levels' sum, S * (1 - S / total), where S is the curvature of the rows that have a level.
    """
    if not (problem.penalty.has_free_intercept and problem.penalty.is_smooth):
        return []
    total = second_moments[-1]
    inverses = []
    for run in problem.data.stats.sample.level_runs:
        covered = second_moments[run].sum(axis=0)
        curvature = covered * np.maximum(1 - covered / total, _LEAST_SHIFT_SHARE) + problem.penalty.l2[run].sum()
        inverses.append((run, np.divide(1, curvature, out=np.zeros_like(total), where=curvature > 0)))
    return inverses


class Preconditioner:
    """The centres and the diagonal of the Hessian at one point, and on demand the block of its common columns."""

    def __init__(self, problem: Problem, curvature: Curvature, value: float, is_exact: bool) -> None:
        penalty = problem.penalty
        self._problem = problem
        self._is_exact = is_exact
        self.origin = curvature
        self.value = value
        weighted_sums, diagonal = curvature.moments()
        self.centre = weighted_sums[:-1] / max(weighted_sums[-1], TINY) * penalty.has_free_intercept
        self._shift_inverses = _shift_inverses(problem, diagonal)
        # The mixing only makes up for a diagonal that overstates the curvature of such shifts.
        self._data_share = 1.0 if self._shift_inverses else tuning.CG_DATA_SHARE
        squares = diagonal[:-1] @ np.ones(problem.shape[1])
        if not math.isfinite(squares.sum()):
            raise OverflowError
        variance_share = 1 - self.centre * weighted_sums[:-1] / np.maximum(squares, TINY)
        # A clearly negative variance comes from repeated entries, whose squares are understated.
        variance_share = np.where(variance_share < _NEGATIVE_SHARE, 1.0, np.maximum(variance_share, _LEAST_SPREAD))
        diagonal[:-1] *= variance_share[:, None]
        diagonal += penalty.l2
        if penalty.has_l1:
            # No coefficient can usefully exceed value / l1. This keeps one with no curvature from going far beyond.
            np.maximum(diagonal, penalty.l1**2 / value, out=diagonal)
        self.diagonal = diagonal
        smallest = diagonal.min(where=diagonal > 0, initial=1)
        self.suits_float32 = (
            diagonal.max() < _FLOAT32_RANGE
            and smallest > 1 / _FLOAT32_RANGE
            and variance_share.min(initial=1) > _FLOAT32_SPREAD
            and value > _FLOAT32_MEAN_LOSS * problem.data.sizes.n_rows
        )

    def inverse(self, dtype: type) -> np.ndarray:
        """Return the inverse of the mixed diagonal, with zeros for the coefficients that cannot move."""
        mixed = self.diagonal * self._data_share
        mixed += (1 - self._data_share) * self._problem.penalty.l2
        inverse = np.divide(1, mixed, out=np.zeros(mixed.shape, dtype), where=mixed > TINY)
        if self._problem.free is not None:
            inverse *= self._problem.free
        return inverse

    @cached_property
    def has_cheap_block(self) -> bool:
        """Whether the rows are sparse, and have so few common columns each that the block costs a few passes."""
        data = self._problem.data
        sizes = data.sizes
        if not sizes.is_sparse or sizes.fetch_work:
            return False
        columns = _correlated_columns(self._problem)[: tuning.CG_BLOCK_COLUMNS]
        order = len(columns) + 1
        row_work = costs.sparse_gram_row_work((data.stats.presence[columns].sum() + 1) ** 2)
        gram = costs.gram_work(1, sizes.n_rows, tuning.CG_BLOCK_ROWS_PER_COLUMN * order, row_work)
        return bool(sizes.n_outputs * (gram + costs.factor_work(order)) <= tuning.CG_BLOCK_PASSES * sizes.pass_work)

    @cached_property
    def _block(self) -> tuple[np.ndarray, hessian.Hessian] | None:
        """The rows of the coefficients that are in the block, and its mixed Hessian."""
        problem = self._problem
        data = problem.data
        sizes = data.sizes
        n_coupled = _MAX_COUPLED_BLOCK // sizes.n_outputs
        is_coupled = n_coupled >= _LEAST_COUPLED_COLUMNS and (self._is_exact or not problem.penalty.is_smooth)
        candidates = _correlated_columns(problem)
        is_coupled &= sizes.is_sparse or len(candidates) <= n_coupled  # no dense column is less likely than another
        n_columns = min(tuning.CG_BLOCK_COLUMNS, n_coupled) if is_coupled else tuning.CG_BLOCK_COLUMNS
        columns = np.sort(candidates[:n_columns])
        if not len(columns):
            return None
        n_drawn = sizes.n_rows if self._is_exact else tuning.CG_BLOCK_ROWS_PER_COLUMN * (len(columns) + 1)
        pairs = problem.family.hessian_shape(is_coupled).pairs
        frame = data.stats.restrict(columns).frame
        request = GramRequest(pairs, n_drawn, np.float64, frame, by_leverage=True, columns=columns)
        penalty = problem.penalty.restrict(columns).scaled(1 / self._data_share)
        block = hessian.build(problem.family, penalty, self.origin, request, self.centre[columns])
        for matrix in block.blocks:
            matrix *= self._data_share
        return np.append(columns, sizes.n_features), block

    @cached_property
    def _pooled(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The inverse of the classes' mean Hessian block, scaled to a unit diagonal, and each coefficient's scale.

        The classes see the same correlations among dense columns, so one matrix serves them all.
        """
        problem = self._problem
        sizes = problem.data.sizes
        if not (problem.penalty.is_smooth and costs.affords_pooled_hessian(sizes)):
            return None
        one_output = Binary()
        n_drawn = tuning.CG_POOLED_ROWS_PER_COLUMN * (sizes.n_features + 1)
        frame = problem.data.stats.frame
        request = GramRequest(one_output.hessian_shape().pairs, n_drawn, np.float32, frame, is_pooled=True)
        penalty = replace(problem.penalty.scaled(sizes.n_outputs), pinned=None)
        (matrix,) = hessian.build(one_output, penalty, self.origin, request, self.centre).blocks
        scale = 1 / np.sqrt(np.maximum(matrix.diagonal(), TINY))
        matrix *= scale
        matrix *= scale[:, None]
        np.fill_diagonal(matrix, 1 + tuning.CG_POOLED_JITTER)
        return Cholesky(matrix).inverse(), 1 / np.sqrt(np.maximum(self.diagonal, TINY))

    def block_solver(self, free: np.ndarray | None = None) -> tuple[np.ndarray, hessian.Factored] | None:
        """Return the rows of the coefficients that are in the block, and the factor of its `free` ones."""
        if self._block is None:
            return None
        rows, block = self._block
        return rows, hessian.Factored(block) if free is None else block.factor_on(free[rows])

    def as_function(self, inverse: np.ndarray, free: np.ndarray | None = None, *, has_block: bool) -> Precondition:
        """Return the preconditioner with this inverse diagonal, for the `free` coefficients or else for all."""
        solver = self.block_solver(free) if has_block else None
        n_outputs = inverse.shape[1]
        is_balanced = self._problem.is_symmetric and self._problem.penalty.is_smooth
        subtract_outer = get_blas_funcs("ger", (inverse,))
        ones = np.ones(n_outputs, inverse.dtype)
        if free is not None:
            inverse = inverse * free
        pooled = None if solver else self._pooled
        shifts = self._shift_inverses if free is None and self._problem.free is None else []
        if pooled:
            correlations, scales = (array.astype(inverse.dtype) for array in pooled)
            scales *= inverse > 0

        def precondition(residual: np.ndarray, out: np.ndarray) -> None:
            if pooled:
                np.multiply(correlations @ (residual * scales), scales, out=out)
            else:
                np.multiply(residual, inverse, out=out)
            if solver:
                rows, factored = solver
                out[rows] = factored.solve(residual[rows] * (inverse[rows] > 0))
            for run, shift_inverse in shifts:
                out[run] += (shift_inverse * residual[run].sum(axis=0)).astype(out.dtype)
            if is_balanced:
                subtract_outer(-1.0 / n_outputs, ones, out @ ones, a=out.T, overwrite_a=1)

        return precondition


class Solution(NamedTuple):
    step: np.ndarray
    decrease: float
    residual: np.ndarray  # minus the model's gradient after the step
    is_finished: bool  # whether the stop rule was met


class Operator:
    """Products with the penalised Hessian of the centred columns, in one precision."""

    def __init__(
        self,
        problem: Problem,
        curvature: Curvature,
        centre: np.ndarray,
        dtype: type,
        negligible: float = 0.0,
    ) -> None:
        self.dtype = dtype
        self.n_products = 0
        self._free = problem.free
        self._product = curvature.product(dtype, negligible)
        self._centre: np.ndarray = centre.astype(dtype)
        self._ridge: np.ndarray = problem.penalty.l2.astype(dtype)
        self._spare: np.ndarray = np.empty(problem.shape, dtype)
        self._axpy, self._ger = get_blas_funcs(("axpy", "ger"), (self._spare,))

    def _add(self, factor: float, vector: np.ndarray, out: np.ndarray) -> None:
        self._axpy(vector.ravel(), out.ravel(), a=factor)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Return the product with a vector of this operator's dtype. The next pass may overwrite it."""
        self.n_products += 1
        intercept = vector[-1].copy()
        out = self._product(uncentre_step(vector, self._centre))
        vector[-1] = intercept
        # This is centre_gradient, in place: with a million coefficients a copy costs a tenth of the pass.
        if out.shape[1] == 1:
            self._add(-out[-1, 0], self._centre, out[:-1])
        elif len(out) > 1:
            self._ger(-1.0, out[-1], self._centre, a=out[:-1].T, overwrite_a=1)
        out += np.multiply(self._ridge, vector, out=self._spare)
        if self._free is not None:
            out *= self._free
        return out

    def solve(self, gradient: np.ndarray, precondition: Precondition, is_enough: StopRule) -> Solution:
        """Minimise gradient' d + d' H d / 2 by preconditioned conjugate gradients (Hestenes and Stiefel 1952)."""
        residual = np.negative(gradient, dtype=self.dtype)
        step = np.zeros_like(residual)
        direction = np.zeros_like(residual)
        preconditioned = np.empty_like(residual)
        decrease = 0.0
        previous_size = math.inf
        for _ in range(MAX_PRODUCTS):
            precondition(residual, preconditioned)
            size = float(np.vdot(residual, preconditioned))
            if size <= 0 or is_enough(decrease, size, residual):
                return Solution(step, decrease, residual, True)
            self._add(size / previous_size, direction, preconditioned)
            direction, preconditioned = preconditioned, direction
            previous_size = size
            product = self.times(direction)
            curvature = float(np.vdot(direction, product))
            if not curvature > _LEAST_CURVATURE * size:
                return (
                    Solution(step, decrease, residual, False)
                    if decrease
                    else Solution(direction, size, residual, False)
                )
            self._add(size / curvature, direction, step)
            self._add(-size / curvature, product, residual)
            decrease += 0.5 * size * size / curvature
        return Solution(step, decrease, residual, False)
