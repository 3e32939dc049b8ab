"""Loops over coefficients for the L1 term and for bounds. Empty `lower` and `upper` mean no bounds."""

import math
from typing import Any, NamedTuple

import numpy as np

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
            w, g, strength = coef[j, k], gradient[j, k], l1[j, 0]
            low, high = _limits(lower, upper, j, k)
            up, down = g + (strength if w >= 0 else -strength), g + (strength if w > 0 else -strength)
            value = up if up < 0 and w < high else down if down > 0 and w > low else 0.0
            if value == 0 and (w <= low or w >= high or (w == 0 and strength > 0)):
                low = high = w
            elif strength > 0 and (w > 0 or (w == 0 and value < 0)):
                low = max(low, 0.0)
            elif strength > 0:
                high = min(high, 0.0)
            slope[j, k], floor[j, k], ceiling[j, k] = value, low, high


@kernel
def urgency(coef: Any, gradient: Any, l1: Any, lower: Any, upper: Any, out: np.ndarray) -> None:
    """Set out[j] to infinity if feature j is in use, else to its largest allowed pull over its L1 strength."""
    for j in range(len(out)):
        pull, used = 0.0, l1[j, 0] == 0
        for k in range(coef.shape[1]):
            low, high = _limits(lower, upper, j, k)
            used |= coef[j, k] != 0
            pull = max(pull, gradient[j, k] if low < 0 else 0.0, -gradient[j, k] if high > 0 else 0.0)
        out[j] = math.inf if used else pull / l1[j, 0]


@kernel
def sweep(
    hessian: Any, l1: Any, lower: Any, upper: Any, n_sweeps: int, level: float, coef: Any, gradient: Any
) -> tuple[float, bool]:
    """Run coordinate descent on a quadratic plus the L1 term, updating `coef` and the flat `gradient`.

    Returns the decrease, and whether a sweep gained under `level` times that. Coordinates with a zero
    diagonal stay put. The Hessian is ordered output by output.
    """
    height, size, gained = len(coef), len(hessian), 0.0
    for _ in range(n_sweeps):
        gain = 0.0
        for k in range(coef.shape[1]):
            for j in range(height):
                at = k * height + j
                bend, w, g = hessian[at, at], coef[j, k], gradient[at]
                if bend > 0:
                    low, high = _limits(lower, upper, j, k)
                    target = w - g / bend
                    new = min(max(math.copysign(max(abs(target) - l1[j, 0] / bend, 0.0), target), low), high) + 0.0
                    if new != w:
                        move, coef[j, k] = new - w, new
                        gain += l1[j, 0] * (abs(w) - abs(new)) - move * (g + 0.5 * bend * move)
                        for c in range(0, size, lanes(gradient)):
                            change = load(hessian, at * size + c, size - c, gradient) * move
                            store(gradient, c, size - c, load(gradient, c, size - c, gradient) + change)
        gained += gain
        if gain <= level * gained:
            return gained, True
    return gained, False


@kernel
def balance(l1: np.ndarray, l2: np.ndarray, ordered: np.ndarray, coef: np.ndarray) -> None:
    """Subtract from each row of `coef` the number that minimises its elastic-net penalty."""
    width = coef.shape[1]
    for j in range(len(coef)):
        a, b, summed, signs, zeros = l1[j, 0], l2[j, 0], 0.0, 0, 0
        for k in range(width):
            summed += coef[j, k]
            signs += (coef[j, k] > 0) - (coef[j, k] < 0)
            zeros += coef[j, k] == 0
        if a > 0 and zeros and abs(a * signs + b * summed) <= a * zeros:
            continue
        shift = summed / width
        if a > 0:
            for k in range(width):  # insertion sort
                at = k
                while at and ordered[at - 1] > coef[j, k]:
                    ordered[at] = ordered[at - 1]
                    at -= 1
                ordered[at] = coef[j, k]
            for k in range(width):
                # The penalty's slope in the shift, just above the k-th smallest coefficient.
                if a * (2 * k + 2 - width) + b * (width * ordered[k] - summed) >= 0:
                    shift = min(ordered[k], (summed - a * (2 * k - width) / b) / width) if b > 0 else ordered[k]
                    break
        for k in range(width):
            coef[j, k] -= shift


class Iterate(NamedTuple):
    """The state of proximal conjugate gradients. All arrays have the coefficients' size."""

    coef: np.ndarray
    gradient: np.ndarray
    aim: np.ndarray  # where the last step pointed
    move: np.ndarray  # aim - coef, in the precision of the Hessian's products
    inverse: np.ndarray  # of the Hessian's diagonal
    l1: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@helper(forceinline=True)
def _shrink(state: Iterate, at: int, count: int, target: Any, reach: Any) -> Any:
    """Apply the L1 term's proximal map for step sizes `reach`, then the bounds."""
    cut = reach * load(state.l1, at, count, state.coef)
    value = where(target > cut, target - cut, where(target + cut < 0.0, target + cut, 0.0))
    if state.lower.size:
        high = load(state.upper, at, count, state.coef)
        value = maximum(where(value > high, high, value), load(state.lower, at, count, state.coef))
    return value


@kernel
def take_step(part: int, n_parts: int, state: Iterate, image: Any, length: float, rate: float, sums: Any) -> None:
    """Go `length` of the way to the aim, whose Hessian product is `image`. Then measure the proximal gradient step.

    Sets sums[part] to that step's product with `image`, and to its squared norm in the diagonal's metric.
    """
    coef = state.coef
    start, stop = share(part, n_parts, coef.size)
    overlap = size = splat(coef, 0)
    for at in range(start, stop, lanes(coef)):
        count = stop - at
        aim, bent = load(state.aim, at, count, coef), load(image, at, count, coef)
        w = aim + (load(coef, at, count, coef) - aim) * (1.0 - length)
        g, reach = (
            load(state.gradient, at, count, coef) + bent * length,
            load(state.inverse, at, count, coef) * rate,
        )
        store(coef, at, count, w)
        store(state.gradient, at, count, g)
        move = _shrink(state, at, count, w - reach * g, reach) - w
        overlap, size = overlap + move * bent, size + move * move / (reach + 1e-300)
    sums[part, 0], sums[part, 1] = total(overlap), total(size) / rate


@kernel
def aim_step(part: int, n_parts: int, state: Iterate, rate: float, momentum: float, sums: Any) -> None:
    """Aim at the proximal gradient step plus `momentum` times the last move; sums[part, 0] gets the slope to there."""
    coef = state.coef
    start, stop = share(part, n_parts, coef.size)
    slope = splat(coef, 0)
    for at in range(start, stop, lanes(coef)):
        count = stop - at
        w, g = load(coef, at, count, coef), load(state.gradient, at, count, coef)
        reach = load(state.inverse, at, count, coef) * rate
        aim = _shrink(state, at, count, w - reach * g + load(state.move, at, count, coef) * momentum, reach)
        store(state.aim, at, count, aim)
        store(state.move, at, count, aim - w)
        slope += g * (aim - w) + load(state.l1, at, count, coef) * (maximum(aim, 0.0 - aim) - maximum(w, 0.0 - w))
    sums[part, 0] = total(slope)
