"""Loops over coefficients for the L1 term and for bounds. Empty `lower` and `upper` mean no bounds.

In all of them w is a coefficient, and g is the gradient of the objective's smooth terms in it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .floats import TINY
from .jit import helper, kernel
from .parts import share
from .simd import lanes, load, maximum, splat, store, total, where


@helper(forceinline=True)
def _limits(lower: np.ndarray, upper: np.ndarray, j: int, k: int) -> tuple[float, float]:
    return (lower[j, k], upper[j, k]) if lower.size else (-math.inf, math.inf)


@kernel
def find_face(coef: Any, gradient: Any, l1: Any, lower: Any, upper: Any, slope: Any, floor: Any, ceiling: Any) -> None:
    """Set `slope` to the steepest subgradient, and [floor, ceiling] to where each coefficient stays smooth.

    The interval is a single point for a coefficient that a kink or a bound holds in place.
    """
    for j in range(len(coef)):
        for k in range(coef.shape[1]):
            w = coef[j, k]
            g = gradient[j, k]
            strength = l1[j, 0]
            low, high = _limits(lower, upper, j, k)
            right_derivative = g + (strength if w >= 0 else -strength)
            left_derivative = g + (strength if w > 0 else -strength)
            if right_derivative < 0 and w < high:
                value = right_derivative
            elif left_derivative > 0 and w > low:
                value = left_derivative
            else:
                value = 0.0
            if value == 0 and (w <= low or w >= high or (w == 0 and strength > 0)):
                low = high = w
            elif strength > 0 and (w > 0 or (w == 0 and value < 0)):
                low = max(low, 0.0)
            elif strength > 0:
                high = min(high, 0.0)
            slope[j, k] = value
            floor[j, k] = low
            ceiling[j, k] = high


@kernel
def urgency(coef: Any, gradient: Any, l1: Any, lower: Any, upper: Any, out: np.ndarray) -> None:
    """Set out[j] to max |g| / l1 over feature j's outputs, which is over 1 if zero violates its optimality condition.

    A direction that a bound at zero forbids does not count. A feature that is in use, or unpenalised, gets infinity.
    """
    for j in range(len(out)):
        steepest = 0.0
        is_used = l1[j, 0] == 0
        for k in range(coef.shape[1]):
            low, high = _limits(lower, upper, j, k)
            is_used |= coef[j, k] != 0
            steepest = max(steepest, gradient[j, k] if low < 0 else 0.0, -gradient[j, k] if high > 0 else 0.0)
        out[j] = math.inf if is_used else steepest / l1[j, 0]


@kernel
def sweep(
    hessian: Any, l1: Any, lower: Any, upper: Any, n_sweeps: int, tolerance: float, coef: Any, gradient: Any
) -> tuple[float, bool]:
    """Run coordinate descent on a quadratic plus the L1 term, updating `coef` and the flat `gradient`.

    Each update is w = clip(soft_threshold(w - g / h, l1 / h)), with h the Hessian's diagonal entry. Coordinates with
    h = 0 stay put. The Hessian is ordered output by output.

    Returns the total decrease, and whether it stopped early because a sweep gained under `tolerance` times that.
    """
    height = len(coef)
    size = len(hessian)
    decrease = 0.0
    for _ in range(n_sweeps):
        gain = 0.0
        for k in range(coef.shape[1]):
            for j in range(height):
                at = k * height + j
                curvature = hessian[at, at]
                w = coef[j, k]
                g = gradient[at]
                if curvature > 0:
                    low, high = _limits(lower, upper, j, k)
                    target = w - g / curvature
                    shrunk = math.copysign(max(abs(target) - l1[j, 0] / curvature, 0.0), target)
                    new = min(max(shrunk, low), high) + 0.0  # adding zero turns -0.0 into 0.0
                    if new != w:
                        move = new - w
                        coef[j, k] = new
                        gain += l1[j, 0] * (abs(w) - abs(new)) - move * (g + 0.5 * curvature * move)
                        for c in range(0, size, lanes(gradient)):
                            change = load(hessian, at * size + c, size - c, gradient) * move
                            store(gradient, c, size - c, load(gradient, c, size - c, gradient) + change)
        decrease += gain
        if gain <= tolerance * decrease:
            return decrease, True
    return decrease, False


@kernel
def balance(l1: np.ndarray, l2: np.ndarray, ordered: np.ndarray, coef: np.ndarray) -> None:
    """Subtract from each row w of `coef` the s that minimises l1 * sum|w - s| + l2 * sum((w - s)^2) / 2.

    That is the mean if l1 is zero, and a median if l2 is. `ordered` is scratch for one row.
    """
    width = coef.shape[1]
    for j in range(len(coef)):
        lasso = l1[j, 0]
        ridge = l2[j, 0]
        summed = 0.0
        signs = 0
        zeros = 0
        for k in range(width):
            summed += coef[j, k]
            signs += (coef[j, k] > 0) - (coef[j, k] < 0)
            zeros += coef[j, k] == 0
        if lasso > 0 and zeros and abs(lasso * signs + ridge * summed) <= lasso * zeros:
            continue  # the subdifferential at s = 0 holds zero
        shift = summed / width
        if lasso > 0:
            for k in range(width):  # insertion sort
                at = k
                while at and ordered[at - 1] > coef[j, k]:
                    ordered[at] = ordered[at - 1]
                    at -= 1
                ordered[at] = coef[j, k]
            for k in range(width):
                # The penalty's slope in the shift, just above the k-th smallest coefficient.
                if lasso * (2 * k + 2 - width) + ridge * (width * ordered[k] - summed) >= 0:
                    # The minimum is at this kink, or where the linear slope just below it reaches zero.
                    shift = ordered[k]
                    if ridge > 0:
                        shift = min(shift, (summed - lasso * (2 * k - width) / ridge) / width)
                    break
        for k in range(width):
            coef[j, k] -= shift


class Iterate(NamedTuple):
    """The state of proximal conjugate gradients. All arrays have the coefficients' size.

    An iteration is `aim_step`, a Hessian product with `move`, and `take_step`. With step sizes t = rate * inverse,

        aim = prox(coef - t * gradient + momentum * move),    then    coef += length * (aim - coef).
    """

    coef: np.ndarray
    gradient: np.ndarray
    aim: np.ndarray  # the end of the proposed step
    move: np.ndarray  # aim - coef, in the precision of the Hessian's products
    inverse: np.ndarray  # of the Hessian's diagonal
    l1: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@helper(forceinline=True)
def _prox(state: Iterate, at: int, count: int, target: Any, step_size: Any) -> Any:
    """Return prox(target): soft-threshold it by step_size * l1, then clip it to the bounds."""
    threshold = step_size * load(state.l1, at, count, state.coef)
    value = where(target > threshold, target - threshold, where(target + threshold < 0.0, target + threshold, 0.0))
    if state.lower.size:
        high = load(state.upper, at, count, state.coef)
        value = maximum(where(value > high, high, value), load(state.lower, at, count, state.coef))
    return value


@kernel
def take_step(part: int, n_parts: int, state: Iterate, product: Any, length: float, rate: float, sums: Any) -> None:
    """Go `length` of the way to `state.aim`, and update the gradient. `product` is the Hessian times `state.move`.

    Then measure d, the proximal gradient step from the new point. sums[part, 0] gets d @ product, from which the next
    momentum follows, and sums[part, 1] gets the squared norm of d / rate in the metric of the Hessian's diagonal.
    """
    coef = state.coef
    start, stop = share(part, n_parts, coef.size)
    overlap = squared_norm = splat(coef, 0)
    for at in range(start, stop, lanes(coef)):
        count = stop - at
        aim = load(state.aim, at, count, coef)
        gradient_change = load(product, at, count, coef)
        w = aim + (load(coef, at, count, coef) - aim) * (1.0 - length)  # a whole step lands exactly on any zeros
        g = load(state.gradient, at, count, coef) + gradient_change * length
        step_size = load(state.inverse, at, count, coef) * rate
        store(coef, at, count, w)
        store(state.gradient, at, count, g)
        d = _prox(state, at, count, w - step_size * g, step_size) - w
        overlap = overlap + d * gradient_change
        squared_norm = squared_norm + d * d / (step_size + TINY)
    sums[part, 0] = total(overlap)
    sums[part, 1] = total(squared_norm) / rate


@kernel
def aim_step(part: int, n_parts: int, state: Iterate, rate: float, momentum: float, sums: Any) -> None:
    """Set `state.aim` and `state.move` as Iterate says.

    sums[part, 0] gets g @ move plus the change of the L1 term, which is negative for a direction of descent.
    """
    coef = state.coef
    start, stop = share(part, n_parts, coef.size)
    slope = splat(coef, 0)
    for at in range(start, stop, lanes(coef)):
        count = stop - at
        w = load(coef, at, count, coef)
        g = load(state.gradient, at, count, coef)
        step_size = load(state.inverse, at, count, coef) * rate
        target = w - step_size * g + load(state.move, at, count, coef) * momentum
        aim = _prox(state, at, count, target, step_size)
        store(state.aim, at, count, aim)
        store(state.move, at, count, aim - w)
        size_change = maximum(aim, 0.0 - aim) - maximum(w, 0.0 - w)  # |aim| - |w|
        slope += g * (aim - w) + load(state.l1, at, count, coef) * size_change
    sums[part, 0] = total(slope)
