"""The OneVsRestLogisticRegression estimator."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from . import export
from .lean_one_vs_rest import LeanOneVsRestLogisticRegression, names_classes, refuse_dask
from .protocol import LinearClassifier


class OneVsRestLogisticRegression(LeanOneVsRestLogisticRegression, LinearClassifier):
    """An independent binary logistic regression for each label.

    Its predictions are those of scikit-learn's ``OneVsRestClassifier(LogisticRegression())``. After a fit
    to an indicator matrix, `predict` returns such a matrix, sparse if y was, and each label has its own probability.
    With one label a row, the probabilities are divided by their sum, and two classes make a single model.

    A label that is always or never present, among the rows with weight, gets zero coefficients and an intercept of
    1000 or -1000, so that its probability is exactly 1 or 0.

    Parameters
    ----------
    C, alpha : float or array of shape (n_labels,)
        As in `LogisticRegression`, for all the labels or for each.
    class_weight : dict or "balanced", optional
        Applies to each label's own problem, in which class 0 is absence and class 1 is presence. With one label a
        row, a dict that has other keys weights each row by its class instead.
    lower_bounds, upper_bounds : float, dict, or array of shape (n_features,) or that of `coef_`, optional
        As in `LogisticRegression`. An array shaped like `coef_` gives each label its own bounds.
    sparse_threshold : float, optional
        If set, coefficients of this size or less are dropped as each label finishes, and `coef_` is sparse.
        Zero drops only exact zeros, and so leaves the model as it is.
    verbose : int, default=0
        If positive, count the labels as they finish, and then show the strategy.
    penalty, l1_ratio, tol, fit_intercept, random_state, max_iter, n_jobs, penalty_factor, categorical_features
        As in `LogisticRegression`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        For an indicator matrix, the numbers of its columns.
    n_classes_ : int
    multilabel_ : bool
        Whether y was an indicator matrix.
    coef_ : ndarray or CSC matrix of shape (n_labels, n_features)
    intercept_, n_iter_, converged_ : ndarray of shape (n_labels,)
    strategy_ : str
        The labels' distinct strategies, the commonest first, with "; " between them.
    coef_names_, categories_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows, or of their weight, for which `predict` gets every label right."""
        refuse_dask(X, y, sample_weight)
        check_is_fitted(self)
        return super().score(X, self._targets(y).positives if self.multilabel_ else y, sample_weight)

    def to_sklearn(self) -> Any:
        """Return a fitted `sklearn.multiclass.OneVsRestClassifier` that predicts the same.

        Its models' coefficients are sparse if `coef_` is. Categorical columns put it in a Pipeline that encodes them.
        """
        check_is_fitted(self)
        coef = sparse.csr_matrix(self.coef_) if sparse.issparse(self.coef_) else np.asarray(self.coef_)
        return self._exported(coef)

    def _sklearn_model(self, coef: Any, names: np.ndarray | None) -> Any:
        shared = {name: getattr(self, name) for name in ("fit_intercept", "tol", "max_iter", "random_state")}
        shared["class_weight"] = None if names_classes(self.class_weight) else self.class_weight
        models = []
        for label, strength in enumerate(self._strengths(coef.shape[0], warns=False)):
            row = slice(label, label + 1)
            fitted = (coef[row], self.intercept_[row], [0, 1], self.n_iter_[row])
            models.append(export.sklearn_model(shared | strength._asdict(), *fitted, names))
        return export.sklearn_one_vs_rest(models, self.classes_, self.multilabel_, self._predicts_sparse)
