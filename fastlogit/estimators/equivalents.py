"""scikit-learn's equivalent of each of our estimators, fitted or not."""

import copy
from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.feature_extraction import text as sklearn_text
from sklearn.multiclass import OneVsRestClassifier

from ..core.links import is_logit
from ..data.categorical import is_listed
from ..text.hashing import HashingVectorizer
from . import export
from .cv import LogisticRegressionCV
from .lean_one_vs_rest import names_classes
from .logistic import LogisticRegression
from .one_vs_rest import OneVsRestLogisticRegression
from .sgd import SGDLogisticRegression

# These change the optimum, and scikit-learn has nothing like them.
_OURS_ONLY = ("penalty_factor", "lower_bounds", "upper_bounds", "reference_class", "sparse_threshold")


def equivalent(ours: Any, is_in_fitted: bool) -> Any:
    """Return a new scikit-learn object that does what `ours` does, or raise ValueError with the reason.

    An unfitted model that `is_in_fitted` meta-estimator is only the template of the models that predict. Like them,
    it loses the parameters that scikit-learn lacks. Any other unfitted model is refused if it has set one.
    """
    if type(ours) is HashingVectorizer:
        hasher = sklearn_text.HashingVectorizer()
        vars(hasher).update(copy.deepcopy(vars(ours)))
        return hasher
    if type(ours) not in _TEMPLATES:  # a subclass may predict in its own way
        raise ValueError("scikit-learn has no equivalent.")
    if not is_logit(ours.link):
        raise ValueError(f"scikit-learn has only the logit link, and this model has link={ours.link!r}.")
    if ours.__sklearn_is_fitted__():
        theirs = ours.to_sklearn()
    elif not is_in_fitted and (lost := _lost_parameters(ours)):
        raise ValueError(f"scikit-learn cannot fit with this {' or '.join(lost)}. Fit the model before converting it.")
    else:
        theirs = _TEMPLATES[type(ours)](ours)
    return copy.deepcopy(theirs)  # parameters such as class_weight would be shared


def _lost_parameters(ours: Any) -> list[str]:
    lost = [name for name in _OURS_ONLY if getattr(ours, name, None) is not None]
    if is_listed(ours.categorical_features):
        lost.append("categorical_features")
    if getattr(ours, "firth", False):
        lost.append("firth")
    if isinstance(ours, OneVsRestLogisticRegression):
        lost += [name for name in ("C", "alpha") if np.ndim(getattr(ours, name))]
        lost += ["class_weight"] * names_classes(ours.class_weight)
    return lost


def _model(ours: LogisticRegression) -> Any:
    return export.sklearn_template(ours._sklearn_parameters() | {"warm_start": ours.warm_start})


def _search(ours: LogisticRegressionCV) -> Any:
    theirs = linear_model.LogisticRegressionCV(cv=ours.cv, scoring=ours._scoring(), refit=ours.refit)
    theirs.set_params(**ours._shared_with_sklearn())
    if ours.use_legacy_attributes or theirs.use_legacy_attributes == "warn":  # 1.10 warns if it is set at all
        theirs.set_params(use_legacy_attributes=ours.use_legacy_attributes)
    l1_ratios = ours._l1_ratios()
    theirs.set_params(l1_ratios=tuple(l1_ratios.tolist()), solver=export.solver_for(l1_ratios.max(), theirs.solver))
    if "alphas" in theirs.get_params():
        return theirs.set_params(alphas=ours._alphas())
    with np.errstate(divide="ignore"):
        return theirs.set_params(Cs=1 / ours._alphas() if ours._given_in_alphas() else ours.Cs)


def _one_vs_rest(ours: OneVsRestLogisticRegression) -> Any:
    names = ("penalty", "l1_ratio", "tol", "fit_intercept", "class_weight", "random_state", "max_iter", "C", "alpha")
    kept = set(names) - set(_lost_parameters(ours))
    return OneVsRestClassifier(_model(LogisticRegression(**{name: getattr(ours, name) for name in kept})))


def _sgd(ours: SGDLogisticRegression) -> Any:
    theirs = linear_model.SGDClassifier()
    given = {name: value for name, value in ours.get_params().items() if name in theirs.get_params()}
    if ours.learning_rate == "auto":
        given["learning_rate"] = "optimal" if ours.alpha else "adaptive"  # "optimal" divides by alpha
    if ours.l1_ratio is None:
        del given["l1_ratio"]
    elif ours.penalty == "l2" and ours.l1_ratio:
        given["penalty"] = "elasticnet"
    return theirs.set_params(**given)


_TEMPLATES: dict[type, Any] = {
    LogisticRegression: _model,
    LogisticRegressionCV: _search,
    OneVsRestLogisticRegression: _one_vs_rest,
    SGDLogisticRegression: _sgd,
}
