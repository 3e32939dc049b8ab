"""Whether a fit's optimum exists and is unique, and which columns are to blame if not.

No optimum exists if some unpenalised direction lowers no margin and raises some (Albert and Anderson 1984). Three
checks look for one, cheapest first.

1. A short Newton step on a sample of the rows proves that there is none; see overlap_proof.py. That settles most data.
2. Where a Hessian is affordable, the directions that a sample leaves loose are examined on all the rows.
3. Otherwise, or under one-sided bounds, the model is fitted with two tiny ridge penalties. Separated margins grow
   with the logarithm of 1 / penalty, and the others stay where they are.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Backend, Rows, Sums
from ..core import costs, tuning
from ..core.families import row_weights
from ..solvers.penalty import elastic_net
from ..solvers.problem import Point, Problem
from ..solvers.solve import solve
from ..solvers.steps import Settings
from .decided import by_single_columns
from .information import Factor, Space, combine
from .overlap_proof import (
    ROUGH,
    SHORT,
    THOROUGH,
    WARM,
    Directions,
    loose_directions,
    moved_margins,
    rivals,
    separating_mixtures,
)


class _SampleRule(NamedTuple):
    """How many rows a sample has at least."""

    per_coefficient: int
    in_all: int

    def size(self, data: Backend) -> int:
        return max(self.per_coefficient * data.sizes.n_coefficients, self.in_all)


_NONE = np.empty(0, np.intp)
_SAFE_PIVOT = 1e-9  # below this, a separating direction could hide in the rounding of a Newton step
_SAMPLE_SHARE = 1 / 48  # a sample this small can still absorb the gradient of a converged fit
_PROOF_SAMPLE = _SampleRule(4, 1000)
_SEARCH_SAMPLE = _SampleRule(10, 2000)  # for loose directions. Few rows often separate by chance.
_SAMPLE_GROWTH = 4
_MAX_DIRECTIONS = 512  # examined over all rows when they are too many to hold
_LEAST_MARGIN = 1e-6  # that counts as positive
_BYTES_PER_ENTRY = 64  # of scratch, when the signs of sparse entries are counted

_RIDGES = (1e-5, 1e-8)  # for a column whose usual entries have size 1
_RIDGE_SETTINGS = Settings(gap=1e-13, max_iter=200, stops_if_vanished=False)
_UNMOVED = 0.02  # a margin that changes less between the two ridges has stayed
_RUNAWAY = 1.0  # one that grows more is separated; the expected growth is log(1000), about 7


class Diagnosis(NamedTuple):
    separation: str = ""  # "complete" or "quasi-complete"
    separating: np.ndarray = _NONE  # column numbers
    collinear: np.ndarray = _NONE
    is_partial: bool = False  # whether separation was neither found nor ruled out


def diagnose(problem: Problem, coef: np.ndarray) -> Diagnosis:
    """Examine a problem near its fit `coef`, without a Hessian that would cost more than the fit."""
    penalty = problem.penalty
    if penalty.is_absent:
        return _diagnose_likelihood(problem, coef)
    columns = penalty.unpenalised_features
    if penalty.bounds is not None:
        columns = columns[np.isinf(penalty.bounds[1][columns] - penalty.bounds[0][columns]).any(axis=1)]
    if not len(columns):
        return Diagnosis()
    # Penalised coefficients stay finite, so they have no say.
    own = problem if len(columns) == problem.shape[0] - 1 else problem.restrict(columns)
    plain = Problem(own.data, elastic_net(len(columns), 0.0, fit_intercept=penalty.has_free_intercept))
    found = _diagnose_likelihood(plain, solve(plain, None, Settings()).coef)
    if (found.separation or found.is_partial) and own.penalty.bounds is not None:
        bounded = replace(plain.penalty, bounds=own.penalty.bounds, pinned=penalty.pinned)
        found = _follow_ridges(Problem(own.data, bounded))
    return found._replace(separating=columns[found.separating], collinear=_NONE)


def _sample(data: Backend, n_rows: int) -> Backend | None:
    return data if data.whole and 2 * n_rows > data.sizes.n_rows else data.sample(min(n_rows, data.sizes.n_rows))


def _rows(local: Backend) -> Rows:
    assert local.whole is not None
    return local.whole


def _room(data: Backend) -> float:
    return max(data.sizes.memory, tuning.SEPARATION_FREE_BYTES if data.whole else 0.0)


def _is_affordable(data: Backend, n_rows: int) -> bool:
    sizes = data.sizes
    budget = tuning.SEPARATION_PASSES * sizes.pass_work + tuning.SEPARATION_FREE_WORK
    fits = costs.hessian_bytes(sizes, 1) <= _room(data)
    return fits and costs.hessian_work(sizes, data.family.hessian_shape(), n_rows, n_threads=1) <= budget


def _is_wide_and_sparse(data: Backend) -> bool:
    """Return whether a Hessian of all the rows costs little more than a sample's, which would miss rare columns."""
    sizes = data.sizes
    n_grams = len(data.family.hessian_shape().pairs)
    gram_work = costs.gram_work(n_grams, sizes.n_rows, sizes.n_rows, sizes.gram_row_work)
    return sizes.is_sparse and data.local is not None and gram_work < costs.factor_work(sizes.n_coefficients)


def _diagnose_likelihood(problem: Problem, coef: np.ndarray) -> Diagnosis:
    data = problem.data
    n_rows = max(_PROOF_SAMPLE.size(data), int(_SAMPLE_SHARE * data.sizes.n_rows))
    if _is_wide_and_sparse(data):
        n_rows = data.sizes.n_rows
    sample = _sample(data, n_rows) if _is_affordable(data, n_rows) else None
    space = Space(data.stats, data.family, problem.penalty.fit_intercept)
    if sample is not None and _step_is_short(sample, data.sizes.n_rows, space, problem.at(coef)):
        return Diagnosis()
    if _separates_all(data, coef):
        return Diagnosis("complete", leading_columns(data, coef))
    found = Diagnosis(is_partial=True) if sample is None else _search(data, sample, space, coef)
    if found.separation or not found.is_partial:
        return found
    if len(columns := _one_sided_columns(data)):
        return Diagnosis("quasi-complete", columns, found.collinear)
    return _follow_ridges(problem)._replace(collinear=found.collinear)


def _step_is_short(sample: Backend, n_rows: int, space: Space, point: Point) -> bool:
    """Return whether the sample's rows alone can cancel the gradient of all `n_rows`, by a short Newton step."""
    factor = Factor(space.hessian(sample.evaluate(point.coef).curvature))
    if not factor.least_pivot > _SAFE_PIVOT:
        return False
    # The sample's weights stand for all rows, but only its own rows can take up the step.
    step = space.expand(factor.solve(space.gradient(point.gradient))) * (n_rows / sample.sizes.n_rows)
    matrix, targets = _rows(sample)
    changes = matrix.scores(step)
    if sample.family.is_canonical:
        is_long = np.ptp(sample.family.class_scores(changes), axis=0) > SHORT
    else:
        terms = sample.family.link.terms(matrix.scores(point.coef, targets.offset)[0], targets.y)
        is_long = terms.curvature * np.abs(changes[0]) > SHORT * np.abs(terms.slope)
    return not (is_long & (row_weights(targets) > 0)).any()


def _search(data: Backend, sample: Backend, space: Space, coef: np.ndarray) -> Diagnosis:
    """Find the directions that ever larger samples leave loose, until they are few enough to examine."""
    n_rows = sample.sizes.n_rows
    if 2 * n_rows < data.sizes.n_rows:
        n_rows = _SEARCH_SAMPLE.size(data)
        sample = _sample(data, n_rows) or sample
    while True:
        is_whole = sample is data
        matrix, targets = _rows(sample)
        if is_whole and _is_wide_and_sparse(data) and not targets.offset.size:  # each Newton step is dear
            loose = loose_directions(matrix, targets.y, by_single_columns(data).live, space, WARM, coef).loose
        else:
            live = rivals(targets.y, targets.weight, data.family.n_classes)
            loose = loose_directions(matrix, targets.y, live, space, THOROUGH if is_whole else ROUGH).loose
        if is_whole and loose is None:
            return Diagnosis("complete", leading_columns(data, coef))
        if loose is not None and (is_whole or 2 * len(loose.noise) <= space.size):
            return _examine(data, loose)
        n_rows *= _SAMPLE_GROWTH
        larger = _sample(data, n_rows)
        if larger is None or (larger is not data and larger.sizes.n_rows <= sample.sizes.n_rows):
            return Diagnosis(is_partial=True) if loose is None else _examine(data, loose)
        sample = larger


class _Tally(NamedTuple):
    n_raised: np.ndarray  # margins, for each direction
    n_lowered: np.ndarray
    gram: np.ndarray  # of the margins' changes
    n_margins: int


def _changes(local: Backend, directions: Directions) -> Iterator[np.ndarray]:
    """Yield, in chunks shaped (margins, directions), the change of each margin that some direction moves."""
    matrix, (y, weight, _) = _rows(local)
    live = rivals(y, weight, local.family.n_classes)
    return (changes for _, changes in moved_margins(matrix, y, live, local.family, directions))


def _tally_piece(directions: Directions, piece: Backend) -> Sums:
    size = len(directions.noise)
    n_raised, n_lowered = np.zeros((2, size))
    gram = np.zeros((size, size))
    for margins in _changes(piece, directions):
        n_raised += (margins > 0).sum(axis=0)
        n_lowered += (margins < 0).sum(axis=0)
        gram += margins.T @ margins
    n_rows = np.count_nonzero(row_weights(_rows(piece).targets))
    return n_raised, n_lowered, gram, n_rows * (piece.family.n_classes - 1)


def _tally(data: Backend, directions: Directions) -> _Tally:
    return _Tally(*data.map_sum(partial(_tally_piece, directions)))


def _separates_all(data: Backend, coef: np.ndarray) -> bool:
    """Return whether every margin is positive at `coef`. A few rows can usually deny it, and save a pass."""
    directions = Directions(coef[..., None], np.full(1, _LEAST_MARGIN))

    def separates(rows: Backend) -> bool:
        tally = _tally(rows, directions)
        return bool(tally.n_raised[0] >= tally.n_margins)

    few = _sample(data, _PROOF_SAMPLE.in_all)
    return (few is None or few is data or separates(few)) and separates(data)


def leading_columns(data: Backend, coef: np.ndarray) -> np.ndarray:
    """Return a separating fit's columns by their share of its scores; only the first if it is enough."""
    shares = np.abs(coef[:-1]).sum(axis=1) * data.stats.typical_size
    order = np.argsort(-shares, kind="stable")[: max(np.count_nonzero(shares), 1)]
    if data.whole and data.family.n_classes == 2:
        matrix, targets = data.whole
        alone = np.zeros_like(coef)
        alone[order[0]] = coef[order[0]]
        scores = matrix.scores(alone)[0]
        is_positive, is_negative = rivals(targets.y, targets.weight, 2)
        if scores[is_positive].min(initial=np.inf) > scores[is_negative].max(initial=-np.inf):
            return order[:1]
    return order


def _columns(coef: np.ndarray) -> np.ndarray:
    return np.flatnonzero(coef[:-1].any(axis=(1, 2)))


def _examine(data: Backend, loose: Directions) -> Diagnosis:
    """Sort the directions that some rows leave loose into redundant, separating and harmless ones."""
    if not len(loose.noise):
        return Diagnosis()
    margins = _collect(data, loose)
    is_partial = False
    if margins is None:  # too many to hold: try each direction alone, which can miss their mixtures
        is_partial = len(loose.noise) > _MAX_DIRECTIONS
        loose = Directions(loose.coef[..., :_MAX_DIRECTIONS], loose.noise[:_MAX_DIRECTIONS])
        tally = _tally(data, loose)
        factor = Factor(tally.gram)
        separating = loose.coef[..., (tally.n_raised > 0) != (tally.n_lowered > 0)]
        is_partial |= factor.rank > 1
    else:
        mixtures, factor = separating_mixtures(loose, margins)
        separating = mixtures.span
    collinear = _columns(combine(loose.coef, factor.null_space()))
    if separating.size:
        return Diagnosis("quasi-complete", _columns(separating), collinear)
    return Diagnosis(collinear=collinear, is_partial=is_partial)


def _collect(data: Backend, loose: Directions) -> np.ndarray | None:
    """Return the changes of the margins that the directions move, or None if they cannot be held."""
    if data.whole is None:
        return None
    chunks = [np.empty((0, len(loose.noise)))]
    room = _room(data)
    for chunk in _changes(data, loose):
        chunks.append(chunk)
        if (room := room - chunk.nbytes) < 0:
            return None
    return np.concatenate(chunks)


def _signs_by_class(piece: Backend) -> Sums:
    """Return how many positive entries each column has in each class, and how many negative ones."""
    matrix, targets = _rows(piece)
    n_classes = piece.family.n_classes
    n_features = matrix.shape[1]
    counts = np.zeros((2, n_features * n_classes))
    height = matrix.rows_holding(int(piece.sizes.memory) // _BYTES_PER_ENTRY)
    live = np.flatnonzero(row_weights(targets))
    for start in range(0, len(live), height):
        rows = live[start : start + height]
        values: Any = matrix.take_rows(rows).to_array()
        for side, is_on_side in enumerate((values > 0, values < 0)):
            at, columns = is_on_side.nonzero()
            counts[side] += np.bincount(columns * n_classes + targets.y[rows[at]], minlength=counts.shape[1])
    return tuple(counts.reshape(2, n_features, n_classes))


def _one_sided_columns(data: Backend) -> np.ndarray:
    """Return the columns of one sign that some class never has: the usual separation in wide, sparse data."""
    if not data.sizes.is_sparse:
        return _NONE
    positive, negative = data.map_sum(_signs_by_class)
    has_one_sign = positive.any(axis=1) != negative.any(axis=1)
    return np.flatnonzero(has_one_sign & ~(positive + negative)[:, data.class_weights > 0].all(axis=1))


def _follow_ridges(problem: Problem) -> Diagnosis:
    """Compare the fits of an unpenalised problem under two tiny ridge penalties."""
    sizes = problem.data.stats.typical_size
    coefs: list[np.ndarray] = []
    for ridge in _RIDGES:
        penalty = replace(problem.penalty, l2=np.append(ridge * sizes**2, 0.0)[:, None])
        result = solve(Problem(problem.data, penalty), coefs[-1] if coefs else None, _RIDGE_SETTINGS)
        if not result.gap <= Settings.gap:
            return Diagnosis(is_partial=True)
        coefs.append(result.coef)
    direction = coefs[1] - coefs[0]
    tally = _tally(problem.data, Directions(np.stack([direction] * 2, axis=-1), np.array([_UNMOVED, _RUNAWAY])))
    if not tally.n_raised[1]:
        return Diagnosis()
    if tally.n_lowered[0]:
        return Diagnosis(is_partial=True)
    moves = np.abs(direction[:-1]).max(axis=1) * sizes
    columns = np.argsort(-moves, kind="stable")[: max(np.count_nonzero(moves > _UNMOVED), 1)]
    return Diagnosis("complete" if tally.n_raised[0] >= tally.n_margins else "quasi-complete", columns)
