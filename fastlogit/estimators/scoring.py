"""Scoring a search's fits on their held-out rows, as scikit-learn's own search does."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.links import as_link
from ..core.matrix import Matrix
from ..fitting.prediction import LABELS, LOG_PROBABILITIES, LinearModel, predict
from .base import Mode
from .logistic import LogisticRegression

# scikit-learn's log_loss clips probabilities here; so do we, to choose as it does.
_LOG_FLOOR = np.log(np.finfo(np.float64).eps)

FoldScorer = Callable[[np.ndarray, np.ndarray, float], float]  # from coef_, intercept_ and alpha


class HeldOut(NamedTuple):
    matrix: Matrix
    codes: np.ndarray
    offset: np.ndarray  # (n_outputs, n_rows), or empty
    params: dict[str, Any]  # for the scorer


def knowing_classes(scorer: Any, classes: np.ndarray, always_lists: bool = True) -> Any:
    """Return a scorer from `make_scorer` whose metric is told the classes, which the scored rows may not all have.

    With two classes the second is the positive one. Unless `always_lists`, a metric of predicted labels keeps to
    the classes that occur. Other scorers, and arguments that the user has set, are left alone.
    """
    if not hasattr(scorer, "_score_func"):
        return scorer
    accepted = inspect.signature(scorer._score_func).parameters
    known: dict[str, Any] = {}
    if "labels" in accepted and (always_lists or scorer._response_method != "predict"):
        known["labels"] = classes
    if "pos_label" in accepted and len(classes) == 2:
        # An average over the classes has no positive one, but scikit-learn would look for its default, 1.
        is_averaged = scorer._response_method == "predict" and scorer._kwargs.get("average", "binary") != "binary"
        known["pos_label"] = None if is_averaged else classes.tolist()[1]
    scorer = copy.copy(scorer)
    scorer._kwargs = known | scorer._kwargs
    return scorer


class _HeldOutModel(LogisticRegression):
    """What a scorer gets. It adds the held-out rows' offset, of which scorers know nothing."""

    held_out_offset: np.ndarray | None = None

    def _predict(self, X: Any, offset: Any, mode: Mode) -> Any:
        return super()._predict(X, self.held_out_offset if offset is None else offset, mode)


def _quick_scorer(mode: int, rows: HeldOut, link: Any) -> FoldScorer:
    """Return the accuracy or the mean log-likelihood, without scikit-learn's checks."""
    weight = rows.params.get("sample_weight")
    if weight is not None and not np.any(weight):
        weight = None
    positions = np.arange(len(rows.codes))

    def score(coef: np.ndarray, intercept: np.ndarray, alpha: float) -> float:
        model = LinearModel(coef, intercept.astype(np.float64), as_link(link))
        out = predict(model, rows.matrix, mode, offset=rows.offset)
        values = out[:, 0] == rows.codes if mode == LABELS else np.maximum(out[positions, rows.codes], _LOG_FLOOR)
        return float(np.average(values, weights=weight))

    return score


def fold_scorer(scoring: Any, scorer: Any, rows: HeldOut, classes: np.ndarray, link: Any) -> FoldScorer:
    """Return the function that scores a fit on `rows`. `scorer` is what the parameter `scoring` stands for."""
    if isinstance(scoring, str) and scoring in ("neg_log_loss", "accuracy"):
        return _quick_scorer(LABELS if scoring == "accuracy" else LOG_PROBABILITIES, rows, link)
    scorer = knowing_classes(scorer, classes)
    X = rows.matrix.to_array()
    y = classes[rows.codes]

    def score(coef: np.ndarray, intercept: np.ndarray, alpha: float) -> float:
        model = _HeldOutModel(C=1 / alpha if alpha else np.inf, link=link)
        model.classes_ = classes
        model.coef_ = coef
        model.intercept_ = intercept
        model.n_features_in_ = coef.shape[1]
        model.held_out_offset = rows.offset.T if rows.offset.size else None
        return float(scorer(model, X, y, **rows.params))

    return score
