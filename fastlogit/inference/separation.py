"""Whether an unpenalised fit has a finite and unique optimum, and which columns are to blame if not."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..backends.base import Backend
from ..backends.memory import Memory
from ..core import links
from ..solvers.hessian import build_bytes, build_work
from ..solvers.problem import Point
from .information import Factor, Space, combine
from .overlap_proof import ROUGH, SHORT, THOROUGH, Directions, loose_directions, moved_margins, rivals, separating_span

_NONE = np.empty(0, np.intp)
_FREE_WORK, _FREE_BYTES = 4e8, 1e8  # a tenth of a second, and what any machine can spare
_SAFE_PIVOT = 1e-9  # below this, a separating direction could hide in the rounding of a Newton step
_SAMPLE_SHARE = 48  # a sample this many times smaller can still absorb the gradient of a converged fit
_MAX_DIRECTIONS = 512  # examined over all rows when they are too many to hold


class Diagnosis(NamedTuple):
    separation: str = ""  # "complete" or "quasi-complete"
    separating: np.ndarray = _NONE  # column numbers
    collinear: np.ndarray = _NONE


def diagnose(data: Backend, link: Any, point: Point, intercept: bool, thorough: bool = False) -> Diagnosis:
    """Examine the data near its best `point`. Unless `thorough`, skip what would cost as much as the fit."""
    size = (data.n_features + 1) * data.n_outputs
    n_rows = max(4 * size, data.n_rows // _SAMPLE_SHARE, 1000)
    affordable = thorough or (
        build_bytes(data, False) <= max(0.5 * data.n_bytes, _FREE_BYTES)
        and build_work(data, False, n_rows) <= 0.5 * data.passes * data.pass_work + _FREE_WORK
    )
    sample = _sample(data, n_rows) if affordable else None
    if sample is not None:
        space = Space(sample.matrix, data.n_outputs, intercept, sketch=sample.sketch)
        if step_is_short(sample, data.n_rows, link, space, point):
            return Diagnosis()
    if _separates_all(data, point.coef):
        return Diagnosis("complete", _leading_columns(data, point.coef))
    if sample is None:
        return _one_sided_columns(data) if isinstance(data, Memory) else Diagnosis()
    if 2 * sample.n_rows < data.n_rows:
        sample = _sample(data, n_rows := max(10 * size, 2000)) or sample
    while True:
        whole, (y, weight, _) = sample is data, sample.targets
        live = rivals(y, weight, data.n_outputs)
        loose = loose_directions(sample.matrix, y, live, space, THOROUGH if whole else ROUGH)
        if whole and loose is None:
            return Diagnosis("complete", _leading_columns(data, point.coef))
        if loose is not None and (whole or 2 * len(loose.noise) <= space.size):
            return _examine(data, loose)
        # Few rows often separate by chance.
        larger = _sample(data, n_rows := 4 * n_rows)
        if larger is None or (larger is not data and larger.n_rows <= sample.n_rows):
            return Diagnosis() if loose is None else _examine(data, loose)
        sample = larger


def _sample(data: Backend, n_rows: int) -> Memory | None:
    if isinstance(data, Memory) and 2 * n_rows > data.n_rows:
        return data
    sample = data.subsample(min(n_rows, data.n_rows))
    return sample if isinstance(sample, Memory) else None


def step_is_short(sample: Memory, n_rows: int, link: Any, space: Space, point: Point) -> bool:
    """Return whether a sample from `n_rows` rows proves all is well, by absorbing the whole gradient."""
    factor = Factor(space.hessian(space.adopt(sample, link), point.coef))
    if not factor.least_pivot > _SAFE_PIVOT:
        return False
    # The sample's weights stand for all rows, but only its own rows can take up the step.
    step = space.expand(factor.solve(space.gradient(point.gradient))) * (n_rows / sample.n_rows)
    change, (y, weight, offset) = sample.matrix.scores(step), sample.targets
    if sample.n_outputs > 1:
        long = np.ptp(change, axis=0) > SHORT
    else:
        _, slope, bend = links.curve(link).terms(sample.matrix.scores(point.coef, offset)[0], y)
        long = bend * np.abs(change[0]) > SHORT * np.abs(slope)
    return not (long & (weight > 0) if len(weight) else long).any()


def _add_up(data: Any, job: Callable[[Memory], Sequence[Any]]) -> Sequence[Any]:
    return job(data) if isinstance(data, Memory) else data.total(job)


def _tally(directions: Directions, data: Memory) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Return the margins that each direction raises and lowers, their Gram matrix, and the total."""
    size, weight = len(directions.noise), data.targets.weight
    raised, lowered, gram = np.zeros(size), np.zeros(size), np.zeros((size, size))
    for margins in moved_margins(data, directions):
        raised += (margins > 0).sum(axis=0)
        lowered += (margins < 0).sum(axis=0)
        gram += margins.T @ margins
    n_rows = np.count_nonzero(weight) if len(weight) else data.n_rows
    return raised, lowered, gram, int(n_rows) * max(data.n_outputs - 1, 1)


def _separates_all(data: Backend, coef: np.ndarray) -> bool:
    job = partial(_tally, Directions(coef[..., None], np.full(1, 1e-6)))
    few = _sample(data, 1000)
    for rows in [data] if few is None or few is data else [few, data]:
        raised, _, _, n_margins = _add_up(rows, job)
        if raised[0] < n_margins:
            return False
    return True


def _leading_columns(data: Backend, coef: np.ndarray) -> np.ndarray:
    """Return a separating fit's columns by their share of its scores; only the first if it is enough."""
    shares = np.abs(coef[:-1]).sum(axis=1) * np.nan_to_num(data.sketch.typical[0], nan=1.0)
    order = np.argsort(-shares, kind="stable")[: max(np.count_nonzero(shares), 1)]
    if isinstance(data, Memory) and data.n_outputs == 1:
        alone = np.zeros_like(coef)
        alone[order[0]] = coef[order[0]]
        scores, (ones, zeros) = data.matrix.scores(alone)[0], rivals(*data.targets[:2], 1)
        if scores[ones].min() > scores[zeros].max():
            return order[:1]
    return order


def _columns(coef: np.ndarray) -> np.ndarray:
    return np.flatnonzero(coef[:-1].any(axis=(1, 2)))


def _examine(data: Backend, loose: Directions) -> Diagnosis:
    """Sort the directions that some rows leave loose into redundant, separating and harmless ones."""
    if not len(loose.noise):
        return Diagnosis()
    margins = _collect(data, loose) if isinstance(data, Memory) else None
    if margins is None:  # too many to hold: try each direction alone
        loose = Directions(loose.coef[..., :_MAX_DIRECTIONS], loose.noise[:_MAX_DIRECTIONS])
        raised, lowered, gram, _ = _add_up(data, partial(_tally, loose))
        factor, separating = Factor(gram), loose.coef[..., (raised > 0) != (lowered > 0)]
    else:
        scaled = margins / (np.abs(margins).max(axis=0, initial=0) + 1e-300)
        scaled = margins / np.abs(scaled).max(axis=1, keepdims=True)
        # Of equivalent directions, the one with the fewest columns names the culprits best.
        factor = Factor(scaled.T @ scaled, 1 / np.count_nonzero(loose.coef, axis=(0, 1)))
        separating = combine(loose.coef[..., factor.kept], separating_span(margins[:, factor.kept]))
    collinear = _columns(combine(loose.coef, factor.null_space()))
    return Diagnosis("quasi-complete" if separating.size else "", _columns(separating), collinear)


def _collect(data: Memory, loose: Directions) -> np.ndarray | None:
    chunks, room = [np.empty((0, len(loose.noise)))], max(data.n_bytes / 8, _FREE_BYTES / 2)
    for chunk in moved_margins(data, loose):
        chunks.append(chunk)
        if (room := room - chunk.nbytes) < 0:
            return None
    return np.concatenate(chunks)


def _one_sided_columns(data: Memory) -> Diagnosis:
    """Find the columns of one sign that some class never has: the usual separation in wide, sparse data."""
    y, weight, _ = data.targets
    live = weight > 0 if len(weight) else True
    present = [
        data.matrix.weighted_sums(((y == k) & live)[None].astype(np.float64), squared=True)[:-1, 0] > 0
        for k in range(max(data.n_outputs, 2))
    ]
    suspects = np.flatnonzero(np.any(present, axis=0) & ~np.all(present, axis=0))
    if not len(suspects):
        return Diagnosis()
    columns = sparse.csr_array(data.matrix.take_columns(suspects).to_array())
    signs = [np.bincount(columns.indices, side, len(suspects)) > 0 for side in (columns.data > 0, columns.data < 0)]
    culprits = suspects[signs[0] != signs[1]]
    return Diagnosis("quasi-complete" if len(culprits) else "", culprits)
