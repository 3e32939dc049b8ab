"""scikit-learn's one-hot encoder for a model's categorical columns."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..core.schema import Schema


def _categories(levels: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels that have these `numbers` as OneHotEncoder takes them, and the number of each.

    It wants numbers sorted, and missing values last. In a column of objects it tells None from NaN, so both are listed.
    """
    is_missing = np.array([level is None for level in levels[numbers]], np.bool_)
    missing = numbers[is_missing]
    numbers = numbers[~is_missing]
    present = levels[numbers]
    if present.dtype == object and all(isinstance(level, int | float | np.datetime64) for level in present):
        present = np.array(present.tolist())
    if present.dtype.kind not in "biufM":
        absent: list[Any] = [None, np.nan] * len(missing)
        return np.append(present.astype(object), np.array(absent, object)), np.append(numbers, missing.repeat(2))
    if len(missing) and present.dtype.kind in "iu" and len(np.unique(present.astype(np.float64))) < len(present):
        raise ValueError(
            "scikit-learn reads a column of integers with missing values as floats, which cannot tell levels as large "
            f"as {max(present.tolist(), key=abs)} apart. Convert the column to text, and refit."
        )
    order = np.argsort(present)
    absent = [np.datetime64("NaT") if present.dtype.kind == "M" else np.nan] * len(missing)
    return np.append(present[order], absent) if absent else present[order], np.append(numbers[order], missing)


def _example(columns: list[np.ndarray], names: Any) -> Any:
    """Return a table of one row, with the first value of each column."""
    if names is None:
        return np.array([[column[0] for column in columns]], object)
    named = {name: column[:1] for name, column in zip(names, columns, strict=True)}
    if find_spec("pandas"):
        import pandas as pd

        return pd.DataFrame(named)
    import polars as pl

    return pl.DataFrame({name: column.tolist() for name, column in named.items()})


def with_encoder(schema: Schema, estimated: Mapping[int, np.ndarray], model_of: Callable[[np.ndarray], Any]) -> Any:
    """Return a fitted Pipeline of an encoder and `model_of(order)`, where `order` has each output's coefficient.

    The columns in `estimated` are unpenalised, and refuse every level but those of their mask.
    """
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import OneHotEncoder

    steps: list[tuple[str, Any, list[Any]]] = []
    values = []
    order = []
    for column, levels in enumerate(schema.categories):
        selection = [column if schema.names is None else schema.names[column]]
        if levels is None:
            values.append(np.zeros(1))
            order.append(np.array([schema.starts[column]]))
            if steps and steps[-1][1] == "passthrough":
                steps[-1][2].extend(selection)
            else:
                steps.append((f"numbers{column}", "passthrough", selection))
            continue
        is_strict = column in estimated
        categories, numbers = _categories(levels, np.flatnonzero(estimated.get(column, np.ones(len(levels)))))
        values.append(categories)
        order.append(schema.starts[column] + numbers)
        encoder = OneHotEncoder(categories=[categories], handle_unknown="error" if is_strict else "ignore")
        steps.append((f"levels{column}", encoder, selection))
    encode = ColumnTransformer(steps, verbose_feature_names_out=False).fit(_example(values, schema.names))
    return Pipeline([("encode", encode), ("model", model_of(np.concatenate(order)))])
