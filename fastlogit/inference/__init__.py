"""Maximum likelihood as statisticians use it: standard errors, tests, and whether the estimate exists."""

from .joint_tests import JointTests
from .summary import MarginalEffects, Summary

__all__ = ["JointTests", "MarginalEffects", "Summary"]
