"""Dask collections as lists of blocks whose rows line up."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from . import validation

_PARTITIONS_AT_ONCE = 8  # for chunks of unknown size


def current_client() -> Any:
    """Return the dask.distributed client in use, or None."""
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        return None


def by_rows(X: Any) -> Any:
    """Return X with whole rows in each chunk."""
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a two-dimensional Dask array or a Dask data frame, got {X!r}.")
    if not isinstance(X, da.Array):
        return X
    if not X.shape[1] > 0:
        raise ValueError(f"X has shape {X.shape}. If its width is unknown, call X.compute_chunk_sizes().")
    return _whole_rows(X)


def _whole_rows(values: Any) -> Any:
    is_split = isinstance(values, da.Array) and values.npartitions > values.numblocks[0]
    return values.rechunk(dict.fromkeys(range(1, values.ndim), -1)) if is_split else values


def example(X: Any) -> Any:
    """Return one row of zeros with the columns and the precision of X, computing nothing."""
    if isinstance(X, da.Array):
        return sparse.csr_array((1, X.shape[1]), dtype=validation.result_dtype(X))
    import pandas as pd

    dtype = np.float32 if all(dtype == np.float32 for dtype in X.dtypes) else np.float64
    return pd.DataFrame(np.zeros((1, len(X.columns)), dtype), columns=X.columns)


def _parts(values: Any) -> list[Any]:
    return values.to_delayed().ravel().tolist() if isinstance(values, da.Array) else values.to_delayed()


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    return values.chunks[0] if isinstance(values, da.Array) and not np.isnan(values.shape[0]) else None


def _length(part: Any) -> int:
    return part.shape[0]


def _lengths(values: Any, parts: list[Any]) -> tuple[int, ...]:
    return _known_lengths(values) or dask.compute(*map(dask.delayed(_length), parts))


def _slice(start: int, stop: int, *parts: Any) -> np.ndarray:
    return np.concatenate(parts)[start:stop].copy()


def _split_like(name: str, values: Any, lengths: tuple[int, ...]) -> list[Any]:
    """Return `values`, one for each row, as delayed runs of these lengths."""
    bounds = np.cumsum([0, *lengths]).tolist()
    if not validation.is_dask(values):
        values = np.asarray(values)
        if not values.ndim:
            return [values] * len(lengths)
        validation.check_length(name, len(values), bounds[-1])
        return [dask.delayed(values[start:stop], traverse=False) for start, stop in pairwise(bounds)]
    values = _whole_rows(values)
    parts = _parts(values)
    # Two frames from one source can still be partitioned differently, once Dask has optimised each.
    own = np.cumsum([0, *_lengths(values, parts)]).tolist()
    validation.check_length(name, own[-1], bounds[-1])
    if own == bounds:
        return parts
    runs = []
    for start, stop in pairwise(bounds):
        first = min(int(np.searchsorted(own, start, "right")), len(parts)) - 1
        last = max(int(np.searchsorted(own, stop)), first + 1)
        runs.append(dask.delayed(_slice)(start - own[first], stop - own[first], *parts[first:last]))
    return runs


def aligned(X: Any, companions: dict[str, Any]) -> list[tuple[Any, ...]]:
    """Return for each chunk of X a tuple of it and of the same rows of each companion, or None."""
    parts = _parts(X)
    lengths = _lengths(X, parts) if any(values is not None for values in companions.values()) else ()
    others = [
        [None] * len(parts) if values is None else _split_like(name, values, lengths)
        for name, values in companions.items()
    ]
    return list(zip(parts, *others, strict=True))


def persisted(client: Any, X: Any, companions: dict[str, Any]) -> list[list[Any]]:
    """Compute the blocks once on the cluster, and return them as futures."""
    X, *others = dask.persist(X, *companions.values(), traverse=False)
    blocks = aligned(X, dict(zip(companions, others, strict=True)))
    lazy = [part for block in blocks for part in block if validation.is_dask(part)]
    futures = iter(client.compute(lazy, optimize_graph=False))
    return [[next(futures) if validation.is_dask(part) else part for part in block] for block in blocks]


class LocalBlocks:
    """The chunks as blocks for `fit_blocks`, computed about `budget` bytes at a time on every pass."""

    def __init__(self, X: Any, companions: dict[str, Any], budget: int) -> None:
        X = by_rows(X)
        self._blocks, self._step = aligned(X, companions), _PARTITIONS_AT_ONCE
        if _known_lengths(X):
            self._step = max(int(budget * len(self._blocks) // max(X.nbytes, 1)), 1)

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self._blocks), self._step):
            yield from dask.compute(*self._blocks[start : start + self._step])


def _apply(function: Callable[..., np.ndarray], like: np.ndarray, X: Any, *others: Any) -> np.ndarray:
    return function(X, *others).astype(like.dtype, copy=False) if X.shape[0] else like


def map_rows(function: Callable[..., np.ndarray], X: Any, companions: dict[str, Any]) -> da.Array:
    """Return the lazy array of `function`'s results on each block. It must also accept X alone."""
    X = by_rows(X)
    like = function(example(X))[:0]
    blocks, shared = aligned(X, companions), dask.delayed([function], traverse=False)[0]
    lengths = _known_lengths(X) or [np.nan] * len(blocks)
    results = [dask.delayed(_apply)(shared, like, *block) for block in blocks]
    return da.concatenate(
        [
            da.from_delayed(result, (length, *like.shape[1:]), meta=like)
            for result, length in zip(results, lengths, strict=True)
        ]
    )
