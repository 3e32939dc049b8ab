"""The command line's options for terms and compression, and `inspect`."""

import numpy as np
import pandas as pd
import pytest
from released_models import FOLDER
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from fastlogit import LogisticRegression, compress, load, save
from fastlogit.text import HashingVectorizer

REVIEWS = "__label__good so 😀\n__label__bad so 烂\n"
TOPICS = "".join(f"__label__t{i % 9} __label__u{i % 2} w{i % 9} v{i % 2} x{i} y{i // 3}\n" for i in range(900))
ROWS = "".join(f"{i % 3} {i % 3 + 1}:1 {10 + i}:0.01\n" for i in range(900))


@pytest.fixture
def run(command_line, tmp_path):
    """Return a function that runs a command, perhaps on a new file `data`, and gives its fields and its messages."""

    def run(command, data=None, fails=False):
        if data is not None:
            (tmp_path / "data").write_text(data, encoding="utf-8")
        if fails:
            return [], command_line(command, fails=True)
        return [line.split("\t") for line in command_line(command)], command_line.messages

    return run


def test_emoji_and_single_characters_count_by_default(run):
    run("train data -o model", REVIEWS)
    assert run("predict model data", "好😀\n太烂了\n")[0] == [["good"], ["bad"]]
    weight = f"{load('model')[-1].coef_.max():.3g}"
    assert run("inspect model --top 1") == ([["bad", "烂", weight], ["good", "😀", weight]], "")


def test_the_terms_options_reach_the_model(run):
    run("train data -o model --tokenizer sklearn --char-ngrams 3-4", "__label__a wonderful !\n__label__b dreary ?\n")
    assert (load("model")[0].tokenizer, load("model")[0].char_ngrams) == ("sklearn", (3, 4))
    assert run("predict model data", "wondrful\ndrearily\n")[0] == [["a"], ["b"]]
    assert "from 1 to 10" in run("train data -o model --char-ngrams 5-3", REVIEWS, fails=True)[1]
    assert "apply to text" in run("train data -o model --char-ngrams 3", ROWS, fails=True)[1]


@pytest.mark.parametrize("options", ["", "--multilabel", "--compress", "--multilabel --compress", "--cv 2 --compress"])
def test_inspect_lists_each_classs_largest_coefficients(run, options):
    run(f"train data -o model {options}", TOPICS)
    model = load("model")
    lines = run("inspect model --top 3")[0]
    table = pd.DataFrame(model[-1].densify().coef_, model.classes_, model[0].get_feature_names_out())
    expected = [
        [label, term, f"{weight:.3g}"]
        for label, row in table.iterrows()
        for term, weight in row[row > 0].nlargest(3).items()
    ]
    assert lines == expected and lines[0][:2] == ["t0", "w0"]


@pytest.mark.parametrize("data", [TOPICS, ROWS], ids=["text", "libsvm"])
@pytest.mark.parametrize("options", ["", "--stream"])
def test_a_compressed_model_is_smaller_and_predicts_the_same(run, data, options, tmp_path):
    run("train data -o whole", data)
    run(f"train data -o small --compress {options}")
    assert (tmp_path / "small").stat().st_size < (tmp_path / "whole").stat().st_size / 2
    assert run("predict small data --top-k 1")[1] == ""
    assert run("evaluate small data")[0][1] == run("evaluate whole data")[0][1]
    assert load("small").data_options_ == load("whole").data_options_


def test_inspect_gives_libsvm_indices_as_written(run):
    run("train data -o model --compress", ROWS)
    assert [line[:2] for line in run("inspect model --top 1")[0]] == [["0", "1"], ["1", "2"], ["2", "3"]]


def test_inspect_escapes_what_a_terminal_would_obey_or_hide(run):
    X = pd.DataFrame(np.eye(2), columns=["a\x1b[2J\tb\n", "\ufe0f"])
    save(compress(LogisticRegression().fit(X, ["x\x07", "y"])), "model")
    assert [line[:2] for line in run("inspect model")[0]] == [["x\\x07", "a\\x1b[2J\\tb\\n"], ["y", "\\ufe0f"]]


def test_inspect_names_the_levels_of_a_categorical_column(run):
    X = pd.DataFrame({"city": pd.Categorical(["Lima", "Oslo"] * 2), "age": [0.0] * 4})
    save(compress(LogisticRegression().fit(X, ["warm", "cold"] * 2), X), "model")
    assert [line[:2] for line in run("inspect model")[0]] == [["cold", "city[Oslo]"], ["warm", "city[Lima]"]]


@pytest.mark.filterwarnings("always")
def test_inspect_says_why_a_model_has_no_words(run, tmp_path):
    (tmp_path / "old").write_bytes((FOLDER / "text.model").read_bytes())
    save(make_pipeline(HashingVectorizer(), LogisticRegression()).fit(["aa", "bb"], [0, 1]), "hashed")
    for name, cause in (("old", "train it again"), ("hashed", "keeps no names")):
        lines, warning = run(f"inspect {name}")
        assert cause in warning and {term[0] for _, term, _ in lines} == {"#"}


def test_a_pipeline_with_scikit_learns_vectoriser_reads_text(run):
    save(make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(["fine", "dull"], ["good", "bad"]), "model")
    assert run("predict model data", "so dull\n")[0] == [["bad"]]
    assert [line[:2] for line in run("inspect model")[0]] == [["bad", "dull"], ["good", "fine"]]


@pytest.mark.parametrize("options", ["", "--multilabel"])
def test_inspect_leaves_out_rounding_noise(run, options):
    run(f"train data -o model {options}", "__label__good a wonderful film\n__label__bad a dull film\n")
    assert [line[:2] for line in run("inspect model --top 2")[0]] == [["bad", "dull"], ["good", "wonderful"]]
