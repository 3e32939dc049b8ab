"""Warnings that point at the user's own line, and scikit-learn's kinds of complaint, imported only when needed."""

import os
import sys
import warnings
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parents[1]) + os.sep


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning from the nearest caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_convergence(message: str) -> None:
    """Issue scikit-learn's ConvergenceWarning, which users of a drop-in replacement filter on."""
    from sklearn.exceptions import ConvergenceWarning

    warn(message, ConvergenceWarning)


def require_fitted(model: object, attribute: str) -> None:
    """Raise scikit-learn's NotFittedError unless the model has the `attribute` that a fit sets."""
    if not hasattr(model, attribute):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model, attribute)
