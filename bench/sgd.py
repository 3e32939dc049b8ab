"""Time SGDLogisticRegression beside scikit-learn's SGDClassifier.

    python bench/sgd.py                      # every generated case
    python bench/sgd.py tiny stream-hashed   # some of them
    python bench/sgd.py data.pickle          # five epochs on a pickled (X, y)
    python bench/sgd.py --threads tall text  # the relative gap after five epochs, by n_jobs

Quality is the objective for two classes. For more, the peer fits one-vs-rest, so it is held-out log-loss.
"""

import argparse
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measures import best_time, objective
from scipy import sparse
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize

from fastlogit import LogisticRegression, SGDLogisticRegression

Data = tuple[Any, np.ndarray]
THREAD_COUNTS = (1, 2, 4, 16, 64)


def labelled(X: Any, n_classes: int, rng: np.random.Generator) -> Data:
    scores = X @ rng.standard_normal((X.shape[1], n_classes), np.float32)
    return X, (2 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def table(n_rows: int, n_features: int, n_classes: int = 2, order: Any = "C") -> Data:
    rng = np.random.default_rng(0)
    return labelled(np.asarray(rng.standard_normal((n_rows, n_features)), order=order), n_classes, rng)


def text(n_rows: int, n_features: int, n_classes: int = 2) -> Data:
    """Return unit-length rows of about 80 hashed words with Zipf's frequencies."""
    rng = np.random.default_rng(0)
    words = np.exp(rng.uniform(0, np.log(1e6), 100 * n_rows)).astype(np.int64)
    where = (np.arange(len(words), dtype=np.int32) // 100, (words * 2654435761 % n_features).astype(np.int32))
    X = sparse.csr_matrix((np.log(words + 1.0), where), (n_rows, n_features))
    return labelled(normalize(X), n_classes, rng)


def five_epochs(model: Any, X: Any, y: np.ndarray) -> Any:
    return model.fit(X, y)


def stream(model: Any, pieces: list[Data], classes: np.ndarray, predicts: bool) -> Any:
    model.partial_fit(*pieces[0], classes=classes)
    for X, y in pieces[1:]:
        if predicts:
            model.predict_proba(X)
        model.partial_fit(X, y)
    model.coef_  # noqa: B018  (ours is worked out on first use, and that must be timed)
    return model


# name: (data, parameters, rows per partial_fit call or None for fit)
CASES: dict[str, tuple[Callable[[], Data], dict[str, Any], int | None]] = {
    "tiny": (partial(table, 150, 4, 3), {}, None),
    "tiny-binary": (partial(table, 150, 4), {}, None),
    "small": (partial(table, 5000, 50), {}, None),
    "narrow": (partial(table, 500_000, 4), {}, None),
    "tall": (partial(table, 200_000, 100), {}, None),
    "fortran": (partial(table, 200_000, 100, order="F"), {}, None),
    "softmax": (partial(table, 20_000, 200, 10), {}, None),
    "text": (partial(text, 100_000, 2**18), {}, None),
    "text-l1": (partial(text, 100_000, 2**18), {"penalty": "l1", "alpha": 1e-5}, None),
    "text-softmax": (partial(text, 20_000, 2**16, 20), {}, None),
    "hashed": (partial(text, 50_000, 2**24), {}, None),
    "constant": (partial(table, 200_000, 100), {"learning_rate": "constant", "eta0": 1e-3}, None),
    "constant-text": (partial(text, 100_000, 2**18), {"learning_rate": "constant", "eta0": 0.1}, None),
    "stream-rows": (partial(table, 500, 20), {}, 1),
    "stream-table": (partial(table, 50_000, 100), {}, 250),
    "stream-text": (partial(text, 100_000, 2**18), {}, 1000),
    "stream-hashed": (partial(text, 5000, 2**24), {}, 100),
    "stream-predict": (partial(text, 5000, 2**24), {}, 100),
}


def mean_objective(model: Any, data: Data, alpha: float) -> float:
    X, y = data
    return objective(
        X, y, None, 1 / (alpha * len(y)), float(model.penalty == "l1"), model.coef_, model.intercept_
    ) / len(y)


def quality(model: Any, train: Data, test: Data) -> float:
    if len(model.classes_) > 2:
        return log_loss(test[1], model.predict_proba(test[0]), labels=model.classes_)
    return mean_objective(model, train, model.alpha)


def compare(name: str, data: Data, parameters: dict[str, Any], rows: int | None, seed: int) -> None:
    (X, y), test, classes = data, data, np.unique(data[1])
    if len(classes) > 2:
        held = np.arange(len(y)) % 5 == 4
        X, y, test = X[~held], y[~held], (X[held], y[held])
    run = partial(five_epochs, X=X, y=y)
    if rows:
        pieces = [(X[at : at + rows], y[at : at + rows]) for at in range(0, len(y), rows)]
        run = partial(stream, pieces=pieces, classes=classes, predicts=name == "stream-predict")
    options = {"loss": "log_loss", "max_iter": 5, "tol": None, "random_state": seed} | parameters
    run(SGDLogisticRegression(**options))  # compiles
    ours, model = best_time(lambda: run(SGDLogisticRegression(**options)), 0.8)
    theirs, peer = best_time(lambda: run(SGDClassifier(**options)), 0.8)
    scores = [quality(fitted, (X, y), test) for fitted in (model, peer)]
    times = f"{1e3 * ours:9.2f} {1e3 * theirs:9.2f} {theirs / ours:6.1f}x"
    print(f"{name:16} {times} {scores[0]:10.6f} {scores[1]:10.6f}", flush=True)


def print_gaps(name: str, data: Data, seed: int) -> None:
    """Print how far five epochs at the default parameters end from the optimum. It does not depend on the machine."""
    model = SGDLogisticRegression(max_iter=5, tol=None, random_state=seed)
    exact = LogisticRegression(C=1 / (model.alpha * len(data[1])), tol=1e-5).fit(*data)
    optimum = mean_objective(exact, data, model.alpha)
    values = (mean_objective(model.set_params(n_jobs=n_jobs).fit(*data), data, model.alpha) for n_jobs in THREAD_COUNTS)
    print(f"{name:16}", *(f"{value / optimum - 1:9.1e}" for value in values), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"files of your own, or any of: {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", action="store_true", help="print gaps by n_jobs, in place of times")
    args = parser.parse_args()
    if args.threads:
        print(f"{'n_jobs':16}", *(f"{n_jobs:9}" for n_jobs in THREAD_COUNTS))
    else:
        print(f"{'case':16} {'ours, ms':>9} {'peer, ms':>9} {'ratio':>7} {'our loss':>10} {'peer loss':>10}")
    for name in args.cases or CASES:
        make, parameters, rows = CASES.get(name, (None, {}, None))
        data = make() if make else pickle.loads(Path(name).read_bytes())
        if args.threads:
            print_gaps(Path(name).stem, data, args.seed)
        else:
            compare(Path(name).stem, data, parameters, rows, args.seed)


if __name__ == "__main__":
    main()
