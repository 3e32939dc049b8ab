"""The Newton loop: take a method's steps, along a line search, until the finish accepts one.

Methods come as a ladder, fast ones first; see ladder.py.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..backends.base import FADING_SHARE, NOTHING, Want
from ..core import tuning
from . import finish
from .ladder import Ladder, Rung
from .linesearch import ROUNDING, Found, search, search_without_gradient
from .problem import Point, Problem
from .steps import CHEAP_STEP, Result, Settings, Step, Stop

# Relative gaps.
_FULL_PRECISION = 1e-22  # below this the gradient is mostly rounding error
_RESOLUTION = 1e-11  # where steps no longer gain, this is as good as float64 can show
_NOISE_SHARE = 1e-3  # of the promised gap: smaller decreases that have stopped shrinking are taken for noise
_NOT_SHRINKING = 0.5  # the ratio of one step's decrease to the last one's
_LARGE_DECREASE = 1e-3  # a step that promises more and gains nothing has run far along a flat direction
_FAR = 0.02  # beyond this, the last step suggests the next one's length

_ROUGH_MARGIN = 3.0  # the gap, over a step's predicted decrease, when the finish has not measured it
_VANISHED = 1e-10  # of the total weight: an unpenalised loss this small suggests that the classes are separated
_POOR_START = 1.05  # times the null model's loss: a start above this is compared with the null model
_FAILED_LENGTH = 0.25  # a step that the line search cuts to less has failed
# After the first few steps, one counts less toward max_iter if it is cheap, or takes a large share off the objective.
_FULL_STEPS = 10
_LARGE_GAIN = 0.1
_RELAXATIONS = 4
_MUCH_MORE = 3.0


def first_point(problem: Problem, start: np.ndarray | None, want: Want = NOTHING) -> Point:
    """Evaluate `start`, or the null model if that is better. Far out in the tails there is no curvature to follow."""
    if start is None:
        return problem.at(problem.null(), want)
    point = problem.at(start, want)
    weights = problem.data.class_weights[problem.data.class_weights > 0]
    if point.value < _POOR_START * float(weights @ np.log(weights.sum() / weights)):
        return point
    null = problem.at(problem.null(), want)
    return point if point.value < null.value else null


def minimise(
    problem: Problem, start: np.ndarray | None, rungs: Sequence[Rung], settings: Settings, aim: float
) -> Result:
    """Take Newton steps from `start`, or from the null model, until the relative gap is within the settings'.

    It goes on to the smaller gap `aim`, unless rounding error stops it.
    """
    newton = _Newton(problem, start, Ladder(problem, rungs), settings, aim)
    while (result := newton.iterate()) is None:
        pass
    return result


class _Newton:
    """One fit's loop. Its methods return a Result to end the fit, and None to go on.

    The promise is the user's relative gap. The aim is a tighter one, taken where that is cheap. The target is the
    absolute gap that the present step must reach.
    """

    def __init__(
        self, problem: Problem, start: np.ndarray | None, ladder: Ladder, settings: Settings, aim: float
    ) -> None:
        self._problem = problem
        self._ladder = ladder
        self._settings = settings
        self._aim = max(aim, _FULL_PRECISION)
        self._promise = max(settings.gap, _RESOLUTION)
        self._takes_plain_steps = settings.max_iter < tuning.SHORTCUT_MIN_ITER
        may_vanish = settings.stops_if_vanished and len(problem.penalty.unpenalised_features) > 0
        self._vanished = _VANISHED * problem.data.class_weights.sum() if may_vanish else -math.inf
        if settings.max_iter or start is None:
            self._point = first_point(problem, start, ladder.method.want)
        else:
            self._point = problem.at(start)
        self._n_iter = 0.0
        self._length = 1.0
        self._last_decrease = math.inf
        self._was_fading = False
        self._damped_value = math.inf  # of the last point at which a failed step was damped
        self._was_short = False  # whether the line search cut the last step

    def iterate(self) -> Result | None:
        """Solve for one step, and take it or end the fit."""
        point = self._point
        ladder = self._ladder
        if not math.isfinite(point.value + point.gradient.sum()):
            return self._result(point, math.inf, "overflow")
        if point.value <= self._vanished:
            return self._result(point, math.inf, "vanished")
        if point.value == 0:  # the objective is never negative
            return self._result(point, 0.0, "converged")
        try:
            step = ladder.method.step(point, self._aim * point.value)
        except OverflowError:
            return None if ladder.climb_to_safety() else self._result(point, math.inf, "overflow")
        if not math.isfinite(step.decrease):
            return None if self._damp_once() or ladder.climb_to_safety() else self._result(point, math.inf, "stalled")

        decrease = abs(step.decrease)
        if self._settings.report:
            self._settings.report(point.value, _ROUGH_MARGIN * decrease / point.value)
        is_last_chance = self._n_iter >= self._settings.max_iter
        noise = max(ROUNDING, _NOISE_SHARE * self._settings.gap) * point.value
        is_creeping = decrease > _NOT_SHRINKING * self._last_decrease
        is_noise = is_creeping and decrease < noise
        target = (max(self._promise, self._aim) if is_noise or is_last_chance else self._aim) * point.value
        self._last_decrease = decrease
        if not self._settings.is_final:
            if _ROUGH_MARGIN * decrease <= target:
                return self._end_roughly(step)
        elif finish.is_promising(self._problem, step, target):
            return self._examine(step, target)
        elif step.approximation is None and decrease <= target and ladder.refresh():
            return None  # a damped step proves nothing, so solve again without damping
        return self._take(step, self._gain_unresolved(step) if is_creeping else None)

    def _result(self, point: Point | finish.Verdict, gap: float, stop: Stop, step: Step | None = None) -> Result:
        diagonal = step.approximation.diagonal if step and step.approximation else None
        relative = gap / point.value if point.value > 0 else gap
        return Result(point.coef, point.value, relative, self._n_iter, stop, self._ladder.route, diagonal)

    def _gain_along(self, direction: np.ndarray | None, least_gain: float) -> Found | None:
        return None if direction is None else search_without_gradient(self._problem, self._point, direction, least_gain)

    def _gain_hidden(self, step: Step) -> Found | None:
        """Return a clearly lower point along a step whose gain no Hessian can show, if there is one."""
        target = self._promise * self._point.value
        assert step.approximation is not None
        direction = finish.hidden_step(self._problem, self._point.coef, step.approximation, target)
        if found := self._gain_along(direction, target):
            self._ladder.method.refresh()
        return found

    def _gain_unresolved(self, step: Step) -> Found | None:
        """Return a point along a direction that the method's matrix has lost, if that gains far more than `step`."""
        if not (solve := step.approximation and step.approximation.unresolved_step):
            return None
        least_gain = max(_MUCH_MORE * abs(step.decrease), self._promise * self._point.value)
        return self._gain_along(solve(least_gain), least_gain)

    def _search(self, direction: np.ndarray, length: float = 1.0, is_stuck: bool = False) -> Found | None:
        rung = self._ladder.rung
        # Where a search along the line costs more than a step, it waits until steps alone have proved slow.
        is_worthwhile = is_stuck or rung.step_work > tuning.LINE_SEARCH_WORK or self._n_iter >= _FULL_STEPS
        extends = rung.kind.is_safe and is_worthwhile and not self._takes_plain_steps
        return search(
            self._problem,
            self._point,
            direction,
            length=length,
            extends=extends,
            skips_trial=extends and self._was_short,
            want=self._ladder.method.want,
        )

    def _take(self, step: Step, found: Found | None = None) -> Result | None:
        """Go along the step, or to the point `found`, if iterations remain."""
        point = self._point
        ladder = self._ladder
        if self._n_iter >= self._settings.max_iter:
            return self._result(point, _ROUGH_MARGIN * abs(step.decrease), "max_iter")
        is_far = step.decrease > _FAR * point.value and not self._takes_plain_steps
        found = found or self._search(step.direction, self._length if is_far else 1.0)
        if found is None:
            return self._recover(step)
        ladder.method.moved(point, found.point, found.length)
        counts_less = step.is_cheap or found.point.value < (1 - _LARGE_GAIN) * point.value
        self._n_iter += CHEAP_STEP if counts_less and self._n_iter >= _FULL_STEPS else 1
        self._point = found.point
        self._length = found.next_length
        self._was_short = found.length < 1
        ladder.record_step(self._n_iter, found.length < _FAILED_LENGTH, step.is_cut_short)
        return None

    def _damp_once(self) -> bool:
        """Damp the next step, unless that was tried at this point. Return whether it was not."""
        if self._damped_value == self._point.value:
            return False
        self._damped_value = self._point.value
        self._ladder.method.damp(self._point)
        return True

    def _recover(self, step: Step) -> Result | None:
        """After a step along which nothing is lower, prepare another one, or end the fit."""
        ladder = self._ladder
        if step.decrease > _LARGE_DECREASE * self._point.value and self._damp_once():
            return None
        if ladder.refresh() or ladder.climb_to_safety():
            return None
        return self._end_at_rounding(step)

    def _examine(self, step: Step, target: float) -> Result | None:
        """Ask the finish about a step, and act on what it finds."""
        ladder = self._ladder
        verdict = finish.examine_step(self._problem, self._point, step, target)
        if verdict.finding == "stale" and step.approximation and step.approximation.renewed:
            step = step._replace(approximation=step.approximation.renewed())
            verdict = finish.examine_step(self._problem, self._point, step, target)
        was_fading = self._was_fading
        self._was_fading = verdict.finding == "fading"
        if verdict.finding == "done":
            is_unconfirmed = step.approximation is not None and not (step.approximation.is_matrix or verdict.is_bound)
            if is_unconfirmed and self._settings.method == "auto" and ladder.climb_to_cheap_matrix():
                return None
            if found := self._gain_hidden(step):
                return self._take(step, found)
            return self._result(verdict if self._settings.max_iter else self._point, verdict.gap, "converged", step)
        if verdict.finding == "stale" and ladder.refresh():
            return None
        if verdict.finding == "fading" and was_fading:  # one more step settles most rows; these did not
            if not ladder.rung.kind.is_safe and ladder.climb_to_safety():
                return None
            # Setting rows aside takes several more solves. Iterative ones wait until nothing else is in the way.
            if ladder.rung.kind.is_exact_matrix or verdict.gap <= target:
                outcome = self._relax(step, target)
                if isinstance(outcome, Result):
                    return self._settle(outcome, step, verdict)
                return self._take(step, outcome)
        if verdict.finding != "shifting":
            ladder.record_failure()
        return self._take(step, self._gain_unresolved(step))

    def _settle(self, result: Result, step: Step, verdict: finish.Verdict) -> Result | None:
        """End a fit whose gap was proved without its fading rows, unless their probabilities still change.

        In a long table, the whole loss of such a row can be within the tolerance while its probability is far off.
        The step can only lower the objective, so the proof still holds after it.
        """
        found = self._search(step.direction) if self._settings.max_iter else None
        if found is None:
            return result
        if verdict.is_shifting:
            return self._take(step, found)
        return result._replace(coef=found.point.coef, value=found.point.value)

    def _end_roughly(self, step: Step) -> Result:
        """End a fit that is only a start. Under L1 the step is taken, since it is what brings features in."""
        found = None if self._problem.penalty.is_smooth else search(self._problem, self._point, step.direction)
        return self._result(found.point if found else self._point, _ROUGH_MARGIN * abs(step.decrease), "converged")

    def _end_at_rounding(self, step: Step) -> Result | None:
        """End a fit in which the last safe method's step lowers nothing, unless fading rows are to blame."""
        point = self._point
        gap = _ROUGH_MARGIN * abs(step.decrease)
        if not (step.approximation and self._settings.is_final):
            return self._result(point, gap, "stalled")
        if found := self._gain_hidden(step):
            return self._take(step, found)
        target = self._promise * point.value
        verdict = finish.examine_step(self._problem, point, step, target)
        if verdict.finding == "fading" and (outcome := self._relax(step, target, is_stuck=True)):
            return outcome if isinstance(outcome, Result) else self._take(step, outcome)
        # A probability that shifts with no gain in the objective is one of a row with next to no weight.
        is_done = verdict.finding in ("done", "shifting") and gap <= target
        return self._result(point, gap + verdict.gap, "converged" if is_done else "stalled", step)

    def _relax(self, step: Step, target: float, is_stuck: bool = False) -> Result | Found | None:
        """Step as if the fading rows were not there, since their curvature may be hiding what the others could gain.

        Losses are never negative, so the optimum without those rows is no higher than the true one. If it is near
        too, the fit is done. If it is far, its step either gains, or runs into rows that must be put back.
        `is_stuck` says that `step` itself lowers nothing.
        """
        problem = self._problem
        point = self._point
        blocked: list[np.ndarray] = []
        fading_loss = 0.0
        data = problem.data.without_fading(point.coef, step.direction)
        for _ in range(_RELAXATIONS):
            relaxed = Problem(data, problem.penalty)
            method = self._ladder.rung.kind.make(relaxed)
            start = relaxed.at(point.coef, method.want)
            dropped_loss = point.value - start.value
            if not start.value > 0 or (dropped_loss == fading_loss > 0 and not blocked):
                break  # no row is left, or no further row was set aside
            relaxed_step = method.step(start, target)
            fading_loss = max(fading_loss, dropped_loss)
            gap_so_far = dropped_loss + abs(relaxed_step.decrease)
            if gap_so_far >= target or relaxed_step.approximation is None:
                found = self._search(relaxed_step.direction, is_stuck=True)
                if found and point.value - found.point.value > max(dropped_loss, ROUNDING * point.value):
                    return found
                blocked.append(relaxed_step.direction)
                data = problem.data.without_fading(point.coef, step.direction, blocked)
                continue
            verdict = finish.examine_step(relaxed, start, relaxed_step, target - gap_so_far)
            # Rows that were put back fade again, since they act as constraints. Further steps would settle them,
            # unless the gain of those is lost in rounding.
            is_unseen = fading_loss <= (target if is_stuck else ROUNDING * point.value)
            is_held = verdict.finding == "fading" and bool(blocked) and is_unseen
            if verdict.finding == "done" or (is_held and verdict.gap <= target - gap_so_far):
                return self._gain_hidden(step) or self._result(point, gap_so_far + verdict.gap, "converged", step)
            if verdict.finding != "fading" or blocked:
                break
            # One outlier can hide behind another. Now every margin that the finish calls fading must go.
            data = data.without_fading(point.coef, relaxed_step.direction, share=FADING_SHARE)
        return None
