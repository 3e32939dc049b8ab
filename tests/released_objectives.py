"""The `Objective`s that earlier releases pickled in fixtures/objectives, and the script that pickled them.

Run this file with such a release on the path, and its commit as the argument.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
from scipy import sparse, stats

from fastlogit import Objective

FOLDER = Path(__file__).parent / "fixtures" / "objectives"


def objectives():
    X = np.sin(np.arange(24.0) ** 2).reshape(12, 2)
    rows = np.arange(12)
    two = np.array(["no", "yes"])[rows % 2]
    weight = rows % 5 / 2
    by_column = np.asfortranarray(X, np.float32)
    return {
        "dense": Objective(X, two, C=3.0),
        "sparse": Objective(sparse.csr_array(X * (X > 0)), rows % 3, C=np.inf, sample_weight=weight),
        "softmax": Objective(X, rows % 3, fit_intercept=False, offset=np.cos(np.arange(36.0)).reshape(12, 3)),
        "probit": Objective(by_column, two, link="probit", class_weight={"no": 4, "yes": 1}, offset=weight, n_jobs=1),
        "scipy-link": Objective(X, two, link=stats.t(4), sample_weight=weight),
    }


def numbers(objective):
    """Return everything that an objective computes at one point, in one vector."""
    x = np.linspace(-0.5, 0.7, objective.size)
    results = [*objective(x), objective.hessp(x, x), objective.hessian(x), *objective.unpack(x)]
    return np.concatenate([np.ravel(result) for result in results])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    # `numbers` runs first, so that each objective holds whatever use leaves in it.
    stored = {name: (numbers(objective).tolist(), objective) for name, objective in objectives().items()}
    (FOLDER / f"{sys.argv[1]}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(stored)))
