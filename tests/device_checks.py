"""What the tests of a mock device and of a real GPU share."""

import numpy as np
import reference
from numpy.testing import assert_allclose

from fastlogit import LogisticRegression
from fastlogit.core.devices import fetch


def assert_same_fit(put, n_classes, options):
    """Compare a fit with weights and offsets, on the device to which `put` sends arrays, with that of NumPy's."""
    X, y = reference.gaussian(1, 600, 5, n_classes)
    rng = np.random.default_rng(1)
    weight, offset = rng.integers(0, 3, 600), rng.standard_normal((600, 1 if n_classes == 2 else n_classes))
    model = LogisticRegression(tol=1e-7, **options).fit(put(X), put(y), put(weight), offset=put(offset))
    expected = LogisticRegression(tol=1e-7, **options).fit(X, y, weight, offset=offset)
    assert model.coef_.device == put(X).device
    assert_allclose(fetch(model.coef_), expected.coef_, atol=1e-5)
    assert_allclose(fetch(model.predict_proba(put(X), put(offset))), expected.predict_proba(X, offset), atol=1e-5)
