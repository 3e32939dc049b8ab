"""Tables with categorical columns: which those are, their levels, and their matrix."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, repeat
from typing import Any, NoReturn

import numpy as np

from ..core.coded import Categorical, Coded
from ..core.schema import MISSING_NAME, Schema, as_list, keys_of
from .factorising import Factorised
from .frames import Table
from .validation import MAX_FEATURES, SMALL_ENTRIES

FROM_DTYPE = "from_dtype"
Levels = dict[int, np.ndarray]  # of each categorical column, by its position


def is_listed(categorical_features: Any) -> bool:
    """Return whether the parameter says which columns are categorical, whatever their dtype."""
    return not (
        categorical_features is None or (isinstance(categorical_features, str) and categorical_features == FROM_DTYPE)
    )


def chosen_columns(table: Table, categorical_features: Any) -> list[int]:
    """Return the positions of the categorical columns, in order."""
    n_columns = table.shape[1]
    if not is_listed(categorical_features):
        return [] if categorical_features is None else list(filter(table.is_categorical, range(n_columns)))
    given = np.asarray(categorical_features, object)
    kinds = {np.dtype(type(item)).kind for item in given.ravel()}
    if given.ndim != 1 or not any(kinds <= set(allowed) for allowed in ("b", "iu", "U")):
        raise ValueError(
            f"categorical_features must be {FROM_DTYPE!r}, None, a list of names or of positions, or a boolean mask; "
            f"got {categorical_features!r}."
        )
    if kinds == {"b"}:
        if len(given) != n_columns:
            raise ValueError(f"The mask categorical_features has {len(given)} entries, but X has {n_columns} columns.")
        return np.flatnonzero(given).tolist()
    if kinds == {"U"}:
        if unknown := [name for name in given if name not in table.labels]:
            cause = "X has no such column" if table.names else "X has no column names; give positions"
            raise ValueError(f"categorical_features names {str(unknown[0])!r}, but {cause}.")
        return sorted({table.labels.index(name) for name in given})
    if outside := [position for position in given if not 0 <= position < n_columns]:
        raise ValueError(f"categorical_features has position {outside[0]}, but X has {n_columns} columns.")
    return sorted(set(map(int, given)))


def _factorised(table: Table, column: int, only_used: bool = False) -> Factorised:
    try:
        return table.factorise(column, only_used)
    except TypeError as error:
        raise ValueError(
            f"The values of the categorical column {table.labels[column]!r} cannot be levels ({error}). "
            "Make them all strings or all numbers."
        ) from None


def _with_missing(levels: np.ndarray) -> np.ndarray:
    return np.fromiter([*as_list(levels), None], object)


def _all_levels(found: Factorised) -> np.ndarray:
    return _with_missing(found.levels) if found.codes.min(initial=0) < 0 else found.levels


def find_levels(table: Table, columns: Iterable[int]) -> Levels:
    """Return the levels that one part of the rows has in those of `columns` that it has."""
    return {column: _all_levels(_factorised(table, column)) for column in columns if column < table.shape[1]}


def _is_sorted(keys: Sequence[Any]) -> bool:
    try:
        return all(earlier < later for earlier, later in pairwise(keys))
    except TypeError:
        return False


class _Union:
    """One column's levels in several parts. They stay sorted if each part's are, and else keep their first order."""

    def __init__(self) -> None:
        self._levels: dict[Any, Any] = {}  # by their keys
        self._is_sorted = True
        self._last: np.ndarray | None = None
        self._is_uniform = True

    def add(self, levels: np.ndarray) -> None:
        if self._last is not None and np.array_equal(levels, self._last):
            return
        self._is_uniform = self._last is None
        self._last = levels
        keys = keys_of(levels)
        self._is_sorted &= _is_sorted([key for key in keys if key is not None])
        self._levels.update(zip(keys, as_list(levels), strict=True))

    def levels(self, column: int) -> np.ndarray:
        if self._is_uniform and self._last is not None:
            return self._last
        keys = [key for key in self._levels if key is not None]
        if len({isinstance(key, str) for key in keys}) > 1 and self._is_sorted:
            raise ValueError(
                f"The categorical column at position {column} has text in some blocks, and numbers in others."
            )
        levels = np.fromiter(map(self._levels.get, sorted(keys) if self._is_sorted else keys), object, len(keys))
        return _with_missing(levels) if None in self._levels else levels


def merged_levels(parts: Iterable[Levels]) -> Levels:
    """Return the levels of all the parts."""
    unions: dict[int, _Union] = {}
    for part in parts:
        for column, levels in part.items():
            unions.setdefault(column, _Union()).add(levels)
    return {column: union.levels(column) for column, union in unions.items()}


def schema_of(table: Table, levels: Levels) -> Schema:
    return Schema(table.names, [levels.get(column) for column in range(table.shape[1])])


def numbers_of(table: Table, column: int, remedy: str) -> np.ndarray:
    """Return a column that must be numeric, or raise an error that gives the `remedy`."""
    if (values := table.numbers(column)) is None:
        raise ValueError(f"Column {table.labels[column]!r} of X is not numeric. {remedy}")
    return values


def _assembled(table: Table, schema: Schema, columns: Sequence[Categorical], remedy: str) -> Coded:
    n_rows = table.shape[0]
    if not n_rows:
        raise ValueError(f"X must have at least one row, got shape {table.shape}.")
    if len(schema) > MAX_FEATURES:
        raise ValueError(f"X has {len(schema)} numeric columns and levels; the limit is {MAX_FEATURES}.")
    numeric = [column for column, levels in enumerate(schema.categories) if levels is None]
    values = [numbers_of(table, column, remedy) for column in numeric]
    is_single = n_rows * len(values) > SMALL_ENTRIES and all(own.dtype == np.float32 for own in values)
    numbers = np.empty((len(values), n_rows), np.float32 if is_single else np.float64)
    for row, own in zip(numbers, values, strict=True):
        row[:] = own
    matrix = Coded.of(numbers, [schema.starts[column] for column in numeric], columns)
    matrix.schema = schema
    return matrix


def first_matrix(table: Table, categorical: Sequence[int], remedy: str) -> Coded:
    """Return the matrix of a table whose own levels are those of the model. `remedy` is for other columns of text."""
    found = {column: _factorised(table, column) for column in categorical}
    schema = schema_of(table, {column: _all_levels(own) for column, own in found.items()})
    columns = []
    for column, (levels, codes) in found.items():
        run = schema.run(column)
        n_levels = run.stop - run.start
        # The code -1 of a missing value takes the table's last entry.
        columns.append(Categorical(codes, n_levels, run.start, np.arange(n_levels) if n_levels > len(levels) else None))
    return _assembled(table, schema, columns, remedy)


def _refuse_level(table: Table, column: int, key: Any) -> NoReturn:
    level = f"a missing value ({MISSING_NAME})" if key is None else f"the level {key!r}"
    raise ValueError(
        f"Column {table.labels[column]!r} has {level}, which did not occur in the fit. With no penalty on that column "
        "the model has no estimate for it. Drop these rows, or fit with a finite C, under which such a level adds "
        "nothing."
    )


def _require_same_kind(table: Table, column: int, keys: Sequence[Any], known: Iterable[Any]) -> None:
    """Refuse text where every level is a number, and the reverse. No value would match, and none would be noticed."""
    given = {isinstance(key, str) for key in keys if key is not None}
    if len(given) != 1:
        return
    (is_text,) = given
    kinds = (isinstance(key, str) for key in known if key is not None)
    if next(kinds, is_text) != is_text and is_text not in kinds:
        now, then = ("text", "numbers") if is_text else ("numbers", "text")
        raise ValueError(
            f"Column {table.labels[column]!r} holds {now}, but its levels in the fit were {then}. Convert it as it "
            "was for the fit."
        )


def _matched(table: Table, schema: Schema, column: int, is_estimated: np.ndarray | None) -> Categorical:
    """Return a column with its values matched to the schema's levels. Any that `is_estimated` denies is an error."""
    levels, codes = _factorised(table, column, only_used=True)
    numbers = schema.level_numbers(column)
    keys = [*keys_of(levels), None]  # the code -1 takes the last
    own = np.fromiter(map(numbers.get, keys, repeat(-1)), np.int64, len(keys))
    if own[:-1].max(initial=-1) < 0:
        _require_same_kind(table, column, keys, numbers)
    if is_estimated is not None:
        is_refused = (own < 0) | ~is_estimated[own]
        if is_refused.any() and (rows := is_refused[codes]).any():
            _refuse_level(table, column, keys[codes[rows.argmax()]])
    run = schema.run(column)
    return Categorical(codes, run.stop - run.start, run.start, own)


def matched_matrix(table: Table, schema: Schema, estimated: Mapping[int, np.ndarray], remedy: str) -> Coded:
    """Return the matrix of a table under a model's schema. A level that the schema lacks has no entry.

    `estimated` holds, for each unpenalised column, the mask of the levels that may appear.
    """
    columns = [_matched(table, schema, column, estimated.get(column)) for column in schema.categorical]
    return _assembled(table, schema, columns, remedy)
