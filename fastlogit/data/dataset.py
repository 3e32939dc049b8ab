"""Training data prepared once, wherever its rows are, and the map between the solvers' coefficients and the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..backends.base import Backend
from ..backends.pieces import Piece
from ..backends.recipe import Recipe
from ..core import costs, tuning
from ..core.families import family_for
from ..core.links import LOGIT, Link
from ..core.matrix import Matrix, Sparse
from ..core.schema import Schema
from .foreign import readable
from .targets import class_factors, require_two_classes, scaled_factors, warn_if_regression
from .validation import OVERFLOW_MESSAGE, as_offset, as_weights, check_length, encode_labels, refuse_values

# What a usual fit holds beyond X and a Hessian. docs/deployment.md states the most.
_COEFFICIENT_ARRAYS = 12
_ROW_ARRAYS = 3
_ALWAYS_AVAILABLE = 2**27  # bytes: less is not worth asking the system about


class Preparation(NamedTuple):
    """The parameters of a model that shape its data."""

    link: Link = LOGIT
    class_weight: Any = None
    drops_empty_columns: bool = True


class Overview(NamedTuple):
    """What preparing a fit needs to know of all its rows."""

    classes: np.ndarray
    class_totals: np.ndarray | None  # of the sample weights; None if neither rows nor classes have weights
    n_rows: int
    n_features: int
    n_pieces: int
    n_entries: int
    used_columns: Callable[[], np.ndarray] | None  # None unless the rows are sparse
    schema: Schema | None = None


@dataclass
class Dataset:
    backend: Backend
    classes: np.ndarray
    n_features: int
    dtype: Any  # that the fitted coefficients should have
    weight_scale: float = 1.0  # the back end's weights are the true ones over this
    columns: np.ndarray | None = None  # those the back end keeps, if it dropped empty ones
    schema: Schema | None = None  # of the user's columns, if they have names or levels
    n_reads: int | None = None  # passes over the user's blocks, if the back end holds them all and reads no more

    @property
    def n_passes(self) -> float:
        return float(self.backend.n_passes if self.n_reads is None else self.n_reads)

    @property
    def coef_shape(self) -> tuple[int, int]:
        """That of `coef_`."""
        return self.backend.family.n_outputs, self.n_features

    @property
    def n_kept(self) -> int:
        """How many features the back end has."""
        return self.n_features if self.columns is None else len(self.columns)

    def keep(self, per_feature: np.ndarray) -> np.ndarray:
        """Return the entries of the back end's columns."""
        return per_feature if self.columns is None else per_feature[self.columns]

    def original(self, columns: np.ndarray) -> np.ndarray:
        """Return the user's numbers for some of the back end's columns."""
        return columns if self.columns is None else self.columns[columns]

    def pack(self, coef: Any, intercept: Any) -> np.ndarray:
        """Turn `coef_` and `intercept_` into the solvers' (features + 1, outputs) array."""
        return np.vstack([self.keep(np.asarray(coef).T), intercept], dtype=np.float64)

    def unpack(self, coef: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `coef_` and `intercept_`. After a sparse fit `coef_` is Fortran-ordered, as sparse rows read it."""
        features = coef[:-1].astype(dtype, copy=False)
        if self.columns is not None:
            kept = features
            features = np.zeros((self.n_features, coef.shape[1]), dtype)
            features[self.columns] = kept
        intercept = coef[-1].astype(dtype)
        if len(intercept) == 1 or self.backend.sizes.is_sparse:  # one row is in both orders
            return features.T, intercept
        return features.T.copy(), intercept

    def refuse_values(self) -> NoReturn:
        """Name the cause of sums that are not finite."""
        if (rows := self.backend.whole) is not None:
            refuse_values(rows.matrix, self.columns, self.schema)
        raise ValueError(OVERFLOW_MESSAGE)


def columns_worth_keeping(overview: Overview, n_outputs: int) -> np.ndarray | None:
    """Return the sparse columns that have entries, if leaving out the others saves more than copying X costs."""
    # Each piece clears and adds up sums for all the coefficients.
    sums_size = overview.n_features * n_outputs * overview.n_pieces
    is_wide = tuning.EMPTY_COEFFICIENT_WEIGHT * sums_size > overview.n_entries > 0
    if overview.used_columns is None or not is_wide or overview.n_features <= tuning.EMPTY_MIN_FEATURES:
        return None
    if overview.schema and overview.schema.categorical:  # fitting/levels.py chooses among levels
        return None
    used = overview.used_columns()
    return used if len(used) < tuning.EMPTY_MAX_USED_SHARE * overview.n_features else None


def require_memory(n_bytes: float, cause: str) -> None:
    """Refuse a job that cannot fit in this machine's memory. `cause` says what takes the room, and what to do."""
    if n_bytes > _ALWAYS_AVAILABLE and n_bytes > (available := costs.machine_bytes()):
        raise ValueError(
            f"This fit needs about {n_bytes / 2**30:,.1f} GiB of memory, and at most {available / 2**30:,.1f} GiB "
            f"is available: {cause}"
        )


def make_dataset(
    overview: Overview, preparation: Preparation, dtype: Any, make_backend: Callable[[Recipe], Backend]
) -> Dataset:
    """Choose the family, the weights and the columns of a fit, and build its back end."""
    classes = overview.classes
    require_two_classes(classes)
    warn_if_regression(len(classes), overview.n_rows)
    family = family_for(len(classes), preparation.link)
    factors = None
    weight_scale = 1.0
    if overview.class_totals is not None:
        factors = class_factors(preparation.class_weight, classes, overview.class_totals)
        require_two_classes(classes, factors * overview.class_totals)
        factors, weight_scale = scaled_factors(factors, overview.class_totals, overview.n_rows)
    columns = columns_worth_keeping(overview, family.n_outputs) if preparation.drops_empty_columns else None
    n_kept = overview.n_features if columns is None else len(columns)
    n_numbers = _COEFFICIENT_ARRAYS * n_kept + _ROW_ARRAYS * overview.n_rows // overview.n_pieces
    if (n_bytes := 8 * n_numbers * family.n_outputs) > _ALWAYS_AVAILABLE:  # a tiny fit notices the formatting
        remedy = "Check that y holds labels, not measurements." if len(classes) > 2 else "Use fewer columns."
        sizes = f"{len(classes):,} classes, {overview.n_rows:,} rows and {n_kept:,} features"
        require_memory(n_bytes, f"it has {sizes}. {remedy}")
    backend = make_backend(Recipe(family, classes, factors, columns))
    return Dataset(backend, classes, overview.n_features, dtype, weight_scale, columns, overview.schema)


def as_piece(matrix: Matrix, dtype: Any, y: Any, sample_weight: Any, offset: Any, block: int = 0) -> Piece:
    """Check the labels, weights and offsets of `matrix`. The offset may have any number of columns."""
    n_rows = matrix.shape[0]
    classes, codes = encode_labels(y)
    check_length("y", len(codes), n_rows)
    if offset is not None:
        offset = readable(offset, "offset")
        offset = as_offset(offset, n_rows, np.shape(offset)[-1] if np.ndim(offset) > 1 else 1).T
    weight = as_weights(sample_weight, n_rows)
    return Piece(block, matrix, classes, codes, weight, offset, dtype, matrix.schema)


def prepare(piece: Piece, preparation: Preparation) -> Dataset:
    """Return the dataset of rows in memory."""
    matrix = piece.matrix
    has_weights = piece.weight is not None or preparation.class_weight is not None
    overview = Overview(
        piece.classes,
        np.bincount(piece.codes, piece.weight).astype(np.float64) if has_weights else None,
        *matrix.shape,
        n_pieces=1,
        n_entries=matrix.n_entries,
        used_columns=matrix.used_columns if isinstance(matrix, Sparse) else None,
        schema=piece.schema,
    )

    def make_backend(recipe: Recipe) -> Backend:
        if piece.offset is not None and piece.offset.shape[1] != recipe.family.n_outputs:
            as_offset(piece.offset, piece.n_rows, recipe.family.n_outputs)  # raises, naming the shape
        return recipe.backend(recipe.narrow(piece))

    return make_dataset(overview, preparation, piece.dtype, make_backend)
