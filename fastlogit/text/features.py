"""The first step of the command line's models: features with only the columns that training saw."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..core import threads
from ..kernels import tfidf as kernels
from .terms import Glossary, TermCounter, take_lines

_LONGEST_PIECE = 10
# A table over all columns beats sorting or searching when there is an entry for every so many columns.
_COLUMNS_PER_ENTRY = 32


# The output is sparse, so no class here lets scikit-learn's `set_output` try to make a data frame of it.
class _Columns(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Counts the rows that use each column, and keeps the columns that enough of them use."""

    def _matrix(self, X: Any) -> Any:
        raise NotImplementedError

    def _learn(self, columns: np.ndarray, uses: np.ndarray, n_rows: int) -> None:
        if not len(columns):
            raise ValueError("The training data has no features.")
        self.columns_ = columns

    def _keep(self, places: np.ndarray) -> None:
        """Forget all the output columns but those at `places`, which are in increasing order."""
        self.columns_ = self.columns_[places]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the columns from `X`; `y` is ignored."""
        return self.fit_blocks([X])

    def fit_blocks(self, blocks: Iterable[Any]) -> Self:
        """Learn the columns from one pass over blocks of rows."""
        self._fit_blocks(blocks)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to `X` and return its features."""
        return self._features(self._fit_blocks([X]))

    def transform(self, X: Any) -> Any:
        """Return the features of `X` in CSR format, with a column for each of `columns_`."""
        check_is_fitted(self)
        return self._features(self._matrix(X))

    def _fit_blocks(self, blocks: Iterable[Any]) -> Any:
        """Learn the columns, and return the last block's matrix."""
        return self._fit(map(self._matrix, blocks))

    def _fit(self, matrices: Iterable[Any]) -> Any:
        columns, uses, n_rows = np.empty(0, np.int32), np.empty(0, np.int64), 0
        X: Any = None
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
        return X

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


class SeenColumns(_Columns, auto_wrap_output_keys=None):  # type: ignore[call-arg]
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

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return each column's name among `input_features`, or by default its index as a string."""
        check_is_fitted(self)
        if input_features is not None:
            return np.asarray(input_features, object)[self.columns_]
        return np.array([str(column + (not self.zero_based)) for column in self.columns_.tolist()], object)

    def _matrix(self, X: Any) -> Any:
        matrix = sparse.csr_array(X, copy=True)
        matrix.check_format(full_check=True)  # the kernels trust the indices
        if (np.diff(matrix.indptr) < 0).any() or matrix.shape[1] >= 2**31:
            raise ValueError("X must be a valid sparse matrix with fewer than 2**31 columns.")
        return matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64, copy=False)


class HashedTfidf(_Columns, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """TF-IDF of hashed terms: (1 + log count) * (1 + log((1 + n) / (1 + df))), in rows of length 1.

    Apart from hash collisions, the weights are those of scikit-learn's `TfidfVectorizer(sublinear_tf=True)`. Unlike a
    HashingVectorizer before a TfidfTransformer, it ignores terms that training never saw.

    Parameters
    ----------
    ngrams : int, default=1
        The longest run of tokens to count.
    min_df : int, default=1
        Keep the terms that at least this many documents use.
    n_features : int, default=2**22
        The number of hash buckets. Empty ones cost nothing in the model.
    tokenizer : {"unicode", "sklearn"}, default="unicode"
        "unicode" keeps words of any length with their marks, and each emoji or other symbol. In scripts without
        spaces it counts characters and pairs of them. "sklearn" keeps only runs of two or more letters or digits.
    char_ngrams : (int, int), optional
        Also count the pieces of words that have from this many to that many characters, at most 10. Either edge of
        a word counts as a character.

    Attributes
    ----------
    columns_ : ndarray of int32
        The hash bucket of each output column.
    idf_ : ndarray of float64
    terms_ : ndarray of uint8
        The columns' terms in UTF-8, with a newline after each. `get_feature_names_out` makes strings of them.
    """

    def __init__(
        self,
        ngrams: int = 1,
        min_df: int = 1,
        n_features: int = 2**22,
        *,
        tokenizer: str = "unicode",
        char_ngrams: tuple[int, int] | None = None,
    ) -> None:
        self.ngrams = ngrams
        self.min_df = min_df
        self.n_features = n_features
        self.tokenizer = tokenizer
        self.char_ngrams = char_ngrams

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model that was pickled or saved before there was a choice of terms keeps the ones that it had."""
        super().__setstate__({"tokenizer": "sklearn", "char_ngrams": None} | state)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return each column's term, as an array of strings. `input_features` is ignored.

        Of terms that share a hash bucket, the first that training met names the column. In a piece of a word, a star
        stands for the rest. A model that was stored without its terms gives "#" and the number of the bucket.
        """
        check_is_fitted(self)
        if not hasattr(self, "terms_"):
            return np.array([f"#{column}" for column in self.columns_.tolist()], object)
        return np.array(self.terms_.tobytes().decode().split("\n")[:-1], object)

    def _check_parameters(self) -> None:
        for name in ("ngrams", "min_df", "n_features"):
            value = getattr(self, name)
            if not (isinstance(value, Integral) and 1 <= int(value) < 2**31):
                raise ValueError(f"{name} must be a whole number from 1 to 2**31 - 1, got {value!r}.")
        if self.tokenizer not in ("unicode", "sklearn"):
            raise ValueError(f"tokenizer must be 'unicode' or 'sklearn', got {self.tokenizer!r}.")
        if (sizes := self.char_ngrams) is None:
            return
        is_pair = isinstance(sizes, tuple | list) and [isinstance(size, Integral) for size in sizes] == [True, True]
        if not (is_pair and 1 <= sizes[0] <= sizes[1] <= _LONGEST_PIECE):
            raise ValueError(
                f"char_ngrams must be a shortest and a longest length from 1 to {_LONGEST_PIECE}, such as (3, 5), "
                f"got {sizes!r}."
            )

    def _matrix(self, X: Any, glossary: Glossary | None = None) -> Any:
        self._check_parameters()
        return TermCounter(self.tokenizer, self.ngrams, self.char_ngrams, self.n_features, glossary).transform(X)

    def _fit_blocks(self, blocks: Iterable[Any]) -> Any:
        self._check_parameters()
        glossary = Glossary(self.n_features)
        last = self._fit(self._matrix(block, glossary) for block in blocks)
        self.terms_ = glossary.lines(self.columns_)
        return last

    def _learn(self, columns: np.ndarray, uses: np.ndarray, n_rows: int) -> None:
        kept = uses >= self.min_df
        super()._learn(columns[kept], uses[kept], n_rows)
        self.idf_ = 1.0 + np.log((1.0 + n_rows) / (1.0 + uses[kept]))

    def _keep(self, places: np.ndarray) -> None:
        super()._keep(places)
        self.idf_ = self.idf_[places]
        if hasattr(self, "terms_"):
            self.terms_ = take_lines(self.terms_, places)

    def _features(self, X: Any) -> Any:
        X = super()._features(X)
        idf = np.ascontiguousarray(self.idf_, np.float64)
        if idf.shape != self.columns_.shape:
            raise ValueError("idf_ must have one entry for each of columns_.")
        threads.run(kernels.weigh_rows, threads.parts(X.nnz), X.data, X.indices, X.indptr, idf)
        X.has_canonical_format = True
        return X
