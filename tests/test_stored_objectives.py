"""An `Objective` that any release pickled is the same function when it is loaded."""

import gzip
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from released_objectives import FOLDER, numbers, objectives

import fastlogit

pytestmark = pytest.mark.filterwarnings("error")


def released(commit):
    return gzip.decompress((FOLDER / f"{commit}.pickle.gz").read_bytes())


@pytest.mark.parametrize("commit", ["48604e0", "c53bc27"])
def test_released_objectives_give_the_same_numbers(commit):
    stored = pickle.loads(released(commit))
    for name, new in objectives().items():
        expected, old = stored[name]
        assert type(old) is fastlogit.Objective
        assert_array_equal(old.classes, new.classes)
        assert_allclose(numbers(old), numbers(new), rtol=1e-10, atol=1e-12, err_msg=name)
        # With a link that is not convex, 0.1.0 gave the expected Hessian. Only its value and gradient are today's.
        same = slice(1 + old.size if (commit, name) == ("48604e0", "scipy-link") else None)
        assert_allclose(numbers(old)[same], expected[same], rtol=1e-10, atol=1e-12, err_msg=name)


def test_a_released_objective_loads_before_anything_is_imported():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['dense'][1].size)"
    stored = released("48604e0")
    assert subprocess.run([sys.executable, "-c", code], input=stored, capture_output=True).stdout.strip() == b"3"


def test_a_new_pickle_names_no_private_class():
    for objective in objectives().values():
        stored = pickle.dumps(objective)
        assert stored.count(b"fastlogit") == 1
        assert_allclose(numbers(pickle.loads(stored)), numbers(objective), rtol=1e-12, atol=1e-14)


def test_uniform_weights_keep_their_scale_with_no_penalty():
    objective = fastlogit.Objective(np.eye(4), [0, 1, 0, 1], C=np.inf, sample_weight=np.full(4, 3.0))
    assert pickle.loads(pickle.dumps(objective)).value(objective.x0) == pytest.approx(12 * np.log(2))


@pytest.mark.parametrize("name", ["logit", "sigmoid", "softmax"])
def test_functions_that_a_released_pickle_names(name):
    assert pickle.loads(f"cfastlogit.functions\n{name}\n.".encode()) is getattr(fastlogit, name)
