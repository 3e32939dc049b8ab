"""Seeded awkward problems against plain NumPy and SciPy: on both sides of each routing threshold, and by every route.

A route may only save time. So each is also forced on problems that it does not suit, and must still end at the optimum.
"""

import numpy as np
import pytest
import reference
from scipy import sparse

from fastlogit import LogisticRegression
from fastlogit.core import threads, tuning
from fastlogit.solvers import solve
from fastlogit.solvers.strategy import Stage

WIDE = tuning.ROW_SPACE_MIN_FEATURES
MANY = tuning.WORKING_SET_MIN_FEATURES
TALL = int(tuning.SUBSAMPLE_MIN_ROWS / tuning.SUBSAMPLE_MAX_SHARE)
# (rows, features, classes), in pairs that straddle a threshold.
SHAPES = [
    *[(300, 12, 2), (20_000, 12, 2)],  # one compiled call
    *[(40, WIDE, 2), (40, WIDE + 1, 2)],  # the row space, by its columns
    *[(75, 150, 2), (76, 150, 2)],  # ... and by its rows
    *[(400, MANY, 2), (400, MANY + 1, 2)],  # a working set
    *[(TALL - 1, 90, 2), (TALL + 1, 90, 2)],  # a subsample
    *[(1500, 20, 3), (1500, 20, 12)],  # diagonal blocks
]
SMOOTH_ROUTES = [
    ("subsample", "quasi-newton"),
    ("row-space", "quasi-newton"),
    ("dual-epochs", "newton-cg"),
    (None, "block-quasi-newton"),
    (None, "newton-cg"),
    (None, "safe-newton-cg"),
]
L1_ROUTES = [("subsample", "sampled-proximal-newton"), (None, "proximal-cg"), (None, "safe-proximal-cg")]


def problem(seed, n_rows, n_features, n_classes):
    """Return an awkward table, now and then with an outlying cell or uneven weights, and its C."""
    X, y = reference.awkward(seed, n_rows, n_features, n_classes)
    rng = np.random.default_rng([seed, 1])
    if rng.random() < 0.4:
        column = rng.integers(n_features)
        X[rng.integers(n_rows), column] += rng.choice([-1, 1]) * 10.0 ** rng.uniform(2, 5) * X[:, column].std()
    weight = np.exp(2 * rng.standard_normal(n_rows)) if rng.random() < 0.3 else None
    return X, y, weight, 10.0 ** rng.uniform(-3, 2)


def rare_columns_with_outliers(seed, n_rows):
    rng = np.random.default_rng(seed)
    X, y = reference.gaussian(seed, n_rows, 7, 3)
    X[:, 4:] = rng.random((len(X), 3)) < 1e-3
    for column in range(3, 7):
        X[rng.integers(len(X)), column] = rng.choice([-1, 1]) * 10.0 ** rng.uniform(4, 7)
    return X, y


def assert_optimal(model, X, y, weight):
    coef = (model.coef_, model.intercept_)
    value = reference.objective(X, y, *coef, model.C, model.l1_ratio, weight)
    assert model.converged_
    if model.l1_ratio:
        assert value <= (1 + 1e-6) * reference.split_lbfgs(X, y, coef, model.C, model.l1_ratio, weight)
        return
    optimum = reference.newton(X, y, model.C, weight)
    assert value <= (1 + 1e-6) * reference.objective(X, y, *optimum, model.C, 0.0, weight)
    ours, theirs = (reference.loss_terms(X, y, *found)[2] for found in (coef, optimum))
    assert np.abs(ours - theirs).max() < 0.01


def force_route(monkeypatch, start, method, fallback):
    """Make the next fit take this start and method, with a fallback too dear to call on lightly."""
    choose = solve.choose
    monkeypatch.setattr(tuning, "TINY_PASS_WORK", 0)

    def choose_once(*arguments, **options):
        monkeypatch.setattr(solve, "choose", choose)
        ladder = (Stage(method, 0.0), Stage(fallback, tuning.BEARABLE_HESSIAN_WORK))
        return choose(*arguments, **options)._replace(
            gap=1e-6, is_small=False, starts=(start,) if start else (), ladder=ladder
        )

    monkeypatch.setattr(solve, "choose", choose_once)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("repeat", range(3))
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_across_the_thresholds(shape, repeat, l1_ratio, monkeypatch):
    if repeat:  # the compiled routes would take nearly all of these
        for name in ("TINY_PASS_WORK", "SMALL_HESSIAN_WORK", "SMALL_L1_PASS_WORK"):
            monkeypatch.setattr(tuning, name, 0)
    X, y, weight, C = problem(sum(shape) + 1000 * repeat, *shape)
    assert_optimal(LogisticRegression(C=C, l1_ratio=l1_ratio).fit(X, y, weight), X, y, weight)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("start", "method"), SMOOTH_ROUTES + L1_ROUTES)
def test_by_every_route(start, method, seed, monkeypatch):
    has_l1 = (start, method) in L1_ROUTES
    n_rows, n_features = {"row-space": (30, 40), "subsample": (8000, 10)}.get(start, (1500, 15))
    X, y, weight, C = problem(seed, n_rows, n_features, 3 if seed % 2 or "block" in method else 2)
    if start == "dual-epochs":
        X = X / np.linalg.norm(X, axis=1, keepdims=True)
        weight = None
    force_route(monkeypatch, start, method, "proximal-newton" if has_l1 else "newton-cholesky")
    is_sparse = start == "dual-epochs" or (start is None and seed >= 3)
    model = LogisticRegression(C=C, l1_ratio=0.7 * has_l1).fit(sparse.csr_matrix(X) if is_sparse else X, y, weight)
    assert model.strategy_.split(" > ")[0] in (start, method)
    assert_optimal(model, X, y, weight)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("seed", range(16))
def test_epochs_under_an_l1_penalty(seed, is_compiled, monkeypatch):
    monkeypatch.setattr(tuning, "TINY_PASS_WORK", 1e9 * is_compiled)
    rng = np.random.default_rng(seed)
    is_tfidf = seed % 4 < 2
    X, y = reference.text(seed, 200, 500, 2 + seed % 2, length=int(rng.choice([20, 150])), tfidf=is_tfidf)
    weight = rng.uniform(0, 3, len(y)) if rng.random() < 0.5 else None
    l1_ratio = 1.0 if seed < 8 else rng.uniform(0.1, 0.4)
    model = LogisticRegression(C=10 ** rng.uniform(-1, 0.5) * (4 if is_tfidf else 1), l1_ratio=l1_ratio)
    with threads.split_everything():
        model.set_params(n_jobs=int(rng.choice([1, 4]))).fit(X, y, weight)
    assert model.strategy_.startswith("proximal-epochs" if l1_ratio == 1 else "dual-epochs")
    assert np.count_nonzero(model.coef_[:, np.unique(X.indices)] == 0) > 0
    assert_optimal(model, X, y, weight)


@pytest.mark.parametrize("seed", range(12))
def test_outliers_that_alone_carry_a_rare_column(seed):
    X, y = rare_columns_with_outliers(seed, 25_000)
    assert_optimal(LogisticRegression(C=0.05).fit(X, y), X, y, None)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"C": 1e6}, {"solver": "newton-cg"}], ids=str)
@pytest.mark.parametrize("n_rows", [100, 20_000])
def test_a_constant_timestamp_changes_nothing(n_rows, options):
    X, y = reference.gaussian(0, n_rows, 5)
    stamped = np.column_stack([X, np.full(n_rows, 1.7e18)])
    model = LogisticRegression(**options).fit(stamped, y)
    expected = LogisticRegression(**options).fit(X, y).predict_proba(X)
    assert model.converged_
    assert np.abs(model.predict_proba(stamped) - expected).max() < 1e-3


@pytest.mark.parametrize("seed", [60, 80])
def test_proximal_conjugate_gradients_see_a_valley_between_copies_of_a_column(seed, monkeypatch):
    X, y, weight, C = problem(seed, 1500, 15, 2)
    force_route(monkeypatch, None, "proximal-cg", "proximal-newton")
    model = LogisticRegression(C=C, l1_ratio=0.7).fit(X, y, weight)
    exact = LogisticRegression(C=C, l1_ratio=0.7, solver="newton-cholesky", tol=1e-6).fit(X, y, weight)
    ours, least = (reference.objective(X, y, fit.coef_, fit.intercept_, C, 0.7, weight) for fit in (model, exact))
    assert ours <= (1 + 1e-6) * least


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.parametrize(("seed", "n_features"), [(68, 5), (56, 12), (3, 30)])
def test_an_outlier_that_a_sampled_hessian_draws_by_chance(seed, n_features, l1_ratio):
    """It is on its own class's side, so the optimum is that of the other rows. Its position decides if it is drawn."""
    X, y = reference.gaussian(seed, 20_000, n_features)
    clean = LogisticRegression(l1_ratio=l1_ratio, solver="newton-cholesky").fit(X, y)
    least = reference.objective(X, y, clean.coef_, clean.intercept_, l1_ratio=l1_ratio)
    for row in range(10_800, 10_815):
        outlier = X[row].copy()
        outlier[1] = np.copysign(1e9, clean.coef_[0, 1])
        with_outlier = (np.insert(X, row, outlier, axis=0), np.insert(y, row, 1))
        model = LogisticRegression(l1_ratio=l1_ratio).fit(*with_outlier)
        assert model.converged_
        assert reference.objective(*with_outlier, model.coef_, model.intercept_, l1_ratio=l1_ratio) < (1 + 1e-6) * least


@pytest.mark.parametrize("seed", [37, 40, 60, 113, 119, 236, 244])
def test_one_outlying_row_does_not_hide_an_outlying_cell(seed):
    rng = np.random.default_rng(seed)
    X, y = reference.gaussian(seed, 7000, 7)
    X[0] *= 1e10
    X[1, rng.integers(7)] = rng.choice([-1, 1]) * 1e7
    model = LogisticRegression(l1_ratio=1).fit(X, y)
    others = LogisticRegression(l1_ratio=1, tol=1e-6).fit(np.delete(X, 1, axis=0), np.delete(y, 1))
    ours, theirs = (reference.objective(X, y, fit.coef_, fit.intercept_, l1_ratio=1) for fit in (model, others))
    assert model.converged_
    assert ours <= (1 + 1e-6) * theirs


@pytest.mark.parametrize("options", [{"l1_ratio": 0.05}, {"l1_ratio": 1}, {"lower_bounds": -1e9}], ids=str)
@pytest.mark.parametrize("difference", [1e-3, 1e-4, 1e-5])
def test_a_weak_penalty_does_not_hide_nearly_collinear_columns(difference, options, monkeypatch):
    X, y = reference.gaussian(0, 3000, 12, 8)
    X[:, 0] = X[:, 1] + difference * X[:, 0]
    force_route(monkeypatch, None, "proximal-cg", "proximal-newton")
    model = LogisticRegression(C=1e12, **options).fit(X, y)
    optimum = reference.newton(X, y, 1e12)
    ours, theirs = (
        reference.objective(X, y, *coef, 1e12, model.l1_ratio) for coef in ((model.coef_, model.intercept_), optimum)
    )
    assert model.converged_
    assert ours <= (1 + 1e-6) * theirs


@pytest.mark.filterwarnings("ignore:X is rank deficient")
@pytest.mark.parametrize(
    "options", [{"C": np.inf}, {"C": 1e25, "l1_ratio": 1}, {"C": np.inf, "lower_bounds": -1e15}], ids=str
)
@pytest.mark.parametrize("difference", [1e-8, 1e-10])
@pytest.mark.parametrize("shape", [(400, 2), (5000, 2), (5000, 3)], ids=str)
def test_a_signal_that_a_gram_matrix_loses_is_fitted(shape, difference, options):
    """The signal lies between two nearly equal columns. Two others are exactly equal, and must stay harmless."""
    apart, y = reference.gaussian(0, shape[0], 5, shape[1])
    X = np.column_stack([apart, apart[:, -1]])
    X[:, 1] = apart[:, 0] + difference * apart[:, 1]
    apart[:, 1] = (X[:, 1] - X[:, 0]) / difference
    model = LogisticRegression(**options).fit(X, y)
    least = reference.objective(apart, y, *reference.newton(apart, y, 1e12), np.inf)
    assert reference.objective(X, y, model.coef_, model.intercept_, np.inf) <= (1 + 1e-6) * least
