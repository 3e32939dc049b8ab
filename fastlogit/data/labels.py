"""Targets with many labels, each of which is a binary problem."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .targets import warn_if_regression
from .validation import check_structure, encode_labels, finite_floats


class Labels(NamedTuple):
    """The positive rows of each binary problem."""

    positives: sparse.csc_array  # (n_rows, n_labels), of True, with sorted and distinct row numbers
    classes: np.ndarray
    codes: np.ndarray | None  # each row's class number, or None if a row may have any number of labels


def _by_label(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csc_array:
    return sparse.csc_array((np.ones(len(rows), np.bool_), (rows, columns)), shape=shape)


def from_classes(y: np.ndarray) -> Labels:
    """Return the problems of one label a row. As in scikit-learn, two classes or one make only that of the second."""
    classes, codes = encode_labels(y)
    n_rows = len(codes)
    warn_if_regression(len(classes), n_rows)
    if len(classes) > 2:
        return Labels(_by_label(np.arange(n_rows), codes, (n_rows, len(classes))), classes, codes)
    rows = np.flatnonzero(codes)
    return Labels(_by_label(rows, np.zeros_like(rows), (n_rows, 1)), classes, codes)


def as_array(y: Any) -> Any:
    """Return y as a NumPy array or, if it is sparse and has several columns, as a checked sparse matrix."""
    if not sparse.issparse(y):
        try:
            return np.asarray(y)
        except ValueError as error:
            raise ValueError(
                f"y must be an indicator matrix or have one label a row ({error}). "
                "sklearn.preprocessing.MultiLabelBinarizer turns lists of labels into a matrix."
            ) from None
    try:
        check_structure(y)
    except ValueError as error:
        raise ValueError(str(error).replace("X is", "y is", 1)) from None
    return y if y.ndim == 2 and y.shape[1] > 1 else y.toarray()


def from_indicators(y: Any) -> Labels:
    """Return a problem for each column of a matrix that `as_array` gave. A label that is stored twice is present."""
    if y.dtype.kind == "O":
        y = finite_floats(y, "y")
    if y.dtype.kind not in "biuf":
        raise ValueError(f"A y with several columns must be an indicator matrix of 0 and 1, got dtype {y.dtype}.")
    if sparse.issparse(y):
        entries = y.tocoo(copy=True)
        if not np.isin(entries.data, (0, 1)).all():
            entries.sum_duplicates()
        entries.eliminate_zeros()
        rows, columns = entries.coords
        values = entries.data
    else:
        rows, columns = np.nonzero(y)
        values = y[rows, columns]
    if (is_wrong := values != 1).any():
        at = is_wrong.argmax()
        raise ValueError(
            "A y with several columns must be an indicator matrix of 0 and 1, but it contains "
            f"{'NaN' if np.isnan(values[at]) else values[at]} at row {rows[at]}, column {columns[at]}."
        )
    return Labels(_by_label(rows, columns, y.shape), np.arange(y.shape[1]), None)
