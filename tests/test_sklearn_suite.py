"""scikit-learn's own installed tests of logistic regression, with our classes in place of its."""

import re
import shutil
from pathlib import Path

import sklearn.linear_model

# The tests that do not apply, and why. docs/from-scikit-learn.md gives users the same list of differences.
EXCEPTIONS = {
    "its private functions and attributes": "get_default_scorer cv_multinomial_score predict_proba_multinomial",
    "its own solvers, which our classes do not run": "consistency_path regression_path solver_auto",
    "its deprecation warnings": "deprecated scoring_warns warns_with",
    "contradictions, which it warns of and we refuse": "l1_ratio_non_elasticnet l1ratio_incompatible penalty_none",
    "the array API and callbacks": "array_api callback test_tags regression_passing_params",
    "refusals of input that we fit": "check_solver_option large_sparse_matrix liblinear_with_large_values",
    "the wording or the inexactness of its solvers": "test_max_iter fallback_to_lbfgs dual_random_state",
}
CONFTEST = """
import pytest, sklearn.linear_model, fastlogit

sklearn.linear_model.LogisticRegression = fastlogit.LogisticRegression
sklearn.linear_model.LogisticRegressionCV = fastlogit.LogisticRegressionCV


@pytest.fixture
def global_random_seed():
    return 42
"""


def test_scikit_learns_own_tests_pass(python, tmp_path):
    shutil.copy(Path(sklearn.linear_model.__file__).parent / "tests/test_logistic.py", tmp_path)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    skipped = " or ".join(" ".join(EXCEPTIONS.values()).split())
    report = python(f"import pytest; pytest.main(['-q', '--tb=line', '-rf', '-W', 'ignore', '-k', 'not ({skipped})'])")
    assert not re.findall(r"^(?:FAILED|ERROR).*", report, re.MULTILINE)
    assert int(re.search(r"(\d+) passed", report)[1]) > 150
