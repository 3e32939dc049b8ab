"""float32 input gives float32 coefficients, unless rounding would spoil the fit or break a bound."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from fastlogit import LogisticRegression, LogisticRegressionCV, logistic_path


def timestamps():
    """Return float32 rows whose first column varies in its last few bits, so that the intercept is about a million."""
    X, y = reference.gaussian(0, 3000, 3, strength=4.0)
    X[:, 0] = 1.6e7 + np.round(2 * X[:, 0])
    return X.astype(np.float32), y


def gap(X, y, coef, intercept):
    X = X.astype(np.float64)
    return reference.objective(X, y, coef, intercept) / reference.objective(X, y, *reference.newton(X, y)) - 1


def test_coefficients_stay_float64_where_rounding_would_cost_accuracy():
    X, y = timestamps()
    model = LogisticRegression().fit(X, y)
    assert model.coef_.dtype == model.intercept_.dtype == np.float64
    assert gap(X, y, model.coef_, model.intercept_) < 1e-6
    assert gap(X, y, model.coef_.astype(np.float32), model.intercept_.astype(np.float32)) > 1e-5
    expected = reference.loss_terms(X.astype(np.float64), y, model.coef_, model.intercept_)[2]
    assert_allclose(model.predict_proba(X)[:, 1:], expected, atol=1e-6)


def test_a_path_keeps_that_accuracy():
    X, y = timestamps()
    path = logistic_path(X, y, Cs=[1e-9, 1.0], l1_ratio=0.0)
    assert gap(X, y, path.coefs[1], path.intercepts[1]) < 1e-6


@pytest.mark.parametrize("refit", [True, False])
def test_a_search_keeps_that_accuracy(refit):
    X, y = timestamps()
    single, double = (LogisticRegressionCV(Cs=[1e-3, 1.0], cv=3, refit=refit).fit(x, y) for x in (X, X.astype(float)))
    assert_allclose(single.scores_, double.scores_, atol=1e-4)
    assert_allclose(single.predict_proba(X), double.predict_proba(X), atol=2e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), LogisticRegressionCV(Cs=[1.0]), LogisticRegressionCV(Cs=[1.0], refit=False)],
    ids=str,
)
def test_rounded_coefficients_stay_within_their_bounds(model, n_classes):
    X, y = reference.gaussian(1, 500, 8, n_classes)
    bound = 0.1  # the nearest float32 is larger
    model.set_params(lower_bounds=-bound, upper_bounds=bound).fit(X.astype(np.float32), y)
    assert model.coef_.dtype == np.float32
    assert -bound <= float(model.coef_.min()) < -bound + 1e-7
    assert bound - 1e-7 < float(model.coef_.max()) <= bound
