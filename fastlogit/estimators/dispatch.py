"""scikit-learn's `array_api_dispatch` convention: results follow X into its library and onto its device.

So do the fitted arrays, except `classes_`, which follows y. What a device cannot hold, such as strings, stays in NumPy.
"""

import copy
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from ..core.devices import COPY_TO_HOST, Array, DeviceMatrix, Place
from ..data import foreign

_FOLLOW_X = ("coef_", "intercept_", "n_iter_")


def place_of(values: Any) -> Place | None:
    """Return where another library's array is, if dispatch is on."""
    if type(values) is np.ndarray or not foreign.is_foreign(values):
        return None
    from sklearn import get_config

    return Place.of(values) if get_config()["array_api_dispatch"] else None


def moved(values: Any, place: Place | None) -> Any:
    """Return a result, or each of a tuple of them, in `place` if that can hold it."""
    if isinstance(values, tuple):
        return tuple(moved(part, place) for part in values)
    if place is None or sparse.issparse(values) or (foreign.is_foreign(values) and Place.of(values) == place):
        return values
    values = np.asarray(foreign.readable(values, "A fitted attribute"))
    return place.put(values) if place.holds(values.dtype) else values


def move_attributes(model: Any, X: Any, y: Any) -> None:
    """Move what a fit has just set to where its arguments are."""
    if place := place_of(X):
        vars(model).update({name: moved(getattr(model, name), place) for name in _FOLLOW_X})
    model.classes_ = moved(model.classes_, place_of(y))


def on_host(model: Any) -> Any:
    """Return the model or, if it has other libraries' arrays, a shallow copy that has NumPy's."""
    if not (arrays := foreign.host_arrays(vars(model))):
        return model
    model = copy.copy(model)
    vars(model).update(arrays)
    return model


def refuse(job: str) -> NoReturn:
    raise ValueError(f"{job} does not work with X on a device, so {COPY_TO_HOST}")


def require_float64(place: Place, job: str) -> None:
    if not place.holds(np.float64):
        raise ValueError(f"{job} needs float64, which the device {place.device} lacks. To use this X, {COPY_TO_HOST}")


def as_device_matrix(X: Array, place: Place) -> DeviceMatrix:
    """Check the shape and the dtype of X. Its values are checked by the pass that reads them."""
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be two-dimensional with at least one row and one column, got shape {tuple(X.shape)}.")
    if "sparse" in str(getattr(X, "layout", "")):  # PyTorch
        raise ValueError("X on a device must be dense. Pass X.to_dense(), or a SciPy sparse matrix.")
    if place.xp.isdtype(X.dtype, "complex floating"):
        raise ValueError("Complex data not supported in X.")
    return DeviceMatrix(foreign.detached(X), place)


def take_labels(classes: Any, numbers: Array, place: Place) -> Any:
    """Return the classes with these numbers: on the device, unless it cannot hold them."""
    classes = moved(classes, place)
    if isinstance(classes, np.ndarray):
        return classes.take(foreign.readable(numbers, "labels"))
    xp = place.xp
    return xp.reshape(xp.take(classes, xp.reshape(numbers, (-1,))), numbers.shape)
