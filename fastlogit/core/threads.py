"""How many threads a job may use, and how its parts reach them.

A parallel kernel is a serial function `f(part, n_parts, *args)` that returns nothing, raises nothing and
writes only its own part of the output. `run` calls it through `prange` where that is safe, and through
a thread pool elsewhere: after a fork, on macOS, and under Numba's workqueue layer.
"""

import contextlib
import functools
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numba
from threadpoolctl import ThreadpoolController

from ..kernels.launch import launch

# A part below this many multiply-adds (about 100 microseconds) does not repay waking a thread.
MIN_PART_WORK = 400_000
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC in the flags of /proc/self/stat


class _Process:
    """What one process knows about its threads. A forked child starts a new one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.jobs = 0
        self.blas_threads: list[int] = []

    @functools.cached_property
    def cores(self) -> int:
        return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)

    @functools.cached_property
    def blas(self) -> list[Any]:
        import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)

        return ThreadpoolController().select(user_api="blas").lib_controllers

    @functools.cached_property
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(max(self.cores, 2), thread_name_prefix="fastlogit")

    @functools.cached_property
    def prange_is_safe(self) -> bool:
        if os.environ.get("FASTLOGIT_THREADING") == "pool" or sys.platform == "darwin" or _is_fork():
            return False
        with self.lock:
            _start_layer()
        return numba.threading_layer() in ("omp", "tbb")

    def restore_blas(self) -> None:
        for library, count in zip(self.blas, self.blas_threads, strict=True):
            library.set_num_threads(count)


def _is_fork() -> bool:
    if sys.platform != "linux":
        return False
    try:
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except OSError:
        return True


def _start_layer() -> None:
    """Start Numba's threads with a short spin, and leave the choice of start method to the user."""
    method = multiprocessing.get_start_method(allow_none=True)
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = "3000"  # the default spins for milliseconds, starving busy cores
    try:
        numba.get_num_threads()
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]
        multiprocessing.set_start_method(method, force=True)


_process = _Process()
_local = threading.local()


def _after_fork() -> None:
    global _process, _local
    if _process.jobs:
        _process.restore_blas()
    _process, _local = _Process(), threading.local()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _outer_limit() -> int:
    """The least of the cores and of every limit set around us."""
    limits = [_process.cores]
    limits += _process.blas_threads if _process.jobs else [blas.get_num_threads() for blas in _process.blas]
    if (omp := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdecimal():
        limits.append(int(omp))
    with contextlib.suppress(ValueError):  # raised until a layer has started, and asking would start one
        numba.threading_layer()
        limits.append(numba.get_num_threads())
    return max(1, min(limits))


def count() -> int:
    """Return the number of threads that the calling thread's job may use."""
    return getattr(_local, "count", None) or _outer_limit()


@contextlib.contextmanager
def joining(size: int) -> Iterator[None]:
    """Work with `size` threads for a job that already exists, perhaps on another thread."""
    outer, _local.count = getattr(_local, "count", None), size
    try:
        yield
    finally:
        _local.count = outer


@contextlib.contextmanager
def team(n_jobs: int | None = None) -> Iterator[int]:
    """Fix the thread count for a job, and hold BLAS to one thread so that it does not spin against ours.

    None keeps to the outer limits; a negative number counts back from all cores, as in joblib.
    """
    process, outer = _process, getattr(_local, "count", None)
    if n_jobs is None:
        size = count()
    else:
        size = min(n_jobs, process.cores) if n_jobs > 0 else max(1, process.cores + 1 + n_jobs)
    if outer is None:
        with process.lock:
            if not process.jobs:
                process.blas_threads = [blas.get_num_threads() for blas in process.blas]
                for blas in process.blas:
                    blas.set_num_threads(1)
            process.jobs += 1
    try:
        with joining(size):
            yield size
    finally:
        if outer is None:
            with process.lock:
                process.jobs -= 1
                if not process.jobs:
                    process.restore_blas()


def parts(work: float) -> int:
    """Return how many parts to make of `work` multiply-adds (or bytes, or the like)."""
    if work < 2 * MIN_PART_WORK:
        return count() if hasattr(_local, "eager") else 1
    return int(min(count(), work // MIN_PART_WORK))


@contextlib.contextmanager
def split_everything() -> Iterator[None]:
    """Use all threads even for small work, so that small inputs compile what large ones will need."""
    _local.eager = True
    try:
        yield
    finally:
        del _local.eager


def run(function: Any, n_parts: int, *args: Any) -> None:
    """Call the kernel `function(part, n_parts, *args)` once for every part."""
    # Jobs in progress share the cores. Their parts stay the same, and so do their results.
    width = 1 if n_parts == 1 else min(n_parts, count(), max(1, _process.cores // max(1, _process.jobs)))
    if width == 1:
        for part in range(n_parts):
            function(part, n_parts, *args)
    elif _process.prange_is_safe:
        before = numba.get_num_threads()
        if before != width:
            numba.set_num_threads(width)
        try:
            launch(function, n_parts, args)
        finally:
            if before != width:
                numba.set_num_threads(before)
    else:
        each(lambda part: function(part, n_parts, *args), range(n_parts), width)


def each(function: Callable[[Any], Any], items: Iterable[Any], width: int | None = None) -> list[Any]:
    """Map a Python function that releases the GIL over `items`. Each call gets one thread."""
    items = list(items)
    width = min(width or count(), len(items))
    if width <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            with joining(1):
                for at in waiting:
                    results[at] = function(items[at])
        finally:
            for _ in waiting:  # after an error or Ctrl-C, leave the other threads nothing to start
                pass

    futures = [_process.pool.submit(work) for _ in range(width - 1)]
    work()
    for future in futures:
        if not future.cancel():
            future.result()
    return results
