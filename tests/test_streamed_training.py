"""`train --stream`, and the temporary file in which it keeps the parsed rows."""

import json
import os
import stat
import tempfile
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from scipy import sparse
from sklearn import config_context

import fastlogit
from fastlogit.cli import FORMATS, commands
from fastlogit.cli.data import DataFile
from fastlogit.io.spool import Spool


@pytest.fixture
def temporary_files(tmp_path, monkeypatch):
    """The temporary files that have been opened. They go to the folder `scratch`."""
    files = []
    make = tempfile.TemporaryFile

    def recorded(**options):
        files.append(make(**options))
        return files[-1]

    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(tempfile, "TemporaryFile", recorded)
    return files


def write_data(kind):
    """Write 600 rows of three classes to `data`. Some fastText rows have two labels, and LIBSVM rows have weights."""
    random = np.random.default_rng(0)
    rows = [(i % 3, np.unique(random.integers(0, 30, 8) + 5 * (i % 3))) for i in range(600)]
    documents = [{"label": f"c{label}", "text": " ".join(f"w{word}" for word in words)} for label, words in rows]
    if kind == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(documents), "data", row_group_size=100)
        return
    lines = {
        "fasttext": [
            f"{'__label__c0 ' * (i % 30 == 1)}__label__{d['label']} {d['text']}" for i, d in enumerate(documents)
        ],
        "libsvm": [f"{label}:{len(words)} " + " ".join(f"{word}:0.5" for word in words) for label, words in rows],
        "csv": ["label,text", *(",".join(document.values()) for document in documents)],
        "tsv": ["label\ttext", *("\t".join(document.values()) for document in documents)],
        "jsonl": map(json.dumps, documents),
    }
    Path("data").write_text("\n".join(lines[kind]))


@pytest.mark.parametrize("kind", FORMATS)
def test_many_passes_read_the_file_twice_and_reach_the_optimum(command_line, temporary_files, monkeypatch, kind):
    write_data(kind)
    train = f"train data --format {kind} --tol 1e-8 {'--weighted' * (kind == 'libsvm')}"
    command_line(f"{train} -o whole")
    assert not temporary_files

    reads = []
    read = DataFile.blocks

    def counted(data):
        reads.append(data)
        yield from read(data)

    monkeypatch.setattr(DataFile, "blocks", counted)
    monkeypatch.setattr(commands, "_CHUNK_BYTES", 4000)
    with config_context(working_memory=0.25):  # so that the rows do not all fit in the sample
        command_line(f"{train} -o streamed --stream")
    streamed, whole = fastlogit.load("streamed")[-1], fastlogit.load("whole")[-1]
    assert len(reads) == 2 < streamed.n_passes_
    np.testing.assert_array_equal(streamed.classes_, whole.classes_, strict=True)
    np.testing.assert_allclose(streamed.coef_, whole.coef_, atol=1e-5)
    assert [file.closed for file in temporary_files] == [True]
    assert not os.listdir("scratch")


@pytest.mark.parametrize(("trouble", "status"), [(KeyboardInterrupt, 130), (MemoryError, 1)])
def test_a_fit_that_stops_leaves_nothing(command_line, temporary_files, monkeypatch, trouble, status):
    def stop(estimator, blocks):
        next(iter(blocks))
        raise trouble

    write_data("fasttext")
    monkeypatch.setattr(commands.LeanLogisticRegression, "fit_blocks", stop)
    assert fastlogit.cli.main(["train", "data", "-o", "model", "--stream"]) == status
    assert [file.closed for file in temporary_files] == [True]
    assert sorted(path.name for path in Path().rglob("*")) == ["data", "scratch"]


@pytest.mark.parametrize("room", [0, 100, 20_000])
def test_a_full_disk_is_named_and_the_old_model_stays(command_line, temporary_files, room):
    resource = pytest.importorskip("resource")
    write_data("fasttext")
    command_line("train data -o model --stream")
    before = Path("model").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))  # writes then fail part-way, as on a full disk
    try:
        message = command_line("train data -o model --stream -C 1", fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tempfile.gettempdir() in message and "TMPDIR" in message
    assert Path("model").read_bytes() == before
    assert [file.closed for file in temporary_files] == [True, True]
    assert sorted(path.name for path in Path().rglob("*")) == ["data", "model", "scratch"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_the_file_is_private_and_has_no_name(temporary_files):
    with closing(Spool()) as spool:
        spool.add("secret")
        assert stat.S_IMODE(os.fstat(temporary_files[0].fileno()).st_mode) == 0o600
        assert not os.listdir(tempfile.gettempdir())


@pytest.mark.parametrize("seed", range(5))
def test_every_pass_gives_the_blocks_that_were_added(seed):
    random = np.random.default_rng(seed)
    blocks = [
        (random.integers(0, 2, (n, 3)) * random.random(3), random.choice(["a", "é"], n).astype(object), np.arange(n))
        for n in random.permutation([0, 1, 512, *random.integers(0, 3000, 4)])
    ]
    with closing(Spool()) as spool:
        for X, *others in blocks:
            spool.add((sparse.csr_array(X), *others))
        for _ in range(2):
            for (X, *others), block in zip(spool, blocks, strict=True):
                for got, expected in zip((X.toarray(), *others), block, strict=True):
                    np.testing.assert_array_equal(got, expected, strict=True)
                X.data[:] = -1  # the next pass must not see this


def test_arrays_are_neither_kept_nor_copied():
    tracemalloc.start()
    try:
        with closing(Spool()) as spool:
            for number in range(8):
                spool.add(np.full(2**20, number, np.uint8))
            tracemalloc.reset_peak()
            assert [block.max() for block in spool] == list(range(8))
            assert tracemalloc.get_traced_memory()[1] < 2**19
    finally:
        tracemalloc.stop()
