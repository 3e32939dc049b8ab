"""The Hessian's diagonal block for each class of a dense softmax, over all the columns, as an aid to its products.

Under a weak penalty, each class has curvature in only a few rows, and those differ from class to class. A diagonal, or
one block that the classes share, then misses which directions are flat, and a solve takes hundreds of products where
these blocks take ten. They are dear, so they are built only once the products have cost as much.
"""

import math
from collections.abc import Callable

import numpy as np

from ..backends.base import GramRequest
from ..core import costs, threads, tuning
from ..kernels import proximal
from . import hessian
from .hessian_free import Operator, Precondition, Preconditioner
from .problem import Problem, centre_gradient, uncentre_step
from .proximal_newton import model_gain

_JITTER = 1e-5  # of the diagonal, which covers float32's rounding
_MOST_DRAWN_SHARE = 0.5  # of the rows. Most of a class's rows are flat, and a draw leaves those out.

# The proximal descent. A softmax's Hessian is at most twice its diagonal blocks, but a sample may understate those.
_FIRST_STIFFNESS = 1.5
_MOST_STIFFNESS = 100.0
_MOST_PRODUCTS = 40
_MOST_SWEEPS = 100  # of coordinate descent on one block
_SWEEP_TOLERANCE = 1e-4


def _price(problem: Problem, work: float, has_stalled: bool) -> float:
    """Return what the products must cost before blocks of this `work` are built. It is infinite if they do not suit."""
    sizes = problem.data.sizes
    penalty = problem.penalty
    # Conjugate gradients have an exact block for narrow data. Beside L1 or bounds, a ridge keeps most coefficients in
    # use, and then each proximal step in the blocks' metric costs more than the products that it saves.
    has_rival = sizes.n_features <= tuning.CG_BLOCK_COLUMNS if penalty.is_smooth else penalty.convexity > 0
    n_bytes = costs.hessian_bytes(sizes, sizes.n_outputs)
    most_bytes = sizes.memory if sizes.fetch_work else tuning.MAX_HESSIAN_BYTES
    if sizes.n_outputs == 1 or sizes.is_sparse or has_rival or n_bytes > most_bytes:
        return math.inf
    price = work if penalty.is_smooth else work * tuning.CG_PROXIMAL_PATIENCE
    if n_bytes > sizes.memory and not has_stalled:  # only a stall justifies so much memory
        return max(price, tuning.HANDOVER_PASSES * sizes.pass_work)
    return price


class ClassBlocks:
    """When to build the blocks. Those of a safe method are due at once, since a fast one has stalled."""

    def __init__(self, problem: Problem, is_safe: bool) -> None:
        sizes = problem.data.sizes
        self._problem = problem
        self._shape = problem.family.hessian_shape(coupled=False)
        self._n_drawn = min(tuning.CG_CLASS_ROWS_PER_COLUMN * (sizes.n_features + 1), _MOST_DRAWN_SHARE * sizes.n_rows)
        self.work = costs.hessian_work(sizes, self._shape, self._n_drawn, threads.count())
        self._price = _price(problem, self.work, has_stalled=is_safe)
        self._spent = 0.0
        if is_safe:
            self.bring_forward()

    def record(self, work: float) -> None:
        """Count the work of some products."""
        self._spent += work

    def bring_forward(self) -> bool:
        """Make the blocks due at once. Return False if they already were, or never can be."""
        if self.are_due or self._price == math.inf:
            return False
        self._spent = self._price
        return True

    def put_off(self) -> None:
        """Let the next blocks wait until further products have paid for them."""
        self._spent = 0.0

    @property
    def are_due(self) -> bool:
        return self._spent >= self._price

    def build(self, preconditioner: Preconditioner) -> hessian.Hessian:
        """Return the blocks at the preconditioner's point."""
        problem = self._problem
        dtype = np.float32 if preconditioner.suits_float32 else np.float64
        request = GramRequest(self._shape.pairs, self._n_drawn, dtype, problem.data.stats.frame, by_leverage=True)
        built = hessian.build(problem.family, problem.penalty, preconditioner.origin, request, preconditioner.centre)
        for block, diagonal in zip(built.blocks, preconditioner.diagonal.T, strict=True):
            np.einsum("ii->i", block)[:] += _JITTER * diagonal
        return built


class BlockPreconditioner:
    """The factors of the blocks, which serve conjugate gradients for many steps."""

    def __init__(self, problem: Problem, blocks: hessian.Hessian, centre: np.ndarray) -> None:
        self._problem = problem
        self._factored = hessian.Factored(blocks)
        self._centre = centre

    def as_function(self, centre: np.ndarray) -> Precondition:
        """Return the preconditioner for columns that are now centred at `centre`."""
        shift = self._centre - centre

        def precondition(residual: np.ndarray, out: np.ndarray) -> None:
            solved = self._factored.solve(centre_gradient(residual.astype(np.float64), shift))
            out[:] = self._problem.balance(uncentre_step(solved, shift))

        return precondition


class BlockDescent:
    """Accelerated proximal gradient steps in the metric of the blocks (FISTA: Beck and Teboulle 2009).

    Each step is a small lasso for each class. Unlike steps in a diagonal metric, these keep the coefficients sparse.
    """

    def __init__(self, problem: Problem, blocks: hessian.Hessian) -> None:
        self._penalty = problem.penalty
        self._blocks = [np.triu(block) + np.triu(block, 1).T for block in blocks.blocks]
        self._width = threads.parts(sum(block.size for block in self._blocks))
        self._stiffness = _FIRST_STIFFNESS

    def _prox(self, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the a that minimises gradient' a + stiffness * (a - coef)' B (a - coef) / 2, plus the L1 term."""
        l1 = self._penalty.l1 / self._stiffness

        def solve_class(k: int) -> np.ndarray:
            own, lower, upper = (values[:, k : k + 1].copy() for values in (coef, *self._penalty.limits))
            slopes = gradient[:, k] / self._stiffness
            proximal.sweep(self._blocks[k], l1, lower, upper, _MOST_SWEEPS, _SWEEP_TOLERANCE, own, slopes)
            return own

        return np.hstack(threads.each(solve_class, range(len(self._blocks)), self._width))

    def descend(
        self, operator: Operator, state: proximal.Iterate, is_enough: Callable[[list[float]], bool]
    ) -> tuple[float, bool]:
        """Minimise the model in place, until its decreases are enough. Return the last, and whether they were."""
        coef, gradient = state.coef, state.gradient
        ahead = (coef, gradient)  # the point that the next step starts from
        n_accelerated = 0
        decreases = [0.0]
        for _ in range(_MOST_PRODUCTS):
            end = self._prox(*ahead)
            move = end - coef
            product = operator.times(move.astype(operator.dtype))
            gain = model_gain(self._penalty, state, end, product)
            if gain > 0:
                coef[:] = end
                gradient += product
                decreases.append(decreases[-1] + gain)
                if is_enough(decreases):
                    return decreases[-1], True
                n_accelerated += 1
                momentum = (n_accelerated + 1) / (n_accelerated + 3)
                ahead = (coef + momentum * move, gradient + momentum * product)
            elif n_accelerated:
                ahead = (coef, gradient)
                n_accelerated = 0
            elif self._stiffness < _MOST_STIFFNESS:
                self._stiffness *= 2
            else:
                break
        return decreases[-1], False
