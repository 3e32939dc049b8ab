"""Optimisers. They see an objective and its points, never the data."""
