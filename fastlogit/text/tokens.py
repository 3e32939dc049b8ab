"""The default tokeniser. It follows Unicode 14 on every Python, so that a stored model finds the same tokens."""

import functools
import re
import unicodedata
from importlib import resources

import numpy as np

from ..kernels import terms as kernels
from ..kernels.hashing import PADDING
from ..kernels.terms import Spans
from .counting import as_lines


@functools.cache
def _table() -> np.ndarray:
    """Return each code point's entry. buildtools/characters.py has the rules."""
    with (resources.files(__package__) / "characters.npy").open("rb") as file:
        entries, lengths = np.load(file)
    return np.repeat(entries.astype(np.int32), lengths)


@functools.cache
def _assigned_run() -> re.Pattern[str]:
    is_assigned = _table() & kernels.ASSIGNED != 0
    edges = np.flatnonzero(np.diff(is_assigned, prepend=False, append=False)).reshape(-1, 2)
    return re.compile("[" + "".join(f"{chr(first)}-{chr(end - 1)}" for first, end in edges.tolist()) + "]+")


def _composed(text: str) -> str:
    """Return Unicode 14's NFC form. Later versions give the same for its characters, but compose some newer ones."""
    return _assigned_run().sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


def split(texts: list[str]) -> tuple[Spans, np.ndarray]:
    """Return the tokens of a batch of documents. Document i has those from heads[i] to heads[i + 1] - 1."""
    # An accent may be stored as a character of its own, as macOS often does.
    texts = [text if unicodedata.is_normalized("NFC", text) else _composed(text) for text in texts]
    joined, ends = as_lines(texts, "surrogatepass")
    # A character of one byte may gain a blank, and one of two bytes may also grow by a byte as it is folded.
    tokens = Spans(np.empty(2 * len(joined) + PADDING, np.uint8), *np.empty((2, len(joined)), np.int64))
    heads = np.empty(len(texts) + 1, np.int64)
    kernels.split_tokens(np.frombuffer(joined, np.uint8), ends, _table(), tokens, heads)
    return Spans(tokens.text, tokens.starts[: heads[-1]], tokens.stops[: heads[-1]]), heads
