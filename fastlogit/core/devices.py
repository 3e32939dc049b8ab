"""Arrays of any library that follows the Array API standard, and a dense matrix that stays on its device.

Nothing here writes into an array, or asks for a result whose shape depends on the values. A GPU can then queue all the
work of a pass, and the host waits only when it fetches the sums.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from . import tuning
from .matrix import NO_OFFSET, Matrix

Array = Any  # of any library, on any device
COPY_TO_HOST = "copy it to the CPU's memory first: tensor.cpu() in PyTorch, array.get() in CuPy."


def fetch(array: Array) -> np.ndarray:
    """Return an array's values in NumPy. This is the only way from a device to the host."""
    if hasattr(array, "cpu"):  # PyTorch
        return array.numpy(force=True)
    if hasattr(array, "get"):  # CuPy
        return array.get()
    return np.array(np.from_dlpack(array, device="cpu"))


class Place(NamedTuple):
    """An array library's namespace, and one of its devices."""

    xp: Any
    device: Any

    @classmethod
    def of(cls, array: Array) -> "Place | None":
        """Return where an array is, or None if its library does not follow the standard."""
        import array_api_compat as compat

        return cls(compat.array_namespace(array), compat.device(array)) if compat.is_array_api_obj(array) else None

    def holds(self, dtype: Any) -> bool:
        """Return whether the device has a NumPy dtype. None has strings, and some lack float64."""
        return np.dtype(dtype).name in self.xp.__array_namespace_info__().dtypes(device=self.device)

    def put(self, values: np.ndarray) -> Array:
        """Return a NumPy array's values on the device, in the same dtype."""
        values = np.require(values, values.dtype.name, ["C", "W"])
        return self.xp.asarray(values, dtype=getattr(self.xp, values.dtype.name), device=self.device)

    def fetch_all(self, *arrays: Array) -> list[np.ndarray]:
        """Fetch several float64 arrays, and wait for the device only once."""
        flat = fetch(self.xp.concat([self.xp.reshape(array, (-1,)) for array in arrays]))
        parts = np.split(flat, np.cumsum([math.prod(array.shape) for array in arrays[:-1]], dtype=np.intp))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def joined(self, parts: list[Array], axis: int = -1) -> Array:
        """Concatenate the results of chunks, with no copy if there is only one."""
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=axis)


def runs(length: int, width: int) -> list[slice]:
    """Cut `length` items, each of which takes `width` numbers of scratch, into runs that fit in a chunk."""
    step = max(tuning.DEVICE_CHUNK_NUMBERS // width, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


class DeviceMatrix(Matrix):
    """Dense rows of any real dtype. They are converted a chunk at a time, and the kernels never see them."""

    is_sparse = False

    def __init__(self, values: Array, place: Place) -> None:
        self.values = values
        self.place = place
        self.shape = (int(values.shape[0]), int(values.shape[1]))
        self.n_entries = self.shape[0] * self.shape[1]
        # The dtype of its results. Narrower entries are counted as if they had it.
        self.dtype = np.dtype(np.float32 if values.dtype == place.xp.float32 else np.float64)
        self.n_bytes = self.n_entries * self.dtype.itemsize

    def chunks(self, scratch: int = 0, dtype: Any = np.float64) -> Iterator[tuple[slice, Array]]:
        """Yield runs of rows, and their values in `dtype`. The caller needs `scratch` more numbers for each row."""
        xp = self.place.xp
        for rows in runs(self.shape[0], self.shape[1] + scratch):
            yield rows, xp.astype(self.values[rows, :], getattr(xp, np.dtype(dtype).name), copy=False)

    def take_rows(self, rows: np.ndarray | slice) -> "DeviceMatrix":
        if isinstance(rows, slice):
            return DeviceMatrix(self.values[slice(*rows.indices(self.shape[0])), :], self.place)
        return DeviceMatrix(self.place.xp.take(self.values, self.place.put(rows), axis=0), self.place)

    def take_columns(self, kept: np.ndarray) -> "DeviceMatrix":
        return DeviceMatrix(self.place.xp.take(self.values, self.place.put(kept), axis=1), self.place)

    def work(self, n_outputs: int) -> float:
        entry_work = tuning.DEVICE_ENTRY_WORK + tuning.DEVICE_PRODUCT_WORK * 2 * n_outputs
        return self.shape[0] * (self.shape[1] * entry_work + tuning.DEVICE_ROW_WORK * n_outputs)

    def scores(self, coef: np.ndarray, offset: np.ndarray = NO_OFFSET) -> np.ndarray:
        """The scores come to the host, which suits only rare questions, such as those about separation."""
        sent = self.place.put(coef)
        scores = fetch(self.place.joined([scores_of(values, sent) for _, values in self.chunks(coef.shape[1])]))
        return np.ascontiguousarray(scores + offset if offset.size else scores)

    def first_not_finite(self) -> tuple[int, int, float] | None:
        """Return the row, the column and the value of the first entry that is NaN or infinite."""
        xp = self.place.xp
        for rows, values in self.chunks(dtype=self.dtype):
            is_finite = xp.isfinite(values)
            if not xp.all(is_finite):
                i, j = divmod(int(xp.argmin(xp.astype(is_finite, xp.int8))), self.shape[1])
                return rows.start + i, j, float(values[i, j])
        return None

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(f"This job cannot read X on its device, so {COPY_TO_HOST}")

    # What the kernels ask of a matrix in host memory.
    to_array = to_sparse = in_float64 = storage = common_columns = entries_outside = _refuse
    orient = split = block_rows = _refuse


def scores_of(values: Array, coef: Array) -> Array:
    """Return the scores of some rows, shaped (n_outputs, n_rows), from coefficients with the intercepts last."""
    return (values @ coef[:-1, :] + coef[-1, :]).T


def sums_of(xp: Any, values: Array, terms: Array) -> Array:
    """Return [values, 1].T @ terms.T, which is shaped like the coefficients."""
    return xp.concat([terms @ values, xp.sum(terms, axis=1, keepdims=True)], axis=1).T
