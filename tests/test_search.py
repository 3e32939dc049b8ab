"""Paths, cross-validation and their plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from fastlogit import LogisticRegression, LogisticRegressionCV, logistic_path, plot


@pytest.mark.parametrize(
    "options", [{}, {"l1_ratio": 0.5}, {"penalty_factor": np.arange(120) % 60 / 20}, {"lower_bounds": 0}]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_path_starts_where_the_first_coefficient_enters(n_classes, options):
    X, y = reference.gaussian(0, 150, 120, n_classes)
    options = {"l1_ratio": 1.0} | options
    path, factor = (
        logistic_path(X, y, alphas=8, eps=0.05, **options),
        options.get("penalty_factor", np.ones(120)),
    )
    assert not path.coefs[0][:, factor > 0].any()
    assert LogisticRegression(alpha=0.98 * path.alphas[0], **options).fit(X, y).coef_[:, factor > 0].any()
    for C, coef, intercept in zip(path.Cs, path.coefs, path.intercepts, strict=True):
        shared = {"C": C, "l1_ratio": options["l1_ratio"], "factor": factor}
        best = reference.split_lbfgs(X, y, (coef, intercept), lower=options.get("lower_bounds", -np.inf), **shared)
        assert reference.objective(X, y, coef, intercept, **shared) / best - 1 < 1e-6


def test_ridge_path_with_a_given_grid():
    X, y = reference.gaussian(0, 300, 6)
    path = logistic_path(X, y, l1_ratio=0, Cs=[1, 0.01, np.inf])
    assert_array_equal(path.alphas, [100, 1, 0])
    assert_allclose(path.coefs, [reference.newton(X, y, C)[0] for C in path.Cs], atol=1e-4)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "f1_macro", "neg_brier_score"])
@pytest.mark.parametrize("problem", [lambda: reference.gaussian(0, 400, 8), lambda: reference.text(0, 400, 900, 3)])
def test_search_equals_a_grid_search(problem, scoring):
    X, y = problem()
    weight, Cs, ratios = np.random.default_rng(0).random(len(y)), [10, 0.3, 2], [0, 0.5]
    ours = LogisticRegressionCV(Cs=Cs, l1_ratios=ratios, cv=3, scoring=scoring, tol=1e-7).fit(X, y, weight)
    grid = GridSearchCV(LogisticRegression(tol=1e-7), {"C": Cs, "l1_ratio": ratios}, cv=3, scoring=scoring)
    grid.fit(X, y, sample_weight=weight)
    assert_allclose(ours.scores_.mean(axis=0).T.ravel(), grid.cv_results_["mean_test_score"], atol=1e-5)
    assert {"C": ours.C_, "l1_ratio": ours.l1_ratio_} == grid.best_params_
    assert_allclose(ours.predict_proba(X), grid.predict_proba(X), atol=1e-4)
    assert ours.score(X, y) == pytest.approx(grid.score(X, y), abs=1e-5)


def test_folds_side_by_side_give_the_same_search():
    X, y = reference.text(0, 12_000, 5000)
    shared, alone = (LogisticRegressionCV(Cs=[0.003, 1, 100], n_jobs=n_jobs).fit(X, y) for n_jobs in (2, 1))
    assert_allclose(shared.scores_, alone.scores_, rtol=1e-3)
    assert shared.C_ == alone.C_


def test_attribute_layouts_and_no_refit():
    X, y = reference.gaussian(0, 200, 4, 3)
    model = LogisticRegressionCV(alphas=[1, 50, 5], cv=4, refit=False).fit(X, y)
    assert model.coefs_paths_.shape == (4, 1, 3, 3, 5)
    best = model.coefs_paths_[np.arange(4), 0, model.scores_[:, 0].argmax(axis=1)]
    assert_allclose(model.coef_, best.mean(axis=0)[:, :4])
    legacy = clone(model).set_params(l1_ratios=[0], use_legacy_attributes=True).fit(X, y)
    assert_array_equal(legacy.scores_[2], model.scores_.swapaxes(1, 2))
    assert_array_equal(legacy.coefs_paths_[1], model.coefs_paths_[:, :, :, 1].swapaxes(1, 2))
    assert_array_equal(legacy.C_, [model.C_] * 3)


def test_groups_reach_the_splitter():
    X, y = reference.gaussian(0, 200, 4)
    groups = np.arange(200) % 7
    with config_context(enable_metadata_routing=True):
        routed = LogisticRegressionCV(cv=GroupKFold(3)).fit(X, y, groups=groups)
    assert_array_equal(routed.scores_, LogisticRegressionCV(cv=GroupKFold(3).split(X, y, groups)).fit(X, y).scores_)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        LogisticRegressionCV(cv=GroupKFold(3)).fit(X, y, groups=groups)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_missing_from_a_fold(n_classes):
    X, y = reference.gaussian(0, 90, 3)
    y = np.append(2, y[1:] * (n_classes == 3))
    with pytest.warns(UserWarning, match=r"Classes \[2\] are missing from training fold 0"):
        model = LogisticRegressionCV(cv=KFold(3)).fit(X, y)
    assert np.isfinite(model.scores_).all()
    assert len(model.classes_) == n_classes


def test_plots_draw_the_data(capsys):
    X, y = reference.gaussian(0, 200, 3)
    path = logistic_path(pd.DataFrame(X, columns=["$a^$", "_b", "c\x1b"]), y, alphas=5)
    ax = plot.coefficient_path(path, plt.subplots()[1])
    ax.figure.canvas.draw()
    assert {text.get_text() for text in ax.get_legend().get_texts()} == {"$a^$", "_b", "c\\x1b"}
    assert_array_equal(ax.lines[0].get_ydata(), path.coefs[:, 0, np.abs(path.coefs[-1]).argmax()])
    model = LogisticRegressionCV(verbose=1).fit(X, y)
    assert "50/50" in capsys.readouterr().err
    curve, mark = plot.validation_curve(model).lines
    assert_allclose(curve.get_ydata(), model.scores_.mean(axis=0)[0])
    assert mark.get_xdata()[0] == model.C_
    plt.close("all")


@pytest.mark.filterwarnings("ignore:Only one class is present")
def test_the_validation_curve_leaves_out_a_fold_with_no_score():
    X, y = reference.gaussian(0, 200, 3)
    folds = [*KFold(2).split(X), (np.arange(200), np.flatnonzero(y))]
    model = LogisticRegressionCV(Cs=3, cv=folds, scoring="roc_auc").fit(X, y)
    assert np.isnan(model.scores_[2]).all()
    assert_allclose(plot.validation_curve(model).lines[0].get_ydata(), model.scores_[:2, 0].mean(axis=0))
    plt.close("all")


def test_plots_name_what_they_need():
    X, y = reference.gaussian(0, 200, 3)
    with pytest.raises(TypeError, match="result of logistic_path"):
        plot.coefficient_path(LogisticRegression())
    with pytest.raises(ValueError, match="'top'"):
        plot.coefficient_path(logistic_path(X, y, alphas=2), top=-1)
    with pytest.raises(TypeError, match="LogisticRegressionCV"):
        plot.validation_curve(LogisticRegression())
    with pytest.raises(TypeError, match="a fitted"):
        plot.validation_curve(LogisticRegressionCV())


@pytest.mark.parametrize("ratios", [["a"], [0.5, "0.5"], [1j], [1.5], [np.nan], []])
def test_bad_l1_ratios_are_named(ratios):
    with pytest.raises(ValueError, match="l1_ratios must be"):
        LogisticRegressionCV(l1_ratios=ratios).fit(*reference.gaussian(0, 40, 2, 2))
