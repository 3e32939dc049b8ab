"""The table that stochastic descent keeps its coefficients in, and how rows read and write it.

A feature's entry is one running sum z per output, then its stiffness. Its coefficients are
soft_threshold(z, l1) / (stiffness + l2), where l1 and l2 total the penalty of all steps so far. So a
step penalises every coefficient by changing two numbers, as in dual averaging (Xiao 2010).
The table is (n_outputs + 1, n_features) beside dense rows and the transpose of that beside sparse ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .jit import helper, kernel, method
from .layouts import add_outer, lookahead
from .simd import add_item, cast, item, lanes, load, maximum, prefetch, splat, store
from .threads import share
from .tiles import add_dots, add_product

add_batch_scores = method("add_batch_scores")
add_batch = method("add_batch")
add_quartics = method("add_quartics")
add_weights = method("add_weights")


@helper(forceinline=True)
def _shrunk(z: Any, l1: Any) -> Any:
    return z - max(min(z, l1), -l1)


@helper(forceinline=True)
def _shrunk_lanes(z: Any, l1: Any) -> Any:
    return maximum(0.0, z - l1) - maximum(0.0, 0.0 - z - l1)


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
        width = len(out)
        for j in range(0, width, lanes(out)):
            prefetch(self.values, i * width + j + 1024)
            x = load(self.values, i * width + j, width - j, out) - load(self.centre, j, width - j, out)
            store(out, j, width - j, load(out, j, width - j, out) + (x * x) * (x * x) * weight)

    def add_weights(self, table: Any, l1: float, l2: float, factor: float, out: Any) -> None:
        """Add `factor` times the coefficients to `out`, (n_features + 1, n_outputs), and the centre's shift."""
        for k in range(len(table) - 1):
            for j in range(table.shape[1]):
                weight = factor * _shrunk(table[k, j], l1) / (table[-1, j] + l2)
                out[j, k] += weight
                out[-1, k] -= weight * self.centre[j]


class SparseRows(NamedTuple):
    """The fields of Csr, with the methods of DenseRows. Its scratch is one padded row of outputs."""

    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def add_batch_scores(
        self, rows: Any, first: int, last: int, again: bool, table: Any, l1: float, l2: float, scratch: Any,
        out: Any,
    ) -> None:  # fmt: skip
        end, n_outputs, width = len(rows) - 1, len(out), table.shape[1]
        cut, ridge, fetches = cast(table, l1), cast(table, l2), lookahead(table) > 0 and not again
        for t in range(first, last):
            start, stop = item(self.starts, item(rows, t)), item(self.stops, item(rows, t))
            far, near = item(rows, min(t + 8, end)), item(rows, min(t + 3, end))
            prefetch(self.starts, far)
            prefetch(self.stops, far)
            head = item(self.starts, near)
            for at in range(head, min(item(self.stops, near) + 7, head + 512), 8):
                prefetch(self.data, at)
                prefetch(self.indices, at)
            # The entry of the table that is fetched lies a fixed distance on, in this row or the following.
            ahead = min(lookahead(table), stop - start)
            jump = min(item(self.starts, item(rows, min(t + 1, end))), len(self.indices) - ahead) - stop
            if n_outputs == 1:
                score = cast(table, 0)
                for at in range(start, stop):
                    if fetches:
                        later = at + ahead + (jump if at + ahead >= stop else 0)
                        prefetch(table, 2 * item(self.indices, later))
                    j = 2 * item(self.indices, at)
                    z = _shrunk(item(table, j), cut) if cut else item(table, j)
                    score += cast(table, item(self.data, at)) * z / (item(table, j + 1) + ridge)
                add_item(out, t - first, score)
                continue
            for k in range(0, n_outputs, 2 * lanes(table)):
                low = high = splat(table, 0)
                count = min(n_outputs - k, 2 * lanes(table))
                for at in range(start, stop):
                    if fetches:
                        later = at + ahead + (jump if at + ahead >= stop else 0)
                        later = item(self.indices, later) * width + k
                        prefetch(table, later)
                        prefetch(table, later + count // 2)
                        prefetch(table, later + count)
                    j = item(self.indices, at) * width
                    x = cast(table, item(self.data, at)) / (item(table, j + n_outputs) + ridge)
                    low += _shrunk_lanes(load(table, j + k, count, table), cut) * x
                    if count > lanes(table):
                        z = load(table, j + k + lanes(table), count - lanes(table), table)
                        high += _shrunk_lanes(z, cut) * x
                store(scratch, k, min(count, lanes(table)), low)
                store(scratch, k + lanes(table), max(count - lanes(table), 0), high)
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
        ahead = min(48, len(self.indices) - item(self.stops, i))
        for at in range(item(self.starts, i), item(self.stops, i)):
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
    """Add the columns' weighted fourth powers to sums[part]."""
    for i in range(bounds[part], bounds[part + 1]):
        add_quartics(X, i, item(weight, i) if len(weight) else 1.0, sums[part])


# The kernels below take the table as a view with one row per feature, in either order.


@kernel
def stiffen(quartics: Any, columns: Any, l1: float, l2: float, table: Any) -> float:
    """Add `quartics` to the squared stiffness of `columns` (all, if empty), and leave the coefficients alone.

    Returns the largest stiffness among them.
    """
    top = 0.0
    for at in range(len(quartics)):
        j = item(columns, at) if len(columns) else at
        old = np.float64(table[j, -1])
        table[j, -1] = math.sqrt(old * old + quartics[at])
        growth = (table[j, -1] - old) / (old + l2)
        for k in range(table.shape[1] - 1):
            table[j, k] += _shrunk(table[j, k], l1) * growth
        top = max(top, table[j, -1])
    return top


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
