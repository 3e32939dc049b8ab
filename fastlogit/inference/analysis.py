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
from .row_sums import gram, score_spread
from .summary import FirthSummary, MarginalEffects, Summary

MAX_PARAMETERS = 8000  # a covariance of 0.5 GB, which takes several times that to compute


class Analysis(Likelihood):
    """The model to summarise, on a dataset in memory that has all its columns."""

    def __init__(self, dataset: Dataset, intercept: bool, reference: int, names: list[str], groups: Groups | None):
        super().__init__(dataset.backend, intercept, reference)
        self.dataset = dataset
        self.names = names
        self.groups = groups
        self.intercept = intercept
        self.reference = reference

    def _null_loss(self, has_constant: bool) -> float:
        totals = self.data.class_weights
        if has_constant and not self.targets.offset.size:
            return float(-totals @ np.log(totals / totals.sum()))
        blank = Memory(Rows(Dense(np.zeros((len(self.weight), 1))), self.targets), self.family)
        problem = Likelihood(blank, has_constant).problem
        return problem.at(solve(problem, None, Settings(1e-14)).coef).value

    def _sandwich(self, bread: np.ndarray, rank: int, scores: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
        live = self.weight > 0
        slopes = self.family.row_terms(scores, self.targets).slopes[self.space.outputs]
        rows = self.groups.rows if self.groups else None
        units, correction = rows, 1.0
        if clusters is not None:
            units = clusters if rows is None else clusters[rows]
            n_rows = np.count_nonzero(live if rows is None else np.bincount(rows, live))
            n_units = np.count_nonzero(np.bincount(units, live))
            if n_units < 2 or n_rows <= rank:
                raise ValueError("Cluster-robust errors need at least 2 clusters, and more rows than parameters.")
            correction = n_units / (n_units - 1) * (n_rows - 1) / (n_rows - rank)
        spread = score_spread(self.matrix, self.space, slopes, units)
        return correction * (bread @ spread @ bread)

    def _terms(self, coef: np.ndarray) -> np.ndarray:
        """Turn (n_features + 1, n_outputs, ...) into the table's order: by class, intercept first."""
        rows = np.arange(-self.intercept, len(coef) - 1)
        return coef.swapaxes(0, 1)[np.ix_(self.space.outputs, rows)].reshape(self.space.size, *coef.shape[2:])

    def _fields(self, point: Point, factor: Factor, kind: str, clusters: np.ndarray | None) -> dict[str, Any]:
        """Return what every summary holds, given the optimum and the information that `kind` calls for."""
        space, scale, labels = self.space, self.dataset.weight_scale, self.dataset.classes.tolist()
        coef = point.coef - point.coef[:, [self.reference]] if len(labels) > 2 else point.coef
        scores, root, shares = self.scores(coef), factor.root(), self.weight / self.weight.sum()
        variance = root @ root.T
        variance = (
            self._sandwich(variance, factor.rank, scores, clusters)
            if kind in ("sandwich", "cluster")
            else variance / scale
        )
        if len(labels) > 2:
            effects, jacobian = softmax_effects(self.matrix, space, coef, self.family.probabilities(scores), shares)
        else:
            effects, jacobian = binary_effects(self.matrix, space, self.family.link, coef, scores[0], shares)
        effect_errors = np.sqrt(np.einsum("ij,ij->i", jacobian @ variance, jacobian)).reshape(effects.shape)
        covariance = self._terms(space.expand(self._terms(space.expand(variance)).T))
        covariance = (covariance + covariance.T) / 2
        redundant = np.asarray(space.expand(factor.null_space(), snap=True).any(axis=2))
        undefined = self._terms(redundant)
        covariance[undefined] = covariance[:, undefined] = effect_errors[:, redundant[:-1].any(axis=1)] = np.nan
        orderings, saturated = self.groups.constants(scale * self.weight) if self.groups else (0.0, 0.0)
        per_row = 1 / self.groups.counts.sum(axis=1)[self.groups.rows] if self.groups else 1.0
        shape, classes = ((len(labels) - 1, -1), labels) if len(labels) > 2 else ((-1,), None)
        effects, effect_errors = (effects, effect_errors) if classes else (effects[0], effect_errors[0])
        has_constant = self.intercept or self._has_constant()
        null_loss = self._null_loss(has_constant)
        return {
            "coef": self._terms(coef).reshape(shape),
            "std_err": np.sqrt(covariance.diagonal()).reshape(shape),
            "names": ["intercept"] * self.intercept + self.names,
            "classes": classes and [labels[k] for k in space.outputs],
            "reference": labels[self.reference],
            "covariance": covariance,
            "covariance_type": kind,
            "link": self.family.link.name,
            "has_intercept": self.intercept,
            "n_obs": round(float(scale * (self.weight * per_row).sum()), 8),
            "rank": factor.rank,
            "log_likelihood": orderings - scale * point.value,
            "null_log_likelihood": orderings - scale * null_loss,
            "deviance": max(2 * (saturated + scale * point.value), 0.0),
            "lr_statistic": max(2 * scale * (null_loss - point.value), 0.0),
            "lr_df": factor.rank - has_constant * len(space.outputs),
            "marginal_effects": MarginalEffects(coef=effects, std_err=effect_errors, names=self.names, classes=classes),
        }

    def _has_constant(self) -> bool:
        """Return whether the columns span a constant, as they do when users add their own."""
        plain = Space(self.data.stats, Binary(), intercept=False)
        sums = plain.gradient(self.matrix.weighted_sums(self.weight[None]))
        explained = Factor(gram(self.matrix, plain, self.weight)).solve(sums) @ sums
        return bool(explained > (1 - 1e-9) * self.weight.sum())

    def summary(self, point: Point, kind: str, clusters: np.ndarray | None) -> Summary:
        """Polish a maximum-likelihood fit and summarise it."""
        point, factor = self.polish(point)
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
            "terms": self._terms(model.coef(np.eye(len(estimate.theta)))),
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
        half_log_det = weight_scale * point.value - (estimate.value + model.constant)
        penalized = float(fields["log_likelihood"] + half_log_det)
        return FirthSummary(**fields, penalized_log_likelihood=penalized, _arrays=arrays)
