"""Labels and their weights."""

from typing import Any

import numpy as np

from ..core.alerts import warn
from .validation import finite_floats

_FEW_ROWS = 20  # scikit-learn's rule: with more, a class for every other row suggests a regression target


def require_some_weight(weights: np.ndarray) -> None:
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number; all weights are zero.")


def require_two_classes(classes: np.ndarray, totals: np.ndarray | None = None) -> None:
    """Raise unless two classes occur, and have weight if their `totals` are given."""
    if len(classes) < 2:
        raise ValueError(
            f"Fitting needs samples of at least 2 classes, but the data contains only one class: {classes[0]}."
        )
    if totals is None:
        return
    require_some_weight(totals)
    if np.count_nonzero(totals) < 2:
        raise ValueError(
            f"Fitting needs at least 2 classes, but only one class has weight: {classes[totals.argmax()]}."
        )


def warn_if_regression(n_classes: int, n_rows: int) -> None:
    if n_rows > _FEW_ROWS and n_classes > round(n_rows / 2):
        warn(
            f"The number of unique classes is greater than 50% of the number of samples: {n_classes:,} for "
            f"{n_rows:,} rows. `y` could represent a regression problem, not a classification problem."
        )


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return each class's weight as scikit-learn defines it, given the classes' total sample weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))
    if not isinstance(class_weight, dict):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, got {class_weight!r}.")
    labels = classes.tolist()
    missing = [label for label in labels if label not in class_weight]
    if missing and len(labels) - len(missing) != len(class_weight):
        raise ValueError(f"The classes, {missing}, are not in class_weight, which names others.")
    factors = finite_floats([class_weight.get(label, 1.0) for label in labels], "class_weight")
    if factors.min() < 0:
        raise ValueError("class_weight cannot be negative.")
    return factors


def scaled_factors(factors: np.ndarray, totals: np.ndarray, n_rows: int) -> tuple[np.ndarray, float]:
    """Return the class factors over the rows' mean weight, and that mean. Weights near 1 keep float32 in range."""
    weight_scale = float(factors @ totals / n_rows)
    return factors / weight_scale, weight_scale
