"""Time each feature through each way of calling it, beside the best peer, on generated data.

    python bench/table.py [PATTERN]      # the rows that match a regular expression; prints Markdown

Fits are timed as in peers.py. A ratio written ">N" means that no peer finished within N times our time.
The command line, SGD's quality, inference and large data have their own scripts in this folder.
"""

import contextlib
import copy
import io
import re
import sys
import tempfile
import warnings
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from peers import best_time, in_child, race
from scipy import sparse, special
from sklearn import datasets, linear_model
from sklearn.feature_extraction.text import HashingVectorizer
from suite import problems
from threadpoolctl import threadpool_limits

import fastlogit

LIMIT = 5.0
SIZES = {"tiny": 200, "usual": 30_000, "10x": 300_000}
FOLDER = tempfile.TemporaryDirectory()


def int64_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMS = {
    "dense": {
        "C": np.asarray,
        "F": np.asfortranarray,
        "float32": lambda X: X.astype(np.float32),
        "int64": lambda X: (4 * X).astype(np.int64),
        "bool": lambda X: X > 0.5,
        "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
        "Polars": pl.DataFrame,
    },
    "sparse": {
        "CSR": lambda X: X,
        "CSC": sparse.csc_matrix,
        "COO": sparse.coo_matrix,
        "float32": lambda X: X.astype(np.float32),
        "int64 indices": int64_indices,
    },
}


@cache
def data(kind, size, n_classes=2):
    n_rows = SIZES[size]
    if kind == "dense":
        return problems.table(n_rows, 8 if size == "tiny" else 50, n_classes)
    return problems.text(n_rows, 2**10 if size == "tiny" else 2**16, n_classes, length=20 if size == "tiny" else 60)


def versus(ours, peers, X=None):
    """Time `ours` and the fastest of `peers`, a dict of functions."""
    ours()
    seconds = best_time(ours)[0]
    leader, least = None, LIMIT * seconds
    for name, peer in peers.items():
        for theirs in in_child([lambda peer=peer: best_time(peer)[0]], 1.2 * least + 1.5, X):
            leader, least = (name, theirs) if theirs < least else (leader, least)
    return seconds, leader, least


def fit(build, form=None, weighted=False, named=False, threads=None, **options):
    X, y = build()
    weight = np.random.default_rng(0).lognormal(size=len(y)) if weighted else None
    with threadpool_limits(threads):
        y = np.array([f"class {k}" for k in range(y.max() + 1)], object)[y] if named else y
        seconds, gap, leader, least = race(form(X) if form else X, y, weight, limit=LIMIT, **options)
    assert gap <= 1e-6, gap
    return seconds, leader, least


def predict(build, method, form=None, rows=None):
    X, y = build()
    X = form(X) if form else X
    model = fastlogit.LogisticRegression().fit(X, y)
    X = X if rows is None else X[:rows]
    return versus(
        partial(getattr(model, method), X), {"scikit-learn": partial(getattr(model.to_sklearn(), method), X)}, X
    )


def search(build):
    """Peers get a tolerance at which their fits are about 1e-6 from the optimum; search.py checks that."""
    X, y = build()
    solvers = {"lbfgs": 1e-8, "newton-cg": 1e-8} | ({} if sparse.issparse(X) else {"newton-cholesky": 1e-6})
    make = partial(linear_model.LogisticRegressionCV, scoring="neg_log_loss", max_iter=10**4, n_jobs=2)
    peers = {f"scikit-learn {s}": partial(make(solver=s, tol=tol).fit, X, y) for s, tol in reversed(solvers.items())}
    with joblib.parallel_config("threading"):
        return versus(partial(fastlogit.LogisticRegressionCV().fit, X, y), peers)


def path(build):
    X, y = build()
    alphas = fastlogit.logistic_path(X, y).alphas
    X_peer = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)
    from skglm import SparseLogisticRegression

    def theirs(n_fits=None):
        model = SparseLogisticRegression(tol=1e-6, warm_start=True)
        for alpha in alphas[:n_fits] / len(y):
            model.set_params(alpha=alpha).fit(X_peer, y)

    theirs(3)  # compile outside the clock
    return versus(partial(fastlogit.logistic_path, X, y), {"skglm": theirs})


def sgd(build, method):
    X, y = build()
    options = {"max_iter": 5, "tol": None, "random_state": 0}
    extra = {"classes": np.unique(y)} if method == "partial_fit" else {}
    models = (
        fastlogit.SGDLogisticRegression(**options),
        linear_model.SGDClassifier("log_loss", n_jobs=-1, **options),
    )
    ours, theirs = (partial(getattr(model, method), X, y, **extra) for model in models)
    return versus(ours, {"scikit-learn": theirs})


def blocks(build):
    X, y = build()
    pieces = [(X[rows], y[rows]) for rows in np.array_split(np.arange(len(y)), 1 + len(y) // 20_000)]
    return versus(partial(fastlogit.LogisticRegression().fit_blocks, pieces), {})[0], None, None


def likelihood(build, link, summary):
    X, y = build()
    design = sm.add_constant(X)
    family = {
        "probit": sm.families.links.Probit,
        "cloglog": sm.families.links.CLogLog,
        "cauchit": sm.families.links.Cauchy,
    }
    peers = {
        "statsmodels GLM": lambda: (
            sm.GLM(y, design, sm.families.Binomial(family.get(link, sm.families.links.Logit)())).fit().bse
        )
    }
    if link in ("logit", "probit"):
        peers["statsmodels"] = lambda: getattr(sm, link.title())(y, design).fit(disp=0).bse
    model = fastlogit.LogisticRegression(C=np.inf, link=link)
    return versus(lambda: model.fit(X, y).summary(X, y) if summary else model.fit(X, y), peers)


def objective(build):
    X, y = build()
    f = fastlogit.Objective(X, y)
    x = np.full(f.size, 0.01)

    def plain():
        scores = X @ x[:-1] + x[-1]
        slopes = special.expit(scores) - y
        return (
            np.logaddexp(0, scores).sum() - scores @ y + x[:-1] @ x[:-1] / 2,
            slopes @ X + x[:-1],
            slopes.sum(),
        )

    return versus(partial(f, x), {"NumPy": plain})


def hashing(size, **options):
    texts = problems.documents(SIZES[size] // 10)[0]
    ours, theirs = fastlogit.text.HashingVectorizer(**options), HashingVectorizer(**options)
    return versus(partial(ours.transform, texts), {"scikit-learn": partial(theirs.transform, texts)})


def reading(size):
    file, (X, y) = str(Path(FOLDER.name) / "data.svm"), data("sparse", size)
    datasets.dump_svmlight_file(X[: len(y) // 5], y[: len(y) // 5], file)
    return versus(
        partial(fastlogit.io.read_svmlight, file),
        {"scikit-learn": partial(datasets.load_svmlight_file, file)},
    )


def saving(build):
    model, file = fastlogit.LogisticRegression().fit(*build()), Path(FOLDER.name) / "model"
    theirs = copy.deepcopy(model.to_sklearn())
    return versus(
        lambda: (fastlogit.save(model, file), fastlogit.load(file)),
        {"joblib": lambda: (joblib.dump(theirs, file), joblib.load(file))},
    )


def rows():
    """Yield each row's feature, its input, and the function that times it."""
    for kind, forms in FORMS.items():
        for size in SIZES:
            two, five, label = partial(data, kind, size), partial(data, kind, size, 5), f"{kind}, {size}"
            for name, form in forms.items():
                yield "fit L2", f"{label}, {name}", partial(fit, two, form)
            yield "fit L2", f"{label}, string labels", partial(fit, two, named=True)
            yield "fit L2", f"{label}, weights", partial(fit, two, weighted=True)
            yield "fit L2", f"{label}, 5 classes", partial(fit, five)
            yield "fit L1", label, partial(fit, two, l1_ratio=1)
            yield "fit elastic net", f"{label}, 5 classes", partial(fit, five, l1_ratio=0.5)
            for name, form in forms.items():
                yield "predict_proba", f"{label}, {name}", partial(predict, two, "predict_proba", form)
            yield "predict_proba", f"{label}, 5 classes", partial(predict, five, "predict_proba")
            for method in ("predict", "decision_function", "predict_log_proba"):
                yield method, label, partial(predict, two, method)
            yield "Objective", label, partial(objective, two)
            for method in ("fit", "partial_fit"):
                yield f"SGD {method}", label, partial(sgd, two, method)
            yield "fit_blocks", label, partial(blocks, two)
            if size != "10x":
                yield "CV", label, partial(search, two)
                if find_spec("skglm"):
                    yield "L1 path", label, partial(path, two)
        usual = partial(data, kind, "usual")
        yield "predict_proba", f"{kind}, one row", partial(predict, usual, "predict_proba", rows=1)
        yield "fit L2", f"{kind}, usual, one thread", partial(fit, usual, threads=1)
        for C in (1e-4, 1e-2, 1e2, 1e4):
            yield "fit L2", f"{kind}, usual, C={C:g}", partial(fit, usual, C=C)
        yield "save and load", f"{kind}, 5 classes", partial(saving, partial(data, kind, "usual", 5))
    corners = {
        "iris, 150 x 4": partial(datasets.load_iris, return_X_y=True),
        "dense, 0.1% positives": partial(problems.table, 300_000, 50, positives=0.001),
        "sparse, 0.1% positives": partial(problems.text, 100_000, 2**16, positives=0.001),
        "dense, 1,000 classes": partial(problems.table, 5000, 16, 1000),
        "sparse, 1,000 classes": partial(problems.text, 4000, 2**10, 1000, length=20),
        "dense, 3,000 x 3,000": partial(problems.table, 3000, 3000),
        "sparse, 2^24 columns": partial(problems.text, 30_000, 2**24),
        "sparse, very uneven rows": partial(problems.text, 30_000, 2**16, spread=2.0),
        "sparse, raw counts": partial(problems.text, 30_000, 2**16, unit=False),
    }
    for label, build in corners.items():
        yield "fit L2", label, partial(fit, build)
    yield "save and load", "2^24 columns", partial(saving, corners["sparse, 2^24 columns"])
    for size in SIZES:
        two = partial(data, "dense", size)
        for link in ("probit", "cloglog", "cauchit"):
            yield f"fit {link}", f"dense, {size}", partial(likelihood, two, link, False)
        yield "fit and summary", f"dense, {size}", partial(likelihood, two, "logit", True)
        yield "hashing", f"{size}, word 1-2-grams", partial(hashing, size, ngram_range=(1, 2))
        yield "read_svmlight", size, partial(reading, size)


def main(pattern):
    print("| Feature | Input | fastlogit (ms) | Best peer | Ratio |\n|---|---|--:|---|--:|")
    for feature, label, measure in rows():
        if re.search(pattern, f"{feature} {label}"):
            with contextlib.redirect_stdout(io.StringIO()):
                seconds, leader, least = measure()
            ratio = "" if least is None else f"{least / seconds:.1f}" if leader else f">{LIMIT:g}"
            print(
                f"| {feature} | {label} | {float(f'{1000 * seconds:.3g}'):g} | {leader or ''} | {ratio} |",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(" ".join(sys.argv[1:]))
