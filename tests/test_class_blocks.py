"""The aids of a weakly penalised softmax: each class's block, and the exact Hessian of the coefficients in use."""

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import ndimage, sparse
from sklearn.base import clone
from test_sweep import assert_optimal, force_route, problem

from fastlogit import LogisticRegression
from fastlogit.backends.base import Rows
from fastlogit.backends.memory import Memory
from fastlogit.core import tuning
from fastlogit.core.families import family_for
from fastlogit.core.matrix import NO_OFFSET, Dense
from fastlogit.kernels.families import Targets
from fastlogit.solvers import class_blocks, members


def images(seed, n_rows, side, n_classes):
    """Return blurred pictures of a few shapes, whose corners are nearly always blank, and their classes."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    shapes = rng.standard_normal((n_classes, side, side))
    pictures = 2 * ndimage.gaussian_filter(0.5 * shapes[y] + rng.standard_normal((n_rows, side, side)), (0, 2, 2))
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, side)] * 2))
    return np.maximum(pictures + 0.4 - 0.9 * radius**2, 0).reshape(n_rows, -1), y


@pytest.fixture
def calls(monkeypatch):
    """Return a list that gets "blocks" or "members" at each use of one."""
    seen = []

    def recording(label, function):
        def record(*arguments):
            seen.append(label)
            return function(*arguments)

        return record

    monkeypatch.setattr(class_blocks.ClassBlocks, "build", recording("blocks", class_blocks.ClassBlocks.build))
    monkeypatch.setattr(members, "minimise", recording("members", members.minimise))
    return seen


@pytest.mark.parametrize("form", ["rows", "columns", "half", "sparse"])
def test_the_members_hessian_is_part_of_the_whole(form):
    rng = np.random.default_rng(0)
    X, y = reference.gaussian(0, 1100, 90, 6)
    X = (X * (X > 0)).astype(np.float16)
    matrix = Dense(X if form == "half" else np.array(X, np.float64, order="F" if form == "columns" else "C"))
    weight, centre, coef = rng.integers(0, 3, len(y)) / 2, rng.random(90), rng.standard_normal((91, 6)) / 3
    rows = Rows(matrix.to_sparse() if form == "sparse" else matrix, Targets(y.astype(np.int32), weight, NO_OFFSET))
    mask = rng.random(coef.shape) < 0.6
    mask[:, 2] = mask[5] = False
    found = Memory(rows, family_for(6)).evaluate(coef).curvature.on_members(mask, centre)
    probabilities = reference.loss_terms(X, y, coef[:-1].T, coef[-1])[2]
    kept = mask.T.ravel()
    assert_allclose(found, reference.hessian(X - centre, probabilities, weight)[kept][:, kept], atol=1e-9)


@pytest.mark.parametrize(("C", "l1_ratio", "n_classes"), [(1e4, 0, 10), (10, 1, 10)])
def test_the_blocks_save_passes(C, l1_ratio, n_classes, monkeypatch):
    X, y = images(l1_ratio, 1200, 16, n_classes)
    monkeypatch.setattr(tuning, "BEARABLE_HESSIAN_WORK", 0)
    monkeypatch.setattr(tuning, "HANDOVER_STEPS", 100)
    model = LogisticRegression(C=C, l1_ratio=l1_ratio, solver="newton-cg", n_jobs=1)
    aided = clone(model).fit(X, y)
    monkeypatch.setattr(class_blocks, "_price", lambda *arguments, **options: np.inf)
    plain = clone(model).fit(X, y)
    assert aided.n_passes_ < 0.75 * plain.n_passes_
    values = [reference.objective(X, y, fit.coef_, fit.intercept_, C, l1_ratio) for fit in (aided, plain)]
    assert values[0] == pytest.approx(values[1], rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("aid", ["blocks, ridge", "blocks, lasso", "members"])
def test_awkward_problems(aid, seed, calls, monkeypatch):
    has_l1 = aid != "blocks, ridge"
    monkeypatch.setattr(tuning, "CG_BLOCK_COLUMNS", 5)
    monkeypatch.setattr(tuning, "MEMBER_CREDIT_PASSES", np.inf if aid == "members" else -np.inf)
    force_route(
        monkeypatch,
        None,
        *(("safe-proximal-cg", "proximal-newton") if has_l1 else ("safe-newton-cg", "newton-cholesky")),
    )
    X, y, weight, C = problem(seed, 1500, 15, 4)
    model = LogisticRegression(C=C, l1_ratio=float(has_l1)).fit(X, y, weight)
    assert aid.split(",")[0] in calls
    assert_optimal(model, X, y, weight)


@pytest.mark.parametrize("aid", ["blocks", "members"])
@pytest.mark.parametrize(
    "options",
    [{"fit_intercept": False}, {"reference_class": 1}, {"lower_bounds": -0.1, "upper_bounds": 0.3}, {"C": 1e-6}],
    ids=str,
)
def test_options_give_the_exact_methods_fit(aid, options, monkeypatch):
    X, y = reference.gaussian(2, 600, 12, 4)
    model = LogisticRegression(l1_ratio=1, tol=1e-6, **options)
    expected = model.set_params(solver="newton-cholesky").fit(X, y).predict_proba(X)
    monkeypatch.setattr(tuning, "MEMBER_CREDIT_PASSES", np.inf if aid == "members" else -np.inf)
    force_route(monkeypatch, None, "safe-proximal-cg", "proximal-newton")
    assert_allclose(model.set_params(solver="auto").fit(X, y).predict_proba(X), expected, atol=1e-4)


def test_members_of_categorical_columns(calls, monkeypatch):
    rng = np.random.default_rng(3)
    X, y = reference.gaussian(3, 900, 2, 3)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": pd.Categorical((y + rng.integers(0, 9, 900)) % 12)})
    force_route(monkeypatch, None, "safe-proximal-cg", "proximal-newton")
    model = LogisticRegression(l1_ratio=1).fit(frame, y)
    assert "members" in calls
    assert_optimal(model, sparse.csr_array(pd.get_dummies(frame, dtype=float).to_numpy()), y, None)
