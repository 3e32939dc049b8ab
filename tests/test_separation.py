"""Separation and collinearity, against a linear program and NumPy's rank."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from scipy.linalg import LinAlgWarning
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression

pytestmark = pytest.mark.filterwarnings("error")


def draw(n_rows, n_features=4, strength=1.0, intercept=0.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features))
    return X, (strength * (X[:, 0] - X[:, 1]) + intercept + rng.logistic(size=n_rows) > 0).astype(int)


def is_separated(design, y):
    basis = np.eye(y.max() + 1)[:, 1:]
    margins = np.vstack([np.kron(basis[k] - rival, x) for x, k in zip(design, y, strict=True) for rival in basis])
    return optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun < -1e-6


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([15, 40, 120]), st.integers(2, 3), st.booleans())
def test_verdict_is_the_linear_programs(seed, n_rows, n_classes, intercept):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 2)).round(rng.choice([0, 8]))
    y = (rng.choice([0.5, 5]) * X @ rng.standard_normal((2, n_classes)) + rng.gumbel(size=(n_rows, n_classes))).argmax(
        1
    )
    assume(len(set(y)) == n_classes)
    X = np.column_stack([X, np.eye(3)[rng.choice(3, n_rows, p=[0.6, 0.3, 0.1])][:, rng.integers(3) :]])
    design = np.column_stack([X, np.full(n_rows, float(intercept))])
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LogisticRegression(C=np.inf, fit_intercept=intercept).fit(
            X * 10.0 ** rng.integers(-4, 5, X.shape[1]), y
        )
    text = " ".join(str(warning.message) for warning in caught)
    assert ("separation" in text) == is_separated(design, y)
    assert not (model.converged_ and "separation" in text)
    if "of complete" not in text:
        assert ("collinear in" in text) == (np.linalg.matrix_rank(design) < X.shape[1] + intercept)


@pytest.mark.parametrize("n_rows", [80, 60_000])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_complete_separation(n_rows, link):
    X = draw(n_rows)[0]
    y = X[:, 2] > 0.3
    cure = "firth=True" if link == "logit" else r"finite C\.$"  # Firth's method is only for the logit
    with pytest.warns(ConvergenceWarning, match=f"of complete separation .* column 2: .*{cure}"):
        model = LogisticRegression(C=np.inf, link=link).fit(X, y)
    assert not model.converged_
    with pytest.raises(ValueError, match="separation"):
        model.summary(X, y)


@pytest.mark.parametrize("n_rows", [300, 100_000])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("hidden", [False, True])
def test_a_rare_level_of_one_class(n_rows, container, hidden):
    X, y = draw(n_rows)
    X[:, 3] = X[:, 2] if hidden else 0.0  # hidden: only the difference of two columns separates
    X[np.flatnonzero(y)[[3, 50]], 3] += 1.0
    with pytest.warns(ConvergenceWarning, match=f"quasi-complete .* by {'columns 2, 3' if hidden else 'column 3'}:"):
        assert not LogisticRegression(C=np.inf).fit(container(X), y).converged_
    X[np.flatnonzero(y == 0)[7], 3] += 1.0
    assert LogisticRegression(C=np.inf).fit(container(X), y).converged_


def test_blocks_are_checked():
    X, y = draw(200_000)
    X[:, 2], X[:, 3] = 2 * X[:, 1] + 1, 0.0
    X[np.flatnonzero(y)[[3, 50]], 3] = 1.0
    with (
        pytest.warns(ConvergenceWarning, match="by column 3:"),
        pytest.warns(LinAlgWarning, match="columns 1, 2,"),
    ):
        LogisticRegression(C=np.inf).fit_blocks(list(zip(np.split(X, 4), np.split(y, 4), strict=True)))


def test_wide_sparse_data_is_checked_column_by_column():
    X = sparse.random_array((30_000, 4000), density=0.003, rng=0, format="lil")
    y = np.arange(30_000) % 2
    assert LogisticRegression(C=np.inf).fit(X.tocsr(), y).converged_
    X = sparse.hstack([X, sparse.csr_array(([1.0, 2.0], ([1, 3], [0, 0])), shape=(30_000, 1))])
    with pytest.warns(ConvergenceWarning, match="by column 4000:"):
        LogisticRegression(C=np.inf).fit(X, y)


def test_one_separated_class_and_its_column_names():
    X, y = load_iris(return_X_y=True, as_frame=True)
    with pytest.warns(ConvergenceWarning, match=r"quasi-complete .*'petal length \(cm\)'"):
        LogisticRegression(C=np.inf).fit(X, y)
    assert LogisticRegression().fit(X, y).converged_


@pytest.mark.parametrize("options", [{"strength": 300.0}, {"intercept": -9.0}], ids=str)
def test_no_false_alarm_near_separation(options):
    assert LogisticRegression(C=np.inf).fit(*draw(100_000, 20, **options)).converged_


def test_no_false_alarm_from_a_polynomial_in_years_or_an_outlier():
    X, y = draw(2000)
    year = np.round(2005 + 8 * X[:, 2])
    X[np.argmax(y), 0] = 1e12
    X = np.column_stack([X[:, :2], year, year**2])
    assert np.isfinite(LogisticRegression(C=np.inf).fit(X, y).summary(X, y).std_err).all()


@pytest.mark.parametrize("n_rows", [500, 60_000])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_dummy_trap(n_rows, link):
    X, y = draw(n_rows, 2)
    X = np.column_stack([X, np.eye(4)[np.arange(n_rows) % 4]])
    with pytest.warns(LinAlgWarning, match="collinear in columns 2, 3, 4, 5,"):
        model = LogisticRegression(C=np.inf, link=link).fit(X, y)
    reference = {"logit": sm.Logit, "probit": sm.Probit}[link](y, X).fit(disp=0)
    assert model.converged_
    assert_allclose(model.predict_proba(X)[:, 1], reference.predict(), atol=2e-3 if n_rows > 500 else 1e-8)
    summary = model.summary(X, y)
    assert_array_equal(np.isnan(summary.std_err), [1, 0, 0, 1, 1, 1, 1])
    assert_array_equal(np.isnan(summary.marginal_effects.std_err), [0, 0, 1, 1, 1, 1])
    assert_allclose([*summary.std_err[1:3], summary.aic], [*reference.bse[:2], reference.aic], rtol=1e-6)


@pytest.mark.parametrize("firth", [False, True])
def test_a_repeated_column_leaves_the_intercept_alone(firth):
    X, y = draw(200, 3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(d=X[:, 1] - 3 * X[:, 2])
    with pytest.warns(LinAlgWarning, match="columns 'b', 'c', 'd',"):
        summary = LogisticRegression(C=np.inf, firth=firth).fit(frame, y).summary(frame, y)
    reduced = LogisticRegression(C=np.inf, firth=firth).fit(X, y).summary(X, y)
    assert_allclose(summary.conf_int()[:2], reduced.conf_int()[:2], rtol=1e-6)
    assert np.isnan(summary.conf_int()[2:]).all() and "collinear" in str(summary)
