"""What passes between the Newton loop, the methods that give it steps, and the finish."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..backends.base import NOTHING, Curvature, Want
from ..core import tuning
from .problem import Point, Problem

# "vanished": with an unpenalised direction, the loss has all but reached zero.
# "unfinished": a start has done its part, and the methods go on from there.
Stop = Literal["converged", "max_iter", "stalled", "vanished", "overflow", "unfinished"]
CHEAP_STEP = 0.25  # what an epoch, or a cheap step after the tenth, counts toward max_iter
NEAR = 1e-3  # of the objective: within this of the optimum, the curvature hardly changes
POOR_RATE = 0.1  # of one step's decrease to the last one's: that near, only a poor sample explains a slower one

# The damping's barrier; see Method._curvature, and core/families.py for the formula.
_SHORT_STEP = 0.2  # a step that the line search cuts to less than this raises the barrier
_FIRST_BARRIER = 1e-4  # of the decrease that the step promised
_BARRIER_FACTOR = 10.0  # by which it rises and falls
_LARGEST_BARRIER = 0.1  # of the objective after a short step, and of the gain after a long one
_FAILED_BARRIER = 1e-2  # of the objective
_LEAST_BARRIER = 1e-6  # of the gain


@dataclass(frozen=True)
class Settings:
    gap: float = 1e-6  # the promised relative distance to the optimum's value
    max_iter: float = 100
    method: str = "auto"  # or "newton-cg" or "newton-cholesky"
    seed: int = 0
    is_final: bool = True  # if not, the result is only a start for more work, and skips the finish
    start_is_near: bool = True  # whether a given start may be near the optimum, or is only better than zero
    stops_if_vanished: bool = True
    report: Callable[[float, float], None] | None = None  # is called with the value and the estimated gap

    @property
    def takes_shortcuts(self) -> bool:
        """Whether the user has left the choice of route to us, and allows enough iterations for any."""
        return self.method == "auto" and self.max_iter >= tuning.SHORTCUT_MIN_ITER


class Result(NamedTuple):
    coef: np.ndarray
    value: float
    gap: float  # estimated, relative
    n_iter: float
    stop: Stop
    route: tuple[str, ...] = ()  # the starts and methods that ran, in order
    diagonal: np.ndarray | None = None  # of the centred Hessian near `coef`, if it is known
    is_regular: bool = False  # whether an unpenalised optimum was proved to be finite and unique
    is_rounded: bool = False  # whether the finish accepted `coef` in float32. Any change would need another pass.

    def after(self, n_iter: float, *route: str) -> "Result":
        """Return this result with earlier work counted in."""
        return self._replace(n_iter=self.n_iter + n_iter, route=tuple(dict.fromkeys((*route, *self.route))))


class Approximation(NamedTuple):
    """What the finish must know of the approximate Hessian that chose a step."""

    origin: Curvature  # where it was taken
    centre: np.ndarray
    diagonal: np.ndarray  # with the penalty; shaped like the coefficients
    unshared: Callable[[], np.ndarray]  # what other columns could not supply, 1 / inv(H)_jj; or else the diagonal
    # From coefficients and the smooth terms' centred gradient there, a cautious estimate of their gap.
    estimate_gap: Callable[[np.ndarray, np.ndarray], float]
    is_matrix: bool  # if not, `centre` is the curvature-weighted mean, and ill-conditioning can go unseen
    # Takes it again at the step's own point, where that costs far less than another step.
    renewed: Callable[[], "Approximation"] | None = None
    # If its matrix has lost some direction to rounding: from the least gain that matters, a step along that, or None.
    unresolved_step: Callable[[float], np.ndarray | None] | None = None


class Step(NamedTuple):
    direction: np.ndarray
    decrease: float  # that the method's quadratic model predicts
    leftover: float  # the gap that the method expects to remain after the step
    # None if the step is damped or unfinished. It is then shorter than Newton's, and would understate the gap.
    approximation: Approximation | None
    is_cheap: bool = False  # it needed no new Hessian matrix, nor a long solve
    is_cut_short: bool = False  # an iterative solve ran out of products


class Method(ABC):
    """A source of Newton steps: it minimises a quadratic model of the loss, plus the penalty."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.work = 0.0  # spent on steps so far
        self._barrier = 0.0

    @property
    def want(self) -> Want:
        """What the next step will ask of its point."""
        return NOTHING

    @abstractmethod
    def step(self, point: Point, target: float) -> Step:
        """Return a descent step. `target` is the absolute gap at which the fit may end."""

    def moved(self, old: Point, new: Point, length: float) -> None:
        """Update the method after `length` times its last step was taken."""
        gain = max(old.value - new.value, 0.0)
        if length < _SHORT_STEP:
            promised = min(gain / length, new.value)
            raised = max(_BARRIER_FACTOR * self._barrier, _FIRST_BARRIER * promised)
            self._barrier = min(raised, _LARGEST_BARRIER * new.value)
        else:
            self._barrier = min(self._barrier / _BARRIER_FACTOR, _LARGEST_BARRIER * gain)
            if self._barrier < _LEAST_BARRIER * gain:
                self._barrier = 0.0

    def damp(self, point: Point) -> None:
        """Damp the next step heavily, since no length of the last one gained anything."""
        self._barrier = max(self._barrier, _FAILED_BARRIER * point.value)

    def refresh(self) -> bool:
        """Drop what was kept from earlier points, and any damping. Return whether the next step can differ."""
        was_damped = self._barrier > 0
        self._barrier = 0.0
        return was_damped

    def _curvature(self, point: Point) -> Curvature:
        """Return the curvature for a step from `point`, which is damped after steps have overshot.

        A row far from the boundary has no curvature, so Newton's step can throw it across. The curvature of a
        logarithmic barrier on each margin prevents that, as in an interior-point method, and in any units. Its
        weight rises and falls with the steps' success, as Levenberg and Marquardt's damping does.
        """
        return point.curvature.damped(self._barrier) if self._barrier else point.curvature
