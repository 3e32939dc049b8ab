"""scikit-learn's own installed tests of logistic regression, with our classes in place of its."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
import sklearn.linear_model
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression, LogisticRegressionCV

# The tests of scikit-learn 1.9 and 1.10 that must fail, and why. A name without parameters stands for all its cases.
# docs/from-scikit-learn.md gives users the same list of differences.
EXPECTED_FAILURES = {
    "It calls scikit-learn's private functions or methods.": [
        "test_get_default_scorer",
        "test_logistic_cv_multinomial_score",
        "test_logreg_predict_proba_multinomial",
    ],
    "We accept the parameters of both versions, with no warning that they are deprecated.": [
        "test_C_deprecated",
        "test_Cs_deprecated",
        "test_dual_deprecated",
        "test_intercept_scaling_deprecated",
        "test_l1_ratio_None_deprecated",
        "test_liblinear_deprecated",
        "test_logisticregression_warns_with_n_jobs",
        "test_logisticregressioncv_warns_with_use_legacy_attributes",
        "test_lr_scoring_warns",
        "test_penalty_deprecated",
        "test_use_legacy_attributes_deprecated",
    ],
    "penalty='l1' with l1_ratio left at its default is no contradiction here.": [
        "test_lr_penalty_l1ratio_incompatible[l1-0.0]",
    ],
    "We have no callbacks, nor metadata for them.": [
        "test_logistic_regression_callback_fitted_estimator",
        "test_logistic_regression_callback_max_iter_convergence_warning",
        "test_logistic_regression_callback_metadata",
        "test_logistic_regression_callback_support",
        "test_logistic_regression_callback_support_warning",
        "test_logistic_regression_callbacks_receive_sample_weight",
        "test_logistic_regression_fit_stopped_by_callback",
        "test_logistic_regression_passing_params_without_enabling_metadata_routing",
    ],
    "We claim the array API for any penalty, but not for a search. The tags are tested below.": ["test_tags"],
    "It expects a refusal of input that we fit.": [
        "test_check_solver_option",
        "test_large_sparse_matrix[csr_array-liblinear]",
        "test_large_sparse_matrix[csr_array-newton-cd]",
        "test_large_sparse_matrix[csr_array-sag]",
        "test_large_sparse_matrix[csr_array-saga]",
        "test_large_sparse_matrix[csr_matrix-liblinear]",
        "test_large_sparse_matrix[csr_matrix-newton-cd]",
        "test_large_sparse_matrix[csr_matrix-sag]",
        "test_large_sparse_matrix[csr_matrix-saga]",
        "test_liblinear_with_large_values",
    ],
    "It expects each solver's own wording. The count of iterations is tested below.": ["test_max_iter"],
    "It expects a solver to stop short of the optimum.": [
        "test_liblinear_dual_random_state",
        "test_newton_cholesky_fallback_to_lbfgs",
    ],
}
CONFTEST = """
import pytest, sklearn.linear_model, fastlogit

sklearn.linear_model.LogisticRegression = fastlogit.LogisticRegression
sklearn.linear_model.LogisticRegressionCV = fastlogit.LogisticRegressionCV


@pytest.fixture
def global_random_seed():
    return 42


def pytest_collection_modifyitems(items):
    for item in items:
        assert item.module.LogisticRegression is fastlogit.LogisticRegression
        assert item.module.LogisticRegressionCV is fastlogit.LogisticRegressionCV
        if reason := REASONS.get(item.name) or REASONS.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
"""


def test_scikit_learns_own_tests_pass(python, tmp_path, monkeypatch):
    monkeypatch.delenv("SCIPY_ARRAY_API", raising=False)  # without it, the array API's tests skip themselves
    shutil.copy(Path(sklearn.linear_model.__file__).parent / "tests/test_logistic.py", tmp_path)
    reasons = {name: reason for reason, names in EXPECTED_FAILURES.items() for name in names}
    (tmp_path / "conftest.py").write_text(f"{CONFTEST}\nREASONS = {reasons!r}\n")
    report = python("import pytest; print(int(pytest.main(['-q', '--tb=line', '-rfE', '-W', 'ignore'])))")
    assert re.findall(r"^(?:FAILED|ERROR).*", report, re.MULTILINE) == []
    assert report.splitlines()[-1] == "0", report
    assert int(re.search(r"(\d+) passed", report)[1]) > 200


@pytest.mark.parametrize("max_iter", [1, 2, 3])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"])
def test_an_unfinished_fit_reports_max_iter_iterations(solver, max_iter):
    X, y = reference.gaussian(0, 150, 4, strength=6.0)
    with pytest.warns(ConvergenceWarning, match=f"in max_iter={max_iter} iterations"):
        model = LogisticRegression(solver=solver, max_iter=max_iter, tol=1e-15).fit(X, y)
    assert np.array_equal(model.n_iter_, [max_iter])
    assert not model.converged_


@pytest.mark.parametrize("estimator", [LogisticRegression, LogisticRegressionCV])
def test_tags_say_what_is_supported(estimator):
    tags = estimator().__sklearn_tags__()
    assert tags.input_tags.sparse
    assert tags.classifier_tags.multi_class
    assert tags.array_api_support == (estimator is LogisticRegression)
    assert not estimator(solver="liblinear").__sklearn_tags__().classifier_tags.multi_class
    assert not estimator(link="probit").__sklearn_tags__().classifier_tags.multi_class
