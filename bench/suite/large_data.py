"""Exact fits from blocks and on a Dask cluster."""

import numpy as np
from scipy import sparse
from sklearn import config_context

from fastlogit import LogisticRegression

N_BLOCKS = 8


def make_blocks(layout, n_classes):
    random = np.random.default_rng(0)
    n_rows, width = (40_000, 50) if layout == "dense" else (10_000, 2**16)
    coef, blocks = random.normal(size=(width, n_classes)), []
    for _ in range(N_BLOCKS):
        if layout == "dense":
            X = random.normal(size=(n_rows, width)) / 4
        else:
            words = (random.zipf(1.2, 30 * n_rows) % 20_000 * 3).astype(np.int32)
            indptr = 30 * np.arange(n_rows + 1, dtype=np.int32)
            X = sparse.csr_array((random.random(len(words)) / 3, words, indptr), shape=(n_rows, width))
        scores = X @ coef
        blocks.append((X, (scores - scores.mean(axis=0) + random.gumbel(size=scores.shape)).argmax(axis=1)))
    return blocks


class FitBlocks:
    params = (("dense", "hashed"), (2, 5))
    param_names = ("layout", "n_classes")
    timeout = 300

    def setup(self, layout, n_classes):
        try:
            import fastlogit.backends.blocks  # noqa: F401
        except ImportError:
            raise NotImplementedError from None
        self.blocks = make_blocks(layout, n_classes)
        self.fit()

    def fit(self):
        with config_context(working_memory=128):  # so that the blocks are streamed, not gathered
            return LogisticRegression().fit_blocks(self.blocks)

    def time_fit_blocks(self, layout, n_classes):
        self.fit()

    def track_passes(self, layout, n_classes):
        return self.fit().n_passes_

    track_passes.unit = "passes"


class FitOnDask:
    params = ("dense", "hashed")
    param_names = ("layout",)
    timeout = 300

    def setup(self, layout):
        try:
            import dask.array as da
            from distributed import Client

            import fastlogit.backends.dask  # noqa: F401
        except ImportError:
            raise NotImplementedError from None
        # Workers in this process start at once, and asv repeats setup for every sample.
        self.client = Client(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
        )
        self.X, self.y = (
            da.concatenate([da.from_array(part, chunks=-1, asarray=False) for part in parts]).persist()
            for parts in zip(*make_blocks(layout, 2), strict=True)
        )
        self.time_fit(layout)

    def teardown(self, layout):
        if hasattr(self, "client"):
            self.client.close()

    def time_fit(self, layout):
        LogisticRegression().fit(self.X, self.y)

    def track_rounds(self, layout):
        return LogisticRegression().fit(self.X, self.y).n_passes_

    track_rounds.unit = "rounds"
