"""A new user's first day: a dozen small calls in a new process, import included, beside scikit-learn's same day.

    python bench/first_day.py           # the least time of several runs of each
    python bench/first_day.py --check   # fail if fastlogit compiles anything

Run it with an installed wheel and an empty NUMBA_CACHE_DIR to see what a user sees.
"""

import argparse
import os
import subprocess
import sys
import time


def day(is_ours):
    import numpy as np
    import pandas as pd
    from scipy import sparse

    if is_ours:
        from fastlogit import LogisticRegression, LogisticRegressionCV, OneVsRestLogisticRegression, logistic_path
        from fastlogit import SGDLogisticRegression as SGD
        from fastlogit.text import HashingVectorizer
    else:
        from sklearn.feature_extraction.text import HashingVectorizer
        from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
        from sklearn.linear_model import SGDClassifier as SGD
        from sklearn.multiclass import OneVsRestClassifier

    rng = np.random.default_rng(1)
    X = rng.standard_normal((500, 10))
    y = (X[:, 0] + rng.logistic(size=500) > 0).astype(int)
    classes = (X[:, :3] + rng.gumbel(size=(500, 3))).argmax(axis=1)
    labels = (X[:, :4] + rng.logistic(size=(500, 4)) > 0).astype(int)
    words = sparse.random_array((500, 2000), density=0.01, format="csr", rng=rng)
    wide_indices = sparse.csr_array((words.data, words.indices.astype(np.int64), words.indptr.astype(np.int64)))
    documents = [f"{'good' if label else 'bad'} film number {i % 50}" for i, label in enumerate(y)]
    frame = pd.DataFrame(X, columns=list("abcdefghij"))
    table = frame.assign(k=pd.Categorical(classes))

    for data in (X, frame, X.astype(np.float32), (3 * X).astype(int), np.asfortranarray(X), words.tocsc()):
        LogisticRegression().fit(data, y).predict(data)
    LogisticRegression().fit(words, y).predict_proba(words)
    LogisticRegression().fit(wide_indices, classes).predict(wide_indices)
    model = LogisticRegression().fit(X, classes)
    model.predict_proba(X)
    LogisticRegression(l1_ratio=1, solver="liblinear").fit(X, y)
    unpenalised = LogisticRegression(C=np.inf).fit(X, y)
    LogisticRegressionCV(l1_ratios=(0,), scoring="neg_log_loss", use_legacy_attributes=False).fit(X, y)
    SGD(loss="log_loss", random_state=0).fit(X, y).predict(X)
    hashed = HashingVectorizer(n_features=2**12).transform(documents)
    LogisticRegression().fit(hashed, y).predict(hashed)
    if is_ours:
        model.predict_top_k(X, 2)
        LogisticRegression().fit(table, y).predict(table)
        str(unpenalised.summary(X, y))
        logistic_path(X, y, Cs=np.logspace(-2, 1, 10))
        OneVsRestLogisticRegression().fit(X, labels).predict(X)
    else:  # scikit-learn has no summary
        model.predict_proba(X).argsort(axis=1)
        LogisticRegression().fit(pd.get_dummies(table), y).predict(pd.get_dummies(table))
        for C in np.logspace(-2, 1, 10):
            LogisticRegression(C=C, l1_ratio=1, solver="liblinear").fit(X, y)
        OneVsRestClassifier(LogisticRegression()).fit(X, labels).predict(X)


def check():
    from numba.core import event

    with event.install_recorder("numba:compile") as recorder:
        day(is_ours=True)
    compiled = sorted({record.data["dispatcher"].py_func.__qualname__ for _, record in recorder.buffer})
    if compiled:
        sys.exit(f"The first day compiled {', '.join(compiled)}.")
    print("The first day compiled nothing.")


def race(n_runs):
    times = {"fastlogit": [], "scikit-learn": []}
    for _ in range(n_runs):
        for library, runs in times.items():
            start = time.perf_counter()
            cpu_start = sum(os.times()[2:4])
            subprocess.run([sys.executable, "-W", "ignore", __file__, "--run", library], check=True)
            runs.append((time.perf_counter() - start, sum(os.times()[2:4]) - cpu_start))
    for library, runs in times.items():
        wall, cpu = map(min, zip(*runs, strict=True))
        print(f"{library:13} first {runs[0][0]:.2f} s, least {wall:.2f} s, least CPU {cpu:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true", help="fail if fastlogit compiles anything")
    parser.add_argument("--run", choices=["fastlogit", "scikit-learn"], help="run one library's day in this process")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if options.check:
        check()
    elif options.run:
        day(options.run == "fastlogit")
    else:
        race(options.runs)
