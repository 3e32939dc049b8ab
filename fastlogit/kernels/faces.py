"""Newton steps for the elastic net by an active-set method, on a factor that is kept from step to step.

The face is the set of coefficients that may move, with their signs held. On it the objective is smooth. A coefficient
joins when its gradient exceeds its L1 strength, and leaves when a step takes it to zero.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .buffers import padded, table
from .columns import RUN, Members, add_hessian_rows
from .factor import PANEL, Factor, eliminate, remove, solve
from .families import Targets, apply_curvature
from .jit import helper
from .passes import clear, copy
from .simd import lanes, splat, store

_FEWEST_JOINING = 8  # as many as this may join at once, or half of the face if that is more
_BISECTIONS = 7


class Loss(NamedTuple):
    columns: Any  # a layout of columns.py
    family: Any
    targets: Targets


class UnitPenalty(NamedTuple):
    """The penalty at strength 1."""

    l1: np.ndarray  # for each feature, and the intercept
    l2: np.ndarray
    has_intercept: bool
    reference: (
        int  # the output, or -1, whose unpenalised coefficients stay as they are, since a softmax has one to spare
    )
    slack: float  # a gradient must be this many times its L1 strength to count, since rounding may put it just above


class Face(NamedTuple):
    size: np.ndarray  # one number
    members: Members
    signs: np.ndarray  # shaped like the coefficients; zero off the face
    factor: Factor  # of the members' penalised Hessian
    origin: np.ndarray  # the rows' curvature in that Hessian
    weights: np.ndarray  # scratch, (n_outputs, padded rows)
    direction: np.ndarray  # scratch, one number for each member


@helper(_nrt=True)
def make_face(n_outputs: int, width: int, n_rows: int, capacity: int) -> Face:
    """Return room for a face of `capacity` coefficients, out of (n_outputs, width)."""
    stride = padded(capacity) + PANEL  # an odd number of cache lines, so that rows do not collide
    factor = Factor(table(capacity + 1, stride, np.float64), np.empty(capacity), np.empty((capacity + 1, PANEL)))
    members = Members(np.empty(capacity, np.int64), np.empty(capacity, np.int64))
    signs = np.empty((n_outputs, width))
    origin = np.empty((n_outputs, n_rows))
    weights = table(n_outputs, padded(n_rows), np.float64)
    return Face(np.zeros(1, np.int64), members, signs, factor, origin, weights, np.empty(capacity))


@helper(forceinline=True)
def _join(face: Face, k: int, j: int, sign: float) -> None:
    size = face.size[0]
    if size < len(face.direction):
        face.members.outputs[size] = k
        face.members.features[size] = j
        face.signs[k, j] = sign
    face.size[0] = size + 1


@helper
def _extend_factor(loss: Loss, penalty: UnitPenalty, strength: float, first: int, face: Face) -> bool:
    """Factor the rows of the members from `first` on. Return False if there is no room for them."""
    size = face.size[0]
    if size > len(face.direction):
        return False
    outputs = face.members.outputs
    lower = face.factor.lower
    weights = face.weights
    start = first
    while start < size:
        k = outputs[start]
        if start == first or k != outputs[start - 1]:
            clear(weights)
            for i in range(0, weights.shape[1], lanes(weights)):
                store(weights[k], i, None, splat(weights, 1))
            apply_curvature(loss.family, loss.targets, 0, len(loss.targets.y), face.origin, weights)
        stop = start + 1
        while stop < min(size, start + RUN) and outputs[stop] == k:
            stop += 1
        for a in range(start, stop):
            clear(lower[a, :stop])
        add_hessian_rows(loss.columns, face.members, start, stop, weights, lower)
        for a in range(start, stop):
            lower[a, a] += strength * penalty.l2[face.members.features[a]]
        start = stop
    if first < size:
        eliminate(face.factor, first, size, size)
    return True


@helper
def rebuild(loss: Loss, penalty: UnitPenalty, strength: float, coef: Any, curvature: Any, face: Face) -> bool:
    """Make the face that of `coef`, and factor its Hessian under this curvature. Return False if it is too large."""
    copy(curvature, face.origin)
    clear(face.signs)
    face.size[0] = 0
    intercept = coef.shape[1] - 1
    for k in range(len(coef)):
        for j in range(intercept):
            if coef[k, j] if penalty.l1[j] else penalty.l2[j] or k != penalty.reference:
                _join(face, k, j, math.copysign(1.0, coef[k, j]))
        if penalty.has_intercept and k != penalty.reference:
            _join(face, k, intercept, 1.0)
    return _extend_factor(loss, penalty, strength, 0, face)


@helper
def _count_above(penalty: UnitPenalty, level: float, gradient: np.ndarray, face: Face) -> int:
    """Count the coefficients off the face whose gradient exceeds their L1 penalty at the strength `level`."""
    count = 0
    for k in range(len(gradient)):
        for j in range(gradient.shape[1] - 1):
            count += (face.signs[k, j] == 0) & (abs(gradient[k, j]) > level * penalty.l1[j]) & (penalty.l1[j] > 0)
    return count


@helper
def admit(loss: Loss, penalty: UnitPenalty, strength: float, gradient: np.ndarray, face: Face) -> bool:
    """Let the coefficients join that most want to leave zero. Return False if the face becomes too large."""
    level = penalty.slack * strength
    n_violators = _count_above(penalty, level, gradient, face)
    if not n_violators:
        return True
    first = face.size[0]
    allowance = max(_FEWEST_JOINING, first // 2)
    if n_violators > allowance:
        high = 2 * level
        while _count_above(penalty, high, gradient, face) > allowance:
            level = high
            high *= 2
        for _ in range(_BISECTIONS):
            middle = (level + high) / 2
            if _count_above(penalty, middle, gradient, face) > allowance:
                level = middle
            else:
                high = middle
    for k in range(len(gradient)):
        for j in range(gradient.shape[1] - 1):
            if face.signs[k, j] == 0 and abs(gradient[k, j]) > level * penalty.l1[j] > 0:
                _join(face, k, j, -math.copysign(1.0, gradient[k, j]))
    return _extend_factor(loss, penalty, strength, first, face)


@helper
def _drop(face: Face, gone: int) -> None:
    """Take a member off the face, and turn the direction to the minimum without it.

    Holding member q still subtracts c * d[q] / c[q] from a Newton step d, where c is column q of the inverse Hessian.
    """
    size = face.size[0]
    outputs, features = face.members
    column = face.factor.lower[size]
    clear(column[:size])
    column[gone] = 1.0
    multiple = face.direction[gone] / solve(face.factor, size)
    face.signs[outputs[gone], features[gone]] = 0.0
    for a in range(size - 1):
        source = a + (a >= gone)
        face.direction[a] = face.direction[source] - multiple * column[source]
        outputs[a] = outputs[source]
        features[a] = features[source]
    remove(face.factor, size, gone)
    face.size[0] = size - 1


@helper
def step(
    penalty: UnitPenalty, strength: float, coef: Any, gradient: Any, face: Face, out: Any, reach: float = 1.0
) -> float:
    """Move `out`, a point of the face, to the minimum of the quadratic model about `coef`, or of a part of that face.

    `gradient` is that of the loss. Returns the decrease that the model promises from `coef`, if no member leaves.
    A `reach` above 1 goes that many times as far.
    """
    outputs, features = face.members
    direction = face.direction
    vector = face.factor.lower[face.size[0]]
    for a in range(face.size[0]):
        k, j = outputs[a], features[a]
        vector[a] = -gradient[k, j] - strength * (penalty.l2[j] * coef[k, j] + penalty.l1[j] * face.signs[k, j])
    decrease = 0.5 * solve(face.factor, face.size[0])
    for a in range(face.size[0]):
        k, j = outputs[a], features[a]
        direction[a] = reach * vector[a] + (coef[k, j] - out[k, j])
    while True:
        length = 1.0
        blocker = -1
        for a in range(face.size[0]):
            k, j = outputs[a], features[a]
            if penalty.l1[j] and face.signs[k, j] * (out[k, j] + length * direction[a]) < 0:
                length = max(-out[k, j] / direction[a], 0.0)
                blocker = a
        for a in range(face.size[0]):
            out[outputs[a], features[a]] += length * direction[a]
            direction[a] *= 1 - length
        if blocker < 0:
            return decrease
        out[outputs[blocker], features[blocker]] = 0.0
        _drop(face, blocker)
