"""Time fastlogit at its defaults beside the fastest installed peer, to the same objective.

    python bench/peers.py                          # generated problems
    python bench/peers.py data.svm -C 10           # a LIBSVM file, or an .npz with arrays X and y

Peers are scikit-learn's solvers, and multi-core LIBLINEAR and skglm if installed. Each gets the loosest tolerance
that ends within 1e-6 of the optimum, and runs in a forked process so that it can be cut short.
"""

import argparse
import contextlib
import multiprocessing
import warnings
from functools import partial
from importlib.util import find_spec

import joblib
import numpy as np
from measures import GAP, best_time, objective
from scipy import sparse
from sklearn import linear_model
from suite import problems

import fastlogit

TOLERANCES = [10 ** (-k / 2) for k in range(4, 21)]
_SHORT = 0.15  # seconds: a peer that takes less is timed again, for this long


def _serve(pipe, functions):
    warnings.simplefilter("ignore")
    with contextlib.suppress(ValueError):  # the peer refuses this input
        for function in functions:
            pipe.send(function())
    pipe.send(None)


def in_child(functions, patience, subject=None):
    """Yield the results of `functions`, run in a child, until one takes over `patience` seconds."""
    # Polars and LIBLINEAR's OpenMP hang after a fork, so they run here, uncut.
    if subject is _liblinear or type(subject).__module__.startswith("polars"):
        yield from (function() for function in functions)
        return
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, functions))
    child.start()
    theirs.close()
    try:
        for _ in functions:
            if not ours.poll(patience) or (result := ours.recv()) is None:
                return
            yield result
    finally:
        child.kill()
        child.join()


def fitted(model, *data):
    model.fit(*data)
    return model.coef_, model.intercept_


def _sklearn(solver, X, y, weight, C, l1_ratio, tol):
    return fitted(
        linear_model.LogisticRegression(C=C, l1_ratio=l1_ratio, solver=solver, tol=tol, max_iter=10**5),
        X,
        y,
        weight,
    )


def _liblinear(X, y, weight, C, l1_ratio, tol):
    from liblinear.liblinearutil import train

    options = f"-s {6 if l1_ratio else 0} -c {C} -e {tol} -B 1 -R -m {joblib.cpu_count()} -q"
    model = train(y.astype(float), X, options)
    w = np.ctypeslib.as_array(model.w, (X.shape[1] + 1,)) * (1 if model.get_labels()[0] == 1 else -1)
    return w[:-1], w[-1]


def _skglm(X, y, weight, C, l1_ratio, tol):
    from skglm import SparseLogisticRegression

    return fitted(SparseLogisticRegression(1 / (C * len(y)), l1_ratio=l1_ratio, tol=tol, max_iter=10**5), X, y)


def rivals(X, y, weight, C, l1_ratio):
    """Return the peers that can solve this problem, likely winners first."""
    n_classes = len(np.unique(y))
    is_sparse = sparse.issparse(X)
    small = X.shape[1] * (n_classes if n_classes > 2 else 1) <= 2000
    has_cd = "alpha" in linear_model.LogisticRegression().get_params()  # scikit-learn 1.10
    if l1_ratio:
        solvers = (["newton-cd-gram"] * small + ["newton-cd"]) * has_cd + ["saga"]
    else:
        solvers = ["newton-cholesky"] * small + ["newton-cg", "lbfgs"] + ["saga"] * is_sparse
    found = {}
    plain = n_classes == 2 and weight is None and np.asarray(y).dtype.kind == "i" and np.inf > C
    if plain and find_spec("liblinear") and l1_ratio in (0, 1) and isinstance(X, sparse.csr_matrix):
        found["LIBLINEAR"] = _liblinear
    if plain and find_spec("skglm") and l1_ratio and (is_sparse or isinstance(X, np.ndarray)):
        found["skglm"] = _skglm
    return found | {f"scikit-learn {solver}": partial(_sklearn, solver) for solver in solvers}


def race(X, y, weight=None, C=1.0, l1_ratio=0.0, limit=20.0):
    """Return our seconds and gap, and the fastest peer's name and seconds: None and `limit` times ours if slower."""
    value = partial(objective, X, y, weight, C, l1_ratio)
    model = fastlogit.LogisticRegression(C=C, l1_ratio=l1_ratio)
    fitted(model, X, y, weight)
    ours, solution = best_time(partial(fitted, model, X, y, weight))
    optimum = value(*fitted(model.set_params(tol=1e-5, warm_start=True), X, y, weight))
    scoring = best_time(lambda: value(*solution), 0)[0]
    leader, least = None, limit * ours
    for name, solve in rivals(X, y, weight, C, l1_ratio).items():

        def attempt(tol, budget=0, solve=solve):
            seconds, solution = best_time(partial(solve, X, y, weight, C, l1_ratio, tol), budget)
            return seconds, value(*solution) / optimum - 1

        if name in ("LIBLINEAR", "skglm"):  # their first call compiles, which stays outside the clock
            solve(X[:200], np.arange(min(len(y), 200)) % 2, None, C, l1_ratio, 0.1)
        subject = solve if solve is _liblinear else X
        patience = 1.5 * least + 2 * scoring + 0.5
        attempts = [partial(attempt, tol) for tol in TOLERANCES]
        reached = None
        for tol, (seconds, gap) in zip(TOLERANCES, in_child(attempts, patience, subject), strict=False):
            if gap <= GAP:
                reached = tol
            if gap <= GAP or seconds > 1.3 * least + 0.02:
                break
        if reached is None:
            continue
        if seconds < _SHORT:  # the first child has ended by now, so it takes no core from this one
            for again, _ in in_child([partial(attempt, reached, _SHORT)], 9 + patience, subject):
                seconds = min(seconds, again)
        if seconds < least:
            leader = name
            least = seconds
    return ours, value(*solution) / optimum - 1, leader, least


def read(file):
    """Return X and the class numbers of a LIBSVM or .npz file."""
    if file.endswith(".npz"):
        with np.load(file) as arrays:
            X, y = arrays["X"].astype(np.result_type(arrays["X"], np.float32)), arrays["y"]
    else:
        X, y = fastlogit.io.read_svmlight(file)
    return X, np.unique(y, return_inverse=True)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?")
    parser.add_argument("-C", type=float, default=1.0)
    parser.add_argument("--l1-ratio", type=float, default=0.0)
    parser.add_argument("--limit", type=float, default=20.0, help="cut a peer at this multiple of our time")
    args = parser.parse_args()
    if not args.file:
        cases = {
            "dense": problems.table(200_000, 100),
            "text": problems.text(50_000, 2**18),
            "softmax": problems.text(10_000, 2**15, 10),
        }
    else:
        cases = {args.file: read(args.file)}
    for name, (X, y) in cases.items():
        ours, gap, peer, seconds = race(
            X, np.unique(y, return_inverse=True)[1], None, args.C, args.l1_ratio, args.limit
        )
        theirs = f"{peer} {seconds:.3g} s; {seconds / ours:.1f}x" if peer else f"no peer within {args.limit:g}x"
        print(f"{name}: fastlogit {ours:.3g} s, gap {gap:.0e}; {theirs}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
