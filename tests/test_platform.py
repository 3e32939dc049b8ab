"""Threads, forks, caches and interrupts."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import fastlogit
from fastlogit import LogisticRegression
from fastlogit.core import threads
from fastlogit.kernels import cpu, shipped
from fastlogit.tools import precompile

posix = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and signals")
FIT = """
        import os, sys, numpy as np, reference
        from fastlogit import LogisticRegression
        X, y = reference.gaussian(0, 20_000, 30)
        optimum = reference.newton(X, y)[0]

        def fit(_=None):
            return bool(np.abs(LogisticRegression().fit(X, y).coef_ - optimum).max() < 5e-3)
"""
# For tests with an empty cache: a call on threads, whose kernels compile much sooner than a fit's.
SIGMOIDS = """
        import numpy as np, fastlogit

        def sigmoids():
            x = np.linspace(-9, 9, 10**6)
            return np.allclose(fastlogit.sigmoid(x), 1 / (1 + np.exp(-x))) and fastlogit.sigmoid(np.float32(0)) == 0.5
"""


@pytest.mark.parametrize(
    "problem", [lambda: reference.gaussian(0, 20_000, 30), lambda: reference.text(0, 30_000, 5000)]
)
def test_concurrent_fits_give_the_same_bits(problem):
    X, y = problem()
    alone = LogisticRegression().fit(X, y).coef_
    with ThreadPoolExecutor(6) as pool:
        for coef in pool.map(lambda _: LogisticRegression().fit(X, y).coef_, range(12)):
            assert_array_equal(coef, alone)


@pytest.mark.parametrize("variables", [{"NUMBA_THREADING_LAYER": "workqueue"}, {"FASTLOGIT_THREADING": "pool"}])
def test_threads_under_the_pool_driver(python, variables):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        print(fit() and all(ThreadPoolExecutor(4).map(fit, range(12))))
    """
    assert python(FIT + script, **variables) == "True"


@posix
def test_children_and_grandchildren_of_a_fork(python):
    script = """
        import multiprocessing

        def descend(depth):
            right = fit()
            if depth and not (child := os.fork()):
                os._exit(not descend(depth - 1))
            return right and (not depth or os.waitpid(child, 0)[1] == 0)

        print(descend(2))
        multiprocessing.set_start_method("spawn")  # still the user's to choose
    """
    assert python(FIT + script) == "True"


def test_joblib_workers_fill_a_cold_cache_that_survives_damage(python, copy_package, tmp_path):
    script = """
        from joblib import Parallel, delayed
        print(all(Parallel(2)(delayed(sigmoids)() for _ in range(4))))
    """
    cache = tmp_path / "cache"
    site = copy_package(tmp_path / "site").parent
    assert python(SIGMOIDS + script, path=site, NUMBA_CACHE_DIR=cache) == "True"
    damaged = list(cache.rglob("*.nbc"))
    assert len(damaged) > 1
    for at, file in enumerate(damaged):
        file.write_bytes(file.read_bytes()[: 100 * at])
    assert python(SIGMOIDS + "\n        print(sigmoids())", path=site, NUMBA_CACHE_DIR=cache) == "True"


def test_install_with_nowhere_to_write(python, copy_package, tmp_path):
    package = copy_package(tmp_path / "site")
    # A file in a folder's place refuses writes even to the superuser.
    for blocked in (package / "kernels/__pycache__", tmp_path / "home"):
        blocked.touch()
    home = {"HOME": tmp_path / "home", "XDG_CACHE_HOME": tmp_path / "home", "NUMBA_CACHE_DIR": ""}
    assert python(SIGMOIDS + "\n        print(sigmoids())", path=package.parent, **home) == "True"
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_zipped_install_keys_its_cache_on_its_sources(python, copy_package, tmp_path):
    script = """
        import fastlogit
        print(".zip" in fastlogit.__file__, fastlogit.sigmoid(0))
    """
    package = copy_package(tmp_path / "site")
    counts = []
    for edit in ("", "", "# another release"):
        with (package / "kernels/links.py").open("a") as file:
            file.write(edit)
        archive = shutil.make_archive(tmp_path / "site", "zip", package.parent)
        assert python(script, path=archive, NUMBA_CACHE_DIR=tmp_path / "cache") == "True 0.5"
        counts.append(len(list(tmp_path.rglob("*.nbc"))))
    assert 2 * counts[0] == 2 * counts[1] == counts[2] > 0


def test_after_warmup_a_new_process_compiles_nothing(python):
    if not shipped.folder(cpu.LEVEL.name):  # a wheel's build has made the same calls
        fastlogit.warmup(dtypes=["float64"])
    script = """
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            fit()
            table = reference.gaussian
            for X, y in (reference.text(0, 9000, 4000, 3), table(0, 50, 500), table(0, 99, 3, 3)):
                for l1_ratio in (0, 1):
                    LogisticRegression(l1_ratio=l1_ratio).fit(X, y).predict_proba(X)
        print([record.data["dispatcher"] for _, record in compiled.buffer])
    """
    assert python(FIT + script) == "[]"


def test_warmup_makes_its_calls_on_the_wanted_dtypes_with_and_without_threads(monkeypatch):
    seen = []
    tables = (precompile.Table(9, 2), precompile.Table(9, 2, dtype="float32"))
    job = precompile.Job((lambda X, y: seen.append((X.dtype.name, threads.parts(1e9))),), tables, (2,))
    monkeypatch.setattr(precompile, "JOBS", [job])
    fastlogit.warmup(dtypes=["float32"])
    assert seen == [("float32", 1), ("float32", 2)]


def test_outer_thread_limits_are_respected(python):
    with threadpool_limits(1), threads.team() as size:
        assert size == 1
    with threads.team(1):
        assert threads.parts(1e12) == 1
    script = """
        import numba
        fit()
        try:
            print(numba.threading_layer())
        except ValueError:
            print("no threads were started")
    """
    assert python(FIT + script, OMP_NUM_THREADS=1) == "no threads were started"


@posix
def test_ctrl_c_is_heard_inside_a_pass_and_leaves_all_in_order(python):
    script = """
        import signal
        from fastlogit.core import tuning
        from fastlogit.core import threads
        tuning.CALL_WORK, run, calls = 4000, threads.run, []

        def interrupted(function, *args):
            calls.append(function.__name__)
            if len(calls) == 3:
                os.kill(os.getpid(), signal.SIGINT)
            run(function, *args)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threads.run, model = interrupted, LogisticRegression(solver="newton-cg")
        try:
            model.fit(X, y)
        except KeyboardInterrupt:
            print(calls[:], hasattr(model, "n_features_in_"), fit())
    """
    assert python(FIT + script) == f"{['gradient_pass'] * 3} False True"


def test_objective_needs_no_scikit_learn(python):
    script = """
        import sys, fastlogit
        f = fastlogit.Objective([[0.0, 1.0], [1.0, 3.0]], [0, 1])
        print(round(f.value(f.x0), 3), fastlogit.sigmoid(0), "sklearn" in sys.modules)
    """
    assert python(script) == "1.386 0.5 False"
