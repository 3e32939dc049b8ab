"""For any set of options, fit, a path, a search's refit and blocks reach one optimum."""

from typing import Any, NamedTuple

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import config_context

from fastlogit import LogisticRegression, LogisticRegressionCV, logistic_path

DISTRIBUTIONS = {"probit": stats.norm, "cloglog": stats.gumbel_l}
N_ROWS = 1500
N_FEATURES = 8


class Case(NamedTuple):
    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    offset: np.ndarray | None
    C: float
    l1_ratio: float
    options: dict[str, Any]


@st.composite
def cases(draw):
    seed = draw(st.integers(0, 10**6))
    # Hypothesis likes to repeat most of an example. Choices made from its seed cover more combinations.
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n_classes = pick(2, 3)
    X = rng.standard_normal((N_ROWS, N_FEATURES)) * (rng.random((N_ROWS, N_FEATURES)) < 0.6)
    y = reference.labels(rng, X, n_classes)
    X *= 10.0 ** rng.uniform(-1, 1, N_FEATURES)
    options = {
        "fit_intercept": pick(True, True, False),
        "class_weight": pick(None, "balanced", {0: 3.0}),
        "penalty_factor": pick(None, rng.choice([0.0, 0.5, 4.0], N_FEATURES)),
        "lower_bounds": pick(None, None, 0.0, rng.choice([-np.inf, -0.2, 0.05], N_FEATURES)),
        "upper_bounds": pick(None, None, 0.3),
        "link": pick("logit", *DISTRIBUTIONS) if n_classes == 2 else "logit",
        "reference_class": pick(None, 0, 2) if n_classes == 3 else None,
    }
    return Case(
        X=pick(np.asarray, sparse.csr_matrix)(X),
        y=y,
        weight=pick(None, rng.integers(4, size=N_ROWS) * 0.7),
        offset=pick(None, 0.5 * rng.standard_normal(N_ROWS if n_classes == 2 else (N_ROWS, n_classes))),
        C=pick(0.003, 0.05, 1.0, 100.0, np.inf),
        l1_ratio=pick(0.0, 0.0, 0.4, 1.0),
        options=options,
    )


def row_weights(case):
    weight = np.ones(N_ROWS) if case.weight is None else case.weight
    if case.options["class_weight"] == "balanced":
        totals = np.bincount(case.y, weight)
        return weight * (totals.mean() / totals)[case.y]
    return weight * np.where(case.y == 0, 3.0, 1.0) if case.options["class_weight"] else weight


def evaluate(case, coef, intercept):
    """Return the objective and the probabilities, by NumPy and SciPy."""
    offset = 0.0 if case.offset is None else case.offset
    weight = row_weights(case)
    if (link := DISTRIBUTIONS.get(case.options["link"])) is None:
        loss, _, probabilities = reference.loss_terms(case.X, case.y, coef, intercept, weight, offset)
    else:
        scores = case.X @ coef[0] + intercept[0] + offset
        loss = -weight @ np.where(case.y, link.logcdf(scores), link.logsf(scores))
        probabilities = link.cdf(scores)
    factor = 1.0 if case.options["penalty_factor"] is None else case.options["penalty_factor"]
    penalty = np.sum(factor * (case.l1_ratio * np.abs(coef) + (1 - case.l1_ratio) / 2 * coef**2))
    return loss + penalty / case.C, probabilities


def by_fit(case):
    model = LogisticRegression(C=case.C, l1_ratio=case.l1_ratio, **case.options)
    model.fit(case.X, case.y, case.weight, offset=case.offset)
    return model.coef_, model.intercept_


def by_path(case):
    data = {"sample_weight": case.weight, "offset": case.offset}
    path = logistic_path(case.X, case.y, Cs=[1e-3, case.C], l1_ratio=case.l1_ratio, **data, **case.options)
    return path.coefs[-1], path.intercepts[-1]


def by_search(case):
    model = LogisticRegressionCV(Cs=[case.C], l1_ratios=[case.l1_ratio], cv=2, **case.options)
    model.fit(case.X, case.y, case.weight, offset=case.offset)
    return model.coef_, model.intercept_


def by_blocks(case):
    cuts = [slice(0, 400), slice(400, 410), slice(410, None)]
    arrays = (case.X, case.y, case.weight, case.offset)
    blocks = [tuple(None if array is None else array[cut] for array in arrays) for cut in cuts]
    with config_context(working_memory=0.25):  # too little to gather the blocks
        model = LogisticRegression(C=case.C, l1_ratio=case.l1_ratio, **case.options).fit_blocks(blocks)
    assert model.n_passes_ > 2
    return model.coef_, model.intercept_


def assert_constraints_hold(options, coef, intercept):
    pinned = options["reference_class"]
    if pinned is not None:
        assert not coef[pinned].any()
        assert intercept[pinned] == 0
        coef = np.delete(coef, pinned, axis=0)
    assert options["fit_intercept"] or not intercept.any()
    assert options["lower_bounds"] is None or (coef >= options["lower_bounds"]).all()
    assert options["upper_bounds"] is None or (coef <= options["upper_bounds"]).all()


@pytest.mark.filterwarnings("error")
@settings(max_examples=100)
@given(cases())
def test_every_entry_point_reaches_the_same_optimum(case):
    best, expected = evaluate(case, *by_fit(case))
    for way in (by_fit, by_path, by_search, by_blocks):
        coef, intercept = way(case)
        assert_constraints_hold(case.options, coef, intercept)
        value, probabilities = evaluate(case, coef, intercept)
        assert value == pytest.approx(best, rel=1e-6), way.__name__
        assert_allclose(probabilities, expected, atol=5e-3, err_msg=way.__name__)


@settings(max_examples=40)
@given(cases())
def test_no_coefficient_can_improve_on_that_optimum(case):
    coef, intercept = by_fit(case)
    start = np.column_stack([coef, intercept])
    lower = np.full(start.shape, -np.inf)
    upper = np.full(start.shape, np.inf)
    if case.options["lower_bounds"] is not None:
        lower[:, :-1] = case.options["lower_bounds"]
    if case.options["upper_bounds"] is not None:
        upper[:, :-1] = case.options["upper_bounds"]
    if not case.options["fit_intercept"]:
        lower[:, -1] = upper[:, -1] = 0.0
    if (pinned := case.options["reference_class"]) is not None:
        lower[pinned] = upper[pinned] = 0.0
    best = evaluate(case, coef, intercept)[0]
    # The objective is convex, and its kinks and bounds lie along the axes. So at any other point some axis leads down.
    for at in np.ndindex(start.shape):
        for step in (-0.01, 0.01):
            moved = start.copy()
            moved[at] = np.clip(start[at] + step, lower[at], upper[at])
            assert evaluate(case, moved[:, :-1], moved[:, -1])[0] > best * (1 - 1e-6)


def dask_inputs(kind):
    """Return the arguments of a fit in memory, and the same as Dask collections."""
    da = pytest.importorskip("dask.array")
    dd = pytest.importorskip("dask.dataframe")
    X, y = reference.gaussian(0, 600, 4)
    rng = np.random.default_rng(0)
    local = {"X": X, "y": y, "sample_weight": rng.random(600), "offset": rng.standard_normal(600)}
    if kind == "array":
        return local, {name: da.from_array(values, (250, *values.shape[1:])) for name, values in local.items()}
    columns = dict(zip("abcd", X.T, strict=True)) | {name: local[name] for name in local if name != "X"}
    frame = dd.from_dict(columns, npartitions=3)
    return local, {name: frame[list("abcd") if name == "X" else name] for name in local}


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_path_takes_dask_collections(kind):
    local, lazy = dask_inputs(kind)
    expected = logistic_path(**local, alphas=4)
    path = logistic_path(**lazy, alphas=4)
    assert_allclose(path.alphas, expected.alphas, rtol=1e-6)
    assert_allclose(path.coefs, expected.coefs, atol=1e-3)
    assert_allclose(path.intercepts, expected.intercepts, atol=1e-3)
    assert_array_equal(path.feature_names, list("abcd") if kind == "frame" else None)


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_a_search_takes_dask_collections(kind):
    local, lazy = dask_inputs(kind)
    expected = LogisticRegressionCV(Cs=3, cv=3).fit(**local)
    model = LogisticRegressionCV(Cs=3, cv=3).fit(**lazy)
    assert_allclose(model.scores_, expected.scores_, atol=1e-4)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    assert model.score(lazy["X"], lazy["y"]) == pytest.approx(expected.score(local["X"], local["y"]), abs=1e-4)
