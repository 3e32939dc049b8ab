"""The Laplace approximation of L2 models, against Hessians from NumPy, and the remedies that messages give."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from fastlogit import LogisticRegression

pytestmark = pytest.mark.filterwarnings("error")


def draw(n_classes=2):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 3)) + 2
    return X, (np.outer(X[:, 0] - 2, np.arange(n_classes)) + rng.gumbel(size=(150, n_classes))).argmax(axis=1)


def posterior(X, y, weight, precision, free):
    """Return the mode and the covariance of all classes' terms, of which only the classes `free` are not zero."""
    design = np.column_stack([np.ones(len(y)), X])
    classes = np.eye(y.max() + 1)
    coef = np.zeros((len(classes), design.shape[1]))
    is_free = np.repeat(np.isin(range(len(classes)), free), design.shape[1])
    for _ in range(30):
        p = special.softmax(design @ coef.T, axis=1)
        hessian = np.einsum("i,ik,ikm,ia,ib->kamb", weight, p, classes - p[:, None], design, design)
        hessian = hessian.reshape(coef.size, -1) + np.diag(np.tile(precision, len(classes)))
        covariance = np.linalg.pinv(hessian * np.outer(is_free, is_free), 1e-12)
        gradient = (weight * (p - classes[y]).T) @ design + precision * coef
        coef -= (covariance @ gradient.ravel()).reshape(coef.shape)
    contrasts = np.kron(classes[1:] - classes[0], np.eye(design.shape[1]))
    return contrasts @ coef.ravel(), contrasts @ covariance @ contrasts.T


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("n_classes", "options", "precision", "free"),
    [
        (2, {}, [0, 1, 1, 1], [1]),
        (2, {"C": 0.1, "penalty_factor": [0, 1, 3]}, [0, 0, 10, 30], [1]),
        (2, {"C": 0.1, "solver": "liblinear", "intercept_scaling": 2}, [2.5, 10, 10, 10], [1]),
        (3, {"C": 0.1}, [0, 10, 10, 10], [0, 1, 2]),
        (3, {"C": 0.1, "reference_class": 0}, [0, 10, 10, 10], [1, 2]),
    ],
    ids=str,
)
def test_errors_are_the_laplace_approximations(container, n_classes, options, precision, free):
    X, y = draw(n_classes)
    weight = 1 + np.arange(150) % 4
    summary = LogisticRegression(**options).fit(container(X), y, weight).summary(container(X), y, weight)
    mode, covariance = posterior(X, y, weight, np.array(precision), free)
    assert_allclose(summary.coef.ravel(), mode, rtol=1e-7)
    assert_allclose(summary.covariance, covariance, rtol=1e-6, atol=1e-12)
    scores = np.column_stack([np.zeros(150), np.column_stack([np.ones(150), X]) @ mode.reshape(-1, 4).T])
    assert_allclose(summary.log_likelihood, weight @ special.log_softmax(scores, axis=1)[np.arange(150), y])
    assert summary.covariance_type == "laplace" and "Laplace approximation" in str(summary)
    assert np.isnan([summary.aic, summary.bic, summary.lr_p_value]).all() and "nan" not in str(summary)


def test_every_level_has_a_term_and_the_joint_test_compares_them():
    X, y = draw()
    levels = np.arange(150) % 3
    frame = pd.DataFrame({"g": pd.Categorical(levels), "x": X[:, 0]})
    summary = LogisticRegression().fit(frame, y).summary(frame, y)
    design = np.column_stack([np.eye(3)[levels], X[:, 0]])
    mode, covariance = posterior(design, y, np.ones(150), np.array([0, 1, 1, 1, 1]), [1])
    differences = np.array([[0, 1, -1, 0, 0], [0, 0, 1, -1, 0]])
    wald = differences @ mode @ np.linalg.solve(differences @ covariance @ differences.T, differences @ mode)
    assert summary.names == ["intercept", "g[0]", "g[1]", "g[2]", "x"]
    assert summary.marginal_effects.names == ["g[1]", "g[2]", "x"]
    assert_allclose(summary.covariance, covariance, rtol=1e-6)
    assert_allclose([*summary.joint_tests.statistic, *summary.joint_tests.df], [wald, 2], rtol=1e-6)


def test_a_penalised_fit_to_probabilities():
    X, _ = draw()
    shares = special.expit(X[:, 0] - 2)
    summary = LogisticRegression().fit_grouped(X, shares).summary(X, shares)
    stacked = (np.vstack([X, X]), np.repeat([0, 1], 150), np.append(1 - shares, shares))
    assert_allclose(summary.covariance, posterior(*stacked, np.array([0, 1, 1, 1]), [1])[1], rtol=1e-6)


def test_other_data_and_changed_penalties_are_refused():
    X, y = draw()
    for other in ((X[:100], y[:100]), (X, y[::-1]), (X * 1.1, y)):
        with pytest.raises(ValueError, match="not the data"):
            LogisticRegression().fit(X, y).summary(*other)
    for fitted, changed in (({}, {"C": 0.1}), ({"l1_ratio": 1}, {"l1_ratio": 0}), ({"C": np.inf}, {"C": 1})):
        with pytest.raises(ValueError, match="changed since"):
            LogisticRegression(**fitted).fit(X, y).set_params(**changed).summary(X, y)


REMEDIES = {
    "finite C": {"C": 1.0},
    r"C=np\.inf": {"C": np.inf, "l1_ratio": 0},
    "l1_ratio=0": {"l1_ratio": 0},
    "or firth=True": {"C": 1.0, "firth": True, "l1_ratio": 0, "lower_bounds": None, "penalty_factor": None},
    "positive penalty_factor": {"penalty_factor": None},
    "Refit without them": {"lower_bounds": None},
    "class_weight=None": {"class_weight": None},
    "covariance='sandwich'": {"covariance": "sandwich"},
    "Leave covariance": {"covariance": None},
}


@pytest.mark.parametrize("is_complete", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1},
        {"C": np.inf, "l1_ratio": 1},
        {"C": np.inf, "lower_bounds": -1},
        {"C": np.inf, "class_weight": "balanced"},
        {"C": np.inf, "penalty_factor": [0, 1, 1]},
        {"firth": True, "class_weight": "balanced"},
    ],
    ids=str,
)
def test_every_chain_of_remedies_ends_in_a_table(options, is_complete):
    X, y = draw()
    X, y = X[:30], y[:30]
    X[:, 0] = y if is_complete else y * (np.arange(30) < 15)

    def follow(options, tried):
        assert options not in tried
        model = LogisticRegression(**{name: value for name, value in options.items() if name != "covariance"})
        with warnings.catch_warnings(action="ignore"):
            model.fit(X, y)
            try:
                assert np.isfinite(model.summary(X, y, covariance=options.get("covariance")).std_err[2:]).all()
                return
            except ValueError as error:
                remedies = [change for words, change in REMEDIES.items() if re.search(words, str(error))]
        assert remedies
        for change in remedies:
            follow(options | change, [*tried, options])

    follow(options, [])


@pytest.mark.parametrize("empty", [0, 1, 2])
def test_a_class_with_no_weight_leaves_the_intercepts_no_errors(empty):
    X, y = draw(3)
    weight = 1.0 * (y != empty)
    with pytest.raises(ValueError, match=f"Class {empty} has no weight"):
        LogisticRegression().fit(X, y, weight).summary(X, y, weight)
    assert np.isfinite(LogisticRegression(fit_intercept=False).fit(X, y, weight).summary(X, y, weight).std_err).all()


def test_a_class_with_no_weight_adds_nothing_to_the_null_model():
    X, y = draw(3)
    weight = 1.0 * (y != 1)
    with pytest.warns(UserWarning, match="separation"):
        model = LogisticRegression(C=np.inf).fit(X, y, weight)
    summary = model.summary(X, y, weight)
    counts = np.bincount(y)[[0, 2]]
    assert_allclose(summary.null_log_likelihood, counts @ np.log(counts / counts.sum()))


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_intervals_notice_a_changed_intercept(C):
    X, y = draw()
    model = LogisticRegression(C=C).fit(X, y)
    summary = model.summary(X, y)
    intervals = model.predict_proba_interval(X, summary)
    model.intercept_ += 3
    with pytest.raises(ValueError, match="intercept_ has been changed"):
        model.predict_proba_interval(X, summary)
    del summary._origin["intercept"]  # as in a summary that an earlier release pickled
    assert_allclose(model.predict_proba_interval(X, summary), intervals)


def test_clusters_are_any_labels_with_none_missing():
    X, y = draw()
    model = LogisticRegression(C=np.inf).fit(X, y)
    codes = np.arange(len(y)) % 20
    expected = model.summary(X, y, clusters=codes).std_err
    for clusters in (codes + 0.5, (codes + 0.5).astype(object), codes.astype(str), pd.Categorical(codes)):
        assert_allclose(model.summary(X, y, clusters=clusters).std_err, expected)
    for clusters in (np.where(codes, codes, np.nan), np.where(codes, codes, None), np.c_[codes, codes]):
        with pytest.raises(ValueError, match="one label for each row, with none missing"):
            model.summary(X, y, clusters=clusters)
