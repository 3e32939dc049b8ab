"""Rows that stay on the workers of a Dask cluster.

Each worker's chunks become one *share*, a list of pieces. A pass is a *round*: one task for each share. Shares are
results of tasks and are never changed, so the scheduler rebuilds those of a lost worker, and the round carries on.

An evaluation goes from `Chunked.evaluate` (chunked.py) through `Workers.map_sum` and `Cluster.round` to the workers.
There `_add_share` makes a `Memory` back end of each piece, and adds up their sums.
"""

import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import dask
import numpy as np
from distributed import Client, Future, get_worker, wait

from ..core import threads, tuning
from .base import Backend
from .chunked import Chunked, Job, add_to
from .pieces import Piece, batched
from .recipe import Recipe
from .survey import Survey


class _Share:
    """The pieces of one worker."""

    def __init__(self, pieces: list[Piece], n_bytes: int) -> None:
        self.pieces = pieces
        self.n_bytes = n_bytes

    def __sizeof__(self) -> int:
        # Only what was copied: a worker that counted its chunks twice would spill them too soon.
        return self.n_bytes


def _task(payload: bytes, *data: Any) -> Any:
    """Run a function on as many threads as the worker was given, or as the user allows."""
    function, n_jobs = pickle.loads(payload)
    own = get_worker().state.nthreads
    if n_jobs is None:
        n_threads = own
    elif n_jobs > 0:
        n_threads = min(own, n_jobs)
    else:  # counted back from all, as in joblib
        n_threads = max(own + 1 + n_jobs, 1)
    with threads.team(n_threads), np.errstate(all="ignore"):
        return function(*data)


def _some_values(X: Any) -> np.ndarray:
    """Return a view of a chunk's values, or of its first column's."""
    return np.asarray(
        X.iloc[:, 0] if hasattr(X, "iloc") else X if isinstance(X, np.ndarray) else getattr(X, "data", ())
    )


def _share(read: Callable[[Any], Iterator[Piece]], piece_bytes: int, blocks: list[Any]) -> _Share:
    """Check one worker's numbered `blocks`, and cut or join them into pieces."""
    pieces = list(batched(read(blocks), piece_bytes))
    chunks = {number: X for number, (X, *_) in blocks}
    n_bytes = 0
    for piece in pieces:
        is_view = np.may_share_memory(piece.matrix.layout[0], _some_values(chunks[piece.block]))
        n_bytes += piece.n_bytes - (piece.matrix.n_bytes if is_view else 0)
    return _Share(pieces, n_bytes)


def _survey(budget: float, share: _Share) -> Survey:
    n_bytes = sum(piece.n_bytes for piece in share.pieces)
    seed = share.pieces[0].block if share.pieces else 0  # so that the shares draw independently
    survey = Survey(min(budget, tuning.DASK_SAMPLE_SHARE * n_bytes), seed)
    for piece in share.pieces:
        survey.add(piece)
    return survey.finish()


def _narrow(recipe: Recipe, share: _Share) -> _Share:
    pieces = [recipe.narrow(piece) for piece in share.pieces]
    return _Share(pieces, sum(piece.matrix.n_bytes for piece in pieces))


def _add_share(recipe: Recipe, job: Job, share: _Share) -> list[Any]:
    total: list[Any] = []
    for piece in share.pieces:
        add_to(total, job(recipe.backend(piece)))
    return total


class Cluster:
    """Blocks persisted on a cluster, grouped by the worker that holds them."""

    def __init__(
        self,
        client: Client,
        blocks: Sequence[Sequence[Any]],
        read: Callable[[Any], Iterator[Piece]],
        piece_bytes: int,
        n_jobs: int | None,
    ) -> None:
        """`blocks` are tuples of futures and plain values, X first. `read` takes a list of numbered ones."""
        self.client = client
        self.n_jobs = n_jobs
        self.n_rounds = 0
        self._blocks = blocks  # holding the futures keeps the chunks on the workers
        wait([block[0] for block in blocks])
        homes = client.who_has([block[0] for block in blocks])
        groups: dict[str, list[Any]] = {}
        for number, block in enumerate(blocks):
            holders = sorted(homes.get(block[0].key) or [""])  # none if it failed, or its worker was just lost
            home = min(holders, key=lambda worker: len(groups.get(worker, ())))
            groups.setdefault(home, []).append([number, list(block)])
        payload = self._pack(partial(_share, read, piece_bytes))
        self.shares = [
            client.submit(
                _task, payload, group, key=_key("share"), workers=home or None, allow_other_workers=bool(home)
            )
            for home, group in groups.items()
        ]

    def _pack(self, function: Callable[..., Any]) -> bytes:
        """Pickle a function once, rather than have Dask search and pickle its arrays for every task."""
        return cloudpickle.dumps((function, self.n_jobs))

    def submit(self, name: str, function: Callable[[_Share], Any], shares: list[Future]) -> list[Future]:
        # Coefficients travel inside the tasks on purpose: scattered data would be lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TiB"}):
            payloads = [self._pack(function)] * len(shares)
            return self.client.map(_task, payloads, shares, key=[_key(name) for _ in shares])

    def round(self, function: Callable[[_Share], Any], shares: list[Future]) -> list[Any]:
        """Return the result of `function` on each share."""
        self.n_rounds += 1
        return self.client.gather(self.submit("round", function, shares))

    def survey(self, budget: float) -> Survey:
        return Survey.combine(self.round(partial(_survey, budget / len(self.shares)), self.shares))


def _key(name: str) -> str:
    return f"fastlogit-{name}-{uuid.uuid4().hex}"


class Workers(Chunked):
    """A cluster's rows."""

    def __init__(self, cluster: Cluster, survey: Survey, recipe: Recipe, memory: float) -> None:
        super().__init__(survey, recipe, memory, fetch_work=tuning.DASK_ROUND_WORK * len(cluster.shares))
        self._cluster = cluster
        self._shares = cluster.shares
        if recipe.columns is not None:  # the workers keep a narrowed copy
            self._shares = cluster.submit("columns", partial(_narrow, recipe), cluster.shares)

    @property
    def n_passes(self) -> float:
        return self._cluster.n_rounds

    def map_sum(self, job: Job) -> list[Any]:
        recipe = replace(self.recipe, columns=None)  # the shares are narrowed already
        total: list[Any] = []
        for sums in self._cluster.round(partial(_add_share, recipe, job), self._shares):
            if sums:  # a share may have no rows
                add_to(total, sums)
        return total

    def restrict(self, columns: np.ndarray) -> Backend:
        return Workers(self._cluster, self.survey, self.recipe.restrict(columns), self._memory)
