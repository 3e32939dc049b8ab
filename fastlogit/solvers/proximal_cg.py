"""Proximal Newton with Hessian products only.

The inner method takes proximal gradient steps, makes each conjugate to the one before, and minimises along
it. Once the zeros settle it is conjugate gradients. On text it needed half the products of FISTA, and a
third of those of conjugate gradients restarted face by face.
"""

import numpy as np

from ..core import threads
from ..kernels import proximal
from .newton import Step
from .newton_cg import MAX_PRODUCTS, NewtonCg
from .problem import Point, centre_gradient, uncentre_step

_UNDERSHOOT = 0.7  # steps are sized so that the minimum lies this far along, since they cannot go past their kinks


class ProximalCg(NewtonCg):
    rate = 0.01  # of the gradient step, in the diagonal's metric

    def step(self, point: Point, target: float) -> Step:
        operator, penalty, shape = self.operator, self.problem.penalty, self.problem.shape
        operator.move_to(point, target)
        coef, gradient, decrease = penalty.rebalance(point.coef)
        gradient += centre_gradient(point.gradient, operator.centre)
        l1 = np.repeat(penalty.l1, shape[1], axis=1)
        move: np.ndarray = np.zeros(shape, operator.dtype)
        state = proximal.Iterate(coef, gradient, coef.copy(), move, operator.inverse, l1, *penalty.limits())
        gain, finished = self._minimise(state, target)
        decrease += gain
        if not finished:
            operator.use_float64()
        gap = 3 * abs(decrease) if finished else max(3 * decrease, 2 * target)
        return Step(uncentre_step(coef - point.coef, operator.centre), gap, exact=True, is_cheap=finished)

    def _minimise(self, state: proximal.Iterate, target: float) -> tuple[float, bool]:
        """Minimise the model in place. Return its decrease, and whether that has levelled off."""
        sums = np.zeros((threads.parts(8 * state.coef.size), 16))

        def run(kernel: object, *args: object) -> np.ndarray:
            threads.run(kernel, len(sums), state, *args, sums)
            return sums[:, :2].sum(axis=0)

        decrease = momentum = last_gain = 0.0
        finished = False
        for count in range(1, MAX_PRODUCTS):
            slope = run(proximal.aim_step, self.rate, momentum)[0]
            if not slope < 0 and momentum:
                slope = run(proximal.aim_step, self.rate, 0.0)[0]
            if not slope < 0:
                return decrease, True
            image = self.operator.times(state.move)
            bend = max(float(np.vdot(state.move, image)), 1e-300)
            length = min(-slope / bend, 1.0)
            gain = -length * (slope + 0.5 * length * bend)
            decrease += gain
            self.rate = min(self.rate * min(max(-slope / bend / _UNDERSHOOT, 0.2), 3.0) ** 0.5, 1e3)
            overlap, size = run(proximal.take_step, image, length, self.rate)
            momentum = min(max(-overlap / bend, 0.0), 4.0) if bend > 1e-300 else 0.0
            # Nash and Sofer's truncation; but a decrease that would end the fit needs more evidence.
            share = count * (gain + last_gain) / (2 * decrease)
            finished = count > 2 and (share <= 0.3 if 3 * decrease > target else share <= 0.1 and size <= 0.01 * target)
            if finished:
                break
            last_gain = gain
        if decrease < 10 * target:
            # Partial steps leave dust where zeros belong. A short step, taken whole, removes it.
            slope = run(proximal.aim_step, self.rate / 8, 0.0)[0]
            image = self.operator.times(state.move)
            if slope + 0.5 * np.vdot(state.move, image) < 0.01 * decrease:
                run(proximal.take_step, image, 1.0, self.rate)
        return decrease, finished
