"""A model's strongest terms, as lines of text."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ..estimators.lean_pipeline import steps_of
from ..text.lean import LeanHashedTfidf
from . import escaped, printable

_SELECTOR = re.compile("[\ufe0e\ufe0f]")  # a token by itself, which would otherwise print as nothing
_NOISE = 1e-12  # below this share of a class's largest coefficient, one is a zero with rounding error


def _column_names(before: list[Any], classifier: Any) -> np.ndarray:
    """Return the terms or names of the classifier's columns, or else their numbers."""
    numbers = np.char.add("#", np.arange(np.shape(classifier.coef_)[-1]).astype(str))
    if hasattr(classifier, "feature_names_in_") or hasattr(classifier, "categories_"):
        return classifier.coef_names_
    if not before:
        return numbers
    if isinstance(before[0], LeanHashedTfidf) and not hasattr(before[0], "terms_"):
        warnings.warn(
            "this model was saved without its terms, so their hash buckets are shown; train it again to see words",
            stacklevel=1,
        )
    try:
        names: Any = None
        for step in before:
            names = step.get_feature_names_out(names)
        return names
    except AttributeError:  # which is how scikit-learn says that a step has no names
        warnings.warn(
            "a step of this model keeps no names, so the columns' numbers are shown; HashedTfidf keeps its terms",
            stacklevel=1,
        )
        return numbers


def _rows(coef: Any) -> Iterator[np.ndarray]:
    """Yield each class's coefficients. Two classes share one row, which counts against the first."""
    is_sparse = sparse.issparse(coef)
    coef = sparse.csr_array(coef) if is_sparse else np.atleast_2d(coef)
    for output in range(coef.shape[0]):
        row = coef[[output]].toarray()[0] if is_sparse else coef[output]
        if coef.shape[0] == 1:
            yield -row
        yield row


def strongest_terms(model: Any, classes: list[str], count: int) -> Iterator[str]:
    """Yield the label, the term and the coefficient of each class's `count` largest positive coefficients."""
    *before, classifier = steps_of(model)
    names = _column_names([step for step in before if step not in (None, "passthrough")], classifier)
    for label, row in zip(classes, _rows(classifier.coef_), strict=False):
        columns = np.flatnonzero(row > _NOISE * np.abs(row).max(initial=0))
        if len(columns) > count:
            values = row[columns]
            columns = columns[values >= np.partition(values, -count)[-count]]
        for column in columns[np.argsort(-row[columns], kind="stable")[:count]]:
            term = escaped(_SELECTOR, printable(str(names[column])))
            yield f"{printable(label)}\t{term}\t{row[column]:.3g}"
