"""HashedTfidf's tokens and terms, against plain Python."""

import hashlib
import importlib.util
import pickle
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import clone, config_context
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import murmurhash3_32

from fastlogit import load, save
from fastlogit.core import threads
from fastlogit.kernels import terms as kernels
from fastlogit.text import HashedTfidf, counting, tokens

_spec = importlib.util.spec_from_file_location("rules", Path(__file__).parents[1] / "buildtools" / "characters.py")
rules = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(rules)

# A letter for each kind of character, in the order of the kernels' numbers, and the grammar of a token in them.
# "A" is an ASCII symbol.
KINDS = " LMUSFVI"
TOKEN = re.compile(r"[LM]+|UM*|(?:[SV]|FM*F|AM)[MV]*|FM*|A")
ODD = "aB1_ .\n\x00\xa0\xad\u0130\u023a\u03a3\u0301\u093f\u0915\u0e01\u0e48\u200b\u200d\u2764\u4e2d\u6587\ufe0f"
ODD += "\uff21\ud55c\U0001f1eb\U0001f1f7\U0001f600\U00010400\U00020000\ud800"
OLD = st.characters(max_codepoint=0x52F)  # which no later Unicode classes otherwise


def reference_terms(text, ngrams=1, char_ngrams=None):
    characters = [c for c in unicodedata.normalize("NFC", text) if rules.kind(c) != kernels.IGNORED]
    kinds = "".join(KINDS[rules.kind(c)] for c in characters)
    text = "".join(map(rules.folded, characters))
    kinds = "".join("A" if kind == "S" and c.isascii() else kind for c, kind in zip(text, kinds, strict=True))
    words, gaps = [], []
    for match in TOKEN.finditer(kinds):
        word = text[match.start() : match.end()]
        words.append(word[0] + re.sub("[\ufe0e\ufe0f]", "", word[1:]))
        gaps.append("" if kinds[match.start()] == kinds[match.end() : match.end() + 1] == "U" else " ")
    terms = []
    for first in range(len(words)):
        longest = max(ngrams, 1 if gaps[first] else 2)
        for last in range(first, min(first + longest, len(words))):
            terms.append("".join(map(str.__add__, words[first:last], gaps[first:last])) + words[last])
    for padded in [f" {word} " for word in words if len(word) > 1] if char_ngrams else []:
        for n in range(char_ngrams[0], min(char_ngrams[1] + 1, len(padded))):
            pieces = (padded[at : at + n] for at in range(len(padded) - n + 1))
            terms += [f"*{piece}*".replace("* ", "").replace(" *", "") for piece in pieces if piece != " "]
    return terms


def terms_of(text, **options):
    return sorted(HashedTfidf(**options).fit([text]).get_feature_names_out())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I don't, OK?", "i don ' t , ok ?"),
        ("snake_case 3.5", "snake _ case 3 . 5"),
        ("यह फ़िल्म अच्छी", "यह फ़िल्म अच्छी"),
        ("好电影ok", "好 电 影 好电 电影 ok"),
        ("ラーメン", "ラ ー メ ン ラー ーメ メン"),
        ("좋은 날", "좋 은 좋은 날"),
        ("ที่นี่\u200bดี", "ที่ นี่ ที่นี่ ดี"),
        ("ດີ ល្អ ကို", "ດີ ល្ អ ល្អ ကို"),
        ("wow😀😀👍🏽", "wow 😀 👍 🏽"),
        ("👩\u200d💻 ❤\ufe0f ❤ x\ufe0f", "👩 💻 ❤ x \ufe0f"),
        ("🇫🇷🇺🇸🇫", "🇫🇷 🇺🇸 🇫"),
        ("co\xadoperate \ufeffمی\u200cروم", "cooperate میروم"),
        ("De\u0301JA\u0300 \u0130yi \uff21\uff22 \U0001d400x", "déjà iyi ab ax"),
        ("\u039f\u0394\u039f\u03a3 \u03bf\u03b4\u03bf\u03c2", "\u03bf\u03b4\u03bf\u03c3"),
        ("a\x1b[0m\x00b\ud800c\u202ed", "a [ 0m b cd"),
        # These are newer than Unicode 14: an emoji, a capital letter, and two characters that Unicode 16 composes.
        ("\U0001fae8\U0001fae8 \ua7cb", "\U0001fae8 \ua7cb"),
        ("\U00016d67\U00016d67 e\u0301", "\U00016d67 \U00016d67\U00016d67 \xe9"),
    ],
)
def test_tokens(text, expected):
    assert terms_of(text) == sorted(expected.split(" "))


def test_runs_and_pieces():
    assert terms_of("a 好电!", ngrams=3) == sorted(["a", "好", "电", "!", "a 好", "好电", "电 !", "a 好电", "好电 !"])
    assert terms_of("a they", char_ngrams=(3, 3)) == sorted(["a", "they", "th*", "*the*", "*hey*", "*ey"])
    assert terms_of("a né", char_ngrams=(3, 9), tokenizer="sklearn") == sorted(["né", "né*", "*né"])


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(st.text(OLD, max_size=30) | st.text(list(ODD), max_size=40), max_size=3),
    st.integers(1, 4),
    st.none() | st.tuples(st.integers(1, 10), st.integers(1, 10)).map(sorted),
)
def test_arbitrary_text_gives_scikit_learns_weights_for_the_same_terms(documents, ngrams, char_ngrams):
    documents = [*documents, "some words"]
    ours = HashedTfidf(ngrams, n_features=2**27 - 1, char_ngrams=char_ngrams)
    theirs = TfidfVectorizer(analyzer=lambda text: reference_terms(text, ngrams, char_ngrams), sublinear_tf=True)
    A, B = ours.fit_transform(documents), theirs.fit_transform(documents)
    names = ours.get_feature_names_out()
    assert sorted(names) == theirs.get_feature_names_out().tolist()
    assert [abs(murmurhash3_32(name)) % ours.n_features for name in names] == ours.columns_.tolist()
    np.testing.assert_allclose(A.toarray()[:, np.argsort(names)], B.toarray(), atol=1e-12)
    assert (ours.transform(documents) != A).nnz == 0


@pytest.mark.skipif(unicodedata.unidata_version != rules.UNICODE_VERSION, reason="the rules need Unicode 14")
def test_the_table_follows_its_rules():
    np.testing.assert_array_equal(tokens._table(), np.repeat(*rules.runs()))


def test_the_table_never_changes():
    assert hashlib.sha256(tokens._table().astype("<i4")).hexdigest()[:16] == "97283a43d336676c"


def test_no_character_outgrows_its_room():
    text = " ".join(map(chr, range(sys.maxunicode + 1)))
    folded = np.arange(sys.maxunicode + 1) + (tokens._table() >> kernels.SHIFT_BITS)
    before, after = (np.searchsorted([0, 0x80, 0x800, 0x10000], c, "right") for c in (np.arange(len(folded)), folded))
    assert (after + 1 <= 2 * before).all()
    assert all(unicodedata.category(c) not in ("Cc", "Cs", "Zl", "Zp") for c in "".join(terms_of(text)))


def test_the_first_term_names_a_shared_bucket_however_the_work_is_split(monkeypatch):
    rng = np.random.default_rng(0)
    documents = [" ".join(f"w{word}" for word in rng.integers(500, size=9)) for _ in range(200)]
    first = {abs(murmurhash3_32(word)) % 300: word for word in " ".join(documents).split()[::-1]}
    monkeypatch.setattr(counting, "_BATCH_CHARACTERS", 200)
    features = HashedTfidf(min_df=3, n_features=300)
    with threads.split_everything(), threads.team(2):
        for fitted in (clone(features).fit(documents), clone(features).fit_blocks([documents[:7], documents[7:]])):
            assert fitted.get_feature_names_out().tolist() == [first[column] for column in fitted.columns_]


def test_a_stored_model_keeps_its_terms(tmp_path):
    features = HashedTfidf(2, char_ngrams=(2, 3)).fit(["I ❤ 电影 films"])
    save(features, tmp_path / "model")
    for same in (load(tmp_path / "model"), pickle.loads(pickle.dumps(features))):
        assert same.get_params() == features.get_params()
        assert same.get_feature_names_out().tolist() == features.get_feature_names_out().tolist()


def test_output_stays_sparse_when_scikit_learn_is_set_to_frames():
    with config_context(transform_output="pandas"):
        assert HashedTfidf().fit_transform(["a b"]).nnz == 2


@pytest.mark.parametrize(
    "options",
    [{"tokenizer": str.split}, {"n_features": -1}, *({"char_ngrams": n} for n in (3, (0, 2), (3, 2), (1, 11), "35"))],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        HashedTfidf(**options).fit(["some text"])


@pytest.mark.parametrize("blocks", [[], [["", " \u200d"]]])
def test_no_terms(blocks):
    with pytest.raises(ValueError, match="no features"):
        HashedTfidf().fit_blocks(blocks)
