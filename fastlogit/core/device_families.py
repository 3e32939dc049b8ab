"""The logit and the softmax in the Array API: what kernels/families.py is to the kernels.

Scores are shaped (..., n_outputs, n_rows). The curvature is stored as core/families.py says.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .devices import Array, Place


class Terms(NamedTuple):
    loss: Array  # weighted, and summed over the last two axes
    slopes: Array  # weighted
    curvature: Array


class DeviceFamily(ABC):
    """`y` and `weight` have one entry for each row."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.xp = place.xp

    @abstractmethod
    def terms(self, scores: Array, y: Array, weight: Array) -> Terms:
        """Return the loss and its derivatives, exact in both tails. A score that is not finite makes the loss NaN."""

    @abstractmethod
    def apply_curvature(self, curvature: Array, weight: Array, changes: Array) -> Array:
        """Multiply each row's changes of score by its weighted Hessian."""

    @abstractmethod
    def diagonal(self, curvature: Array, weight: Array) -> Array:
        """Return each row's weighted second derivative in each of its scores."""

    def _total(self, losses: Array, scores: Array) -> Array:
        return self.xp.sum(losses, axis=(-2, -1)) + self.xp.sum(0.0 * scores, axis=(-2, -1))


class Logit(DeviceFamily):
    def terms(self, scores: Array, y: Array, weight: Array) -> Terms:
        xp = self.xp
        is_positive = y > 0
        margins = xp.where(is_positive, scores, -scores)
        is_right = margins > 0
        small = xp.exp(-xp.abs(margins))
        large = 1.0 / (1.0 + small)
        losses = xp.log1p(small) - xp.where(is_right, 0.0, margins)
        errors = weight * xp.where(is_right, small * large, large)
        slopes = xp.where(is_positive, -errors, errors)
        return Terms(self._total(weight * losses, scores), slopes, weight * small * large * large)

    def apply_curvature(self, curvature: Array, weight: Array, changes: Array) -> Array:
        return curvature * changes

    def diagonal(self, curvature: Array, weight: Array) -> Array:
        return curvature


class Softmax(DeviceFamily):
    def __init__(self, place: Place, n_classes: int) -> None:
        super().__init__(place)
        self._classes = place.put(np.arange(n_classes, dtype=np.int32)[:, None])

    def _over_classes(self, values: Array) -> Array:
        return self.xp.sum(values, axis=-2, keepdims=True)

    def terms(self, scores: Array, y: Array, weight: Array) -> Terms:
        xp = self.xp
        is_own = y == self._classes
        shifted = scores - xp.max(scores, axis=-2, keepdims=True)
        powers = xp.exp(shifted)
        own_score = self._over_classes(xp.where(is_own, shifted, 0.0))
        own_power = xp.exp(own_score)
        # Summing the other classes apart keeps the loss and slope of a confident row exact.
        others = self._over_classes(xp.where(is_own, 0.0, powers))
        losses = xp.log1p(others + (own_power - 1.0)) - own_score
        inverse = 1.0 / (others + own_power)
        slopes = xp.where(is_own, -others, powers) * (weight * inverse)
        return Terms(self._total(weight * losses, scores), slopes, powers * inverse)

    def apply_curvature(self, curvature: Array, weight: Array, changes: Array) -> Array:
        return weight * curvature * (changes - self._over_classes(curvature * changes))

    def diagonal(self, curvature: Array, weight: Array) -> Array:
        # Near 1, a probability's complement is lost in rounding, but not the sum of the others.
        is_top = curvature > 0.5
        others = self._over_classes(self.xp.where(is_top, 0.0, curvature))
        return weight * curvature * self.xp.where(is_top, others, 1.0 - curvature)
