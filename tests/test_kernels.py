"""Every pass against plain NumPy, for each layout and family."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

import fastlogit
from fastlogit import Objective
from fastlogit.core import matrix, threads
from fastlogit.data import validation as inputs
from fastlogit.data.dataset import prepare
from fastlogit.solvers.hessian import class_pairs


def csr64(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "csr": sparse.csr_matrix,
    "C32": lambda X: X.astype(np.float32),
    "csr32-int64": lambda X: csr64(X.astype(np.float32)),
}


def draw(seed, n_rows, n_features, n_classes):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.6)).astype(np.float32)
    y, width = np.arange(n_rows) % n_classes, 1 if n_classes == 2 else n_classes
    return rng, X.astype(np.float64), y, width


def compare(layout, seed, n_rows, n_features, n_classes, weighted):
    rng, X, y, width = draw(seed, n_rows, n_features, n_classes)
    weight, offset = (rng.random(n_rows) + 0.1, rng.standard_normal((n_rows, width))) if weighted else (None, None)
    f = Objective(LAYOUTS[layout](X), y, C=2.0, sample_weight=weight, offset=offset)
    x, v = rng.standard_normal((2, f.size))
    coef, intercept = f.unpack(x)
    loss, slopes, p = reference.loss_terms(X, y, coef, intercept, weight, offset if weighted else 0.0)
    value, gradient = f(x)
    assert_allclose(value, 2 * loss + (coef**2).sum() / 2, rtol=1e-12)
    assert_allclose(gradient, np.column_stack([2 * slopes.T @ X + coef, 2 * slopes.sum(axis=0)]).ravel(), atol=1e-10)
    H = 2 * reference.hessian(X, p, weight) + np.diag(np.tile(np.append(np.ones(n_features), 0), width))
    assert_allclose(f.hessian(x), H, atol=1e-9)
    assert_allclose(f.hessp(x, v), H @ v, atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    st.integers(0, 99),
    st.integers(20, 300),
    st.integers(2, 70),
    st.sampled_from([2, 2, 3, 7, 18]),
    st.booleans(),
)
def test_objective_matches_numpy(layout, seed, n_rows, n_features, n_classes, weighted):
    compare(layout, seed, n_rows, n_features if n_classes < 10 else 9, n_classes, weighted)


@pytest.mark.parametrize("layout", ["C", "F", "csr"])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_many_parts_and_many_calls_add_up(layout, n_classes, monkeypatch):
    monkeypatch.setattr(threads, "parts", lambda work: 7)
    monkeypatch.setattr(matrix, "CALL_WORK", 500)
    monkeypatch.setattr("fastlogit.backends.grams.CALL_WORK", 500)
    compare(layout, 0, 1003, 21, n_classes, True)


@pytest.mark.parametrize("layout", ["C", "F", "csr"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_float32_products_moments_and_sampled_grams(layout, n_classes):
    rng, X, y, width = draw(1, 20000, 11, n_classes)
    data = prepare(inputs.as_matrix(LAYOUTS[layout](X)), np.float64, y).backend
    coef, v = rng.standard_normal((2, 12, width)) / 3
    H = reference.hessian(X, reference.loss_terms(X, y, coef[:-1].T, coef[-1])[2])
    assert_allclose(data.product(coef, np.float32)(v.astype(np.float32)).T.ravel(), H @ v.T.ravel(), atol=0.05)
    first, diagonal = data.moments(coef)
    assert_allclose(diagonal.T.ravel(), H.diagonal())
    assert_allclose(first, sum(H[12 * k : 12 * k + 12, 12 * k + 11] for k in range(width)))
    data.doubt_grams()
    data.evaluate(coef)
    exact, sampled = (np.triu(data.grams(coef, class_pairs(width, True), rows, np.float32)) for rows in (20000, 4000))
    assert 0 < np.abs(sampled - exact).max() < 0.1 * exact.max()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("margin", [-700.0, -40.0, 40.0, 700.0])
def test_loss_is_exact_in_both_tails(n_classes, margin):
    f = Objective(np.eye(n_classes), np.arange(n_classes), C=np.inf, fit_intercept=False)
    x = np.array([-margin, margin]) if n_classes == 2 else margin * np.eye(3).ravel()
    assert_allclose(f.value(x), n_classes * np.logaddexp(0, np.log(n_classes - 1) - margin), rtol=1e-13)
    assert_allclose(np.abs(f.gradient(x)).max(), special.expit(np.log(n_classes - 1) - margin), rtol=1e-13)


def test_sigmoid_logit_and_softmax():
    x = np.linspace(-700, 700, 100_001)
    assert_allclose(fastlogit.sigmoid(x), special.expit(x), rtol=1e-15)
    assert_allclose(fastlogit.sigmoid(np.float32(x / 10)), special.expit(np.float32(x / 10)), rtol=1e-6)
    assert_allclose(fastlogit.sigmoid([[-np.inf, 0], [np.inf, np.nan]]), [[0, 0.5], [1, np.nan]])
    assert fastlogit.logit(fastlogit.sigmoid(-3)) == pytest.approx(-3)
    assert_allclose(fastlogit.softmax([[1000.0, 1000.0 + np.log(3)]]), [[0.25, 0.75]])


@pytest.mark.parametrize("method", ["trust-ncg", "trust-exact", "L-BFGS-B"])
def test_scipy_minimises_the_objective(method):
    X, y = reference.gaussian(0, 200, 5)
    f = Objective(X, y, C=3)
    second = {"trust-ncg": {"hessp": f.hessp}, "trust-exact": {"hess": f.hessian}}.get(method, {})
    result = optimize.minimize(f, f.x0, jac=True, method=method, tol=1e-9, **second)
    assert_allclose(f.unpack(result.x)[0], reference.newton(X, y, 3)[0], atol=1e-4)


def test_kernels_are_right_without_avx512(python, tmp_path):
    script = """
        import test_kernels
        from fastlogit.kernels import simd
        for layout in ("C", "csr"):
            test_kernels.compare(layout, 0, 203, 37, 7, True)
        print(simd.VECTOR_BYTES)
    """
    assert python(script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "32"
