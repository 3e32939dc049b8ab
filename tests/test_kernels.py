"""Every pass against plain NumPy, for each layout and family."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats

import fastlogit
from fastlogit import Objective
from fastlogit.backends.base import GramRequest, StepQuestion
from fastlogit.core import threads, tuning
from fastlogit.core.dual_passes import DualPasses
from fastlogit.core.matrix import NO_OFFSET
from fastlogit.data.dataset import Preparation, as_piece, prepare
from fastlogit.data.validation import as_matrix
from fastlogit.kernels.duality import DIVERGENCE, DualPoint, Primal
from fastlogit.kernels.families import Batch

pytestmark = pytest.mark.usefixtures("unconverted")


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


def backend(X, y, weight=None):
    return prepare(as_piece(as_matrix(X), np.float64, y, weight, None), Preparation()).backend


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
    monkeypatch.setattr(tuning, "CALL_WORK", 2000)
    compare(layout, 0, 1003, 21, n_classes, True)


@pytest.mark.parametrize("layout", ["C", "F", "csr"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_float32_products_moments_and_sampled_grams(layout, n_classes):
    rng, X, y, width = draw(1, 20000, 11, n_classes)
    data = backend(LAYOUTS[layout](X), y)
    coef, v = rng.standard_normal((2, 12, width)) / 3
    H = reference.hessian(X, reference.loss_terms(X, y, coef[:-1].T, coef[-1])[2])
    curvature = data.evaluate(coef).curvature
    assert_allclose(curvature.product(np.float32)(v.astype(np.float32)).T.ravel(), H @ v.T.ravel(), atol=0.05)
    first, diagonal = curvature.moments()
    assert_allclose(diagonal.T.ravel(), H.diagonal())
    assert_allclose(first, sum(H[12 * k : 12 * k + 12, 12 * k + 11] for k in range(width)))
    pairs = data.family.hessian_shape(coupled=False).pairs
    requests = (GramRequest(pairs, rows, np.float32, data.stats.frame, by_leverage=True) for rows in (20000, 4000))
    exact, sampled = (np.triu(curvature.grams(request)) for request in requests)
    assert 0 < np.abs(sampled - exact).max() < 0.1 * exact.max()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sparse_hessian_with_repeated_entries_and_an_offset_column(n_classes):
    counts, y = reference.text(0, 500, 300, n_classes, length=3, tfidf=False)
    X = sparse.hstack([counts, 2000 + np.arange(500.0)[:, None] % 7], format="csr")
    halves = sparse.csr_matrix((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)
    f = Objective(halves, y, C=np.inf)
    x = np.random.default_rng(0).standard_normal(f.size) / 2000
    p = reference.loss_terms(X, y, *f.unpack(x))[2]
    assert_allclose(f.hessian(x), reference.hessian(X, p), rtol=1e-9, atol=1e-6)


@pytest.mark.parametrize("layout", ["C", "F", "csr"])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_duality_gap_matches_numpy(layout, n_classes):
    rng, X, y, width = draw(2, 700, 9, n_classes)
    weight = rng.random(700)
    weight /= weight.mean()
    coef = rng.standard_normal((10, width))
    q = special.softmax(rng.standard_normal((700, n_classes)), axis=1)
    slopes = np.ascontiguousarray((q - np.eye(n_classes)[y])[:, -width:])
    data = backend(LAYOUTS[layout](X), y, weight)
    matrix = data.local.matrix
    batch = Batch(np.array([y, y[::-1]], np.int32), weight[None], NO_OFFSET)
    both = np.vstack([slopes.T, np.zeros((width, 700))])
    passes = DualPasses(matrix, batch)
    primal = Primal(np.hstack([coef, coef]), 0.5)
    gradient, totals = passes.add_up(DualPoint(both, np.ones((2, n_classes))), primal, has_gradient=True, compares=True)
    losses, divergences, n_shifted = totals.T
    loss, _, p = reference.loss_terms(X, y, coef[:-1].T, coef[-1], weight)
    p = np.column_stack([1 - p, p]) if n_classes == 2 else p
    assert_allclose(losses, [loss, reference.loss_terms(X, y[::-1], coef[:-1].T, coef[-1], weight)[0]])
    assert weight @ special.kl_div(q, p).sum(axis=1) <= divergences[0]
    assert_allclose(gradient[:-1, :width], X.T @ (weight[:, None] * slopes), atol=1e-10)
    assert not gradient[:, width:].any()
    assert n_shifted[0] == np.count_nonzero(np.abs(q - p).max(axis=1) > 0.5)
    # The bound on the divergence is close where the two points are.
    near = special.softmax(np.log(p + 1e-300) + 0.01 * rng.standard_normal(p.shape), axis=1)
    dual = DualPoint((near - np.eye(n_classes)[y])[:, -width:].T.copy(), np.ones((1, n_classes)))
    bound = passes.add_up(dual, Primal(coef, 0.5), has_gradient=False, compares=True)[1][0, DIVERGENCE]
    assert 1 <= bound / (weight @ special.kl_div(near, p).sum(axis=1)) <= 1.02
    # With an intercept, slopes that are nearly balanced are made exactly so.
    dual = DualPoint(slopes.T / 2, np.ones((1, n_classes)))
    passes.balance(dual)
    assert_allclose(passes.add_up(dual, primal, has_gradient=True, compares=False)[0][-1], 0, atol=1e-10)


@pytest.mark.parametrize("layout", ["C", "F", "csr"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_effect_of_a_step_and_the_line_match_numpy(layout, n_classes):
    rng, X, y, width = draw(3, 900, 6, n_classes)
    coef, direction = rng.standard_normal((2, 7, width)) * [[[1.0]], [[0.2]]]
    data = backend(LAYOUTS[layout](X), y)
    loss, slopes, p = reference.loss_terms(X, y, (coef + direction)[:-1].T, (coef + direction)[-1])
    before = reference.loss_terms(X, y, coef[:-1].T, coef[-1])[2]
    effect = data.evaluate(coef).curvature.effect_of(StepQuestion(direction, 0.05, np.zeros(6), None))
    assert_allclose(effect.product.T.ravel(), reference.hessian(X, before) @ direction.T.ravel(), atol=1e-10)
    assert effect.n_shifted == np.count_nonzero(np.abs(p - before).max(axis=1) > 0.05)
    variance = before * (1 - before)
    lost = variance * (p * (1 - p) < 0.9 * variance)
    assert_allclose(effect.fading_diagonal[:-1], (X**2).T @ lost)
    losses, derivatives = data.along(coef, direction).at(np.ones(1))
    assert_allclose([*losses, *derivatives], [loss, np.sum(slopes * (X @ direction[:-1] + direction[-1]))])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit", stats.norm(), stats.t(3)])
def test_hessian_is_the_derivative_of_the_gradient(link):
    X, y = reference.gaussian(0, 300, 3)
    f = Objective(X, y, link=link)
    x = np.array([0.5, -1.0, 0.7, 0.3])
    differences = np.array([f.gradient(x + h) - f.gradient(x - h) for h in 1e-6 * np.eye(4)]) / 2e-6
    assert_allclose(f.hessian(x), differences, rtol=1e-5, atol=1e-5)
    assert_allclose(f.hessp(x, x), differences @ x, rtol=1e-5, atol=1e-5)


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


@pytest.mark.parametrize("n_rows", [50, 40_000])
def test_objective_checks_and_converts_its_argument(n_rows):
    f = Objective(*reference.gaussian(0, n_rows, 3), C=np.inf)
    value, gradient = f(np.arange(4.0))
    for same in ([0, 1, 2, 3], np.arange(4), np.arange(4.0).repeat(2)[::2], np.broadcast_to(np.arange(4.0), 4)):
        assert f(same)[0] == value and np.array_equal(f(same)[1], gradient)
    for bad, cause in (([0, np.nan, 0, 0], "NaN"), ([0, 0, 0, np.inf], "infinity"), ([0.0] * 5, "shape")):
        with pytest.raises(ValueError, match=f"x .*{cause}"):
            f(np.array(bad))
