"""Sums over chunks of rows that the kernels do not offer. BLAS or SciPy does their arithmetic.

Z is the design matrix: the centred columns of X, followed by a column of ones if there is an intercept.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..core import threads
from ..core.matrix import Dense, Matrix
from .information import Space

_CHUNK_ENTRIES = 2**16  # half a megabyte, which stays in the second-level cache
_FEWEST_CHUNK_ROWS = 256  # with fewer, adding up a chunk's result costs as much as computing it
# The work of a job, in the units of core/tuning.py. It runs in BLAS, so the Gram kernel's constants are not its own.
_ENTRY_WORK = 4  # to copy one number of a row
_PRODUCT_WORK = 0.02  # for each entry of a row's outer product
_ROUND_MULTIPLY_ADDS = 4e9  # of one thread between two chances for Ctrl-C
_MULTIPLY_ADDS_PER_COPY = 100  # what copying one number counts as, toward that limit
_DENSE_SHARE = 0.1  # of the entries: with more, BLAS on all of them is faster than sparse products
_SPARSE_CHUNK_ROWS = 2**17  # each chunk makes a whole Gram matrix


def is_thin(matrix: Matrix) -> bool:
    """Return whether so few entries are stored that sparse products beat BLAS."""
    return matrix.is_sparse and matrix.n_entries < _DENSE_SHARE * matrix.shape[0] * matrix.shape[1]


def design(matrix: Matrix, rows: Any, centre: np.ndarray, intercept: bool) -> Any:
    """Return some rows of Z in float64: a CSR array if the matrix `is_thin`, and otherwise a dense one."""
    values: Any = matrix.read(rows) if isinstance(matrix, Dense) else matrix.take_rows(rows).to_array()
    n_rows, n_features = values.shape
    if is_thin(matrix):
        # Only a column that most rows have is centred, so this at most doubles the entries.
        shift = sparse.csr_array(np.append(-centre, [1.0] * intercept)[None])
        values.resize(n_rows, shift.shape[1])
        return values + sparse.csr_array(np.ones((n_rows, 1))) @ shift
    out = np.empty((n_rows, n_features + intercept))
    np.subtract(values.toarray() if matrix.is_sparse else values, centre, out=out[:, :n_features])
    out[:, n_features:] = 1.0
    return out


def add_chunks(n_rows: int, width: int, job: Callable[[slice], Any]) -> Any:
    """Return the sum of `job` over chunks of rows, in an order that the thread count fixes.

    A row takes `width` numbers of scratch, and about the square of that in work.
    """
    height = max(_CHUNK_ENTRIES // width, _FEWEST_CHUNK_ROWS)
    starts = np.arange(0, n_rows, height)
    n_parts = threads.parts(n_rows * width * (_ENTRY_WORK + _PRODUCT_WORK * width))
    chunk_multiply_adds = height * width * (width + _MULTIPLY_ADDS_PER_COPY)
    per_round = n_parts * max(int(_ROUND_MULTIPLY_ADDS // chunk_multiply_adds), 1)

    def run(some: np.ndarray) -> Any:
        return sum(job(slice(start, start + height)) for start in some.tolist())

    total = 0.0
    for first in range(0, len(starts), per_round):
        starts_by_part = np.array_split(starts[first : first + per_round], n_parts)
        total = total + sum(threads.each(run, starts_by_part))
    return total


def gram(matrix: Matrix, space: Space, weight: np.ndarray) -> np.ndarray:
    """Return Z' diag(weight) Z, for weights of either sign.

    A back end's Gram kernel weighs rows by a family's curvature. This takes any weights, and needs no back end.
    """
    if is_thin(matrix):
        total = np.zeros((space.width, space.width))
        for start in range(0, len(weight), _SPARSE_CHUNK_ROWS):
            rows = slice(start, start + _SPARSE_CHUNK_ROWS)
            Z = design(matrix, rows, space.centre, space.intercept)
            total += (Z.T @ (sparse.diags_array(weight[rows]) @ Z)).toarray()
        return total

    def job(rows: slice) -> np.ndarray:
        Z = design(matrix, rows, space.centre, space.intercept)
        return (Z.T * weight[rows]) @ Z

    return add_chunks(len(weight), space.width, job)


def sandwich_meat(matrix: Matrix, space: Space, slopes: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """Return the middle of the sandwich estimator, sum(g g') over the gradients g of the independent units.

    `slopes` is (free outputs, n_rows). `units` numbers each row's unit; None makes each row its own.
    """
    if is_thin(matrix):
        return _sparse_meat(matrix, space, slopes, units)
    n_rows = matrix.shape[0]
    order = None if units is None else np.argsort(units, kind="stable")
    # Rows are visited unit by unit. A chunk's first and last units may go on in other chunks, so they are set aside.
    edges: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by the chunk's start: those units, and their gradients

    def job(chunk: slice) -> np.ndarray:
        rows = chunk if order is None else order[chunk]
        Z = design(matrix, rows, space.centre, space.intercept)
        gradients = (slopes[:, rows].T[:, :, None] * Z[:, None, :]).reshape(len(Z), -1)
        if units is not None:
            labels, heads = np.unique(units[rows], return_index=True)
            gradients = _add_runs(gradients, heads)
            ends = sorted({0, len(heads) - 1})
            edges[chunk.start] = (labels[ends], gradients[ends])
            gradients = gradients[1:-1]
        return gradients.T @ gradients

    total = add_chunks(n_rows, space.size, job)
    if edges:
        in_order = [edges[start] for start in sorted(edges)]
        labels = np.concatenate([labels for labels, _ in in_order])
        gradients = np.concatenate([gradients for _, gradients in in_order])
        _, heads = np.unique(labels, return_index=True)
        gradients = _add_runs(gradients, heads)
        total += gradients.T @ gradients
    return total


def _sparse_meat(matrix: Matrix, space: Space, slopes: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    rows = np.arange(matrix.shape[0])
    Z = design(matrix, slice(None), space.centre, space.intercept)
    places = (rows if units is None else units, rows)
    gradients = sparse.hstack([sparse.csr_array((row_slopes, places)) @ Z for row_slopes in slopes], "csr")
    if gradients.nnz < _DENSE_SHARE * gradients.shape[0] * space.size:
        return (gradients.T @ gradients).toarray()
    gradients = gradients.toarray()  # each cluster has a good share of the columns
    return gradients.T @ gradients


def row_forms(Z: Any, block: np.ndarray) -> np.ndarray:
    """Return z' block z for each row z of Z. A sparse row reads only the entries of `block` that it meets."""
    if not sparse.issparse(Z):
        return np.einsum("ij,ij->i", Z @ block, Z)
    forms = np.zeros(Z.shape[0])
    lengths = np.diff(Z.indptr)
    for length in np.unique(lengths[lengths > 0]).tolist():
        alike = np.flatnonzero(lengths == length)
        for rows in np.array_split(alike, min(len(alike) * length**2 // _CHUNK_ENTRIES + 1, len(alike))):
            entries = Z.indptr[rows, None] + np.arange(length)
            columns, values = Z.indices[entries], Z.data[entries]
            forms[rows] = np.einsum("ia,iab,ib->i", values, block[columns[:, :, None], columns[:, None, :]], values)
    return forms


def _add_runs(rows: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Add up the runs of rows that start at `heads`, several times faster than np.add.reduceat."""
    count = len(rows)
    return sparse.csr_array((np.ones(count), np.arange(count), np.append(heads, count))) @ rows
