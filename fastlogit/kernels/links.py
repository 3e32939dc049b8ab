"""The binary links other than the logit. Each is exact to rounding far into both tails."""

# mypy takes a method that is assigned in a NamedTuple for a field.
# mypy: disable-error-code="misc"

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from .families import binary_curvature, binary_derivatives, terms
from .jit import helper, kernel
from .parts import share
from .simd import exp, lanes, load, log1p, maximum, store, where

_HAZARD_AT_ZERO = math.sqrt(2 / math.pi)
_PIVOT = 4.0  # (a - _PIVOT) / (a + _PIVOT) maps the half line to (-1, 1); this value needs the fewest terms


def _interpolate(function: Callable[[float], float], degree: int) -> tuple[float, ...]:
    """Return the Chebyshev interpolant on [-1, 1] as coefficients of powers, highest first."""
    count = 2 * degree  # spare nodes average out the function's own rounding
    odd = np.arange(1, 2 * count, 2)
    # Reducing the angles as integers keeps the high frequencies exact.
    cosines = np.cos(np.outer(np.arange(degree + 1), odd) % (4 * count) * (np.pi / (2 * count)))
    series = (cosines * [function(node) for node in cosines[1].tolist()]).sum(axis=1) * (2 / count)
    series[0] /= 2
    return tuple(chebyshev.cheb2poly(series)[::-1].tolist())


def _scaled_excess(t: float) -> float:
    """Return (a + _PIVOT) * (h(a) - a) for the normal hazard h, at the a that maps to t."""
    a = _PIVOT * (1 + t) / (1 - t)
    if a < 1.5:
        return (a + _PIVOT) * (_HAZARD_AT_ZERO * math.exp(-a * a / 2) / math.erfc(a / math.sqrt(2)) - a)
    rest = 0.0
    for k in range(20 + int(500 / (a * a)), 0, -1):  # Laplace's continued fraction
        rest = k / (a + rest)
    return (a + _PIVOT) * rest


_EXCESS = _interpolate(_scaled_excess, 26)
_ARCTAN = _interpolate(lambda t: math.atan(x := math.sqrt((t + 1) / 2)) / (math.pi * x), 20)
_EXPM1 = tuple((-1) ** k / math.factorial(k + 2) for k in reversed(range(17)))  # (exp(-u) - 1 + u) / u^2


@helper(forceinline=True)
def _polynomial(coefficients: Any, x: Any) -> Any:
    value = x * coefficients[0] + coefficients[1]
    for k in range(2, len(coefficients)):
        value = value * x + coefficients[k]
    return value


class Probit(NamedTuple):
    """The standard normal distribution."""

    derivatives = binary_derivatives
    apply_curvature = binary_curvature

    def terms(self, score: Any, positive: Any) -> tuple[Any, Any, Any]:
        margin = where(positive, score, 0.0 - score)
        size, right = maximum(0.0 - margin, margin), margin > 0.0
        # The hazard less its asymptote is approximated, because a misfit row's curvature is their difference.
        inverse = 1.0 / (size + _PIVOT)
        excess = _polynomial(_EXCESS, (size - _PIVOT) * inverse) * inverse
        hazard, half_square = size + excess, 0.5 * size * size
        density = exp(0.0 - half_square) * (0.5 * _HAZARD_AT_ZERO)
        odds = density / (hazard - density)  # of the smaller tail
        loss = log1p(where(right, odds, maximum(0.0, hazard * (1 / _HAZARD_AT_ZERO) - 1.0)))
        loss += where(right, 0.0, half_square + math.log(2.0))
        pull = where(right, odds * hazard, hazard)
        return loss, where(positive, 0.0 - pull, pull), pull * where(right, pull + size, excess)


class Cloglog(NamedTuple):
    """The complementary log-log link, F(score) = 1 - exp(-exp(score))."""

    derivatives = binary_derivatives
    apply_curvature = binary_curvature

    def terms(self, score: Any, positive: Any) -> tuple[Any, Any, Any]:
        high, small = score > 0.0, exp(0.0 - maximum(0.0 - score, score))
        rate = where(high, 1.0 / small, small)
        finite = where(rate < 1e308, rate, 1e308)  # so that zero times it stays zero
        survival = exp(0.0 - finite)
        deficit = small * _polynomial(_EXPM1, small)  # 1 - F / rate, for a rate up to 1
        top = where(high, survival, deficit)
        odds = top / (1.0 - top)
        pull = where(high, finite * odds, survival * (1.0 + odds))
        bend = pull * where(high, finite + pull - 1.0, odds)
        loss = log1p(odds) + maximum(0.0, 0.0 - score)
        return where(positive, loss, rate), where(positive, 0.0 - pull, finite), where(positive, bend, finite)


class Cauchit(NamedTuple):
    """The Cauchy distribution. Its loss is not convex, so the curvature is Fisher's expected one."""

    derivatives = binary_derivatives
    apply_curvature = binary_curvature

    def terms(self, score: Any, positive: Any) -> tuple[Any, Any, Any]:
        margin = where(positive, score, 0.0 - score)
        size, right = maximum(0.0 - margin, margin), margin > 0.0
        far = size > 1.0
        x = where(far, 1.0 / size, size)
        angle = x * _polynomial(_ARCTAN, 2.0 * x * x - 1.0)
        tail, root = where(far, angle, 0.5 - angle), where(far, x, 1.0)
        hazard = (root / tail) * root / (math.pi * (1.0 + x * x))  # in this order nothing underflows early
        odds = tail / (1.0 - tail)
        pull = where(right, hazard * odds, hazard)
        loss = log1p(where(right, odds, 1.0 / odds))
        return loss, where(positive, 0.0 - pull, pull), hazard * hazard * odds


class Stored(NamedTuple):
    """A link that Python evaluates. Kernels can only multiply by the curvature that it stored."""

    apply_curvature = binary_curvature


@kernel
def terms_pass(part: int, n_parts: int, link: Any, scores: Any, y: Any, out: Any) -> None:
    """Set the three rows of `out` to each row's loss, slope and curvature."""
    n_rows = len(scores)
    start, stop = share(part, n_parts, n_rows)
    for i in range(start, stop, lanes(out)):
        count = stop - i
        loss, slope, bend = terms(link, load(scores, i, count, out), load(y, i, count, out) > 0.0)
        store(out, i, count, loss)
        store(out, n_rows + i, count, slope)
        store(out, 2 * n_rows + i, count, bend)


@kernel
def tails_pass(part: int, n_parts: int, link: Any, scores: Any, logarithm: bool, pair: Any, out: Any) -> None:
    """Set each row of `out` to 1 - F and F, or to their logarithms. `pair` is scratch, two vectors a part."""
    start, stop = share(part, n_parts, len(scores))
    both, width = pair[part], lanes(pair)
    for i in range(start, stop, width):
        score = load(scores, i, stop - i, pair)
        for k in range(2):
            value = 0.0 - terms(link, score, score * 0.0 + k > 0.0)[0]
            store(both, k * width, None, value if logarithm else exp(value))
        for r in range(min(width, stop - i)):
            out[i + r, 0], out[i + r, 1] = both[r], both[width + r]
