"""The summary of a small, plain logit, which costs less than setting up a back end for it would.

It takes the information straight from the rows, for two classes, an intercept, and no weights, offsets or penalty. On
any doubt it declines, and leaves the fit to analysis.py.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..backends.base import Rows
from ..core.families import Binary
from ..core.links import LOGIT
from ..core.matrix import NO_OFFSET, NO_VALUES, Dense, Matrix
from ..kernels.families import Targets
from .effects import Effects
from .estimate import Estimate
from .fields import likelihood_fields, table_fields
from .likelihood import CHEAP_DECREMENT, intercept_only_loss
from .summary import MarginalEffects, Summary
from .terms import Terms

_MOST_PRODUCTS = 2**18  # rows times terms squared. OpenBLAS keeps so few on one thread, so its count can stay as it is.
_LARGEST_INFLATION = 1e6  # of a variance by the other columns; past it, they may be collinear
_LARGEST_CENTRE = 1e6  # in its column's spreads; past it, the column may be constant but for rounding
_ONE_OUTPUT = np.zeros(1, np.intp)


def suits(matrix: Matrix) -> bool:
    return not matrix.is_sparse and matrix.shape[0] * (matrix.shape[1] + 1) ** 2 <= _MOST_PRODUCTS


def summary(matrix: Matrix, y: np.ndarray, coef: np.ndarray, names: list[str], labels: list[Any]) -> Summary | None:
    """Summarise the fit `coef`, with its intercept last, if that is at the optimum. `y` holds 0 and 1."""
    X = np.array(matrix.to_array(), np.float64)  # a copy, for the marginal effects
    n_rows, n_features = X.shape
    centre = np.full(n_rows, 1 / n_rows) @ X
    Z = np.empty((n_features + 1, n_rows))  # the transposed design
    np.subtract(X.T, centre[:, None], out=Z[:-1])
    Z[-1] = 1.0
    terms = LOGIT.terms(X @ coef[:-1] + coef[-1], y)
    information = (Z * terms.curvature) @ Z.T
    _, variance, is_singular = lapack.dposv(information, np.eye(n_features + 1))
    gradient = Z @ terms.slope
    step = variance @ gradient
    variances = variance.diagonal()
    uncentring = np.concatenate([-centre, [1.0]])
    inflation = (variances * information.diagonal()).max()
    squared_centres = (variances @ uncentring**2) * information[-1, -1]  # their sum, each in its column's spreads
    is_regular = inflation < _LARGEST_INFLATION and squared_centres < _LARGEST_CENTRE**2
    if is_singular or not (is_regular and step @ gradient <= CHEAP_DECREMENT):
        return None
    step[-1] = uncentring @ step
    coef = coef - step
    estimate = Estimate(coef[:, None], centre, True, _ONE_OUTPUT, variance, np.empty((n_features + 1, 0)))
    n_positive = int(np.count_nonzero(y))
    null_loss = intercept_only_loss((n_rows - n_positive, n_positive))
    named = Terms(names)
    return Summary(
        **table_fields(estimate, named, labels, 0),
        **likelihood_fields(float(terms.loss.sum()), null_loss),
        covariance_type="observed",
        link=LOGIT.name,
        n_obs=float(n_rows),
        rank=n_features + 1,
        lr_df=n_features,
        _effects=partial(_marginal_effects, X, y, estimate, named),
    )


def _marginal_effects(X: np.ndarray, y: np.ndarray, estimate: Estimate, terms: Terms) -> MarginalEffects:
    rows = Rows(Dense(X), Targets(y, NO_VALUES, NO_OFFSET))
    return Effects(rows, Binary(), estimate, terms, np.ones(X.shape[1], np.bool_)).compute()
