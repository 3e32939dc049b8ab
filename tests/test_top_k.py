"""`predict_top_k`, and prediction from coefficients that stay sparse."""

import numpy as np
import pytest
import reference
from memory import traced
from scipy import sparse, special, stats
from sklearn.exceptions import NotFittedError

from fastlogit import LogisticRegression, LogisticRegressionCV, OneVsRestLogisticRegression, SGDLogisticRegression
from fastlogit.core import threads

KINDS = ["softmax", "sigmoids", "normalised"]


def made(kind, coef, intercept):
    """Return a model with the given coefficients."""
    model = LogisticRegression() if kind == "softmax" else OneVsRestLogisticRegression()
    model.coef_ = coef
    model.intercept_ = intercept
    model.classes_ = 10 * np.arange(len(intercept))
    model.multilabel_ = kind == "sigmoids"
    return model


def probabilities_of(kind, scores):
    if kind == "sigmoids":
        return special.expit(scores)
    return special.softmax(scores if kind == "softmax" else special.log_expit(scores), axis=1)


def assert_top(model, X, k, **options):
    labels, probabilities = model.predict_top_k(X, k, **options)
    table = model.predict_proba(X, **options)
    order = np.argsort(-table, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(labels, model.classes_[order], strict=True)
    np.testing.assert_array_equal(probabilities, np.take_along_axis(table, order, axis=1), strict=True)


@pytest.mark.parametrize("k", [1, 2, 5, 37, 1000])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_the_top_of_predict_proba(kind, k):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((531, 6))
    model = made(kind, rng.standard_normal((37, 6)), rng.standard_normal(37))
    assert_top(model, X, k)
    with threads.split_everything():
        assert_top(model.set_params(n_jobs=3), X, k, offset=rng.standard_normal((531, 37)))


@pytest.mark.parametrize("kind", KINDS)
def test_ties_go_to_the_lowest_label(kind):
    model = made(kind, np.zeros((7, 2)), np.array([0.0, 1, 0, 1, 2, 1, 0]))
    for k in range(1, 8):
        assert model.predict_top_k(np.ones((3, 2)), k)[0].tolist() == [[40, 10, 30, 50, 0, 20, 60][:k]] * 3


def test_scores_rank_probabilities_that_round_to_one():
    labels, probabilities = made("sigmoids", np.zeros((3, 1)), np.array([50.0, 70, 60])).predict_top_k([[1.0]], 3)
    assert labels.tolist() == [[10, 20, 0]]
    assert probabilities.tolist() == [[1, 1, 1]]


def test_normalised_sigmoids_survive_underflow():
    model = made("normalised", np.zeros((3, 1)), np.array([-2000.0, -2000 + np.log(3), -5000]))
    np.testing.assert_allclose(model.predict_proba([[1.0]]), [[0.25, 0.75, 0]])
    assert model.predict([[1.0]]).tolist() == [10]


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("link", ["logit", "cloglog", stats.norm(1, 2)], ids=["logit", "cloglog", "scipy"])
def test_two_classes(link, k):
    X, y = reference.gaussian(0, 100, 3)
    model = LogisticRegression(link=link).fit(X, np.array(["no", "yes"])[y])
    assert_top(model, X, k, offset=X[:, 0])
    np.testing.assert_array_equal(model.predict_top_k(X, k)[0][:, 0], model.predict(X))


def test_a_search_and_a_stream_have_it():
    X, y = reference.gaussian(0, 120, 3, 4)
    assert_top(LogisticRegressionCV(Cs=[1.0], cv=2).fit(X, y), X, 2)
    X = sparse.csr_array(X)
    assert_top(SGDLogisticRegression().partial_fit(X, y, classes=np.arange(4)), X[:2], 2)


@pytest.mark.parametrize("k", [0, -1, 1.0, True, None, "2", [1]])
def test_a_bad_k_is_refused(k):
    with pytest.raises(ValueError, match="k must be a positive integer"):
        made("softmax", np.ones((3, 1)), np.zeros(3)).predict_top_k([[1.0]], k)


def test_it_needs_a_fit_and_finite_rows():
    with pytest.raises(NotFittedError):
        LogisticRegression().predict_top_k([[1.0]], 1)
    for kind in KINDS:
        with pytest.raises(ValueError, match="NaN at row 1, column 0"):
            made(kind, np.ones((3, 1)), np.zeros(3)).predict_top_k([[1.0], [np.nan]], 2)


@pytest.mark.parametrize("label_type", [str, object])
def test_dask_input_is_lazy(label_type):
    da = pytest.importorskip("dask.array")
    X, y = reference.gaussian(0, 90, 3, 4)
    model = LogisticRegression().fit(X, np.array(list("abcd"), label_type)[y])
    lazy = model.predict_top_k(da.from_array(X, (40, 3)), 2)
    labels, probabilities = model.predict_top_k(X, 2)
    assert [(type(part), part.shape) for part in lazy] == [(da.Array, (90, 2))] * 2
    np.testing.assert_array_equal(lazy[0].compute(), labels, strict=True)
    np.testing.assert_allclose(lazy[1].compute(), probabilities)


@pytest.mark.usefixtures("unconverted")
@pytest.mark.parametrize(
    ("form", "density", "storage", "dtype"),
    [
        (reference.dense, 0.02, "csr", np.float64),
        (lambda X: X.toarray(order="F"), 0.02, "csc", np.float32),
        (sparse.csr_array, 0.02, "csc", np.float64),
        (sparse.csr_array, 0.02, "csr", np.float32),
        (sparse.csr_array, 0.003, "csr", np.float64),  # so few entries that only their columns are converted
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_sparse_coefficients_match_numpy(kind, form, density, storage, dtype):
    rng = np.random.default_rng(0)
    X = sparse.random_array((75, 3000), density=density, format="csr", dtype=dtype, rng=rng)
    coef = sparse.random_array((701, 3000), density=0.05, format=storage, dtype=dtype, rng=rng)
    coef = (coef @ sparse.diags_array(np.arange(3000) > 0, dtype=dtype)).asformat(storage)  # column 0 has none
    model = made(kind, coef, rng.standard_normal(701))
    scores = reference.dense(X) @ reference.dense(coef).T + model.intercept_
    expected = probabilities_of(kind, scores)
    tolerance = 1e-12 if dtype == np.float64 else 1e-5
    np.testing.assert_allclose(model.decision_function(form(X)), scores, atol=tolerance)
    np.testing.assert_allclose(model.predict_proba(form(X)), expected, rtol=tolerance)
    np.testing.assert_allclose(model.predict_log_proba(form(X)), np.log(expected), atol=tolerance)
    assert_top(model, form(X), 3)
    X = X.tolil()
    X[70, 0] = np.nan
    with pytest.raises(ValueError, match="NaN at row 70, column 0"):
        model.predict_top_k(form(X.tocsr()), 3)


@pytest.mark.parametrize("storage", ["dense", "csr"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_table_of_rows_and_labels_is_made(kind, storage):
    rng = np.random.default_rng(0)
    n_features = 8 if storage == "dense" else 20_000
    X = sparse.random_array((5000, n_features), density=4 / n_features, format="csr", rng=rng)
    coef = sparse.random_array((2000, n_features), density=8 / n_features, format="csr", rng=rng)
    model = made(kind, coef.toarray() if storage == "dense" else coef, np.zeros(2000)).set_params(n_jobs=2)
    model.predict_top_k(X, 5)  # compiles
    with traced() as usage:
        model.predict_top_k(X, 5)
    assert usage.peak < 8 * 5000 * 2000 / 20
