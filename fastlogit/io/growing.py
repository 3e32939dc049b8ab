"""A CSR matrix that is filled a few rows at a time, without a second copy of its entries."""

from typing import Any

import numpy as np
from scipy import sparse


class GrowingCsr:
    """Hands out room for pieces of rows, which threads may then fill side by side."""

    def __init__(self, dtype: Any) -> None:
        self._indices, self._data = np.empty(0, np.int32), np.empty(0, dtype)
        self._ends = [np.zeros(1, np.int64)]
        self._size = 0

    def extend(self, pieces: list[np.ndarray], done: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """Add pieces, each given as the ends of its rows; return their indices and data, to be filled now.

        `done` estimates the share of the whole matrix that is then present.
        """
        bounds = [self._size]
        for ends in pieces:
            self._ends.append(ends + bounds[-1])
            bounds.append(bounds[-1] + (int(ends[-1]) if len(ends) else 0))
        if bounds[-1] > len(self._data):
            # Spare room is never touched, so it takes no memory.
            room = max(bounds[-1] if done >= 1 else int(1.2 * bounds[-1] / done), 2 * self._size)
            self._indices, self._data = self._moved(self._indices, room), self._moved(self._data, room)
        self._size = bounds[-1]
        return [(self._indices[span], self._data[span]) for span in map(slice, bounds, bounds[1:])]

    def _moved(self, array: np.ndarray, room: int) -> np.ndarray:
        larger = np.empty(room, array.dtype)
        larger[: self._size] = array[: self._size]
        return larger

    def finish(self, n_columns: int) -> sparse.csr_array:
        """Return the matrix. Rows must be sorted and unique."""
        for array in (self._indices, self._data):
            array.resize(self._size, refcheck=False)
        indptr = np.concatenate(self._ends).astype(sparse.get_index_dtype(maxval=self._size))
        matrix = sparse.csr_array((self._data, self._indices, indptr), shape=(len(indptr) - 1, n_columns))
        matrix.has_canonical_format = True
        return matrix


def in_sklearn_class(X: sparse.csr_array) -> Any:
    """Return sorted and unique rows, with no copy, in the class that scikit-learn is set to give its users."""
    from sklearn import get_config

    matrix = X if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix(X)
    matrix.has_canonical_format = True
    return matrix
