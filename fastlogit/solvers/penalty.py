"""The penalty and the constraints on the coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..kernels import proximal

_NO_BOUNDS = (np.empty((0, 0)), np.empty((0, 0)))


class Face(NamedTuple):
    """The box around a point in which the penalty is smooth, shaped like the coefficients.

    A coefficient that a kink or a bound holds in place has `floor == ceiling` and no slope.
    """

    slope: np.ndarray  # the subgradient of least norm
    floor: np.ndarray
    ceiling: np.ndarray


def _is_uniform(strengths: np.ndarray) -> bool:
    """Return whether all the features have the same strength. The intercept's, which is last, may differ."""
    return not np.count_nonzero(strengths[:-1] != strengths[0])


@dataclass(frozen=True)
class Penalty:
    """sum(l1 * |coef| + l2 * coef**2 / 2), within bounds.

    `l1` and `l2` have shape (n_features + 1, 1), and the bounds have the shape of the coefficients.
    """

    l1: np.ndarray
    l2: np.ndarray
    fit_intercept: bool = True
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    pinned: int | None = None  # an output whose coefficients stay zero

    @cached_property
    def has_l1(self) -> bool:
        return bool(np.count_nonzero(self.l1))

    @cached_property
    def is_smooth(self) -> bool:
        return self.bounds is None and not self.has_l1

    @cached_property
    def is_absent(self) -> bool:
        """Whether the fit is plain maximum likelihood."""
        return self.is_smooth and not np.count_nonzero(self.l2)

    @cached_property
    def has_free_intercept(self) -> bool:
        """Whether the intercept absorbs any shift of the columns."""
        return self.fit_intercept and not self.l2[-1, 0] and not self.l1[-1, 0]

    @cached_property
    def convexity(self) -> float:
        """The least curvature that the penalty gives any feature, or a penalised intercept."""
        strengths = self.l2 if self.l2[-1, 0] else self.l2[:-1]
        return float(strengths.min(initial=np.inf))

    @cached_property
    def is_plain_net(self) -> bool:
        """Whether this is one positive L2 strength on all features, with any L1, and nothing on the intercept."""
        has_one_ridge = 0 < self.convexity < np.inf and _is_uniform(self.l2) and not self.l2[-1, 0]
        return has_one_ridge and self.bounds is None and self.pinned is None

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all the features have the same two strengths."""
        return _is_uniform(self.l1) and _is_uniform(self.l2)

    @property
    def is_plain_ridge(self) -> bool:
        return self.is_plain_net and not self.has_l1

    @cached_property
    def unpenalised_features(self) -> np.ndarray:
        if self.convexity > 0:
            return np.empty(0, np.intp)
        return np.flatnonzero((self.l1[:-1, 0] == 0) & (self.l2[:-1, 0] == 0))

    @property
    def is_everywhere(self) -> bool:
        """Whether every feature is penalised."""
        return not len(self.unpenalised_features)

    def free(self, n_outputs: int) -> np.ndarray | None:
        """Return the mask of the coefficients that may move, or None for all."""
        if self.fit_intercept and self.pinned is None:
            return None
        mask = np.ones((len(self.l2), n_outputs), np.bool_)
        mask[-1] = self.fit_intercept
        if self.pinned is not None:
            mask[:, self.pinned] = False
        return mask

    def l1_value(self, coef: np.ndarray) -> float:
        return float(np.dot(self.l1[:, 0], np.abs(coef)).sum()) if self.has_l1 else 0.0

    def l1_change(self, old: np.ndarray, new: np.ndarray) -> float:
        """Return l1_value(new) - l1_value(old), without the cancellation."""
        return float(np.dot(self.l1[:, 0], np.abs(new) - np.abs(old)).sum()) if self.has_l1 else 0.0

    def confine(self, coef: np.ndarray) -> np.ndarray:
        return coef if self.bounds is None else np.clip(coef, *self.bounds)

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds as the kernels take them: empty if there are none."""
        return self.bounds or _NO_BOUNDS

    def face(self, coef: np.ndarray, gradient: np.ndarray) -> Face:
        """Return the face on which to move from `coef`, where the smooth terms have this gradient."""
        face = Face(*np.empty((3, *coef.shape)))
        proximal.find_face(coef, gradient, self.l1, *self.limits, *face)
        return face

    def steepest(self, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the subgradient of least norm. It is zero at the optimum, and only there."""
        return gradient if self.is_smooth else self.face(coef, gradient).slope

    def restrict(self, columns: np.ndarray) -> "Penalty":
        rows = np.append(columns, len(self.l2) - 1)
        bounds = self.bounds and (self.bounds[0][rows], self.bounds[1][rows])
        return replace(self, l1=self.l1[rows], l2=self.l2[rows], bounds=bounds)

    def scaled(self, factor: float) -> "Penalty":
        return replace(self, l1=self.l1 * factor, l2=self.l2 * factor)


def elastic_net(
    n_features: int,
    alpha: float,
    l1_ratio: float = 0.0,
    factor: np.ndarray | float = 1.0,
    intercept_scaling: float | None = None,
    **options: Any,
) -> Penalty:
    """Return scikit-learn's penalty of strength `alpha`, times `factor` for each feature.

    With `intercept_scaling`, the intercept is penalised as the coefficient of a constant feature of that size.
    """
    l1 = np.zeros((n_features + 1, 1))
    l2 = np.zeros((n_features + 1, 1))
    if l1_ratio:
        l1[:-1, 0] = alpha * l1_ratio * factor
    l2[:-1, 0] = alpha * (1 - l1_ratio) * factor
    if intercept_scaling is not None:
        l1[-1] = alpha * l1_ratio / intercept_scaling
        l2[-1] = alpha * (1 - l1_ratio) / intercept_scaling**2
    return Penalty(l1, l2, **options)
