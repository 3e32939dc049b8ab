"""Blocks whose rows move between passes are refused, however little they move."""

import numpy as np
import pytest

from fastlogit import LogisticRegression


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("values", ["normal", "signs", "indicators"])
@pytest.mark.parametrize("rows", [(0, 1), (100, 300), (5, 4101), (9998, 9999)])
def test_two_swapped_rows_are_noticed(dtype, values, rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(10_000, 4)).astype(dtype)
    X[rows[1]] = -X[rows[0]]
    X = {"normal": X, "signs": np.sign(X), "indicators": (X > 0).astype(dtype)}[values]
    y = random.integers(2, size=len(X))

    class Swapping:
        def __iter__(self):
            X[list(rows)] = X[list(rows[::-1])]
            yield X.copy(), y

    with pytest.raises(ValueError, match="changed between passes"):
        LogisticRegression().fit_blocks(Swapping())
