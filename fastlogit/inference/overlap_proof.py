"""Proofs that classes overlap, and the search for directions that separate them.

A row and a rival class make a margin: the row's own score less the rival's. A direction separates if it
lowers no margin and raises some. By Stiemke's lemma no such direction moves a set of margins whose gradients
add to zero under positive weights. A Newton step supplies those weights: they are the rivals' probabilities
after the step, to first order. So a short Newton step proves overlap, with no linear program.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backends.memory import NO_VALUES, Memory
from ..core.links import make_backend
from ..core.matrix import NO_OFFSET, Dense, Matrix
from ..kernels.families import Targets
from ..solvers.linesearch import search
from ..solvers.penalty import elastic_net
from ..solvers.problem import Problem
from .information import Factor, Space, combine

SHORT = 0.5  # a step is short if no weight falls by this share. Under separation one falls by all of it.
ROUGH, THOROUGH = 0.5, 1e-7  # Newton decrements at which margins that still grow are set aside
_FAINT = 1e-9  # a probability below this is lost in the rounding of the sums
_FAR = 1e4  # an offset that makes a probability exactly zero
_LEVEL = 1e-5  # of the columns' spread: a margin that moves less is unmoved. Ten times Factor's resolution.
_MAX_STEPS = 200
_CHUNK_ENTRIES = 2**18


class Directions(NamedTuple):
    coef: np.ndarray  # (n_features + 1, n_outputs, n_directions)
    noise: np.ndarray  # for each, the change of a margin that is only rounding error


def class_scores(scores: np.ndarray) -> np.ndarray:
    """Return one row of scores for each class; a binary model's first class scores zero."""
    return scores if len(scores) > 1 else np.concatenate([np.zeros_like(scores), scores])


def rivals(y: np.ndarray, weight: np.ndarray, n_outputs: int) -> np.ndarray:
    """Return the mask of the margins that count, shaped (n_classes, n_rows)."""
    mask = np.arange(max(n_outputs, 2))[:, None] != y
    return mask & (weight > 0) if len(weight) else mask


def softmax(scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=0))
    powers /= powers.sum(axis=0)
    return powers


def loose_directions(
    matrix: Matrix, y: np.ndarray, live: np.ndarray, space: Space, patience: float
) -> Directions | None:
    """Return a basis that spans every separating or redundant direction, or None if all margins separate.

    Fits a plain logit to the margins `live`, setting aside runaways until the rest provably overlap.
    """
    n_outputs, everything, own = space.shape[1], live, (y, np.arange(len(y)))
    penalty = elastic_net(matrix.shape[1], 0.0)
    coef, problem = np.zeros(space.shape), None
    for _ in range(_MAX_STEPS):
        if problem is None:
            far = np.where(live, 0.0, -_FAR)
            far[own] = 0.0
            targets = Targets(y, NO_VALUES, far if n_outputs > 1 else far[1:] - far[:1])
            data = make_backend("logit", matrix, targets, len(live), space.sketch)
            point = (problem := Problem(data, penalty)).at(coef)
        scores = class_scores(matrix.scores(coef))
        if (scores[own] - scores > _LEVEL)[everything].all():
            return None
        factor, gradient = Factor(space.hessian(data, coef)), space.gradient(point.gradient)
        step = -factor.solve(gradient)
        move, shares = space.expand(step), softmax(scores + far)
        change = class_scores(matrix.scores(move))
        runaway = live & ~((shares * change).sum(axis=0) - change < SHORT) | live & (shares < _FAINT)
        if not runaway.any():
            basis = factor.null_space()
            sizes = factor.spread / np.sqrt(max((shares * (1 - shares)).sum() / len(live), 1e-300))
            directions = space.expand(basis, snap=True)
            rounding = np.abs(space.centre) @ np.abs(directions[:-1]).sum(axis=1)
            return Directions(directions, _LEVEL * (sizes @ np.abs(basis)) + 1e-13 * rounding)
        if -step @ gradient > patience and (found := search(problem, point, move, 1.0)):
            point, coef = found.point, found.point.coef
        else:
            live, problem = live & ~runaway, None
    return Directions(space.expand(np.eye(space.size)), np.zeros(space.size))


def moved_margins(data: Memory, directions: Directions) -> Iterator[np.ndarray]:
    """Yield, in chunks shaped (margins, directions), the change of each margin that some direction moves."""
    size, n_outputs, n_directions = directions.coef.shape
    coef, (y, weight, _) = directions.coef.reshape(size, -1), data.targets
    height = max(_CHUNK_ENTRIES // coef.shape[1], 64)
    for start in range(0, data.n_rows, height):
        rows = slice(start, start + height)
        scores = data.matrix.take_rows(rows).scores(coef).reshape(n_outputs, n_directions, -1)
        moved = np.flatnonzero((np.abs(scores) > directions.noise[:, None]).any(axis=(0, 1)))
        if len(moved):
            scores, at = class_scores(scores[..., moved]).swapaxes(1, 2), start + moved
            live = rivals(y[at], weight[at] if len(weight) else weight, n_outputs)
            margins = (scores[y[at], np.arange(len(at))] - scores)[live]
            margins[np.abs(margins) <= directions.noise] = 0.0
            yield margins[margins.any(axis=1)]


def separating_span(margins: np.ndarray) -> np.ndarray:
    """Given the margins that independent directions move, return a basis of the separating mixtures."""
    span = np.eye(margins.shape[1])
    while len(margins):
        scale = np.abs(margins).max(axis=0) + 1e-300
        margins, span = margins / scale, span / scale
        margins /= np.abs(margins).max(axis=1, keepdims=True)  # only signs matter, so no row need dominate
        matrix, y = Dense(margins), np.ones(len(margins), np.int32)
        loose = loose_directions(matrix, y, rivals(y, NO_VALUES, 1), Space(matrix, 1, False), THOROUGH)
        if loose is None:
            return span
        if not 0 < len(loose.noise) < span.shape[1]:
            break
        data = make_backend("logit", matrix, Targets(y, NO_VALUES, NO_OFFSET), 2)
        span = combine(span, loose.coef[:-1, 0])
        margins = np.concatenate([np.empty((0, span.shape[1])), *moved_margins(data, loose)])
    return span[:, :0]
