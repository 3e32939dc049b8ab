"""Hessians held as matrices, built from all rows or from a sample."""

import math
from functools import cache, cached_property

import numpy as np
from scipy.linalg import blas, lapack

from ..backends.base import Backend
from ..core import threads
from ..kernels import hessians
from .problem import Point, Problem, centre_gradient

# A float32 Gram matrix is good to about 1e-7 of its diagonal, so smaller pivots than this are not trusted.
_FLOAT32_PIVOT = 1e-5
TINY_WORK = 3e5  # a Hessian this cheap is built at every step, in float64
_JITTER = 1e-12  # of the diagonal; keeps collinear columns from sending a step to infinity
_ROWS_PER_COLUMN = 16  # a sample this size shrinks the gap about as many times per step


@cache
def class_pairs(n_outputs: int, blocks: bool) -> np.ndarray:
    """Return the pairs whose Gram matrices make the Hessian, or its diagonal blocks."""
    if blocks or n_outputs == 1:
        return np.repeat(np.arange(n_outputs), 2).reshape(-1, 2)
    return np.column_stack(np.triu_indices(n_outputs, 1))


def _n_pairs(data: Backend, blocks: bool) -> int:
    return data.n_outputs if blocks or data.n_outputs == 1 else data.n_outputs * (data.n_outputs - 1) // 2


def _row_work(data: Backend) -> float:
    return (data.n_features + 8) * (4 + 0.018 * data.n_features)


def sample_size(data: Backend, blocks: bool) -> float:
    """Return the rows per Gram matrix: what a third of a pass buys, and no fewer than the columns need."""
    needed = _ROWS_PER_COLUMN * (data.n_features + 1) * (1 if data.n_outputs == 1 else 0.5)
    size = max(needed, (data.pass_work / 3 + 5e5) / (_row_work(data) * _n_pairs(data, blocks)))
    return size if size < 0.6 * data.n_rows else data.n_rows


def build_work(data: Backend, blocks: bool, quota: float | None = None) -> float:
    """Return the cost of building and factoring a Hessian, in the units of `pass_work`."""
    order = (data.n_features + 1) * (1 if blocks else data.n_outputs)
    factoring = (data.n_outputs if blocks else 1) * order**2 * (15 + 0.03 * order)
    rows = min(quota or sample_size(data, blocks), data.n_rows)
    return _n_pairs(data, blocks) * (rows * _row_work(data) + 5 * data.n_rows + 500) + factoring


def build_bytes(data: Backend, blocks: bool) -> int:
    return 24 * (data.n_features + 1) ** 2 * data.n_outputs ** (1 if blocks else 2)


def assemble(grams: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return the full Hessian, ordered output by output, from the upper Gram matrices of its pairs."""
    size = grams.shape[1]
    hessian = np.zeros((n_outputs, size, n_outputs, size))
    hessians.assemble(grams, class_pairs(n_outputs, False), hessian)
    return hessian.reshape(n_outputs * size, -1)


def uncentre(grams: np.ndarray, centre: np.ndarray) -> None:
    """Turn upper Gram matrices of [X - centre, 1], in place, into those of [X, 1]."""
    for gram in grams:
        sums = gram[:-1, -1] + 0.5 * gram[-1, -1] * centre
        gram[:-1, :-1] += np.outer(sums, centre) + np.outer(centre, sums)
        gram[:-1, -1] += gram[-1, -1] * centre


class Cholesky:
    """The factor of a matrix given by its upper triangle, with enough jitter to exist."""

    def __init__(self, matrix: np.ndarray) -> None:
        diagonal = matrix.diagonal()
        self._diagonal = None
        for jitter in (_JITTER, 1e-9, 1e-6, 1e-3, 1.0):
            work = np.array(matrix, order="C")
            work.ravel()[:: len(work) + 1] = np.where(diagonal > 0, diagonal * (1 + jitter), 1.0)
            self.factor, failed = lapack.dpotrf(work.T, lower=1, clean=0, overwrite_a=1)
            if not failed:
                self._diagonal = diagonal.copy() if jitter == _JITTER else None
                break

    @property
    def pivot(self) -> float:
        """The least share of a diagonal entry that earlier columns leave unexplained."""
        if self._diagonal is None or self._diagonal.min() <= 0:
            return 0.0
        return float((self.factor.diagonal() ** 2 / self._diagonal).min())

    def solve(self, vector: np.ndarray) -> np.ndarray:
        half = blas.dtrsv(self.factor, vector, lower=1)
        return blas.dtrsv(self.factor, half, lower=1, trans=1, overwrite_x=1)


class Builder:
    """Builds Hessians for the model on centred columns, and grows its sample and precision on demand."""

    def __init__(self, problem: Problem, blocks: bool = False, exact: bool = False) -> None:
        self.problem, self.blocks = problem, blocks
        self.quota = problem.data.n_rows if exact else sample_size(problem.data, blocks)
        self.is_cautious = False
        self.first_quota = None if exact else self.quota
        self.dtype: type = np.float64 if exact or self.work() < TINY_WORK else np.float32
        if not self.is_exact:
            problem.data.expect_grams()

    @property
    def is_exact(self) -> bool:
        return self.quota >= self.problem.data.n_rows

    @property
    def centre(self) -> np.ndarray:
        return self.problem.data.sketch.centre * self.problem.penalty.can_centre

    def work(self) -> float:
        return build_work(self.problem.data, self.blocks, self.quota)

    def grow(self, factor: float = 4.0) -> bool:
        self.problem.data.doubt_grams()
        grown, self.quota = not self.is_exact, min(self.quota * factor, self.problem.data.n_rows)
        return grown

    def use_float64(self) -> bool:
        changed, self.dtype = self.dtype is np.float32, np.float64
        return changed

    def check(self, pivot: float) -> bool:
        """Return whether a factor with this least pivot stands; if not, switch to float64."""
        return pivot > _FLOAT32_PIVOT or not self.use_float64()

    def matrices(self, point: Point, rough: bool = False) -> list[np.ndarray]:
        """Return the penalised Hessian, or the upper triangles of its diagonal blocks."""
        problem, penalty = self.problem, self.problem.penalty
        size, n_outputs = problem.shape
        quota = self.quota * (0.4 if rough and self.quota == self.first_quota and size > 100 else 1.0)
        self.was_exact = quota >= problem.data.n_rows
        grams = problem.data.grams(point.coef, class_pairs(n_outputs, self.blocks), quota, self.dtype)
        diagonals = np.einsum("kii->ki", grams)  # a view that can be written to
        if not math.isfinite(diagonals.sum()):
            if self.use_float64():
                return self.matrices(point)
            raise OverflowError
        if not penalty.can_centre and (centre := problem.data.sketch.centre).any():
            self.use_float64()  # the offsets come back, and with them the cancellation
            uncentre(grams, centre)
        if self.blocks or (n_outputs == 1 and penalty.is_smooth):
            diagonals += penalty.l2[:, 0]
            if self.is_cautious:
                # Curvature in proportion to a class's gradient keeps its step within the columns' usual sizes.
                scale = np.append(problem.data.sketch.frame.scale[: size - 1], 1.0)
                slopes = centre_gradient(point.gradient, self.centre).T * scale
                diagonals += np.linalg.norm(slopes, axis=1, keepdims=True) / scale**2
            matrices = list(grams)
        else:
            matrices = [assemble(grams, n_outputs)]
            hessians.add_penalty(
                penalty.l2, self._idle, np.empty(n_outputs), matrices[0].reshape(2 * (n_outputs, size))
            )
        if problem.free is not None:
            for matrix, free in zip(matrices, problem.free.T.reshape(len(matrices), -1), strict=True):
                matrix[~free], matrix[:, ~free] = 0.0, 0.0
                matrix[~free, ~free] = 1.0
        return matrices

    @cached_property
    def _idle(self) -> np.ndarray:
        """The features whose softmax coefficients no step has reason to shift all at once."""
        penalty, (size, n_outputs) = self.problem.penalty, self.problem.shape
        idle = penalty.l1[:, 0] == 0 if penalty.bounds is None else np.arange(size) == size - 1
        return idle & (n_outputs > 1 and penalty.pinned is None)

    def factors(self, point: Point, rough: bool) -> list[Cholesky]:
        while True:
            matrices = self.matrices(point, rough)
            factors = threads.each(Cholesky, matrices, threads.parts(0.03 * len(matrices) * len(matrices[0]) ** 3))
            if self.dtype is np.float64 or self.check(min(factor.pivot for factor in factors)):
                return factors
