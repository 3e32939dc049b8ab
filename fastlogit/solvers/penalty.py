"""The penalty and the constraints on the coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels import proximal


@dataclass(frozen=True)
class Penalty:
    """sum(l1 * |coef| + l2 * coef**2 / 2), within bounds.

    `l1` and `l2` have shape (n_features + 1, 1), and bounds the shape of the coefficients.
    """

    l1: np.ndarray
    l2: np.ndarray
    fit_intercept: bool = True
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    pinned: int | None = None  # an output whose coefficients stay zero

    @cached_property
    def has_l1(self) -> bool:
        return bool(self.l1.any())

    @cached_property
    def is_smooth(self) -> bool:
        return self.bounds is None and not self.has_l1

    @cached_property
    def can_centre(self) -> bool:
        """Whether the intercept absorbs any shift of the columns."""
        return self.fit_intercept and not self.l2[-1, 0] and not self.l1[-1, 0]

    @cached_property
    def convexity(self) -> float:
        """The least curvature that the penalty gives any feature."""
        return float(self.l2[: -1 if not self.l2[-1, 0] else None].min(initial=np.inf))

    @cached_property
    def is_plain_ridge(self) -> bool:
        """Whether this is one positive L2 strength on all features, and none on the intercept."""
        uniform = self.convexity > 0 and self.l2[:-1].max(initial=0) == self.convexity and not self.l2[-1, 0]
        return uniform and self.is_smooth and self.pinned is None

    def is_symmetric(self, n_outputs: int) -> bool:
        """Whether one number may be added to a feature's coefficients in all classes, which leaves the loss alone."""
        return n_outputs > 1 and self.pinned is None and self.bounds is None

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

    def admit(self, coef: np.ndarray) -> np.ndarray:
        """Return an allowed point near `coef`, at the least penalty among the softmax models equal to it."""
        if (free := self.free(coef.shape[1])) is not None:
            coef = (coef if self.pinned is None else coef - coef[:, [self.pinned]]) * free
        return self.balance(self.confine(coef))

    def confine(self, coef: np.ndarray) -> np.ndarray:
        return coef if self.bounds is None else np.clip(coef, *self.bounds)

    def balance(self, coef: np.ndarray) -> np.ndarray:
        """Shift each feature's softmax coefficients to where their penalty is least."""
        if not self.is_symmetric(coef.shape[1]):
            return coef
        if not self.has_l1:
            return coef - (coef @ np.full(coef.shape[1], 1 / coef.shape[1]))[:, None]
        coef = coef.copy()
        proximal.balance(self.l1, self.l2, np.empty(coef.shape[1]), coef)
        return coef

    def rebalance(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Balance the features of a copy of `coef`. Return it, the change of the gradient, and the penalty saved."""
        if not self.is_symmetric(coef.shape[1]):
            return coef.copy(), np.zeros(coef.shape), 0.0
        balanced = self.balance(coef)
        balanced[-1] = coef[-1]
        change = self.l2 * (balanced - coef)
        saved = np.vdot(self.l1 + 0 * coef, np.abs(coef) - np.abs(balanced)) - 0.5 * np.vdot(change, balanced + coef)
        return balanced, change, float(saved)

    def limits(self) -> tuple[Any, Any]:
        """Return the bounds as the kernels take them: empty if there are none."""
        return self.bounds or (np.empty((0, 0)), np.empty((0, 0)))

    def restrict(self, columns: np.ndarray) -> "Penalty":
        rows = np.append(columns, len(self.l2) - 1)
        bounds = self.bounds and (self.bounds[0][rows], self.bounds[1][rows])
        return replace(self, l1=self.l1[rows], l2=self.l2[rows], bounds=bounds)

    def scaled(self, factor: float) -> "Penalty":
        return replace(self, l1=self.l1 * factor, l2=self.l2 * factor)


def elastic_net(n_features: int, alpha: float, l1_ratio: float = 0.0, factor: Any = 1.0, **options: Any) -> Penalty:
    """Return scikit-learn's penalty of strength `alpha`, times `factor` for each feature."""
    l1, l2 = np.zeros((n_features + 1, 1)), np.zeros((n_features + 1, 1))
    if l1_ratio:
        l1[:-1, 0] = alpha * l1_ratio * factor
    l2[:-1, 0] = alpha * (1 - l1_ratio) * factor
    return Penalty(l1, l2, **options)
