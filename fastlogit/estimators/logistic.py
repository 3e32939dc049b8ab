"""The LogisticRegression estimator."""

import contextlib
from typing import Any, Self

import numpy as np

from ..core import links, threads
from ..core.alerts import require_fitted
from ..data.dataset import as_piece, prepare
from ..data.grouped import prepare_groups
from ..data.validation import is_dask
from ..inference.analysis import Request
from ..inference.summary import Summary
from . import dispatch, parameters, summaries
from .lean_logistic import LeanLogisticRegression
from .protocol import ExactClassifier


class LogisticRegression(LeanLogisticRegression, ExactClassifier):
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
        It does not change the model. As in scikit-learn, True is refused unless `solver` is "auto" or "liblinear".
    tol : float, default=1e-4
        Scale-free tolerance: the objective ends within ``100 * tol**2`` of the optimum, relatively.
    fit_intercept : bool, default=True
        Whether the scores have an intercept.
    intercept_scaling : float, default=1
        With ``solver="liblinear"``, the constant feature that carries the penalised intercept.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" gives every class the same total weight.
    random_state : int or RandomState, optional
        Seeds the order of rows in stochastic epochs. None is a fixed seed.
    solver : str, default="auto"
        "newton-cholesky" forces that method, and "newton-cg" uses conjugate gradients while they do well. With
        scikit-learn's other names the methods are chosen as for "auto", but "liblinear" penalises the intercept.
    max_iter : int, default=100
        The most Newton iterations. An epoch, or a cheap step after the tenth, counts a quarter. With an L1 penalty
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
        Limits on the coefficients, but not on the intercept. A dict's keys are as in `penalty_factor`.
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
        The iterations that ran, counted as for `max_iter`.
    n_passes_ : float
        The number of passes over the data. A pass over half of it counts as 0.5.
    strategy_ : str
        The starts and methods that ran, in order, such as "subsample > quasi-newton".
    converged_ : bool
        Whether the fit reached its tolerance. False if separated classes leave it no optimum.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = links.is_logit(self.link) and not self.firth
        return tags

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
        require_fitted(self, "coef_")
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
        require_fitted(self, "coef_")
        if is_dask(X):
            raise ValueError("predict_proba_interval needs the data in memory; pass X.compute().")
        with threads.team(parameters.thread_count(self.n_jobs)), np.errstate(all="ignore"):
            matrix, _ = self._read(X, reset=False, is_prediction=True)
            host = dispatch.on_host(self)
            coef = host._dense_coef()
            return summaries.probability_intervals(summary, coef, host.intercept_, self.link, matrix, offset, alpha)

    def _sklearn_parameters(self) -> dict[str, Any]:
        return self._shared_with_sklearn() | self._strength(warns=False)._asdict()
