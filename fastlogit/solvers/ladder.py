"""A fit's methods, from the fastest to the safest, and when one hands over to another.

Progress is measured, not guessed. A method hands over once it has cost more than a few steps of a later one would. A
fast method also hands over to the first safe one as soon as its steps keep failing.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..core import tuning
from .problem import Problem
from .steps import Method


class Rung(NamedTuple):
    name: str
    make: Callable[[Problem], Method]
    step_work: float
    is_safe: bool  # it takes every row, in float64, and extends its steps
    is_exact_matrix: bool


class Ladder:
    def __init__(self, problem: Problem, rungs: Sequence[Rung]) -> None:
        self._problem = problem
        self._rungs = list(rungs)  # the present one, and those above it
        self._pass_work = problem.data.sizes.pass_work + tuning.STEP_OVERHEAD_WORK
        self._earlier_work = 0.0  # of the rungs that were left
        self._n_steps = 0
        self._n_failures = 0
        self.method = self.rung.make(problem)
        self.route: tuple[str, ...] = (self.rung.name,)

    @property
    def rung(self) -> Rung:
        return self._rungs[0]

    @property
    def _work(self) -> float:
        """Of the present method, with the passes of its line searches."""
        return self.method.work + self._n_steps * self._pass_work

    def _climb(self, n_rungs: int) -> bool:
        if n_rungs:
            self._earlier_work += self._work
            del self._rungs[:n_rungs]
            self._n_steps = 0
            self._n_failures = 0
            self.method = self.rung.make(self._problem)
            self.route += (self.rung.name,)
        return n_rungs > 0

    def climb_to_safety(self) -> bool:
        """Hand over to the next safe method. Return False if there is none."""
        return self._climb(next((at for at, rung in enumerate(self._rungs) if at and rung.is_safe), 0))

    def climb_to_cheap_matrix(self) -> bool:
        """Hand over to the exact Hessian, if that costs little beside the work so far. Return whether it did."""
        last = self._rungs[-1]
        budget = tuning.CONFIRMATION_SHARE * (self._earlier_work + self._work) + tuning.FREE_WORK
        return last.is_exact_matrix and last.step_work <= budget and self._climb(len(self._rungs) - 1)

    def refresh(self) -> bool:
        """Make the next step from the same point a better one, if the method or a safe one can. Return whether so."""
        self.record_failure()
        if self._n_failures >= tuning.HANDOVER_FAILURES and not self.rung.is_safe:
            return self.climb_to_safety()
        return self.method.refresh()

    def record_failure(self) -> None:
        self._n_failures += 1

    def record_step(self, n_iter: float, was_short: bool, was_cut_short: bool) -> None:
        """Count a step, which was the fit's `n_iter`th, and hand over if that is due."""
        self._n_steps += 1
        self._n_failures += was_short
        is_slow = self._earlier_work + self._work > tuning.MOST_INEXACT_PASSES * self._pass_work
        for at in range(len(self._rungs) - 1, 0, -1):
            rung = self._rungs[at]
            is_cheaper = self._work > tuning.HANDOVER_PASSES * self._pass_work + tuning.HANDOVER_STEPS * rung.step_work
            is_bearable = rung.is_exact_matrix and rung.step_work <= tuning.BEARABLE_HESSIAN_WORK
            if is_cheaper or (is_slow and is_bearable):
                self._climb(at)
                return
        if self.rung.is_safe:
            is_due = n_iter > tuning.SAFE_ITERATIONS
        else:
            is_due = n_iter > tuning.FAST_ITERATIONS or was_cut_short or self._n_failures >= tuning.HANDOVER_FAILURES
        if is_due:
            self.climb_to_safety()
