"""From UTF-8 documents to the terms of `HashedTfidf`: tokens, runs of tokens, and pieces of words.

`split_tokens` rewrites the documents so that each token, and each run of tokens, is one slice of the result.
Stored models depend on every choice here. A different tokeniser needs a new name, and this one must stay.
"""

from typing import NamedTuple

import numpy as np

from .byte_access import get, put
from .hashing import BLANK, LANES, add_columns, begin_hash, decode
from .jit import helper, kernel

# An entry of the table of characters is shift << SHIFT_BITS | ASSIGNED | kind. Adding the shift folds the character.
SPACE, LETTER, MARK, UNSPACED, SYMBOL, FLAG, SELECTOR, IGNORED = range(8)
KIND_BITS = 7
ASSIGNED = 8
SHIFT_BITS = 4
_NEWLINE = ord("\n")
_STAR = ord("*")


class Spans(NamedTuple):
    """Span i is text[starts[i] : stops[i]]."""

    text: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@helper(forceinline=True)
def _encode(code: int, out: np.ndarray, size: int) -> int:
    """Append a code point in UTF-8, and return the new size."""
    if code < 0x80:
        put(out, size, code)
        return size + 1
    width = 2 + (code >= 0x800) + (code >= 0x10000)
    put(out, size, 0xF00 >> width | code >> 6 * (width - 1))
    put(out, size + 1, 0x80 | code >> 6 * (width - 2) & 0x3F)
    if width == 4:
        put(out, size + 2, 0x80 | code >> 6 & 0x3F)
    put(out, size + width - 1, 0x80 | code & 0x3F)
    return size + width


@kernel
def split_tokens(text: np.ndarray, ends: np.ndarray, table: np.ndarray, tokens: Spans, heads: np.ndarray) -> None:
    """Write the folded tokens. Document i, which ends in a newline, gets those from heads[i] to heads[i + 1] - 1.

    A blank follows each token, except inside a run of an unspaced script.
    """
    out = tokens.text
    at = size = n_tokens = 0
    heads[0] = 0
    for row in range(len(ends)):
        current = SPACE  # the kind of the token that is being written
        end = ends[row]
        while at < end:
            code, width = decode(text, at)
            at += width
            entry = get(table, code)
            kind = entry & KIND_BITS
            if kind != LETTER or current != LETTER:
                if kind == IGNORED:
                    continue
                if kind == SELECTOR:
                    if current == SYMBOL and get(out, size - 1) >= 0x80:
                        continue
                    kind = SYMBOL
                if kind == FLAG and current == FLAG:
                    current = SYMBOL  # two letters complete a flag
                elif kind != MARK or current == SPACE:
                    if current != SPACE:
                        put(tokens.stops, n_tokens, size)
                        n_tokens += 1
                        put(out, size, BLANK)
                        size += kind != UNSPACED or current != UNSPACED
                    current = LETTER if kind == MARK else kind
                    if kind == SPACE:
                        continue
                    put(tokens.starts, n_tokens, size)
            size = _encode(code + (entry >> SHIFT_BITS), out, size)
        heads[row + 1] = n_tokens


@kernel
def list_runs(tokens: Spans, heads: np.ndarray, longest: int, terms: Spans, keys: np.ndarray) -> int:
    """List the runs of up to `longest` tokens, and each pair with no blank inside; return their number.

    Each one's key is set to row << 32.
    """
    count = 0
    for row in range(len(heads) - 1):
        end = heads[row + 1]
        for first in range(heads[row], end):
            is_joined = first + 1 < end and get(tokens.stops, first) == get(tokens.starts, first + 1)
            for last in range(first, min(first + max(longest, 1 + is_joined), end)):
                put(terms.starts, count, get(tokens.starts, first))
                put(terms.stops, count, get(tokens.stops, last))
                put(keys, count, row << 32)
                count += 1
    return count


@helper(forceinline=True)
def _next_character(text: np.ndarray, at: int) -> int:
    return at + decode(text, at)[1]


@helper(forceinline=True)
def _append(text: np.ndarray, start: int, stop: int, out: np.ndarray, size: int) -> int:
    for at in range(start, stop):
        put(out, size + at - start, get(text, at))
    return size + stop - start


@kernel
def list_pieces(tokens: Spans, heads: np.ndarray, shortest: int, longest: int, pieces: Spans, keys: np.ndarray) -> int:
    """Write the character n-grams of each token of several characters; return their number.

    Either edge of the token counts as a character. A piece is written with a star on each side where it lacks the
    edge, so the 3-grams of "they" are th*, *the*, *hey* and *ey. Each one's key is set to row << 32.
    """
    text = tokens.text
    count = size = 0
    for row in range(len(heads) - 1):
        for token in range(heads[row], heads[row + 1]):
            left = get(tokens.starts, token)
            right = get(tokens.stops, token)
            if _next_character(text, left) == right:
                continue
            start = left
            has_left_edge = True
            while start < right:
                stop = start
                for n in range(1 + has_left_edge, longest + 1):
                    has_right_edge = stop == right
                    if not has_right_edge:
                        stop = _next_character(text, stop)
                    if n >= shortest and not (has_left_edge and has_right_edge):
                        put(pieces.starts, count, size)
                        put(pieces.text, size, _STAR)
                        size = _append(text, start, stop, pieces.text, size + (not has_left_edge))
                        put(pieces.text, size, _STAR)
                        size += not has_right_edge
                        put(pieces.stops, count, size)
                        put(keys, count, row << 32)
                        count += 1
                    if has_right_edge:
                        break
                if not has_left_edge:
                    start = _next_character(text, start)
                has_left_edge = False
    return count


@kernel
def hash_terms(terms: Spans, n_features: int, lanes: np.ndarray, keys: np.ndarray) -> None:
    """Add column << 1 | sign bit to each term's key. `lanes` is the scratch space of `hashing.hash_ngrams`."""
    for first in range(0, len(keys), LANES):
        last = min(first + LANES, len(keys))
        for i in range(first, last):
            start = get(terms.starts, i)
            begin_hash(terms.text, start, get(terms.stops, i) - start, lanes, i - first)
        add_columns(lanes, n_features, keys[first:last])


@kernel
def first_uses(keys: np.ndarray, seen: np.ndarray, places: np.ndarray) -> int:
    """List the places of the keys whose columns are not yet among the bits of `seen`, and add them there."""
    count = 0
    for i in range(len(keys)):
        column = keys[i] >> 1 & 0x7FFFFFFF
        bits = get(seen, column >> 3)
        if not bits >> (column & 7) & 1:
            put(seen, column >> 3, bits | 1 << (column & 7))
            put(places, count, i)
            count += 1
    return count


@kernel
def join_lines(spans: Spans, out: np.ndarray) -> None:
    """Copy the spans to `out`, with a newline after each."""
    size = 0
    for i in range(len(spans.starts)):
        size = _append(spans.text, get(spans.starts, i), get(spans.stops, i), out, size)
        put(out, size, _NEWLINE)
        size += 1
