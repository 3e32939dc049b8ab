"""The state of stochastic descent between calls: a dict of plain arrays, and what can be read from it."""

import math
from typing import Any

import numpy as np

from ...core import threads
from ...core.matrix import aligned
from ...kernels import sgd, sgd_tables
from ...kernels.layouts import CACHED_BYTES

_FLOAT32_RANGE = 1e18  # its square is below float32's 3e38
NO_COLUMNS = np.empty(0, np.int64)


class State:
    """A view of `arrays`, which estimators store. Arrays are replaced or, where it says so, changed in place.

    table : (n_features, n_outputs + 1), in Fortran order beside dense rows; see kernels/sgd_tables.py
    clock : the scalars and intercepts; see kernels/sgd.py
    average : (n_features + 1, n_outputs) sums of iterates, or empty
    centre : what is subtracted from dense rows, or empty. The clock's intercepts are those of centred rows.
    columns : the features that the table holds, if `n_features` is more than its length
    mass, unit : the total sample weight measured so far, and the weight that counts as 1 in it
    """

    def __init__(self, arrays: dict[str, Any]) -> None:
        self.arrays = arrays
        self.n_outputs = arrays["table"].shape[1] - 1

    @classmethod
    def empty(cls, n_features: int, n_outputs: int, automatic: bool, is_sparse: bool) -> "State":
        # Sparse rows wait on a large table, and half the bytes halve the wait. The user's rates stay exact.
        small = automatic and is_sparse and 8 * n_features * (n_outputs + 1) > CACHED_BYTES
        shape = (n_features, n_outputs + 1) if is_sparse else (n_outputs + 1, n_features)
        table = aligned(shape, np.float32 if small else np.float64, fill=True)
        clock = np.zeros(sgd.FIELDS + 2 * n_outputs + 16)
        clock[sgd.L2] = (1e-20 if small else 1e-100) if automatic else 1.0
        arrays: dict[str, Any] = {
            "table": table if is_sparse else table.T,
            "clock": clock,
            "average": np.empty((0, 0)),
        }
        arrays |= {"centre": np.empty(0), "columns": NO_COLUMNS, "n_features": n_features}
        return cls(arrays | {"automatic": automatic, "mass": 0.0, "unit": 0.0})

    @property
    def bias(self) -> np.ndarray:
        return self.arrays["clock"][sgd.FIELDS : sgd.FIELDS + self.n_outputs]

    def fork(self) -> "State":
        """Return a state that shares only the large arrays with this one."""
        return State(self.arrays | {"clock": self.arrays["clock"].copy()})

    def inherit_age(self, other: "State") -> None:
        """Start with the small steps that `other` had come to."""
        self.arrays["clock"][sgd.AGE] = other.arrays["clock"][sgd.AGE]

    def _read(self, table: np.ndarray) -> np.ndarray:
        out, clock = np.zeros((len(table), self.n_outputs)), self.arrays["clock"]
        if n_parts := len(table) and threads.parts(2 * table.size):
            threads.run(sgd_tables.write_weights, n_parts, table, clock[sgd.L1], clock[sgd.L2], out)
        return out

    def model(self, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients (features, outputs) of the table's `rows`, and the intercepts."""
        table, clock, average, centre = (self.arrays[name] for name in ("table", "clock", "average", "centre"))
        coef, bias = self._read(table[rows]), self.bias.copy()
        if len(centre):
            bias -= centre @ (coef if isinstance(rows, slice) else self._read(table))
        if len(average) and clock[sgd.AVERAGED]:
            pending, count = clock[sgd.PENDING], clock[sgd.PENDING] + clock[sgd.AVERAGED]
            return (average[:-1][rows] + pending * coef) / count, (average[-1] + pending * bias) / count
        return coef, bias

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, one row for each of the table's, with zero rows for the features it leaves out."""
        if len(values) == self.arrays["n_features"]:
            return values
        out = np.zeros((self.arrays["n_features"], values.shape[1]), values.dtype)
        out[self.arrays["columns"]] = values
        return out

    def penalty(self, l1: float, l2: float) -> float:
        table, clock = self.arrays["table"], self.arrays["clock"]
        norms = np.zeros((threads.parts(2 * table.size), 2))
        threads.run(sgd_tables.weight_norms, len(norms), table, clock[sgd.L1], clock[sgd.L2], norms)
        sizes, squares = norms[0] if len(norms) == 1 else norms.sum(axis=0)
        return float(l1 * sizes + 0.5 * l2 * squares)

    def move_centre(self, centre: np.ndarray) -> None:
        """Change the centre and the intercepts together, so that no score changes."""
        old, coef = self.arrays["centre"], self._read(self.arrays["table"])
        self.bias[:] += (centre @ coef if len(centre) else 0.0) - (old @ coef if len(old) else 0.0)
        self.arrays["centre"] = centre

    def suit(self, is_sparse: bool) -> None:
        """Give the table all features, and the order and precision that the next rows need."""
        arrays = self.arrays
        if len(arrays["table"]) < arrays["n_features"]:
            if len(average := arrays["average"]):
                arrays["average"] = np.vstack([self.widened(average[:-1]), average[-1]])
            arrays["table"], arrays["columns"] = self.widened(arrays["table"]), NO_COLUMNS
        if is_sparse and len(arrays["centre"]):
            self.move_centre(np.empty(0))
        table = np.asarray(arrays["table"], None if is_sparse else np.float64, order="C" if is_sparse else "F")
        for name, array in (("table", table), ("average", arrays["average"]), ("centre", arrays["centre"])):
            arrays[name] = array if array.flags.writeable else np.array(array)  # loaded as a read-only map

    def stiffen(self, function: Any, most: float, *args: Any) -> bool:
        """Run a kernel that adds up to `most` to a squared stiffness. Return False if that is not finite."""
        clock = self.arrays["clock"]
        if not math.isfinite(most):
            return False
        if max(math.sqrt(most), clock[sgd.STIFFEST], clock[sgd.L2]) > _FLOAT32_RANGE:
            self.arrays["table"] = self.arrays["table"].astype(np.float64, copy=False)
        top = function(*args, clock[sgd.L1], clock[sgd.L2], self.arrays["table"])
        clock[sgd.STIFFEST] = max(clock[sgd.STIFFEST], top)
        return True

    def adopt(self, coef: np.ndarray, intercept: np.ndarray) -> None:
        """Make the model `coef` (features, outputs) and `intercept`, and keep what was learnt about rates."""
        table, clock, centre = (
            self.arrays["table"].copy(order="K"),
            self.arrays["clock"],
            self.arrays["centre"],
        )
        stiffness = table[:, -1:]
        # Nothing holds a feature that no row has had, so the penalty would erase it at once.
        if stiffness.any():
            stiffness[(stiffness == 0) & coef.any(axis=1, keepdims=True)] = stiffness[stiffness > 0].mean()
        table[:, :-1] = coef * (stiffness.astype(np.float64) + clock[sgd.L2])
        clock[[sgd.L1, sgd.AVERAGED, sgd.PENDING]] = 0.0
        self.bias[:] = intercept + (centre @ coef if len(centre) else 0.0)
        self.arrays["table"], self.arrays["average"] = table, np.empty((0, 0))
