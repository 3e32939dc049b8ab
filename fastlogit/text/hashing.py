"""scikit-learn's HashingVectorizer on compiled kernels."""

import functools
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.feature_extraction import text as sklearn_text

from ..core import threads
from ..io.growing import in_sklearn_class
from ..kernels import hashing
from . import counting

_DEFAULT_PATTERN = r"(?u)\b\w\w+\b"
_POWERS = {None: 0, "l1": 1, "l2": 2}
_HOOKS = ("decode", "build_analyzer", "build_preprocessor", "build_tokenizer", "get_stop_words")


class HashingVectorizer(sklearn_text.HashingVectorizer):
    """Turn documents into a sparse matrix of hashed n-gram counts, on all threads.

    The parameters and the output are those of :class:`sklearn.feature_extraction.text.HashingVectorizer`.
    Accent stripping, stop words, a token pattern and callables are handed over to it, and run at its speed.

    Examples
    --------
    >>> HashingVectorizer(ngram_range=(1, 2)).transform(["good film", "bad film"]).shape
    (2, 1048576)
    """

    def transform(self, X: Iterable[Any]) -> Any:
        """Return one row for each document.

        Parameters
        ----------
        X : iterable of str or bytes
            The documents; file names or files if `input` says so.

        Returns
        -------
        sparse matrix of shape (n_documents, n_features)
            In CSR format, with sorted indices.
        """
        documents = counting.listed(X)
        if not (callable(self.analyzer) or self.preprocessor):  # a callable may well accept what is not text
            counting.refuse_missing(documents)
        if not self._is_compiled():
            return super().transform(documents)
        if self.input != "content" or not counting.are_strings(documents):
            documents = counting.decoded(documents, self.decode)
        dtype = np.float64 if self.norm and np.dtype(self.dtype).kind == "i" else self.dtype
        count_all = functools.partial(threads.each, self._count)
        matrix = counting.as_rows(documents, count_all, self.n_features, dtype, bool(self.binary), _POWERS[self.norm])
        return in_sklearn_class(matrix)

    def _is_compiled(self) -> bool:
        """Say whether the kernels cover these options. Invalid ones are left for scikit-learn to reject."""
        min_n, max_n = self.ngram_range
        whole = all(isinstance(number, Integral) for number in (min_n, max_n, self.n_features))
        default_words = self.tokenizer is self.stop_words is None and self.token_pattern == _DEFAULT_PATTERN
        return (
            (whole and 1 <= min_n <= max_n < 2**31 and 1 <= self.n_features < 2**31)
            and (self.analyzer in ("char", "char_wb") or (self.analyzer == "word" and default_words))
            and (self.preprocessor is None and not self.strip_accents and self.norm in _POWERS)
            and np.dtype(self.dtype) in (np.float64, np.float32, np.int64, np.int32)
            and all(getattr(type(self), hook) is getattr(HashingVectorizer, hook) for hook in _HOOKS)
        )

    def _count(self, texts: list[str]) -> counting.Tally:
        out, starts, groups, rows = counting.split(texts, self.analyzer, self.lowercase)
        min_n, max_n = map(int, self.ngram_range)
        n_units = np.diff(groups)
        keys = np.empty(n_units @ np.maximum(np.minimum(n_units, max_n) - min_n + 1, 1), np.int64)
        options = int(self.analyzer == "word"), self.analyzer == "char_wb", min_n, max_n, int(self.n_features)
        heads = np.empty(6 * hashing.LANES, np.uint32)
        keys = keys[: hashing.hash_ngrams(out, starts, groups, rows, *options, heads, keys)]
        return counting.tally(keys, len(texts), bool(self.alternate_sign))
