"""A model fitted by SGD holds no rows of its training data."""

import pickle

import numpy as np
import pytest
from test_sgd import FORMATS
from test_sgd_awkward import stream, table

from fastlogit import SGDLogisticRegression as SGD


def stored_cells(model, X):
    """Return which cells of X are in the model's pickle, in either precision."""
    data = pickle.dumps(model)
    return np.array([[value.tobytes() in data or np.float32(value).tobytes() in data for value in row] for row in X])


def rows_with_outliers():
    rng = np.random.default_rng(0)
    X, y = table(rng, 600, 4, 3)
    X[:, 3] = 2000 + 100 * X[:, 3]
    X[[40, 41, 42, 300], 0] = 1e7 * (1 + rng.random(4))
    y[40:43] = [0, 1, 2]
    return X, y


def test_the_search_finds_stored_values():
    X, _ = rows_with_outliers()
    assert stored_cells(X[:3], X[:5]).all(axis=1).tolist() == [True, True, True, False, False]


@FORMATS
def test_a_fit_keeps_nothing_of_any_row(form):
    X, y = rows_with_outliers()
    model = SGD().fit(form(X), y)
    assert not stored_cells(model, X).any()
    assert "outliers" not in model.state_


@FORMATS
@pytest.mark.parametrize(("n_seen", "n_rows"), [(10, 10), (20, 1), (600, 1), (600, 7), (600, 100)])
def test_a_stream_keeps_only_outlying_cells(form, n_seen, n_rows):
    X, y = rows_with_outliers()
    model = stream(form(X[:n_seen]), y[:n_seen], n_rows)
    assert not stored_cells(model, X)[X < 1e6].any()
    if n_seen == len(X):
        cells, labels = model.state_["outliers"]
        is_outlier = X[:, 0] > 1e6
        np.testing.assert_allclose(cells.toarray(), np.where(X > 1e6, X, 0)[is_outlier], rtol=1e-6)
        assert np.array_equal(labels, y[is_outlier])


@FORMATS
def test_a_stream_of_one_class_keeps_no_rows(form):
    X, _ = rows_with_outliers()
    model = SGD().partial_fit(form(X[:30]), np.zeros(30, int), classes=[0, 1])
    assert not stored_cells(model, X).any()
