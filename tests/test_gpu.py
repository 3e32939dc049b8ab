"""Fits and predictions on a real GPU, through PyTorch and CuPy. They are skipped on a machine that has none."""

import pickle

import numpy as np
import pytest
import reference
import sklearn
from device_checks import assert_same_fit
from numpy.testing import assert_allclose, assert_array_equal
from test_sweep import SHAPES, assert_optimal, problem

import fastlogit
from fastlogit import LogisticRegression, logistic_path
from fastlogit.core import tuning
from fastlogit.core.devices import fetch
from fastlogit.estimators.dispatch import on_host

each_family = pytest.mark.parametrize("n_classes", [2, 4])


@pytest.fixture(params=["torch", "cupy"])
def put(request, monkeypatch):
    """Return the function that sends a NumPy array to the GPU."""
    library = pytest.importorskip(request.param)
    if not library.cuda.is_available():
        pytest.skip("There is no GPU.")
    options = {"device": "cuda"} if request.param == "torch" else {}
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with sklearn.config_context(array_api_dispatch=True):
        yield lambda values: library.asarray(values, **options)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("as_large", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_awkward_problems(put, shape, as_large, l1_ratio, monkeypatch):
    if as_large:
        for name in ("DEVICE_LATENCY_WORK", "FREE_WORK", "TINY_HESSIAN_WORK", "SAMPLE_FREE_WORK"):
            monkeypatch.setattr(tuning, name, 1)
    X, y, weight, C = problem(sum(shape) + 1000 * as_large, *shape)
    assert_optimal(on_host(LogisticRegression(C=C, l1_ratio=l1_ratio).fit(put(X), y, weight)), X, y, weight)


@each_family
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int16, np.bool_])
def test_every_dtype_fits_and_predicts_as_in_numpy(put, n_classes, dtype):
    X, y = reference.gaussian(3, 1500, 5, n_classes)
    X = (3 * X).astype(dtype)
    expected = LogisticRegression().fit(X, y)
    model = LogisticRegression().fit(put(X), put(y))
    assert model.coef_.device == model.predict(put(X)).device == put(X).device
    assert_allclose(fetch(model.coef_), expected.coef_, atol=2e-3)
    for name in ("decision_function", "predict", "predict_proba", "predict_log_proba"):
        assert_allclose(fetch(getattr(expected, name)(put(X))), getattr(expected, name)(X), atol=1e-5)
    for found, wanted in zip(expected.predict_top_k(put(X), 2), expected.predict_top_k(X, 2), strict=True):
        assert_allclose(fetch(found), wanted, atol=1e-5)
    assert model.score(put(X), put(y)) == pytest.approx(expected.score(X, y), abs=2e-3)


@each_family
@pytest.mark.parametrize(
    "options",
    [{"class_weight": "balanced"}, {"C": np.inf}, {"solver": "newton-cg"}, {"lower_bounds": -0.1, "upper_bounds": 0.3}],
    ids=str,
)
def test_options_give_the_fit_of_numpy(put, n_classes, options):
    assert_same_fit(put, n_classes, options)


def test_a_path(put):
    X, y = reference.gaussian(5, 300, 8, 3)
    path, expected = (logistic_path(x, y, l1_ratio=1.0, alphas=6, tol=1e-7) for x in (put(X), X))
    assert_allclose(fetch(path.coefs), expected.coefs, atol=1e-5)


def test_a_model_is_stored(put, tmp_path):
    X, y = reference.gaussian(4, 300, 4, 3)
    model = LogisticRegression().fit(put(X), put(y))
    fastlogit.save(model, tmp_path / "model")
    for copy in (fastlogit.load(tmp_path / "model"), model.to_sklearn(), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X), fetch(model.predict(put(X))))


def test_a_nan_is_located(put):
    X, y = reference.gaussian(10, 300, 30)
    X[217, 20] = np.nan
    with pytest.raises(ValueError, match="contains NaN at row 217, column 20"):
        LogisticRegression().fit(put(X), y)
