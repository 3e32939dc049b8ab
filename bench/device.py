"""Race scikit-learn's solvers on a GPU at equal accuracy, and our own kernels on the same machine's cores.

python bench/device.py [--library torch] [--scale 1] [PROBLEM | DATA.npz ...]     # DATA has dense arrays X and y

Each of scikit-learn's solvers gets the loosest tolerance that brings its objective within 1e-6 of the least one found.
The aim is three times the speed of the fastest. X is on the device before the clock starts. PyTorch makes the
problems and computes the objective, whichever library holds the arrays that are fitted.
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"

import argparse
import warnings
from functools import partial

import numpy as np
import sklearn
import torch
from measures import GAP, best_time
from peers import read
from sklearn import linear_model

import fastlogit
from fastlogit.core.devices import fetch

TOLERANCES = 10.0 ** -np.arange(2, 11)
SOLVERS = ("lbfgs",) if sklearn.__version__.startswith("1.9.") else ("lbfgs", "newton-cg")  # that run on a device
LONGEST_SECONDS = 5  # a peer that takes longer is not given a tighter tolerance
# Rows, features, classes and dtype.
PROBLEMS = {
    "small": (20_000, 50, 2, torch.float64),
    "tall": (4_000_000, 100, 2, torch.float64),
    "embeddings": (500_000, 768, 2, torch.float32),
    "wide": (50_000, 4096, 2, torch.float32),
    "softmax": (200_000, 512, 10, torch.float32),
    "many-classes": (100_000, 384, 100, torch.float32),
}


def generated(n_rows, n_features, n_classes, dtype, device):
    """Return correlated columns, and labels from a softmax of them."""
    torch.manual_seed(0)
    normal = partial(torch.randn, dtype=dtype, device=device)
    ranks = torch.arange(1, n_features + 1, device=device)
    X = normal(n_rows, n_features) @ (normal(n_features, n_features) / ranks[:, None] ** 0.7)
    scores = X @ normal(n_features, n_classes)
    gumbel = -torch.empty_like(scores).exponential_().log()
    return X, (2 * scores / scores.std() + gumbel).argmax(dim=1)


def objective(X, y, coef, intercept):
    """Return the loss plus the penalty at C=1, in float64."""
    coef, intercept = (torch.asarray(part, dtype=torch.float64, device=X.device) for part in (coef, intercept))
    scores = X.double() @ coef.T + intercept
    if scores.shape[1] == 1:
        scores = torch.cat([torch.zeros_like(scores), scores], dim=1)
    return float(torch.nn.functional.cross_entropy(scores, y, reduction="sum") + (coef**2).sum() / 2)


def fitted(model, arrays):
    """Return the coefficients and the intercepts. Fetching them waits for the device."""
    model.fit(*arrays)
    return fetch(model.coef_), fetch(model.intercept_)


def warm_seconds(model, arrays):
    return best_time(partial(fitted, model, arrays), budget=0.5)[0]


def race_solver(solver, arrays, gap_of, our_seconds):
    for tol in TOLERANCES:
        model = linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=2000)
        seconds, fit = best_time(partial(fitted, model, arrays), budget=0)
        gap = gap_of(fit)
        if gap <= GAP or seconds > LONGEST_SECONDS:
            break
    if seconds < LONGEST_SECONDS:
        seconds = warm_seconds(model, arrays)
    verdict = "" if gap <= GAP else ", which misses the accuracy"
    print(f"  {solver} at tol {tol:.0e}: {seconds:.3g} s ({seconds / our_seconds:.1f}x), gap {gap:.0e}{verdict}")


def race(name, X, y, library):
    arrays = [X, y] if library == "torch" else [__import__(library).from_dlpack(tensor) for tensor in (X, y)]
    least = objective(X, y, *fitted(fastlogit.LogisticRegression(tol=1e-6), arrays))

    def gap_of(fit):
        return objective(X, y, *fit) / least - 1

    model = fastlogit.LogisticRegression()
    gap = gap_of(fitted(model, arrays))
    ours = warm_seconds(model, arrays)
    print(f"{name} {tuple(X.shape)}: {ours:.3g} s, gap {gap:.0e}, {model.n_passes_:.0f} passes of {model.strategy_}")
    on_host = [X.cpu(), y.cpu()]
    fitted(model, on_host)
    seconds = warm_seconds(model, on_host)
    print(f"  our kernels on the CPU: {seconds:.3g} s ({seconds / ours:.1f}x)")
    for solver in SOLVERS:
        race_solver(solver, arrays, gap_of, ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--library", choices=("torch", "cupy"), default="torch")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of the generated problems")
    arguments = parser.parse_args()
    sklearn.set_config(array_api_dispatch=True)
    for name in arguments.names or PROBLEMS:
        if name in PROBLEMS:
            n_rows, *others = PROBLEMS[name]
            X, y = generated(int(arguments.scale * n_rows), *others, arguments.device)
        else:
            values, labels = read(name)
            codes = np.unique(labels, return_inverse=True)[1]
            X, y = (torch.asarray(part, device=arguments.device) for part in (values, codes))
        race(name, X, y, arguments.library)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
