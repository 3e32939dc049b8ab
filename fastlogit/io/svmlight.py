"""The LIBSVM (svmlight) format: `label index:value index:value ...` on each line."""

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
from .examples import Examples
from .growing import GrowingCsr, in_sklearn_class
from .lines import BLOCK_BYTES, Chunk, FormatError, Source, name_of, quoted, read_chunks
from .svmlight_dialects import WEIGHT_ADVICE, other_format, split_counts, split_weights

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
    sample_weight : ndarray of float64, or None
        Each row's weight, if the file was read with `weighted=True`.
    """

    zero_based: bool
    n_features: int
    qid: np.ndarray
    sample_weight: np.ndarray | None


class Rules(NamedTuple):
    """What a caller accepts in a file."""

    lowest_index: int = 0
    several_labels: bool = False  # such as `1,4`
    needs_label: bool = True
    whole_labels: bool = False
    finite: bool = False
    weighted: bool = False


class Rows(NamedTuple):
    """The rows of some chunks, in which column i holds index i."""

    examples: Examples
    qid: np.ndarray
    lowest: int  # of the indices
    highest: int


class _Piece(NamedTuple):
    labels: np.ndarray
    label_counts: np.ndarray
    is_row: np.ndarray  # for each line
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
    weighted: bool = False,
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
        Whether indices start at 0 or at 1. "auto" takes 0 if any index is 0, or if the file starts with the
        extreme-classification repository's line of counts, which also gives the number of columns.
    dtype : float64 or float32, default=float64
    multilabel : bool, default=False
        Read labels such as `1,4` and return `y` as a list of sorted tuples.
    weighted : bool, default=False
        Read XGBoost's `label:weight`, and give the weights as the result's `sample_weight`.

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
    rules = Rules(int(zero_based is False), several_labels=multilabel, needs_label=not multilabel, weighted=weighted)
    width, chunks = split_counts(read_chunks(source, _PIECE_BYTES * _PIECES_PER_THREAD * threads.usable()))
    rows = parse(chunks, rules, dtype)
    data = _as_data(rows, *_resolved(n_features, zero_based, rows.lowest, rows.highest, width), multilabel)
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

    Each row must have one label, and no weight.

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
        width = None
        if n_features is None or zero_based == "auto":
            width, chunks = split_counts(read_chunks(path, block_bytes))
            for chunk in chunks:
                for piece in _parse_chunk(chunk, Rules(int(zero_based is False))):
                    lowest, highest = min(lowest, piece.lowest), max(highest, piece.highest)
        self.n_features, self.zero_based = _resolved(n_features, zero_based, lowest, highest, width)

    def __iter__(self) -> Iterator[SvmlightData]:
        rules = Rules(int(not self.zero_based))
        for chunk in split_counts(read_chunks(self.path, self.block_bytes))[1]:
            rows = parse([chunk._replace(done=1.0)], rules, self.dtype)
            if len(rows.qid):
                yield _as_data(rows, self.n_features, self.zero_based)


def _layout(like: Any, n_features: Any, zero_based: Any, dtype: Any) -> tuple[Any, Any]:
    """Check the arguments, and return the `n_features` and `zero_based` that they ask for."""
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


def _resolved(
    n_features: int | None, zero_based: Any, lowest: int, highest: int, stated_width: int | None
) -> tuple[int, bool]:
    """Return `n_features` and `zero_based`, taking from the file's range of indices those that were left open."""
    if zero_based == "auto":
        zero_based = lowest == 0 or highest < 0 or (stated_width is not None and highest < stated_width)
    return n_features or max(highest + zero_based, stated_width or 1), zero_based


def _as_data(rows: Rows, n_features: int, zero_based: bool, multilabel: bool = False) -> SvmlightData:
    y: Any = rows.examples.labels
    if multilabel:
        labels = iter(y.tolist())
        y = [tuple(itertools.islice(labels, count)) for count in rows.examples.label_counts.tolist()]
    data = SvmlightData((in_sklearn_class(shifted(rows.examples.inputs, zero_based - 1, n_features)), y))
    data.zero_based = zero_based
    data.n_features = n_features
    data.qid = rows.qid
    data.sample_weight = rows.examples.row_weights
    return data


def shifted(X: sparse.csr_array, shift: int, n_features: int) -> sparse.csr_array:
    """Move column i of X, which is ours to overwrite, to column i + shift, and return `n_features` columns."""
    if shift:
        X.indices += shift
    width = max(n_features, X.shape[1] + shift)
    X = sparse.csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], width))
    X.has_canonical_format = True
    return X[:, :n_features] if width > n_features else X


def parse(chunks: Iterable[Chunk], rules: Rules, dtype: Any = np.float64) -> Rows:
    """Return the rows of all chunks as one matrix."""
    matrix = GrowingCsr(dtype)
    labels, weights, is_row = [np.empty(0)], [np.empty(0)], [np.empty(0, np.bool_)]
    counts, queries = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    lowest, highest = kernels.MAX_INDEX, -1
    first_line = 0
    for chunk in chunks:
        first_line = first_line or chunk.first_line
        if rules.weighted:
            chunk, found = split_weights(chunk)
            weights.append(found)
        pieces = _parse_chunk(chunk, rules)
        room = matrix.extend([piece.ends for piece in pieces], chunk.done)
        threads.each(_copy, zip(pieces, room, strict=True))
        for piece in pieces:
            labels.append(piece.labels)
            counts.append(piece.label_counts)
            is_row.append(piece.is_row)
            queries.append(piece.qid)
            lowest, highest = min(lowest, piece.lowest), max(highest, piece.highest)
    X = matrix.finish(max(highest + 1, 1))
    mask = np.concatenate(is_row)
    examples = Examples(
        inputs=X,
        labels=np.concatenate(labels),
        owners=np.repeat(np.arange(X.shape[0]), np.concatenate(counts)),
        lines=first_line + np.flatnonzero(mask),
        is_row=mask,
        row_weights=np.concatenate(weights) if rules.weighted else None,
    )
    return Rows(examples, np.concatenate(queries), lowest, highest)


def _copy(job: tuple[_Piece, Any]) -> None:
    piece, (indices, data) = job
    indices[:], data[:] = piece.indices, piece.data


def _parse_chunk(chunk: Chunk, rules: Rules) -> list[_Piece]:
    chunk.require_line_feeds()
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
    labels = np.empty(n_lines)
    rows = np.empty((3, n_lines), np.int64)
    state = np.zeros(6, np.int64)
    indices = np.empty(n_colons, np.int32)
    data = np.empty(n_colons)
    deferred = np.empty((n_colons, 3), np.int32)  # the entry, start and stop of each value that is left to `float`
    status = kernels.parse_rows(text, labels, rows, indices, data, deferred, state)
    at, n_rows, n_deferred, unsorted, lowest, highest = state.tolist()
    if status != kernels.DONE:
        raise _token_error(chunk, start + at, status)
    starts, qid, ends = rows[:, :n_rows]
    is_row = np.full(n_lines, n_rows == n_lines)
    if n_rows < n_lines:
        is_row[np.searchsorted(np.flatnonzero(text == ord("\n")), starts)] = True
    starts += start
    size = ends[-1] if n_rows else 0
    indices, data, labels = indices[:size], data[:size], labels[:n_rows]

    def entry_error(entry: Any, cause: str) -> FormatError:
        return chunk.error(starts[np.searchsorted(ends, entry, side="right")], cause)

    labels, label_counts = _checked_labels(chunk, starts, labels, rules)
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
            # The first entry that repeats the index before it, and does not start a row.
            entry = np.setdiff1d(np.flatnonzero(indices[1:] == indices[:-1]) + 1, ends)[0]
            has_label = label_counts[np.searchsorted(ends, entry, side="right")]
            raise entry_error(entry, f"index {indices[entry]} appears twice" + ("" if has_label else WEIGHT_ADVICE))
    return _Piece(labels, label_counts, is_row, qid, ends, indices, data, lowest, highest)


def _token_at(chunk: Chunk, position: int) -> bytes:
    return next(_TOKEN.finditer(chunk.text, position))[0]


def _checked_labels(chunk: Chunk, starts: np.ndarray, labels: np.ndarray, rules: Rules) -> tuple[np.ndarray, ...]:
    """Finish the labels that the kernel left as NaN. Return all the rows' labels, and how many each row has."""
    is_left = np.isnan(labels)
    found = [_labels_at(chunk, start, rules) for start in starts[is_left].tolist()]
    counts = np.ones(len(labels), np.int64)
    if found:
        counts[is_left] = [len(row) for row in found]
        labels = np.repeat(labels, counts)
        labels[np.repeat(is_left, counts)] = list(itertools.chain.from_iterable(found))
    if rules.whole_labels and not (whole := (np.rint(labels) == labels) & (abs(labels) < 2**53)).all():
        at = np.repeat(starts, counts)[whole.argmin()]
        raise chunk.error(at, f"the label {quoted(_token_at(chunk, at))} is not a whole number below 2**53")
    return labels, counts


def _labels_at(chunk: Chunk, start: int, rules: Rules) -> list[float]:
    token = _token_at(chunk, start)
    if b":" in token and not rules.needs_label:
        return []
    try:
        labels = map(float, token.split(b",") if rules.several_labels else [token])
        return sorted(set(labels) if rules.whole_labels else labels)
    except ValueError:
        cause = f"the label {quoted(token)} is not a number"
        if b":" in token:
            cause = f"the line has no label, which needs --multilabel or multilabel=True{WEIGHT_ADVICE}"
        elif re.fullmatch(rb"\d+(,\d+)+", token):
            cause += "; several labels on a line need read_svmlight(multilabel=True)"
        raise chunk.error(start, other_format(chunk.line_at(start)) or cause) from None


def _token_error(chunk: Chunk, position: int, status: int) -> FormatError:
    token = quoted(_token_at(chunk, position))
    cause = {
        kernels.BAD_PAIR: f"expected index:value, got {token}",
        kernels.LARGE_INDEX: f"the index in {token} is above the limit of {kernels.MAX_INDEX:,}",
        kernels.BAD_QUERY: f"the query id in {token} is not a 64-bit whole number",
    }[status]
    if re.match(rb"[-+][\d.]+:", chunk.line_at(position)):
        cause += WEIGHT_ADVICE
    return chunk.error(position, other_format(chunk.line_at(position)) or cause)
