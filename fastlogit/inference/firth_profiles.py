"""Tests and intervals from the profile of Firth's penalised likelihood (Heinze and Schemper 2002).

The profile of a term a' theta at t is the least f(theta) with a' theta = t, and its likelihood ratio is
2 (profile(t) - f(estimate)). A test takes the ratio at zero. An interval ends at the outermost t with a ratio of z^2.

An end is found by Newton's method on the root of the ratio, which is nearly linear in t, following one branch of
constrained maxima out from the estimate. Where there may be other branches, a search at that end looks for a higher
one, and the iteration goes on along it.
"""

import math
from typing import NamedTuple

import numpy as np

from .firth_likelihood import MAX_STEPS, PenalisedLikelihood, Point, climb, longest_step, solve
from .firth_search import MARGIN, SAME_HEIGHT, Constraint, may_have_rivals, search
from .progress import tracked

_PRECISION = 1e-11  # of a value on a profile, which then places an end to far better than 1e-6
_WAYPOINT_PRECISION = 1e-2  # of a fit on the way to a constraint
_END_TOLERANCE = 1e-4  # relative step of Newton's method; the error after it is the square of this
_MAX_GROWTH = 4.0  # of the distance from the start, in one step
_MAX_TRIALS = 100  # on one branch
_MAX_BRANCHES = 20
_VISIBLY_HIGHER = 1e-4  # in log-likelihood


class Answer(NamedTuple):
    """Numbers for each term, and why they are in doubt: a sentence, or "" if they are not."""

    values: np.ndarray
    doubt: str


class Profiles:
    """The profiles of one fit.

    `arrays` is all that a summary stores, so its keys are part of the pickled format: "Z", "y", "weight" and "offset"
    make the likelihood, "theta" is the estimate, and the rows of "terms" that are "defined" map it to coefficients.
    """

    def __init__(self, arrays: dict[str, np.ndarray], verbose: bool = False) -> None:
        self._verbose = verbose
        self.likelihood = PenalisedLikelihood(arrays["Z"], arrays["y"], arrays["weight"], arrays["offset"])
        self._terms = arrays["terms"]
        self._defined = arrays["defined"]
        self._estimate = self.likelihood.at(arrays["theta"])
        self._has_rivals = may_have_rivals(self.likelihood, self._estimate)
        self._maxima = [self._estimate]
        self._least_value = self._estimate.value  # of all the points seen
        self._estimate_in_doubt = self._find_maxima(MARGIN)

    def _find_maxima(self, margin: float) -> bool:
        """Search for the maxima within `margin` of the highest. Return whether some may be missing."""
        if not self._has_rivals:
            return False
        unconstrained = Constraint.none(len(self._estimate.theta))
        self._maxima, in_doubt = search(self.likelihood, self._estimate, unconstrained, self._maxima[1:], margin)
        self._least_value = min(self._least_value, self._maxima[0].value)
        return in_doubt

    def ratios(self, names: list[str]) -> Answer:
        """Return each term's likelihood ratio at zero."""
        ratios = np.full(len(self._terms), np.nan)
        doubted = []
        for j in tracked(np.flatnonzero(self._defined).tolist(), "Firth's p-values", self._verbose):
            ratios[j], in_doubt = self._ratio(self._terms[j : j + 1])
            if in_doubt:
                doubted.append(names[j])
        return Answer(ratios, self._doubt("p-values", doubted, "too small"))

    def joint_ratio(self, rows: np.ndarray, name: str) -> Answer:
        """Return the likelihood ratio of rows @ theta == 0, which is the test of what `name` says."""
        ratio, in_doubt = self._ratio(rows)
        doubted = [name] if in_doubt else []
        return Answer(np.array(ratio), self._doubt("likelihood-ratio statistic", doubted, "too large"))

    def intervals(self, z: float, names: list[str]) -> Answer:
        """Return each term's lower and upper end, where the ratio is z^2."""
        intervals = np.full((len(self._terms), 2), np.nan)
        # Above the 95% level, lower maxima than those found so far have islands that belong to the intervals.
        islands_in_doubt = z**2 / 2 > MARGIN and self._find_maxima(z**2 / 2)
        doubted = []
        for j in tracked(np.flatnonzero(self._defined).tolist(), "Firth's intervals", self._verbose):
            negated_lower, lower_in_doubt = self._upper_end(-self._terms[j], z)
            upper, upper_in_doubt = self._upper_end(self._terms[j], z)
            intervals[j] = -negated_lower, upper
            if lower_in_doubt or upper_in_doubt or islands_in_doubt:
                doubted.append(names[j])
        return Answer(intervals, self._doubt("intervals", doubted, "too short"))

    def _doubt(self, subject: str, names: list[str], fault: str) -> str:
        """Return the gravest doubt about `subject`. `names` are the terms whose own search was not complete."""
        excess = self._estimate.value - self._least_value
        if excess > _VISIBLY_HIGHER:
            return (
                "Firth's estimate is not the highest maximum: another point's penalised log-likelihood is "
                f"{excess:.2g} higher. The estimate and its {subject} are in doubt."
            )
        if self._estimate_in_doubt:
            return (
                "Firth's penalised likelihood could not be searched in full, and a higher maximum may exist. "
                f"The estimate and its {subject} are in doubt."
            )
        if names:
            return (
                "The profile of Firth's penalised likelihood has branches that could not be searched in full: "
                f"the {subject} of {', '.join(names)} may be {fault}."
            )
        return ""

    def _ratio_at(self, point: Point) -> float:
        return max(2 * float(point.value - self._estimate.value), 0.0)

    def _climb(self, start: Point, constraint: Constraint, precision: float) -> Point:
        end = climb(self.likelihood, start.take(None), constraint.free, precision).points.take(0)
        self._least_value = min(self._least_value, end.value)
        return end

    def _follow(self, near: Point, constraint: Constraint) -> Point | None:
        """Return the constrained maximum on the branch of `near`, or None if the information turns singular."""
        for _ in range(MAX_STEPS):
            step = constraint.project(near.theta[None], near.hessian)[0] - near.theta
            n_steps_left = max(np.linalg.norm(step) / longest_step(near.theta), 1.0)
            start = self.likelihood.at(near.theta + step / n_steps_left)
            if not np.isfinite(start.value):
                return None
            if n_steps_left == 1.0:
                return self._climb(start, constraint, _PRECISION)
            near = self._climb(start, constraint, _WAYPOINT_PRECISION)
        return None

    def _highest_branch(self, point: Point, constraint: Constraint) -> tuple[Point, bool]:
        """Return the highest constrained maximum, given one, and whether it is in doubt."""
        if not (self._has_rivals or may_have_rivals(self.likelihood, point)):
            return point, False
        points, in_doubt = search(self.likelihood, point, constraint, self._maxima)
        return (point if points[0] is point else self._climb(points[0], constraint, _PRECISION)), in_doubt

    def _ratio(self, rows: np.ndarray) -> tuple[float, bool]:
        """Return the likelihood ratio of rows @ theta == 0, and whether it is in doubt."""
        constraint = Constraint.of(rows, np.zeros(len(rows)))
        point = self._follow(self._estimate, constraint)
        if point is None:
            return math.nan, True
        point, in_doubt = self._highest_branch(point, constraint)
        return self._ratio_at(point), in_doubt

    def _upper_end(self, term: np.ndarray, z: float) -> tuple[float, bool]:
        """Return the greatest term @ theta whose ratio is z^2, and whether it is in doubt."""
        # The points within the ratio may form islands. Each island holds a maximum, so start from the outermost.
        inside = [point for point in self._maxima if self._ratio_at(point) < z**2]
        point = max(inside, key=lambda point: term @ point.theta, default=self._estimate)
        in_doubt = False
        for _ in range(_MAX_BRANCHES):
            end, last = self._end_of_branch(point, term, z)
            if last is None or in_doubt:
                break
            point, in_doubt = self._highest_branch(last, Constraint.of(term[None], term[None] @ last.theta))
            if point.value > last.value - SAME_HEIGHT or self._ratio_at(point) >= z**2:
                return end, in_doubt
        return end, True

    def _end_of_branch(self, start: Point, term: np.ndarray, z: float) -> tuple[float, Point | None]:
        """Follow a branch up from `start` to a ratio of z^2. Return that end, and a point by it if it was reached."""
        origin = float(term @ start.theta)
        constraint = Constraint.of(term[None], np.array([origin]))
        standard_error = math.sqrt(term @ solve(start.hessian, term))
        distance = (z - math.sqrt(self._ratio_at(start))) * standard_error
        low, high = 0.0, math.inf  # distances on either side of the end
        near = start
        for _ in range(_MAX_TRIALS):
            point = self._follow(near, constraint._replace(values=np.array([origin + distance])))
            root = math.inf
            guess = math.nan
            if point is not None:
                root = math.sqrt(self._ratio_at(point))
                direction = solve(point.hessian, term)
                slope = (direction @ point.gradient) / (direction @ term)  # the constraint's Lagrange multiplier
                if slope > 0 and root > 0:
                    guess = distance + (z - root) * root / slope
                if abs(guess - distance) < _END_TOLERANCE * max(distance, z * standard_error):
                    return origin + guess, point
                if root < z or not self._has_rivals:  # a step beyond the end may have landed on a lower branch
                    near = point
            if root < z:
                low = distance
                if high - low < _END_TOLERANCE * low:  # `high` was set by another branch
                    high = math.inf
            else:
                high = distance
            if low < guess < min(high, _MAX_GROWTH * distance + standard_error):
                distance = guess
            else:
                distance = 2 * distance if high == math.inf else (low + high) / 2
        return origin + low, None
