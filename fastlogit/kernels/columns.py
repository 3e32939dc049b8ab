"""A small matrix copied by columns, on which the Hessian of any few coefficients is cheap.

Coefficients are shaped (n_outputs, n_features + 1), intercept last. Slopes and curvature have a row for each output.
Both layouts have the two methods that DenseColumns documents.
"""

from typing import Any, NamedTuple

import numpy as np

from .buffers import padded, table
from .families import Targets, apply_curvature, derivatives, row_weights
from .jit import by_layout, helper, kernel, method
from .layouts import ColumnMajor, Csr, RowMajor, add_gradient, add_row, add_scores, row_dot
from .passes import add_row_sums, clear
from .simd import MAX_LANES, absolute, add_item, item, lanes, load, maximum, splat, store, where
from .tiles import add_dots

sweep = method("sweep")
add_hessian_rows = method("add_hessian_rows")

RUN = 16  # rows of the Hessian that are built together
PARTNERS = 4  # columns of it
STRIP_ROWS = 256  # of X: that many of all those columns stay in the first-level cache
_BLOCK_BYTES = 2**18  # a sweep reads a block twice, the second time from the second-level cache
_FEWEST_BLOCK_ROWS = 64
_MOST_BLOCK_ROWS = 1024


class Members(NamedTuple):
    """Some coefficients, in the order of their Hessian's rows."""

    outputs: np.ndarray
    features: np.ndarray


class Sweep(NamedTuple):
    """What a sweep does to the rows' scores: it evaluates the loss, or else it multiplies by a Hessian."""

    family: Any
    targets: Targets
    curvature: np.ndarray  # an evaluation sets it, and a product reads it
    is_product: bool


@helper
def _start_scores(job: Sweep, start: int, stop: int, scores: np.ndarray) -> None:
    """Set the scores of the rows start..stop-1 to their offsets, which a product leaves out."""
    offset = job.targets.offset
    has_offset = offset.size and not job.is_product
    for k in range(len(scores)):
        for i in range(start, stop, lanes(scores)):
            value = load(offset, k * offset.shape[1] + i, stop - i, scores) if has_offset else splat(scores, 0)
            store(scores, k * scores.shape[1] + i - start, None, value)


@helper
def _add_within_limits(targets: Targets, start: int, stop: int, changes: np.ndarray, slopes: np.ndarray) -> None:
    """Add `changes` to the slopes, shortened so that no probability p changes by more than p or 1 - p.

    A row that has lost most of its curvature since the Hessian was built would otherwise be moved far.
    """
    for i in range(start, stop, lanes(changes)):
        weight = row_weights(targets, i, stop - i, changes)
        share = splat(changes, 1)
        for k in range(len(changes)):
            size = absolute(load(slopes, k * slopes.shape[1] + i, None, changes))
            change = absolute(load(changes, k * changes.shape[1] + i - start, None, changes))
            room = where(size + size > weight, weight - size, size)
            share = where(share * change > room, room / change, share)
        for k in range(len(changes)):
            change = load(changes, k * changes.shape[1] + i - start, None, changes) * maximum(share, 0.0)
            store(changes, k * changes.shape[1] + i - start, None, change)
            store(slopes, k * slopes.shape[1] + i, None, load(slopes, k * slopes.shape[1] + i, None, changes) + change)


@helper
def _to_slopes(job: Sweep, start: int, stop: int, block: np.ndarray, slopes: np.ndarray) -> float:
    """Turn a block of scores into slopes, or their changes, and record those in `slopes`. Return the loss."""
    if job.is_product:
        apply_curvature(job.family, job.targets, start, stop, job.curvature, block)
        _add_within_limits(job.targets, start, stop, block, slopes)
        return 0.0
    loss = derivatives(job.family, job.targets, start, stop, block, job.curvature)
    for k in range(len(block)):
        for i in range(start, stop, lanes(block)):
            store(slopes, k * slopes.shape[1] + i, None, load(block, k * block.shape[1] + i - start, None, block))
    return loss


class DenseColumns(NamedTuple):
    values: np.ndarray  # (n_features + 1, padded rows); the last column is all ones
    block: np.ndarray  # (n_outputs, block rows)
    strips: np.ndarray  # (RUN + PARTNERS, STRIP_ROWS), in the dtype of the values

    def sweep(self, job: Sweep, coef: np.ndarray, slopes: np.ndarray, gradient: np.ndarray) -> float:
        """Return the loss at `coef`, and set the rows' weighted slopes and the gradient.

        A product instead adds to both what a step of `coef` does to them, to first order.
        """
        X = ColumnMajor(self.values)
        block = self.block
        n_rows = len(job.targets.y)
        loss = 0.0
        if not job.is_product:
            clear(gradient)
        for start in range(0, n_rows, block.shape[1]):
            stop = min(start + block.shape[1], n_rows)
            _start_scores(job, start, stop, block)
            add_scores(X, start, stop, coef, block, block)
            loss += _to_slopes(job, start, stop, block, slopes)
            add_gradient(X, start, stop, block, block, gradient)
        return loss

    def add_hessian_rows(self, members: Members, first: int, last: int, weights: np.ndarray, out: np.ndarray) -> None:
        """Add the rows first..last-1 of the members' Hessian to `out`, at least up to the diagonal.

        Those members share an output. `weights` holds each row's second derivatives in that output and each other one.
        """
        values = self.values
        n_rows = weights.shape[1]  # the padding adds zeros
        own = self.strips[: last - first]
        for start in range(0, n_rows, STRIP_ROWS):
            count = min(STRIP_ROWS, n_rows - start)
            for a in range(first, last):
                column = item(members.features, a) * values.shape[1] + start
                for i in range(0, count, lanes(own)):
                    store(own, (a - first) * STRIP_ROWS + i, None, load(values, column + i, None, own))
            for left in range(0, last, PARTNERS):
                partners = self.strips[RUN : RUN + min(PARTNERS, last - left)]
                for b in range(len(partners)):
                    column = item(members.features, left + b) * values.shape[1] + start
                    at = item(members.outputs, left + b) * weights.shape[1] + start
                    for i in range(0, count, lanes(own)):
                        weighted = load(values, column + i, None, own) * load(weights, at + i, None, own)
                        store(partners, b * STRIP_ROWS + i, None, weighted)
                add_dots(own[:, :count], partners[:, :count], 0, out[first:last, left:])


class SparseColumns(NamedTuple):
    rows: Csr
    columns: Csr  # the transpose
    block: np.ndarray  # (n_outputs, padded rows)
    sums: np.ndarray  # shaped like the coefficients
    # With one output: each row's entries in the first n_listed[0] members, with those members' numbers as indices.
    listed: Csr
    n_listed: np.ndarray

    def sweep(self, job: Sweep, coef: np.ndarray, slopes: np.ndarray, gradient: np.ndarray) -> float:
        n_rows = len(job.targets.y)
        n_features = coef.shape[1] - 1
        block = self.block
        _start_scores(job, 0, n_rows, block)
        for k in range(len(coef)):
            scores = block[k]
            for i in range(0, n_rows, lanes(scores)):
                store(scores, i, None, load(scores, i, None, scores) + coef[k, n_features])
            for j in range(n_features):
                if coef[k, j]:
                    add_row(self.columns, j, coef[k, j], 0, None, scores)
        loss = _to_slopes(job, 0, n_rows, block, slopes)
        if not job.is_product:
            clear(gradient)
        for k in range(len(coef)):
            if n_features > n_rows:  # the longer runs of entries are the quicker
                for i in range(n_rows):
                    add_row(self.rows, i, item(block[k], i), 0, None, gradient[k])
                continue
            for j in range(n_features):
                gradient[k, j] += row_dot(self.columns, j, block[k], 0)
        add_row_sums(block, n_rows, gradient[:, n_features])
        return loss

    def add_hessian_rows(self, members: Members, first: int, last: int, weights: np.ndarray, out: np.ndarray) -> None:
        if len(weights) == 1 and (first == 0 or first == self.n_listed[0]):  # so no member has left since
            _add_listed_rows(self, members, first, last, weights, out)
            return
        self.n_listed[0] = -1
        sums = self.sums
        rows = self.rows
        columns = self.columns
        intercept = sums.shape[1] - 1
        for a in range(first, last):
            j = members.features[a]
            if j == intercept:
                for b in range(a + 1):
                    k = members.outputs[b]
                    if members.features[b] == intercept:
                        add_row_sums(weights[k : k + 1], len(rows.starts), out[a, b:])
                    else:
                        out[a, b] += row_dot(columns, members.features[b], weights[k], 0)
                continue
            clear(sums)
            for k in range(len(sums)):
                own = sums[k]
                column_sum = 0.0
                for at in range(columns.starts[j], columns.stops[j]):
                    i = item(columns.indices, at)
                    weight = item(columns.data, at) * item(weights, k * weights.shape[1] + i)
                    for entry in range(item(rows.starts, i), item(rows.stops, i)):  # too few to unroll
                        add_item(own, item(rows.indices, entry), weight * item(rows.data, entry))
                    column_sum += weight
                own[intercept] = column_sum
            for b in range(a + 1):
                out[a, b] += item(sums, item(members.outputs, b) * sums.shape[1] + item(members.features, b))


@helper(forceinline=True)
def _list_entry(listed: Csr, i: int, member: int, value: float, weight: float, out: np.ndarray) -> float:
    """Add an entry's weighted products with those listed for row i to `out`, and list it. Return its own square's."""
    stop = item(listed.stops, i)
    weighted = weight * value
    for at in range(item(listed.starts, i), stop):
        add_item(out, item(listed.indices, at), weighted * item(listed.data, at))
    listed.data[np.uint64(stop)] = value
    listed.indices[np.uint64(stop)] = member
    listed.stops[np.uint64(i)] = stop + 1
    return weighted * value


@helper
def _add_listed_rows(X: SparseColumns, members: Members, first: int, last: int, weights: Any, out: np.ndarray) -> None:
    """Do as `add_hessian_rows` for one output, with a product only for each pair of members that share a row."""
    listed = X.listed
    columns = X.columns
    if first == 0:
        for i in range(len(listed.starts)):
            listed.stops[i] = listed.starts[i]
    for a in range(first, last):
        j = members.features[a]
        squares = 0.0
        if j == len(columns.starts):  # the intercept
            for i in range(len(listed.starts)):
                squares += _list_entry(listed, i, a, 1.0, item(weights, i), out[a])
        else:
            for at in range(columns.starts[j], columns.stops[j]):
                i = item(columns.indices, at)
                squares += _list_entry(listed, i, a, item(columns.data, at), item(weights, i), out[a])
        out[a, a] = 2 * out[a, a] + squares  # only repeated entries have added to it
    X.n_listed[0] = last


def _copy_dense(X: RowMajor, n_outputs: int, may_centre: bool, dtype: Any, centre: np.ndarray) -> DenseColumns:
    source = X.values
    n_rows, n_features = source.shape
    for i in range(n_rows if may_centre else 0):
        for j in range(n_features):
            centre[j] += source[i, j] * (1 / n_rows)
    values = table(n_features + 1, padded(n_rows) | MAX_LANES, dtype)  # an odd number of cache lines
    for start in range(0, n_rows, MAX_LANES):
        for j in range(n_features):
            column = values[j]
            for i in range(start, min(start + MAX_LANES, n_rows)):
                column[np.uint64(i)] = item(source, i * n_features + j) - item(centre, j)
    for i in range(n_rows):
        values[n_features, i] = 1.0
    for j in range(n_features + 1):
        clear(values[j, n_rows:])
    block_rows = max(padded(_BLOCK_BYTES // (values.itemsize * (n_features + n_outputs))), _FEWEST_BLOCK_ROWS)
    block = table(n_outputs, min(block_rows, _MOST_BLOCK_ROWS, padded(n_rows)), np.float64)
    return DenseColumns(values, block, table(RUN + PARTNERS, STRIP_ROWS, dtype))


def _copy_sparse(X: Csr, n_outputs: int, may_centre: bool, dtype: Any, centre: np.ndarray) -> SparseColumns:
    n_rows = len(X.starts)
    n_features = len(centre)
    stops = np.zeros(n_features, np.int64)
    for i in range(n_rows):
        for at in range(X.starts[i], X.stops[i]):
            stops[np.uint64(item(X.indices, at))] += 1
    starts = np.empty_like(stops)
    head = 0
    for j in range(n_features):
        starts[j] = head
        head += stops[j]
        stops[j] = starts[j]
    columns = Csr(np.empty(head), np.empty(head, np.uint32), starts, stops)
    for i in range(n_rows):
        for at in range(X.starts[i], X.stops[i]):
            column = np.uint64(item(X.indices, at))
            place = np.uint64(stops[column])
            columns.data[place] = item(X.data, at)
            columns.indices[place] = i
            stops[column] += 1
    block = table(n_outputs, padded(n_rows), np.float64)
    n_lists = n_rows if n_outputs == 1 else 0
    list_starts = np.empty(n_lists, np.int64)
    room = 0
    for i in range(n_lists):
        list_starts[i] = room
        room += X.stops[i] - X.starts[i] + 1
    listed = Csr(np.empty(room), np.empty(room, np.uint32), list_starts, np.empty_like(list_starts))
    return SparseColumns(X, columns, block, np.empty((n_outputs, n_features + 1)), listed, np.zeros(1, np.int64))


by_columns = by_layout({RowMajor: _copy_dense, Csr: _copy_sparse}, _nrt=True)


@kernel(_nrt=True)
def copy_by_columns(X: Any, n_outputs: int, may_centre: bool, dtype: Any, centre: np.ndarray) -> Any:
    """Return X in one of these layouts. Dense columns are stored in `dtype`, less their means if they may be centred.

    `centre` must be zero, and gets what was subtracted.
    """
    return by_columns(X, n_outputs, may_centre, dtype, centre)
