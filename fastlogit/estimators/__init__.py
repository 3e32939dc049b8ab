"""scikit-learn's protocol on top of the solvers."""
