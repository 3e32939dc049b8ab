"""Many labels on the command line, against scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from memory import traced
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import fastlogit
from fastlogit.cli import commands
from fastlogit.cli.scores import Choice

NAMES = np.array(["a", "b", "c", "d", "e"])
RNG = np.random.default_rng(0)
X = (RNG.random((120, 12)) < 0.4).astype(int)
X[:, -1] = 1  # a LIBSVM row with neither labels nor features would be a blank line
Y = X[:, :5] * (RNG.random((120, 5)) < 0.8) | (RNG.random((120, 5)) < 0.05)
TEXTS = [" ".join(f"w{j}" for j in np.flatnonzero(row)) + " end" for row in X]
LISTS = [NAMES[row > 0].tolist() for row in Y]


def write(name):
    frame = pd.DataFrame({"labels": LISTS, "text": TEXTS})
    if name == "lines":
        rows = [
            " ".join([*(f"__label__{label}" for label in row), text]) for row, text in zip(LISTS, TEXTS, strict=True)
        ]
        Path(name).write_text("\n".join(rows))
    elif name == "rows":
        labels = [",".join(map(str, np.flatnonzero(row))) for row in Y]
        pairs = [" ".join(f"{j}:1" for j in np.flatnonzero(row)) for row in X]
        Path(name).write_text("120 12 5\n" + "".join(map("{} {}\n".format, labels, pairs)))
    elif name == "a.jsonl":
        Path(name).write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    elif name == "a.parquet":
        frame.to_parquet(name)
    elif name == "lists.csv":
        frame.to_csv(name)
    else:
        frame.assign(labels=[", ".join(row) for row in LISTS]).to_csv(name, sep="\t" if name == "a.tsv" else ",")


def figures(lines):
    return {name: float(value) for name, value in map(str.split, lines[: lines.index("")])}


@pytest.mark.parametrize("name", ["lines", "rows", "a.csv", "a.tsv", "lists.csv", "a.jsonl", "a.parquet"])
def test_multilabel_job_equals_scikit_learn(command_line, name, monkeypatch):
    run = command_line
    monkeypatch.setattr(commands, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(commands, "_BATCH_PROBABILITIES", 40)
    assert not Y.any(1).all()
    write(name)
    run(f"train {name} -o model --multilabel -C 3 --tol 1e-9")
    assert run.messages == ""
    model = fastlogit.load("model")
    names = np.array(list("01234")) if name == "rows" else NAMES
    assert list(map(str, model.classes_)) == names.tolist()
    features = X if name == "rows" else model[0].transform(TEXTS)
    expected = OneVsRestClassifier(LogisticRegression(C=3, tol=1e-10)).fit(features, Y).predict_proba(features)
    order = np.argsort(-expected)

    for options, k, least in [
        ("", 5, 0.5),
        ("--threshold 0.2", 5, 0.2),
        ("--top-k 2", 2, 0),
        ("--top-k 1 --threshold 0.7", 1, 0.7),
    ]:
        lines = [
            "\t".join(names[j] for j in best[:k] if row[j] >= least) for best, row in zip(order, expected, strict=True)
        ]
        assert run(f"predict model {name} {options}") == lines
    fields = np.array([line.split("\t") for line in run(f"predict model {name} --proba")])
    np.testing.assert_allclose(fields[:, 1::2].astype(float), -np.sort(-expected), atol=1e-4)

    for options, least in [("", 0.5), ("--threshold 0.3", 0.3)]:
        guess = expected >= least
        wanted = {"examples": 120, "accuracy": metrics.accuracy_score(Y, guess)}
        wanted |= {f"{kind}-F1": metrics.f1_score(Y, guess, average=kind) for kind in ("micro", "macro")}
        for k in (1, 3):
            top = order.argsort() < k
            wanted[f"precision@{k}"] = metrics.precision_score(Y, top, average="micro")
            wanted[f"recall@{k}"] = metrics.recall_score(Y, top, average="micro")
        assert figures(run(f"evaluate model {name} --top-k 3 {options}")) == pytest.approx(wanted, abs=1e-4)


def test_one_label_a_row_equals_scikit_learn(command_line):
    y = NAMES[Y.argmax(1)]
    command_line("train - -o model", "".join(map("__label__{} {}\n".format, y, TEXTS)))
    model = fastlogit.load("model")
    truth = np.where(np.arange(120) % 9, y, np.where(np.arange(120) % 2, "y", "z"))
    found = figures(command_line("evaluate model - --top-k 2", "".join(map("__label__{} {}\n".format, truth, TEXTS))))
    for kind in ("micro", "macro"):
        assert found[f"{kind}-F1"] == pytest.approx(
            metrics.f1_score(truth, model.predict(TEXTS), average=kind), abs=1e-4
        )
    top = model.classes_[np.argsort(-model.predict_proba(TEXTS))[:, :2]]
    assert found["recall@2"] == pytest.approx((top == truth[:, None]).any(1).mean(), abs=1e-4)


@pytest.mark.parametrize("name", ["lines", "a.csv", "a.jsonl"])
def test_multilabel_is_suggested(command_line, name):
    write(name)
    command_line(f"train {name} -o model")
    assert "--multilabel" in command_line.messages


def test_another_separator_is_suggested_and_remembered(command_line):
    table = "label,text\na|b,xx yy\nb,yy\nc,zz\n"
    command_line("train - -o model --multilabel", table)
    assert "--label-separator" in command_line.messages
    command_line("train - -o model --multilabel --label-separator |", table)
    assert figures(command_line("evaluate model -", table))["micro-F1"] == 1


def test_choice_breaks_ties_as_a_stable_sort_does():
    logs = np.log(np.random.default_rng(0).integers(1, 5, (200, 6)) / 5)
    for k in range(1, 8):
        expected = [(i, j) for i, row in enumerate(logs) for j in np.argsort(-row, kind="stable")[:k] if row[j] > -1]
        assert list(zip(*Choice(k, np.exp(-1)).of(logs), strict=True)) == expected


def test_memory_does_not_grow_with_rows_times_labels(command_line, monkeypatch):
    monkeypatch.setattr(commands, "_BATCH_PROBABILITIES", 1 << 15)
    monkeypatch.setattr(commands, "MAX_COEFFICIENTS", 1000)
    n_rows, n_labels = 8000, 2000
    Path("rows").write_text("".join(f"{i % n_labels},{i % 7} {i % 20}:1\n" for i in range(n_rows)))
    assert "--sparse-threshold" in command_line("train rows -o model --multilabel", fails=True)
    jobs = ["train rows -o model --multilabel --sparse-threshold 0.1 --threads 1", "evaluate model rows --top-k 5"]
    for job in [*jobs, "predict model rows"]:
        command_line(job)  # loads the kernels
        with traced() as usage:
            command_line(job)
        assert usage.peak < n_rows * n_labels, job
