"""Plots, drawn with Matplotlib (the `plot` extra). Each takes an `ax` and returns it."""

from .curves import coefficient_path, validation_curve
from .forest import coefficients

__all__ = ["coefficient_path", "coefficients", "validation_curve"]
