"""Turning a column of labels or levels into its distinct values and each row's number among them."""

from typing import Any, NamedTuple

import numpy as np

# Whole numbers in a range this narrow, or narrower than their count, are counted, which beats sorting them.
_COUNTED_RANGE = 65_536
_COUNTED_SIZE = 2**30  # the limit on their size, since they are cast to int32


class Factorised(NamedTuple):
    levels: np.ndarray
    codes: np.ndarray  # -1 where the value is missing


def is_missing(value: Any) -> bool:
    """Return whether a value is None, or is not equal to itself, as NaN is not."""
    is_equal = value == value
    return value is None or not (is_equal is True or is_equal is np.True_)


def factorise(values: np.ndarray) -> Factorised:
    """Return the sorted distinct values, and int32 codes. Raise TypeError if objects cannot be hashed or sorted."""
    kind = values.dtype.kind
    if kind in "OT":  # objects, or NumPy's variable-length strings
        return _by_hashing(values)
    if kind in "fmM" and not (is_present := values == values).all():
        levels, present_codes = factorise(values[is_present])
        codes = np.full(len(values), -1, np.int32)
        codes[is_present] = present_codes
        return Factorised(levels, codes)
    if kind in "biuf" and len(values):
        low = values.min().item()
        high = values.max().item()
        is_narrow = low > -_COUNTED_SIZE and high < _COUNTED_SIZE and high - low < max(_COUNTED_RANGE, len(values))
        if is_narrow and (kind != "f" or (values == np.rint(values)).all()):
            return _by_counting(values, int(low), int(high))
    levels = np.unique(values)
    return Factorised(levels, np.searchsorted(levels, values).astype(np.int32))


def _by_counting(values: np.ndarray, low: int, high: int) -> Factorised:
    """Factorise whole numbers, of which `low` is the least and `high` the greatest."""
    codes = values.astype(np.int32)
    if low:
        codes -= low
    n_possible = high - low + 1
    # Both ends occur, so two possible values need no count.
    present = np.arange(n_possible) if n_possible <= 2 else np.flatnonzero(np.bincount(codes))
    if len(present) < n_possible:  # close the gaps
        renumbering = np.searchsorted(present, np.arange(n_possible)).astype(np.int32)
        codes = renumbering[codes]
    return Factorised((present + low).astype(values.dtype), codes)


def _by_hashing(values: np.ndarray) -> Factorised:
    """Factorise objects, so that only the distinct ones are sorted."""
    objects = values.tolist()
    distinct = set(objects)
    missing = set(filter(is_missing, distinct))
    ordered = sorted(distinct - missing)
    numbers = dict(zip(ordered, range(len(ordered)), strict=True)) | dict.fromkeys(missing, -1)
    levels = np.fromiter(ordered, object, len(ordered)) if values.dtype.kind == "O" else np.array(ordered, values.dtype)
    return Factorised(levels, np.fromiter(map(numbers.__getitem__, objects), np.int32, len(objects)))
