"""Where pickles of version 0.1.0 look for `Objective` and the functions beside it. Nothing else imports this module.

A pickle names `Objective` before the private classes that it holds, so their stand-ins are supplied here.
"""

from .core.old_classes import supply
from .tools.objective import Objective, logit, sigmoid, softmax
from .tools.objective_pickles import STAND_INS

__all__ = ["Objective", "logit", "sigmoid", "softmax"]

supply(STAND_INS)
