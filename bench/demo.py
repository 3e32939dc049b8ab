"""Classify the handwritten digits that ship with scikit-learn."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastlogit import LogisticRegression

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
for label in ("first fit, which compiles the kernels or loads them", "second fit"):
    start = time.perf_counter()
    model = LogisticRegression().fit(X, y)
    print(f"{label}: {time.perf_counter() - start:.3f} s")
print(f"held-out accuracy: {model.score(X_test, y_test):.3f}")
