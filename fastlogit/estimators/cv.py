"""The LogisticRegressionCV estimator."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn import __version__ as sklearn_version
from sklearn import config_context, get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from tqdm.auto import tqdm

from ..backends.memory import Memory
from ..core.matrix import Matrix
from ..data.dataset import Dataset, prepare
from ..solvers.newton import Settings
from ..solvers.penalty import Penalty
from ..solvers.problem import Problem
from ..solvers.strategy import solve
from . import parameters
from .base import LinearClassifier, as_labels
from .folds import FoldPaths
from .reporting import refuse_overflow, warn_unless_converged
from .scoring import fold_scorer


class LogisticRegressionCV(LinearClassifier):
    """Logistic regression with the penalty chosen by cross-validation.

    Parameters
    ----------
    Cs, alphas : int or array-like, default: 10 values
        The inverse strengths to try, or the strengths; set at most one. An integer asks for that many, evenly
        spaced in logarithm from C = 1e-4 to 1e4.
    l1_ratios : array-like, optional
        The L1 shares to try; by default only 0.
    cv : int, splitter or iterable of (train, test), default: 5 stratified folds
    scoring : str, callable or None, default="neg_log_loss"
        Chooses the penalty, and is what `score` returns. None is accuracy.
    refit : bool, default=True
        Refit on all rows with the best penalty; otherwise average each fold's best coefficients.
    use_legacy_attributes : bool, default=False
        Lay the attributes out as scikit-learn 1.9 does.
    penalty, fit_intercept, dual, solver, tol, max_iter, class_weight, n_jobs, verbose, intercept_scaling, random_state
        As in `LogisticRegression`.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The chosen penalty.
    Cs_, alphas_, l1_ratios_ : ndarray
        The grids.
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas, 1 or n_classes, n_features + fit_intercept)
    classes_, coef_, intercept_, converged_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.
    """

    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # the scorer asks for them, or does not
    scores_: Any
    coefs_paths_: Any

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags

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

    def _grids(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the alphas and the L1 shares."""
        default = parameters.is_unset(self.Cs) or (isinstance(self.Cs, Integral) and self.Cs == 10)
        if self.alphas is not None and not default:
            raise ValueError("You must set either 'alphas' or 'Cs', but not both.")
        name, grid = ("alphas", self.alphas) if self.alphas is not None else ("Cs", 10 if default else self.Cs)
        if isinstance(grid, Integral):
            alphas = np.logspace(4, -4, parameters.number(name, grid, 1))
        else:
            alphas = parameters.strength_grid(name, grid)
        penalty = parameters.choice("penalty", self.penalty, ("deprecated", "l1", "l2", "elasticnet"))
        ratios: Any = [None] if self.l1_ratios is None or parameters.is_unset(self.l1_ratios) else self.l1_ratios
        if np.ndim(ratios) != 1 or not len(ratios) or not all(r is None or 0 <= r <= 1 for r in ratios):
            raise ValueError(f"l1_ratios must be an array-like of numbers between 0 and 1; got {self.l1_ratios!r}.")
        return alphas, np.array([parameters.mixing(penalty, ratio) for ratio in ratios])

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty and fit the model. `params`, such as `groups`, need metadata routing."""
        with self._fitting():
            settings, (alphas, ratios) = parameters.settings(self), self._grids()
            y = as_labels(self, y)
            matrix, dtype = self._read(X, reset=True)
            dataset = prepare(matrix, dtype, y, sample_weight, class_weight=self.class_weight)
            data = cast(Memory, dataset.backend)
            weight = data.targets.weight * dataset.weight_scale if len(data.targets.weight) else None
            split_params, score_params = self._route("fit", weight, params)
            codes = data.targets.y
            folds = list(check_cv(self.cv, codes, classifier=True).split(X, codes, **split_params))
            if not folds:
                raise ValueError("cv gave no folds.")
            self.classes_ = dataset.classes
            everyone = np.arange(data.n_rows)
            trains, tests = ([everyone[fold[side]] for fold in folds] for side in (0, 1))
            search = FoldPaths(dataset, trains, ratios, alphas, partial(self._penalty, dataset), settings)
            with tqdm(desc="fastlogit", total=search.n_iter.size, unit=" fits", disable=not self.verbose) as bar:
                search.run(bar.update)
            self.converged_ = search.failure is None
            if search.failure is not None:
                warn_unless_converged(search.failure, settings, "A fit of the search")
            scores, paths = self._score_paths(dataset, matrix, tests, search, score_params), search.coefs
            self._choose(dataset, scores, paths, alphas, ratios, settings)
            self.alphas_, self.Cs_, self.l1_ratios_ = alphas, 1 / alphas, ratios
            if self.alphas is None and np.ndim(self.Cs):
                self.Cs_ = np.array(self.Cs, np.float64)  # as given, with no rounding from two divisions
            if self.refit:
                self.C_ = float(self.Cs_[alphas == self.alpha_][0])
            self.scores_, self.coefs_paths_, self.n_iter_ = scores, paths, search.n_iter
            if not parameters.is_unset(self.use_legacy_attributes) and self.use_legacy_attributes:
                self._lay_out_legacy()
        return self

    def _penalty(self, dataset: Dataset, ratio: float, alpha: float) -> Penalty:
        scaling = parameters.liblinear_scaling(self, len(dataset.classes))
        fit_intercept = parameters.flag("fit_intercept", self.fit_intercept)
        return parameters.make_penalty(dataset, alpha, ratio, fit_intercept, intercept_scaling=scaling)

    def _score_paths(
        self, dataset: Dataset, matrix: Matrix, tests: list[np.ndarray], search: FoldPaths, params: dict[str, Any]
    ) -> np.ndarray:
        """Return the held-out score of every fit."""
        codes, width = cast(Memory, dataset.backend).targets.y, dataset.n_features
        scores, scorer = np.empty(search.n_iter.shape), self._scorer()
        for fold, test in enumerate(tests):
            own = {k: np.asarray(v)[test] if np.shape(v)[:1] == codes.shape else v for k, v in params.items()}
            score = fold_scorer(self._scoring(), scorer, matrix.take_rows(test), codes[test], dataset.classes, own)
            for r, a in np.ndindex(scores.shape[1:]):
                fitted = search.coefs[fold, r, a]
                scores[fold, r, a] = score(fitted[:, :width], fitted[:, width:].sum(axis=1), search.alphas[a])
        return scores

    def _choose(
        self,
        dataset: Dataset,
        scores: np.ndarray,
        paths: np.ndarray,
        alphas: np.ndarray,
        ratios: np.ndarray,
        settings: Settings,
    ) -> None:
        """Set the chosen penalty and the final coefficients."""
        table = scores.swapaxes(1, 2).reshape(len(scores), -1)  # ties go to the earlier alpha, as in scikit-learn
        if np.isnan(table).all():
            raise ValueError("The scorer returned NaN on every fold.")
        table = np.nan_to_num(table, nan=-np.inf, neginf=-np.inf)
        scored = ~np.isnan(scores).all(axis=(1, 2))
        refit = parameters.flag("refit", self.refit)
        best = np.full(len(table), table[scored].sum(axis=0).argmax()) if refit else table.argmax(axis=1)
        a, r = np.divmod(best, len(ratios))
        mean, width = paths[np.arange(len(paths)), r, a].mean(axis=0), dataset.n_features
        self.coef_, self.intercept_ = mean[:, :width].copy(), mean[:, width:].sum(axis=1)
        if refit:
            self.alpha_, self.l1_ratio_ = float(alphas[a[0]]), float(ratios[r[0]])
            problem = Problem(dataset.backend, self._penalty(dataset, self.l1_ratio_, self.alpha_))
            result = solve(problem, dataset.pack(self.coef_, self.intercept_), replace(settings, near=False))
            refuse_overflow(result, dataset)
            warn_unless_converged(result, settings)
            self.converged_ &= result.stop == "converged"
            self.coef_, self.intercept_ = dataset.unpack(result.coef, self.fit_intercept)
        else:
            # The folds' choices are averaged in the unit that the grid was given in.
            self.alpha_ = float(alphas[a].mean() if self.alphas is not None else 1 / (1 / alphas[a]).mean())
            self.C_, self.l1_ratio_ = float(1 / np.float64(self.alpha_)), float(ratios[r].mean())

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
        return self._scorer()(self, X, y, **self._route("score", sample_weight, params)[1])

    def _sklearn_parameters(self) -> dict[str, Any]:
        chosen = {"alpha": float(np.ravel(self.alpha_)[0]), "l1_ratio": float(np.ravel(self.l1_ratio_)[0])}
        return chosen | {"fit_intercept": self.fit_intercept, "class_weight": self.class_weight}
