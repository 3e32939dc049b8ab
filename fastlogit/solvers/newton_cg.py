"""Truncated Newton, for a smooth penalty and too many coefficients for a Hessian matrix.

Each step minimises g' d + d' H d / 2 by conjugate gradients, and stops early by the rule of Nash and Sofer (1990).
As a fast method it multiplies in float32, skips flat rows and keeps its preconditioner. As a safe one it does not.
"""

import math

import numpy as np

from ..backends.base import Curvature, Want
from ..core import tuning
from .class_blocks import BlockPreconditioner, ClassBlocks
from .finish import ridge_bound
from .hessian import Hessian
from .hessian_free import Operator, Precondition, Preconditioner, StopRule
from .problem import Point, Problem, centre_gradient, uncentre_step
from .steps import Approximation, Method, Step

# Without a bound, the gap is taken for this many times the preconditioned residual's square.
UNBOUNDED_MARGIN = 1e4
RESIDUAL_SHARE = 0.3  # of the target: what a last solve aims for, which leaves room for the model's error
LAST_STEP = 2.0  # times the target: a step that gains less may be the last, and is solved to that accuracy
_NEGLIGIBLE_SHARE = 1e-5  # of the penalty's curvature: even an exact product may skip a row that adds less
_FLOAT32_GAP = 1e-11  # relative; float32 products cannot reach a smaller one
_KEPT_WHILE = 1.4  # the preconditioner is kept while the objective stays within this factor
_FIRST_STEPS = 2  # ... but not in the first steps
_OVERSHOT = 0.1  # nor after a step length below this


class ProductMethod(Method):
    """What the smooth and the proximal method share: when to measure the preconditioner, and how to multiply."""

    def __init__(self, problem: Problem, is_safe: bool) -> None:
        super().__init__(problem)
        self._is_safe = is_safe
        self._needs_float64 = is_safe or problem.data.sizes.pass_work <= tuning.CG_FLOAT32_MIN_WORK
        self._preconditioner: Preconditioner | None = None
        self._class_blocks = ClassBlocks(problem, is_safe)
        self._last_curvature: Curvature | None = None
        self._n_steps = 0
        self._last_decrease = math.inf

    @property
    def _measures_anew(self) -> bool:
        is_early = self._preconditioner is None or self._n_steps < _FIRST_STEPS
        return self._is_safe or is_early or self._class_blocks.are_due

    @property
    def want(self) -> Want:
        return Want(moments=self._measures_anew and not self._barrier)

    def _prepare(self, point: Point, target: float) -> tuple[Preconditioner, Operator]:
        """Return the preconditioner and the Hessian for a step from `point`."""
        problem = self.problem
        curvature = self._curvature(point)
        kept = self._preconditioner
        if kept is None or self._measures_anew or not 1 / _KEPT_WHILE < point.value / kept.value < _KEPT_WHILE:
            del kept  # so that the old one is freed before the new one is allocated
            self._preconditioner = None
            kept = self._preconditioner = Preconditioner(problem, curvature, point.value, self._is_safe)
        self._n_steps += 1
        self._needs_float64 |= not kept.suits_float32 or target < _FLOAT32_GAP * point.value
        dtype = np.float64 if self._needs_float64 else np.float32
        negligible = _NEGLIGIBLE_SHARE * problem.penalty.convexity
        sizes = problem.data.sizes
        # If a step gained less than the target and the finish still refused it, skipping rows may be to blame.
        is_exact = self._is_safe or self._last_decrease < target
        has_long_rows = sizes.is_sparse and not problem.data.stats.sample.level_runs
        if not is_exact and has_long_rows and sizes.pass_work > tuning.CG_THINNING_MIN_WORK:
            negligible = problem.penalty.convexity
            if not negligible and problem.penalty.has_l1:
                negligible = math.inf  # which leaves only the limit of tuning.CG_FLAT_SHARE
            # A long row can swing through its curved region in one step, so it keeps some of its earlier curvature.
            if problem.penalty.convexity and self._last_curvature:
                curvature = curvature.blended(self._last_curvature, tuning.CG_CURVATURE_MEMORY)
            self._last_curvature = curvature
        return kept, Operator(problem, curvature, kept.centre, dtype, negligible)

    def _build_class_blocks(self, preconditioner: Preconditioner) -> Hessian:
        self.work += self._class_blocks.work
        return self._class_blocks.build(preconditioner)

    def _record(self, operator: Operator, decrease: float, is_finished: bool) -> None:
        self._last_decrease = decrease
        work = operator.n_products * (self.problem.data.sizes.pass_work + tuning.STEP_OVERHEAD_WORK)
        self.work += work
        self._class_blocks.record(work)
        self._needs_float64 |= not is_finished

    def moved(self, old: Point, new: Point, length: float) -> None:
        super().moved(old, new, length)
        if length < _OVERSHOT:
            self._preconditioner = None

    def refresh(self) -> bool:
        was_approximate = not self._is_safe and self._preconditioner is not None
        self._preconditioner = None
        self._last_curvature = None
        return super().refresh() or was_approximate


def preconditioned_size(precondition: Precondition, residual: np.ndarray, dtype: type) -> float:
    """Return r' M^-1 r."""
    rounded: np.ndarray = residual.astype(dtype)
    out = np.empty_like(rounded)
    precondition(rounded, out)
    return abs(float(np.vdot(rounded, out)))


def truncation(problem: Problem, diagonal: np.ndarray, target: float, margin: float = UNBOUNDED_MARGIN) -> StopRule:
    """Return the rule that ends a solve: early while far away, and on the residual once the step may be the last.

    Where the ridge gives no bound, the gap is taken for `margin` times the preconditioned residual's square.
    """
    history: list[float] = []

    def is_enough(decrease: float, size: float, residual: np.ndarray) -> bool:
        history.append(decrease)
        count = len(history) - 1
        if count and min(ridge_bound(problem, residual, diagonal), margin * size) <= RESIDUAL_SHARE * target:
            return True
        # Nash and Sofer's rule on the decreases q, taken over two products: k * (q[k] - q[k - 2]) <= q[k].
        return decrease > LAST_STEP * target and count > 1 and count * (decrease - history[-3]) <= decrease

    return is_enough


class NewtonCg(ProductMethod):
    _by_blocks: BlockPreconditioner | None = None

    def step(self, point: Point, target: float) -> Step:
        problem = self.problem
        preconditioner, operator = self._prepare(point, target)
        centre = preconditioner.centre
        diagonal = preconditioner.diagonal
        precondition = self._precondition(preconditioner, operator.dtype)
        gradient = centre_gradient(point.gradient, centre)
        solution = operator.solve(gradient, precondition, truncation(problem, diagonal, target))
        self._record(operator, solution.decrease, solution.is_finished)
        direction = uncentre_step(solution.step.astype(np.float64), centre)
        if not solution.is_finished:
            return Step(direction, solution.decrease, math.inf, None, is_cheap=True, is_cut_short=True)
        bound = ridge_bound(problem, solution.residual, diagonal)
        if self._barrier and bound > target:
            return Step(direction, solution.decrease, math.inf, None, is_cheap=True)
        estimate = UNBOUNDED_MARGIN * preconditioned_size(precondition, solution.residual, operator.dtype)
        approximation = self._approximation(point, preconditioner, operator.dtype)
        return Step(direction, solution.decrease, min(bound, estimate), approximation, is_cheap=True)

    def _precondition(self, preconditioner: Preconditioner, dtype: type) -> Precondition:
        if self._class_blocks.are_due:
            self._class_blocks.put_off()
            self._by_blocks = None  # free it first
            blocks = self._build_class_blocks(preconditioner)
            self._by_blocks = BlockPreconditioner(self.problem, blocks, preconditioner.centre)
        if self._by_blocks:
            return self._by_blocks.as_function(preconditioner.centre)
        has_block = self._is_safe or preconditioner.has_cheap_block
        return preconditioner.as_function(preconditioner.inverse(dtype), has_block=has_block)

    def _approximation(self, point: Point, preconditioner: Preconditioner, dtype: type) -> Approximation:
        is_damped = self._barrier > 0

        def estimate_gap(coef: np.ndarray, residual: np.ndarray) -> float:
            if is_damped:  # the ridge bound holds for any step, but an estimate would rest on the damping
                return math.inf
            precondition = preconditioner.as_function(preconditioner.inverse(dtype), has_block=True)
            return UNBOUNDED_MARGIN * preconditioned_size(precondition, residual, dtype)

        def renewed() -> Approximation:
            self._preconditioner = Preconditioner(self.problem, point.curvature, point.value, self._is_safe)
            return self._approximation(point, self._preconditioner, np.float64)

        return Approximation(
            origin=preconditioner.origin,
            centre=preconditioner.centre,
            diagonal=preconditioner.diagonal,
            unshared=lambda: preconditioner.diagonal,
            estimate_gap=estimate_gap,
            is_matrix=False,
            renewed=renewed,
        )
