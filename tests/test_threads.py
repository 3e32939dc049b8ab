"""Thread limits are given back, and results depend on the thread count alone."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the limits are set)
from threadpoolctl import threadpool_info, threadpool_limits

from fastlogit.core import threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork or affinity")


def blas_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    with threadpool_limits(3, "blas"):
        if blas_counts() != {3} or threads._blas().per_thread:
            pytest.skip("needs a BLAS with one thread count for the whole process")
        yield


@pytest.fixture
def in_other_thread():
    """Call functions on one thread, which stays alive between the calls."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()


def here(function, *args):
    return function(*args)


@pytest.mark.parametrize("main_begins", [True, False])
@pytest.mark.parametrize("main_ends", [True, False])
def test_overlapping_jobs_hold_blas_until_the_last_ends(three_blas_threads, in_other_thread, main_begins, main_ends):
    alone = threads.count()
    jobs = {here: ExitStack(), in_other_thread: ExitStack()}
    for call in list(jobs)[:: 1 if main_begins else -1]:
        assert call(jobs[call].enter_context, threads.team()) == alone
        assert blas_counts() == {1}
    for call in list(jobs)[:: -1 if main_ends else 1]:
        assert blas_counts() == {1}
        call(jobs[call].close)
        assert call(threads.count) == alone
    assert blas_counts() == {3}


def test_many_jobs_that_fail_leave_blas_alone(three_blas_threads):
    alone = threads.count()

    def job(_):
        with pytest.raises(KeyboardInterrupt), threads.team() as size, threads.team(1):
            raise KeyboardInterrupt
        return size, threads.count()

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(job, range(2000))) == {(alone, alone)}
    assert blas_counts() == {3}


def test_a_job_does_not_lock_other_threads_out_of_blas(python):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from test_threads import blas_counts, threadpool_limits, threads

        def limited():
            with threadpool_limits(3):
                return blas_counts()

        with threads.team():
            pass
        print(ThreadPoolExecutor(1).submit(limited).result())
    """
    assert python(script) == "{3}"


def test_a_limit_that_ends_during_a_job_stays_ended(three_blas_threads, in_other_thread):
    job = ExitStack()
    with threadpool_limits(2, "blas"):
        in_other_thread(job.enter_context, threads.team())
    in_other_thread(job.close)
    assert blas_counts() == {3}


def test_a_limit_within_another_threads_job_is_undone(three_blas_threads, in_other_thread):
    job = ExitStack()
    in_other_thread(job.enter_context, threads.team())
    with threadpool_limits(2, "blas"), threads.team():
        assert blas_counts() == {1}
    in_other_thread(job.close)
    assert blas_counts() == {3}


def test_a_blas_with_a_count_for_each_thread(monkeypatch, in_other_thread):
    class Library(threading.local):
        count = 5

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    library = Library()
    monkeypatch.setattr(threads, "_blas", lambda: threads._Blas(process_wide=[], per_thread=[library]))
    job = ExitStack()
    with threads.team(2):
        in_other_thread(job.enter_context, threads.team())
        assert threads.each(lambda _: library.count, range(50)) == [1] * 50
    assert (library.count, in_other_thread(library.get_num_threads)) == (5, 1)
    in_other_thread(job.close)
    assert in_other_thread(library.get_num_threads) == 5


@linux
def test_a_child_forked_among_jobs_has_the_users_limit(python):
    script = """
        import os
        from test_threads import ExitStack, ThreadPoolExecutor, blas_counts, threadpool_limits, threads

        with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
            pool.submit((job := ExitStack()).enter_context, threads.team()).result()
            with threads.team(), threads.split_everything():
                child = os.fork()
                seen = [blas_counts()]
            if not child:
                with threads.team():
                    seen.append(blas_counts())
                print(*seen, blas_counts(), flush=True)
                os._exit(0)
            os.waitpid(child, 0)
            pool.submit(job.close).result()
            print(*seen, blas_counts())
    """
    assert python(script).splitlines() == ["{3} {1} {3}", "{1} {3}"]


@linux
def test_a_fork_is_noticed_where_the_kernel_does_not_flag_it(python):
    script = """
        import os, numpy as np
        from fastlogit import sigmoid
        from test_threads import threads

        threads._FORKED_WITHOUT_EXEC = 0  # as under qemu and gVisor
        sigmoid(np.zeros(10**6))
        if not (child := os.fork()):
            os._exit(int(sigmoid(np.zeros(10**6)).mean() != 0.5))
        print(os.waitpid(child, 0)[1])
    """
    assert python(script) == "0"


def test_work_goes_on_after_the_main_thread_has_ended(python):
    script = """
        import threading
        from test_threads import threads

        def survivor():
            threading.main_thread().join()
            print(threads.each(abs, [-1, -2, -3], 2))

        threading.Thread(target=survivor).start()
    """
    assert python(script) == "[1, 2, 3]"


@pytest.mark.parametrize("n_jobs", [16, 64, 10**9])
def test_n_jobs_fixes_the_parts_but_not_the_threads(n_jobs):
    calls = []
    with threads.team(n_jobs):
        assert threads.count() == threads.parts(1e15) == min(n_jobs, threads.MAX_PARTS)
        threads.each(lambda item: calls.append((item, threads.count(), threading.get_ident())), range(5000))
        assert len({thread for _, _, thread in calls}) <= threads.usable() + 1 <= threads._cores() + 1
    assert sorted(call[:2] for call in calls) == [(item, 1) for item in range(5000)]


@pytest.mark.parametrize(("n_items", "width", "count"), [(5, None, 3), (1, None, 16), (40, None, 1), (5, 4, 1)])
def test_a_few_items_share_out_the_threads(n_items, width, count):
    with threads.team(16):
        assert threads.each(lambda _: threads.count(), range(n_items), width) == [count] * n_items


@pytest.mark.skipif(threads._cores() < 2, reason="the two calls must overlap")
@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_one_item_ends_the_others(failing):
    both_began = threading.Barrier(2)
    ended = threading.Event()

    def work(item):
        both_began.wait(60)
        if item == failing:
            raise KeyError(item)
        try:
            while True:
                threads.run(lambda part, n_parts: None, 1)
        finally:
            ended.set()

    with threads.team(2), pytest.raises(KeyError):
        threads.each(work, range(2))
    assert ended.wait(60)
    threads.run(lambda part, n_parts: None, 1)


def test_an_error_in_any_item_reaches_the_caller():
    for bad in range(8):
        with pytest.raises(ZeroDivisionError):
            threads.each(lambda item: 1 / item, range(-bad, 8 - bad), 4)


@linux
def test_the_same_n_jobs_gives_the_same_bits_on_one_core_and_on_two(python):
    script = """
        import os
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["CORES"])])
        import hashlib, reference
        from fastlogit import LogisticRegression, LogisticRegressionCV, SGDLogisticRegression

        table = reference.gaussian(0, 40_000, 30)
        text = reference.text(0, 30_000, 5000)
        for n_jobs in (1, 16):
            digest = hashlib.sha256()
            for model, data in [
                (LogisticRegression(), table),
                (LogisticRegression(), text),
                (LogisticRegressionCV(Cs=[0.1, 1.0], cv=4), text),
                (SGDLogisticRegression(random_state=0), text),
            ]:
                digest.update(model.set_params(n_jobs=n_jobs).fit(*data).coef_.tobytes())
            print(digest.hexdigest())
    """
    one_core = python(script, CORES=1)
    assert len(set(one_core.split())) == 2  # the split does follow n_jobs
    assert python(script, CORES=2) == one_core
    assert python(script, CORES=2, FASTLOGIT_THREADING="pool") == one_core
