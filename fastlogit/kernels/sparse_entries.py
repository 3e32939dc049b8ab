"""Loops over a sparse matrix's entries: checking, counting, selecting and scaling its columns, and its rows' norms."""

from typing import Any

import numpy as np

from .jit import kernel
from .layouts import Csr
from .parts import share
from .simd import cast, item, lanes, load, splat, total


@kernel
def largest_index(part: int, n_parts: int, indices: np.ndarray, out: np.ndarray) -> None:
    """Set out[part] to the largest of a part of `indices`, which are unsigned."""
    start, stop = share(part, n_parts, len(indices))
    piece = indices[start:stop]
    top = out[part]
    for at in range(len(piece)):
        top = max(top, piece[at])
    out[part] = top


@kernel
def find_row_heads(part: int, n_parts: int, rows: np.ndarray, heads: np.ndarray, is_unordered: np.ndarray) -> None:
    """From the entries' `rows`, write CSR's `indptr` up to the last row that has one, or set is_unordered[part]."""
    start, stop = share(part, n_parts, len(rows))
    previous = np.int64(item(rows, start - 1)) if start else -1
    for at in range(start, stop):
        row = np.int64(item(rows, at))
        if row != previous:
            if row < previous:
                is_unordered[part] = True
                return
            for i in range(previous + 1, row + 1):
                heads[i] = at
            previous = row


@kernel
def mark_columns(part: int, n_parts: int, bounds: np.ndarray, X: Csr, used: np.ndarray) -> None:
    for i in range(bounds[part], bounds[part + 1]):
        for at in range(X.starts[i], X.stops[i]):
            j = X.indices[np.uint64(at)]
            if not used[j]:  # writing only once keeps the threads from fighting over cache lines
                used[j] = True


@kernel
def count_entries(part: int, n_parts: int, bounds: np.ndarray, X: Csr, position: np.ndarray, out: np.ndarray) -> None:
    """Set out[part] to the number of entries that `keep_columns` will copy."""
    count = 0
    for i in range(bounds[part], bounds[part + 1]):
        for at in range(X.starts[i], X.stops[i]):
            count += item(position, item(X.indices, at)) > 0
    out[part] = count


@kernel
def keep_columns(
    part: int, n_parts: int, bounds: np.ndarray, heads: np.ndarray, X: Csr, position: np.ndarray, out: Csr
) -> None:
    """Copy to `out` the entries whose column has a `position`, counted from 1. Each part needs one spare entry."""
    head = np.uint64(heads[part])
    for i in range(bounds[part], bounds[part + 1]):
        out.starts[i] = head
        for at in range(X.starts[i], X.stops[i]):
            j = item(position, item(X.indices, at))
            out.data[head] = item(X.data, at)
            out.indices[head] = j - 1
            head += np.uint64(j > 0)
        out.stops[i] = head


@kernel
def squared_norms(part: int, n_parts: int, bounds: np.ndarray, X: Csr, out: np.ndarray) -> None:
    for i in range(bounds[part], bounds[part + 1]):
        sums = splat(out, 0)
        stop = X.stops[i]
        for at in range(X.starts[i], stop, lanes(out)):
            value = load(X.data, at, stop - at, out)
            sums += value * value
        out[i] = total(sums)


@kernel
def scale_columns(part: int, n_parts: int, bounds: np.ndarray, X: Csr, factors: Any, out: Any, norms: Any) -> None:
    """Set `out` to X's values times their columns' `factors`, and `norms` to the new rows' squared norms."""
    for i in range(bounds[part], bounds[part + 1]):
        norm = cast(out, 0)
        for at in range(X.starts[i], X.stops[i]):
            value = cast(out, item(X.data, at)) * item(factors, item(X.indices, at))
            out[np.uint64(at)] = value
            norm += value * value
        norms[i] = norm
