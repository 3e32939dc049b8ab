"""Seeded shuffles and draws of rows."""

from typing import Any

import numpy as np

from .jit import helper, kernel
from .simd import item


@helper(forceinline=True)
def next_random(state: Any) -> tuple[Any, Any]:
    """Step Knuth's 64-bit linear congruential generator; return its state and 32 random bits."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, np.int64(state >> np.uint64(32))


@kernel
def shuffle(seed: int, run: int, order: np.ndarray) -> None:
    """Shuffle `order` in place, as runs of `run` consecutive entries. A shorter last run stays last."""
    state = np.uint64(seed)
    for i in range(len(order) // run - 1, 0, -1):
        state, bits = next_random(state)
        other = (bits * (i + 1)) >> 32
        for step in range(run):
            here = i * run + step
            there = other * run + step
            order[here], order[there] = order[there], order[here]


@kernel
def draw_by_class(y: np.ndarray, rates: np.ndarray, chosen: np.ndarray) -> int:
    """Draw each row with its class's rate; write the rows to `chosen` and return how many."""
    state = np.uint64(1)
    n_chosen = 0
    for i in range(len(y)):
        state, bits = next_random(state)
        chosen[n_chosen] = i
        n_chosen += item(rates, y[i]) * 2.0**32 > bits
    return n_chosen
