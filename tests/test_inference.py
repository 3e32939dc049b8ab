"""Summaries against statsmodels."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special, stats
from sklearn.exceptions import NotFittedError
from statsmodels.tools.numdiff import approx_fprime, approx_hess

from fastlogit import LogisticRegression
from fastlogit.plot.forest import coefficients

GLM_LINKS = {
    "logit": sm.families.links.Logit(),
    "probit": sm.families.links.Probit(),
    "cloglog": sm.families.links.CLogLog(),
    "cauchit": sm.families.links.Cauchy(),
}


def draw(n_rows=600, n_features=3, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n_rows, n_features))
    scores = Z @ rng.standard_normal((n_features, n_classes)) / np.sqrt(n_features)
    return (Z + 1) * np.geomspace(0.5, 5, n_features), (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def summarise(X, y, link="logit", **options):
    return LogisticRegression(C=np.inf, link=link).fit(X, y).summary(X, y, **options)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "link", "shape"),
    [
        (sm.Logit, "logit", (600, 3, 2)),
        (sm.Logit, "logit", (50_000, 40, 2)),
        (sm.Probit, "probit", (600, 3, 2)),
        (sm.Probit, stats.norm(), (600, 3, 2)),
        (sm.MNLogit, "logit", (600, 4, 3)),
        (sm.MNLogit, "logit", (600, 2, 5)),
    ],
    ids=["logit", "large", "probit", "scipy", "3 classes", "5 classes"],
)
def test_matches_statsmodels(model, link, shape):
    X, y = draw(*shape)
    ours, theirs = summarise(X, y, link), model(y, sm.add_constant(X)).fit(disp=0, tol=1e-12)
    for name, other in {"coef": "params", "std_err": "bse", "z": "tvalues", "p_value": "pvalues"}.items():
        assert_close(getattr(ours, name), getattr(theirs, other).T)
    assert_close(ours.covariance, theirs.cov_params())
    assert_close(ours.conf_int(0.1), theirs.conf_int(0.1))
    assert_close(
        [ours.log_likelihood, ours.null_log_likelihood, ours.aic, ours.bic, ours.mcfadden_r2, ours.deviance],
        [theirs.llf, theirs.llnull, theirs.aic, theirs.bic, theirs.prsquared, -2 * theirs.llf],
    )
    assert_close([ours.lr_statistic, ours.lr_df, ours.lr_p_value], [theirs.llr, theirs.df_model, theirs.llr_pvalue])
    effects = theirs.get_margeff()
    assert_close(ours.marginal_effects.coef, effects.margeff.T)
    assert_close(ours.marginal_effects.std_err, effects.margeff_se.T)


@pytest.mark.parametrize(
    ("model", "link", "n_classes"),
    [(sm.Logit, "logit", 2), (sm.Probit, "probit", 2), (sm.MNLogit, "logit", 3)],
)
@pytest.mark.parametrize("n_clusters", [None, 3, 5000])
def test_robust_errors(model, link, n_classes, n_clusters):
    X, y = draw(40_000, 3, n_classes)  # clusters that span chunks, and chunks within one cluster
    reference = model(y, sm.add_constant(X))
    if n_clusters:
        clusters = np.random.default_rng(0).integers(n_clusters, size=len(y))
        ours = summarise(X, y, link, clusters=clusters / 2)
        theirs = reference.fit(disp=0, cov_type="cluster", cov_kwds={"groups": clusters})
    else:
        ours, theirs = summarise(X, y, link, covariance="sandwich"), reference.fit(disp=0, cov_type="HC0")
    assert_close(ours.covariance, theirs.cov_params())
    if n_classes == 2:
        assert_close(ours.marginal_effects.std_err, theirs.get_margeff().margeff_se)


@pytest.mark.parametrize("link", GLM_LINKS)
@pytest.mark.usefixtures("unconverted")
@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
def test_weights_offsets_and_both_informations(link, container):
    X, y = draw()
    weight, offset = 1 + np.arange(len(y)) % 4, np.sin(np.arange(len(y))) / 2
    glm = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(GLM_LINKS[link]), offset, freq_weights=weight)
    theirs = glm.fit(tol=1e-13, tol_criterion="params")
    model = LogisticRegression(C=np.inf, link=link).fit(container(X), y, weight, offset=offset)
    for kind in ("observed", "expected"):
        ours = model.summary(container(X), y, weight, offset=offset, covariance=kind)
        assert_close(ours.coef, theirs.params)
        assert_close(ours.covariance, np.linalg.inv(-glm.hessian(theirs.params, observed=kind == "observed")))
    assert_close(
        [ours.log_likelihood, ours.null_deviance, ours.bic],
        [theirs.llf, theirs.null_deviance, theirs.bic_llf],
    )


@pytest.mark.parametrize("size", [1e-12, 1 / 3, 1e7 / 3])
def test_weights_of_any_size_add_up_to_the_observations(size):
    X, y = draw(300)
    summary = LogisticRegression(C=np.inf).fit(X, y, size).summary(X, y, size)
    assert summary.n_obs == float(f"{300 * size:.1g}")
    assert_close(summary.bic, 4 * np.log(300 * size) - 2 * size * summarise(X, y).log_likelihood)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_weights_count_rows(n_classes):
    X, y = draw(200, 3, n_classes)
    weight, rows = np.arange(200) % 3, np.repeat(np.arange(200), np.arange(200) % 3)
    model = LogisticRegression(C=np.inf).fit(X, y, weight)
    ours, repeated = model.summary(X, y, weight), summarise(X[rows], y[rows])
    assert_close(ours.marginal_effects.to_frame(), repeated.marginal_effects.to_frame())
    assert str(ours) == str(repeated)
    # A weighted row is one independent unit: it is the cluster of its copies, less the small-sample factor.
    n_units, n_rows = np.count_nonzero(weight), len(rows)
    factor = n_units / (n_units - 1) * (n_rows - 1) / (n_rows - ours.rank)
    clustered = summarise(X[rows], y[rows], clusters=rows)
    assert_close(model.summary(X, y, weight, covariance="sandwich").covariance * factor, clustered.covariance)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize(("kind", "cov_type"), [("observed", "nonrobust"), ("sandwich", "HC0")])
def test_grouped_summary(link, kind, cov_type):
    rng = np.random.default_rng(0)
    X, trials = rng.standard_normal((50, 2)), rng.integers(1, 12, 50)
    successes = rng.binomial(trials, special.expit(X[:, 0]))
    model = LogisticRegression(C=np.inf, link=link).fit_grouped(X, successes, trials)
    ours = model.summary(X, successes, trials=trials, covariance=kind)
    glm = sm.GLM(
        np.column_stack([successes, trials - successes]),
        sm.add_constant(X),
        sm.families.Binomial(GLM_LINKS[link]),
    )
    theirs = glm.fit(method="newton", tol=1e-12, cov_type=cov_type)
    assert_close([*ours.coef, *ours.std_err], [*theirs.params, *theirs.bse])
    assert_close(
        [ours.log_likelihood, ours.deviance, ours.null_deviance, ours.aic, ours.bic],
        [theirs.llf, theirs.deviance, theirs.null_deviance, theirs.aic, theirs.bic_llf],
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_an_intercept(n_classes):
    X, y = draw(600, 3, n_classes)
    design, model = sm.add_constant(X), LogisticRegression(C=np.inf, fit_intercept=False)
    own, usual = model.fit(design, y).summary(design, y), summarise(X, y)
    assert_close(own.covariance, usual.covariance)
    assert_close([own.lr_statistic, own.lr_df], [usual.lr_statistic, usual.lr_df])
    none = model.fit(X, y).summary(X, y)
    assert_close(none.std_err.ravel(), sm.MNLogit(y, X).fit(disp=0).bse.T.ravel())
    assert_close([none.null_log_likelihood, none.lr_df], [-600 * np.log(n_classes), 3 * (n_classes - 1)])


def test_the_null_model_of_a_softmax_keeps_its_offset():
    X, y = draw(300, 2, 3)
    offset = np.sin(np.arange(900.0)).reshape(300, 3)
    ours = LogisticRegression(C=np.inf).fit(X, y, offset=offset).summary(X, y, offset=offset)
    null = optimize.minimize(lambda b: -special.log_softmax(offset + b, axis=1)[np.arange(300), y].sum(), np.zeros(3))
    assert_close([ours.null_log_likelihood, ours.lr_df], [-null.fun, 4])


def test_table_is_against_the_reference_class():
    X, y = draw(600, 2, 3)
    labels = np.array(["a", "b", "c"])[y]
    model = LogisticRegression(C=np.inf, reference_class="b").fit(pd.DataFrame(X, columns=["u", "v"]), labels)
    ours = model.summary(pd.DataFrame(X, columns=["u", "v"]), labels)
    theirs = sm.MNLogit(np.array([1, 0, 2])[y], sm.add_constant(X)).fit(disp=0)
    assert (ours.reference, ours.classes, ours.names) == ("b", ["a", "c"], ["intercept", "u", "v"])
    assert_close(ours.covariance, theirs.cov_params())
    assert_close(ours.odds_ratios, np.exp(theirs.params.T))
    assert_close(ours.to_frame().loc[("c", "v"), ["coef", "std_err"]], [theirs.params[2, 1], theirs.bse[2, 1]])


def test_any_link_has_observed_errors_and_marginal_effects():
    X, y = draw()
    F, design = stats.t(3), sm.add_constant(X)
    ours = summarise(X, y, F)
    hessian = approx_hess(ours.coef, lambda w: -F.logcdf((2 * y - 1) * (design @ w)).sum())
    assert_allclose(np.linalg.inv(ours.covariance), hessian, rtol=1e-4)
    jacobian = approx_fprime(ours.coef, lambda w: F.pdf(design @ w).mean() * w[1:], centered=True)
    assert_close(ours.marginal_effects.std_err**2, np.diag(jacobian @ ours.covariance @ jacobian.T))
    assert not hasattr(ours, "odds_ratios")


@pytest.mark.parametrize(
    "options",
    [{"tol": 0.01, "solver": "newton-cg"}, {"penalty_factor": np.zeros(30), "C": 1}],
    ids=["loose", "no factor"],
)
def test_summary_polishes_and_leaves_the_model_alone(options):
    X, y = draw(20_000, 30)
    X, order = X.astype(np.float32), np.random.default_rng(0).permutation(len(y))
    model = LogisticRegression(**{"C": np.inf} | options).fit(X, y)
    before = pickle.dumps(model)
    ours = pickle.loads(pickle.dumps(model.summary(X[order], y[order])))
    assert_allclose(ours.coef, sm.Logit(y, sm.add_constant(X.astype(float))).fit(disp=0).params, rtol=1e-10)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("shift", [0.0, 1e4])
def test_a_small_summary_is_the_general_one(shift):
    X, y = draw()
    X[:, 0] += shift
    model = LogisticRegression(C=np.inf).fit(X, y)
    with mock.patch("fastlogit.estimators.summaries.summarise", side_effect=AssertionError):
        small = model.summary(X, y)
    general = model.summary(X, y, np.ones(len(y)))
    assert str(small) + str(small.marginal_effects) == str(general) + str(general.marginal_effects)
    assert_close(small.covariance, general.covariance)
    assert_close(model.predict_proba_interval(X, small), model.predict_proba_interval(X, general))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_intervals_cover_at_the_nominal_rate(link):
    rng, truth, hits = np.random.default_rng(0), np.array([0.3, 1.0, -0.5]), []
    for _ in range(600):
        X = rng.standard_normal((500, 2))
        noise = rng.logistic(size=500) if link == "logit" else rng.standard_normal(500)
        lower, upper = summarise(X, truth[0] + X @ truth[1:] + noise > 0, link).conf_int().T
        hits.append((lower < truth) & (truth < upper))
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / 600))


@pytest.mark.parametrize(
    ("options", "asked", "cause"),
    [
        ({"C": 1.0, "l1_ratio": 0.5}, {}, "An L1 penalty"),
        ({"lower_bounds": 0.0}, {}, "bounds"),
        ({"class_weight": "balanced"}, {}, "sandwich"),
        ({"firth": True}, {"covariance": "sandwich"}, "profile"),
        ({}, {"covariance": "HC3"}, "must be one of"),
        ({}, {"covariance": "cluster"}, "needs clusters"),
        ({}, {"clusters": np.zeros(600)}, "at least 2"),
        ({}, {"clusters": np.arange(5)}, "inconsistent"),
        ({}, {"clusters": np.full(600, np.nan)}, "none missing"),
        ({}, {"sample_weight": np.full(600, 2)}, "not the data"),
        ({}, {"offset": np.full(600, 0.01)}, "not the data"),
    ],
)
def test_refusals(options, asked, cause):
    X, y = draw()
    model = LogisticRegression(**{"C": np.inf} | options).fit(X, y)
    with pytest.raises(ValueError, match=cause):
        model.summary(X, y, **asked)


def test_other_data_and_changed_models_are_refused():
    X, y = draw()
    with pytest.raises(NotFittedError):
        LogisticRegression(C=np.inf).summary(X, y)
    with pytest.raises(ValueError, match="fitted with a penalty"):
        LogisticRegression().fit(X, y).set_params(C=np.inf).summary(X, y)
    model = LogisticRegression(C=np.inf).fit(X, y)
    for other in ((X[1:], y[1:]), (X, y[::-1]), (X, y + 1), (X * 1.01, y)):
        with pytest.raises(ValueError, match="not the data"):
            model.summary(*other)
    with pytest.raises(ValueError, match="NaN at row 0"):
        model.summary(X * np.nan, y)
    with pytest.raises(ValueError, match="alpha"):
        model.summary(X, y).conf_int(95)


def test_a_huge_covariance_is_refused():
    X = sparse.csr_array((np.ones(4), [0, 0, 0, 0], np.arange(5)), shape=(4, 200_000))
    model = LogisticRegression(C=np.inf, fit_intercept=False).fit(X, [0, 1, 1, 0])
    with pytest.raises(ValueError, match="GB of memory"):
        model.summary(X, [0, 1, 1, 0])


def test_names_stay_text():
    X, y = draw(300, 2, 3)
    X, y = pd.DataFrame(X, columns=["<script>&", "$a_\n\x1b[1m$"]), np.array(["<b>", "<i>", "_$^$"])[y]
    summary = summarise(X, y)
    html = summary._repr_html_() + summary.marginal_effects._repr_html_()
    assert "&lt;script&gt;&amp;" in html and not any(tag in html for tag in ("<script", "<b>", "<i>"))
    assert "\x1b" not in str(summary)
    assert len({len(line) for line in str(summary).splitlines()[1:] if line and not line.startswith("class")}) == 1
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = coefficients(summary, figure.subplots())
    figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["<i>", "_$^$"]


def test_forest_plot_shows_the_intervals():
    summary = summarise(*draw())
    ax = coefficients(summary, pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x0", "x1", "x2"]
    assert_array_equal(ax.lines[-1].get_xdata(), summary.coef[1:])
    assert_array_equal(np.array(ax.collections[0].get_segments())[:, :, 0], summary.conf_int()[1:])
