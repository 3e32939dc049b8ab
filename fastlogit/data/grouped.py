"""Counts and probabilities as targets: each row is repeated for each class it has, and weighs that count."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from ..core.families import family_for
from ..core.matrix import Matrix
from .dataset import Dataset, Preparation, as_piece, prepare
from .validation import as_offset, as_weights, check_length, finite_floats, refuse_values


class Groups(NamedTuple):
    counts: np.ndarray  # (n_groups, n_classes)
    rows: np.ndarray  # the group of each repeated row

    def constants(self, weight: np.ndarray) -> tuple[float, float]:
        """Return the log of the counts' orderings, and the saturated log-likelihood without it.

        `weight` is that of the repeated rows. Probabilities have no orderings.
        """
        counts = self.counts[self.counts > 0]
        trials = self.counts.sum(axis=1)[self.rows]
        saturated = float(xlogy(weight, counts / trials).sum())
        if (counts != np.rint(counts)).any():
            return 0.0, saturated
        return float(weight @ (gammaln(trials + 1) / trials - gammaln(counts + 1) / counts)), saturated


def _as_counts(successes: Any, trials: Any, n_rows: int) -> np.ndarray:
    counts = finite_floats(successes, "successes")
    if counts.ndim not in (1, 2) or not counts.size:
        raise ValueError(f"successes must have shape (n_rows,) or (n_rows, n_classes), got {counts.shape}.")
    check_length("successes", len(counts), n_rows)
    if counts.min() < 0:
        raise ValueError("successes cannot be negative.")
    if counts.size > n_rows:
        if trials is not None:
            raise ValueError("With a column of successes for each class, the trials are their sum; omit trials.")
        return counts
    counts = counts.ravel()
    total = finite_floats(1.0 if trials is None else trials, "trials")
    if total.shape not in ((), (n_rows,)):
        raise ValueError(f"trials must be a number or have shape ({n_rows},), got {total.shape}.")
    if (over := counts > total).any():
        limit = "1, and no trials are given" if trials is None else "trials"
        raise ValueError(f"successes exceeds {limit}: see row {over.argmax()}.")
    return np.column_stack([total - counts, counts])


def prepare_groups(
    matrix: Matrix, dtype: Any, successes: Any, trials: Any, sample_weight: Any, offset: Any, preparation: Preparation
) -> tuple[Dataset, Groups]:
    """Check grouped targets and build their dataset."""
    n_rows = matrix.shape[0]
    counts = _as_counts(successes, trials, n_rows)
    if not (seen := np.asarray(counts.any(axis=0))).all():
        raise ValueError(f"Every class must occur, but class {seen.argmin()} has no count in any row.")
    if not np.isfinite(matrix.scores(np.zeros((matrix.shape[1] + 1, 1)))).all():
        refuse_values(matrix)  # here, while the rows still have the user's numbers
    rows, y = np.nonzero(counts)
    weight = counts[rows, y]
    if (factors := as_weights(sample_weight, n_rows)) is not None:
        weight *= factors[rows]
    if offset is not None:
        offset = as_offset(offset, n_rows, family_for(len(seen)).n_outputs).T[rows]
    repeated = matrix if np.array_equal(rows, np.arange(n_rows)) else matrix.take_rows(rows)
    piece = as_piece(repeated, dtype, y, weight, offset)._replace(schema=matrix.schema)
    return prepare(piece, preparation), Groups(counts, rows)
