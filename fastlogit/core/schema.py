"""The user's columns: their names, their levels, and which coefficients each has."""

import datetime
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

MISSING_NAME = "<NA>"
_PLAIN = {str, int, float, bool, type(None)}


def _key(level: Any) -> Any:
    level = getattr(level, "asm8", level)  # pandas' times and durations as NumPy's, in UTC and with their nanoseconds
    if isinstance(level, datetime.datetime) and level.tzinfo is not None:
        level = level.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(level, datetime.date):
        level = np.datetime64(level)
    if isinstance(level, np.timedelta64):
        level = level.astype("timedelta64[us]").item()
    if isinstance(level, np.datetime64):
        return str(np.datetime_as_string(level, unit="auto"))
    if isinstance(level, np.generic) and level.dtype.kind in "biufU":
        return level.item()
    return level if type(level) in _PLAIN else str(level)


def as_list(levels: np.ndarray) -> list[Any]:
    """Return the levels as Python's objects, except times and durations, which `tolist` may turn into integers."""
    return list(levels) if levels.dtype.kind in "mM" else levels.tolist()


def keys_of(levels: np.ndarray) -> list[Any]:
    """Return what levels are matched and named by: text and numbers as they are, and anything else as text.

    So a date is the same level in every library and unit, and an interval is the same as its label.
    """
    keys = as_list(levels)
    return keys if set(map(type, keys)) <= _PLAIN else list(map(_key, keys))


def _level_name(key: Any) -> str:
    return MISSING_NAME if key is None else str(key)


class Schema:
    """A numeric column has one coefficient, and a categorical one has a run of them, one for each level.

    `categories` holds each column's levels, or None if it is numeric. The level of missing values is None.
    A schema is also the sequence of the coefficients' names.
    """

    def __init__(self, names: Sequence[str] | None, categories: Sequence[np.ndarray | None] | None = None) -> None:
        self.names = names
        self.categories = categories or [None] * (0 if names is None else len(names))
        self._numbers: dict[int, dict[Any, int]] = {}

    @cached_property
    def starts(self) -> list[int]:
        """Each column's first coefficient, and then their total."""
        return [0, *accumulate(1 if levels is None else len(levels) for levels in self.categories)]

    @cached_property
    def categorical(self) -> list[int]:
        """The categorical columns."""
        return [column for column, levels in enumerate(self.categories) if levels is not None]

    def example_row(self, estimated: Mapping[int, np.ndarray]) -> list[Any]:
        """Return values that the model accepts. `estimated` has the mask of the levels that it does, if not all."""
        return [
            0.0 if levels is None else levels[estimated[column].argmax() if column in estimated else 0]
            for column, levels in enumerate(self.categories)
        ]

    def run(self, column: int) -> slice:
        """Return the coefficients of a column."""
        return slice(self.starts[column], self.starts[column + 1])

    def column_name(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]

    def level_numbers(self, column: int) -> dict[Any, int]:
        """Return the number of each level of a categorical column, by its key."""
        if column not in self._numbers:
            levels = self.categories[column]
            assert levels is not None
            self._numbers[column] = dict(zip(keys_of(levels), range(len(levels)), strict=True))
        return self._numbers[column]

    @cached_property
    def _lookalikes(self) -> dict[int, set[str]]:
        """For each column of objects, the names of its levels that are not text. Text that equals one is quoted."""
        return {
            column: {_level_name(key) for key in keys_of(levels) if not isinstance(key, str)}
            for column, levels in enumerate(self.categories)
            if levels is not None and levels.dtype == object
        }

    def _coef_names(self, column: int, which: slice = slice(None)) -> list[str]:
        name = self.column_name(column)
        if (levels := self.categories[column]) is None:
            return [name]
        taken = self._lookalikes.get(column, ())
        return [f"{name}[{repr(key) if key in taken else _level_name(key)}]" for key in keys_of(levels[which])]

    def coef_names(self) -> list[str]:
        return [name for column in range(len(self.categories)) for name in self._coef_names(column)]

    def __len__(self) -> int:
        return self.starts[-1]

    def column_of(self, coefficient: int) -> int:
        return bisect_right(self.starts, coefficient) - 1

    def label_of(self, coefficient: int) -> str:
        """Return a coefficient's column as a message shows it: its name in quotes, or its position."""
        column = self.column_of(coefficient)
        return repr(column if self.names is None else self.names[column])

    def __getitem__(self, coefficient: int) -> str:
        column = self.column_of(coefficient)
        level = coefficient - self.starts[column]
        return self._coef_names(column, slice(level, level + 1))[0]

    def by_coefficient(self, name: str, given: Any, default: float) -> Any:
        """Return the parameter `name` with an entry for each coefficient, if it is `given` by name or by column."""
        if isinstance(given, Mapping):
            return self._by_name(name, given, default)
        if self.names is not None and hasattr(given, "keys") and set(given.keys()) == set(self.names):
            given = given[list(self.names)]  # a pandas Series or frame, whose labels may be in another order
        if self.categorical and np.shape(given)[-1:] == (len(self.categories),):
            return np.repeat(np.asarray(given), np.diff(self.starts), axis=-1)
        return given

    def _by_name(self, name: str, given: Mapping[Any, Any], default: float) -> np.ndarray:
        runs: dict[Any, Any] = {self.column_name(column): self.run(column) for column in range(len(self.categories))}
        levels = {} if given.keys() <= runs.keys() else {own: at for at, own in enumerate(self.coef_names())}
        values = np.full(len(self), default)
        for key in sorted(given, key=lambda key: key not in runs):  # a level's value overrides its column's
            if key not in runs and key not in levels:
                raise ValueError(f"{name} names {key!r}, which is neither a column of X nor one of coef_names_.")
            if not isinstance(given[key], int | float | np.number):
                raise ValueError(f"{name} must give a number for {key!r}, got {given[key]!r}.")
            values[runs[key] if key in runs else levels[key]] = given[key]
        return values
