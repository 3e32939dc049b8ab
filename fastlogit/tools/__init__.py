"""Public helpers that are not estimators."""
