"""Datasets whose rows come in blocks, or lie on a Dask cluster."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import clone, get_config

from ..backends.base import Backend
from ..backends.blocks import Blocks, Stream
from ..backends.chunked import Grams, Recipe
from ..backends.pieces import Piece, storage
from ..backends.survey import Census
from ..core import links
from ..data import validation
from ..data.dataset import Dataset, class_factors, prepare, require_two_classes
from ..solvers.hessian import build_work, class_pairs, sample_size
from . import parameters
from .base import as_labels

_SHAPES = "(X, y), (X, y, sample_weight) or (X, y, sample_weight, offset)"
_PIECE_SHARE = 16  # the sample, and a piece, may each take this fraction of the working memory
_FULL_HESSIAN_PASSES = 15  # past this cost the solvers take only softmax's diagonal blocks
_SPARE_PASSES = 1.0  # the most to spend on Gram matrices that may not be asked for


def _working_memory() -> int:
    return int(get_config()["working_memory"] * 2**20)


def _piece_bytes() -> int:
    return max(_working_memory() // _PIECE_SHARE, 1)


def _read_block(model: Any, number: int, block: Any, reset: bool) -> Piece | None:
    """Return a block's checked rows, or None if it has none."""
    X, y, (weight, offset) = block[0], block[1], (*block[2:], None, None)[:2]
    y = as_labels(model, y)
    if not len(y) and not (X.shape[0] if hasattr(X, "shape") else len(X)):
        return None
    matrix, dtype = model._read(X, reset=reset)
    n_rows = matrix.shape[0]
    validation.check_length("y", len(y), n_rows)
    classes, codes = validation.encode_labels(y)
    if offset is not None:
        offset = validation.as_offset(offset, n_rows, np.shape(offset)[-1] if np.ndim(offset) > 1 else 1).T
    return Piece(number, matrix, classes, codes, validation.as_weights(weight, n_rows), offset, dtype)


def _is_finite(piece: Piece) -> bool:
    values = storage(piece.matrix)[0].ravel("K")
    return values.dtype.kind != "f" or bool(np.isfinite(values @ values) or np.isfinite(values).all())


def _read_blocks(
    model: Any, piece_bytes: int, first: bool, numbered: Iterable[tuple[int, Any]], reset: bool = False
) -> Iterator[Piece]:
    """Yield the blocks as pieces. The `first` pass checks X's values; later ones rest on checksums."""
    for number, block in numbered:
        if not (isinstance(block, tuple | list) and 2 <= len(block) <= 4):
            got = f"{len(block)} items" if isinstance(block, tuple | list) else type(block).__name__
            raise TypeError(f"Each block must be a tuple {_SHAPES}; block {number} is {got}.")
        try:
            if (whole := _read_block(model, number, block, reset)) is None:
                continue
            reset = False
            for piece in whole.cut(piece_bytes):
                if first and not _is_finite(piece):
                    validation.refuse_values(whole.matrix)
                yield piece
        except ValueError as error:
            raise ValueError(f"Block {number}: {error}") from None


def _forecast(data: Backend, last: Grams | None, is_regular: bool) -> Grams | None:
    """Return the Gram matrices that the solvers will probably want next, if they are worth the risk."""
    blocks = data.n_outputs > 1 and build_work(data, False) > _FULL_HESSIAN_PASSES * data.pass_work
    if last is None:
        return Grams(class_pairs(data.n_outputs, blocks), sample_size(data, blocks), np.float32)
    blocks = last.pairs[0, 0] == last.pairs[0, 1]
    wish = last._replace(quota=max(last.quota, sample_size(data, blocks)))  # the last may have been rough
    is_cheap = build_work(data, blocks, wish.quota) <= _SPARE_PASSES * data.pass_work
    return wish if is_regular or is_cheap else None


def _dataset(model: Any, census: Census, backend: Callable[..., Backend]) -> Dataset:
    """Do for a census what `prepare` does for a matrix."""
    classes, n_features = census.classes, census.sample.matrix.shape[1]
    require_two_classes(classes)
    n_outputs = len(classes) if len(classes) > 2 else 1
    if wrong := census.offset_widths - {n_outputs}:
        raise ValueError(f"With {len(classes)} classes, offsets must have {n_outputs} columns, got {min(wrong)}.")
    factors, scale, columns = None, 1.0, None
    if census.is_weighted or model.class_weight is not None:
        factors = class_factors(model.class_weight, classes, census.weights)
        require_two_classes(classes, factors * census.weights)
        scale = float(factors @ census.weights / census.n_rows)
        factors = factors / scale
    # Dropping columns copies each piece, which pays if its gradient is large beside it.
    wide = n_features > 500 and 8 * n_features * n_outputs * census.n_pieces > census.n_entries > 0
    if wide and census.used is not None and np.count_nonzero(census.used) < 0.7 * n_features:
        columns = np.flatnonzero(census.used)
    recipe = Recipe(partial(links.make_backend, model.link), classes, factors, columns)
    data = backend(census, recipe, _working_memory(), _forecast)
    return Dataset(data, classes, n_features, census.dtype, scale, columns)


def _require_rows(census: Census) -> Census:
    if not census.n_rows:
        raise ValueError("Fitting needs at least one row, but the blocks hold none.")
    return census


def _check_parameters(model: Any) -> None:
    """Refuse a mistyped parameter before a pass that may take hours."""
    parameters.settings(clone(model))  # which would advance a RandomState
    model._strength()
    links.curve(model.link)


@contextlib.contextmanager
def blocks_dataset(model: Any, blocks: Any) -> Iterator[Dataset]:
    """Yield the dataset of `blocks`, and record their features on `model`."""
    if isinstance(blocks, Iterator):
        raise ValueError(
            "blocks is a one-shot iterator or generator, but an exact fit reads the data several times. "
            "Pass a list, or an object whose __iter__ starts again from the first block."
        )
    iterable = isinstance(blocks, Iterable) or hasattr(blocks, "__getitem__")
    if isinstance(blocks, str | bytes | np.ndarray) or sparse.issparse(blocks) or not iterable:
        raise TypeError(f"blocks must be an iterable of {_SHAPES}, got {type(blocks).__name__}.")
    _check_parameters(model)
    size = _piece_bytes()
    stream = Stream(lambda first: _read_blocks(model, size, first, enumerate(blocks), reset=first), size)
    census = _require_rows(stream.survey(Census(size)))
    if census.sample.n_rows == census.n_rows:
        # The sample holds it all. Blocks that change must still fail now, not once the data has grown.
        stream.visit(lambda piece: None)
        _, matrix, classes, codes, weight, offset, dtype = census.sample
        yield prepare(matrix, dtype, classes[codes], weight, offset, model.class_weight, model.link)
    else:
        yield _dataset(model, census, partial(Blocks, stream))
    model.n_passes_ = float(stream.n_passes)


@contextlib.contextmanager
def dask_dataset(model: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> Iterator[Dataset]:
    """Yield the dataset of Dask collections, and record their features on `model`."""
    from ..data import dask_chunks

    as_labels(model, y if y is None or sparse.issparse(y) else [])
    companions = {"y": y, "sample_weight": sample_weight, "offset": offset}
    if (client := dask_chunks.current_client()) is None:
        with blocks_dataset(model, dask_chunks.LocalBlocks(X, companions, _working_memory() // 4)) as dataset:
            yield dataset
        return
    from ..backends.dask import Cluster, Workers

    _check_parameters(model)
    X = dask_chunks.by_rows(X)
    model._read(dask_chunks.example(X), reset=True)
    reader, size = copy.copy(model), _piece_bytes()
    vars(reader).pop("coef_", None)
    read = partial(_read_blocks, reader, size, True)
    cluster = Cluster(client, dask_chunks.persisted(client, X, companions), read, size, model.n_jobs)
    yield _dataset(model, _require_rows(cluster.survey(size)), partial(Workers, cluster))
    model.n_passes_ = float(cluster.n_rounds)


def _predict_chunk(model: Any, mode: int, X: Any, offset: Any = None) -> np.ndarray:
    return model._predict(X, offset, mode)


def predict_dask(model: Any, X: Any, offset: Any, mode: int) -> Any:
    """Return the predictions as a lazy Dask array, which a later fit of `model` does not change."""
    from ..data import dask_chunks

    return dask_chunks.map_rows(partial(_predict_chunk, copy.deepcopy(model), mode), X, {"offset": offset})
