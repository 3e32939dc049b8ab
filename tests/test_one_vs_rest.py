"""OneVsRestLogisticRegression, against scikit-learn's OneVsRestClassifier and plain NumPy."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from memory import traced
from scipy import sparse
from scipy.linalg import LinAlgWarning
from sklearn import config_context, linear_model
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.multiclass import OneVsRestClassifier

from fastlogit import LogisticRegression, load, save
from fastlogit import OneVsRestLogisticRegression as OneVsRest

rng = np.random.default_rng(0)
X = rng.standard_normal((150, 5))
Y = (X @ rng.standard_normal((5, 4)) + rng.logistic(size=(150, 4)) > 1).astype(np.int64)
CLASSES = reference.labels(rng, X, 4)
WEIGHT = rng.integers(0, 4, 150).astype(float)
TARGETS = {
    "indicators": Y,
    "two columns": Y[:, :2],
    "sparse": sparse.csr_matrix(Y),
    "classes": np.array(list("dcba"))[CLASSES],
    "two classes": np.array([3, 7])[Y[:, 0]],
}


def theirs(**options):
    return OneVsRestClassifier(linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, **options))


def assert_predicts_alike(model, other, rows, atol=1e-6):
    for method in ("decision_function", "predict_proba"):
        np.testing.assert_allclose(getattr(model, method)(rows), getattr(other, method)(rows), atol=atol, strict=True)
    predicted, expected = model.predict(rows), other.predict(rows)
    assert (type(predicted), predicted.dtype) == (type(expected), expected.dtype)
    np.testing.assert_array_equal(*(p.toarray() if sparse.issparse(p) else p for p in (predicted, expected)))
    np.testing.assert_array_equal(model.classes_, other.classes_)
    assert (model.multilabel_, model.n_classes_) == (other.multilabel_, other.n_classes_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", TARGETS)
def test_it_matches_scikit_learn(name, form):
    y = TARGETS[name]
    model = OneVsRest(tol=1e-8).fit(form(X), y)
    other = theirs().fit(X, y)
    assert_predicts_alike(model, other, form(X))
    assert model.score(X, y, WEIGHT) == pytest.approx(other.score(X, y, WEIGHT))
    np.testing.assert_allclose(model.predict_log_proba(X), np.log(other.predict_proba(X)), atol=1e-6)
    np.testing.assert_allclose(model.coef_, np.vstack([each.coef_ for each in other.estimators_]), atol=1e-6)
    assert model.intercept_.shape == model.n_iter_.shape == model.converged_.shape == (len(other.estimators_),)
    assert model.converged_.all()
    assert model.coef_.flags.c_contiguous if form is np.asarray else model.coef_.flags.f_contiguous


@pytest.mark.parametrize("threshold", [None, 0.3])
@pytest.mark.parametrize("name", TARGETS)
def test_it_leaves_for_scikit_learn_and_for_files(name, threshold, tmp_path):
    frame = pd.DataFrame(X, columns=list("vwxyz"))
    model = OneVsRest(sparse_threshold=threshold).fit(frame, TARGETS[name])
    save(model, tmp_path / "model")
    for copy in (model.to_sklearn(), load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_predicts_alike(model, copy, frame, atol=1e-12)
        assert copy.feature_names_in_.tolist() == list("vwxyz")


def untidy(Y):
    """Return the COO matrix of Y with every zero stored, and every entry stored twice."""
    rows, columns = np.tile(np.indices(Y.shape).reshape(2, -1), 2)
    return sparse.coo_array((Y[rows, columns], (rows, columns)), shape=Y.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda Y: Y.astype(bool),
        lambda Y: np.asfortranarray(Y, np.float32),
        lambda Y: pd.DataFrame(Y).astype({0: bool, 1: "Int8", 2: "boolean"}),
        lambda Y: pl.DataFrame(Y.astype(bool)),
        sparse.csc_array,
        sparse.lil_matrix,
        untidy,
        lambda Y: untidy(Y / 2),
    ],
)
def test_forms_of_an_indicator_matrix(form):
    y = form(Y)
    model = OneVsRest().fit(X, y)
    expected = OneVsRest().fit(X, Y)
    np.testing.assert_array_equal(model.coef_, expected.coef_)
    assert model.score(X, y) == expected.score(X, Y)
    assert sparse.issparse(model.predict(X)) == sparse.issparse(y)
    assert y.equals(form(Y)) if hasattr(y, "equals") else pickle.dumps(y) == pickle.dumps(form(Y))


def test_sparse_predictions_follow_scikit_learns_setting():
    with config_context(sparse_interface="sparray"):
        assert type(OneVsRest().fit(X, TARGETS["sparse"]).predict(X)) is sparse.csr_array


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_column_is_one_label_a_row(form):
    with pytest.warns(DataConversionWarning):
        model = OneVsRest(tol=1e-8).fit(X, form(Y[:, :1]))
    assert_predicts_alike(model, theirs().fit(X, Y[:, :1]), X)


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"class_weight": {1: 3.0}, "fit_intercept": False},
        {"C": np.array([0.01, 1, 10, np.inf])},
        {"alpha": [9.0, 3.0, 0.0, 0.5], "l1_ratio": 0.5, "penalty_factor": [0, 1, 2, 1, 1]},
        {"penalty": "l1", "lower_bounds": -0.1, "upper_bounds": np.arange(20).reshape(4, 5) / 20},
    ],
)
def test_each_label_is_its_own_binary_fit(options, weight):
    model = OneVsRest(tol=1e-8, n_jobs=2, **options).fit(X, Y, weight)
    for label in range(4):
        own = {name: value[label] for name, value in options.items() if name in ("C", "alpha", "upper_bounds")}
        expected = LogisticRegression(tol=1e-8, **options | own).fit(X, Y[:, label], weight)
        np.testing.assert_allclose(model.coef_[label], expected.coef_[0], atol=1e-6)
        np.testing.assert_allclose(model.intercept_[label], expected.intercept_[0], atol=1e-6)


def test_a_class_weight_that_names_classes_weights_their_rows():
    model = OneVsRest(class_weight={"d": 3.0}).fit(X, TARGETS["classes"], WEIGHT)
    expected = OneVsRest().fit(X, TARGETS["classes"], WEIGHT * np.where(CLASSES == 0, 3, 1))
    np.testing.assert_array_equal(model.coef_, expected.coef_)


def test_rare_labels_on_wide_text_reach_the_optimum():
    words, y = reference.text(0, 200, 150)
    wide = sparse.hstack([sparse.csr_array((200, 100_000)), words], format="csr")
    tags = np.column_stack([y, np.arange(200) == 7, np.arange(200) != 9])
    model = OneVsRest(C=10).fit(wide, tags)
    assert not model.coef_[:, :100_000].any()
    for label, y in enumerate(tags.T):
        best = reference.objective(words, y, *reference.newton(words, y, C=10), C=10)
        reached = reference.objective(words, y, model.coef_[[label], 100_000:], model.intercept_[label], C=10)
        assert reached <= best * (1 + 1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_labels(dtype, tmp_path):
    rows = X.astype(dtype)
    tags = np.column_stack([np.zeros(150), Y[:, 0], WEIGHT > 0, WEIGHT == 0])
    with pytest.warns(UserWarning, match="every row with weight has label 2, and no row .* labels 0, 3") as caught:
        model = OneVsRest(class_weight="balanced", fit_intercept=False).fit(rows, tags, WEIGHT)
    assert len(caught) == 1
    assert model.converged_.all()
    assert model.strategy_.startswith("constant; ")
    assert model.coef_.dtype == model.intercept_.dtype == model.predict_proba(rows).dtype == dtype
    save(model.sparsify(), tmp_path / "model")
    for copy in (model, load(tmp_path / "model"), model.to_sklearn()):
        assert (copy.predict_proba(1e6 * rows)[:, [0, 2, 3]] == [0, 1, 0]).all()
        assert (copy.predict(rows)[:, [0, 2, 3]] == [0, 1, 0]).all()


def test_a_single_class():
    with pytest.warns(UserWarning, match="every row with weight has label 'a'"):
        model = OneVsRest().fit(X, ["a"] * 150)
    assert model.predict(X[:1]).tolist() == ["a"]
    assert model.predict_proba(X[:1]).tolist() == [[1, 0]]  # as in scikit-learn
    assert [part.tolist() for part in model.predict_top_k(X[:1], 2)] == [[["a"]], [[1]]]


@pytest.mark.parametrize(
    ("options", "rows", "tags", "category", "message"),
    [
        ({"max_iter": 1, "tol": 1e-12}, X, np.tile(Y, 5), ConvergenceWarning, "20 of 20 .* 8 more.*max_iter=1"),
        ({"C": np.inf}, X, np.c_[Y, X > 0], ConvergenceWarning, "5 of 9 .* labels 4, 5, 6, 7, 8;.*separation"),
        ({"C": np.inf}, np.c_[X, X[:, 0]], Y, LinAlgWarning, "collinear in columns 0, 5"),
    ],
)
def test_flaws_give_one_warning(options, rows, tags, category, message):
    with pytest.warns(category, match=message) as caught:
        model = OneVsRest(**options).fit(rows, tags)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.converged_.all() == (category is LinAlgWarning)


@pytest.mark.parametrize("threshold", [0, 0.5, 100])
def test_sparse_threshold_drops_small_coefficients(threshold):
    full = OneVsRest(C=0.1, l1_ratio=1).fit(X, Y)
    model = OneVsRest(C=0.1, l1_ratio=1, sparse_threshold=threshold).fit(X, Y)
    expected = np.where(np.abs(full.coef_) > threshold, full.coef_, 0)
    assert model.coef_.nnz == np.count_nonzero(expected) < expected.size
    np.testing.assert_allclose(model.decision_function(X), X @ expected.T + full.intercept_, atol=1e-12)
    np.testing.assert_array_equal(model.densify().coef_, expected)


@pytest.mark.parametrize("threshold", [None, 0])
def test_one_label_that_needs_float64_keeps_it(threshold, monkeypatch):
    dtypes = iter([np.float32, np.float64, np.float32, np.float32])
    monkeypatch.setattr("fastlogit.fitting.driver.choose_precision", lambda _, result, __: (result.coef, next(dtypes)))
    model = OneVsRest(n_jobs=1, max_iter=9, sparse_threshold=threshold).fit(X, Y).densify()
    assert model.coef_.dtype == model.intercept_.dtype == np.float64
    assert (model.coef_ != model.coef_.astype(np.float32)).all(axis=1).tolist() == [False, True, False, False]
    assert model.coef_.all()


def test_nothing_as_large_as_the_labels_by_the_rows_or_features_is_dense(tmp_path):
    n_rows, n_features, n_labels = 20_000, 30_000, 600
    rng = np.random.default_rng(0)
    rows = sparse.random_array((n_rows, 200), density=0.01, format="csr", rng=rng)
    rows.resize((n_rows, n_features))
    tags = sparse.csr_array(rows[:, :20] > 0.3)
    tags.resize((n_rows, n_labels))  # the other labels are never present, which keeps the test quick

    def work():
        with pytest.warns(UserWarning, match="constant"):
            model = OneVsRest(C=10, sparse_threshold=0.1, n_jobs=2).fit(rows, tags)
        save(model, tmp_path / "model")
        model = load(tmp_path / "model")
        return model, model.predict(rows), model.predict_top_k(rows, 3), model.score(rows, tags)

    work()  # compiles
    with traced() as usage:
        model, predicted, _, score = work()
    assert usage.peak < n_rows * n_labels  # a byte for each
    assert score > 0.95
    offset = rng.standard_normal((1000, n_labels))
    scores = (rows[:1000] @ model.coef_.T).toarray() + model.intercept_
    np.testing.assert_array_equal(predicted[:1000].toarray(), scores > 0)
    np.testing.assert_array_equal(model.predict(rows[:1000], offset).toarray(), scores + offset > 0)


def test_a_dense_model_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("fastlogit.core.costs.machine_bytes", lambda: 2**28)
    with pytest.raises(ValueError, match=r"1,000 labels by 1,000,000 features\. Set sparse_threshold"):
        OneVsRest().fit(sparse.eye_array(10, 10**6), sparse.eye_array(10, 1000))


def malformed():
    y = sparse.csr_array(Y)
    y.indices[0] = 9
    return y


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"y": 2 * Y}, r"indicator matrix of 0 and 1, but it contains 2 at row \d+, column \d"),
        ({}, {"y": sparse.csr_array(-Y)}, "contains -1 at row"),
        ({}, {"y": np.where(Y, np.nan, 0)}, "contains NaN at row"),
        ({}, {"y": Y.astype(str)}, "indicator matrix of 0 and 1, got dtype"),
        ({}, {"y": [[0], [1, 2]] * 75}, "MultiLabelBinarizer"),
        ({}, {"y": malformed()}, "y is a malformed CSR"),
        ({}, {"y": Y[1:]}, "X has 150, y has 149"),
        ({}, {"y": []}, "X has 150, y has 0"),
        ({}, {"y": None}, "requires y"),
        ({}, {"y": X[:, 0]}, "continuous"),
        ({}, {"X": np.where(X > 2, np.nan, X)}, "X contains NaN"),
        ({}, {"X": np.where(X > 2, np.nan, X), "y": 0 * Y}, "X contains NaN"),
        ({}, {"sample_weight": 0 * WEIGHT}, "all weights are zero"),
        ({"C": [1, 2]}, {}, r"'C' parameter must be a number or have shape \(4,\)"),
        ({"C": [1, 2, -1, 1]}, {}, "'C' parameter must be a number in the range"),
        ({"sparse_threshold": -1}, {}, "sparse_threshold"),
        ({"class_weight": {"a": 1}}, {}, "0 for absent and 1 for present"),
        ({"class_weight": "even"}, {}, "class_weight must be"),
        ({"class_weight": {0: 0, 1: 0}}, {}, "all weights are zero"),
        ({"lower_bounds": np.zeros((3, 5))}, {}, r"lower_bounds must .* \(4, 5\)"),
        ({"penalty_factor": [1]}, {"y": 0 * Y}, "penalty_factor must have shape"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(options, arguments, message):
    model = OneVsRest().fit(X[:, :3], CLASSES).set_params(**options)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | arguments)
    assert pickle.dumps(model) == before


def test_dask_is_refused():
    lazy = pytest.importorskip("dask.array").from_array
    model = OneVsRest().fit(X, Y)
    for method, arguments in [
        ("fit", (lazy(X), Y)),
        ("fit", (X, lazy(Y))),
        ("predict", (lazy(X),)),
        ("score", (lazy(X), Y)),
    ]:
        with pytest.raises(ValueError, match="does not take Dask"):
            getattr(model, method)(*arguments)


def test_only_verbose_shows_progress(capsys):
    OneVsRest().fit(X, Y)
    assert capsys.readouterr() == ("", "")
    model = OneVsRest(verbose=1).fit(X, Y)
    shown = capsys.readouterr().err
    assert "4/4" in shown
    assert shown.endswith(f"fastlogit: {model.strategy_}\n")
