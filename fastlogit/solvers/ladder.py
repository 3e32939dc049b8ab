"""A fit's methods, from the fastest to the safest fallback, and when one hands over to another.

Progress is measured, not guessed. A method hands over once it has cost more than a few steps of a later one would. A
fast method also hands over to the first safe one as soon as its steps keep failing.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..core import tuning
from .problem import Problem
from .steps import Method


class Kind(NamedTuple):
    """How to make a method, and how far to trust it."""

    make: Callable[[Problem], Method]
    is_safe: bool = False  # it takes every row, in float64, and extends its steps
    is_exact_matrix: bool = False


class Rung(NamedTuple):
    name: str
    step_work: float
    kind: Kind


class Ladder:
    def __init__(self, problem: Problem, rungs: Sequence[Rung]) -> None:
        self._problem = problem
        self._rungs = list(rungs)  # the present one, and those above it
        self._pass_work = problem.data.sizes.pass_work + tuning.STEP_OVERHEAD_WORK
        self._earlier_work = 0.0  # of the rungs that were left
        self._n_steps = 0
        self._n_failures = 0
        self._n_refreshes = 0  # the failures that count against a safe method
        self.method = self.rung.kind.make(problem)
        self.route: tuple[str, ...] = (self.rung.name,)

    @property
    def rung(self) -> Rung:
        return self._rungs[0]

    @property
    def _work(self) -> float:
        """Of the present method, with the passes of its line searches."""
        return self.method.work + self._n_steps * self._pass_work

    def _climb(self, n_rungs: int) -> None:
        self._earlier_work += self._work
        del self._rungs[:n_rungs]
        self._n_steps = 0
        self._n_failures = 0
        self._n_refreshes = 0
        self.method = self.rung.kind.make(self._problem)
        self.route += (self.rung.name,)

    def climb_to_safety(self) -> bool:
        """Hand over to the next safe method. Return False if there is none."""
        for at in range(1, len(self._rungs)):
            if self._rungs[at].kind.is_safe:
                self._climb(at)
                return True
        return False

    def climb_to_cheap_matrix(self) -> bool:
        """Hand over to the exact Hessian, if that costs little beside the work so far. Return whether it did."""
        last = self._rungs[-1]
        budget = tuning.CONFIRMATION_SHARE * (self._earlier_work + self._work) + tuning.FREE_WORK
        if len(self._rungs) == 1 or not last.kind.is_exact_matrix or last.step_work > budget:
            return False
        self._climb(len(self._rungs) - 1)
        return True

    def refresh(self) -> bool:
        """Count a failure, then drop the method's kept state or hand over. Return whether the next step can differ."""
        self.record_failure()
        self._n_refreshes += 1
        n_failures = self._n_refreshes if self.rung.kind.is_safe else self._n_failures
        if n_failures >= tuning.HANDOVER_FAILURES and self.climb_to_safety():
            return True
        return self.method.refresh()

    def record_failure(self) -> None:
        self._n_failures += 1

    def record_step(self, n_iter: float, step_was_short: bool, solve_was_truncated: bool) -> None:
        """Count a step, which was the fit's `n_iter`th, and hand over if that is due."""
        self._n_steps += 1
        self._n_failures += step_was_short
        is_slow = self._earlier_work + self._work > tuning.MOST_INEXACT_PASSES * self._pass_work
        for at in range(len(self._rungs) - 1, 0, -1):
            rung = self._rungs[at]
            is_cheaper = self._work > tuning.HANDOVER_PASSES * self._pass_work + tuning.HANDOVER_STEPS * rung.step_work
            is_bearable = rung.kind.is_exact_matrix and rung.step_work <= tuning.BEARABLE_HESSIAN_WORK
            if is_cheaper or (is_slow and is_bearable):
                self._climb(at)
                return
        if self.rung.kind.is_safe:
            is_due = n_iter > tuning.SAFE_ITERATIONS
        else:
            is_failing = solve_was_truncated or self._n_failures >= tuning.HANDOVER_FAILURES
            is_due = is_failing or n_iter > tuning.FAST_ITERATIONS
        if is_due:
            self.climb_to_safety()
