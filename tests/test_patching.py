"""`patch_sklearn` makes scikit-learn's classes fit with our solver, and changes nothing else about them."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib import Parallel, delayed
from joblib.parallel import BatchedCalls
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.callback import ScoringMonitor
from sklearn.datasets import make_classification
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GroupKFold, KFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.validation import has_fit_parameter

import fastlogit

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, y = make_classification(200, 6, n_informative=4, random_state=0)


@pytest.fixture(autouse=True)
def patched():
    fastlogit.patch_sklearn()
    yield
    fastlogit.unpatch_sklearn()


def is_ours(model, X=X, y=y, **parameters):
    """Another solver would not agree with ours to ten digits."""
    return np.allclose(model.coef_, fastlogit.LogisticRegression(**parameters).fit(X, y).coef_, rtol=1e-10, atol=0)


def layout(value):
    if isinstance(value, dict):
        return {key: layout(part) for key, part in value.items()}
    return np.shape(value)


def attributes(model):
    return {name: layout(value) for name, value in vars(model).items()}


def test_the_patch_switches_an_estimator_that_already_exists():
    fastlogit.unpatch_sklearn()
    model = LogisticRegression()
    assert not is_ours(model.fit(X, y))
    fastlogit.patch_sklearn()
    assert is_ours(model.fit(X, y))
    assert is_ours(clone(model).fit(X, y))


def test_patching_and_unpatching_may_repeat():
    def methods():
        return LogisticRegression.fit, LogisticRegressionCV.fit, BatchedCalls.__init__

    once = methods()
    fastlogit.patch_sklearn()
    assert methods() == once
    for _ in range(2):
        fastlogit.unpatch_sklearn()
        assert methods() == tuple(method.__wrapped__ for method in once)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LogisticRegression(fit_intercept=False, class_weight="balanced"),
        LogisticRegressionCV(),
        LogisticRegressionCV(refit=False),
        LogisticRegressionCV(use_legacy_attributes=False, scoring="neg_log_loss"),
        LogisticRegressionCV(l1_ratios=[0.2, 0.8], solver="saga", max_iter=5000, cv=2),
    ],
    ids=repr,
)
def test_the_result_is_scikit_learns(model, n_classes):
    X, y = make_classification(200, 6, n_informative=4, n_classes=n_classes, random_state=0)
    X = pd.DataFrame(X, columns=list("abcdef"))
    model = clone(model).set_params(tol=1e-7, max_iter=5000)
    if isinstance(model, LogisticRegressionCV):
        model.set_params(Cs=[0.1, 1.0])
    ours = clone(model).fit(X, y)
    fastlogit.unpatch_sklearn()
    theirs = clone(model).fit(X, y)
    assert attributes(ours) == attributes(theirs)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-4)
    if isinstance(model, LogisticRegressionCV):
        tables = [list(m.scores_.values()) if isinstance(m.scores_, dict) else m.scores_ for m in (ours, theirs)]
        assert_allclose(*tables, atol=1e-4)


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2, cv=2)], ids=repr)
def test_float32_gives_scikit_learns_dtype(model):
    ours = clone(model).fit(X.astype(np.float32), y)
    fastlogit.unpatch_sklearn()
    assert ours.coef_.dtype == clone(model).fit(X.astype(np.float32), y).coef_.dtype


def test_a_subclass_keeps_its_own_parameters():
    class Shifted(LogisticRegression):
        def __init__(self, link="mine", C=1.0):
            super().__init__(C=C)
            self.link = link

        def fit(self, X, y):
            return super().fit(X + 1, y)

    with warnings.catch_warnings(action="error"):
        model = Shifted(C=0.5).fit(X, y)
    assert is_ours(model, X + 1, C=0.5)


def test_scikit_learns_own_users():
    stack = StackingClassifier([("bayes", GaussianNB())], cv="prefit")
    stack.estimators[0][1].fit(X, y)
    assert is_ours(stack.fit(X, y).final_estimator_, stack.transform(X))
    selector = SelectFromModel(LogisticRegression(l1_ratio=1, C=0.1, solver="saga")).fit(X, y)
    assert is_ours(selector.estimator_, l1_ratio=1, C=0.1)
    assert selector.threshold_ == 1e-5


def test_weights_and_groups_are_routed():
    assert has_fit_parameter(LogisticRegression(), "sample_weight")
    weight = np.linspace(0.1, 2, len(y))
    groups = np.arange(len(y)) % 4
    with sklearn.config_context(enable_metadata_routing=True):
        search = LogisticRegressionCV(Cs=3, cv=GroupKFold(2)).fit(X, y, groups=groups)
    expected = fastlogit.LogisticRegressionCV(Cs=3, cv=list(GroupKFold(2).split(X, y, groups)), scoring="accuracy")
    assert_allclose(search.coef_, expected.fit(X, y).coef_, rtol=1e-10)
    weighted = fastlogit.LogisticRegression().fit(X, y, weight)
    assert_allclose(LogisticRegression().fit(X, y, weight).coef_, weighted.coef_, rtol=1e-10)


def test_a_refit_starts_warm_and_forgets_column_names():
    model = LogisticRegression(warm_start=True).fit(pd.DataFrame(X, columns=list("abcdef")), y)
    cold = model.n_iter_[0]
    assert model.fit(X, y).n_iter_[0] < cold
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2)], ids=repr)
def test_pickles_do_not_need_fastlogit(model):
    stored = pickle.dumps(model.fit(X, y))
    assert b"fastlogit" not in stored
    fastlogit.unpatch_sklearn()
    assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))


def test_to_sklearn_gives_the_real_class():
    model = fastlogit.LogisticRegression().fit(X, y)
    assert type(model.to_sklearn()) is type(fastlogit.to_sklearn(model)) is LogisticRegression


def test_input_that_we_refuse_is_left_to_scikit_learn():
    weight = np.r_[-0.1, np.ones(len(y) - 1)]
    model = LogisticRegression().fit(X, y, weight)
    with pytest.raises(ValueError, match="needs samples of at least 2 classes"):
        LogisticRegression().fit(X, 0 * y)
    with pytest.raises(ValueError, match="'solver' parameter of LogisticRegression"):
        LogisticRegression(solver="fastest").fit(X, y)
    with pytest.raises((TypeError, ValueError), match="offset"):
        LogisticRegression().fit(X, y, offset=y)
    with pytest.raises(ValueError, match="NaN on every fold"):
        LogisticRegressionCV(cv=KFold(2).split(X), scoring=lambda *_: np.nan).fit(X, y)
    fastlogit.unpatch_sklearn()
    assert_array_equal(model.coef_, LogisticRegression().fit(X, y, weight).coef_)


def test_callbacks_are_left_to_scikit_learn():
    option = "scoring" if sklearn.__version__.startswith("1.9.") else "scoring_train"
    model = LogisticRegression(solver="lbfgs")
    model.set_callbacks(ScoringMonitor(**{option: "accuracy"}))
    assert not is_ours(model.fit(X, y))


def test_warnings_point_at_the_caller():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        LogisticRegression(max_iter=1).fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_follow_the_patch(backend):
    def build(X, y):
        return LogisticRegression().fit(X, y)

    def outcomes():
        built = Parallel(2, backend=backend)(delayed(build)(X, y) for _ in range(4))
        return {is_ours(model) for model in built}

    assert outcomes() == {True}  # new workers
    fastlogit.unpatch_sklearn()
    assert outcomes() == {False}
    fastlogit.patch_sklearn()
    assert outcomes() == {True}  # the same workers


def test_estimators_sent_to_workers_use_the_patch():
    rows = np.arange(len(y))
    results = cross_validate(LogisticRegression(), X, y, cv=[(rows, rows)] * 2, n_jobs=2, return_estimator=True)
    assert all(map(is_ours, results["estimator"]))


def test_a_failed_task_does_not_keep_the_patch():
    with pytest.raises(ZeroDivisionError):
        Parallel(2, backend="threading")([delayed(divmod)(1, 0)])
    fastlogit.unpatch_sklearn()
    assert not is_ours(LogisticRegression().fit(X, y))


def test_patching_does_not_load_numba(python):
    assert python("import sys, fastlogit; fastlogit.patch_sklearn(); print('numba' in sys.modules)") == "False"
