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
from scipy import special

from ...core.matrix import Matrix, Sparse
from ...kernels import sgd
from . import correction, scaling, screening, split
from .correction import MIN_SHARE, null_intercepts
from .epochs import Epochs, batch_rows, loss_sums
from .rows import NO_INDICES, Rows, centred_sparse, stored_entries
from .schedule import STREAM_RATE_FACTOR, DivergedError, History, Schedule, epoch_seed, run_until_stalled
from .state import Model, Recent, State

_MIN_PROFILE_ROWS = 32  # fewer do not show what a column's ordinary values are
_KEPT_OUTLIERS = 256  # a stream remembers at most this many
_SAMPLE_ROWS = 256  # and this many ordinary rows beside them
_SHIFT_ROWS = 512  # once outliers outnumber the other rows by this many, the limits are measured again
_CHECKED_ROWS = 2048  # a stream's loss is compared with the empty model's after each run of this many rows
_POOR_RATIO = 1.03  # a loss this many times the empty model's is clearly worse
_VERY_POOR_RATIO = 1.5  # and this is, even if it holds the noise of steps that the final model does not
_POOR_MARGIN = 0.005  # in nats a row, since the empty model's loss is near zero if one class has nearly all rows
_MAX_INTERCEPT_STEP = 1.0
_SOFTMAX_DAMPING = 0.7  # classes that compete would overshoot if each took its own whole Newton step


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
    totals = training.class_totals(state.n_outputs)

    ordinary = stepped = training
    outliers = NO_INDICES
    if schedule.automatic:
        _set_profile(state, training, schedule)
        capacity = split.outlier_capacity(rows.matrix, state.n_outputs, split.SGD_FIT_OUTLIER_WORK)
        ordinary, moments, outliers = _screen(state, training, schedule, capacity)
        scaling.add_moments(state, ordinary, moments)
        stepped = ordinary._replace(matrix=moments.matrix)
        state.intercepts[:] = _empty_intercepts(totals, schedule)
    if options.start:
        state.set_model(options.start)

    # Held-out outliers are not scored: one of them would outweigh all other held-out rows.
    is_trained = np.delete(is_trained, outliers) if len(outliers) else is_trained
    validation = None
    if not is_trained.all():
        validation = stepped._replace(weight=np.delete(rows.full_weight(), outliers))
    history = _run_epochs(state, stepped, validation, is_trained, schedule, options.seed)

    if not schedule.automatic:
        return FitResult(history, _is_worse(history.losses[-1] * is_trained.sum(), _VERY_POOR_RATIO, totals, schedule))

    value = _finish_intercepts(state, stepped, schedule)
    if len(outliers):
        outlying = training.take(outliers)
        state.correction = correction.correct_fit(state, outlying, ordinary, schedule, options.eps)
        state.outliers = _kept(state, outlying)
        value = None
    return FitResult(history, _beat_empty_model(state, training, totals, value, schedule))


def _beat_empty_model(state: State, rows: Rows, totals: np.ndarray, value: float | None, schedule: Schedule) -> bool:
    """Shrink the model if it is worse than the empty one. Return whether it was clearly worse.

    `value` is an upper bound on its objective, if one is known; that usually saves a pass.
    """
    empty_loss = _empty_loss(totals, schedule) / rows.mass
    if value is None or value > empty_loss:
        value = correction.objective(state.model(), rows, schedule)
    if math.isnan(value):
        raise DivergedError
    if value > empty_loss:
        model = state.model()
        empty = Model(np.zeros_like(model.coef), _empty_intercepts(totals, schedule))
        state.set_model(correction.best_between(empty, model, rows, schedule))
    return _is_worse(value * rows.mass, _POOR_RATIO, totals, schedule)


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
        step = sums.gradient / (sums.curvature + MIN_SHARE * rows.mass)
        step = step.clip(-_MAX_INTERCEPT_STEP, _MAX_INTERCEPT_STEP)
        state.intercepts[:] -= step if state.n_outputs == 1 else _SOFTMAX_DAMPING * step
    return sums.loss / rows.mass + state.penalty(schedule.l1, schedule.l2)


def _empty_intercepts(totals: np.ndarray, schedule: Schedule) -> np.ndarray:
    return null_intercepts(totals / totals.sum() + MIN_SHARE) * schedule.fit_intercept


def _empty_loss(totals: np.ndarray, schedule: Schedule) -> float:
    """Return the summed loss of the empty model, given the classes' total weights."""
    if not schedule.fit_intercept:
        return float(totals.sum() * math.log(len(totals)))
    return float(-special.xlogy(totals, totals / totals.sum()).sum())


def _is_worse(loss: float, ratio: float, totals: np.ndarray, schedule: Schedule) -> bool:
    """Return whether a summed loss is clearly above `ratio` times the empty model's."""
    return bool(loss > ratio * _empty_loss(totals, schedule) + _POOR_MARGIN * totals.sum())


def _set_profile(state: State, rows: Rows, schedule: Schedule) -> None:
    """Take the limits from `rows`, and the first centre unless the state has one."""
    found = screening.profile(rows, schedule.fit_intercept)
    state.limits = found.limits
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
    state.adapt_to(isinstance(rows.matrix, Sparse))
    if not schedule.automatic:
        with _undone_on_error(state, rows.matrix, schedule):
            if options.start:
                state.set_model(options.start)
            return CallResult(state, _run_epoch(state, rows, schedule, options.seed), False)

    state.unit = state.unit or rows.mass / len(rows.y)  # weights near 1 keep float32 slopes in range
    rows = rows.in_units_of(state.unit)
    if options.start:
        state.first_rows = state.outliers = state.sample = state.correction = None
    elif state.first_rows or not state.mass:
        rows = rows.after(state.first_rows)
        with _undone_on_error(state, rows.matrix, schedule):
            return _open_stream(state.cleared(rows.matrix), rows, schedule, options)
    if state.outlier_run >= _SHIFT_ROWS and state.outliers:
        rows = rows.after(state.outliers)
        options = options._replace(start=state.model())
        state.limits = state.outliers = state.sample = state.correction = None
        state.outlier_run = 0.0
    if state.limits is None and len(rows.y) >= _MIN_PROFILE_ROWS:
        _set_profile(state, rows, schedule)
    return _continue_stream(state, rows, schedule, options)


def _open_stream(state: State, rows: Rows, schedule: Schedule, options: Options) -> CallResult:
    """Fit a cleared state to all rows so far, and keep them until they are enough and have two classes.

    So no outlier among the first few rows can set a column's scale. And rows of one class take no steps: their best
    coefficients are zero, and their vanishing slopes would drive the automatic rate up without bound.
    """
    totals = rows.class_totals(state.n_outputs)
    if schedule.fit_intercept:
        state.intercepts[:] = null_intercepts(totals / (totals.sum() or 1.0) + 1 / len(rows.y))
    has_one_class = schedule.fit_intercept and np.count_nonzero(totals) < 2
    is_opening = has_one_class or len(rows.y) < _MIN_PROFILE_ROWS
    state.first_rows = rows.last(_MIN_PROFILE_ROWS) if is_opening else None
    if has_one_class:
        values = stored_entries(rows.matrix)[0] if isinstance(rows.matrix, Sparse) else rows.matrix.to_array()
        if not np.isfinite(values).all():
            raise DivergedError
        return CallResult(state, correction.constant_loss(state.intercepts, totals) / rows.mass, False)
    _set_profile(state, rows, schedule)
    return _continue_stream(state, rows, schedule, options)


def _continue_stream(state: State, rows: Rows, schedule: Schedule, options: Options) -> CallResult:
    ordinary, moments, outliers = _screen(state, rows, schedule, len(rows.y))
    state.outlier_run = max(0.0, state.outlier_run + len(outliers) - len(ordinary.y))
    if len(outliers):
        state.outliers = rows.take(outliers).after(state.outliers)

    is_poor = False
    with _undone_on_error(state, moments.matrix, schedule):
        has_steps = not len(outliers) or ordinary.mass > 0
        if has_steps:
            scaling.add_moments(state, ordinary, moments)
        if options.start:
            state.set_model(options.start)
        if has_steps:
            loss = _run_epoch(state, ordinary._replace(matrix=moments.matrix), schedule, options.seed)
            is_poor = _record_loss(state, ordinary, loss, schedule)
        else:
            centred = rows._replace(matrix=centred_sparse(rows.matrix, state.centred_columns, state.centre))
            loss = loss_sums(state, centred, outliers).loss / rows.mass
        if state.outliers:
            _refit_outliers(state, state.outliers, ordinary, schedule, options.eps)
    return CallResult(state, loss, is_poor)


def _refit_outliers(state: State, outliers: Rows, ordinary: Rows, schedule: Schedule, eps: float) -> None:
    """Bring the kept rows and the correction up to date, after steps on the rows `ordinary`."""
    state.outliers = _kept(state, outliers)
    if state.outliers is None:
        state.sample = state.correction = None
        return
    latest = ordinary.last(_SAMPLE_ROWS)
    if latest.full_weight().any():
        state.sample = latest.after(state.sample).last(_SAMPLE_ROWS)
    state.correction = correction.correct_stream(state, state.outliers, schedule, eps)


def _kept(state: State, outliers: Rows) -> Rows | None:
    """Return as many outliers as every later call can afford to fit."""
    capacity = split.outlier_capacity(outliers.matrix, state.n_outputs, split.SGD_STREAM_OUTLIER_WORK)
    return screening.worth_keeping(state, outliers, min(_KEPT_OUTLIERS, capacity))


def _run_epoch(state: State, rows: Rows, schedule: Schedule, seed: int | None) -> float:
    factor = STREAM_RATE_FACTOR if schedule.automatic else 1.0
    with Epochs(state, rows, np.arange(len(rows.y)), schedule) as epochs:
        return epochs.run(0, seed, factor, factor)


def _record_loss(state: State, rows: Rows, loss: float, schedule: Schedule) -> bool:
    """Add a call's mean loss to the recent sums. Return whether it ends a run of rows that was poorly predicted."""
    totals = rows.class_totals(state.n_outputs)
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
    state.was_poor = _is_worse(loss, _POOR_RATIO, totals, schedule)
    return _is_worse(loss, ratio, totals, schedule)


@contextlib.contextmanager
def _undone_on_error(state: State, matrix: Matrix, schedule: Schedule) -> Iterator[None]:
    """Leave the arrays that the state holds on entry as they were, if an epoch on `matrix` fails."""
    if len(state.average):
        n_rows = matrix.shape[0]
        size = batch_rows(schedule, n_rows)
        if state.counters[sgd.PENDING] + n_rows / size + 1 >= split.averaging_interval(matrix, size):
            state.average = state.average.copy()
    if not (isinstance(matrix, Sparse) and split.has_few_entries(matrix, split.SGD_COPY_SPEEDUP)):
        state.table = state.table.copy(order="K")
        yield
        return
    table = state.table
    touched = stored_entries(matrix)[1]
    saved = table.take(touched, axis=0)
    try:
        yield
    except BaseException:
        table[touched] = saved
        raise
