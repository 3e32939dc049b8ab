"""Fits and predictions on a device, which is array-api-strict's second one, against NumPy and scikit-learn."""

import contextlib
import pickle
import re
import unittest
import warnings

import array_api_strict as xp
import numpy as np
import pytest
import reference
import sklearn
from device_checks import assert_same_fit
from matplotlib.figure import Figure
from memory import traced
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.utils.estimator_checks import estimator_checks_generator
from test_sweep import (
    L1_ROUTES,
    SHAPES,
    SMOOTH_ROUTES,
    assert_optimal,
    force_route,
    problem,
    rare_columns_with_outliers,
)
from threadpoolctl import threadpool_limits

import fastlogit
from fastlogit import LogisticRegression, logistic_path, plot
from fastlogit.backends.base import GramRequest, Rows, StepQuestion
from fastlogit.backends.device import backend_of
from fastlogit.core import tuning
from fastlogit.core.devices import DeviceMatrix, Place
from fastlogit.core.families import family_for
from fastlogit.core.matrix import Dense
from fastlogit.estimators.dispatch import on_host
from fastlogit.kernels.families import Targets

DEVICE, HOST, NO_FLOAT64 = map(xp.Device, ("device1", "CPU_DEVICE", "no_float64"))
Array = type(xp.asarray(0))
METHODS = ("decision_function", "predict", "predict_proba", "predict_log_proba")
each_family = pytest.mark.parametrize("n_classes", [2, 4])


@pytest.fixture(autouse=True)
def dispatch(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # scikit-learn insists on it, but SciPy sees only NumPy's arrays
    with sklearn.config_context(array_api_dispatch=True), threadpool_limits(1, "blas"):  # the products are small
        yield


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(tuning, "DEVICE_CHUNK_NUMBERS", 5000)


def put(values, device=DEVICE):
    return xp.asarray(values, device=device)


def get(array, device=DEVICE):
    assert array.device == device
    return np.from_dlpack(array)


def back_ends(n_classes, n_rows=700, n_features=6):
    """Return the same rows on the host and on the device, with weights, offsets and an outlier, and a point."""
    rng = np.random.default_rng(0)
    X, y = reference.gaussian(0, n_rows, n_features, n_classes)
    X[3, 2] = 300.0
    family = family_for(n_classes)
    weight = rng.integers(0, 4, n_rows) / 2
    targets = Targets(y.astype(np.int32), weight, rng.standard_normal((family.n_outputs, n_rows)))
    matrices = (Dense(X), DeviceMatrix(put(X), Place.of(put(X))))
    coef = rng.standard_normal((n_features + 1, family.n_outputs))
    return *(backend_of(Rows(matrix, targets), family) for matrix in matrices), coef


def answers(data, coef):
    """Yield the answer to every question of the back ends' interface."""
    stats = data.stats
    yield from (stats.centre, stats.scale, stats.typical_size, stats.is_spiky, data.class_weights)
    direction = np.cos(np.arange(coef.size)).reshape(coef.shape) / 10
    loss, gradient, curvature = data.evaluate(coef)
    yield from (loss, gradient, *data.along(coef, direction).at(np.array([0.0, 0.5, 40.0])))
    origin = data.evaluate(coef / 3).curvature
    yield from curvature.effect_of(StepQuestion(direction, 0.01, stats.centre, origin))
    for changed in (curvature, curvature.damped(1e-3), curvature.blended(origin, 0.3)):
        yield from (changed.product(np.float64)(direction).copy(), *changed.moments())
    for is_coupled in (False, True):
        pairs = data.family.hessian_shape(is_coupled).pairs
        yield np.triu(curvature.grams(GramRequest(pairs, np.inf, np.float64, stats.frame)))
    columns = np.array([1, 2, 5])
    one_pair = family_for(2).hessian_shape().pairs
    pooled = GramRequest(one_pair, np.inf, np.float64, stats.restrict(columns).frame, columns=columns, is_pooled=True)
    yield np.triu(curvature.grams(pooled))
    for other in (data.sample(100), data.without_fading(coef, 5 * direction)):
        yield from other.evaluate(coef)[:2]


@each_family
def test_every_answer_is_that_of_the_kernels(small_chunks, n_classes):
    host, device, coef = back_ends(n_classes)
    for found, expected in zip(answers(device, coef), answers(host, coef), strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-9, strict=False)


@each_family
@pytest.mark.parametrize("by_leverage", [False, True])
def test_a_sampled_gram_matrix_is_near_the_exact_one(small_chunks, monkeypatch, n_classes, by_leverage):
    monkeypatch.setattr(tuning, "GRAM_DRAW_WORK", 0)
    _, data, coef = back_ends(n_classes, 20_000)
    curvature = data.evaluate(coef * (np.arange(len(coef)) != 2)[:, None] / 4).curvature
    request = GramRequest(data.family.hessian_shape().pairs, 3000, np.float32, data.stats.frame, by_leverage)
    exact = curvature.grams(request._replace(n_drawn=np.inf))
    spread = np.sqrt(exact.diagonal(axis1=1, axis2=2))
    errors = np.abs(curvature.grams(request) - exact) / spread[:, None] / spread[:, :, None]
    if not by_leverage:  # then the outlier is left to chance
        errors[:, 2] = errors[:, :, 2] = 0
    assert 1e-3 < errors.max() < 0.1


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("repeat", range(2))
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_awkward_problems(shape, repeat, l1_ratio, monkeypatch):
    if repeat:  # choose routes as for large data, beside which the latency is nothing
        for name in ("DEVICE_LATENCY_WORK", "FREE_WORK", "TINY_HESSIAN_WORK", "SAMPLE_FREE_WORK"):
            monkeypatch.setattr(tuning, name, 1)
    X, y, weight, C = problem(sum(shape) + 1000 * repeat, *shape)
    assert_optimal(on_host(LogisticRegression(C=C, l1_ratio=l1_ratio).fit(put(X), y, weight)), X, y, weight)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("start", "method"), [SMOOTH_ROUTES[0], *SMOOTH_ROUTES[3:], *L1_ROUTES])
def test_by_every_route(start, method, seed, monkeypatch):
    has_l1 = (start, method) in L1_ROUTES
    X, y, weight, C = problem(seed, *((8000, 10) if start else (1500, 15)), 3 if seed % 2 or "block" in method else 2)
    X = X.astype(np.float32) if seed > 1 else X
    force_route(monkeypatch, start, method, "proximal-newton" if has_l1 else "newton-cholesky")
    model = LogisticRegression(C=C, l1_ratio=0.7 * has_l1).fit(put(X), y, weight)
    assert model.strategy_.split(" > ")[0] in (start, method)
    assert_optimal(on_host(model), X.astype(np.float64), y, weight)


@pytest.mark.parametrize("seed", range(3))
def test_outliers_that_alone_carry_a_rare_column(seed):
    X, y = rare_columns_with_outliers(seed, 10_000)
    assert_optimal(on_host(LogisticRegression(C=0.05).fit(put(X), y)), X, y, None)


@each_family
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"fit_intercept": False},
        {"C": np.inf, "reference_class": 1},
        {"l1_ratio": 0.5, "penalty_factor": [0, 1, 2, 1, 1]},
        {"lower_bounds": -0.1, "upper_bounds": 0.3},
    ],
    ids=str,
)
def test_options_give_the_fit_of_numpy(small_chunks, n_classes, options):
    if n_classes == 2:
        options = options | {"reference_class": None}
    assert_same_fit(put, n_classes, options)


@each_family
@pytest.mark.parametrize("device", [DEVICE, HOST])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("labels", ["beside X", "numpy", "strings"])
def test_results_are_where_scikit_learn_puts_them(n_classes, device, dtype, labels):
    X, y = reference.gaussian(2, 300, 5, n_classes)
    X = put(X.astype(dtype), device)
    y = {"beside X": put(y + 3, device), "numpy": y + 3, "strings": np.array(list("abcd"))[y]}[labels]
    ours = LogisticRegression().fit(X, y)
    theirs = linear_model.LogisticRegression(tol=1e-8, max_iter=1000)
    with warnings.catch_warnings(action="ignore"):  # in float32, it cannot reach that tolerance
        theirs.fit(X, y)
    pairs = [(getattr(ours, name), getattr(theirs, name)) for name in ("coef_", "intercept_", "classes_")]
    for found, expected in pairs + [(getattr(ours, name)(X), getattr(theirs, name)(X)) for name in METHODS]:
        assert (type(found), found.dtype, found.device) == (type(expected), expected.dtype, expected.device)
        if isinstance(found, np.ndarray):
            assert_array_equal(found, expected)
        else:
            assert_allclose(get(found, device), get(expected, device), atol=5e-3, rtol=2e-3)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@each_family
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, np.bool_])
def test_a_numpy_model_predicts_on_a_device(small_chunks, n_classes, dtype):
    X, y = reference.gaussian(3, 1500, 5, n_classes)
    X = (3 * X).astype(dtype)
    model = LogisticRegression().fit(X, y)
    assert_allclose(get(LogisticRegression().fit(put(X), y).coef_), model.coef_, atol=2e-3, strict=True)
    model.coef_ *= 20  # so that both tails are reached
    tolerance = {"rtol": 2e-3, "atol": 1e-30} if dtype == np.float32 else {"rtol": 1e-9}
    for name in METHODS:
        assert_allclose(get(getattr(model, name)(put(X))), getattr(model, name)(X), strict=True, **tolerance)
    for found, expected in zip(model.predict_top_k(put(X), 3), model.predict_top_k(X, 3), strict=True):
        assert_allclose(get(found), expected, strict=True, **tolerance)


def test_a_model_from_a_device_works_on_the_host(tmp_path):
    X, y = reference.gaussian(4, 300, 4, 3)
    model = LogisticRegression(C=np.inf, warm_start=True).fit(put(X), put(y))
    expected = LogisticRegression(C=np.inf).fit(X, y)
    fastlogit.save(model, tmp_path / "model")
    copies = [fastlogit.load(tmp_path / "model"), model.to_sklearn(), pickle.loads(pickle.dumps(model)).sparsify()]
    for other in (model, *copies):
        assert_allclose(other.predict_proba(X), expected.predict_proba(X), atol=1e-8)
        assert_array_equal(other.predict(X), expected.predict(X), strict=True)
    assert_array_equal(get(copies[-1].predict(put(X))), expected.predict(X))
    assert_allclose(model.summary(X, y).covariance, expected.summary(X, y).covariance, rtol=1e-6)
    assert get(model.n_iter_) > 2 >= get(model.fit(put(X), y).n_iter_)
    with sklearn.config_context(array_api_dispatch=False):
        assert_array_equal(model.predict(X), expected.predict(X), strict=True)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_path(l1_ratio):
    X, y = reference.gaussian(5, 300, 8, 3)
    path, expected = (logistic_path(x, y, l1_ratio=l1_ratio, alphas=6, tol=1e-7) for x in (put(X), X))
    assert_allclose(path.alphas, expected.alphas, rtol=1e-6)
    assert_allclose(get(path.coefs), expected.coefs, atol=1e-5)
    assert_allclose(get(path.intercepts), expected.intercepts, atol=1e-5)
    line, expected_line = (plot.coefficient_path(own, Figure().subplots(), top=8).lines[0] for own in (path, expected))
    assert_allclose(line.get_ydata(), expected_line.get_ydata(), atol=1e-5)


@each_family
@pytest.mark.parametrize("n_rows", [200, 6000])
@pytest.mark.parametrize("flaw", ["complete", "quasi-complete", "collinear"])
def test_unpenalised_fits_warn_as_on_the_host(n_classes, n_rows, flaw):
    X, y = reference.gaussian(6, n_rows, 4, n_classes)
    X[:, 2] = {"complete": y + X[:, 2] / 20, "quasi-complete": (y == 1) & (X[:, 2] > 1), "collinear": X[:, 0]}[flaw]
    messages = []
    for values in (X, put(X)):
        with pytest.warns(Warning) as caught:
            model = LogisticRegression(C=np.inf).fit(values, y)
        assert model.converged_ == (flaw == "collinear")
        messages.append([sorted(re.findall(r"\w+", str(warning.message))) for warning in caught])
    assert messages[0] == messages[1]  # the columns' order depends on where a separated fit stops


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"solver": "newton-cg"}, {"C": np.inf}], ids=str)
@each_family
def test_x_never_leaves_the_device(monkeypatch, n_classes, options):
    X, y = reference.gaussian(7, 12_000, 10, n_classes)
    X[:, 0] *= 1e3
    exported = []

    def recording(method):
        def record(self, *arguments, **keywords):
            exported.append(self._array)
            return method(self, *arguments, **keywords)

        return record

    for name in ("__dlpack__", "__array__", "__float__", "to_device"):
        monkeypatch.setattr(Array, name, recording(getattr(Array, name)))
    model = LogisticRegression(**options).fit(put(X), y)
    n_exports = len(exported)
    for name in METHODS:
        getattr(model, name)(put(X))
    assert len(exported) == n_exports <= 3 * model.n_passes_ + 5
    assert sum(values.size for values in exported) < X.size / 10
    assert np.isin(X, np.concatenate(exported, axis=None)).sum() <= X.shape[1]  # each column's median


def test_float32_is_widened_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr(tuning, "DEVICE_CHUNK_NUMBERS", 100_000)
    X, y = reference.gaussian(8, 30_000, 100)
    values = put(X.astype(np.float32))
    LogisticRegression().fit(values, y)  # compiles
    with traced() as usage:
        LogisticRegression().fit(values, y).predict(values)
    assert usage.peak < X.nbytes / 3


@pytest.mark.parametrize("name", ["LogisticRegressionCV", "SGDLogisticRegression", "OneVsRestLogisticRegression"])
def test_other_estimators_answer_host_arrays_in_kind(name):
    X, y = reference.gaussian(9, 300, 5, 3)
    model = getattr(fastlogit, name)().fit(put(X, HOST), put(y, HOST))
    assert_array_equal(get(model.predict_proba(put(X, HOST)), HOST), model.predict_proba(X))
    assert model.score(put(X, HOST), put(y, HOST)) == model.score(X, y)


def test_host_arrays_go_to_the_kernels():
    X, y = reference.gaussian(9, 300, 5)
    model, expected = (LogisticRegression().fit(values, y) for values in (put(X, HOST), X))
    assert model.strategy_ == expected.strategy_ == "active-set"
    assert_array_equal(get(model.coef_, HOST), expected.coef_)
    firth = LogisticRegression(firth=True).fit(put(X, HOST), y)
    assert_array_equal(get(firth.predict(put(X, HOST)), HOST), firth.predict(X))


@each_family
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
def test_values_that_are_not_finite_are_located(small_chunks, n_classes, l1_ratio, value, name):
    X, y = reference.gaussian(10, 300, 120, n_classes)
    model = LogisticRegression(C=0.01, l1_ratio=l1_ratio).fit(X, y)
    X[217, 20] = value
    weight = np.arange(300) != 217
    for job in (lambda: sklearn.clone(model).fit(put(X), y, weight), lambda: model.predict(put(X))):
        with pytest.raises(ValueError, match=f"contains {name} at row 217, column 20"):
            job()


def test_a_device_without_float64_only_predicts():
    X, y = reference.gaussian(11, 200, 4, 3)
    narrow = X.astype(np.float32)
    with pytest.raises(ValueError, match=r"Fitting needs float64.*tensor\.cpu"):
        LogisticRegression().fit(put(narrow, NO_FLOAT64), y)
    with pytest.raises(ValueError, match="prediction needs float64"):
        LogisticRegression().fit(X, y).predict(put(narrow, NO_FLOAT64))
    model = LogisticRegression().fit(narrow, y)
    found = model.predict_proba(put(narrow, NO_FLOAT64))
    assert_allclose(get(found, NO_FLOAT64), model.predict_proba(narrow), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "job",
    [
        LogisticRegression(firth=True).fit,
        LogisticRegression(link="probit").fit,
        LogisticRegression(categorical_features=[0]).fit,
        LogisticRegression().fit_grouped,
        lambda X, y: LogisticRegression().fit_blocks([(X, y)]),
        lambda X, y: LogisticRegression(C=np.inf).fit(X, y).summary(X, y),
        lambda X, y: LogisticRegression(link="probit").fit(get(X), y).predict(X),
        lambda X, y: fastlogit.OneVsRestLogisticRegression().fit(get(X), y).predict(X),
        fastlogit.OneVsRestLogisticRegression().fit,
        fastlogit.LogisticRegressionCV().fit,
        fastlogit.SGDLogisticRegression().fit,
        fastlogit.Objective,
    ],
)
def test_what_cannot_work_on_a_device_says_what_to_do(job):
    X, y = reference.gaussian(12, 100, 3)
    with pytest.raises(ValueError, match=r"copy it to the CPU's memory first: tensor\.cpu\(\)"):
        job(put(X), y)


def test_bad_input_is_named():
    X, y = reference.gaussian(13, 100, 3)
    for values, cause in [
        (X[0], "two-dimensional"),
        (X[:0], "at least one row"),
        (X + 0j, "Complex"),
        (X[1:], "X has"),
    ]:
        with pytest.raises(ValueError, match=cause):
            LogisticRegression().fit(put(values), y)
    with pytest.raises(ValueError, match="X has 2 features"):
        LogisticRegression().fit(put(X), y).predict(put(X[:, :2]))
    with sklearn.config_context(array_api_dispatch=False), pytest.raises(ValueError, match="array_api_dispatch=True"):
        LogisticRegression().fit(put(X), y)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks_of_the_array_api():
    passed = []
    for estimator, check in estimator_checks_generator(LogisticRegression()):
        if check.func.__name__ == "check_array_api_input":
            with contextlib.suppress(unittest.SkipTest):  # its library is not installed
                check(estimator)
                passed.append(check.keywords)
    assert "device1" in str(passed)


def test_patched_scikit_learn_fits_on_the_device():
    X, y = reference.gaussian(14, 200, 4, 3)
    fastlogit.patch_sklearn()
    try:
        theirs = linear_model.LogisticRegression().fit(put(X), put(y))
    finally:
        fastlogit.unpatch_sklearn()
    ours = LogisticRegression().fit(put(X), put(y))
    assert_array_equal(get(theirs.coef_), get(ours.coef_))
    assert_array_equal(get(theirs.predict(put(X))), get(ours.predict(put(X))))


def test_numpy_fits_import_no_array_library(python):
    script = """
        import sys, fastlogit
        fastlogit.LogisticRegression().fit([[0.0], [1.0]], [0, 1]).predict([[1.0]])
        print("array_api_compat" in sys.modules)
    """
    assert python(script) == "False"
