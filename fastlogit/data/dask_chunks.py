"""Dask collections as blocks: the same rows of X and of its companions (y, weights and offsets).

Rows are paired by position, so all the collections must come out in one order. Three things see to that:

1. They are optimised and computed as one graph, so that a step they share, such as a shuffle, runs once.
2. Dask's disk shuffle returns rows in the order in which its tasks happened to end. We make it keep their input order.
3. Arrays made from a shuffled frame each come with a shuffle of their own. We refuse those that differ.
"""

import copy
import shutil
import sys
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn, Self

import cloudpickle
import dask
import dask.array as da
import dask.threaded
import numpy as np
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from . import validation
from .dask_graphs import SHUFFLE_OUTPUT, Graph, Key, joint_graph, new_name, order_disk_shuffles
from .dask_values import concatenate, example

_PARTITIONS_AT_ONCE = 8  # for chunks of unknown size
_MAX_RECOMPUTATIONS = 2  # of one task in a pass; neighbouring batches may share a chunk of y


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


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    return values.chunks[0] if isinstance(values, da.Array) and not np.isnan(values.shape[0]) else None


def _length(chunk: Any) -> int:
    return chunk.shape[0]


def _slice(start: int, stop: int, *chunks: Any) -> np.ndarray:
    return np.concatenate(chunks)[start:stop].copy()


def _write(path: Path, chunk: Any) -> None:
    with path.open("wb") as file:
        cloudpickle.dump(chunk, file, protocol=5)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        return cloudpickle.load(file)


class _TemporaryFolder:
    """A private folder, which is removed by `remove`, or else when it is collected or the process exits."""

    def __init__(self) -> None:
        parent = dask.config.get("temporary-directory", None)
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        self.path = Path(tempfile.mkdtemp(prefix="fastlogit-", dir=parent))
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class _Chunks:
    """The chunks of X and of its companions, in one graph."""

    def __init__(self, X: Any, companions: dict[str, Any]) -> None:
        self.companions = companions
        lazy = {name: _whole_rows(values) for name, values in companions.items() if validation.is_dask(values)}
        collections = {"X": by_rows(X), **lazy}
        self.graph, self.keys = joint_graph(collections)
        self._stores = order_disk_shuffles(self.graph)
        self._shuffles = {name: self.graph.shuffles(keys) for name, keys in self.keys.items()}
        self._source_partitions = {
            shuffle: self.graph.source_partitions(keys)
            for shuffles in self._shuffles.values()
            for shuffle, keys in shuffles.items()
        }
        self._lengths: dict[Key, int] = {}
        for name, values in collections.items():
            self._lengths.update(zip(self.keys[name], _known_lengths(values) or (), strict=False))
        self._check_shuffled_together()

    def _check_shuffled_together(self) -> None:
        """Refuse a companion that was not shuffled if X was, and the reverse."""
        for name, values in self.companions.items():
            has_rows = name in self.keys or np.ndim(values) > 0
            if has_rows and bool(self._shuffles.get(name)) != bool(self._shuffles["X"]):
                self._refuse(name)

    def _unshared_shuffles(self, name: str, other: str) -> dict[str, list[Key]]:
        return {shuffle: keys for shuffle, keys in self._shuffles[name].items() if shuffle not in self._shuffles[other]}

    def _check_shuffled_alike(self) -> None:
        """Refuse a companion whose own shuffles differ from X's in method, or in how input or output is partitioned."""

        def outline(name: str, other: str) -> Counter[Any]:
            return Counter(
                (SHUFFLE_OUTPUT.findall(shuffle)[0], self._source_partitions[shuffle], *map(self._lengths.get, keys))
                for shuffle, keys in self._unshared_shuffles(name, other).items()
            )

        for name in self.keys:
            if outline(name, "X") != outline("X", name):
                self._refuse(name)

    def _refuse(self, name: str) -> NoReturn:
        raise ValueError(
            f"The rows of X and {name} cannot be paired: Dask reorders rows in merge, set_index, shuffle and "
            "sort_values, and these two did not go through the same steps. Pass both as columns of one Dask frame, "
            "or fix the order with `frame = frame.persist()` before taking them from it."
        )

    def _length_tasks(self) -> dict[Key, Key]:
        """Add a task for each length that pairing needs and that is not known. Return their keys by chunk."""
        if all(values is None for values in self.companions.values()):
            return {}
        wanted: set[Key] = set()
        for name, keys in self.keys.items():
            wanted.update(keys, *self._unshared_shuffles(name, "X").values())
            wanted.update(*self._unshared_shuffles("X", name).values())
        return {key: self.graph.add_call(_length, key) for key in wanted - self._lengths.keys()}

    def apply_to_X(self, function: Callable[[Any], Any]) -> None:
        """Replace each chunk of X with `function` of it, which must have as many rows."""
        shared = self.graph.add_value(function)
        results = [self.graph.add_call(_call, shared, key) for key in self.keys["X"]]
        for key, result in zip(self.keys["X"], results, strict=True):
            if key in self._lengths:
                self._lengths[result] = self._lengths[key]
        self.keys["X"] = results

    def is_cheap_to_recompute(self, n_batches: int) -> bool:
        """Return whether the chunks can be computed in this many batches without much work being repeated."""
        if any(self._shuffles.values()):
            return False
        uses: Counter[Key] = Counter()
        for batch in range(n_batches):
            wanted = []
            for keys in self.keys.values():
                wanted += keys[batch * len(keys) // n_batches : -(-(batch + 1) * len(keys) // n_batches)]
            for key in self.graph.needed_for(wanted):
                uses[key] += 1
                if uses[key] > _MAX_RECOMPUTATIONS and isinstance(self.graph.nodes.get(key), Task):
                    return False
        return True

    def persist(self, client: Any) -> None:
        """Compute the chunks once, and keep them on the cluster."""
        chunks = list({key: None for keys in self.keys.values() for key in keys})
        length_tasks = self._length_tasks()
        keys = [*chunks, *length_tasks.values()]
        futures = client.get(self.graph.culled(keys), keys, sync=False)
        self._lengths.update(zip(length_tasks, client.gather(futures[len(chunks) :]), strict=True))
        self.graph = Graph(dict(zip(chunks, futures, strict=False)))

    def spill(self, folder: Path) -> None:
        """Compute the chunks once, and keep them in files in `folder`."""
        for key in self._stores:
            # Left to itself, a disk shuffle buffers gigabytes in memory, and keeps its files until the process exits.
            make_store = copy.copy(self.graph.nodes[key].func)
            make_store.buffer = False
            make_store.tempdir = str(folder)
            self.graph.add(Task(key, make_store))
        chunks = {key for keys in self.keys.values() for key in keys}
        paths = {key: folder / f"{number}.pickle" for number, key in enumerate(chunks)}
        writes = [self.graph.add_call(partial(_write, path), key) for key, path in paths.items()]
        length_tasks = self._length_tasks()
        with ExitStack() as stack:
            options = {}
            if get_scheduler(cls=da.Array) is dask.threaded.get and not dask.config.get("pool", None):
                # Dask's own pool would go on writing after an error, while the folder is being removed.
                n_threads = dask.config.get("num_workers", None) or CPU_COUNT
                options["pool"] = stack.enter_context(ThreadPoolExecutor(n_threads))
            results = self.graph.compute([*length_tasks.values(), *writes], **options)
        self._lengths.update(zip(length_tasks, results, strict=False))
        self.graph = Graph({key: Task(key, partial(_read, path)) for key, path in paths.items()})
        for shuffled in folder.glob("*.partd"):
            shutil.rmtree(shuffled, ignore_errors=True)

    def blocks(self) -> list[list[Key | None]]:
        """Return for each chunk of X its key, then the key of the same rows of each companion, or None."""
        length_tasks = self._length_tasks()
        self._lengths.update(zip(length_tasks, self.graph.compute(list(length_tasks.values())), strict=True))
        self._check_shuffled_alike()
        columns = [self._cut_like_X(name) for name in self.companions]
        return [list(block) for block in zip(self.keys["X"], *columns, strict=True)]

    def _bounds(self, name: str) -> list[int]:
        return np.cumsum([0, *(self._lengths[key] for key in self.keys[name])]).tolist()

    def _cut_like_X(self, name: str) -> list[Key | None]:
        """Return the keys of a companion's rows, cut where X is cut."""
        values = self.companions[name]
        if values is None:
            return [None] * len(self.keys["X"])
        bounds = self._bounds("X")
        if name not in self.keys:
            values = np.asarray(values)
            if not values.ndim:
                return [self.graph.add_value(values)] * len(self.keys["X"])
            validation.check_length(name, len(values), bounds[-1])
            return [self.graph.add_value(values[start:stop]) for start, stop in pairwise(bounds)]
        chunks = self.keys[name]
        own_bounds = self._bounds(name)
        validation.check_length(name, own_bounds[-1], bounds[-1])
        if own_bounds == bounds:
            return chunks
        slices = []
        for start, stop in pairwise(bounds):
            first = min(int(np.searchsorted(own_bounds, start, "right")), len(chunks)) - 1
            last = max(int(np.searchsorted(own_bounds, stop)), first + 1)
            cut = partial(_slice, start - own_bounds[first], stop - own_bounds[first])
            slices.append(self.graph.add_call(cut, *chunks[first:last]))
        return slices


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _fetch(get: Callable[[list[Key]], list[Any]], blocks: list[list[Key | None]]) -> list[list[Any]]:
    """Return the blocks with each key replaced by what `get` gives for it."""
    keys = list({key: None for block in blocks for key in block if key is not None})
    values = dict(zip(keys, get(keys), strict=True))
    return [[None if key is None else values[key] for key in block] for block in blocks]


def persisted(client: Any, X: Any, companions: dict[str, Any]) -> list[list[Any]]:
    """Compute the blocks once on the cluster, and return them as futures. An absent companion is None."""
    chunks = _Chunks(X, companions)
    chunks.persist(client)
    return _fetch(lambda keys: client.get(chunks.graph.culled(keys), keys, sync=False), chunks.blocks())


class LocalBlocks:
    """The chunks as blocks for `fit_blocks`, about `budget` bytes at a time.

    Chunks that are independent of each other are computed again on every pass. Others, as after a shuffle, are computed
    once into a temporary folder. Use this object in a `with` statement, to have the folder removed promptly.
    """

    def __init__(self, X: Any, companions: dict[str, Any], budget: int) -> None:
        X = by_rows(X)
        self._chunks = _Chunks(X, companions)
        self._batch_size = _PARTITIONS_AT_ONCE
        if _known_lengths(X):
            self._batch_size = max(int(budget * X.npartitions // max(X.nbytes, 1)), 1)
        self._blocks: list[list[Key | None]] | None = None
        self._folder: _TemporaryFolder | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            self._folder.remove()

    def _prepare(self) -> list[list[Key | None]]:
        n_batches = -(-len(self._chunks.keys["X"]) // self._batch_size)
        with ExitStack() as on_error:
            on_error.push(self)
            if not self._chunks.is_cheap_to_recompute(n_batches):
                self._folder = _TemporaryFolder()
                self._chunks.spill(self._folder.path)
            blocks = self._chunks.blocks()
            on_error.pop_all()
        return blocks

    def __iter__(self) -> Iterator[Any]:
        if self._blocks is None:
            self._blocks = self._prepare()
        for start in range(0, len(self._blocks), self._batch_size):
            yield from _fetch(self._chunks.graph.compute, self._blocks[start : start + self._batch_size])


def _apply(function: Callable[..., np.ndarray], empty: np.ndarray, X: Any, *others: Any) -> np.ndarray:
    return function(X, *others).astype(empty.dtype, copy=False) if X.shape[0] else empty


def _references(keys: Iterable[Any]) -> list[TaskRef | None]:
    return [None if key is None else TaskRef(key) for key in keys]


def map_rows(function: Callable[..., np.ndarray], X: Any, companions: dict[str, Any], row: Any = None) -> da.Array:
    """Return the lazy array of `function`'s results on each block. It must also accept `example(X, row)` alone."""
    X = by_rows(X)
    empty = function(example(X, row))[:0]
    chunks = _Chunks(X, companions)
    graph = chunks.graph
    shared = graph.add_value(partial(_apply, function, empty))
    name = new_name("predict")
    keys = []
    for number, block in enumerate(chunks.blocks()):
        inputs = _references(block)
        keys.append(graph.add(Task((name, number, *[0] * (empty.ndim - 1)), _call, TaskRef(shared), *inputs)))
    lengths = _known_lengths(X) or (np.nan,) * len(keys)
    return da.Array(graph.culled(keys), name, (lengths, *((width,) for width in empty.shape[1:])), meta=empty)


def summarise_rows(
    function: Callable[[Any], np.ndarray], summarise: Callable[..., Any], X: Any, companions: dict[str, Any], row: Any
) -> list[Any]:
    """Return `summarise(function(X), *companions)` for each block. Every chunk is computed once, and X is not kept."""
    X = by_rows(X)
    empty = function(example(X, row))[:0]
    chunks = _Chunks(X, companions)
    chunks.apply_to_X(partial(_apply, function, empty))
    with ExitStack() as stack:
        if (client := current_client()) is not None:
            chunks.persist(client)
        else:
            folder = _TemporaryFolder()
            stack.callback(folder.remove)
            chunks.spill(folder.path)
        summaries = []
        for block in chunks.blocks():
            inputs = _references(block)
            summaries.append(chunks.graph.add(Task(new_name("summary"), summarise, *inputs)))
        if client is not None:
            return list(client.get(chunks.graph.culled(summaries), summaries))
        return chunks.graph.compute(summaries)


def in_memory(X: Any, *companions: Any) -> tuple[Any, ...]:
    """Return X and its companions in memory, with their rows paired. Numbers and None come back as they are."""
    by_row = {
        f"argument {number}": values
        for number, values in enumerate(companions, 2)
        if validation.is_dask(values) or np.ndim(values)
    }
    if not validation.is_dask(X):
        return X, *dask.compute(*companions, traverse=False)
    if (client := current_client()) is not None:
        blocks = client.gather(persisted(client, X, by_row))
    else:
        with LocalBlocks(X, by_row, sys.maxsize) as local:
            blocks = list(local)
    X, *joined = (concatenate(list(chunks)) for chunks in zip(*blocks, strict=True))
    computed = dict(zip(by_row, joined, strict=True))
    return X, *(computed.get(f"argument {number}", values) for number, values in enumerate(companions, 2))
