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
from ..backends.device import backend_of
from ..core.column_stats import ColumnStats
from ..core.families import Binary, Family, family_for
from ..core.matrix import NO_VALUES, Dense, Matrix
from ..kernels.families import Targets
from ..solvers.linesearch import search
from ..solvers.penalty import elastic_net
from ..solvers.problem import Problem
from .information import Factor, Space, combine
from .progress import tracked

SHORT = 0.5  # a step is short if no weight falls by this share. Under separation one falls by all of it.
# Newton decrements at which margins that still grow are set aside.
ROUGH = 0.5
WARM = 1e-2  # for a search that starts from a converged fit
THOROUGH = 1e-7
_FAINT = 1e-9  # a probability below this is lost in the rounding of the sums
_FAR = 1e300  # an offset that makes a probability exactly zero, however wrong an outlier's score is
_LEVEL = 1e-5  # of the columns' spread: a margin that moves less is unmoved. Ten times Factor's resolution.
_CENTRE_ROUNDING = 1e-13
_MAX_STEPS = 200
_CHUNK_ENTRIES = 2**18
_FEWEST_CHUNK_ROWS = 64


class Directions(NamedTuple):
    coef: np.ndarray  # (n_features + 1, n_outputs, n_directions)
    noise: np.ndarray  # for each, the change of a margin that is only rounding error


class Overlap(NamedTuple):
    loose: Directions | None  # a basis that spans every separating or redundant direction; None if all margins separate
    live: np.ndarray  # the margins that were not set aside
    coef: np.ndarray  # the last fit, which separates all the margins if they can be


class Mixtures(NamedTuple):
    """The mixtures of some directions that separate."""

    span: np.ndarray  # a basis, along the last axis
    direction: np.ndarray  # one that raises every margin which any of them raises
    raised: np.ndarray  # the numbers of those margins


def rivals(y: np.ndarray, weight: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the mask of the margins that count, shaped (n_classes, n_rows)."""
    mask = np.arange(n_classes)[:, None] != y
    return mask & (weight > 0) if len(weight) else mask


def loose_directions(
    matrix: Matrix, y: np.ndarray, live: np.ndarray, space: Space, decrement: float, start: np.ndarray | None = None
) -> Overlap:
    """Return margins that overlap, and the directions that leave them all unmoved.

    It fits a plain logit to the margins `live`, and sets aside those that run away, until the rest provably overlap.
    Margins are set aside only once Newton's decrement has fallen to `decrement`. The proof needs the null space of each
    Hessian, which is why this is not the solvers' Newton loop.
    """
    family = family_for(len(live))
    all_margins = live
    own = (y, np.arange(len(y)))
    penalty = elastic_net(matrix.shape[1], 0.0)
    coef = np.zeros(space.shape) if start is None else start
    problem = None
    for _ in tracked(range(_MAX_STEPS), "check for separation"):
        if problem is None:
            class_offsets = np.where(live, 0.0, -_FAR)
            class_offsets[own] = 0.0
            offset = family.output_scores(class_offsets)
            problem = Problem(backend_of(Rows(matrix, Targets(y, NO_VALUES, offset)), family, space.stats), penalty)
            point = problem.at(coef)
        scores = matrix.scores(coef)
        class_scores = family.class_scores(scores)
        if (class_scores[own] - class_scores > _LEVEL)[all_margins].all():
            return Overlap(None, np.zeros_like(live), coef)
        factor = Factor(space.hessian(point.curvature))
        gradient = space.gradient(point.gradient)
        step = -factor.solve(gradient)
        move = space.expand(step)
        probabilities = family.probabilities(scores + offset)
        changes = family.class_scores(matrix.scores(move))
        falls = (probabilities * changes).sum(axis=0) - changes  # of each probability, as a share of it
        # A row that is surely right has no curvature for the step to see, and neither has one that is surely wrong.
        is_faint = np.minimum(probabilities, probabilities[own]) < _FAINT
        is_runaway = live & (~(falls < SHORT) | is_faint)
        if not is_runaway.any():
            total_curvature = (probabilities * (1 - probabilities)).sum() / len(live)
            return Overlap(_null_directions(factor, space, total_curvature), live, coef)
        if -step @ gradient > decrement and (found := search(problem, point, move)):
            point = found.point
            coef = point.coef
        else:
            live = live & ~is_runaway
            problem = None
    return Overlap(Directions(space.expand(np.eye(space.size)), np.zeros(space.size)), np.zeros_like(live), coef)


def _null_directions(factor: Factor, space: Space, total_curvature: float) -> Directions:
    basis = factor.null_space()
    spreads = factor.spread / np.sqrt(max(total_curvature, 1e-300))
    directions = space.expand(basis, snap=True)
    offsets = np.abs(space.centre) @ np.abs(directions[:-1]).sum(axis=1)
    return Directions(directions, _LEVEL * (spreads @ np.abs(basis)) + _CENTRE_ROUNDING * offsets)


def moved_margins(
    matrix: Matrix, y: np.ndarray, live: np.ndarray, family: Family, directions: Directions
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, in chunks, those of the margins `live` that some direction moves.

    A chunk has their rival classes and rows, shaped (margins, 2), and their changes, shaped (margins, directions).
    """
    size, n_outputs, n_directions = directions.coef.shape
    coef = directions.coef.reshape(size, -1)
    height = max(_CHUNK_ENTRIES // coef.shape[1], _FEWEST_CHUNK_ROWS)
    for start in range(0, len(y), height):
        scores = matrix.take_rows(slice(start, start + height)).scores(coef).reshape(n_outputs, n_directions, -1)
        moved = np.flatnonzero((np.abs(scores) > directions.noise[:, None]).any(axis=(0, 1)))
        if len(moved):
            class_scores = family.class_scores(scores[..., moved]).swapaxes(1, 2)
            rows = start + moved
            rival, at = np.nonzero(live[:, rows])
            changes = class_scores[y[rows[at]], at] - class_scores[rival, at]
            changes[np.abs(changes) <= directions.noise] = 0.0
            is_moved = changes.any(axis=1)
            yield np.column_stack([rival, rows[at]])[is_moved], changes[is_moved]


def all_moved_margins(
    matrix: Matrix, y: np.ndarray, live: np.ndarray, family: Family, directions: Directions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the chunks of `moved_margins` as one, which is empty if no margin moves."""
    empty = (np.empty((0, 2), np.intp), np.empty((0, len(directions.noise))))
    places, changes = zip(empty, *moved_margins(matrix, y, live, family, directions), strict=True)
    return np.concatenate(places), np.concatenate(changes)


def separating_mixtures(loose: Directions, changes: np.ndarray) -> tuple[Mixtures, Factor]:
    """Return the mixtures of directions that separate, as coefficients, given the changes of the margins they move.

    The factor's null space holds the mixtures that move no margin.
    """
    scaled = changes / (np.abs(changes).max(axis=0, initial=0) + 1e-300)
    scaled = changes / np.abs(scaled).max(axis=1, keepdims=True)
    # Of equivalent directions, the one with the fewest columns names the culprits best.
    factor = Factor(scaled.T @ scaled, 1 / np.count_nonzero(loose.coef, axis=(0, 1)))
    independent = loose.coef[..., factor.kept]
    span, direction, raised = _separating_span(changes[:, factor.kept])
    return Mixtures(combine(independent, span), combine(independent, direction), raised), factor


def _separating_span(changes: np.ndarray) -> Mixtures:
    """Given the changes of the margins that independent directions move, return the mixtures that separate."""
    span = np.eye(changes.shape[1])
    raised = np.arange(len(changes))
    while len(changes):
        scale = np.abs(changes).max(axis=0) + 1e-300
        changes = changes / scale
        span = span / scale
        changes /= np.abs(changes).max(axis=1, keepdims=True)  # only signs matter, so no row need dominate
        matrix = Dense(changes)
        y = np.ones(len(changes), np.int32)
        live = rivals(y, NO_VALUES, 2)
        loose, _, coef = loose_directions(matrix, y, live, Space(ColumnStats(matrix), Binary(), False), THOROUGH)
        if loose is None:
            return Mixtures(span, combine(span, coef[:-1, 0]), raised)
        if not 0 < len(loose.noise) < span.shape[1]:
            break
        span = combine(span, loose.coef[:-1, 0])
        places, changes = all_moved_margins(matrix, y, live, Binary(), loose)
        raised = raised[places[:, 1]]
    return Mixtures(span[:, :0], np.zeros(len(span)), raised[:0])
