"""The largest scores of each row of a block, by a heap whose root is the worst of those kept."""

from typing import Any

import numpy as np

from .jit import helper
from .simd import item


@helper(forceinline=True)
def _is_worse(score: Any, label: Any, other_score: Any, other_label: Any) -> bool:
    return score < other_score or (score == other_score and label > other_label)


@helper
def _replace_root(kept: np.ndarray, labels: np.ndarray, size: int, score: Any, label: Any) -> None:
    """Drop the root of the heap in the first `size` places, and add a score with its label."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_worse(kept[child + 1], labels[child + 1], kept[child], labels[child]):
            child += 1
        if not _is_worse(kept[child], labels[child], score, label):
            break
        kept[at] = kept[child]
        labels[at] = labels[child]
        at = child
    kept[at] = score
    labels[at] = label


@helper
def select_largest(scores: np.ndarray, kept: np.ndarray, labels: np.ndarray) -> None:
    """Fill `kept` and `labels`, both (rows, k), with the largest of `scores`, which is (labels, block rows).

    They end in descending order, with ties by lowest label. Even if a score is NaN, every label is in range.
    """
    n_rows, size = kept.shape
    for i in range(n_rows):
        for place in range(size):
            kept[i, place] = -np.inf
            labels[i, place] = 0
    for label in range(len(scores)):
        for i in range(n_rows):
            score = item(scores, label * scores.shape[1] + i)
            if score > item(kept, i * size):
                _replace_root(kept[i], labels[i], size, score, np.int64(label))
    for i in range(n_rows):  # heapsort moves the worst to the end
        for last in range(size - 1, 0, -1):
            worst_score = kept[i, 0]
            worst_label = labels[i, 0]
            _replace_root(kept[i], labels[i], last, kept[i, last], labels[i, last])
            kept[i, last] = worst_score
            labels[i, last] = worst_label
