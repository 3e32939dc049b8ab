"""Robust column statistics from a few rows. They steer the solvers, and never decide the answer."""

from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from ..kernels.passes import Frame
from .matrix import Dense, Matrix, padded

_SAMPLE_ENTRIES = 100_000
_MEDIAN_ROWS = 31


@lru_cache(maxsize=16)
def _positions(n_rows: int, size: int) -> np.ndarray:
    """Spread `size` positions by the golden ratio, which does not lock on to periodic data."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort((np.arange(1, size + 1) * 0.6180339887498949 % 1.0 * n_rows).astype(np.intp))


class Sketch:
    """Statistics of a sample of `matrix`'s rows, each computed on first use."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix

    @cached_property
    def _sample(self) -> Matrix:
        n_rows = self._matrix.shape[0]
        size = min(max(_SAMPLE_ENTRIES * n_rows // (self._matrix.n_entries + 1), 64), 128 + n_rows // 128)
        return self._matrix.take_rows(_positions(n_rows, size))

    @cached_property
    def _values(self) -> np.ndarray:
        values = self._sample.to_array()
        return np.asarray(values if isinstance(self._sample, Dense) else values[:1024].toarray(), np.float64)

    @cached_property
    def centre(self) -> np.ndarray:
        """A median of each column."""
        few = self._values[:: max(len(self._values) // _MEDIAN_ROWS, 1)]
        return np.sort(few, axis=0)[len(few) // 2]

    @cached_property
    def frame(self) -> Frame:
        """Centres, and the inverse of each column's root mean square about them."""
        deviations = self._values - self.centre
        squares = np.einsum("ij,ij->j", deviations, deviations)
        # A column that is constant here is taken for a rare indicator.
        squares[~((squares > 1e-200) & (squares < 1e300))] = 0.5
        centre, scale = np.zeros((2, padded(len(squares))))
        centre[: len(squares)], scale[: len(squares)] = self.centre, np.sqrt(len(deviations) / squares)
        return Frame(centre, scale)

    @cached_property
    def is_spiky(self) -> bool:
        """Whether a few rows can carry a column, as with outliers and rare indicators."""
        sizes = np.abs(self._values - self.centre).max(axis=0) * self.frame.scale[: len(self.centre)]
        return not (sizes.min() > 0 and sizes.max() < 6)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each column's share of a sparse matrix's entries."""
        rows = sparse.csr_array(self._sample.to_array())
        return np.bincount(rows.indices, minlength=rows.shape[1]) / max(rows.nnz, 1)

    @cached_property
    def typical(self) -> tuple[np.ndarray, np.ndarray]:
        """The usual distance of each column's entries from its centre, blind to outliers, and those centres."""
        if isinstance(self._sample, Dense):
            sizes = np.abs(self._values - self.centre)
            present = sizes > 0
            counts, logs, centre = present.sum(axis=0), np.log(sizes + ~present).sum(axis=0), self.centre
        else:
            rows, width = self._sample.to_array(), self._sample.shape[1]
            rows.eliminate_zeros()
            counts, centre = np.bincount(rows.indices, minlength=width), np.zeros(width)
            logs = np.bincount(rows.indices, np.log(np.abs(rows.data)), width)
        # A column with no entry here has no known size, and NaN fails every comparison.
        return np.exp(logs / np.where(counts > 0, counts, np.nan)), centre
