"""The table that stochastic descent keeps its coefficients in, and how rows read and write it.

Feature j has one running sum of steps z_jk for each output k, then its scale d_j. Its coefficients are

    w_jk = soft_threshold(z_jk, l1) / (d_j + l2),

where l1 and l2 total the penalties of all steps so far, as in regularised dual averaging (Xiao 2010). So a step
penalises every coefficient by changing two numbers. The scales are a diagonal preconditioner: d_j^2 is the
weighted sum of column j's fourth powers at the automatic rate, and zero at the others.
The table is (n_outputs + 1, n_features) beside dense rows and the transpose of that beside sparse ones.
"""

from typing import Any, NamedTuple

import numpy as np

from .gather import load_pairs
from .jit import helper, kernel, method
from .layouts import add_outer, lookahead
from .passes import clear
from .simd import (
    add_item,
    cast,
    item,
    lanes,
    load,
    prefetch,
    splat,
    store,
    total,
)
from .thresholds import soft_threshold
from .tiles import add_dots, add_product

add_batch_scores = method("add_batch_scores")
add_batch = method("add_batch")
add_quartics = method("add_quartics")
add_coef = method("add_coef")

STRIP = 16  # entries: one cache line of indices
# How far ahead memory is prefetched (bench/sgd.py: tall, text, hashed).
_VALUES_AHEAD = 512  # values of X
_FEATURES_AHEAD = 48  # entries whose feature is about to be written
_ROWS_AHEAD = 3  # shuffled sparse rows
_BOUNDS_AHEAD = 8  # their starts and stops


@helper
def _gather(X: "DenseRows", rows: np.ndarray, first: int, last: int, block: np.ndarray) -> None:
    """Copy rows[first:last], centred, to `block`."""
    width = X.values.shape[1]
    ahead = 2 + _VALUES_AHEAD // (width + 16)
    for t in range(first, last):
        source = item(rows, t) * width
        later = item(rows, min(t + ahead, len(rows) - 1)) * width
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
        self,
        rows: np.ndarray,
        first: int,
        last: int,
        again: bool,
        table: np.ndarray,
        l1: float,
        l2: float,
        scratch: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Add the scores of rows[first:last] to `out`. `again` says that the last call had the same rows."""
        n_outputs = len(out)
        width = table.shape[1]
        coef = scratch[:n_outputs]
        block = scratch[n_outputs:]
        for j in range(0, width, lanes(table)):
            inverse = 1.0 / (load(table, n_outputs * width + j, width - j, table) + l2)
            for at in range(j, n_outputs * width, width):
                store(coef, at, width - j, soft_threshold(load(table, at, width - j, table), l1) * inverse)
        for start in range(first, last, len(block)):
            stop = min(start + len(block), last)
            if not again or last - first > len(block):
                _gather(self, rows, start, stop, block)
            add_dots(coef, block[: stop - start], 0, out[:, start - first :])

    def add_batch(
        self, rows: np.ndarray, first: int, last: int, steps: np.ndarray, scratch: np.ndarray, table: np.ndarray
    ) -> None:
        """Add the rows just scored, weighted by `steps`, to the table."""
        block = scratch[len(steps) :]
        for start in range(first, last, len(block)):
            stop = min(start + len(block), last)
            if last - first > len(block):
                _gather(self, rows, start, stop, block)
            add_product(steps[:, start - first :], block[: stop - start], 0, table)

    def add_quartics(self, i: int, weight: float, out: np.ndarray) -> None:
        """Add `weight` times the fourth powers of row i to `out`."""
        width = self.values.shape[1]
        for j in range(0, width, lanes(out)):
            prefetch(self.values, i * width + j + 2 * _VALUES_AHEAD)
            x = load(self.values, i * width + j, width - j, out) - load(self.centre, j, width - j, out)
            store(out, j, width - j, load(out, j, width - j, out) + (x * x) * (x * x) * weight)

    def add_coef(self, table: np.ndarray, l1: float, l2: float, factor: float, out: np.ndarray) -> None:
        """Add `factor` times the coefficients to `out`, and the centre's shift to its last row."""
        for k in range(len(table) - 1):
            for j in range(table.shape[1]):
                coef = factor * soft_threshold(table[k, j], l1) / (table[-1, j] + l2)
                out[j, k] += coef
                out[-1, k] -= coef * self.centre[j]


@helper(forceinline=True)
def _fetch_entries(X: "SparseRows", at: int) -> int:
    """Prefetch the strip of entries at `at`. Return where the next strip starts."""
    prefetch(X.data, at)
    prefetch(X.data, at + STRIP // 2)
    prefetch(X.indices, at)
    return at + STRIP


@helper(forceinline=True)
def fetch_features(X: "SparseRows", at: int, n_outputs: int, table: np.ndarray) -> int:
    """Prefetch the table's rows for the strip of entries at `at`. Return where the next strip starts."""
    if at + STRIP <= len(X.indices):
        if n_outputs == 1:
            for q in range(STRIP):
                prefetch(table, 2 * item(X.indices, at + q))
        else:
            for q in range(STRIP):
                j = item(X.indices, at + q) * (n_outputs + 1)
                prefetch(table, j)
                prefetch(table, j + min(n_outputs, 16))
                prefetch(table, j + n_outputs)
    return at + STRIP


@helper(forceinline=True)
def _strip_terms(X: "SparseRows", start: int, table: np.ndarray, l1: Any, l2: Any) -> Any:
    """Return a vector that sums to the score of one whole strip, for one output."""
    terms = splat(table, 0)
    for at in range(0, STRIP, lanes(table)):
        z, scale = load_pairs(table, X.indices, start + at)
        terms += load(X.data, start + at, None, table) * soft_threshold(z, l1) / (scale + l2)
    return terms


@helper(forceinline=True)
def _tail_score(X: "SparseRows", start: int, stop: int, table: np.ndarray, l1: Any, l2: Any) -> Any:
    """Return the score of the entries that do not fill a strip, for one output."""
    score = cast(table, 0)
    for at in range(start, stop):
        j = 2 * item(X.indices, at)
        score += cast(table, item(X.data, at)) * soft_threshold(item(table, j), l1) / (item(table, j + 1) + l2)
    return score


@helper(forceinline=True)
def _add_strip_scores(
    X: "SparseRows", start: int, stop: int, table: np.ndarray, l1: Any, l2: Any, out: np.ndarray
) -> None:
    """Add a strip's scores, for several outputs, to the start of `out`. The end of `out` is scratch."""
    width = table.shape[1]
    factors = out.size - STRIP
    for at in range(start, stop):
        scale = item(table, (item(X.indices, at) + 1) * width - 1)
        out[0, factors + at - start] = cast(table, item(X.data, at)) / (scale + l2)
    for k in range(0, width - 1, lanes(table)):
        sums = load(out, k, None, table)
        count = min(width - 1 - k, lanes(table))
        for at in range(start, stop):
            z = load(table, item(X.indices, at) * width + k, count, table)
            sums += soft_threshold(z, l1) * item(out, factors + at - start)
        store(out, k, None, sums)


class SparseRows(NamedTuple):
    """CSR rows, with the same methods as DenseRows. Its scratch holds a padded row of outputs, then a strip."""

    data: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def add_batch_scores(
        self,
        rows: np.ndarray,
        first: int,
        last: int,
        again: bool,
        table: np.ndarray,
        l1: float,
        l2: float,
        scratch: np.ndarray,
        out: np.ndarray,
    ) -> None:
        end = len(rows) - 1
        n_outputs = len(out)
        fetches = lookahead(table) > 0 and (not again)
        threshold = cast(table, l1)
        ridge = cast(table, l2)
        for t in range(first, last):
            i = item(rows, t)
            following = item(rows, min(t + 1, end))
            near = item(rows, min(t + _ROWS_AHEAD, end))
            prefetch(self.starts, item(rows, min(t + _BOUNDS_AHEAD, end)))
            prefetch(self.stops, item(rows, min(t + _BOUNDS_AHEAD, end)))
            start = item(self.starts, i)
            stop = item(self.stops, i)
            terms = splat(table, 0)
            entry = item(self.starts, near)
            entries = item(self.stops, near) + STRIP - 1
            feature = item(self.starts, following)
            features = item(self.stops, following) * fetches
            if n_outputs > 1:
                for k in range(0, n_outputs, lanes(table)):
                    store(scratch, k, None, splat(table, 0))
            # Each strip of this row fetches one of a later row's entries, and of the next row's part of the
            # table. Fetching whole rows at once stalls on the processor's few miss buffers.
            for at in range(start, stop, STRIP):
                if entry < entries:
                    entry = _fetch_entries(self, entry)
                if feature < features:
                    feature = fetch_features(self, feature, n_outputs, table)
                if n_outputs > 1:
                    _add_strip_scores(self, at, min(at + STRIP, stop), table, threshold, ridge, scratch)
                elif at + STRIP <= stop:
                    terms += _strip_terms(self, at, table, threshold, ridge)
            for at in range(entry, min(entries, entry + _VALUES_AHEAD), STRIP):
                _fetch_entries(self, at)
            if n_outputs == 1:
                tail = _tail_score(self, stop - (stop - start) % STRIP, stop, table, threshold, ridge)
                add_item(out, t - first, total(terms) + tail)
            else:
                for k in range(n_outputs):
                    add_item(out, k * out.shape[1] + t - first, item(scratch, k))

    def add_batch(
        self, rows: np.ndarray, first: int, last: int, steps: np.ndarray, scratch: np.ndarray, table: np.ndarray
    ) -> None:
        for t in range(first, last):
            i = item(rows, t)
            if len(steps) == 1:
                step = item(steps, t - first)
                for at in range(item(self.starts, i), item(self.stops, i)):
                    add_item(table, 2 * item(self.indices, at), step * cast(table, item(self.data, at)))
            else:
                for k in range(len(steps)):  # the lane of the scale stays zero
                    scratch[0, k] = item(steps, k * steps.shape[1] + t - first)
                add_outer(self, i, scratch, 0, None, table)

    def add_quartics(self, i: int, weight: float, out: np.ndarray) -> None:
        ahead = min(_FEATURES_AHEAD, len(self.indices) - item(self.stops, i))
        stop = item(self.stops, i)
        for start in range(item(self.starts, i), stop, STRIP):
            _fetch_entries(self, start + _VALUES_AHEAD)
            for at in range(start, min(start + STRIP, stop)):
                prefetch(out, item(self.indices, at + ahead))
                x = cast(out, item(self.data, at))
                add_item(out, item(self.indices, at), (x * x) * (x * x) * weight)

    def add_coef(self, table: np.ndarray, l1: float, l2: float, factor: float, out: np.ndarray) -> None:
        for j in range(len(table)):
            multiplier = factor / (table[j, -1] + l2)
            for k in range(out.shape[1]):
                out[j, k] += soft_threshold(table[j, k], l1) * multiplier


@kernel
def quartic_pass(
    part: int, n_parts: int, bounds: np.ndarray, X: DenseRows | SparseRows, weight: np.ndarray, sums: np.ndarray
) -> None:
    """Add the columns' weighted fourth powers to sums[part], which the pass's first call clears."""
    if bounds[0] == 0:
        clear(sums[part])
    for i in range(bounds[part], bounds[part + 1]):
        add_quartics(X, i, item(weight, i) if len(weight) else 1.0, sums[part])
