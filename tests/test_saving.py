"""Model files."""

import json
import os
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays_of
from scipy import sparse, stats
from sklearn import clone, compose, config_context, decomposition, impute, linear_model, preprocessing
from sklearn.datasets import load_iris
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline, make_union

import fastlogit
from fastlogit import load, save
from fastlogit.io import FormatError, arrays
from fastlogit.text import HashedTfidf, HashingVectorizer, SeenColumns

FIXTURES = Path(__file__).parent / "fixtures"
ESTIMATORS = ["LogisticRegression", "LogisticRegressionCV", "OneVsRestLogisticRegression", "SGDLogisticRegression"]


def holding(value):
    model = SeenColumns()
    model.value_ = value
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def round_trip(model, path):
    save(model, path)
    return load(path)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name, path):
    X, y = load_iris(return_X_y=True, as_frame=True)
    X, y = (X - X.mean()) / X.std(), y.map({0: "a", 1: "b", 2: "\xe9"})
    options = {"Cs": [0.1, 1], "cv": 2} if name.endswith("CV") else {}
    model = getattr(fastlogit, name)(class_weight={"a": 2, "b": 1, "\xe9": 1}, **options).fit(X, y)
    loaded = round_trip(model, path)
    assert type(loaded) is type(model)
    np.testing.assert_equal(vars(loaded), vars(model))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(round_trip(model.sparsify(), path).predict(X), model.predict(X))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_metadata_requests_are_kept(name, path):
    with config_context(enable_metadata_routing=True):
        model = getattr(fastlogit, name)().set_fit_request(sample_weight="cost").set_predict_request(offset=True)
    loaded = round_trip(make_pipeline(model), path)[0]
    with config_context(enable_metadata_routing=True):
        assert "'sample_weight': 'cost'" in str(model.get_metadata_routing())
        assert str(clone(loaded).get_metadata_routing()) == str(model.get_metadata_routing())
    assert vars(loaded).keys() == vars(model).keys()


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.integers(18, 80, n_rows), "pay": rng.lognormal(size=n_rows), "note": ["so dull", "fun"] * 30}
    columns |= {"gaps": rng.choice([1, 2, np.nan], n_rows), "city": rng.choice(["Oslo", "Lima", None], n_rows)}
    columns |= {"size": pd.Categorical(rng.choice(["S", "M"], n_rows)), "flag": rng.random(n_rows) < 0.5}
    return pd.DataFrame(columns | {"count": pd.array(rng.choice([1, 2, None], n_rows), "Int64")})


NUMBERS, CATEGORIES = ["age", "pay"], ["city", "size", "flag"]
STEPS = [
    (preprocessing.StandardScaler(), NUMBERS),
    (preprocessing.MinMaxScaler(clip=True), slice(0, 2)),
    (preprocessing.MaxAbsScaler(), [0, 1]),
    (preprocessing.RobustScaler(), compose.make_column_selector("age|pay", dtype_include=np.number)),
    (preprocessing.Normalizer(), NUMBERS),
    (preprocessing.Binarizer(threshold=1), NUMBERS),
    (preprocessing.KBinsDiscretizer(3), NUMBERS),
    (preprocessing.PolynomialFeatures(), NUMBERS),
    (preprocessing.PowerTransformer(), NUMBERS),
    (preprocessing.QuantileTransformer(n_quantiles=9), NUMBERS),
    (preprocessing.OneHotEncoder(drop="if_binary", handle_unknown="ignore"), CATEGORIES),
    (preprocessing.OneHotEncoder(max_categories=2), compose.make_column_selector(dtype_include=["category", bool])),
    (preprocessing.OrdinalEncoder(encoded_missing_value=-1), CATEGORIES),
    (preprocessing.TargetEncoder(), CATEGORIES),
    (impute.SimpleImputer(add_indicator=True), ["gaps", "count"]),
    (impute.SimpleImputer(missing_values=pd.NA), ["count"]),
    (make_pipeline(impute.SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder()), ["city"]),
    (make_union(decomposition.PCA(1), decomposition.TruncatedSVD(1), VarianceThreshold()), NUMBERS),
    (make_union(TfidfVectorizer(), CountVectorizer(stop_words="english"), HashedTfidf()), "note"),
    ("passthrough", NUMBERS),
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step[0]).__name__)
def test_pipelines_with_scikit_learns_transformers(step, path):
    train, test = table(60, 0), table(60, 1)
    columns = compose.make_column_transformer(step)
    model = make_pipeline(columns, fastlogit.LogisticRegression()).fit(train, train["pay"] > 1)
    loaded = round_trip(model, path)
    # A transformer's BLAS products may round otherwise, since its loaded arrays lie otherwise in memory.
    np.testing.assert_allclose(loaded.predict_proba(test), model.predict_proba(test), rtol=1e-10)
    assert loaded[0].get_feature_names_out().tolist() == columns.get_feature_names_out().tolist()
    assert clone(loaded).fit(train, train["pay"] > 1)[-1].coef_.shape == model[-1].coef_.shape


def test_a_remainder_and_frames_as_output_are_kept(path):
    X = table(60, 0)[[*NUMBERS, "size"]]
    encoder = preprocessing.OneHotEncoder(sparse_output=False)
    columns = compose.make_column_transformer((encoder, ["size"]), remainder="passthrough")
    columns.set_output(transform="pandas").fit(X)
    pd.testing.assert_frame_equal(round_trip(columns, path).transform(X), columns.transform(X))


def test_dictionaries_as_rows(path):
    vectorizer = round_trip(DictVectorizer(sparse=False).fit([{"a": 1, "b": "x"}]), path)
    assert vectorizer.transform([{"b": "x", "a": 3}]).tolist() == [[3, 1]]


def test_a_transformers_function_is_refused(path):
    with pytest.raises(TypeError, match=r"\.func: .*without pickle"):
        save(make_pipeline(preprocessing.FunctionTransformer(np.log1p), fastlogit.LogisticRegression()), path)


@pytest.mark.parametrize(("dtype", "shift", "width"), [("<i4", 0, 2), (">i8", 8, 2), ("<f4", 16, 2), ("<u2", 0, 2)])
def test_bytes_that_are_always_zero_are_left_out(dtype, shift, width, path, monkeypatch):
    monkeypatch.setattr(arrays, "_STEP", 104)
    bits = np.random.default_rng(0).integers(2**15, size=(100, 200)) << shift
    array = bits.astype(np.uint32).view(dtype) if dtype == "<f4" else bits.astype(dtype)
    assert round_trip(holding(array.T), path).value_.T.astype(dtype).tobytes() == array.tobytes()
    assert 0 < path.stat().st_size - width * array.size < 1000


def test_a_wide_pipeline_is_small(path):
    texts, y = ["good film", "bad film", "fine day"], [0, 1, 2]
    model = make_pipeline(HashingVectorizer(), TfidfTransformer(), fastlogit.LogisticRegression()).fit(texts, y)
    np.testing.assert_array_equal(round_trip(model, path).predict_proba(texts), model.predict_proba(texts))
    assert path.stat().st_size < 10_000


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, -np.inf, "\ud800\n", b"\xff", (1, [2])],
        {1: 2.0, "1": 3, (1, 2): {}, None: 0, np.int64(4): np.float32(0.1), "tuple": []},
        np.array([["a", 1], [None, (2, 3)]], object),
        np.array(["ab", "\ud55c"]),
        np.array(["2020-01-01"], "M8[D]"),
        [np.float32, np.dtype(np.int8), np.bool_(True), np.empty((0, 3))],
        [slice(1, None, 2), frozenset({"a"}), object, bool, np.number, np.dtype("U3"), np.dtype(object), pd.NA],
    ],
)
def test_plain_values(value, path):
    assert repr(round_trip(holding(value), path).value_) == repr(value)


def test_distributions_generators_and_matrices(path):
    X = sparse.random_array((5, 9), density=0.3, format="csr", rng=0)
    value = [stats.norm, stats.t(3, scale=2), np.random.RandomState(1), X, pd.Series([1.0, 2.0])]
    family, frozen, generator, matrix, series = round_trip(holding(value), path).value_
    assert family is stats.norm and frozen.cdf(1) == value[1].cdf(1)
    assert generator.rand() == value[2].rand() and (matrix != X).nnz == 0 and series.tolist() == [1, 2]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    arrays_of.arrays(
        arrays_of.floating_dtypes() | arrays_of.integer_dtypes() | arrays_of.boolean_dtypes(),
        st.tuples(st.integers(1, 40), st.integers(10, 40)),
    ),
    st.sampled_from([np.s_[:], np.s_[::-2]]),
    st.booleans(),
)
def test_arrays_keep_their_bits(tmp_path_factory, array, rows, transposed):
    array = array[rows].T if transposed else array[rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_STEP", 104)
        loaded = round_trip(holding(array), tmp_path_factory.getbasetemp() / "array").value_
    assert loaded.shape == array.shape and loaded.dtype.isnative and loaded.flags.writeable
    assert loaded.astype(array.dtype).tobytes() == array.tobytes()


@pytest.mark.parametrize("value", [len, lambda: 0, KFold(), np.array([Path()]), stats.binom(3, 0.5)])
def test_a_refusal_names_the_attribute_and_keeps_the_old_file(value, path):
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match=r"SeenColumns\.value_.*without pickle"):
        save(holding(value), path)
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == ["model"]


def test_other_classes_and_places_are_refused(path):
    with pytest.raises(TypeError, match="sklearn"):
        save(linear_model.LogisticRegression(), path)
    with pytest.raises(ValueError, match="not a regular file"):
        save(holding(1), path.parent)
    with pytest.raises(FileNotFoundError, match="folder"):
        save(holding(1), path / "model")


@pytest.mark.skipif(os.name == "nt", reason="links and modes are POSIX")
def test_saving_keeps_a_link_and_its_mode(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    save(holding(1), link)
    assert link.is_symlink() and load(path).value_ == 1 and path.stat().st_mode & 0o777 == 0o600


def test_damage_is_reported_or_harmless(path):
    value = [np.arange(20.0), np.eye(20)]
    save(holding(value), path)
    content, rng = path.read_bytes(), random.Random(0)
    for size in range(0, len(content), 13):
        path.write_bytes(content[:size])
        with pytest.raises(FormatError, match=r"truncated|not a fastlogit model"):
            load(path)
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :])
        try:
            loaded = load(path)
        except FormatError:
            continue
        np.testing.assert_equal(loaded.value_, value)


def test_foreign_files(path):
    path.write_bytes(pickle.dumps({}))
    np.savez(other := path.with_name("other.npz"), a=1)
    for foreign in (path, other):
        with pytest.raises(FormatError, match="not a fastlogit model"):
            load(foreign)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 2', '"version": 3', "version 3.*upgrade"),
        ("SeenColumns", "Popen", "unknown class"),
        ("<f8", "|O", "invalid type"),
        ("[3]", "[4]", "wrong size"),
        ("[3]", json.dumps([2**40]), "limit"),
    ],
)
def test_a_wrong_description(old, new, cause, path):
    save(holding(np.ones(3)), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["model.json"] = members["model.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(FormatError, match=cause):
        load(path)


def test_a_version_1_file_still_predicts_what_it_did():
    model = load(FIXTURES / "version-1.model")
    assert model.classes_.tolist() == ["bad", "good", "tiède"]
    expected = [[0.0004874241, 0.9989423319, 0.000570244], [0.140558595, 0.1409132965, 0.7185281084]]
    np.testing.assert_allclose(model.predict_proba(["Wonderful film w1", "Café, unseen"]), expected, atol=1e-9)
