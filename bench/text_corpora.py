"""The `corpora` and `times` jobs of text_jobs.py: the command line's defaults on six public corpora, and fastText's.

The folder holds text/NAME.tsv.xz (label, text) and multilabel/NAME.tsv.xz (labels with commas, text, split), each with
a header line. Every time is that of a new process, from the file to the saved model.
"""

import json
import lzma
import os
import random
import re
import statistics
import subprocess
import sys
import time
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import fastlogit

# The number of rows at the end that are the published test set. Where there is none, a random fifth is held out.
SINGLE_LABEL = {"nsmc_polarity": None, "tweeteval_emoji": 50_000, "clinc150": 4500, "20newsgroups": None}
MULTI_LABEL = ("cooking", "reuters90")
# fastText's defaults come first.
FASTTEXT_SETTINGS = [
    {"epoch": epoch, "lr": rate, "wordNgrams": ngrams}
    for ngrams in (1, 2)
    for epoch, rate in ((5, 0.1), (5, 0.5), (25, 0.5), (50, 1.0))
]
FASTTEXT_TRAIN = """
import json, sys, fasttext
fasttext.train_supervised(sys.argv[1], verbose=0, **json.loads(sys.argv[3])).save_model(sys.argv[2])
"""
FASTTEXT_TEST = """
import sys, fasttext
model = fasttext.load_model(sys.argv[1])
print(model.test(sys.argv[2], k=1)[1], model.test(sys.argv[2], k=5)[1])
"""
UNSPACED = re.compile("([\u0e00-\u0e7f\u1100-\u11ff\u3040-\u30ff\u3130-\u318f\u3400-\u9fff\uac00-\ud7af]+)")

Rows = list[tuple[list[str], str]]  # each document's labels and text


class Run(NamedTuple):
    """The wall and CPU time of a process, in seconds."""

    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} s of CPU)"


def timed(*command: Any, repeats: int = 1, line: bytes | None = None) -> Run:
    # An installed package has its bytecode, so a checkout is allowed to keep its own.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONWARNINGS": "ignore"}
    runs = []
    for _ in range(repeats):
        before, start = os.times(), time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, input=line, stdout=subprocess.DEVNULL, env=environment)
        wall, after = time.perf_counter() - start, os.times()
        runs.append((wall, sum(after[2:4]) - sum(before[2:4])))
    return Run(*map(statistics.median, zip(*runs, strict=True)))


def warm_time(*arguments: Any, repeats: int, line: bytes | None = None) -> Run:
    """Time one of our commands, after a first run that compiles whatever is not cached."""
    command = [sys.executable, "-m", "fastlogit", *arguments]
    timed(*command, line=line)
    return timed(*command, repeats=repeats, line=line)


def read(data: Path, name: str) -> tuple[Rows, Rows]:
    """Return the training rows, shuffled, and the test rows."""
    path = data / ("multilabel" if name in MULTI_LABEL else "text") / f"{name}.tsv.xz"
    with lzma.open(path, "rt", encoding="utf-8", newline="\n") as file:
        lines = [line.removesuffix("\n") for line in file][1:]
    if name in MULTI_LABEL:
        fields = [line.split("\t") for line in lines]
        train = [(labels.split(","), text) for labels, text, split in fields if split == "train"]
        test = [(labels.split(","), text) for labels, text, split in fields if split != "train"]
    else:
        rows = [([label], text) for label, _, text in (line.partition("\t") for line in lines)]
        if SINGLE_LABEL[name] is None:
            random.Random(0).shuffle(rows)
        cut = len(rows) - (SINGLE_LABEL[name] or len(rows) // 5)
        train, test = rows[:cut], rows[cut:]
    random.Random(0).shuffle(train)
    return train, test


def write(path: Path, rows: Rows, prepare: Any = str) -> Path:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for labels, text in rows:
            print(*(f"__label__{label}" for label in labels), prepare(text), file=file)
    return path


def for_fasttext(text: str) -> str:
    """Lower the case and set punctuation and symbols apart, which fastText leaves to its user. This is not timed."""
    return re.sub(r"([^\w\s])", r" \1 ", text.lower())


def reference_terms(text: str) -> list[str]:
    """Return runs of letters, marks and digits, each other symbol, and 1- and 2-grams of the unspaced scripts."""
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else f" {c} " for c in text.lower())
    terms = []
    for number, part in enumerate(UNSPACED.split(spaced)):
        terms += [*part, *map(str.__add__, part, part[1:])] if number % 2 else part.split()
    return terms


def precisions(model: Any, test: Rows) -> tuple[float, float]:
    """Return the precision at 1, which is the accuracy if each document has one label, and at 5."""
    ranked = model[-1].predict_top_k(model[:-1].transform([text for _, text in test]), 5)[0]
    hits = np.array([[label in labels for label in row] for row, (labels, _) in zip(ranked, test, strict=True)])
    return hits[:, 0].mean(), hits.mean()


def measure_ours(train: Path, test: Rows, options: list[str], repeats: int) -> Run:
    """Print the figures of the whole model and of the compressed one. Return the former's time."""
    runs, sizes, scores = [], [], []
    for extra in ([], ["--compress"]):
        path = train.with_name("model")
        runs.append(warm_time("train", train, "-o", path, *options, *extra, repeats=repeats))
        sizes.append(path.stat().st_size)
        scores.append(precisions(fastlogit.load(path), test))
        answer = warm_time("predict", path, "-", repeats=repeats, line=b"one short line\n")
        print(
            f"  {' '.join(['train', *options, *extra])}: {scores[-1][0]:.4f} at 1, {scores[-1][1]:.4f} at 5, "
            f"{sizes[-1] / 1e6:.2f} MB, {runs[-1]}; one line in {answer}"
        )
    print(f"    compression: {sizes[0] / sizes[1]:.1f}x smaller, {scores[1][0] - scores[0][0]:+.4f} at 1")
    return runs[0]


def measure_fasttext(python: str, folder: Path, train: Rows, test: Rows, prepare: Any) -> Run:
    """Print the figures of each setting. Return the time of the one that is best at 1."""
    files = write(folder / "peer.train", train, prepare), write(folder / "peer.test", test, prepare)
    results = []
    for settings in FASTTEXT_SETTINGS:
        options = json.dumps(settings | {"thread": os.cpu_count()})
        run = timed(python, "-c", FASTTEXT_TRAIN, files[0], folder / "peer", options)
        report = subprocess.run(
            [python, "-c", FASTTEXT_TEST, folder / "peer", files[1]], check=True, capture_output=True
        )
        at_1, at_5 = map(float, report.stdout.split())
        results.append((at_1, run))
        print(f"    {settings}: {at_1:.4f} at 1, {at_5:.4f} at 5, {run}")
    return max(results)[1]


def time_training(data: Path, name: str, folder: Path, repeats: int) -> None:
    """Print the time of `fastlogit train` at its defaults, and nothing else."""
    path = write(folder / "train", read(data, name)[0])
    print(f"{name}: {warm_time('train', path, '-o', folder / 'model', repeats=repeats)}", flush=True)


def measure(data: Path, name: str, folder: Path, fasttext: str | None, repeats: int) -> None:
    train, test = read(data, name)
    print(f"{name}: {len(train):,} documents to train on and {len(test):,} to test on")
    path = write(folder / "train", train)
    ours = measure_ours(path, test, [], repeats)
    if name in MULTI_LABEL:
        measure_ours(path, test, ["--multilabel"], repeats)
    else:
        vectorizer = TfidfVectorizer(analyzer=reference_terms, sublinear_tf=True)
        reference = make_pipeline(vectorizer, fastlogit.LogisticRegression(C=10))
        reference.fit([text for _, text in train], [labels[0] for labels, _ in train])
        print(f"  reference tokeniser: {precisions(reference, test)[0]:.4f} at 1")
    if fasttext:
        for title, prepare in (("the same file", str), ("prepared text", for_fasttext)):
            print(f"  fastText on {title}:")
            theirs = measure_fasttext(fasttext, folder, train, test, prepare)
            print(f"    its best takes {theirs.wall / ours.wall:.1f}x as long ({theirs.cpu / ours.cpu:.1f}x in CPU)")
