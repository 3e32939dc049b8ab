"""The table that stochastic descent keeps its coefficients in, and how rows read and write it.

A feature's entry is one running sum z per output, then its stiffness. Its coefficients are
soft_threshold(z, l1) / (stiffness + l2), where l1 and l2 total the penalty of all steps so far. So a
step penalises every coefficient by changing two numbers, as in dual averaging (Xiao 2010).
The table is (n_outputs + 1, n_features) beside dense rows and the transpose of that beside sparse ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .gather import add_pairs, load_pairs, root
from .jit import helper, kernel, method
from .layouts import add_outer, lookahead
from .parts import share
from .passes import clear
from .simd import (
    add_item,
    cast,
    item,
    lanes,
    largest,
    load,
    maximum,
    prefetch,
    splat,
    store,
    total,
)
from .tiles import add_dots, add_product

add_batch_scores = method("add_batch_scores")
add_batch = method("add_batch")
add_quartics = method("add_quartics")
add_weights = method("add_weights")

_STRIP = 16  # entries: one cache line of indices


@helper(forceinline=True)
def _shrunk(z: Any, l1: Any) -> Any:
    return z - max(min(z, l1), -l1)


@helper(forceinline=True)
def _shrunk_lanes(z: Any, l1: Any) -> Any:
    return maximum(0.0, z - l1) - maximum(0.0, 0.0 - z - l1) if l1 else z


@helper
def _gather(X: Any, rows: Any, first: int, last: int, block: Any) -> None:
    """Copy rows[first:last], centred, to `block`."""
    width = X.values.shape[1]
    ahead = 2 + 512 // (width + 16)
    for t in range(first, last):
        source, later = item(rows, t) * width, item(rows, min(t + ahead, len(rows) - 1)) * width
        prefetch(X.values, later + width - 1)
        for j in range(0, width, lanes(block)):
            prefetch(X.values, later + j)
            x = load(X.values, source + j, width - j, block) - load(X.centre, j, width - j, block)
            store(block, (t - first) * width + j, width - j, x)


class DenseRows(NamedTuple):
    """A C-ordered matrix less a centre. Its scratch holds the coefficients, then a block of rows."""

    values: np.ndarray
    centre: np.ndarray

    def add_batch_scores(
        self, rows: Any, first: int, last: int, again: bool, table: Any, l1: float, l2: float, scratch: Any,
        out: Any,
    ) -> None:  # fmt: skip
        """Add the scores of rows[first:last] to `out`. `again` says that the last call had the same rows."""
        n_outputs, width = len(out), table.shape[1]
        coef, block = scratch[:n_outputs], scratch[n_outputs:]
        for j in range(0, width, lanes(table)):
            inverse = 1.0 / (load(table, n_outputs * width + j, width - j, table) + l2)
            for at in range(j, n_outputs * width, width):
                store(coef, at, width - j, _shrunk_lanes(load(table, at, width - j, table), l1) * inverse)
        for start in range(first, last, len(block)):
            stop = min(start + len(block), last)
            if not again or last - first > len(block):
                _gather(self, rows, start, stop, block)
            add_dots(coef, block[: stop - start], 0, out[:, start - first :])

    def add_batch(self, rows: Any, first: int, last: int, pushes: Any, scratch: Any, table: Any) -> None:
        """Add the rows just scored, weighted by `pushes`, to the table."""
        block = scratch[len(pushes) :]
        for start in range(first, last, len(block)):
            stop = min(start + len(block), last)
            if last - first > len(block):
                _gather(self, rows, start, stop, block)
            add_product(pushes[:, start - first :], block[: stop - start], 0, table)

    def add_quartics(self, i: int, weight: float, out: Any) -> None:
        """Add `weight` times the fourth powers of row i to `out`."""
        width = self.values.shape[1]
        for j in range(0, width, lanes(out)):
            prefetch(self.values, i * width + j + 1024)
            x = load(self.values, i * width + j, width - j, out) - load(self.centre, j, width - j, out)
            store(out, j, width - j, load(out, j, width - j, out) + (x * x) * (x * x) * weight)

    def add_weights(self, table: Any, l1: float, l2: float, factor: float, out: Any) -> None:
        """Add `factor` times the coefficients to `out`, and the centre's shift to its last row."""
        for k in range(len(table) - 1):
            for j in range(table.shape[1]):
                weight = factor * _shrunk(table[k, j], l1) / (table[-1, j] + l2)
                out[j, k] += weight
                out[-1, k] -= weight * self.centre[j]


@helper(forceinline=True)
def _fetch_entries(X: Any, at: int) -> int:
    prefetch(X.data, at)
    prefetch(X.data, at + _STRIP // 2)
    prefetch(X.indices, at)
    return at + _STRIP


@helper(forceinline=True)
def _fetch_features(X: Any, at: int, n_outputs: int, table: Any) -> int:
    if at + _STRIP <= len(X.indices):
        if n_outputs == 1:
            for q in range(_STRIP):
                prefetch(table, 2 * item(X.indices, at + q))
        else:
            for q in range(_STRIP):
                j = item(X.indices, at + q) * (n_outputs + 1)
                prefetch(table, j)
                prefetch(table, j + min(n_outputs, 16))
                prefetch(table, j + n_outputs)
    return at + _STRIP


@helper(forceinline=True)
def _strip_terms(X: Any, start: int, table: Any, l1: Any, l2: Any) -> Any:
    """Return a vector that sums to the score of one whole strip, for one output."""
    terms = splat(table, 0)
    for at in range(0, _STRIP, lanes(table)):
        z, stiffness = load_pairs(table, X.indices, start + at)
        terms += load(X.data, start + at, None, table) * _shrunk_lanes(z, l1) / (stiffness + l2)
    return terms


@helper(forceinline=True)
def _tail_score(X: Any, start: int, stop: int, table: Any, l1: Any, l2: Any) -> Any:
    score = cast(table, 0)
    for at in range(start, stop):
        j = 2 * item(X.indices, at)
        score += cast(table, item(X.data, at)) * _shrunk(item(table, j), l1) / (item(table, j + 1) + l2)
    return score


@helper(forceinline=True)
def _add_strip_scores(X: Any, start: int, stop: int, table: Any, l1: Any, l2: Any, out: Any) -> None:
    width, factors = table.shape[1], out.size - _STRIP
    for at in range(start, stop):
        stiffness = item(table, (item(X.indices, at) + 1) * width - 1)
        out[0, factors + at - start] = cast(table, item(X.data, at)) / (stiffness + l2)
    for k in range(0, width - 1, lanes(table)):
        sums, count = load(out, k, None, table), min(width - 1 - k, lanes(table))
        for at in range(start, stop):
            z = load(table, item(X.indices, at) * width + k, count, table)
            sums += _shrunk_lanes(z, l1) * item(out, factors + at - start)
        store(out, k, None, sums)


class SparseRows(NamedTuple):
    """The fields of Csr and the methods of DenseRows. Its scratch is a padded row of outputs and a strip."""

    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def add_batch_scores(
        self, rows: Any, first: int, last: int, again: bool, table: Any, l1: float, l2: float, scratch: Any,
        out: Any,
    ) -> None:  # fmt: skip
        end, n_outputs, fetches = len(rows) - 1, len(out), lookahead(table) > 0 and not again
        cut, ridge = cast(table, l1), cast(table, l2)
        for t in range(first, last):
            i, following, near = item(rows, t), item(rows, min(t + 1, end)), item(rows, min(t + 3, end))
            prefetch(self.starts, item(rows, min(t + 8, end)))
            prefetch(self.stops, item(rows, min(t + 8, end)))
            start, stop, terms = item(self.starts, i), item(self.stops, i), splat(table, 0)
            entry, entries = item(self.starts, near), item(self.stops, near) + _STRIP - 1
            feature, features = item(self.starts, following), item(self.stops, following) * fetches
            if n_outputs > 1:
                for k in range(0, n_outputs, lanes(table)):
                    store(scratch, k, None, splat(table, 0))
            # Each strip of this row fetches one of a later row's entries, and of the next row's part of the
            # table. Fetching whole rows at once stalls on the processor's few miss buffers.
            for at in range(start, stop, _STRIP):
                if entry < entries:
                    entry = _fetch_entries(self, entry)
                if feature < features:
                    feature = _fetch_features(self, feature, n_outputs, table)
                if n_outputs > 1:
                    _add_strip_scores(self, at, min(at + _STRIP, stop), table, cut, ridge, scratch)
                elif at + _STRIP <= stop:
                    terms += _strip_terms(self, at, table, cut, ridge)
            for at in range(entry, min(entries, entry + 512), _STRIP):
                _fetch_entries(self, at)
            if n_outputs == 1:
                tail = _tail_score(self, stop - (stop - start) % _STRIP, stop, table, cut, ridge)
                add_item(out, t - first, total(terms) + tail)
            else:
                for k in range(n_outputs):
                    add_item(out, k * out.shape[1] + t - first, item(scratch, k))

    def add_batch(self, rows: Any, first: int, last: int, pushes: Any, scratch: Any, table: Any) -> None:
        for t in range(first, last):
            i = item(rows, t)
            if len(pushes) == 1:
                push = item(pushes, t - first)
                for at in range(item(self.starts, i), item(self.stops, i)):
                    add_item(table, 2 * item(self.indices, at), push * cast(table, item(self.data, at)))
            else:
                for k in range(len(pushes)):  # the lane of the stiffness stays zero
                    scratch[0, k] = item(pushes, k * pushes.shape[1] + t - first)
                add_outer(self, i, scratch, 0, None, table)

    def add_quartics(self, i: int, weight: float, out: Any) -> None:
        ahead, stop = min(48, len(self.indices) - item(self.stops, i)), item(self.stops, i)
        for start in range(item(self.starts, i), stop, _STRIP):
            _fetch_entries(self, start + 512)
            for at in range(start, min(start + _STRIP, stop)):
                prefetch(out, item(self.indices, at + ahead))
                x = cast(out, item(self.data, at))
                add_item(out, item(self.indices, at), (x * x) * (x * x) * weight)

    def add_weights(self, table: Any, l1: float, l2: float, factor: float, out: Any) -> None:
        for j in range(len(table)):
            scale = factor / (table[j, -1] + l2)
            for k in range(out.shape[1]):
                out[j, k] += _shrunk(table[j, k], l1) * scale


@kernel
def quartic_pass(part: int, n_parts: int, bounds: Any, X: Any, weight: Any, sums: Any) -> None:
    """Add the columns' weighted fourth powers to sums[part], which the pass's first call clears."""
    if bounds[0] == 0:
        clear(sums[part])
    for i in range(bounds[part], bounds[part + 1]):
        add_quartics(X, i, item(weight, i) if len(weight) else 1.0, sums[part])


# The kernels below take the table as a view with one row per feature, in either order.


@helper(forceinline=True)
def _stiffen(j: Any, quartic: Any, l1: Any, l2: Any, table: Any) -> Any:
    """Add to a feature's squared stiffness, and leave its coefficients as they are. Return the stiffness."""
    last = np.uint64(table.shape[1] - 1)
    old = table[j, last]
    table[j, last] = new = np.sqrt(old * old + cast(table, quartic))
    growth = (new - old) / (old + l2)
    for k in range(last):
        table[j, k] += _shrunk(table[j, k], l1) * growth
    return new


@kernel
def stiffen_all(quartics: Any, l1: float, l2: float, table: Any) -> float:
    """Add `quartics` to the features' squared stiffness. Return the largest stiffness."""
    top, cut, ridge = cast(table, 0), cast(table, l1), cast(table, l2)
    for j in range(np.uint64(len(table))):
        top = max(top, _stiffen(j, quartics[j], cut, ridge, table))
    return float(top)


@kernel
def stiffen_entries(X: SparseRows, weight: Any, l1: float, l2: float, table: Any) -> float:
    """Add the weighted fourth power of each entry to its feature's. Return the largest stiffness met."""
    top, tops, cut, ridge = cast(table, 0), splat(table, 0), cast(table, l1), cast(table, l2)
    ahead, n_outputs = 0, table.shape[1] - 1
    for i in range(len(X.starts)):
        start, stop = item(X.starts, i), item(X.stops, i)
        factor = math.sqrt(item(weight, i)) if len(weight) else 1.0
        while start < stop:
            if ahead < start + 4 * _STRIP:
                ahead = _fetch_features(X, ahead, n_outputs, table)
            if n_outputs == 1 and start + lanes(table) <= stop:
                (z, old), x = load_pairs(table, X.indices, start), load(X.data, start, None, table)
                square = x * x * factor
                growth = root(old * old + square * square) - old
                add_pairs(table, X.indices, start, _shrunk_lanes(z, cut) * (growth / (old + ridge)), growth)
                tops, start = maximum(tops, old + growth), start + lanes(table)
            else:
                j, quartic = (
                    np.uint64(item(X.indices, start)),
                    (np.float64(item(X.data, start)) ** 2 * factor) ** 2,
                )
                top, start = max(top, _stiffen(j, quartic, cut, ridge, table)), start + 1
    return float(max(top, largest(tops)))


@kernel
def write_weights(part: int, n_parts: int, table: Any, l1: float, l2: float, out: Any) -> None:
    """Write the coefficients to `out`, which is zero. Pages that hold no coefficient are never touched."""
    first, last = share(part, n_parts, len(table))
    for j in range(first, last):
        inverse = 1.0 / (table[j, -1] + l2)
        for k in range(out.shape[1]):
            if table[j, k] != 0:
                out[j, k] = _shrunk(table[j, k], l1) * inverse


@kernel
def weight_norms(part: int, n_parts: int, table: Any, l1: float, l2: float, out: Any) -> None:
    """Set out[part] to a share of the coefficients' sum of sizes and sum of squares."""
    first, last = share(part, n_parts, len(table))
    sizes = squares = 0.0
    for j in range(first, last):
        size = square = 0.0
        for k in range(table.shape[1] - 1):
            z = _shrunk(np.float64(table[j, k]), l1)
            size, square = size + abs(z), square + z * z
        inverse = 1.0 / (table[j, -1] + l2)
        sizes, squares = sizes + size * inverse, squares + square * inverse * inverse
    out[part, 0], out[part, 1] = sizes, squares


@kernel
def average_copies(part: int, n_parts: int, copies: np.ndarray) -> None:
    """Set every row of `copies` to their mean."""
    size = copies.shape[1]
    start, stop = share(part, n_parts, size)
    for at in range(start, stop, lanes(copies)):
        first, moves = load(copies, at, stop - at, copies), splat(copies, 0)
        for copy in range(1, len(copies)):
            moves += load(copies, copy * size + at, stop - at, copies) - first
        for copy in range(len(copies)):
            store(copies, copy * size + at, stop - at, first + moves * (1 / len(copies)))
