"""A linear model applied to a matrix."""

from typing import Any, NamedTuple

import numpy as np

from ..core.families import Binary, family_for
from ..core.links import LOGIT, Link
from ..core.matrix import NO_OFFSET, Matrix, PassPlan, Sparse, frozen
from ..data.validation import refuse_values
from ..kernels.passes import Scores
from ..kernels.predict import LABELS, LOG_PROBABILITIES, PROBABILITIES, SCORES, predict_pass

__all__ = ["LABELS", "LOG_PROBABILITIES", "PROBABILITIES", "SCORES", "LinearModel", "predict"]

_FEW_ENTRIES = 0.25  # with fewer entries than this share of the columns, only the coefficients in use are converted


class LinearModel(NamedTuple):
    coef: Any  # (n_outputs, n_features), dense in any order or sparse
    intercept: np.ndarray  # float64
    link: Link = LOGIT

    @property
    def n_classes(self) -> int:
        """Users may overwrite `coef_` and leave `classes_`, so the stored shape says which model this is."""
        return max(len(self.intercept), 2)


def predict(
    model: LinearModel, matrix: Matrix, mode: int, dtype: Any = np.float64, offset: np.ndarray = NO_OFFSET
) -> np.ndarray:
    """Return scores, class numbers, or (log) probabilities, one row for each of `matrix`."""
    if model.link is not LOGIT and mode != SCORES:  # only the softmax is fused into the pass
        family = family_for(model.n_classes, model.link)
        assert isinstance(family, Binary)
        return family.respond(predict(model, matrix, SCORES, dtype, offset), mode)
    coef = model.coef
    rows = matrix
    if isinstance(matrix, Sparse) and matrix.n_entries < _FEW_ENTRIES * matrix.shape[1]:
        is_ready = isinstance(coef, np.ndarray) and coef.flags.f_contiguous and coef.dtype == dtype
        if not is_ready:
            rows, used = matrix.renumbered()
            coef = coef[:, used]
    if not isinstance(coef, np.ndarray):
        coef = coef.toarray()
    oriented = frozen(np.ascontiguousarray(rows.orient(coef.T), dtype))
    n_outputs = len(model.intercept)
    n_classes = model.n_classes
    width = {SCORES: n_outputs, LABELS: 1}.get(mode, n_classes)
    out = np.empty((rows.shape[0], width), dtype)
    plan = PassPlan(rows, n_classes, dtype, reduces=False, work=rows.work(n_outputs))
    is_not_finite = np.zeros(plan.n_parts, np.bool_)
    plan.run(predict_pass, rows.layout, Scores(oriented, model.intercept, offset), mode, out, is_not_finite)
    if b"\1" in is_not_finite.tobytes():  # quicker than any() on a single row
        if not (np.isfinite(oriented).all() and np.isfinite(model.intercept).all()):
            raise ValueError("coef_ or intercept_ contains NaN or infinity.")
        refuse_values(matrix)
    return out
