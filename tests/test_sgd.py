"""SGDLogisticRegression against NumPy steps, SGDClassifier and exact optima."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import traced
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.utils.estimator_checks import check_estimator

import fastlogit
from fastlogit import SGDLogisticRegression as SGD

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


def problem(n_rows=300, n_features=7, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.6)
    scores = X @ rng.normal(size=(n_features, n_classes)) * 2 / np.sqrt(n_features)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return X, y


def words(n_rows, n_features, n_classes=2):
    rng = np.random.default_rng(0)
    ranks = np.exp(rng.uniform(0, np.log(20_000), 20 * n_rows)).astype(np.int64)
    where = (np.arange(len(ranks), dtype=np.int32) // 20, (ranks * 7919 % n_features).astype(np.int32))
    X = sparse.csr_array((np.full(len(ranks), 0.2), where), (n_rows, n_features))
    effects = sparse.csr_array((np.ones(len(ranks)), (where[0], ranks))) @ rng.normal(size=(ranks.max() + 1, n_classes))
    return X, (effects + 2 * rng.gumbel(size=effects.shape)).argmax(axis=1)


def numpy_steps(X, y, weight, size, eta, alpha, epochs):
    """Return every iterate, with the intercept in its last column."""
    n_classes, ones = y.max() + 1, np.column_stack([X, np.ones(len(y))])
    w, iterates = np.zeros((n_classes if n_classes > 2 else 1, ones.shape[1])), []
    for start in list(range(0, len(y), size)) * epochs:
        rows = slice(start, start + size)
        scores = ones[rows] @ w.T
        if n_classes == 2:
            slopes = special.expit(scores) - y[rows, None]
        else:
            slopes = special.softmax(scores, axis=1) - np.eye(n_classes)[y[rows]]
        gradient = (slopes * weight[rows, None]).T @ ones[rows] / len(scores)
        gradient[:, :-1] += alpha * w[:, :-1]
        iterates.append(w := w - eta * gradient)
    return np.array(iterates)


def packed(model):
    return np.column_stack([model.coef_, model.intercept_])


def objective(model, X, y, alpha=1e-4, l1_ratio=0.0):
    loss = -np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean()
    return loss + alpha * (l1_ratio * np.abs(model.coef_).sum() + (1 - l1_ratio) / 2 * (model.coef_**2).sum())


def constant(**options):
    return SGD(**{"learning_rate": "constant", "shuffle": False, "tol": None, "max_iter": 2} | options)


@FORMATS
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    n_features=st.integers(1, 40),
    n_classes=st.sampled_from([2, 3, 8, 17]),
    size=st.sampled_from([1, 3, 16, 70, None]),
    alpha=st.sampled_from([0, 0.01, 3.0]),
    average=st.booleans(),
)
def test_constant_rate_takes_exact_steps(form, n_features, n_classes, size, alpha, average):
    X, y = problem(150, n_features, n_classes)
    weight = np.random.default_rng(1).integers(0, 3, len(y)) + (np.arange(len(y)) < n_classes)
    model = constant(eta0=0.3, alpha=alpha, batch_size=size, average=average)
    iterates = numpy_steps(X, y, weight, size or len(y), 0.3, alpha, 2)
    expected = iterates.mean(axis=0) if average else iterates[-1]
    np.testing.assert_allclose(packed(model.fit(form(X), y, sample_weight=weight)), expected, atol=1e-10)


@FORMATS
@pytest.mark.parametrize(("size", "entries"), [(None, 10**6), (10_000, 10**6), (None, 9000)])
def test_batches_shared_among_threads_and_calls_stay_exact(form, size, entries, monkeypatch):
    monkeypatch.setattr("fastlogit.core.tuning.SGD_BLOCK_ENTRIES", entries)
    X, y = problem(20_001, 40, 3)
    model = constant(eta0=0.5, alpha=0.01, batch_size=size, max_iter=1).fit(form(X), y).partial_fit(form(X), y)
    expected = numpy_steps(X, y, np.ones(len(y)), size or len(y), 0.5, 0.01, 2)[-1]
    np.testing.assert_allclose(packed(model), expected, atol=1e-11)
    assert size or model.loss_curve_[0] == pytest.approx(np.log(3))


@pytest.mark.parametrize("rate", ["constant", "invscaling", "optimal"])
def test_one_row_batches_follow_sgdclassifier(rate):
    X, y = problem()
    options = {"loss": "log_loss", "learning_rate": rate, "eta0": 0.05, "alpha": 0.05, "shuffle": False}
    options |= {"max_iter": 3, "tol": None, "class_weight": {0: 1, 1: 2}}
    ours, theirs = SGD(**options).fit(X, y), SGDClassifier(**options).fit(X, y)
    np.testing.assert_allclose(packed(ours), packed(theirs), atol=1e-8)
    assert ours.t_ == theirs.t_


@FORMATS
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("size", ["auto", 1, 256, None])
def test_automatic_rate_nears_the_optimum(form, n_classes, size):
    X, y = problem(3000, 12, n_classes)
    best = objective(LogisticRegression(C=1 / 0.3, tol=1e-8).fit(X, y), X, y)
    model = SGD(batch_size=size).fit(form(X), y)
    assert objective(model, X, y) < best * 1.005
    assert len(model.loss_curve_) == model.n_iter_
    assert model.loss_curve_[-1] == pytest.approx(best, rel=0.03)


@FORMATS
@pytest.mark.parametrize("options", [{}, {"learning_rate": "adaptive", "eta0": 0.1}])
def test_elastic_net_is_sparse_and_near_the_optimum(form, options):
    X, y = problem(2000, 30)
    exact = LogisticRegression(C=1 / 60, l1_ratio=0.7, solver="saga", tol=1e-8, max_iter=1000).fit(X, y)
    model = SGD(alpha=0.03, l1_ratio=0.7, **options).fit(form(X), y)
    assert objective(model, X, y, 0.03, 0.7) < objective(exact, X, y, 0.03, 0.7) * 1.002
    assert ((model.coef_ == 0) == (exact.coef_ == 0)).mean() >= 0.85
    assert (model.coef_ == 0).sum() > 5


@FORMATS
@pytest.mark.parametrize("streams", [False, True])
def test_unscaled_columns_and_a_rare_class_need_no_tuning(form, streams):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(60_000, 5))
    y = (Z.sum(axis=1) * 0.7 - 6 + rng.logistic(size=len(Z)) > 0).astype(int)
    X = Z * [1e-6, 1, 1e3, 1e9, 5] + [0, 0, 0, 0, 2000]
    X, model = form(np.column_stack([X, np.full(len(y), 0.1)])), SGD(alpha=0)
    for start in range(0, len(y), 500) if streams else ():
        model.partial_fit(X[start : start + 500], y[start : start + 500], classes=[0, 1])
    model = model if streams else model.fit(X, y)
    best = objective(LogisticRegression(C=1e6, tol=1e-8).fit(Z, y), Z, y, 0)
    assert objective(model, X, y, 0) < best * (1.1 if streams else 1.01)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.4 if streams else 0.05)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_hashed_text_repeats_and_goes_on_from_fit(n_classes):
    X, y = words(8000, 2**20, n_classes)
    used = np.unique(X.indices)
    best = objective(LogisticRegression(C=1.25, tol=1e-6, max_iter=500).fit(X[:, used], y), X[:, used], y)
    model, twin, other = (SGD(max_iter=8, tol=None, random_state=seed).fit(X, y) for seed in (1, 1, 2))
    assert objective(model, X, y) < best * 1.005
    assert np.array_equal(packed(model), packed(twin))
    assert not np.array_equal(model.coef_, other.coef_)
    assert objective(model.partial_fit(X[:100], y[:100]), X, y) < best * 1.02


@pytest.mark.parametrize("options", [{}, {"learning_rate": "constant"}, {"average": True}])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_small_calls_never_cost_the_width(options, l1_ratio):
    X, y = words(300, 2**22)
    model = SGD(l1_ratio=l1_ratio, **options)
    model.partial_fit(X[:100], y[:100], classes=[0, 1]).predict_proba(X[:100])
    with traced() as usage:
        lazy = model.partial_fit(X[100:200], y[100:200]).predict_proba(X[200:])[:, 1]
    assert usage.peak < 2**22
    np.testing.assert_allclose(lazy, special.expit(X[200:] @ model.coef_[0] + model.intercept_))


@pytest.mark.parametrize("options", [{}, {"learning_rate": "invscaling", "average": 120}])
@pytest.mark.parametrize("data", [problem(300, 5, 3), words(300, 2**16)])
def test_state_survives_pickling_and_saving(options, data, tmp_path):
    (X, y), model = data, SGD(l1_ratio=0.3, random_state=np.random.RandomState(0), **options)
    model.partial_fit(X[:200], y[:200], classes=np.unique(y))
    fastlogit.save(model.set_params(random_state=None), tmp_path / "model")
    twins = [pickle.loads(pickle.dumps(model)), fastlogit.load(tmp_path / "model"), copy.deepcopy(model)]
    assert twins[2].coef_.any()  # reading the coefficients must not disturb the stream
    model.partial_fit(X[200:], y[200:])
    for twin in twins:
        assert np.array_equal(packed(twin.partial_fit(X[200:], y[200:])), packed(model))
    assert (len(model.loss_curve_), model.t_) == (2, 301)


def test_a_stream_is_one_epoch_whatever_its_formats():
    (X, y), model = problem(n_classes=3), constant(eta0=0.1, batch_size=10)
    for start, form in zip((0, 100, 200), (np.asfortranarray, sparse.coo_matrix, np.ndarray.tolist), strict=True):
        model.partial_fit(form(X[start : start + 100]), y[start : start + 100], classes=[2, 0, 1])
    np.testing.assert_allclose(packed(model), numpy_steps(X, y, np.ones(300), 10, 0.1, 1e-4, 1)[-1], atol=1e-12)


@FORMATS
@pytest.mark.parametrize("rate", ["auto", "constant"])
@pytest.mark.filterwarnings("ignore:SGD ended worse")
def test_the_users_coefficients_are_the_start(form, rate):
    X, y = problem()
    model = SGD(learning_rate=rate, alpha=0).fit(X + 3, y)
    model.coef_[:] = np.arange(7)
    model.intercept_ = np.array([-1.0])
    loss = np.logaddexp(0, (1 - 2 * y) * (X @ np.arange(7) - 1)).mean()
    options = {"batch_size": None, "max_iter": 1, "tol": None}
    warm = copy.deepcopy(model).set_params(warm_start=True, **options).fit(form(X), y)
    given = SGD(learning_rate=rate, **options).fit(form(X), y, np.arange(7), [-1])
    streamed = model.set_params(**options).partial_fit(form(X), y)
    assert [fitted.loss_curve_[-1] for fitted in (warm, given, streamed)] == pytest.approx([loss] * 3)


@pytest.mark.parametrize("data", [problem(), words(300, 2**16)])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "options",
    [
        {"eta0": 1e300},
        {"eta0": 1e9, "alpha": 0},
        {"eta0": 1e9, "alpha": 0, "batch_size": None, "max_iter": 1},
    ],
)
def test_divergence_raises_and_keeps_the_model(data, method, options):
    model = constant().partial_fit(*data, classes=[0, 1])
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="diverged"):
        getattr(model.set_params(**options), method)(*data)
    assert np.array_equal(packed(model), packed(before))
    assert model.loss_curve_ == before.loss_curve_


@pytest.mark.parametrize("data", [problem(), words(300, 2**16)])
@pytest.mark.parametrize("rate", ["auto", "constant"])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_values_are_named_and_change_nothing(data, rate, value, name):
    (X, y), model = data, SGD(learning_rate=rate).partial_fit(*data, classes=[0, 1])
    before, bad = copy.deepcopy(model), X.copy()
    (bad.data if sparse.issparse(X) else bad.ravel())[-1] = value
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=f"{name} at row 299"):
            method(bad, y)
    assert np.array_equal(packed(model.partial_fit(X, y)), packed(before.partial_fit(X, y)))


def test_huge_sparse_values_and_weights_stay_in_range():
    X, y = words(2000, 2**16)
    plain, scaled = SGD(alpha=0), SGD(alpha=0)
    for rows in np.split(np.arange(2000), 2):
        plain.partial_fit(X[rows], y[rows], classes=[0, 1])
        scaled.partial_fit(X[rows] * 2.0**70, y[rows], classes=[0, 1], sample_weight=np.full(1000, 1e40))
    np.testing.assert_allclose(scaled.predict_proba(X * 2.0**70), plain.predict_proba(X), atol=1e-3)


def test_stopping_and_class_weights():
    X, y = problem(400, 200)
    early, late = SGD(early_stopping=True).fit(X, y), SGD().fit(X, y)
    assert len(early.validation_curve_) == early.n_iter_ < late.n_iter_
    assert early.validation_curve_[-1] > 2 * early.loss_curve_[-1]
    with pytest.warns(ConvergenceWarning):
        SGD(max_iter=2).fit(X, y)
    X, y = problem(5000, 4)
    exact = LogisticRegression(C=2, class_weight={0: 30, 1: 1}).fit(X, y)
    np.testing.assert_allclose(packed(SGD(class_weight={0: 30, 1: 1}).fit(X, y)), packed(exact), atol=0.1)


@pytest.mark.parametrize(
    ("options", "classes", "message"),
    [
        ({}, None, "classes must be passed"),
        ({}, [0, 2], "label 1"),
        ({"class_weight": "balanced"}, [0, 1], "not supported for partial_fit"),
        ({"batch_size": 0}, [0, 1], "batch_size"),
        ({"loss": "hinge"}, [0, 1], "loss"),
        ({"learning_rate": "optimal", "alpha": 0}, [0, 1], "alpha > 0"),
    ],
)
def test_bad_requests_are_refused(options, classes, message):
    model = SGD(**options)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*problem(), classes=classes)
    assert not hasattr(model, "coef_")


def test_the_optimal_rate_needs_no_penalty():
    X, y = problem()
    options = {"loss": "log_loss", "learning_rate": "optimal", "penalty": None, "alpha": 0.05, "shuffle": False}
    options |= {"max_iter": 3, "tol": None}
    np.testing.assert_allclose(packed(SGD(**options).fit(X, y)), packed(SGDClassifier(**options).fit(X, y)), atol=1e-8)


def test_balanced_counts_sample_weights():
    X, y = problem()
    model = SGD(class_weight="balanced").fit(X[:, :1] * 0, y, sample_weight=np.where(y, 9.0, 1.0))
    assert model.predict_proba([[0.0]])[0, 1] == pytest.approx(0.5, abs=1e-3)


def test_verbose_prints_each_epoch(capsys):
    X, y = problem()
    SGD().fit(X, y)
    assert not capsys.readouterr().out
    losses = SGD(verbose=1, max_iter=2, tol=None).fit(X, y).partial_fit(X, y).loss_curve_
    names = ["Epoch 1", "Epoch 2", "Rows 601 to 900"]
    expected = [f"{name}: loss {loss:.6f}" for name, loss in zip(names, losses, strict=True)]
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize(
    ("name", "is_saved"),
    [(name, False) for name in ("dense-stream", "dense-averaged", "sparse-fit", "sparse-constant")]
    + [("dense-stream", True), ("sparse-fit", True)],
)
def test_models_of_version_0_1_0_predict_and_go_on(name, is_saved):
    """The archive holds that version's pickles, and its probabilities before and after one more call."""
    with np.load(FIXTURES / "sgd-0.1.0.npz") as archive:
        old = {key.partition(".")[2]: archive[key] for key in archive if key.startswith(name)}
    model = fastlogit.load(FIXTURES / f"sgd-0.1.0-{name}.model") if is_saved else pickle.loads(old["pickle"].tobytes())
    form = sparse.csr_array if name.startswith("sparse") else np.asarray
    assert model.get_params()["verbose"] == 0
    np.testing.assert_allclose(model.predict_proba(form(old["probe"])), old["before"], atol=1e-11)
    model.partial_fit(form(old["X"]), old["y"])
    np.testing.assert_allclose(model.predict_proba(form(old["probe"])), old["after"], atol=1e-8)


def test_scikit_learn_checks():
    results = check_estimator(SGD(), on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_dask_arguments_are_computed_together(method):
    da = pytest.importorskip("dask.array")
    X, y = problem()
    rng = np.random.default_rng(0)
    orders = []

    def shuffled(block):
        orders.append(rng.permutation(len(block)))
        return block[orders[-1]]

    weight = 1.0 + y
    rows = da.from_array(np.column_stack([X, y, weight]), chunks=-1).map_blocks(shuffled, meta=np.empty((0, 0)))
    options = {"classes": [0, 1]} if method == "partial_fit" else {}
    model = getattr(SGD(), method)(rows[:, :-2], rows[:, -2], sample_weight=rows[:, -1], **options)
    (order,) = orders
    expected = getattr(SGD(), method)(X[order], y[order], sample_weight=weight[order], **options)
    np.testing.assert_allclose(model.coef_, expected.coef_)


def test_a_regression_target_warns_and_a_table_beyond_memory_is_refused(monkeypatch):
    with pytest.warns(UserWarning, match="regression problem"):
        SGD(max_iter=20, tol=None).fit(np.eye(30), np.arange(30))
    monkeypatch.setattr("fastlogit.core.costs.machine_bytes", lambda: 2**30)
    with pytest.raises(ValueError, match="GiB"):
        SGD().partial_fit(sparse.eye_array(2, 2**24, format="csr"), [0, 1], classes=range(100))
