"""The figures that `evaluate` prints, summed over batches so that the file may be of any size."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from . import printable


def _ratio(part: float, whole: float) -> str:
    return f"{part / whole:.4f}" if whole else "-"


class Scores:
    """Weighted counts by class. Labels that the model lacks share one more class, never predicted."""

    def __init__(self, classes: list[str]) -> None:
        self._classes = classes
        self._numbers = {name: number for number, name in enumerate(classes)}
        self._true, self._predicted, self._right = np.zeros((3, len(classes) + 1))
        self._loss = 0.0
        self.n_documents = self._n_labels = self._n_right = 0

    def numbered(self, labels: Iterable[str]) -> np.ndarray:
        return np.array([self._numbers.get(label, len(self._classes)) for label in labels], np.int64)

    def add(self, logs: np.ndarray, owners: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> None:
        """Count the labels `truth` against rows `owners` of the log-probabilities."""
        size, guess = len(self._true), logs.argmax(1)[owners]
        self._true += np.bincount(truth, weights, size)
        self._predicted += np.bincount(guess, weights, size)
        self._right += np.bincount(truth, weights * (guess == truth), size)
        known = truth < len(self._classes)
        self._loss -= weights[known] @ logs[owners[known], truth[known]]
        self.n_documents += len(logs)
        self._n_labels += len(truth)
        self._n_right += int((guess == truth).sum())

    def report(self) -> Iterator[str]:
        if unseen := self._true[-1]:
            warnings.warn(
                f"labels that the model never saw have a weight of {unseen:g} in {self.n_documents}; "
                "they count as errors, and are left out of the log-loss",
                stacklevel=1,
            )
        yield f"examples     {self.n_documents}"
        yield f"accuracy     {_ratio(self._right.sum(), self.n_documents)}"
        if self._n_labels > self.n_documents:
            yield f"precision@1  {_ratio(self._n_right, self.n_documents)}"
        yield f"log-loss     {_ratio(self._loss, self._true[:-1].sum())}"
        yield f"\n{'precision':>9}  {'recall':>6}  {'support':>10}  label"
        for name, right, predicted, true in zip(self._classes, self._right, self._predicted, self._true, strict=False):
            support = f"{true:.2f}".removesuffix(".00")
            yield f"{_ratio(right, predicted):>9}  {_ratio(right, true):>6}  {support:>10}  {printable(name)}"
