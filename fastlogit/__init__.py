"""Fast logistic regression that is right at its default settings."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that the kernels and Objective do not import scikit-learn.
_HOMES = {
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.cv",
    "SGDLogisticRegression": "estimators.sgd",
    "logistic_path": "estimators.path",
    "Objective": "tools.objective",
    "logit": "tools.objective",
    "sigmoid": "tools.objective",
    "softmax": "tools.objective",
    "load": "io.models",
    "save": "io.models",
    "warmup": "tools.precompile",
}
_SUBMODULES = ("io", "plot", "text")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBMODULES, "__version__"]
