"""The search for the highest maximum of Firth's penalised likelihood, freely or under a linear constraint.

By the Cauchy-Binet formula, det(I) is a sum over the sets S of as many rows as there are parameters:

    det(I) = sum_S det(Z_S)^2 prod_{i in S} w_i p_i (1 - p_i).

Each term times the squared likelihood is log-concave, so the square of the penalised likelihood (Firth 1993) is a
mixture of functions with one maximum each. Where many sets share the sum they blend into one maximum. Where a few rows
carry the information, as near separation or with outliers, each set that can lie near the boundary may have its own.

So the search is a best-first walk over maxima. From each it climbs from starts that change which rows carry the
information. When every maximum near the highest has been tried, it climbs from the saturated fits of the most
promising sets (firth_bases.py), and walks on from any new maximum. The lower maxima matter too, since an interval must
cover them. The search proves nothing. It is `in_doubt` if its budget runs out first, or if the data are near
separation and too large for all of these starts.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import expit

from .firth_bases import beam_width, saturated_fits
from .firth_likelihood import PenalisedLikelihood, Point, climb, solve
from .progress import tracked

SAME_HEIGHT = 1e-6  # of two values of the penalised log-likelihood
_REACH = 3.0  # standard errors that a row's score may move on the way to another maximum
_CONVEX_RATIO = 2.0  # see `may_have_rivals`; on random problems, second maxima appeared from 2.3
MARGIN = 2.0  # the walk goes on from maxima this close to the highest, in log-likelihood; a 95% interval needs 1.92
_SAME_PLACE = 1e-2  # squared standard errors between the ends of two climbs to one maximum
_PRECISION = 1e-7  # Newton decrement that tells maxima apart
_ROUGH_PRECISION = 1e-2  # Newton decrement of a fit that is only a start
_ROUGH_STEPS = 15
_CLIMB_STEPS = 100
_BATCH_SCORES = 2**19  # points times rows; an evaluation holds about a dozen arrays of this size

_RAYS = (2.0, 0.5, 4.0, 8.0, 0.1)  # multiples of a maximum, the most useful first
_HIGH_LEVERAGE = 0.1
_DISTANT_PER_PARAMETER = 10  # rows that starts put on the boundary
_DISTANT_PER_PARAMETER_CONSTRAINED = 3  # fewer, as a summary searches three times for each term
_TWIN_CORRELATION = 0.95  # of two rows' fitted scores; one such row would stand in for the other
_PINNED_SHARE = 1e-6  # of a score's variance; a constraint that leaves less has fixed that score
_RANDOM_PER_DIRECTION = 5  # starts
_RANDOM_SPREAD = 4.0  # standard errors
_RANDOM_RAYS = (0.5, 4.0)  # the range of the multiples that random starts surround
_NEAR_SEPARATION = 1.0  # information per parameter, below which a partial search is in doubt
_SCARCE_INFORMATION = 2.0  # per parameter; on random problems, saturated fits led to new maxima up to 1.03
_BOUND_SLACK = 3.0  # by which the bound at a saturated fit may exceed f at the maximum that it leads to
_SATURATED_PER_DIRECTION = 20  # starts

# The budget. A climb's work is counted as n_rows * n_parameters^2.
_ROUND_WORK = 2e7  # of the starts around one maximum
_SEARCH_WORK = 4e7  # of the search for the estimate; the terms share as much for each end and test
_LEAST_STARTS = 9
_FULL_STARTS_PER_DIRECTION = 6  # with fewer, a round leaves out some of the rows that carry the information
_LEAST_ROUNDS = 2
_MOST_ROUNDS = 48
_ROUNDS_AT_NEW_HIGHEST = 2  # each with new random starts


class Constraint(NamedTuple):
    """The equations rows @ theta == values, and an orthonormal basis of the directions that they leave free."""

    rows: np.ndarray
    values: np.ndarray
    free: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, values: np.ndarray) -> "Constraint":
        return cls(rows, values, null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True)))

    @classmethod
    def none(cls, size: int) -> "Constraint":
        return cls(np.empty((0, size)), np.empty(0), np.eye(size))

    def project(self, thetas: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """Return the nearest points that meet the equations, in the metric of `hessian`."""
        directions = solve(hessian, self.rows.T)
        shortfall = self.values - thetas @ self.rows.T
        return thetas + (directions @ np.linalg.solve(self.rows @ directions, shortfall.T)).T


class Maxima(NamedTuple):
    points: list[Point]  # the highest first
    in_doubt: bool


def _leverage(likelihood: PenalisedLikelihood, point: Point, scores: np.ndarray) -> np.ndarray:
    """Return the leverage that each row would have at its entry of `scores`, were the others to stay at `point`."""
    miss = expit(-np.abs(scores))
    return np.minimum(likelihood.weight * miss * (1 - miss) * point.score_variance, 1.0)


def _reachable_leverage(likelihood: PenalisedLikelihood, point: Point) -> np.ndarray:
    """Return the largest leverage that each row can have at a point of about the same height.

    Moving a score of variance q by r standard errors costs r^2 / 2 in log-likelihood. At the boundary its row pays
    back up to log(1 + w q / 4) / 2 through the penalty, which lets an outlier come from far away.
    """
    squared_reach = _REACH**2 + np.log1p(likelihood.weight * point.score_variance / 4)
    distance = np.abs(likelihood.scores(point.theta)) - np.sqrt(squared_reach * point.score_variance)
    return _leverage(likelihood, point, np.maximum(distance, 0.0))


def may_have_rivals(likelihood: PenalisedLikelihood, point: Point) -> bool:
    """Return whether the penalty could undo the likelihood's concavity within reach of `point`.

    The Hessian of f is at least H - Z' diag(h) Z / 2, where H is that of the augmented data. So f is convex while
    Z' diag(h) Z < 2 H. The ratio of the two shrinks like parameters over rows, unless some rows stand out.
    """
    leverage = _reachable_leverage(likelihood, point)
    if leverage @ point.score_variance < _CONVEX_RATIO:  # this bounds the ratio's trace, and needs no Gram matrix
        return False
    spare = _CONVEX_RATIO * point.hessian - likelihood.grams(leverage[None])[0]
    return bool(np.linalg.eigvalsh(spare)[0] < 0)


def _information_per_parameter(likelihood: PenalisedLikelihood, point: Point) -> float:
    """Return sum(w p (1 - p)) over the number of parameters. Near separation it is small."""
    p = expit(likelihood.scores(point.theta))
    return float(likelihood.weight @ (p * (1 - p))) / len(point.theta)


def _rays(point: Point, constraint: Constraint) -> np.ndarray:
    """Return steeper and flatter fits with about the same boundary."""
    return constraint.project(np.outer(_RAYS, point.theta), point.hessian)


def _without_leading_rows(
    likelihood: PenalisedLikelihood, point: Point, constraint: Constraint, count: int
) -> np.ndarray:
    """Return rough fits that leave out one row of high leverage with its twins, or the first few such rows."""
    leverage = _leverage(likelihood, point, likelihood.scores(point.theta))
    leading = np.argsort(-leverage)[: min(count, 2 * len(point.theta))]
    leading = leading[: max(np.count_nonzero(leverage > _HIGH_LEVERAGE), 1)]
    Z = likelihood.Z
    covariance = (Z @ solve(point.hessian, Z[leading].T)).T
    variance = np.einsum("ij,ji->i", Z, solve(point.hessian, Z.T))
    singly = covariance**2 > _TWIN_CORRELATION**2 * np.outer(variance[leading], variance)
    together = np.logical_or.accumulate(singly)[1:]
    weights = np.where(np.vstack([singly, together])[:count], 0.0, likelihood.weight)
    starts = likelihood.at_each(np.tile(point.theta, (len(weights), 1)), weights)
    return climb(likelihood, starts, constraint.free, _ROUGH_PRECISION, _ROUGH_STEPS, weights).points.theta


def _through_distant_rows(
    likelihood: PenalisedLikelihood, point: Point, constraint: Constraint, count: int
) -> np.ndarray:
    """Return the nearest fits whose boundary passes through a row that would gain much leverage there."""
    scores = likelihood.scores(point.theta)
    gain = _reachable_leverage(likelihood, point) - _leverage(likelihood, point, scores)
    distant = np.flatnonzero(gain > _HIGH_LEVERAGE)
    # Near separation most rows could gain all the leverage there is, so `gain` cannot rank them. The odds of the
    # leverage that a row has at the boundary can.
    odds = (likelihood.weight * point.score_variance)[distant]
    per_parameter = _DISTANT_PER_PARAMETER_CONSTRAINED if len(constraint.rows) else _DISTANT_PER_PARAMETER
    distant = distant[np.argsort(-odds)[: min(count, per_parameter * len(point.theta))]]
    free = constraint.free
    rows = likelihood.Z[distant] @ free
    directions = solve(free.T @ point.hessian @ free, rows.T).T
    free_variance = (rows * directions).sum(axis=1)
    can_move = free_variance > _PINNED_SHARE * point.score_variance[distant]
    lengths = -scores[distant[can_move]] / free_variance[can_move]
    return point.theta + (lengths[:, None] * directions[can_move]) @ free.T


def _scattered(point: Point, constraint: Constraint, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return random fits around the ray through `point`."""
    multiples = np.geomspace(*_RANDOM_RAYS, count)[:, None]
    precisions, axes = np.linalg.eigh(point.hessian)
    noise = (rng.standard_normal((count, len(axes))) / np.sqrt(np.abs(precisions))) @ axes.T
    thetas = multiples * point.theta + _RANDOM_SPREAD * np.sqrt(multiples) * noise
    # The rays meet the constraint in the Hessian's metric. The plain one leads to other branches.
    return constraint.project(thetas, np.eye(len(axes)))


def _starts_around(
    likelihood: PenalisedLikelihood, point: Point, constraint: Constraint, limit: int, rng: np.random.Generator
) -> np.ndarray:
    """Return at most `limit` starts. The three kinds that follow the data come first, in equal shares."""
    share = limit // 3
    starts = [
        _rays(point, constraint)[:share],
        _without_leading_rows(likelihood, point, constraint, share),
        _through_distant_rows(likelihood, point, constraint, share),
        _scattered(point, constraint, _RANDOM_PER_DIRECTION * constraint.free.shape[1], rng),
    ]
    return np.vstack(starts)[:limit]


def _saturated(likelihood: PenalisedLikelihood, maxima: list[Point], ceiling: float, limit: int) -> np.ndarray:
    """Return at most `limit` saturated fits that may lead to a value under `ceiling`, if information is scarce."""
    size = likelihood.Z.shape[1]
    if min(_information_per_parameter(likelihood, point) for point in maxima) > _SCARCE_INFORMATION:
        return np.empty((0, size))
    seeds = sorted(maxima, key=lambda point: point.value)
    return saturated_fits(likelihood, seeds, ceiling + _BOUND_SLACK, min(_SATURATED_PER_DIRECTION * size, limit))


def _climb_from_each(
    likelihood: PenalisedLikelihood, starts: np.ndarray, constraint: Constraint
) -> Iterator[tuple[Point, bool]]:
    """Yield where each climb ends, and whether it converged. Within a batch the highest comes first."""
    batch_size = max(_BATCH_SCORES // len(likelihood.Z), 1)
    for head in tracked(range(0, len(starts), batch_size), "Firth's search"):
        batch = likelihood.at_each(starts[head : head + batch_size])
        ends = climb(likelihood, batch, constraint.free, _PRECISION, _CLIMB_STEPS)
        for index in np.argsort(ends.points.value):
            yield ends.points.take(index), ends.decrement[index] <= _PRECISION


def _is_among(point: Point, others: list[Point]) -> bool:
    moves = np.array([other.theta for other in others]) - point.theta
    return bool(((moves @ point.hessian) * moves).sum(axis=1).min() < _SAME_PLACE)


def search(
    likelihood: PenalisedLikelihood,
    first: Point,
    constraint: Constraint,
    hints: Sequence[Point] = (),
    margin: float = MARGIN,
) -> Maxima:
    """Return the maxima that can be found from `first`, which is one, and from `hints`, which may be anywhere.

    `first` stays in front unless another is higher. The others are only as precise as it takes to rank them.
    The search aims to find every maximum within `margin` of the highest.
    """
    if not constraint.free.size:
        return Maxima([first], False)
    n_rows, size = likelihood.Z.shape
    climb_work = n_rows * size**2
    n_starts = max(int(_ROUND_WORK / climb_work), _LEAST_STARTS)
    rng = np.random.default_rng(0)
    found = [first]
    waiting = [first]
    hinted = [constraint.project(hint.theta[None], hint.hessian) for hint in hints[:n_starts]]
    budget = _SEARCH_WORK / size if len(constraint.rows) else _SEARCH_WORK
    work = 0
    least = first.value
    bases_are_due = not len(constraint.rows)  # a constrained search gets what they lead to as hints
    for n_rounds in range(_MOST_ROUNDS):
        if waiting and (n_rounds < _LEAST_ROUNDS or work <= budget):
            starts = np.vstack([_starts_around(likelihood, waiting.pop(0), constraint, n_starts, rng), *hinted])
            hinted = []
        elif bases_are_due:
            starts = _saturated(likelihood, found, least + margin, n_starts)
            bases_are_due = False
        else:
            break
        work += len(starts) * climb_work
        for end, is_maximum in _climb_from_each(likelihood, starts, constraint):
            is_highest = end.value < min(point.value for point in found) - SAME_HEIGHT
            if is_highest or (is_maximum and not _is_among(end, found)):
                found.append(end)
                waiting += [end] * (_ROUNDS_AT_NEW_HIGHEST if is_highest else 1)
        least = min(point.value for point in found)
        waiting = [point for point in waiting if point.value < least + margin]
        waiting.sort(key=lambda point: point.value)
    found.sort(key=lambda point: point.value - SAME_HEIGHT * (point is first))
    is_unfinished = bool(waiting) or bases_are_due
    is_partial = n_starts < _FULL_STARTS_PER_DIRECTION * constraint.free.shape[1] or not beam_width(likelihood)
    is_near_separation = _information_per_parameter(likelihood, found[0]) < _NEAR_SEPARATION
    return Maxima(found, is_unfinished or (is_partial and is_near_separation))
