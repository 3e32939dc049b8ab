"""Proofs that classes overlap, and the search for directions that separate them.

A row and a rival class make a margin: the row's own score less the rival's. A direction separates if it
lowers no margin and raises some. By Stiemke's lemma no such direction moves a set of margins whose gradients
add to zero under positive weights. A Newton step supplies those weights: they are the rivals' probabilities
after the step, to first order. So a short Newton step proves overlap, with no linear program.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backends.base import Rows
from ..backends.memory import Memory
from ..core.column_stats import ColumnStats
from ..core.families import Binary, Family, family_for
from ..core.matrix import NO_OFFSET, NO_VALUES, Dense, Matrix
from ..kernels.families import Targets
from ..solvers.linesearch import search
from ..solvers.penalty import elastic_net
from ..solvers.problem import Problem
from .information import Factor, Space, combine

SHORT = 0.5  # a step is short if no weight falls by this share. Under separation one falls by all of it.
# Newton decrements at which margins that still grow are set aside.
ROUGH = 0.5
THOROUGH = 1e-7
_FAINT = 1e-9  # a probability below this is lost in the rounding of the sums
_FAR = 1e4  # an offset that makes a probability exactly zero
_LEVEL = 1e-5  # of the columns' spread: a margin that moves less is unmoved. Ten times Factor's resolution.
_CENTRE_ROUNDING = 1e-13
_MAX_STEPS = 200
_CHUNK_ENTRIES = 2**18
_FEWEST_CHUNK_ROWS = 64


class Directions(NamedTuple):
    coef: np.ndarray  # (n_features + 1, n_outputs, n_directions)
    noise: np.ndarray  # for each, the change of a margin that is only rounding error


def rivals(y: np.ndarray, weight: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the mask of the margins that count, shaped (n_classes, n_rows)."""
    mask = np.arange(n_classes)[:, None] != y
    return mask & (weight > 0) if len(weight) else mask


def loose_directions(
    matrix: Matrix, y: np.ndarray, live: np.ndarray, space: Space, patience: float
) -> Directions | None:
    """Return a basis that spans every separating or redundant direction, or None if all margins separate.

    It fits a plain logit to the margins `live`, and sets aside those that run away, until the rest provably overlap.
    That needs the null space of each Hessian, which is why it is not the solvers' Newton loop.
    """
    family = family_for(len(live))
    all_margins = live
    own = (y, np.arange(len(y)))
    penalty = elastic_net(matrix.shape[1], 0.0)
    coef = np.zeros(space.shape)
    problem = None
    for _ in range(_MAX_STEPS):
        if problem is None:
            class_offsets = np.where(live, 0.0, -_FAR)
            class_offsets[own] = 0.0
            offset = family.output_scores(class_offsets)
            problem = Problem(Memory(Rows(matrix, Targets(y, NO_VALUES, offset)), family, space.stats), penalty)
            point = problem.at(coef)
        scores = matrix.scores(coef)
        class_scores = family.class_scores(scores)
        if (class_scores[own] - class_scores > _LEVEL)[all_margins].all():
            return None
        factor = Factor(space.hessian(point.curvature))
        gradient = space.gradient(point.gradient)
        step = -factor.solve(gradient)
        move = space.expand(step)
        probabilities = family.probabilities(scores + offset)
        changes = family.class_scores(matrix.scores(move))
        falls = (probabilities * changes).sum(axis=0) - changes  # of each probability, as a share of it
        is_runaway = live & (~(falls < SHORT) | (probabilities < _FAINT))
        if not is_runaway.any():
            return _null_directions(factor, space, (probabilities * (1 - probabilities)).sum() / len(live))
        if -step @ gradient > patience and (found := search(problem, point, move)):
            point = found.point
            coef = point.coef
        else:
            live = live & ~is_runaway
            problem = None
    return Directions(space.expand(np.eye(space.size)), np.zeros(space.size))


def _null_directions(factor: Factor, space: Space, total_curvature: float) -> Directions:
    basis = factor.null_space()
    spreads = factor.spread / np.sqrt(max(total_curvature, 1e-300))
    directions = space.expand(basis, snap=True)
    offsets = np.abs(space.centre) @ np.abs(directions[:-1]).sum(axis=1)
    return Directions(directions, _LEVEL * (spreads @ np.abs(basis)) + _CENTRE_ROUNDING * offsets)


def moved_margins(rows: Rows, family: Family, directions: Directions) -> Iterator[np.ndarray]:
    """Yield, in chunks shaped (margins, directions), the change of each margin that some direction moves."""
    size, n_outputs, n_directions = directions.coef.shape
    coef = directions.coef.reshape(size, -1)
    y, weight, _ = rows.targets
    height = max(_CHUNK_ENTRIES // coef.shape[1], _FEWEST_CHUNK_ROWS)
    for start in range(0, len(y), height):
        scores = rows.matrix.take_rows(slice(start, start + height)).scores(coef).reshape(n_outputs, n_directions, -1)
        moved = np.flatnonzero((np.abs(scores) > directions.noise[:, None]).any(axis=(0, 1)))
        if len(moved):
            class_scores = family.class_scores(scores[..., moved]).swapaxes(1, 2)
            at = start + moved
            live = rivals(y[at], weight[at] if len(weight) else weight, family.n_classes)
            margins = (class_scores[y[at], np.arange(len(at))] - class_scores)[live]
            margins[np.abs(margins) <= directions.noise] = 0.0
            yield margins[margins.any(axis=1)]


def separating_span(margins: np.ndarray) -> np.ndarray:
    """Given the margins that independent directions move, return a basis of the separating mixtures."""
    span = np.eye(margins.shape[1])
    while len(margins):
        scale = np.abs(margins).max(axis=0) + 1e-300
        margins = margins / scale
        span = span / scale
        margins /= np.abs(margins).max(axis=1, keepdims=True)  # only signs matter, so no row need dominate
        matrix = Dense(margins)
        y = np.ones(len(margins), np.int32)
        space = Space(ColumnStats(matrix), Binary(), intercept=False)
        loose = loose_directions(matrix, y, rivals(y, NO_VALUES, 2), space, THOROUGH)
        if loose is None:
            return span
        if not 0 < len(loose.noise) < span.shape[1]:
            break
        span = combine(span, loose.coef[:-1, 0])
        still_moved = moved_margins(Rows(matrix, Targets(y, NO_VALUES, NO_OFFSET)), Binary(), loose)
        margins = np.concatenate([np.empty((0, span.shape[1])), *still_moved])
    return span[:, :0]
