"""The Newton loop: take a method's steps, along a line search, until the finish accepts one.

Methods come as a ladder, fast ones first. A method hands over to the next when it has cost more than that one would.
A fast method hands over to the first safe one as soon as its steps keep failing.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core import tuning
from . import finish
from .linesearch import ROUNDING, Found, search
from .problem import Point, Problem
from .steps import CHEAP_STEP, Method, Result, Settings, Step, Stop

# Relative gaps.
_FULL_PRECISION = 1e-22  # below this the gradient is mostly rounding error
_RESOLUTION = 1e-11  # where steps no longer gain, this is as good as float64 can show
_FAR = 0.02  # beyond this, the last step suggests the next one's length

_ROUGH_MARGIN = 3.0  # the gap, over a step's predicted decrease, where no finish is needed
_VANISHED = 1e-10  # of the total weight: an unpenalised loss this small suggests that the classes are separated
_POOR_START = 1.05  # times the null model's loss: a start above this is compared with the null model
_FAILED_LENGTH = 0.25  # a step that the line search cuts to less has failed
_FULL_STEPS = 10  # after these, a step counts less if it is cheap, or if it lowers the objective by this share:
_LARGE_GAIN = 0.1
_RELAXATIONS = 4


class Rung(NamedTuple):
    name: str
    make: Callable[[Problem], Method]
    step_work: float
    is_safe: bool


def first_point(problem: Problem, start: np.ndarray | None, method: Method | None = None) -> Point:
    """Evaluate `start`, or the null model if that is better. A start far out in the tails has no curvature to follow."""
    want = () if method is None else (method.want,)
    if start is None:
        return problem.at(problem.null(), *want)
    point = problem.at(start, *want)
    weights = problem.data.class_weights[problem.data.class_weights > 0]
    if point.value < _POOR_START * float(weights @ np.log(weights.sum() / weights)):
        return point
    null = problem.at(problem.null(), *want)
    return point if point.value < null.value else null


def minimise(problem: Problem, start: np.ndarray | None, ladder: Sequence[Rung], settings: Settings) -> Result:
    """Take Newton steps from `start`, or from the null model, until the gap is within the settings'."""
    return _Run(problem, ladder, settings).run(start)


class _Run:
    def __init__(self, problem: Problem, ladder: Sequence[Rung], settings: Settings) -> None:
        self._problem = problem
        self._ladder = list(ladder)
        self._settings = settings
        self._route: list[str] = []
        self._n_iter = 0.0
        self._earlier_work = 0.0  # of the rungs that were left
        self._climb(0)

    def _climb(self, n_rungs: int) -> None:
        del self._ladder[:n_rungs]
        self._rung = self._ladder[0]
        self._method = self._rung.make(self._problem)
        self._route.append(self._rung.name)
        self._n_steps = 0
        self._n_failures = 0
        self._was_fading = False

    @property
    def _work(self) -> float:
        """Of the present method."""
        return self._method.work + self._n_steps * (self._problem.data.sizes.pass_work + tuning.STEP_OVERHEAD_WORK)

    def _hand_over(self, n_rungs: int | None = None) -> bool:
        """Go up the ladder, by default to the next safe method. Return False if there is none."""
        if n_rungs is None:
            n_rungs = next((at for at, rung in enumerate(self._ladder) if at and rung.is_safe), 0)
        if n_rungs:
            self._earlier_work += self._work
            self._climb(n_rungs)
        return bool(n_rungs)

    def _review_method(self) -> None:
        """Hand over if the present method keeps failing or is slow, or the fit has cost more than a later one would."""
        pass_work = self._problem.data.sizes.pass_work + tuning.STEP_OVERHEAD_WORK
        spent = self._earlier_work + self._work
        for at in range(len(self._ladder) - 1, 0, -1):
            step_work = self._ladder[at].step_work
            if self._work > tuning.HANDOVER_PASSES * pass_work + tuning.HANDOVER_STEPS * step_work:
                self._hand_over(at)
                return
            is_bearable = self._ladder[at].name in tuning.MATRIX_METHODS and step_work <= tuning.BEARABLE_HESSIAN_WORK
            if is_bearable and spent > tuning.MOST_INEXACT_PASSES * pass_work:
                self._hand_over(at)
                return
        allowance = tuning.SAFE_ITERATIONS if self._rung.is_safe else tuning.FAST_ITERATIONS
        is_failing = self._n_failures >= tuning.HANDOVER_FAILURES and not self._rung.is_safe
        if is_failing or self._n_iter > allowance:
            self._hand_over()

    def _result(self, point: Point | finish.Verdict, gap: float, stop: Stop, step: Step | None = None) -> Result:
        diagonal = step.approximation.diagonal if step and step.approximation else None
        relative = gap / point.value if point.value > 0 else gap
        return Result(point.coef, point.value, relative, self._n_iter, stop, tuple(self._route), diagonal)

    def run(self, start: np.ndarray | None) -> Result:
        problem = self._problem
        settings = self._settings
        point = first_point(problem, start, self._method) if settings.max_iter or start is None else problem.at(start)
        may_vanish = settings.stops_if_vanished and len(problem.penalty.unpenalised_features) > 0
        floor = _VANISHED * problem.data.class_weights.sum() if may_vanish else -math.inf
        length = 1.0
        last_decrease = math.inf
        while True:
            if not math.isfinite(point.value + point.gradient.sum()):
                return self._result(point, math.inf, "overflow")
            if point.value <= floor:
                return self._result(point, math.inf, "vanished")
            if point.value == 0:  # the objective is never negative
                return self._result(point, 0.0, "converged")
            target = max(settings.gap, _FULL_PRECISION) * point.value
            try:
                step = self._method.step(point, target)
                if not math.isfinite(step.decrease):
                    raise OverflowError
            except OverflowError:
                if self._hand_over():
                    continue
                return self._result(point, math.inf, "overflow")
            decrease = abs(step.decrease)
            gap = _ROUGH_MARGIN * decrease
            if settings.report:
                settings.report(point.value, gap / point.value)
            if 0.5 * last_decrease < decrease < ROUNDING * point.value:  # it has stopped shrinking, and is noise
                target = max(target, _RESOLUTION * point.value)
            last_decrease = decrease

            found = None
            if not settings.is_final:
                if gap <= target:
                    return self._end_roughly(point, step)
            elif finish.is_promising(problem, step, target):
                outcome = self._try_to_finish(point, step, target)
                if isinstance(outcome, Result):
                    return outcome
                if outcome is True:
                    continue
                found = outcome or None
            elif step.approximation is None and decrease <= target and self._method.refresh():
                self._n_failures += 1  # a damped step proves nothing, so solve again without
                self._review_method()
                continue
            if self._n_iter >= settings.max_iter:
                return self._result(point, gap, "max_iter")

            is_far = decrease > _FAR * point.value and settings.max_iter >= tuning.SHORTCUT_MIN_ITER
            found = found or self._search(point, step.direction, length if is_far else 1.0)
            if found is None:
                self._n_failures += 1
                if self._n_failures < tuning.HANDOVER_FAILURES and self._method.refresh():
                    continue
                if self._hand_over():
                    continue
                return self._end_at_rounding(point, step, target)
            self._method.moved(point, found.point, found.length)
            counts_less = step.is_cheap or found.point.value < (1 - _LARGE_GAIN) * point.value
            point = found.point
            length = found.next_length
            self._n_iter += CHEAP_STEP if counts_less and self._n_iter >= _FULL_STEPS else 1
            self._n_steps += 1
            self._n_failures += found.length < _FAILED_LENGTH
            del step, found  # they hold the last point's curvature and factor
            self._review_method()

    def _search(self, point: Point, direction: np.ndarray, length: float = 1.0) -> Found | None:
        extends = self._rung.is_safe and self._settings.max_iter >= tuning.SHORTCUT_MIN_ITER
        return search(self._problem, point, direction, length=length, extends=extends, want=self._method.want)

    def _end_roughly(self, point: Point, step: Step) -> Result:
        """End a fit that is only a start. Under L1 the step is taken, since it is what brings features in."""
        problem = self._problem
        if not problem.penalty.is_smooth and (found := search(problem, point, step.direction)):
            point = found.point
        return self._result(point, _ROUGH_MARGIN * abs(step.decrease), "converged")

    def _end_at_rounding(self, point: Point, step: Step, target: float) -> Result:
        """End a fit in which the last safe method's step lowers nothing. The finish judges the point as it is."""
        gap = _ROUGH_MARGIN * abs(step.decrease)
        if step.approximation and self._settings.is_final:
            standstill = step._replace(direction=np.zeros(self._problem.shape))
            verdict = finish.examine_step(self._problem, point, standstill, max(target, _RESOLUTION * point.value))
            if verdict.finding == "done":
                return self._result(point, verdict.gap, "converged", step)
            gap = max(gap, verdict.gap)
        return self._result(point, gap, "stalled")

    def _try_to_finish(self, point: Point, step: Step, target: float) -> Result | Found | bool:
        """Return the result, or a better point, or else whether to solve for another step from this one."""
        verdict = finish.examine_step(self._problem, point, step, target)
        self._n_steps += 1
        was_fading = self._was_fading
        self._was_fading = verdict.finding == "fading"
        if verdict.finding == "done":
            assert step.approximation
            if not (verdict.is_bound or step.approximation.is_matrix) and self._can_afford_matrix():
                return self._hand_over(len(self._ladder) - 1)
            return self._result(verdict if self._settings.max_iter else point, verdict.gap, "converged", step)
        if verdict.finding != "shifting":
            self._n_failures += 1
        if verdict.finding == "stale":
            self._method.refresh()
            self._review_method()
            return True
        if verdict.finding == "fading" and was_fading:
            if not self._rung.is_safe:
                return self._hand_over()
            return self._relax(point, step, target)
        return False

    def _can_afford_matrix(self) -> bool:
        """Return whether an exact Hessian, which sees collinear columns, costs little beside the work so far."""
        last = self._ladder[-1]
        spent = self._earlier_work + self._work
        is_allowed = self._settings.method == "auto" and last.name in tuning.MATRIX_METHODS
        return is_allowed and last.step_work <= tuning.CONFIRMATION_SHARE * spent + tuning.FREE_WORK

    def _relax(self, point: Point, step: Step, target: float) -> Result | Found | bool:
        """Step as if the fading rows were not there, since their curvature may be hiding what the others could gain.

        Losses are never negative, so the optimum without those rows is no higher than the true one. If it is near
        too, the fit is done. If it is far, its step either gains, or runs into rows that must be put back.
        """
        problem = self._problem
        blocked: list[np.ndarray] = []
        data = problem.data.without_fading(point.coef, step.direction)
        for _ in range(_RELAXATIONS):
            relaxed = Problem(data, problem.penalty)
            method = self._rung.make(relaxed)
            start = relaxed.at(point.coef, method.want)
            if not start.value > 0:
                break
            own = method.step(start, target)
            lost = point.value - start.value
            slack = lost + abs(own.decrease)
            if slack < target and own.approximation:
                verdict = finish.examine_step(relaxed, start, own, target - slack)
                # Rows that were put back hold the others in place. Once their loss is below rounding, that is all.
                is_held = verdict.finding == "fading" and blocked and lost <= ROUNDING * point.value
                if verdict.finding == "done" or (is_held and verdict.gap <= target - slack):
                    return self._result(point, slack + verdict.gap, "converged", step)
                if verdict.finding != "fading" or blocked:
                    break
                data = data.without_fading(point.coef, own.direction)
                continue
            found = self._search(point, own.direction)
            if found and point.value - found.point.value > max(lost, ROUNDING * point.value):
                return found
            blocked.append(own.direction)
            data = problem.data.without_fading(point.coef, step.direction, blocked)
        return False
