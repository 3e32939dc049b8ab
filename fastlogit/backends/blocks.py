"""Rows that are read again, block by block, for every pass."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np

from ..core import threads, tuning
from .base import Backend
from .chunked import Chunked, Job, add_to
from .pieces import ROW_BYTES, Piece, batched, join, small_bytes
from .recipe import Recipe
from .survey import Survey

_CURVATURE_BYTES = 24  # for each row and output: a solver holds the curvature of three points


class Stream:
    """Pieces that can be read repeatedly, and must be the same each time.

    The user's iterator always runs in the calling thread, since database cursors and the like insist on
    that. It is the arithmetic that moves to another thread, while the next piece is read.
    """

    def __init__(self, read: Callable[[bool], Iterator[Piece]], piece_bytes: int) -> None:
        """`read` starts a pass; it is told whether that is the first."""
        self._read = read
        self._piece_bytes = piece_bytes
        self._checksums: list[int] = []
        self._refills = False  # whether the reader writes each block into the same memory
        self._reads_slowly = False  # whether the last pass spent long enough reading to repay reading ahead
        self._read_time = self._work_time = 0.0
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
        self._reads_slowly = self._read_time > tuning.READ_AHEAD_MIN_SHARE * self._work_time

    def _noting_refills(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Notice if the reader writes over a block that may still be in use when reading ahead."""
        block = -1
        in_use: list[np.ndarray] = []
        for piece in pieces:
            arrays = list(piece.matrix.layout)
            if piece.block != block:
                self._refills |= any(np.may_share_memory(old, new) for old in in_use for new in arrays)
            if piece.n_bytes >= small_bytes(piece, self._piece_bytes):  # smaller ones are always copied
                in_use = in_use + arrays if piece.block == block else arrays
                block = piece.block
            yield piece

    def survey(self, survey: Survey) -> Survey:
        """Make the first pass, which reads nothing ahead."""
        for piece in self._timed(self._noting_refills(self._read(True))):
            start = time.perf_counter()
            self._checksums.append(piece.checksum())
            survey.add(piece)
            self._work_time += time.perf_counter() - start
        return survey.finish()

    def visit(self, work: Callable[[Piece], Any]) -> None:
        """Call `work` on every piece, in order."""
        n_threads = threads.count()
        n_seen = 0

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
                pending = None
                if self._reads_slowly:
                    with contextlib.suppress(RuntimeError):  # executors refuse work once the main thread has ended
                        pending = helper.submit(check_and_work, n_seen, piece.copy() if self._refills else piece)
                if pending is None:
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


class Blocks(Chunked):
    """A stream's rows. Memory holds two pieces at a time, and the survey's sample."""

    def __init__(self, stream: Stream, survey: Survey, recipe: Recipe, memory: float) -> None:
        super().__init__(survey, recipe, memory, tuning.READ_BYTE_WORK * survey.n_bytes)
        self._stream = stream

    @property
    def n_passes(self) -> float:
        return self._stream.n_passes

    def map_sum(self, job: Job) -> list[Any]:
        total: list[Any] = []
        self._stream.visit(lambda piece: add_to(total, job(self.recipe.backend(self.recipe.narrow(piece)))))
        return total

    def restrict(self, columns: np.ndarray) -> Backend:
        recipe = self.recipe.restrict(columns)
        narrower = Blocks(self._stream, self.survey, recipe, self._memory)
        row_bytes = ROW_BYTES + _CURVATURE_BYTES * self.sizes.n_outputs
        if narrower.matrix_bytes + row_bytes * self.sizes.n_rows > self._memory:
            return narrower
        # One pass brings these columns into memory, where a solver's many passes cost no reading.
        pieces: list[Piece] = []
        self._stream.visit(lambda piece: pieces.append(recipe.narrow(piece).copy()))
        return recipe.backend(join(pieces), self._memory)
