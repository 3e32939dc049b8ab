"""Proximal Newton on a Hessian matrix, for an L1 penalty or bounds (Lee, Sun and Saunders 2014).

Each step minimises  g' d + d' H d / 2 + sum(l1 * |coef + d|)  within the bounds. Coordinate descent finds the signs,
as in glmnet (Friedman, Hastie and Tibshirani 2010). It is slow on correlated columns, so Cholesky solves then
minimise on the face of those signs, as in an active-set method.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..backends.base import NOTHING, Want
from ..kernels import proximal
from . import hessian
from .collinear import collinear_step
from .linalg import Cholesky
from .newton_cholesky import MARGIN, UNRESOLVED_MARGIN
from .penalty import Penalty
from .problem import Point, Problem, centre_gradient, uncentre_step
from .steps import NEAR, POOR_RATE, Approximation, Method, Step

_MAX_ROUNDS = 30  # of sweeps and then faces
_FACE_FLOPS = 3e9  # that one descent along faces may spend on factoring
_SWEEPS = 20  # cost about one factorisation
_FREE_SWEEP_ENTRIES = 150_000  # ... and this many more entries of the Hessian cost no more than the call
_PROJECTED_LENGTHS = (1.0, 0.5, 0.2, 0.05)
_MAX_OBSTACLES = 200  # passed with one factor
_COLLINEAR_ROUNDS = 5
_SAMPLED_MARGIN = 3.0
_NEARLY_DONE = 4.0  # times the target: a step that gains less may be the last, and is solved exactly

# Sweeps end when one gains less than this share of all so far.
ROUGH_SWEEP = 1e-3
_FINE_SWEEP = 1e-4
# Rounds end when one gains less than this share.
_ROUGH_ROUND = 0.05
_FINE_ROUND = 1e-3
# Decreases, relative to the objective.
_LARGE = 1e-2
_TINY = 1e-5
# Ratios of one step's decrease to the last one's.
_GOOD_RATE = 0.3
_OVERSHOT = 0.5  # a step length


class Subproblem:
    """The quadratic model about a point, and the best coefficients found on it so far.

    `rebalance` is that of the problem, if the coefficients have its shape.
    """

    def __init__(
        self,
        penalty: Penalty,
        matrix: np.ndarray,
        coef: np.ndarray,
        gradient: np.ndarray,
        rebalance: Callable[[np.ndarray, np.ndarray], float] | None = None,
    ) -> None:
        self._penalty = penalty
        self._rebalance = rebalance
        self._matrix = matrix
        self._gradient = gradient.T.flatten()  # in the Hessian's order
        self.coef = coef.copy()
        self.decrease = 0.0
        self.least_share = 1.0  # of the pivots of any face
        self.is_resolved = True  # whether the last face's factor was

    def sweep(self, tolerance: float) -> bool:
        """Run coordinate descent for about the cost of a factorisation. Return whether it converged."""
        penalty = self._penalty
        n_sweeps = _SWEEPS + _FREE_SWEEP_ENTRIES // self._matrix.size
        gain, has_converged = proximal.sweep(
            self._matrix, penalty.l1, *penalty.limits, n_sweeps, tolerance, self.coef, self._gradient
        )
        self.decrease += gain
        return has_converged

    def descend_faces(self) -> np.ndarray | None:
        """Solve exactly with the signs held. Fix the coefficients that reach a kink or a bound, and solve again.

        If that ends on the minimum of a face, return which coefficients it holds fixed, in the Hessian's order.
        """
        shape = self.coef.shape
        gradient = hessian.from_blocks(self._gradient, shape)
        if self._rebalance:
            self.decrease += self._rebalance(self.coef, gradient)
            self._gradient = gradient.T.flatten()
        slope, floor, ceiling = (part.T.ravel() for part in self._penalty.face(self.coef, gradient))
        coef = self.coef.T.flatten()
        moving = np.flatnonzero(floor < ceiling)
        flops = 0.0
        is_fixed = None
        while len(moving) and flops < _FACE_FLOPS:
            rows = self._matrix[moving]
            block = rows[:, moving]
            factor = Cholesky(block)
            flops += len(moving) ** 3 / 3
            self.least_share = min(self.least_share, factor.least_share)
            self.is_resolved = factor.is_resolved
            step = -factor.solve(slope[moving])
            start = coef[moving]
            trials = Trials(start, step, floor[moving], ceiling[moving])
            room = trials.room
            ends = trials.end(trials.lengths[:, None])
            gains = _gains(block, slope[moving], ends - start)
            if room.min() < 1 and gains.argmax() == len(ends) - 1:  # no projection beat the first obstacle
                ends = np.vstack([ends[-1], _walk(factor, start, step, floor[moving], ceiling[moving])])
                gains = _gains(block, slope[moving], ends - start)
            best = int(gains.argmax())
            if not gains[best] >= 0:
                break
            change = (ends[best] - start) @ rows
            coef[moving] = ends[best]
            slope = slope + change
            self._gradient += change
            self.decrease += gains[best]
            if room.min() >= 1:
                is_fixed = np.ones(len(coef), np.bool_)
                is_fixed[moving] = False
                break
            is_stopped = (ends[best] != start) | (room == 0)
            is_stopped &= (ends[best] == floor[moving]) | (ends[best] == ceiling[moving])
            moving = moving[~is_stopped]
        self.coef = hessian.from_blocks(coef, shape)
        return is_fixed if self.is_resolved else None

    def solve(self, target: float) -> bool:
        """Alternate faces and sweeps until they gain little. Return whether they came to that."""
        before = 0.0
        for _ in range(_MAX_ROUNDS):
            is_fixed = self.descend_faces()
            share = _ROUGH_ROUND if self.decrease > target else _FINE_ROUND
            if not self.decrease - before > share * max(self.decrease, _FINE_ROUND * target):
                return True
            before = self.decrease
            on_face = self.coef.T.flatten()
            self.sweep(_FINE_SWEEP)
            if is_fixed is not None and np.array_equal(on_face[is_fixed], self.coef.T.ravel()[is_fixed]):
                return True  # no coefficient wants to leave the face, so its minimum is the model's
        return self.decrease < target  # so many rounds with so little gain are trading rounding errors


def _gains(matrix: np.ndarray, slope: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return the decrease of the quadratic for each row of `moves`."""
    return -(moves * (slope + 0.5 * moves @ matrix)).sum(axis=1)


def model_gain(penalty: Penalty, state: proximal.Iterate, end: np.ndarray, product: np.ndarray) -> float:
    """Return the model's decrease from `state` to `end`. `product` is the Hessian times that move."""
    return -float(np.vdot(end - state.coef, state.gradient + 0.5 * product)) - penalty.l1_change(state.coef, end)


def _room(start: np.ndarray, step: np.ndarray, floor: np.ndarray, ceiling: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ratio test: return each coefficient's blocking bound, and the step length at which it gets there."""
    obstacle = np.where(step > 0, ceiling, floor)
    return obstacle, np.where(step == 0, np.inf, (obstacle - start) / step)


def _walk(factor: Cholesky, start: np.ndarray, step: np.ndarray, floor: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """Follow a Newton `step` from obstacle to obstacle, fixing each coefficient that meets one, and return the end.

    Fixing coefficient j subtracts c c' / c_j from the inverse Hessian, with c its column j. So one factor serves many.
    """
    end = start.copy()
    is_free = np.ones(len(start), np.bool_)
    downdates = np.empty((min(len(start), _MAX_OBSTACLES), len(start)))
    for count in range(len(downdates)):
        obstacle, room = _room(end, step, floor, ceiling)
        j = int(room.argmin())
        length = min(max(room[j], 0.0), 1.0)
        end += length * step
        if length == 1.0:
            break
        end[j] = obstacle[j]
        is_free[j] = False
        unit = np.zeros(len(start))
        unit[j] = 1.0
        column = factor.solve(unit) - downdates[:count, j] @ downdates[:count]
        if not column[j] > 0:
            break
        downdates[count] = column / math.sqrt(column[j])
        step = (1 - length) * (step - column * (step[j] / column[j])) * is_free
    return np.clip(end, floor, ceiling)


class Trials:
    """Some lengths of a step within a box, longest first.

    Going to the first obstacle always gains. Projecting a longer step may gain more, and fixes many at once.
    """

    def __init__(self, start: np.ndarray, step: np.ndarray, floor: np.ndarray, ceiling: np.ndarray) -> None:
        self._start = start
        self._step = step
        self._obstacle, self.room = _room(start, step, floor, ceiling)
        first = min(self.room.min(), 1.0)
        self.lengths = np.array([length for length in _PROJECTED_LENGTHS if length > first] + [first])

    def end(self, length: float | np.ndarray) -> np.ndarray:
        """Return the step's end, projected on the box. A column of lengths gives one row for each."""
        return np.where(self.room <= length, self._obstacle, self._start + length * self._step)


class ProximalNewton(Method):
    """As a fast method it samples the Hessian's rows, in float32. As the safe one it takes them all, in float64."""

    def __init__(self, problem: Problem, is_safe: bool) -> None:
        super().__init__(problem)
        self._is_safe = is_safe
        self._sampler = hessian.Sampler(problem, problem.family.hessian_shape(), is_exact=is_safe)
        self._last_decrease = math.inf

    @property
    def want(self) -> Want:
        return NOTHING if self._barrier else Want(self._sampler.request())

    def step(self, point: Point, target: float) -> Step:
        problem = self.problem
        sampler = self._sampler
        centre = sampler.centre
        built = hessian.build(problem.family, problem.penalty, self._curvature(point), sampler.request(), centre)
        self.work += sampler.work
        (matrix,) = built.blocks
        gradient = centre_gradient(point.gradient, centre)
        model = Subproblem(problem.penalty, matrix, point.coef, gradient, problem.rebalance)
        has_converged = model.sweep(ROUGH_SWEEP if self._last_decrease > NEAR * point.value else _FINE_SWEEP)
        # Sweeps also level off in a narrow valley, so they are trusted only while steps gain as they should.
        is_gaining = model.decrease > _LARGE * point.value or model.decrease < _GOOD_RATE * self._last_decrease
        is_solved = False
        if not (has_converged and is_gaining and model.decrease > max(_NEARLY_DONE * target, _TINY * point.value)):
            is_solved = model.solve(target)
            if not sampler.accepts(built.diagonal, model.least_share):
                return self.step(point, target)  # again, with the better Hessian
        rate = min(model.decrease / self._last_decrease, 1.0) if self._last_decrease > 0 else 1.0
        if rate > POOR_RATE and model.decrease < NEAR * point.value:
            sampler.grow()
        self._last_decrease = model.decrease
        direction = uncentre_step(model.coef - point.coef, centre)
        if self._barrier or not is_solved:
            return Step(direction, model.decrease, 0.0, None)

        def estimate_gap(coef: np.ndarray, residual: np.ndarray) -> float:
            rest = Subproblem(problem.penalty, matrix, coef, residual, problem.rebalance)
            rest.sweep(_FINE_SWEEP)
            rest.descend_faces()
            if not rest.is_resolved:
                return UNRESOLVED_MARGIN * abs(rest.decrease)
            return (MARGIN if self._is_safe else _SAMPLED_MARGIN) * abs(rest.decrease)

        leftover = 0.0 if sampler.takes_all_rows else _SAMPLED_MARGIN * rate * model.decrease
        least_share = model.least_share

        def unshared() -> np.ndarray:
            # A coefficient that stays at a kink or a bound rests on no curvature.
            return np.where(direction == 0, np.inf, least_share * built.diagonal)

        approximation = Approximation(point.curvature, centre, built.diagonal, unshared, estimate_gap, is_matrix=True)
        if not model.is_resolved:
            approximation = approximation._replace(unresolved_step=partial(self._collinear_step, point, built))
        return Step(direction, model.decrease, leftover, approximation)

    def _collinear_step(self, point: Point, built: hessian.Hessian, least_gain: float) -> np.ndarray | None:
        """Return the step of collinear.py on the face of `point`, without the coefficients that would pass a bound.

        It may pass the kinks of an L1 penalty, since only a negligible one allows such a step to gain.
        """
        penalty = self.problem.penalty
        centre = self._sampler.centre
        face = penalty.face(point.coef, centre_gradient(point.gradient, centre))
        free = face.floor < face.ceiling
        for _ in range(_COLLINEAR_ROUNDS):
            step = collinear_step(self.problem, point, centre, built.factor_on(free), free, least_gain)
            if step is None:
                return None
            is_within = penalty.confine(point.coef + step) == point.coef + step
            if is_within.all():
                return step
            free &= is_within
        return None

    def moved(self, old: Point, new: Point, length: float) -> None:
        super().moved(old, new, length)
        if length < _OVERSHOT:
            self._sampler.grow()
