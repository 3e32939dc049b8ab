"""The first step of the command line's models: features with only the columns that training saw."""

import unicodedata
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..core import threads
from ..kernels import tfidf as kernels
from .hashing import HashingVectorizer

# A table over all columns beats sorting or searching when there is an entry for every so many columns.
_COLUMNS_PER_ENTRY = 32


class _ComposingHasher(HashingVectorizer):
    """An accent stored as a character of its own, as macOS often does, would otherwise split its word."""

    def _count(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        return super()._count([unicodedata.normalize("NFC", text) for text in texts])


class _Columns(TransformerMixin, BaseEstimator):
    """Counts the rows that use each column, and keeps the columns that enough of them use."""

    def _matrix(self, X: Any) -> Any:
        raise NotImplementedError

    def _learn(self, columns: np.ndarray, uses: np.ndarray, n_rows: int) -> None:
        self.columns_ = columns

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns from `X`; `y` is ignored."""
        return self.fit_blocks([X])

    def fit_blocks(self, blocks: Iterable[Any]) -> Self:
        """Learn the columns from one pass over blocks of rows."""
        return self._fit(map(self._matrix, blocks))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to `X` and return its features."""
        matrix = self._matrix(X)
        return self._fit([matrix])._features(matrix)

    def transform(self, X: Any) -> Any:
        """Return the features of `X` in CSR format, with a column for each of `columns_`."""
        check_is_fitted(self)
        return self._features(self._matrix(X))

    def _fit(self, matrices: Iterable[Any]) -> Self:
        columns, uses, n_rows = np.empty(0, np.int32), np.empty(0, np.int64), 0
        for X in matrices:
            if X.shape[1] <= _COLUMNS_PER_ENTRY * X.nnz:
                table = np.zeros(X.shape[1], X.indptr.dtype)
                kernels.tally(X.indices, table)
                used = np.flatnonzero(table != 0)
                counts = table[used]
            else:
                used, counts = np.unique(X.indices, return_counts=True)
            if n_rows:
                used, places = np.unique(np.append(columns, used), return_inverse=True)
                counts = np.bincount(places, np.append(uses, counts))
            columns, uses, n_rows = used.astype(np.int32), counts, n_rows + X.shape[0]
        self._learn(columns, uses, n_rows)
        if not len(self.columns_):
            raise ValueError("The training data has no features.")
        return self

    def _features(self, X: Any) -> Any:
        """Renumber the columns of X, which is ours to overwrite, and drop those not in `columns_`."""
        if X.shape[1] <= _COLUMNS_PER_ENTRY * X.nnz:
            columns = self.columns_[: np.searchsorted(self.columns_, X.shape[1])]
            table = np.zeros(X.shape[1], np.int32)
            table[columns] = np.arange(1, len(columns) + 1, dtype=np.int32)
        else:
            used, X.indices[:] = np.unique(X.indices, return_inverse=True)
            places = np.searchsorted(self.columns_, used)
            table = ((places + 1) * (self.columns_.take(places, mode="clip") == used)).astype(np.int32)
        size = kernels.renumber(table, X.data, X.indices, X.indptr)
        return type(X)((X.data[:size], X.indices[:size], X.indptr), shape=(X.shape[0], len(self.columns_)))


class SeenColumns(_Columns):
    """Keep the columns of a sparse matrix that the training data uses, whatever the matrix's width.

    A model is then only as large as its features are many, however high their indices.

    Parameters
    ----------
    zero_based : bool, default=True
        Records how to read LIBSVM files for this model. The command line always reads index i into
        column i, so that no file can shift by a column.

    Attributes
    ----------
    columns_ : ndarray of int32
        The input column of each output column.
    """

    def __init__(self, zero_based: bool = True) -> None:
        self.zero_based = zero_based

    def _matrix(self, X: Any) -> Any:
        matrix = sparse.csr_array(X, copy=True)
        matrix.check_format(full_check=True)  # the kernels trust the indices
        if (np.diff(matrix.indptr) < 0).any() or matrix.shape[1] >= 2**31:
            raise ValueError("X must be a valid sparse matrix with fewer than 2**31 columns.")
        return matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64, copy=False)


class HashedTfidf(_Columns):
    """TF-IDF of hashed word n-grams: (1 + log count) * (1 + log((1 + n) / (1 + df))), in rows of length 1.

    Apart from hash collisions, this is scikit-learn's `TfidfVectorizer(sublinear_tf=True)` on text in
    Unicode's NFC form. Unlike a HashingVectorizer before a TfidfTransformer, it ignores terms that
    training never saw.

    Parameters
    ----------
    ngrams : int, default=1
        The longest run of words to count.
    min_df : int, default=1
        Keep the terms that at least this many documents use.
    n_features : int, default=2**22
        The number of hash buckets. Empty ones cost nothing in the model.

    Attributes
    ----------
    columns_ : ndarray of int32
        The hash bucket of each output column.
    idf_ : ndarray of float64
    """

    def __init__(self, ngrams: int = 1, min_df: int = 1, n_features: int = 2**22) -> None:
        self.ngrams = ngrams
        self.min_df = min_df
        self.n_features = n_features

    def _matrix(self, X: Any) -> Any:
        for name, value in self.get_params().items():
            if not (isinstance(value, Integral) and 1 <= int(value) < 2**31):
                raise ValueError(f"{name} must be a whole number from 1 to 2**31 - 1, got {value!r}.")
        options = {"ngram_range": (1, self.ngrams), "norm": None, "alternate_sign": False}
        return _ComposingHasher(n_features=self.n_features, **options).transform(X)

    def _learn(self, columns: np.ndarray, uses: np.ndarray, n_rows: int) -> None:
        kept = uses >= self.min_df
        self.columns_, self.idf_ = columns[kept], 1.0 + np.log((1.0 + n_rows) / (1.0 + uses[kept]))

    def _features(self, X: Any) -> Any:
        X = super()._features(X)
        idf = np.ascontiguousarray(self.idf_, np.float64)
        if idf.shape != self.columns_.shape:
            raise ValueError("idf_ must have one entry for each of columns_.")
        threads.run(kernels.weigh_rows, threads.parts(X.nnz), X.data, X.indices, X.indptr, idf)
        X.has_canonical_format = True
        return X
