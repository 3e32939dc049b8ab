"""What `LogisticRegression.summary` checks before it summarises a fit, and the intervals that follow from a summary."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from ..core.links import LOGIT, as_link
from ..core.matrix import Matrix
from ..core.schema import Schema
from ..data.dataset import Dataset
from ..data.factorising import factorise
from ..data.foreign import readable
from ..data.validation import as_offset, check_length, encode_labels, refuse_values
from ..fitting.driver import Fit, Fitter
from ..fitting.spec import FitSpec, Strength
from ..inference import small
from ..inference.analysis import Request
from ..inference.estimate import Estimate
from ..inference.summary import Summary, normal_reach
from ..inference.terms import column_names
from ..solvers.penalty import Penalty
from ..solvers.problem import Point, Problem
from . import parameters
from .summary_problem import SummaryProblem

# How far, relatively, the loss of the stored coefficients may be from the one recorded.
_FLOAT32_SLACK = 1e-4
_FLOAT64_SLACK = 1e-9
_SLACK_PER_GAP = 4.0  # the loss after the last step is predicted, not evaluated
_SLACK_PER_COEFFICIENT = 1e-14  # under separation, huge coefficients can cancel in the other rows' scores
_OTHER_DATA = (
    "This is not the data that the model was fitted to, or the model has been changed since. "
    "Pass the same X, y, sample_weight, offset and trials as to fit."
)


class FittedModel(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray
    schema: Schema | None
    record: dict[str, Any] | None  # only an unpenalised fit has one


def _slack(dataset: Dataset, gap: float) -> float:
    return float((_FLOAT32_SLACK if dataset.dtype == np.float32 else _FLOAT64_SLACK) + _SLACK_PER_GAP * gap)


def record(spec: FitSpec, fit: Fit, dataset: Dataset) -> dict[str, Any]:
    """Return what `summary` needs to recognise the data of an unpenalised fit. Saved models hold these keys."""
    slack = _slack(dataset, fit.result.gap if fit.result.stop == "converged" else 0.0)
    if fit.diagnosis.separation:
        slack += _SLACK_PER_COEFFICIENT * float(np.abs(fit.result.coef).max())
    return {
        "options": [spec.firth, spec.fit_intercept],
        "totals": dataset.backend.class_weights * dataset.weight_scale,
        "loss": float(fit.result.value * dataset.weight_scale),
        "slack": slack,
        "overlaps": not (fit.diagnosis.separation or fit.diagnosis.is_partial),  # older models lack this key
    }


def _require_errors(spec: FitSpec, penalty: Penalty, known: dict[str, Any] | None) -> None:
    """Raise unless the model is of a kind that has standard errors, and is still the one that was fitted."""
    if penalty.has_l1:
        raise ValueError(
            "An L1 penalty selects terms, so no standard errors or p-values are valid for this model. Refit with "
            "l1_ratio=0 and no other `penalty` for the Laplace approximation's errors, or with C=np.inf."
        )
    if penalty.bounds is not None:
        raise ValueError("Standard errors and p-values are not valid under bounds. Refit without them.")
    if known is None and penalty.is_absent:
        raise ValueError("This model was fitted with a penalty or bounds, or by other means. Refit it.")
    if known is not None and not (penalty.is_absent and known["options"] == [spec.firth, spec.fit_intercept]):
        raise ValueError("The penalty, firth or fit_intercept has been changed since the fit. Refit the model.")


def covariance_type(spec: FitSpec, covariance: Any, clusters: Any) -> str:
    if covariance is None:
        covariance = "observed" if clusters is None else "cluster"
    kind = parameters.choice("covariance", covariance, ("observed", "expected", "sandwich", "cluster"))
    if (kind == "cluster") != (clusters is not None):
        raise ValueError("covariance='cluster' needs clusters, and no other covariance takes them.")
    is_robust = kind in ("sandwich", "cluster")
    if spec.class_weight is not None and (spec.firth or not is_robust):
        remedy = "Refit" if spec.firth else "Use covariance='sandwich', or refit"
        raise ValueError(
            "Class weights are not counts of observations, so model-based standard errors are not valid. "
            f"{remedy} with class_weight=None."
        )
    if spec.firth and is_robust:
        raise ValueError(
            "firth=True has profile-likelihood inference, which has no sandwich or cluster form. "
            "Leave covariance and clusters unset."
        )
    return str(kind)


def cluster_numbers(clusters: Any, n_rows: int) -> np.ndarray | None:
    if clusters is None:
        return None
    numbers = None
    with contextlib.suppress(TypeError, ValueError):  # they are ragged, or cannot be sorted
        labels = np.asarray(readable(clusters, "clusters"))
        numbers = factorise(labels).codes if labels.ndim == 1 else None
    if numbers is None or numbers.min(initial=0) < 0:
        raise ValueError("clusters must hold one label for each row, with none missing.")
    check_length("clusters", len(numbers), n_rows)
    return numbers


def renamed(schema: Schema | None, names: Any, n_features: int) -> Schema | None:
    """Return the schema with the user's `names` for the columns of X, if any are given."""
    if names is None:
        return schema
    categories = schema.categories if schema and schema.categorical else None
    n_columns = n_features if categories is None else len(categories)
    if np.ndim(names) != 1 or len(names) != n_columns or len(set(map(str, names))) != n_columns:
        raise ValueError(f"names must be a list with a different name for each of the {n_columns:,} columns of X.")
    return Schema(list(map(str, names)), categories)


def is_grouped(known: dict[str, Any] | None, y: Any, trials: Any) -> bool:
    """Return whether `y` holds the successes of `fit_grouped`. A penalised fit has no record that says so."""
    if trials is not None or known is not None:
        return trials is not None or bool(known and known.get("grouped"))
    values = np.asarray(readable(y, "y"))
    return values.shape[1:] > (1,) or (values.dtype.kind == "f" and bool((values % 1 > 0).any()))


def _is_recorded(known: dict[str, Any], loss: float, totals: list[float]) -> bool:
    """Return whether data with this loss and these totals of the classes' weights is that of the fit."""
    has_same_loss = abs(loss - known["loss"]) <= known["slack"] * known["loss"] + 1e-10 * sum(totals)
    return has_same_loss and all(map(math.isclose, totals, known["totals"]))


def _origin(model: FittedModel, columns: np.ndarray) -> dict[str, Any]:
    """Return how a summary knows its model. Pickled summaries hold these keys, and older ones lack the intercept."""
    return {"coef": model.coef.copy(), "intercept": np.array(model.intercept), "columns": columns}


def small_summary(spec: FitSpec, strength: Strength, model: FittedModel, matrix: Matrix, y: Any) -> Summary | None:
    """Return the default summary of rows with no weights or offsets, if inference/small.py can give it."""
    known = model.record
    is_free = not strength.alpha and spec.lower_bounds is None and spec.upper_bounds is None
    is_plain = is_free and spec.link is LOGIT and spec.fit_intercept and not spec.firth and len(model.classes) == 2
    if not (is_plain and known and known.get("overlaps") and known["options"] == [False, True] and small.suits(matrix)):
        return None
    classes, codes = encode_labels(y)
    labels = classes.tolist()
    n_rows, n_features = matrix.shape
    if labels != model.classes.tolist() or len(codes) != n_rows or model.coef.shape != (1, n_features):
        return None
    coef = np.concatenate([model.coef[0], model.intercept], dtype=np.float64)
    summary = small.summary(matrix, codes, coef, column_names(model.schema, n_features), labels)
    n_positive = int(np.count_nonzero(codes))
    if summary is None or not _is_recorded(known, -summary.log_likelihood, [n_rows - n_positive, n_positive]):
        return None
    summary._origin = _origin(model, np.arange(n_features))
    return summary


def _fitted_point(model: FittedModel, dataset: Dataset, problem: Problem) -> Point:
    """Return the model's point on the data. Raise if its record shows that it was fitted to other data."""
    if dataset.classes.tolist() != model.classes.tolist():
        raise ValueError(_OTHER_DATA)
    coef = dataset.pack(model.coef, model.intercept)
    known = model.record
    point = problem.at(problem.admit(coef) if known is None else coef)
    if math.isnan(point.value):
        dataset.refuse_values()
    if known is not None:
        totals = (dataset.backend.class_weights * dataset.weight_scale).tolist()
        if not _is_recorded(known, point.value * dataset.weight_scale, totals):
            raise ValueError(_OTHER_DATA)
    return point


def summarise(spec: FitSpec, strength: Strength, model: FittedModel, dataset: Dataset, request: Request) -> Summary:
    """Summarise `model` on a dataset in memory that has all its columns."""
    fitter = Fitter(spec, dataset)
    problem = fitter.problem(strength)
    known = model.record
    _require_errors(spec, problem.penalty, known)
    class_weights = dataset.backend.class_weights
    if not problem.penalty.is_absent and problem.penalty.has_free_intercept and not class_weights.all():
        raise ValueError(
            f"Class {dataset.classes[class_weights.argmin()]} has no weight, so the intercepts have no optimum and no "
            "standard errors. Drop its rows and refit."
        )
    narrowed = SummaryProblem(fitter, problem, model.schema)
    point = _fitted_point(model, dataset, problem)
    may_separate = not (spec.firth or (known and known.get("overlaps")))
    analysis, coef = narrowed.analysis(point.coef, request, may_separate)
    summary: Summary
    if spec.firth:
        summary = analysis.firth_summary(coef)
    else:
        start = point if analysis.problem is problem else analysis.problem.at(coef)
        optimum, factor = analysis.polish_singular(start) if analysis.separation else analysis.polish(start)
        # A penalised fit knows its data by being at their optimum.
        if known is None and start.value - optimum.value > _slack(dataset, spec.settings.gap) * optimum.value:
            raise ValueError(f"{_OTHER_DATA} If the fit did not converge, refit it with a larger max_iter.")
        summary = analysis.summary(optimum, factor)
    summary._origin = _origin(model, narrowed.columns)
    return summary


def probability_intervals(
    summary: Any, coef: np.ndarray, intercept: Any, link: Any, matrix: Matrix, offset: Any, alpha: Any
) -> np.ndarray:
    """Return the intervals of the probabilities of `matrix`, from the summary of the model with this `coef_`."""
    if not isinstance(summary, Summary):
        raise TypeError(f"summary must be the result of model.summary(X, y), got a {type(summary).__name__}.")
    if summary._origin is None or summary._estimate is None or not np.array_equal(summary._origin["coef"], coef):
        raise ValueError("This summary is of another fit, or from an earlier release. Call model.summary(X, y) again.")
    if not np.array_equal(summary._origin.get("intercept", intercept), intercept):
        raise ValueError("intercept_ has been changed since this summary was made, so its intervals do not apply.")
    z = normal_reach(alpha)
    estimate = Estimate(**summary._estimate)
    columns = summary._origin["columns"]
    kept = matrix if len(columns) == matrix.shape[1] else matrix.take_columns(columns)
    scores = kept.scores(estimate.coef, as_offset(offset, matrix.shape[0], len(coef)))
    if not np.isfinite(scores).all():
        refuse_values(matrix, None, matrix.schema)
    return estimate.probability_intervals(kept, scores, as_link(link), z)
