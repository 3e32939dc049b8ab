"""What a pickle of an `Objective` holds: arguments that build the same function, and none of our private classes.

Earlier pickles hold all its attributes, and through them its back end. The arguments are recovered from those.
"""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..core.links import Compiled
from ..core.matrix import Sparse
from ..core.old_classes import AnyObject


class _Distribution:
    """Version 0.1.0 pickled the bound method `terms` of a SciPy link. Here that gives the link itself."""

    @property
    def terms(self) -> "_Distribution":
        return self


STAND_INS: dict[str, dict[str, type]] = {
    "fastlogit.matrix": {"Dense": AnyObject, "Sparse": AnyObject, "Plan": AnyObject},
    "fastlogit.sketch": {"Sketch": AnyObject},
    "fastlogit.links": {"Distribution": _Distribution},
    "fastlogit.backends.distribution": {"Interpreted": AnyObject},
    "fastlogit.backends.grams": {"GramPlan": AnyObject},
}


def _distribution(link: Any) -> SimpleNamespace:
    """Return the methods that a link took from its SciPy distribution, under SciPy's names."""
    return SimpleNamespace(logcdf=link.log_cdf, logpdf=link.log_density, logsf=link.log_survival, ppf=link.quantile)


def _model(state: dict[str, Any]) -> tuple[Any, Any, bool]:
    """Return X, the `link` parameter, and whether there is a penalty."""
    data = state["_data"]
    matrix = data.matrix
    if "_ridge" not in state:
        link = data.family.link
        parameter = link.name if isinstance(link, Compiled) else _distribution(link)
        return matrix.to_array(), parameter, state["_is_penalised"]
    # Version 0.1.0 knew a named link only by the class of its compiled family.
    X = matrix.values if hasattr(matrix, "values") else Sparse(matrix.layout, matrix.shape[1]).to_array()
    name = type(data.family).__name__.lower().replace("softmax", "logit")
    return X, _distribution(data._terms) if name == "stored" else name, bool(state["_ridge"])


def arguments(state: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of an `Objective`, given its attributes or what any release pickled for it."""
    if "_data" not in state:
        return state
    X, link, is_penalised = _model(state)
    codes, weight, offset = state["_data"].targets
    scale = state["_scale"]  # the factor on the weighted loss: C takes it, or with no penalty the weights do
    if not is_penalised and scale != 1:
        weight = scale * weight if len(weight) else np.full(len(codes), scale)
    return {
        "X": X,
        "y": state["classes"][codes],
        "C": scale if is_penalised else math.inf,
        "fit_intercept": state["_width"] > X.shape[1],
        "sample_weight": weight if len(weight) else None,
        "offset": offset.T if offset.size else None,
        "link": link,
        "n_jobs": state["_n_jobs"],
    }
