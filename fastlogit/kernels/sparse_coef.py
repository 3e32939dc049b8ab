"""Products of X with sparse coefficients, which are held by feature, as in SciPy's CSC.

Each class joins X to the coefficients' pattern, and stands in for a layout in `passes.block_scores`. The `coef` of its
`add_scores` is the stored values. Feature j has those from heads[j] to heads[j + 1] - 1, for the same `outputs`.

Every entry of X is also multiplied by zero, so that a NaN shows in a score even if its feature has no coefficient.
"""

from typing import NamedTuple

import numpy as np

from .passes import clear
from .simd import add_item, cast, item, lanes, load, store


class DenseProduct(NamedTuple):
    """A dense matrix in either order, and the coefficients' pattern."""

    values: np.ndarray
    outputs: np.ndarray
    heads: np.ndarray

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        for i in range(start, stop, lanes(out)):
            count = min(stop - i, lanes(out))
            for j in range(self.values.shape[1]):
                for lane in range(count):
                    row[lane] = self.values[i + lane, j]
                x = load(row, 0, count, out)
                store(out, i - start, None, load(out, i - start, None, out) + x * 0.0)
                for at in range(item(self.heads, j), item(self.heads, j + 1)):
                    target = item(self.outputs, at) * out.shape[1] + i - start
                    store(out, target, None, load(out, target, None, out) + x * cast(out, item(coef, at)))


class SparseProduct(NamedTuple):
    """The fields of a `Csr`, and the coefficients' pattern."""

    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    outputs: np.ndarray
    heads: np.ndarray

    def add_scores(self, start: int, stop: int, coef: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        for i in range(start, stop):
            clear(row)
            for entry in range(item(self.starts, i), item(self.stops, i)):
                x = cast(out, item(self.data, entry))
                j = np.int64(item(self.indices, entry))
                row[0] += x * 0.0
                for at in range(item(self.heads, j), item(self.heads, j + 1)):
                    add_item(row, item(self.outputs, at), x * item(coef, at))
            for k in range(len(out)):
                add_item(out, k * out.shape[1] + i - start, item(row, k))
