"""`to_sklearn` copies a meta-estimator, and leaves nothing of ours in the copy."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fastlogit
from fastlogit import (
    LogisticRegression,
    LogisticRegressionCV,
    OneVsRestLogisticRegression,
    SGDLogisticRegression,
    to_sklearn,
)
from fastlogit.text import HashedTfidf, HashingVectorizer

X, y = make_classification(150, 6, n_informative=4, n_redundant=0, n_classes=3, random_state=0)
PAIR = [("plain", LogisticRegression()), ("search", LogisticRegressionCV(Cs=2, cv=2))]
WHOLES = {
    "alone": LogisticRegression(),
    "pipeline": make_pipeline(StandardScaler(), OneVsRestLogisticRegression()),
    "search": GridSearchCV(LogisticRegression(penalty_factor=np.arange(1.0, 7)), {"C": [0.1, 1]}, cv=2),
    "search of models": GridSearchCV(Pipeline(PAIR[:1]), {"plain": [model for _, model in PAIR]}, cv=2),
    "calibrated": CalibratedClassifierCV(LogisticRegression(), cv=2),
    "voting": ensemble.VotingClassifier(PAIR, voting="soft"),
    "stacking": ensemble.StackingClassifier(PAIR, LogisticRegression(), cv=2),
    "bagging": ensemble.BaggingClassifier(make_pipeline(StandardScaler(), LogisticRegression()), 2, random_state=0),
    "one vs rest": OneVsRestClassifier(LogisticRegression()),
    "elimination": RFE(LogisticRegression()),
    "union": make_pipeline(make_union(StandardScaler(), SelectFromModel(LogisticRegression())), LogisticRegression()),
}


def converted(whole):
    """Convert, and check that the input is unchanged and that the copy has nothing of ours."""
    before = pickle.dumps(whole)
    theirs = to_sklearn(whole)
    assert pickle.dumps(whole) == before
    assert b"fastlogit" not in pickle.dumps(theirs)
    return theirs


@pytest.mark.parametrize("name", WHOLES)
def test_a_fitted_whole_predicts_the_same(name):
    whole = clone(WHOLES[name]).fit(X, y)
    assert_allclose(converted(whole).predict_proba(X), whole.predict_proba(X), atol=1e-10)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(alpha=4.0, class_weight={0: 2}),
        LogisticRegression(penalty="l1", C=0.1),
        LogisticRegressionCV(alphas=[100, 10], l1_ratios=[0.5], cv=2),
        LogisticRegressionCV(Cs=3, cv=2),
        OneVsRestLogisticRegression(C=0.1),
    ],
    ids=repr,
)
def test_an_unfitted_model_fits_the_same(model):
    whole = make_pipeline(StandardScaler(), clone(model).set_params(tol=1e-7, max_iter=5000))
    assert_allclose(converted(whole).fit(X, y).predict_proba(X), whole.fit(X, y).predict_proba(X), atol=1e-4)


def test_unfitted_sgd_becomes_sgd():
    theirs = converted(SGDLogisticRegression(alpha=0.01, l1_ratio=0.3))
    assert type(theirs) is linear_model.SGDClassifier
    assert (theirs.loss, theirs.penalty, theirs.alpha, theirs.l1_ratio) == ("log_loss", "elasticnet", 0.01, 0.3)
    assert theirs.fit(X, y).score(X, y) > 0.4


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(l1_ratio=1, C=0.1),
        LogisticRegressionCV(Cs=[0.1], l1_ratios=[1], cv=2),
        SGDLogisticRegression(penalty="l1"),
        OneVsRestLogisticRegression(penalty="l1"),
    ],
    ids=repr,
)
def test_a_selector_keeps_its_columns(model):
    for selector in (SelectFromModel(model).fit(X, y), SelectFromModel(clone(model).fit(X, y), prefit=True)):
        assert_array_equal(converted(selector).get_support(), selector.get_support())


def test_text_columns():
    frame = pd.DataFrame({"text": ["good film", "bad film", "good plot", "bad plot"], "size": [1.0, 2, 3, 4]})
    columns = make_column_transformer((HashingVectorizer(n_features=32), "text"), remainder="passthrough")
    whole = make_pipeline(columns, LogisticRegression()).fit(frame, [1, 0, 1, 0])
    assert_allclose(converted(whole).predict_proba(frame), whole.predict_proba(frame), atol=1e-10)


def test_frozen_models_and_bound_methods():
    model = LogisticRegression().fit(X, y)
    scores = make_pipeline(FunctionTransformer(model.decision_function), LogisticRegression())
    for whole in (CalibratedClassifierCV(FrozenEstimator(model)).fit(X, y), scores.fit(X, y)):
        assert_allclose(converted(whole).predict_proba(X), whole.predict_proba(X), atol=1e-10)


def test_the_copy_shares_nothing_with_the_input():
    whole = ensemble.VotingClassifier([("model", LogisticRegression(class_weight={0: 2}))]).fit(X, y)
    theirs = converted(whole)
    assert theirs.named_estimators_.model is theirs.estimators_[0]
    assert theirs.estimators_[0].class_weight is not whole.estimators_[0].class_weight
    assert not np.shares_memory(theirs.estimators_[0].coef_, whole.estimators_[0].coef_)


class Mine(LogisticRegression):
    pass


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (LogisticRegression(link="probit"), "LogisticRegression at estimator.estimator.steps[0][1]: scikit-learn has"),
        (LogisticRegression(lower_bounds=0), "cannot fit with this lower_bounds"),
        (OneVsRestLogisticRegression(C=[1, 2, 3]), "cannot fit with this C"),
        (HashedTfidf(), "HashedTfidf at estimator.estimator.steps[0][1]: scikit-learn has no equivalent"),
        (FunctionTransformer(fastlogit.sigmoid), "sigmoid at estimator.estimator.steps[0][1].func"),
        (FunctionTransformer(LogisticRegression().predict_top_k), "no such method"),
        (Mine(), "Mine at"),
    ],
)
def test_what_has_no_equivalent_is_located(step, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        to_sklearn(OneVsRestClassifier(make_pipeline(step)))


def test_integer_levels_that_floats_cannot_tell_apart():
    X = pd.DataFrame({"id": pd.array([2**53, 2**53 + 1, None] * 4, "Int64")})
    y = np.arange(12) % 3 == 0
    with pytest.raises(ValueError, match=f"as large as {2**53 + 1} apart"):
        to_sklearn(LogisticRegression(categorical_features=["id"]).fit(X, y))
    whole = X.dropna().astype(np.int64)
    model = LogisticRegression(categorical_features=["id"]).fit(whole, y[whole.index])
    assert_allclose(to_sklearn(model).predict_proba(whole), model.predict_proba(whole))
