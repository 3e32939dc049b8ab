"""Maximum likelihood as statisticians use it: standard errors, tests, and whether the estimate exists."""

from typing import TYPE_CHECKING

from ..core.lazy import lazy_names

__all__ = ["JointTests", "MarginalEffects", "Summary"]

# Every fit imports this package for its check of separation, and few need these. So each loads on first use.
if TYPE_CHECKING:
    from .joint_tests import JointTests
    from .summary import MarginalEffects, Summary

__getattr__ = lazy_names(__name__, {"JointTests": "joint_tests", "MarginalEffects": "summary", "Summary": "summary"})


def __dir__() -> list[str]:
    return __all__
