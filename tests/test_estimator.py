"""LogisticRegression as a drop-in, and its refusals."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from numba import typeof
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import config_context, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogit import LogisticRegression, LogisticRegressionCV, OneVsRestLogisticRegression
from fastlogit.data import validation

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, y = reference.gaussian(0, 200, 4)
X = np.clip(np.round(X * 2) + 7, 0, 14)


@parametrize_with_checks(
    [
        LogisticRegression(),
        LogisticRegression(l1_ratio=0.5),
        LogisticRegressionCV(Cs=3, cv=3),
        OneVsRestLogisticRegression(),
    ],
    expected_failed_checks=lambda _: {"check_array_api_same_namespace": "Any model predicts on any library's arrays."},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        read_only,
        lambda X: X.astype(">f8"),
        lambda X: X.repeat(2, axis=1)[:, ::2],
    ]
    + [lambda X, kind=kind: X.astype(kind) for kind in (np.int64, np.uint8, np.float16, object)]
    + [lambda X, kind=kind: sparse.coo_array(X).asformat(kind) for kind in ("csr", "csc", "coo", "bsr", "lil", "dok")],
)
def test_every_form_of_input_gives_the_same_model(form):
    expected, model = LogisticRegression().fit(X, y), LogisticRegression().fit(form(X), y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert_allclose(model.predict_proba(form(X)), expected.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize(
    "form", [lambda X: (X * 18).astype(np.uint8), lambda X: sparse.csr_matrix(X.astype(np.int64) - 7)]
)
def test_large_integer_input_is_read_in_place(form, monkeypatch):
    expected = LogisticRegression().fit(form(X).astype(float), y)
    monkeypatch.setattr(validation, "_IN_PLACE_ENTRIES", 0)
    assert validation.as_matrix(form(X)).dtype.kind in "iu"
    assert_allclose(LogisticRegression().fit(form(X), y).predict_proba(form(X)), expected.predict_proba(form(X) * 1.0))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int64, bool])
def test_small_inputs_share_one_dense_and_one_sparse_layout(dtype):
    values = (3 * X).astype(dtype)
    for form in (values, np.asfortranarray(values), values[::2, ::2]):
        assert typeof(validation.as_matrix(form).layout) == typeof(validation.as_matrix(X).layout)
    rows = sparse.csr_array(X).astype(np.float32 if dtype is np.float16 else dtype)
    wide = sparse.csr_array((rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)))
    for form in (rows, wide, wide.tocsc()):
        assert typeof(validation.as_matrix(form).layout) == typeof(validation.as_matrix(sparse.csr_array(X)).layout)


def test_memmap_is_fitted_in_place(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert np.shares_memory(validation.as_matrix(mapped).to_array(), mapped)
    assert_array_equal(LogisticRegression().fit(mapped, y).coef_, LogisticRegression().fit(X, y).coef_)


@pytest.mark.parametrize(
    "names",
    [
        [-1, 1],
        [False, True],
        ["no", "yes"],
        [3.0, 7.0],
        [-(10**12), 5],
        np.array(["a", "b"], object),
        np.array([0, 1], "M8[D]"),
    ],
)
def test_labels_of_any_type(names):
    model, expected = LogisticRegression().fit(X, np.asarray(names)[y]), LogisticRegression().fit(X, y)
    assert model.classes_.dtype == np.asarray(names).dtype
    assert_array_equal(model.predict(X), np.asarray(names)[expected.predict(X)])


@pytest.mark.parametrize("n_classes", [2, 3, 20])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_matrix])
def test_predictions_match_numpy_and_stay_finite(n_classes, form):
    X, y = reference.gaussian(0, 333, 7, n_classes)
    model = LogisticRegression().fit(form(X), y)
    scores = 400 * X @ model.coef_.T + model.intercept_
    full = np.hstack([0 * scores, scores]) if n_classes == 2 else scores
    assert_allclose(model.decision_function(form(400 * X)), scores.squeeze())
    assert_array_equal(model.predict(form(400 * X)), full.argmax(axis=1))
    assert_allclose(model.predict_proba(form(400 * X)), special.softmax(full, axis=1), atol=1e-300)
    expected = full - np.logaddexp.reduce(full, axis=1, keepdims=True)
    assert_allclose(model.predict_log_proba(form(400 * X)), expected, atol=1e-12)


def test_overwritten_and_sparsified_coefficients():
    X, y = reference.text(0, 300, 5000, 4)
    model = LogisticRegression(C=10).fit(X, y)
    assert not model.coef_[:, np.asarray(X.sum(axis=0)).ravel() == 0].any()
    model.coef_, model.intercept_ = np.arange(20000).reshape(4, -1) % 3, 2
    expected = X @ model.coef_.T + 2
    for rows in (slice(None), slice(5, 7)):
        assert_allclose(model.densify().decision_function(X[rows]), expected[rows])
        assert_allclose(model.sparsify().decision_function(X[rows]), expected[rows])


def test_bounds_hold_for_empty_columns():
    X, y = reference.text(0, 100, 5000)
    assert LogisticRegression(lower_bounds=0.25).fit(X, y).coef_.min() == 0.25


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "liblinear", "intercept_scaling": 3},
        {"solver": "liblinear", "l1_ratio": 1, "intercept_scaling": 3},
        {"solver": "saga", "l1_ratio": 0.5, "C": 0.05},
        {"solver": "lbfgs", "class_weight": "balanced"},
        {"solver": "newton-cg", "class_weight": {1: 4}, "fit_intercept": False},
    ],
)
def test_solver_names_give_scikit_learns_models(options):
    theirs = linear_model.LogisticRegression(tol=1e-9, max_iter=100_000, random_state=0, **options).fit(X - 6, y)
    ours = LogisticRegression(**options).fit(X - 6, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"alpha": 4}, {"C": 0.25}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": None}, {"alpha": 0}),
        ({}, {"dual": True}),
    ],
)
def test_spellings_agree(one, other):
    assert_array_equal(LogisticRegression(**one).fit(X, y).coef_, LogisticRegression(**other).fit(X, y).coef_)


def test_scikit_learns_own_parameters_are_accepted():
    theirs = linear_model.LogisticRegression().get_params()
    assert_array_equal(LogisticRegression(**theirs).fit(X, y).coef_, LogisticRegression().fit(X, y).coef_)


def test_meta_estimators_and_routing():
    search = GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {"logisticregression__C": [1e-6, 1]})
    assert search.fit(X, y).best_params_ == {"logisticregression__C": 1}
    assert CalibratedClassifierCV(LogisticRegression()).fit(X, y).score(X, y) > 0.7
    sparse_model = LogisticRegression(l1_ratio=1, C=0.02).fit(X, y)
    assert_array_equal(SelectFromModel(sparse_model, prefit=True).get_support(), sparse_model.coef_[0] != 0)
    with config_context(enable_metadata_routing=True):
        weight = np.linspace(0, 2, len(y))
        routed = make_pipeline(LogisticRegression().set_fit_request(sample_weight=True)).fit(X, y, sample_weight=weight)
    assert_array_equal(routed[-1].coef_, LogisticRegression().fit(X, y, weight).coef_)


def test_to_sklearn_and_pickle():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = LogisticRegression(C=3).fit(frame, y)
    theirs = model.to_sklearn()
    assert type(theirs) is linear_model.LogisticRegression
    assert_allclose(theirs.predict_proba(frame), model.predict_proba(frame))
    assert_allclose(theirs.set_params(tol=1e-10, solver="newton-cholesky").fit(frame, y).coef_, model.coef_, atol=1e-6)
    stored = pickle.dumps(model)
    assert {arg for _, arg, _ in pickletools.genops(stored) if isinstance(arg, str) and "fastlogit" in arg} == {
        "fastlogit"
    }
    assert_array_equal(pickle.loads(stored).predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


def test_warm_start_and_progress(capsys):
    model = LogisticRegression(warm_start=True, verbose=1).fit(X, y)
    shown, first = capsys.readouterr().err, model.n_passes_
    assert f"objective={reference.objective(X, y, model.coef_, model.intercept_):.8g}" in shown
    assert "gap=" in shown
    assert model.fit(X, y).n_passes_ < first / 2


@pytest.mark.parametrize(("bad", "name"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(
    "problem",
    [
        lambda: reference.gaussian(0, 30_000, 10),
        lambda: reference.gaussian(0, 30, 300),
        lambda: reference.gaussian(0, 300, 3, 4),
        lambda: reference.text(0, 1000, 50_000, 3),
    ],
)
def test_values_that_are_not_finite_are_named(problem, l1_ratio, bad, name):
    X, y = problem()
    model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    before, column = model.coef_.copy(), X[17].indices[-1] if sparse.issparse(X) else 2
    X[17, column] = bad
    for call in (
        lambda: model.fit(X, y),
        lambda: model.fit(X, y, np.arange(len(y)) != 17),
        lambda: model.predict(X),
    ):
        with pytest.raises(ValueError, match=f"{name} at row 17, column {column}"):
            call()
    assert_array_equal(model.coef_, before)


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({}, {"y": 0 * y}, "one class"),
        ({}, {"y": y[1:]}, "inconsistent numbers of samples"),
        ({}, {"y": y + 0.5}, "continuous"),
        ({}, {"y": np.where(y, np.nan, 1)}, "y contains NaN"),
        ({}, {"y": np.where(y, None, "a")}, "missing label"),
        ({}, {"sample_weight": y - 1}, "Negative"),
        ({}, {"sample_weight": 0 * y}, "all weights are zero"),
        ({}, {"sample_weight": y}, "only one class has weight"),
        ({}, {"sample_weight": np.where(y, np.inf, 1)}, "sample_weight contains infinity"),
        ({}, {"offset": y[1:]}, "offset"),
        ({}, {"coef_init": np.zeros(9)}, "coef_init"),
        ({}, {"X": X * 1e300}, "too large"),
        ({"C": 2, "alpha": 2}, {}, "not both"),
        ({"C": 0}, {}, "'C'"),
        ({"C": np.nan}, {}, "'C'"),
        ({"solver": "sag", "dual": True}, {}, "dual"),
        ({"solver": "adam"}, {}, "solver"),
        ({"n_jobs": 0}, {}, "n_jobs"),
        ({"class_weight": {0: -1}}, {}, "class_weight"),
        ({"class_weight": {"0": 1}}, {}, "class_weight"),
        ({"penalty_factor": [1, 1]}, {}, "penalty_factor"),
        ({"penalty_factor": [1, 1, 1, -1]}, {}, "penalty_factor"),
        ({"upper_bounds": [1, 1]}, {}, "upper_bounds"),
        (
            {"lower_bounds": 1, "upper_bounds": [2, 2, 0, 2]},
            {},
            "lower_bounds exceeds upper_bounds for feature 2",
        ),
    ],
)
def test_bad_input_names_its_cause(options, arguments, cause):
    model = LogisticRegression(**options)
    with pytest.raises(ValueError, match=cause):
        model.fit(**{"X": X, "y": y} | arguments)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("kind", "name", "at", "value"),
    [
        *[(kind, "indices", 3, value) for kind in ("csr", "csc", "bsr") for value in (-1, 200)],
        *[
            (kind, "indptr", at, value)
            for kind in ("csr", "csc")
            for at, value in ((0, 1), (2, 0), (2, 10**9), (-1, 0), (-1, 10**9))
        ],
        ("coo", "row", 3, 200),
        ("coo", "col", 3, -1),
        ("csr", "data", None, None),
    ],
)
def test_malformed_sparse_structure_is_refused(kind, name, at, value):
    model, broken = LogisticRegression().fit(X, y), sparse.coo_matrix(X).asformat(kind)
    if at is None:
        broken.data = broken.data[:5]
    else:
        getattr(broken, name)[at] = value
    for call in (lambda: model.fit(broken, y), lambda: model.predict_proba(broken)):
        with pytest.raises(ValueError, match="malformed"):
            call()
