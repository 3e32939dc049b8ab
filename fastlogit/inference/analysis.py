"""From a fit near the optimum to its summary."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Rows
from ..backends.memory import Memory
from ..core import threads
from ..core.alerts import warn_of_convergence
from ..core.families import Binary
from ..core.matrix import Dense
from ..data.dataset import Dataset
from ..data.grouped import Groups
from ..kernels.families import Targets
from ..solvers.penalty import elastic_net
from ..solvers.problem import Point, Problem
from ..solvers.solve import solve
from ..solvers.steps import Settings
from .effects import Effects
from .estimate import Estimate
from .fields import likelihood_fields, table_fields
from .firth import OrthonormalModel
from .firth_profiles import Profiles
from .information import Factor, Space
from .likelihood import Likelihood, intercept_only_loss
from .row_sums import gram, sandwich_meat
from .summary import FirthSummary, MarginalEffects, PenalisedSummary, Summary
from .terms import Terms

MAX_PARAMETERS = 8000  # a covariance of 0.5 GB, which takes several times that to compute
_NULL_GAP = 1e-14  # relative: the null model is fitted to rounding error
_UNEXPLAINED_SHARE = 1e-9  # of a constant's sum of squares: columns that leave less of it span that constant
_N_OBS_DIGITS = 13  # significant ones, so that weights that add to a whole number show as one
_KEPT_BYTES = 2**24  # of X: up to this, a summary keeps a copy and leaves the marginal effects until they are read


class Request(NamedTuple):
    """What the user asks of a summary."""

    covariance: str
    clusters: np.ndarray | None  # the number of each row's
    groups: Groups | None
    verbose: bool


class Separation(NamedTuple):
    """What separation has taken out of a problem."""

    signs: np.ndarray  # shaped like coefficients: 1 or -1 for those that are infinite
    decided: np.ndarray  # the weight of each decided row, and zero for the others
    partly_decided: np.ndarray  # the same for the other rows in which a class is ruled out


class Analysis(Likelihood):
    """The problem to summarise. `dataset` gives its classes and the scale of its weights."""

    def __init__(
        self,
        problem: Problem,
        dataset: Dataset,
        reference: int,
        terms: Terms,
        request: Request,
        separation: Separation | None = None,
    ) -> None:
        super().__init__(problem, reference)
        self.dataset = dataset
        self.terms = terms
        self.request = request
        self.separation = separation
        self.groups = request.groups
        self.intercept = self.space.intercept
        self.reference = reference
        self._has_reference = self.family.is_shift_invariant  # if so, coefficients are contrasts with that class

    def _null_model(self) -> tuple[float, int]:
        """Return the loss and the rank of the model with no features: only any offset and any constant."""
        has_constant = self.intercept or self._has_constant()
        if has_constant and not self.targets.offset.size:
            return intercept_only_loss(self.data.class_weights.tolist()), len(self.space.outputs)
        blank = Memory(Rows(Dense(np.zeros((len(self.weight), 1))), self.targets), self.family)
        problem = Problem(blank, elastic_net(1, 0.0, fit_intercept=has_constant))
        if not self._has_reference:
            return problem.at(solve(problem, None, Settings(gap=_NULL_GAP)).coef).value, int(has_constant)
        # A class that separation has ruled out everywhere has no intercept to count.
        optimum, factor = Likelihood(problem).polish_singular(problem.at(problem.null()))
        return optimum.value, factor.rank

    def _sandwich(self, bread: np.ndarray, rank: int, coef: np.ndarray) -> np.ndarray:
        """Return the robust covariance bread @ meat @ bread (White 1982), where `bread` is the inverse information.

        The independent units are the clusters, or else the user's rows. G clusters of n rows get the small-sample
        correction G / (G - 1) * (n - 1) / (n - rank).
        """
        clusters = self.request.clusters
        has_weight = self.weight > 0
        scores = self.matrix.scores(coef, self.targets.offset)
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

    def _variance(self, factor: Factor, coef: np.ndarray) -> np.ndarray:
        """Return the covariance of the parameters of `space`, which are those of the centred columns."""
        variance = factor.inverse()
        if self.request.covariance in ("sandwich", "cluster"):  # the weights' scale cancels
            return self._sandwich(variance, factor.rank, coef)
        variance /= self.dataset.weight_scale
        return variance

    def _effects(self, estimate: Estimate, is_defined: np.ndarray) -> Callable[[], MarginalEffects]:
        """Return a function that gives the marginal effects. It must not see later changes to the user's arrays."""
        effects = Effects(
            Rows(self.matrix, self.targets),
            self.family,
            estimate,
            self.terms,
            is_defined,
            is_separated=self.separation is not None,
            classes=self.dataset.classes.tolist() if self._has_reference else None,
            verbose=self.request.verbose,
            n_threads=threads.count(),
        )
        # Numeric columns take one pass in all, which is cheaper than a large copy. Levels take a pass each.
        if self.matrix.n_bytes > _KEPT_BYTES and not self.terms.categorical:
            computed = effects.compute()
            return lambda: computed
        y, weight, offset = self.targets
        copy = self.matrix.take_columns(np.arange(len(is_defined)))
        effects.rows = Rows(copy, Targets(y, weight.copy(), offset.copy()))
        return effects.compute

    def _count(self, weight: np.ndarray) -> float:
        """Return how many observations rows of these weights are. A group counts as one."""
        if self.groups:
            weight = weight / self.groups.counts.sum(axis=1)[self.groups.rows]
        return float(f"{self.dataset.weight_scale * weight.sum():.{_N_OBS_DIGITS}g}")

    def _goodness_of_fit(self, loss: float, rank: int) -> dict[str, Any]:
        """Return the summary's fields that follow from the back end's `loss` at the optimum."""
        scale = self.dataset.weight_scale
        constants = self.groups.constants(scale * self.weight) if self.groups else ()
        null_loss, null_rank = self._null_model()
        fields = likelihood_fields(scale * loss, scale * null_loss, *constants)
        return fields | {"n_obs": self._count(self.weight), "rank": rank, "lr_df": rank - null_rank}

    def _estimate(self, coef: np.ndarray, factor: Factor) -> Estimate:
        """Return the estimate at the optimum `coef`, given the information that the covariance calls for."""
        if self._has_reference:
            coef = coef - coef[:, [self.reference]]
        variance = self._variance(factor, coef)
        return Estimate(coef, self.space.centre, self.intercept, self.space.outputs, variance, factor.null_space())

    def _fields(self, estimate: Estimate, loss: float, rank: int) -> dict[str, Any]:
        """Return what every summary holds."""
        fields = table_fields(estimate, self.terms, self.dataset.classes.tolist(), self.reference)
        fields |= self._goodness_of_fit(loss, rank)
        is_defined: Any = np.ones(len(estimate.centre), np.bool_)
        if estimate.null.size:
            # The data cannot identify a coefficient that takes part in a linear dependence among the columns.
            is_aliased = np.asarray(self.space.expand(estimate.null, snap=True).any(axis=2))
            is_defined = ~is_aliased[:-1].any(axis=1)
            in_table = estimate.in_table_order(is_aliased).reshape(fields["coef"].shape)
            fields["std_err"][in_table] = np.nan
            if self.separation:
                # A coefficient that is left undefined and need not grow may be anything, and becomes NaN.
                signs = estimate.in_table_order(self.separation.signs).reshape(in_table.shape)
                fields["coef"][in_table] = signs[in_table] * np.inf
        if self.separation:
            fields["n_decided"] = self._count(self.separation.decided)
            fields["_n_partly_decided"] = self._count(self.separation.partly_decided)
        fields["covariance_type"] = self.request.covariance
        fields["link"] = self.family.link.name
        fields["_effects"] = self._effects(estimate, is_defined)
        return fields

    def _has_constant(self) -> bool:
        """Return whether the columns span a constant, as they do when users add their own."""
        # Regress a column of ones on X. The explained sum of squares is s' (X' W X)^-1 s, with s = X' W 1.
        plain = Space(self.data.stats, Binary(), intercept=False)
        sums = plain.gradient(self.matrix.weighted_sums(self.weight[None]))
        explained = Factor(gram(self.matrix, plain, self.weight)).solve(sums) @ sums
        return bool(explained > (1 - _UNEXPLAINED_SHARE) * self.weight.sum())

    def summary(self, optimum: Point, factor: Factor) -> Summary:
        """Summarise what `polish` has returned."""
        is_expected = self.request.covariance == "expected"
        # Under the logit the two informations agree. Otherwise the expected one, which is never indefinite, tells
        # whether a column was dropped for collinearity.
        if not self.family.is_canonical and (is_expected or len(factor.dropped)):
            expected = self.information(self.data.evaluate(optimum.coef).curvature.expected())
            if is_expected:
                factor = expected
            elif expected.rank > factor.rank:
                raise ValueError("The observed information is not positive definite here; use covariance='expected'.")
        estimate = self._estimate(optimum.coef, factor)
        if self.problem.penalty.is_absent:
            return Summary(**self._fields(estimate, optimum.value, factor.rank))
        fields = self._fields(estimate, self.data.evaluate(optimum.coef).loss, factor.rank)
        fields["lr_statistic"] = np.nan
        if self.request.covariance in ("observed", "expected"):
            fields["covariance_type"] = "laplace"
        return PenalisedSummary(**fields)

    def firth_summary(self, coef: np.ndarray) -> FirthSummary:
        """Polish Firth's estimate and summarise it."""
        weight_scale = self.dataset.weight_scale
        model = OrthonormalModel(self.matrix, self.targets, weight_scale, self.intercept)
        likelihood = model.likelihood
        optimum = model.polish(model.start(coef)).points.take(0)
        point = self.problem.at(model.coef(optimum.theta))
        factor = self.information(point.curvature)
        estimate = self._estimate(point.coef, factor)
        fields = self._fields(estimate, point.value, factor.rank)
        arrays = {
            "Z": likelihood.Z,
            "y": likelihood.y.copy(),
            "weight": likelihood.weight,
            "offset": likelihood.offset.copy(),
            "theta": optimum.theta,
            "terms": estimate.in_table_order(model.coef(np.eye(len(optimum.theta))))[0],
            "defined": np.isfinite(fields["std_err"]),
        }
        fields["lr_statistic"] = 0.0
        if fields["lr_df"]:
            # The null model leaves free only the direction of constant scores, if there is one.
            constant = likelihood.weight @ likelihood.Z
            directions = np.linalg.svd(constant[None])[2]  # that one comes first
            ratio, doubt = Profiles(arrays).joint_ratio(directions[-fields["lr_df"] :], "the model")
            fields["lr_statistic"] = float(ratio)
            if doubt:
                warn_of_convergence(doubt)
        # Firth's objective is the loss less log det(information) / 2.
        half_log_det = weight_scale * point.value - (optimum.value + model.constant)
        penalized = float(fields["log_likelihood"] + half_log_det)
        return FirthSummary(**fields, penalized_log_likelihood=penalized, _arrays=arrays, _verbose=self.request.verbose)
