"""Fitting by stochastic descent: from checked parameters and a matrix to a stored state and a model.

A stored state is the dict that estimators keep as `state_`. Beside the solver's keys it has the model's `dtype`,
the stream's `seed`, and the `intercept` last handed out, by which a change to `intercept_` is noticed.
"""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..core.families import Family, family_for
from ..core.matrix import NO_VALUES, Matrix, Sparse
from ..data import validation
from ..data.dataset import Overview, columns_worth_keeping, require_memory
from ..data.targets import class_factors, require_some_weight, require_two_classes, warn_if_regression
from ..kernels.sgd import EFFECTIVE_STEPS
from ..solvers.sgd import driver
from ..solvers.sgd.rows import NO_INDICES, Rows, in_row_order
from ..solvers.sgd.schedule import DivergedError, History, Schedule, epoch_seed
from ..solvers.sgd.split import has_few_entries
from ..solvers.sgd.state import Model, State

_BYTES_PER_TABLE_ENTRY = 12  # at the least: a float32 table, and the float64 coefficients that are read from it

Stored = dict[str, Any]


class Spec(NamedTuple):
    """The checked parameters."""

    schedule: Schedule
    seed: int
    shuffle: bool
    class_weight: Any
    validation_fraction: float | None  # None without early stopping


class Batch(NamedTuple):
    """The data of one call."""

    matrix: Matrix
    dtype: Any  # of the model
    classes: np.ndarray
    codes: np.ndarray  # each row's position in `classes`
    sample_weight: Any

    @property
    def family(self) -> Family:
        return family_for(len(self.classes))

    @property
    def coef_shape(self) -> tuple[int, int]:
        return self.family.n_outputs, self.matrix.shape[1]


class Fitted(NamedTuple):
    stored: Stored
    history: History
    n_rows: int  # in each epoch
    warning: str | None


def checked_start(shape: tuple[int, int], coef: Any, intercept: Any) -> Model:
    """Return the user's coefficients and intercepts as a model. None stands for zeros."""
    coef = np.zeros(shape) if coef is None else validation.as_start(coef, "coef_init (or coef_)", (shape,))
    intercept = validation.finite_floats(0.0 if intercept is None else intercept, "intercept_init")
    if intercept.shape not in ((), shape[:1]):
        raise ValueError(f"intercept_init (or intercept_) must have shape {shape[:1]}, got {intercept.shape}.")
    return Model(coef.T, intercept)


def encode(y: np.ndarray, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, which are those of `y` unless given, and each label's position in them."""
    labels, codes = validation.encode_labels(y)
    if classes is None:
        return labels, codes
    numbers = {label: at for at, label in enumerate(classes.tolist())}
    positions = [numbers.get(label, -1) for label in labels.tolist()]
    if -1 in positions:
        raise ValueError(f"y has the label {labels.tolist()[positions.index(-1)]!r}, which is not in classes.")
    return classes, np.array(positions, np.int32)[codes]


def fit(spec: Spec, batch: Batch, start: Model | None, earlier: Stored | None) -> Fitted:
    """Fit from `start`, or from the empty model. The steps begin as small as those of `earlier` had become."""
    schedule = spec.schedule
    rows = _weighted_rows(batch, spec.class_weight)
    require_two_classes(batch.classes, rows.class_totals())
    warn_if_regression(len(batch.classes), len(rows.y))
    used = None if start else _used_columns(batch)
    if used is not None:
        rows = rows._replace(matrix=batch.matrix.take_columns(used))
    held_out = None
    if spec.validation_fraction is not None:
        held_out = _held_out(batch.codes, spec.validation_fraction, spec.seed)

    state = _empty_state(rows, schedule)
    if earlier:
        state.counters[EFFECTIVE_STEPS] = State.from_dict(earlier).counters[EFFECTIVE_STEPS]
    options = driver.Options(spec.seed if spec.shuffle else None, start, float(np.finfo(batch.dtype).eps))
    try:
        history, is_poor = driver.fit(state, rows, held_out, schedule, options)
    except DivergedError:
        _refuse(batch.matrix, schedule)
    if used is not None:
        state.columns = used
        state.n_features = batch.matrix.shape[1]
    n_rows = len(rows.y) - (0 if held_out is None else len(held_out))
    return Fitted(_store(state, batch.dtype, spec.seed), history, n_rows, _fit_warning(schedule, history, is_poor))


def partial_fit(spec: Spec, batch: Batch, start: Model | None, earlier: Stored | None, n_seen: float) -> Fitted:
    """Run one epoch from `start`, or else from `earlier`, which a failure leaves as it was."""
    schedule = spec.schedule
    rows = _weighted_rows(batch, spec.class_weight)
    seed = earlier["seed"] if earlier else spec.seed
    if earlier and earlier["automatic"] == schedule.automatic:
        state = State.from_dict(earlier)
        dtype = earlier["dtype"]
    else:
        state = _empty_state(rows, schedule)
        dtype = batch.dtype
    options = driver.Options(epoch_seed(seed if spec.shuffle else None, n_seen), start, float(np.finfo(dtype).eps))
    try:
        state, loss, is_poor, has_restarted = driver.partial_fit(state, rows, schedule, options)
    except DivergedError:
        _refuse(batch.matrix, schedule)
    if schedule.verbose:
        print(f"Rows {int(n_seen)} to {int(n_seen) + len(rows.y) - 1}: loss {loss:.6f}")
    warning = _stream_warning(schedule) if is_poor else None
    if has_restarted:
        warning = (
            "SGD started this stream again, because its first rows had values that dwarf the later ones. The model "
            "ignores those rows, and may predict them badly. A first call of 32 rows or more avoids this."
        )
    return Fitted(_store(state, dtype, seed), History([loss], [], has_stalled=False), len(rows.y), warning)


def coefficients(stored: Stored) -> np.ndarray:
    """Return `coef_`, which costs a sweep of all features."""
    state = State.from_dict(stored)
    return state.widened(state.model().coef.astype(stored["dtype"], copy=False)).T


def narrowed(stored: Stored, matrix: Matrix) -> tuple[Matrix, np.ndarray] | None:
    """Return a matrix and a `coef_` of only the columns that a few sparse rows use, or None if that saves nothing."""
    if not (isinstance(matrix, Sparse) and has_few_entries(matrix) and matrix.n_entries) or len(stored["columns"]):
        return None
    narrow, used = matrix.renumbered()
    if not np.isfinite(narrow.layout.data[: len(used)]).all():
        validation.refuse_values(matrix)
    return narrow, State.from_dict(stored).model(used).coef.astype(stored["dtype"], copy=False).T


def _empty_state(rows: Rows, schedule: Schedule) -> State:
    n_features = rows.matrix.shape[1]
    n_outputs = rows.family.n_outputs
    require_memory(
        _BYTES_PER_TABLE_ENTRY * n_features * (n_outputs + 1),
        f"it has {rows.family.n_classes:,} classes and {n_features:,} features. Use fewer of either.",
    )
    return State.empty(n_features, n_outputs, schedule.automatic, rows.matrix.is_sparse)


def _store(state: State, dtype: Any, seed: int) -> Stored:
    intercept = state.model(NO_INDICES).intercept.astype(dtype)
    return state.to_dict() | {"dtype": intercept.dtype.char, "seed": seed, "intercept": intercept}


def _weighted_rows(batch: Batch, class_weight: Any) -> Rows:
    """Check the labels' number and the weights, and return the rows to train on.

    Unlike an exact fit's weights, these are not scaled to a mean of 1, which would differ from batch to batch.
    """
    codes = batch.codes
    validation.check_length("y", len(codes), batch.matrix.shape[0])
    sample_weight = validation.as_weights(batch.sample_weight, len(codes))
    if sample_weight is not None:
        require_some_weight(sample_weight)
    weight = counts = NO_VALUES if sample_weight is None else sample_weight
    if class_weight is not None:
        totals = np.bincount(codes, sample_weight, len(batch.classes))
        factors = class_factors(class_weight, batch.classes, totals)[codes]
        weight = factors if sample_weight is None else factors * sample_weight
    return Rows(in_row_order(batch.matrix), batch.family, codes, weight, counts)


def _used_columns(batch: Batch) -> np.ndarray | None:
    """Return the columns that have entries, if leaving the others out saves more than it costs."""
    matrix = batch.matrix
    used_columns = matrix.used_columns if isinstance(matrix, Sparse) else None
    overview = Overview(
        batch.classes, None, *matrix.shape, n_pieces=1, n_entries=matrix.n_entries, used_columns=used_columns
    )
    return columns_worth_keeping(overview, batch.family.n_outputs)


def _held_out(codes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return the numbers of `fraction` of each class's rows, but never all of them."""
    rows = np.random.default_rng(seed).permutation(len(codes))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    counts = np.bincount(codes)
    rank_in_class = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    quotas = np.minimum(np.ceil(fraction * counts), counts - 1)
    held_out = np.sort(rows[rank_in_class < np.repeat(quotas, counts)])
    if not len(held_out):
        raise ValueError("early_stopping needs a class with at least 2 rows, to hold one out.")
    return held_out


def _fit_warning(schedule: Schedule, history: History, is_poor: bool) -> str | None:
    if is_poor and schedule.automatic:
        return (
            "SGD ended worse than the model with intercepts alone, so its coefficients were shrunk until it was not. "
            "It may be far from the optimum, which LogisticRegression reaches."
        )
    if schedule.tol is None:
        return None
    if is_poor:
        return (
            f"SGD with learning_rate={schedule.learning_rate!r} ended worse than the model with intercepts alone. "
            "Use learning_rate='auto', which suits its steps to the data."
        )
    if not history.has_stalled:
        return f"SGD had not stalled after max_iter={schedule.max_iter} epochs. Raise max_iter to let it finish."
    return None


def _stream_warning(schedule: Schedule) -> str:
    averaging = "" if schedule.average else "If the signal is weak, average=True removes the noise of the steps. "
    return (
        "SGD predicted the latest rows of this stream worse than their class frequencies alone would. "
        f"If the rows come sorted, shuffle them. {averaging}LogisticRegression.fit_blocks reaches the optimum."
    )


def _refuse(matrix: Matrix, schedule: Schedule) -> NoReturn:
    """Name the cause of a loss that is not finite, or is far too large."""
    if schedule.automatic or not np.isfinite(matrix.scores(np.zeros((matrix.shape[1] + 1, 1)))).all():
        validation.refuse_values(matrix)
    raise ValueError(
        f"SGD diverged with learning_rate={schedule.learning_rate!r}, eta0={schedule.eta0} and "
        f"alpha={schedule.alpha}; the model is left as it was. Lower the rate, scale the columns, or use "
        "learning_rate='auto'."
    ) from None
