"""One task graph for several Dask collections, whose shuffles keep a fixed order. It reads Dask's task names."""

import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.base import collections_to_expr, get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

# Dask's names for the tasks that return a shuffle's partitions. The prefixes mark a shuffle's inner steps.
SHUFFLE_OUTPUT = re.compile(
    r"(?!split-|group-|stage-|inter-)(?:.*-)?((?:disk|task|simple|p2p)shuffle|hashjoinp2p|broadcastjoin)-"
)
_SOURCE_COLUMN = "__fastlogit_source__"

Key = Any  # the name of a task: a string, or a tuple of a string and numbers


def _name(key: Key) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def new_name(purpose: str) -> str:
    return f"fastlogit-{purpose}-{uuid.uuid4().hex}"


class Graph:
    """A task graph that we can search and extend."""

    def __init__(self, tasks: Mapping[Key, Any]) -> None:
        self.tasks = dict(tasks)
        # The same tasks as objects that know their dependencies. The futures of persisted chunks are left out.
        self.nodes = convert_legacy_graph(self.tasks)

    def add(self, node: Any) -> Key:
        self.tasks[node.key] = node
        self.nodes[node.key] = node
        return node.key

    def add_value(self, value: Any) -> Key:
        return self.add(DataNode(new_name("value"), value))

    def add_call(self, function: Callable[..., Any], *inputs: Key) -> Key:
        """Add a task that calls `function` with the results of `inputs`."""
        return self.add(Task(new_name("call"), function, *map(TaskRef, inputs)))

    def needed_for(self, keys: Iterable[Key]) -> set[Key]:
        """Return these keys and all that they depend on."""
        needed = set(keys)
        waiting = list(needed)
        while waiting:
            if (node := self.nodes.get(waiting.pop())) is not None:
                new = node.dependencies - needed
                needed |= new
                waiting += new
        return needed

    def culled(self, keys: Iterable[Key]) -> dict[Key, Any]:
        return {key: self.tasks[key] for key in self.needed_for(keys) if key in self.tasks}

    def compute(self, keys: list[Key], **options: Any) -> list[Any]:
        """Compute the keys together, on the scheduler that Dask would use."""
        return list(get_scheduler(cls=da.Array)(self.culled(keys), keys, **options)) if keys else []

    def shuffles(self, keys: Iterable[Key]) -> dict[str, list[Key]]:
        """Return by name the shuffles that these keys depend on, each as the keys of its partitions."""
        found = defaultdict(list)
        for key in self.needed_for(keys):
            # A persisted partition keeps its shuffle's name, but is no longer a task, and its order is fixed.
            if isinstance(self.nodes.get(key), Task) and SHUFFLE_OUTPUT.match(_name(key)):
                found[_name(key)].append(key)
        return {name: sorted(partitions) for name, partitions in found.items()}

    def source_partitions(self, keys: Iterable[Key]) -> int:
        """Return the number of partitions in the largest source that these keys are computed from."""
        sources = (key for key in self.needed_for(keys) if key not in self.nodes or not self.nodes[key].dependencies)
        return max(Counter(map(_name, sources)).values())


class _OrderedStore:
    """A disk shuffle's store, from which rows come back in the order of the partitions that they came from."""

    def __init__(self, store: Any, source: int | None = None) -> None:
        """`source` is the number of the input partition, for a task that writes."""
        self.store = store
        self.source = source

    def append(self, groups: dict[int, Any], **options: Any) -> None:
        tagged = {target: rows.assign(**{_SOURCE_COLUMN: self.source}) for target, rows in groups.items()}
        self.store.append(tagged, **options)

    def get(self, target: int) -> Any:
        rows = self.store.get(target)
        if not len(rows):
            return rows
        sources = rows.pop(_SOURCE_COLUMN).to_numpy()
        return rows.take(np.argsort(sources, kind="stable"))

    def drop(self) -> None:
        self.store.drop()


def order_disk_shuffles(graph: Graph) -> list[Key]:
    """Make every disk shuffle keep the order of its input, as Dask's P2P shuffle does. Return the stores' keys.

    A disk shuffle is a store, a writer for each input partition, a barrier, and a reader for each output partition.
    All but the readers get new keys, so that the user's own graph can still be computed together with ours.
    """
    users = defaultdict(list)
    for key, node in graph.nodes.items():
        for dependency in node.dependencies:
            if _name(dependency).startswith("zpartd-"):
                users[dependency].append(key)
    stores = []
    for old_store, keys in users.items():
        writers = [key for key in keys if _name(key).startswith("shuffle-partition-")]
        readers = set(keys) - set(writers)
        if len(writers) < 2 or not readers:
            continue
        store = graph.add(graph.nodes[old_store].substitute({}, key=new_name("store")))
        stores.append(store)
        renamed = {old_store: graph.add_call(_OrderedStore, store)}
        for writer in writers:
            view = graph.add_call(partial(_OrderedStore, source=writer[1]), store)
            renamed[writer] = graph.add(graph.nodes[writer].substitute({old_store: view}, key=new_name("write")))
        (barrier,) = {key for reader in readers for key in graph.nodes[reader].dependencies} - {old_store}
        renamed[barrier] = graph.add(graph.nodes[barrier].substitute(renamed, key=new_name("barrier")))
        for reader in readers:
            graph.add(graph.nodes[reader].substitute({key: renamed[key] for key in (old_store, barrier)}))
    return stores


def _frames_graph(frames: list[Any]) -> tuple[dict[Key, Any], list[list[Key]]]:
    """Return one graph for several frames, and the keys of each frame's partitions."""
    expression = collections_to_expr(frames)
    optimised = expression.optimize()
    graph = Graph(optimised.__dask_graph__())
    keys = optimised.__dask_keys__()
    if len({frozenset(graph.shuffles(partitions)) for partitions in keys}) == 1:
        return graph.tasks, keys
    # The optimiser may have given each frame its own copy of a shuffle that they shared.
    lowered = expression.lower_completely()
    return lowered.__dask_graph__(), lowered.__dask_keys__()


def joint_graph(collections: dict[str, Any]) -> tuple[Graph, dict[str, list[Key]]]:
    """Return one graph for all the collections, and the keys of each one's chunks."""
    arrays = {name: values for name, values in collections.items() if isinstance(values, da.Array)}
    frames = {name: values for name, values in collections.items() if name not in arrays}
    keys = {name: list(flatten(values.__dask_keys__())) for name, values in arrays.items()}
    tasks: Any = HighLevelGraph.merge(*(values.__dask_graph__() for values in arrays.values()))
    if frames:
        frame_tasks, frame_keys = _frames_graph(list(frames.values()))
        tasks = {**tasks, **frame_tasks}
        keys.update(zip(frames, frame_keys, strict=True))
    elif not any(SHUFFLE_OUTPUT.match(name) for name in set(map(_name, tasks))):  # fusing would rename its tasks
        tasks = collections["X"].__dask_optimize__(tasks, list(keys.values()))
    return Graph(tasks), keys
