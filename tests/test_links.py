"""Links, reference classes and grouped targets, against SciPy and statsmodels."""

import pickle
import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression
from fastlogit.core import links

DISTRIBUTIONS = {"probit": stats.norm, "cloglog": stats.gumbel_l, "cauchit": stats.cauchy}


def draw(distribution, n_rows=400, n_features=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    scores = X @ np.linspace(0.9, -0.6, n_features) + distribution.median() - 0.2
    return X, (rng.random(n_rows) < distribution.cdf(scores)).astype(int)


def draw_classes(n_rows=500, n_features=4, n_classes=4):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n_rows, n_features))
    return X, (X[:, :4] @ rng.standard_normal((4, n_classes)) + rng.gumbel(size=(n_rows, n_classes))).argmax(1)


def terms(link, score, y):
    return np.ravel(links.as_link(link).terms(np.array([float(score)]), np.array([y], np.int32)))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.floats(-30, 30) | st.floats(-1e150, 0))
def test_probit_is_exact(margin):
    loss, slope, _ = terms("probit", margin, 1)
    assert_allclose(loss, -special.log_ndtr(margin), rtol=5e-13)
    assert_allclose(-slope, np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2)), rtol=5e-13)
    assert_array_equal(terms("probit", -margin, 0), terms("probit", margin, 1) * [1, -1, 1])


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.floats(-700, 6))
def test_cloglog_is_exact(score):
    rate = np.exp(score)
    log_cdf = np.log(-np.expm1(-rate)) if score < 0 else np.log1p(-np.exp(-rate))
    assert_allclose(terms("cloglog", score, 1)[:2], [-log_cdf, -rate / np.expm1(rate)], rtol=1e-12)
    assert_allclose(terms("cloglog", score, 0), rate, rtol=1e-14)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.floats(-5, 5) | st.floats(-1e90, 1e90))
def test_cauchit_is_exact(margin):
    tail, density = np.arctan2(1, abs(margin)) / np.pi, 1 / (np.pi * (1 + margin**2))
    loss, hit = (-np.log1p(-tail), 1 - tail) if margin > 0 else (-np.log(tail), tail)
    expected = [loss, -density / hit, density / tail * density / (1 - tail)]
    assert_allclose(terms("cauchit", margin, 1), expected, rtol=1e-14)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("score", [-8.0, -1.0, 0.0, 0.3, 2.5])
def test_curvature_is_the_slopes_derivative(link, score):
    change = (terms(link, score + 1e-5, 1)[1] - terms(link, score - 1e-5, 1)[1]) / 2e-5
    assert_allclose(terms(link, score, 1)[2], change, rtol=1e-6)


def test_curvature_does_not_cancel_in_the_tails():
    assert_allclose(terms("probit", -1e6, 1)[2], 1 - 1e-12, rtol=1e-14)
    assert_allclose(terms("cloglog", -100, 1)[2], np.exp(-100) / 2, rtol=1e-14)
    assert_array_equal(terms("cloglog", 1e5, 1), 0)


@pytest.mark.parametrize("link", [*DISTRIBUTIONS, stats.t(4), stats.gumbel_r(loc=30, scale=2)])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_penalised_fit_meets_the_optimality_conditions(link, l1_ratio, container):
    F = DISTRIBUTIONS.get(link, link)
    X, y = draw(F)
    weight, offset = np.arange(len(y)) % 3, np.cos(np.arange(len(y))) / 2
    model = LogisticRegression(C=0.05, l1_ratio=l1_ratio, link=link, tol=1e-7)
    w = model.fit(container(X), y, weight, offset=offset).coef_[0]
    scores = X @ w + model.intercept_ + offset
    slopes = 0.05 * weight * F.pdf(scores) * np.where(y, -1 / F.cdf(scores), 1 / F.sf(scores))
    pull = slopes @ X + (1 - l1_ratio) * w
    assert abs(slopes.sum()) < 1e-4
    assert (np.abs(pull + l1_ratio * np.sign(w)) < 1e-4 + l1_ratio * (w == 0)).all()


@pytest.mark.parametrize("link", DISTRIBUTIONS)
@pytest.mark.parametrize("shape", [(40_000, 30), (60, 300)], ids=["tall", "wide"])
def test_scipy_link_fits_as_the_compiled_one(link, shape):
    X, y = draw(DISTRIBUTIONS[link], *shape)
    X /= np.sqrt(shape[1])
    ours, theirs = (LogisticRegression(link=F, tol=1e-7).fit(X, y) for F in (link, DISTRIBUTIONS[link]))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("link", ["probit", stats.t(4), 2 * stats.Normal() + 1])
def test_blocks_clones_and_pickles_keep_the_link(link):
    X, y = draw(stats.norm)
    whole = pickle.loads(pickle.dumps(LogisticRegression(C=np.inf, link=link).fit(X, y)))
    parts = clone(whole).fit_blocks([(X[:150], y[:150]), (X[150:], y[150:])])
    assert_allclose(parts.predict_proba(X), whole.predict_proba(X), atol=1e-5)


def test_link_with_bounded_support():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 1))
    y = rng.random(2000) < stats.expon.cdf(0.2 + X[:, 0])
    model = LogisticRegression(C=np.inf, link=stats.expon()).fit(X, y)
    reference = sm.GLM(1 - y, sm.add_constant(X), sm.families.Binomial(sm.families.links.Log()))
    with warnings.catch_warnings(action="ignore"):
        expected = -reference.fit(start_params=[-0.5, 0], tol=1e-14).params
    assert_allclose([*model.intercept_, *model.coef_[0]], expected, rtol=1e-6)


@pytest.mark.parametrize("link", [*DISTRIBUTIONS, stats.gumbel_r(loc=3)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_predictions(link, dtype):
    F = DISTRIBUTIONS.get(link, link)
    X, y = draw(F, 403)
    X = X.astype(dtype)
    model = LogisticRegression(link=link).fit(X, np.array(["no", "yes"])[y])
    scores, p = model.decision_function(X).astype(float), model.predict_proba(X)
    assert p.dtype == dtype
    assert_allclose(p, np.column_stack([F.sf(scores), F.cdf(scores)]), rtol=1e3 * np.finfo(dtype).eps)
    assert_array_equal(model.predict(X) == "yes", p[:, 1] > 0.5)
    assert_allclose(np.exp(model.predict_log_proba(X)), p, rtol=1e-5)
    assert np.isfinite(model.predict_log_proba(1e4 * X)).all()
    with pytest.raises(ValueError, match="only the logit"):
        model.to_sklearn()


def test_probit_outlier():
    X, y = draw(stats.norm, 4000, 2)
    X[0], y[0] = [70.0, 0.0], 0
    model = LogisticRegression(C=np.inf, link="probit").fit(X, y)
    signed = sm.add_constant(X) * (2 * y - 1)[:, None]
    best = optimize.minimize(lambda w: -special.log_ndtr(signed @ w).sum(), np.zeros(3))
    summary = model.summary(X, y)
    assert_allclose(summary.coef, best.x, atol=1e-5)
    assert_allclose(summary.log_likelihood, -best.fun, rtol=1e-10)
    assert np.isfinite(summary.std_err).all()


@pytest.mark.parametrize("link", ["loglog", None, 3, stats.poisson(3), stats.t, stats.norm(scale=-1)])
def test_bad_link(link):
    with pytest.raises(ValueError, match="'link' parameter"):
        LogisticRegression(link=link).fit(*draw(stats.norm))


def test_link_needs_two_classes():
    with pytest.raises(ValueError, match="Only binary"):
        LogisticRegression(link="probit").fit(*draw_classes())


def test_one_iteration_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not LogisticRegression(C=np.inf, link="cauchit", max_iter=1).fit(*draw(stats.cauchy)).converged_


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "newton-cg"}, {"l1_ratio": 0.7}, {"fit_intercept": False}, {"C": np.inf}],
    ids=str,
)
@pytest.mark.parametrize("n_features", [4, 120])
def test_reference_class_is_optimal(options, n_features):
    X, y = draw_classes(3000, n_features)
    model = LogisticRegression(**{"C": 0.1, "reference_class": "c", "tol": 1e-7} | options)
    w = model.fit(X, np.array(list("abcd"))[y]).coef_
    assert not w[2].any() and not model.intercept_[2]
    slopes = special.softmax(X @ w.T + model.intercept_, axis=1) - np.eye(4)[y]
    l1, l2 = model.l1_ratio / model.C, (1 - model.l1_ratio) / model.C
    excess = np.abs(slopes.T @ X + l2 * w + l1 * np.sign(w)) - l1 * (w == 0)
    assert np.delete(excess, 2, axis=0).max() < 5e-3
    assert not model.fit_intercept or np.abs(slopes.sum(axis=0)).max() < 5e-3


def test_reference_class_ignores_bounds():
    model = LogisticRegression(reference_class=0, lower_bounds=0.1).fit(*draw_classes())
    assert not model.coef_[0].any() and model.coef_[1:].min() == 0.1


@pytest.mark.parametrize("label", [0, 1])
def test_reference_class_of_two_is_the_binary_model(label):
    X, y = draw(stats.logistic)
    assert_array_equal(LogisticRegression(reference_class=label).fit(X, y).coef_, LogisticRegression().fit(X, y).coef_)


def test_unknown_reference_class():
    with pytest.raises(ValueError, match="not one of the classes"):
        LogisticRegression(reference_class="z").fit(*draw_classes())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_counts_are_repeated_rows(container, n_classes):
    rng = np.random.default_rng(0)
    X, counts = rng.standard_normal((40, 3)), rng.poisson(1.0, (40, n_classes))
    rows, y = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), n_classes)
    weight, targets = rng.random(40), (counts,) if n_classes > 2 else (counts[:, 1], counts.sum(axis=1))
    grouped = LogisticRegression(tol=1e-8).fit_grouped(container(X), *targets, sample_weight=weight)
    assert_allclose(grouped.coef_, LogisticRegression(tol=1e-8).fit(X[rows], y, weight[rows]).coef_, atol=1e-7)


def test_probability_targets():
    X = draw(stats.logistic)[0]
    p = special.expit(X @ [1, -1, 0.5] + 0.3)
    model = LogisticRegression(C=np.inf).fit_grouped(X, p)
    assert_allclose([*model.intercept_, *model.coef_[0]], [0.3, 1, -1, 0.5], rtol=1e-9)
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X, p)


@pytest.mark.parametrize(
    ("successes", "trials", "cause"),
    [
        ([0, 2, 1], None, "exceeds 1"),
        ([0, 2, 1], [1, 1, 1], "exceeds trials: see row 1"),
        ([0, -1, 1], 2, "negative"),
        ([0, np.nan, 1], 2, "NaN"),
        ([0, 1], 2, "inconsistent"),
        ([0, 1, 1], [2, 2], "shape"),
        ([0, 0, 0], 2, "class 1 has no count"),
        (np.ones((3, 2)), 2, "omit trials"),
    ],
)
def test_bad_counts(successes, trials, cause):
    with pytest.raises(ValueError, match=cause):
        LogisticRegression().fit_grouped(np.eye(3), successes, trials)


def test_bad_value_keeps_its_row_number():
    with pytest.raises(ValueError, match="NaN at row 2"):
        LogisticRegression().fit_grouped(np.array([[0.0], [1.0], [np.nan]]), [1, 1, 1], 2)
