"""Hashing, reading, model files and the command line."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline

import fastlogit
from fastlogit.cli import main
from fastlogit.io import read_fasttext, read_svmlight
from fastlogit.text import HashedTfidf, HashingVectorizer

ALPHABETS = {"latin": list("abcdefghijklmnopQ"), "hangul": [chr(0xAC00 + 28 * i) for i in range(300)]}


def documents(n_documents, script="latin"):
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(ALPHABETS[script], n)) for n in rng.integers(1, 9, 10_000)])
    return [" ".join(row) for row in words[rng.zipf(1.2, (n_documents, 100)) % len(words)].tolist()]


class Hashing:
    params = (["word", "char", "char_wb"], list(ALPHABETS))
    param_names = ("analyzer", "script")
    timeout = 300

    def setup(self, analyzer, script):
        self.texts = documents(5000, script)
        self.vectorizer = HashingVectorizer(analyzer=analyzer, ngram_range=(1, 2))
        self.vectorizer.transform(self.texts[:2])

    def time_transform(self, analyzer, script):
        self.vectorizer.transform(self.texts)

    def peakmem_transform(self, analyzer, script):
        self.vectorizer.transform(self.texts)


class Terms:
    params = (list(ALPHABETS), [None, (3, 5)])
    param_names = ("script", "char_ngrams")
    timeout = 300

    def setup(self, script, char_ngrams):
        self.texts = documents(5000, script)
        self.features = HashedTfidf(char_ngrams=char_ngrams).fit(self.texts)

    def time_fit_transform(self, script, char_ngrams):
        self.features.fit_transform(self.texts)

    def time_transform(self, script, char_ngrams):
        self.features.transform(self.texts)


class Compression:
    timeout = 300

    def setup(self):
        self.texts = documents(3000)
        pipeline = make_pipeline(HashedTfidf(), fastlogit.LogisticRegression())
        self.model = pipeline.fit(self.texts, np.arange(len(self.texts)) % 300)
        self.small = fastlogit.compress(self.model)
        self.time_predict()

    def time_compress(self):
        fastlogit.compress(self.model)

    def time_predict(self):
        self.small.predict(self.texts)

    def time_predict_one(self):
        self.small.predict(self.texts[:1])


class Svmlight:
    params = ([0, 6, 17],)
    param_names = ("digits",)
    timeout = 300

    def setup(self, digits):
        rng = np.random.default_rng(0)
        rows = (zip(rng.integers(1, 999, 50).cumsum(), rng.random(50), strict=True) for _ in range(1000))
        lines = ("1 " + " ".join(f"{j}:{value:.{digits}f}" for j, value in row) + "\n" for row in rows)
        self.content = "".join(lines).encode() * 30
        read_svmlight(io.BytesIO(b"1 1:1\n"))

    def time_read(self, digits):
        read_svmlight(io.BytesIO(self.content))


class TextJob:
    timeout = 300

    def setup(self):
        self.folder = tempfile.TemporaryDirectory()
        self.data, self.path = f"{self.folder.name}/data", f"{self.folder.name}/model"
        lines = (f"__label__{i % 4} topic{i % 6} {text}\n" for i, text in enumerate(documents(10_000)))
        Path(self.data).write_text("".join(lines))
        self.time_train()
        self.time_predict()
        self.model = fastlogit.load(self.path)

    def teardown(self):
        self.folder.cleanup()

    def time_read(self):
        read_fasttext(self.data)

    def time_train(self):
        assert main(["train", self.data, "-o", self.path]) == 0

    def time_predict(self):
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["predict", self.path, self.data]) == 0

    def time_predict_one(self):
        self.model.predict(["one short document"])

    def time_save(self):
        fastlogit.save(self.model, self.path)

    def time_load(self):
        fastlogit.load(self.path)
