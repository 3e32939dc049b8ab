"""Fitted scikit-learn models that predict as ours do."""

from typing import Any

import numpy as np
from scipy import sparse


def solver_for(l1_ratio: float, solver: str) -> str:
    """Return `solver` if scikit-learn lets it fit this L1 share, and otherwise one that can."""
    return "saga" if l1_ratio and solver != "liblinear" else solver


def sklearn_template(parameters: dict[str, Any]) -> Any:
    """Return scikit-learn's LogisticRegression, unfitted, with `parameters` in the installed version's terms."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression()
    parameters = dict(parameters)
    if "alpha" in parameters and "alpha" not in model.get_params():
        alpha = parameters.pop("alpha")
        parameters["C"] = 1 / alpha if alpha else np.inf
    parameters["solver"] = solver_for(parameters.get("l1_ratio", 0.0), parameters.get("solver", model.solver))
    return model.set_params(**parameters)


def sklearn_model(
    parameters: dict[str, Any], coef: Any, intercept: Any, classes: Any, n_iter: Any, names: np.ndarray | None
) -> Any:
    """Return scikit-learn's LogisticRegression with copies of the attributes. `names` are those of the columns."""
    model = sklearn_template(parameters)
    model.coef_ = coef.copy() if sparse.issparse(coef) else np.array(coef, order="C")
    model.intercept_ = np.array(intercept)
    model.classes_ = np.array(classes)
    model.n_features_in_ = model.coef_.shape[1]
    model.n_iter_ = np.array([np.max(n_iter)], np.int32)
    if names is not None:
        model.feature_names_in_ = names.copy()
    return model


def sklearn_one_vs_rest(models: list[Any], classes: Any, is_multilabel: bool, is_sparse: bool) -> Any:
    """Return scikit-learn's OneVsRestClassifier of fitted binary `models`. `is_sparse` says whether y was."""
    from sklearn.base import clone
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import LabelBinarizer

    binarizer = LabelBinarizer(sparse_output=True)
    binarizer.classes_ = np.array(classes)
    binarizer.y_type_ = "multilabel-indicator" if is_multilabel else "multiclass" if len(classes) > 2 else "binary"
    binarizer.sparse_input_ = is_sparse
    whole = OneVsRestClassifier(clone(models[0]))
    whole.estimators_ = models
    whole.label_binarizer_ = binarizer
    whole.classes_ = binarizer.classes_
    vars(whole).update({name: value for name, value in vars(models[0]).items() if name.endswith("_in_")})
    return whole
