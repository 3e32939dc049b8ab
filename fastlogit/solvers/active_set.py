"""Paths in compiled code, for as long as few coefficients are in use.

The path is cut into stretches. For each, the promising columns are copied, kernels/path.py solves its points on them,
and the finish examines all those points on all the columns, in one pass. Its gradients choose the next columns.
"""

import bisect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import tuning
from ..core.columns import Columns, by_columns, column_costs
from ..core.families import row_weights
from ..core.matrix import Sparse, aligned, padded
from ..kernels import faces, factor, path
from ..kernels.columns import Members
from . import duality, finish
from .problem import Models, Problem
from .steps import Result, Settings

ROUTE = ("active-set",)
_LEAST_GAP = 1e-11  # relative; a duality gap under L1 cannot show a smaller one
_FLOAT32_GAP = 5e-7  # for a smaller one, the copied columns must not be rounded
_GAP_SHARE = 0.7  # of the promise, that the kernel aims for
_SLACK_SHARE = 0.1  # of the promise, that coefficients held at zero by rounding may cost
_TIGHTENING = 0.03  # of that aim, after the finish has refused a point
_MOST_REFUSALS = 3
_MOST_ROUNDS = 30  # of working sets for one point


class Stretch(NamedTuple):
    """Consecutive points of a path that the finish has accepted."""

    columns: np.ndarray  # the other features' coefficients are zero
    coefs: np.ndarray  # (points, outputs, columns + 1)
    values: np.ndarray
    gaps: np.ndarray  # relative
    n_iter: np.ndarray

    def last(self, problem: Problem) -> np.ndarray:
        """Return the last point in the solvers' form."""
        coef = np.zeros(problem.shape)
        coef[self.columns] = self.coefs[-1, :, :-1].T
        coef[-1] = self.coefs[-1, :, -1]
        return coef


class _Known(NamedTuple):
    """The last few points, from which the next ones start."""

    strengths: np.ndarray
    columns: np.ndarray
    coefs: np.ndarray  # (points, outputs, columns + 1)
    gradients: np.ndarray  # (points, outputs, all the features + 1)


def suits(problem: Problem, strengths: np.ndarray, settings: Settings) -> bool:
    """Return whether to try this route, with the problem's penalty multiplied by each of the falling `strengths`."""
    if not (settings.takes_shortcuts and settings.gap >= _LEAST_GAP and duality.has_gap(problem)):
        return False
    assert problem.data.local is not None
    matrix = problem.data.local.matrix
    if not screens(problem) and _copy_bytes(problem, slice(None)) > tuning.STRETCH_COPY_BYTES:
        return False
    if not problem.penalty.has_l1:  # then every coefficient is in use
        size = math.prod(problem.shape)
        if _capacity(column_costs(matrix, problem.shape[1]), size, strengths) < size:
            return False
    return bool(problem.data.class_weights.all())


def is_fine(strengths: np.ndarray) -> bool:
    """Return whether falling strengths are so close that each fit predicts the next."""
    return len(strengths) > 1 and bool(strengths[-1] > strengths[0] * tuning.FINE_GRID_RATIO ** (1 - len(strengths)))


def _capacity(costs: path.Costs, n_coefficients: int, strengths: np.ndarray) -> int:
    """Return how many coefficients may be in use before their Hessian costs more than another route would."""
    budget = tuning.FACE_HESSIAN_PASSES[is_fine(strengths)] * costs.sweep[0] + tuning.FACE_FREE_WORK
    sizes = range(1, min(n_coefficients, tuning.FACE_MAX_SIZE) + 1)
    return bisect.bisect(sizes, budget, key=lambda size: path.polynomial(costs.hessian, size))


class _WorkingSet:
    """Some columns' copy, and the kernel's buffers for it."""

    def __init__(self, problem: Problem, columns: np.ndarray, strengths: np.ndarray, gap: float) -> None:
        rows = problem.data.local
        assert rows is not None
        n_rows, n_features = rows.matrix.shape
        n_outputs = problem.shape[1]
        penalty = problem.penalty
        self.columns = columns
        self.matrix = rows.matrix if len(columns) == n_features else rows.matrix.take_columns(columns)
        dtype = np.float32 if gap >= _FLOAT32_GAP else np.float64
        self.copy: Columns = by_columns(self.matrix, n_outputs, penalty.fit_intercept, dtype)
        self.loss = faces.Loss(self.copy.layout, problem.family.compiled, rows.targets)
        is_held = np.full(n_outputs, not penalty.fit_intercept)
        if problem.family.is_shift_invariant:
            is_held[problem.data.class_weights.argmax()] = True
        kept = np.append(columns, n_features)
        self.penalty = faces.UnitPenalty(penalty.l1[kept, 0], penalty.l2[kept, 0], is_held, 1 + _SLACK_SHARE * gap)
        shape = (n_outputs, len(kept))
        capacity = _capacity(self.copy.costs, math.prod(shape), strengths)
        stride = padded(capacity) + factor.PANEL  # an odd number of cache lines, so that rows do not collide
        self.face = faces.Face(
            size=np.zeros(1, np.int64),
            members=Members(*np.empty((2, capacity), np.int64)),
            signs=np.empty(shape),
            factor=factor.Factor(
                aligned((capacity + 1, stride), np.float64), np.empty(capacity), np.empty((capacity + 1, factor.PANEL))
            ),
            origin=np.empty((n_outputs, n_rows)),
            weights=np.empty((n_outputs, padded(n_rows))),
            direction=np.empty(capacity),
        )
        self.scratch = path.Scratch(np.empty(shape), np.empty(shape), np.empty((n_outputs, n_rows)), np.empty(shape))

    def solve(self, known: _Known, strengths: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coefficients, the rows' slopes and the evaluations of as many points as the kernel can solve."""
        n_known = len(known.strengths)
        n_points = n_known + len(strengths)
        centre = self.copy.centre
        coefs, gradients, proposals = np.zeros((3, n_points, *self.face.signs.shape))
        used = np.flatnonzero(known.coefs[:, :, :-1].any(axis=(0, 1)))
        coefs[:n_known, :, np.searchsorted(self.columns, known.columns[used])] = known.coefs[:, :, used]
        coefs[:n_known, :, -1] = known.coefs[:, :, -1] + coefs[:n_known, :, :-1] @ centre
        gradients[:n_known, :, :-1] = known.gradients[:, :, self.columns]  # they sum to zero if centring is allowed
        slopes = np.zeros((len(strengths), *self.face.weights.shape))
        counts = np.zeros(n_points, np.int64)
        points = path.Points(
            n_known, np.append(known.strengths, strengths), coefs, gradients, proposals, slopes, counts
        )
        end = path.follow(self.loss, self.penalty, gap, self.copy.costs, points, self.face, self.scratch)
        solved = proposals[n_known:end]
        solved[:, :, -1] -= solved[:, :, :-1] @ centre
        targets = self.loss.targets
        slopes = slopes[: end - n_known].reshape(-1, slopes.shape[2])
        if len(targets.weight):
            slopes[:, : len(targets.y)] /= np.maximum(row_weights(targets), 1e-300)
        return solved, slopes, counts[n_known:]


def _stretch_length(problem: Problem, strengths: np.ndarray) -> int:
    """Return how many of the next points to solve on one working set."""
    sizes = problem.data.sizes
    point_bytes = 8 * sizes.n_outputs * (sizes.n_rows + sizes.n_features)
    most = min(max(int(sizes.memory // point_bytes), 1), tuning.STRETCH_MAX_POINTS)
    if not screens(problem):
        return min(most, len(strengths))
    return int(np.count_nonzero(strengths[:most] * tuning.STRETCH_MAX_RATIO >= strengths[0]))


def screens(problem: Problem) -> bool:
    """Return whether the route works on some of the columns at a time."""
    return problem.penalty.has_l1 and problem.shape[0] > tuning.WORKING_SET_MIN_FEATURES


def _choose(problem: Problem, urgency: np.ndarray, strength: float) -> np.ndarray:
    """Return the columns that may be in use down to `strength`. Those that must stay have infinite `urgency`."""
    sizes = problem.data.sizes
    wanted = np.flatnonzero(urgency > tuning.WORKING_SET_NEARLY_ACTIVE * strength)
    n_used = int(np.count_nonzero(urgency[wanted] == np.inf))
    n_free = int(tuning.STRETCH_FREE_WORK * sizes.n_features / sizes.pass_work)
    most = n_used + max(n_used * tuning.STRETCH_GROWTH, n_free, tuning.WORKING_SET_FIRST_SIZE)
    if len(wanted) > most:
        wanted = np.sort(wanted[np.argpartition(-urgency[wanted], most)[:most]])
    return wanted if len(wanted) else np.zeros(1, np.intp)  # a matrix needs one column


def _copy_bytes(problem: Problem, columns: np.ndarray | slice) -> float:
    assert problem.data.local is not None
    matrix = problem.data.local.matrix
    if not isinstance(matrix, Sparse):
        return 4 * matrix.shape[0] * len(problem.penalty.l1[columns])
    if tuning.SPARSE_COPY_BYTES * matrix.n_entries <= tuning.STRETCH_COPY_BYTES:
        return 0.0
    return tuning.SPARSE_COPY_BYTES * matrix.shape[0] * problem.data.stats.presence[columns].sum()


def from_active_set(problem: Problem, start: np.ndarray | None, settings: Settings) -> Result | None:
    """Solve one problem as a path of one point. Return None unless the finish accepts it."""
    strengths = np.ones(1)
    if not suits(problem, strengths, settings):
        return None
    for stretch in follow(problem, strengths, start, settings):
        value, gap, n_iter = (float(own[0]) for own in (stretch.values, stretch.gaps, stretch.n_iter))
        return Result(stretch.last(problem), value, gap, n_iter, "converged", ROUTE)
    return None


def follow(
    problem: Problem, strengths: np.ndarray, start: np.ndarray | None, settings: Settings, dtype: Any = np.float64
) -> Iterator[Stretch]:
    """Yield the points at which the penalty is multiplied by `strengths`, which fall, until this route gives up.

    The coefficients are judged as they will be stored, in `dtype`.
    """
    if not len(strengths):
        return
    n_features, n_outputs = problem.shape[0] - 1, problem.shape[1]
    first = problem.null() if start is None else start
    columns = np.flatnonzero(first[:-1].any(axis=1))
    coefs = first[np.append(columns, n_features)].T[None]
    known = _Known(np.full(1, np.inf), columns, coefs, np.zeros((1, n_outputs, n_features + 1)))
    urgency = np.full(n_features, np.inf)
    if is_screened := screens(problem):
        urgency = np.abs(problem.data.evaluate(first).gradient[:-1]).max(axis=1) / problem.penalty.l1[:-1, 0]
        urgency[columns] = np.inf
    # Until a point near the path is known, the columns are likely to be the wrong ones.
    is_cold = is_screened and start is None and urgency.max() > tuning.STRETCH_MAX_RATIO * strengths[0]
    grid = strengths
    aim = _GAP_SHARE * settings.gap
    working: _WorkingSet | None = None
    n_refusals = n_rounds = 0
    while len(strengths) and n_refusals < _MOST_REFUSALS and n_rounds < _MOST_ROUNDS:
        own = strengths[: 1 if is_cold else _stretch_length(problem, strengths)]
        if is_screened or working is None:
            columns = _choose(problem, urgency, own[-1]) if is_screened else np.arange(n_features)
            if _copy_bytes(problem, columns) > tuning.STRETCH_COPY_BYTES:
                return
            working = None  # free it first
            working = _WorkingSet(problem, columns, grid, settings.gap)
        coefs, slopes, n_sweeps = working.solve(known, own, aim)
        problem.data.count_passes(n_sweeps.sum() * working.copy.costs.sweep[0] / problem.data.sizes.pass_work)
        if not (n_solved := len(coefs)):
            return
        if problem.family.is_shift_invariant:
            coefs[:, :, -1] -= coefs[:, :, -1].mean(axis=1, keepdims=True)
        coefs = coefs.astype(dtype, copy=False).astype(np.float64, copy=False)
        models = Models.of(problem, own[:n_solved])
        subset = duality.Subset(columns, working.matrix) if is_screened else None
        side_by_side = coefs.reshape(n_solved * n_outputs, -1).T
        is_done, gaps = finish.examine_dual(models, side_by_side, slopes, settings.gap, subset)
        n_done = n_solved if is_done.all() else int(is_done.argmin())
        if n_done:
            relative = gaps.gap[:n_done] / gaps.value[:n_done]
            yield Stretch(columns, coefs[:n_done], gaps.value[:n_done], relative, n_sweeps[:n_done])
            strengths = strengths[n_done:]
            n_rounds = 0
            is_cold = False
        if n_done == n_solved < len(own):
            return
        # Go on from the last accepted points, or else from the first refused one, which is nearer than its start was.
        last = slice(max(n_done - path.HISTORY, 0), max(n_done, 1))
        gradients = gaps.gradient.T.reshape(n_solved, n_outputs, -1)
        known = _Known(own[last] if n_done else np.full(1, np.inf), columns, coefs[last], gradients[last])
        has_violators = False
        if is_screened:
            urgency = gaps.ratios * own[n_solved - 1]
            has_violators = bool(np.delete(gaps.ratios > 1, columns).any())
            is_used = coefs[last.start :, :, :-1].any(axis=(0, 1))
            urgency[columns[is_used]] = np.inf
        n_rounds += 1
        if n_done < n_solved and not has_violators:
            n_refusals += 1
            aim *= _TIGHTENING
