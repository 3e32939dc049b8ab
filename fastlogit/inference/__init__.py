"""Maximum likelihood as statisticians use it: standard errors, tests, and whether the estimate exists."""

from .summary import MarginalEffects, Summary

__all__ = ["MarginalEffects", "Summary"]
