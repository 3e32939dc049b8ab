"""Proximal Newton with Hessian products only, for an L1 penalty or bounds on many coefficients.

Each step minimises  g' d + d' H d / 2 + sum(l1 * |coef + d|)  within the bounds. The inner method takes proximal
gradient steps in the metric of the Hessian's diagonal, makes each conjugate to the one before, and minimises along it.
Once the zeros settle it is conjugate gradients. On text it needed half the products of FISTA.

A dense softmax moves on to the metric of class_blocks.py, once its products have paid for that, or once a
solve has run out of them.

A diagonal cannot see collinear columns. So the safe version goes on with conjugate gradients on the face of the
signs, under the full preconditioner, and a projected search, as in GPCG (Moré and Toraldo 1991). For a softmax
it solves exactly instead, by members.py, once the products have cost as much as that would.
"""

import math

import numpy as np

from ..core import costs, threads, tuning
from ..kernels import proximal
from ..kernels.floats import TINY
from ..kernels.simd import MAX_LANES
from . import members
from .class_blocks import BlockDescent
from .hessian_free import Operator, Preconditioner
from .newton_cg import LAST_STEP, RESIDUAL_SHARE, UNBOUNDED_MARGIN, ProductMethod, truncation
from .problem import Point, centre_gradient, uncentre_step
from .proximal_newton import Trials, model_gain
from .steps import Approximation, Step

_FIRST_RATE = 0.01  # of the gradient step, in the diagonal's metric
_LARGEST_RATE = 1e3
_RATE_CHANGES = (0.2, 3.0)  # the least and the most that one product may suggest; the root of that is applied
_UNDERSHOOT = 0.7  # steps are sized so that the minimum lies this far along, since they cannot go past their kinks
_LARGEST_MOMENTUM = 4.0
_VECTOR_WORK = 8  # of the inner kernels, for each coefficient

# Nash and Sofer's truncation: stop when the last products gained under this share of the average.
_TRUNCATION = 0.3
_DIAGONAL_MARGIN = 30.0  # the gap is taken for this many times the residual's square in the diagonal's metric
_FACE_MARGIN = 3.0  # the same for a solve on a face, which is rough because the face will change
_BLOCK_MARGIN = 3.0
_FLATTEST_VALLEY = 1e5  # times what a column gains by the diagonal
_VALLEY_MARGIN = 2.0  # two columns share the slope
_ROUGH_GAP = 1e-4  # relative
_CLEARING_RATE = 1 / 8
_MOST_PRODUCTS = 60  # in one solve of the fast version
_PRODUCTS_BEFORE_FACES = 12
# A step that may be the last gets more. These products shrink the residual steadily, while a solve on a face follows
# flat valleys to their kinks, and leaves a larger one.
_MOST_LAST_PRODUCTS = 120
_FACE_ROUNDS = 6
_TIGHTENING = 0.03  # of the aim on a face, after each refusal. Short solves would only creep along a flat valley.
_MOST_TIGHTENING = 1e-4


def _has_levelled_off(n_products: int, last_two_gains: float, decrease: float) -> bool:
    return n_products * last_two_gains <= _TRUNCATION * 2 * decrease


def _is_accurate(decrease: float, squared_residual: float, target: float) -> bool:
    """Return whether a solve may end. One that may be the last needs a small residual, in the diagonal's metric."""
    return decrease > LAST_STEP * target or _DIAGONAL_MARGIN * squared_residual <= RESIDUAL_SHARE * target


class ProximalCg(ProductMethod):
    _rate = _FIRST_RATE
    _tightening = 1.0

    def step(self, point: Point, target: float) -> Step:
        problem = self.problem
        penalty = problem.penalty
        if self._last_decrease < target:  # the finish has refused a step that met the solve's own test
            self._tightening = max(self._tightening * _TIGHTENING, _MOST_TIGHTENING)
        preconditioner, operator = self._prepare(point, target)
        centre = preconditioner.centre
        coef = point.coef.copy()
        gradient = centre_gradient(point.gradient, centre)
        decrease = problem.rebalance(coef, gradient)
        inverse = preconditioner.inverse(operator.dtype)
        l1 = np.repeat(penalty.l1, problem.shape[1], axis=1)
        move: np.ndarray = np.zeros(problem.shape, operator.dtype)
        state = proximal.Iterate(coef, gradient, coef.copy(), move, inverse, l1, *penalty.limits)
        # A loose target is most likely a working set's, which no finish will examine, so no solve need be accurate.
        is_rough = target > _ROUGH_GAP * point.value and self._tightening == 1
        gain, is_finished = self._minimise(operator, preconditioner, state, 0.0 if is_rough else target)
        decrease += gain
        self._record(operator, decrease, is_finished)
        is_cut_short = not (is_finished or self._is_safe or self._class_blocks.bring_forward())
        direction = uncentre_step(coef - point.coef, centre)
        if self._barrier:
            return Step(direction, decrease, math.inf, None)

        def estimate_gap(coef: np.ndarray, residual: np.ndarray) -> float:
            face = penalty.face(coef, residual)
            gains = face.slope**2 * inverse
            gap = _DIAGONAL_MARGIN * float(gains.sum())
            # A diagonal cannot see a valley between collinear columns. Under L1 it ends where one of them reaches zero.
            valley_gains = np.minimum(np.abs(face.slope * coef), _FLATTEST_VALLEY * gains) * (penalty.l1 > 0)
            # Where a slope exceeds its L1 strength, the valley may as well lead away from zero, and far.
            is_unguarded = np.abs(face.slope) > penalty.l1
            is_unguarded[-1] = False  # centring has decoupled the intercepts
            if not problem.data.sizes.is_sparse:
                valley_gains = np.maximum(valley_gains, UNBOUNDED_MARGIN * gains * is_unguarded)
            if solver := preconditioner.block_solver(face.floor < face.ceiling):
                rows, factored = solver
                slope = face.slope[rows]
                block_gap = 0.5 * abs(float(np.vdot(slope, factored.solve(slope))))
                if penalty.has_l1 and not is_unguarded[rows].any():
                    block_gap = min(block_gap, float(np.abs(slope * coef[rows]).sum()))
                gap += _BLOCK_MARGIN * block_gap
                valley_gains[rows] = 0.0
            return gap + _VALLEY_MARGIN * float(valley_gains.max())

        def unshared() -> np.ndarray:
            # A coefficient that stays at a kink or a bound rests on no curvature.
            return np.where(direction == 0, np.inf, preconditioner.diagonal)

        approximation = Approximation(
            preconditioner.origin, centre, preconditioner.diagonal, unshared, estimate_gap, is_matrix=False
        )
        leftover = 0.0 if decrease <= LAST_STEP * target else decrease
        return Step(direction, decrease, leftover, approximation, is_cheap=True, is_cut_short=is_cut_short)

    def _minimise(
        self, operator: Operator, preconditioner: Preconditioner, state: proximal.Iterate, target: float
    ) -> tuple[float, bool]:
        """Minimise the model in place, by the best means that is due. Return the decrease, and whether it is whole."""
        if decrease := self._descend_members(operator, preconditioner, state, target):
            if decrease > LAST_STEP * target:
                return decrease, True
            gain, is_finished = self._descend(operator, state, target)
            return decrease + gain, is_finished
        if self._class_blocks.are_due:
            decrease, is_finished = self._descend_blocks(operator, preconditioner, state, target)
            if is_finished and decrease > LAST_STEP * target:
                return decrease, True
        else:
            decrease, is_finished = self._descend(operator, state, target)
        if self._is_safe:
            aim = max(self._tightening * target, _TRUNCATION**2 * decrease)
            decrease += self._descend_faces(operator, preconditioner, state, aim)
        return decrease, is_finished

    def _descend_blocks(
        self, operator: Operator, preconditioner: Preconditioner, state: proximal.Iterate, target: float
    ) -> tuple[float, bool]:
        """Do as `_descend`, in the metric of each class's block."""

        def is_enough(decreases: list[float]) -> bool:
            count = len(decreases) - 1
            if count <= 2 or not _has_levelled_off(count, decreases[-1] - decreases[-3], decreases[-1]):
                return False
            slopes = self.problem.penalty.steepest(state.coef, state.gradient)
            return _is_accurate(decreases[-1], float(np.vdot(slopes, slopes * state.inverse)), target)

        return BlockDescent(self.problem, self._build_class_blocks(preconditioner)).descend(operator, state, is_enough)

    def _descend(self, operator: Operator, state: proximal.Iterate, target: float) -> tuple[float, bool]:
        """Minimise the model in place. Return its decrease, and whether that has levelled off."""
        sums = np.zeros((threads.parts(_VECTOR_WORK * state.coef.size), MAX_LANES))  # a cache line or two each

        def aim(rate: float, momentum: float) -> float:
            threads.run(proximal.aim_step, len(sums), state, rate, momentum, sums)
            return float(sums[:, 0].sum())

        def advance(product: np.ndarray, length: float) -> np.ndarray:
            threads.run(proximal.take_step, len(sums), state, product, length, self._rate, sums)
            return sums[:, :2].sum(axis=0)

        decrease = momentum = last_gain = 0.0
        is_finished = False
        most_products = _PRODUCTS_BEFORE_FACES if self._is_safe else _MOST_PRODUCTS
        for count in range(1, _MOST_LAST_PRODUCTS):
            if count >= most_products and decrease > LAST_STEP * target:
                break
            slope = aim(self._rate, momentum)
            if not slope < 0 and momentum:
                slope = aim(self._rate, 0.0)
            if not slope < 0:
                return decrease, True
            product = operator.times(state.move)
            curvature = max(float(np.vdot(state.move, product)), TINY)
            length = min(-slope / curvature, 1.0)
            gain = -length * (slope + 0.5 * length * curvature)
            decrease += gain
            change = np.clip(-slope / curvature / _UNDERSHOOT, *_RATE_CHANGES)
            self._rate = min(self._rate * math.sqrt(change), _LARGEST_RATE)
            overlap, size = advance(product, length)
            momentum = min(max(-overlap / curvature, 0.0), _LARGEST_MOMENTUM) if curvature > TINY else 0.0
            is_finished = count > 2 and _has_levelled_off(count, gain + last_gain, decrease)
            is_finished &= _is_accurate(decrease, size, target)
            if is_finished:
                break
            last_gain = gain
        if decrease <= LAST_STEP * target:
            # A partial step leaves tiny values where the aim was zero. A short step, taken whole, clears them.
            slope = aim(self._rate * _CLEARING_RATE, 0.0)
            product = operator.times(state.move)
            if slope + 0.5 * np.vdot(state.move, product) < _TRUNCATION**2 * decrease:
                advance(product, 1.0)
        return decrease, is_finished

    def _descend_members(
        self, operator: Operator, preconditioner: Preconditioner, state: proximal.Iterate, target: float
    ) -> float:
        """Minimise the model in place on an exact Hessian, if that is due. Return the decrease, or else zero."""
        problem = self.problem
        if not (self._is_safe and members.suits(problem)):
            return 0.0
        mask = members.choose(problem, state)
        sizes = problem.data.sizes
        work = costs.member_step_work(sizes.n_rows, int(np.count_nonzero(mask)))
        if work > self.work + tuning.MEMBER_CREDIT_PASSES * sizes.pass_work or not mask[:-1].any():
            return 0.0
        self.work += work
        # A safe method's preconditioner is always taken at the step's own point.
        end = members.minimise(problem, preconditioner.origin, preconditioner.centre, state, mask, target)
        product = operator.times(end - state.coef)
        gain = model_gain(problem.penalty, state, end, product)
        if not gain > 0:
            return 0.0
        state.coef[:] = end
        state.gradient[:] += product
        return gain

    def _descend_faces(
        self, operator: Operator, preconditioner: Preconditioner, state: proximal.Iterate, target: float
    ) -> float:
        """Minimise the model in place with the signs held, fixing what reaches a kink. Return the decrease."""
        slope, floor, ceiling = self.problem.penalty.face(state.coef, state.gradient)
        is_moving = floor < ceiling
        decrease = 0.0
        for _ in range(_FACE_ROUNDS):
            precondition = preconditioner.as_function(state.inverse, is_moving, has_block=True)
            is_enough = truncation(self.problem, preconditioner.diagonal, target, _FACE_MARGIN)
            step = operator.solve(slope * is_moving, precondition, is_enough).step
            trials = Trials(state.coef, step, floor, ceiling)
            for length in trials.lengths:  # the longest that gains
                end = trials.end(length)
                move = end - state.coef
                product = operator.times(move)
                gain = -float(np.vdot(move, slope + 0.5 * product))
                if gain > 0:
                    state.coef[:] = end
                    state.gradient[:] += product
                    slope += product
                    decrease += gain
                    is_moving &= trials.room > length
                    break
            if trials.room.min() >= 1 or not gain > 0:
                break
        return decrease
