"""Race scikit-learn's solvers on a GPU at equal accuracy, and our own kernels on the same machine's cores.

python bench/device.py [--device cuda] [--scale 1] [DATA.npz ...]     # needs PyTorch; DATA has dense arrays X and y

Each of scikit-learn's solvers gets the loosest tolerance that brings its objective within 1e-6 of the least one found.
The aim is three times the speed of the fastest. X is on the device before the clock starts.
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"

import argparse
import warnings
from functools import partial

import numpy as np
import sklearn
import torch
from measures import GAP, best_time, objective
from peers import read
from sklearn import linear_model

import fastlogit

TOLERANCES = 10.0 ** -np.arange(2, 11)
SOLVERS = ("lbfgs", "newton-cg")  # scikit-learn 1.9 has only the first on a device
# Rows, features, classes and dtype.
PROBLEMS = {
    "tall": (4_000_000, 100, 2, np.float64),
    "embeddings": (500_000, 768, 2, np.float32),
    "softmax": (200_000, 512, 10, np.float32),
    "many-classes": (100_000, 384, 100, np.float32),
}


def generated(n_rows, n_features, n_classes, dtype):
    """Return correlated columns, and labels from a softmax of them."""
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((n_features, n_features)) / np.arange(1, n_features + 1)[:, None] ** 0.7
    X = rng.standard_normal((n_rows, n_features), dtype) @ mixing.astype(dtype)
    scores = X @ rng.standard_normal((n_features, n_classes)).astype(dtype)
    return X, (2 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def timed(model, X, y, device):
    """Return the seconds of a warm fit on a device, and its coefficients and intercepts."""
    tensors = [torch.asarray(values, device=device) for values in (X, y)]

    def fit():
        model.fit(*tensors)
        return model.coef_.cpu().numpy(), model.intercept_.cpu().numpy()  # which waits for the device

    fit()
    return best_time(fit, budget=1.0)


def race(name, X, y, device):
    value = partial(objective, X, y, None, 1.0, 0.0)
    least = value(*timed(fastlogit.LogisticRegression(tol=1e-6), X, y, device)[1])
    model = fastlogit.LogisticRegression()
    ours, fit = timed(model, X, y, device)
    print(f"{name} {X.shape}: {ours:.3g} s, gap {value(*fit) / least - 1:.0e}", end=", ")
    print(f"{model.n_passes_:.0f} passes of {model.strategy_}")
    seconds, _ = timed(model, X, y, "cpu")
    print(f"  our kernels on the CPU: {seconds:.3g} s ({seconds / ours:.1f}x)", flush=True)
    for solver in SOLVERS:
        for tol in TOLERANCES:
            try:
                seconds, fit = timed(
                    linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=10**4), X, y, device
                )
            except (TypeError, ValueError, RuntimeError) as error:
                print(f"  {solver} cannot run here: {error}")
                break
            gap = value(*fit) / least - 1
            if gap <= GAP or tol == TOLERANCES[-1]:
                verdict = "" if gap <= GAP else ", which misses the accuracy"
                print(f"  {solver} at tol {tol:.0e}: {seconds:.3g} s ({seconds / ours:.1f}x), gap {gap:.0e}{verdict}")
                break


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of the generated problems")
    arguments = parser.parse_args()
    sklearn.set_config(array_api_dispatch=True)
    for file in arguments.files:
        race(file, *read(file), arguments.device)
    if not arguments.files:
        for name, (n_rows, *others) in PROBLEMS.items():
            race(name, *generated(int(arguments.scale * n_rows), *others), arguments.device)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
