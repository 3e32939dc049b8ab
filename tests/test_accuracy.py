"""At default settings the objective is within 1e-6 of the optimum, by every route."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression

pytestmark = pytest.mark.usefixtures("unconverted")
FORMS = st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_matrix])


def value(model, X, y, **options):
    return reference.objective(X, y, model.coef_, model.intercept_, model.C, model.l1_ratio, **options)


def gap(model, X, y, **options):
    optimum = reference.newton(X, y, model.C, fit_intercept=model.fit_intercept, **options)
    assert model.converged_
    return value(model, X, y, **options) / reference.objective(X, y, *optimum, model.C, **options) - 1


def lbfgs_gap(model, X, y, weight=None):
    """For problems too wide for exact Newton: how much more L-BFGS-B gains from the model."""

    def evaluate(x):
        W = x.reshape(len(model.coef_), -1)
        loss, slopes, _ = reference.loss_terms(X, y, W[:, :-1], W[:, -1], weight)
        gradient = np.column_stack([(X.T @ slopes).T + W[:, :-1] / model.C, slopes.sum(axis=0) * model.fit_intercept])
        return loss + (W[:, :-1] ** 2).sum() / 2 / model.C, gradient.ravel()

    x = np.column_stack([model.coef_, model.intercept_]).ravel()
    best = optimize.minimize(evaluate, x, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 0, "maxiter": 200})
    assert model.converged_
    return evaluate(x)[0] / best.fun - 1


@pytest.mark.parametrize("solver", ["auto", "newton-cg", "newton-cholesky"])
@given(
    st.integers(0, 10**6),
    st.integers(20, 3000),
    st.integers(1, 30),
    st.sampled_from([2, 2, 4]),
    st.integers(-4, 4),
    FORMS,
    st.booleans(),
)
def test_awkward_tables(solver, seed, n_rows, n_features, n_classes, log_C, form, fit_intercept):
    X, y = reference.awkward(seed, n_rows, n_features, n_classes)
    model = LogisticRegression(C=10.0**log_C, solver=solver, fit_intercept=fit_intercept).fit(form(X), y)
    assert gap(model, X, y) < 1e-6


@pytest.mark.parametrize(("seed", "n_classes"), [(0, 2), (1, 2), (2, 2), (3, 3)])
def test_tall_tables_with_sampled_hessians(seed, n_classes):
    X, y = reference.awkward(seed, 40_000, 20, n_classes)
    assert gap(LogisticRegression().fit(X, y), X, y) < 1e-6


def test_rare_categories_of_one_class():
    X, y = reference.gaussian(0, 60_000, 20)
    rare = np.zeros((len(y), 10))
    rare[np.flatnonzero(y == 0)[:200], np.arange(200) % 10] = 1
    X = np.hstack([X, rare])
    assert gap(LogisticRegression(C=1e4).fit(X, y), X, y) < 1e-6


@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
@pytest.mark.parametrize(("n_rows", "huge"), [(200, 1e100), (200, 1e12), (30_000, 999_999_999.0)])
def test_one_huge_entry_does_not_freeze_its_column(solver, n_rows, huge):
    X, y = reference.gaussian(0, n_rows, 3)
    coef, intercept = reference.newton(X[1:], y[1:])
    X[0, 0], y[0] = huge, coef[0, 0] > 0
    model = LogisticRegression(solver=solver).fit(X, y)
    assert value(model, X, y) / reference.objective(X, y, coef, intercept) - 1 < 1e-6


@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize(("tfidf", "C"), [(True, 1e-3), (True, 10), (True, 1e4), (False, 1)])
def test_text(n_classes, tfidf, C):
    X, y = reference.text(0, 6000, 3000, n_classes, tfidf=tfidf)
    assert lbfgs_gap(LogisticRegression(C=C).fit(X, y), X, y) < 1e-6


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_weighted_imbalanced_sorted_text(n_classes, fit_intercept):
    X, y = reference.text(1, 20_000, 4000, n_classes)
    rng = np.random.default_rng(0)
    rows = np.flatnonzero((y == 0) | (rng.random(len(y)) < 0.02))
    rows = rows[np.argsort(y[rows])]
    X, y, weight = X[rows], y[rows], np.floor(rng.lognormal(0, 1, len(rows))) * 1e-3
    model = LogisticRegression(C=1e3, fit_intercept=fit_intercept).fit(X, y, weight)
    assert lbfgs_gap(model, X, y, weight) < 1e-6


def test_duplicate_and_unsorted_entries_are_summed():
    X, y = reference.text(2, 3000, 2000, tfidf=False)
    lengths = np.asarray(X.sum(axis=1), int).ravel()
    tokens = np.repeat(X.indices, X.data.astype(int))[::-1]
    repeated = sparse.csr_matrix((np.ones(len(tokens)), tokens, np.append(0, lengths[::-1].cumsum())), X.shape)
    for C in (0.01, 1):
        assert lbfgs_gap(LogisticRegression(C=C).fit(repeated, y[::-1]), X, y) < 1e-6
    assert repeated.nnz == len(tokens)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_wide_tables(seed, n_classes):
    X, y = reference.awkward(seed, 40, 200, n_classes)
    assert gap(LogisticRegression().fit(X, y), X, y) < 1e-6


def test_many_classes_use_diagonal_blocks():
    X, y = reference.gaussian(0, 4000, 120, 12)
    X = X + X[:, :1]
    assert lbfgs_gap(LogisticRegression().fit(X, y), X, y) < 1e-6


@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_sparse_columns_that_are_constant_or_offset(C):
    X, y = reference.gaussian(0, 5000, 3)
    X = np.column_stack([X + np.array([0, 0, 1e7]), np.full(len(y), 0.1)])
    model, best = LogisticRegression(C=C).fit(sparse.csr_matrix(X), y), reference.newton(X[:, :3], y, C)
    assert value(model, X, y) / reference.objective(X[:, :3], y, *best, C) - 1 < 1e-6


def test_float32_with_a_year_column():
    X, y = reference.gaussian(0, 3000, 5)
    X[:, 0] = np.round(2015 + 3 * X[:, 0])
    X = X.astype(np.float32)
    model = LogisticRegression().fit(X, y)
    assert model.coef_.dtype == model.intercept_.dtype == np.float32
    assert gap(model, X.astype(float), y) < 1e-6


@pytest.mark.parametrize("unit", [1e-30, 1e-4, 1.0, 1e30])
def test_small_unpenalised_fits_reach_full_precision_in_any_unit(unit):
    X, y = reference.gaussian(0, 500, 4)
    model = LogisticRegression(C=np.inf).fit(X * unit, y)
    assert_allclose(model.coef_ * unit, reference.newton(X, y, np.inf)[0], rtol=1e-10)


@pytest.mark.parametrize("tol", [1e-8, 0.0])
def test_smaller_tol_is_tighter(tol):
    X, y = reference.gaussian(0, 20_000, 30)
    assert_allclose(LogisticRegression(tol=tol).fit(X, y).coef_, reference.newton(X, y)[0], atol=1e-6 if tol else 1e-9)


def test_unfinished_fit_says_how_far_off_it_is():
    X, y = reference.gaussian(0, 500, 4, strength=5)
    with pytest.warns(ConvergenceWarning, match=r"max_iter=1 .* estimated \d\.\de-0\d"):
        assert not LogisticRegression(max_iter=1).fit(X, y).converged_


def test_integer_weights_repeat_rows():
    X, y = reference.gaussian(0, 300, 5, 3)
    weight = np.floor(np.random.default_rng(0).lognormal(0, 1.5, 300)).astype(int)
    repeated = LogisticRegression(tol=1e-9).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(LogisticRegression(tol=1e-9).fit(X, y, weight).coef_, repeated.coef_, atol=1e-8)


@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
@given(
    st.integers(0, 10**6),
    st.integers(20, 400),
    st.sampled_from([3, 20, 130]),
    st.sampled_from([2, 3]),
    st.integers(-2, 2),
    st.sampled_from([0.3, 1.0]),
    FORMS,
)
def test_l1_on_awkward_tables(solver, seed, n_rows, n_features, n_classes, log_C, l1_ratio, form):
    X, y = reference.awkward(seed, n_rows, n_features, n_classes)
    model = LogisticRegression(C=10.0**log_C, l1_ratio=l1_ratio, solver=solver).fit(form(X), y)
    assert (
        value(model, X, y) / reference.split_lbfgs(X, y, (model.coef_, model.intercept_), model.C, l1_ratio) - 1 < 1e-6
    )


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 1.0), (5, 1.0), (5, 0.5)])
def test_l1_on_text_meets_the_optimality_conditions_with_exact_zeros(n_classes, l1_ratio):
    X, y = reference.text(0, 5000, 4000, n_classes)
    model = LogisticRegression(C=3, l1_ratio=l1_ratio).fit(X, y)
    coef, slopes = model.coef_, reference.loss_terms(X, y, model.coef_, model.intercept_)[1]
    pull = (3 * (X.T @ slopes).T + (1 - l1_ratio) * coef) / l1_ratio
    assert 0.5 < np.mean(coef == 0) < 0.99
    errors = np.where(coef == 0, np.abs(pull) - 1, np.abs(pull + np.sign(coef)))
    if l1_ratio == 1:
        assert errors.max() < 0.01
        return
    # Epochs leave what the tolerance allows: a step in one coefficient would gain at least slope^2 / (2 * curvature).
    most_curvature = 3 * X.power(2).sum(axis=0) / 4 + (1 - l1_ratio)
    gains = np.maximum(errors * l1_ratio, 0) ** 2 / (2 * np.asarray(most_curvature))
    assert gains.max() < 1e-6 * reference.objective(X, y, coef, model.intercept_, 3, l1_ratio)


@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(("n_classes", "n_features"), [(2, 6), (3, 6), (2, 150)])
def test_factors_bounds_offsets_and_starts_combine(solver, l1_ratio, n_classes, n_features):
    X, y = reference.gaussian(1, 400, n_features, n_classes)
    rng, width = np.random.default_rng(0), 1 if n_classes == 2 else n_classes
    factor, offset, weight = (
        rng.choice([0.0, 1, 1, 3], n_features),
        rng.standard_normal((400, width)),
        rng.random(400),
    )
    lower, upper = (
        rng.choice([-np.inf, -0.1, 0, 0.05], n_features),
        rng.choice([np.inf, 0.05, 0.2], (width, n_features)),
    )
    model = LogisticRegression(
        C=0.3, l1_ratio=l1_ratio, solver=solver, penalty_factor=factor, lower_bounds=lower, upper_bounds=upper
    )
    model.fit(X, y, weight, offset=offset, coef_init=rng.standard_normal((width, n_features)))
    options = {"weight": weight, "offset": offset, "factor": factor}
    start = (np.clip(0 * model.coef_, lower, upper), 0 * model.intercept_)
    best = reference.split_lbfgs(X, y, start, 0.3, l1_ratio, lower=lower, upper=upper, **options)
    assert abs(value(model, X, y, **options) / best - 1) < 1e-6
    assert_array_equal(model.coef_, np.clip(model.coef_, lower, upper))
    assert np.any(model.coef_ == lower) or np.any(model.coef_ == upper)
    assert_allclose(
        model.decision_function(X, offset=offset).reshape(400, -1),
        X @ model.coef_.T + model.intercept_ + offset,
    )


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_start_far_out_in_the_tails(l1_ratio):
    X, y = reference.gaussian(0, 300, 5)
    cold = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    far = LogisticRegression(l1_ratio=l1_ratio).fit(X, y, coef_init=np.full(6, 1e5))
    assert value(far, X, y) == pytest.approx(value(cold, X, y), rel=1e-6)
