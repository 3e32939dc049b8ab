"""Data on which a fit can look finished before it is: rare labels and columns, weak signals, odd units, outliers."""

from functools import cache

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special
from sklearn import config_context, linear_model

from fastlogit import LogisticRegression

pytestmark = pytest.mark.filterwarnings("error", "ignore:'C' was deprecated:FutureWarning")  # by scikit-learn 1.10


def probabilities(X, coef, intercept):
    return reference.loss_terms(X, np.zeros(X.shape[0], int), coef, intercept)[2]


def assert_matches(model, X, y, coef, intercept):
    """Assert that the model has the objective and the probabilities of the optimum `coef` and `intercept`."""
    penalty = (model.C, model.l1_ratio)
    value = reference.objective(X, y, model.coef_, model.intercept_, *penalty)
    assert model.converged_
    assert value == pytest.approx(reference.objective(X, y, coef, intercept, *penalty), rel=1e-6)
    assert_allclose(probabilities(X, model.coef_, model.intercept_), probabilities(X, coef, intercept), atol=1e-2)


def fit_in(form, model, X, y):
    if form != "blocks":
        return model.fit(sparse.csr_matrix(X) if form == "sparse" else X, y)
    with config_context(working_memory=1):  # too little to gather the blocks
        return model.fit_blocks(list(zip(np.array_split(X, 5), np.array_split(y, 5), strict=True)))


@pytest.mark.parametrize("C", [10.0, 1e4])
@pytest.mark.parametrize("n_positive", [1, 2, 5])
def test_a_rare_label_on_tfidf(n_positive, C):
    X, _ = reference.text(n_positive, 9000, 6000)
    y = np.zeros(9000, int)
    y[np.random.default_rng(0).choice(9000, n_positive, replace=False)] = 1
    best = linear_model.LogisticRegression(C=C, solver="newton-cg", tol=1e-13).fit(X, y)
    assert_matches(LogisticRegression(C=C).fit(X, y), X, y, best.coef_, best.intercept_)


@pytest.mark.parametrize(("n_classes", "strength", "C"), [(2, 0.05, 1.0), (2, 0.0, 0.02), (3, 0.05, 0.1)])
def test_l1_finds_a_weak_signal(n_classes, strength, C):
    X, y = reference.gaussian(1, 8000 if n_classes == 2 else 3000, 130, n_classes, strength=strength)
    model = LogisticRegression(C=C, l1_ratio=1.0).fit(X, y)
    empty = (np.zeros(model.coef_.shape), np.zeros(len(model.coef_)))
    value = reference.objective(X, y, model.coef_, model.intercept_, C, 1.0)
    assert model.converged_
    assert np.count_nonzero(model.coef_) > 20
    assert value == pytest.approx(reference.split_lbfgs(X, y, empty, C, 1.0), rel=1e-6)


@pytest.mark.parametrize(("seed", "smallest", "largest"), [(1, 0, 4), (2, -3, 3), (3, 2, 2)])
def test_a_wide_table_in_mixed_units(seed, smallest, largest):
    X, y = reference.gaussian(seed, 300, 400)
    X *= np.logspace(smallest, largest, 400)
    assert_matches(LogisticRegression().fit(X, y), X, y, *reference.newton(X, y))


@cache
def table_with_rare_columns():
    """Return a table whose last columns are indicators of 2 to 40 rows, and its optimum."""
    X, y = reference.gaussian(4, 200_000, 3)
    rng = np.random.default_rng(5)
    rare = np.zeros((len(y), 4))
    for column, count in enumerate([2, 4, 12, 40]):
        rows = rng.choice(len(y), count, replace=False)
        rare[rows, column] = 1.0
        y[rows] = rng.random(count) < 0.85
    X = np.hstack([X, rare])
    return X, y, reference.newton(X, y, C=10.0)


@pytest.mark.parametrize("form", ["dense", "sparse", "blocks"])
def test_rare_columns_get_their_own_probabilities(form):
    X, y, optimum = table_with_rare_columns()
    assert_matches(fit_in(form, LogisticRegression(C=10.0), X, y), X, y, *optimum)


OUTLIERS = {"cell": np.array([0.0, 1.0, 0.0, 0.0, 0.0]), "row": np.array([0.7, -1.2, 0.4, 1.0, -0.3])}


@cache
def optimum_beside_an_outlier(n_classes, l1_ratio, kind, agrees):
    """Return ordinary rows, an outlier's label, and the optimum as that outlier moves out to infinity.

    So far out, a row costs nothing if its class has the highest score along its direction, and too much otherwise.
    That makes it a linear constraint on the fit of the other rows, which SLSQP solves.
    """
    X, y = reference.gaussian(6, 20_000 if n_classes == 2 else 7000, 5, n_classes)
    direction = OUTLIERS[kind]
    rises = X @ direction
    by_class = [rises[y == k].mean() for k in range(n_classes)]
    label = int(np.argmax(by_class) if agrees else np.argmin(by_class))
    width = 1 if n_classes == 2 else n_classes

    def split(x):
        plus, minus = x[width:].reshape(2, width, 5)
        return plus - minus, x[:width]

    def evaluate(x):
        coef, intercept = split(x)
        loss, slopes, _ = reference.loss_terms(X, y, coef, intercept)
        value = loss + l1_ratio * x[width:].sum() + (1 - l1_ratio) / 2 * np.sum(coef**2)
        smooth = (slopes.T @ X + (1 - l1_ratio) * coef).ravel()
        gradient = np.concatenate([slopes.sum(axis=0), l1_ratio + smooth, l1_ratio - smooth])
        return value / 100, gradient / 100

    def margins(x):
        scores = np.append(np.zeros(n_classes - width), split(x)[0] @ direction)
        return np.delete(scores[label] - scores, label)

    bounds = [(None, None)] * width + [(0, None)] * (10 * width)
    options = {"jac": True, "bounds": bounds, "constraints": {"type": "ineq", "fun": margins}, "tol": 1e-9}
    found = optimize.minimize(evaluate, np.zeros(11 * width), method="SLSQP", options={"maxiter": 500}, **options)
    assert found.success
    return X, y, label, split(found.x)


@pytest.mark.parametrize(("form", "size"), [("dense", 1e8), ("dense", 1e11), ("sparse", 1e9), ("blocks", 1e9)])
@pytest.mark.parametrize("agrees", [True, False], ids=["agrees", "contradicts"])
@pytest.mark.parametrize("kind", OUTLIERS)
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_outlier(n_classes, l1_ratio, kind, agrees, form, size):
    X, y, label, optimum = optimum_beside_an_outlier(n_classes, l1_ratio, kind, agrees)
    outlier = X[0] + size * OUTLIERS[kind]
    model = LogisticRegression(l1_ratio=l1_ratio)
    fit_in(form, model, np.insert(X, 777, outlier, axis=0), np.insert(y, 777, label))
    assert_matches(model, X, y, *optimum)
    assert model.predict_proba([outlier])[0, label] > 0.99


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_an_outlying_row_of_numbers_beside_text(l1_ratio):
    words, y = reference.text(7, 1200, 700)
    numbers = np.random.default_rng(8).standard_normal((1200, 3)) + 0.5 * y[:, None]
    numbers[0] = 3e6 * (2 * y[0] - 1)  # on its class's side, so the optimum is that of the other rows
    X = sparse.hstack([words, numbers], format="csr")
    model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    best = linear_model.LogisticRegression(l1_ratio=l1_ratio, solver="saga", tol=1e-7, max_iter=5000, random_state=0)
    best.fit(X[1:], y[1:])
    assert_matches(model, X, y, best.coef_, best.intercept_)


@pytest.mark.parametrize("size", [1e4, 1e5, 1e6])
def test_an_outlier_whose_whole_loss_is_within_the_tolerance_gets_its_probability(size):
    X, y = reference.gaussian(11, 200_000, 3, strength=0.0)
    X[0] *= size
    model = LogisticRegression(C=1e-7).fit(X, y)
    assert_matches(model, X, y, *reference.newton(X, y, C=1e-7))


def test_an_outlier_in_a_sparse_column_of_years():
    X, y = reference.gaussian(9, 3000, 4)
    X[:, 2] = np.round(1995 + 6 * X[:, 2])
    coef, intercept = reference.newton(X[1:], y[1:])
    X[0, 2] = 20_240_101_000.0
    y[0] = coef[0, 2] > 0
    assert_matches(LogisticRegression().fit(sparse.csr_matrix(X), y), X, y, coef, intercept)


@pytest.mark.parametrize("margin", [25.0, 60.0])
def test_offsets_that_make_the_loss_tiny_are_not_separation(margin):
    X, y = reference.gaussian(10, 400, 3)
    signs = 2 * y - 1
    model = LogisticRegression(C=np.inf).fit(X, y, offset=margin * signs)
    # So far out, each row's loss is exp(-margin) times the exponential loss.
    signed = np.column_stack([X, np.ones(400)]) * signs[:, None]
    best = optimize.minimize(lambda x: special.logsumexp(-signed @ x), np.zeros(4), tol=1e-7).x
    assert model.converged_
    assert_allclose(np.append(model.coef_, model.intercept_), best, atol=2e-3)
    assert_array_equal(model.predict(X, offset=margin * signs), y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("value", [1.0, 0.1, 3.0])
def test_a_constant_column_beside_the_intercept_changes_nothing(value, n_classes):
    for seed in range(10):
        X, y = reference.gaussian(seed, 100, 2, n_classes)
        padded = np.column_stack([X, np.full(len(y), value)])
        plain = LogisticRegression(C=np.inf).fit(X, y)
        with pytest.warns(match="collinear in column 2"):
            model = LogisticRegression(C=np.inf).fit(padded, y)
        assert_allclose(model.coef_[:, -1], 0, atol=1e-4)
        assert_allclose(model.predict_proba(padded), plain.predict_proba(X), atol=1e-9)
        assert_allclose(model.summary(padded, y).log_likelihood, plain.summary(X, y).log_likelihood)


@pytest.mark.parametrize("n_classes", [3, 5])
def test_l1_brings_back_coefficients_that_have_run_far_apart(n_classes):
    X, y = reference.gaussian(12, 30_000, 4, n_classes)
    X[:, 3] = 0.0
    X[np.flatnonzero(y < 2)[:40], 3] = 1.0  # the other classes are separated in this column
    options = {"C": 1e8, "l1_ratio": 1, "solver": "newton-cholesky"}
    near = LogisticRegression(**options).fit(X, y)
    start = np.column_stack([near.coef_, near.intercept_])
    start[:2, 3] += 1e7
    far = LogisticRegression(**options).fit(X, y, coef_init=start)
    values = [reference.objective(X, y, model.coef_, model.intercept_, 1e8, 1) for model in (near, far)]
    assert far.converged_
    assert values[1] <= (1 + 1e-6) * values[0]
