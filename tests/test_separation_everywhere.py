"""Separation is reported wherever a direction is unpenalised, through every entry point, and nowhere else."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression, LogisticRegressionCV, logistic_path
from fastlogit.solvers.steps import Settings

pytestmark = pytest.mark.filterwarnings("error")


def by_fit(X, y, C, **options):
    return LogisticRegression(C=C, **options).fit(X, y).converged_


def by_sparse_fit(X, y, C, **options):
    return by_fit(sparse.csr_array(X), y, C, **options)


def by_path(X, y, C, l1_ratio=0.0, **options):
    return logistic_path(X, y, Cs=[0.01, C], l1_ratio=l1_ratio, **options).converged[-1]


def by_search(X, y, C, l1_ratio=0.0, **options):
    return LogisticRegressionCV(Cs=[0.01, C], l1_ratios=[l1_ratio], cv=2, **options).fit(X, y).converged_


def by_blocks(X, y, C, **options):
    blocks = [(X[start : start + 2000], y[start : start + 2000]) for start in range(0, len(y), 2000)]
    with config_context(working_memory=1):  # too little to gather the blocks
        return LogisticRegression(C=C, **options).fit_blocks(blocks).converged_


each_way = pytest.mark.parametrize("converges", [by_fit, by_sparse_fit, by_path, by_search, by_blocks])


def pure_indicator(n_classes=2):
    """Return a table whose column 2 marks a few rows, all of the last class."""
    X, y = reference.gaussian(0, 8000, 4, n_classes)
    X[:, 2] = 0.0
    X[np.flatnonzero(y == n_classes - 1)[::400], 2] = 1.0
    return X, y


@each_way
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"C": np.inf}),
        (2, {"C": 1.0, "penalty_factor": [1, 1, 0, 1]}),
        (2, {"C": 1.0, "penalty_factor": [0, 1, 0, 1], "l1_ratio": 1.0}),
        (3, {"C": 1.0, "penalty_factor": [1, 1, 0, 1]}),
        (2, {"C": np.inf, "lower_bounds": 0.0}),
        (2, {"C": 1.0, "penalty_factor": [1, 1, 0, 1], "lower_bounds": -1.0}),
        (3, {"C": np.inf, "upper_bounds": 2.0}),  # the other classes' coefficients can fall
    ],
    ids=str,
)
def test_an_open_direction_is_reported(converges, n_classes, options):
    with pytest.warns(ConvergenceWarning, match="quasi-complete separation of the classes by column 2:"):
        assert not converges(*pure_indicator(n_classes), **options)


@each_way
@pytest.mark.parametrize(
    "options",
    [
        {"C": 1.0, "penalty_factor": [0, 0, 1, 0]},
        {"C": np.inf, "upper_bounds": 3.0},
        {"C": np.inf, "lower_bounds": -3.0, "upper_bounds": 3.0},
        {"C": 1.0, "penalty_factor": [1, 1, 0, 1], "upper_bounds": 3.0},
    ],
    ids=str,
)
def test_a_penalty_or_a_bound_in_its_way_leaves_an_optimum(converges, options):
    assert converges(*pure_indicator(), **options)


def test_the_separating_coefficient_stops_at_its_bound():
    X, y = pure_indicator()
    model = LogisticRegression(C=np.inf, upper_bounds=3.0).fit(X, y)
    coef, intercept = reference.newton(X[:, [0, 1, 3]], y, np.inf, offset=3.0 * X[:, 2])
    assert_allclose(model.coef_[0], np.insert(coef, 2, 3.0), atol=1e-3)
    assert_allclose(model.intercept_, intercept, atol=1e-3)


def test_the_advice_fits_a_penalised_model():
    with pytest.warns(ConvergenceWarning, match="give those columns a positive penalty_factor"):
        by_fit(*pure_indicator(), C=1.0, penalty_factor=[1, 1, 0, 1])


def test_a_path_blames_only_its_unpenalised_end():
    with pytest.warns(ConvergenceWarning, match="The fit at alpha=0 ") as caught:
        path = logistic_path(*pure_indicator(), Cs=[1.0, 1e3, np.inf])
    assert len(caught) == 1
    assert path.converged.tolist() == [True, True, False]


def many_levels(pure_level=None):
    """Return a factor of 2,500 levels, one-hot without its level 0. Each has both classes, but for `pure_level`."""
    levels = np.arange(20_000) % 2500
    y = (np.random.default_rng(0).random(20_000) < 0.4).astype(int)
    y[:2500] = 0
    y[-2500:] = 1
    y[levels == pure_level] = 1
    return sparse.eye_array(2500, format="csr")[levels][:, 1:], y


@pytest.mark.parametrize("converges", [by_fit, by_path, by_blocks])
def test_wide_sparse_data(converges):
    assert converges(*many_levels(), C=np.inf)
    with pytest.warns(ConvergenceWarning, match="separation of the classes by column 1233:"):
        assert not converges(*many_levels(pure_level=1234), C=np.inf)
    # No one column separates the level that was left out.
    with pytest.warns(ConvergenceWarning, match="quasi-complete separation"):
        assert not converges(*many_levels(pure_level=0), C=np.inf)


@pytest.mark.parametrize("converges", [by_fit, by_path, by_search])
def test_a_check_that_cannot_finish_says_that_it_was_partial(converges, monkeypatch):
    # Wide data is checked by two more fits. Here they get only one step, so that they fail.
    monkeypatch.setattr("fastlogit.inference.separation._RIDGE_SETTINGS", Settings(max_iter=1))
    X, y = many_levels(pure_level=0)
    with pytest.warns(UserWarning, match="may have no finite optimum: the check for separation .* was partial"):
        converges(sparse.vstack([X, X], format="csr"), np.tile(y, 2), C=np.inf)
