"""Many fits on one matrix, and many matrices that are tiny."""

import tracemalloc
from functools import partial

import numpy as np

from fastlogit import LogisticRegression, LogisticRegressionCV, OneVsRestLogisticRegression, logistic_path

from . import problems

GRIDS = {
    "dense": partial(problems.table, 20_000, 50),
    "wide": partial(problems.table, 100, 7000),
    "softmax": partial(problems.table, 2000, 60, 10),
    "sparse": partial(problems.text, 5000, 2**15, length=30),
}


class Search:
    params, param_names, timeout = list(GRIDS), ["problem"], 300

    def setup(self, name):
        self.X, self.y = GRIDS[name]()
        self.Cs = logistic_path(self.X, self.y, alphas=100, eps=0.05).Cs
        LogisticRegressionCV(Cs=4, l1_ratios=[0, 1], cv=2).fit(self.X[:2000], self.y[:2000])

    def time_cross_validation(self, name):
        LogisticRegressionCV().fit(self.X, self.y)

    def time_l1_path(self, name):
        logistic_path(self.X, self.y, Cs=self.Cs)

    def time_l1_search(self, name):
        LogisticRegressionCV(Cs=self.Cs, l1_ratios=[1]).fit(self.X, self.y)


class Labels:
    params, param_names, timeout = ["sparse", "dense"], ["layout"], 300

    def setup(self, layout):
        self.X = (problems.text(10_000, 2**15, length=30) if layout == "sparse" else problems.embeddings(10_000, 384))[
            0
        ]
        self.Y = problems.tags(self.X, 200)
        self.model = OneVsRestLogisticRegression(C=10).fit(self.X, self.Y)
        self.model.predict_top_k(self.X, 5)

    def time_fit(self, layout):
        self.model.fit(self.X, self.Y)

    def time_predict_top_k(self, layout):
        self.model.predict_top_k(self.X, 5)

    def track_peak_memory_with_threshold(self, layout):
        tracemalloc.start()
        OneVsRestLogisticRegression(C=10, sparse_threshold=0.5).fit(self.X, self.Y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    track_peak_memory_with_threshold.unit = "bytes"


class HalfPrecision:
    def setup(self):
        X, self.y = problems.embeddings(20_000, 768)
        self.X = X.astype(np.float16)
        self.time_fit()

    def time_fit(self):
        LogisticRegression().fit(self.X, self.y)


class Bootstrap:
    def setup(self):
        self.X, self.y = problems.table(200, 8, strength=1.0)
        self.draws = np.random.default_rng(0).integers(200, size=(1000, 200))
        LogisticRegression(C=np.inf).fit(self.X, self.y)

    def time_unpenalised_fits(self):
        for rows in self.draws:
            LogisticRegression(C=np.inf).fit(self.X[rows], self.y[rows])
