"""Time each feature through each way of calling it, beside the best peer, on generated data.

    python bench/table.py [PATTERN]      # the rows that match a regular expression

It prints two Markdown tables: every row, and then the summary of docs/feature-table.md. Fits are timed as in peers.py.
A ratio written ">N" means that no peer finished within N times our time.
The command line, SGD's quality, inference and large data have their own scripts in this folder.
"""

import contextlib
import copy
import io
import re
import sys
import tempfile
import warnings
from collections import defaultdict
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from peers import race
from ratios import LIMIT, Timing, print_summary, versus, versus_slow
from scipy import sparse, special
from sklearn import datasets, linear_model
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from suite import problems
from threadpoolctl import threadpool_limits

import fastlogit

SIZES = {"tiny": 200, "usual": 30_000, "10x": 300_000}
FOLDER = tempfile.TemporaryDirectory()
# Where a peer's tolerance is not searched for, it gets one at which its fits end about 1e-6 from the optimum.
TOLERANCES = {"newton-cholesky": 1e-6, "newton-cg": 1e-6, "lbfgs": 1e-7}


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


def first_rows(build, n_rows):
    return tuple(part[:n_rows] for part in build())


@cache
def frame(size):
    return problems.frame(SIZES[size], (3, 10, 30) if size == "tiny" else (3, 10, 30, 100, 1000, 5000), n_numeric=3)


@cache
def tagged(kind, size):
    X = data(kind, size)[0][:10_000]
    return X, problems.tags(X, 16 if size == "tiny" else 48)


def solvers(is_sparse):
    """Return the name and the options of each of scikit-learn's solvers that suits the data."""
    return {
        f"scikit-learn {solver}": {"solver": solver, "tol": tol, "max_iter": 10**4}
        for solver, tol in TOLERANCES.items()
        if not (is_sparse and solver == "newton-cholesky")
    }


def fit(build, form=None, weighted=False, named=False, threads=None, **options):
    X, y = build()
    weight = np.random.default_rng(0).lognormal(size=len(y)) if weighted else None
    with threadpool_limits(threads):
        y = np.array([f"class {k}" for k in range(y.max() + 1)], object)[y] if named else y
        seconds, gap, leader, least = race(form(X) if form else X, y, weight, limit=LIMIT, **options)
    assert gap <= 1e-6, gap
    return Timing(seconds, leader, least / seconds if leader else LIMIT)


def fit_frame(size):
    X, y = frame(size)
    encoder = make_column_transformer(
        (OneHotEncoder(), list(X.select_dtypes("category"))), remainder=StandardScaler(with_std=False)
    )
    peers = {
        name: partial(make_pipeline(encoder, linear_model.LogisticRegression(**options)).fit, X, y)
        for name, options in solvers(size != "tiny").items()
    }
    return versus_slow(partial(fastlogit.LogisticRegression().fit, X, y), peers)


def fit_labels(build):
    X, Y = build()
    peers = {
        name: partial(OneVsRestClassifier(linear_model.LogisticRegression(**options)).fit, X, Y)
        for name, options in solvers(sparse.issparse(X)).items()
    }
    return versus_slow(partial(fastlogit.OneVsRestLogisticRegression().fit, X, Y), peers)


def predict(build, method, form=lambda X: X, estimator=fastlogit.LogisticRegression):
    X, y = first_rows(build, SIZES["usual"])
    return versus_export(estimator().fit(form(X), y), method, form(build()[0]))


def versus_export(model, method, X):
    ours, theirs = (partial(getattr(fit, method), X) for fit in (model, model.to_sklearn()))
    return versus(ours, {"scikit-learn": theirs})


def predict_row(build):
    return versus_export(fastlogit.LogisticRegression().fit(*build()), "predict_proba", build()[0][:1])


def predict_top(build, estimator=fastlogit.LogisticRegression, k=3):
    X, model = build()[0], estimator().fit(*build())
    exported = model.to_sklearn()

    def theirs():
        probabilities = exported.predict_proba(X)
        top = np.argsort(-probabilities, axis=1)[:, :k]
        return exported.classes_[top], np.take_along_axis(probabilities, top, axis=1)

    return versus(partial(model.predict_top_k, X, k), {"scikit-learn": theirs})


def predict_compressed(build, rows=None):
    X = build()[0]
    model = fastlogit.compress(fastlogit.LogisticRegression().fit(*build()), X, keep=0.05)
    dense = model.to_sklearn()
    dense.coef_ = dense.coef_.astype(X.dtype)  # which its sparse product needs, and its dense one would repeat
    peers = {"scikit-learn": dense, "scikit-learn, sparsified": copy.copy(dense).sparsify()}
    X = X[:rows]
    calls = {name: partial(peer.predict_proba, X) for name, peer in peers.items()}
    return versus(partial(model.predict_proba, X), calls)


def search(build):
    X, y = build()
    make = partial(linear_model.LogisticRegressionCV, scoring="neg_log_loss", n_jobs=2)
    peers = {name: partial(make(**options).fit, X, y) for name, options in solvers(sparse.issparse(X)).items()}
    with joblib.parallel_config("threading"):
        return versus_slow(partial(fastlogit.LogisticRegressionCV().fit, X, y), peers)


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
    return versus_slow(partial(fastlogit.logistic_path, X, y), {"skglm": theirs})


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
    return versus_slow(lambda: model.fit(X, y).summary(X, y) if summary else model.fit(X, y), peers)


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


@cache
def texts(size):
    return problems.documents(SIZES[size] // 10)[0]


def hashing(size, **options):
    ours, theirs = fastlogit.text.HashingVectorizer(**options), HashingVectorizer(**options)
    return versus(partial(ours.transform, texts(size)), {"scikit-learn": partial(theirs.transform, texts(size))})


def tfidf(size, method):
    models = (fastlogit.text.HashedTfidf(), TfidfVectorizer(sublinear_tf=True))
    ours, theirs = (partial(getattr(model.fit(texts(size)), method), texts(size)) for model in models)
    return versus(ours, {"scikit-learn": theirs})


def reading(size):
    file, (X, y) = str(Path(FOLDER.name) / "data.svm"), data("sparse", size)
    datasets.dump_svmlight_file(X[: len(y) // 5], y[: len(y) // 5], file)
    return versus(
        partial(fastlogit.io.read_svmlight, file),
        {"scikit-learn": partial(datasets.load_svmlight_file, file)},
    )


def saving(build):
    model, file = fastlogit.LogisticRegression().fit(*build()), Path(FOLDER.name) / "model"
    theirs = model.to_sklearn()
    return versus(
        lambda: (fastlogit.save(model, file), fastlogit.load(file)),
        {"joblib": lambda: (joblib.dump(theirs, file), joblib.load(file))},
    )


def fit_rows():
    """Yield each row's feature, its input, and the function that times it."""
    for kind, forms in FORMS.items():
        for size in ("tiny", "usual"):
            two, five, label = partial(data, kind, size), partial(data, kind, size, 5), f"{kind}, {size}"
            yield "Fit, L2", label, partial(fit, two)
            yield "Fit, L2", f"{label}, 5 classes", partial(fit, five)
            yield "Fit, L1 or elastic net", label, partial(fit, two, l1_ratio=1)
            yield "Fit, L1 or elastic net", f"{label}, 5 classes", partial(fit, five, l1_ratio=0.5)
            yield "Fit, many labels", label, partial(fit_labels, partial(tagged, kind, size))
            fewer = partial(first_rows, two, 5000)  # the peers take too long on more
            yield "Cross-validation", label, partial(search, fewer)
            if find_spec("skglm"):
                yield "L1 path", label, partial(path, fewer)
            for method in ("fit", "partial_fit"):
                yield "SGD", f"{label}, {method}", partial(sgd, two, method)
        usual = partial(data, kind, "usual")
        for name, form in list(forms.items())[1:]:
            yield "Fit, L2", f"{kind}, usual, {name}", partial(fit, usual, form)
        yield "Fit, L2", f"{kind}, usual, string labels, weights", partial(fit, usual, weighted=True, named=True)
        yield "Fit, L2", f"{kind}, usual, one thread", partial(fit, usual, threads=1)
        for C in (1e-4, 1e4):
            yield "Fit, L2", f"{kind}, usual, C={C:g}", partial(fit, usual, C=C)
    corners = {
        "dense, tiny, iris": partial(datasets.load_iris, return_X_y=True),
        "dense, 0.1% positives": partial(problems.table, 100_000, 50, positives=0.001),
        "sparse, 0.1% positives": partial(problems.text, 30_000, 2**16, positives=0.001),
        "sparse, very uneven rows": partial(problems.text, 30_000, 2**16, spread=2.0),
        "sparse, raw counts": partial(problems.text, 30_000, 2**16, unit=False),
    }
    for label, build in corners.items():
        yield "Fit, L2", label, partial(fit, build)
    for size in ("tiny", "usual"):
        two = partial(data, "dense", size)
        yield "Fit, categorical columns", f"frame, {size}", partial(fit_frame, size)
        for link in ("probit", "cloglog", "cauchit"):
            yield "Fit, other links", f"dense, {size}, {link}", partial(likelihood, two, link, False)
        yield "Fit and `summary`", f"dense, {size}", partial(likelihood, two, "logit", True)


def prediction_rows():
    many = fastlogit.OneVsRestLogisticRegression
    for kind, forms in FORMS.items():
        for size in SIZES:
            two, five, label = partial(data, kind, size), partial(data, kind, size, 5), f"{kind}, {size}"
            for name, form in forms.items():
                yield "Prediction", f"{label}, {name}", partial(predict, two, "predict_proba", form)
            for method in ("predict", "decision_function", "predict_log_proba"):
                yield "Prediction", f"{label}, {method}", partial(predict, two, method)
            yield "`Objective`", label, partial(objective, two)
            if size == "10x":
                continue
            yield "Prediction", f"{label}, 5 classes", partial(predict, five, "predict_proba")
            tags = partial(tagged, kind, size)
            for method in ("predict", "predict_proba"):
                yield "Prediction, many labels", f"{label}, {method}", partial(predict, tags, method, estimator=many)
            yield "`predict_top_k`", f"{label}, 5 classes", partial(predict_top, five)
            yield "`predict_top_k`", f"{label}, many labels", partial(predict_top, tags, many)
        yield "Prediction", f"{kind}, tiny, one row", partial(predict_row, partial(data, kind, "usual"))
    twenty = partial(data, "sparse", "usual", 20)
    yield "Prediction, compressed model", "sparse, tiny, one row", partial(predict_compressed, twenty, 1)
    yield "Prediction, compressed model", "sparse, usual", partial(predict_compressed, twenty)
    for size in SIZES:
        build = partial(frame, size)
        yield "Prediction, categorical columns", f"frame, {size}", partial(predict, build, "predict_proba")


def text_and_file_rows():
    for size in ("tiny", "usual"):
        yield "`HashingVectorizer`", f"{size}, word 1-2-grams", partial(hashing, size, ngram_range=(1, 2))
        characters = partial(hashing, size, analyzer="char_wb", ngram_range=(3, 3))
        yield "`HashingVectorizer`", f"{size}, character 3-grams", characters
        for method in ("fit_transform", "transform"):
            yield "`HashedTfidf`", f"{size}, {method}", partial(tfidf, size, method)
        yield "`read_svmlight`", size, partial(reading, size)
    yield "`save` and `load`", "dense, tiny, 5 classes", partial(saving, partial(data, "dense", "tiny", 5))
    yield "`save` and `load`", "sparse, 5 classes", partial(saving, partial(data, "sparse", "usual", 5))
    yield "`save` and `load`", "sparse, 2^24 columns", partial(saving, partial(problems.text, 30_000, 2**24))


def main(pattern):
    print("| Feature | Input | fastlogit (ms) | Best peer | Ratio |\n|---|---|--:|---|--:|")
    results = defaultdict(dict)
    for feature, label, measure in (*fit_rows(), *prediction_rows(), *text_and_file_rows()):
        if re.search(pattern, f"{feature} {label}"):
            with contextlib.redirect_stdout(io.StringIO()):
                timing = results[feature][label] = measure()
            milliseconds = f"{float(f'{1000 * timing.seconds:.3g}'):g}"
            print(f"| {feature} | {label} | {milliseconds} | {timing.peer or ''} | {timing.ratio_text()} |", flush=True)
    print_summary(results)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(" ".join(sys.argv[1:]))
