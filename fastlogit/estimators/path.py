"""The regularisation path."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..data.dataset import prepare
from ..solvers.path import entry_strength, follow
from ..solvers.penalty import Penalty
from . import parameters
from .base import as_labels
from .logistic import LogisticRegression
from .reporting import refuse_overflow, warn_unless_converged

_RIDGE_AS_L1 = 1e-3  # an L2 path has no first coefficient, so it starts where this L1 share would


class Path(NamedTuple):
    """Fits along a path, from the strongest penalty to the weakest."""

    alphas: np.ndarray
    Cs: np.ndarray
    coefs: np.ndarray  # (n_alphas, 1 or n_classes, n_features)
    intercepts: np.ndarray  # (n_alphas, 1 or n_classes)
    converged: np.ndarray
    classes: np.ndarray
    feature_names: np.ndarray | None


def logistic_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 1.0,
    alphas: Any = None,
    Cs: Any = None,
    eps: float = 1e-2,
    sample_weight: Any = None,
    offset: Any = None,
    **options: Any,
) -> Path:
    """Fit a sequence of penalty strengths, each started from the one before.

    Parameters
    ----------
    X, y, sample_weight, offset
        As in `LogisticRegression.fit`.
    l1_ratio : float, default=1.0
    alphas, Cs : int or array-like, optional
        The strengths, or their inverses; set at most one. An integer (by default 50) asks for that many, evenly
        spaced in logarithm, down from the strength at which the first coefficient enters.
    eps : float, default=1e-2
        The weakest strength of an automatic grid, over its strongest.
    **options
        Other parameters of `LogisticRegression`, such as `tol`, `class_weight`, `penalty_factor` and `n_jobs`.

    Returns
    -------
    Path
        `alphas` (decreasing), `Cs`, `coefs`, `intercepts`, `converged`, `classes` and `feature_names`.
    """
    if misplaced := sorted({"C", "alpha", "penalty", "firth", "reference_class", "warm_start"} & options.keys()):
        raise ValueError(f"logistic_path does not take {misplaced[0]!r}.")
    model = LogisticRegression(l1_ratio=l1_ratio, **options)
    with model._fitting():
        settings, ratio = parameters.settings(model), parameters.mixing("elasticnet", l1_ratio)
        y = as_labels(model, y)
        dataset = prepare(*model._read(X, reset=True), y, sample_weight, offset, model.class_weight, model.link)
        bounds = parameters.feature_bounds(model.lower_bounds, model.upper_bounds, dataset)
        fit_intercept = parameters.flag("fit_intercept", model.fit_intercept)
        scaling = parameters.liblinear_scaling(model, len(dataset.classes))

        def penalty(alpha: float, share: float = ratio) -> Penalty:
            return parameters.make_penalty(
                dataset, alpha, share, fit_intercept, model.penalty_factor, bounds, None, scaling
            )

        if Cs is not None and alphas is not None:
            raise ValueError("You must set either 'alphas' or 'Cs', but not both.")
        name, grid = ("Cs", Cs) if Cs is not None else ("alphas", 50 if alphas is None else alphas)
        if isinstance(grid, Integral):
            top, empty = entry_strength(dataset.backend, penalty(1.0, 1.0), settings)
            refuse_overflow(empty, dataset)
            steps = np.geomspace(1, parameters.number("eps", eps, 0, 1, "()"), parameters.number(name, grid, 1))
            strengths = (top or 1.0) / (ratio or _RIDGE_AS_L1) * steps
        else:
            strengths = -np.sort(-parameters.strength_grid(name, grid))
        shape = (len(strengths), dataset.backend.n_outputs)
        coefs = np.zeros((shape[0], dataset.n_features, shape[1]), dataset.dtype).swapaxes(1, 2)
        intercepts, converged = np.zeros(shape, dataset.dtype), np.zeros(shape[0], np.bool_)
        results = follow(dataset.backend, penalty, strengths.tolist(), settings)
        for at, result in enumerate(tqdm(results, "fastlogit", shape[0]) if model.verbose else results):
            refuse_overflow(result, dataset)
            warn_unless_converged(result, settings, f"The fit at alpha={strengths[at]:.3g}")
            coefs[at], intercepts[at] = dataset.unpack(result.coef, fit_intercept, bounds)
            converged[at] = result.stop == "converged"
        names = getattr(model, "feature_names_in_", None)
        return Path(strengths, 1 / strengths, coefs, intercepts, converged, dataset.classes, names)
