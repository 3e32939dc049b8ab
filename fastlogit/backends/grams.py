"""How the Gram matrices of a matrix in memory are split among threads."""

from typing import Any

import numpy as np

from ..core import threads
from ..core.matrix import CALL_WORK, Matrix, aligned, padded
from ..kernels import grams
from ..kernels.passes import Frame

_BLOCK_ROWS = 128  # a strip of this many rows stays in the first-level cache
_SCRATCH_ROWS = 2**22  # in all parts of one call


class GramPlan:
    """The split and the scratch for `n_pairs` Gram matrices, each from about `quota` rows."""

    def __init__(self, matrix: Matrix, n_pairs: int, quota: float, dtype: Any) -> None:
        n_rows, size = matrix.shape[0], matrix.shape[1] + 1
        self.wish, self.size, width = (n_pairs, quota, dtype), size, -(-size // 4) * 4
        work = n_pairs * (quota * size * (5 + 0.02 * size) + 8 * n_rows)
        n_parts = threads.parts(work)
        # Threads take whole pairs if there are enough; else slices of rows, each with a matrix of its own.
        affordable = max(2, int(min(quota // size, matrix.n_bytes // (32 * size * size * n_pairs))))
        n_slices = 1 if n_pairs >= 4 * n_parts else min(n_parts, affordable)
        self.n_parts = n_parts = min(n_parts, n_slices * n_pairs)
        n_calls = max(int(work // (4 * CALL_WORK * n_parts)), n_rows * n_parts // (n_slices * _SCRATCH_ROWS)) + 1
        self.calls = [(n_rows * call // n_calls, n_rows * (call + 1) // n_calls) for call in range(n_calls)]
        self.share = quota / (n_calls * n_slices) if quota < n_rows else np.inf
        self.shape = (n_pairs, n_slices, width, padded(width))
        longest = n_rows // (n_calls * n_slices) + 32
        # An odd number of cache lines per row keeps a column of the block from colliding in the cache.
        blocks = aligned((n_parts, _BLOCK_ROWS, padded(width) | 16), dtype, fill=True)
        self.scratch = (np.empty((n_parts, longest)), np.empty((n_parts, longest), np.int32), blocks)

    def run(self, data: tuple[Any, ...], frame: Frame) -> np.ndarray:
        """Return the upper triangles. `data` is what `gram_pass` takes, from the layout to the pairs."""
        out = aligned(self.shape, np.float64, fill=True)
        for rows in self.calls:
            threads.run(
                grams.gram_pass, self.n_parts, *rows, *data, self.share, frame, self.size - 1, *self.scratch, out
            )
        threads.run(grams.finish_grams, threads.parts(4 * out.size), frame.scale, self.size - 1, out)
        return out[:, 0, : self.size, : self.size]
