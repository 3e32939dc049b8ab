"""The LogisticRegression estimator."""

import contextlib
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..core import links, threads
from ..data.dataset import Dataset, as_piece, prepare
from ..data.grouped import prepare_groups
from ..data.streaming import blocks_dataset
from ..data.validation import as_start, is_dask, is_tiny, readable
from ..fitting.driver import Fitter
from ..fitting.spec import FitSpec, Strength
from ..inference.analysis import Request
from ..inference.summary import Summary
from . import dispatch, parameters, reporting, summaries
from .base import ExactClassifier


class LogisticRegression(ExactClassifier):
    """Logistic regression that reaches the optimum at its default settings.

    Minimises ``C * sum(s_i * logloss_i) + l1_ratio * |W|_1 + (1 - l1_ratio) * |W|^2 / 2`` with an unpenalised
    intercept, where ``s`` is the sample weight times the class weight. Three or more classes use softmax.

    Parameters
    ----------
    penalty : {"l1", "l2", "elasticnet", None}, optional
        The older spelling of `l1_ratio` and of ``C=np.inf``.
    C : float, default=1.0
        Inverse strength of the penalty; ``np.inf`` is plain maximum likelihood.
    alpha : float, optional
        Strength of the penalty, 1 / C. Set only one of the two.
    l1_ratio : float, default=0.0
        The L1 share of the penalty, from 0 to 1.
    dual : bool, default=False
        Accepted for compatibility. It does not change the model.
    tol : float, default=1e-4
        Scale-free tolerance: the objective ends within ``100 * tol**2`` of the optimum, relatively.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        With ``solver="liblinear"``, the constant feature that carries the penalised intercept.
    class_weight : dict or "balanced", optional
    random_state : int or RandomState, optional
        Seeds the order of rows in stochastic epochs. None is a fixed seed.
    solver : str, default="auto"
        "newton-cg" and "newton-cholesky" force those methods. scikit-learn's other names give that solver's
        model by the fastest route.
    max_iter : int, default=100
        The most Newton iterations. An epoch, or a step that reuses a Hessian, counts a quarter. With an L1 penalty
        on over 100 features, each round of the working set counts as one, and may itself take this many.
    verbose : int, default=0
        If positive, show the objective and the estimated gap, and then the strategy.
    warm_start : bool, default=False
        Start from the previous fit's coefficients.
    n_jobs : int, optional
        Threads. None uses all that outer limits allow. A positive number fixes the split of the work, and so the
        result, on any machine. On a Dask cluster it is at most each worker's threads.
    penalty_factor : array of shape (n_features,) or dict, optional
        Multiplies each feature's penalty; 0 leaves it unpenalised. A dict's keys are names of columns or of levels.
    lower_bounds, upper_bounds : float, dict, or array of shape (n_features,) or that of `coef_`, optional
    link : {"logit", "probit", "cloglog", "cauchit"} or continuous scipy.stats distribution, default="logit"
        F in ``P(y = 1 | x) = F(score)``, for two classes.
    reference_class : label, optional
        With three or more classes, the one whose coefficients are fixed at zero.
    firth : bool, default=False
        Firth's bias reduction, for the binary logit. It replaces the penalty, so leave `C` unset.
    categorical_features : "from_dtype", None, or list of names, of positions or of booleans, default="from_dtype"
        The columns that hold categories, each of whose levels gets a coefficient. By default they are those with
        pandas' `category` dtype, or Polars' `Categorical` or `Enum`. With None there are none.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        A categorical column has one of these columns for each of its levels.
    coef_names_ : ndarray of str
        The name of each column of `coef_`.
    categories_ : list
        The levels of each column of X, or None for a numeric one. It is set only if some column is categorical.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,)
    n_passes_ : float
        Passes over the data; one over part of it counts as that part.
    strategy_ : str
        The starts and methods that ran, in order, such as "subsample > quasi-newton".
    converged_ : bool
        Whether the fit reached its tolerance. False if separated classes leave it no optimum.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = links.is_logit(self.link) and not self.firth
        return tags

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

    def fit_grouped(
        self,
        X: Any,
        successes: Any,
        trials: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        coef_init: Any = None,
    ) -> Self:
        """Fit the model to counts or to probabilities. The classes are numbered from 0.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
        successes : array-like of shape (n_rows,) or (n_rows, n_classes)
            How many of each row's trials fell in class 1; with no `trials`, a probability. Or each class's
            count or probability.
        trials : float or array-like of shape (n_rows,), optional
        sample_weight, offset, coef_init : array-like, optional
            As in `fit`.
        """
        if is_dask(X):
            raise ValueError("fit_grouped needs the data in memory; pass the results of dask.compute(X, successes).")
        with self._fitting():
            spec = self._specification()
            strength = self._strength()
            matrix, dtype = self._read(X, reset=True)
            dataset, _ = prepare_groups(matrix, dtype, successes, trials, sample_weight, offset, spec.preparation)
            self._fit(spec, strength, dataset, coef_init)
            if self._likelihood:
                self._likelihood["grouped"] = True
            return self

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        covariance: str | None = None,
        clusters: Any = None,
        names: Any = None,
    ) -> Summary:
        """Return standard errors, tests and marginal effects of an unpenalised, L2 or Firth fit.

        The summary holds the estimate at full precision. The model is not changed. Terms that separate the classes
        are infinite, and the other figures are then those of the rows that they do not decide. An L2 model has the
        errors of the Laplace approximation.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            What the model was fitted to. After `fit_grouped`, `y` is the successes.
        covariance : {"observed", "expected", "sandwich", "cluster"}, optional
            The default is "observed", or "cluster" if `clusters` is given.
        clusters : array-like of shape (n_rows,), optional
            Labels of the groups of rows that are independent of each other.
        names : list of str, optional
            A name for each column of X. The default is a frame's own, or else "x0", "x1" and so on.

        Returns
        -------
        fastlogit.inference.Summary

        Raises
        ------
        ValueError
            If the model has an L1 penalty or bounds, the data is not that of the fit, the classes are completely
            separated, or there are more than 8,000 coefficients.
        """
        if not hasattr(self, "coef_"):  # scikit-learn's check alone takes a tenth of a small summary's time
            check_is_fitted(self)
        spec = self._specification()
        strength = self._strength(warns=False)
        kind = summaries.covariance_type(spec, covariance, clusters)
        if is_dask(X):
            raise ValueError("summary needs the data in memory; pass the results of dask.compute(X, y).")
        n_jobs = parameters.thread_count(self.n_jobs)
        with contextlib.nullcontext() if n_jobs is None else threads.team(n_jobs), np.errstate(all="ignore"):
            matrix, dtype = self._read(X, reset=False)
            schema = summaries.renamed(self._schema, names, matrix.shape[1])
            host = dispatch.on_host(self)
            model = summaries.FittedModel(
                host._dense_coef(), host.intercept_, np.asarray(host.classes_), schema, self._likelihood
            )
            is_grouped = summaries.is_grouped(self._likelihood, y, trials)
            y = y if is_grouped else self._labels(y)
            is_default = kind == "observed" and sample_weight is None and offset is None and not is_grouped
            if is_default and (summary := summaries.small_summary(spec, strength, model, matrix, y)):
                return summary
            with threads.team(n_jobs):
                numbers = summaries.cluster_numbers(clusters, matrix.shape[0])
                preparation = spec.preparation._replace(drops_empty_columns=False)
                if is_grouped:
                    dataset, groups = prepare_groups(matrix, dtype, y, trials, sample_weight, offset, preparation)
                else:
                    dataset = prepare(as_piece(matrix, dtype, y, sample_weight, offset), preparation)
                    groups = None
                request = Request(kind, numbers, groups, bool(self.verbose))
                return summaries.summarise(spec, strength, model, dataset, request)

    def predict_proba_interval(self, X: Any, summary: Summary, alpha: float = 0.05, offset: Any = None) -> np.ndarray:
        """Return confidence intervals for the probabilities of `predict_proba`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
        summary : fastlogit.inference.Summary
            Of this fit. Its kind of covariance is that of the intervals.
        alpha : float, default=0.05
            The intervals have the confidence ``1 - alpha``.
        offset : array-like, optional
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes, 2)
            The lower and upper bounds. They are NaN for a row whose scores the data does not determine, such as one
            with a level that separates the classes.
        """
        check_is_fitted(self)
        if is_dask(X):
            raise ValueError("predict_proba_interval needs the data in memory; pass X.compute().")
        with threads.team(parameters.thread_count(self.n_jobs)), np.errstate(all="ignore"):
            matrix, _ = self._read(X, reset=False, is_prediction=True)
            coef = dispatch.on_host(self)._dense_coef()
            return summaries.probability_intervals(summary, coef, self.link, matrix, offset, alpha)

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
        self._likelihood = summaries.record(spec, fit, dataset) if fit.is_unpenalised else None
        self._note_estimated(fit.occurs)
        reporting.warn_of(fit, fitter)
        return self

    def _sklearn_parameters(self) -> dict[str, Any]:
        return self._shared_with_sklearn() | self._strength(warns=False)._asdict()
