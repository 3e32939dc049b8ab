"""From a fit near the optimum to its summary."""

from typing import Any

import numpy as np

from ..backends.base import Rows
from ..backends.memory import Memory
from ..core.alerts import warn_of_convergence
from ..core.families import Binary
from ..core.matrix import Dense
from ..data.dataset import Dataset
from ..data.grouped import Groups
from ..solvers.problem import Point
from ..solvers.solve import solve
from ..solvers.steps import Settings
from .effects import binary_effects, softmax_effects
from .firth import OrthonormalModel
from .firth_profiles import Profiles
from .information import Factor, Space
from .likelihood import Likelihood
from .row_sums import gram, sandwich_meat
from .summary import FirthSummary, MarginalEffects, Summary

MAX_PARAMETERS = 8000  # a covariance of 0.5 GB, which takes several times that to compute
_NULL_GAP = 1e-14  # relative: the null model is fitted to rounding error
_UNEXPLAINED_SHARE = 1e-9  # of a constant's sum of squares: columns that leave less of it span that constant
_N_OBS_DECIMALS = 8  # so that weights that add to a whole number show as one


class Analysis(Likelihood):
    """The model to summarise, on a dataset in memory that has all its columns."""

    def __init__(self, dataset: Dataset, intercept: bool, reference: int, names: list[str], groups: Groups | None):
        super().__init__(dataset.backend, intercept, reference)
        self.dataset = dataset
        self.names = names
        self.groups = groups
        self.intercept = intercept
        self.reference = reference
        self._has_reference = self.family.is_shift_invariant  # if so, coefficients are contrasts with that class

    def _null_loss(self, has_constant: bool) -> float:
        """Return the loss of the model with no features: only any offset and, if `has_constant`, intercepts."""
        totals = self.data.class_weights
        if has_constant and not self.targets.offset.size:
            return float(-totals @ np.log(totals / totals.sum()))
        blank = Memory(Rows(Dense(np.zeros((len(self.weight), 1))), self.targets), self.family)
        problem = Likelihood(blank, has_constant).problem
        result = solve(problem, None, Settings(gap=_NULL_GAP))
        return problem.at(result.coef).value

    def _sandwich(self, bread: np.ndarray, rank: int, scores: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
        """Return the robust covariance bread @ meat @ bread (White 1982), where `bread` is the inverse information.

        The independent units are the clusters, or else the user's rows. G clusters of n rows get the small-sample
        correction G / (G - 1) * (n - 1) / (n - rank).
        """
        has_weight = self.weight > 0
        slopes = self.family.row_terms(scores, self.targets).slopes[self.space.outputs]
        user_rows = self.groups.rows if self.groups else None  # grouped data repeats a row for each of its classes
        units = user_rows
        correction = 1.0
        if clusters is not None:
            units = clusters if user_rows is None else clusters[user_rows]
            n_rows = np.count_nonzero(has_weight if user_rows is None else np.bincount(user_rows, has_weight))
            n_units = np.count_nonzero(np.bincount(units, has_weight))
            if n_units < 2 or n_rows <= rank:
                raise ValueError("Cluster-robust errors need at least 2 clusters, and more rows than parameters.")
            correction = n_units / (n_units - 1) * (n_rows - 1) / (n_rows - rank)
        meat = sandwich_meat(self.matrix, self.space, slopes, units)
        return correction * (bread @ meat @ bread)

    def _in_table_order(self, coef: np.ndarray) -> np.ndarray:
        """Turn (n_features + 1, n_outputs, ...) into (terms, ...): class by class, each with its intercept first."""
        rows = np.arange(-1 if self.intercept else 0, len(coef) - 1)
        return coef.swapaxes(0, 1)[np.ix_(self.space.outputs, rows)].reshape(self.space.size, *coef.shape[2:])

    def _variance(self, factor: Factor, kind: str, scores: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
        """Return the covariance of the parameters of `space`, which are those of the centred columns."""
        root = factor.root()
        inverse_information = root @ root.T
        if kind in ("sandwich", "cluster"):  # the weights' scale cancels
            return self._sandwich(inverse_information, factor.rank, scores, clusters)
        return inverse_information / self.dataset.weight_scale

    def _covariance(self, variance: np.ndarray, is_aliased: np.ndarray) -> np.ndarray:
        """Return the covariance of the table's terms, with NaN for the coefficients that are aliased."""
        # The terms are T @ parameters for some matrix T, so this is T @ variance @ T', one side at a time.
        one_side = self._in_table_order(self.space.expand(variance))
        covariance = self._in_table_order(self.space.expand(one_side.T))
        covariance = (covariance + covariance.T) / 2
        is_undefined = self._in_table_order(is_aliased)
        covariance[is_undefined] = np.nan
        covariance[:, is_undefined] = np.nan
        return covariance

    def _marginal_effects(
        self, coef: np.ndarray, scores: np.ndarray, variance: np.ndarray, is_aliased: np.ndarray
    ) -> MarginalEffects:
        """Return the average marginal effects, with standard errors sqrt(diag(J @ variance @ J')): the delta method."""
        shares = self.weight / self.weight.sum()
        if self._has_reference:
            probabilities = self.family.probabilities(scores)
            effects, jacobian = softmax_effects(self.matrix, self.space, coef, probabilities, shares)
        else:
            effects, jacobian = binary_effects(self.matrix, self.space, self.family.link, coef, scores[0], shares)
        errors = np.sqrt(np.einsum("ij,ij->i", jacobian @ variance, jacobian)).reshape(effects.shape)
        errors[:, is_aliased[:-1].any(axis=1)] = np.nan
        if self._has_reference:
            classes = self.dataset.classes.tolist()
            return MarginalEffects(coef=effects, std_err=errors, names=self.names, classes=classes)
        return MarginalEffects(coef=effects[0], std_err=errors[0], names=self.names, classes=None)

    def _goodness_of_fit(self, loss: float, rank: int) -> dict[str, Any]:
        """Return the summary's fields that follow from the back end's `loss` at the optimum."""
        scale = self.dataset.weight_scale
        log_orderings = 0.0  # the log of the multinomial coefficients
        saturated = 0.0  # the saturated model's log-likelihood, without that
        per_trial: Any = 1.0
        if self.groups:
            log_orderings, saturated = self.groups.constants(scale * self.weight)
            per_trial = 1 / self.groups.counts.sum(axis=1)[self.groups.rows]  # a group counts as one observation
        has_constant = self.intercept or self._has_constant()
        null_loss = self._null_loss(has_constant)
        n_null_parameters = len(self.space.outputs) if has_constant else 0
        return {
            "n_obs": round(float(scale * (self.weight * per_trial).sum()), _N_OBS_DECIMALS),
            "log_likelihood": log_orderings - scale * loss,
            "null_log_likelihood": log_orderings - scale * null_loss,
            "deviance": max(2 * (saturated + scale * loss), 0.0),
            "lr_statistic": max(2 * scale * (null_loss - loss), 0.0),
            "lr_df": rank - n_null_parameters,
        }

    def _fields(self, point: Point, factor: Factor, kind: str, clusters: np.ndarray | None) -> dict[str, Any]:
        """Return what every summary holds, given the optimum and the information that `kind` calls for."""
        space = self.space
        labels = self.dataset.classes.tolist()
        coef = point.coef
        shape: tuple[int, ...] = (-1,)
        classes = None
        if self._has_reference:
            coef = coef - coef[:, [self.reference]]
            shape = (len(space.outputs), -1)
            classes = [labels[k] for k in space.outputs]
        scores = self.scores(coef)
        variance = self._variance(factor, kind, scores, clusters)
        # The data cannot identify a coefficient that takes part in a linear dependence among the columns.
        is_aliased = np.asarray(space.expand(factor.null_space(), snap=True).any(axis=2))
        marginal_effects = self._marginal_effects(coef, scores, variance, is_aliased)
        covariance = self._covariance(variance, is_aliased)
        return {
            "coef": self._in_table_order(coef).reshape(shape),
            "std_err": np.sqrt(covariance.diagonal()).reshape(shape),
            "names": (["intercept"] if self.intercept else []) + self.names,
            "classes": classes,
            "reference": labels[self.reference],
            "covariance": covariance,
            "covariance_type": kind,
            "link": self.family.link.name,
            "has_intercept": self.intercept,
            "rank": factor.rank,
            "marginal_effects": marginal_effects,
            **self._goodness_of_fit(point.value, factor.rank),
        }

    def _has_constant(self) -> bool:
        """Return whether the columns span a constant, as they do when users add their own."""
        # Regress a column of ones on X. The explained sum of squares is s' (X' W X)^-1 s, with s = X' W 1.
        plain = Space(self.data.stats, Binary(), intercept=False)
        sums = plain.gradient(self.matrix.weighted_sums(self.weight[None]))
        explained = Factor(gram(self.matrix, plain, self.weight)).solve(sums) @ sums
        return bool(explained > (1 - _UNEXPLAINED_SHARE) * self.weight.sum())

    def summary(self, point: Point, kind: str, clusters: np.ndarray | None) -> Summary:
        """Polish a maximum-likelihood fit and summarise it."""
        point, factor = self.polish(point)
        # Under the logit the two informations agree. Otherwise the expected one, which is never indefinite, tells
        # whether a column was dropped for collinearity.
        if not self.family.is_canonical and (kind == "expected" or len(factor.dropped)):
            expected = self.information(point.coef, observed=False)
            if kind == "expected":
                factor = expected
            elif expected.rank > factor.rank:
                raise ValueError("The observed information is not positive definite here; use covariance='expected'.")
        return Summary(**self._fields(point, factor, kind, clusters))

    def firth_summary(self, point: Point, kind: str) -> FirthSummary:
        """Polish Firth's estimate and summarise it."""
        weight_scale = self.dataset.weight_scale
        model = OrthonormalModel(self.matrix, self.targets, weight_scale, self.intercept)
        likelihood = model.likelihood
        estimate = model.polish(model.start(point.coef)).points.take(0)
        point = self.problem.at(model.coef(estimate.theta))
        fields = self._fields(point, self.information(point.coef, observed=True), kind, None)
        arrays = {
            "Z": likelihood.Z,
            "y": likelihood.y.copy(),
            "weight": likelihood.weight,
            "offset": likelihood.offset.copy(),
            "theta": estimate.theta,
            "terms": self._in_table_order(model.coef(np.eye(len(estimate.theta)))),
            "defined": np.isfinite(fields["std_err"]),
        }
        fields["lr_statistic"] = 0.0
        if fields["lr_df"]:
            # The null model leaves free only the direction of constant scores, if there is one.
            constant = likelihood.weight @ likelihood.Z
            directions = np.linalg.svd(constant[None])[2]  # that one comes first
            ratio, doubt = Profiles(arrays).joint_ratio(directions[-fields["lr_df"] :])
            fields["lr_statistic"] = float(ratio)
            if doubt:
                warn_of_convergence(doubt)
        # Firth's objective is the loss less log det(information) / 2.
        half_log_det = weight_scale * point.value - (estimate.value + model.constant)
        penalized = float(fields["log_likelihood"] + half_log_det)
        return FirthSummary(**fields, penalized_log_likelihood=penalized, _arrays=arrays)
