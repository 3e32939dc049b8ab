"""One pass of each kind, for pytest-benchmark: python -m pytest bench"""

import numpy as np
import pytest
from suite import problems

from fastlogit.core import threads
from fastlogit.data.dataset import prepare
from fastlogit.data.validation import as_matrix
from fastlogit.solvers.hessian import class_pairs


@pytest.fixture(scope="module", params=[(layout, k) for layout in ("C", "F", "csr") for k in (2, 10)], ids=str)
def point(request):
    layout, n_classes = request.param
    X, y = problems.text(50_000, 2**18, n_classes) if layout == "csr" else problems.table(100_000, 100, n_classes)
    data = prepare(as_matrix(np.asfortranarray(X) if layout == "F" else X), np.float64, y).backend
    with threads.team():
        yield data, np.zeros((data.n_features + 1, data.n_outputs))


def test_gradient(benchmark, point):
    data, coef = point
    assert benchmark(data.evaluate, coef)[0] == pytest.approx(data.n_rows * np.log(max(data.n_outputs, 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hessian_product(benchmark, point, dtype):
    data, coef = point
    direction = coef.astype(dtype)
    direction[-1, 0] = 1
    share = 1 / max(data.n_outputs, 2)
    assert benchmark(data.product(coef, dtype), direction)[-1, 0] == pytest.approx(
        data.n_rows * share * (1 - share), 1e-4
    )


def test_sampled_gram(benchmark, point):
    data, coef = point
    if data.is_sparse:
        pytest.skip("too wide for a Hessian matrix")
    grams = benchmark(data.grams, coef, class_pairs(data.n_outputs, True), 10_000, np.float32)
    share = 1 / max(data.n_outputs, 2)
    assert grams[0, -1, -1] == pytest.approx(data.n_rows * share * (1 - share), 0.1)
