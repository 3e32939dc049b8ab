"""Which levels of unpenalised categorical columns a fit leaves at zero.

A column's indicators add up to a constant, so with an intercept and no penalty only their differences are defined.
As in R's and statsmodels' treatment coding, the first level is the reference, and the others are contrasts with it.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.families import row_weights
from ..data.dataset import Dataset
from ..solvers.penalty import Penalty


class Baseline(NamedTuple):
    dataset: Dataset  # without the reference levels, and without those that do not occur
    references: dict[int, int]  # the coefficient of each column's reference level, by the column's position
    occurs: dict[int, np.ndarray]  # for each unpenalised categorical column, whether each level has a row with weight


def _column_weights(part: Any) -> list[np.ndarray]:
    part.count_passes(0.5)
    return [part.matrix.weighted_sums(row_weights(part.targets)[None])[:-1, 0]]


def kept_columns(dataset: Dataset, occurs: dict[int, np.ndarray], references: Iterable[int] = ()) -> np.ndarray:
    """Return the places in `coef_` of all but the `references` and the levels that do not occur."""
    is_kept = np.ones(dataset.n_features, np.bool_)
    for column, does_occur in occurs.items():
        assert dataset.schema is not None
        is_kept[dataset.schema.run(column)] = does_occur
    is_kept[list(references)] = False
    return np.flatnonzero(is_kept)


def find_baseline(dataset: Dataset, penalty: Penalty) -> Baseline | None:
    """Return the dataset on which this penalty's optimum is unique, or None if it leaves no categorical column free."""
    schema = dataset.schema
    if schema is None or not schema.categorical or dataset.columns is not None or penalty.is_everywhere:
        return None
    is_free = np.zeros(dataset.n_features, np.bool_)
    is_free[penalty.unpenalised_features] = True
    columns = [column for column in schema.categorical if is_free[schema.run(column)].all()]
    if not columns:
        return None
    (weights,) = dataset.backend.map_sum(_column_weights)
    occurs = {column: weights[schema.run(column)] > 0 for column in columns}
    # With no free intercept, the first column keeps every level, and so takes its place.
    contrasted = columns if penalty.has_free_intercept else columns[1:]
    references = {column: schema.starts[column] + int(occurs[column].argmax()) for column in contrasted}
    kept = kept_columns(dataset, occurs, references.values())
    return Baseline(replace(dataset, backend=dataset.backend.restrict(kept), columns=kept), references, occurs)
