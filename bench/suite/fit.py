"""Fits, predictions and start-up."""

import tempfile
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from fastlogit import LogisticRegression

from . import problems

# One problem for each route that solver="auto" can take, so that each route has a benchmark to justify it.
PROBLEMS = {
    "tiny": (partial(problems.table, 150, 4, 3), {}),
    "tall": (partial(problems.table, 300_000, 60), {}),
    "wide": (partial(problems.table, 100, 10_000), {}),
    "square": (partial(problems.table, 3000, 1500), {}),
    "mixed-units": (problems.mixed_units, {}),
    "l1-tall": (partial(problems.table, 200_000, 60), {"C": 0.01, "l1_ratio": 1}),
    "many-classes": (partial(problems.table, 30_000, 300, 12), {}),
    "embeddings": (partial(problems.embeddings, 10_000, 768), {"C": 0.1}),
    "embeddings-softmax": (partial(problems.embeddings, 10_000, 384, 60), {"C": 10}),
    "embeddings-weak": (partial(problems.embeddings, 20_000, 256, 30), {"C": 1000}),
    "weak-softmax": (partial(problems.pictures, 3000, 20, 10), {"C": 1000}),
    "l1-softmax": (partial(problems.pictures, 2000, 20, 10), {"C": 5, "l1_ratio": 1}),
    "tiny-sparse": (partial(problems.text, 300, 1500, length=12), {"C": 10}),
    "tfidf": (partial(problems.text, 100_000, 2**18), {"C": 10}),
    "tfidf-softmax": (partial(problems.text, 20_000, 2**16, 20), {"C": 10}),
    "tfidf-weak": (partial(problems.repeated_text, 20_000, 2**16, 20), {"C": 1e6}),
    "counts": (partial(problems.text, 30_000, 2**16, unit=False), {"C": 0.1}),
    "hashed": (partial(problems.text, 20_000, 2**24), {"C": 10}),
    "l1-sparse": (partial(problems.text, 50_000, 2**18), {"C": 2, "l1_ratio": 1}),
    "net-sparse": (partial(problems.text, 20_000, 2**16, 10), {"C": 4, "l1_ratio": 0.5}),
    "frame": (partial(problems.frame, 300_000, (3, 20, 400, 5000, 30_000), n_numeric=2), {}),
    "frame-strong": (partial(problems.frame, 50_000, (3, 20, 400, 5000, 30_000)), {"C": 0.1}),
    "l1-wide": (partial(problems.table, 200, 10_000), {"C": 0.2, "l1_ratio": 1}),
}


class Fit:
    params, param_names, timeout = list(PROBLEMS), ["problem"], 300

    def setup(self, name):
        build, options = PROBLEMS[name]
        self.X, self.y = build()
        self.model = LogisticRegression(**options).fit(self.X, self.y)
        self.model.predict_proba(self.X)

    def time_fit(self, name):
        self.model.fit(self.X, self.y)

    def time_predict_proba(self, name):
        self.model.predict_proba(self.X)

    def track_passes(self, name):
        return self.model.n_passes_

    def track_peak_memory(self, name):
        """Beyond X. asv's own peakmem would count the set-up."""
        tracemalloc.start()
        self.model.fit(self.X, self.y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def track_share_of_memory_bound(self, name):
        """Of the bound in docs/deployment.md. It must stay under 1, unless the fast methods stall."""
        X = self.X
        if isinstance(X, pd.DataFrame):  # its columns are copied
            n_bytes = 3 * X.memory_usage().sum()
        else:
            n_bytes = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
        n_arrays = 32 if self.model.l1_ratio else 16
        n_numbers = n_arrays * self.model.coef_.size + 3 * len(self.y) * len(self.model.classes_)
        return self.track_peak_memory(name) / (0.75 * n_bytes + 4 * 2**20 + 8 * n_numbers)

    track_passes.unit = "passes"
    track_peak_memory.unit = "bytes"
    track_share_of_memory_bound.unit = "share"


class Start:
    timeout, repeat, number = 300, 3, 1
    JOB = "import fastlogit, numpy; fastlogit.LogisticRegression().fit(numpy.eye(4), [0, 1, 0, 1])"

    def setup(self):
        LogisticRegression().fit(np.eye(4), [0, 1, 0, 1])
        self.folder = tempfile.TemporaryDirectory()

    def teardown(self):
        self.folder.cleanup()

    def timeraw_warm_cache(self):
        return self.JOB

    def timeraw_empty_cache(self):
        return (
            self.JOB,
            f"import os, tempfile; os.environ['NUMBA_CACHE_DIR'] = tempfile.mkdtemp(dir={self.folder.name!r})",
        )
