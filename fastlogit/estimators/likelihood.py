"""The estimator's side of maximum likelihood: reference classes, Firth's fit, diagnoses and summaries."""

import contextlib
import copy
import math
import warnings
from typing import Any, cast

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from ..backends.memory import Memory
from ..core import links
from ..data.dataset import Dataset, prepare
from ..data.grouped import prepare_groups
from ..data.validation import check_length, encode_labels, is_dask, refuse_values
from ..inference import firth
from ..inference.analysis import MAX_PARAMETERS, Analysis
from ..inference.likelihood import Likelihood, Watched, null_start
from ..inference.separation import Diagnosis, diagnose
from ..inference.summary import Summary
from ..inference.tables import printable
from ..solvers.linesearch import ROUNDING
from ..solvers.newton import Result, Settings
from ..solvers.penalty import elastic_net
from ..solvers.problem import Point, Problem
from ..solvers.strategy import solve
from . import parameters
from .base import as_labels

_NAMED_COLUMNS = 12  # in a message
# Fisher scoring converges linearly, and slowly on few rows. Past this many steps, within this relative gap
# and up to this many coefficients, the observed information takes over.
_FISHER_STEPS, _CLOSE, _NEWTON_SIZE = 20, 1e-3, 1000


def reference_index(label: Any, classes: np.ndarray) -> int | None:
    """Return the number of the reference class. Two classes make the binary model, which has none."""
    if label is None:
        return None
    labels = classes.tolist()
    if np.ndim(label) or label not in labels:
        raise ValueError(f"reference_class={label!r} is not one of the classes, {labels}.")
    return labels.index(label) if len(labels) > 2 else None


def link_start(dataset: Dataset, link: Any, intercept: bool) -> np.ndarray | None:
    """Return a start for a scipy.stats link, whose location and support may be anywhere."""
    if isinstance(link, str):
        return None
    # scipy.stats.Normal(mu=1) comes back from a copy as the standard normal, in a pickled model too.
    if links.curve(copy.deepcopy(link)).quantile(0.75) != links.curve(link).quantile(0.75):
        raise ValueError("SciPy loses this link's parameters when it is pickled; use a form like stats.norm(1, 2).")
    start = null_start(dataset.backend, link, intercept)
    if dataset.backend.evaluate(start)[0] == math.inf:
        raise ValueError("Some rows start with probability zero under this link; check its support and the offset.")
    return start


def conclude(problem: Watched, link: Any, result: Result, settings: Settings) -> tuple[Result, Diagnosis]:
    """Diagnose an unpenalised fit, and finish it by Newton's method if Fisher scoring has only come close."""
    data, intercept = problem.data, problem.penalty.fit_intercept
    found = diagnose(data, link, problem.best or problem.at(result.coef), intercept)
    is_close = result.stop != "converged" and result.gap < _CLOSE and not found.separation
    is_small = isinstance(data, Memory) and problem.size <= _NEWTON_SIZE
    if is_close and is_small and settings.max_iter >= _FISHER_STEPS and not links.curve(link).is_convex:
        likelihood = Likelihood(cast(Memory, data), link, intercept)
        with contextlib.suppress(ValueError):  # a likelihood with kinks keeps the solver's verdict
            point = likelihood.polish(likelihood.problem.at(result.coef))[0]
            result = Result(point.coef, point.value, 0.0, result.n_iter, "converged")
    return result, found


def fit_firth(
    problem: Problem, dataset: Dataset, link: Any, start: np.ndarray | None, settings: Settings
) -> tuple[Result, Diagnosis]:
    """Maximise Firth's penalised likelihood."""
    data, intercept = problem.data, problem.penalty.fit_intercept
    if not links.is_logit(link) or data.n_outputs > 1:
        raise ValueError("Only binary classification is supported with firth=True, and only link='logit'.")
    if not isinstance(data, Memory):
        raise ValueError("firth=True needs the data in memory; it does not work on blocks or Dask collections.")
    if start is None and firth.wants_start(data.matrix, intercept):
        ridge = elastic_net(data.n_features, 1 / dataset.weight_scale, fit_intercept=intercept)
        start = solve(Problem(data, ridge), None, Settings()).coef
    fit = firth.fit(data.matrix, data.targets, dataset.weight_scale, intercept, start, int(settings.max_iter))
    if fit.in_doubt:
        firth.warn_of_doubt(firth.DOUBT)
    data.passes += 2 * fit.n_evaluations  # one for the information, and one for the leverages
    loss = data.evaluate(fit.coef)[0]
    gap = fit.decrement / (2 * loss * dataset.weight_scale)
    stop: Any = "converged"
    if gap > max(settings.gap, ROUNDING):
        stop = "max_iter" if fit.n_steps >= settings.max_iter else "stalled"
    return Result(fit.coef, loss, gap, fit.n_steps, stop), Diagnosis(collinear=fit.collinear)


def record(model: Any, result: Result, dataset: Dataset) -> dict[str, Any]:
    """Return what `summary` needs to recognise the data of an unpenalised fit."""
    # The solver may take a last step after its last value, and float32 rounds the coefficients.
    slack = 1e-4 if dataset.dtype == np.float32 else 1e-9
    return {
        "options": [bool(model.firth), bool(model.fit_intercept)],
        "totals": dataset.backend.class_weights() * dataset.weight_scale,
        "loss": float(result.value * dataset.weight_scale),
        "slack": float(slack + (4 * result.gap if result.stop == "converged" else 0.0)),
    }


def _listed(model: Any, columns: np.ndarray) -> str:
    names = getattr(model, "feature_names_in_", None)
    shown = [str(j) if names is None else f"'{printable(str(names[j]))}'" for j in columns[:_NAMED_COLUMNS]]
    more = f" and {len(columns) - len(shown):,} more" if len(columns) > len(shown) else ""
    return f"column{'s' * (len(columns) > 1)} {', '.join(shown)}{more}" if shown else "the intercept"


def _separation_message(model: Any, found: Diagnosis, columns: np.ndarray) -> str:
    is_plain = links.is_logit(model.link) and len(model.classes_) == 2
    cure = "firth=True or a finite C" if is_plain else "a finite C (or firth=True, which is for the binary logit)"
    return (
        f"{found.separation} separation of the classes by {_listed(model, columns)}: the likelihood has no "
        f"maximum, and some coefficients grow without bound. Use {cure}."
    )


def warn_of(model: Any, found: Diagnosis, dataset: Dataset) -> None:
    """Warn of separation and of collinear columns."""
    separating, collinear = found.separating, found.collinear
    if dataset.columns is not None:
        separating, collinear = dataset.columns[separating], dataset.columns[collinear]
    if found.separation:
        message = f"The fit failed to converge because of {_separation_message(model, found, separating)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    if len(collinear):
        warnings.warn(
            f"X is rank deficient: it is collinear in {_listed(model, collinear)}, counting any intercept. "
            "The probabilities are unaffected, but these coefficients are not unique. Drop some columns.",
            LinAlgWarning,
            stacklevel=4,
        )


def _covariance_type(model: Any, covariance: Any, clusters: Any) -> str:
    default = "observed" if clusters is None else "cluster"
    kind = parameters.choice(
        "covariance",
        default if covariance is None else covariance,
        ("observed", "expected", "sandwich", "cluster"),
    )
    if (kind == "cluster") != (clusters is not None):
        raise ValueError("covariance='cluster' needs clusters, and no other covariance takes them.")
    is_robust = kind in ("sandwich", "cluster")
    if model.firth and is_robust:
        raise ValueError("firth=True has profile-likelihood inference, which has no sandwich or cluster form.")
    if model.class_weight is not None and not is_robust:
        raise ValueError(
            "Class weights are not counts of observations, so model-based standard errors are not valid. "
            "Use covariance='sandwich', or refit with class_weight=None."
        )
    return str(kind)


def _cluster_numbers(clusters: Any, n_rows: int) -> np.ndarray | None:
    if clusters is None:
        return None
    try:
        labels = np.asarray(clusters)
        if labels.dtype.kind == "f" and np.isfinite(labels).all():
            labels = np.unique(labels, return_inverse=True)[1]
        numbers = encode_labels(labels)[1]
    except ValueError:
        raise ValueError("clusters must hold one label for each row, with none missing.") from None
    check_length("clusters", len(numbers), n_rows)
    return numbers


def _require_likelihood(model: Any) -> None:
    alpha = model._strength()[0]
    if alpha and (model.penalty_factor is None or np.any(model.penalty_factor) or model.solver == "liblinear"):
        raise ValueError(
            "This model is penalised, so textbook standard errors and p-values are not valid for it. "
            "Refit with C=np.inf."
        )
    if any(np.isfinite(bound).any() for bound in (model.lower_bounds, model.upper_bounds) if bound is not None):
        raise ValueError("Standard errors and p-values are not valid under bounds. Refit without them.")
    if model._likelihood is None:
        raise ValueError("This model was fitted with a penalty or bounds, or by other means. Refit with C=np.inf.")
    size = (model.n_features_in_ + 1) * (len(model.classes_) if len(model.classes_) > 2 else 1)
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"The covariance of {size:,} coefficients would take {8e-9 * size**2:,.1f} GB of memory, and "
            f"several times that to compute; the limit is {MAX_PARAMETERS:,} coefficients."
        )


def _fitted_point(model: Any, analysis: Analysis) -> Point:
    """Return the model's point on the data, or raise unless that is the data it was fitted to."""
    dataset, known = analysis.dataset, model._likelihood
    if dataset.classes.tolist() == np.asarray(model.classes_).tolist():
        point = analysis.problem.at(dataset.pack(model._dense_coef(), model.intercept_))
        if math.isnan(point.value):
            refuse_values(analysis.matrix)
        totals, loss = (
            analysis.data.class_weights() * dataset.weight_scale,
            point.value * dataset.weight_scale,
        )
        same_loss = abs(loss - known["loss"]) <= known["slack"] * known["loss"] + 1e-10 * totals.sum()
        if same_loss and np.allclose(totals, known["totals"], rtol=1e-9, atol=0):
            return point
    raise ValueError(
        "This is not the data that the model was fitted to, or the model has been changed since. "
        "Pass the same X, y, sample_weight, offset and trials as to fit."
    )


def summarise(
    model: Any, X: Any, y: Any, weight: Any, offset: Any, trials: Any, covariance: Any, clusters: Any
) -> Summary:
    """Do the work of `LogisticRegression.summary`."""
    _require_likelihood(model)
    kind = _covariance_type(model, covariance, clusters)
    if is_dask(X):
        raise ValueError("summary needs the data in memory; pass X.compute() and y.compute().")
    matrix, dtype = model._read(X, reset=False)
    numbers = _cluster_numbers(clusters, matrix.shape[0])
    options, groups = {"class_weight": model.class_weight, "link": model.link, "drop_empty": False}, None
    if trials is not None or model._likelihood.get("grouped"):
        dataset, groups = prepare_groups(matrix, dtype, y, trials, weight, offset, **options)
    else:
        dataset = prepare(matrix, dtype, as_labels(model, y), weight, offset, **options)
    names = [str(name) for name in getattr(model, "feature_names_in_", [f"x{j}" for j in range(matrix.shape[1])])]
    reference = reference_index(model.reference_class, model.classes_) or 0
    analysis = Analysis(dataset, model.link, bool(model.fit_intercept), reference, names, groups)
    point = _fitted_point(model, analysis)
    if model._likelihood["options"] != [bool(model.firth), bool(model.fit_intercept)]:
        raise ValueError("firth or fit_intercept has been changed since the fit. Refit the model.")
    if model.firth:
        return analysis.firth_summary(point, kind)
    found = diagnose(analysis.data, model.link, point, analysis.intercept, thorough=True)
    if found.separation:
        raise ValueError(
            f"There are no standard errors because of {_separation_message(model, found, found.separating)}"
        )
    return analysis.summary(point, kind, numbers)
