"""The penalised Hessian as matrices, from Gram matrices of all the rows or of a sample.

For two classes it is [X - centre, 1]' diag(curvature) [X - centre, 1] + diag(l2). For softmax it has a block for each
pair of classes, and is ordered output by output. Its diagonal blocks alone make a cheaper approximation.
"""

import math
from typing import NamedTuple

import numpy as np

from ..backends.base import Curvature, GramRequest
from ..core import costs, threads, tuning
from ..core.costs import HessianShape
from ..core.families import Family
from ..kernels import hessians
from .linalg import Cholesky
from .penalty import Penalty
from .problem import Problem

# A float32 Gram matrix is good to about 1e-7 of its diagonal, so smaller pivots than this share of it are not trusted.
_FLOAT32_PIVOT = 1e-5
_INFLATED = 2.5  # a column's curvature-weighted mean square, over that of the rows behind the column statistics
# Every column is given this much variance, over its squared centre. A constant column's centred gradient is rounding
# error, which over no curvature would be a huge step.
_LEAST_VARIANCE_SHARE = 1e-22
# A column with no variance at all gets more. With only the least, its coefficient drifts until the scores lose digits.
_CONSTANT_VARIANCE_SHARE = 1e-8


class Hessian(NamedTuple):
    """Diagonal blocks of equal size. Only their upper triangles are valid, unless the penalty is not smooth."""

    blocks: list[np.ndarray]
    diagonal: np.ndarray  # shaped like the coefficients

    def factor_on(self, free: np.ndarray) -> "Factored":
        """Return the factor of a copy in which the coefficients that are not `free` are decoupled."""
        blocks = [block.copy() for block in self.blocks]
        _hold_fixed(blocks, free)
        return Factored(self._replace(blocks=blocks))


def to_blocks(values: np.ndarray, n_blocks: int) -> np.ndarray:
    """Reorder an array that is shaped like the coefficients into one row for each block."""
    return values.T.reshape(n_blocks, -1)


def from_blocks(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.ascontiguousarray(values.reshape(shape[::-1]).T)


def shift_centre(upper_grams: np.ndarray, shift: np.ndarray) -> None:
    """Turn upper Gram matrices of [Z, 1], in place, into those of [Z + shift, 1]."""
    for gram in upper_grams:
        sums = gram[:-1, -1] + 0.5 * gram[-1, -1] * shift
        gram[:-1, :-1] += np.column_stack([sums, shift]) @ np.vstack([shift, sums])
        gram[:-1, -1] += gram[-1, -1] * shift


def build(
    family: Family,
    penalty: Penalty,
    curvature: Curvature,
    request: GramRequest,
    centre: np.ndarray,
) -> Hessian:
    """Return the Hessian of the columns that `request` and `penalty` describe, centred at `centre`.

    Raises OverflowError if it is not finite.
    """
    grams = curvature.grams(request)
    if not math.isfinite(np.einsum("kii->", grams)):
        raise OverflowError
    size = grams.shape[1]
    shape = (size, family.n_outputs)
    shift = request.frame.centre[: size - 1] - centre
    if shift.any():
        shift_centre(grams, shift)
    is_coupled = request.pairs is family.hessian_shape().pairs
    is_assembled = is_coupled and (family.n_outputs > 1 or not penalty.is_smooth)  # coordinate descent reads rows
    blocks = [family.assemble(grams)] if is_assembled else list(grams)
    del grams
    diagonal = from_blocks(np.array([block.diagonal() for block in blocks]), shape) + penalty.l2
    if is_coupled and family.is_shift_invariant and penalty.pinned is None:
        # Adding a constant to a feature's coefficient in every class leaves the loss alone, so H is singular there.
        # Where neither L1 nor bounds act on that direction, it is given some curvature.
        is_idle = penalty.l1[:, 0] == 0 if penalty.bounds is None else np.arange(size) == size - 1
        by_output = blocks[0].reshape(family.n_outputs, size, family.n_outputs, size)
        hessians.stiffen_shifts(penalty.l2, is_idle, np.empty(family.n_outputs), by_output)
    ridge = penalty.l2.repeat(family.n_outputs, axis=1)
    variance_shares = np.where(diagonal[:-1] == 0, _CONSTANT_VARIANCE_SHARE, _LEAST_VARIANCE_SHARE)
    ridge[:-1] += variance_shares * (centre * centre)[:, None] * diagonal[-1]
    for block, values in zip(blocks, to_blocks(ridge, len(blocks)), strict=True):
        np.einsum("ii->i", block)[:] += values
    if (free := penalty.free(family.n_outputs)) is not None:
        _hold_fixed(blocks, free)
    return Hessian(blocks, diagonal)


def _hold_fixed(blocks: list[np.ndarray], free: np.ndarray) -> None:
    """Decouple, in place, the coefficients that are not `free`."""
    for block, is_free in zip(blocks, to_blocks(free, len(blocks)), strict=True):
        block[~is_free] = 0.0
        block[:, ~is_free] = 0.0
        block[~is_free, ~is_free] = 1.0


class Factored:
    """The Cholesky factors of a Hessian's blocks."""

    def __init__(self, hessian: Hessian) -> None:
        blocks = hessian.blocks
        self._n_parts = threads.parts(len(blocks) * costs.factor_work(len(blocks[0]))) if len(blocks) > 1 else 1
        self._factors = threads.each(Cholesky, blocks, self._n_parts)
        self.diagonal = hessian.diagonal
        self.least_share = min(factor.least_share for factor in self._factors)
        self.is_resolved = all(factor.is_resolved for factor in self._factors)

    def unshared(self) -> np.ndarray:
        """Return the curvature of each coefficient that the others could not supply."""
        diagonals = threads.each(Cholesky.conditional_diagonal, self._factors, self._n_parts)
        return np.minimum(from_blocks(np.array(diagonals), self.diagonal.shape), self.diagonal)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        if gradient.shape[1] == 1:  # small fits notice the reordering
            return self._factors[0].solve(gradient.ravel())[:, None]
        parts = to_blocks(gradient, len(self._factors))
        solved = [factor.solve(part) for factor, part in zip(self._factors, parts, strict=True)]
        return from_blocks(np.array(solved), gradient.shape)


class Sampler:
    """Chooses the rows and the precision of a method's Hessians, and raises them when they prove too few."""

    def __init__(self, problem: Problem, shape: HessianShape, is_exact: bool) -> None:
        sizes = problem.data.sizes
        stats = problem.data.stats
        self._sizes = sizes
        self._shape = shape
        self._n_threads = threads.count()
        self._l2 = problem.penalty.l2
        self._frame = stats.frame
        self.centre = stats.centre * problem.penalty.has_free_intercept
        self._n_drawn = sizes.n_rows if is_exact else costs.hessian_sample_rows(sizes, shape)
        self._may_be_rough = not is_exact and not sizes.fetch_work
        self._by_leverage = not self.takes_all_rows and stats.is_spiky
        # Without an intercept the columns' offsets come back, and with them the cancellation.
        needs_float64 = is_exact or (not problem.penalty.has_free_intercept and stats.centre.any())
        self._dtype: type = np.float64 if needs_float64 else np.float32

    @property
    def takes_all_rows(self) -> bool:
        return self._n_drawn >= self._sizes.n_rows

    @property
    def work(self) -> float:
        """Of building and factoring one Hessian."""
        return costs.hessian_work(self._sizes, self._shape, self._n_drawn, self._n_threads)

    def request(self, is_rough: bool = False) -> GramRequest:
        n_drawn = self._n_drawn
        n_columns = self._sizes.n_features + 1
        if is_rough and self._may_be_rough and n_columns > tuning.ROUGH_MIN_COLUMNS:
            n_rough = tuning.ROUGH_SAMPLE_SHARE * n_drawn
            n_drawn = n_rough if n_rough >= tuning.ROUGH_MIN_ROWS_PER_COLUMN * n_columns else n_drawn
        return GramRequest(self._shape.pairs, n_drawn, self._dtype, self._frame, self._by_leverage)

    def grow(self) -> None:
        """Draw twice the rows from now on, and make sure of those with leverage."""
        self._n_drawn = min(2 * self._n_drawn, self._sizes.n_rows)
        self._by_leverage = not self.takes_all_rows
        self._may_be_rough = False

    def accepts(self, diagonal: np.ndarray, least_share: float) -> bool:
        """Return whether a Hessian with this diagonal and least relative pivot stands. If not, the next is better."""
        if self._dtype is np.float32 and not least_share > _FLOAT32_PIVOT:
            self._dtype = np.float64
            return False
        if self._by_leverage or self.takes_all_rows:
            return True
        # An outlier that was drawn by chance stands for many rows, and makes its columns that many times too stiff.
        scale = self._frame.scale[: len(self.centre), None]
        self._by_leverage = bool(((diagonal - self._l2)[:-1] * scale**2 > _INFLATED * diagonal[-1]).any())
        return not self._by_leverage
