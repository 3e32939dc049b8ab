"""Time hashing, reading and the whole text job beside scikit-learn and fastText.

    python bench/text_jobs.py hash [FILE] [--analyzer char] [--ngrams 3]
    python bench/text_jobs.py read [FILE]
    python bench/text_jobs.py train [TRAIN TEST] [--ngrams 2] [--processes] [--fasttext PYTHON]
    python bench/text_jobs.py corpora FOLDER [NAME ...] [--fasttext PYTHON]
    python bench/text_jobs.py times FOLDER [NAME ...]

`corpora` measures the accuracy, size and time of the command line's defaults; text_corpora.py describes its folder.
`times` measures only the time of `fastlogit train` on the same corpora.
`read` takes a LIBSVM file; the others take fastText's format, with one label first on each line.
Without files, data is generated. Each peer runs once, and fastlogit three times, of which the median counts.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import text_corpora
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.feature_extraction import text as sklearn_text

import fastlogit
from fastlogit.cli import main as command_line
from fastlogit.io import read_fasttext, read_svmlight
from fastlogit.text import HashingVectorizer

# Source text, so that one definition runs both in this process and in a new one.
SKLEARN_JOB = """
import joblib
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

with open({train!r}, encoding="utf-8", newline="\\n") as file:
    labels, _, texts = zip(*(line.removeprefix("__label__").partition(" ") for line in file))
model = make_pipeline(TfidfVectorizer(ngram_range=(1, {ngrams})), LogisticRegression())
joblib.dump(model.fit(texts, labels), {model!r})
"""
FASTTEXT_JOB = """
import os, random, re, time, fasttext

def prepare(source, target):  # untimed: fastText leaves case, punctuation and shuffling to its user
    with open(source, encoding="utf-8", newline="\\n") as file, open(target, "w", encoding="utf-8") as out:
        lines = list(file)
        random.Random(0).shuffle(lines)
        for label, _, text in (line.partition(" ") for line in lines):
            print(label, *re.findall(r"\\w+", text.lower()), file=out)
    return target

train, test = prepare({train!r}, {model!r} + ".train"), prepare({test!r}, {model!r} + ".test")
for options in ({{}}, dict(lr=0.5, epoch=25)):
    start = time.perf_counter()
    model = fasttext.train_supervised(train, wordNgrams={ngrams}, thread=os.cpu_count(), verbose=0, **options)
    model.save_model({model!r})
    seconds = time.perf_counter() - start
    print(f"fastText {{options or 'defaults'}}: {{seconds:.2f}} s, accuracy {{model.test(test)[1]:.4f}}")
"""


def write_text(path: Path, n_documents: int, seed: int) -> str:
    """Write documents of Zipf-distributed words, in which each class favours some."""
    rng = np.random.default_rng(seed)
    with path.open("w") as file:
        for label in rng.integers(0, 5, n_documents):
            words = rng.zipf(1.2, rng.integers(20, 300)) % 50_000
            words[rng.random(len(words)) < 0.02] += 1000 * label
            print(f"__label__{label}", *(f"w{word:x}" for word in words.tolist()), file=file)
    return str(path)


def write_rows(path: Path, megabytes: int) -> str:
    X = sparse.random_array((4000, 10**5), density=1e-3, format="csr", rng=0)
    dump_svmlight_file(X, np.arange(4000) % 2, str(path), zero_based=False)
    path.write_bytes(path.read_bytes() * (megabytes * 10**6 // path.stat().st_size + 1))
    return str(path)


def race(ours: Callable[[], Any], theirs: Callable[[], Any]) -> tuple[Any, Any]:
    times, results = [], {}
    for job in (ours, ours, ours, theirs):
        results[job] = None
        start = time.perf_counter()
        results[job] = job()
        times.append(time.perf_counter() - start)
    peer, median = times.pop(), statistics.median(times)
    runs = ", ".join(f"{seconds:.2f}" for seconds in times)
    print(f"fastlogit {median:.2f} s ({runs}), scikit-learn {peer:.2f} s: {peer / median:.1f}x")
    return results[ours], results[theirs]


def equal(A: Any, B: Any) -> bool:
    return all(np.array_equal(getattr(A, name), getattr(B, name)) for name in ("shape", "indptr", "indices", "data"))


def hash_job(arguments: argparse.Namespace, folder: Path) -> None:
    texts = read_fasttext(arguments.files[0] if arguments.files else write_text(folder / "text", 20_000, 0))[0]
    options = {"analyzer": arguments.analyzer, "ngram_range": (1, arguments.ngrams or 2)}
    ours, theirs = HashingVectorizer(**options), sklearn_text.HashingVectorizer(**options)
    ours.transform(texts[:10])
    print("equal:", equal(*race(lambda: ours.transform(texts), lambda: theirs.transform(texts))))


def read_job(arguments: argparse.Namespace, folder: Path) -> None:
    path = arguments.files[0] if arguments.files else write_rows(folder / "rows", 300)
    fastlogit.io._warmup()
    ours, theirs = race(lambda: read_svmlight(path), lambda: load_svmlight_file(path))
    print("equal:", equal(ours[0], theirs[0]) and np.array_equal(ours[1], theirs[1]))


def train_job(arguments: argparse.Namespace, folder: Path) -> None:
    train, test = arguments.files or (
        write_text(folder / "train", 20_000, 0),
        write_text(folder / "test", 5000, 1),
    )
    settings = {"train": train, "test": test, "model": str(folder / "peer"), "ngrams": arguments.ngrams or 1}
    command = ["train", train, "-o", str(folder / "model"), "--ngrams", str(settings["ngrams"])]
    peer = SKLEARN_JOB.format(**settings)
    assert command_line(command) == 0  # compiles, or loads from the cache
    if arguments.processes:
        race(
            lambda: subprocess.run([sys.executable, "-m", "fastlogit", *command], check=True),
            lambda: subprocess.run([sys.executable, "-c", peer], check=True),
        )
    else:
        race(lambda: command_line(command), lambda: exec(peer, {}))
    texts, y, _ = read_fasttext(test)
    ours, theirs = fastlogit.load(folder / "model"), joblib.load(folder / "peer")
    print(
        f"accuracy: fastlogit {ours.score(texts, y):.4f}, scikit-learn {theirs.score(texts, y):.4f}",
        flush=True,
    )
    if arguments.fasttext:
        subprocess.run([arguments.fasttext, "-c", FASTTEXT_JOB.format(**settings)], check=True)


def corpora_job(arguments: argparse.Namespace, folder: Path) -> None:
    if not arguments.files:
        sys.exit(f"{arguments.job} needs the folder of the data")
    data, *names = arguments.files
    for name in names or [*text_corpora.SINGLE_LABEL, *text_corpora.MULTI_LABEL]:
        if arguments.job == "times":
            text_corpora.time_training(Path(data), name, folder, arguments.repeats)
        else:
            text_corpora.measure(Path(data), name, folder, arguments.fasttext, arguments.repeats)


def main() -> None:
    jobs = {"hash": hash_job, "read": read_job, "train": train_job, "corpora": corpora_job, "times": corpora_job}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--analyzer", default="word", choices=["word", "char", "char_wb"])
    parser.add_argument("--ngrams", type=int, help="default: 2 for hash, 1 for train")
    parser.add_argument("--processes", action="store_true", help="time new processes, with their imports")
    parser.add_argument("--fasttext", metavar="PYTHON", help="an interpreter that has the fasttext package")
    parser.add_argument("--repeats", type=int, default=3, help="fastlogit's timed runs on each corpus (default: 3)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs[arguments.job](arguments, Path(folder))


if __name__ == "__main__":
    main()
