"""How much memory a piece of a test takes."""

import contextlib
import tracemalloc
from types import SimpleNamespace


@contextlib.contextmanager
def traced():
    """Yield an object whose `peak`, once the block has ended, is the most bytes that the block held."""
    usage = SimpleNamespace()
    tracemalloc.start()
    try:
        yield usage
        usage.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
