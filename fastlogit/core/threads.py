"""How work is split into parts, and how the parts reach threads.

A job (a fit, say) has a thread count, which fixes how its work is split and so fixes its results. The number of
threads that really run may be lower, because of the cores or of other jobs. Parts then run in turn.

A parallel kernel is a serial function `f(part, n_parts, *args)` that returns nothing, raises nothing and
writes only its own part of the output. `run` calls it through `prange` where that is safe, and through
a thread pool elsewhere: after a fork, on macOS, and under Numba's workqueue layer.
"""

import contextlib
import contextvars
import functools
import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numba
import threadpoolctl

from ..kernels.launch import launch
from . import tuning

# A larger n_jobs counts as this one, on every machine, because each part has buffers of its own.
MAX_PARTS = 1024
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in the flags of /proc/self/stat

_BlasCounts = dict[Any, int]  # threadpoolctl's controller of a library, and the thread count that it had


class _Process:
    """The jobs in progress in this process. `_lock` guards it, and a forked child starts a new one."""

    def __init__(self, is_fork: bool) -> None:
        self.is_fork = is_fork
        # The BLAS counts that the first job lowered. The last job to end restores them.
        self.blas_counts: _BlasCounts = {}
        # For each thread that is in a job: any BLAS counts that the user had set since the first job began.
        self.jobs: dict[int, _BlasCounts] = {}


class _Abandoned(BaseException):
    """Ends a call of `each`, because another has raised an error."""


class _Thread(threading.local):
    """The calling thread's settings."""

    def __init__(self) -> None:
        self.count: int | None = None  # None outside a job
        self.splits_everything = False
        self.failures: Sequence[None] = ()  # of the threads that share an `each` with this one
        self.blas_counts: _BlasCounts = {}  # of the libraries that keep a count for each thread


_lock = threading.RLock()
_process = _Process(is_fork=False)
_thread = _Thread()


@functools.cache
def _cores() -> int:
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores(), thread_name_prefix="fastlogit")


class _Blas(NamedTuple):
    """The loaded BLAS libraries, by the scope of their thread count."""

    process_wide: list[Any]
    per_thread: list[Any]


def _blas() -> _Blas:
    with _lock:  # saved counts are keyed by controller, so two first calls must not each make their own
        return _find_blas()


@functools.cache
def _find_blas() -> _Blas:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)

    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return _Blas(
        process_wide=[library for library in libraries if not _is_per_thread(library)],
        per_thread=[library for library in libraries if _is_per_thread(library)],
    )


def _is_per_thread(library: Any) -> bool:
    """Return whether threadpoolctl sets this library's count for the calling thread only."""
    if threadpoolctl.__version__.startswith(("3.5.", "3.6.")):
        return False
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp" and sys.platform != "win32"
    return library.internal_api == "mkl"


def _set_blas_count(library: Any, n_threads: int) -> None:
    # From threadpoolctl 3.8, the first thread to call OpenBLAS's `set_num_threads` owns the count, and calls from
    # other threads are ignored. Our last job may end in any thread, and must not lock the user's threads out.
    # So we call the setter beneath that rule, which neither needs ownership nor takes it.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(n_threads)


def _lower_blas(libraries: list[Any], counts: _BlasCounts) -> None:
    """Set the libraries to one thread, and record in `counts` those that had more."""
    for library in libraries:
        n_threads = library.get_num_threads() or 1
        if n_threads > 1:
            counts[library] = n_threads
            _set_blas_count(library, 1)


def _restore_blas(counts: _BlasCounts) -> None:
    """Undo `_lower_blas`, except where the user has set another count since."""
    for library, n_threads in counts.items():
        if library.get_num_threads() == 1:
            _set_blas_count(library, n_threads)
    counts.clear()


def _blas_limits() -> list[int]:
    """Return each BLAS library's thread count as the user set it, even while a job has lowered it."""
    blas = _blas()
    limits = [library.get_num_threads() for library in blas.per_thread]
    with _lock:
        for library in blas.process_wide:
            n_threads = library.get_num_threads()
            limits.append(_process.blas_counts.get(library, 1) if n_threads == 1 else n_threads)
    return [limit for limit in limits if limit]


def _outer_limit() -> int:
    """Return the least of the cores and of every limit set around us."""
    limits = [_cores(), *_blas_limits()]
    omp_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if omp_limit.isdecimal():
        limits.append(int(omp_limit))
    with contextlib.suppress(ValueError):
        numba.threading_layer()  # raises until a layer has started; `get_num_threads` would start one
        limits.append(numba.get_num_threads())
    return max(1, min(limits))


def _begin_job(thread_id: int) -> None:
    libraries = _blas().process_wide
    with _lock:
        is_first = not _process.jobs
        _process.jobs[thread_id] = {}
        _lower_blas(libraries, _process.blas_counts if is_first else _process.jobs[thread_id])


def _end_job(thread_id: int) -> None:
    """Undo `_begin_job`. It may have been interrupted, or have run in the parent of this process."""
    with _lock:
        _restore_blas(_process.jobs.pop(thread_id, {}))
        if not _process.jobs:
            _restore_blas(_process.blas_counts)


def _after_fork() -> None:
    """Start the child with no job and no pool, and with the BLAS counts that the user set."""
    global _process, _thread
    try:
        for thread_id in list(_process.jobs):
            _end_job(thread_id)
        _restore_blas(_thread.blas_counts)
        _process = _Process(is_fork=True)
        _thread = _Thread()
        for cached in (_cores, _pool, _prange_is_safe):
            cached.cache_clear()
    finally:
        _lock.release()


if hasattr(os, "register_at_fork"):
    # The lock is held across the fork, so that the child never sees a job that is half begun.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)


def _is_fork() -> bool:
    """Return whether this process is a forked child, which OpenMP would kill or hang.

    Our hook misses a fork made before this module was imported. Linux's flag sees that, except under qemu and gVisor.
    """
    if _process.is_fork or sys.platform != "linux":
        return _process.is_fork
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return True
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def _start_layer() -> None:
    """Start Numba's threads with a short spin, and leave multiprocessing's start method to the user."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    sets_spin = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if sets_spin:
        os.environ["GOMP_SPINCOUNT"] = "3000"  # the default spins for milliseconds, starving busy cores
    try:
        numba.get_num_threads()
    finally:
        if sets_spin:
            del os.environ["GOMP_SPINCOUNT"]
        multiprocessing.set_start_method(start_method, force=True)


@functools.cache
def _prange_is_safe() -> bool:
    if os.environ.get("FASTLOGIT_THREADING") == "pool" or sys.platform == "darwin" or _is_fork():
        return False
    with _lock:
        _start_layer()
    return numba.threading_layer() in ("omp", "tbb")


def count() -> int:
    """Return the thread count of the calling thread's job. An explicit `n_jobs` may put it above the cores."""
    return _thread.count or _outer_limit()


def usable() -> int:
    """Return how many threads can really run at once. It varies by machine, so no result may depend on it."""
    return min(count(), _cores())


@contextlib.contextmanager
def joining(size: int) -> Iterator[None]:
    """Work with a thread count of `size` for a job that already exists, perhaps on another thread."""
    thread = _thread
    outer_count = thread.count
    try:
        thread.count = size
        if outer_count is None:
            _lower_blas(_blas().per_thread, thread.blas_counts)
        yield
    finally:
        thread.count = outer_count
        if outer_count is None:
            _restore_blas(thread.blas_counts)


@contextlib.contextmanager
def team(n_jobs: int | None = None) -> Iterator[int]:
    """Fix the thread count for a job, and hold BLAS to one thread so that its idle threads do not spin against ours.

    A positive `n_jobs` is the count, whatever the machine. A negative one counts back from all cores, as in joblib.
    None keeps to the outer limits.
    """
    if n_jobs is None:
        size = count()
    elif n_jobs > 0:
        size = min(n_jobs, MAX_PARTS)
    else:
        size = max(1, _cores() + 1 + n_jobs)
    thread_id = threading.get_ident()
    is_outermost = thread_id not in _process.jobs
    try:
        if is_outermost:
            _begin_job(thread_id)
        with joining(size):
            yield size
    finally:
        if is_outermost:
            _end_job(thread_id)


def parts(work: float) -> int:
    """Return how many parts to make of `work`, in the units of tuning.py."""
    if work < 2 * tuning.MIN_PART_WORK:
        return count() if _thread.splits_everything else 1
    return int(min(count(), work // tuning.MIN_PART_WORK))


@contextlib.contextmanager
def split_everything() -> Iterator[None]:
    """Use all threads even for small work, so that small inputs compile what large ones will need."""
    thread = _thread
    before = thread.splits_everything
    thread.splits_everything = True
    try:
        yield
    finally:
        thread.splits_everything = before


def run(function: Any, n_parts: int, *args: Any) -> None:
    """Call the kernel `function(part, n_parts, *args)` once for every part."""
    if _thread.failures:
        raise _Abandoned
    n_threads = 1
    if n_parts > 1:
        # Jobs in progress share the cores. Their parts stay the same, and so do their results.
        n_threads = min(n_parts, count(), _cores() // max(1, len(_process.jobs)))
    if n_threads <= 1:
        for part in range(n_parts):
            function(part, n_parts, *args)
    elif _prange_is_safe():
        before = numba.get_num_threads()
        try:
            if before != n_threads:
                numba.set_num_threads(n_threads)
            launch(function, n_parts, args)
        finally:
            if before != n_threads:
                numba.set_num_threads(before)
    else:
        each(lambda part: function(part, n_parts, *args), range(n_parts), n_threads)


def count_in_each(n_items: int, width: int | None) -> int:
    """Return the thread count of each call that `each` makes. With no `width`, a few items share out the threads."""
    if min(width or count(), n_items) <= 1:
        return count()
    return 1 if width else max(count() // n_items, 1)


def each(function: Callable[[Any], Any], items: Iterable[Any], width: int | None = None) -> list[Any]:
    """Map a Python function that releases the GIL over `items`, `width` at a time (by default, `count()`).

    The calls have the thread count of `count_in_each`, even where they must run in turn.
    After an error or Ctrl-C, the other calls end at their next `run`.
    """
    items = list(items)
    own_count = count_in_each(len(items), width)
    width = min(width or count(), len(items))
    if width <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = deque(range(len(items)))  # unlike an iterator, safe to share without the GIL
    failures: list[None] = []

    def work() -> None:
        outer_failures = _thread.failures
        try:
            _thread.failures = failures
            with joining(own_count), contextlib.suppress(_Abandoned):
                while not failures:
                    try:
                        at = waiting.popleft()
                    except IndexError:
                        return
                    results[at] = function(items[at])
        except BaseException:
            failures.append(None)
            raise
        finally:
            _thread.failures = outer_failures

    helpers = [_offer(work) for _ in range(min(width, _cores()) - 1)]
    work()
    try:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        failures.append(None)
        raise
    return results


def _offer(work: Callable[[], None]) -> Future[None]:
    """Ask the pool to call `work`, which it may never do. The future can be cancelled unless the call has begun."""
    future: Future[None] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                work()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(None)

    # `submit` raises once the main thread has ended. It also raises if no thread can be started, but leaves the
    # call in the queue, which is why the future is our own. The context carries the caller's `np.errstate`.
    with contextlib.suppress(RuntimeError):
        _pool().submit(contextvars.copy_context().run, call)
    return future
