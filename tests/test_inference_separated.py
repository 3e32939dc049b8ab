"""Summaries under quasi-complete separation, against a linear program and fits to the rows that it leaves."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, sparse, special
from sklearn.datasets import load_iris

from fastlogit import LogisticRegression
from fastlogit.plot.forest import coefficients

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*because of .*separation", "ignore::scipy.linalg.LinAlgWarning"
)


def summarise(X, y, fit={}, **asked):  # noqa: B006
    return LogisticRegression(**{"C": np.inf} | fit).fit(X, y).summary(X, y, **asked)


def prose(summary):
    return " ".join(str(summary).split())


def margins_of(design, y, n_classes):
    """Return the gradient of each row's score for its own class less its score for each class."""
    basis = np.eye(n_classes)[:, 1:]
    return np.vstack([np.kron(basis[k] - rival, x) for x, k in zip(design, y, strict=True) for rival in basis])


def raisable(margins, signs=None):
    """Return which margins a direction can raise while it lowers none. It has these `signs`, if they are given."""
    count, size = margins.shape
    costs = np.append(np.zeros(size), -np.ones(count))
    limits = {1: (1, None), 0: (0, 0), -1: (None, -1), None: (None, None)}
    bounds = [limits[sign] for sign in signs or [None] * size] + [(0, 1)] * count
    return optimize.linprog(costs, np.hstack([-margins, np.eye(count)]), np.zeros(count), bounds=bounds).x[size:] > 0.5


def limit_fit(design, y, is_ruled_out):
    """Return the coefficients against class 0, the Hessian and the log-likelihood, without some classes in each row."""
    n_free = is_ruled_out.shape[1] - 1
    coef = np.zeros((n_free, design.shape[1]))
    for _ in range(150):
        scores = np.column_stack([np.zeros(len(y)), design @ coef.T])
        p = special.softmax(np.where(is_ruled_out, -np.inf, scores), axis=1)
        curvature = (p[:, :, None] * (np.eye(n_free + 1) - p[:, None, :]))[:, 1:, 1:]
        hessian = np.einsum("ikm,ia,ib->kamb", curvature, design, design).reshape(coef.size, -1)
        step = np.linalg.pinv(hessian, 1e-11) @ ((np.eye(n_free + 1)[y] - p)[:, 1:].T @ design).ravel()
        coef += step.reshape(coef.shape) / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-10:
            break
    return coef, hessian, np.log(p[np.arange(len(y)), y]).sum()


@settings(max_examples=120)
@given(st.integers(0, 10**6), st.sampled_from([25, 60]), st.integers(2, 3), st.booleans(), st.booleans())
@example(30, 12, 3, True, True)  # in these, coefficients can grow huge along flat directions
@example(606, 12, 3, True, True)
@example(1192, 25, 2, True, True)
@example(213, 12, 4, True, True)
@example(1269, 12, 2, True, False)
def test_the_summary_is_the_fit_to_what_the_linear_program_leaves(seed, n_rows, n_classes, intercept, is_sparse):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, 1)).round(rng.choice([0, 8]))
    y = (rng.choice([0.5, 3]) * x * rng.standard_normal(n_classes) + rng.gumbel(size=(n_rows, n_classes))).argmax(1)
    assume(len(set(y)) == n_classes)
    shares = [rng.permutation([0.55, 0.3, 0.1, 0.05]) for _ in range(2)]
    X = np.hstack([x, *(np.eye(4)[rng.choice(4, n_rows, p=own)][:, 1:] for own in shares)])
    design = sm.add_constant(X, has_constant="add") if intercept else X
    margins = margins_of(design, y, n_classes)
    is_ruled_out = raisable(margins).reshape(n_rows, n_classes)
    is_decided = is_ruled_out.sum(axis=1) == n_classes - 1
    given_X = sparse.csr_array(X) if is_sparse else X
    options = {"fit_intercept": intercept, "reference_class": 0}
    if is_decided.all():
        with pytest.raises(ValueError, match="of complete separation"):
            summarise(given_X, y, options)
        return
    summary = summarise(given_X, y, options)
    coef, hessian, log_likelihood = limit_fit(design, y, is_ruled_out)
    null = linalg.null_space(margins[~is_ruled_out.ravel()])
    is_defined = np.abs(null).sum(axis=1) < 1e-6
    assert (summary.n_decided, summary.n_obs) == (is_decided.sum(), n_rows - is_decided.sum())
    assume(linalg.null_space(hessian, 1e-9).shape == null.shape)  # if not, the maximum is too flat for the reference
    assert summary.rank == coef.size - null.shape[1]
    signs = np.where(np.isinf(summary.coef), np.sign(summary.coef), 0).ravel().tolist()
    assert_array_equal(raisable(margins, signs), is_ruled_out.ravel())
    assert_array_equal(np.isfinite(summary.std_err.ravel()), is_defined)
    assert_allclose(summary.log_likelihood, log_likelihood)
    assert_allclose(summary.coef.ravel()[is_defined], coef.ravel()[is_defined], rtol=1e-6, atol=1e-8)
    errors = np.sqrt(np.linalg.pinv(hessian, 1e-11).diagonal()[is_defined])
    assert_allclose(summary.std_err.ravel()[is_defined], errors, rtol=1e-5)


def draw(n_rows=500):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((n_rows, 2)), np.zeros((n_rows, 2))])
    return X, (X[:, 0] + rng.logistic(size=n_rows) > 0).astype(int)


@pytest.mark.parametrize("n_rows", [500, 40_000])
@pytest.mark.parametrize(("link", "theirs"), [("logit", sm.Logit), ("probit", sm.Probit)])
@pytest.mark.parametrize("clustered", [False, True])
def test_columns_that_separate_in_turn(n_rows, link, theirs, clustered):
    X, y = draw(n_rows)
    ones, zeros = np.flatnonzero(y)[:5], np.flatnonzero(y == 0)[:2]
    X[ones, 2] = 1.0
    X[[ones[0], *zeros], 3] = 1.0  # it separates only once the rows of column 2 are gone
    left = ~X[:, 2:].any(axis=1)
    clusters = np.arange(n_rows) % 40
    ours = summarise(X, y, {"link": link}, clusters=clusters if clustered else None)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": clusters[left]}} if clustered else {}
    fit = theirs(y[left], sm.add_constant(X[left, :2])).fit(disp=0, tol=1e-12, **robust)
    assert_allclose(ours.coef, [*fit.params, np.inf, -np.inf], rtol=1e-6)
    assert_allclose(ours.std_err, [*fit.bse, np.nan, np.nan], rtol=1e-6)
    assert_allclose([ours.n_obs, ours.bic, ours.lr_statistic, ours.lr_df], [fit.nobs, fit.bic, fit.llr, 2], rtol=1e-6)
    effects = fit.get_margeff()
    assert_allclose(ours.marginal_effects.coef, [*effects.margeff, np.nan, np.nan], rtol=1e-6)
    assert_allclose(ours.marginal_effects.std_err, [*effects.margeff_se, np.nan, np.nan], rtol=1e-6)
    assert "decide 7 observations" in prose(ours)
    assert str(pickle.loads(pickle.dumps(ours))) == str(ours)


def test_a_link_that_is_not_convex():
    X, y = draw()
    X[np.flatnonzero(y)[:4], 2] = 1.0
    left = X[:, 2] == 0
    ours, reduced = summarise(X[:, :3], y, {"link": "cauchit"}), summarise(X[left, :2], y[left], {"link": "cauchit"})
    assert_allclose([ours.coef, ours.std_err], [[*reduced.coef, np.inf], [*reduced.std_err, np.nan]], rtol=1e-6)


def test_a_difference_of_columns_with_weights_and_offsets():
    X, y = draw()
    X[:, 2] = X[:, 3] = np.cos(np.arange(500))
    decided = np.flatnonzero(y)[[1, 2, 4]]
    X[decided, 3] += 1.0
    weight, offset = 1 + np.arange(500) % 3, np.sin(np.arange(500))
    ours = LogisticRegression(C=np.inf).fit(X, y, weight, offset=offset).summary(X, y, weight, offset=offset)
    left = np.delete(np.arange(500), decided)
    design = sm.add_constant(X[left, :3])
    fit = sm.GLM(y[left], design, sm.families.Binomial(), offset[left], freq_weights=weight[left]).fit(tol=1e-13)
    assert_allclose(ours.coef, [*fit.params[:3], -np.inf, np.inf], rtol=1e-6)
    assert_allclose([*ours.std_err[:3], ours.null_deviance], [*fit.bse[:3], fit.null_deviance], rtol=1e-6)
    assert ours.n_decided == weight[decided].sum()


def test_groups_are_decided_whole():
    X = np.array([[1.0, 0], [2, 0], [3, 0], [4, 0], [2, 1], [3, 1]])
    died, exposed = np.array([2, 7, 14, 19, 0, 0]), np.full(6, 20)
    ours = LogisticRegression(C=np.inf).fit_grouped(X, died, exposed).summary(X, died, trials=exposed)
    fit = sm.GLM(np.column_stack([died, exposed - died])[:4], sm.add_constant(X[:4, 0]), sm.families.Binomial()).fit()
    assert (ours.n_obs, ours.n_decided, ours.coef[2]) == (4, 2, -np.inf)
    assert_allclose([*ours.std_err[:2], ours.deviance, ours.aic], [*fit.bse, fit.deviance, fit.aic], rtol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_reference_level_that_separates_gives_way_to_the_next(intercept):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"h": rng.choice(list("uv"), 600), "g": rng.choice(list("abcd"), 600), "x": rng.random(600)})
    y = np.where(frame.g == "a", 1, np.where(frame.g == "d", 0, frame.x + rng.logistic(size=600) > 0))
    X = frame.astype({"g": "category", "h": "category"})
    model = LogisticRegression(C=np.inf, fit_intercept=intercept).fit(X, y)
    ours = model.summary(X, y)
    is_left = frame.g.isin(["b", "c"])
    fit = smf.logit(f"y ~ {int(intercept)} + h + g + x", frame.assign(y=y)[is_left]).fit(disp=0)
    table = ours.to_frame()
    assert ours.reference_levels["g"] == "g[b]"
    assert table.coef[["g[a]", "g[d]"]].tolist() == [np.inf, -np.inf]
    assert_allclose(table.drop(["g[a]", "g[d]"])[["coef", "std_err"]].T, [fit.params, fit.bse], rtol=1e-6)
    assert_allclose(ours.joint_tests.to_frame().loc["g", ["statistic", "df"]], [fit.tvalues["g[T.c]"] ** 2, 1])
    intervals = model.predict_proba_interval(X, ours)[:, 1]
    assert np.isnan(intervals[~is_left]).all()
    assert_allclose(intervals[is_left], fit.get_prediction().conf_int(), rtol=1e-6)
    ax = coefficients(ours, pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert {"g[a] (infinite)", "g[c]"} < {label.get_text() for label in ax.get_yticklabels()}


def test_a_separated_class_leaves_the_contrast_of_the_others():
    X, y = load_iris(return_X_y=True)
    ours = summarise(X, y)
    fit = sm.Logit(y[50:] - 1, sm.add_constant(X[50:])).fit(disp=0)
    assert (ours.reference, ours.classes, ours.n_decided) == (1, [0, 2], 50)
    assert not np.isfinite(ours.coef[0]).any()
    assert_allclose([ours.coef[1], ours.std_err[1]], [fit.params, fit.bse], rtol=1e-6)
    assert_allclose([ours.lr_statistic, ours.lr_df], [fit.llr, 4], rtol=1e-6)
    assert "decide 50 observations and rule out some classes in 100 observations" in prose(ours)


def test_an_unpenalised_column_of_a_penalised_model():
    X, y = draw()
    X = X[:, :3]
    X[np.flatnonzero(y)[:4], 2] = 1.0
    left = X[:, 2] == 0
    ours, reduced = (
        summarise(X, y, {"C": 0.1, "penalty_factor": [1, 1, 0]}),
        summarise(X[left, :2], y[left], {"C": 0.1}),
    )
    assert_allclose([ours.coef, ours.std_err], [[*reduced.coef, np.inf], [*reduced.std_err, np.nan]], rtol=1e-6)


def test_many_rare_levels():
    rng = np.random.default_rng(0)
    levels = np.minimum(rng.geometric(0.02, 3000), 400)
    y = (rng.random(3000) < 0.3).astype(int)
    X = pd.DataFrame({"g": pd.Categorical(levels)})
    ours = summarise(X, y)
    table = pd.crosstab(levels, y)
    with np.errstate(divide="ignore"):
        log_odds = np.log(table[1] / table[0]).to_numpy()
    variances = (1 / table).sum(axis=1).to_numpy()
    assert np.isinf(log_odds).sum() > 50
    assert ours.n_decided == table[np.isinf(log_odds)].to_numpy().sum()
    assert_allclose(ours.coef[1:], log_odds[1:] - log_odds[0], atol=1e-9)
    assert_allclose(np.nan_to_num(ours.std_err[1:], nan=np.inf), np.sqrt(variances[1:] + variances[0]), rtol=1e-5)


@pytest.mark.parametrize(
    ("oddity", "seed"),
    [("ignored outliers", seed) for seed in (1, 5, 105)]
    + [("heavy tails", seed) for seed in (11, 195, 287)]
    + [("tiny weights", seed) for seed in (882, 2390)],
)
def test_rows_that_the_fit_gets_far_wrong_hide_no_separation(oddity, seed):
    rng = np.random.default_rng(seed)
    n_classes, n_features = (2, 12) if seed % 3 else (3, 6)
    X = rng.normal(size=(60, n_features)) * (rng.random((60, n_features)) < rng.choice([0.07, 0.15, 0.3]))
    y = rng.integers(n_classes, size=60)
    weight = 1.0 * rng.integers(3, size=60)
    if oddity == "ignored outliers":
        X[weight == 0] *= 1e4
    elif oddity == "heavy tails":
        X *= np.exp(2 * rng.normal(size=X.shape))
    else:
        weight *= 10.0 ** rng.integers(-9, 1, size=60)
    rows = np.flatnonzero(weight)
    is_raised = raisable(margins_of(sm.add_constant(X)[rows], y[rows], n_classes)).reshape(-1, n_classes)
    summary = LogisticRegression(C=np.inf).fit(X, y, weight).summary(X, y, weight)
    assert_allclose(summary.n_decided, weight[rows] @ (is_raised.sum(axis=1) == n_classes - 1))
