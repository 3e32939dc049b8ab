"""Limits of floating-point numbers."""

TINY = 1e-300  # stands in for a zero divisor; its inverse is still finite
