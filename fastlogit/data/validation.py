"""Checks on users' data, and its conversion to what the kernels read. Input is never written to."""

from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from ..core import threads
from ..core.devices import DeviceMatrix
from ..core.halves import BFLOAT16, is_bfloat16, is_half, widened
from ..core.matrix import NO_OFFSET, Dense, Matrix, Sparse, frozen
from ..core.schema import Schema
from ..kernels.sparse_entries import largest_index
from .factorising import factorise
from .foreign import is_dask as is_dask
from .foreign import readable, unwrapped

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# These types are read in place once a converted copy would be large; smaller arrays share the float kernels.
_IN_PLACE = tuple(map(np.dtype, (np.bool_, np.uint8, np.int16, np.int32, np.int64)))
_IN_PLACE_IF_DENSE = (np.dtype(np.float16), BFLOAT16)
_IN_PLACE_ENTRIES = 500_000
# Up to this many entries, X is copied to float64 in C order, or to float64 CSR with 32-bit indices. The copy takes a
# megabyte or so, and every small input then shares the same compiled kernels.
SMALL_ENTRIES = 2**17
_TINY_ENTRIES = 2**15
_UNSIGNED: dict[Any, Any] = {np.dtype(np.int32): np.dtype(np.uint32), np.dtype(np.int64): np.dtype(np.uint64)}
_SCANNED_ENTRIES = 4_000_000  # at a time, in the search for a value that is not finite
_CONTINUOUS_MESSAGE = "Unknown label type: continuous. For probabilities or counts, use fit_grouped."
_FILL_IN = "Replace such values, for instance with sklearn.impute.SimpleImputer, or drop their rows."
OVERFLOW_MESSAGE = "Input X contains a value too large: its products overflow. Rescale the largest columns."
MAX_FEATURES = 2**31 - 2  # with the intercept, the largest int32


def is_plain(X: Any) -> bool:
    """Return whether X is a non-empty real matrix with no column names, which needs no general conversion."""
    is_array = isinstance(X, np.ndarray) and type(X) in (np.ndarray, np.memmap)
    is_matrix = (is_array or sparse.issparse(X)) and X.ndim == 2 and 0 not in X.shape
    return is_matrix and (X.dtype.kind in "fiub" or is_bfloat16(X.dtype))


def is_tiny(X: Any) -> bool:
    """Return whether X is a NumPy array or a CSR matrix with too few entries to share among threads."""
    values = X.data if type(X) in (sparse.csr_array, sparse.csr_matrix) else X
    return type(values) is np.ndarray and values.size <= _TINY_ENTRIES


def result_dtype(X: Any) -> type:
    """Return the dtype of coefficients and predictions: float32 for float32 input, and float64 for any other."""
    return np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64


def _kernel_values(values: np.ndarray) -> np.ndarray:
    """Return `values` in a dtype that the kernels read, converting them only if need be."""
    is_small = values.size <= SMALL_ENTRIES
    if values.dtype in _FLOATS:
        return np.asarray(values, np.float64, order="C") if is_small else values
    if is_bfloat16(values.dtype) and values.dtype.isnative:
        values = values.view(BFLOAT16)
    in_place = _IN_PLACE + _IN_PLACE_IF_DENSE if values.ndim == 2 else _IN_PLACE
    if values.dtype in in_place and values.size > _IN_PLACE_ENTRIES:
        return values.view(np.uint8) if values.dtype.kind == "b" else values
    if is_half(values.dtype):
        return _kernel_values(widened(values))
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    return values.astype(np.float64 if is_small else result_dtype(values), order="C")


def as_matrix(X: Any) -> Matrix:
    """Return an array-like or a sparse matrix in a layout. Its values are checked by the pass that reads them."""
    if isinstance(X, np.ndarray) or not sparse.issparse(X):
        X = np.asarray(unwrapped(X))
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be two-dimensional with at least one row and one column, got shape {X.shape}.")
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(f"X has {X.shape[1]} features; the limit is {MAX_FEATURES}.")
    if isinstance(X, np.ndarray):
        return Dense(_kernel_values(X))
    check_structure(X)
    if X.format != "csr":
        X = X.tocsr()
        check_structure(X)
    indices = X.indices if X.indices.dtype in _UNSIGNED else X.indices.astype(np.int64)
    if len(indices) <= SMALL_ENTRIES:
        indices = indices.astype(np.int32, copy=False)  # they are below MAX_FEATURES
    return Sparse.from_csr(_kernel_values(X.data), indices, X.indptr, X.shape[1])


def _malformed(X: Any, cause: str) -> NoReturn:
    raise ValueError(f"X is a malformed {X.format.upper()} matrix: {cause}.")


def _check_indices(X: Any, indices: np.ndarray, limit: int, name: str) -> None:
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        _malformed(X, f"its {name} must be a one-dimensional integer array")
    indices = np.ascontiguousarray(indices, None if indices.dtype in _UNSIGNED else np.int64)
    unsigned = frozen(indices.view(_UNSIGNED[indices.dtype]))  # negative ones become huge
    largest = np.zeros(threads.parts(len(indices)), unsigned.dtype)
    threads.run(largest_index, len(largest), unsigned, largest)
    sign_bit = 2 ** (8 * indices.itemsize - 1)  # the least that a negative index becomes
    if len(indices) and max(largest.tolist()) >= min(limit, sign_bit):
        _malformed(X, f"its {name} must lie in [0, {limit}), but span [{indices.min()}, {indices.max()}]")


def check_structure(X: Any) -> None:
    """Raise unless every index of the sparse X is in range. SciPy's conversions crash on those that are not."""
    if X.ndim != 2:
        return
    if X.format == "coo":
        for indices, limit, name in zip(X.coords, X.shape, ("row indices", "column indices"), strict=True):
            if indices.shape != X.data.shape:
                _malformed(X, f"its {name} and data differ in length")
            _check_indices(X, indices, limit, name)
    elif X.format in ("csr", "csc", "bsr"):
        height, width = X.blocksize if X.format == "bsr" else (1, 1)
        n_major, n_minor = X.shape[::-1] if X.format == "csc" else (X.shape[0] // height, X.shape[1] // width)
        indptr = X.indptr
        if indptr.shape != (n_major + 1,) or indptr.dtype.kind not in "iu":
            _malformed(X, f"indptr must hold {n_major + 1} integers")
        if indptr[0] != 0 or (n_major > 1 and (indptr[1:] < indptr[:-1]).any()):
            _malformed(X, "indptr must start at 0 and never decrease")
        if X.data.ndim != (3 if X.format == "bsr" else 1) or not 0 <= indptr[-1] <= min(len(X.data), len(X.indices)):
            _malformed(X, "indptr points outside data or indices")
        _check_indices(X, X.indices[: indptr[-1]], n_minor, "indices")
    elif X.format == "lil" and list(map(len, X.rows)) != list(map(len, X.data)):
        _malformed(X, "its rows and data differ in length")


def _first_not_finite(matrix: Matrix) -> tuple[int, int, float] | None:
    """Return the row, the column and the value of the first entry that is NaN or infinite."""
    if isinstance(matrix, DeviceMatrix):
        return matrix.first_not_finite()
    n_rows = matrix.shape[0]
    step = matrix.rows_holding(_SCANNED_ENTRIES)
    for start in range(0, n_rows, step):
        piece = matrix.take_rows(slice(start, start + step)).to_array()
        values = piece.data if sparse.issparse(piece) else piece.ravel()
        is_finite = np.isfinite(values)
        if is_finite.all():
            continue
        at = int(is_finite.argmin())
        if sparse.issparse(piece):
            i, j = (axis[at] for axis in piece.tocoo().coords)
        else:
            i, j = divmod(at, piece.shape[1])
        return start + i, j, values[at]
    return None


def refuse_values(matrix: Matrix, numbers: np.ndarray | None = None, schema: Schema | None = None) -> NoReturn:
    """Raise an error that says why a result is not finite: where X holds NaN or infinity, or else that it overflows.

    If the matrix has only some of the user's columns, `numbers` says which, and `schema` is that of them all.
    """
    if (found := _first_not_finite(matrix)) is None:
        raise ValueError(OVERFLOW_MESSAGE)
    row, j, value = found
    what = "NaN" if np.isnan(value) else "infinity"
    column = int(j if numbers is None else numbers[j])
    if (schema := schema or matrix.schema) is None:
        raise ValueError(f"Input X contains {what} at row {row}, column {column}.")
    raise ValueError(f"Input X contains {what} at row {row}, column {schema.label_of(column)}. {_FILL_IN}")


def check_length(name: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows}, {name} has {length}."
        )


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each row's class number."""
    y = np.asarray(readable(y, "y"))
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {y.shape} instead.")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if y.dtype.kind == "f":
        if not np.isfinite(y).all():
            raise ValueError(f"Input y contains {'NaN' if np.isnan(y).any() else 'infinity'}.")
        if (y != np.rint(y)).any():
            raise ValueError(_CONTINUOUS_MESSAGE)
    try:
        classes, codes = factorise(y)
    except TypeError as error:
        raise ValueError(
            f"Unknown label type: y has missing labels, or labels that cannot be sorted ({error})."
        ) from None
    if y.dtype.kind in "OTmM" and codes.min(initial=0) < 0:
        raise ValueError("Input y contains NaN or None (a missing label).")
    if y.dtype.kind == "O" and any(isinstance(label, float) and not label.is_integer() for label in classes):
        raise ValueError(_CONTINUOUS_MESSAGE)
    return classes, codes


def as_floats(values: Any, name: str) -> np.ndarray:
    """Return a float64 copy of `values`, which must be numbers."""
    values = readable(values, name)
    try:
        return np.array(values, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def finite_floats(values: Any, name: str) -> np.ndarray:
    """Return a float64 copy of `values`, which must be finite numbers."""
    array = as_floats(values, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains {'NaN' if np.isnan(array).any() else 'infinity'}.")
    return array


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return a checked copy of the sample weights."""
    if sample_weight is None:
        return None
    weight = finite_floats(sample_weight, "sample_weight")
    if weight.ndim == 0:
        weight = np.full(n_rows, weight)
    if weight.ndim != 1:
        raise ValueError(f"sample_weight must be one-dimensional, got shape {weight.shape}.")
    check_length("sample_weight", len(weight), n_rows)
    if weight.min(initial=0) < 0:
        raise ValueError("Negative values in data passed to `sample_weight`: weights cannot be negative.")
    return weight


def as_start(values: Any, name: str, shapes: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """Return checked starting coefficients, which may have any of `shapes`. One row may be given flat."""
    start = np.atleast_2d(finite_floats(values, name))
    if start.shape not in shapes:
        raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, got {start.shape}.")
    return start


def as_offset(offset: Any, n_rows: int, n_outputs: int) -> np.ndarray:
    """Return the offset as (n_outputs, n_rows), or empty if there is none."""
    if offset is None:
        return NO_OFFSET
    values = finite_floats(offset, "offset")
    usual_shape = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
    if values.shape not in (usual_shape, (n_rows, n_outputs)):
        raise ValueError(f"offset must have shape {usual_shape}, got {values.shape}.")
    return np.ascontiguousarray(values.reshape(n_rows, n_outputs).T)
