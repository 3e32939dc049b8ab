"""A linear model applied to a matrix."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..core.families import Binary, family_for
from ..core.links import LOGIT, Link
from ..core.matrix import NO_OFFSET, Matrix, Sparse, frozen
from ..core.pass_plan import PassPlan
from ..data.validation import refuse_values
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

__all__ = ["LABELS", "LOG_PROBABILITIES", "NORMALISED_SIGMOIDS", "PROBABILITIES", "SCORES", "SIGMOIDS", "SOFTMAX"]
__all__ += ["LinearModel", "predict", "predict_present", "predict_top"]

_FEW_ENTRIES = 0.25  # with fewer entries than this share of the columns, only the coefficients in use are converted
_SMALL_TABLE = 2**18  # numbers: the most in a dense copy of sparse coefficients, or in a chunk of rows by outputs
_FEWEST_CHUNK_ROWS = 64  # a tile of the dense products


class LinearModel(NamedTuple):
    coef: Any  # (n_outputs, n_features), dense in any order or sparse
    intercept: np.ndarray  # float64
    link: Link = LOGIT
    response: int = SOFTMAX  # or SIGMOIDS or NORMALISED_SIGMOIDS, which need the logit and several outputs

    @property
    def n_classes(self) -> int:
        """Users may overwrite `coef_` and leave `classes_`, so the stored shape says which model this is."""
        return max(len(self.intercept), 2)


def _is_made_dense(coef: Any) -> bool:
    """Return whether `coef` is sparse but small. One output takes about as much room dense as it would in CSC."""
    return not isinstance(coef, np.ndarray) and (coef.shape[0] == 1 or coef.shape[0] * coef.shape[1] <= _SMALL_TABLE)


def _is_read_in_place(coef: Any, dtype: Any) -> bool:
    """Return whether sparse rows can use `coef` with no copy of it."""
    if isinstance(coef, np.ndarray):
        return coef.flags.f_contiguous and coef.dtype == dtype
    return coef.format == "csc" and coef.dtype in (dtype, np.float32) and not _is_made_dense(coef)


def _narrowed(matrix: Sparse, coef: Any) -> tuple[Matrix, Any]:
    """Return the matrix and the coefficients without the columns that have no entries."""
    rows, used = matrix.renumbered()
    if not isinstance(coef, np.ndarray) and coef.shape[0] * len(used) > _SMALL_TABLE:
        # Each use of a common column would copy its coefficients again, which could make a dense table's worth.
        used, numbers = np.unique(used, return_inverse=True)
        rows = Sparse(matrix.layout._replace(indices=numbers.astype(used.dtype)), len(used))
    return rows, coef[:, used]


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
        if matrix.is_sparse and (has_few_entries or not (isinstance(coef, np.ndarray) or _is_made_dense(coef))):
            rows = matrix.to_sparse()
        if isinstance(rows, Sparse) and has_few_entries and not _is_read_in_place(coef, dtype):
            rows, coef = _narrowed(rows, coef)
        self.rows = rows
        if _is_made_dense(coef):
            coef = coef.toarray()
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
