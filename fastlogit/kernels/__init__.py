"""Compiled code. Only this package imports Numba, and it imports nothing else of ours."""
