"""The rows that separation decides, and the directions in which the coefficients then grow.

Under quasi-complete separation the likelihood approaches its supremum as some margins go to infinity. The limit is the
model of the other margins alone, which has a maximum (Geyer 2009). A row is *decided* if all its margins go to
infinity: its own class has probability 1. In a softmax, a row may also just lose some rival classes.

The directions are found in stages. Each raises some of the margins that are left, and lowers none of them. It may
lower those of an earlier stage, whose direction therefore grows infinitely faster.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..backends.base import Backend, Rows
from ..backends.memory import Memory
from ..core.families import row_weights
from .information import Space
from .overlap_proof import WARM, all_moved_margins, loose_directions, rivals, separating_mixtures

_MAX_ROUNDS = 20  # of one-sided columns; Newton's method finds what they leave
_CHUNK_ENTRIES = 2**20
_NEGLIGIBLE = 1e-7  # of a direction's largest effect on the scores


class Decided(NamedTuple):
    live: np.ndarray  # (n_classes, n_rows): the margins that stay finite
    stages: list[np.ndarray]  # directions shaped like coefficients, the fastest first; none if the classes overlap


def _signs(data: Backend, columns: np.ndarray) -> sparse.csr_array:
    """Return the signs of the entries of some columns."""
    assert data.local is not None
    matrix = data.local.matrix
    height = matrix.rows_holding(_CHUNK_ENTRIES)
    chunks = (matrix.take_rows(slice(start, start + height)) for start in range(0, matrix.shape[0], height))
    return sparse.vstack([sparse.csr_array(chunk.take_columns(columns).to_array()).sign() for chunk in chunks], "csr")


def by_single_columns(data: Backend) -> Decided:
    """Return what the mostly empty columns decide one at a time, as the indicator of a level with one class does."""
    assert data.local is not None
    y, weight, _ = data.local.targets
    family = data.family
    live = rivals(y, weight, family.n_classes)
    stages: list[np.ndarray] = []
    columns = np.flatnonzero(data.stats.presence <= 0.5)
    if not len(columns):
        return Decided(live, stages)
    signs = _signs(data, columns)
    is_stored = abs(signs)
    own = (y, np.arange(len(y)))
    for _ in range(_MAX_ROUNDS):
        # Raising a class's score raises the margins of its own rows, and lowers one margin of each other row.
        roles = -live.astype(np.float64)
        roles[own] = live.any(axis=0)
        net = roles @ signs
        moves = np.where(np.abs(net) == np.abs(roles) @ is_stored, np.sign(net), 0.0)
        if not moves.any():
            break
        is_moved = np.abs(moves) @ is_stored.T > 0
        live = live & ~(is_moved | is_moved[own])
        stages.append(np.zeros((data.sizes.n_features + 1, family.n_outputs)))
        stages[-1][columns] = family.output_scores(moves).T / data.stats.typical_size[columns, None]
    return Decided(live, stages)


def find(data: Backend, intercept: bool, coef: np.ndarray | None) -> Decided:
    """Return all that separation decides of rows in memory. `coef` is their unpenalised fit, if that is known."""
    assert data.local is not None
    matrix, targets = data.local
    live, stages = by_single_columns(data)
    space = Space(data.stats, data.family, intercept)
    overlap = loose_directions(matrix, targets.y, live, space, WARM, None if targets.offset.size else coef)
    if overlap.loose is None:
        return Decided(np.zeros_like(live), [*stages, overlap.coef])
    is_aside = live & ~overlap.live
    rows = np.flatnonzero(is_aside.any(axis=0))
    if not len(rows) or not len(overlap.loose.noise):
        return Decided(live, stages)
    places, changes = all_moved_margins(
        matrix.take_rows(rows), targets.y[rows], is_aside[:, rows], data.family, overlap.loose
    )
    found, _ = separating_mixtures(overlap.loose, changes)
    if not len(found.raised):
        return Decided(live, stages)
    rival, row = places[found.raised].T
    live[rival, rows[row]] = False
    return Decided(live, [*stages, found.direction])


def limit(data: Backend, live: np.ndarray) -> Memory:
    """Return the back end of the margins `live` alone. A decided row has no weight in it."""
    assert data.local is not None
    matrix, targets = data.local
    if data.family.n_classes > 2:
        targets = data.family.without_margins(targets, ~live)
    targets = targets._replace(weight=row_weights(targets) * live.any(axis=0))
    return Memory(Rows(matrix, targets), data.family, data.stats)


def signs_of_growth(stages: list[np.ndarray], typical_size: np.ndarray) -> np.ndarray:
    """Return 1 or -1 for each coefficient that goes to plus or minus infinity, and 0 for the others."""
    signs = np.zeros(stages[0].shape)
    for direction in reversed(stages):
        effects = np.abs(direction) * np.append(typical_size, 1.0)[:, None]
        signs = np.where(effects > _NEGLIGIBLE * effects.max(), np.sign(direction), signs)
    return signs
