"""A linear model applied to a matrix."""

from typing import Any

import numpy as np

from ..core.matrix import Matrix, Plan, Sparse, frozen
from ..data.validation import refuse_values
from ..kernels.predict import LABELS, LOG_PROBABILITIES, PROBABILITIES, SCORES, predict_pass

__all__ = ["LABELS", "LOG_PROBABILITIES", "PROBABILITIES", "SCORES", "predict"]


def predict(matrix: Matrix, coef: Any, bias: np.ndarray, offset: np.ndarray, mode: int, dtype: Any) -> np.ndarray:
    """Return scores, class numbers, or (log) probabilities, one row for each of `matrix`.

    `coef` is (n_outputs, n_features), dense in any order or sparse.
    """
    n_outputs = coef.shape[0]
    if isinstance(matrix, Sparse):
        ready = isinstance(coef, np.ndarray) and coef.flags.f_contiguous and coef.dtype == dtype
        if not ready and 4 * matrix.n_entries < matrix.shape[1]:
            matrix, used = matrix.renumbered()  # a few rows must not pay to convert a wide model
            coef = coef[:, used]
    if not isinstance(coef, np.ndarray):
        coef = coef.toarray()
    packed = frozen(np.ascontiguousarray(matrix.orient(coef.T), dtype))
    n_classes = max(n_outputs, 2)
    out = np.empty((matrix.shape[0], n_outputs if mode == SCORES else 1 if mode == LABELS else n_classes), dtype)
    plan = Plan(matrix, n_classes, dtype, reduces=False, work=matrix.work(n_outputs))
    alarms = np.zeros(plan.n_parts, np.bool_)
    plan.run(predict_pass, matrix.layout, packed, bias, offset, mode, out, alarms)
    if b"\1" in alarms.tobytes():
        if not (np.isfinite(packed).all() and np.isfinite(bias).all()):
            raise ValueError("coef_ or intercept_ contains NaN or infinity.")
        refuse_values(matrix)
    return out
