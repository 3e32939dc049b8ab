"""The LogisticRegression estimator."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..core import links, threads
from ..data.dataset import Dataset, prepare
from ..data.grouped import prepare_groups
from ..data.validation import finite_floats, is_dask
from ..inference.likelihood import Watched
from ..inference.separation import Diagnosis
from ..inference.summary import Summary
from ..solvers.problem import Problem
from ..solvers.strategy import solve
from . import likelihood, parameters
from .base import LinearClassifier, as_labels
from .reporting import progress, refuse_overflow, warn_unless_converged


class LogisticRegression(LinearClassifier):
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
        The most Newton iterations. An epoch, or a step that reuses a Hessian, counts a quarter.
    verbose : int, default=0
        If positive, show the objective and the estimated gap.
    warm_start : bool, default=False
        Start from the previous fit's coefficients.
    n_jobs : int, optional
        Threads. None uses all that outer limits allow.
    penalty_factor : array of shape (n_features,), optional
        Multiplies each feature's penalty; 0 leaves it unpenalised.
    lower_bounds, upper_bounds : float or array of shape (n_features,) or that of `coef_`, optional
    link : {"logit", "probit", "cloglog", "cauchit"} or continuous scipy.stats distribution, default="logit"
        F in ``P(y = 1 | x) = F(score)``, for two classes.
    reference_class : label, optional
        With three or more classes, the one whose coefficients are fixed at zero.
    firth : bool, default=False
        Firth's bias reduction, for the binary logit. It replaces the penalty, so leave `C` unset.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : ndarray of shape (1,)
    n_passes_ : float
        Passes over the data; one over part of it counts as that part.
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear" and links.is_logit(self.link) and not self.firth
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, coef_init: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or Dask collection of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
        offset : array-like of shape (n_rows,) or (n_rows, n_classes), optional
            A fixed term in each row's scores.
        coef_init : array-like with the shape of `coef_`, optional
            Where to start. One more column gives the intercepts.
        """
        with self._fitting():
            if is_dask(X):
                from .streaming import dask_dataset

                with dask_dataset(self, X, y, sample_weight, offset) as dataset:
                    return self._fit_dataset(dataset, coef_init)
            y = as_labels(self, y)
            matrix, dtype = self._read(X, reset=True)
            return self._fit_dataset(
                prepare(matrix, dtype, y, sample_weight, offset, self.class_weight, self.link), coef_init
            )

    def fit_blocks(self, blocks: Any, *, coef_init: Any = None) -> Self:
        """Fit the same model as `fit` to data that arrives in blocks.

        Parameters
        ----------
        blocks : iterable of (X, y), (X, y, sample_weight) or (X, y, sample_weight, offset)
            It must give the same blocks each time it is iterated.
        coef_init : array-like, optional
            As in `fit`.
        """
        from .streaming import blocks_dataset

        with self._fitting(), blocks_dataset(self, blocks) as dataset:
            return self._fit_dataset(dataset, coef_init)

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
            raise ValueError("fit_grouped needs the data in memory; pass X.compute().")
        with self._fitting():
            matrix, dtype = self._read(X, reset=True)
            options = {"class_weight": self.class_weight, "link": self.link}
            dataset, _ = prepare_groups(matrix, dtype, successes, trials, sample_weight, offset, **options)
            self._fit_dataset(dataset, coef_init)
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
    ) -> Summary:
        """Return standard errors, tests and marginal effects of an unpenalised or Firth fit.

        The summary holds the estimate at full precision. The model is not changed.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            What the model was fitted to. After `fit_grouped`, `y` is the successes.
        covariance : {"observed", "expected", "sandwich", "cluster"}, optional
            The default is "observed", or "cluster" if `clusters` is given.
        clusters : array-like of shape (n_rows,), optional
            Labels of the groups of rows that are independent of each other.

        Returns
        -------
        fastlogit.inference.Summary

        Raises
        ------
        ValueError
            If the model is penalised or bounded, the data is not that of the fit, the classes are
            separated, or there are more than 8,000 coefficients.
        """
        check_is_fitted(self)
        with threads.team(parameters.thread_count(self.n_jobs)), np.errstate(all="ignore"):
            return likelihood.summarise(self, X, y, sample_weight, offset, trials, covariance, clusters)

    def _strength(self) -> tuple[float, float]:
        """Return alpha and the L1 share."""
        l1_ratio = parameters.mixing(self.penalty, self.l1_ratio)
        alpha = parameters.strength(self.C, self.alpha, self.penalty)
        if not parameters.flag("firth", self.firth):
            return alpha, l1_ratio
        extras = (self.penalty_factor, self.lower_bounds, self.upper_bounds)
        if alpha not in (0.0, 1.0) or (alpha and l1_ratio) or any(extra is not None for extra in extras):
            raise ValueError("firth=True replaces the penalty; leave C, l1_ratio, penalty_factor and bounds unset.")
        return 0.0, 0.0

    def _fit_dataset(self, dataset: Dataset, coef_init: Any) -> Self:
        settings, (alpha, l1_ratio) = parameters.settings(self), self._strength()
        bounds = parameters.feature_bounds(self.lower_bounds, self.upper_bounds, dataset)
        reference = likelihood.reference_index(self.reference_class, dataset.classes)
        penalty = parameters.make_penalty(
            dataset,
            alpha,
            l1_ratio,
            parameters.flag("fit_intercept", self.fit_intercept),
            self.penalty_factor,
            bounds,
            # With no penalty the symmetric model is the same one, and is better conditioned.
            pinned=reference if alpha or bounds else None,
            intercept_scaling=parameters.liblinear_scaling(self, len(dataset.classes)),
        )
        is_plain = penalty.is_smooth and not penalty.l2.any()
        problem = (Watched if is_plain else Problem)(dataset.backend, penalty)
        start, found = self._start(dataset, coef_init), Diagnosis()
        if self.firth:
            result, found = likelihood.fit_firth(problem, dataset, self.link, start, settings)
        else:
            with progress(settings, self.verbose, dataset.weight_scale / (alpha or 1.0)) as watched:
                result = solve(problem, start, watched)
            refuse_overflow(result, dataset)
            if isinstance(problem, Watched):
                result, found = likelihood.conclude(problem, self.link, result, settings)
        coef = result.coef if reference is None else result.coef - result.coef[:, [reference]]
        self.classes_ = dataset.classes
        self.coef_, self.intercept_ = dataset.unpack(coef, penalty.fit_intercept, bounds)
        if reference is not None:
            self.coef_[reference] = 0.0  # whatever the bounds
        self.n_iter_ = np.array([min(max(math.ceil(result.n_iter), 1), self.max_iter)], np.int32)
        self.n_passes_ = float(dataset.backend.passes)
        self.converged_ = result.stop == "converged" and not found.separation
        self._likelihood = likelihood.record(self, result, dataset) if is_plain else None
        likelihood.warn_of(self, found, dataset)
        if not found.separation:
            warn_unless_converged(result, settings)
        return self

    def _start(self, dataset: Dataset, coef_init: Any) -> np.ndarray | None:
        shape = (dataset.backend.n_outputs, dataset.n_features)
        warm = parameters.flag("warm_start", self.warm_start) and hasattr(self, "coef_")
        if coef_init is not None:
            given = np.atleast_2d(finite_floats(coef_init, "coef_init"))
            if given.shape not in (shape, (shape[0], shape[1] + 1)):
                raise ValueError(
                    f"coef_init must have shape {shape}, or one more column for the intercept; got {given.shape}."
                )
            return dataset.pack(given[:, : shape[1]], given[:, -1] * (given.shape != shape))
        if warm and self.coef_.shape == shape:
            return dataset.pack(self._dense_coef(), np.broadcast_to(self.intercept_, shape[:1]))
        return likelihood.link_start(dataset, self.link, self.fit_intercept)

    def _sklearn_parameters(self) -> dict[str, Any]:
        alpha, l1_ratio = self._strength()
        shared = {
            name: getattr(self, name) for name in ("fit_intercept", "class_weight", "tol", "max_iter", "random_state")
        }
        if self.solver == "liblinear":
            shared |= {"solver": "liblinear", "intercept_scaling": self.intercept_scaling}
        return shared | {"alpha": alpha, "l1_ratio": l1_ratio}
