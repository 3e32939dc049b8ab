"""What the first pass over pieces learns: the classes, the sizes, the columns in use, and a sample of the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.column_stats import FEWEST_ROWS
from ..core.matrix import Sparse
from .memory import sampling_rates
from .pieces import Piece, all_classes, join, recode

_SLACK = 1.5  # the held rows are thinned once they pass the budget this many times


class Survey:
    """Totals over pieces, with a random sample of at most about `budget` bytes, whatever their order.

    Every row draws a key, and is held while that is below its class's rate. Rates only ever fall, so a row
    that was dropped is never wanted again.
    """

    def __init__(self, budget: float, seed: int = 0) -> None:
        self.budget = budget
        self.n_pieces = self.n_rows = self.n_entries = self.n_bytes = 0
        self.dtype: Any = np.float32
        self.is_weighted = False
        self.offset_widths: set[int] = set()
        self.used: np.ndarray | None = None  # a mask of the columns, while all pieces are sparse
        self.classes = np.empty(0)
        self.counts, self.weights, self._rates = np.empty((3, 0))  # of each class
        self._random = np.random.default_rng(seed)
        self._held: list[tuple[Piece, np.ndarray]] = []  # rows and their keys
        self._held_bytes = 0
        self.sample: Piece  # once finished: weighted to stand for all rows

    def add(self, piece: Piece) -> None:
        matrix = piece.matrix
        at = self._positions(piece.classes)
        counts = np.bincount(piece.codes, minlength=len(at))
        self.counts[at] += counts
        self.weights[at] += counts if piece.weight is None else np.bincount(piece.codes, piece.weight, len(at))
        if not self.n_pieces:
            self.used = np.zeros(matrix.shape[1], np.bool_)
        if self.used is not None and isinstance(matrix, Sparse):
            self.used[matrix.used_columns()] = True
        else:
            self.used = None
        self.n_pieces += 1
        self.n_rows += piece.n_rows
        self.n_entries += matrix.n_entries
        self.n_bytes += piece.n_bytes
        self.dtype = np.result_type(self.dtype, piece.dtype).type
        self.is_weighted |= piece.weight is not None
        if piece.offset is not None:
            self.offset_widths.add(piece.offset.shape[1])
        row_bytes = self.n_bytes / self.n_rows
        if self.n_bytes > self.budget:
            rates = sampling_rates(self.counts, max(self.budget / row_bytes, FEWEST_ROWS))
            np.minimum(self._rates, rates, out=self._rates)
        self._hold(piece, self._random.random(piece.n_rows, np.float32))
        if self._held_bytes > _SLACK * max(self.budget, 2 * FEWEST_ROWS * row_bytes):
            self._thin()

    def _positions(self, classes: np.ndarray) -> np.ndarray:
        """Return where `classes` are among all classes, after adding the new ones."""
        known = self.classes if len(self.classes) else classes[:0]
        self.classes = all_classes([known, classes]) if len(known) else classes
        if len(self.classes) > len(known):
            table = np.zeros((3, len(self.classes)))
            table[2] = 1.0
            table[:, np.searchsorted(self.classes, known)] = self.counts, self.weights, self._rates
            self.counts, self.weights, self._rates = table
        return np.searchsorted(self.classes, classes)

    def _hold(self, piece: Piece, keys: np.ndarray) -> None:
        rates = self._rates[np.searchsorted(self.classes, piece.classes)]
        rows = np.flatnonzero(keys < rates[piece.codes])
        if len(rows):
            kept = piece.copy(None if len(rows) == len(keys) else rows)
            self._held.append((kept, keys[rows]))
            self._held_bytes += kept.n_bytes

    def _thin(self) -> None:
        waiting = self._held[::-1]
        self._held = []
        self._held_bytes = 0
        while waiting:  # each piece is freed as soon as it is copied
            self._hold(*waiting.pop())

    def finish(self) -> "Survey":
        """Make `sample`, after the last piece."""
        if not self.n_rows:
            return self
        if self._rates.min() < 1:
            self._thin()
        sample = join([piece for piece, _ in self._held])
        self._held = []
        if sample.n_rows < self.n_rows:
            codes = recode(sample, self.classes)
            factor = (self.counts / np.maximum(np.bincount(codes, minlength=len(self.counts)), 1))[codes]
            sample = sample._replace(weight=factor if sample.weight is None else factor * sample.weight)
        self.sample = sample
        return self

    @classmethod
    def combine(cls, parts: Sequence["Survey"]) -> "Survey":
        """Return the finished survey of the rows of all `parts`, which are finished."""
        whole = cls(0)
        parts = [part for part in parts if part.n_rows]
        for part in parts:
            at = whole._positions(part.classes)
            whole.counts[at] += part.counts
            whole.weights[at] += part.weights
            whole.n_pieces += part.n_pieces
            whole.n_rows += part.n_rows
            whole.n_entries += part.n_entries
            whole.n_bytes += part.n_bytes
            whole.dtype = np.result_type(whole.dtype, part.dtype).type
            whole.is_weighted |= part.is_weighted
            whole.offset_widths |= part.offset_widths
        if parts:
            whole.sample = join([part.sample for part in parts])
            masks = [part.used for part in parts if part.used is not None]
            whole.used = np.logical_or.reduce(masks) if len(masks) == len(parts) else None
        return whole
