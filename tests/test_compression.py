"""Compressed models are small, and predict nearly what the whole ones do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from memory import traced
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import clone, linear_model
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline

from fastlogit import (
    LogisticRegression,
    LogisticRegressionCV,
    OneVsRestLogisticRegression,
    SGDLogisticRegression,
    compress,
    load,
    save,
)
from fastlogit.estimators import compression
from fastlogit.text import HashedTfidf, HashingVectorizer, SeenColumns


def corpus(n_classes, seed, n_documents=3000):
    """Return documents of Zipf-distributed words, a third of which are their class's own, and their classes."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_documents) % n_classes
    common = rng.zipf(1.1, (n_documents, 12)) % 20_000
    own = rng.zipf(1.6, (n_documents, 6)) % 100 * n_classes + y[:, None] + 50
    return [" ".join(f"w{word}" for word in row) for row in np.hstack([common, own]).tolist()], y


def size(model, tmp_path):
    save(model, tmp_path / "model")
    return (tmp_path / "model").stat().st_size


@pytest.fixture(scope="module")
def many_classes():
    return make_pipeline(HashedTfidf(), LogisticRegression(C=10)).fit(*corpus(200, 0))


@pytest.mark.parametrize(
    ("classifier", "n_classes"),
    [(LogisticRegression(C=10), 2), (LogisticRegression(C=10), 3), (OneVsRestLogisticRegression(C=10), 60)],
)
def test_a_text_model_is_a_tenth_of_the_size_and_as_accurate(classifier, n_classes, tmp_path):
    model = make_pipeline(HashedTfidf(), classifier).fit(*corpus(n_classes, 0))
    before = pickle.dumps(model)
    small = compress(model)
    assert pickle.dumps(model) == before
    assert size(model, tmp_path) > 10 * size(small, tmp_path)
    assert len(before) > 7 * len(pickle.dumps(small))
    texts, y = corpus(n_classes, 1)
    assert_array_equal(load(tmp_path / "model").predict_proba(texts), small.predict_proba(texts))
    assert small.score(texts, y) > model.score(texts, y) - 0.005
    names = dict(zip(model[0].columns_, model[0].get_feature_names_out(), strict=True))
    assert small[0].get_feature_names_out().tolist() == [names[column] for column in small[0].columns_]


@pytest.mark.parametrize("form", [lambda X: X, lambda X: X[:1], lambda X: X[:40].toarray()])
def test_prediction_is_exact_for_the_stored_coefficients(many_classes, form):
    small = compress(many_classes)
    X = form(small[0].transform(corpus(200, 1)[0]))
    scores = X @ small[1].coef_.toarray().astype(np.float64).T + small[1].intercept_
    assert_allclose(small[1].predict_proba(X), special.softmax(scores, axis=1), rtol=1e-10)


def test_prediction_copies_no_coefficients(many_classes):
    small = compress(many_classes)
    X = small[0].transform(["w1 w60 w61"])
    small[1].predict(X)
    with traced() as usage:
        small[1].predict(X)
    assert small[1].coef_.format == "csc" and usage.peak < small[1].coef_.data.nbytes / 2


def test_keep_chooses_the_share_and_values_have_eight_bits(many_classes):
    small = compress(many_classes, keep=0.2)
    coef = small[1].coef_.tocoo()
    assert coef.nnz / many_classes[1].coef_.size == pytest.approx(0.2, rel=0.02)
    places = np.searchsorted(many_classes[0].columns_, small[0].columns_)
    assert_allclose(coef.data, many_classes[1].coef_[coef.row, places[coef.col]], rtol=2**-8)
    assert (np.frexp(coef.data)[0] * 2**8 % 1 == 0).all()


def test_blocks_and_sparse_coefficients_change_nothing(many_classes, monkeypatch):
    expected = compress(many_classes)[1].coef_
    monkeypatch.setattr(compression, "_BLOCK_SIZE", 50_000)
    sparsified = pickle.loads(pickle.dumps(many_classes))
    sparsified[1].sparsify()
    for model in (many_classes, sparsified):
        assert (compress(model)[1].coef_ != expected).nnz == 0


def test_a_bare_classifier_of_many_classes_needs_no_data(many_classes, tmp_path):
    texts, y = corpus(200, 1)
    X, model = many_classes[0].transform(texts), many_classes[1]
    small = compress(model)
    assert size(model, tmp_path) > 4 * size(small, tmp_path)
    assert small.score(X, y) > model.score(X, y) - 0.005


def test_a_wide_hashed_model_stays_sparse():
    texts, y = corpus(2, 0)
    model = make_pipeline(HashingVectorizer(), TfidfTransformer(), LogisticRegression(C=10)).fit(texts, y)
    with pytest.warns(UserWarning, match="Pass it X"):
        compress(make_pipeline(HashedTfidf(ngrams=2), LogisticRegression()).fit(texts, y)[1])
    small = compress(model)
    assert len(pickle.dumps(small[-1])) < 50_000 and small.score(texts, y) > model.score(texts, y) - 0.005


@pytest.mark.parametrize("n_classes", [2, 12])
@pytest.mark.parametrize("gives_X", [False, True])
def test_units_offsets_and_outliers_do_no_harm(n_classes, gives_X):
    rng = np.random.default_rng(0)
    words = sparse.random_array((3000, 700), density=0.01, rng=rng)
    numbers = rng.standard_normal((3000, 3))
    scores = sparse.hstack([numbers, 3 * words]) @ rng.standard_normal((703, n_classes))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    numbers = numbers * [1e6, 1, 1] + [0, 2020, 0]
    X = sparse.hstack([numbers, words], format="csr")
    model = make_pipeline(SeenColumns(), LogisticRegression()).fit(X, y)
    wild = X.copy()
    wild[0, 2] = 1e7
    small = compress(model, wild if gives_X else None)
    errors = np.abs(small.predict_proba(X) - model.predict_proba(X)).max(axis=1)
    assert errors.mean() < (0.02 if gives_X else 1e-4)


@pytest.mark.parametrize(
    "model", [LogisticRegressionCV(Cs=2, cv=2), SGDLogisticRegression(random_state=0), LogisticRegression(C=np.inf)]
)
def test_every_classifier_drops_its_training_state_and_can_be_fitted_again(model, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((300, 3)), columns=["a", "b", "c"])
    y = X["a"] + rng.logistic(size=300) > 0
    small = compress(model.fit(X, y), X)
    assert type(small) is type(model) and not hasattr(small, "state_") and not hasattr(small, "coefs_paths_")
    assert size(small, tmp_path) <= size(model, tmp_path) + 20
    for same in (small, small.to_sklearn(), compress(small), clone(small).fit(X, y)):
        assert_allclose(same.predict_proba(X), model.predict_proba(X), atol=2e-3)


def test_a_column_that_few_classes_use_is_not_rounded_without_its_scale():
    model = LogisticRegression().fit(np.arange(9.0)[:, None], np.arange(9))
    model.coef_ = np.eye(9)[:, :1] * 0.1234
    model.intercept_ = np.eye(9)[0] * -0.1234 * 2020
    assert_allclose(compress(model).predict_proba([[2020.0]]), 1 / 9, rtol=1e-4)


def test_many_levels_of_a_categorical_column():
    rng = np.random.default_rng(0)
    codes = rng.zipf(1.2, 20_000) % 3000
    X = pd.DataFrame({"shop": pd.Categorical(codes)})
    y = np.argmax(3 * rng.standard_normal((3000, 100))[codes] + rng.gumbel(size=(20_000, 100)), axis=1)
    model = LogisticRegression().fit(X, y)
    small = compress(model, X)
    scores = small.coef_.toarray().T[X["shop"].cat.codes] + small.intercept_
    assert_allclose(small.decision_function(X), scores, atol=1e-12)
    assert small.score(X, y) > model.score(X, y) - 0.005


def test_independent_labels_stay_independent():
    texts, y = corpus(30, 0)
    Y = np.eye(30, dtype=int)[y] | np.eye(30, dtype=int)[y // 2]
    model = make_pipeline(HashedTfidf(), OneVsRestLogisticRegression(C=10)).fit(texts, Y)
    assert (compress(model).predict(texts) == model.predict(texts)).mean() > 0.995


def test_a_model_with_no_coefficients():
    model = make_pipeline(HashedTfidf(), LogisticRegression(C=1e-3, l1_ratio=1)).fit(["a", "b", "c"], [0, 1, 1])
    assert_allclose(compress(model).predict_proba(["a"]), [[1 / 3, 2 / 3]], atol=1e-3)


def test_refusals():
    X, y = np.eye(2), [0, 1]
    model = LogisticRegression().fit(X, y)
    with pytest.raises(TypeError, match="fastlogit classifier"):
        compress(linear_model.LogisticRegression().fit(X, y))
    with pytest.raises(NotFittedError):
        compress(LogisticRegression())
    for arguments, keep, cause in [
        ([X], 0, "keep must"),
        ([], 0.5, "keep needs X"),
        ([np.eye(3)], None, "features"),
        ([X * np.nan], None, "NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            compress(model, *arguments, keep=keep)
    model.coef_[0, 0] = np.nan
    with pytest.raises(ValueError, match="coef_ contains NaN"):
        compress(model)


def test_scores_keep_their_means_even_if_the_model_has_no_intercept():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 20)) + 3
    y = (X[:, :3] + rng.gumbel(size=(500, 3))).argmax(axis=1)
    model = LogisticRegression(fit_intercept=False).fit(X, y)
    small = compress(model, X, keep=0.3)
    assert_allclose(small.decision_function(X).mean(axis=0), model.decision_function(X).mean(axis=0), atol=1e-5)
