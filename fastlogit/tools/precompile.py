"""Filling the cache of compiled kernels ahead of time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from .. import io, text
from ..core import threads
from ..estimators.logistic import LogisticRegression


def warmup(dtypes: Iterable[Any] = ("float64", "float32")) -> None:
    """Compile and cache the kernels of `LogisticRegression`, the text tools and the readers.

    Run it when building an image, on the kind of processor that will use it. It covers dense arrays in both orders
    and CSR with 32-bit indices, for two classes and many, with and without L1. Anything else compiles on first use.
    """
    rng = np.random.default_rng(0)
    tall, wide = rng.standard_normal((24_000, 12)), rng.standard_normal((30, 150))
    words = sparse.random_array((600, 4000), density=0.002, format="csr", rng=rng)
    with threads.split_everything():
        for dtype in dtypes:
            for X in (
                tall,
                np.asfortranarray(tall),
                sparse.csr_array(tall),
                wide,
                np.asfortranarray(wide),
                words,
            ):
                X = X.astype(dtype)
                for n_classes in (2, 3):
                    y = np.arange(X.shape[0]) % n_classes
                    for solver in ("auto", "newton-cg", "newton-cholesky")[: 2 if X.shape[1] > 12 else 3]:
                        for l1_ratio in (0.0, 0.5):
                            for tol in (1e-4, 1e-7):  # float32 and float64 products
                                model = LogisticRegression(C=3, l1_ratio=l1_ratio, solver=solver, tol=tol).fit(X, y)
                    model.predict_proba(X)
        text._warmup()
        io._warmup()
