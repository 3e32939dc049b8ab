"""Categorical columns, against the same data one-hot encoded by pandas."""

import copy
import datetime
import pickle
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV, OneVsRestLogisticRegression, logistic_path
from fastlogit.core import threads
from fastlogit.core.coded import Categorical, Coded

TIGHT = {"tol": 1e-7, "max_iter": 500}


def make_frame(n_rows=600, n_levels=(3, 12), n_classes=2, seed=0, missing=0.0):
    """Return numeric and categorical columns in turn, and labels. The categories are in no sorted order."""
    rng = np.random.default_rng(seed)
    columns = {}
    scores = rng.gumbel(size=(n_rows, n_classes))
    for number, count in enumerate(n_levels):
        values = rng.normal(size=n_rows)
        columns[f"n{number}"] = 50 + 10 * values
        codes = (count * rng.random(n_rows) ** 1.5).astype(int)
        scores += values[:, None] * rng.normal(0, 0.3, n_classes) + rng.normal(0, 0.5, (count, n_classes))[codes]
        codes[rng.random(n_rows) < missing] = -1
        columns[f"c{number}"] = pd.Categorical.from_codes(codes, [f"v{level}" for level in rng.permutation(count)])
    return pd.DataFrame(columns), scores.argmax(axis=1)


def indicators(column):
    """Return a column for each level, and then one for missing values if there are any."""
    n_levels = len(column.cat.categories)
    codes = np.where(column.isna(), n_levels, column.cat.codes.to_numpy(np.int32))
    return sparse.eye_array(n_levels + column.hasnans, format="csr")[codes]


def one_hot(frame):
    blocks = [
        indicators(column) if column.dtype == "category" else sparse.coo_array(column.to_numpy(float)[:, None])
        for _, column in frame.items()
    ]
    return sparse.hstack(blocks, "csr")


def in_polars(frame, enum=True):
    def converted(name, column):
        if column.dtype != "category":
            return pl.Series(name, column.to_numpy())
        dtype = pl.Enum(list(column.cat.categories)) if enum else pl.Categorical
        return pl.Series(name, [None if pd.isna(value) else value for value in column], dtype)

    return pl.DataFrame([converted(name, column) for name, column in frame.items()])


def assert_same_model(ours, reference, frame, atol=2e-5):
    assert_allclose(ours.predict_proba(frame), reference.predict_proba(one_hot(frame)), atol=atol)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    widths=st.lists(st.sampled_from([0, 0, 1, 4, 128, 129, 70_000]), min_size=1, max_size=6).filter(any),
    n_outputs=st.sampled_from([1, 3, 19]),
    seed=st.integers(0, 999),
)
def test_the_layout_is_the_indicator_matrix(widths, n_outputs, seed):
    """A width of 0 is a numeric column."""
    rng = np.random.default_rng(seed)
    n_rows = int(rng.integers(1, 600))
    starts = np.cumsum([0, *np.maximum(widths, 1)])
    numeric = np.flatnonzero(np.array(widths) == 0)
    numbers = rng.normal(size=(len(numeric), n_rows))
    expected = sparse.lil_array((n_rows, starts[-1]))
    expected[:, starts[numeric]] = numbers.T
    columns = []
    for start, width in zip(starts, widths, strict=False):
        if width:
            codes = rng.choice([-1, 0, width // 2, width - 1], n_rows)
            expected[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1.0
            columns.append(Categorical(codes, width, start))
    expected = expected.tocsr()
    matrix = Coded.of(numbers, starts[numeric], columns)

    coef = rng.normal(size=(starts[-1] + 1, n_outputs))
    slopes = rng.normal(size=(n_outputs, n_rows))
    assert_allclose(matrix.scores(coef).T, expected @ coef[:-1] + coef[-1], atol=1e-12)
    assert_allclose(matrix.weighted_sums(slopes)[:-1], expected.T @ slopes.T, atol=1e-11)
    assert_allclose(matrix.weighted_sums(slopes, squared=True)[:-1], (expected**2).T @ slopes.T, atol=1e-11)
    rows = rng.integers(n_rows, size=7)
    assert not (matrix.take_rows(rows).to_array() != expected[rows]).nnz
    for share in (0.1, 0.9):
        kept = np.flatnonzero(rng.random(starts[-1]) < share)
        assert not (matrix.take_columns(kept).to_array() != expected[:, kept]).nnz


@pytest.mark.parametrize(
    "size", [{"n_rows": 200}, {"n_rows": 12_000, "n_levels": (3, 40, 900)}], ids=["small", "large"]
)
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {}),
        (2, {"C": 100, "class_weight": "balanced"}),
        (2, {"l1_ratio": 1.0}),
        (2, {"l1_ratio": 0.5, "fit_intercept": False}),
        (2, {"link": "probit"}),
        (2, {"lower_bounds": -0.1, "upper_bounds": 0.3}),
        (2, {"solver": "newton-cholesky"}),
        (3, {}),
        (3, {"l1_ratio": 0.5, "C": 0.3}),
    ],
    ids=str,
)
def test_a_fit_is_that_of_the_indicators(size, n_classes, options):
    frame, y = make_frame(n_classes=n_classes, missing=0.03, **size)
    weight = np.random.default_rng(1).integers(0, 3, len(y))
    ours = LogisticRegression(**TIGHT, **options).fit(frame, y, weight)
    reference = LogisticRegression(**TIGHT, **options).fit(one_hot(frame), y, weight)
    assert_same_model(ours, reference, frame)
    assert ours.n_features_in_ == frame.shape[1]
    if options.get("l1_ratio") != 1:
        assert_allclose(ours.coef_, reference.coef_, atol=2e-3)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("C", [0.01, 1.0, 100.0])
def test_the_default_fit_reaches_scikit_learns_optimum(n_classes, C):
    frame, y = make_frame(20_000, (2, 30, 300, 3000), n_classes, seed=2)
    frame["nested"] = (frame["c2"].cat.codes // 10).astype("category")
    X = one_hot(frame)

    def objective(model):
        scores = X @ model.coef_.T + model.intercept_
        scores = np.hstack([np.zeros_like(scores), scores]) if n_classes == 2 else scores
        return C * -special.log_softmax(scores, axis=1)[np.arange(len(y)), y].sum() + (model.coef_**2).sum() / 2

    ours = LogisticRegression(C=C).fit(frame, y)
    reference = linear_model.LogisticRegression(C=C, solver="newton-cg", tol=1e-9, max_iter=3, warm_start=True)
    reference.coef_, reference.intercept_ = ours.coef_.copy(), ours.intercept_.copy()
    with warnings.catch_warnings(action="ignore"):  # its three steps only look for a lower point
        reference.fit(X, y)
    assert objective(ours) <= objective(reference) * (1 + 1e-6)


@pytest.mark.parametrize(("l1_ratio", "start"), [(0.5, "dual-epochs"), (1.0, "proximal-epochs")])
def test_an_l1_penalty_on_many_levels_starts_with_epochs(l1_ratio, start):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 600, (12_000, 4))
    y = rng.normal(size=(600, 4))[codes, np.arange(4)].sum(axis=1) + rng.logistic(size=len(codes)) > 0
    y = y.astype(int)
    model = LogisticRegression(l1_ratio=l1_ratio, categorical_features=[0, 1, 2, 3]).fit(codes, y)
    X = OneHotEncoder().fit_transform(codes)
    found = (model.coef_, model.intercept_)
    assert model.strategy_.startswith(start)
    assert reference.objective(X, y, *found, 1, l1_ratio) <= (1 + 1e-6) * reference.split_lbfgs(
        X, y, found, 1, l1_ratio
    )


@pytest.mark.parametrize(("n_numeric", "route", "most_passes"), [(0, "dual-epochs", 20), (4, "newton-cg", 40)])
def test_large_tables_take_few_passes(n_numeric, route, most_passes):
    frame, y = make_frame(60_000, (2, 30, 300, 3000))
    model = LogisticRegression(C=0.5).fit(frame.drop(columns=[f"n{number}" for number in range(n_numeric, 4)]), y)
    assert model.strategy_ == route
    assert model.n_passes_ <= most_passes


def test_levels_are_named_in_place_with_missing_values_last():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["S", "L", None, "S"], ["S", "M", "L"]),
            "age": [1.0, 2.0, 3.0, 5.0],
            "zip": pd.Categorical([20, 10, 10, 20]),
        }
    )
    model = LogisticRegression().fit(frame, [0, 1, 1, 0])
    assert model.coef_names_.tolist() == ["size[S]", "size[M]", "size[L]", "size[<NA>]", "age", "zip[10]", "zip[20]"]
    assert model.feature_names_in_.tolist() == ["size", "age", "zip"]
    assert model.categories_[0].tolist() == ["S", "M", "L", None]
    assert model.coef_[0, 1] == 0
    assert model.fit(np.eye(2), [0, 1]).coef_names_.tolist() == ["x0", "x1"]
    assert not hasattr(model, "categories_")


def forms(frame):
    """Yield the frame as other tables, each with its `categorical_features`."""
    names = [name for name in frame if frame[name].dtype == "category"]
    mask = frame.columns.isin(names)
    text = frame.astype(dict.fromkeys(names, object))
    yield in_polars(frame), "from_dtype"
    yield in_polars(frame, enum=False), "from_dtype"
    yield in_polars(frame).cast(dict.fromkeys(names, pl.String)), names
    yield text, names
    yield text.astype(dict.fromkeys(names, "string")), mask
    yield (
        frame.assign(**{name: frame[name].cat.reorder_categories(frame[name].cat.categories[::-1]) for name in names}),
        names,
    )


def test_levels_are_matched_by_value_in_any_table():
    frame, y = make_frame(missing=0.05)
    model = LogisticRegression(**TIGHT).fit(frame, y)
    expected = model.predict_proba(frame)
    for table, chosen in forms(frame):
        assert_allclose(model.predict_proba(table), expected, atol=1e-12)
        assert_allclose(model.predict_proba(table[5:6]), expected[5:6], atol=1e-12)
        other = LogisticRegression(categorical_features=chosen, **TIGHT).fit(table, y)
        assert_allclose(other.predict_proba(frame), expected, atol=1e-6)
    for rows in (frame.to_numpy(object), frame.to_numpy(object).tolist()):
        other = LogisticRegression(categorical_features=[1, 3], **TIGHT).fit(rows, y)
        assert_allclose(other.predict_proba(rows), expected, atol=1e-6)


def test_integer_codes_are_levels_in_any_numeric_type():
    rng = np.random.default_rng(0)
    codes = rng.choice([7, 2**60 + 1, 2**60 + 2], 200)
    y = rng.random(200) < 0.2 + 0.5 * (codes == 2**60 + 1)
    frame = pd.DataFrame({"id": pd.array([None, *codes[1:]], "Int64")})
    model = LogisticRegression(categorical_features=["id"]).fit(frame, y)
    assert model.categories_[0].tolist() == [7, 2**60 + 1, 2**60 + 2, None]
    assert_array_equal(model.predict_proba(pl.DataFrame({"id": [None, *codes[1:]]})), model.predict_proba(frame))
    floats = pd.DataFrame({"id": [7.0, np.nan]})
    assert_allclose(model.decision_function(floats), model.coef_[0, [0, 3]] + model.intercept_)
    with pytest.raises(ValueError, match="'id' holds text, but its levels in the fit were numbers"):
        model.predict(pd.DataFrame({"id": ["7"]}))


@pytest.mark.parametrize("levels", [pd.to_timedelta([1, 2], unit="D"), pd.to_datetime([1, 2], unit="ns", utc=True)])
def test_pandas_times_match_their_levels_as_objects(levels):
    y = np.arange(40) % 2
    frame = pd.DataFrame({"time": pd.Categorical(levels[y])})
    model = LogisticRegression().fit(frame, y)
    assert_array_equal(model.predict(frame), y)
    with pytest.warns(UserWarning, match="feature names"):
        assert_array_equal(model.predict(frame.astype(object).to_numpy()), y)


def test_dates_and_intervals_are_levels(tmp_path):
    rng = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + rng.integers(3, size=100)
    frame = pd.DataFrame({"day": pd.Categorical(days), "band": pd.cut(rng.random(100), [0, 0.5, 0.9])})
    model = LogisticRegression().fit(frame, rng.integers(2, size=100))
    assert model.coef_names_[[0, 3, 5]].tolist() == ["day[2020-01-01]", "band[(0.0, 0.5]]", "band[<NA>]"]
    row = pl.DataFrame({"day": [datetime.date(2020, 1, 2)], "band": ["(0.5, 0.9]"]})
    assert_allclose(model.decision_function(row), model.coef_[0, [1, 4]].sum() + model.intercept_)
    fastlogit.save(model, tmp_path / "model")
    loaded = fastlogit.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert_allclose(loaded.to_sklearn().predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_unpenalised_fit_is_statsmodels_treatment_coding(fit_intercept):
    frame, y = make_frame(2000)
    formula = "y ~ c0 + c1 + n0 + n1" + " - 1" * (not fit_intercept)
    expected = smf.logit(formula, frame.assign(y=y)).fit(disp=0, tol=1e-12).params
    expected.index = expected.index.str.replace("[T.", "[", regex=False)
    declared = frame.assign(c1=frame["c1"].cat.set_categories(["never", *frame["c1"].cat.categories]))
    for table in (declared, in_polars(declared)):
        model = LogisticRegression(C=np.inf, fit_intercept=fit_intercept).fit(table, y)
        assert_allclose(model.coef_[0], expected.reindex(model.coef_names_, fill_value=0), atol=1e-8)
        assert_allclose(model.intercept_, expected.get("Intercept", 0), atol=1e-7)


def test_grouped_rows_are_weighted_rows():
    frame, y = make_frame()
    grouped = LogisticRegression(C=np.inf).fit_grouped(frame, 2 * y + 1, 4)
    twice = (pd.concat([frame, frame]), np.repeat([1, 0], len(y)), np.append(2 * y + 1, 3 - 2 * y))
    weighted = LogisticRegression(C=np.inf).fit(*twice)
    assert grouped.coef_[0, 1] == 0
    assert_allclose(grouped.coef_, weighted.coef_, atol=1e-8)
    assert_allclose(grouped.summary(frame, 2 * y + 1, trials=4).std_err, weighted.summary(*twice).std_err)


def test_a_column_of_one_level_leaves_only_the_intercept():
    model = LogisticRegression(C=np.inf).fit(pd.DataFrame({"a": pd.Categorical(["x"] * 4)}), [0, 1, 1, 1])
    assert_allclose([*model.coef_[0], *model.intercept_], [0, np.log(3)])


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(C=np.inf),
        LogisticRegression(firth=True),
        LogisticRegression(penalty_factor={"c0": 0}),
        LogisticRegressionCV(Cs=[np.inf], cv=2),
        LogisticRegressionCV(Cs=[np.inf], cv=2, refit=False),
        OneVsRestLogisticRegression(C=np.inf),
    ],
    ids=repr,
)
def test_an_unseen_level_is_an_error_with_no_penalty(model):
    frame, y = make_frame()
    frame["c0"] = frame["c0"].cat.add_categories("declared")
    model = clone(model).fit(frame, y)
    assert model.coef_[0, 1] == 0
    for level, shown in [("new", "'new'"), ("declared", "'declared'"), (None, "a missing value")]:
        rows = frame[:2].assign(c0=["v0", level])
        with pytest.raises(ValueError, match=f"Column 'c0' has .*{shown}.*did not occur in the fit"):
            model.predict(rows)
        with pytest.raises(ValueError, match="unknown categories"):
            model.to_sklearn().predict(rows)


def test_an_unseen_level_adds_nothing_under_a_penalty():
    frame, y = make_frame()
    model = LogisticRegression().fit(frame, y)
    X = one_hot(frame).toarray()
    X[:, 1:4] = 0
    for level in ("new", None):
        assert_allclose(model.decision_function(frame.assign(c0=level)), X @ model.coef_[0] + model.intercept_)
    assert_allclose(
        model.sparsify().decision_function(frame.assign(c0="new")), X @ model.coef_.toarray()[0] + model.intercept_
    )


def test_a_sparse_model_of_many_levels_scores_few_rows_on_several_threads():
    frame, y = make_frame(n_levels=(3, 50_000))
    model = LogisticRegression(n_jobs=3).fit(frame, y)
    expected = one_hot(frame) @ model.coef_[0] + model.intercept_
    with threads.split_everything(), threads.team(3):
        matrix, _ = model._read(frame, reset=False)
        assert len(matrix.layout.indices) == matrix.n_entries  # prediction renumbers every stored entry
        assert_allclose(model.sparsify().decision_function(frame), expected, atol=1e-12)


@pytest.mark.parametrize("columns", [["n0", "n1"], ["n0", "c0", "n1"]])
def test_a_series_of_factors_is_matched_by_its_labels_if_they_are_the_columns(columns):
    frame, y = make_frame()
    frame = frame[columns]
    factors = [100.0, 10.0, 1.0][: len(columns)]
    expected = LogisticRegression(penalty_factor=factors).fit(frame, y).coef_
    for series in (pd.Series(factors), pd.Series(factors, columns), pd.Series(factors, columns)[::-1]):
        assert_array_equal(LogisticRegression(penalty_factor=series).fit(frame, y).coef_, expected)


def test_factors_and_bounds_by_name():
    frame, y = make_frame()
    level = f"c1[{frame['c1'].cat.categories[0]}]"
    ours = LogisticRegression(penalty_factor={level: 9, "c1": 3, "n0": 0}, lower_bounds={"c0": 0.0}, **TIGHT)
    factor = np.array([0, 1, 1, 1, 1, 9, *[3] * 11])
    lower = np.where(np.isin(np.arange(17), [1, 2, 3]), 0, -np.inf)
    reference = LogisticRegression(penalty_factor=factor, lower_bounds=lower, **TIGHT).fit(one_hot(frame), y)
    assert_allclose(ours.fit(frame, y).coef_, reference.coef_, atol=1e-5)
    by_column = LogisticRegression(penalty_factor=[0, 1, 1, 3]).fit(frame, y)
    assert_array_equal(by_column.coef_, LogisticRegression(penalty_factor={"c1": 3, "n0": 0}).fit(frame, y).coef_)
    bounded = LogisticRegression(C=np.inf, lower_bounds={"c0": 0.5}).fit(frame, y)
    assert bounded.coef_[0, 1] == 0
    assert bounded.coef_[0, 2:4].min() >= 0.5
    with pytest.raises(ValueError, match="penalty_factor names 'c7'"):
        LogisticRegression(penalty_factor={"c7": 1}).fit(frame, y)
    with pytest.raises(ValueError, match="X has no column names"):
        LogisticRegression(upper_bounds={"c0": 1}).fit(one_hot(frame), y)


@pytest.mark.parametrize("size", [{}, {"n_rows": 15_000, "n_levels": (5, 400)}], ids=["small", "large"])
def test_paths_searches_and_labels(size):
    frame, y = make_frame(n_classes=3, **size)
    X = one_hot(frame)
    ours, reference = (logistic_path(table, y == 0, l1_ratio=0.5, Cs=12, **TIGHT) for table in (frame, X))
    assert_allclose(ours.coefs, reference.coefs, atol=1e-3)
    assert ours.feature_names[0] == "n0"
    for scoring in ("neg_log_loss", "roc_auc"):
        search = LogisticRegressionCV(Cs=[0.01, 0.1, 1], cv=2, scoring=scoring, **TIGHT)
        ours, reference = (clone(search).fit(table, y == 0) for table in (frame, X))
        assert_allclose(ours.scores_, reference.scores_, atol=1e-5)
        assert ours.coefs_paths_.shape == reference.coefs_paths_.shape
        assert_same_model(ours, reference, frame)
    labels = OneVsRestLogisticRegression(sparse_threshold=0, **TIGHT)
    assert_same_model(clone(labels).fit(frame, y), clone(labels).fit(X, y), frame)


def in_parts(frame, n_parts=4):
    """Return the frame's rows in order of a column's values, in parts that each know only their own levels."""
    text = frame.astype({"c0": object, "c1": object})
    return [
        text.iloc[rows].astype({"c0": "category", "c1": "category"})
        for rows in np.array_split(range(len(frame)), n_parts)
    ]


@pytest.mark.parametrize("options", [{}, {"C": np.inf}, {"l1_ratio": 0.5}], ids=str)
def test_blocks_and_dask_parts_may_see_different_levels(options):
    from distributed import Client

    frame, y = make_frame(3000, missing=0.02)
    order = np.argsort(frame["c1"].cat.codes, kind="stable")
    frame, y = frame.iloc[order].reset_index(drop=True), y[order]
    parts = in_parts(frame)
    model = LogisticRegression(**options, **TIGHT)
    expected = clone(model).fit(in_parts(frame, 1)[0], y)
    lazy = dd.from_pandas(frame.astype({"c0": object, "c1": object}), npartitions=4).astype(
        {"c0": "category", "c1": "category"}
    )

    def check(fitted):
        assert_array_equal(fitted.coef_names_, expected.coef_names_)
        assert_allclose(fitted.coef_, expected.coef_, atol=1e-4)
        assert_allclose(fitted.predict_proba(lazy).compute(), expected.predict_proba(frame), atol=1e-5)

    with config_context(working_memory=0.2):
        check(clone(model).fit_blocks([(part, y[part.index]) for part in parts]))
        check(clone(model).fit(lazy, y))
        with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
            check(clone(model).fit(lazy, y))
    assert expected.score(lazy, y) == expected.score(frame, y)
    if not options:
        check(LogisticRegressionCV(Cs=[1.0], cv=2, **TIGHT).fit(lazy, y))


def test_codes_in_a_dask_array():
    frame, y = make_frame()
    X = frame.apply(lambda column: column.cat.codes if column.dtype == "category" else column).to_numpy()
    model = LogisticRegression(categorical_features=[1, 3], **TIGHT).fit(da.from_array(X, (200, 4)), y)
    reference = LogisticRegression(**TIGHT).fit(one_hot(frame), y)
    assert_allclose(
        model.predict_proba(da.from_array(X, (200, 4))).compute(), reference.predict_proba(one_hot(frame)), atol=1e-6
    )


@pytest.mark.parametrize(
    "model", [LogisticRegression(), LogisticRegression(C=np.inf), OneVsRestLogisticRegression()], ids=repr
)
def test_stored_and_exported_models_predict_the_same(model, tmp_path):
    frame, y = make_frame(3000, (3, 5), n_classes=3, missing=0.1)
    frame["code"] = pd.Categorical(
        np.where(frame["n0"] > 60, np.nan, frame["n1"] // 100 + np.arange(3000) % 3), [2, 0, 1]
    )
    model = clone(model).fit(frame, y)
    expected = model.predict_proba(frame)
    fastlogit.save(model, tmp_path / "model")
    for other in (fastlogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(other.predict_proba(frame), expected)
        assert_array_equal(other.coef_names_, model.coef_names_)
    pipeline = fastlogit.to_sklearn(model)
    assert b"fastlogit" not in pickle.dumps(pipeline)
    for table in (frame, in_polars(frame.astype({"code": float}))):
        assert_allclose(pipeline.predict_proba(table), expected, atol=1e-12)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"zip": ["007", "008"]}, {}, "Column 'zip' of X is not numeric.*categorical_features"),
        ({"day": [datetime.date(2020, 1, 1)] * 2}, {}, "Column 'day' of X is not numeric"),
        ({"a": ["x", "y"], "b": ["x", "y"]}, {"categorical_features": ["a"]}, "'b' of X is not numeric.*add it to"),
        ({"age": [1.0, None]}, {}, "NaN at row 1, column 'age'.*SimpleImputer"),
        ({"a": ["x", "y"], "age": [None, 1]}, {"categorical_features": ["a"]}, "NaN at row 0, column 'age'"),
        ({"a": [1, 2]}, {"categorical_features": ["b"]}, "names 'b', but X has no such column"),
        ({"a": [1, 2]}, {"categorical_features": [1]}, "position 1, but X has 1 columns"),
        ({"a": [1, 2]}, {"categorical_features": [True, False]}, "has 2 entries"),
        ({"a": [1, 2]}, {"categorical_features": "a"}, "must be 'from_dtype', None, a list"),
    ],
)
def test_bad_tables_are_refused_by_name(library, columns, options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit(library.DataFrame(columns), [0, 1])


def test_integer_categories_can_still_be_numbers():
    frame, y = make_frame()
    frame = frame.assign(c0=frame["c0"].cat.codes, c1=frame["c1"].cat.codes)
    typed = frame.astype({"c0": "category"})
    expected = LogisticRegression().fit(frame, y)
    assert_allclose(LogisticRegression(categorical_features=None).fit(typed, y).coef_, expected.coef_)
    assert_allclose(expected.predict_proba(typed), expected.predict_proba(frame))
    fastlogit.patch_sklearn()
    try:
        assert linear_model.LogisticRegression().fit(typed, y).coef_.shape == (1, 4)
    finally:
        fastlogit.unpatch_sklearn()
    for refuses in (fastlogit.SGDLogisticRegression().fit, fastlogit.Objective):
        with pytest.raises(ValueError, match="Column 'c0' of X is categorical"):
            refuses(typed, y)


def test_other_columns_are_refused_in_prediction():
    frame, y = make_frame()
    model = LogisticRegression().fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[frame.columns[::-1]])
    with pytest.raises(ValueError, match="'n0' of X is not numeric"):
        model.predict(frame.assign(n0="x"))
    with pytest.raises(ValueError, match="sparse X cannot have categorical"):
        model.predict(one_hot(frame))


def test_text_that_looks_like_another_level_is_quoted():
    X = pd.DataFrame({"a": pd.Categorical([1, "1", "2"] * 4), "b": pd.Categorical(["<NA>", None] * 6)})
    y = np.arange(12) % 4 == 0
    model = fastlogit.LogisticRegression().fit(X, y)
    assert model.coef_names_.tolist() == ["a[1]", "a['1']", "a[2]", "b['<NA>']", "b[<NA>]"]
    bounded = fastlogit.LogisticRegression(lower_bounds={"a['1']": 2.0}).fit(X, y)
    assert (bounded.coef_[0] == 2).tolist() == [False, True, False, False, False]
