"""The columns of a pandas frame, a Polars frame or an array, one at a time, as numbers or as levels and codes."""

import sys
from abc import ABC, abstractmethod
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .factorising import Factorised, factorise, is_missing


class NumericFrame(NamedTuple):
    values: np.ndarray
    names: list[str]


def library_of(X: Any) -> str | None:
    """Return "pandas" or "polars" if X is a frame of that library."""
    for library in ("pandas", "polars"):
        if isinstance(X, getattr(sys.modules.get(library), "DataFrame", ())):
            return library
    return None


def _text_names(X: Any) -> list[str] | None:
    """Return a frame's names, if they are distinct strings."""
    names = X.columns if isinstance(X.columns, list) else X.columns.tolist()
    return names if set(map(type, names)) == {str} and len(set(names)) == len(names) else None


def numeric_frame(X: Any) -> NumericFrame | None:
    """Return the contents of a non-empty frame of plain numbers with distinct text names."""
    library = library_of(X)
    if library is None or 0 in X.shape or (names := _text_names(X)) is None:
        return None
    if library == "polars":
        if not all(kind.is_float() or kind.is_integer() for kind in set(X.dtypes)):
            return None
        values = X.to_numpy()
    else:
        kinds = X.dtypes.tolist()
        if not all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
            return None
        values = X.to_numpy(np.result_type(*set(kinds)))
    return NumericFrame(values, names) if values.dtype.kind in "fiub" else None


def _as_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return an array that holds only numbers and missing values in a numeric dtype, and None for any other."""
    if values.dtype.kind in "fiub":
        return values
    if values.dtype.kind != "O":
        return None
    objects = values.tolist()
    if not all(isinstance(value, Number | np.bool_) or is_missing(value) for value in objects):
        return None
    return np.array([np.nan if is_missing(value) else value for value in objects], np.float64)


class Table(ABC):
    """`labels` are the columns' names as the user has them, and `names` are those if they are distinct strings."""

    shape: tuple[int, int]
    labels: list[Any]
    names: list[str] | None = None

    @abstractmethod
    def is_categorical(self, column: int) -> bool:
        """Return whether the column's dtype says so."""

    @abstractmethod
    def has_numeric_dtype(self, column: int) -> bool: ...

    @abstractmethod
    def numbers(self, column: int) -> np.ndarray | None:
        """Return the column's values, with NaN for the missing ones, or None unless they are all numbers."""

    @abstractmethod
    def factorise(self, column: int, only_used: bool = False) -> Factorised:
        """Return the column's levels and codes. With `only_used`, categories that no row has may be left out."""


class _Array(Table):
    def __init__(self, X: Any) -> None:
        self._values = X if isinstance(X, np.ndarray) else np.array(X, object)
        if self._values.ndim != 2:
            raise ValueError(f"X must be two-dimensional, got shape {self._values.shape}.")
        self._values = np.asarray(self._values)
        self.shape = self._values.shape
        self.labels = list(range(self.shape[1]))

    def is_categorical(self, column: int) -> bool:
        return False

    def has_numeric_dtype(self, column: int) -> bool:
        return self._values.dtype.kind in "fiub"

    def numbers(self, column: int) -> np.ndarray | None:
        return _as_numbers(self._values[:, column])

    def factorise(self, column: int, only_used: bool = False) -> Factorised:
        return factorise(self._values[:, column])


class _Pandas(Table):
    def __init__(self, X: Any) -> None:
        self._pandas = sys.modules["pandas"]
        self._arrays = [series.array for _, series in X.items()]
        self.shape = X.shape
        self.labels = X.columns.tolist()
        self.names = _text_names(X)

    def is_categorical(self, column: int) -> bool:
        return isinstance(self._arrays[column], self._pandas.Categorical)

    def has_numeric_dtype(self, column: int) -> bool:
        return bool(self._pandas.api.types.is_numeric_dtype(self._arrays[column].dtype))

    def numbers(self, column: int) -> np.ndarray | None:
        array = self._arrays[column]
        if self.has_numeric_dtype(column) and not isinstance(array, self._pandas.arrays.NumpyExtensionArray):
            return array.to_numpy(np.float64, na_value=np.nan)
        return _as_numbers(np.asarray(array))

    def factorise(self, column: int, only_used: bool = False) -> Factorised:
        array = self._arrays[column]
        if not self.is_categorical(column):
            codes, levels = self._pandas.Series(array, copy=False).factorize(sort=True)
            return Factorised(np.asarray(levels), codes.astype(np.min_scalar_type(-len(levels) - 1)))
        if only_used and len(array) < len(array.categories):
            array = array.remove_unused_categories()
        return Factorised(np.array(array.categories), array.codes)


class _Polars(Table):
    def __init__(self, X: Any) -> None:
        self._polars = sys.modules["polars"]
        self._series = X.get_columns()
        self.shape = X.shape
        self.labels = self.names = X.columns

    def is_categorical(self, column: int) -> bool:
        return isinstance(self._series[column].dtype, self._polars.Categorical | self._polars.Enum)

    def has_numeric_dtype(self, column: int) -> bool:
        dtype = self._series[column].dtype
        return bool(dtype.is_numeric() or dtype == self._polars.Boolean)

    def numbers(self, column: int) -> np.ndarray | None:
        series = self._series[column]
        if not (self.has_numeric_dtype(column) or series.null_count() == len(series)):
            return None
        return (series if series.dtype.is_float() else series.cast(self._polars.Float64)).to_numpy()

    def factorise(self, column: int, only_used: bool = False) -> Factorised:
        polars = self._polars
        series = self._series[column]
        if not (self.is_categorical(column) or series.dtype == polars.String):
            levels, present_codes = factorise(series.drop_nulls().to_numpy())  # nulls would turn integers to floats
            codes = np.full(len(series), -1, present_codes.dtype)
            codes[series.is_not_null().to_numpy()] = present_codes
            return Factorised(levels, codes)
        if not isinstance(series.dtype, polars.Enum) or (only_used and len(series) < len(series.dtype.categories)):
            # A Categorical's own list is shared by the whole process, and has no order, so its values are sorted.
            series = series.cast(polars.Enum(series.unique().drop_nulls().cast(polars.String).sort()))
        codes = series.to_physical()
        codes = codes.cast(polars.Int32).fill_null(-1) if series.null_count() else codes
        return Factorised(series.dtype.categories.to_numpy(), codes.to_numpy())


def as_table(X: Any) -> Table:
    if library := library_of(X):
        return _Pandas(X) if library == "pandas" else _Polars(X)
    return _Array(X)
