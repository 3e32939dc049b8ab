"""How a pass over a matrix is split among threads and kernel calls, and its scratch."""

import math
from typing import Any, Literal, Protocol

import numpy as np

from ..kernels import passes
from ..kernels.buffers import padded
from ..kernels.cpu import LINE_BYTES
from ..kernels.simd import MAX_LANES
from . import costs, threads, tuning

NO_OFFSET = np.empty((0, 0))
_ALIGNED_SIZE = 2048  # smaller arrays do not gain what aligning them costs


class Passable(Protocol):
    """What a plan needs of `matrix.Matrix`, which imports this file and documents these."""

    shape: tuple[int, int]
    n_bytes: int

    def orient(self, coef: np.ndarray) -> np.ndarray: ...
    def split(self, n_pieces: int) -> np.ndarray: ...
    def block_rows(self, n_outputs: int) -> int: ...
    def work(self, n_outputs: int) -> float: ...


def aligned(shape: tuple[int, ...], dtype: Any, fill: bool = False) -> np.ndarray:
    """Return an array that starts on a cache line, zeroed if `fill`."""
    size = math.prod(shape)
    if size < _ALIGNED_SIZE:
        return np.zeros(shape, dtype)
    allocate = np.zeros if fill else np.empty
    raw = allocate(size * np.dtype(dtype).itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % LINE_BYTES)


def max_summing_parts(work: float, sums_size: int, matrix_bytes: int) -> int:
    """Return the most parts that can each have sums of their own, which must stay small beside the work and X."""
    by_work = 1 + int(work // (tuning.SUMS_WORK_RATIO * sums_size))
    by_memory = tuning.FREE_PARTS + matrix_bytes // (tuning.SUMS_BYTES_RATIO * 8 * sums_size)
    return min(by_work, by_memory)


class PassPlan:
    """The split of a matrix into parts and kernel calls, and the scratch that passes over it reuse."""

    def __init__(self, matrix: Passable, n_outputs: int, dtype: Any, reduces: bool = True, work: float = 0.0) -> None:
        self.matrix = matrix
        self.n_outputs = n_outputs
        self.dtype = dtype
        work = work or matrix.work(n_outputs)
        n_parts = min(threads.parts(work), max(matrix.shape[0], 1))
        if reduces:
            n_parts = min(n_parts, max_summing_parts(work, (matrix.shape[1] + 1) * n_outputs, matrix.n_bytes))
        self.n_parts = n_parts
        self.block_rows = min(matrix.block_rows(n_outputs), padded(matrix.shape[0] + 1))
        blocks = np.zeros((n_parts, n_outputs, self.block_rows), dtype)
        rows = np.zeros((n_parts, padded(n_outputs) + 2 * MAX_LANES), dtype)
        n_calls = costs.n_calls(work, n_parts)
        bounds = matrix.split(n_calls * n_parts)
        self._calls = [
            passes.Split(bounds[call * n_parts : (call + 1) * n_parts + 1], blocks, rows) for call in range(n_calls)
        ]
        self._feature_sums: np.ndarray | None = None

    def terms(self, coef: np.ndarray, offset: np.ndarray = NO_OFFSET) -> passes.Scores:
        """Return the terms of the scores as a pass reads them, from (n_features + 1, n_outputs) coefficients."""
        oriented = np.ascontiguousarray(self.matrix.orient(coef), self.dtype)
        return passes.Scores(oriented, coef[-1].astype(np.float64), offset)

    def run(self, function: Any, *args: Any) -> None:
        """Run the pass `function(part, n_parts, split, *args)` over all the rows."""
        for split in self._calls:
            threads.run(function, self.n_parts, split, *args)

    def reduce(self, function: Any, *args: Any, order: Literal["C", "K"] = "C") -> tuple[np.ndarray, np.ndarray]:
        """Run a pass that adds up `passes.Sums`.

        Returns the sums that are shaped like coefficients, which the next pass may overwrite, and the other scalars.
        With `order="K"` they stay in the layout's memory order.
        """
        if self._feature_sums is None:
            shape = self.matrix.orient(np.empty((self.matrix.shape[1] + 1, self.n_outputs), np.bool_)).shape
            self._feature_sums = aligned((self.n_parts, *shape), self.dtype)
        features = self._feature_sums
        scalars = np.zeros((self.n_parts, self.n_outputs + MAX_LANES))  # the margin keeps parts' cache lines apart
        self.run(function, passes.Sums(features, scalars), *args)
        if self.n_parts > 1:
            threads.run(passes.add_parts, threads.parts(2 * features.size), features.reshape(self.n_parts, -1))
            scalars = scalars.sum(axis=0, keepdims=True)
        out = self.matrix.orient(features[0])
        out[-1] = scalars[0, : self.n_outputs]
        return np.asarray(out, order=order), scalars[0, self.n_outputs :]
