"""The parameters, the fit and the predictions of `OneVsRestLogisticRegression`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..core.matrix import Matrix
from ..data import labels, validation
from ..data.targets import class_factors, require_some_weight
from ..fitting.labels import fit_labels
from ..fitting.prediction import LABELS, NORMALISED_SIGMOIDS, SIGMOIDS, LinearModel, predict_present
from ..fitting.spec import FitSpec, Strength
from ..io.growing import in_sklearn_class
from . import dispatch, parameters, reporting
from .base import LeanClassifier, Mode
from .label_results import LabelResults

# The parameters of `LogisticRegression` that have no choice here.
_FIXED = {"solver": "auto", "dual": False, "intercept_scaling": 1, "reference_class": None, "firth": False}


def refuse_dask(*arguments: Any) -> None:
    if any(map(validation.is_dask, arguments)):
        raise ValueError(
            "OneVsRestLogisticRegression needs the data in memory, and does not take Dask collections; "
            "pass the results of dask.compute."
        )


def names_classes(class_weight: Any) -> bool:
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


class LeanOneVsRestLogisticRegression(LeanClassifier):
    """`OneVsRestLogisticRegression`, which documents it, without scikit-learn."""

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
        refuse_dask(X, y, sample_weight)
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
        if names_classes(spec.class_weight):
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
        refuse_dask(X, offset)
        return super()._predict(X, offset, mode)

    def _predict_on_device(self, matrix: Matrix, offset: Any, mode: Mode) -> Any:
        dispatch.refuse(type(self).__name__)

    def _respond(self, model: LinearModel, matrix: Matrix, mode: Mode, dtype: Any, offset: np.ndarray) -> Any:
        if len(model.intercept) > 1:
            model = model._replace(response=SIGMOIDS if self.multilabel_ else NORMALISED_SIGMOIDS)
        if mode != LABELS or model.response != SIGMOIDS:
            return super()._respond(model, matrix, mode, dtype, offset)
        present = predict_present(model, matrix, dtype, offset)
        return in_sklearn_class(present) if self._predicts_sparse else present.toarray()
