"""The proximal terms on common columns, in the table of dual epochs. solvers/anchoring.py states the method.

The epochs' own coefficients are those of the shortened columns: the table's entries, less what an L1 penalty absorbs. A
*pull* is a proximal term's gradient over alpha. The dual point would rather have w + pull than w.
"""

from typing import NamedTuple

import numpy as np

from .jit import kernel
from .thresholds import soft_threshold

# The sums of each output. The first is 2 / alpha times its term of the duality gap, and the second is the same in the
# shortened columns. The third is what the coefficients' squares have beyond those of the epochs' own.
N_SUMS = 3
PULLS, SHORTENED_PULLS, EXTRA_SQUARES = range(N_SUMS)


class Anchored(NamedTuple):
    """Each has an entry for each anchored column."""

    columns: np.ndarray
    thresholds: np.ndarray  # of the shortened columns; zeros with no L1 penalty
    stiffness: np.ndarray
    factors: np.ndarray  # by which the columns are shortened
    anchors: np.ndarray  # (columns, outputs)


@kernel
def add_pulls(anchored: Anchored, table: np.ndarray, sums: np.ndarray) -> None:
    """Add up `sums`, shaped (N_SUMS, outputs)."""
    for at in range(len(anchored.columns)):
        stored = table[anchored.columns[at]]
        threshold, stiffness, factor = anchored.thresholds[at], anchored.stiffness[at], anchored.factors[at]
        for k in range(len(stored)):
            own = np.float64(soft_threshold(stored[k], threshold))
            pull = stiffness * (own * factor - anchored.anchors[at, k])
            sums[PULLS, k] += pull**2
            sums[SHORTENED_PULLS, k] += (pull * factor) ** 2
            sums[EXTRA_SQUARES, k] += (factor**2 - 1) * own**2


@kernel
def move_anchors(anchored: Anchored, new_factors: np.ndarray, table: np.ndarray, copies: np.ndarray) -> None:
    """Move the anchors to the coefficients, and rewrite the table and its `copies` for the `new_factors`."""
    for at in range(len(anchored.columns)):
        j = anchored.columns[at]
        stored = table[j]
        threshold, stiffness, factor = anchored.thresholds[at], anchored.stiffness[at], anchored.factors[at]
        inverse, new_inverse = 1 / factor, 1 / new_factors[at]
        for k in range(len(stored)):
            own = soft_threshold(stored[k], threshold)
            coef = own * factor
            pull = stiffness * (coef - anchored.anchors[at, k]) + (stored[k] - own) * inverse
            anchored.anchors[at, k] = coef
            stored[k] = coef * new_inverse + pull * new_factors[at]
        for copy in range(len(copies)):
            for k in range(len(stored)):
                copies[copy, j, k] = stored[k]
