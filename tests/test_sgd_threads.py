"""Five epochs end about as near the optimum on many threads as on two."""

import numpy as np
import pytest
from test_sgd import words
from test_sgd_awkward import objective, optimum, table

from fastlogit import SGDLogisticRegression as SGD


def falling_spectrum():
    """Return correlated columns, on which averaging alone loses most of an epoch's progress."""
    rng = np.random.default_rng(0)
    Z, y = table(rng, 150_000, 100, 2)
    rotation = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    return 10 * Z / np.arange(1, 101) @ rotation, y


PROBLEMS = {
    "correlated": falling_spectrum,
    "softmax": lambda: table(np.random.default_rng(0), 60_000, 40, 4),
    "narrow text": lambda: words(150_000, 2**11),
    "wide text": lambda: words(150_000, 2**16),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_gap_does_not_grow_with_the_threads(name):
    X, y = PROBLEMS[name]()
    least = optimum(X, y)
    two, *more = (objective(SGD(max_iter=5, tol=None, n_jobs=n).fit(X, y), X, y) - least for n in (2, 4, 16, 64))
    assert 0 < max(more) < 3 * two
