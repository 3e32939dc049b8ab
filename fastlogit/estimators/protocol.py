"""What makes a lean classifier one of scikit-learn's: its base classes, tags and score, and leaving for its models."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ..core import links
from ..data import foreign, validation
from . import dispatch
from .base import LeanClassifier, LeanExactClassifier
from .encoders import with_encoder
from .export import sklearn_model
from .parameters import is_unset


class LinearClassifier(LeanClassifier, ClassifierMixin, BaseEstimator):
    """The base of all our public classifiers."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("fastlogit."):
            cls.__module__ = "fastlogit"  # pickles name the public path, which stays when files move

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict` on X: the share of the rows, or of their weight, that it labels as y does.

        X may be a Dask collection, and then y and `sample_weight` may be too.
        """
        from sklearn.metrics import accuracy_score

        if not validation.is_dask(X):
            y, predicted = validation.readable(y, "y"), validation.readable(self.predict(X), "The prediction")
            return accuracy_score(y, predicted, sample_weight=validation.readable(sample_weight, "sample_weight"))
        from ..data import dask_chunks

        def tally(predicted: np.ndarray, labels: Any, weight: Any) -> tuple[float, float]:
            """Return the weight of a block's correct rows, and of all its rows."""
            weight = np.broadcast_to(np.asarray(1.0 if weight is None else weight, np.float64), len(predicted))
            if not weight.any():
                return 0.0, 0.0
            return accuracy_score(np.asarray(labels), predicted, normalize=False, sample_weight=weight), weight.sum()

        check_is_fitted(self)
        if y is None or sparse.issparse(y):
            self._labels(y)  # raises
        companions = {"y": y, "sample_weight": sample_weight}
        tallies = dask_chunks.summarise_rows(self.predict, tally, X, companions, self._example_row())
        correct, total = np.sum(tallies, axis=0)
        if not total:
            raise ValueError("A score needs at least one row whose weight is not zero.")
        return float(correct / total)

    def sparsify(self) -> Self:
        """Store `coef_` as a SciPy CSR matrix."""
        check_is_fitted(self)
        self.__dict__.update(foreign.host_arrays(self.__dict__))
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array."""
        check_is_fitted(self)
        self.coef_ = self._dense_coef()
        return self

    def _sklearn_parameters(self) -> dict[str, Any]:
        """Return `alpha`, `l1_ratio` and any other parameters of the equivalent scikit-learn model."""
        return {}

    def to_sklearn(self) -> Any:
        """Return a fitted `sklearn.linear_model.LogisticRegression` that predicts the same.

        A model with categorical columns gives a Pipeline that one-hot encodes them first.
        """
        check_is_fitted(self)
        if not links.is_logit(self.link):
            raise ValueError(f"scikit-learn has only the logit link, and this model has link={self.link!r}.")
        return dispatch.on_host(self)._exported(self._dense_coef())

    def _sklearn_model(self, coef: Any, names: np.ndarray | None) -> Any:
        fitted = (coef, self.intercept_, self.classes_, getattr(self, "n_iter_", 0))
        return sklearn_model(self._sklearn_parameters(), *fitted, names)

    def _exported(self, coef: Any) -> Any:
        """Return scikit-learn's model with these coefficients, after an encoder if any column is categorical."""
        if (schema := self._schema) is None or not schema.categorical:
            return self._sklearn_model(coef, vars(self).get("feature_names_in_"))
        return with_encoder(schema, self._estimated_levels, lambda order: self._sklearn_model(coef[:, order], None))


class ExactClassifier(LeanExactClassifier, LinearClassifier):
    """The base of `LogisticRegression` and of its search."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_binary = self.solver == "liblinear" or not links.is_logit(self.link) or getattr(self, "firth", False)
        tags.classifier_tags.multi_class = not is_binary
        return tags

    def _shared_with_sklearn(self) -> dict[str, Any]:
        names = ["fit_intercept", "class_weight", "tol", "max_iter", "random_state"]
        if self.solver == "liblinear":
            names += ["solver", "intercept_scaling"]
        return {name: getattr(self, name) for name in names if not is_unset(getattr(self, name))}
