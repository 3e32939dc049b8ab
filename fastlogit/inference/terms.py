"""What the columns of a summarised model are called, and which of them are the levels of one categorical column."""

from typing import NamedTuple

import numpy as np

from ..core.schema import Schema


class Levels(NamedTuple):
    """The indicators of one categorical column."""

    name: str
    columns: np.ndarray  # their places among the model's columns
    reference: str | None  # the term that is held at zero and has no column, if any is


class Terms(NamedTuple):
    names: list[str]  # of the model's columns
    categorical: tuple[Levels, ...] = ()


def column_names(schema: Schema | None, n_features: int) -> list[str]:
    return [f"x{j}" for j in range(n_features)] if schema is None else schema.coef_names()
