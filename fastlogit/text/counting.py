"""From documents to a matrix of counts, a batch at a time: what `HashingVectorizer` and `HashedTfidf` share."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ..core import threads
from ..io.growing import GrowingCsr
from ..kernels import hashing

# The keys of this many characters stay in the L2 cache while they are sorted.
_BATCH_CHARACTERS = 1 << 17
_BATCHES_PER_THREAD = 8  # between writes to the matrix: enough to share evenly, few enough to reuse memory
_SPLITTERS = {
    "word": hashing.split_words,
    "char": hashing.split_characters,
    "char_wb": hashing.split_padded_words,
}
_SAME_CASE = np.arange(256, dtype=np.uint8)
_LOWER_CASE = np.frombuffer(_SAME_CASE.tobytes().lower(), np.uint8).copy()

Tally = tuple[np.ndarray, np.ndarray]  # a batch's packed entries, and where each row's entries end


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


def tally(keys: np.ndarray, n_rows: int, signed: bool) -> Tally:
    """Overwrite a batch's keys with its packed entries."""
    keys.sort()  # NumPy's SIMD sort, which releases the GIL
    ends = np.zeros(n_rows, np.int64)
    return keys[: hashing.count_keys(keys, signed, ends)], ends


def split(texts: list[str], analyzer: str, lowercase: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Split a batch as scikit-learn's `analyzer` does.

    Return its units, their starts, the groups and the groups' rows, as kernels/hashing.py defines them.
    """
    is_padded = analyzer == "char_wb"
    if lowercase:  # the kernels lower ASCII; the rest can depend on context, as a final sigma does
        texts = [text if text.isascii() else text.lower() for text in texts]
    # A lone surrogate is in no word, but it would be in a character n-gram, which then has no UTF-8.
    joined, ends = as_lines(texts, "surrogatepass" if analyzer == "word" else "strict")

    room = len(joined) * (2 if is_padded else 1) + hashing.PADDING
    out = np.empty(room, np.uint8)
    starts = np.empty(room, np.int64)
    groups, rows = np.empty((2, (len(joined) // 2 if is_padded else len(texts)) + 2), np.int64)
    tables = _kinds(joined.isascii()), _LOWER_CASE if lowercase else _SAME_CASE
    n_groups = _SPLITTERS[analyzer](np.frombuffer(joined, np.uint8), ends, *tables, out, starts, groups, rows)
    return out, starts, groups[: n_groups + 1], rows[:n_groups]


def as_rows(
    texts: list[str],
    count_all: Callable[[list[list[str]], int], list[Tally]],
    n_features: int,
    dtype: Any = np.float64,
    binary: bool = False,
    power: int = 0,
) -> sparse.csr_array:
    """Return a row for each text. `count_all(batches, n_threads)` gives each batch's tally.

    A `power` of 1 or 2 divides each row by that norm.
    """

    def write(job: tuple[Tally, Any]) -> None:
        (entries, ends), (indices, data) = job
        hashing.write_rows(entries, ends, binary, power, indices, data)

    matrix = GrowingCsr(dtype)
    for batches, width, done in _waves(texts):
        tallies = count_all(batches, width)
        room = matrix.extend([ends for _, ends in tallies], done)
        threads.each(write, zip(tallies, room, strict=True), width)
    return matrix.finish(n_features)


def listed(X: Any) -> list[Any]:
    """Return the user's documents as a list, which has at least one."""
    if isinstance(X, str | bytes):
        raise ValueError("Iterable over raw text documents expected, string object received.")
    if hasattr(type(X), "columns"):  # iterating over a frame would hash the names of its columns
        raise ValueError("Expected one column of documents, got a table. Pass table['column'].")
    documents = X.tolist() if hasattr(X, "tolist") else list(X)
    if not documents:
        raise ValueError("Cannot vectorize an empty sequence of documents.")
    return documents


def are_strings(documents: list[Any]) -> bool:
    return set(map(type, documents)) == {str}


def refuse_missing(documents: list[Any]) -> None:
    if are_strings(documents):
        return
    for position, document in enumerate(documents):
        if document is None or isinstance(document, float) or type(document).__name__ == "NAType":
            raise ValueError(f"The document at position {position} is {document!r}, not text.")


def decoded(documents: list[Any], decode: Callable[[Any], Any]) -> list[str]:
    """Return what `decode` makes of each document, which must be text."""
    texts = list(map(decode, documents))
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"The document at position {position} is a {type(text).__name__}, not text.")
    return texts
