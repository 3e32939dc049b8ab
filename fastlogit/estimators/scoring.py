"""Scoring fitted coefficients on the held-out rows of a fold."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import brier_score_loss, make_scorer

from ..core.matrix import NO_OFFSET, Matrix
from ..fitting.prediction import LABELS, LOG_PROBABILITIES, predict
from .logistic import LogisticRegression

# scikit-learn's log_loss clips probabilities here; so do we, to choose as it does.
_LOG_FLOOR = np.log(np.finfo(np.float64).eps)


def fold_scorer(
    scoring: Any, scorer: Any, rows: Matrix, codes: np.ndarray, classes: np.ndarray, params: dict[str, Any]
) -> Callable[[np.ndarray, np.ndarray, float], float]:
    """Return a function of (coef_, intercept_, alpha). Log-loss and accuracy skip scikit-learn's checks."""
    name = scoring if isinstance(scoring, str) else None
    if name in ("neg_log_loss", "accuracy"):
        weight, positions = params.get("sample_weight"), np.arange(len(codes))
        if weight is not None and not np.any(weight):
            weight = None

        def quick(coef: np.ndarray, intercept: np.ndarray, alpha: float) -> float:
            mode = LABELS if name == "accuracy" else LOG_PROBABILITIES
            out = predict(rows, coef, intercept.astype(np.float64), NO_OFFSET, mode, np.float64)
            values = out[:, 0] == codes if mode == LABELS else np.maximum(out[positions, codes], _LOG_FLOOR)
            return float(np.average(values, weights=weight))

        return quick
    if name == "neg_brier_score":  # it must be told of classes that the fold lacks
        options = {"labels": classes} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
        scorer = make_scorer(brier_score_loss, greater_is_better=False, response_method="predict_proba", **options)
    X, y = rows.to_array(), classes[codes]

    def general(coef: np.ndarray, intercept: np.ndarray, alpha: float) -> float:
        model = LogisticRegression(C=1 / alpha if alpha else np.inf)
        model.classes_, model.coef_, model.intercept_, model.n_features_in_ = (
            classes,
            coef,
            intercept,
            coef.shape[1],
        )
        return float(scorer(model, X, y, **params))

    return general
