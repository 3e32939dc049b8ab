"""Summaries of tables with categorical columns, against statsmodels' formulas and one-hot fits."""

import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from statsmodels.tools.numdiff import approx_fprime

from fastlogit import LogisticRegression

pytestmark = pytest.mark.filterwarnings("error")


def draw(n_classes=2, n_shops=4, n_rows=1500):
    rng = np.random.default_rng(0)
    colour, shop = rng.integers(3, size=n_rows), rng.integers(n_shops, size=n_rows)
    age = rng.normal(50, 10, n_rows)
    scores = np.outer(age - 50, rng.normal(0, 0.03, n_classes)) + rng.normal(0, 0.4, (3, n_classes))[colour]
    colours = pd.Categorical.from_codes(colour, ["red", "green", "blue"])
    X = pd.DataFrame({"colour": colours, "shop": pd.Categorical(shop), "age": age})
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def in_polars(X):
    columns = {name: X[name].astype(str).tolist() for name in ("colour", "shop")}
    kinds = {name: pl.Enum(list(map(str, X[name].cat.categories))) for name in columns}
    return pl.DataFrame(columns | {"age": X.age.to_numpy()}, schema_overrides=kinds)


def one_hot(X, drop_first=True):
    return pd.get_dummies(X, drop_first=drop_first, dtype=float).pipe(lambda f: f[[*f.columns[1:], "age"]]).to_numpy()


def summarise(X, y, fit={}, **asked):  # noqa: B006
    return LogisticRegression(**{"C": np.inf} | fit).fit(X, y).summary(X, y, **asked)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("library", [pd.DataFrame, in_polars])
@pytest.mark.parametrize("n_shops", [4, 50])
@pytest.mark.parametrize(("link", "cov_type"), [("logit", "nonrobust"), ("probit", "HC0"), ("logit", "cluster")])
def test_matches_statsmodels_formulas(library, n_shops, link, cov_type):
    X, y = draw(2, n_shops)
    clusters = np.arange(len(y)) % 300
    asked = {"nonrobust": {}, "HC0": {"covariance": "sandwich"}, "cluster": {"clusters": clusters}}[cov_type]
    model = LogisticRegression(C=np.inf, link=link).fit(library(X), y)
    ours = model.summary(library(X), y, **asked)
    options = {"cov_type": cov_type} | ({"cov_kwds": {"groups": clusters}} if cov_type == "cluster" else {})
    theirs = getattr(smf, link)("y ~ colour + shop + age", X.assign(y=y)).fit(disp=0, tol=1e-12, **options)
    assert ours.names == [name.replace("[T.", "[").lower() for name in theirs.params.index]
    assert ours.reference_levels == {"colour": "colour[red]", "shop": "shop[0]"}
    assert_close(ours.coef, theirs.params)
    assert_close(ours.covariance, theirs.cov_params())
    assert_close([ours.aic, ours.lr_statistic, ours.lr_df], [theirs.aic, theirs.llr, theirs.df_model])
    tests = theirs.wald_test_terms(scalar=True).table.loc[["colour", "shop"]]
    assert_close(ours.joint_tests.to_frame(), tests[["statistic", "df_constraint", "pvalue"]].astype(float))
    intervals = model.predict_proba_interval(library(X[:40]), ours, alpha=0.1)
    assert_close(intervals[:, 1], theirs.get_prediction(X[:40]).conf_int(alpha=0.1))
    assert_close(intervals[:, 0], 1 - intervals[:, 1, ::-1])
    frame = ours.to_frame(0.1)
    if link == "logit":
        odds = np.exp(np.column_stack([theirs.params, theirs.conf_int(0.1)]))
        assert_close(frame[["odds_ratio", "odds_lower", "odds_upper"]], odds)
    else:
        assert "odds_ratio" not in frame


def probabilities(coef, design):
    return special.softmax(np.column_stack([np.zeros(len(design)), design @ coef.reshape(-1, design.shape[1]).T]), 1)


@pytest.mark.parametrize(("n_classes", "n_shops"), [(2, 4), (3, 4), (3, 35)])
def test_effects_intervals_and_tests_follow_the_delta_method(n_classes, n_shops):
    X, y = draw(n_classes, n_shops)
    design = sm.add_constant(one_hot(X))
    model = LogisticRegression(C=np.inf).fit(X, y)
    ours = model.summary(X, y)
    theirs = sm.MNLogit(y, design).fit(disp=0, tol=1e-12)
    coef, covariance = theirs.params.T.ravel(), theirs.cov_params()
    assert_close(ours.covariance, covariance)

    def with_errors(function):
        jacobian = approx_fprime(coef, lambda w: function(w).ravel(), centered=True)
        return function(coef), np.sqrt(np.diag(jacobian @ covariance @ jacobian.T)).reshape(function(coef).shape)

    def changes(w):
        rows = [np.column_stack([design[:, 0], np.tile(own, (len(y), 1)), design[:, 3:]]) for own in np.eye(3)[:, 1:]]
        red, green, blue = (probabilities(w, own).mean(axis=0) for own in rows)
        return np.column_stack([green - red, blue - red])[n_classes == 2 :]

    effects = np.reshape([ours.marginal_effects.coef, ours.marginal_effects.std_err], (2, -1, design.shape[1] - 1))
    assert_allclose(effects[..., :2], with_errors(changes), rtol=1e-5)
    slopes = theirs.get_margeff()
    assert_close(effects[..., -1], np.array([slopes.margeff[-1], slopes.margeff_se[-1]])[:, n_classes == 2 :])
    log_odds, errors = with_errors(lambda w: special.logit(probabilities(w, design[:5])))
    bounds = log_odds[..., None] + errors[..., None] * stats.norm.ppf([0.025, 0.975])
    assert_allclose(model.predict_proba_interval(X[:5], ours), special.expit(bounds), rtol=1e-5)
    tested = np.flatnonzero(np.isin(np.arange(len(coef)) % design.shape[1], [1, 2]))
    wald = coef[tested] @ np.linalg.solve(covariance[np.ix_(tested, tested)], coef[tested])
    assert_close([ours.joint_tests.statistic[0], ours.joint_tests.df[0]], [wald, len(tested)])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("asked", [{"covariance": "sandwich"}, {"clusters": np.arange(1500) % 7}], ids=["rows", "few"])
def test_sparse_dense_and_categorical_columns_agree(n_classes, asked):
    X, y = draw(n_classes, 45)
    dense = summarise(one_hot(X), y, **asked)
    for other in (summarise(sparse.csr_array(one_hot(X)), y, **asked), summarise(X, y, **asked)):
        assert_close(other.covariance, dense.covariance)
        assert_close(other.marginal_effects.std_err[..., -1], dense.marginal_effects.std_err[..., -1])


def test_without_an_intercept_the_tests_and_effects_are_the_same():
    X, y = draw(2, 45)
    usual, own = summarise(X, y), summarise(X, y, {"fit_intercept": False})
    assert own.names[:3] == ["colour[red]", "colour[green]", "colour[blue]"]
    assert_close(own.joint_tests.to_frame(), usual.joint_tests.to_frame())
    assert_close(own.marginal_effects.to_frame(), usual.marginal_effects.to_frame())
    assert_close([own.lr_statistic, own.lr_df], [usual.lr_statistic, usual.lr_df])


def test_levels_that_never_occur_are_left_out_and_do_not_count_toward_the_limit():
    X, y = draw()
    wide = X.assign(shop=X.shop.cat.set_categories(range(-5, 20_000)))
    assert str(summarise(wide, y)) == str(summarise(X, y))
    assert "Reference levels, held at zero: colour[red], shop[0]." in str(summarise(X, y))


def test_firths_joint_test_of_two_levels_is_the_terms_own():
    X, y = draw(2, 2, 80)
    ours, encoded = summarise(X, y, {"firth": True}), summarise(one_hot(X), y, {"firth": True})
    assert_close(ours.conf_int(), encoded.conf_int())
    assert ours.joint_tests.df.tolist() == [2, 1]
    assert_close(ours.joint_tests.p_value[1], encoded.p_value[3])


def test_names_for_plain_matrices():
    X, y = draw()
    codes = np.column_stack([X.age, X.colour.cat.codes])
    assert summarise(codes, y, names=("age", "code")).marginal_effects.names == ["age", "code"]
    named = summarise(codes.astype(int), y, {"categorical_features": [1]}, names=["age", "<b>"])
    assert (named.names, named.joint_tests.names) == (["intercept", "age", "<b>[1]", "<b>[2]"], ["<b>"])
    assert "<b>" not in named._repr_html_()
    for names in ("ab", ["a"], ["a", "a"]):
        with pytest.raises(ValueError, match="each of the 2 columns"):
            summarise(codes, y, names=names)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("kept_bytes", [0, 2**24])
def test_a_summary_outlives_its_rows_and_pickles_none_of_them(container, kept_bytes, monkeypatch):
    monkeypatch.setattr("fastlogit.inference.analysis._KEPT_BYTES", kept_bytes)
    X, y = draw(n_rows=5000)
    expected = summarise(one_hot(X), y).marginal_effects.to_frame()
    rows, weight = container(one_hot(X)), np.ones(len(y))
    summary = LogisticRegression(C=np.inf).fit(rows, y, weight).summary(rows, y, weight)
    rows *= 2
    weight[::2] = 0
    stored = pickle.dumps(summary)
    assert len(stored) < len(y)
    assert_close(pickle.loads(stored).marginal_effects.to_frame(), expected)


def test_intervals_refuse_what_they_cannot_use():
    X, y = draw()
    model = LogisticRegression(C=np.inf).fit(X, y)
    summary = pickle.loads(pickle.dumps(model.summary(X, y)))
    shifted = special.logit(model.predict_proba_interval(X[:3], summary, offset=[1, 2, 3])[:, 1])
    assert_close(shifted - special.logit(model.predict_proba_interval(X[:3], summary)[:, 1]), [[1, 1], [2, 2], [3, 3]])
    with pytest.raises(TypeError, match=r"model\.summary"):
        model.predict_proba_interval(X, 0.05)
    with pytest.raises(ValueError, match="another fit"):
        model.predict_proba_interval(X, summarise(X[1:], y[1:]))
    with pytest.raises(ValueError, match="alpha"):
        model.predict_proba_interval(X, summary, alpha=95)
    with pytest.raises(ValueError, match="age"):
        model.predict_proba_interval(X.assign(age=np.nan), summary)
    with pytest.raises(ValueError, match="pink"):
        model.predict_proba_interval(X.assign(colour="pink"), summary)


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "patience"), [(1, False, 2), (0, True, 0), (0, False, 0), (0, True, 99)]
)
def test_long_work_shows_progress_to_those_who_watch(verbose, is_terminal, patience, capsys, monkeypatch):
    X, y = draw(n_rows=200)
    summary = summarise(X, y, {"firth": True, "verbose": verbose})
    monkeypatch.setattr("fastlogit.inference.progress._PATIENCE", patience - 1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    str(summary) + str(summary.marginal_effects)
    shown = capsys.readouterr().err
    for task in ("Firth's intervals", "Firth's p-values", "marginal effects"):
        assert (task in shown) == bool(verbose or (is_terminal and not patience))
