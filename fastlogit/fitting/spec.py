"""A checked description of the model to fit, free of any estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.links import LOGIT, Link
from ..core.schema import Schema
from ..data.dataset import Dataset, Preparation
from ..data.validation import as_floats, finite_floats
from ..solvers.steps import Settings

_DEFAULTS = {"penalty_factor": 1.0, "lower_bounds": -np.inf, "upper_bounds": np.inf}  # of a column that is not named


class Strength(NamedTuple):
    """The part of the penalty that paths and searches vary."""

    alpha: float  # 1 / C
    l1_ratio: float


@dataclass(frozen=True)
class FitSpec:
    """Every option of a fit but the strength of its penalty.

    Those whose shape depends on the data are held as given, and checked by the methods.
    """

    settings: Settings
    link: Link = LOGIT
    fit_intercept: bool = True
    intercept_scaling: float | None = None  # if set, the intercept is penalised, as LIBLINEAR does
    class_weight: Any = None
    penalty_factor: Any = None
    lower_bounds: Any = None
    upper_bounds: Any = None
    reference_class: Any = None
    firth: bool = False

    @cached_property
    def preparation(self) -> Preparation:
        return Preparation(self.link, self.class_weight)

    def by_coefficient(self, schema: Schema | None) -> "FitSpec":
        """Return this with the factors and bounds that are given by name, or by column, given for each coefficient."""
        if self.penalty_factor is self.lower_bounds is self.upper_bounds is None:
            return self
        expanded = {}
        for name, default in _DEFAULTS.items():
            given = getattr(self, name)
            if schema is None and isinstance(given, Mapping):
                raise ValueError(f"{name} is given by name, but X has no column names.")
            if schema is not None and given is not None:
                expanded[name] = schema.by_coefficient(name, given, default)
        return replace(self, **expanded) if expanded else self

    def checked_factor(self, n_features: int) -> np.ndarray | None:
        if self.penalty_factor is None:
            return None
        factor = finite_floats(self.penalty_factor, "penalty_factor")
        if factor.shape != (n_features,):
            raise ValueError(f"penalty_factor must have shape ({n_features},), got {factor.shape}.")
        if factor.min() < 0:
            raise ValueError("penalty_factor cannot be negative.")
        return factor

    def checked_bounds(self, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the lower and upper bounds in the `shape` of `coef_`, or None if none is finite."""
        if self.lower_bounds is None and self.upper_bounds is None:
            return None
        lower = _bound("lower_bounds", self.lower_bounds, -np.inf, shape)
        upper = _bound("upper_bounds", self.upper_bounds, np.inf, shape)
        if (is_crossed := (lower > upper).any(axis=0)).any():
            raise ValueError(f"lower_bounds exceeds upper_bounds for feature {is_crossed.argmax()}.")
        return (lower, upper) if np.isfinite(lower).any() or np.isfinite(upper).any() else None

    def checked_reference(self, dataset: Dataset) -> int | None:
        """Return the number of the reference class, or None if the model has no use for one."""
        if self.reference_class is None:
            return None
        labels = dataset.classes.tolist()
        if np.ndim(self.reference_class) or self.reference_class not in labels:
            raise ValueError(f"reference_class={self.reference_class!r} is not one of the classes, {labels}.")
        return labels.index(self.reference_class) if dataset.backend.family.is_shift_invariant else None


def _bound(name: str, value: Any, default: float, shape: tuple[int, int]) -> np.ndarray:
    array = as_floats(default if value is None else value, name)
    if array.shape not in ((), shape[1:], shape):
        raise ValueError(f"{name} must be a number or have shape {shape[1:]} or {shape}, got {array.shape}.")
    if np.isnan(array).any() or (array == -default).any():
        raise ValueError(f"{name} contains NaN or {-default}.")
    return np.broadcast_to(array, shape)
