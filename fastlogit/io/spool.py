"""Blocks that were costly to make, kept in a temporary file so that later passes need only map them."""

import contextlib
import mmap
import os
import pickle
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple


class _Span(NamedTuple):
    """Where some bytes lie in the file."""

    position: int
    size: int


class Spool:
    """Blocks that are all added first, and can then be iterated repeatedly.

    A block is anything that can be pickled. Its arrays of numbers are stored apart from the pickle and come back
    mapped, so they are not copied, and take memory only while the caller holds them.

    Only this user can read the file. The system removes it when it is closed, or when the process ends in any way.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="fastlogit-")  # noqa: SIM115
        self._blocks: list[list[_Span]] = []  # for each, its pickle and then its arrays

    def close(self) -> None:
        with contextlib.suppress(OSError):  # after a failed write, closing tries that write again
            self._file.close()

    def add(self, block: Any) -> None:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(block, protocol=5, buffer_callback=arrays.append)
        try:
            self._blocks.append([self._write(memoryview(pickled)), *(self._write(array.raw()) for array in arrays)])
        except OSError as error:
            raise OSError(
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
                "make room there, or set TMPDIR to another folder"
            ) from error

    def _write(self, content: memoryview) -> _Span:
        padding = -self._file.tell() % mmap.ALLOCATIONGRANULARITY  # a map must start at a multiple of that
        span = _Span(self._file.seek(padding, os.SEEK_CUR), len(content))
        self._file.write(content)
        self._file.flush()
        return span

    def _map(self, span: _Span) -> mmap.mmap | bytearray:
        """Return the bytes as writable memory, which the kernels are compiled for. Writing never changes the file."""
        if not span.size:  # to mmap, a size of 0 means the whole file
            return bytearray()
        return mmap.mmap(self._file.fileno(), span.size, offset=span.position, access=mmap.ACCESS_COPY)

    def __iter__(self) -> Iterator[Any]:
        for pickled, *arrays in self._blocks:
            yield pickle.loads(self._map(pickled), buffers=map(self._map, arrays))
