"""One pass of each kind, for pytest-benchmark: python -m pytest bench"""

import numpy as np
import pytest
from suite import problems

from fastlogit.backends.base import GramRequest
from fastlogit.core import threads
from fastlogit.data.dataset import Preparation, as_piece, prepare
from fastlogit.data.validation import as_matrix


@pytest.fixture(scope="module", params=[(layout, k) for layout in ("C", "F", "csr") for k in (2, 10)], ids=str)
def point(request):
    layout, n_classes = request.param
    X, y = problems.text(50_000, 2**18, n_classes) if layout == "csr" else problems.table(100_000, 100, n_classes)
    matrix = as_matrix(np.asfortranarray(X) if layout == "F" else X)
    with threads.team():
        data = prepare(as_piece(matrix, np.float64, y, None, None), Preparation()).backend
        yield data, np.zeros((data.sizes.n_features + 1, data.sizes.n_outputs))


def total_variance(data):
    share = 1 / data.family.n_classes
    return data.sizes.n_rows * share * (1 - share)


def test_gradient(benchmark, point):
    data, coef = point
    assert benchmark(data.evaluate, coef).loss == pytest.approx(data.sizes.n_rows * np.log(data.family.n_classes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hessian_product(benchmark, point, dtype):
    data, coef = point
    direction = coef.astype(dtype)
    direction[-1, 0] = 1
    product = data.evaluate(coef).curvature.product(dtype)
    assert benchmark(product, direction)[-1, 0] == pytest.approx(total_variance(data), 1e-4)


def test_sampled_gram(benchmark, point):
    data, coef = point
    if data.sizes.is_sparse:  # too wide for a Hessian matrix
        columns = np.sort(np.argsort(-data.stats.presence)[:1000])
        data = data.restrict(columns)
        coef = coef[: len(columns) + 1]
    request = GramRequest(data.family.hessian_shape(coupled=False).pairs, 10_000, np.float32, data.stats.frame)
    grams = benchmark(data.evaluate(coef).curvature.grams, request)
    assert grams[0, -1, -1] == pytest.approx(total_variance(data), 0.1)
