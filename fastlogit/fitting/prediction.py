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

_FEW_ENTRIES = 0.25  # of the columns: so few entries must not pay to convert a whole wide model


class LinearModel(NamedTuple):
    coef: Any  # (n_outputs, n_features), dense in any order or sparse
    intercept: np.ndarray  # float64
    link: Link = LOGIT


def predict(
    model: LinearModel, matrix: Matrix, mode: int, dtype: Any = np.float64, offset: np.ndarray = NO_OFFSET
) -> np.ndarray:
    """Return scores, class numbers, or (log) probabilities, one row for each of `matrix`."""
    if model.link is not LOGIT and mode != SCORES:  # only the softmax is fused into the pass
        family = family_for(max(len(model.intercept), 2), model.link)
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
    n_classes = max(n_outputs, 2)
    width = {SCORES: n_outputs, LABELS: 1}.get(mode, n_classes)
    out = np.empty((rows.shape[0], width), dtype)
    plan = PassPlan(rows, n_classes, dtype, reduces=False, work=rows.work(n_outputs))
    alarms = np.zeros(plan.n_parts, np.bool_)
    plan.run(predict_pass, rows.layout, Scores(oriented, model.intercept, offset), mode, out, alarms)
    if b"\1" in alarms.tobytes():  # quicker than any() on a single row
        if not (np.isfinite(oriented).all() and np.isfinite(model.intercept).all()):
            raise ValueError("coef_ or intercept_ contains NaN or infinity.")
        refuse_values(matrix)
    return out
