"""What `LogisticRegression.summary` checks before it summarises a fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..data.foreign import readable
from ..data.grouped import Groups
from ..data.validation import check_length, encode_labels
from ..fitting.driver import Fit
from ..fitting.spec import FitSpec
from ..inference.analysis import MAX_PARAMETERS, Analysis
from ..inference.separation import diagnose
from ..inference.summary import Summary
from ..solvers.problem import Point
from . import parameters
from .reporting import separation_message

# How far, relatively, the loss of the stored coefficients may be from the one recorded.
_FLOAT32_SLACK = 1e-4
_FLOAT64_SLACK = 1e-9
_SLACK_PER_GAP = 4.0  # the loss after the last step is predicted, not evaluated


class FittedModel(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray
    feature_names: Any
    record: dict[str, Any]


def record(spec: FitSpec, fit: Fit, dataset: Dataset) -> dict[str, Any]:
    """Return what `summary` needs to recognise the data of an unpenalised fit. Saved models hold these keys."""
    slack = _FLOAT32_SLACK if dataset.dtype == np.float32 else _FLOAT64_SLACK
    return {
        "options": [spec.firth, spec.fit_intercept],
        "totals": dataset.backend.class_weights * dataset.weight_scale,
        "loss": float(fit.result.value * dataset.weight_scale),
        "slack": float(slack + (_SLACK_PER_GAP * fit.result.gap if fit.result.stop == "converged" else 0.0)),
    }


def require_likelihood(spec: FitSpec, alpha: float, known: dict[str, Any] | None, coef_shape: tuple[int, int]) -> None:
    """Raise unless the model is a plain or Firth fit that is small enough to summarise."""
    if alpha and (spec.penalty_factor is None or np.any(spec.penalty_factor) or spec.intercept_scaling is not None):
        raise ValueError(
            "This model is penalised, so textbook standard errors and p-values are not valid for it. "
            "Refit with C=np.inf."
        )
    if spec.checked_bounds(coef_shape) is not None:
        raise ValueError("Standard errors and p-values are not valid under bounds. Refit without them.")
    if known is None:
        raise ValueError("This model was fitted with a penalty or bounds, or by other means. Refit with C=np.inf.")
    size = coef_shape[0] * (coef_shape[1] + 1)
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"The covariance of {size:,} coefficients would take {8e-9 * size**2:,.1f} GB of memory, and "
            f"several times that to compute; the limit is {MAX_PARAMETERS:,} coefficients."
        )


def covariance_type(spec: FitSpec, covariance: Any, clusters: Any) -> str:
    if covariance is None:
        covariance = "observed" if clusters is None else "cluster"
    kind = parameters.choice("covariance", covariance, ("observed", "expected", "sandwich", "cluster"))
    if (kind == "cluster") != (clusters is not None):
        raise ValueError("covariance='cluster' needs clusters, and no other covariance takes them.")
    is_robust = kind in ("sandwich", "cluster")
    if spec.firth and is_robust:
        raise ValueError("firth=True has profile-likelihood inference, which has no sandwich or cluster form.")
    if spec.class_weight is not None and not is_robust:
        raise ValueError(
            "Class weights are not counts of observations, so model-based standard errors are not valid. "
            "Use covariance='sandwich', or refit with class_weight=None."
        )
    return str(kind)


def cluster_numbers(clusters: Any, n_rows: int) -> np.ndarray | None:
    if clusters is None:
        return None
    try:
        labels = np.asarray(readable(clusters, "clusters"))
        if labels.dtype.kind == "f" and np.isfinite(labels).all():
            labels = np.unique(labels, return_inverse=True)[1]
        numbers = encode_labels(labels)[1]
    except ValueError:
        raise ValueError("clusters must hold one label for each row, with none missing.") from None
    check_length("clusters", len(numbers), n_rows)
    return numbers


def _fitted_point(model: FittedModel, analysis: Analysis) -> Point:
    """Return the model's point on the data, or raise unless that is the data it was fitted to."""
    dataset = analysis.dataset
    known = model.record
    if dataset.classes.tolist() == model.classes.tolist():
        point = analysis.problem.at(dataset.pack(model.coef, model.intercept))
        if math.isnan(point.value):
            dataset.refuse_values()
        totals = dataset.backend.class_weights * dataset.weight_scale
        loss = point.value * dataset.weight_scale
        has_same_loss = abs(loss - known["loss"]) <= known["slack"] * known["loss"] + 1e-10 * totals.sum()
        if has_same_loss and np.allclose(totals, known["totals"], rtol=_FLOAT64_SLACK, atol=0):
            return point
    raise ValueError(
        "This is not the data that the model was fitted to, or the model has been changed since. "
        "Pass the same X, y, sample_weight, offset and trials as to fit."
    )


def summarise(
    spec: FitSpec, model: FittedModel, dataset: Dataset, groups: Groups | None, kind: str, clusters: np.ndarray | None
) -> Summary:
    """Summarise `model` on a dataset in memory that has all its columns, with the covariance `kind`."""
    given_names = model.feature_names
    names = [f"x{j}" for j in range(dataset.n_features)] if given_names is None else given_names.coef_names()
    analysis = Analysis(dataset, spec.fit_intercept, spec.checked_reference(dataset) or 0, names, groups)
    point = _fitted_point(model, analysis)
    if model.record["options"] != [spec.firth, spec.fit_intercept]:
        raise ValueError("firth or fit_intercept has been changed since the fit. Refit the model.")
    if spec.firth:
        return analysis.firth_summary(point, kind)
    found = diagnose(analysis.problem, point.coef, thorough=True)
    if found.separation:
        cause = separation_message(found, dataset.backend.family, given_names)
        raise ValueError(f"There are no standard errors because of {cause}")
    return analysis.summary(point, kind, clusters)
