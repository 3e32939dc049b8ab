"""Prediction from CSC and COO matrices, which are not converted to CSR, and from sparse coefficients on many rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from test_top_k import KINDS, assert_top, made, probabilities_of

from fastlogit import LogisticRegression
from fastlogit.core import threads


def coordinates(seed, shape, n_entries, is_ordered, dtype=np.float64):
    """Return a COO array with repeated entries, and with empty rows at both ends and between."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(rng.integers(0, shape[0], 1 + shape[0] // 2), n_entries)
    where = (np.sort(rows) if is_ordered else rows, rng.integers(0, shape[1], n_entries))
    return sparse.coo_array((rng.integers(-3, 4, n_entries).astype(dtype), where), shape)


@given(
    st.integers(0, 99),
    st.tuples(st.integers(1, 40), st.integers(1, 30)),
    st.integers(0, 200),
    st.sampled_from([1, 3, 40]),
    st.sampled_from([sparse.coo_array, sparse.coo_matrix, sparse.csc_array, sparse.csc_matrix]),
    st.sampled_from([np.float64, np.float32, np.int64, np.bool_]),
)
def test_scores_match_numpy(seed, shape, n_entries, n_outputs, form, dtype):
    rng = np.random.default_rng(seed)
    X = form(coordinates(seed, shape, n_entries, False, dtype))
    model = made("softmax", rng.normal(size=(n_outputs, shape[1])), rng.normal(size=n_outputs))
    scores = X.toarray() @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(X), scores[:, 0] if n_outputs == 1 else scores, atol=1e-12, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_ordered", [True, False])
@pytest.mark.parametrize("n_jobs", [1, 7])
def test_many_coordinates_in_any_order(kind, is_ordered, n_jobs):
    rng = np.random.default_rng(0)
    X = coordinates(0, (3000, 50), 140_000, is_ordered)
    before = X.copy()
    model = made(kind, rng.normal(size=(4, 50)) / 20, rng.normal(size=4)).set_params(n_jobs=n_jobs)
    offset = rng.normal(size=(3000, 4))
    scores = X.toarray() @ model.coef_.T + model.intercept_ + offset
    with threads.split_everything():
        assert_allclose(model.predict_proba(X, offset), probabilities_of(kind, scores), atol=1e-12)
        assert_top(model, X, 2)
    assert np.array_equal([X.data, *X.coords], [before.data, *before.coords])


def test_disorder_between_two_threads_is_noticed():
    half = coordinates(0, (3000, 50), 70_000, True)
    X = sparse.coo_array((np.tile(half.data, 2), np.tile(half.coords, 2)), half.shape)
    model = made("softmax", np.ones((1, 50)), np.zeros(1)).set_params(n_jobs=2)
    with threads.split_everything():
        assert_allclose(model.decision_function(X), 2 * half.toarray().sum(axis=1))


@pytest.mark.parametrize("form", [sparse.csc_array, sparse.coo_array])
def test_dtypes_and_errors_are_those_of_csr(form):
    X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    y = np.arange(40) % 2
    model = LogisticRegression().fit(X, y)
    assert model.predict_proba(form(X)).dtype == np.float32
    assert model.predict_proba(form(X.astype(np.float64))).dtype == np.float64
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(form(X[:, :2]))
    with pytest.warns(UserWarning, match="feature names"):
        LogisticRegression().fit(pd.DataFrame(X, columns=list("abc")), y).predict(form(X))
    malformed = form(X)
    (malformed.indices if malformed.format == "csc" else malformed.row)[5] = 40
    with pytest.raises(ValueError, match="malformed"):
        model.predict(malformed)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        model.predict(form(X))


def test_unsigned_indices():
    X = sparse.csc_array(np.arange(6.0).reshape(3, 2))
    X.indices = X.indices.astype(np.uint64)
    assert made("softmax", np.ones((1, 2)), np.zeros(1)).decision_function(X).tolist() == [1, 5, 9]


def test_sparse_coefficients_on_many_rows():
    rng = np.random.default_rng(0)
    X = sparse.random_array((4000, 100_000), density=6e-4, format="csr", rng=rng)
    coef = sparse.random_array((3, 100_000), density=0.05, format="csc", rng=rng, dtype=np.float32)
    scores = made("softmax", coef, np.zeros(3)).decision_function(X)
    assert_allclose(scores, X @ coef.toarray().T, atol=1e-12)
