"""What `LogisticRegression.summary` returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from ..core import threads
from ..core.alerts import warn_of_convergence
from .estimate import Estimate
from .firth_pickles import migrate
from .firth_profiles import Profiles
from .joint_tests import JointTests, contrasts, wald_test
from .tables import Table, Tabular, number, probability

_COVARIANCES = {
    "observed": "observed information",
    "expected": "expected information",
    "sandwich": "sandwich",
    "cluster": "cluster-robust",
    "laplace": "Laplace approximation",
}


def normal_reach(alpha: float) -> float:
    """Return how many standard errors an interval of confidence 1 - alpha reaches to each side."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie strictly between 0 and 1, got {alpha!r}.")
    return float(-ndtri(alpha / 2))


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimates(Tabular):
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
        """Return the intervals of confidence ``1 - alpha``, shaped like `coef` with a last axis for the two bounds."""
        return self._interval(normal_reach(alpha))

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
        # An infinite term has nothing else to show.
        rows = iter(row if "inf" not in row[0] else (row[0], *[""] * 5) for row in zip(*cells, strict=True))
        headings = [""] if self.classes is None else [f"class {label}" for label in self.classes]
        sections = [(heading, [[name, *next(rows)] for name in self.names]) for heading in headings]
        return Table("", [], ["", "coef", "std err", "z", "p", "2.5%", "97.5%"], sections, [])


class MarginalEffects(_Estimates):
    """The derivative of each probability in each numeric column, averaged over the rows.

    For a level of a categorical column, it is the mean change from the reference level to that one.
    It has `coef`, `std_err`, `z`, `p_value`, `conf_int` and `to_frame`, like `Summary`. There is no
    intercept, and a multinomial model has a row for every class.
    """

    def _table(self) -> Table:
        return super()._table()._replace(title="Average marginal effects")


@dataclass(kw_only=True, repr=False, eq=False)
class Summary(_Estimates):
    """Estimates, standard errors and tests, as `LogisticRegression.summary` returns them. Print it for a table.

    Attributes
    ----------
    coef, std_err, z, p_value : ndarray of shape (n_terms,) or (n_classes - 1, n_terms)
        The intercept comes first. A term that separates the classes is infinite. Its standard error is NaN, and so
        is one that collinearity leaves undefined.
    names : list of str
        The terms.
    reference_levels : dict
        The term of each categorical column that is held at zero, and is left out of `names`.
    classes : list or None
        The class of each row of `coef`, if there are more than two.
    reference : label
        The class that the others are compared with.
    covariance : ndarray of shape (coef.size, coef.size)
        In the order of ``coef.ravel()``.
    covariance_type : {"observed", "expected", "sandwich", "cluster", "laplace"}
    link : str
    n_obs : float
        The total weight of the rows; for grouped data, of the groups. Rows that separation decides are left out.
    n_decided : float
        The total weight of those.
    rank : int
        The number of independent parameters.
    log_likelihood, null_log_likelihood, deviance, null_deviance : float
        The null model keeps only the intercept and the offset.
    lr_statistic, lr_df, lr_p_value
        The likelihood-ratio test against the null model.
    aic, bic, mcfadden_r2 : float
        Under an L2 penalty, `aic`, `bic` and the likelihood-ratio test are NaN.
    penalized_log_likelihood : float
        Only after ``firth=True``: `log_likelihood` plus half the log-determinant of the information.
    odds_ratios : ndarray
        ``exp(coef)``. Only the logit link has them.
    joint_tests : JointTests
        A test of each categorical column.
    marginal_effects : MarginalEffects
        The mean effect of each term on the probabilities.
    """

    reference: Any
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
    # A summary pickled without these fields has their defaults, and holds its `covariance` and `marginal_effects`.
    n_decided: float = 0.0
    _n_partly_decided: float = 0.0  # the weight of a softmax's other rows in which separation rules out a class
    # These hold only arrays and built-in types, so that a pickle names no private class.
    _levels: tuple[tuple[str, np.ndarray, str | None], ...] = ()  # the fields of each `terms.Levels`
    _estimate: dict[str, Any] | None = None  # the fields of an `Estimate`
    _origin: dict[str, Any] | None = None  # see estimators/summaries.py
    _effects: Callable[[], MarginalEffects] | None = None  # it holds the rows, and is dropped once it is called
    _JOINT_TEST: ClassVar[str] = "Wald"

    def __getstate__(self) -> dict[str, Any]:
        """Compute the marginal effects, so that a pickle needs none of the rows for them."""
        return {"marginal_effects": self.marginal_effects} | vars(self)

    @cached_property
    def marginal_effects(self) -> MarginalEffects:
        assert self._effects is not None
        effects = self._effects()
        self._effects = None
        return effects

    @cached_property
    def covariance(self) -> np.ndarray:
        assert self._estimate is not None
        covariance = Estimate(**self._estimate).covariance()
        is_undefined = np.isnan(self.std_err.ravel())
        covariance[is_undefined] = np.nan
        covariance[:, is_undefined] = np.nan
        return covariance

    @property
    def reference_levels(self) -> dict[str, str]:
        return {name: reference for name, _, reference in self._levels if reference is not None}

    @cached_property
    def joint_tests(self) -> JointTests:
        is_defined = ~np.isnan(self.std_err.ravel())
        firsts = np.arange(self.has_intercept, self.coef.size, len(self.names))  # of each class's columns
        statistic = np.full(len(self._levels), np.nan)
        df = np.zeros(len(self._levels), np.int64)
        for at, (_, columns, reference) in enumerate(self._levels):
            places = [own[is_defined[own]] for own in firsts[:, None] + columns]
            has_reference = reference is not None
            if any(len(own) + has_reference >= 2 for own in places):  # a test compares two levels at least
                statistic[at], df[at] = self._joint_test(places, has_reference)
        return JointTests(
            names=[name for name, _, _ in self._levels], statistic=statistic, df=df, test=self._JOINT_TEST
        )

    def _joint_test(self, places: list[np.ndarray], has_reference: bool) -> tuple[float, int]:
        """Return the statistic and the degrees of freedom of the test that the `contrasts` of some terms are zero."""
        covariance = contrasts(contrasts(self.covariance, places, has_reference).T, places, has_reference)
        return wald_test(contrasts(self.coef.ravel(), places, has_reference), covariance)

    def to_frame(self, alpha: float = 0.05) -> Any:
        """Return the table as a pandas DataFrame, indexed by term, or by class and term.

        Under the logit link it also has the odds ratios and their intervals.
        """
        frame = super().to_frame(alpha)
        if self.link == "logit":
            with np.errstate(over="ignore"):
                frame[["odds_ratio", "odds_lower", "odds_upper"]] = np.exp(frame[["coef", "lower", "upper"]].to_numpy())
        return frame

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

    def _facts(self) -> list[tuple[str, str]]:
        return [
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

    def _notes(self) -> list[str]:
        notes = []
        if self.reference_levels:
            notes.append(f"Reference levels, held at zero: {', '.join(self.reference_levels.values())}.")
        is_infinite = np.isinf(self.coef)
        if self.n_decided or self._n_partly_decided:
            effects = [f"decide {_observations(self.n_decided)}"] if self.n_decided else []
            if self._n_partly_decided:
                effects.append(f"rule out some classes in {_observations(self._n_partly_decided)}")
            notes.append(
                f"Infinite terms separate the classes: they {' and '.join(effects)}. "
                "All other figures are those of the fit to what is left."
            )
        if (np.isnan(self.std_err) & ~is_infinite).any():
            notes.append(
                "Other terms with no standard error are collinear in what is left, or have no rows there."
                if is_infinite.any()
                else "Terms with no standard error are collinear."
            )
        return notes

    def _table(self) -> Table:
        kind = "Binary" if self.classes is None else "Multinomial"
        title = f"{kind} {self.link} model, against class {self.reference}"
        return super()._table()._replace(title=title, facts=self._facts(), notes=self._notes())

    def _tables(self) -> list[Table]:
        return [self._table(), self.joint_tests._table()] if self._levels else [self._table()]


def _observations(count: float) -> str:
    return f"{count:,.10g} observation{'s' * (count != 1)}"


class PenalisedSummary(Summary):
    """The summary of a fit with an L2 penalty, read as a normal prior on the coefficients.

    The Laplace approximation takes the posterior to be normal, with the inverse of the penalised Hessian as its
    covariance. `aic`, `bic` and the likelihood-ratio test hold only for maximum likelihood, and are NaN.
    """

    @property
    def aic(self) -> float:
        return math.nan

    bic = aic

    def _facts(self) -> list[tuple[str, str]]:
        return [(name, value) for name, value in super()._facts() if value != "nan"]

    def _notes(self) -> list[str]:
        meaning = (
            "The errors are posterior standard deviations by the Laplace approximation, with the penalty as the prior."
            if self.covariance_type == "laplace"
            else "The errors measure how the penalised estimate varies, and not its bias."
        )
        return [*super()._notes(), f"An L2 penalty shrinks these estimates toward zero. {meaning}"]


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
    _arrays: dict[str, np.ndarray]  # see Profiles
    _known: dict[float | None, tuple[np.ndarray, str]] = field(default_factory=dict)
    _verbose: bool = False
    _JOINT_TEST: ClassVar[str] = "Penalised likelihood-ratio"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate(state))

    def _profiled(self, z: float | None) -> np.ndarray:
        """Return the intervals at `z`, or for None the likelihood ratios. Warn each time if they are in doubt."""
        if z not in self._known:
            with threads.team(), np.errstate(all="ignore"):
                profiles = Profiles(self._arrays, self._verbose)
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

    def _joint_test(self, places: list[np.ndarray], has_reference: bool) -> tuple[float, int]:
        rows = contrasts(self._arrays["terms"], places, has_reference)
        with threads.team(), np.errstate(all="ignore"):
            ratio, doubt = Profiles(self._arrays).joint_ratio(rows, "a categorical column")
        if doubt:
            warn_of_convergence(doubt)
        return float(ratio), len(rows)

    def _notes(self) -> list[str]:
        note = "Intervals, p-values and the LR test use the profile of Firth's penalised likelihood."
        return [*super()._notes(), note]
