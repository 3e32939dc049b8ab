"""The distribution function F in P(y = 1 | x) = F(score)."""

# mypy takes the compiled links' shared methods for fields.
# mypy: disable-error-code="call-arg"

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ..kernels.families import Logit
from ..kernels.links import Cauchit, Cloglog, Probit, Stored, tails_pass, terms_pass
from ..kernels.simd import MAX_LANES
from . import threads, tuning

_SCIPY_ROWS = 32_768  # per call, so that SciPy's temporaries stay in the cache and Ctrl-C is heard
_DIFFERENCE_STEP = 3e-4  # of the interquartile range: balances rounding against the fourth-order error


class LossTerms(NamedTuple):
    """Each row's negative log-likelihood, and its first two derivatives in the score."""

    loss: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray  # if the loss is not convex, the expected one, as Fisher scoring needs


class Link(ABC):
    """A link, applied to one-dimensional arrays of scores."""

    name: str
    compiled: Any  # what the kernels take
    is_compiled: bool  # if not, the kernels can only multiply by a stored curvature
    is_convex: bool
    quantile: Callable[[float], float]
    log_density_slope: Callable[[np.ndarray], np.ndarray]

    @abstractmethod
    def terms(self, scores: np.ndarray, y: np.ndarray) -> LossTerms:
        """Return the rows' unweighted loss and its derivatives."""

    @abstractmethod
    def tails(self, scores: np.ndarray, logarithm: bool) -> np.ndarray:
        """Return 1 - F and F, or their logarithms, shaped (n_rows, 2)."""

    def density(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the density of F and its derivative."""
        positive = self.terms(scores, np.ones(len(scores), np.int32))
        density = -positive.slope * np.exp(-positive.loss)
        return density, np.where(density > 0, density * self.log_density_slope(scores), 0.0)

    def information(self, scores: np.ndarray, y: np.ndarray, observed: bool) -> np.ndarray:
        """Return the second derivative of each row's loss, or its expectation."""
        slope = self.terms(scores, y).slope
        if observed:
            return np.where(slope != 0, slope * (slope + self.log_density_slope(scores)), 0.0)
        return -slope * self.terms(scores, 1 - y).slope


@dataclass(eq=False)
class Compiled(Link):
    name: str
    compiled: Any
    is_convex: bool
    quantile: Callable[[float], float]
    log_density_slope: Callable[[np.ndarray], np.ndarray]
    is_compiled = True

    def terms(self, scores: np.ndarray, y: np.ndarray) -> LossTerms:
        out = np.empty((3, len(scores)))
        threads.run(terms_pass, threads.parts(tuning.LINK_ROW_WORK * len(scores)), self.compiled, scores, y, out)
        return LossTerms(*out)

    def tails(self, scores: np.ndarray, logarithm: bool) -> np.ndarray:
        n_parts = threads.parts(2 * tuning.LINK_ROW_WORK * len(scores))
        out = np.empty((len(scores), 2), scores.dtype)
        threads.run(tails_pass, n_parts, self.compiled, scores, logarithm, np.empty((n_parts, 2 * MAX_LANES)), out)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return as_link, (self.name,)


class Distribution(Link):
    """A continuous scipy.stats distribution, in either of SciPy's two interfaces."""

    compiled = Stored()
    is_compiled = False
    is_convex = False

    def __init__(self, distribution: Any) -> None:
        is_classic = hasattr(distribution, "logsf")
        self.name = getattr(getattr(distribution, "dist", distribution), "name", None) or type(distribution).__name__
        self.log_cdf = distribution.logcdf
        self.log_density = distribution.logpdf
        self.log_survival = distribution.logsf if is_classic else distribution.logccdf
        self.quantile = distribution.ppf if is_classic else distribution.icdf
        self.spread = float(self.quantile(0.75) - self.quantile(0.25))
        if not self.spread > 0:
            raise ValueError("its parameters are invalid")

    def log_density_slope(self, scores: np.ndarray) -> np.ndarray:
        """Differentiate by the five-point central difference."""
        step = _DIFFERENCE_STEP * self.spread
        near, far = (self.log_density(scores + h) - self.log_density(scores - h) for h in (step, 2 * step))
        return np.nan_to_num((8 * near - far) / (12 * step), posinf=0.0, neginf=0.0)

    def terms(self, scores: np.ndarray, y: np.ndarray) -> LossTerms:
        out = LossTerms(*np.empty((3, len(scores))))

        def fill(start: int) -> None:
            rows = slice(start, start + _SCIPY_ROWS)
            is_positive = y[rows] > 0
            with np.errstate(all="ignore"):
                logs = self.tails(scores[rows], True).T
                # A tail that underflows, or lies outside the support, has no density to speak of.
                hazards = np.where(np.isfinite(logs), np.exp(self.log_density(scores[rows]) - logs), 0.0)
                out.loss[rows] = -np.where(is_positive, logs[1], logs[0])
                out.slope[rows] = np.where(is_positive, -hazards[1], hazards[0])
                out.curvature[rows] = hazards[0] * hazards[1]

        threads.each(fill, range(0, len(scores), _SCIPY_ROWS))
        return out

    def tails(self, scores: np.ndarray, logarithm: bool) -> np.ndarray:
        wide = np.asarray(scores, np.float64)
        with np.errstate(all="ignore"):
            logs = np.column_stack([self.log_survival(wide), self.log_cdf(wide)])
            return (logs if logarithm else np.exp(logs)).astype(scores.dtype, copy=False)


LOGIT = Compiled("logit", Logit(), True, lambda p: math.log(p / (1 - p)), lambda s: -np.tanh(s / 2))
_NAMED = {
    link.name: link
    for link in (
        LOGIT,
        Compiled("probit", Probit(), True, NormalDist().inv_cdf, np.negative),
        Compiled("cloglog", Cloglog(), True, lambda p: math.log(-math.log1p(-p)), lambda s: -np.expm1(s)),
        Compiled("cauchit", Cauchit(), False, lambda p: math.tan(math.pi * (p - 0.5)), lambda s: -2 / (s + 1 / s)),
    )
}


def is_logit(link: Any) -> bool:
    """Return whether a `link` parameter, which may be invalid, names the logit."""
    return isinstance(link, str) and link == "logit"


def as_link(link: Any) -> Link:
    """Return the link that a `link` parameter stands for."""
    if isinstance(link, str) and link in _NAMED:
        return _NAMED[link]
    cause = ""
    if hasattr(link, "logpdf") and not any("Discrete" in kind.__name__ for kind in type(link).__mro__):
        try:
            return Distribution(link)
        except (AttributeError, TypeError, ValueError) as error:
            cause = f" ({error})"
    raise ValueError(
        f"The 'link' parameter must be one of {', '.join(map(repr, _NAMED))} or a continuous scipy.stats "
        f"distribution with all its parameters set, got {link!r}{cause}."
    )
