"""Fast logistic regression that is right at its default settings."""

from typing import TYPE_CHECKING

from .core.lazy import lazy_names

__version__ = "0.1.0"
__all__ = [
    "LogisticRegression",
    "LogisticRegressionCV",
    "Objective",
    "OneVsRestLogisticRegression",
    "SGDLogisticRegression",
    "compress",
    "load",
    "logistic_path",
    "logit",
    "patch_sklearn",
    "save",
    "sigmoid",
    "softmax",
    "to_sklearn",
    "unpatch_sklearn",
    "warmup",
]

# Editors and type checkers read these imports. At run time each name loads on first use, so that the command line
# starts at once, and `Objective` does not import scikit-learn.
if TYPE_CHECKING:
    from . import inference as inference
    from . import io as io
    from . import plot as plot
    from . import text as text
    from .estimators.compression import compress
    from .estimators.conversion import to_sklearn
    from .estimators.cv import LogisticRegressionCV
    from .estimators.logistic import LogisticRegression
    from .estimators.one_vs_rest import OneVsRestLogisticRegression
    from .estimators.patching import patch_sklearn, unpatch_sklearn
    from .estimators.path import logistic_path
    from .estimators.sgd import SGDLogisticRegression
    from .io.models import load, save
    from .tools.objective import Objective, logit, sigmoid, softmax
    from .tools.precompile import warmup

_HOMES = {
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.cv",
    "OneVsRestLogisticRegression": "estimators.one_vs_rest",
    "SGDLogisticRegression": "estimators.sgd",
    "logistic_path": "estimators.path",
    "patch_sklearn": "estimators.patching",
    "unpatch_sklearn": "estimators.patching",
    "compress": "estimators.compression",
    "to_sklearn": "estimators.conversion",
    "Objective": "tools.objective",
    "logit": "tools.objective",
    "sigmoid": "tools.objective",
    "softmax": "tools.objective",
    "load": "io.models",
    "save": "io.models",
    "warmup": "tools.precompile",
    **{name: name for name in ("inference", "io", "plot", "text")},
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
