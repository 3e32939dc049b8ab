"""Text features against scikit-learn's."""

import io
import re
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction import text as reference
from sklearn.pipeline import make_pipeline

from fastlogit.core import threads
from fastlogit.kernels import hashing as kernels
from fastlogit.text import HashedTfidf, HashingVectorizer, SeenColumns, counting

ANALYZERS = ["word", "char", "char_wb"]
# Final sigma, letters whose lower case changes length, a combining mark, odd spaces, NUL, astral letters.
ODD = "aAbB_1 \t\n\x00\x1c\x85\xa0\u2028\u3000\u03a3\u03c3\u0130\u1e9e\u212a\u023a"
ODD += "\u0301\xb2.\ud55c\U00010400\U0001f600"


def assert_same(documents, **options):
    ours = HashingVectorizer(**options).transform(documents)
    theirs = reference.HashingVectorizer(**options).transform(documents)
    assert (type(ours), ours.shape) == (type(theirs), theirs.shape)
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)


def corpus(n_documents, seed=0):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcDEF\xe9\ud55c"), rng.integers(1, 12))) for _ in range(300)]
    return [" ".join(rng.choice(words, rng.integers(0, 30))) for _ in range(n_documents)]


@settings(max_examples=600, deadline=None, derandomize=True)
@given(
    st.lists(st.text(max_size=30) | st.text(ODD, max_size=60), min_size=1, max_size=4),
    st.fixed_dictionaries(
        {
            "analyzer": st.sampled_from(ANALYZERS),
            "ngram_range": st.tuples(st.integers(1, 7), st.integers(1, 7)).map(lambda n: tuple(sorted(n))),
            "lowercase": st.booleans(),
            "n_features": st.sampled_from([1, 2, 7, 2**20, 2**31 - 1]) | st.integers(1, 2**31 - 1),
            "binary": st.booleans(),
            "norm": st.sampled_from([None, "l1", "l2"]),
            "alternate_sign": st.booleans(),
            "dtype": st.sampled_from([np.float64, np.float32, np.int64]),
        }
    ),
)
def test_arbitrary_unicode(documents, options):
    assert_same(documents, **options)


def test_every_code_point_is_classed_as_the_regular_expressions_do():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    for pattern, kind in ((r"\w", kernels.WORD), (r"\s", kernels.SPACE)):
        expected = [match.start() for match in re.finditer(pattern, everything)]
        assert np.flatnonzero(counting._kinds(False) == kind).tolist() == expected


@pytest.mark.parametrize("analyzer", ANALYZERS)
@pytest.mark.parametrize("n_threads", [1, 2])
def test_many_batches(analyzer, n_threads, monkeypatch):
    monkeypatch.setattr(counting, "_BATCH_CHARACTERS", 500)
    monkeypatch.setattr("fastlogit.core.tuning.MIN_PART_WORK", 100)
    with threads.team(n_threads):  # the empty start makes the first estimate of the size too low
        assert_same(["." * 400] * 40 + corpus(200) + [""], analyzer=analyzer, ngram_range=(1, 3))


def test_extremes():
    assert_same(["x" * 100_000, "yes " * 70_000], dtype=np.float32)
    assert_same(["a few words only"], ngram_range=(2, 10**9))
    assert_same(["lone \ud800 sur\udfffrogates"])
    with pytest.raises(UnicodeEncodeError):
        HashingVectorizer(analyzer="char").transform(["\ud800"])


@pytest.mark.parametrize(
    "options",
    [
        {"stop_words": ["the"]},
        {"strip_accents": "unicode"},
        {"token_pattern": r"\S+"},
        {"tokenizer": str.split},
        {"preprocessor": str.upper},
        {"analyzer": str.split},
        {"dtype": np.int8, "norm": None},
        {"ngram_range": (0, 1)},
    ],
)
def test_other_options_are_handed_over(options):
    assert_same(["The caf\xe9, a b", "the END"], **options)


def test_a_subclass_keeps_its_tokeniser():
    class Letters(HashingVectorizer):
        def build_tokenizer(self):
            return list

    assert Letters().transform(["abc"]).nnz == 3


def test_containers_and_sources():
    documents = ["Caf\xe9 noir", "the end"]
    expected = reference.HashingVectorizer().transform(documents)
    encoded = [document.encode() for document in documents]
    for X in (iter(documents), np.array(documents), pd.Series(documents), pl.Series(documents), encoded):
        assert (HashingVectorizer().transform(X) != expected).nnz == 0
    assert (HashingVectorizer(input="file").transform(map(io.BytesIO, encoded)) != expected).nnz == 0
    with sklearn.config_context(sparse_interface="sparray"):
        assert_same(documents)


@pytest.mark.parametrize("options", [{}, {"stop_words": "english"}])
@pytest.mark.parametrize("missing", [None, np.nan, float("nan"), pd.NA])
def test_a_missing_document_is_named(missing, options):
    with pytest.raises(ValueError, match="position 2"):
        HashingVectorizer(**options).transform(["a", "b", missing])


@pytest.mark.parametrize(
    ("X", "cause"),
    [("text", "string"), ([], "empty"), (["a", 3], "position 1"), (pd.DataFrame({"text": ["a"]}), "table")],
)
def test_other_bad_input(X, cause):
    with pytest.raises(ValueError, match=cause):
        HashingVectorizer().transform(X)


def test_in_a_pipeline():
    ours, theirs = (
        clone(make_pipeline(kind(n_features=512), reference.TfidfTransformer())).fit_transform(corpus(50))
        for kind in (HashingVectorizer, reference.HashingVectorizer)
    )
    assert (ours != theirs).nnz == 0


@pytest.mark.parametrize("n_features", [2**16, 2**31 - 1])  # by table and by search
def test_hashed_tfidf_is_tfidf(n_features):
    train, test = corpus(300), [*corpus(300)[:200], "never seen", "words " + corpus(1)[0]]
    ours = HashedTfidf(min_df=14, n_features=n_features, tokenizer="sklearn")
    theirs = reference.TfidfVectorizer(min_df=14, sublinear_tf=True)
    for A, B in (
        (ours.fit_transform(train), theirs.fit_transform(train)),
        (ours.transform(test), theirs.transform(test)),
    ):
        assert A.shape == B.shape
        np.testing.assert_allclose((A @ A.T).toarray(), (B @ B.T).toarray(), atol=1e-12)
    streamed = clone(ours).fit_blocks([train[:1], train[1:280], train[280:]])
    np.testing.assert_array_equal(streamed.columns_, ours.columns_)
    np.testing.assert_array_equal(streamed.idf_, ours.idf_)
    assert sorted(streamed.get_feature_names_out()) == theirs.get_feature_names_out().tolist()


@pytest.mark.parametrize("width", [3, 6, 2**31 - 1])
def test_seen_columns_take_any_width(width):
    columns = SeenColumns().fit(sparse.csr_array([[0, 1, 0, 1, 1]]))
    X = sparse.csr_array(([1.0, 2.0, 3.0], [0, 1, width - 1], [0, 3]), shape=(1, width))
    assert columns.transform(X).toarray().tolist() == [[2, 0, 0]]
    assert X.indices.tolist() == [0, 1, width - 1]


@pytest.mark.parametrize("tokenizer", ["unicode", "sklearn"])
def test_hashed_tfidf_composes_accents(tokenizer):
    X = HashedTfidf(tokenizer=tokenizer).fit_transform(["d\xe9j\xe0 vu", "de\u0301ja\u0300 vu"]).toarray()
    np.testing.assert_allclose(X, np.full((2, 2), 0.5**0.5))
