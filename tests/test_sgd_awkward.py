"""Default SGD on outliers, offsets in sparse columns, and streams that start with one class."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest
from memory import traced
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning
from test_sgd import FORMATS, packed, words

import fastlogit
from fastlogit import SGDLogisticRegression as SGD
from fastlogit.solvers.sgd import correction

ALPHA = 1e-4


def table(rng, n_rows, n_features, n_classes, correlation=0.0):
    X = rng.normal(size=(n_rows, n_features)) + correlation * rng.normal(size=(n_rows, 1))
    scores = X @ rng.normal(size=(n_features, n_classes)) * 1.5 / np.sqrt(n_features)
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def objective(model, X, y):
    return -model.predict_log_proba(X)[np.arange(len(y)), y].mean() + ALPHA / 2 * np.square(model.coef_).sum()


def empty_loss(y):
    return special.entr(np.bincount(y) / len(y)).sum()


def optimum(X, y):
    """Return the least objective, for rows with no outliers."""
    return objective(fastlogit.LogisticRegression(C=1 / (ALPHA * len(y))).fit(X, y), X, y)


def optimum_with_outliers(X, y, outliers):
    """Return about the least objective, from SciPy's trust-region Newton method on ever larger outliers."""
    n_classes = y.max() + 1
    is_outlier = np.isin(np.arange(len(y)), outliers)
    X = X - np.median(X, axis=0)
    spread = X[~is_outlier].std(axis=0)
    Z = np.column_stack([X / spread, np.ones(len(y))])
    first = int(n_classes == 2)
    shape = (Z.shape[1], n_classes - first)
    ridge = np.repeat(np.append(ALPHA / spread**2, 0), shape[1])

    def log_p(w, A):
        return special.log_softmax(np.pad(A @ w.reshape(shape), [(0, 0), (first, 0)]), axis=1)

    def value_and_gradient(w, A):
        logs = log_p(w, A)
        slopes = (np.exp(logs) - np.eye(n_classes)[y])[:, first:]
        value = -logs[np.arange(len(y)), y].mean() + ridge @ w**2 / 2
        return value, (A.T @ slopes).ravel() / len(y) + ridge * w

    def hessian(w, A):
        p = np.exp(log_p(w, A))[:, first:]
        B = (A[:, :, None] * p[:, None, :]).reshape(len(y), -1)
        blocks = (A.T @ B).reshape(shape[0], shape[0], shape[1])
        diagonal = np.einsum("jlk,km->jklm", blocks, np.eye(shape[1])).reshape(len(w), -1)
        return (diagonal - B.T @ B) / len(y) + np.diag(ridge)

    w = np.zeros(len(ridge))
    for cap in (1e1, 1e2, 1e3, 1e4):  # the objective hardly changes beyond the last
        A = Z.copy()
        A[outliers, :-1] /= np.maximum(1, np.abs(A[outliers]).max(axis=1, keepdims=True) / cap)
        found = optimize.minimize(value_and_gradient, w, (A,), "trust-exact", True, hessian, options={"maxiter": 50})
        w = found.x
    return found.fun


def stream(X, y, n_rows, **options):
    model = SGD(**options)
    classes = np.unique(y)
    for start in range(0, len(y), n_rows):
        model.partial_fit(X[start : start + n_rows], y[start : start + n_rows], classes=classes)
    return model


def spoiled(seed):
    """Return a random table with outliers, its labels, the outliers' rows, a format and the rows in a call."""
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([2000, 5000])
    n_features = rng.choice([3, 6, 15])
    X, y = table(rng, n_rows, n_features, rng.choice([2, 2, 3, 5]), rng.choice([0, 0.7]))
    spread = 10 ** rng.uniform(-1, 2, n_features) if rng.random() < 0.5 else np.ones(n_features)
    X = X * spread + (rng.random(n_features) < 0.2) * 2000
    outliers = rng.choice(n_rows, rng.choice([1, 1, 2, 5, 30]), replace=False)
    if rng.random() < 0.3:
        outliers[0] = rng.integers(3)
    size = 10 ** rng.uniform(1.5, 10) * spread.max()
    kind = rng.choice(["sentinel rows", "sentinel cells", "scaled rows", "scattered cells"])
    if kind == "sentinel rows":
        X[outliers] = size
    elif kind == "sentinel cells":
        X[outliers, 0] = -size
    elif kind == "scaled rows":
        X[outliers] = size * rng.normal(size=(len(outliers), n_features))
    else:
        X[outliers, rng.integers(n_features, size=len(outliers))] = size * rng.normal(size=len(outliers))
    return X, y, outliers, [np.asarray, sparse.csr_array][seed % 2], rng.choice([7, 100, 500])


@pytest.mark.parametrize("seed", [*range(16, 32), 1008])
def test_outliers_leave_fits_and_streams_near_the_optimum(seed):
    X, y, outliers, form, n_rows = spoiled(seed)
    best = optimum_with_outliers(X, y, outliers)
    assert objective(SGD().fit(form(X), y), X, y) < 1.01 * best
    # A stream ends with some noise, which the same stream without its outliers shows.
    clean = np.delete(X, outliers, axis=0), np.delete(y, outliers)
    noise = objective(stream(*clean, n_rows), *clean) / optimum(*clean)
    assert objective(stream(form(X), y, n_rows), X, y) < 1.1 * noise * best


@pytest.mark.parametrize("seed", range(4))
def test_outliers_of_every_size_do_not_become_ordinary(seed):
    rng = np.random.default_rng(seed)
    X, y = table(rng, 4000, 5, 2)
    X[rng.choice(4000, 40, replace=False)] *= 10 ** rng.uniform(1, 8, (40, 1))
    assert objective(SGD().fit(X, y), X, y) <= empty_loss(y) + 1e-9
    assert objective(stream(X, y, 100), X, y) < 1.02 * empty_loss(y)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.usefixtures("unconverted")
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e9), (np.float64, 1e18), (np.float64, 1e30)])
def test_outliers_beyond_the_precision_of_the_coefficients(label, dtype, size, monkeypatch):
    monkeypatch.setattr(correction, "_terms", evaluations := mock.Mock(wraps=correction._terms))
    X, y = table(np.random.default_rng(0), 3000, 5, 2)
    X[5] = size
    y[5] = label
    best = optimum_with_outliers(X, y, [5])
    X = X.astype(dtype)
    assert objective(SGD().fit(X, y), X, y) < 1.01 * best
    assert objective(stream(X, y, 100), X, y) < 1.05 * best
    assert evaluations.call_count < 50_000  # steps to and fro across the kink would take ten times as many


@pytest.mark.parametrize("size", [1e10, 1e23, 1e27])
def test_huge_cells_in_rows_of_two_classes_out_of_three(size):
    X, y = table(np.random.default_rng(29), 1500, 3, 3)
    X[[5, 700], 0] = -size
    y[[5, 700]] = [2, 1]
    best = optimum_with_outliers(X, y, [5, 700])
    assert objective(SGD().fit(X, y), X, y) < 1.01 * best
    assert objective(stream(X, y, 300), X, y) < 1.1 * best


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("width", [2**12, 2**20])
def test_outlying_rows_of_text(n_classes, width):
    X, y = words(6000, width, n_classes)
    sizes = np.ones(len(y))
    sizes[[2, 900, 3000, 5990]] = [1e8, -1e5, 1e3, -1e8]
    bad = sparse.csr_array(X * sizes[:, None])
    assert objective(SGD().fit(bad, y), bad, y) < 1.02 * optimum(X, y)
    assert objective(stream(bad, y, 200), bad, y) < 1.03 * objective(stream(X, y, 200), X, y)


@pytest.mark.parametrize(
    "options", [{"average": True}, {"penalty": "l1"}, {"fit_intercept": False}, {"early_stopping": True}, {"alpha": 0}]
)
@FORMATS
def test_outliers_with_other_options(options, form):
    X, y = table(np.random.default_rng(1), 4000, 5, 2)
    X[[5, 6], 0] = 1e8
    y[[5, 6]] = [0, 1]
    assert objective(SGD(**options).fit(form(X), y), X, y) < 1.02 * optimum_with_outliers(X, y, [5, 6])


@FORMATS
@pytest.mark.parametrize(("n_rows", "noise"), [(1, 1.15), (100, 1.1)])
def test_a_stream_follows_a_lasting_change_of_scale(form, n_rows, noise):
    X, y = table(np.random.default_rng(0), 4000, 4, 2)
    X[:200] /= 1e4
    model = stream(form(X), y, n_rows)
    assert "outliers" not in model.state_
    assert objective(model, X[200:], y[200:]) < noise * optimum(X[200:], y[200:])


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(("offset", "spread"), [(2010, 5), (1.7e9, 1e6), (-40, 1)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sparse_offsets_change_nothing(offset, spread, n_classes, average):
    rng = np.random.default_rng(0)
    text, y = words(5000, 2**16, n_classes)
    z = y + rng.normal(size=len(y))
    plain, shifted = (sparse.hstack([text, (z * spread + at)[:, None]], format="csr") for at in (0, offset))
    for fit in (lambda X: SGD(average=average).fit(X, y), lambda X: stream(X, y, 50, average=average)):
        assert objective(fit(shifted), shifted, y) < 1.03 * objective(fit(plain), plain, y)


def test_the_commonest_words_are_not_centred_but_other_offsets_are():
    rng = np.random.default_rng(0)
    text, y = words(2000, 2**16)
    text = sparse.hstack([text, text]).tocsr()
    word, age, stamp = rng.normal([0.1, 40, 0.1], [0.015, 6, 1e-4], (2000, 3)).T
    X = sparse.hstack([np.column_stack([word, age, stamp]), text], format="csr")
    centred = SGD().partial_fit(X, y, classes=[0, 1]).state_["centred_columns"]
    assert centred[centred < 3].tolist() == [1, 2]


def test_offsets_and_outliers_do_not_make_a_call_cost_the_width():
    text, y = words(300, 2**22)
    years = 2010.0 + y + np.arange(300) % 3
    years[[50, 150]] = 1e8
    y[[50, 150]] = [0, 1]
    X = sparse.hstack([text, years[:, None]], format="csr")
    model = stream(X[:200], y[:200], 100)
    model.predict_proba(X[200:])
    with traced() as usage:
        lazy = model.partial_fit(X[200:], y[200:]).decision_function(X[200:])
    assert usage.peak < 2**22
    np.testing.assert_allclose(lazy, X[200:] @ model.coef_[0] + model.intercept_, atol=1e-9)


def test_the_first_small_calls_cost_their_entries_and_survive_a_failure():
    X, y = words(40, 2**22)
    model = stream(X[:10], y[:10], 10)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X[10:20] * np.nan, y[10:20])
    assert np.array_equal(packed(copy.deepcopy(model)), packed(before))
    with traced() as usage:
        model.partial_fit(X[10:], y[10:])
    assert usage.peak < 2**22
    assert np.array_equal(packed(model), packed(before.partial_fit(X[10:], y[10:])))


@FORMATS
@pytest.mark.parametrize("label", [0, 1])
def test_an_outlier_in_a_rare_indicator(form, label):
    rng = np.random.default_rng(0)
    X, y = table(rng, 5000, 4, 2)
    X = np.column_stack([X, rng.random(5000) < 0.03 * y])
    X[4000, 4] = 1e8
    y[4000] = label
    best = optimum_with_outliers(X, y, [4000])
    assert objective(SGD().fit(form(X), y), X, y) < 1.01 * best
    assert objective(stream(form(X), y, 100), X, y) < 1.06 * best


def test_a_missing_year_may_leave_a_row_empty():
    rng = np.random.default_rng(0)
    X, y = table(rng, 3000, 1, 2)
    X = 2010 + 5 * X
    X[[100, 2000]] = 0
    y[[100, 2000]] = [0, 1]
    assert objective(stream(sparse.csr_array(X), y, 100), X, y) < 1.03 * optimum_with_outliers(X, y, [100, 2000])


def test_a_stream_with_offsets_may_change_its_format():
    X, y = table(np.random.default_rng(0), 6000, 4, 2)
    X[:, 0] += 2000
    model = SGD()
    for call, rows in enumerate(np.split(np.arange(6000), 60)):
        model.partial_fit([sparse.csr_array, np.asarray][call % 2](X[rows]), y[rows], classes=[0, 1])
    assert objective(model, X, y) < 1.05 * optimum(X, y)


@FORMATS
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(("run", "n_rows"), [(300, 1), (1000, 1000), (1099, 100), (20_000, 250)])
def test_a_stream_may_start_with_one_class(form, n_classes, run, n_rows):
    rng = np.random.default_rng(run)
    X, y = table(rng, 4000, 5, n_classes)
    order = np.append(rng.choice(np.flatnonzero(y == 1), run), np.arange(4000))
    assert objective(stream(form(X[order]), y[order], n_rows), X, y) < 1.05 * objective(stream(X, y, 100), X, y)


def test_rows_of_one_class_give_that_class_and_are_checked():
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = SGD().partial_fit(X, np.ones(100, int), classes=[0, 1, 2])
    assert not model.coef_.any()
    assert model.predict_proba(X)[:, 1].min() > 0.95
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7"):
        model.partial_fit(X, np.ones(100, int))


@FORMATS
@pytest.mark.parametrize("n_first", [10, 500])
def test_remembered_outliers_survive_pickling_and_saving(form, n_first, tmp_path):
    X, y = table(np.random.default_rng(0), 600, 4, 3)
    X[[4, 5]] = 1e6
    y[:6] = [0, 1, 2, 0, 1, 2]
    X = form(X + np.array([0, 0, 0, 2000]))
    model = stream(X[:n_first], y[:n_first], 100)
    fastlogit.save(model, tmp_path / "model")
    twins = [pickle.loads(pickle.dumps(model)), fastlogit.load(tmp_path / "model"), copy.deepcopy(model)]
    assert twins[2].coef_.any()
    model.partial_fit(X[500:], y[500:])
    for twin in twins:
        assert np.array_equal(packed(twin.partial_fit(X[500:], y[500:])), packed(model))


def test_a_stream_goes_on_from_a_fit_that_left_out_columns():
    text, y = words(3000, 2**20)
    sizes = np.where(np.isin(np.arange(3000), [1, 2, 3]), -1e7, 1.0)
    X = sparse.hstack([text * sizes[:, None], (2010.0 + np.arange(3000) % 7)[:, None]], format="csr")
    model = SGD().fit(X, y)
    before = objective(model, X, y)
    assert objective(model.partial_fit(X[100:200], y[100:200]), X, y) < 1.05 * before < empty_loss(y)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.filterwarnings("ignore:SGD ended worse")
def test_pure_noise_is_fitted_no_worse_than_by_the_empty_model(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy((500, 2))
    y = rng.integers(2 + seed % 2, size=500)
    assert objective(SGD(max_iter=2, tol=None).fit(X, y), X, y) <= empty_loss(y) + 1e-9


def test_a_stream_of_noise_warns_and_averaging_helps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 20))
    y = rng.integers(2, size=5000)
    with pytest.warns(ConvergenceWarning, match="average=True"):
        stream(X, y, 100)
    assert objective(stream(X, y, 100, average=True), X, y) < empty_loss(y) + 0.002


def test_long_tails_are_not_outliers():
    X, y = words(5000, 2**14)
    X.data = np.floor(np.random.default_rng(0).pareto(2, X.nnz) + 1)
    assert "outliers" not in SGD().fit(X, y).state_


def test_poor_results_warn():
    X, y = table(np.random.default_rng(0), 3000, 4, 2)
    wrong = -100 * SGD().fit(X, y).coef_
    with pytest.warns(ConvergenceWarning, match="shrunk"):
        model = SGD(max_iter=1, tol=None, batch_size=None).fit(X, y, coef_init=wrong)
    assert objective(model, X, y) <= empty_loss(y) + 1e-9
    with pytest.warns(ConvergenceWarning, match="learning_rate='auto'"):
        SGD(learning_rate="constant", eta0=1.0).fit(10 * X, y)
    model.coef_ = wrong
    with pytest.warns(ConvergenceWarning, match="this stream"):
        model.partial_fit(X, y)


@FORMATS
@pytest.mark.parametrize("share", [0.3, 0.4])
def test_sentinels_may_be_a_large_minority(form, share):
    rng = np.random.default_rng(0)
    X, y = table(rng, 3000, 5, 2)
    outliers = np.flatnonzero(rng.random(3000) < share)
    X[outliers] = 999_999
    assert objective(SGD().fit(form(X), y), X, y) < 1.01 * optimum_with_outliers(X, y, outliers)


@FORMATS
@pytest.mark.parametrize("row", [0, 1, 10])
def test_a_stream_of_single_rows_starts_again_after_an_early_outlier(form, row):
    X, y = table(np.random.default_rng(0), 1500, 4, 2)
    X[row] = 1e8
    with pytest.warns(ConvergenceWarning, match="started this stream again"):
        model = stream(form(X), y, 1)
    assert objective(model, X[20:], y[20:]) < 1.1 * optimum(X[20:], y[20:])


def test_a_stream_of_single_sparse_rows_centres_only_offsets():
    text, y = words(100, 2**12)
    years = 2010.0 + np.arange(100) % 7
    model = stream(sparse.hstack([0.3 * text, years[:, None]], format="csr"), y, 1)
    assert model.state_["centred_columns"].tolist() == [2**12]


def test_a_stream_outgrows_the_coefficients_that_a_fit_held():
    X, y = table(np.random.default_rng(0), 4000, 3, 2)
    first = X[:1000].copy()
    first[[5, 6], 0] = 1e8
    model = SGD().fit(first, np.where(np.arange(1000) == 5, 1 - y[6], y[:1000]))
    held = model.coef_[0, 0]
    assert model.partial_fit(X[1000:1500], y[1000:1500]).coef_[0, 0] == held
    best = fastlogit.LogisticRegression().fit(X, y).coef_[0, 0]
    assert abs(model.partial_fit(X[1500:], y[1500:]).coef_[0, 0] - best) < abs(held - best) / 2
