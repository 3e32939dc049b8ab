"""How a parallel kernel finds its own part of the work."""

from .jit import helper


@helper(forceinline=True)
def share(part: int, n_parts: int, size: int) -> tuple[int, int]:
    """Return the bounds of one part of range(size)."""
    return size * part // n_parts, size * (part + 1) // n_parts
