"""The state of stochastic descent between calls, and the model that it stands for."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ...core import threads
from ...core.matrix import Matrix, Sparse, aligned
from ...kernels import sgd, sgd_tables
from ...kernels.layouts import CACHED_BYTES
from .rows import NO_INDICES, NO_VALUES, Rows, stored_entries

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
    outliers: Rows | None = None  # rows that were left out of the steps
    correction: Correction | None = None
    sample: Rows | None = None  # the latest ordinary rows, kept only beside outliers
    outlier_run: float = 0.0  # by how many the outliers have lately outnumbered the other rows
    first_rows: Rows | None = None  # a stream's rows, until there are enough to measure the columns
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

    def cleared(self, matrix: Matrix) -> "State":
        """Return a state that has learnt nothing, given a `matrix` of all rows that this one has stepped on.

        It takes over this state's table, and clears only what those rows have touched.
        """
        self.table[stored_entries(matrix)[1] if isinstance(matrix, Sparse) else slice(None)] = 0.0
        counters = np.zeros_like(self.counters)
        counters[sgd.L2] = _FIRST_L2[self.table.dtype.type]
        average = _NO_AVERAGE if self.counters[sgd.AVERAGED] else self.average
        return State(
            self.table, counters, average, NO_VALUES, NO_INDICES, NO_INDICES, self.n_features, True, unit=self.unit
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "State":
        """Return a state that has its own counters, and shares the other arrays with `stored`.

        Version 0.1.0 wrote fewer counters, and none of the optional keys.
        """
        counters = np.zeros(_n_counters(stored["table"].shape[1] - 1))
        counters[: len(stored["clock"])] = stored["clock"]
        return cls(
            table=stored["table"],
            counters=counters,
            average=stored["average"],
            centre=stored["centre"],
            centred_columns=stored.get("centred_columns", NO_INDICES),
            columns=stored["columns"],
            n_features=stored["n_features"],
            automatic=stored["automatic"],
            mass=stored["mass"],
            unit=stored["unit"],
            limits=Limits(*stored["limits"]) if "limits" in stored else None,
            tail=stored.get("tail", 0.0),
            outliers=Rows.from_dict(stored["outliers"]) if "outliers" in stored else None,
            correction=Correction(*stored["correction"]) if "correction" in stored else None,
            sample=Rows.from_dict(stored["sample"]) if "sample" in stored else None,
            outlier_run=stored.get("outlier_run", 0.0),
            first_rows=Rows.from_dict(stored["first_rows"]) if "first_rows" in stored else None,
            recent=Recent(*stored["recent"]) if "recent" in stored else None,
            was_poor=stored.get("was_poor", False),
        )

    def to_dict(self) -> dict[str, Any]:
        stored = {
            "table": self.table,
            "clock": self.counters,
            "average": self.average,
            "centre": self.centre,
            "centred_columns": self.centred_columns,
            "columns": self.columns,
            "n_features": self.n_features,
            "automatic": self.automatic,
            "mass": self.mass,
            "unit": self.unit,
            "tail": self.tail,
            "outlier_run": self.outlier_run,
            "was_poor": self.was_poor,
        }
        if self.limits:
            stored["limits"] = tuple(self.limits)
        if self.outliers:
            stored["outliers"] = self.outliers.to_dict()
        if self.correction:
            stored["correction"] = tuple(self.correction)
        if self.recent:
            stored["recent"] = tuple(self.recent)
        if self.sample:
            stored["sample"] = self.sample.to_dict()
        if self.first_rows:
            stored["first_rows"] = self.first_rows.to_dict()
        return stored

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
            threads.run(sgd_tables.write_coef, n_parts, table, self.counters[sgd.L1], self.counters[sgd.L2], coef)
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

    def iterate(self, features: np.ndarray | None = None) -> Model:
        """Return the model that the steps alone give, last or averaged, for these rows of the table or all."""
        coef = self._last_coef(features)
        intercept = self.intercepts - self._centre_scores()
        if not (len(self.average) and self.counters[sgd.AVERAGED]):
            return Model(coef, intercept)
        pending = self.counters[sgd.PENDING]
        count = pending + self.counters[sgd.AVERAGED]
        sums = self.average[:-1] if features is None else self.average[features]
        return Model((sums + pending * coef) / count, (self.average[-1] + pending * intercept) / count)

    def model(self, features: np.ndarray | None = None) -> Model:
        """Return the iterate with its correction, for these rows of the table or all."""
        iterate = self.iterate(features)
        if self.correction is None:
            return iterate
        columns, coef, intercept, shrinkage = self.correction
        if shrinkage < 1:
            iterate.coef[:] *= shrinkage
        if features is None:
            iterate.coef[columns] = coef
        else:
            is_corrected = np.isin(features, columns, kind="sort")
            iterate.coef[is_corrected] = coef[np.searchsorted(columns, features[is_corrected])]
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
        threads.run(sgd_tables.coef_norms, len(norms), self.table, self.counters[sgd.L1], self.counters[sgd.L2], norms)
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

    def adapt_to(self, is_sparse: bool) -> None:
        """Give the table all features, and the order, precision and centre that the next rows need."""
        if len(self.table) < self.n_features:
            self._restore_columns()
        if is_sparse and len(self.centre) and not len(self.centred_columns):
            spreads = np.sqrt(self.scales) / self.mass**0.25
            columns = np.flatnonzero(np.abs(self.centre) > OFFSET_RATIO * spreads)
            self.move_centre(self.centre[columns], columns)
        elif not is_sparse and len(self.centred_columns):
            self.move_centre(self.centre_of(np.arange(self.n_features)), NO_INDICES)
        self.table = np.asarray(self.table, order="C") if is_sparse else np.asarray(self.table, np.float64, order="F")
        if not (self.table.flags.writeable and self.average.flags.writeable):  # loaded as a read-only map
            self.table = np.array(self.table)
            self.average = np.array(self.average)

    def leave_out_columns(self, used: np.ndarray, n_features: int) -> None:
        """Record that the table holds only the columns `used` of `n_features`."""
        self.columns = used
        self.n_features = n_features
        if self.outliers and isinstance(self.outliers.matrix, Sparse):
            data, indices, starts, stops = self.outliers.matrix.layout
            self.outliers = self.outliers._replace(matrix=Sparse(data, used[indices], starts, stops, n_features))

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


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, default: float) -> np.ndarray:
    """Return the value of each of `wanted` among the sorted `keys`, or `default`."""
    if not len(keys):
        return np.full(len(wanted), default)
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], default)
