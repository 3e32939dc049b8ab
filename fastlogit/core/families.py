"""What the model is: its outputs, its loss, its null start, its symmetry, its Hessian's structure, its predictions.

Scores, slopes and stored curvature all have shape (n_outputs, n_rows). A *margin* is a row's score for its own class
less its score for one rival class. A method that takes `xp` also works on the arrays of that Array API namespace.
"""

# mypy takes the compiled families' shared methods for fields.
# mypy: disable-error-code="call-arg"

from abc import ABC, abstractmethod
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..kernels import families as kernels
from ..kernels import hessians
from ..kernels.families import Targets
from ..kernels.floats import TINY
from ..kernels.predict import LABELS, LOG_PROBABILITIES
from .costs import HessianShape
from .links import LOGIT, Link
from .matrix import NO_OFFSET, NO_VALUES, padded

_LEAST_SHARE = 1e-12  # of the weight: what the null model gives a class that has none
_LARGEST_BARRIER = 0.05  # well below the logit's largest curvature
_IMPOSSIBLE = -1e300  # an offset that makes a probability exactly zero


class RowTerms(NamedTuple):
    loss: float  # weighted and summed
    slopes: np.ndarray  # weighted
    curvature: np.ndarray  # as the family stores it


class Family(ABC):
    """A model of a row's target, given its scores."""

    link: Link
    n_classes: int
    n_outputs: int
    compiled: Any  # what the kernels take
    is_shift_invariant: bool  # whether adding one number to all of a row's scores leaves its loss alone

    @property
    def is_canonical(self) -> bool:
        """Whether scores are log-odds. Then the dual is known, and observed and expected information agree."""
        return self.link is LOGIT

    @abstractmethod
    def null_intercepts(self, class_weights: np.ndarray) -> np.ndarray:
        """Return the scores that predict the classes' shares of the weight."""

    @abstractmethod
    def hessian_shape(self, coupled: bool = True) -> HessianShape:
        """Return the structure of the Hessian or, unless `coupled`, of its diagonal block for each output."""

    @abstractmethod
    def diagonal(self, curvature: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return each row's weighted second derivative in each of its scores, from its stored curvature."""

    @abstractmethod
    def blend(self, curvature: np.ndarray, other: np.ndarray, share: float, xp: Any = np) -> np.ndarray:
        """Return the stored curvature that lies `share` of the way to `other`."""

    @abstractmethod
    def damp(
        self, curvature: np.ndarray, scores: np.ndarray, weight: np.ndarray, barrier: float, xp: Any = np
    ) -> np.ndarray:
        """Return the stored curvature with that of a barrier added to each margin; see `_barrier_curvature`."""

    @abstractmethod
    def without_margins(self, targets: Targets, mask: np.ndarray) -> Targets:
        """Return targets under which the margins in `mask`, shaped like scores, add nothing to the loss."""

    @abstractmethod
    def class_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return a score for each class, along the first axis. The differences are the margins."""

    @abstractmethod
    def output_scores(self, class_scores: np.ndarray) -> np.ndarray:
        """Return scores with the same margins as a score for each class."""

    def row_terms(self, scores: np.ndarray, targets: Targets) -> RowTerms:
        """Return the loss and its derivatives at `scores`, which include any offset."""
        n_rows = scores.shape[1]
        slopes = np.zeros((self.n_outputs, padded(n_rows)))
        slopes[:, :n_rows] = scores
        curvature = np.empty(scores.shape)
        loss = kernels.block_terms(self.compiled, targets._replace(offset=NO_OFFSET), slopes, curvature)
        return RowTerms(loss, slopes[:, :n_rows], curvature)

    def assemble(self, grams: np.ndarray) -> np.ndarray:
        """Return the Hessian, ordered output by output, from the upper Gram matrices of its coupled shape."""
        size = grams.shape[1]
        hessian = np.zeros((self.n_outputs, size, self.n_outputs, size))
        hessians.assemble(grams, self.hessian_shape().pairs, hessian)
        return hessian.reshape(self.n_outputs * size, -1)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return each class's probability under the logit link, shaped (n_classes, n_rows)."""
        class_scores = self.class_scores(scores)
        powers = np.exp(class_scores - class_scores.max(axis=0))
        return powers / powers.sum(axis=0)


def _barrier_curvature(margins: np.ndarray, weight: np.ndarray, barrier: float, xp: Any) -> np.ndarray:
    """Return the curvature of -barrier * log(distance), for each unit of a row's weight.

    That is barrier / distance^2. The loss's own curvature, about exp(-|margin|), equals the barrier's weight at
    |margin| = -log(barrier). The distance is 1 plus how far beyond that the margin lies.
    """
    unit_barrier = xp.clip(barrier / xp.clip(weight, TINY, None), None, _LARGEST_BARRIER)
    distance = xp.clip(xp.abs(margins) + xp.log(unit_barrier), 0.0, None) + 1.0
    return unit_barrier / distance**2


@cache
def _diagonal_shape(n_outputs: int) -> HessianShape:
    return HessianShape(np.repeat(np.arange(n_outputs), 2).reshape(-1, 2), n_outputs)


@cache
def _pairwise_shape(n_outputs: int) -> HessianShape:
    return HessianShape(np.column_stack(np.triu_indices(n_outputs, 1)), 1)


class Binary(Family):
    """Two classes and one score: P(y = 1) = F(score). It stores each row's weighted second derivative."""

    n_classes = 2
    n_outputs = 1
    is_shift_invariant = False

    def __init__(self, link: Link = LOGIT) -> None:
        self.link = link
        self.compiled = link.compiled

    def null_intercepts(self, class_weights: np.ndarray) -> np.ndarray:
        share = class_weights[1] / class_weights.sum()
        return np.array([self.link.quantile(min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE))])

    def hessian_shape(self, coupled: bool = True) -> HessianShape:
        return _diagonal_shape(1)

    def diagonal(self, curvature: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return curvature

    def blend(self, curvature: np.ndarray, other: np.ndarray, share: float, xp: Any = np) -> np.ndarray:
        return curvature + share * (other - curvature)

    def damp(
        self, curvature: np.ndarray, scores: np.ndarray, weight: np.ndarray, barrier: float, xp: Any = np
    ) -> np.ndarray:
        return curvature + weight * _barrier_curvature(scores, weight, barrier, xp)

    def without_margins(self, targets: Targets, mask: np.ndarray) -> Targets:
        return targets._replace(weight=np.where(mask[0], 0.0, targets.weight if len(targets.weight) else 1.0))

    def class_scores(self, scores: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros_like(scores), scores])

    def output_scores(self, class_scores: np.ndarray) -> np.ndarray:
        return class_scores[1:] - class_scores[:1]

    def row_terms(self, scores: np.ndarray, targets: Targets) -> RowTerms:
        if self.link.is_compiled:
            return super().row_terms(scores, targets)
        terms = np.array(self.link.terms(scores[0], targets.y))
        if len(targets.weight):
            terms = np.where(targets.weight > 0, terms * targets.weight, 0.0)
        loss = terms[0].sum() if np.isfinite(scores).all() else np.nan
        return RowTerms(float(loss), terms[1:2], terms[2:])

    def respond(self, scores: np.ndarray, mode: int) -> np.ndarray:
        """Turn scores, shaped (n_rows, 1), into class numbers or (log) probabilities."""
        if mode == LABELS:
            return scores > np.float64(self.link.quantile(0.5))
        out = self.link.tails(scores[:, 0], mode == LOG_PROBABILITIES)
        return np.maximum(out, np.finfo(out.dtype).min, out=out) if mode == LOG_PROBABILITIES else out


class Multinomial(Family):
    """One score for each class, and their softmax. It stores each row's unweighted probabilities."""

    link = LOGIT
    compiled = kernels.Softmax()
    is_shift_invariant = True

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_outputs = n_classes

    def null_intercepts(self, class_weights: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(class_weights, _LEAST_SHARE * class_weights.sum()))
        return logs - logs.mean()

    def hessian_shape(self, coupled: bool = True) -> HessianShape:
        return _pairwise_shape(self.n_outputs) if coupled else _diagonal_shape(self.n_outputs)

    def diagonal(self, curvature: np.ndarray, weight: np.ndarray) -> np.ndarray:
        # Near 1, a probability's complement is lost in rounding, but not the sum of the others.
        is_top = curvature > 0.5
        variances = 1.0 - curvature
        np.copyto(variances, curvature.sum(axis=0, where=~is_top), where=is_top)
        variances *= curvature
        if len(weight):
            variances *= weight
        return variances

    def blend(self, curvature: np.ndarray, other: np.ndarray, share: float, xp: Any = np) -> np.ndarray:
        blended = other - curvature
        blended *= share
        blended += curvature
        blended /= xp.sum(blended, axis=0)  # rounding in the probabilities would give the flat direction curvature
        return blended

    def damp(
        self, curvature: np.ndarray, scores: np.ndarray, weight: np.ndarray, barrier: float, xp: Any = np
    ) -> np.ndarray:
        # A class's probability is its curvature against the top class.
        damped = curvature + _barrier_curvature(scores - xp.max(scores, axis=0), weight, barrier, xp)
        return damped / xp.sum(damped, axis=0)

    def without_margins(self, targets: Targets, mask: np.ndarray) -> Targets:
        is_rival = np.arange(self.n_classes)[:, None] != targets.y
        offset = np.where(mask & is_rival, _IMPOSSIBLE, targets.offset if targets.offset.size else 0.0)
        return targets._replace(offset=offset)

    def class_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def output_scores(self, class_scores: np.ndarray) -> np.ndarray:
        return class_scores


def family_for(n_classes: int, link: Link = LOGIT) -> Family:
    """Return the model of `n_classes` exclusive classes."""
    if n_classes <= 2:
        return Binary(link)
    if link is not LOGIT:
        raise ValueError(
            f"Only binary classification is supported with link={link.name!r}, but there are {n_classes} "
            "classes. Use link='logit', or wrap the estimator in a OneVsRestClassifier."
        )
    return Multinomial(n_classes)


def take_targets(targets: Targets, rows: np.ndarray | slice) -> Targets:
    """Return the targets of some rows."""
    weight = targets.weight[rows] if len(targets.weight) else NO_VALUES
    offset = np.ascontiguousarray(targets.offset[:, rows]) if targets.offset.size else NO_OFFSET
    return Targets(targets.y[rows], weight, offset)


def row_weights(targets: Targets) -> np.ndarray:
    """Return every row's weight, even if all are 1."""
    return targets.weight if len(targets.weight) else np.ones(len(targets.y))
