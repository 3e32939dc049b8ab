"""Fits that are made together, or in one compiled call, are each as good as one made alone by plain NumPy."""

import pickle

import numpy as np
import pytest
import reference
from memory import traced
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV, OneVsRestLogisticRegression, logistic_path
from fastlogit.data.dataset import Preparation, as_piece, prepare
from fastlogit.data.validation import as_matrix
from fastlogit.kernels import path as path_kernel
from fastlogit.solvers import duality
from fastlogit.solvers.penalty import elastic_net
from fastlogit.solvers.problem import Models, Problem

LAYOUTS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "float32": np.float32, "csr": sparse.csr_array}


def gap(X, y, coef, intercept, C, l1_ratio=0.0, weight=None, **options):
    """Return how far, relatively, a fit is above what an independent solver reaches."""
    X = X.astype(np.float64)
    fit = (np.atleast_2d(coef).astype(np.float64), np.atleast_1d(intercept).astype(np.float64))
    if l1_ratio or options:
        least = reference.split_lbfgs(X, y, fit, C, l1_ratio, weight, **options)
    else:
        least = reference.objective(X, y, *reference.newton(X, y, C, weight), C, 0.0, weight)
    return reference.objective(X, y, *fit, C, l1_ratio, weight, **options) / least - 1


def tagged(seed, n_rows=1500, n_features=60, n_labels=21):
    """Return rows of length 1, and labels that have from one positive to half of the rows."""
    rng = np.random.default_rng(seed)
    X = rng.gamma(1, size=(n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.2) + np.eye(n_features)[0] / 9
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    scores = X @ rng.standard_normal((n_features, n_labels)) * 4 + rng.logistic(size=(n_rows, n_labels))
    counts = rng.permutation(np.geomspace(1, n_rows / 2, n_labels).astype(int))
    return X, (np.argsort(np.argsort(-scores, axis=0), axis=0) < counts).astype(int)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_label_of_a_batch_is_at_its_own_optimum(layout, is_weighted, n_jobs):
    X, Y = tagged(0)
    X = LAYOUTS[layout](X)
    rng = np.random.default_rng(1)
    weight = np.where(Y[:, Y.sum(axis=0) < 20].any(axis=1), 3.0, rng.integers(0, 4, len(Y))) if is_weighted else None
    C = 10 ** rng.uniform(-2, 1, Y.shape[1])
    model = OneVsRestLogisticRegression(C=C, n_jobs=n_jobs).fit(X, Y, weight)
    assert model.strategy_.startswith("dual-epochs")
    assert model.converged_.all()
    for label, y in enumerate(Y.T):
        assert gap(X, y, model.coef_[label], model.intercept_[label], C[label], weight=weight) < 1e-6


@pytest.mark.parametrize("layout", ["C", "csr"])
def test_labels_that_epochs_cannot_finish_are_fitted_alone(layout):
    X, Y = tagged(1)
    X[:, 1] = 2000 + 30 * X[:, 1]
    X[5, 2] = 1e6
    Y[:, 3] = 0
    with pytest.warns(UserWarning, match="constant probability"):
        model = OneVsRestLogisticRegression().fit(LAYOUTS[layout](X), Y)
    assert model.converged_.all()
    assert not model.coef_[3].any()
    for label in np.flatnonzero(Y.any(axis=0)):
        assert gap(X, Y[:, label], model.coef_[label], model.intercept_[label], 1.0) < 1e-6


@pytest.mark.parametrize("seed", range(24))
def test_every_point_of_a_path_is_at_its_optimum(seed):
    rng = np.random.default_rng(seed)
    n_classes = 2 + seed % 2
    n_rows, n_features = [(60, 300), (2500, 25), (400, 150)][seed % 3]
    X, y = reference.gaussian(seed, n_rows, n_features, n_classes)
    X[:, 1] = X[:, 0] if rng.random() < 0.3 else X[:, 1] + 50 * rng.random()
    X = sparse.csr_array(X * (rng.random(X.shape) < 0.2)) if seed % 4 > 1 else X
    l1_ratio = rng.choice([1.0, 1.0, 0.4])
    weight = rng.integers(0, 4, n_rows) * 5.0 if rng.random() < 0.5 else None
    offset = rng.standard_normal((n_rows, n_classes if n_classes > 2 else 1)) * (rng.random() < 0.3)
    factor = rng.uniform(0.5, 2, n_features)
    options = {"sample_weight": weight, "offset": offset, "penalty_factor": factor, "n_jobs": 1 + 3 * (seed % 5 > 2)}
    path = logistic_path(X, y, l1_ratio=l1_ratio, alphas=60, eps=0.03, **options)
    assert path.converged.all()
    assert np.abs(path.coefs[0]).max() <= 1e-5 * offset.any()
    for at in (1, 20, 41, 59):
        fit = (path.coefs[at], path.intercepts[at])
        assert gap(X, y, *fit, path.Cs[at], l1_ratio, weight, offset=offset, factor=factor) < 1e-6


@pytest.mark.parametrize("options", [{"tol": 1e-8}, {"lower_bounds": -0.2}], ids=str)
def test_pieces_of_a_path_on_several_threads_keep_apart(options):
    X, y = reference.gaussian(0, 1500, 40, 6)
    alone, together = (logistic_path(X, y, alphas=90, l1_ratio=0.5, n_jobs=n, **options) for n in (1, 4))
    assert together.converged.all()
    assert_allclose(together.coefs, alone.coefs, atol=2e-3)


def test_the_finish_refuses_what_a_broken_kernel_proposes(monkeypatch):
    follow = path_kernel.follow

    def spoiled(loss, penalty, relative_gap, costs, points):
        end = follow(loss, penalty, relative_gap, costs, points)
        points.proposals[:] *= 1.02
        return end

    X, y = reference.gaussian(0, 3000, 200)
    expected = logistic_path(X, y, alphas=8)
    monkeypatch.setattr("fastlogit.solvers.active_set.path", type("Path", (), vars(path_kernel) | {"follow": spoiled}))
    assert_allclose(logistic_path(X, y, alphas=8).coefs, expected.coefs, atol=2e-3)


@pytest.mark.parametrize("seed", range(30))
def test_a_duality_gap_is_never_below_the_true_gap(seed):
    rng = np.random.default_rng(seed)
    n_classes = 2 + seed % 2
    l1_ratio = [0.0, 0.5, 1.0][seed % 3]
    X, y = reference.gaussian(seed, 200, 12, n_classes)
    fit = LogisticRegression(C=0.2, l1_ratio=l1_ratio).fit(X, y)
    least = reference.split_lbfgs(X, y, (fit.coef_, fit.intercept_), 0.2, l1_ratio)
    optimum = np.vstack([fit.coef_.T, fit.intercept_])
    sizes = (1e-8, 1e-3, 0.1, 3.0)
    coefs, duals = ([optimum + size * rng.standard_normal(optimum.shape) for size in sizes] for _ in range(2))
    slopes = np.vstack([reference.loss_terms(X, y, coef[:-1].T, coef[-1])[1].T for coef in duals])
    matrix = as_matrix(sparse.csr_array(X) if seed % 5 == 0 else X)
    data = prepare(as_piece(matrix, np.float64, y, None, None), Preparation()).backend
    models = Models.of(Problem(data, elastic_net(12, 1.0, l1_ratio)), np.full(4, 5.0))
    found = duality.measure(models, np.hstack(coefs), slopes, 0.01, None)
    values = np.array([reference.objective(X, y, coef[:-1].T, coef[-1], 0.2, l1_ratio) for coef in coefs])
    assert_allclose(found.value, values)
    assert (found.gap >= values - least - 1e-10).all()
    assert found.gap[0] < 1e-6 * least
    assert found.n_shifted[-1] > 0


@pytest.mark.parametrize("layout", ["csr", "float32"])
def test_every_fit_of_a_ridge_search_is_at_its_optimum(layout):
    X, Y = tagged(2, 900, 400)
    X = LAYOUTS[layout](X)
    y = Y[:, Y.sum(axis=0).argmax()]
    Cs = [1.0, 1e-3, 1e3, 0.1, 30.0, 5.0]
    weight = np.random.default_rng(0).uniform(1, 9, len(y))
    model = LogisticRegressionCV(Cs=Cs, cv=3).fit(X, y, weight)
    for fold, (train, _) in enumerate(StratifiedKFold(3).split(X, y)):
        for C, fit in zip(Cs, model.coefs_paths_[fold, 0], strict=True):
            assert gap(X[train], y[train], fit[:, :-1], fit[:, -1], C, weight=weight[train]) < 1e-6


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_wide_search_does_not_hold_its_dense_fits(l1_ratio):
    X, y = reference.text(0, 600, 3000, 3)
    X = sparse.csr_array((X.data, X.indices * 100, X.indptr), (600, 300_000))
    search = LogisticRegressionCV(Cs=np.geomspace(0.1, 10, 20), l1_ratios=[l1_ratio])
    search.fit(X[:, :5000], y)  # compile first
    with traced() as usage:
        search.fit(X, y)
    assert search.coefs_paths_.shape == (5, 1, 20, 3, 300_001)
    assert usage.peak < search.coefs_paths_.nbytes / 8


def test_fits_beyond_working_memory_go_to_a_file_and_come_back(tmp_path):
    X, y = reference.text(1, 2000, 9000, 3)
    expected = LogisticRegressionCV().fit(X, y)
    with config_context(working_memory=1):
        model = LogisticRegressionCV().fit(X, y)
    assert "coefs_paths_" not in vars(model)
    assert sum(fields[4].nbytes for fields in model._records if fields[4].flags.owndata) <= 2**20 / 8
    fastlogit.save(model, tmp_path / "search")
    for copy in (pickle.loads(pickle.dumps(model)), fastlogit.load(tmp_path / "search"), model):
        assert_array_equal(copy.scores_, expected.scores_)
        assert_array_equal(copy.coefs_paths_, expected.coefs_paths_)
    assert model.set_params(Cs=2).fit(X, y).coefs_paths_.shape[2] == 2


@pytest.mark.parametrize("seed", range(60))
def test_small_awkward_fits(seed):
    rng = np.random.default_rng(seed)
    X, y = reference.awkward(seed, int(rng.integers(30, 300)), int(rng.integers(2, 15)), 2 + seed % 2)
    if seed % 4 == 0:
        X[0, 0] += 10 ** rng.uniform(2, 7) * X[:, 0].std()
    weight = rng.integers(1, 5, len(y)) * 0.5 if seed % 3 == 0 else None
    C = 10 ** rng.uniform(-3, 3)
    l1_ratio = rng.choice([0, 0, 0.5, 1])
    X = LAYOUTS[rng.choice(["C", "F", "csr"])](X)
    model = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(X, y, weight)
    assert model.converged_
    assert gap(X, y, model.coef_, model.intercept_, C, l1_ratio, weight) < 1e-6


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_small_unpenalised_fit_is_compiled_only_where_its_optimum_exists(n_classes):
    X, y = reference.gaussian(0, 200, 5, n_classes, strength=1)
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.strategy_ == "active-set"
    assert np.abs(X.T @ reference.loss_terms(X, y, model.coef_, model.intercept_)[1]).max() < 1e-7
    X[:, 0] = (y == 1) & (np.arange(200) < 30)
    with pytest.warns(ConvergenceWarning, match="quasi-complete separation of the classes by column 0"):
        assert not model.fit(X, y).converged_


@pytest.mark.parametrize(("n_classes", "order"), [(2, "C"), (7, "C"), (40, "C"), (40, "F")])
def test_dense_epochs_reach_the_optimum(n_classes, order):
    X, y = reference.gaussian(0, 2000, 500, n_classes)
    X = np.asarray(X / np.sqrt(500) + 0.05, np.float32, order=order)
    model = LogisticRegression(C=2).fit(X, y)
    assert model.strategy_ == "dual-epochs"
    assert gap(X, y, model.coef_, model.intercept_, 2.0, factor=1.0) < 1e-6


@pytest.mark.parametrize("size", [1.0, 30.0])
def test_a_coefficient_that_only_rounding_holds_is_dropped(size):
    """The last column separates a few rows, and is otherwise a constant 1.7e12."""
    X, y = reference.gaussian(0, 20_000, 5)
    is_rare = np.arange(len(y)) % 128 == 0
    y[is_rare] = 1
    centred = np.column_stack([X, 1.3e11 * is_rare])
    expected = LogisticRegression().fit(centred, y)
    start = np.column_stack([expected.coef_[:, :5], [size], expected.intercept_ - 1.7e12 * size])
    model = LogisticRegression(C=1.0).fit(centred + np.eye(6)[5] * 1.7e12, y, coef_init=start)
    assert model.converged_
    assert abs(model.coef_[0, 5]) < 0.01
