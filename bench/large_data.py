"""Exact fits out of core and on Dask.

python bench/large_data.py capped [--gb 8]   files in a temporary folder, fitted under a 2 GB memory cap
python bench/large_data.py agree             fit_blocks against fit: objective, passes and time
python bench/large_data.py dask              a local cluster against fit, a killed worker, and dask-ml
"""

import argparse
import importlib.util
import multiprocessing
import os
import tempfile
import threading
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from measures import GAP, best_time, objective
from scipy import sparse
from scipy.special import expit
from sklearn import config_context

from fastlogit import LogisticRegression

CAP = 2 * 10**9


def dense_block(seed, n_rows, n_features, n_classes=2):
    """Return correlated columns of unequal scales, and labels from one model for all seeds."""
    model, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    scales = np.exp(model.normal(size=n_features))
    coef = model.normal(size=(n_features, n_classes)) * 1.5 / np.sqrt(n_features)
    X = random.standard_normal((n_rows, n_features))
    X += 0.5 * random.standard_normal((n_rows, 1))
    y = (X @ coef + 0.5 * np.arange(n_classes) + random.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    X *= scales
    return X, y


def text_block(seed, n_rows, n_features, n_classes=2):
    """Return rows of 40 hashed words with Zipf's frequencies."""
    model, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    words = model.permutation(n_features).astype(np.int32)[random.zipf(1.2, 40 * n_rows) % 50_000]
    indptr = 40 * np.arange(n_rows + 1, dtype=np.int32)
    X = sparse.csr_array((random.random(len(words)) / 3, words, indptr), shape=(n_rows, n_features))
    X.sum_duplicates()
    scores = X @ model.normal(size=(n_features, n_classes)) * 2
    return X, (scores - scores.mean(axis=0) + random.gumbel(size=scores.shape)).argmax(axis=1)


def timed(function, *args):
    """Return the seconds of one call, and its result."""
    return best_time(partial(function, *args), budget=0)


class Files:
    def __init__(self, folder, count):
        self.paths = [(Path(folder, f"X{at}.npy"), Path(folder, f"y{at}.npy")) for at in range(count)]

    def __iter__(self):
        return ((np.load(X), np.load(y)) for X, y in self.paths)


def fit_under_cap(files):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    with config_context(working_memory=16):
        LogisticRegression().fit_blocks([dense_block(0, 50_000, 100)])  # compile
    seconds, model = timed(LogisticRegression().fit_blocks, files)
    reading, _ = timed(lambda: sum(1 for _ in files))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"fit {seconds:.1f} s, {model.n_passes_:.0f} passes, peak resident {peak:.0f} MB", flush=True)
    print(f"reading the files once takes {reading:.1f} s", flush=True)
    return model


def newton_gap(model, files):
    """Return the relative distance to the optimum that a Newton step in plain NumPy predicts."""
    coef, ridge = np.append(model.coef_, model.intercept_), np.append(np.ones(model.n_features_in_), 0)
    value, gradient, hessian = ridge @ coef**2 / 2, ridge * coef, np.diag(ridge)
    for at, (X, y) in enumerate(files):
        scores = X @ coef[:-1] + coef[-1]
        p = expit(scores)
        value += (np.logaddexp(0, scores) - y * scores).sum()
        gradient += np.append((p - y) @ X, (p - y).sum())
        if not at:  # the blocks are alike, so one block's Hessian stands for all
            rows = np.column_stack([X, np.ones(len(X))])
            hessian += len(files.paths) * (rows.T * (p * (1 - p))) @ rows
    return gradient @ np.linalg.solve(hessian, gradient) / 2 / value


def capped(options):
    with tempfile.TemporaryDirectory() as scratch:
        files = Files(options.folder or scratch, round(options.gb / 0.08))
        for seed, paths in enumerate(files.paths):
            if not paths[1].exists():
                for path, array in zip(paths, dense_block(seed, 100_000, 100), strict=True):
                    np.save(path, array)
        print(f"{len(files.paths) * 100_000:,} x 100 float64, {options.gb} GB; cap {CAP / 1e9} GB", flush=True)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            model = pool.apply(fit_under_cap, (files,))
        print(f"gap by NumPy {newton_gap(model, files):.1e}")


def agree(options):
    print("data    classes  l1_ratio  passes  objective - fit's   fit_blocks       fit")
    for name, make, n_rows, width in (
        ("dense", dense_block, 400_000, 60),
        ("hashed", text_block, 100_000, 2**18),
    ):
        for n_classes in (2, 5):
            X, y = make(0, n_rows, width, n_classes)
            order = np.argsort(y, kind="stable")
            X, y = X[order], y[order]
            blocks = [(X[at : at + 10_000], y[at : at + 10_000]) for at in range(0, n_rows, 10_000)]
            for l1_ratio in (0.0, 0.5):
                in_memory, whole = timed(LogisticRegression(l1_ratio=l1_ratio).fit, X, y)
                with config_context(working_memory=128):  # so that the blocks are not simply gathered
                    seconds, model = timed(LogisticRegression(l1_ratio=l1_ratio).fit_blocks, blocks)
                ours, best = (objective(X, y, None, 1.0, l1_ratio, m.coef_, m.intercept_) for m in (model, whole))
                print(
                    f"{name:8}{n_classes:7}{l1_ratio:10}{model.n_passes_:8.0f}{ours / best - 1:19.1e}"
                    f"{seconds:11.2f} s{in_memory:8.2f} s"
                )


def race_dask_ml(X, y, gap_of, solvers):
    """Return dask-ml's best time to the optimum. Its solvers agree on the model only without a penalty."""
    from dask_ml.linear_model import LogisticRegression as Peer

    best = np.inf
    for solver in solvers:
        for max_iter in (2, 4, 5, 6, 8, 12, 20, 40, 100):  # stopped at the optimum, which no user could do
            peer = Peer(C=1e12, solver=solver, tol=1e-12, max_iter=max_iter)
            with warnings.catch_warnings(action="ignore"):
                seconds, _ = timed(peer.fit, X, y)
            gap = gap_of(np.asarray(peer.coef_), peer.intercept_)
            print(f"dask-ml {solver}, max_iter={max_iter}: {seconds:.2f} s, gap {gap:.1e}", flush=True)
            best = min(best, seconds) if gap <= GAP else best
            if seconds >= best:
                break
    return best


def on_dask(options):
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    n_chunks, shape = 8, (options.rows // 8, 50)
    made = [dask.delayed(dense_block)(seed, *shape) for seed in range(n_chunks)]
    X = da.concatenate([da.from_delayed(block[0], shape, float) for block in made])
    y = da.concatenate([da.from_delayed(block[1], shape[:1], int) for block in made])
    local = dask.compute(X, y)
    model = LogisticRegression(C=np.inf)
    loss = partial(objective, *local, None, np.inf, 0.0)
    optimum = loss(model.fit(*local).coef_, model.intercept_)

    def gap_of(coef, intercept):
        return loss(coef, intercept) / optimum - 1

    layout = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**layout, silence_logs=50) as cluster, Client(cluster) as client:
        X, y = dask.persist(X, y)
        wait([X, y])
        seconds, _ = best_time(partial(model.fit, X, y), budget=0, repeats=4)  # the first loads the kernels
        gap = gap_of(model.coef_, model.intercept_)
        print(f"{X.shape}: fastlogit {seconds:.3f} s, {model.n_passes_:.0f} rounds, gap {gap:.1e}", flush=True)
        if options.solvers and importlib.util.find_spec("dask_ml"):
            best = race_dask_ml(X, y, gap_of, options.solvers)
            print(f"dask-ml's best: {best:.2f} s, {best / seconds:.1f}x", flush=True)
        threading.Timer(seconds / 2, os.kill, (min(client.run(os.getpid).values()), 9)).start()
        seconds, _ = timed(model.fit, X, y)
        print(f"with a worker killed: {seconds:.2f} s, gap {gap_of(model.coef_, model.intercept_):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["capped", "agree", "dask"])
    parser.add_argument("--gb", type=float, default=8.0)
    parser.add_argument("--folder", help="keep the generated files here, and reuse them")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--solvers", nargs="*", default=["newton", "lbfgs", "admm", "gradient_descent", "proximal_grad"]
    )
    arguments = parser.parse_args()
    {"capped": capped, "agree": agree, "dask": on_dask}[arguments.job](arguments)
