"""A progress bar for the parts of inference that can take long."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

_PATIENCE = 2.0  # seconds of work after which a terminal or a notebook gets a bar

Item = TypeVar("Item")


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def tracked(items: Sequence[Item], task: str, verbose: bool = False) -> Iterator[Item]:
    """Yield `items`. Count them on standard error if `verbose`, or else once a person has been kept waiting."""
    deadline = time.monotonic() + _PATIENCE
    for n_done, item in enumerate(items):
        if verbose or (time.monotonic() > deadline and _is_watched()):
            from tqdm import tqdm

            yield from tqdm(items[n_done:], f"fastlogit: {task}", len(items), leave=verbose, initial=n_done)
            return
        yield item
