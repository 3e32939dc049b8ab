"""Each fast route runs where it should, reaches the optimum by itself, and takes few passes.

A route that broke would hand over to a safe method and still be right, so only `strategy_` and `n_passes_` show it.
"""

import numpy as np
import pytest
from reference import gaussian, loss_terms, text

from fastlogit import LogisticRegression
from fastlogit.core.costs import Sizes
from fastlogit.core.families import family_for
from fastlogit.core.links import LOGIT
from fastlogit.solvers.penalty import elastic_net
from fastlogit.solvers.steps import Settings
from fastlogit.solvers.strategy import choose

# name: (data, parameters, the route, the most passes)
ROUTES = {
    "tiny": (lambda: gaussian(0, 200, 5), {}, "active-set", 8),
    "tiny, L1": (lambda: gaussian(0, 200, 5), {"l1_ratio": 1}, "active-set", 8),
    "tiny, sparse": (lambda: text(0, 300, 1500), {"C": 10}, "dual-epochs", 15),
    "tiny, sparse, elastic net": (lambda: text(0, 300, 1500), {"C": 10, "l1_ratio": 0.5}, "dual-epochs", 16),
    "tiny, sparse, L1": (lambda: text(0, 300, 1500), {"C": 3, "l1_ratio": 1}, "proximal-epochs > active-set", 20),
    "tiny, probit": (lambda: gaussian(0, 200, 5), {"link": "probit"}, "newton-cholesky", 14),
    "tiny, bounded": (lambda: gaussian(0, 200, 5), {"lower_bounds": -9}, "proximal-newton", 14),
    "medium": (lambda: gaussian(1, 5000, 40), {}, "active-set", 12),
    "medium, L1": (lambda: gaussian(1, 5000, 40), {"l1_ratio": 1, "C": 0.05}, "active-set", 12),
    "larger": (lambda: gaussian(1, 6000, 150), {}, "quasi-newton", 13),
    "larger, L1": (
        lambda: gaussian(1, 60_000, 90),
        {"l1_ratio": 1, "C": 0.05},
        "subsample > sampled-proximal-newton",
        7,
    ),
    "tall": (lambda: gaussian(2, 100_000, 20), {}, "subsample > quasi-newton", 4.6),
    "tall softmax": (lambda: gaussian(2, 100_000, 10, 4), {}, "subsample > quasi-newton", 7),
    "many classes": (lambda: gaussian(3, 6000, 60, 20), {}, "block-quasi-newton", 14),
    "wide": (lambda: gaussian(4, 50, 3000), {}, "row-space > active-set", 4.5),
    "wide, L1": (lambda: gaussian(4, 60, 3000), {"l1_ratio": 1}, "active-set", 14),
    "large and wide, L1": (
        lambda: gaussian(4, 600, 8000),
        {"l1_ratio": 1, "C": 0.03},
        "working-set > proximal-newton > active-set",
        20,
    ),
    "TF-IDF": (lambda: text(5, 8000, 20_000), {"C": 10}, "dual-epochs", 17),
    "TF-IDF softmax": (lambda: text(5, 8000, 20_000, 5), {"C": 10}, "dual-epochs", 21),
    "word counts": (lambda: text(6, 8000, 20_000, tfidf=False), {}, "dual-epochs", 30),
    "word counts, softmax": (lambda: text(6, 8000, 20_000, 5, tfidf=False), {}, "dual-epochs", 45),
    "word counts, named": (lambda: text(6, 8000, 20_000, tfidf=False), {"solver": "newton-cg"}, "newton-cg", 70),
    "TF-IDF, elastic net": (lambda: text(7, 8000, 20_000), {"l1_ratio": 0.5, "C": 3}, "dual-epochs", 17),
    "word counts, elastic net": (lambda: text(6, 8000, 20_000, 5, tfidf=False), {"l1_ratio": 0.5}, "dual-epochs", 50),
    "TF-IDF, L1": (
        lambda: text(7, 8000, 20_000),
        {"l1_ratio": 1, "C": 3},
        "proximal-epochs > working-set > proximal-cg",
        60,
    ),
    "TF-IDF, L1, named": (
        lambda: text(7, 8000, 20_000),
        {"l1_ratio": 1, "C": 3, "solver": "newton-cg"},
        "working-set > proximal-cg",
        80,
    ),
}


@pytest.mark.parametrize("n_jobs", [1, 4, 64])
@pytest.mark.parametrize("name", ROUTES)
def test_route_and_passes(name, n_jobs):
    make, parameters, route, most_passes = ROUTES[name]
    X, y = make()
    model = LogisticRegression(n_jobs=n_jobs, **parameters).fit(X, y)
    assert model.converged_
    assert model.strategy_ == route
    assert model.n_passes_ <= most_passes
    assert "link" in parameters or largest_violation(model, X, y) < 2e-3


@pytest.mark.parametrize("n_jobs", [1, 4])
@pytest.mark.parametrize("C", [1e4, 1e7])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_epochs_finish_a_weak_penalty_on_repeated_documents(n_classes, C, n_jobs):
    X, y = text(5, 3000, 20_000, n_classes)
    rows = np.arange(len(y))
    rows[:60:2] += 1  # the two of a pair mostly have different labels
    X = X[rows]
    weight = np.random.default_rng(0).integers(0, 3, len(y))
    model = LogisticRegression(C=C, n_jobs=n_jobs).fit(X, y, weight)
    assert model.strategy_ == "dual-epochs"
    assert model.n_passes_ < 160
    # Next to no penalty leaves each pair the weighted shares of its labels.
    counts = (np.eye(n_classes)[y] * weight[:, None])[:60].reshape(30, 2, -1).sum(axis=1)
    has_weight = counts.any(axis=1)
    shares = counts[has_weight] / counts[has_weight].sum(axis=1, keepdims=True)
    assert np.count_nonzero(shares.max(axis=1) < 1) > 3
    np.testing.assert_allclose(model.predict_proba(X[:60:2])[has_weight], shares, atol=0.01)


def largest_violation(model, X, y):
    """Return the length of the least subgradient, over that of the loss's gradient at zero coefficients."""
    coef = model.coef_.T
    gradient = X.T @ loss_terms(X, y, model.coef_, model.intercept_)[1] + (1 - model.l1_ratio) / model.C * coef
    l1 = model.l1_ratio / model.C
    least = np.where(coef == 0, np.maximum(np.abs(gradient) - l1, 0), gradient + l1 * np.sign(coef))
    at_zero = X.T @ loss_terms(X, y, 0 * model.coef_, model.intercept_)[1]
    return np.linalg.norm(least) / np.linalg.norm(at_zero)


@pytest.mark.parametrize("solver", ["newton-cg", "newton-cholesky"])
def test_a_named_solver_runs(solver):
    assert LogisticRegression(solver=solver).fit(*gaussian(2, 50_000, 20)).strategy_ == solver


def test_a_fast_method_in_trouble_hands_over():
    X, y = gaussian(8, 3000, 30)
    X = X @ np.linalg.qr(X[:30])[0] * np.geomspace(1, 1e-5, 30) @ np.linalg.qr(X[30:60])[0]
    model = LogisticRegression(C=1e12, solver="newton-cg").fit(X, y)
    assert model.converged_
    assert model.strategy_.startswith("newton-cg > ")
    assert model.n_passes_ < 200


def test_blocks_take_the_same_route_as_memory():
    X, y = gaussian(2, 100_000, 20)
    blocks = list(zip(np.array_split(X, 10), np.array_split(y, 10), strict=True))
    model = LogisticRegression().fit_blocks(blocks)
    assert model.strategy_ == "subsample > quasi-newton"
    assert model.n_passes_ <= 6


def test_verbose_prints_the_strategy(capsys):
    model = LogisticRegression(verbose=1).fit(*gaussian(4, 50, 3000))
    assert f"fastlogit: {model.strategy_}" in capsys.readouterr().err


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize("n_features", [1, 100, 10**4, 10**7])
@pytest.mark.parametrize("n_classes", [2, 50])
def test_every_ladder_ends_on_a_safe_method_that_fits_in_memory(l1_ratio, n_features, n_classes):
    family = family_for(n_classes, LOGIT)
    sizes = Sizes(10**6, n_features, family.n_outputs, True, 1e9, 0.0, 1e3, 1e8)
    ladder = choose(sizes, elastic_net(n_features, 1.0, l1_ratio), family, Settings(), 2, has_coef=False).ladder
    is_small = sizes.n_coefficients < 9000
    exact, iterative = ("proximal-newton", "safe-proximal-cg") if l1_ratio else ("newton-cholesky", "safe-newton-cg")
    assert ladder[-1].name == (exact if is_small else iterative)
