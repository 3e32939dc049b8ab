"""The clock and the objective that the benchmarks share. It imports little, since some of them measure memory."""

import time

import numpy as np
from scipy import sparse

GAP = 1e-6  # relative: a fit this close to the optimum has reached it
_MOST_CALLS = 2000


def best_time(function, budget=0.15, repeats=1):
    """Call `function` at least `repeats` times, and for about `budget` seconds. Return its least time and result."""
    times = []
    while len(times) < repeats or (sum(times) < budget and len(times) < _MOST_CALLS):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def objective(X, y, weight, C, l1_ratio, coef, intercept):
    """Return the weighted loss plus the penalty over C."""
    coef = np.atleast_2d(coef).astype(np.float64)
    scores = (X if sparse.issparse(X) else np.asarray(X)) @ coef.T + intercept
    scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(y)), np.unique(y, return_inverse=True)[1]]
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2
    return np.sum(losses * (1 if weight is None else weight)) + penalty / C
