"""Stochastic descent: whole fits and streams."""

import numpy as np
from scipy import sparse

import fastlogit


def _data(kind, n_rows, n_classes):
    rng = np.random.default_rng(0)
    if kind == "dense":
        X = rng.standard_normal((n_rows, 100))
    else:
        width = 2**24 if kind == "hashed" else 2**17
        words = np.exp(rng.uniform(0, np.log(1e5), 80 * n_rows)).astype(np.int64) * 2654435761 % width
        indptr = np.arange(0, len(words) + 1, 80, dtype=np.int32)
        X = sparse.csr_array((np.full(len(words), 0.1), words.astype(np.int32), indptr), (n_rows, width))
    scores = X @ rng.standard_normal((X.shape[1], n_classes - 1), np.float32)
    scores = np.column_stack([np.zeros(n_rows), 2 * scores / scores.std()])
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def _model(**options):
    if not hasattr(fastlogit, "SGDLogisticRegression"):
        raise NotImplementedError
    return fastlogit.SGDLogisticRegression(**options)


class FiveEpochs:
    params = (["dense", "sparse"], [2, 10], ["auto", "constant"])
    param_names = ("layout", "classes", "rate")
    timeout = 240

    def setup(self, kind, n_classes, rate):
        self.model = _model(max_iter=5, tol=None, learning_rate=rate)
        self.X, self.y = _data(kind, 50_000, n_classes)
        self.model.fit(self.X, self.y)

    def time_fit(self, *_):
        self.model.fit(self.X, self.y)


class Stream:
    params = (["dense", "sparse", "hashed"], [1, 500])
    param_names = ("layout", "rows")
    timeout = 240

    def setup(self, kind, n_rows):
        self.model = _model()
        X, y = _data(kind, 20 * n_rows, 2)
        self.pieces = [(X[at : at + n_rows], y[at : at + n_rows]) for at in range(0, len(y), n_rows)]
        self.time_partial_fit()

    def time_partial_fit(self, *_):
        for X, y in self.pieces:
            self.model.partial_fit(X, y, classes=[0, 1])
