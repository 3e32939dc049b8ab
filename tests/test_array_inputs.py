"""Half precision, and other libraries' arrays, give the results of the same values in a NumPy array."""

import pickle
import sys
import types

import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
from memory import traced
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastlogit import LogisticRegression, LogisticRegressionCV, Objective, SGDLogisticRegression, logistic_path
from fastlogit.core import halves, tuning
from fastlogit.data import foreign, validation

HALVES = [np.float16, ml_dtypes.bfloat16]
each_half = pytest.mark.parametrize("dtype", HALVES)
each_order = pytest.mark.parametrize("order", "CF")


class OnlyArray:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self._values, dtype, copy=copy)


class OnlyDLPack:
    def __init__(self, values, device=1):
        self._values = values
        self._device = device

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._device, 0


class Tensor:
    """As in PyTorch, neither bfloat16 nor a tensor that requires gradients can become a NumPy array directly."""

    def __init__(self, values, requires_grad=True):
        self._values = values
        self._requires_grad = requires_grad
        self.dtype = values.dtype
        self.shape = values.shape
        self.ndim = values.ndim

    def __array__(self, dtype=None, copy=None):
        return self.numpy()

    def detach(self):
        return Tensor(self._values, False)

    def resolve_neg(self):
        return self

    def view(self, dtype):
        return Tensor(self._values.view(dtype), self._requires_grad)

    def numpy(self, force=False):
        if self.dtype == ml_dtypes.bfloat16 or (self._requires_grad and not force):
            raise TypeError("This tensor cannot be exported.")
        return self._values


each_wrapper = pytest.mark.parametrize("wrap", [OnlyArray, OnlyDLPack, Tensor])


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    module = types.SimpleNamespace(Tensor=Tensor, bfloat16=ml_dtypes.bfloat16, int16=np.int16)
    monkeypatch.setitem(sys.modules, "torch", module)


@pytest.fixture
def in_place(monkeypatch, unconverted):
    """Have the kernels read even small arrays in place."""
    monkeypatch.setattr(validation, "_IN_PLACE_ENTRIES", 0)


def problem(dtype, n_rows=403, n_features=21, n_classes=2, order="C"):
    """Return a read-only X of `dtype`, the same values in float64, and labels."""
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((n_rows, n_features), np.float32) + 0.5).astype(dtype, order=order)
    X.setflags(write=False)
    exact = X.astype(np.float64)
    scores = exact @ rng.standard_normal((n_features, n_classes)) / n_features**0.5
    return X, exact, (scores - scores.mean(axis=0) + rng.gumbel(size=scores.shape)).argmax(axis=1)


def peak_bytes(job):
    job()  # compiles
    with traced() as usage:
        job()
    return usage.peak


def check_every_bit_pattern():
    """Compare Python's widening, vector loads and scalar loads with NumPy's and ml_dtypes' conversions."""
    from fastlogit.core.matrix import Dense
    from fastlogit.kernels.jit import kernel
    from fastlogit.kernels.simd import item

    @kernel
    def copy_items(values, out):
        for at in range(len(out)):
            out[at] = item(values, at)

    for dtype, stored in zip(HALVES, (np.float16, halves.BFLOAT16), strict=True):
        bits = np.arange(2**16, dtype=np.uint16)
        expected = bits.view(dtype).astype(np.float32)
        matrix = Dense(bits.view(stored)[:, None])
        assert_array_equal(matrix.to_array()[:, 0], expected)
        for precision in (np.float32, np.float64):
            assert_array_equal(matrix.scores(np.array([[1], [0]], precision))[0], expected)
        items = np.empty_like(expected)
        copy_items(matrix.layout.values, items)
        assert_array_equal(items, expected)
        is_finite = np.isfinite(expected)
        assert halves.all_finite(bits[is_finite].view(stored))
        assert not any(halves.all_finite(one) for one in bits[~is_finite].view(stored)[:, None])


def test_every_bit_pattern_is_widened_exactly():
    with np.errstate(invalid="ignore"):
        check_every_bit_pattern()


def test_widening_needs_no_special_instructions(python):
    script = """
        from unittest import mock
        import numba
        with mock.patch("platform.machine", return_value="other"):
            from fastlogit.kernels import cpu
        import test_array_inputs
        test_array_inputs.check_every_bit_pattern()
        print(cpu.WIDENS_FLOAT16)
    """
    assert python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "False"


@each_half
@each_order
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (3, 0), (2, 1)])
def test_fits_and_predictions_in_place(in_place, dtype, order, n_classes, l1_ratio):
    X, exact, y = problem(dtype, n_classes=n_classes, order=order)
    assert np.shares_memory(validation.as_matrix(X).layout[0], X)
    model, expected = (LogisticRegression(C=0.1, l1_ratio=l1_ratio, tol=1e-10).fit(x, y) for x in (X, exact))
    assert model.coef_.dtype == model.predict_proba(X).dtype == np.float64
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert_allclose(model.predict_proba(X), model.predict_proba(exact), rtol=1e-12)
    assert_array_equal(model.predict(X), model.predict(exact))


def fit_path(X, y):
    return logistic_path(X, y, Cs=[0.01, 0.1], l1_ratio=1, tol=1e-10).coefs


def fit_search(X, y):
    return LogisticRegressionCV(Cs=[0.01, 1], cv=2, scoring="roc_auc", tol=1e-10).fit(X, y).coef_


def fit_summary(X, y):
    return LogisticRegression(C=np.inf).fit(X, y).summary(X, y, covariance="sandwich").covariance


def fit_firth(X, y):
    return LogisticRegression(firth=True).fit(X, y).coef_


def fit_sgd(X, y):
    return SGDLogisticRegression(random_state=0, max_iter=3, tol=None).fit(X, y).coef_


def evaluate_objective(X, y):
    objective = Objective(X, y)
    point = np.linspace(-0.1, 0.1, objective.size)
    return np.vstack([objective.gradient(point), objective.hessp(point, point), objective.hessian(point)])


@each_half
@pytest.mark.parametrize("job", [fit_path, fit_search, fit_summary, fit_firth, fit_sgd, evaluate_objective])
def test_other_entry_points_in_place(in_place, dtype, job):
    X, exact, y = problem(dtype)
    assert_allclose(job(X, y), job(exact, y), atol=1e-5)


@each_half
@each_order
def test_sgd_screens_outliers_in_place(in_place, dtype, order):
    X, _, y = problem(dtype, order=order)
    X = X.copy(order)
    X[7, 3] = 30_000
    assert_allclose(fit_sgd(X, y), fit_sgd(X.astype(np.float32), y), atol=1e-5)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_sgd_centres_integers_that_are_read_in_place(in_place, layout):
    _, exact, y = problem(np.float64)
    X = layout((200 + 3 * exact).astype(np.uint8))
    assert_allclose(fit_sgd(X, y), fit_sgd(X.astype(np.float64), y), atol=1e-5)


@each_half
@pytest.mark.parametrize(("l1_ratio", "route"), [(0, "row-space"), (1, "working-set")])
def test_wide_routes_in_place(in_place, dtype, l1_ratio, route):
    X, exact, y = problem(dtype, 60, 4 * tuning.ROW_SPACE_MIN_FEATURES)
    model, expected = (LogisticRegression(l1_ratio=l1_ratio, tol=1e-10).fit(x, y) for x in (X, exact))
    assert route in model.strategy_
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("dtypes", [HALVES[:1] * 2, HALVES[1:] * 2, HALVES])
def test_blocks_of_one_format_or_both(in_place, dtypes):
    X, _, y = problem(np.float32)
    blocks = [(X[k::2].astype(dtype), y[k::2]) for k, dtype in enumerate(dtypes)]
    expected = LogisticRegression(tol=1e-10).fit_blocks([(x.astype(np.float64), labels) for x, labels in blocks])
    assert_allclose(LogisticRegression(tol=1e-10).fit_blocks(blocks).coef_, expected.coef_, atol=1e-6)


@each_half
def test_dask_chunks(in_place, dtype):
    X, exact, y = problem(dtype)
    model = LogisticRegression(tol=1e-10).fit(da.from_array(X, 150), y)
    assert_allclose(model.coef_, LogisticRegression(tol=1e-10).fit(exact, y).coef_, atol=1e-6)
    assert_allclose(model.predict_proba(da.from_array(X, 150)).compute(), model.predict_proba(exact))


@each_half
def test_matrices_can_be_pickled(in_place, dtype):
    X, exact, _ = problem(dtype)
    matrix = pickle.loads(pickle.dumps(validation.as_matrix(X)))
    assert_allclose(matrix.scores(np.ones((X.shape[1] + 1, 1)))[0], exact.sum(axis=1) + 1)


@each_half
def test_middling_arrays_become_float32_and_give_float64(unconverted, dtype):
    X, exact, y = problem(dtype)
    assert validation.as_matrix(X).dtype == np.float32
    model = LogisticRegression(tol=1e-10).fit(X, y)
    assert model.coef_.dtype == model.predict_proba(X).dtype == np.float64
    assert_allclose(model.coef_, LogisticRegression(tol=1e-10).fit(exact, y).coef_, atol=1e-6)


def test_other_16_bit_arrays_are_not_taken_for_halves(in_place):
    X = np.arange(40_000, 40_006).reshape(3, 2)
    for dtype in (np.uint16, np.dtype(np.float16).newbyteorder()):
        values = X.astype(dtype)
        assert_array_equal(validation.as_matrix(values).scores(np.eye(3, 1))[0], values[:, 0])


@each_half
@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_values_that_are_not_finite_are_located(request, dtype, is_in_place, value, name):
    if is_in_place:
        request.getfixturevalue("in_place")
    X, _, y = problem(dtype)
    model = LogisticRegression().fit(X, y)
    X = X.copy()
    X[17, 20] = value
    for job in (LogisticRegression().fit, fit_sgd, Objective, lambda X, _: model.predict(X)):
        with pytest.raises(ValueError, match=f"contains {name} at row 17, column 20"):
            job(X, y)


@pytest.mark.parametrize(
    ("wrap", "dtype"),
    [
        (np.asarray, np.float16),
        (np.asarray, ml_dtypes.bfloat16),
        (Tensor, ml_dtypes.bfloat16),
        (OnlyArray, np.float32),
        (OnlyDLPack, np.float16),
    ],
)
def test_large_arrays_are_not_copied(wrap, dtype):
    X, _, y = problem(dtype, 20_000, 200)
    model = LogisticRegression()
    assert peak_bytes(lambda: model.fit(wrap(X), y)) < X.nbytes
    assert peak_bytes(lambda: model.predict(wrap(X))) < X.nbytes / 4
    assert peak_bytes(lambda: fit_sgd(wrap(X), y)) < X.nbytes / 2


@each_wrapper
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_objects_are_read_as_their_arrays(wrap, dtype):
    X, _, y = problem(dtype)
    X = X[:, ::2]
    model = LogisticRegression().fit(wrap(X), y)
    expected = LogisticRegression().fit(X, y)
    assert_array_equal(model.coef_, expected.coef_, strict=True)
    assert_array_equal(model.predict_proba(wrap(X)), expected.predict_proba(X), strict=True)
    with pytest.raises(ValueError, match="X has 3 features"):
        model.predict(wrap(X[:, :3]))


@each_wrapper
@pytest.mark.parametrize("job", [fit_path, fit_sgd, evaluate_objective])
def test_other_entry_points_read_objects(wrap, job):
    X, _, y = problem(np.float64)
    assert_array_equal(job(wrap(X), y), job(X, y))


@pytest.mark.parametrize(
    ("wrap", "dtype"),
    [(OnlyArray, np.float32), (OnlyDLPack, np.float16), (Tensor, ml_dtypes.bfloat16), (np.asarray, ml_dtypes.bfloat16)],
)
def test_objective_reads_labels_weights_and_offsets(wrap, dtype):
    X, _, y = problem(np.float64)
    weight, offset = np.random.default_rng(1).integers(1, 9, (2, len(y))) / 8
    labels, *others = (wrap(values.astype(dtype)) for values in (y, weight, offset))
    found = Objective(X, labels, sample_weight=others[0], offset=others[1])
    assert_array_equal(
        found.gradient(found.x0), Objective(X, y, sample_weight=weight, offset=offset).gradient(found.x0)
    )


def test_an_object_with_no_graph_is_not_taken_for_dask():
    class DataArray(OnlyArray):
        def __dask_graph__(self):
            return None

    X, _, y = problem(np.float64)
    assert_array_equal(LogisticRegression().fit(DataArray(X), y).coef_, LogisticRegression().fit(X, y).coef_)


def test_an_array_on_a_gpu_is_refused():
    X, _, y = problem(np.float64)
    with pytest.raises(ValueError, match=r"X is on a GPU \(CUDA\)"):
        LogisticRegression().fit(OnlyDLPack(X, device=2), y)
    with pytest.raises(ValueError, match=r"sample_weight is on a GPU \(Metal\)"):
        LogisticRegression().fit(X, y, OnlyDLPack(y, device=8))


def test_bfloat16_through_dlpack_alone_is_refused():
    X, _, y = problem(ml_dtypes.bfloat16)
    with pytest.raises(ValueError, match="NumPy cannot read X through DLPack"):
        LogisticRegression().fit(OnlyDLPack(X), y)


def test_a_flat_bfloat16_tensor_is_shown_by_its_values():
    with pytest.raises(ValueError, match=r"got 1D array instead:\narray=\[1.5 2. \]"):
        LogisticRegression().fit(Tensor(np.array([1.5, 2], ml_dtypes.bfloat16)), [0, 1])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [
        np.ma.masked_array,
        np.matrix,
        sparse.csr_array,
        pd.DataFrame,
        pl.DataFrame,
        da.from_array,
        np.ndarray.tolist,
        lambda X: pd.Series(X[0], dtype="Float64"),
        lambda X: pl.Series(X[0]),
    ],
)
def test_containers_with_rules_of_their_own_are_left_alone(convert):
    X = convert(np.eye(3))
    assert foreign.unwrapped(X) is X


@pytest.mark.parametrize(
    ("wrap", "dtype"), [(OnlyArray, np.float32), (OnlyDLPack, np.float16), (Tensor, ml_dtypes.bfloat16)]
)
def test_estimators_read_labels_weights_and_offsets(wrap, dtype):
    X, _, y = problem(np.float64, n_classes=3)
    offset = np.random.default_rng(1).integers(1, 9, (len(y), 3)) / 8
    plain = (y, offset[:, 0], offset)
    labels, weight, shift = (wrap(values.astype(dtype)) for values in plain)
    model = LogisticRegression().fit(X, labels, weight, offset=shift)
    expected = LogisticRegression().fit(X, y, offset[:, 0], offset=offset)
    assert_array_equal(model.predict_proba(X, shift), expected.predict_proba(X, offset))
    assert model.score(X, labels, weight) == pytest.approx(expected.score(X, y, offset[:, 0]))


@each_wrapper
def test_searches_read_objects(wrap):
    X, _, y = problem(np.float64)
    assert_array_equal(fit_search(wrap(X), wrap(y)), fit_search(X, y))


@each_half
def test_nan_in_a_block_is_located(in_place, dtype):
    X, _, y = problem(dtype)
    spoiled = X.copy()
    spoiled[17, 20] = np.nan
    with pytest.raises(ValueError, match="Block 1: Input X contains NaN at row 17, column 20"):
        LogisticRegression().fit_blocks([(X, y), (spoiled, y)])


@each_half
def test_the_row_space_copies_only_strips(dtype):
    X, _, y = problem(dtype, 200, 40_000)
    model = LogisticRegression(n_jobs=1)
    assert peak_bytes(lambda: model.fit(X, y)) < 2 * X.nbytes
    assert "row-space" in model.strategy_
