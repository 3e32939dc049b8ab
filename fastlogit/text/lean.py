"""Features with only the columns that training saw. `features.py` makes scikit-learn's transformers of these."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..core import threads
from ..core.alerts import require_fitted
from ..kernels import tfidf as kernels
from .terms import Glossary, TermCounter, take_lines

_LONGEST_PIECE = 10
# A table over all the columns is faster than sorting the entries, unless there are more columns than this for each.
_COLUMNS_PER_ENTRY = 32


class LeanColumns:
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
        return self._as_output(self._features(self._fit_blocks([X])))

    def transform(self, X: Any) -> Any:
        """Return the features of `X` in CSR format, with a column for each of `columns_`."""
        require_fitted(self, "columns_")
        return self._as_output(self._features(self._matrix(X)))

    def _as_output(self, X: sparse.csr_array) -> Any:
        """Return the features in the class that the caller expects."""
        return X

    def _fit_blocks(self, blocks: Iterable[Any]) -> Any:
        """Learn the columns, and return the last block's matrix."""
        return self._fit(map(self._matrix, blocks))

    def _fit(self, matrices: Iterable[Any]) -> Any:
        columns = np.empty(0, np.int32)
        uses = np.empty(0, np.int64)
        n_rows = 0
        X: Any = None
        for X in matrices:
            if X.shape[1] <= _COLUMNS_PER_ENTRY * X.nnz:
                table = np.zeros(X.shape[1], X.indptr.dtype)
                kernels.tally(X.indices, table)
                used = np.flatnonzero(table != 0)
                counts = table[used]
            else:
                used, counts = np.unique(X.indices, return_counts=True)
            if n_rows:  # add the counts of the earlier blocks
                used, places = np.unique(np.append(columns, used), return_inverse=True)
                counts = np.bincount(places, np.append(uses, counts))
            columns = used.astype(np.int32)
            uses = counts
            n_rows += X.shape[0]
        self._learn(columns, uses, n_rows)
        return X

    def _features(self, X: Any) -> Any:
        """Renumber the columns of X, which is ours to overwrite, and drop those not in `columns_`."""
        # The table gives each input column its output column plus 1, or 0 if it is dropped.
        if X.shape[1] <= _COLUMNS_PER_ENTRY * X.nnz:
            columns = self.columns_[: np.searchsorted(self.columns_, X.shape[1])]
            table = np.zeros(X.shape[1], np.int32)
            table[columns] = np.arange(1, len(columns) + 1, dtype=np.int32)
        else:  # X is too wide for such a table, so first close the gaps between its columns
            used, X.indices[:] = np.unique(X.indices, return_inverse=True)
            places = np.searchsorted(self.columns_, used)
            table = ((places + 1) * (self.columns_.take(places, mode="clip") == used)).astype(np.int32)
        size = kernels.renumber(table, X.data, X.indices, X.indptr)
        return sparse.csr_array((X.data[:size], X.indices[:size], X.indptr), shape=(X.shape[0], len(self.columns_)))


class LeanSeenColumns(LeanColumns):
    """`SeenColumns`, which documents it, without scikit-learn."""

    def __init__(self, zero_based: bool = True) -> None:
        self.zero_based = zero_based

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return each column's name among `input_features`, or by default its index as a string."""
        require_fitted(self, "columns_")
        if input_features is not None:
            return np.asarray(input_features, object)[self.columns_]
        return np.array([str(column + (not self.zero_based)) for column in self.columns_.tolist()], object)

    def _matrix(self, X: Any) -> Any:
        matrix = sparse.csr_array(X, copy=True)
        matrix.check_format(full_check=True)  # the kernels trust the indices
        if (np.diff(matrix.indptr) < 0).any() or matrix.shape[1] >= 2**31:
            raise ValueError("X must be a valid sparse matrix with fewer than 2**31 columns.")
        return matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64, copy=False)


class LeanHashedTfidf(LeanColumns):
    """`HashedTfidf`, which documents it, without scikit-learn."""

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
        vars(self).update({"tokenizer": "sklearn", "char_ngrams": None} | state)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return each column's term, as an array of strings. `input_features` is ignored.

        Of terms that share a hash bucket, the first that training met names the column. In a piece of a word, a star
        stands for the rest. A model that was stored without its terms gives "#" and the number of the bucket.
        """
        require_fitted(self, "columns_")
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
        counter = TermCounter(self.tokenizer, int(self.ngrams), self.char_ngrams, int(self.n_features), glossary)
        return counter.transform(X)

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
