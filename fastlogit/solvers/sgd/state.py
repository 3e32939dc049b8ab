"""The state of stochastic descent between calls, and the model that it stands for.

Models are shared, so the state holds sums over rows and never a row. Only `Outliers` has values from single rows.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ...core import threads
from ...core.matrix import NO_VALUES
from ...core.pass_plan import aligned
from ...kernels import sgd, sgd_sweeps
from ...kernels.layouts import CACHED_BYTES
from .rows import NO_INDICES

_NO_AVERAGE = np.empty((0, 0))
_COUNTER_MARGIN = 16  # keeps threads' counters off each other's cache lines
# The totalled L2 penalty starts just above zero, so that a feature of scale zero has coefficient 0, not 0 / 0.
_FIRST_L2 = {np.float32: 1e-20, np.float64: 1e-100}
OFFSET_RATIO = 3.0  # a sparse column is centred if its centre is this many times its spread


class Model(NamedTuple):
    coef: np.ndarray  # (n_features, n_outputs)
    intercept: np.ndarray


class Limits(NamedTuple):
    """How far from its column's centre a value may lie before its row is an outlier."""

    columns: np.ndarray  # sorted
    values: np.ndarray  # one for each of `columns`
    default: float  # for all other columns
    smallest: float
    n_rows: int  # in the sample that they were measured on


class Outliers(NamedTuple):
    """What a stream remembers of its outliers."""

    cells: Any  # a CSR array of their outlying cells alone, as deviations from the columns' centres
    y: np.ndarray


class Held(NamedTuple):
    """The coefficients that a fit gave to columns with outliers, which it does not remember."""

    columns: np.ndarray  # sorted
    coef: np.ndarray
    until: float  # the mass at which a stream that goes on from the fit lets them move


class Dwarfed(NamedTuple):
    """The columns whose scales were far above their values in each of a stream's latest rows."""

    columns: np.ndarray
    n_rows: int


class Shrinking(NamedTuple):
    """Decaying sums over a stream's ordinary rows, which say how far to shrink its correction."""

    slopes: np.ndarray  # of their loss, at evenly spaced shares of the corrected model
    class_totals: np.ndarray


class Correction(NamedTuple):
    """What replaces part of the iterate's model, so that it also fits the outliers."""

    columns: np.ndarray  # sorted
    coef: np.ndarray  # one row for each of `columns`
    intercept: np.ndarray
    shrinkage: float = 1.0  # multiplies the coefficients of all other columns


class Recent(NamedTuple):
    """Sums over a stream's rows since its loss was last checked."""

    class_totals: np.ndarray
    loss: float
    n_rows: int


# The state's optional parts, which are stored as plain tuples.
_PARTS: dict[str, Any] = {
    "limits": Limits,
    "outliers": Outliers,
    "correction": Correction,
    "shrinking": Shrinking,
    "held": Held,
    "dwarfed": Dwarfed,
    "recent": Recent,
}


def _n_counters(n_outputs: int) -> int:
    return sgd.INTERCEPTS + sgd.INTERCEPT_RUNS * n_outputs + _COUNTER_MARGIN


@dataclasses.dataclass
class State:
    """Everything that the next call needs. Estimators store it as a dict of plain values."""

    table: np.ndarray  # (n_features, n_outputs + 1), Fortran-ordered beside dense rows; see kernels/sgd_tables.py
    counters: np.ndarray  # the scalars, and the intercepts of centred rows; see kernels/sgd.py
    average: np.ndarray  # (n_features + 1, n_outputs) sums of iterates, or empty
    centre: np.ndarray  # what is subtracted from the rows, or empty
    centred_columns: np.ndarray  # the sparse columns that `centre` belongs to; empty if it has every column
    columns: np.ndarray  # the features that the table holds, if they are fewer than `n_features`
    n_features: int
    automatic: bool
    mass: float = 0.0  # the total sample weight in the scales, in units of `unit`
    unit: float = 0.0  # the weight that counts as 1
    limits: Limits | None = None
    tail: float = 0.0  # the largest ratio of an ordinary value to its limit
    outliers: Outliers | None = None
    correction: Correction | None = None
    shrinking: Shrinking | None = None
    held: Held | None = None
    outlier_run: float = 0.0  # by how many the outliers have lately outnumbered the other rows
    dwarfed: Dwarfed | None = None
    first_totals: np.ndarray | None = None  # the classes' weights, while a stream has had only one class
    recent: Recent | None = None
    was_poor: bool = False  # the empty model won the last check

    @classmethod
    def empty(cls, n_features: int, n_outputs: int, automatic: bool, is_sparse: bool) -> "State":
        # Sparse rows wait on a large table, and half the bytes halve the wait. The user's rates stay exact.
        is_large = 8 * n_features * (n_outputs + 1) > CACHED_BYTES
        dtype = np.float32 if automatic and is_sparse and is_large else np.float64
        if is_sparse:
            table = aligned((n_features, n_outputs + 1), dtype, fill=True)
        else:
            table = aligned((n_outputs + 1, n_features), dtype, fill=True).T
        counters = np.zeros(_n_counters(n_outputs))
        counters[sgd.L2] = _FIRST_L2[dtype] if automatic else 1.0
        return cls(table, counters, _NO_AVERAGE, NO_VALUES, NO_INDICES, NO_INDICES, n_features, automatic)

    def restarted(self, is_sparse: bool) -> "State":
        """Return a state that has learnt nothing, but whose steps are as small as this one's have become."""
        state = self.empty(self.n_features, self.n_outputs, True, is_sparse)
        state.unit = self.unit
        state.counters[sgd.ROWS] = self.counters[sgd.ROWS]
        state.counters[sgd.EFFECTIVE_STEPS] = self.counters[sgd.EFFECTIVE_STEPS] + self.outlier_run
        return state

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "State":
        """Return a state that has its own counters, and shares the other arrays with `stored`.

        Version 0.1.0 wrote fewer counters, and none of the optional keys.
        """
        counters = np.zeros(_n_counters(stored["table"].shape[1] - 1))
        counters[: len(stored["clock"])] = stored["clock"]
        values = {field.name: stored[field.name] for field in dataclasses.fields(cls) if field.name in stored}
        parts = {name: part(*stored[name]) for name, part in _PARTS.items() if name in stored}
        values.setdefault("centred_columns", NO_INDICES)
        return cls(**values | parts, counters=counters)

    def to_dict(self) -> dict[str, Any]:
        stored = {name: value for name, value in vars(self).items() if value is not None}
        stored["clock"] = stored.pop("counters")
        return stored | {name: tuple(stored[name]) for name in _PARTS if name in stored}

    @property
    def n_outputs(self) -> int:
        return self.table.shape[1] - 1

    @property
    def intercepts(self) -> np.ndarray:
        """A view of the intercepts of centred rows."""
        return self.counters[sgd.INTERCEPTS : sgd.INTERCEPTS + self.n_outputs]

    @property
    def scales(self) -> np.ndarray:
        return self.table[:, -1]

    def _last_coef(self, features: np.ndarray | None) -> np.ndarray:
        table = self.table if features is None else self.table[features]
        coef = np.zeros((len(table), self.n_outputs))
        if len(table):
            n_parts = threads.parts(2 * table.size)
            threads.run(sgd_sweeps.write_coef, n_parts, table, self.counters[sgd.L1], self.counters[sgd.L2], coef)
        return coef

    def _centre_coef(self) -> np.ndarray:
        return self._last_coef(self.centred_columns if len(self.centred_columns) else None)

    def _centre_scores(self) -> np.ndarray | float:
        return self.centre @ self._centre_coef() if len(self.centre) else 0.0

    def centre_of(self, features: np.ndarray) -> np.ndarray:
        """Return what is subtracted from each of `features`."""
        if len(self.centred_columns):
            return look_up(self.centred_columns, self.centre, features, 0.0)
        return self.centre[features] if len(self.centre) else np.zeros(len(features))

    def spreads_of(self, features: np.ndarray) -> np.ndarray:
        """Return the fourth root of each feature's mean fourth power about its centre."""
        return np.sqrt(self.scales[features]) / self.mass**0.25

    def _stepped(self, features: np.ndarray | None) -> Model:
        """Return the model that the steps alone give, last or averaged."""
        coef = self._last_coef(features)
        intercept = self.intercepts - self._centre_scores()
        if not (len(self.average) and self.counters[sgd.AVERAGED]):
            return Model(coef, intercept)
        pending = self.counters[sgd.PENDING]
        count = pending + self.counters[sgd.AVERAGED]
        sums = self.average[:-1] if features is None else self.average[features]
        return Model((sums + pending * coef) / count, (self.average[-1] + pending * intercept) / count)

    def iterate(self, features: np.ndarray | None = None) -> Model:
        """Return the steps' model with any held coefficients, for these rows of the table or all."""
        coef, intercept = self._stepped(features)
        if self.held:
            columns = self.held.columns
            _overwrite(columns, self.held.coef, features, coef)
            intercept -= self.centre_of(columns) @ (self.held.coef - self._stepped(columns).coef)
        return Model(coef, intercept)

    def model(self, features: np.ndarray | None = None) -> Model:
        """Return the iterate with its correction, for these rows of the table or all."""
        iterate = self.iterate(features)
        if self.correction is None:
            return iterate
        columns, coef, intercept, shrinkage = self.correction
        if shrinkage < 1:
            iterate.coef[:] *= shrinkage
        _overwrite(columns, coef, features, iterate.coef)
        return Model(iterate.coef, intercept)

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, one row for each of the table's, with zero rows for the features it leaves out."""
        if len(values) == self.n_features:
            return values
        out = np.zeros((self.n_features, values.shape[1]), values.dtype)
        out[self.columns] = values
        return out

    def penalty(self, l1: float, l2: float) -> float:
        """Return the penalty of the last iterate."""
        norms = np.zeros((threads.parts(2 * self.table.size), 2))
        threads.run(sgd_sweeps.coef_norms, len(norms), self.table, self.counters[sgd.L1], self.counters[sgd.L2], norms)
        l1_norm, squared_norm = norms[0] if len(norms) == 1 else norms.sum(axis=0)
        return float(l1 * l1_norm + 0.5 * l2 * squared_norm)

    def move_centre(self, centre: np.ndarray, columns: np.ndarray) -> None:
        """Change the centre and the intercepts together, so that no score changes."""
        if len(self.centre) and columns is self.centred_columns:
            self.intercepts[:] += (centre - self.centre) @ self._centre_coef()
            self.centre = centre
            return
        self.intercepts[:] -= self._centre_scores()
        self.centre = centre
        self.centred_columns = columns
        self.intercepts[:] += self._centre_scores()

    def centre_offsets_only(self) -> None:
        """Stop centring the columns whose centre is small beside their spread, so that sparse rows stay sparse."""
        columns = self.centred_columns if len(self.centred_columns) else np.arange(len(self.centre))
        has_offset = np.abs(self.centre) > OFFSET_RATIO * self.spreads_of(columns)
        self.move_centre(self.centre[has_offset], columns[has_offset])

    def adapt_to(self, is_sparse: bool) -> None:
        """Give the table all features, and the order, precision and centre that the next rows need."""
        if len(self.table) < self.n_features:
            self._restore_columns()
        if is_sparse and len(self.centre) and not len(self.centred_columns):
            self.centre_offsets_only()
        elif not is_sparse and len(self.centred_columns):
            self.move_centre(self.centre_of(np.arange(self.n_features)), NO_INDICES)
        self.table = np.asarray(self.table, order="C") if is_sparse else np.asarray(self.table, np.float64, order="F")
        if not (self.table.flags.writeable and self.average.flags.writeable):  # loaded as a read-only map
            self.table = np.array(self.table)
            self.average = np.array(self.average)

    def _restore_columns(self) -> None:
        """Give the table rows for the empty columns that a fit left out."""
        if len(self.average):
            self.average = np.vstack([self.widened(self.average[:-1]), self.average[-1]])
        self.table = self.widened(self.table)
        self.centred_columns = self.columns[self.centred_columns]
        if self.limits:
            self.limits = self.limits._replace(columns=self.columns[self.limits.columns])
        if self.correction:
            self.correction = self.correction._replace(columns=self.columns[self.correction.columns])
        if self.held:
            self.held = self.held._replace(columns=self.columns[self.held.columns])
        self.columns = NO_INDICES

    def set_model(self, model: Model) -> None:
        """Go on from `model`, and keep what was learnt about scales and rates."""
        self.table = self.table.copy(order="K")
        scales = self.scales
        # A feature that no row has had has scale zero, so the penalty would erase its coefficients at once.
        if scales.any():
            scales[(scales == 0) & model.coef.any(axis=1)] = scales[scales > 0].mean()
        self.table[:, :-1] = model.coef * (scales[:, None].astype(np.float64) + self.counters[sgd.L2])
        self.counters[[sgd.L1, sgd.AVERAGED, sgd.PENDING]] = 0.0
        self.intercepts[:] = model.intercept + self._centre_scores()
        self.average = _NO_AVERAGE
        self.correction = None
        self.held = None


def _overwrite(columns: np.ndarray, values: np.ndarray, features: np.ndarray | None, coef: np.ndarray) -> None:
    """Give the sorted `columns` their `values` in `coef`, which has a row for each of `features`, or for all."""
    if features is None:
        coef[columns] = values
    else:
        is_given = np.isin(features, columns, kind="sort")
        coef[is_given] = values[np.searchsorted(columns, features[is_given])]


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, default: float) -> np.ndarray:
    """Return the value of each of `wanted` among the sorted `keys`, or `default`."""
    if not len(keys):
        return np.full(len(wanted), default)
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], default)
