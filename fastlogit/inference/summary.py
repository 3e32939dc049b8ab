"""What `LogisticRegression.summary` returns."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from ..core import threads
from ..core.alerts import warn_of_convergence
from .firth_pickles import migrate
from .firth_profiles import Profiles
from .tables import Table, number, probability

_COVARIANCES = {
    "observed": "observed information",
    "expected": "expected information",
    "sandwich": "sandwich",
    "cluster": "cluster-robust",
}


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimates:
    """Numbers with standard errors: one for each name, in a row for each of `classes` if that is set."""

    coef: np.ndarray
    std_err: np.ndarray
    names: list[str]
    classes: list[Any] | None

    @property
    def z(self) -> np.ndarray:
        """The estimates over their standard errors."""
        with np.errstate(all="ignore"):
            return self.coef / self.std_err

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided p-values for each estimate being zero."""
        return 2 * ndtr(-np.abs(self.z))

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """Return the intervals of confidence ``1 - alpha``: the shape of `coef`, then lower and upper."""
        if not (isinstance(alpha, Real) and 0 < alpha < 1):
            raise ValueError(f"alpha must lie strictly between 0 and 1, got {alpha!r}.")
        return self._interval(float(-ndtri(alpha / 2)))

    def _interval(self, z: float) -> np.ndarray:
        return np.stack([self.coef - z * self.std_err, self.coef + z * self.std_err], axis=-1)

    def _columns(self, alpha: float) -> dict[str, np.ndarray]:
        lower, upper = np.moveaxis(self.conf_int(alpha), -1, 0)
        columns = {name: getattr(self, name) for name in ("coef", "std_err", "z", "p_value")}
        return {name: values.ravel() for name, values in (columns | {"lower": lower, "upper": upper}).items()}

    def to_frame(self, alpha: float = 0.05) -> Any:
        """Return the table as a pandas DataFrame, indexed by term, or by class and term."""
        import pandas as pd

        if self.classes is None:
            return pd.DataFrame(self._columns(alpha), pd.Index(self.names, name="term"))
        index = pd.MultiIndex.from_product([self.classes, self.names], names=["class", "term"])
        return pd.DataFrame(self._columns(alpha), index)

    def _table(self) -> Table:
        formats = (number, number, "{:.3f}".format, probability, number, number)
        cells = [[*map(show, values)] for show, values in zip(formats, self._columns(0.05).values(), strict=True)]
        rows = iter(zip(*cells, strict=True))
        headings = [""] if self.classes is None else [f"class {label}" for label in self.classes]
        sections = [(heading, [[name, *next(rows)] for name in self.names]) for heading in headings]
        return Table("", [], ["", "coef", "std err", "z", "p", "2.5%", "97.5%"], sections, [])

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


class MarginalEffects(_Estimates):
    """The derivative of each probability in each feature, averaged over the rows.

    It has `coef`, `std_err`, `z`, `p_value`, `conf_int` and `to_frame`, like `Summary`. There is no
    intercept, and a multinomial model has a row for every class.
    """

    def _table(self) -> Table:
        return super()._table()._replace(title="Average marginal effects")


@dataclass(kw_only=True, repr=False, eq=False)
class Summary(_Estimates):
    """Estimates, standard errors and tests of a maximum-likelihood fit. Print it for a table.

    Attributes
    ----------
    coef, std_err, z, p_value : ndarray of shape (n_terms,) or (n_classes - 1, n_terms)
        The intercept comes first. A standard error that collinearity leaves undefined is NaN.
    names : list of str
        The terms.
    classes : list or None
        The class of each row of `coef`, if there are more than two.
    reference : label
        The class that the others are compared with.
    covariance : ndarray of shape (coef.size, coef.size)
        In the order of ``coef.ravel()``.
    covariance_type : {"observed", "expected", "sandwich", "cluster"}
    link : str
    n_obs : float
        The total weight of the rows; for grouped data, of the groups.
    rank : int
        The number of independent parameters.
    log_likelihood, null_log_likelihood, deviance, null_deviance : float
        The null model keeps only the intercept and the offset.
    lr_statistic, lr_df, lr_p_value
        The likelihood-ratio test against the null model.
    aic, bic, mcfadden_r2 : float
    odds_ratios : ndarray
    marginal_effects : MarginalEffects
    """

    reference: Any
    covariance: np.ndarray
    covariance_type: str
    link: str
    has_intercept: bool
    n_obs: float
    rank: int
    log_likelihood: float
    null_log_likelihood: float
    deviance: float
    lr_statistic: float
    lr_df: int
    marginal_effects: MarginalEffects

    @property
    def odds_ratios(self) -> np.ndarray:
        """``exp(coef)``, for the logit link."""
        if self.link != "logit":
            raise AttributeError(f"Only the logit link has odds ratios; for {self.link}, see marginal_effects.")
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    @property
    def null_deviance(self) -> float:
        return self.deviance + 2 * (self.log_likelihood - self.null_log_likelihood)

    @property
    def lr_p_value(self) -> float:
        return float(chdtrc(self.lr_df, self.lr_statistic)) if self.lr_df else math.nan

    @property
    def aic(self) -> float:
        return 2 * self.rank - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.rank * math.log(self.n_obs) - 2 * self.log_likelihood

    @property
    def mcfadden_r2(self) -> float:
        return 1 - self.log_likelihood / self.null_log_likelihood

    def _table(self) -> Table:
        kind = "Binary" if self.classes is None else "Multinomial"
        facts = [
            ("Observations", f"{self.n_obs:,.10g}"),
            ("Log-likelihood", number(self.log_likelihood)),
            ("Null log-likelihood", number(self.null_log_likelihood)),
            (f"LR statistic ({self.lr_df} df)", number(self.lr_statistic)),
            ("LR p-value", probability(self.lr_p_value)),
            ("Errors", _COVARIANCES[self.covariance_type]),
            ("Deviance", number(self.deviance)),
            ("AIC", number(self.aic)),
            ("BIC", number(self.bic)),
            ("McFadden R2", number(self.mcfadden_r2)),
        ]
        notes = ["Terms with no standard error are collinear."] if np.isnan(self.std_err).any() else []
        title = f"{kind} {self.link} model, against class {self.reference}"
        return super()._table()._replace(title=title, facts=facts, notes=notes)


@dataclass(kw_only=True, repr=False, eq=False)
class FirthSummary(Summary):
    """A summary whose p-values, intervals and test come from the profile of the penalised likelihood.

    They take fits of their own, so they are computed on first use. A ConvergenceWarning then names any that are
    in doubt.

    Attributes
    ----------
    penalized_log_likelihood : float
        `log_likelihood` plus half the log-determinant of the information.
    """

    penalized_log_likelihood: float
    # Both hold only arrays and built-in types, so that a pickle names no private class.
    _arrays: dict[str, np.ndarray]  # see Profiles
    _known: dict[float | None, tuple[np.ndarray, str]] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate(state))

    def _profiled(self, z: float | None) -> np.ndarray:
        """Return the intervals at `z`, or for None the likelihood ratios. Warn each time if they are in doubt."""
        if z not in self._known:
            with threads.team(), np.errstate(all="ignore"):
                profiles = Profiles(self._arrays)
                answer = profiles.ratios(self.names) if z is None else profiles.intervals(z, self.names)
            self._known[z] = (answer.values, answer.doubt)
        values, doubt = self._known[z]
        if doubt:
            warn_of_convergence(doubt)
        return values.copy()

    @property
    def p_value(self) -> np.ndarray:
        """P-values of the penalised likelihood-ratio tests."""
        return chdtrc(1, self._profiled(None))

    def _interval(self, z: float) -> np.ndarray:
        return self._profiled(z)

    def _table(self) -> Table:
        table = super()._table()
        note = "Intervals, p-values and the LR test use the profile of Firth's penalised likelihood."
        return table._replace(notes=[*table.notes, note])
