"""The command line, against the same jobs done with scikit-learn."""

import gzip
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn import linear_model, metrics
from sklearn.feature_extraction.text import TfidfVectorizer

import fastlogit
from fastlogit.cli import commands
from fastlogit.io import fasttext, read_fasttext, read_svmlight
from fastlogit.io.lines import read_chunks

ROWS = "+1 0:1 2:1\n-1 1:1\n1.0 0:2 2000000000:1\n-1 1:3 2:1\n"


@pytest.fixture
def run(command_line):
    """The command line, in a folder with `text` and `rows`."""
    rng = np.random.default_rng(0)
    with open("text", "w", encoding="utf-8") as file:
        for i in range(90):
            words = " ".join(f"w{word}" for word in rng.integers(0, 20, 8) + 6 * (i % 3))
            file.write(f"__label__{'abé'[i % 3]} {'__label__a ' * (i % 30 == 1)}{words}\n")
    Path("rows").write_text(ROWS)

    return command_line


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_text_job_equals_scikit_learn(run, stream, monkeypatch):
    monkeypatch.setattr(commands, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(commands, "_BATCH_PROBABILITIES", 20)
    assert run(f"train text -o model -C 3 --ngrams 2 --tol 1e-8 --threads 1 {stream}") == []
    assert run.messages == ""

    texts, y, weights = read_fasttext("text")
    documents = list(dict.fromkeys(texts))
    tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(documents)
    X = tfidf.transform(texts)
    reference = linear_model.LogisticRegression(tol=1e-9).fit(X, y, 3 * weights)
    expected = reference.predict_proba(tfidf.transform(documents))

    assert run("predict model text") == reference.classes_[expected.argmax(1)].tolist()
    fields = np.array([line.split("\t") for line in run("predict model text --proba")])
    np.testing.assert_array_equal(fields[:, ::2], reference.classes_[np.argsort(-expected)])
    np.testing.assert_allclose(fields[:, 1::2].astype(float), -np.sort(-expected), atol=1e-4)
    assert run("predict model text --top-k 2") == ["\t".join(row[:4:2]) for row in fields]

    report = [line.split() for line in run("evaluate model text")]
    guess, summary = reference.predict(X), dict(report[:4])
    assert summary["accuracy"] == f"{metrics.accuracy_score(y, guess, sample_weight=weights):.4f}"
    loss = metrics.log_loss(y, reference.predict_proba(X), sample_weight=weights)
    assert float(summary["log-loss"]) == pytest.approx(loss, abs=2e-4)
    table = np.delete(metrics.precision_recall_fscore_support(y, guess, average=None, sample_weight=weights), 2, axis=0)
    np.testing.assert_allclose(np.array(report[-3:])[:, :3].astype(float), table.T, atol=1e-4)


@pytest.mark.parametrize("name", ["text", "rows"])
def test_an_untidy_file_gives_the_same_predictions(run, name):
    content = Path(name).read_bytes().replace(b" ", b"\t").replace(b"\n", b" \r\n\r\n").rstrip()
    Path("untidy.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf\r\n" + content))
    run(f"train {name} -o model")
    run("train untidy.gz -o other")
    assert run("predict other untidy.gz --proba")[1::2] == run(f"predict model {name} --proba")


def test_unlabelled_text_on_standard_input(run):
    run("train - -o model", stdin=Path("text").read_text(encoding="utf-8"))
    labels = run("predict model -", stdin="w0 w1 w2\n\nw30\u2028w31\x0cw29\n!")
    assert labels == fastlogit.load("model").predict(["w0 w1 w2", "", "w30 w31 w29", "!"]).tolist()
    assert labels[0] != labels[2]
    assert run("predict model -") == []


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_libsvm_columns_never_shift(run, stream):
    run(f"train rows -o model {stream}")
    assert os.path.getsize("model") < 10_000
    assert run("predict model -", stdin="0 1:9\n1:9 77:5\n") == ["-1", "-1"]  # no index 0 here
    assert run("predict model -", stdin="0 0:9\n") == ["1"]
    assert "accuracy     0.5000" in run("evaluate model -", stdin="+1 0:9\n5 1:9\n")
    assert "never saw" in run.messages


def test_libsvm_output_has_a_line_for_each_line(run):
    run("train rows -o model")
    assert run("predict model -", stdin="# note\n0 1:9\n\n0 0:9\n \n") == ["", "-1", "", "1", ""]


@pytest.mark.parametrize("trained", [0, 1])
def test_another_first_index_is_reported_and_can_be_stated(run, trained):
    def rows(first):
        return "".join(f"{i % 2} {first}:{i % 2 - 0.4} {first + 1}:{i / 9}\n" for i in range(9))

    run("train - -o model", stdin=rows(trained))
    expected = run("predict model - --proba", stdin=rows(trained))
    assert run.messages == ""
    other = rows(1 - trained)
    message = (
        run("predict model -", stdin=other, fails=True) if trained else run("predict model -", other) and run.messages
    )
    assert f"--first-index {1 - trained}" in message
    assert run(f"predict model - --proba --first-index {1 - trained}", stdin=other) == expected


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_xgboost_weights(run, stream):
    Path("weighted").write_text("1:3 2:1\n0 3:1\n0:0.5 2:2 3:1\n")
    run(f"train weighted -o model --weighted --tol 1e-8 {stream}")
    X = [[1, 0], [0, 1], [2, 1]]
    reference = linear_model.LogisticRegression(tol=1e-9).fit(X, [1, 0, 0], [3, 1, 0.5])
    printed = [float(line.split()[1]) for line in run("predict model weighted --weighted --proba")]
    np.testing.assert_allclose(printed, reference.predict_proba(X).max(1), atol=1e-4)
    assert "--weighted" in run("predict model weighted", fails=True)
    run("predict model -", stdin="1:3 2:1\n")
    assert "--weighted" in run.messages


def test_folds_are_stratified_and_keep_a_document_together(run):
    lines = [f"__label__c{i % 5} {'__label__c1 ' * (i == 0)}w{i % 5}" for i in range(50)]
    (examples,) = fasttext.parse(read_chunks(io.BytesIO("\n".join(lines).encode()), 10_000))
    for train, test in commands._splits(examples, 5):
        assert not set(examples.owners[train]) & set(examples.owners[test])
        assert np.bincount(np.unique(examples.owners[test]) % 5).tolist() == [2] * 5


def test_a_warning_is_given_once_however_many_passes(run):
    Path("titled").write_text("Hello, you\n" + Path("text").read_text(encoding="utf-8"), encoding="utf-8")
    run("train titled -o model --stream")
    assert run.messages == "fastlogit: warning: titled, line 1: skipped, because no word starts with __label__\n"


def test_an_estimator_saved_from_python_needs_its_base(run):
    fastlogit.save(fastlogit.LogisticRegression().fit(*read_svmlight(io.BytesIO(b"3 1:1\n4 2:1\n"))), "model")
    assert "--first-index" in run("predict model rows", fails=True)
    assert run("predict model - --first-index 1", stdin="1:1\n2:1 9:1\n") == ["3", "4"]


def test_cross_validation_and_l1(run):
    run("train text -o model --cv 2 --l1-ratio 0.5")
    chosen = fastlogit.load("model")[-1]
    assert (type(chosen), chosen.cv, chosen.l1_ratios) == (fastlogit.LogisticRegressionCV, 2, (0.5,))
    run("train text -o model -C 1 --l1-ratio 1")
    assert (fastlogit.load("model")[-1].coef_ == 0).any()


def test_labels_cannot_drive_the_terminal(run):
    data = "__label__\x1b[2J one\n__label__%s two\n"
    run("train - -o model", stdin=data)
    assert run("predict model -", stdin=data) == ["\\x1b[2J", "%s"]
    assert "\x1b" not in "".join(run("evaluate model -", stdin=data))


@pytest.mark.parametrize(
    ("command", "stdin", "cause"),
    [
        ("train missing -o new", "", "missing: No such file"),
        ("train text -o text", "", "is the training data"),
        ("train text -o no/new", "", "folder does not exist"),
        ("train text", "", "-o/--output"),
        ("train text -o new -C nan", "", "a number above 0"),
        ("train text -o new --cv -C 1", "", "cannot be combined"),
        ("train rows -o new --ngrams 2", "", "apply to text"),
        ("train - -o new --stream", "", "regular file"),
        ("train - -o new", "\n", "no rows"),
        ("train - -o new", "a,b\n1,2\n", "--format csv"),
        ("train text -o new --multilabel --stream", "", "cannot be combined"),
        ("train text -o new --sparse-threshold 1", "", "needs --multilabel"),
        ("train text -o new --text-column a", "", "no column is named 'a'"),
        ("train text -o new --weighted", "", "applies to LIBSVM"),
        ("train - -o new", "1:2 3:1\n0:1 4:1\n", "line 1: the line has no label"),
        ("train - -o new --weighted", "1:2 3:1\n0:-1 4:1\n", "line 2: the weight '-1'"),
        ("train - -o new", "3\n0 1:1\n1 2:1\n1 3:1\n", "line 1: 3 is the number of rows"),
        ("train - -o new", "2 2\n0 1:1\n1 2:1\n", "line 1: expected index:value; a line of counts"),
        ("train - -o new", "3, 4 1:1\n", "line 1: the labels must have commas between them, and no spaces"),
        ("train - -o new", "1 1:1\n1 2:1\n", "two classes"),
        ("train - -o new", "1\n2\n", "no features"),
        ("train - -o new", "1 1:1\n0.5 2:1\n", "line 2: the label '0.5' is not a whole number"),
        ("train - -o new", "1 1:1\n0 2:nan\n", "line 2: the value 'nan' is not finite"),
        ("predict text model", "", "not a fastlogit model"),
        ("predict model rows", "", "trained on text"),
        ("evaluate model -", "no label\n", "no word starts with __label__"),
        ("evaluate model -", "", "no rows"),
    ],
)
def test_errors_are_one_line(run, command, stdin, cause):
    run("train text -o model")
    assert cause in run(command, stdin, fails=True)
    assert sorted(os.listdir()) == ["model", "rows", "text"]


def test_a_model_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(commands, "MAX_COEFFICIENTS", 10)
    assert "exceed the limit" in run("train text -o model", fails=True)


def test_the_module_answers_line_by_line_and_survives_a_closed_pipe(run):
    run("train text -o model")
    environment = os.environ | {"PYTHONPATH": str(Path(fastlogit.__file__).parents[1])}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-m", "fastlogit", "predict", "model", "-"]
    with subprocess.Popen(command, env=environment, bufsize=0, **pipes) as process:
        process.stdin.write(b"w0 w1 w2\n")
        assert process.stdout.readline().strip() == b"a"
        process.stdout.close()
        process.stdin.write(b"w0\n")
        process.stdin.close()
        assert process.stderr.read() == b"" or os.name == "nt"
