"""Runs of checked rows, cut or joined to a size that suits a pass."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..core import threads
from ..core.coded import Coded
from ..core.matrix import Dense, Matrix, Sparse
from ..core.schema import Schema

ROW_BYTES = 32  # beside its entries: a row's label, weight, bounds and curvature
_SMALL_BYTES = 2**20  # below this, the interpreter's share of a piece costs more than copying it
_SMALL_BYTES_PER_COLUMN = 16  # a piece clears and adds a float64 gradient, which for hashed columns outweighs its rows
_SMALL_PIECES_PER_BATCH = 3  # small pieces are joined once they hold this many times the small size
_HASH_BYTES_PER_WORK = 4  # in the units of core/tuning.py
_RUN_BYTES = 2**15  # the checksum hashes runs of this length, with one multiplier for each 32-bit word
_MULTIPLIERS = np.random.PCG64(0).random_raw(_RUN_BYTES // 4)


class Piece(NamedTuple):
    """Some checked rows. `codes` index the piece's own `classes`, which may be fewer than the fit's.

    `matrix` may share the user's memory. The other arrays never do.
    """

    block: int  # the number of the first of the user's blocks that they came from
    matrix: Matrix
    classes: np.ndarray
    codes: np.ndarray
    weight: np.ndarray | None
    offset: np.ndarray | None  # (n_rows, width)
    dtype: Any  # of the coefficients that these rows ask for
    schema: Schema | None = None

    @property
    def n_rows(self) -> int:
        return len(self.codes)

    @property
    def n_bytes(self) -> int:
        """Of X, with an allowance for what else a row needs."""
        return self.matrix.n_bytes + ROW_BYTES * self.n_rows

    def take(self, rows: Any) -> "Piece":
        """Return some rows, which may share X's memory."""
        return self._replace(
            matrix=self.matrix.take_rows(rows),
            codes=self.codes[rows],
            weight=None if self.weight is None else self.weight[rows],
            offset=None if self.offset is None else self.offset[rows],
        )

    def copy(self, rows: np.ndarray | None = None) -> "Piece":
        """Return all rows, or those numbered, in memory of their own."""
        if rows is None:
            return self._replace(matrix=_stack([self.matrix]))
        taken = self.take(rows)
        return taken.copy() if self.matrix.is_sparse else taken  # taking dense rows by number has copied them

    def cut(self, limit: int) -> Iterator["Piece"]:
        """Yield the rows in pieces of about `limit` bytes at most."""
        if self.n_bytes <= limit:
            yield self
            return
        n_pieces = min(math.ceil(self.n_bytes / limit), self.n_rows)
        bounds = np.unique(self.matrix.split(n_pieces))  # a long sparse row can repeat a bound
        for start, stop in pairwise(bounds):
            yield self.take(slice(start, stop))

    def checksum(self) -> int:
        """Return a digest of every value and its position."""
        digest = zlib.crc32(repr((self.matrix.shape, self.classes.tolist())).encode())
        for array in (*self.matrix.storage(), self.codes, self.weight, self.offset):
            if array is not None:
                digest = _digest(array.ravel("K").view(np.uint8), digest)
        return digest


def _digest(raw_bytes: np.ndarray, digest: int) -> int:
    """Continue the CRC `digest` over the hash of each whole run, then over the bytes that remain."""
    whole = len(raw_bytes) // _RUN_BYTES * _RUN_BYTES
    if whole:
        runs = raw_bytes[:whole].view(np.uint32).reshape(-1, len(_MULTIPLIERS))
        n_parts = threads.parts(whole / _HASH_BYTES_PER_WORK)
        for hashes in threads.each(_hash_runs, np.array_split(runs, n_parts)):
            digest = zlib.crc32(hashes, digest)
    return zlib.crc32(raw_bytes[whole:].data, digest)


def _hash_runs(runs: np.ndarray) -> np.ndarray:
    """Return sum(multiplier * word) modulo 2^64 for each run: a multilinear hash, at one multiply-add a word.

    Two different runs collide with a chance of at most 2^-33. With 64-bit words, two changes of sign would cancel.
    """
    return np.einsum("ij,j->i", runs, _MULTIPLIERS)


def _stack(matrices: Sequence[Matrix]) -> Matrix:
    """Return a copy of the matrices' rows, one under another. Unless all are of one kind, it is sparse."""
    if len(coded := [matrix for matrix in matrices if isinstance(matrix, Coded)]) == len(matrices):
        return Coded.stacked(coded)
    if not any(matrix.is_sparse for matrix in matrices):
        is_mixed = len({matrix.dtype for matrix in matrices}) > 1  # otherwise half precision stays as it is
        return Dense(np.concatenate([matrix.to_array() if is_mixed else matrix.storage()[0] for matrix in matrices]))
    data, indices, lengths = zip(*(matrix.to_sparse().storage() for matrix in matrices), strict=True)
    return Sparse.from_csr(
        np.concatenate(data),
        np.concatenate(indices, dtype=np.uint32, casting="unsafe"),
        np.concatenate([[0], *lengths]).cumsum(),
        matrices[0].shape[1],
    )


def all_classes(groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sorted union of the classes of several pieces."""
    # NumPy would turn numbers into strings to join them.
    kinds = {"f" if group.dtype.kind in "biu" else group.dtype.kind for group in groups}
    try:
        return np.unique(np.concatenate(groups, dtype=object if len(kinds) > 1 else None))
    except TypeError:
        examples = list({type(label): label for group in groups for label in group[:1].tolist()}.values())
        raise ValueError(f"The blocks' labels are of different types, such as {examples}.") from None


def recode(piece: Piece, classes: np.ndarray) -> np.ndarray:
    """Return the rows' class numbers among `classes`, which include the piece's own."""
    if len(classes) == len(piece.classes):
        return piece.codes
    return np.searchsorted(classes, piece.classes).astype(np.int32)[piece.codes]


def join(pieces: Sequence[Piece]) -> Piece:
    """Return the rows of all `pieces`, which are copied unless there is only one."""
    if len(pieces) == 1:
        return pieces[0]
    classes = all_classes([piece.classes for piece in pieces])
    weight = offset = None
    if any(piece.weight is not None for piece in pieces):
        weight = np.concatenate([np.ones(p.n_rows) if p.weight is None else p.weight for p in pieces])
    widths = {piece.offset.shape[1] for piece in pieces if piece.offset is not None}
    if len(widths) > 1:
        raise ValueError(f"The blocks' offsets differ in their number of columns: {sorted(widths)}.")
    if widths:
        (width,) = widths
        offset = np.concatenate([np.zeros((p.n_rows, width)) if p.offset is None else p.offset for p in pieces])
    return Piece(
        block=pieces[0].block,
        matrix=_stack([piece.matrix for piece in pieces]),
        classes=classes,
        codes=np.concatenate([recode(piece, classes) for piece in pieces]),
        weight=weight,
        offset=offset,
        dtype=np.result_type(*{piece.dtype for piece in pieces}).type,
        schema=pieces[0].schema,
    )


def small_bytes(piece: Piece, limit: int) -> int:
    """Return the size below which a piece like this one is joined to its neighbours."""
    small = max(_SMALL_BYTES, _SMALL_BYTES_PER_COLUMN * piece.matrix.shape[1])
    return min(small, limit // (_SMALL_PIECES_PER_BATCH + 1))  # the last piece of a batch must not take it past `limit`


def batched(pieces: Iterable[Piece], limit: int) -> Iterator[Piece]:
    """Join runs of small pieces, up to about `limit` bytes. Large ones pass through uncopied."""
    waiting: list[Piece] = []
    waiting_bytes = 0
    for piece in pieces:
        small = small_bytes(piece, limit)
        is_small = piece.n_bytes < small
        if is_small:
            waiting.append(piece.copy())  # the reader may refill its buffer
            waiting_bytes += piece.n_bytes
        if waiting and (waiting_bytes >= _SMALL_PIECES_PER_BATCH * small or not is_small):
            batch = join(waiting)
            waiting = []
            waiting_bytes = 0
            yield batch
        if not is_small:
            yield piece
    if waiting:
        yield join(waiting)
