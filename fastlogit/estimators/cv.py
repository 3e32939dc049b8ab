"""The LogisticRegressionCV estimator."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import __version__ as sklearn_version
from sklearn import config_context, get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from ..core import tuning
from ..core.families import take_targets
from ..core.matrix import Matrix
from ..data.dataset import as_piece, prepare
from ..data.foreign import readable, unwrapped
from ..data.streaming import computed_together
from ..fitting.archive import Archive, Record, expand
from ..fitting.driver import Fitter
from ..fitting.folds import fit_folds
from ..fitting.spec import Strength
from ..kernels.families import Targets
from . import parameters, reporting
from .protocol import ExactClassifier
from .scoring import HeldOut, fold_scorer, knowing_classes

_DEFAULT_COUNT = 10


def _is_default_grid(grid: Any) -> bool:
    return grid is None or parameters.is_unset(grid) or (isinstance(grid, Integral) and grid == _DEFAULT_COUNT)


def _is_share(ratio: Any) -> bool:
    return ratio is None or (isinstance(ratio, Real) and 0 <= float(ratio) <= 1)


class LogisticRegressionCV(ExactClassifier):
    """Logistic regression with the penalty chosen by cross-validation.

    Parameters
    ----------
    Cs, alphas : int or array-like, default: 10 values
        The inverse strengths to try, or the strengths; set at most one. An integer asks for that many, evenly
        spaced in logarithm from C = 1e-4 to 1e4.
    l1_ratios : array-like, optional
        The L1 shares to try; by default only 0.
    cv : int, splitter or iterable of (train, test), default: 5 stratified folds
        How to split the rows, as in scikit-learn.
    scoring : str, callable or None, default="neg_log_loss"
        Chooses the penalty, and is what `score` returns. None is accuracy.
    refit : bool, default=True
        Refit on all rows with the best penalty; otherwise average each fold's best coefficients.
    use_legacy_attributes : bool, default=False
        Lay the attributes out as scikit-learn 1.9 does.
    penalty, fit_intercept, dual, solver, tol, max_iter, class_weight, n_jobs, verbose, intercept_scaling, random_state
        As in `LogisticRegression`.
    penalty_factor, lower_bounds, upper_bounds, link, reference_class, categorical_features
        As in `LogisticRegression`.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The chosen penalty.
    Cs_, alphas_, l1_ratios_ : ndarray
        The grids.
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
        The held-out score and the iterations of each fit.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas, 1 or n_classes, n_features + fit_intercept)
        The coefficients of each fit, and then its intercept. One of over 4 MiB is built when it is first read.
    classes_, coef_, coef_names_, categories_, intercept_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.
    converged_ : bool
        Whether the fits of the search and the refit all converged.
    strategy_ : str
        That of the refit, if there was one.
    """

    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # the scorer asks for them, or does not
    scores_: Any
    _records: list[tuple[Any, ...]]  # the fields of each Record, if `coefs_paths_` is yet to be made from them

    def __init__(
        self,
        *,
        Cs: Any = 10,
        alphas: Any = None,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "neg_log_loss",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        link: Any = "logit",
        reference_class: Any = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.link = link
        self.reference_class = reference_class
        self.categorical_features = categorical_features

    def _scoring(self) -> Any:
        return "neg_log_loss" if parameters.is_unset(self.scoring) else self.scoring or "accuracy"

    def _scorer(self) -> Any:
        """Return the scorer. One given by name takes the sample weights."""
        scorer = get_scorer(self._scoring())
        if isinstance(self._scoring(), str):
            with config_context(enable_metadata_routing=True):
                scorer.set_score_request(sample_weight=True)
        return scorer

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes by which metadata reaches the splitter and the scorer."""
        to_scorer = MethodMapping().add(caller="score", callee="score").add(caller="fit", callee="score")
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
            .add(scorer=self._scorer(), method_mapping=to_scorer)
        )

    def _route(self, method: str, sample_weight: Any, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the splitter's and the scorer's keyword arguments."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            return routed.splitter.split if method == "fit" else {}, routed.scorer.score
        if params:
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.{method} is only supported if "
                f"enable_metadata_routing=True, which `sklearn.set_config` sets. Got {sorted(params)}."
            )
        return {}, weights

    def _given_in_alphas(self) -> bool:
        """Return whether the grid is `alphas`. scikit-learn 1.10's parameters hold both, with one at its default."""
        return self.alphas is not None and (_is_default_grid(self.Cs) or not _is_default_grid(self.alphas))

    def _alphas(self) -> np.ndarray:
        Cs = None if _is_default_grid(self.Cs) else self.Cs
        grid = parameters.strength_grid(Cs, self.alphas if self._given_in_alphas() else None, _DEFAULT_COUNT)
        return np.logspace(4, -4, grid) if isinstance(grid, int) else grid

    def _l1_ratios(self) -> np.ndarray:
        penalty = parameters.choice("penalty", self.penalty, ("deprecated", "l1", "l2", "elasticnet"))
        ratios: Any = [None] if self.l1_ratios is None or parameters.is_unset(self.l1_ratios) else self.l1_ratios
        if np.ndim(ratios) != 1 or not len(ratios) or not all(map(_is_share, ratios)):
            raise ValueError(f"l1_ratios must be an array-like of numbers between 0 and 1; got {self.l1_ratios!r}.")
        shares = [parameters.l1_share(penalty, ratio) for ratio in ratios]
        return np.array(shares[:1] if penalty in ("l1", "l2") else shares)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, **params: Any) -> Self:
        """Choose the penalty and fit the model.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `LogisticRegression.fit`. Dask collections are brought into memory.
        **params
            For the splitter and the scorer, such as `groups`. They need metadata routing.
        """
        with self._fitting(), ExitStack() as stack:
            spec = self._specification()
            alphas = self._alphas()
            l1_ratios = self._l1_ratios()
            X, y, sample_weight, offset, *others = computed_together(X, y, sample_weight, offset, *params.values())
            y = self._labels(y)
            X = X if hasattr(X, "__getitem__") else unwrapped(X)  # the splitter needs indexable rows
            matrix, dtype = self._read(X, reset=True)
            dataset = prepare(as_piece(matrix, dtype, y, sample_weight, offset), spec.preparation)
            fitter = Fitter(spec, dataset)
            assert dataset.backend.local is not None
            targets = dataset.backend.local.targets
            weight = targets.weight * dataset.weight_scale if len(targets.weight) else None
            split_params, score_params = self._route("fit", weight, dict(zip(params, others, strict=True)))
            folds = list(check_cv(self.cv, targets.y, classifier=True).split(X, targets.y, **split_params))
            if not folds:
                raise ValueError("cv gave no folds.")
            all_rows = np.arange(len(targets.y))
            trains = [all_rows[train] for train, _ in folds]
            tests = [all_rows[test] for _, test in folds]

            n_fits = len(folds) * len(l1_ratios) * len(alphas)
            archive = stack.enter_context(
                closing(Archive(tuning.ARCHIVE_SHARE * get_config()["working_memory"] * 2**20))
            )
            with reporting.counter(n_fits, " fits", self.verbose) as tick:
                paths = fit_folds(fitter, trains, l1_ratios, alphas, archive, tick)
            if paths.flawed is not None:
                reporting.warn_of(paths.flawed, fitter, "A fit of the search")
            self.classes_ = dataset.classes
            self.converged_ = paths.flawed is None or paths.flawed.converged
            self.n_iter_ = paths.n_iter
            self.l1_ratios_ = l1_ratios
            self.alphas_ = alphas
            is_listed = not self._given_in_alphas() and np.ndim(self.Cs)
            self.Cs_ = np.array(self.Cs, np.float64) if is_listed else 1 / alphas  # with no rounding from two divisions
            self.scores_ = self._score_paths(archive, matrix, targets, tests, score_params)
            records = archive.records()
            self._choose(fitter, records)
            self._keep(records)
            if not parameters.is_unset(self.use_legacy_attributes) and self.use_legacy_attributes:
                self._lay_out_legacy()
        return self

    def _keep(self, records: list[Record]) -> None:
        """Keep the search's fits as `coefs_paths_`, or as they are if that would be large."""
        self.__dict__.pop("coefs_paths_", None)
        self._records = [tuple(record) for record in records]
        self._has_intercept = bool(self.fit_intercept)
        if self.n_iter_.size * self.coef_.nbytes <= tuning.FREE_BYTES:
            _ = self.coefs_paths_

    @cached_property
    def coefs_paths_(self) -> Any:
        """Every fit of the search."""
        if "_records" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute 'coefs_paths_'")
        places = np.moveaxis(np.indices(self.n_iter_.shape), 0, -1)
        records = [Record(*fields) for fields in self._records]
        paths = expand(records, places, self.coef_.shape[1], self._has_intercept)
        del self._records, self._has_intercept
        return paths

    def _score_paths(
        self, archive: Archive, matrix: Matrix, targets: Targets, tests: list[np.ndarray], params: dict[str, Any]
    ) -> np.ndarray:
        """Return the held-out score of every fit."""
        scores = np.empty(self.n_iter_.shape)
        scorer = self._scorer()
        for fold, records in groupby(archive, lambda record: record.fold):
            test = tests[fold]
            own = {k: np.asarray(v)[test] if np.shape(v)[:1] == targets.y.shape else v for k, v in params.items()}
            codes, _, offset = take_targets(targets, test)
            rows = HeldOut(matrix.take_rows(test), codes, offset, own)
            score = fold_scorer(self._scoring(), scorer, rows, self.classes_, self.link)
            for record in records:
                scores[fold, record.ratio, record.numbers] = score(record, self.alphas_[record.numbers])
        return scores

    def _choose(self, fitter: Fitter, records: list[Record]) -> None:
        """Set the chosen penalty and the final coefficients."""
        n_folds = len(self.scores_)
        table = self.scores_.swapaxes(1, 2).reshape(n_folds, -1)  # ties go to the earlier alpha, as in scikit-learn
        is_scored = ~np.isnan(table).all(axis=1)
        if not is_scored.any():
            raise ValueError("The scorer returned NaN on every fold.")
        table = np.nan_to_num(table, nan=-np.inf, neginf=-np.inf)
        refits = parameters.flag("refit", self.refit)
        best = np.full(n_folds, table[is_scored].sum(axis=0).argmax()) if refits else table.argmax(axis=1)
        alpha_numbers, ratio_numbers = np.divmod(best, len(self.l1_ratios_))  # each fold's choice
        places = np.column_stack([np.arange(n_folds), ratio_numbers, alpha_numbers])
        chosen = expand(records, places, fitter.dataset.n_features, has_intercept=True)
        # Rounding can take the mean of equal numbers past them, and so past a bound.
        mean = chosen.mean(axis=0).clip(chosen.min(axis=0), chosen.max(axis=0))
        coef, intercept = mean[:, :-1], mean[:, -1].copy()
        if not refits:
            # The folds' choices are averaged in the unit that the grid was given in.
            alphas, Cs = self.alphas_[alpha_numbers], self.Cs_[alpha_numbers]
            self.alpha_ = float(alphas.mean() if self._given_in_alphas() else 1 / Cs.mean())
            self.C_ = float(1 / np.float64(self.alpha_))
            self.l1_ratio_ = float(self.l1_ratios_[ratio_numbers].mean())
            self.coef_ = coef.copy()
            self.intercept_ = intercept
            self.__dict__.pop("strategy_", None)
            if narrowed := fitter.narrowed(Strength(self.alpha_, self.l1_ratio_)):
                self._note_estimated(narrowed[0].occurs)
            return
        self.alpha_ = float(self.alphas_[alpha_numbers[0]])
        self.C_ = float(self.Cs_[alpha_numbers[0]])
        self.l1_ratio_ = float(self.l1_ratios_[ratio_numbers[0]])
        strength = Strength(self.alpha_, self.l1_ratio_)
        fit = fitter.fit(
            strength, fitter.dataset.pack(coef, intercept), replace(fitter.spec.settings, start_is_near=False)
        )
        if self.verbose:
            reporting.show_strategy(fit)
        reporting.warn_of(fit, fitter)
        self.coef_ = fit.coef
        self.intercept_ = fit.intercept
        self._note_estimated(fit.occurs)
        self.strategy_ = fit.strategy
        self.converged_ &= fit.converged

    def _lay_out_legacy(self) -> None:
        labels = self.classes_[-len(self.coef_) :].tolist()
        # With no l1_ratios, 1.9 drops their axis and later versions keep it. Programs expect the installed one's way.
        given = self.l1_ratios is not None and not parameters.is_unset(self.l1_ratios)
        mixed = given or not sklearn_version.startswith("1.9.")

        def legacy(values: np.ndarray) -> np.ndarray:
            return values.swapaxes(1, 2) if mixed else values[:, 0]

        self.scores_ = {label: legacy(self.scores_) for label in labels}
        self.coefs_paths_ = {label: legacy(self.coefs_paths_[:, :, :, k]) for k, label in enumerate(labels)}
        self.n_iter_ = legacy(self.n_iter_)[None]
        for name in ("C_", "alpha_", "l1_ratio_"):
            setattr(self, name, np.full(len(labels), getattr(self, name)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """Return the `scoring` of the model on X and y."""
        X, y, sample_weight = computed_together(X, y, sample_weight)
        _, score_params = self._route("score", sample_weight, params)
        check_is_fitted(self)
        scorer = knowing_classes(self._scorer(), self.classes_, always_lists=False)
        # scikit-learn's scorers cannot compare NumPy's `classes_` with another library's predictions.
        return scorer(self, unwrapped(X), readable(y, "y"), **score_params)

    def _sklearn_parameters(self) -> dict[str, Any]:
        chosen = {"alpha": float(np.ravel(self.alpha_)[0]), "l1_ratio": float(np.ravel(self.l1_ratio_)[0])}
        return self._shared_with_sklearn() | chosen
