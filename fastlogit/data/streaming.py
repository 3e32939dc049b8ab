"""Datasets whose rows come in blocks, or lie on a Dask cluster."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..backends.base import Backend
from ..backends.blocks import Blocks, Stream
from ..backends.pieces import Piece
from ..backends.recipe import Recipe
from ..backends.survey import Survey
from ..core import halves, tuning
from ..core.matrix import Matrix
from ..core.schema import Schema
from .categorical import Levels, merged_levels
from .dataset import Dataset, Overview, Preparation, as_piece, make_dataset, prepare
from .foreign import unwrapped
from .validation import is_dask, refuse_values

_SHAPES = "(X, y), (X, y, sample_weight) or (X, y, sample_weight, offset)"


class Reader(NamedTuple):
    """How an estimator reads a block. It travels to Dask's workers."""

    # From X, whether it is the first, and then the levels of all the blocks, to a matrix and a dtype.
    matrix: Callable[[Any, bool, Levels | None], tuple[Matrix, Any]]
    # From X and the categorical columns, or None for the first X to choose them, to X's levels.
    levels: Callable[[Any, Any], Levels]
    labels: Callable[[Any], np.ndarray]
    working_memory: int  # in bytes

    @property
    def piece_bytes(self) -> int:
        return max(int(tuning.PIECE_SHARE * self.working_memory), 1)


def _is_empty(X: Any) -> bool:
    return not (X.shape[0] if hasattr(X, "shape") else len(X))


@contextlib.contextmanager
def _naming(number: int, block: Any) -> Iterator[None]:
    """Check a block's form, and say in any error which block it is."""
    if not (isinstance(block, tuple | list) and 2 <= len(block) <= 4):
        got = f"{len(block)} items" if isinstance(block, tuple | list) else type(block).__name__
        raise TypeError(f"Each block must be a tuple {_SHAPES}; block {number} is {got}.")
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Block {number}: {error}") from None


def _levels_of(reader: Reader, columns: Any, number: int, block: Any) -> Levels | None:
    """Return a block's levels, or None if it has no rows."""
    with _naming(number, block):
        return None if _is_empty(X := unwrapped(block[0])) else reader.levels(X, columns)


def _first_pass(reader: Reader, blocks: Any) -> tuple[Iterator[tuple[int, Any]], Levels]:
    """Return the numbered blocks of a first pass, and the levels of them all.

    If the first block has categorical columns, finding those takes a pass of its own.
    """
    numbered = enumerate(blocks)
    for first in numbered:
        if levels := _levels_of(reader, None, *first):
            others = (_levels_of(reader, list(levels), *block) or {} for block in numbered)
            merged = merged_levels(chain([levels], others))
            return enumerate(blocks), merged
        if levels is not None:
            return chain([first], numbered), {}
    return numbered, {}


def _read_block(reader: Reader, number: int, block: Any, levels: Levels | None) -> Piece | None:
    """Return a block's checked rows, or None if it has none. Only the first is given the `levels` of all."""
    X = unwrapped(block[0])
    y = reader.labels(block[1])
    weight, offset = (*block[2:], None, None)[:2]
    if not len(y) and _is_empty(X):
        return None
    matrix, dtype = reader.matrix(X, levels is not None, levels or None)
    return as_piece(matrix, dtype, y, weight, offset, block=number)


def _is_finite(piece: Piece) -> bool:
    values = piece.matrix.storage()[0].ravel("K")
    if halves.is_half(values.dtype):
        return halves.all_finite(values)
    # The sum of squares is the quick test. If it fails, it may only have overflowed.
    return values.dtype.kind != "f" or bool(np.isfinite(values @ values) or np.isfinite(values).all())


def _read_blocks(
    reader: Reader, numbered: Iterable[tuple[int, Any]], *, checks_values: bool, levels: Levels | None
) -> Iterator[Piece]:
    """Yield the blocks as pieces. Only the first pass checks X's values; later ones rest on checksums.

    With `levels`, even if there are none, the first block sets the model's columns.
    """
    for number, block in numbered:
        with _naming(number, block):
            if (whole := _read_block(reader, number, block, levels)) is None:
                continue
            levels = None
            for piece in whole.cut(reader.piece_bytes):
                if checks_values and not _is_finite(piece):
                    refuse_values(whole.matrix)
                yield piece


def _surveyed_dataset(
    survey: Survey, reader: Reader, preparation: Preparation, backend: Callable[[Survey, Recipe, float], Backend]
) -> Dataset:
    has_weights = survey.is_weighted or preparation.class_weight is not None
    overview = Overview(
        classes=survey.classes,
        class_totals=survey.weights if has_weights else None,
        n_rows=survey.n_rows,
        n_features=survey.sample.matrix.shape[1],
        n_pieces=survey.n_pieces,
        n_entries=survey.n_entries,
        used_columns=None if survey.used is None else partial(np.flatnonzero, survey.used),
        schema=survey.sample.schema,
    )

    def make_backend(recipe: Recipe) -> Backend:
        n_outputs = recipe.family.n_outputs
        if wrong := survey.offset_widths - {n_outputs}:
            raise ValueError(
                f"With {len(survey.classes)} classes, offsets must have {n_outputs} columns, got {min(wrong)}."
            )
        return backend(survey, recipe, tuning.BLOCKS_WORKING_SHARE * reader.working_memory)

    return make_dataset(overview, preparation, survey.dtype, make_backend)


def _require_rows(survey: Survey) -> Survey:
    if not survey.n_rows:
        raise ValueError("Fitting needs at least one row, but the blocks hold none.")
    return survey


def blocks_dataset(blocks: Any, reader: Reader, preparation: Preparation) -> Dataset:
    """Make the first pass over `blocks`, and return their dataset."""
    if isinstance(blocks, Iterator):
        raise ValueError(
            "blocks is a one-shot iterator or generator, but an exact fit reads the data several times. "
            "Pass a list, or an object whose __iter__ starts again from the first block."
        )
    is_iterable = isinstance(blocks, Iterable) or hasattr(blocks, "__getitem__")
    if isinstance(blocks, str | bytes | np.ndarray) or sparse.issparse(blocks) or not is_iterable:
        raise TypeError(f"blocks must be an iterable of {_SHAPES}, got {type(blocks).__name__}.")

    def read(is_first_pass: bool) -> Iterator[Piece]:
        numbered, levels = _first_pass(reader, blocks) if is_first_pass else (enumerate(blocks), None)
        return _read_blocks(reader, numbered, checks_values=is_first_pass, levels=levels)

    stream = Stream(read, reader.piece_bytes)
    survey = _require_rows(stream.survey(Survey(reader.piece_bytes)))
    if survey.sample.n_rows < survey.n_rows:
        return _surveyed_dataset(survey, reader, preparation, partial(Blocks, stream))
    # The sample holds every row, so the fit runs in memory. One more pass checks that the blocks repeat, so that a
    # reader that does not fails on small data too.
    stream.visit(lambda piece: None)
    return replace(prepare(survey.sample, preparation), n_reads=stream.n_passes)


@contextlib.contextmanager
def dask_dataset(
    X: Any, companions: dict[str, Any], reader: Reader, preparation: Preparation, n_jobs: int | None
) -> Iterator[Dataset]:
    """Yield the dataset of a Dask X. `companions` are its y, sample_weight and offset.

    With a `distributed` client the rows stay on its workers. Without one, the chunks are read as blocks.
    """
    from . import dask_chunks, dask_values

    if (client := dask_chunks.current_client()) is None:
        budget = int(tuning.BLOCKS_WORKING_SHARE * reader.working_memory)
        with dask_chunks.LocalBlocks(X, companions, budget) as blocks:
            yield blocks_dataset(blocks, reader, preparation)
        return
    from ..backends.dask import Cluster, Workers

    X = dask_chunks.by_rows(X)
    columns = list(reader.levels(dask_values.no_rows(X), None))
    persisted = dask_chunks.persisted(client, X, companions)
    levels = None
    if columns:
        found = client.map(partial(_levels_of, reader, columns), range(len(persisted)), persisted, pure=False)
        levels = merged_levels(filter(None, client.gather(found))) or None
    # This records X's columns, which the workers check their chunks against.
    row = Schema(None, list(map(levels.get, range(X.shape[1])))).example_row({}) if levels else None
    reader.matrix(dask_values.example(X, row), True, levels)
    read = partial(_read_blocks, reader, checks_values=True, levels=None)
    cluster = Cluster(client, persisted, read, reader.piece_bytes, n_jobs)
    survey = _require_rows(cluster.survey(reader.piece_bytes))
    yield _surveyed_dataset(survey, reader, preparation, partial(Workers, cluster))


def computed_together(*arguments: Any) -> tuple[Any, ...]:
    """Bring any Dask collections among `arguments` into memory in one graph, which keeps their rows paired."""
    if not any(map(is_dask, arguments)):
        return arguments
    from . import dask_chunks

    return dask_chunks.in_memory(*arguments)
