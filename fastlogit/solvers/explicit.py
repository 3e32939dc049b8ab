"""Hessians held as matrices, built from all rows or from a sample."""

import math
from functools import cache

import numpy as np
from scipy.linalg import blas, lapack

from ..backends.base import Backend
from ..kernels import threads
from ..objective import Point, Problem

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
    grams = np.where(_upper(size), grams, grams.transpose(0, 2, 1))
    if n_outputs == 1:
        return grams[0]
    # Softmax's Hessian is a graph Laplacian of the pairs. Summing it so cancels nothing, even as p nears 1.
    hessian = np.zeros((n_outputs, size, n_outputs, size))
    first, second = class_pairs(n_outputs, False).T
    hessian[first, :, second] = hessian[second, :, first] = -grams
    outputs = np.arange(n_outputs)
    hessian[outputs, :, outputs] = -hessian.sum(axis=2)
    return hessian.reshape(n_outputs * size, -1)


def uncentre(grams: np.ndarray, centre: np.ndarray) -> None:
    """Turn upper Gram matrices of [X - centre, 1], in place, into those of [X, 1]."""
    for gram in grams:
        sums = gram[:-1, -1] + 0.5 * gram[-1, -1] * centre
        gram[:-1, :-1] += np.outer(sums, centre) + np.outer(centre, sums)
        gram[:-1, -1] += gram[-1, -1] * centre


def _upper(size: int) -> np.ndarray:
    positions = np.arange(size)
    return positions[:, None] <= positions


class Cholesky:
    """The factor of a matrix given by its upper triangle, with enough jitter to exist."""

    def __init__(self, matrix: np.ndarray) -> None:
        diagonal = matrix.diagonal()
        self.pivot = 0.0  # the least share of a diagonal entry that earlier columns leave unexplained
        for jitter in (_JITTER, 1e-9, 1e-6, 1e-3, 1.0):
            work = np.array(matrix, order="C")
            work.ravel()[:: len(work) + 1] = np.where(diagonal > 0, diagonal * (1 + jitter), 1.0)
            self.factor, failed = lapack.dpotrf(work.T, lower=1, clean=0, overwrite_a=1)
            if not failed:
                if jitter == _JITTER and diagonal.min() > 0:
                    self.pivot = float((self.factor.diagonal() ** 2 / diagonal).min())
                break

    def solve(self, vector: np.ndarray) -> np.ndarray:
        half = blas.dtrsv(self.factor, vector, lower=1)
        return blas.dtrsv(self.factor, half, lower=1, trans=1, overwrite_x=1)


class Builder:
    """Builds Hessians for the model on centred columns, and grows its sample and precision on demand."""

    def __init__(self, problem: Problem, blocks: bool = False, exact: bool = False) -> None:
        self.problem, self.blocks = problem, blocks
        self.quota = problem.data.n_rows if exact else sample_size(problem.data, blocks)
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
        if not math.isfinite(grams.trace(axis1=1, axis2=2).sum()):
            if self.use_float64():
                return self.matrices(point)
            raise OverflowError
        if not penalty.can_centre and (centre := problem.data.sketch.centre).any():
            self.use_float64()  # the offsets come back, and with them the cancellation
            uncentre(grams, centre)
        rows = np.arange(size)
        if self.blocks or (n_outputs == 1 and penalty.is_smooth):
            grams[:, rows, rows] += penalty.l2[:, 0]
            matrices = list(grams)
        else:
            matrices = [assemble(grams, n_outputs)]
            if n_outputs > 1 and penalty.pinned is None:
                self._stiffen_shifts(matrices[0].reshape(n_outputs, size, n_outputs, size))
            matrices[0].reshape(n_outputs, size, n_outputs, size)[:, rows, :, rows] += penalty.l2[:, :, None] * np.eye(
                n_outputs
            )
        if problem.free is not None:
            for matrix, free in zip(matrices, problem.free.T.reshape(len(matrices), -1), strict=True):
                matrix[~free], matrix[:, ~free] = 0.0, 0.0
                matrix[~free, ~free] = 1.0
        return matrices

    def _stiffen_shifts(self, hessian: np.ndarray) -> None:
        """Give curvature to shifting a feature in all classes at once, where no step has reason to do so."""
        penalty = self.problem.penalty
        rows = np.flatnonzero(penalty.l1[:, 0] == 0) if penalty.bounds is None else np.array([-1])
        blocks = hessian[:, rows, :, rows]
        diagonal = blocks.diagonal(axis1=1, axis2=2)
        # Weighting by the diagonal keeps a rare class's small curvature from being swamped.
        root = diagonal / np.sqrt(np.maximum(diagonal.sum(axis=1, keepdims=True), 1e-300))
        plain = penalty.l2[rows, 0] > 0
        root[plain] = np.sqrt(
            diagonal[plain].min(axis=1, keepdims=True) + 1e-3 * diagonal[plain].mean(axis=1, keepdims=True)
        )
        hessian[:, rows, :, rows] = blocks + root[:, :, None] * root[:, None, :]

    def factors(self, point: Point, rough: bool) -> list[Cholesky]:
        while True:
            matrices = self.matrices(point, rough)
            factors = threads.each(Cholesky, matrices, threads.parts(0.03 * len(matrices) * len(matrices[0]) ** 3))
            if self.check(min(factor.pivot for factor in factors)):
                return factors
