"""Time a 10-value, 5-fold search beside scikit-learn's, and show the most by which its objectives exceed ours.

python bench/search.py DATA SOLVER:TOL ...     # DATA is a LIBSVM file, or an .npz with arrays X and y

scikit-learn uses every core, through worker processes that are started before the clock.
"""

import sys
import warnings

import numpy as np
from measures import best_time, objective
from peers import read
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold

import fastlogit


def values(model, X, y, Cs):
    """Return the objective of the first fold's fit at each C."""
    train = next(StratifiedKFold().split(X, y))[0]
    fits = zip(Cs, model.coefs_paths_[0, 0], strict=True)
    return np.array([objective(X[train], y[train], None, C, 0.0, fit[:, :-1], fit[:, -1]) for C, fit in fits])


def main(file, *peers):
    X, y = read(file)
    Cs = np.logspace(-4, 4, 10)
    fastlogit.LogisticRegressionCV(Cs=Cs).fit(X, y)  # compile outside the clock
    ours, model = best_time(lambda: fastlogit.LogisticRegressionCV(Cs=Cs).fit(X, y))
    print(f"fastlogit: {ours:.3g} s, C = {model.C_:.3g}", flush=True)
    best = values(model, X, y, Cs)
    for solver, tol in (peer.split(":") for peer in peers):
        options = {"scoring": "neg_log_loss", "max_iter": 10**4, "n_jobs": -1, "use_legacy_attributes": False}
        theirs = linear_model.LogisticRegressionCV(Cs=Cs[:1], solver=solver, tol=float(tol), **options)
        theirs.fit(X[::3], y[::3])
        seconds = best_time(lambda theirs=theirs: theirs.set_params(Cs=Cs).fit(X, y))[0]
        excess = (values(theirs, X, y, Cs) / best - 1).max()
        print(
            f"{solver} at tol {tol}: {seconds:.3g} s ({seconds / ours:.1f}x), C = {theirs.C_:.3g}, excess {excess:.0e}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
