"""What the operations of a fit cost in work and in memory. The constants are in tuning.py."""

import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import tuning

_HESSIAN_COPIES = 3  # the Gram matrices, the assembled matrix and its factor
_MEMBER_HESSIAN_COPIES = 4  # the matrix, a face's rows, its block and its factor
_INVERSE_FACTORINGS = 3  # what inverting a matrix costs
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Sizes(NamedTuple):
    """All that the choice of a strategy may know about the data."""

    n_rows: int
    n_features: int
    n_outputs: int
    is_sparse: bool
    arithmetic_work: float  # of one pass
    fetch_work: float  # of bringing the rows to the processor for one pass; zero if they are in memory
    gram_row_work: float  # of adding one row to a Gram matrix
    memory: float  # bytes that a fast route may take
    is_on_device: bool = False  # if so, `fetch_work` is the latency of a pass, and the host's threads do not share it

    @property
    def pass_work(self) -> float:
        return self.arithmetic_work + self.fetch_work

    @property
    def n_coefficients(self) -> int:
        return (self.n_features + 1) * self.n_outputs


class HessianShape(NamedTuple):
    """Which Gram matrices make a Hessian, and into how many diagonal blocks it falls."""

    pairs: np.ndarray  # (n_grams, 2) outputs
    n_blocks: int


def dense_pass_work(n_rows: int, n_features: int, n_outputs: int) -> float:
    entry_work = tuning.DENSE_ENTRY_WORK + tuning.DENSE_OUTPUT_WORK * n_outputs
    return n_rows * (n_features * entry_work + tuning.DENSE_ROW_WORK * n_outputs)


def sparse_pass_work(n_rows: int, n_entries: int, n_outputs: int) -> float:
    entry_work = tuning.SPARSE_BINARY_ENTRY_WORK if n_outputs == 1 else tuning.SPARSE_ENTRY_WORK + n_outputs
    return n_entries * entry_work + tuning.SPARSE_ROW_WORK * n_rows * n_outputs


def coded_pass_work(n_rows: int, n_numeric: int, n_categorical: int, n_outputs: int) -> float:
    code_work = tuning.CODE_WORK if n_outputs == 1 else tuning.SPARSE_ENTRY_WORK + n_outputs
    return dense_pass_work(n_rows, n_numeric, n_outputs) + n_rows * n_categorical * code_work


def dense_gram_row_work(n_features: int) -> float:
    return (n_features + tuning.GRAM_PADDING) * (tuning.GRAM_COPY_WORK + tuning.GRAM_PRODUCT_WORK * n_features)


def sparse_gram_row_work(mean_squared_length: float) -> float:
    return tuning.GRAM_SPARSE_PRODUCT_WORK * (mean_squared_length + tuning.GRAM_PADDING)


def factor_work(order: int) -> float:
    return order**2 * (tuning.FACTOR_ENTRY_WORK + tuning.FACTOR_CUBIC_WORK * order)


def gram_work(n_grams: int, n_rows: int, n_drawn: float, row_work: float) -> float:
    """Return the work of Gram matrices that each draw `n_drawn` of `n_rows` rows."""
    return n_grams * (min(n_drawn, n_rows) * row_work + tuning.GRAM_DRAW_WORK * n_rows + tuning.GRAM_CALL_WORK)


def hessian_sample_rows(sizes: Sizes, shape: HessianShape) -> float:
    """Return how many rows to draw for each Gram matrix.

    That is a fixed number for each column, or more if they cost only a fraction of a pass, or all if that is most.
    """
    per_column = tuning.SAMPLE_ROWS_PER_COLUMN if sizes.n_outputs == 1 else tuning.SAMPLE_ROWS_PER_SOFTMAX_COLUMN
    budget = tuning.SAMPLE_PASS_SHARE * sizes.pass_work + tuning.SAMPLE_FREE_WORK
    n_rows = max(per_column * (sizes.n_features + 1), budget / (sizes.gram_row_work * len(shape.pairs)))
    return n_rows if n_rows < tuning.SAMPLE_MAX_SHARE * sizes.n_rows else sizes.n_rows


def hessian_work(sizes: Sizes, shape: HessianShape, n_drawn: float, n_threads: int) -> float:
    """Return the work of building and factoring a Hessian.

    Work is compared with that of passes, which speed up with the threads, while each block is factored by one thread.
    So factoring counts for more on more threads than the two with which its constant was measured.
    """
    n_threads = min(n_threads, int(sizes.pass_work // tuning.MIN_PART_WORK))  # those that a pass can use
    serial_penalty = 1.0 if sizes.is_on_device else max(n_threads / (2 * shape.n_blocks), 1.0)
    factoring = shape.n_blocks * factor_work(sizes.n_coefficients // shape.n_blocks) * serial_penalty
    return gram_work(len(shape.pairs), sizes.n_rows, n_drawn, sizes.gram_row_work) + factoring


def member_step_work(n_rows: int, n_members: int) -> float:
    """Return the work of a step on the exact Hessian of some coefficients. It is infinite if that is too large."""
    if 8 * _MEMBER_HESSIAN_COPIES * n_members**2 > tuning.MAX_HESSIAN_BYTES:
        return float("inf")
    return n_rows * tuning.MEMBER_PRODUCT_WORK * n_members**2 + tuning.MEMBER_FACTORINGS * factor_work(n_members)


def affords_full_precision(sizes: Sizes, shape: HessianShape) -> bool:
    """Return whether an exact Hessian is so cheap that an unpenalised fit may as well go on to rounding error."""
    return hessian_work(sizes, shape, sizes.n_rows, n_threads=1) < tuning.FULL_PRECISION_WORK


def affords_pooled_hessian(sizes: Sizes) -> bool:
    """Return whether one Hessian block for all the classes of dense rows costs only a few passes."""
    order = sizes.n_features + 1
    gram = gram_work(1, sizes.n_rows, tuning.CG_POOLED_ROWS_PER_COLUMN * order, sizes.gram_row_work)
    is_quick = gram + _INVERSE_FACTORINGS * factor_work(order) <= tuning.CG_POOLED_PASSES * sizes.pass_work
    return sizes.n_outputs > 1 and not sizes.is_sparse and is_quick and 8 * _HESSIAN_COPIES * order**2 <= sizes.memory


def hessian_bytes(sizes: Sizes, n_blocks: int) -> int:
    return 8 * _HESSIAN_COPIES * sizes.n_coefficients**2 // n_blocks


def n_calls(work: float, n_parts: int) -> int:
    """Return into how many kernel calls to cut `work`, so that Ctrl-C is heard between them."""
    return int(work // (tuning.CALL_WORK * n_parts)) + 1


def machine_bytes() -> float:
    """Return the most memory that this process could get: the least of the machine's and of its limits."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such group, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)
