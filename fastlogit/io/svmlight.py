"""The LIBSVM (svmlight) format: `label index:value index:value ...` on each line."""

import functools
import itertools
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from ..core import threads
from ..kernels import svmlight as kernels
from .growing import GrowingCsr
from .lines import BLOCK_BYTES, TABLE_ADVICE, Chunk, FormatError, Source, name_of, quoted, read_chunks

_PIECE_BYTES = 1 << 19  # a piece's text and entries stay in the L2 cache
_PIECES_PER_THREAD = 8
_TOKEN = re.compile(rb"[^\s#]*")


class SvmlightData(tuple[Any, Any]):
    """The pair `(X, y)`, with what else the file said as attributes.

    Attributes
    ----------
    zero_based : bool
        Whether column 0 holds index 0, rather than index 1.
    n_features : int
    qid : ndarray of int64
        Each row's query id, or 0 if it has none.
    """

    zero_based: bool
    n_features: int
    qid: np.ndarray


class Rules(NamedTuple):
    """What a caller accepts in a file."""

    lowest_index: int = 0
    labels: Literal["number", "list", "class", "ignored"] = "number"  # a class is a whole number
    finite: bool = False


class _Piece(NamedTuple):
    labels: Any
    qid: np.ndarray
    ends: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    lowest: int
    highest: int


def read_svmlight(
    source: Source,
    *,
    like: Any = None,
    n_features: int | None = None,
    zero_based: bool | Literal["auto"] = "auto",
    dtype: Any = np.float64,
    multilabel: bool = False,
) -> SvmlightData:
    """Read a LIBSVM (svmlight) file on all threads.

    Parameters
    ----------
    source : path or binary file
        A name ending in .gz, .bz2 or .xz is decompressed.
    like : result of `read_svmlight`, or SvmlightBlocks, optional
        The training data, whose `zero_based` and `n_features` are then used. Give it for every test file.
    n_features : int, optional
        The number of columns; features beyond it are ignored. By default, just enough.
    zero_based : bool or "auto", default="auto"
        Whether indices start at 0 or at 1. "auto" takes 0 if any index is 0.
    dtype : float64 or float32, default=float64
    multilabel : bool, default=False
        Read labels such as `1,4` and return `y` as a list of sorted tuples.

    Returns
    -------
    SvmlightData
        Unpacks as `X, y`. `X` is in CSR format with sorted indices; values are those of Python's `float`.

    Raises
    ------
    FormatError
        A ValueError that gives the file, the line and the cause.
    """
    n_features, zero_based = _layout(like, n_features, zero_based, dtype)
    rules = Rules(int(zero_based is False), "list" if multilabel else "number")
    chunks = read_chunks(source, _PIECE_BYTES * _PIECES_PER_THREAD * threads.usable())
    data = parse(chunks, rules, n_features, zero_based, dtype)
    if not data[0].shape[0]:
        raise FormatError(f"{name_of(source)}: the file has no rows")
    if zero_based == "auto" and not data.zero_based and n_features is not None:
        warnings.warn(
            f"{name_of(source)} has no index 0 and was read as 1-based, which shifts every column if the "
            "training file was 0-based. Pass like=training_data, or zero_based.",
            stacklevel=2,
        )
    return data


class SvmlightBlocks:
    """A LIBSVM file as blocks of `(X, y)` for `fit_blocks`, read afresh by each iteration.

    Parameters
    ----------
    path : path
    like, n_features, zero_based, dtype
        As for `read_svmlight`. Unless the base and the width are both given, one pass finds them.
    block_bytes : int, default=32 MiB
        How much of the (decompressed) file makes a block.

    Attributes
    ----------
    zero_based : bool
    n_features : int
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        like: Any = None,
        n_features: int | None = None,
        zero_based: bool | Literal["auto"] = "auto",
        dtype: Any = np.float64,
        block_bytes: int = BLOCK_BYTES,
    ) -> None:
        self.path, self.dtype, self.block_bytes = os.fspath(path), dtype, block_bytes
        n_features, zero_based = _layout(like, n_features, zero_based, dtype)
        lowest, highest = kernels.MAX_INDEX, -1
        if n_features is None or zero_based == "auto":
            for chunk in read_chunks(path, block_bytes):
                for piece in _parse_chunk(chunk, Rules(int(zero_based is False))):
                    lowest, highest = min(lowest, piece.lowest), max(highest, piece.highest)
        self.n_features, self.zero_based = _resolved(n_features, zero_based, lowest, highest)

    def __iter__(self) -> Iterator[SvmlightData]:
        rules = Rules(int(not self.zero_based))
        for chunk in read_chunks(self.path, self.block_bytes):
            block = parse([chunk._replace(done=1.0)], rules, self.n_features, self.zero_based, self.dtype)
            if block[0].shape[0]:
                yield block


def _layout(like: Any, n_features: Any, zero_based: Any, dtype: Any) -> tuple[Any, Any]:
    if like is not None:
        if n_features is not None or zero_based != "auto":
            raise ValueError("Give either like, or n_features and zero_based.")
        if not isinstance(like, SvmlightData | SvmlightBlocks):
            raise TypeError("like must be the whole result of read_svmlight, or an SvmlightBlocks.")
        n_features, zero_based = like.n_features, like.zero_based
    if zero_based not in (True, False, "auto"):
        raise ValueError(f"zero_based must be True, False or 'auto', got {zero_based!r}.")
    if n_features is not None and not (isinstance(n_features, int | np.integer) and 0 < n_features < 2**31):
        raise ValueError(f"n_features must be a whole number from 1 to 2**31 - 1, got {n_features!r}.")
    if np.dtype(dtype) not in (np.float64, np.float32):
        raise ValueError(f"dtype must be float64 or float32, got {np.dtype(dtype)}.")
    return n_features, zero_based if zero_based == "auto" else bool(zero_based)


def _resolved(n_features: int | None, zero_based: Any, lowest: int, highest: int) -> tuple[int, bool]:
    if zero_based == "auto":
        zero_based = lowest == 0 or highest < 0
    return n_features or max(highest + zero_based, 1), zero_based


def parse(
    chunks: Iterable[Chunk],
    rules: Rules,
    n_features: int | None = None,
    zero_based: Any = True,
    dtype: Any = np.float64,
) -> SvmlightData:
    """Return the rows of all chunks as one matrix."""
    matrix = GrowingCsr(dtype)
    labels, queries = [np.empty(0)], [np.empty(0, np.int64)]
    lowest, highest = kernels.MAX_INDEX, -1
    for chunk in chunks:
        pieces = _parse_chunk(chunk, rules)
        room = matrix.extend([piece.ends for piece in pieces], chunk.done)
        threads.each(_copy, zip(pieces, room, strict=True))
        for piece in pieces:
            labels.append(piece.labels)
            queries.append(piece.qid)
            lowest, highest = min(lowest, piece.lowest), max(highest, piece.highest)
    n_features, zero_based = _resolved(n_features, zero_based, lowest, highest)
    X = matrix.finish(max(n_features, highest + zero_based))
    if not zero_based:
        X.indices -= 1
    if X.shape[1] > n_features:
        X = X[:, :n_features]
    y = list(itertools.chain(*labels)) if rules.labels == "list" else np.concatenate(labels)
    data = SvmlightData((X, y))
    data.zero_based, data.n_features, data.qid = zero_based, n_features, np.concatenate(queries)
    return data


def _copy(job: tuple[_Piece, Any]) -> None:
    piece, (indices, data) = job
    indices[:], data[:] = piece.indices, piece.data


def _parse_chunk(chunk: Chunk, rules: Rules) -> list[_Piece]:
    cuts = [0]
    while cuts[-1] < len(chunk.text):
        cuts.append(chunk.text.index(b"\n", min(cuts[-1] + _PIECE_BYTES, len(chunk.text) - 1)) + 1)

    def attempt(span: tuple[int, int]) -> Any:
        try:
            return _parse_piece(chunk, *span, rules)
        except FormatError as error:
            return error

    pieces = threads.each(attempt, itertools.pairwise(cuts))
    for piece in pieces:  # the error reported must not depend on which thread was faster
        if isinstance(piece, FormatError):
            raise piece
    return pieces


def _parse_piece(chunk: Chunk, start: int, stop: int, rules: Rules) -> _Piece:
    text = np.frombuffer(chunk.text, np.uint8)[start:stop]
    n_lines, n_colons = kernels.count_marks(text)
    labels, rows, state = np.empty(n_lines), np.empty((3, n_lines), np.int64), np.zeros(6, np.int64)
    indices, data, deferred = (
        np.empty(n_colons, np.int32),
        np.empty(n_colons),
        np.empty((n_colons, 3), np.int32),
    )
    status = kernels.parse_rows(text, labels, rows, indices, data, deferred, state)
    at, n_rows, n_deferred, unsorted, lowest, highest = state.tolist()
    if status != kernels.DONE:
        raise _token_error(chunk, start + at, status)
    starts, qid, ends = rows[:, :n_rows]
    starts += start
    size = ends[-1] if n_rows else 0
    indices, data, labels = indices[:size], data[:size], labels[:n_rows]

    def entry_error(entry: Any, cause: str) -> FormatError:
        return chunk.error(starts[np.searchsorted(ends, entry, side="right")], cause)

    y = _checked_labels(chunk, starts, labels, rules)
    for entry, first, last in deferred[:n_deferred].tolist():
        token = chunk.text[start + first : start + last]
        try:
            data[entry] = float(token)
        except ValueError:
            raise entry_error(entry, f"the value {quoted(token)} is not a number") from None
        if rules.finite and not math.isfinite(data[entry]):
            raise entry_error(entry, f"the value {quoted(token)} is not finite")
    if lowest < rules.lowest_index:
        raise entry_error(indices.argmin(), "index 0 in a file read as 1-based")
    if unsorted:
        X = sparse.csr_array((data, indices, np.append(0, ends).astype(np.int32)), shape=(n_rows, highest + 1))
        X.sort_indices()
        indices, data = X.indices, X.data
        if not X.has_canonical_format:
            entry = np.setdiff1d(np.flatnonzero(indices[1:] == indices[:-1]) + 1, ends)[0]
            raise entry_error(entry, f"index {indices[entry]} appears twice")
    return _Piece(y, qid, ends, indices, data, lowest, highest)


def _token_at(chunk: Chunk, position: int) -> bytes:
    return next(_TOKEN.finditer(chunk.text, position))[0]


def _checked_labels(chunk: Chunk, starts: np.ndarray, labels: np.ndarray, rules: Rules) -> Any:
    """Finish the labels that the kernel left as NaN, and hold them to the rules."""
    lists: list[Any] = [(label,) for label in labels.tolist()] if rules.labels == "list" else []
    for row in np.flatnonzero(np.isnan(labels)).tolist():
        token = _token_at(chunk, starts[row])
        error = functools.partial(chunk.error, starts[row])
        try:
            if rules.labels == "list":
                lists[row] = () if b":" in token else tuple(sorted(map(float, token.split(b","))))
            elif rules.labels != "ignored" or b":" not in token:
                labels[row] = float(token)
        except ValueError:
            cause = "the line has no label" if b":" in token else f"the label {quoted(token)} is not a number"
            if re.fullmatch(rb"\d+(,\d+)+", token):
                cause += "; several labels on a line need read_svmlight(multilabel=True)"
            raise error(_other_format(chunk.line_at(starts[row])) or cause) from None
    if rules.labels == "class" and not (whole := (np.rint(labels) == labels) & (abs(labels) < 2**53)).all():
        at = starts[whole.argmin()]
        raise chunk.error(at, f"the label {quoted(_token_at(chunk, at))} is not a whole number below 2**53")
    return lists if rules.labels == "list" else labels


def _other_format(line: bytes) -> str | None:
    if re.search(rb"(?<!\S)__label__", line):
        return "this is a line of fastText's format, not LIBSVM's"
    if not re.search(rb"\s\d+:\S+\s+(\d+:|$)|^\S+\s+\d+:[-+.\d]+$", line) and re.search(rb"[,;\t|]", line.strip()):
        return TABLE_ADVICE
    return None


def _token_error(chunk: Chunk, position: int, status: int) -> FormatError:
    token = quoted(_token_at(chunk, position))
    cause = {
        kernels.BAD_PAIR: f"expected index:value, got {token}",
        kernels.LARGE_INDEX: f"the index in {token} is above the limit of {kernels.MAX_INDEX:,}",
        kernels.BAD_QUERY: f"the query id in {token} is not a 64-bit whole number",
    }[status]
    return chunk.error(position, _other_format(chunk.line_at(position)) or cause)
