"""Time fits on more and more of this machine's cores, or project their times on more cores than it has.

    python bench/cores.py [--project] [PROBLEM ...]

An explicit `n_jobs` splits the work as it would be split on that many cores. To project, the parts run in turn, and
each is timed. The projection is the serial time, plus the longest part of each parallel call. It leaves out the
threads' contest for memory and for the interpreter, so it is a lower bound, and no measurement.
"""

import argparse
import heapq
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import joblib
from measures import best_time
from suite import problems
from suite.fit import PROBLEMS

from fastlogit import LogisticRegression, OneVsRestLogisticRegression
from fastlogit.core import threads

CORES = (1, 2, 4, 8, 16, 64)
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


def measured_cell(fit: Callable[[], Any]) -> str:
    fit()
    return f"{1e3 * best_time(fit, repeats=_REPEATS)[0]:.0f} ms"


def projected_cell(fit: Callable[[], Any]) -> str:
    seconds, serial_seconds = project(fit)
    return f"{1e3 * seconds:.0f} ms, {serial_seconds / seconds:.0%} serial"


def job(name: str) -> tuple[Any, Any, Any]:
    """Return a model and its data."""
    if name == "labels":
        X = problems.text(20_000, 2**15)[0]
        return OneVsRestLogisticRegression(C=10), X, problems.tags(X, 500)
    build, options = PROBLEMS[name]
    return LogisticRegression(**options), *build()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*PROBLEMS, "labels"])
    parser.add_argument("--project", action="store_true")
    arguments = parser.parse_args()
    counts = [n for n in CORES if arguments.project or n <= joblib.cpu_count()]
    cell = projected_cell if arguments.project else measured_cell
    print(f"| Time (passes) | {' | '.join(f'n_jobs={n}' for n in counts)} |")
    for name in arguments.names:
        model, X, y = job(name)
        cells = []
        for n_jobs in counts:
            times = cell(partial(model.set_params(n_jobs=n_jobs).fit, X, y))
            cells.append(times if name == "labels" else f"{times} ({model.n_passes_:.0f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
