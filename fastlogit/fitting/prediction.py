"""A linear model applied to a matrix."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..core import threads
from ..core.families import Binary, family_for
from ..core.links import LOGIT, Link
from ..core.matrix import NO_OFFSET, Matrix, Sparse, frozen
from ..core.pass_plan import PassPlan
from ..data.validation import SMALL_ENTRIES, as_matrix, check_structure, refuse_values
from ..kernels.passes import Scores
from ..kernels.predict import (
    LABELS,
    LOG_PROBABILITIES,
    NORMALISED_SIGMOIDS,
    PROBABILITIES,
    SCORES,
    SIGMOIDS,
    SOFTMAX,
    predict_pass,
    top_pass,
)
from ..kernels.sparse_coef import DenseProduct, SparseProduct
from ..kernels.sparse_entries import find_row_heads

__all__ = ["LABELS", "LOG_PROBABILITIES", "NORMALISED_SIGMOIDS", "PROBABILITIES", "SCORES", "SIGMOIDS", "SOFTMAX"]
__all__ += ["LinearModel", "predict", "predict_present", "predict_top", "without_transposing"]

_FEW_ENTRIES = 0.25  # with fewer entries than this share of the columns, only the coefficients in use are converted
_SMALL_TABLE = 2**18  # numbers: the most in a dense copy of sparse coefficients, or in a chunk of rows by outputs
_FEWEST_CHUNK_ROWS = 64  # a tile of the dense products
_FEW_OUTPUTS = 32  # with more, a product costs far more than X's conversion, and sparse coefficients start to pay
_SUMMED_DTYPES = (np.float64, np.float32, np.int64, np.int32)  # in narrower ones, COO's repeats may wrap or saturate


class LinearModel(NamedTuple):
    coef: Any  # (n_outputs, n_features), dense in any order or sparse
    intercept: np.ndarray  # float64
    link: Link = LOGIT
    response: int = SOFTMAX  # or SIGMOIDS or NORMALISED_SIGMOIDS, which need the logit and several outputs

    @property
    def n_classes(self) -> int:
        """Users may overwrite `coef_` and leave `classes_`, so the stored shape says which model this is."""
        return max(len(self.intercept), 2)


def _is_made_dense(coef: Any, matrix: Matrix) -> bool:
    """Return whether `coef` is sparse, but a dense copy is small, or is quicker and no larger than `matrix`.

    One output takes about as much room dense as it would in CSC.
    """
    if isinstance(coef, np.ndarray):
        return False
    n_outputs, n_features = coef.shape
    size = n_outputs * n_features
    return n_outputs == 1 or size <= _SMALL_TABLE or (n_outputs <= _FEW_OUTPUTS and 8 * size <= matrix.n_bytes)


def _is_read_in_place(coef: Any, matrix: Matrix, dtype: Any) -> bool:
    """Return whether sparse rows can use `coef` with no copy of it."""
    if isinstance(coef, np.ndarray):
        return coef.flags.f_contiguous and coef.dtype == dtype
    return coef.format == "csc" and coef.dtype in (dtype, np.float32) and not _is_made_dense(coef, matrix)


def _narrowed(matrix: Sparse, coef: Any) -> tuple[Matrix, Any]:
    """Return the matrix and the coefficients without the columns that have no entries."""
    rows, used = matrix.renumbered()
    if not isinstance(coef, np.ndarray) and coef.shape[0] * len(used) > _SMALL_TABLE:
        # Each use of a common column would copy its coefficients again, which could make a dense table's worth.
        used, numbers = np.unique(used, return_inverse=True)
        rows = Sparse(matrix.layout._replace(indices=numbers.astype(used.dtype)), len(used))
    return rows, coef[:, used]


def _as_ordered_rows(X: Any) -> sparse.csr_array | None:
    """Return a COO matrix as CSR that shares its entries, if those come row by row."""
    heads = np.full(X.shape[0] + 1, X.nnz, np.promote_types(X.col.dtype, np.min_scalar_type(-X.nnz - 1)))
    is_unordered = np.zeros(threads.parts(2 * X.nnz), np.bool_)
    threads.run(find_row_heads, len(is_unordered), frozen(np.ascontiguousarray(X.row)), heads, is_unordered)
    return None if is_unordered.any() else sparse.csr_array((X.data, X.col, heads), shape=X.shape)


def without_transposing(X: Any, coef: Any) -> tuple[Any, Matrix] | None:
    """Return coefficients and a matrix whose product is that of a CSC or COO matrix with `coef`, or None.

    Sorting such entries into rows takes up to ten times as long as multiplying them where they lie. After that
    product, the matrix holds the scores and the coefficients are the identity. None leaves X, and any fault in its
    shape or values, to the usual route.
    """
    if not (sparse.issparse(X) and X.format in ("csc", "coo") and X.dtype in _SUMMED_DTYPES):
        return None
    if X.ndim != 2 or 0 in X.shape or getattr(coef, "shape", ())[1:] != X.shape[1:]:
        return None
    check_structure(X)
    n_entries = len(X.data)
    if X.format == "coo" and n_entries > SMALL_ENTRIES and (rows := _as_ordered_rows(X)) is not None:
        return coef, as_matrix(rows)
    is_small_table = type(coef) is np.ndarray and coef.dtype.kind == "f" and len(coef) <= _FEW_OUTPUTS
    if not is_small_table or n_entries < _FEW_ENTRIES * X.shape[1]:
        return None
    if X.format == "csc" and np.uint64 in (X.indices.dtype, X.indptr.dtype):
        return None  # SciPy can convert such a matrix, but cannot multiply it
    # SciPy gives a scalar for a COO array of one row and a vector, hence the reshaping.
    scores = np.reshape(X @ (coef[0] if len(coef) == 1 else coef.T), (X.shape[0], -1))
    return (np.eye(len(coef), dtype=coef.dtype), as_matrix(scores)) if np.isfinite(scores).all() else None


class _Product:
    """A model's coefficients as the passes over one matrix read them."""

    def __init__(self, model: LinearModel, matrix: Matrix, dtype: Any, offset: np.ndarray) -> None:
        self.model = model
        self.matrix = matrix
        self.dtype = dtype
        self.offset = offset
        coef = model.coef
        rows = matrix
        has_few_entries = matrix.n_entries < _FEW_ENTRIES * matrix.shape[1]
        if matrix.is_sparse and (has_few_entries or not (isinstance(coef, np.ndarray) or _is_made_dense(coef, matrix))):
            rows = matrix.to_sparse()
        if isinstance(rows, Sparse) and has_few_entries and not _is_read_in_place(coef, matrix, dtype):
            rows, coef = _narrowed(rows, coef)
        self.rows = rows
        if _is_made_dense(coef, matrix):
            coef = coef.astype(dtype, copy=False).toarray(order="F" if matrix.is_sparse else "C")
        self.pattern: tuple[np.ndarray, ...] = ()  # of coefficients that stay sparse
        if isinstance(coef, np.ndarray):
            self.values = frozen(np.ascontiguousarray(rows.orient(coef.T), dtype))
        else:
            coef = coef.tocsc()
            # A compressed model's float32 values are read as they are, whatever the scores' dtype.
            self.values = frozen(np.ascontiguousarray(coef.data, np.float32 if coef.dtype == np.float32 else dtype))
            self.pattern = tuple(frozen(np.ascontiguousarray(part)) for part in (coef.indices, coef.indptr))

    def run(self, function: Any, *args: Any, chunk: slice | None = None) -> None:
        """Run a pass of kernels/predict.py on all the rows, or on a chunk. Raise if a score is not finite."""
        model = self.model
        rows = self.rows
        offset = self.offset
        if chunk is not None:
            rows = rows.take_rows(chunk)
            offset = np.ascontiguousarray(offset[:, chunk])
        layout: Any = rows.layout
        if self.pattern:
            is_sparse = isinstance(rows, Sparse)
            layout = (
                SparseProduct(*layout, *self.pattern) if is_sparse else DenseProduct(rows.to_array(), *self.pattern)
            )
        plan = PassPlan(rows, model.n_classes, self.dtype, reduces=False, work=rows.work(len(model.intercept)))
        is_not_finite = np.zeros(plan.n_parts, np.bool_)
        plan.run(function, layout, Scores(self.values, model.intercept, offset), model.response, *args, is_not_finite)
        if b"\1" in is_not_finite.tobytes():  # quicker than any() on a single row
            if not (np.isfinite(self.values).all() and np.isfinite(model.intercept).all()):
                raise ValueError("coef_ or intercept_ contains NaN or infinity.")
            refuse_values(self.matrix)


def predict(
    model: LinearModel, matrix: Matrix, mode: int, dtype: Any = np.float64, offset: np.ndarray = NO_OFFSET
) -> np.ndarray:
    """Return scores, class numbers, or (log) probabilities, one row for each of `matrix`.

    The labels of independent outputs come from `predict_present` instead.
    """
    if model.link is not LOGIT and mode != SCORES:  # only the logit is fused into the pass
        family = family_for(model.n_classes, model.link)
        assert isinstance(family, Binary)
        return family.respond(predict(model, matrix, SCORES, dtype, offset), mode)
    width = {SCORES: len(model.intercept), LABELS: 1}.get(mode, model.n_classes)
    out = np.empty((matrix.shape[0], width), dtype)
    _Product(model, matrix, dtype, offset).run(predict_pass, mode, out)
    return out


def predict_present(
    model: LinearModel, matrix: Matrix, dtype: Any = np.float64, offset: np.ndarray = NO_OFFSET
) -> sparse.csr_array:
    """Return the indicator matrix of the independent outputs whose scores are positive."""
    product = _Product(model, matrix, dtype, offset)
    n_rows = matrix.shape[0]
    height = max(_SMALL_TABLE // model.n_classes, _FEWEST_CHUNK_ROWS)
    table = np.empty((min(height, n_rows), model.n_classes), dtype)
    chunks = []
    for start in range(0, n_rows, height):
        out = table[: n_rows - start]
        product.run(predict_pass, LABELS, out, chunk=slice(start, start + height))
        chunks.append(sparse.csr_array(out > 0))
    return sparse.vstack(chunks, format="csr", dtype=np.int64)


def predict_top(
    model: LinearModel, matrix: Matrix, k: int, dtype: Any = np.float64, offset: np.ndarray = NO_OFFSET
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and probabilities of each row's `k` most probable classes, or of all if that is fewer."""
    if model.link is not LOGIT:  # there are only two
        both = predict(model, matrix, PROBABILITIES, dtype, offset)
        labels = np.where(both[:, 1:] > both[:, :1], [1, 0][:k], [0, 1][:k])
        return labels, np.take_along_axis(both, labels, axis=1)
    labels = np.empty((matrix.shape[0], min(k, model.n_classes)), np.int64)
    probabilities = np.empty(labels.shape, dtype)
    _Product(model, matrix, dtype, offset).run(top_pass, labels, probabilities)
    return labels, probabilities
