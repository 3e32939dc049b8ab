"""Copying a meta-estimator, with scikit-learn's objects in place of ours."""

import copy
import functools
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectFromModel

from .equivalents import equivalent

_ATOMS = (str, bytes, int, float, np.generic, type(None), ModuleType)


def to_sklearn(estimator: Any) -> Any:
    """Return a copy of `estimator` in which every fastlogit object has become scikit-learn's.

    Parameters
    ----------
    estimator : estimator
        A fastlogit model, or a Pipeline or any other meta-estimator that holds some, at any depth. It may be fitted
        or not, and is not changed.

    Returns
    -------
    estimator
        It predicts the same, and needs no fastlogit. A fitted model becomes what its `to_sklearn` method returns,
        and an unfitted one becomes the scikit-learn estimator that fits the same model.

    Raises
    ------
    ValueError
        If something has no equivalent, such as a probit link. The message says where it is.
    """
    search = _Search()
    search.visit(estimator, "estimator", is_in_fitted=False)
    # deepcopy takes whatever its memo holds for an object's id to be that object's copy.
    memo = search.replacements
    for array in search.masked_arrays:  # a search's cv_results_ has these, and their own deepcopy ignores the memo
        memo[id(array)] = np.ma.MaskedArray(copy.deepcopy(array.data, memo), array.mask.copy())
    converted = copy.deepcopy(estimator, memo)
    for selector in search.selectors:
        _keep_selection(selector, copy.deepcopy(selector, memo))
    return converted


class _Search:
    """Finds our objects, and the containers of theirs that a plain copy would get wrong."""

    def __init__(self) -> None:
        self.replacements: dict[int, Any] = {}
        self.masked_arrays: list[np.ma.MaskedArray] = []
        self.selectors: list[SelectFromModel] = []
        self._seen: dict[int, Any] = {}  # holds the objects, so that no id is reused

    def visit(self, value: Any, path: str, is_in_fitted: bool) -> None:
        if isinstance(value, _ATOMS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if _is_ours(value.__self__ if isinstance(value, MethodType) else value):
            self.replacements[id(value)] = _converted(value, path, is_in_fitted)
            return
        if isinstance(value, np.ma.MaskedArray) and value.dtype == object:
            self.masked_arrays.append(value)
        if isinstance(value, SelectFromModel) and _is_ours(_selecting_model(value)):
            self.selectors.append(value)
        if isinstance(value, BaseEstimator):
            is_in_fitted = is_in_fitted or any(name.endswith("_") for name in vars(value))
        for step, part in _parts(value):
            self.visit(part, path + step, is_in_fitted)


def _is_ours(value: Any) -> bool:
    """Return whether `value` is one of our functions or classes, or an instance or a subclass of one."""
    if isinstance(value, FunctionType):
        definitions: tuple[Any, ...] = (value,)
    else:
        definitions = (value if isinstance(value, type) else type(value)).__mro__
    return any(str(definition.__module__).partition(".")[0] == "fastlogit" for definition in definitions)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield what `value` holds, each with the Python that reaches it."""
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"[{position}]", part) for position, part in enumerate(value))
    elif isinstance(value, np.ndarray):
        if value.dtype == object:
            yield from ((str(list(index)), part) for index, part in np.ndenumerate(value))
    elif isinstance(value, functools.partial):
        yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    elif isinstance(value, MethodType):
        yield ".__self__", value.__self__
    elif not isinstance(value, type | FunctionType):
        yield from ((f".{name}", part) for name, part in getattr(value, "__dict__", {}).items())


def _converted(ours: Any, path: str, is_in_fitted: bool) -> Any:
    try:
        if not isinstance(ours, MethodType):
            return equivalent(ours, is_in_fitted)
        owner = equivalent(ours.__self__, is_in_fitted)
        if not hasattr(owner, ours.__name__):
            raise ValueError("scikit-learn has no such method.")
        return getattr(owner, ours.__name__)
    except ValueError as error:
        name = getattr(ours, "__name__", type(ours).__name__)
        raise ValueError(f"Cannot convert the {name} at {path}: {error}") from None


def _selecting_model(selector: SelectFromModel) -> Any:
    """Return the fitted model by which `selector` chooses, or None."""
    return getattr(selector, "estimator_", selector.estimator if selector.prefit else None)


def _keep_selection(original: SelectFromModel, converted: SelectFromModel) -> None:
    """Make `converted` keep the same columns. Its default threshold depends on its model's class and parameters."""
    ours = _selecting_model(original)
    if not hasattr(ours, "coef_"):
        return
    theirs = _selecting_model(converted)
    if not hasattr(theirs, "coef_"):  # OneVsRestClassifier has none
        theirs.coef_ = ours.coef_.copy()
    if original.threshold is None and not np.array_equal(converted.get_support(), original.get_support()):
        # The columns are chosen by `estimator_`, but `threshold_` also reads `estimator`.
        probe = copy.copy(original)
        probe.estimator = probe.estimator_ = ours
        converted.threshold = float(probe.threshold_)
