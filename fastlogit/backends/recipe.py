"""How checked rows become the back end of a fit, whether they are all of its rows or one piece."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..core.families import Family
from ..core.matrix import NO_OFFSET, NO_VALUES
from ..kernels.families import Targets
from .base import Rows
from .device import backend_of
from .memory import Memory
from .pieces import Piece, recode


@dataclass(frozen=True)
class Recipe:
    """What was decided from all the rows, and is applied alike to every piece of them."""

    family: Family
    classes: np.ndarray
    class_factors: np.ndarray | None  # multiply each class's sample weights; None if no row has a weight
    columns: np.ndarray | None = None  # those to keep, if not all
    edits: tuple[Callable[[Memory], Memory], ...] = ()  # applied to the finished back end; see `Chunked.without_fading`

    def narrow(self, piece: Piece) -> Piece:
        """Return the piece with only the columns to keep."""
        return piece if self.columns is None else piece._replace(matrix=piece.matrix.take_columns(self.columns))

    def backend(self, narrowed: Piece, memory: float | None = None) -> Memory:
        """Return the back end of a piece that `narrow` has returned."""
        codes = recode(narrowed, self.classes)
        weight = NO_VALUES
        if self.class_factors is not None:
            weight = self.class_factors[codes]
            if narrowed.weight is not None:
                weight *= narrowed.weight
        offset = NO_OFFSET if narrowed.offset is None else np.ascontiguousarray(narrowed.offset.T)
        data = backend_of(Rows(narrowed.matrix, Targets(codes, weight, offset)), self.family, memory=memory)
        for edit in self.edits:
            data = edit(data)
        return data

    def restrict(self, columns: np.ndarray) -> "Recipe":
        """Keep only `columns` of those kept so far. There must be no edits, which refer to all of those."""
        assert not self.edits
        return replace(self, columns=columns if self.columns is None else self.columns[columns])
