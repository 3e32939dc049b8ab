"""Fitting one of scikit-learn's estimators through our own, which stands in for it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import __version__ as sklearn_version
from sklearn import get_config, linear_model

from .cv import LogisticRegressionCV
from .logistic import LogisticRegression

# Only these are read, since a parameter that a subclass adds may share a name with one of ours, such as `link`.
_PARAMETERS = tuple(linear_model.LogisticRegression().get_params())
_SEARCH_PARAMETERS = tuple(linear_model.LogisticRegressionCV().get_params())
_IS_1_9 = sklearn_version.startswith("1.9.")

_ATTRIBUTES = ("classes_", "coef_", "intercept_", "n_iter_", "n_features_in_", "feature_names_in_")
_SEARCH_ATTRIBUTES = (
    *_ATTRIBUTES,
    *("C_", "Cs_", "l1_ratio_", "l1_ratios_", "scores_", "coefs_paths_"),
    *(() if _IS_1_9 else ("alpha_", "alphas_")),
)
_BEHIND_PROPERTIES = {} if _IS_1_9 else {"C_": "_C_", "Cs_": "_Cs_"}  # 1.10 deprecates these, and makes them read-only


def fit_in_place(theirs: Any, is_search: bool, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> bool:
    """Give `theirs` the attributes that its own `fit` would. Return False, and leave it alone, if we cannot."""
    if _needs_sklearn(theirs, is_search, X, params):
        return False
    if not get_config()["skip_parameter_validation"]:
        theirs._validate_params()
    ours = _search_for(theirs) if is_search else _model_for(theirs)
    try:
        ours.fit(X, y, sample_weight, **params)
    except ValueError:
        if isinstance(getattr(ours, "cv", None), Iterator):
            raise  # the folds may be used up
        # scikit-learn either accepts this input, as it does negative weights, or raises the error its callers expect.
        return False
    _hand_over(ours, theirs, is_search)
    return True


def _hand_over(ours: Any, theirs: Any, is_search: bool) -> None:
    """Set the fitted attributes that the installed scikit-learn has, and no others."""
    if not _IS_1_9:
        theirs.solver_ = ours.solver
    elif is_search:  # that version's search gives float64 whatever X is
        ours.coef_ = ours.coef_.astype(np.float64, copy=False)
        ours.intercept_ = ours.intercept_.astype(np.float64, copy=False)
    for name in _SEARCH_ATTRIBUTES if is_search else _ATTRIBUTES:
        if hasattr(ours, name):
            setattr(theirs, _BEHIND_PROPERTIES.get(name, name), getattr(ours, name))
        else:
            vars(theirs).pop(name, None)


def _needs_sklearn(theirs: Any, is_search: bool, X: Any, params: dict[str, Any]) -> bool:
    """Return whether the fit has callbacks or keywords that we would misread, or is a search on other arrays."""
    is_on_device = get_config()["array_api_dispatch"] and not (isinstance(X, np.ndarray) or sparse.issparse(X))
    has_other_keywords = "offset" in params if is_search else bool(params)
    return bool(getattr(theirs, "_skl_callbacks", None)) or (is_search and is_on_device) or has_other_keywords


def _given(theirs: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """Return our parameters for theirs. scikit-learn reads a categorical column of numbers as those numbers."""
    return {name: getattr(theirs, name) for name in names if hasattr(theirs, name)} | {"categorical_features": None}


def _model_for(theirs: Any) -> LogisticRegression:
    given = _given(theirs, _PARAMETERS)
    # scikit-learn ignores this class's n_jobs, so a leftover -1 must not take every core in every worker.
    given.pop("n_jobs", None)
    if given.get("alpha") == 1.0:  # the default of 1.10, which would draw a warning beside a C
        del given["alpha"]
    ours = LogisticRegression(**given)
    if ours.warm_start and getattr(theirs, "coef_", None) is not None:
        ours.coef_ = theirs.coef_
        ours.intercept_ = getattr(theirs, "intercept_", 0.0)
    return ours


def _search_for(theirs: Any) -> LogisticRegressionCV:
    given = _given(theirs, _SEARCH_PARAMETERS)
    # "warn" marks a default that scikit-learn will change. Ours are the future ones, and the program expects the old.
    for name, old_default in (("scoring", "accuracy"), ("use_legacy_attributes", True)):
        if given.get(name) == "warn":
            given[name] = old_default
    return LogisticRegressionCV(**given)
