"""The distribution function F in P(y = 1 | x) = F(score), and the back end that fits it."""

# mypy takes the links' shared methods for fields.
# mypy: disable-error-code="call-arg"

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from ..backends.distribution import Interpreted
from ..backends.memory import Memory
from ..kernels.families import Logit, Softmax, Targets
from ..kernels.links import Cauchit, Cloglog, Probit, tails_pass, terms_pass
from ..kernels.predict import LABELS, LOG_PROBABILITIES
from ..kernels.simd import MAX_LANES
from . import threads
from .column_stats import Sketch
from .matrix import Matrix

_ROW_WORK = 20  # of one compiled link, in the units of Matrix.work
_SCIPY_ROWS = 32_768  # per call, so that SciPy's temporaries stay in the cache and Ctrl-C is heard


class Curve(ABC):
    """A link, applied to one-dimensional arrays of scores."""

    name: str
    is_convex: bool  # if not, the curvature in `terms` is the expected one, as Fisher scoring needs
    quantile: Callable[[float], float]
    log_density_slope: Callable[[np.ndarray], np.ndarray]

    @abstractmethod
    def terms(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the loss, its slope and its curvature, shaped (3, n_rows)."""

    @abstractmethod
    def tails(self, scores: np.ndarray, logarithm: bool) -> np.ndarray:
        """Return 1 - F and F, or their logarithms, shaped (n_rows, 2)."""

    def density(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the density of F and its derivative."""
        loss, slope, _ = self.terms(scores, np.ones(len(scores), np.int32))
        density = -slope * np.exp(-loss)
        return density, np.where(density > 0, density * self.log_density_slope(scores), 0.0)

    def information(self, scores: np.ndarray, y: np.ndarray, observed: bool) -> np.ndarray:
        """Return the second derivative of each row's loss, or its expectation."""
        slope = self.terms(scores, y)[1]
        if observed:
            return np.where(slope != 0, slope * (slope + self.log_density_slope(scores)), 0.0)
        return -slope * self.terms(scores, 1 - y)[1]

    @abstractmethod
    def backend(self, matrix: Matrix, targets: Targets, sketch: Sketch | None) -> Memory:
        """Return the back end of a binary model with this link."""


@dataclass
class Compiled(Curve):
    name: str
    family: Any
    is_convex: bool
    quantile: Callable[[float], float]
    log_density_slope: Callable[[np.ndarray], np.ndarray]

    def terms(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        out = np.empty((3, len(scores)))
        threads.run(terms_pass, threads.parts(_ROW_WORK * len(scores)), self.family, scores, y, out)
        return out

    def tails(self, scores: np.ndarray, logarithm: bool) -> np.ndarray:
        n_parts, out = threads.parts(2 * _ROW_WORK * len(scores)), np.empty((len(scores), 2), scores.dtype)
        threads.run(tails_pass, n_parts, self.family, scores, logarithm, np.empty((n_parts, 2 * MAX_LANES)), out)
        return out

    def backend(self, matrix: Matrix, targets: Targets, sketch: Sketch | None) -> Memory:
        return Memory(matrix, self.family, targets, 1, sketch)


class Distribution(Curve):
    """A continuous scipy.stats distribution, in either of SciPy's two interfaces."""

    is_convex = False

    def __init__(self, link: Any) -> None:
        classic = hasattr(link, "logsf")
        self.name = getattr(getattr(link, "dist", link), "name", None) or type(link).__name__
        self.log_cdf, self.log_density = link.logcdf, link.logpdf
        self.log_survival, self.quantile = (link.logsf, link.ppf) if classic else (link.logccdf, link.icdf)
        self.spread = float(self.quantile(0.75) - self.quantile(0.25))
        if not self.spread > 0:
            raise ValueError("its parameters are invalid")

    def log_density_slope(self, scores: np.ndarray) -> np.ndarray:
        step = 3e-4 * self.spread  # balances rounding against the fourth-order error
        near, far = (self.log_density(scores + h) - self.log_density(scores - h) for h in (step, 2 * step))
        return np.nan_to_num((8 * near - far) / (12 * step), posinf=0.0, neginf=0.0)

    def terms(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        out = np.empty((3, len(scores)))

        def fill(start: int) -> None:
            rows = slice(start, start + _SCIPY_ROWS)
            with np.errstate(all="ignore"):
                logs, positive = self.tails(scores[rows], True).T, y[rows] > 0
                # A tail that underflows, or lies outside the support, has no density to speak of.
                hazards = np.where(np.isfinite(logs), np.exp(self.log_density(scores[rows]) - logs), 0.0)
                out[0, rows] = -np.where(positive, logs[1], logs[0])
                out[1, rows] = np.where(positive, -hazards[1], hazards[0])
                out[2, rows] = hazards[0] * hazards[1]

        threads.each(fill, range(0, len(scores), _SCIPY_ROWS))
        return out

    def tails(self, scores: np.ndarray, logarithm: bool) -> np.ndarray:
        wide = np.asarray(scores, np.float64)
        with np.errstate(all="ignore"):
            logs = np.column_stack([self.log_survival(wide), self.log_cdf(wide)])
            return (logs if logarithm else np.exp(logs)).astype(scores.dtype, copy=False)

    def backend(self, matrix: Matrix, targets: Targets, sketch: Sketch | None) -> Memory:
        return Interpreted(matrix, self.terms, targets, sketch)


_NAMED = {
    link.name: link
    for link in (
        Compiled("logit", Logit(), True, lambda p: math.log(p / (1 - p)), lambda s: -np.tanh(s / 2)),
        Compiled("probit", Probit(), True, NormalDist().inv_cdf, np.negative),
        Compiled("cloglog", Cloglog(), True, lambda p: math.log(-math.log1p(-p)), lambda s: -np.expm1(s)),
        Compiled("cauchit", Cauchit(), False, lambda p: math.tan(math.pi * (p - 0.5)), lambda s: -2 / (s + 1 / s)),
    )
}


def is_logit(link: Any) -> bool:
    return isinstance(link, str) and link == "logit"


def curve(link: Any) -> Curve:
    """Return the curve that a `link` parameter stands for."""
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


def _require_binary(link: Curve, n_classes: int) -> None:
    if n_classes > 2:
        raise ValueError(
            f"Only binary classification is supported with link={link.name!r}, but there are {n_classes} "
            "classes. Use link='logit', or wrap the estimator in a OneVsRestClassifier."
        )


def make_backend(link: Any, matrix: Matrix, targets: Targets, n_classes: int, sketch: Sketch | None = None) -> Memory:
    """Return the back end of the model with this link."""
    if is_logit(link) and n_classes > 2:
        return Memory(matrix, Softmax(), targets, n_classes, sketch)
    _require_binary(chosen := curve(link), n_classes)
    return chosen.backend(matrix, targets, sketch)


def respond(link: Any, scores: np.ndarray, mode: int) -> np.ndarray:
    """Turn a binary model's scores, shaped (n_rows, 1), into class numbers or (log) probabilities."""
    _require_binary(chosen := curve(link), scores.shape[1])
    if mode == LABELS:
        return scores > np.float64(chosen.quantile(0.5))
    out = chosen.tails(scores[:, 0], mode == LOG_PROBABILITIES)
    return np.maximum(out, np.finfo(out.dtype).min, out=out) if mode == LOG_PROBABILITIES else out
