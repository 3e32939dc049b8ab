"""Opening a FirthSummary that version 0.1.0 pickled.

Such a pickle holds bound methods of `firth.Profiles`, and through them many private classes. Only a few arrays are
needed, so inert stand-ins take the place of the classes that are gone. They are put in place when a pickle asks for
`firth.Profiles`, which it does before it names any of the others.
"""

from typing import Any

import numpy as np

from ..core.old_classes import AnyObject, AnyTuple, supply


class _Profiles(AnyTuple):
    """Answers with itself when a pickle looks up its methods."""

    @property
    def ratios(self) -> "_Profiles":
        return self

    bounds = ratios


_IN_FIRTH: dict[str, type] = {"Profiles": _Profiles, "Firth": AnyObject, "State": AnyTuple}
_ELSEWHERE: dict[str, dict[str, type]] = {
    "fastlogit.sketch": {"Sketch": AnyObject},
    "fastlogit.matrix": {"Dense": AnyObject, "Sparse": AnyObject},
    "fastlogit.inference.information": {"Factor": AnyObject, "Space": AnyObject, "_Uncentred": AnyObject},
    "fastlogit.kernels.layouts": {"RowMajor": AnyTuple, "ColumnMajor": AnyTuple, "Csr": AnyTuple},
    "fastlogit.kernels.passes": {"Frame": AnyTuple},
}


def released_class(name: str) -> type:
    """Return the stand-in for a class of `firth`, and make sure that the other classes can be found."""
    if name not in _IN_FIRTH:
        raise AttributeError(f"module 'fastlogit.inference.firth' has no attribute {name!r}")
    supply(_ELSEWHERE)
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
