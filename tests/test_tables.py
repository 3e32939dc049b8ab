"""CSV, TSV, JSON Lines and Parquet on the command line."""

import csv
import gzip
import io
import json
import random
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

import fastlogit
from fastlogit.cli import commands
from fastlogit.io import tables
from fastlogit.io.examples import joined
from fastlogit.io.lines import read_chunks

LABELS = ["007", "NA", "null", "1e3"]
ROWS = [(LABELS[i % 4], f'"w{i % 4}" said, v{i % 7}; café{i % 3}') for i in range(40)]


def delimited(rows=ROWS, header=("label", "text"), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return file.getvalue().encode()


def as_parquet(**columns):
    file = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), file, row_group_size=7)
    return file.getvalue()


FILES = {
    "clean.csv": delimited(),
    "clean.tsv": delimited(delimiter="\t"),
    "unquoted.tsv": "".join(f"{label}\t{text}\n" for label, text in [("label", "text"), *ROWS]).encode(),
    "breaks.tsv": delimited([(label, text.replace(" ", "\n")) for label, text in ROWS], delimiter="\t"),
    "excel.CSV": b"\xef\xbb\xbfsep=;\r\n"
    + delimited(
        [(text.replace(" ", "\r\n"), f" {label} ", "") for label, text in ROWS], ("Text ", "LABEL", ""), delimiter=";"
    )
    + b";;\r\n\r\n",
    "mac.csv": delimited(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "unnamed": delimited(delimiter="\t"),
    "packed.csv.gz": gzip.compress(delimited()),
    "clean.jsonl": "".join(
        json.dumps({"id": [], "text": text, "label": label}) + "\n" for label, text in ROWS
    ).encode(),
    "clean.parquet.gz": as_parquet(label=[row[0] for row in ROWS], text=[row[1] for row in ROWS]),
}


@pytest.mark.parametrize("stream", ["", "--stream"])
@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_model_of_the_plain_lines(command_line, name, stream, monkeypatch):
    run = command_line
    monkeypatch.setattr(commands, "_CHUNK_BYTES", 300)
    Path("lines").write_text("".join(f"__label__{label} {text}\n" for label, text in ROWS), encoding="utf-8")
    Path(name).write_bytes(FILES[name])
    run("train lines -o plain --tol 1e-8")
    run(f"train {name} -o model --tol 1e-8 {stream}")
    assert run.messages == ""
    model = fastlogit.load("model")
    assert model.classes_.tolist() == sorted(LABELS)
    np.testing.assert_allclose(model[-1].coef_, fastlogit.load("plain")[-1].coef_, atol=1e-4)
    assert run(f"evaluate plain {name}") == run("evaluate plain lines")
    assert run(f"predict model {name}") == [row[0] for row in ROWS] + ["", ""] * (name == "excel.CSV")


def test_the_model_remembers_its_columns(command_line):
    run = command_line
    run("train - -o model --label-column kind --text-column review", delimited(header=("kind", "review")))
    assert run("predict model -", "text,review\nw0,w1\n\nw1,w0\n") == ["NA", "", "007"]
    assert run("predict model -", '{"review": "w1"}\n') == ["NA"]
    assert run("predict model - --format parquet", as_parquet(review=["w1", "w0"])) == ["NA", "007"]
    assert run("predict model - --text-column text", "text,review\nw0,w1\n") == ["007"]
    assert run("predict model -", "w1, w1\n") == ["NA"]
    assert len(run("predict model - --format csv", 'review\nw1\n""\n')[1]) > 0
    assert "accuracy     1.0000" in run("evaluate model -", "review;kind\nw0;007\n")
    assert "accuracy     1.0000" in run("evaluate model - --no-header --label-column 1 --text-column 2", "007,w0\n")


def test_typed_labels_are_one_class_in_every_format(command_line):
    run = command_line
    run("train - -o model --format parquet", as_parquet(label=[1.0, 2.5, None, np.nan], text=["aa", "bb", "cc", "dd"]))
    assert "line 3 and 1 more: skipped" in run.messages
    assert fastlogit.load("model").classes_.tolist() == ["1", "2.5"]
    assert "accuracy     1.0000" in run("evaluate model -", '{"label":1,"text":"aa"}\n{"label":"2.5","text":"bb"}')


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b'label,text\na,"two\nlines"\nb,"open\na,x\n', "line 4: a cell that starts with a quote"),
        ("a.csv", b"label,text\na,one, two\n", "line 2: expected 2 cells, got 3"),
        ("a.csv", b"label,text\n\na\n", "line 3: expected 2 cells, got 1"),
        ("a.csv", b"label,text\na,x\nb,caf\xe9\n", "line 3: byte 0xe9 is not valid UTF-8"),
        ("a.csv", b"label,text,text\n", "2 columns are named 'text'"),
        ("a.csv", b"Report,\nlabel,text\n", "the first line must name the columns"),
        ("a.csv", b"id,text\n1,x\n", "--label-column with one of 'id', 'text'"),
        ("a.csv", b"label,text\n", "no rows"),
        ("a.csv", b"label,text\n,x\n", "no row has a label"),
        ("a.tsv", "label\ttext\n".encode("utf-16"), "not UTF-8"),
        ("a.json", b'[{"label": "a", "text": "x"}]', "line 1: JSON Lines has one whole object"),
        ("a.jsonl", b'{"label": "a", "text": "x"}\n{"label": "a"}', "line 2: the object has no key 'text'"),
        ("a.jsonl", b'{"label": {"a": 1}, "text": "x"}', "line 1: expected a text or a number"),
        ("a.jsonl", b"[" * 100_000, "line 1: not valid JSON"),
        ("a.parquet", FILES["clean.parquet.gz"][:-20], "cannot be read as Parquet"),
        ("a.parquet", as_parquet(label=[1], body=["x"]), "--text-column with one of 'label', 'body'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables(command_line, name, content, cause):
    Path(name).write_bytes(content)
    assert cause in command_line(f"train {name} -o model", fails=True)
    assert not Path("model").exists()


def test_doubtful_cells_are_reported(command_line):
    command_line("train - -o model", "label,text\nspam,aa\nSpam.,bb\ncafe\u0301,cc\ncaf\xe9,\n")
    assert "'spam' and 'Spam.' are read as different labels" in command_line.messages
    assert "line 5: the text is empty" in command_line.messages
    assert fastlogit.load("model").classes_.tolist() == ["Spam.", "caf\xe9", "spam"]


def test_a_missing_extra_is_named(command_line, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("data").write_bytes(FILES["clean.parquet.gz"])
    assert "fastlogit[parquet]" in command_line("train data -o model", fails=True)


@pytest.mark.parametrize("separator", ",;\t")
def test_any_cells_survive_any_chunk_size(separator):
    rng = random.Random(0)
    for _ in range(300):
        texts = ["x" + "".join(rng.choices(['"', ",", ";", "\n", "\r\n", " ", "é", "a"], k=5)) for _ in range(6)]
        rows = [(text, "a") for text in texts]
        chunks = read_chunks(io.BytesIO(delimited(rows, ("text", "label"), delimiter=separator)), rng.randint(1, 60))
        examples = joined(tables.read_delimited(chunks, "a", tables.Columns(), ",", has_header=True))
        assert examples.inputs == texts
        assert examples.lines.tolist() == np.cumsum([2] + [text.count("\n") + 1 for text in texts[:-1]]).tolist()


@pytest.mark.parametrize(
    ("cell", "labels"),
    [("['a', 2]", ["a", "2"]), ("[...]", ["[...]"]), ("[1],[2]", ["[1]", "[2]"]), ("[{}]", ["[{}]"])],
)
def test_only_a_flat_list_in_a_cell_is_read_as_one(cell, labels):
    assert list(tables.Columns(label_separator=",").labels_in(cell)) == labels
