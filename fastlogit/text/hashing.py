"""scikit-learn's HashingVectorizer on compiled kernels."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.feature_extraction import text as sklearn_text

from ..core import threads
from ..io.growing import GrowingCsr
from ..kernels import hashing

# The keys of this many characters stay in the L2 cache while they are sorted.
_BATCH_CHARACTERS = 1 << 17
_BATCHES_PER_THREAD = 8  # between writes to the matrix: enough to share evenly, few enough to reuse memory
_DEFAULT_PATTERN = r"(?u)\b\w\w+\b"
_SPLITTERS = {
    "word": hashing.split_words,
    "char": hashing.split_characters,
    "char_wb": hashing.split_padded_words,
}
_POWERS = {None: 0, "l1": 1, "l2": 2}
_HOOKS = ("decode", "build_analyzer", "build_preprocessor", "build_tokenizer", "get_stop_words")
_SAME_CASE = np.arange(256, dtype=np.uint8)
_LOWER_CASE = np.frombuffer(_SAME_CASE.tobytes().lower(), np.uint8).copy()


@functools.cache
def _kinds(ascii_only: bool) -> np.ndarray:
    r"""Mark the code points that this Python's \w and \s match. Unicode has none above plane 3."""
    characters = np.arange(0x80 if ascii_only else 0x40000, dtype=np.uint32).view("U1")
    word = np.strings.isalnum(characters)
    word[ord("_")] = True
    return (word * hashing.WORD + np.strings.isspace(characters) * hashing.SPACE).astype(np.uint8)


def _waves(texts: list[str]) -> Iterator[tuple[list[list[str]], int, float]]:
    """Yield a few batches of documents at a time, the threads to use on them, and the share of all text then done."""
    sizes = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    cuts = np.flatnonzero(np.diff(sizes // _BATCH_CHARACTERS)) + 1
    batches = list(itertools.starmap(slice, itertools.pairwise([0, *cuts.tolist(), len(texts)])))
    width = threads.parts(sizes[-1])
    step = _BATCHES_PER_THREAD * width
    for first in range(0, len(batches), step):
        wave = batches[first : first + step]
        yield [texts[batch] for batch in wave], width, sizes[wave[-1].stop - 1] / sizes[-1]


def as_lines(texts: list[str], errors: str) -> tuple[bytes, np.ndarray]:
    """Return the documents in UTF-8 with a newline after each, and where each one's newline ends."""
    encoded = [text.encode("utf-8", errors) for text in texts]
    return b"\n".join([*encoded, b""]), np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)) + 1)


def tally(keys: np.ndarray, n_rows: int, signed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Overwrite a batch's keys with its packed entries. Return those, and where each row's end."""
    keys.sort()  # NumPy's SIMD sort, which releases the GIL
    ends = np.zeros(n_rows, np.int64)
    return keys[: hashing.count_keys(keys, signed, ends)], ends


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
        documents = self._listed(X)
        if not self._is_compiled():
            return super().transform(documents)
        texts = documents
        if self.input != "content" or set(map(type, documents)) != {str}:
            texts = [self._decoded(document, position) for position, document in enumerate(documents)]
        matrix = GrowingCsr(np.float64 if self.norm and np.dtype(self.dtype).kind == "i" else self.dtype)
        for batches, width, done in _waves(texts):
            counted = self._count_all(batches, width)
            room = matrix.extend([ends for _, ends in counted], done)
            threads.each(self._write, zip(counted, room, strict=True), width)
        return matrix.finish(self.n_features)

    def _listed(self, X: Any) -> list[Any]:
        if isinstance(X, str | bytes):
            raise ValueError("Iterable over raw text documents expected, string object received.")
        if hasattr(type(X), "columns"):  # iterating over a frame would hash the names of its columns
            raise ValueError("Expected one column of documents, got a table. Pass table['column'].")
        documents = X.tolist() if hasattr(X, "tolist") else list(X)
        if not documents:
            raise ValueError("Cannot vectorize an empty sequence of documents.")
        # A callable may well accept documents that are not text.
        if not (callable(self.analyzer) or self.preprocessor) and set(map(type, documents)) != {str}:
            for position, document in enumerate(documents):
                if document is None or isinstance(document, float) or type(document).__name__ == "NAType":
                    raise ValueError(f"The document at position {position} is {document!r}, not text.")
        return documents

    def _decoded(self, document: Any, position: int) -> str:
        text = self.decode(document)
        if not isinstance(text, str):
            raise ValueError(f"The document at position {position} is a {type(text).__name__}, not text.")
        return text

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

    def _split(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return a batch's units, their starts, the groups and the groups' rows, as kernels/hashing.py defines them."""
        words, padded = self.analyzer == "word", self.analyzer == "char_wb"
        if self.lowercase:  # the kernels lower ASCII; the rest can depend on context, as a final sigma does
            texts = [text if text.isascii() else text.lower() for text in texts]
        # A lone surrogate is in no word, but it would be in a character n-gram, which then has no UTF-8.
        joined, ends = as_lines(texts, "surrogatepass" if words else "strict")

        room = len(joined) * (2 if padded else 1) + hashing.PADDING
        out, starts = np.empty(room, np.uint8), np.empty(room, np.int64)
        groups, rows = np.empty((2, (len(joined) // 2 if padded else len(texts)) + 2), np.int64)
        tables = _kinds(joined.isascii()), _LOWER_CASE if self.lowercase else _SAME_CASE
        n_groups = _SPLITTERS[self.analyzer](np.frombuffer(joined, np.uint8), ends, *tables, out, starts, groups, rows)
        return out, starts, groups[: n_groups + 1], rows[:n_groups]

    def _count_all(self, batches: list[list[str]], width: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the `tally` of each batch, from `width` threads."""
        return threads.each(self._count, batches, width)

    def _count(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        out, starts, groups, rows = self._split(texts)
        min_n, max_n = map(int, self.ngram_range)
        n_units = np.diff(groups)
        keys = np.empty(n_units @ np.maximum(np.minimum(n_units, max_n) - min_n + 1, 1), np.int64)
        options = int(self.analyzer == "word"), self.analyzer == "char_wb", min_n, max_n, int(self.n_features)
        heads = np.empty(6 * hashing.LANES, np.uint32)
        keys = keys[: hashing.hash_ngrams(out, starts, groups, rows, *options, heads, keys)]
        return tally(keys, len(texts), bool(self.alternate_sign))

    def _write(self, batch: tuple[Any, Any]) -> None:
        (entries, ends), (indices, data) = batch
        hashing.write_rows(entries, ends, bool(self.binary), _POWERS[self.norm], indices, data)
