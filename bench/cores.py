"""Project a fit's time on more cores than this machine has.

    python bench/cores.py [PROBLEM ...]

An explicit `n_jobs` splits the work as it would be split on that many cores. Here the parts run in turn, and each is
timed. The projection is the serial time, plus the longest part of each parallel call. It leaves out the threads'
contest for memory and for the interpreter, so it is a lower bound, and no measurement.
"""

import heapq
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from suite.fit import PROBLEMS

from fastlogit import LogisticRegression
from fastlogit.core import threads

CORES = (2, 4, 16, 64)
_REPEATS = 3


class Projection(NamedTuple):
    seconds: float
    serial_seconds: float  # that only one thread can work


class Timeline:
    """Stands in for `threads.run` and `threads.each`, and keeps the time that parallel threads would take."""

    def __init__(self) -> None:
        self._saved = 0.0
        self.shared = 0.0  # of the projected time, that in calls with several parts

    def now(self) -> float:
        return time.thread_time() - self._saved

    def _spread(self, calls: list[Callable[[], Any]], width: int) -> list[Any]:
        """Make the calls in turn, and give each to the first of `width` threads that would be free."""
        shared = self.shared
        ends = [0.0] * width
        results = []
        for call in calls:
            start = self.now()
            results.append(call())
            heapq.heapreplace(ends, ends[0] + self.now() - start)
        self._saved += sum(ends) - max(ends)
        if width > 1:
            self.shared = shared + max(ends)
        return results

    def run(self, function: Any, n_parts: int, *args: Any) -> None:
        calls: list[Any] = [partial(function, part, n_parts, *args) for part in range(n_parts)]
        self._spread(calls, min(n_parts, threads.count()))

    def each(self, function: Callable[[Any], Any], items: Iterable[Any], width: int | None = None) -> list[Any]:
        calls: list[Any] = [partial(function, item) for item in items]
        n_at_once = max(min(width or threads.count(), len(calls)), 1)
        with threads.joining(threads.count_in_each(len(calls), width)):
            return self._spread(calls, n_at_once)


def project(fit: Callable[[], Any]) -> Projection:
    """Return the best of a few projections of `fit`, which must set `n_jobs`."""
    projections = []
    for _ in range(_REPEATS):
        timeline = Timeline()
        with mock.patch.multiple(threads, run=timeline.run, each=timeline.each):
            start = timeline.now()
            fit()
            seconds = timeline.now() - start
        projections.append(Projection(seconds, seconds - timeline.shared))
    return min(projections)


def report(name: str, model: Any, X: Any, y: Any) -> None:
    """Print a table's row: for each count of cores, the passes, the projected time and its serial share."""
    cells = []
    for n_cores in CORES:
        seconds, serial_seconds = project(partial(model.set_params(n_jobs=n_cores).fit, X, y))
        cells.append(f"{np.mean(model.n_passes_):.0f}, {1e3 * seconds:.0f} ms, {serial_seconds / seconds:.0%}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    print(f"| Passes, projected time, serial share | {' | '.join(f'{n} cores' for n in CORES)} |")
    for name in sys.argv[1:] or PROBLEMS:
        build, options = PROBLEMS[name]
        report(name, LogisticRegression(**options), *build())


if __name__ == "__main__":
    main()
