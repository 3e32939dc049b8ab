"""The parameters and the fit of `LogisticRegression`."""

import contextlib
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..data.dataset import Dataset
from ..data.streaming import blocks_dataset
from ..data.validation import as_start, is_tiny, readable
from ..fitting.driver import Fitter
from ..fitting.spec import FitSpec, Strength
from . import dispatch, parameters, reporting
from .base import LeanExactClassifier


class LeanLogisticRegression(LeanExactClassifier):
    """`LogisticRegression`, which documents it, without scikit-learn."""

    _likelihood: dict[str, Any] | None = None  # how `summary` knows an unpenalised fit and its data

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        link: Any = "logit",
        reference_class: Any = None,
        firth: bool = False,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.link = link
        self.reference_class = reference_class
        self.firth = firth
        self.categorical_features = categorical_features

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, coef_init: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n_rows, n_features)
            Under scikit-learn's `array_api_dispatch`, an array on a GPU is fitted there.
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
        offset : array-like of shape (n_rows,) or (n_rows, n_classes), optional
            A fixed term in each row's scores.
        coef_init : array-like with the shape of `coef_`, optional
            Where to start. One more column gives the intercepts.
        """
        with self._fitting(is_tiny=not self.firth and is_tiny(X)):
            spec = self._specification()
            strength = self._strength()
            with self._dataset(spec.preparation, X, y, sample_weight, offset) as dataset:
                self._fit(spec, strength, dataset, coef_init)
            dispatch.move_attributes(self, X, y)
            return self

    def fit_blocks(self, blocks: Any, *, coef_init: Any = None) -> Self:
        """Fit the same model as `fit` to data that arrives in blocks.

        Parameters
        ----------
        blocks : iterable of (X, y), (X, y, sample_weight) or (X, y, sample_weight, offset)
            It must give the same blocks each time it is iterated.
        coef_init : array-like, optional
            As in `fit`.
        """
        with self._fitting():
            spec = self._specification()
            strength = self._strength()
            return self._fit(spec, strength, blocks_dataset(blocks, self._reader(), spec.preparation), coef_init)

    def _strength(self, warns: bool = True) -> Strength:
        l1_ratio = parameters.l1_share(self.penalty, self.l1_ratio, warns)
        alpha = parameters.alpha(self.C, self.alpha, self.penalty, warns)
        if not self.firth:
            return Strength(alpha, l1_ratio)
        extras = (self.penalty_factor, self.lower_bounds, self.upper_bounds)
        is_set = alpha not in (0.0, 1.0)  # 1.0 is the default C
        if is_set or (alpha and l1_ratio) or any(extra is not None for extra in extras):
            raise ValueError("firth=True replaces the penalty; leave C, l1_ratio, penalty_factor and bounds unset.")
        return Strength(0.0, 0.0)

    def _start(self, dataset: Dataset, coef_init: Any) -> np.ndarray | None:
        n_outputs, n_features = shape = dataset.coef_shape
        is_warm = parameters.flag("warm_start", self.warm_start) and hasattr(self, "coef_")
        if coef_init is not None:
            given = as_start(coef_init, "coef_init", (shape, (n_outputs, n_features + 1)))
            intercept = given[:, n_features] if given.shape[1] > n_features else np.zeros(len(given))
            return dataset.pack(given[:, :n_features], intercept)
        if is_warm and self.coef_.shape == shape:
            return dataset.pack(self._dense_coef(), np.broadcast_to(readable(self.intercept_, "intercept_"), n_outputs))
        return None

    def _fit(self, spec: FitSpec, strength: Strength, dataset: Dataset, coef_init: Any) -> Self:
        fitter = Fitter(spec, dataset)
        start = self._start(dataset, coef_init)
        objective_scale = dataset.weight_scale / (strength.alpha or 1.0)
        with reporting.progress(objective_scale) if self.verbose else contextlib.nullcontext() as report:
            fit = fitter.fit(strength, start, replace(spec.settings, report=report) if report else None)
        if self.verbose:
            reporting.show_strategy(fit)
        self.classes_ = dataset.classes
        self.coef_ = fit.coef
        self.intercept_ = fit.intercept
        self.n_iter_ = np.array([fit.n_iter], np.int32)
        self.n_passes_ = dataset.n_passes
        self.strategy_ = fit.strategy
        self.converged_ = fit.converged
        self._likelihood = None
        if fit.is_unpenalised:
            from .summaries import record  # which imports all of inference

            self._likelihood = record(spec, fit, dataset)
        self._note_estimated(fit.occurs)
        reporting.warn_of(fit, fitter)
        return self
