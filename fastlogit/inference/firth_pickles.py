"""Opening a FirthSummary that version 0.1.0 pickled.

Such a pickle holds bound methods of `firth.Profiles`, and through them many private classes. Only a few arrays are
needed, so inert stand-ins take the place of the classes that are gone. They are put in place when a pickle asks for
`firth.Profiles`, which it does before it names any of the others.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

import numpy as np


class _Object:
    """Takes any attributes."""


class _Tuple(tuple):
    """Takes the fields of any named tuple."""

    def __new__(cls, *fields: Any) -> "_Tuple":
        return super().__new__(cls, fields)


class _Profiles(_Tuple):
    """Answers with itself when a pickle looks up its methods."""

    @property
    def ratios(self) -> "_Profiles":
        return self

    bounds = ratios


_IN_FIRTH: dict[str, type] = {"Profiles": _Profiles, "Firth": _Object, "State": _Tuple}
_ELSEWHERE: dict[str, dict[str, type]] = {
    "fastlogit.sketch": {"Sketch": _Object},
    "fastlogit.matrix": {"Dense": _Object, "Sparse": _Object},
    "fastlogit.inference.information": {"Factor": _Object, "Space": _Object, "_Uncentred": _Object},
    "fastlogit.kernels.layouts": {"RowMajor": _Tuple, "ColumnMajor": _Tuple, "Csr": _Tuple},
    "fastlogit.kernels.passes": {"Frame": _Tuple},
}


def released_class(name: str) -> type:
    """Return the stand-in for a class of `firth`, and make sure that the other classes can be found."""
    if name not in _IN_FIRTH:
        raise AttributeError(f"module 'fastlogit.inference.firth' has no attribute {name!r}")
    for path, classes in _ELSEWHERE.items():
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
        for class_name, stand_in in classes.items():
            vars(module).setdefault(class_name, stand_in)
    return _IN_FIRTH[name]


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """Return a summary's attributes in today's form. Cached intervals are dropped, since they may be too short."""
    if "_ratios" not in state:
        return state
    firth, estimate, terms, defined = state["_ratios"]
    arrays: dict[str, np.ndarray] = {name: getattr(firth, name) for name in ("Z", "y", "weight", "offset")}
    arrays |= {"theta": estimate[0], "terms": terms, "defined": defined}
    public = {name: value for name, value in state.items() if not name.startswith("_")}
    return public | {"_arrays": arrays, "_known": {}}
