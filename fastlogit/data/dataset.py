"""Training data prepared once, and the map between the solvers' coefficients and the user's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backends.base import Backend
from ..backends.memory import NO_VALUES
from ..core.links import make_backend
from ..core.matrix import Matrix, Sparse
from ..kernels.families import Targets
from .validation import as_offset, as_weights, check_length, encode_labels, finite_floats


@dataclass
class Dataset:
    backend: Backend
    classes: np.ndarray
    n_features: int
    dtype: Any  # of the fitted coefficients
    weight_scale: float = 1.0  # the back end's weights are the true ones over this
    columns: np.ndarray | None = None  # those the back end keeps, if it dropped empty ones

    def keep(self, per_feature: np.ndarray) -> np.ndarray:
        return per_feature if self.columns is None else per_feature[self.columns]

    def pack(self, coef: Any, intercept: Any) -> np.ndarray:
        """Turn `coef_` and `intercept_` into the solvers' (features + 1, outputs) array."""
        return np.vstack([self.keep(np.asarray(coef).T), intercept], dtype=np.float64)

    def unpack(self, coef: np.ndarray, has_intercept: bool, bounds: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return `coef_` and `intercept_`. After a sparse fit `coef_` is Fortran-ordered, as sparse rows read it."""
        features, intercept = coef[:-1].astype(self.dtype, copy=False), coef[-1].copy()
        if self.dtype == np.float32 and has_intercept and not self.backend.is_sparse:
            intercept += self.backend.sketch.centre @ (coef[:-1] - features)  # rounding times a column's offset
        if self.columns is not None:
            kept, features = features, np.zeros((self.n_features, coef.shape[1]), self.dtype)
            features[self.columns] = kept
        if bounds is not None:  # for the dropped columns, and for rounding
            features = np.clip(features, *bounds).astype(self.dtype, order="C")
        return features.T if self.backend.is_sparse else features.T.copy(), intercept.astype(self.dtype)


def require_two_classes(classes: np.ndarray, totals: np.ndarray | None = None) -> None:
    """Raise unless two classes occur, and have weight if their `totals` are given."""
    if len(classes) < 2:
        raise ValueError(
            f"Fitting needs samples of at least 2 classes, but the data contains only one class: {classes[0]}."
        )
    if totals is not None and not totals.any():
        raise ValueError("Sample weights must contain at least one non-zero number; all weights are zero.")
    if totals is not None and np.count_nonzero(totals) < 2:
        raise ValueError(
            f"Fitting needs at least 2 classes, but only one class has weight: {classes[totals.argmax()]}."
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


def prepare(
    matrix: Matrix,
    dtype: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    link: Any = "logit",
    drop_empty: bool = True,
) -> Dataset:
    """Check the labels, weights and offsets of `matrix`, and build its back end."""
    n_rows, n_features = matrix.shape
    classes, codes = encode_labels(y)
    check_length("y", len(codes), n_rows)
    require_two_classes(classes)
    weight, scale = as_weights(sample_weight, n_rows), 1.0
    if class_weight is not None:
        factors = class_factors(class_weight, classes, np.bincount(codes, weight))[codes]
        weight = factors if weight is None else factors * weight
    if weight is not None:
        totals = np.bincount(codes, weight)
        require_two_classes(classes, totals)
        scale = float(totals.sum() / n_rows)  # weights near 1 keep float32 products in range
        weight /= scale
    n_outputs, columns = len(classes) if len(classes) > 2 else 1, None
    if (
        drop_empty
        and isinstance(matrix, Sparse)
        and 8 * n_features * n_outputs > matrix.n_entries > 0
        and n_features > 500
    ):
        used = matrix.used_columns()
        if len(used) < 0.7 * n_features:
            matrix, columns = matrix.take_columns(used), used
    targets = Targets(codes, NO_VALUES if weight is None else weight, as_offset(offset, n_rows, n_outputs))
    return Dataset(make_backend(link, matrix, targets, len(classes)), classes, n_features, dtype, scale, columns)
