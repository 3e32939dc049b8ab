"""Counting the terms of `HashedTfidf` by their hashes, and keeping the text of each hash's first term.

Many terms are held as *lines*: one array of their UTF-8 bytes, with a newline after each. A million strings would take
ten times the memory, and most of a second to load.
"""

import unicodedata
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..core import threads
from ..kernels import terms as kernels
from ..kernels.hashing import LANES, PADDING
from ..kernels.terms import Spans
from . import counting, tokens


def _lines(spans: Spans, places: np.ndarray) -> np.ndarray:
    chosen = Spans(spans.text, spans.starts[places], spans.stops[places])
    out = np.empty((chosen.stops - chosen.starts).sum() + len(places), np.uint8)
    kernels.join_lines(chosen, out)
    return out


def take_lines(lines: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the lines at `places`, in that order."""
    lines = np.require(lines, np.uint8, ["C", "W"])
    stops = np.flatnonzero(lines == ord("\n"))
    return _lines(Spans(lines, np.append(0, stops[:-1] + 1), stops), places)


class _Hashed(NamedTuple):
    """Terms, and the key of each: row << 32 | column << 1 | sign bit."""

    terms: Spans
    keys: np.ndarray


class Glossary:
    """The first term that each column was given."""

    def __init__(self, n_features: int) -> None:
        self._seen = np.zeros(n_features // 8 + 1, np.uint8)  # a bit for each column
        self._columns: list[np.ndarray] = []
        self._lines: list[np.ndarray] = []

    def add(self, hashed: _Hashed) -> None:
        places = np.empty(len(hashed.keys), np.int64)
        places = places[: kernels.first_uses(hashed.keys, self._seen, places)]
        self._columns.append(hashed.keys[places] >> 1 & 0x7FFFFFFF)
        self._lines.append(_lines(hashed.terms, places))

    def lines(self, columns: np.ndarray) -> np.ndarray:
        """Return the terms of `columns`, all of which have been seen."""
        known = np.concatenate(self._columns)
        # Sorting each column with its place in the low bits is several times faster than an argsort.
        pairs = np.sort(known << 32 | np.arange(len(known)))
        places = pairs[np.searchsorted(pairs, columns.astype(np.int64) << 32)] & 0xFFFFFFFF
        return take_lines(np.concatenate(self._lines), places)


class TermCounter(NamedTuple):
    """Counts terms as `HashedTfidf`'s parameters define them, and tells `glossary` of each in the documents' order."""

    tokenizer: str
    ngrams: int
    char_ngrams: tuple[int, int] | None
    n_features: int
    glossary: Glossary | None

    def transform(self, X: Any) -> sparse.csr_array:
        documents = counting.listed(X)
        if not counting.are_strings(documents):
            counting.refuse_missing(documents)
            documents = counting.decoded(documents, lambda text: text.decode() if isinstance(text, bytes) else text)
        return counting.as_rows(documents, self._count_all, self.n_features)

    def _count_all(self, batches: list[list[str]], width: int) -> list[counting.Tally]:
        def count(texts: list[str]) -> tuple[list[_Hashed], counting.Tally]:
            kinds = self._terms(texts)
            counts = counting.tally(np.concatenate([hashed.keys for hashed in kinds]), len(texts), signed=False)
            return kinds if self.glossary else [], counts

        results = threads.each(count, batches, width)
        if self.glossary:
            for kinds, _ in results:
                for hashed in kinds:
                    self.glossary.add(hashed)
        return [counts for _, counts in results]

    def _terms(self, texts: list[str]) -> list[_Hashed]:
        """Return a batch's runs of tokens, and then any pieces of words."""
        if self.tokenizer == "unicode":
            units, heads = tokens.split(texts)
        else:
            composed = [unicodedata.normalize("NFC", text) for text in texts]
            text, starts, heads, _ = counting.split(composed, "word", lowercase=True)
            units = Spans(text, starts[: heads[-1]], starts[1 : heads[-1] + 1] - 1)
        counts = np.diff(heads)
        starts, stops, keys = np.empty((3, counts @ np.minimum(counts, max(self.ngrams, 2))), np.int64)
        runs = Spans(units.text, starts, stops)
        kinds = [_Hashed(runs, keys[: kernels.list_runs(units, heads, self.ngrams, runs, keys)])]
        if self.char_ngrams is not None:
            shortest, longest = map(int, self.char_ngrams)
            sizes = range(shortest, longest + 1)
            # Of the pieces of n characters, a byte begins at most one and is in at most n. Each has up to two stars.
            n_bytes = int((units.stops - units.starts).sum())
            starts, stops, keys = np.empty((3, (n_bytes + len(units.starts)) * len(sizes)), np.int64)
            pieces = Spans(np.empty(n_bytes * sum(sizes) + 2 * len(keys) + PADDING, np.uint8), starts, stops)
            kinds.append(_Hashed(pieces, keys[: kernels.list_pieces(units, heads, shortest, longest, pieces, keys)]))
        for hashed in kinds:
            kernels.hash_terms(hashed.terms, self.n_features, np.empty(6 * LANES, np.uint32), hashed.keys)
        return kinds
