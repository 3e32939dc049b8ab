"""A whole fit by stochastic descent, and one call of a stream.

At the user's rate these are plain steps on every row. At the automatic rate both do four things: set the outliers
aside (screening.py), measure the other rows' columns (scaling.py), step on those rows (epochs.py), and fit the
outliers exactly (correction.py). A fit then makes sure that it beats the empty model, which has intercepts alone.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core import tuning
from ...core.families import Family
from ...core.matrix import Matrix
from ...kernels import sgd
from . import correction, scaling, screening, split
from .correction import constant_loss, empty_intercepts
from .epochs import Epochs, batch_rows, loss_sums
from .rows import NO_INDICES, Rows, centred_sparse
from .schedule import STREAM_RATE_FACTOR, DivergedError, History, Schedule, epoch_seed, run_until_stalled
from .state import Held, Model, Recent, State

_PROFILE_ROWS = 32  # limits from fewer rows are measured again on a larger call
_MIN_SCREENING_ROWS = 6  # fewer in one call do not show what a column's ordinary values are,
_MIN_SCALED_ROWS = 16  # nor do fewer than this in the scales
_OPENING_ROWS = 64  # for so long, a stream of small calls checks the centres and scales that its first rows gave
_DWARFED_ROWS = 8  # it starts again if a column's scale dwarfs this many in a row
_KEPT_OUTLIERS = 256  # a stream remembers at most this many
_SHIFT_ROWS = 512  # once outliers outnumber the other rows by this many, the columns are measured afresh
_CHECKED_ROWS = 2048  # a stream's loss is compared with the empty model's after each run of this many rows
_POOR_RATIO = 1.03  # a loss this many times the empty model's is clearly worse
_VERY_POOR_RATIO = 1.5  # and this is, even if it holds the noise of steps that the final model does not
_POOR_MARGIN = 0.005  # in nats a row, since the empty model's loss is near zero if one class has nearly all rows
_MAX_INTERCEPT_STEP = 1.0
_MIN_CURVATURE = 1e-9  # of a row, so that the step on the intercepts is finite
_COMPETING_DAMPING = 0.7  # classes that compete would overshoot if each took its own whole Newton step


class Options(NamedTuple):
    """What a fit or a call needs besides its rows and its schedule."""

    seed: int | None  # of the order of rows; None keeps their order
    start: Model | None  # the user's coefficients
    eps: float  # the precision in which the model will be stored


class FitResult(NamedTuple):
    history: History
    is_poor: bool  # the steps ended clearly worse than the empty model


class CallResult(NamedTuple):
    state: State
    loss: float
    is_poor: bool  # the latest rows were predicted clearly worse than by the empty model
    has_restarted: bool = False  # outliers among the first rows had set the scales, so those rows were forgotten


class _Screened(NamedTuple):
    ordinary: Rows
    moments: scaling.Moments  # of the ordinary rows
    outliers: np.ndarray  # row numbers, in order


def fit(state: State, rows: Rows, held_out: np.ndarray | None, schedule: Schedule, options: Options) -> FitResult:
    """Fit a new `state` to all rows but those numbered `held_out`, in place."""
    is_trained = np.ones(len(rows.y), np.bool_)
    training = rows
    if held_out is not None:
        is_trained[held_out] = False
        counts = rows.sample_weight * is_trained if len(rows.sample_weight) else is_trained.astype(np.float64)
        training = rows._replace(weight=rows.full_weight() * is_trained, sample_weight=counts)
    if not training.mass:
        raise ValueError("Sample weights must contain at least one non-zero number; all weights are zero.")
    if schedule.automatic:
        state.unit = training.mass / int(is_trained.sum())  # weights near 1 keep float32 slopes in range
        training = training.in_units_of(state.unit)
    totals = training.class_totals()

    ordinary = stepped = training
    outliers = NO_INDICES
    if schedule.automatic:
        _set_profile(state, training, schedule)
        capacity = split.outlier_capacity(rows.matrix, state.n_outputs, tuning.SGD_FIT_OUTLIER_WORK)
        ordinary, moments, outliers = _screen(state, training, schedule, capacity)
        scaling.add_moments(state, ordinary, moments)
        stepped = ordinary._replace(matrix=moments.matrix)
        state.intercepts[:] = empty_intercepts(rows.family, totals, schedule)
    if options.start:
        state.set_model(options.start)

    # Held-out outliers are not scored: one of them would outweigh all other held-out rows.
    is_trained = np.delete(is_trained, outliers) if len(outliers) else is_trained
    validation = None
    if not is_trained.all():
        validation = stepped._replace(weight=np.delete(rows.full_weight(), outliers))
    history = _run_epochs(state, stepped, validation, is_trained, schedule, options.seed)

    if not schedule.automatic:
        loss = history.losses[-1] * is_trained.sum()
        return FitResult(history, _is_worse(loss, _VERY_POOR_RATIO, _empty_loss(rows.family, totals, schedule), totals))

    value = _finish_intercepts(state, stepped, schedule)
    if not len(outliers):
        return FitResult(history, _beat_empty_model(state, training, totals, value, schedule))
    outlying = training.take(outliers)
    state.correction = correction.correct_fit(state, outlying, ordinary, schedule, options.eps)
    has_moved = state.correction is not None
    is_poor = _beat_empty_model(state, training, totals, None, schedule)
    if has_moved:
        columns = np.unique(screening.outlying_cells(state, outlying.matrix).indices).astype(np.int64)
        state.held = Held(columns, state.model(columns).coef, until=2 * state.mass)
    return FitResult(history, is_poor)


def _beat_empty_model(state: State, rows: Rows, totals: np.ndarray, value: float | None, schedule: Schedule) -> bool:
    """Shrink the model if it is worse than the empty one. Return whether it was clearly worse.

    `value` is an upper bound on its objective, if one is known; that usually saves a pass.
    """
    empty_loss = _empty_loss(rows.family, totals, schedule)
    if value is None or value * rows.mass > empty_loss:
        value = correction.objective(state.model(), rows, schedule)
    if math.isnan(value):
        raise DivergedError
    if value * rows.mass > empty_loss:
        model = state.model()
        empty = Model(np.zeros_like(model.coef), empty_intercepts(rows.family, totals, schedule))
        state.set_model(correction.best_between(empty, model, rows, schedule))
    return _is_worse(value * rows.mass, _POOR_RATIO, empty_loss, totals)


def _run_epochs(
    state: State, rows: Rows, validation: Rows | None, is_trained: np.ndarray, schedule: Schedule, seed: int | None
) -> History:
    """Step on the rows for which `is_trained` holds. `validation` is the same rows, with the others' weights kept."""
    held_out = NO_INDICES if validation is None else np.flatnonzero(~is_trained)

    def validate() -> float:
        assert validation is not None
        return loss_sums(state, validation, held_out).loss / float(validation.weight[held_out].sum() or 1.0)

    with Epochs(state, rows, np.flatnonzero(is_trained), schedule) as epochs:
        return run_until_stalled(
            schedule,
            lambda epoch, first, last: epochs.run(epoch, epoch_seed(seed, epoch), first, last),
            lambda: state.penalty(schedule.l1, schedule.l2),
            None if validation is None else validate,
        )


def _finish_intercepts(state: State, rows: Rows, schedule: Schedule) -> float | None:
    """Take a Newton step on the intercepts alone. Return the objective before it, or None if the model is averaged.

    The last few steps leave a common error in all scores, most of all on uncentred sparse rows.
    """
    if schedule.average:
        return None
    sums = loss_sums(state, rows, np.arange(len(rows.y)))
    if schedule.fit_intercept:
        step = sums.gradient / (sums.curvature + _MIN_CURVATURE * rows.mass)
        step = step.clip(-_MAX_INTERCEPT_STEP, _MAX_INTERCEPT_STEP)
        state.intercepts[:] -= _COMPETING_DAMPING * step if rows.family.is_shift_invariant else step
    return sums.loss / rows.mass + state.penalty(schedule.l1, schedule.l2)


def _empty_loss(family: Family, totals: np.ndarray, schedule: Schedule) -> float:
    """Return the summed loss of the empty model, given the classes' total weights."""
    return constant_loss(family, empty_intercepts(family, totals, schedule), totals)


def _is_worse(loss: float, ratio: float, empty_loss: float, totals: np.ndarray) -> bool:
    """Return whether a summed loss is clearly above `ratio` times the empty model's."""
    return bool(loss > ratio * empty_loss + _POOR_MARGIN * totals.sum())


def _set_profile(state: State, rows: Rows, schedule: Schedule) -> None:
    """Take the limits from `rows`, and the first centre unless the state has one or knows more than they do."""
    found = screening.profile(rows, schedule.fit_intercept)
    state.limits = found.limits
    if state.mass and found.limits.n_rows < _MIN_SCREENING_ROWS:
        return
    if len(found.centre) and not len(state.centre):
        state.move_centre(found.centre, found.centred_columns)
    elif len(found.centred_columns):
        columns = np.union1d(state.centred_columns, found.centred_columns)
        centre = state.centre_of(columns)
        centre[np.searchsorted(columns, found.centred_columns)] = found.centre
        state.move_centre(centre, columns)


def _screen(state: State, rows: Rows, schedule: Schedule, capacity: int) -> _Screened:
    """Set aside up to `capacity` outliers, and measure the other rows, if there are any."""
    moments = scaling.measure(state, rows, schedule.fit_intercept)
    if not capacity:
        return _Screened(rows, moments, NO_INDICES)
    outliers, state.tail = screening.find_outliers(state, rows, moments)
    if not len(outliers):
        return _Screened(rows, moments, outliers)
    outliers = np.sort(outliers[:capacity])
    ordinary = rows.take(np.delete(np.arange(len(rows.y)), outliers))
    if not (ordinary.mass or state.mass):
        return _Screened(rows, moments, NO_INDICES)
    if ordinary.mass:
        moments = scaling.measure(state, ordinary, schedule.fit_intercept)
    return _Screened(ordinary, moments, outliers)


def partial_fit(state: State, rows: Rows, schedule: Schedule, options: Options) -> CallResult:
    """Run one epoch on `rows`. If this fails, the arrays that `state` shares with a stored state are as they were."""
    state.adapt_to(rows.matrix.is_sparse)
    if not schedule.automatic:
        with _undone_on_error(state, rows.matrix, schedule):
            if options.start:
                state.set_model(options.start)
            return CallResult(state, _run_epoch(state, rows, schedule, options.seed), False)

    state.unit = state.unit or rows.mass / len(rows.y)  # weights near 1 keep float32 slopes in range
    rows = rows.in_units_of(state.unit)
    has_restarted = False
    if state.outlier_run >= _SHIFT_ROWS:
        options = options._replace(start=options.start or state.model())
        state = state.restarted(rows.matrix.is_sparse)
    elif options.start:
        state.outliers = state.first_totals = None
    elif state.limits and state.limits.n_rows < _PROFILE_ROWS and 0 < state.mass < _OPENING_ROWS:
        state.dwarfed = screening.dwarfed(state, rows.matrix)
        has_restarted = state.dwarfed is not None and state.dwarfed.n_rows >= _DWARFED_ROWS
        if has_restarted:
            state = state.restarted(rows.matrix.is_sparse)
        elif len(state.centred_columns):
            state.centre_offsets_only()
    if schedule.fit_intercept and not options.start and (state.first_totals is not None or not state.mass):
        _start_intercepts(state, rows)

    n_weighted = int(np.count_nonzero(rows.full_weight()))
    if state.limits is None or state.limits.n_rows < min(n_weighted, _PROFILE_ROWS):
        _set_profile(state, rows, schedule)
    assert state.limits is not None
    can_screen = state.mass >= _MIN_SCALED_ROWS or state.limits.n_rows >= _MIN_SCREENING_ROWS
    screened = _screen(state, rows, schedule, len(rows.y) if can_screen else 0)
    with _undone_on_error(state, screened.moments.matrix, schedule):
        result = _continue_stream(state, rows, screened, schedule, options)
    return result._replace(has_restarted=has_restarted)


def _start_intercepts(state: State, rows: Rows) -> None:
    """Set the intercepts from the classes' counts, which are kept until they show a second class.

    Until then no steps are taken: the best coefficients are zero, and the vanishing slopes would drive the automatic
    rate up without bound.
    """
    totals = rows.class_totals().astype(np.float64)
    if state.first_totals is not None:
        totals += state.first_totals.clip(max=_PROFILE_ROWS)  # a long run of one class says little about the rest
    state.intercepts[:] = rows.family.null_intercepts(totals + 1)
    state.first_totals = totals if np.count_nonzero(totals) < 2 else None


def _continue_stream(state: State, rows: Rows, screened: _Screened, schedule: Schedule, options: Options) -> CallResult:
    """Step on the ordinary rows, then fit all the outliers that the stream remembers."""
    ordinary, moments, outliers = screened
    state.outlier_run = max(0.0, state.outlier_run + len(outliers) - len(ordinary.y))
    if ordinary.mass and not math.isfinite(moments.bound):
        raise DivergedError
    # A long run of one class stays out of the scales, whose growth is what slows the first steps down.
    if ordinary.mass and (state.first_totals is None or state.mass < _OPENING_ROWS):
        scaling.add_moments(state, ordinary, moments)
    if options.start:
        state.set_model(options.start)
    if state.held and state.mass >= state.held.until:
        state.held = None

    is_poor = False
    if state.first_totals is not None:
        loss = constant_loss(rows.family, state.intercepts, rows.class_totals()) / rows.mass
    elif ordinary.mass:
        loss = _run_epoch(state, ordinary._replace(matrix=moments.matrix), schedule, options.seed)
        is_poor = _record_loss(state, ordinary, loss, schedule)
    else:
        centred = rows._replace(matrix=centred_sparse(rows.matrix, state.centred_columns, state.centre))
        loss = loss_sums(state, centred, outliers).loss / rows.mass

    if len(outliers) or state.outliers:
        capacity = split.outlier_capacity(rows.matrix, state.n_outputs, tuning.SGD_STREAM_OUTLIER_WORK)
        new = rows.take(outliers) if len(outliers) else None
        state.outliers = screening.remember(state, new, min(_KEPT_OUTLIERS, capacity))
    if state.first_totals is None:
        state.correction = correction.correct_stream(state, ordinary, schedule, options.eps)
    return CallResult(state, loss, is_poor)


def _run_epoch(state: State, rows: Rows, schedule: Schedule, seed: int | None) -> float:
    factor = STREAM_RATE_FACTOR if schedule.automatic else 1.0
    with Epochs(state, rows, np.arange(len(rows.y)), schedule) as epochs:
        return epochs.run(0, seed, factor, factor)


def _record_loss(state: State, rows: Rows, loss: float, schedule: Schedule) -> bool:
    """Add a call's mean loss to the recent sums. Return whether it ends a run of rows that was poorly predicted."""
    totals = rows.class_totals()
    loss *= rows.mass
    n_rows = len(rows.y)
    if state.recent:
        totals = totals + state.recent.class_totals
        loss += state.recent.loss
        n_rows += state.recent.n_rows
    if n_rows < _CHECKED_ROWS:
        state.recent = Recent(totals, loss, n_rows)
        return False
    state.recent = None
    # One poor run may only be the start of the stream. The losses are the last iterate's, which an average improves on.
    ratio = _POOR_RATIO if state.was_poor and not schedule.average else _VERY_POOR_RATIO
    empty_loss = _empty_loss(rows.family, totals, schedule)
    state.was_poor = _is_worse(loss, _POOR_RATIO, empty_loss, totals)
    return _is_worse(loss, ratio, empty_loss, totals)


@contextlib.contextmanager
def _undone_on_error(state: State, matrix: Matrix, schedule: Schedule) -> Iterator[None]:
    """Leave the arrays that the state holds on entry as they were, if an epoch on `matrix` fails."""
    if len(state.average):
        n_rows = matrix.shape[0]
        size = batch_rows(schedule, n_rows)
        if state.counters[sgd.PENDING] + n_rows / size + 1 >= split.averaging_interval(matrix, size):
            state.average = state.average.copy()
    if not split.has_few_entries(matrix, tuning.SGD_COPY_SPEEDUP):
        state.table = state.table.copy(order="K")
        yield
        return
    table = state.table
    touched = matrix.storage()[1]
    saved = table.take(touched, axis=0)
    try:
        yield
    except BaseException:
        table[touched] = saved
        raise
