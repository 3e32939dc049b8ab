"""Scoring a search's fits on their held-out rows, as scikit-learn's own search does."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.families import family_for
from ..core.links import is_logit
from ..core.matrix import Matrix
from ..data.validation import refuse_values
from ..fitting.archive import Record, expand
from .base import Mode
from .logistic import LogisticRegression

# scikit-learn's log_loss clips probabilities here; so do we, to choose as it does.
_LEAST_PROBABILITY = np.finfo(np.float64).eps

FoldScorer = Callable[[Record, np.ndarray], np.ndarray]  # from some fits and their alphas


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


def _quick_scorer(is_accuracy: bool, rows: HeldOut, n_classes: int) -> FoldScorer:
    """Return the accuracy or the mean log-likelihood under the logit link, of many fits at once."""
    weight = rows.params.get("sample_weight")
    if weight is not None and not np.any(weight):
        weight = None
    family = family_for(n_classes)
    positions = np.arange(len(rows.codes))
    narrowed: tuple[np.ndarray | None, Matrix] = (None, rows.matrix)  # the last record's columns, and their matrix

    def score(record: Record, alphas: np.ndarray) -> np.ndarray:
        nonlocal narrowed
        if record.columns is not narrowed[0]:
            matrix = rows.matrix if record.columns is None else rows.matrix.take_columns(record.columns)
            narrowed = (record.columns, matrix)
        coefs = np.concatenate([record.coefs, record.intercepts[:, :, None]], axis=2, dtype=np.float64)
        scores = narrowed[1].scores(coefs.reshape(-1, coefs.shape[2]).T).reshape(*coefs.shape[:2], -1)
        if rows.offset.size:
            scores += rows.offset
        if not np.isfinite(scores).all():
            refuse_values(rows.matrix)
        by_output = scores.swapaxes(0, 1)
        if is_accuracy:
            values = family.class_scores(by_output).argmax(axis=0) == rows.codes
        else:
            values = np.log(np.maximum(family.probabilities(by_output)[rows.codes, :, positions].T, _LEAST_PROBABILITY))
        return np.average(values, axis=1, weights=weight)

    return score


def fold_scorer(scoring: Any, scorer: Any, rows: HeldOut, classes: np.ndarray, link: Any) -> FoldScorer:
    """Return the function that scores fits on `rows`. `scorer` is what the parameter `scoring` stands for."""
    if isinstance(scoring, str) and scoring in ("neg_log_loss", "accuracy") and is_logit(link):
        return _quick_scorer(scoring == "accuracy", rows, len(classes))
    scorer = knowing_classes(scorer, classes)
    X = rows.matrix.to_array()
    y = classes[rows.codes]

    def score_one(record: Record, number: int, alpha: float) -> float:
        fit = expand([record], np.array([record.fold, record.ratio, number]), X.shape[1], has_intercept=True)
        model = _HeldOutModel(C=1 / alpha if alpha else np.inf, link=link)
        model.classes_ = classes
        model.coef_ = fit[:, :-1]
        model.intercept_ = fit[:, -1]
        model.n_features_in_ = X.shape[1]
        model.held_out_offset = rows.offset.T if rows.offset.size else None
        return float(scorer(model, X, y, **rows.params))

    return lambda record, alphas: np.array(
        [score_one(record, *own) for own in zip(record.numbers, alphas, strict=True)]
    )
