"""A search scores its folds as scikit-learn does, whatever the labels, and with every option of the model."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model, metrics
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

from fastlogit import LogisticRegression, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("error", "ignore:'C' was deprecated:FutureWarning")  # by scikit-learn 1.10

CS = [0.003, 1.0]
LABELS = {"strings": np.array(["ham", "spam", "virus"]), "gaps": np.array([-7, 4, 30]), "from one": np.arange(1, 4)}
SHARED = ["accuracy", "balanced_accuracy", "f1_macro", "matthews_corrcoef", "neg_brier_score", "neg_log_loss"]
SCORERS = {
    2: [*SHARED, "average_precision", "f1", "jaccard", "precision", "recall", "roc_auc"],
    3: [*SHARED, "d2_log_loss_score", "f1_weighted", "roc_auc_ovo", "roc_auc_ovr", "top_k_accuracy"],
}


def exact(**options):
    return linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10, **options)


def fold_scores(grid, name="score"):
    return np.array([grid.cv_results_[f"split{fold}_test_{name}"] for fold in range(grid.n_splits_)])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scorers_agree_with_a_grid_search_for_any_labels(n_classes):
    X, y = reference.gaussian(0, 240, 4, n_classes)
    grid = GridSearchCV(exact(), {"C": CS}, cv=3, scoring=SCORERS[n_classes], refit=False).fit(X, y)
    for scoring in SCORERS[n_classes]:
        for kind, labels in LABELS.items():
            model = LogisticRegressionCV(Cs=CS, cv=3, scoring=scoring, tol=1e-7).fit(X, labels[y])
            assert_allclose(model.scores_[:, 0], fold_scores(grid, scoring), atol=1e-6, err_msg=f"{scoring}, {kind}")
            expected = metrics.get_scorer(scoring)(exact(C=model.C_).fit(X, y), X, y)
            assert model.score(X, labels[y]) == pytest.approx(expected, abs=1e-6), (scoring, kind)


@pytest.mark.parametrize(
    "scoring",
    [
        metrics.make_scorer(metrics.recall_score, pos_label="ham"),
        metrics.make_scorer(metrics.recall_score, labels=["ham"], average="macro", pos_label=None),
        lambda model, X, y: model.predict_proba(X)[y == "spam", 1].mean(),
    ],
    ids=["pos_label", "labels", "function"],
)
def test_a_users_scorer_sees_the_labels_and_keeps_its_arguments(scoring):
    X, y = reference.gaussian(1, 240, 4)
    y = LABELS["strings"][y]
    grid = GridSearchCV(exact(), {"C": CS}, cv=3, scoring=scoring).fit(X, y)
    model = LogisticRegressionCV(Cs=CS, cv=3, scoring=scoring, tol=1e-7).fit(X, y)
    assert_allclose(model.scores_[:, 0], fold_scores(grid), atol=1e-6)


@pytest.mark.parametrize(
    "scoring",
    [
        metrics.make_scorer(metrics.f1_score, average="macro"),
        metrics.make_scorer(metrics.fbeta_score, beta=2),
        metrics.make_scorer(metrics.average_precision_score, average="weighted", response_method="predict_proba"),
    ],
    ids=["macro", "binary", "ranking"],
)
def test_a_users_scorer_needs_no_pos_label_for_strings(scoring):
    X, y = reference.gaussian(1, 240, 4)
    grid = GridSearchCV(exact(), {"C": CS}, cv=3, scoring=scoring).fit(X, y)
    model = LogisticRegressionCV(Cs=CS, cv=3, scoring=scoring, tol=1e-7).fit(X, LABELS["strings"][y])
    assert_allclose(model.scores_[:, 0], fold_scores(grid), atol=1e-6)


# For each scorer, its value from the labels, the probabilities and all the classes.
PROBABILITY_METRICS = {
    "neg_log_loss": lambda y, p, classes: -metrics.log_loss(y, p, labels=classes),
    "neg_brier_score": lambda y, p, classes: -metrics.brier_score_loss(y, p, labels=classes),
    "top_k_accuracy": lambda y, p, classes: metrics.top_k_accuracy_score(y, p, labels=classes),
    "d2_log_loss_score": lambda y, p, classes: metrics.d2_log_loss_score(y, p, labels=classes),
    "accuracy": lambda y, p, classes: np.mean(classes[p.argmax(axis=1)] == y),
}


@pytest.mark.parametrize("scoring", PROBABILITY_METRICS)
def test_rows_that_lack_a_class_are_scored(scoring):
    X, codes = reference.gaussian(2, 240, 4, 3)
    classes = LABELS["strings"]
    y = classes[codes]
    test = np.flatnonzero(codes != 1)[:60]
    train = np.setdiff1d(np.arange(240), test)
    model = LogisticRegressionCV(Cs=[1.0], cv=[(train, test)], scoring=scoring, tol=1e-7).fit(X, y)
    for rows, score in [(train, model.scores_.item()), (slice(None), model.score(X[test], y[test]))]:
        probabilities = exact().fit(X[rows], y[rows]).predict_proba(X[test])
        assert score == pytest.approx(PROBABILITY_METRICS[scoring](y[test], probabilities, classes), abs=1e-6)


@pytest.mark.parametrize("code", [0, 1])
def test_rows_of_one_of_two_classes_are_scored(code):
    X, codes = reference.gaussian(3, 240, 4)
    y = LABELS["strings"][codes]
    model = LogisticRegressionCV(Cs=[1.0], tol=1e-7).fit(X, y)
    rows = codes == code
    assert model.score(X[rows], y[rows]) == pytest.approx(exact().fit(X, y).predict_log_proba(X[rows])[:, code].mean())


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"link": "cloglog"}),
        (2, {"link": stats.t(5)}),
        (2, {"lower_bounds": 0.0, "upper_bounds": 0.4}),
        (2, {"penalty_factor": [0.0, 1.0, 30.0, 1.0], "l1_ratio": 1.0}),
        (3, {"reference_class": 1, "lower_bounds": -0.2}),
    ],
    ids=["named link", "SciPy link", "bounds", "factors", "reference"],
)
def test_folds_are_fitted_with_the_models_options(n_classes, options, scoring):
    X, y = reference.gaussian(4, 240, 4, n_classes)
    grid = GridSearchCV(LogisticRegression(tol=1e-7, **options), {"C": CS}, cv=3, scoring=scoring).fit(X, y)
    shared = {name: value for name, value in options.items() if name != "l1_ratio"}
    ratios = [options.get("l1_ratio", 0.0)]
    model = LogisticRegressionCV(Cs=CS, l1_ratios=ratios, cv=3, scoring=scoring, tol=1e-7, **shared).fit(X, y)
    assert_allclose(model.scores_[:, 0], fold_scores(grid), atol=1e-6)
    assert_allclose(model.predict_proba(X), grid.predict_proba(X), atol=1e-5)


def test_the_average_of_the_folds_stays_within_the_bounds():
    X, y = reference.gaussian(1, 500, 8)
    model = LogisticRegressionCV(Cs=[1.0], cv=3, refit=False, upper_bounds=0.1).fit(X, y)
    assert model.coef_.max() == 0.1  # the plain mean of three of these is a little more


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score", "accuracy"])
@pytest.mark.parametrize(("n_classes", "splitter"), [(2, KFold(3)), (3, StratifiedKFold(3))])
def test_offsets_reach_the_training_and_the_held_out_rows(n_classes, splitter, scoring):
    X, y = reference.gaussian(5, 240, 4, n_classes)
    offset = np.random.default_rng(6).standard_normal(240 if n_classes == 2 else (240, 3))
    model = LogisticRegressionCV(Cs=CS, cv=splitter, scoring=scoring, tol=1e-7).fit(X, y, offset=offset)
    for fold, (train, test) in enumerate(splitter.split(X, y)):
        for at, C in enumerate(CS):
            fitted = reference.newton(X[train], y[train], C, offset=offset[train])
            p = reference.loss_terms(X[test], y[test], *fitted, offset=offset[test])[2]
            p = np.column_stack([1 - p, p]) if n_classes == 2 else p
            expected = PROBABILITY_METRICS[scoring](y[test], p, np.arange(n_classes))
            assert model.scores_[fold, 0, at] == pytest.approx(expected, abs=1e-6)
    assert_allclose(model.coef_, reference.newton(X, y, model.C_, offset=offset)[0], atol=1e-5)
