"""The regularisation path."""

import threading
from typing import Any, NamedTuple

import numpy as np

from ..data.dataset import require_memory
from ..fitting.driver import Fit, Fits, Fitter
from ..fitting.path import entry_strength, follow_path
from . import dispatch, parameters, reporting
from .logistic import LogisticRegression

_DEFAULT_COUNT = 50
_RIDGE_AS_L1 = 1e-3  # an L2 path has no first coefficient, so it starts where this L1 share would


class Path(NamedTuple):
    """Fits along a path, from the strongest penalty to the weakest."""

    alphas: np.ndarray
    Cs: np.ndarray
    coefs: np.ndarray  # (n_alphas, 1 or n_classes, n_features)
    intercepts: np.ndarray  # (n_alphas, 1 or n_classes)
    converged: np.ndarray
    classes: np.ndarray
    feature_names: np.ndarray | None  # of the last axis of `coefs`, as `coef_names_`, if X has names or levels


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
        The L1 share of the penalty, from 0 to 1. Unlike the estimators, a path is L1 by default.
    alphas, Cs : int or array-like, optional
        The strengths, or their inverses; set at most one. An integer (by default 50) asks for that many, evenly
        spaced in logarithm, down from the strength at which the first coefficient enters.
    eps : float, default=1e-2
        The weakest strength of an automatic grid, over its strongest.
    **options
        Other parameters of `LogisticRegression`, such as `tol`, `class_weight`, `penalty_factor` and `n_jobs`.
        `C`, `alpha`, `penalty`, `firth` and `warm_start` are refused.

    Returns
    -------
    Path
        A named tuple. `alphas` (decreasing), `Cs` and `converged` have an entry for each fit. `coefs` and
        `intercepts` have the `coef_` and the `intercept_` of each fit along their first axis. `classes` is as
        `classes_`. `feature_names` is as `coef_names_` if X has names or levels, and is otherwise None.
    """
    if misplaced := sorted({"C", "alpha", "penalty", "firth", "warm_start"} & options.keys()):
        raise ValueError(f"logistic_path does not take {misplaced[0]!r}.")
    model = LogisticRegression(**options)  # it holds the options' defaults, and reads X as scikit-learn would
    with model._fitting():
        spec = model._specification()
        l1_ratio = parameters.l1_share("elasticnet", l1_ratio)
        grid = parameters.strength_grid(Cs, alphas, _DEFAULT_COUNT)
        with model._dataset(spec.preparation, X, y, sample_weight, offset) as dataset:
            fitter = Fitter(spec, dataset)
            if isinstance(grid, int):
                strongest = (entry_strength(fitter) or 1.0) / (l1_ratio or _RIDGE_AS_L1)
                grid = strongest * np.geomspace(1, parameters.number("eps", eps, 0, 1, "()"), grid)
            path = _collect(fitter, -np.sort(-grid), l1_ratio, bool(model.verbose))
    coefs, intercepts = dispatch.moved((path.coefs, path.intercepts), dispatch.place_of(X))
    return path._replace(coefs=coefs, intercepts=intercepts, classes=dispatch.moved(path.classes, dispatch.place_of(y)))


def _collect(fitter: Fitter, alphas: np.ndarray, l1_ratio: float, verbose: bool) -> Path:
    dataset = fitter.dataset
    n_outputs, n_features = dataset.coef_shape
    require_memory(
        np.dtype(dataset.dtype).itemsize * len(alphas) * n_outputs * n_features,
        f"the path holds {len(alphas):,} fits of {n_outputs * n_features:,} coefficients. Use fewer strengths.",
    )
    coefs = np.zeros((len(alphas), n_features, n_outputs), dataset.dtype).swapaxes(1, 2)
    intercepts = np.zeros((len(alphas), n_outputs), dataset.dtype)
    converged = np.zeros(len(alphas), np.bool_)
    alone: dict[int, Fit] = {}  # without their coefficients
    lock = threading.Lock()
    with reporting.counter(len(alphas), " fits", verbose) as tick:

        def store(fits: Fits) -> None:
            nonlocal coefs, intercepts
            with lock:
                if fits.coefs.itemsize > coefs.itemsize:  # float32 cannot hold this fit
                    coefs = coefs.astype(fits.coefs.dtype)
                    intercepts = intercepts.astype(fits.coefs.dtype)
                coefs[fits.numbers][:, :, fits.columns] = fits.coefs
                intercepts[fits.numbers] = fits.intercepts
            converged[fits.numbers] = fits.converged
            if fits.single:
                alone[fits.numbers.start] = fits.single.without_coefficients()
            tick(len(fits.coefs))

        follow_path(fitter, alphas, l1_ratio, store)
    for at, fit in sorted(alone.items()):
        reporting.warn_of(fit, fitter, f"The fit at alpha={alphas[at]:.3g}")
    names = None if dataset.schema is None else np.array(dataset.schema.coef_names(), object)
    return Path(alphas, 1 / alphas, coefs, intercepts, converged, dataset.classes, names)
