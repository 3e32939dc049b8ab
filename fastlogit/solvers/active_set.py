"""Paths in compiled code, for as long as few coefficients are in use.

The path is cut into stretches. For each, the promising columns are copied, kernels/path.py solves its points on them,
and the finish examines all those points on all the columns, in one pass. Its gradients choose the next columns.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core import tuning
from ..core.columns import by_columns, column_costs
from ..core.matrix import Matrix, padded
from ..kernels import faces, path
from . import duality, finish
from .problem import Models, Problem
from .steps import Result, Settings

ROUTE = ("active-set",)
LEAST_GAP = 1e-11  # relative; a duality gap under L1 cannot show a smaller one
_FLOAT32_GAP = 5e-7  # for a smaller one, the copied columns must not be rounded
_GAP_SHARE = 0.7  # of the promise, that the kernel aims for
_SLACK_SHARE = 0.1  # of the promise, that coefficients held at zero by rounding may cost
_TIGHTENING = 0.03  # of that aim, after the finish has refused a point
_OFF_PATH = np.full(1, np.inf)  # the strength of a start, from which nothing is predicted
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
    if not (settings.takes_shortcuts and settings.gap >= LEAST_GAP and duality.has_gap(problem)):
        return False
    assert problem.data.local is not None
    matrix = problem.data.local.matrix
    if not screens(problem) and _copy_bytes(problem, slice(None)) > tuning.STRETCH_COPY_BYTES:
        return False
    if not problem.penalty.has_l1 and _costs(matrix, problem.shape[1], strengths).capacity < math.prod(problem.shape):
        return False  # under a ridge every coefficient is in use
    return bool(problem.data.class_weights.all())


def is_fine(strengths: np.ndarray) -> bool:
    """Return whether falling strengths are so close that each fit predicts the next."""
    return len(strengths) > 1 and bool(strengths[-1] > strengths[0] * tuning.FINE_GRID_RATIO ** (1 - len(strengths)))


def _costs(matrix: Matrix, n_outputs: int, strengths: np.ndarray) -> path.Costs:
    """The capacity is how many coefficients may be in use before their Hessian costs more than another route."""
    budget = tuning.FACE_HESSIAN_PASSES[is_fine(strengths)] * matrix.work(n_outputs) + tuning.FACE_FREE_WORK
    return column_costs(matrix, n_outputs, budget)


def unit_penalty(problem: Problem, rows: np.ndarray | slice, gap: float) -> faces.UnitPenalty:
    """Return some rows of the penalty, the intercept's last, as the kernels take them."""
    penalty = problem.penalty
    reference = int(problem.data.class_weights.argmax()) if problem.family.is_shift_invariant else -1
    l1, l2 = penalty.l1[rows, 0], penalty.l2[rows, 0]
    return faces.UnitPenalty(l1, l2, penalty.fit_intercept, reference, 1 + _SLACK_SHARE * gap)


class _WorkingSet:
    """A copy of some columns, for the path through `strengths`."""

    def __init__(self, problem: Problem, columns: np.ndarray, strengths: np.ndarray, gap: float) -> None:
        rows = problem.data.local
        assert rows is not None
        n_features = rows.matrix.shape[1]
        self._n_outputs = problem.shape[1]
        self._problem = problem
        self._columns = columns
        self.matrix = rows.matrix if len(columns) == n_features else rows.matrix.take_columns(columns)
        self._costs = _costs(self.matrix, self._n_outputs, strengths)
        dtype = np.float32 if gap >= _FLOAT32_GAP else np.float64
        layout, self._centre = by_columns(self.matrix, self._n_outputs, problem.penalty.fit_intercept, dtype)
        self._loss = faces.Loss(layout, problem.family.compiled, rows.targets)
        self._penalty = unit_penalty(problem, np.append(columns, n_features), gap)

    def solve(self, known: _Known, strengths: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the coefficients, the rows' slopes and the sweeps of as many points as the kernel can solve."""
        n_known = len(known.strengths)
        n_points = n_known + len(strengths)
        width = len(self._columns) + 1
        coefs, gradients, proposals = np.zeros((3, n_points, self._n_outputs, width))
        used = np.flatnonzero(known.coefs[:, :, :-1].any(axis=(0, 1)))
        coefs[:n_known, :, np.searchsorted(self._columns, known.columns[used])] = known.coefs[:, :, used]
        coefs[:n_known, :, -1] = known.coefs[:, :, -1]
        path.shift_intercepts(1.0, self._centre, coefs[:n_known].reshape(-1, width))
        gradients[:n_known, :, :-1] = known.gradients[:, :, self._columns]  # centring leaves a balanced one as it is
        slopes = np.zeros((len(strengths), self._n_outputs, padded(self.matrix.shape[0])))
        counts = np.zeros(n_points, np.int64)
        all_strengths = np.append(known.strengths, strengths)
        points = path.Points(n_known, all_strengths, coefs, gradients, proposals, slopes, counts, ends_fresh=False)
        end = path.follow(self._loss, self._penalty, gap, self._costs, points)
        data = self._problem.data
        data.count_passes(counts.sum() * self._costs.sweep[0] / data.sizes.pass_work)
        solved = proposals[n_known:end]
        path.shift_intercepts(-1.0, self._centre, solved.reshape(-1, width))
        if data.family.is_shift_invariant:
            solved[:, :, -1] -= solved[:, :, -1].mean(axis=1, keepdims=True)
        return solved, slopes[: end - n_known].reshape(-1, slopes.shape[2]), counts[n_known:]


def _stretch_length(problem: Problem, strengths: np.ndarray) -> int:
    """Return how many of the next points to solve on one working set."""
    sizes = problem.data.sizes
    point_bytes = 8 * sizes.n_outputs * (sizes.n_rows + sizes.n_features)
    most = min(max(int(max(sizes.memory, tuning.STRETCH_BYTES) // point_bytes), 1), tuning.STRETCH_MAX_POINTS)
    if not screens(problem):
        return min(most, len(strengths))
    return int(np.count_nonzero(strengths[:most] * tuning.STRETCH_MAX_RATIO >= strengths[0]))


def screens(problem: Problem) -> bool:
    """Return whether the route works on some of the columns at a time."""
    return problem.penalty.has_l1 and problem.shape[0] > tuning.WORKING_SET_MIN_FEATURES


def _choose(problem: Problem, urgency: np.ndarray, strength: float) -> np.ndarray:
    """Return the columns that may be in use down to `strength`.

    A feature's `urgency` is the strength at which it would enter, or infinity if it must stay.
    """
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
    if not matrix.is_sparse:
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


def _origin(problem: Problem, start: np.ndarray | None) -> tuple[_Known, np.ndarray]:
    """Return the point to start from, which is on no path, and each feature's urgency there; see `_choose`."""
    n_features = problem.shape[0] - 1
    coef = problem.null() if start is None else start
    columns = np.flatnonzero(coef[:-1].any(axis=1))
    known = _Known(_OFF_PATH, columns, coef[np.append(columns, n_features)].T[None], np.zeros((1, *coef.T.shape)))
    if not screens(problem):
        return known, np.full(n_features, np.inf)
    urgency = np.abs(problem.data.evaluate(coef).gradient[:-1]).max(axis=1) / problem.penalty.l1[:-1, 0]
    urgency[columns] = np.inf
    return known, urgency


def follow(
    problem: Problem, strengths: np.ndarray, start: np.ndarray | None, settings: Settings, dtype: Any = np.float64
) -> Iterator[Stretch]:
    """Yield the points at which the penalty is multiplied by `strengths`, which fall, until this route gives up.

    The coefficients are judged as they will be stored, in `dtype`.
    """
    if not len(strengths):
        return
    is_screened = screens(problem)
    known, urgency = _origin(problem, start)
    # Until a point near the path is known, the columns are likely to be the wrong ones.
    is_cold = is_screened and start is None and urgency.max() > tuning.STRETCH_MAX_RATIO * strengths[0]
    left = strengths
    aim = _GAP_SHARE * settings.gap
    working: _WorkingSet | None = None
    n_refusals = n_rounds = 0
    while len(left) and n_refusals < _MOST_REFUSALS and n_rounds < _MOST_ROUNDS:
        own = left[: 1 if is_cold else _stretch_length(problem, left)]
        if is_screened or working is None:
            columns = _choose(problem, urgency, own[-1]) if is_screened else np.arange(len(urgency))
            if _copy_bytes(problem, columns) > tuning.STRETCH_COPY_BYTES:
                return
            working = None  # free it first
            working = _WorkingSet(problem, columns, strengths, settings.gap)
        coefs, slopes, n_sweeps = working.solve(known, own, aim)
        if not (n_solved := len(coefs)):
            return
        coefs = coefs.astype(dtype, copy=False).astype(np.float64, copy=False)
        side_by_side = coefs.reshape(-1, coefs.shape[2]).T
        subset = duality.Subset(columns, working.matrix) if is_screened else None
        is_done, gaps = finish.examine_dual(
            Models.of(problem, own[:n_solved]), side_by_side, slopes, settings.gap, subset
        )
        n_done = n_solved if is_done.all() else int(is_done.argmin())
        n_rounds += 1
        if n_done:
            yield Stretch(
                columns, coefs[:n_done], gaps.value[:n_done], (gaps.gap / gaps.value)[:n_done], n_sweeps[:n_done]
            )
            left = left[n_done:]
            n_rounds = 0
            is_cold = False
        if n_done == n_solved < len(own):
            return  # the kernel has failed
        # Go on from the last accepted points, or else from the first refused one, which is nearer than its start was.
        last = slice(max(n_done - path.HISTORY, 0), max(n_done, 1))
        gradients = gaps.gradient.T.reshape(*coefs.shape[:2], -1)
        known = _Known(own[last] if n_done else _OFF_PATH, columns, coefs[last], gradients[last])
        if is_screened:
            urgency = gaps.ratios * own[n_solved - 1]
            urgency[columns[coefs[last.start :, :, :-1].any(axis=(0, 1))]] = np.inf
        if n_done < n_solved and not (is_screened and np.delete(gaps.ratios > 1, columns).any()):
            n_refusals += 1  # no missing column explains it
            aim *= _TIGHTENING
