"""The LIBSVM and fastText readers."""

import bz2
import gzip
import io
import lzma
import math
import os
import random
import struct
import subprocess
import sys
from decimal import Decimal, localcontext
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from fastlogit.io import FormatError, SvmlightBlocks, lines, read_fasttext, read_svmlight, svmlight

SVM = b"# header\n+1 qid:7 1:0.5 3:-2e1 # a:note\n-1.0 4:1 2:3\n2\n"
TEXT = "__label__a Caf\xe9 one\n__label__b __label__c two\u2028words\nthree __label__a\n".encode()
SAVED_AS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "blank-lines": lambda text: b"\n" + text.replace(b"\n", b"\n \t\n\n"),
    "tabs": lambda text: text.replace(b" ", b"\t"),
    "trailing-spaces": lambda text: text.replace(b"\n", b"  \n"),
    "no-final-newline": lambda text: text[:-1],
    "data.gz": gzip.compress,
    "data.bz2": bz2.compress,
    "data.XZ": lzma.compress,
}


def write(path, content):
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", SAVED_AS)
def test_ways_of_saving(name, tmp_path):
    X, y = data = read_svmlight(write(tmp_path / name, SAVED_AS[name](SVM)))
    assert X.toarray().tolist() == [[0.5, 0, -20, 0], [0, 3, 0, 1], [0, 0, 0, 0]]
    assert (y.tolist(), data.qid.tolist(), data.zero_based) == ([1, -1, 2], [7, 0, 0], False)
    assert X.indices.tolist() == [0, 2, 1, 3]

    texts, y, weights = read_fasttext(write(tmp_path / name, SAVED_AS[name](TEXT)))
    assert [text.split() for text in texts] == [["Caf\xe9", "one"], *[["two", "words"]] * 2, ["three"]]
    assert (y.tolist(), weights.tolist()) == (["a", "b", "c", "a"], [1, 0.5, 0.5, 1])


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_whole_and_blocks_equal_scikit_learn(zero_based, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(svmlight, "_PIECE_BYTES", 200)
    path = str(tmp_path / "data")
    X = sparse.random_array((300, 40), density=0.1, rng=0).toarray()
    dump_svmlight_file(X, np.arange(300) % 3, path, zero_based=zero_based, query_id=np.arange(300) // 7)
    expected, labels, qid = load_svmlight_file(path, dtype=dtype, query_id=True)
    whole = read_svmlight(path, dtype=dtype)
    blocks = SvmlightBlocks(path, dtype=dtype, block_bytes=1000)
    assert len(list(blocks)) > 10
    for parts in ([whole], list(blocks)):
        np.testing.assert_array_equal(sparse.vstack([X for X, _ in parts]).toarray(), expected.toarray(), strict=True)
        np.testing.assert_array_equal(np.concatenate([y for _, y in parts]), labels)
        np.testing.assert_array_equal(np.concatenate([part.qid for part in parts]), qid)


def test_multilabel():
    content = b"1,0 2:2.5\n2 5:1\n 2:3.5\n"
    X, y = read_svmlight(io.BytesIO(content), multilabel=True)
    expected, labels = load_svmlight_file(io.BytesIO(content), multilabel=True)
    assert y == labels and (expected != X).nnz == 0


def test_a_line_of_counts_gives_the_base_and_the_width(tmp_path):
    path = write(tmp_path / "data", b"2 5 3\n0,2 1:4\n 3:1\n")
    X, y = read_svmlight(path, multilabel=True)
    assert (X.toarray().tolist(), y) == ([[0, 4, 0, 0, 0], [0, 0, 0, 1, 0]], [(0, 2), ()])
    blocks = SvmlightBlocks(write(path, b"2 3 2\n0 1:4\n1 2:1\n"), block_bytes=1)
    assert [X.toarray().tolist() for X, _ in blocks] == [[[0, 4, 0]], [[0, 0, 1]]]
    with pytest.warns(UserWarning, match="states 9 rows, but 1 follow"):
        read_svmlight(io.BytesIO(b"9 3 2\n0 1:4\n"))
    with pytest.raises(FormatError, match="line 3"):
        read_svmlight(io.BytesIO(b"2 3 2\n0 1:4\n1 x\n"))
    assert read_svmlight(io.BytesIO(b"3\n3 1:1\n1 1:1\n2 1:1\n"))[1].tolist() == [3, 3, 1, 2]


def test_weights():
    data = read_svmlight(io.BytesIO(b"# a:b\n-1:2.5 qid:3 1:4\n\n1 2:1\n"), weighted=True)
    assert (data[0].toarray().tolist(), data[1].tolist()) == ([[4, 0], [0, 1]], [-1, 1])
    assert (data.sample_weight.tolist(), data.qid.tolist()) == ([2.5, 1], [3, 0])


def test_labels_end_where_fasttext_ends_them():
    content = "__label__New\xa0York a\n__label__x\u3000y\x1fz\0b\nno label\nc\xa0__label__d __label__e\n"
    with pytest.warns(UserWarning, match="line 3: skipped"):
        texts, y, _ = read_fasttext(io.BytesIO(content.encode()))
    assert (texts, y.tolist()) == (["a", "b", "c\xa0__label__d"], ["New\xa0York", "x\u3000y\x1fz", "e"])


@pytest.mark.parametrize("joiner", ",;|:\xa0\u3000\uff0c")
def test_one_joined_label_is_reported(joiner):
    with pytest.warns(UserWarning, match="line 4: .*seems joined"):
        read_fasttext(io.BytesIO(TEXT + f"__label__a{joiner}first word\n".encode()))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["фильм", "фильм great\n", "फ़िल्म अच्छी है\n", "ภาพยนตร์\n", "a film\n"])
def test_wide_encodings_without_a_mark(text, encoding):
    with pytest.raises(FormatError, match="not UTF-8"):
        next(lines.read_chunks(io.BytesIO(text.encode(encoding)), 1000))


def test_values_are_those_of_float():
    rng = random.Random(0)
    tokens = [
        "0",
        "-0",
        "+.5",
        "5.",
        "1E5",
        "1e+05",
        "1_0",
        "inf",
        "-Infinity",
        "1e999",
        "1e-999",
        "0e999",
        "4.9e-324",
        "9007199254740993",
        "1e23",
    ]
    tokens += ["0." + "0" * 400 + "1e400", "9" * 19, "9" * 20, "0" * 30, "1e" + "0" * 30 + "1", str(2**64)]
    for _ in range(10_000):
        value = abs(struct.unpack("d", rng.randbytes(8))[0]) if rng.random() < 0.5 else rng.random()
        if value < 1e308:
            with localcontext(prec=rng.randint(15, 30)):  # near half way between two doubles
                halfway = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
            tokens += [repr(value), f"{-value:.{rng.randint(0, 22)}e}", str(halfway)]
        tokens.append(f"{rng.getrandbits(rng.randint(1, 70))}e{rng.randint(-30, 30)}")
    X, y = read_svmlight(io.BytesIO("".join(f"{token} 1:{token}\n" for token in tokens).encode()))
    expected = np.array([float(token) for token in tokens])
    for values in (X.data, y):
        np.testing.assert_array_equal(values.view(np.int64), expected.view(np.int64))


def test_a_test_file_follows_its_training_file():
    train, test = read_svmlight(io.BytesIO(b"1 0:1 2:1\n")), b"1 1:5 9:7\n"
    assert read_svmlight(io.BytesIO(test), like=train)[0].toarray().tolist() == [[0, 5, 0]]
    with pytest.warns(UserWarning, match="shifts every column"):
        read_svmlight(io.BytesIO(test), n_features=3)
    with pytest.raises(FormatError, match="line 2: index 0"):
        read_svmlight(io.BytesIO(b"1 1:1\n1 0:1\n"), zero_based=False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"spam 1:1", "label 'spam' is not a number"),
        (b"1:1 2:1", "no label"),
        (b"1,2 1:1", "multilabel=True"),
        (b"1 1:", "value '' is not a number"),
        (b"1 1:0,5", "value '0,5' is not a number"),
        (b"1 1:1e", "value '1e' is not a number"),
        (b"1 -1:2", "expected index:value"),
        (b"1 1:2 \x1b[2J", r"got '\\x1b\[2J'"),
        (b"1 3:1 1:1 3:2", "index 3 appears twice"),
        (b"1 2147483647:1", "above the limit"),
        (b"1 18446744073709551617:1", "above the limit"),
        (b"1 qid:x 1:1", "query id"),
        (b"1,0.5,3", "pandas or Polars"),
        (b"1\t0.5\t3", "pandas or Polars"),
        (b"label;my text", "pandas or Polars"),
        (b"__label__a text", "fastText"),
    ],
)
def test_a_malformed_line_is_located(line, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(svmlight, "_PIECE_BYTES", 16)
    with pytest.raises(FormatError, match=rf"bad\.svm, line 201: .*{cause}"):
        read_svmlight(write(tmp_path / "bad.svm", b"1 1:1\n\n" * 100 + line + b"\n" + b"1 1:1\n" * 9 + b"x y\n"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a", b"no label\n", "no word starts with __label__"),
        ("a", TEXT + b"__label__a,__label__b text\n", "line 4: .*seems joined"),
        ("a", b"".join(b"__label__a;w%d text\n" % i for i in range(5)), "line 1: the label 'a;w0' seems joined"),
        ("a", TEXT + b"__label__ text\n", "line 4: .*not followed by a name"),
        ("a", TEXT + b"__label__a caf\xe9\n", "line 4: byte 0xe9 is not valid UTF-8"),
        ("a.csv", b"__label__a,some text\n", "line 1: the label 'a,some' seems joined"),
    ],
)
def test_malformed_text(name, content, cause, tmp_path):
    with pytest.raises(FormatError, match=cause):
        read_fasttext(write(tmp_path / name, content))


@pytest.mark.parametrize(("reader", "content"), [(read_svmlight, SVM), (read_fasttext, TEXT)])
def test_unreadable_files(reader, content, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1000)
    for name, damaged, cause in [
        ("a", b"", "no rows"),
        ("a", b"\n \n", "no rows"),
        ("a", content.decode().encode("utf-16"), "not UTF-8"),
        ("a", b"PAR1\x15\x04", "Parquet"),
        ("a", b"PK\x03\x04", "workbook"),
        ("a", gzip.compress(content), r"\.gz"),
        ("a", content.replace(b"\n", b"\r"), "carriage return"),
        ("a", content + b"1" * 1001 + b"\n", "line [45]: the line is longer"),
        ("a.gz", gzip.compress(content)[:-9], "cannot be decompressed"),
        ("a.bz2", content, "cannot be decompressed"),
        ("a.xz", content, "cannot be decompressed"),
    ]:
        with pytest.raises(FormatError, match=cause):
            reader(write(tmp_path / name, damaged))


def fuzz(n_cases):
    """Mutate valid files. Each is refused with a FormatError or read as plain Python reads it."""
    rng, accepted = random.Random(0), 0
    snippets = [
        *(bytes([byte]) for byte in b"0123456789 \t\r\n:#.-+eq\0\xff"),
        b"qid:",
        b"__label__",
        b"9" * 25,
    ]
    for case in range(n_cases):
        content = bytearray(TEXT if case % 4 == 0 else SVM)
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(content))
            content[at : at + rng.choice([0, 0, 1, 3, 99])] = b"".join(rng.choices(snippets, k=rng.randint(0, 2)))
        try:
            if case % 4 == 0:
                weights = read_fasttext(io.BytesIO(content))[2]
                rows = [line.split() for line in bytes(content).replace(b"\0", b" ").split(b"\n")]
                assert round(weights.sum()) == sum(any(w.startswith(b"__label__") for w in row) for row in rows)
                continue
            X, y = read_svmlight(io.BytesIO(content), zero_based=True)
        except FormatError:
            continue
        rows = [words for line in bytes(content).split(b"\n") if (words := line.partition(b"#")[0].split())]
        assert y.tolist() == [float(words[0]) for words in rows]
        for row, words in enumerate(rows):
            pairs = [word.split(b":") for word in words[1:] if not word.startswith(b"qid:")]
            span = slice(*X.indptr[row : row + 2])
            assert list(zip(X.indices[span], X.data[span], strict=True)) == sorted((int(i), float(v)) for i, v in pairs)
        accepted += 1
    assert accepted > n_cases // 10


def test_fuzz_with_bounds_checking():
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "PYTHONPATH": paths}
    result = subprocess.run([sys.executable, __file__, "8000"], env=environment, capture_output=True, timeout=600)
    assert result.returncode == 0, result.stderr.decode()


if __name__ == "__main__":
    fuzz(int(sys.argv[1]))
