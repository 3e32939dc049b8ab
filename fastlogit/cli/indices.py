"""Matching the indices of a LIBSVM file to a model's columns."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..io.examples import Examples
from ..io.lines import line_error
from ..io.svmlight import shifted
from ..io.svmlight_dialects import WEIGHT_ADVICE
from ..text.lean import LeanSeenColumns
from .data import DataFile


def checked_for_weights(blocks: Iterator[Examples], name: str, classes: list[str]) -> Iterator[Examples]:
    """Warn if each row without a label has an index that is a class, so that it could start with `label:weight`."""
    indices = [int(label) for label in classes if label.isdecimal()]
    is_doubtful = None  # until a row without a label is met; once False, it stays so
    for examples in blocks:
        is_unlabelled = examples.label_counts == 0
        if is_unlabelled.any() and is_doubtful is not False:
            X = examples.inputs
            rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[np.isin(X.indices, indices)]
            is_doubtful = bool(np.isin(np.flatnonzero(is_unlabelled), rows).all())
        yield examples
    if is_doubtful:
        warnings.warn(
            f"{name}: lines that start with a pair were read as having no label; give --weighted if the pair is "
            "XGBoost's label:weight, or else start each line with any label",
            stacklevel=1,
        )


def aligned(
    blocks: Iterator[Examples], data: DataFile, first_step: Any, remembered: dict[str, Any], stated: int | None
) -> Iterator[Examples]:
    """Yield the file's blocks with the columns that the model expects. `stated` is the user's `--first-index`.

    The format does not say whether indices start at 0 or 1. Unless the user does, they are taken to start as they did
    in training, and signs of the contrary are reported.
    """
    if isinstance(first_step, LeanSeenColumns):
        offset = int(not first_step.zero_based)  # the index that training read into column 0
        lowest, highest = (first_step.columns_[[0, -1]] + offset).tolist()
        trained = remembered.get("first_index", min(lowest, 1))  # where the training file's indices started
        width = highest + 1 - offset
    else:  # the model does not record where indices start, so the user has stated it
        offset = trained = highest = stated or 0
        width = first_step.n_features_in_
    first = trained if stated is None else stated
    has_zero = False
    top = -1
    for examples in blocks:
        X = examples.inputs
        is_zero = X.indices == 0
        has_zero |= bool(is_zero.any())
        top = max(top, X.shape[1] - 1)
        if first == 1 and has_zero and (stated is None or offset):
            row = np.searchsorted(X.indptr, is_zero.argmax(), side="right") - 1
            cause = "index 0 in a file read as 1-based; give --first-index 0 if this file counts from 0"
            if not offset:
                cause += " and the training file from 1, or --first-index 1 to keep the indices as they are"
            raise line_error(data.name, examples.lines[row], cause + ("" if row in examples.owners else WEIGHT_ADVICE))
        yield examples._replace(inputs=shifted(X, trained - first - offset, width))
    if stated is None and first == 0 and not has_zero and top == highest + 1 and not data.states_counts:
        warnings.warn(
            f"{data.name} has no index 0 and goes up to {top}, while training went from 0 to {highest}; "
            "give --first-index 1 if this file counts from 1, or else --first-index 0",
            stacklevel=1,
        )
