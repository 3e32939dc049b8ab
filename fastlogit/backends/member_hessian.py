"""A softmax's Hessian on a few of its coefficients, for which each class has columns of its own."""

from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from ..core import threads
from ..core.matrix import Matrix

# Enough for BLAS to reach its speed.
_STRIP_ROWS = 512  # of X
_PANEL_ROWS = 192  # of the Hessian


def _design(matrix: Matrix, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the transpose of [X - centre, 1], for some of X's columns."""
    values = matrix.take_columns(columns).to_array()
    design = np.ones((len(columns) + 1, matrix.shape[0]))
    design[:-1] = (values.toarray() if sparse.issparse(values) else values).T
    design[:-1] -= centre[columns, None]
    return design


def member_hessian(
    matrix: Matrix, members: np.ndarray, centre: np.ndarray, diagonal: np.ndarray, roots: np.ndarray
) -> np.ndarray:
    """Return the Hessian of the centred columns on the coefficients that `members` marks, output by output.

    Each row adds x x' times diagonal[k] to the block of class k, and times -roots[k] * roots[l] to that of k and l.
    """
    outputs, features = np.nonzero(members.T)
    size = len(features)
    columns = np.flatnonzero(members[:-1].any(axis=1))
    places = np.searchsorted(columns, features)  # the intercept's is the last
    classes = [slice(*ends) for ends in pairwise(np.searchsorted(outputs, np.arange(members.shape[1] + 1)))]
    panels = [slice(start, min(start + _PANEL_ROWS, size)) for start in range(0, size, _PANEL_ROWS)]
    hessian = np.zeros((size, size))
    blocks = [np.zeros_like(hessian[own, own]) for own in classes]  # added apart, so that nothing cancels

    def subtract_panel(weighted: np.ndarray, panel: slice) -> None:
        hessian[panel, : panel.stop] -= weighted[panel] @ weighted[: panel.stop].T

    def add_block(design: np.ndarray, rows: slice, k: int) -> None:
        blocks[k] += (design[classes[k]] * diagonal[k, rows]) @ design[classes[k]].T

    for start in range(0, matrix.shape[0], _STRIP_ROWS):
        rows = slice(start, start + _STRIP_ROWS)
        design = _design(matrix.take_rows(rows), columns, centre)[places]
        threads.each(partial(add_block, design, rows), range(len(classes)))
        design *= roots[outputs, rows]
        threads.each(partial(subtract_panel, design), reversed(panels))
    for panel in panels:
        hessian[: panel.start, panel] = hessian[panel, : panel.start].T
    for own, block in zip(classes, blocks, strict=True):
        hessian[own, own] = block
    return hessian
