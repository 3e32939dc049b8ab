"""Rows that are read again, block by block, for every pass."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np

from ..core import threads
from ..core.column_stats import Sketch
from .base import Backend
from .chunked import Job, Summed, add_to
from .pieces import Piece, batched, join, small_bytes
from .survey import Census

_READ_WORK = 1.0  # for each byte: 4 GB/s, which only the fastest readers beat
_WORTH_OVERLAP = 0.3  # of the time spent on arithmetic; reading ahead takes threads from that


class Stream:
    """Pieces that can be read repeatedly, and must be the same each time.

    The user's iterator always runs in the calling thread, since database cursors and the like insist on
    that. It is the arithmetic that moves to another thread, while the next piece is read.
    """

    def __init__(self, read: Callable[[bool], Iterator[Piece]], piece_bytes: int) -> None:
        """`read` starts a pass; it is told whether that is the first."""
        self._read, self._piece_bytes = read, piece_bytes
        self._checksums: list[int] = []
        self._refills = self._reads_slowly = False
        self.n_passes = 0

    def _timed(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Make a pass over `pieces`, in batches, and time the reading."""
        pieces = batched(pieces, self._piece_bytes)
        self.n_passes += 1
        self._read_time = self._work_time = 0.0
        while True:
            start = time.perf_counter()
            piece = next(pieces, None)
            self._read_time += time.perf_counter() - start
            if piece is None:
                break
            yield piece
        self._reads_slowly = self._read_time > _WORTH_OVERLAP * self._work_time

    def _watched(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Notice if the reader writes over a block that may still be in use when reading ahead."""
        block = -1
        in_use: list[np.ndarray] = []
        for piece in pieces:
            arrays = list(piece.matrix.layout)
            if piece.block != block:
                self._refills |= any(np.may_share_memory(old, new) for old in in_use for new in arrays)
            if piece.n_bytes >= small_bytes(piece, self._piece_bytes):  # smaller ones are always copied
                block, in_use = piece.block, in_use + arrays if piece.block == block else arrays
            yield piece

    def survey(self, census: Census) -> Census:
        """Make the first pass, which reads nothing ahead."""
        for piece in self._timed(self._watched(self._read(True))):
            start = time.perf_counter()
            self._checksums.append(piece.checksum())
            census.add(piece)
            self._work_time += time.perf_counter() - start
        return census.finish()

    def visit(self, work: Callable[[Piece], Any]) -> None:
        """Call `work` on every piece, in order."""
        n_threads, n_seen = threads.count(), 0

        def check_and_work(number: int, piece: Piece) -> None:
            start = time.perf_counter()
            if number >= len(self._checksums) or piece.checksum() != self._checksums[number]:
                self._refuse(f"the rows from block {piece.block} on differ")
            with threads.joining(n_threads), np.errstate(all="ignore"):
                work(piece)
            self._work_time += time.perf_counter() - start

        with ThreadPoolExecutor(1, "fastlogit-blocks") as helper:
            pending: Future[None] | None = None
            for piece in self._timed(self._read(False)):
                if pending:
                    pending.result()
                if self._reads_slowly:
                    pending = helper.submit(check_and_work, n_seen, piece.copy() if self._refills else piece)
                else:
                    check_and_work(n_seen, piece)
                n_seen += 1
            if pending:
                pending.result()
        if n_seen < len(self._checksums):
            self._refuse("it ended early" if n_seen else "it gave no blocks, as a spent generator would")

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(
            f"The blocks changed between passes: in pass {self.n_passes}, {cause}. "
            "Every iteration must give the same rows in the same order, so seed any randomness in __iter__."
        )


class Blocks(Summed):
    """A stream's rows. Memory holds two pieces at a time, and the census's sample."""

    def __init__(self, stream: Stream, *args: Any) -> None:
        self.stream = stream
        super().__init__(*args)

    def _fetch_work(self) -> float:
        return _READ_WORK * self.census.n_bytes

    def _add_up(self, job: Job, sketch: Sketch | None) -> list[Any]:
        total: list[Any] = []
        self.stream.visit(lambda piece: add_to(total, job(self.recipe.backend(self.recipe.narrow(piece), sketch))))
        return total

    def restrict(self, columns: np.ndarray) -> Backend:
        recipe = self.recipe.restrict(columns)
        part = Blocks(self.stream, self.census, recipe, self.memory, self.forecast)
        if part.whole_bytes + (32 + 16 * self.n_outputs) * self.n_rows > self.memory / 4:
            return part
        # One pass brings these columns into memory, where a solver's many passes cost no reading.
        pieces: list[Piece] = []
        self.stream.visit(lambda piece: pieces.append(recipe.narrow(piece).copy()))
        self.passes += 1
        return recipe.backend(join(pieces))
