"""From UTF-8 documents to rows of hashed n-gram counts.

A `split_*` kernel rewrites the documents as a run of units (words or characters), so that every n-gram is
one slice of `out`. Unit u begins at `starts[u]`. N-grams stay inside a group (a document, or for `char_wb`
a word); group g holds units `groups[g]` to `groups[g + 1] - 1` and belongs to row `rows[g]`.
Each returns the number of groups.
"""

import math
from typing import Any

import numpy as np

from .byte_access import four_bytes_at, get, mask, put
from .jit import helper, kernel

# The entries of `kinds`, a table by code point.
WORD = 1
SPACE = 2
PADDING = 20  # hashing reads, and ignores, up to this many bytes past the last unit
LANES = 256
BLANK = 32
_LOW_HALF = 0xFFFFFFFF


@helper(forceinline=True)
def decode(text: np.ndarray, at: int) -> tuple[int, int]:
    """Return the code point and the width in bytes of the character at `at`."""
    code = get(text, at)
    width = 1
    if code >= 0x80:
        width = 2 + (code >= 0xE0) + (code >= 0xF0)
        code &= 0x7F >> width
        for i in range(1, width):
            code = code << 6 | get(text, at + i) & 0x3F
    return code, width


@helper(forceinline=True)
def _character(text: np.ndarray, at: int, kinds: np.ndarray) -> tuple[int, int]:
    """Return the kind and the width in bytes of the character at `at`."""
    code, width = decode(text, at)
    return get(kinds, min(code, len(kinds) - 1)), width


@helper(forceinline=True)
def _copy(text: np.ndarray, at: int, width: int, cases: np.ndarray, out: np.ndarray, size: int) -> None:
    put(out, size, get(cases, get(text, at)))
    if width > 1:  # spelled out, because LLVM would vectorise a loop of at most three steps
        put(out, size + 1, get(text, at + 1))
        put(out, size + width - 1, get(text, at + width - 1))
        if width == 4:
            put(out, size + 2, get(text, at + 2))


@kernel
def split_words(
    text: np.ndarray,
    ends: np.ndarray,
    kinds: np.ndarray,
    cases: np.ndarray,
    out: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Keep runs of two or more word characters, each followed by a blank. A newline ends each document."""
    at = size = n_units = 0
    starts[0] = groups[0] = 0
    for row in range(len(ends)):
        run = 0
        kept = size
        end = ends[row]
        while at < end:
            kind, width = _character(text, at, kinds)
            _copy(text, at, width, cases, out, size)
            at += width
            inside = mask(kind == WORD)
            closes = ~inside & mask(run > 1)
            put(out, size + (width & inside), BLANK)
            kept += (size + 1 - kept) & closes
            n_units -= closes
            put(starts, n_units, kept)
            size = kept + ((size + width - kept) & inside)
            run = (run + 1) & inside
        groups[row + 1] = n_units
        rows[row] = row
    return len(ends)


@kernel
def split_characters(
    text: np.ndarray,
    ends: np.ndarray,
    kinds: np.ndarray,
    cases: np.ndarray,
    out: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Keep every character, but turn a run of two or more spaces of any kind into one blank."""
    at = size = n_units = 0
    starts[0] = groups[0] = 0
    for row in range(len(ends)):
        before = 0
        end = ends[row] - 1
        while at < end:
            kind, width = _character(text, at, kinds)
            if kind & before & SPACE:
                size = starts[n_units - 1] + 1
                put(out, size - 1, BLANK)
            else:
                _copy(text, at, width, cases, out, size)
                size += width
                n_units += 1
            put(starts, n_units, size)
            at = at + width
            before = kind
        at += 1
        groups[row + 1] = n_units
        rows[row] = row
    return len(ends)


@kernel
def split_padded_words(
    text: np.ndarray,
    ends: np.ndarray,
    kinds: np.ndarray,
    cases: np.ndarray,
    out: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Make a group of each run of characters between spaces, with a blank on either side."""
    at = size = n_units = n_groups = 0
    starts[0] = groups[0] = 0
    for row in range(len(ends)):
        outside = True
        while at < ends[row]:
            kind, width = _character(text, at, kinds)
            if (kind == SPACE) != outside:
                put(out, size, BLANK)
                size = size + 1
                n_units = n_units + 1
                outside = not outside
                put(starts, n_units, size)
                groups[n_groups + 1] = n_units
                rows[n_groups] = row
                n_groups += outside
            if not outside:
                _copy(text, at, width, cases, out, size)
                size = size + width
                n_units = n_units + 1
                put(starts, n_units, size)
            at += width
    return n_groups


@helper(forceinline=True)
def _rotate(value: Any, bits: int) -> Any:
    return np.uint32(np.uint32(value) << bits | np.uint32(value) >> (32 - bits))


@helper(forceinline=True)
def _scramble(block: Any) -> Any:
    return np.uint32(_rotate(block * 0xCC9E2D51, 15) * 0x1B873593)


@helper(forceinline=True)
def _absorb(state: Any, block: Any) -> Any:
    return np.uint32(_rotate(state ^ _scramble(block), 13) * 5 + 0xE6546B64)


@helper(forceinline=True)
def _finish(state: Any, tail: Any, length: Any) -> Any:
    """Return MurmurHash3 (Austin Appleby; 32 bits, seed 0) from the state after the last whole block."""
    state = np.uint32(state ^ _scramble(tail & ((1 << 8 * (length & 3)) - 1)) ^ length)
    state = np.uint32((state ^ state >> 16) * 0x85EBCA6B)
    state = np.uint32((state ^ state >> 13) * 0xC2B2AE35)
    return np.uint32(state ^ state >> 16)


@helper(forceinline=True)
def begin_hash(text: np.ndarray, at: int, length: int, heads: np.ndarray, lane: int) -> None:
    """Hash all but the last 15 bytes or fewer, and leave the rest in a lane of `heads` for `add_columns`."""
    state = np.uint32(0)
    skipped = 0
    while length - skipped >= 16:
        for _ in range(4):
            state = _absorb(state, four_bytes_at(text, at + skipped))
            skipped += 4
    for i in range(4):
        put(heads, i * LANES + lane, four_bytes_at(text, at + skipped + 4 * i))
    put(heads, 4 * LANES + lane, state)
    put(heads, 5 * LANES + lane, length)


@kernel
def hash_ngrams(
    text: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    rows: np.ndarray,
    gap: int,
    keep_short: bool,
    min_n: int,
    max_n: int,
    n_features: int,
    heads: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Write row << 32 | column << 1 | sign bit for each n-gram; return how many there are.

    `gap` bytes separate units. With `keep_short`, a group of fewer than `min_n` units counts as one n-gram.
    `heads` is scratch space for LANES unfinished hashes: a run each of four blocks, states and lengths.
    """
    size = waiting = 0
    for group in range(len(rows)):
        first = groups[group]
        n_units = groups[group + 1] - groups[group]
        row = rows[group] << 32
        for n in range(min(min_n, n_units) if keep_short else min_n, min(max_n, n_units) + 1):
            for unit in range(first, first + n_units - n + 1):
                at = get(starts, unit)
                begin_hash(text, at, get(starts, unit + n) - gap - at, heads, waiting)
                put(keys, size + waiting, row)
                waiting += 1
                if waiting == LANES:
                    add_columns(heads, n_features, keys[size : size + waiting])
                    size = size + waiting
                    waiting = 0
    add_columns(heads, n_features, keys[size : size + waiting])
    return size + waiting


@helper
def add_columns(heads: np.ndarray, n_features: int, keys: np.ndarray) -> None:
    """Finish many hashes side by side, in a loop that vectorises, and add column and sign to `keys`."""
    inverse = 1.0 / n_features
    for i in range(len(keys)):
        tail = heads[i]
        state = heads[4 * LANES + i]
        length = heads[5 * LANES + i]
        for block in range(1, 4):
            absorbed = _absorb(state, tail)
            following = heads[block * LANES + i]
            whole = length & 12 >= 4 * block
            state = absorbed if whole else state
            tail = following if whole else tail
        value = np.int32(_finish(state, tail, length))
        # No processor divides integers in vectors. The half keeps rounding from crossing a whole number.
        magnitude = abs(np.float64(value))
        column = np.int32(magnitude - np.floor((magnitude + 0.5) * inverse) * n_features)
        keys[i] |= np.int64(column) << 1 | (value < 0)


@kernel
def count_keys(keys: np.ndarray, signed: bool, ends: np.ndarray) -> int:
    """Overwrite sorted keys with count << 32 | column, one for each run; return the number of these entries.

    `ends` arrives as zeros and leaves with the end of each row's entries.
    """
    size = 0
    count = 0
    before = -1
    step = 2 * signed
    for i in range(len(keys)):
        key = keys[i]
        entry = key >> 1
        new = mask(entry != before)
        size -= new
        count = (count & ~new) + 1 - step * (key & 1)
        put(keys, size - 1, count << 32 | entry & 0x7FFFFFFF)
        put(ends, key >> 32, size)
        before = entry
    for row in range(1, len(ends)):
        ends[row] = max(ends[row], ends[row - 1])
    return size


@helper(forceinline=True, fastmath={"reassoc"})
def normalise(values: np.ndarray, power: int) -> None:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * values[i] if power == 2 else abs(values[i])
    if total > 0.0:
        total = math.sqrt(total) if power == 2 else total
        for i in range(len(values)):
            values[i] /= total


@kernel
def write_rows(
    entries: np.ndarray, ends: np.ndarray, binary: bool, power: int, indices: np.ndarray, data: np.ndarray
) -> None:
    """Unpack the result of `count_keys`, and give each row an L1 or L2 norm of 1 if `power` is 1 or 2."""
    for i in range(len(entries)):
        indices[i] = entries[i] & _LOW_HALF
        data[i] = 1 if binary else np.int32(entries[i] >> 32)
    if power:
        for row in range(len(ends)):
            normalise(data[ends[row - 1] if row else 0 : ends[row]], power)
