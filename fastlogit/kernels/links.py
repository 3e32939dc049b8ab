"""The binary links other than the logit. Each is exact to rounding far into both tails.

With P(y = 1) = F(score), `terms` returns a row's loss, -log P(y), and its first two derivatives in the score. For a
symmetric F the loss is -log F(margin), and `slope_size` is F'(margin) / F(margin). The *tail* is the smaller of F and
1 - F, and the *hazard* is the density over the tail. All lanes compute both sides of a `where`.
"""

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

_LARGEST_RATE = 1e308  # finite, so that zero times it stays zero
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
    if a < 1.5:  # beyond this the difference below cancels, and the continued fraction is quick
        return (a + _PIVOT) * (_HAZARD_AT_ZERO * math.exp(-a * a / 2) / math.erfc(a / math.sqrt(2)) - a)
    rest = 0.0
    # Laplace's continued fraction, h(a) - a = 1 / (a + 2 / (a + 3 / ...)), needs more terms for a smaller a.
    n_terms = 20 + int(500 / (a * a))
    for k in range(n_terms, 0, -1):
        rest = k / (a + rest)
    return (a + _PIVOT) * rest


def _scaled_arctan(t: float) -> float:
    """Return atan(x) / (pi * x) at the x in (0, 1) for which t = 2 x^2 - 1."""
    x = math.sqrt((t + 1) / 2)
    return math.atan(x) / (math.pi * x)


# Polynomials, highest power first, of degrees that reach float64's rounding.
_EXCESS = _interpolate(_scaled_excess, degree=26)
_ARCTAN = _interpolate(_scaled_arctan, degree=20)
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
        size = maximum(0.0 - margin, margin)
        is_right = margin > 0.0
        # The hazard (the inverse Mills ratio) tends to |margin|. A misclassified row's curvature is
        # hazard * (hazard - |margin|), so the polynomial gives that excess, which subtracting would lose.
        inverse = 1.0 / (size + _PIVOT)
        excess = _polynomial(_EXCESS, (size - _PIVOT) * inverse) * inverse
        hazard = size + excess
        half_square = 0.5 * size * size
        density = exp(0.0 - half_square) * (0.5 * _HAZARD_AT_ZERO)
        odds = density / (hazard - density)  # tail / (1 - tail)
        # A misclassified row's loss is -log(tail) = log(hazard / h(0)) + margin^2 / 2 + log(2).
        loss = log1p(where(is_right, odds, maximum(0.0, hazard * (1 / _HAZARD_AT_ZERO) - 1.0)))
        loss += where(is_right, 0.0, half_square + math.log(2.0))
        slope_size = where(is_right, odds * hazard, hazard)
        slope = where(positive, 0.0 - slope_size, slope_size)
        curvature = slope_size * where(is_right, slope_size + size, excess)
        return loss, slope, curvature


class Cloglog(NamedTuple):
    """The complementary log-log link, F(score) = 1 - exp(-exp(score))."""

    derivatives = binary_derivatives
    apply_curvature = binary_curvature

    def terms(self, score: Any, positive: Any) -> tuple[Any, Any, Any]:
        is_high = score > 0.0
        small = exp(0.0 - maximum(0.0 - score, score))
        rate = where(is_high, 1.0 / small, small)  # exp(score): a negative row's loss, slope and curvature
        finite_rate = where(rate < _LARGEST_RATE, rate, _LARGEST_RATE)
        survival = exp(0.0 - finite_rate)  # 1 - F
        # A positive row's loss is -log(1 - deficit), and for a low score also -score. Neither form cancels.
        deficit = where(is_high, survival, small * _polynomial(_EXPM1, small))  # 1 - F, or 1 - F / rate
        odds = deficit / (1.0 - deficit)
        slope_size = where(is_high, finite_rate * odds, survival * (1.0 + odds))
        positive_curvature = slope_size * where(is_high, finite_rate + slope_size - 1.0, odds)
        positive_loss = log1p(odds) + maximum(0.0, 0.0 - score)
        loss = where(positive, positive_loss, rate)
        slope = where(positive, 0.0 - slope_size, finite_rate)
        curvature = where(positive, positive_curvature, finite_rate)
        return loss, slope, curvature


class Cauchit(NamedTuple):
    """The Cauchy distribution. Its loss is not convex, so the curvature is Fisher's expected one."""

    derivatives = binary_derivatives
    apply_curvature = binary_curvature

    def terms(self, score: Any, positive: Any) -> tuple[Any, Any, Any]:
        margin = where(positive, score, 0.0 - score)
        size = maximum(0.0 - margin, margin)
        is_right = margin > 0.0
        # The tail is 1/2 - atan(size) / pi, which past 1 is atan(1 / size) / pi.
        is_far = size > 1.0
        x = where(is_far, 1.0 / size, size)
        angle = x * _polynomial(_ARCTAN, 2.0 * x * x - 1.0)
        tail = where(is_far, angle, 0.5 - angle)
        root = where(is_far, x, 1.0)  # the density is root^2 / (pi * (1 + x^2))
        hazard = (root / tail) * root / (math.pi * (1.0 + x * x))  # in this order nothing underflows early
        odds = tail / (1.0 - tail)
        slope_size = where(is_right, hazard * odds, hazard)
        loss = log1p(where(is_right, odds, 1.0 / odds))
        slope = where(positive, 0.0 - slope_size, slope_size)
        return loss, slope, hazard * hazard * odds  # density^2 / (F * (1 - F))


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
        loss, slope, curvature = terms(link, load(scores, i, count, out), load(y, i, count, out) > 0.0)
        store(out, i, count, loss)
        store(out, n_rows + i, count, slope)
        store(out, 2 * n_rows + i, count, curvature)


@kernel
def tails_pass(part: int, n_parts: int, link: Any, scores: Any, logarithm: bool, pair: Any, out: Any) -> None:
    """Set each row of `out` to 1 - F and F, or to their logarithms. `pair` is scratch, two vectors a part."""
    start, stop = share(part, n_parts, len(scores))
    both = pair[part]
    width = lanes(pair)
    for i in range(start, stop, width):
        score = load(scores, i, stop - i, pair)
        for k in range(2):
            positive = score * 0.0 + k > 0.0  # k == 1, as a mask of lanes
            log_probability = 0.0 - terms(link, score, positive)[0]
            store(both, k * width, None, log_probability if logarithm else exp(log_probability))
        for r in range(min(width, stop - i)):
            out[i + r, 0] = both[r]
            out[i + r, 1] = both[width + r]
