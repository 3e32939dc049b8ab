"""The OneVsRestLogisticRegression estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from ..core.matrix import Matrix
from ..data import labels, validation
from ..data.targets import class_factors, require_some_weight
from ..fitting.labels import fit_labels
from ..fitting.prediction import LABELS, NORMALISED_SIGMOIDS, SIGMOIDS, LinearModel, predict_present
from ..fitting.spec import FitSpec, Strength
from . import dispatch, export, parameters, reporting
from .base import LinearClassifier, Mode
from .label_results import LabelResults

# The parameters of `LogisticRegression` that have no choice here.
_FIXED = {"solver": "auto", "dual": False, "intercept_scaling": 1, "reference_class": None, "firth": False}


def _refuse_dask(*arguments: Any) -> None:
    if any(map(validation.is_dask, arguments)):
        raise ValueError(
            "OneVsRestLogisticRegression needs the data in memory, and does not take Dask collections; "
            "pass the results of dask.compute."
        )


def _names_classes(class_weight: Any) -> bool:
    """Return whether `class_weight` is a dict with other keys than 0 for absent and 1 for present."""
    return isinstance(class_weight, dict) and not class_weight.keys() <= {0, 1}


def _for_each_label(name: str, value: Any, n_labels: int) -> list[Any]:
    values = np.asarray(value, object)
    if values.shape not in ((), (n_labels,)):
        raise ValueError(
            f"The {name!r} parameter must be a number or have shape ({n_labels},), one for each row of coef_, "
            f"got shape {values.shape}."
        )
    return np.broadcast_to(values, n_labels).tolist()


class OneVsRestLogisticRegression(LinearClassifier):
    """An independent binary logistic regression for each label.

    Results, shapes and methods are those of scikit-learn's ``OneVsRestClassifier(LogisticRegression())``. After a fit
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
    lower_bounds, upper_bounds : float or array of shape (n_features,) or that of `coef_`, optional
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

    multilabel_: bool
    _predicts_sparse = False  # whether y was a sparse indicator matrix

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: Any = 1.0,
        alpha: Any = None,
        l1_ratio: float | None = 0.0,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        class_weight: Any = None,
        random_state: Any = None,
        max_iter: int = 100,
        verbose: int = 0,
        n_jobs: int | None = None,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        sparse_threshold: float | None = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.sparse_threshold = sparse_threshold
        self.categorical_features = categorical_features

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a model for each label.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
        y : array-like, sparse matrix or data frame of shape (n_rows, n_labels), or array-like of shape (n_rows,)
            An indicator matrix of 0 and 1, or one label a row. A single column is read as the latter.
        sample_weight : array-like of shape (n_rows,), optional
        """
        _refuse_dask(X, y, sample_weight)
        with self._fitting():
            given = {name: getattr(self, name) for name in parameters.SPECIFIED if name not in _FIXED}
            spec = parameters.specification(given | _FIXED)
            threshold = self.sparse_threshold
            if threshold is not None:
                threshold = float(parameters.number("sparse_threshold", threshold, 0))
            matrix, dtype = self._read(X, reset=True)
            targets = self._targets(y)
            n_rows, n_labels = targets.positives.shape
            validation.check_length("y", n_rows, matrix.shape[0])
            spec, weight = self._weights(spec, targets, sample_weight)
            strengths = self._strengths(n_labels)
            with reporting.counter(n_labels, " labels", self.verbose) as tick:
                results = LabelResults(n_labels, matrix, dtype, threshold, tick)
                fit_labels(spec, strengths, matrix, dtype, targets.positives, weight, results.add)
            self.classes_ = targets.classes
            self.multilabel_ = targets.codes is None
            self._predicts_sparse = self.multilabel_ and sparse.issparse(y)
            self.coef_ = results.rows.finish()
            self.intercept_ = results.intercept.astype(self.coef_.dtype)
            self.n_iter_ = results.n_iter
            self.converged_ = results.converged
            self.strategy_ = results.strategy
            if self.verbose:
                reporting.show_strategy(self.strategy_)
            self._note_estimated(results.occurs)
            results.warn(spec, self.classes_, matrix.schema)
            return self

    def _targets(self, y: Any) -> labels.Labels:
        if y is not None:
            y = labels.as_array(y)
            if y.ndim == 2 and y.shape[1] > 1:
                return labels.from_indicators(y)
        return labels.from_classes(self._labels(y))

    @staticmethod
    def _weights(spec: FitSpec, targets: labels.Labels, sample_weight: Any) -> tuple[FitSpec, np.ndarray | None]:
        """Return the specification and the rows' weights, to which a `class_weight` that names classes has moved."""
        weight = validation.as_weights(sample_weight, targets.positives.shape[0])
        if _names_classes(spec.class_weight):
            if targets.codes is None:
                raise ValueError(
                    "With an indicator matrix, the keys of class_weight must be 0 for absent and 1 for present, "
                    f"got {list(spec.class_weight)}."
                )
            factors = class_factors(spec.class_weight, targets.classes, np.bincount(targets.codes, weight))
            weight = factors[targets.codes] * (1.0 if weight is None else weight)
            spec = replace(spec, class_weight=None)
        if weight is not None:
            require_some_weight(weight)
        return spec, weight

    def _strengths(self, n_labels: int, warns: bool = True) -> list[Strength]:
        l1_ratio = parameters.l1_share(self.penalty, self.l1_ratio, warns)
        pairs = zip(_for_each_label("C", self.C, n_labels), _for_each_label("alpha", self.alpha, n_labels), strict=True)
        return [
            Strength(parameters.alpha(C, alpha, self.penalty, warns and label == 0), l1_ratio)
            for label, (C, alpha) in enumerate(pairs)
        ]

    def _predict(self, X: Any, offset: Any, mode: Mode) -> Any:
        _refuse_dask(X, offset)
        return super()._predict(X, offset, mode)

    def _predict_on_device(self, matrix: Matrix, offset: Any, mode: Mode) -> Any:
        dispatch.refuse(type(self).__name__)

    def _respond(self, model: LinearModel, matrix: Matrix, mode: Mode, dtype: Any, offset: np.ndarray) -> Any:
        if len(model.intercept) > 1:
            model = model._replace(response=SIGMOIDS if self.multilabel_ else NORMALISED_SIGMOIDS)
        if mode != LABELS or model.response != SIGMOIDS:
            return super()._respond(model, matrix, mode, dtype, offset)
        present = predict_present(model, matrix, dtype, offset)
        if not self._predicts_sparse:
            return present.toarray()
        return present if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix(present)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows, or of their weight, for which `predict` gets every label right."""
        _refuse_dask(X, y, sample_weight)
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
        shared["class_weight"] = None if _names_classes(self.class_weight) else self.class_weight
        models = []
        for label, strength in enumerate(self._strengths(coef.shape[0], warns=False)):
            row = slice(label, label + 1)
            fitted = (coef[row], self.intercept_[row], [0, 1], self.n_iter_[row])
            models.append(export.sklearn_model(shared | strength._asdict(), *fitted, names))
        return export.sklearn_one_vs_rest(models, self.classes_, self.multilabel_, self._predicts_sparse)
