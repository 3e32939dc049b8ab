"""The fits of a search, each with only the columns that it uses. Past a budget they go to a temporary file."""

import contextlib
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ..data.dataset import require_memory
from .driver import Fits

_SMALL = 2**14  # coefficients: fewer are not worth searching for zeros


class Record(NamedTuple):
    """Some fits of one path."""

    fold: int
    ratio: int  # the number of the L1 ratio
    numbers: np.ndarray  # of the strengths
    columns: np.ndarray | None  # None for all
    coefs: np.ndarray  # (fits, outputs, columns)
    intercepts: np.ndarray


class _Filed(NamedTuple):
    """Where a record's coefficients lie in the file."""

    position: int
    shape: tuple[int, ...]
    dtype: np.dtype


def _place(record: Record) -> tuple[int, int, int]:
    return record.fold, record.ratio, record.numbers[0]


class Archive:
    """Any thread may add fits. `memory` is how many bytes of coefficients are held in memory."""

    def __init__(self, memory: float) -> None:
        self._room = memory
        self._entries: list[tuple[Record, _Filed | None]] = []
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, fold: int, ratio: int, numbers: np.ndarray, fits: Fits) -> None:
        columns = None if isinstance(fits.columns, slice) else fits.columns
        coefs = fits.coefs
        if fits.single and coefs.size > _SMALL and 2 * np.count_nonzero(coefs) < coefs.size:
            columns = np.flatnonzero(coefs.any(axis=(0, 1)))
            coefs = coefs[:, :, columns]
        coefs = np.array(coefs, order="C")  # a view would keep its whole batch alive
        record = Record(fold, ratio, numbers, columns, coefs, np.array(fits.intercepts))
        with self._lock:
            self._room -= coefs.nbytes
            filed = self._write(coefs) if self._room < 0 else None
            self._entries.append((record._replace(coefs=coefs[:0].copy()) if filed else record, filed))

    def _write(self, coefs: np.ndarray) -> _Filed | None:
        with contextlib.suppress(OSError):  # with no disk to write to, they stay in memory
            self._file = self._file or tempfile.TemporaryFile(prefix="fastlogit-", buffering=0)  # noqa: SIM115
            filed = _Filed(self._file.seek(0, 2), coefs.shape, coefs.dtype)
            coefs.tofile(self._file)
            return filed
        return None

    def __iter__(self) -> Iterator[Record]:
        """Yield the records in the order of the grid. Those on file are read one at a time."""
        for record, filed in sorted(self._entries, key=lambda entry: _place(entry[0])):
            if filed:
                assert self._file
                self._file.seek(filed.position)
                coefs = np.fromfile(self._file, filed.dtype, np.prod(filed.shape))
                record = record._replace(coefs=coefs.reshape(filed.shape))
            yield record

    def records(self) -> list[Record]:
        """Return records that outlive the archive. Those on file are mapped, and take no memory until they are read."""
        file: Any = self._file
        mapped = np.memmap(file, np.uint8, "r") if any(filed for _, filed in self._entries) else None
        return [
            record._replace(coefs=np.ndarray(filed.shape, filed.dtype, mapped, filed.position)) if filed else record
            for record, filed in self._entries
        ]


def expand(records: Iterable[Record], places: np.ndarray, n_features: int, has_intercept: bool) -> np.ndarray:
    """Return the fits at `places`, each a (fold, ratio, number), shaped (..., outputs, features + any intercept)."""
    records = list(records)
    homes = {(r.fold, r.ratio, number): (r, at) for r in records for at, number in enumerate(r.numbers.tolist())}
    wanted = [homes[tuple(place)] for place in places.reshape(-1, 3).tolist()]
    dtype = np.result_type(*{record.coefs.dtype for record, _ in wanted})
    n_outputs = records[0].intercepts.shape[1]
    require_memory(
        dtype.itemsize * len(wanted) * n_outputs * n_features,
        f"coefs_paths_ holds {len(wanted):,} fits of {n_outputs * n_features:,} coefficients. Use a smaller grid.",
    )
    out = np.zeros((len(wanted), n_features + has_intercept, n_outputs), dtype).swapaxes(1, 2)
    for own, (record, at) in zip(out, wanted, strict=True):
        own[:, slice(n_features) if record.columns is None else record.columns] = record.coefs[at]
        if has_intercept:
            own[:, -1] = record.intercepts[at]
    return out.reshape(*places.shape[:-1], *out.shape[1:])
