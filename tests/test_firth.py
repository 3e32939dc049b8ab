"""Firth's fit and its profiles, against their definitions and a many-start SciPy search."""

import pickle
import pickletools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from firth_reference import Problem, least_loss, maximum_near, penalised_loss, small_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from sklearn.exceptions import ConvergenceWarning
from test_inference import draw

from fastlogit import LogisticRegression
from fastlogit.inference import firth, firth_bases, firth_profiles, firth_search

pytestmark = pytest.mark.filterwarnings("error")

# Summaries that version 0.1.0 made of `released_data()`, with a dense X, a column-major one, a sparse one and no
# intercept, and of small_problem(LOWER_MAXIMUM), where it stopped at a lower maximum.
RELEASED = Path(__file__).parent / "fixtures" / "firth-summaries-0.1.0.pickle"
LOWER_MAXIMUM = 10049
CRITICAL = stats.chi2(1).isf(0.05)


def released_data():
    return np.column_stack([np.arange(14.0), np.arange(14) % 3]), np.arange(14) % 5 > 1


def unweighted(X, y):
    return Problem(X, y, np.ones(len(y)), np.zeros(len(y)))


def fit(problem, **options):
    return LogisticRegression(firth=True).fit(problem.X, problem.y, problem.weight, offset=problem.offset, **options)


def summarise(problem):
    return fit(problem).summary(problem.X, problem.y, problem.weight, offset=problem.offset)


def loss_only(coef, *data):
    return penalised_loss(coef, *data)[0]


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=2), st.lists(st.integers(1, 30), min_size=2, max_size=2))
def test_adds_a_half_to_each_cell(first, second):
    counts = np.array([first if any(first) else [0, 1], second])
    model = LogisticRegression(firth=True).fit_grouped([[1.0], [0.0]], counts)
    assert_allclose(model.predict_proba([[1.0], [0.0]]), (counts + 0.5) / (counts.sum(axis=1) + 1)[:, None], rtol=1e-8)


@pytest.mark.parametrize("separated", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_profiles(separated, intercept):
    X, y = draw(40, 2)
    y = (X[:, 0] > 0.5).astype(int) if separated else y
    weight, offset = 1.0 + np.arange(40) % 2, np.cos(np.arange(40)) / 4
    model = LogisticRegression(firth=True, fit_intercept=intercept).fit(X, y, weight, offset=offset)
    ours, data = (
        model.summary(X, y, weight, offset=offset),
        (sm.add_constant(X) if intercept else X, y, weight, offset),
    )
    best = optimize.minimize(loss_only, np.zeros(2 + intercept), data, jac="3-point", tol=1e-9)
    assert_allclose(ours.coef, best.x, rtol=1e-5)
    assert_close([ours.penalized_log_likelihood, *model.coef_[0]], [-best.fun, *ours.coef[-2:]])

    def ratio(j, value):
        def loss(rest):
            return loss_only(np.insert(rest, j, value), *data)

        # The penalty is not convex, and under separation a profile has several branches.
        starts = np.delete(best.x, j) * np.random.default_rng(0).uniform(0, 3, (1 + 9 * separated, len(best.x) - 1))
        return 2 * (min(optimize.minimize(loss, start).fun for start in starts) - best.fun)

    for j, bounds in enumerate(ours.conf_int(0.1)):
        assert bounds[0] < ours.coef[j] < bounds[1]
        assert_allclose([ratio(j, bound) for bound in bounds], stats.chi2(1).isf(0.1), rtol=1e-5)
        assert_allclose(ours.p_value[j], stats.chi2(1).sf(ratio(j, 0.0)), rtol=1e-5)
    null = optimize.minimize_scalar(lambda b: loss_only(np.array([b, 0, 0][not intercept :]), *data), (-1, 1))
    assert_close(ours.lr_statistic, 2 * (null.fun - best.fun))


def test_large_fit_is_stationary():
    X, y = draw(30_000, 20)
    model = LogisticRegression(firth=True).fit(sparse.csr_array(X), y)
    design, p = sm.add_constant(X), model.predict_proba(X)[:, 1]
    scaled = design * np.sqrt(p * (1 - p))[:, None]
    leverage = (np.linalg.qr(scaled)[0] ** 2).sum(axis=1)
    assert np.abs((y - p + leverage * (0.5 - p)) @ design).max() < 1e-6


@pytest.mark.parametrize(
    ("options", "n_classes", "cause"),
    [
        ({"C": 2}, 2, "replaces"),
        ({"lower_bounds": 0}, 2, "replaces"),
        ({"link": "probit"}, 2, "logit"),
        ({}, 3, "binary"),
    ],
)
def test_refusals(options, n_classes, cause):
    with pytest.raises(ValueError, match=cause):
        LogisticRegression(firth=True, **options).fit(*draw(60, 2, n_classes))


@pytest.mark.parametrize("seed", [*range(8), 10002, 10005, 10007, 10015, 10025, 10026, 10034, 10049])
def test_scipy_finds_nothing_higher_or_wider(seed):
    """On the seeds after the first eight, a single climb or a single branch gives a wrong answer."""
    problem = small_problem(seed)
    summary = summarise(problem)
    least = loss_only(summary.coef, problem.design, *problem[1:])
    assert_close(summary.penalized_log_likelihood, -least)
    assert least_loss(problem, summary.coef, 12) > least - 1e-6
    for term, (lower, upper) in enumerate(summary.conf_int()):
        claims = {lower: CRITICAL, upper: CRITICAL, 0.0: stats.chi2(1).isf(summary.p_value[term])}
        for value, ratio in claims.items():
            assert 2 * (least_loss(problem, summary.coef, 5, term, value) - least) > ratio - 1e-4


@pytest.mark.parametrize(
    ("seed", "highest"),
    [
        (20243, [-180.459, -215.931, 137.056]),
        (100881, [4.453, 17.694, -9.916]),
        (120222, [1.976, -2.725, -4.206, 36.779, 0.008]),
        (120666, [-22.167, -13.15, 29.39, -14.274]),
    ],
)
def test_a_highest_maximum_with_a_narrow_basin(seed, highest):
    """Each is the best of 3,000 independent climbs from random starts, few of which reach it."""
    problem = small_problem(seed)
    model = fit(problem)
    assert_allclose(np.append(model.intercept_, model.coef_), maximum_near(problem, highest)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("seed", "term", "upper"), [(20162, 2, 15.595435), (120053, 4, 8.729035), (121955, 3, 48.052492)]
)
def test_an_interval_covers_the_island_of_a_steep_lower_maximum(seed, term, upper):
    """Each end is where SciPy finds the ratio to be critical, on the branch of a maximum that few climbs reach."""
    assert_allclose(summarise(small_problem(seed)).conf_int()[term, 1], upper, rtol=1e-5)


def test_a_higher_level_searches_for_lower_maxima(monkeypatch):
    def search(likelihood, first, constraint, hints=(), margin=firth_search.MARGIN):
        return firth_search.Maxima([first], margin > 3)

    summary = summarise(small_problem(LOWER_MAXIMUM))
    monkeypatch.setattr(firth_profiles, "search", search)
    summary.conf_int(0.05)
    with pytest.warns(ConvergenceWarning, match="may be too short"):
        summary.conf_int(0.01)


def test_separated_data_too_large_for_the_search_of_bases_warn(monkeypatch):
    monkeypatch.setattr(firth_bases, "_LEVEL_SCORES", 0)
    with pytest.warns(ConvergenceWarning, match="a higher one may exist"):
        fit(small_problem(20243))


def test_the_start_does_not_choose_the_maximum():
    problem = small_problem(LOWER_MAXIMUM)
    lower = pickle.loads(RELEASED.read_bytes())["lower maximum"].coef
    model = fit(problem, coef_init=np.roll(lower, -1))
    assert_close(model.coef_, fit(problem).coef_)
    assert not np.allclose(model.coef_[0], lower[1:], rtol=0.1)


@pytest.mark.parametrize("outlier", [1e2, 1e4, 1e6, 1e9])
@pytest.mark.parametrize("start", [None, [1.0]])
def test_an_outlier_makes_a_second_maximum(outlier, start):
    """One maximum fits the other rows. At the other the outlier is near the boundary, and the slope near zero."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 1))
    y = (X[:, 0] + rng.logistic(size=100) > 0).astype(int)
    X[np.argmax(y)] = outlier
    problem = unweighted(X, y)
    data = (problem.design, *problem[1:])
    slopes = np.geomspace(0.01 / outlier, 3, 400)
    model = fit(problem, coef_init=start)
    intercepts = [model.intercept_[0], 0.0]
    least = min(loss_only(np.array([intercept, slope]), *data) for slope in slopes for intercept in intercepts)
    assert loss_only(np.append(model.intercept_, model.coef_), *data) <= least + 1e-9


def test_an_interval_spans_both_of_two_close_maxima():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 2))
    y = (X.sum(axis=1) / np.sqrt(2) + rng.logistic(size=200) > 0).astype(int)
    X[np.argmax(y), 0] = 1e6
    problem = unweighted(X, y)
    summary = summarise(problem)
    upper = summary.conf_int()[1, 1]
    assert summary.coef[1] < 1e-5 and upper > 1
    assert_close(2 * (least_loss(problem, np.ones(3), 0, 1, upper) + summary.penalized_log_likelihood), CRITICAL)


def test_rows_whose_score_is_the_profiled_term():
    """Where x is zero, holding the intercept holds the score, so no start can move those rows."""
    rng = np.random.default_rng(0)
    for _ in range(25):
        X = np.array([2.0, 0.0] * 5)[:, None]
        problem = Problem(X, rng.permutation([0] * 6 + [1] * 4), np.ones(10), 1.5 * rng.standard_normal(10))
        summary = summarise(problem)
        least = least_loss(problem, summary.coef, 5, 0, 0.0)
        assert_allclose(summary.p_value[0], stats.chi2(1).sf(2 * (least + summary.penalized_log_likelihood)), atol=1e-4)
        assert np.isfinite(summary.conf_int()).all()


@pytest.mark.parametrize("shape", [(200, 3), (500, 10), (5000, 10)])
def test_well_determined_fits_do_not_search(shape, monkeypatch):
    def refuse(*_):
        pytest.fail("A search ran.")

    monkeypatch.setattr(firth, "search", refuse)
    monkeypatch.setattr(firth_profiles, "search", refuse)
    X, y = draw(*shape)
    model = LogisticRegression(firth=True).fit(X, y)
    assert model.n_passes_ <= 25
    assert np.isfinite(model.summary(X, y).to_frame().to_numpy()).all()


def test_a_rare_separated_level_in_a_large_table_is_not_in_doubt():
    X, y = draw(30_000, 20)
    X[:, 0] = 0.0
    X[np.flatnonzero(y)[:3], 0] = 1.0
    model = LogisticRegression(firth=True).fit(X, y)
    assert model.converged_ and model.n_passes_ < 400  # from 130 to 260, as rounding falls


def test_separation_with_many_parameters_warns_at_the_users_line():
    X = np.random.default_rng(0).standard_normal((100, 40))
    with pytest.warns(ConvergenceWarning, match="a higher one may exist") as caught:
        LogisticRegression(firth=True).fit(X, X[:, 0] > 0)
    assert [warning.filename for warning in caught] == [__file__]


def test_unsearched_branches_are_named_on_every_use(monkeypatch):
    def search(likelihood, first, constraint, *rest):
        """Leave no budget for the searches of branches, but all of it for that of the estimate."""
        with monkeypatch.context() as patch:
            if len(constraint.rows):
                patch.setattr(firth_search, "_SEARCH_WORK", 0)
                patch.setattr(firth_search, "_LEAST_ROUNDS", 1)
            return firth_search.search(likelihood, first, constraint, *rest)

    summary = summarise(small_problem(10002))
    monkeypatch.setattr(firth_profiles, "search", search)
    for use in (summary.conf_int, summary.conf_int, summary.to_frame):
        with pytest.warns(ConvergenceWarning, match="could not be searched in full") as caught:
            use()
        assert any(re.search(r"intervals of .*x\d.* may be too short", str(warning.message)) for warning in caught)
        assert {warning.filename for warning in caught} == {__file__}


def test_a_step_limit_is_reported_alone():
    problem = small_problem(LOWER_MAXIMUM)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model = LogisticRegression(firth=True, max_iter=1).fit(problem.X, problem.y)
    assert len(caught) == 1 and not model.converged_


def test_a_pickle_names_only_public_classes():
    summary = summarise(small_problem(LOWER_MAXIMUM))
    p_value = summary.p_value
    stored = pickle.dumps(summary, protocol=2)  # which spells out each class in one place
    classes = {name for opcode, name, _ in pickletools.genops(stored) if opcode.name == "GLOBAL"}
    assert {name for name in classes if "fastlogit" in name} == {
        "fastlogit.inference.summary FirthSummary",
        "fastlogit.inference.summary MarginalEffects",
    }
    assert_array_equal(pickle.loads(stored).conf_int(), summary.conf_int())
    assert_array_equal(pickle.loads(stored).p_value, p_value)


@pytest.mark.parametrize("name", ["dense", "column-major", "sparse", "no intercept"])
def test_released_pickles_give_their_intervals(name):
    X, y = released_data()
    expected = LogisticRegression(firth=True, fit_intercept=name != "no intercept").fit(X, y).summary(X, y)
    released = pickle.loads(RELEASED.read_bytes())[name]
    for summary in (released, pickle.loads(pickle.dumps(released))):
        assert_close(summary.to_frame().to_numpy(), expected.to_frame().to_numpy())


def test_released_pickles_open_without_the_private_classes_they_name():
    script = f"""
import pathlib, pickle
from fastlogit.inference import firth, information, summary
for name in ("Space", "Factor", "_Uncentred"):
    vars(information).pop(name, None)
print(pickle.loads(pathlib.Path({str(RELEASED)!r}).read_bytes())["no intercept"].conf_int().shape)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "(2, 2)"


def test_a_released_summary_of_a_lower_maximum_says_so():
    summary = pickle.loads(RELEASED.read_bytes())["lower maximum"]
    with pytest.warns(ConvergenceWarning, match="not the highest maximum"):
        summary.conf_int()
