"""The labels that `predict` prints, and the figures that `evaluate` sums over batches of a file of any size."""

import math
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from . import printable


class Choice(NamedTuple):
    """Which labels are predicted: the `k` likeliest of those that have at least the probability `threshold`."""

    k: int
    threshold: float = 0.0

    def of(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and columns of the chosen log-probabilities: by row, then the likeliest first."""
        floor = math.log(self.threshold) if self.threshold else -math.inf
        if self.k == 1:
            columns = logs.argmax(1)
            rows = np.flatnonzero(logs[np.arange(len(logs)), columns] >= floor)
            return rows, columns[rows]
        is_candidate = logs >= floor
        if self.k < logs.shape[1]:
            is_candidate &= logs >= np.partition(logs, -self.k)[:, [-self.k]]
        rows, columns = np.nonzero(is_candidate)
        columns = columns[np.lexsort((-logs[rows, columns], rows))]
        is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < self.k  # there may be ties for the last place
        return rows[is_kept], columns[is_kept]


def _ratio(part: float, whole: float) -> str:
    return f"{part / whole:.4f}" if whole else "-"


class _Tally:
    """For each label, how often it is true, how often predicted, and how often both."""

    def __init__(self, size: int) -> None:
        self.true, self.predicted, self.right = np.zeros((3, size))

    def add(self, true: np.ndarray, predicted: np.ndarray, is_found: np.ndarray, weights: np.ndarray | None) -> None:
        size = len(self.true)
        self.true += np.bincount(true, weights, size)
        self.predicted += np.bincount(predicted, weights, size)
        self.right += np.bincount(true, is_found if weights is None else is_found * weights, size)


class Scores:
    """Counts by label. Labels that the model lacks share one more number, which is never predicted.

    Parameters
    ----------
    classes : list of str
    multilabel : bool
        Whether the probabilities are independent.
    choice : Choice
        The predictions for F1.
    top_k : int or None
        Precision and recall are given at 1 and at this.
    """

    def __init__(self, classes: list[str], multilabel: bool, choice: Choice, top_k: int | None) -> None:
        self._classes = classes
        self._numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes)}
        self._multilabel = multilabel
        self._choice = choice
        self._top_k = top_k
        self._unseen: set[str] = set()
        self._counts = _Tally(len(classes) + 1)
        self._shares = _Tally(len(classes) + 1)  # of the likeliest class, where a row's labels share a weight of 1
        self._hits = dict.fromkeys((1, top_k or 1), 0)  # the true labels among the k likeliest
        self._loss = 0.0
        self._n_rows = 0
        self._n_exact = 0

    def numbered(self, labels: Iterable[str]) -> np.ndarray:
        labels = list(labels)
        self._unseen.update(label for label in labels if label not in self._numbers)
        return np.array([self._numbers.get(label, len(self._classes)) for label in labels], np.int64)

    def add(self, logs: np.ndarray, owners: np.ndarray, truth: np.ndarray, shares: np.ndarray) -> None:
        """Count the labels `truth` against rows `owners` of the log-probabilities."""
        n_rows = len(logs)

        def is_among(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            is_chosen = np.zeros((n_rows, len(self._classes) + 1), np.bool_)
            is_chosen[rows, columns] = True
            return is_chosen[owners, truth]

        self._n_rows += n_rows
        for k in self._hits:
            self._hits[k] += int(is_among(*Choice(k).of(logs)).sum())
        rows, columns = self._choice.of(logs)
        is_found = is_among(rows, columns)
        self._counts.add(truth, columns, is_found, None)
        if self._multilabel:
            # A row's predicted and true labels are the same if their numbers add up to twice those that they share.
            sizes = np.bincount(rows, minlength=n_rows) + np.bincount(owners, minlength=n_rows)
            self._n_exact += int(np.count_nonzero(sizes == 2 * np.bincount(owners, is_found, n_rows)))
        else:
            guess = logs.argmax(1)[owners]
            self._shares.add(truth, guess, guess == truth, shares)
            known = truth < len(self._classes)
            self._loss -= shares[known] @ logs[owners[known], truth[known]]

    def report(self) -> Iterator[str]:
        n_labels = self._counts.true.sum()
        table = self._counts if self._multilabel else self._shares
        if unseen := self._counts.true[-1]:
            warnings.warn(
                f"{unseen:,.0f} of the {n_labels:,.0f} labels are ones that the model never saw, such as "
                f"{min(self._unseen)!r}; they count as errors"
                + ("" if self._multilabel else ", except in the log-loss"),
                stacklevel=1,
            )
        figures = {"examples": str(self._n_rows)}
        figures["accuracy"] = _ratio(self._n_exact if self._multilabel else table.right.sum(), self._n_rows)
        if not self._multilabel:
            figures["log-loss"] = _ratio(self._loss, table.true[:-1].sum())
        if self._top_k or self._multilabel or n_labels > self._n_rows:
            for k, hits in self._hits.items():
                figures[f"precision@{k}"] = _ratio(hits, self._n_rows * min(k, len(self._classes)))
                figures[f"recall@{k}"] = _ratio(hits, n_labels)
        figures["micro-F1"], figures["macro-F1"] = self._f1()
        yield from (f"{name:<12} {figure}" for name, figure in figures.items())
        yield f"\n{'precision':>9}  {'recall':>6}  {'support':>10}  label"
        for name, right, predicted, true in zip(self._classes, table.right, table.predicted, table.true, strict=False):
            support = f"{true:.2f}".removesuffix(".00")
            yield f"{_ratio(right, predicted):>9}  {_ratio(right, true):>6}  {support:>10}  {printable(name)}"

    def _f1(self) -> tuple[str, str]:
        """Return F1 = 2 right / (true + predicted) of all labels together, and the mean of each label's.

        As in scikit-learn, a class that is neither true nor predicted is left out of the mean, while such a label of a
        multilabel model counts as 0.
        """
        counts = self._counts
        sizes = counts.true + counts.predicted
        n_known = len(self._classes) if self._multilabel else int(np.count_nonzero(sizes[:-1]))
        each = 2 * counts.right / np.maximum(sizes, 1)
        return _ratio(2 * counts.right.sum(), sizes.sum()), _ratio(each.sum(), n_known + len(self._unseen))
