"""Requests that are probably mistakes get a warning, and hopeless ones an error that names the cause."""

import numpy as np
import pytest
import reference
from memory import traced
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.model_selection import GridSearchCV

from fastlogit import LogisticRegression, LogisticRegressionCV, logistic_path

pytestmark = pytest.mark.filterwarnings("error")


def in_blocks(X, y):
    half = len(y) // 2
    with config_context(working_memory=1):
        return LogisticRegression().fit_blocks([(X[:half], y[:half]), (X[half:], y[half:])])


WAYS = {
    "fit": lambda X, y: LogisticRegression().fit(X, y),
    "L1": lambda X, y: LogisticRegression(l1_ratio=1.0).fit(X, y),
    "path": lambda X, y: logistic_path(X, y, alphas=2),
    "search": lambda X, y: LogisticRegressionCV(Cs=[1.0], cv=2).fit(X, y),
    "blocks": in_blocks,
}


def test_a_grid_of_penalty_against_l1_ratio_warns_and_follows_the_penalty():
    X, y = reference.gaussian(0, 200, 6)
    choices = {"penalty": ["l1", "l2", "elasticnet"], "l1_ratio": [0.3, 1.0]}
    grid = GridSearchCV(LogisticRegression(C=0.1), choices, scoring="neg_log_loss", error_score="raise", refit=False)
    with pytest.warns(UserWarning, match="Inconsistent values") as caught:
        grid.fit(X, y)
    assert {str(warning.message).split(". ")[0].removeprefix("Inconsistent values: ") for warning in caught} == {
        "penalty=l1 with l1_ratio=0.3",
        "penalty=l2 with l1_ratio=0.3",
        "penalty=l2 with l1_ratio=1.0",
    }
    meant = [{"l1": 1.0, "l2": 0.0}.get(given["penalty"], given["l1_ratio"]) for given in grid.cv_results_["params"]]
    plain = GridSearchCV(LogisticRegression(C=0.1), {"l1_ratio": meant}, scoring="neg_log_loss").fit(X, y)
    assert_array_equal(grid.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])


def test_no_penalty_overrules_a_finite_C_with_a_warning():
    X, y = reference.gaussian(0, 200, 6)
    with pytest.warns(UserWarning, match="penalty=None will ignore the C") as caught:
        model = LogisticRegression(penalty=None, C=0.01).fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert_allclose(model.coef_, reference.newton(X, y, np.inf)[0], atol=1e-6)


@pytest.mark.parametrize("way", ["fit", "path", "blocks"])
def test_a_class_for_nearly_every_row_warns(way):
    X, _ = reference.gaussian(0, 60, 2)
    with pytest.warns(UserWarning, match="50 for 60 rows.*regression problem") as caught:
        WAYS[way](X, 3 * (np.arange(60) % 50))
    assert len(caught) == 1
    WAYS[way](X, np.arange(60) % 30)


@pytest.mark.parametrize("way", WAYS)
def test_a_fit_beyond_memory_is_refused_before_it_allocates(way, monkeypatch):
    monkeypatch.setattr("fastlogit.core.costs.machine_bytes", lambda: 2**28)
    X = sparse.eye_array(4000, format="csr")[np.arange(20_000) % 4000]
    WAYS[way](X[:50], np.arange(50) % 3)  # loading kernels takes memory too
    cause = r"needs about \d+\.\d GiB.*5,000 classes, 20,000 rows.*y holds labels"
    with traced() as usage, pytest.raises(ValueError, match=cause):
        WAYS[way](X, np.arange(20_000) % 5000)
    assert usage.peak < 2**24


def test_a_grid_beyond_memory_is_refused(monkeypatch):
    monkeypatch.setattr("fastlogit.core.costs.machine_bytes", lambda: 2**28)
    X = sparse.eye_array(40, 2**20, format="csr")
    y = np.arange(40) % 2
    search = LogisticRegressionCV(Cs=20).fit(X, y)
    with pytest.raises(ValueError, match=r"0\.8 GiB.*100 fits of 1,048,576 coefficients. Use a smaller grid"):
        _ = search.coefs_paths_
    with pytest.raises(ValueError, match=r"0\.8 GiB.*100 fits of 1,048,576 coefficients. Use fewer strengths"):
        logistic_path(X, y, alphas=100)


@pytest.mark.parametrize("way", WAYS)
def test_a_nan_is_located_in_the_users_columns_though_empty_ones_are_dropped(way):
    words, y = reference.text(0, 300, 50)
    X = sparse.csr_matrix((words.data, 1000 * words.indices + 7, words.indptr), shape=(300, 50_000))
    last = X.indptr[42] - 1
    X.data[last] = np.nan
    with pytest.raises(ValueError, match=rf"NaN at row 41, column {X.indices[last]}\b"):
        WAYS[way](X, y)
