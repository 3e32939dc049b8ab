"""What every reader gives the command line: rows, each with any number of labels."""

import itertools
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from .lines import FormatError


class Examples(NamedTuple):
    """Documents or rows of features. Label i belongs to `inputs[owners[i]]`, and `owners` is sorted."""

    inputs: Any  # a list of texts, or a CSR matrix
    labels: np.ndarray
    owners: np.ndarray
    lines: np.ndarray  # the line of the file on which each row starts
    is_row: np.ndarray  # for each record of the file, False if it is blank or a comment
    row_weights: np.ndarray | None = None

    @property
    def label_counts(self) -> np.ndarray:
        return np.bincount(self.owners, minlength=len(self.lines))

    @property
    def shares(self) -> np.ndarray:
        """A weight for each label, such that each row's add up to 1."""
        return 1.0 / self.label_counts[self.owners]

    def labelled(self) -> Self:
        """Return the rows that have a label."""
        has_label = self.label_counts > 0
        if has_label.all():
            return self
        inputs = self.inputs
        is_row = self.is_row.copy()
        is_row[self.is_row] = has_label
        return self._replace(
            inputs=list(itertools.compress(inputs, has_label)) if isinstance(inputs, list) else inputs[has_label],
            owners=np.cumsum(has_label)[self.owners] - 1,
            lines=self.lines[has_label],
            is_row=is_row,
            row_weights=None if self.row_weights is None else self.row_weights[has_label],
        )


class Documents:
    """Collects documents one at a time."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._labels: list[str] = []
        self._owners: list[int] = []
        self._lines: list[int] = []
        self._is_row: list[bool] = []

    def add(self, line: int, text: str, labels: Iterable[str]) -> None:
        for label in labels:
            self._labels.append(sys.intern(label))  # one object for each label, however many rows it has
            self._owners.append(len(self._texts))
        self._texts.append(text)
        self._lines.append(line)
        self._is_row.append(True)

    def add_blank(self) -> None:
        self._is_row.append(False)

    def finish(self) -> Examples:
        return Examples(
            self._texts,
            np.array(self._labels, object),
            np.array(self._owners, np.int64),
            np.array(self._lines, np.int64),
            np.array(self._is_row, np.bool_),
        )


def joined(blocks: Iterable[Examples]) -> Examples:
    """Return one or more blocks of documents as one."""
    parts = list(blocks)
    if len(parts) == 1:
        return parts[0]
    starts = itertools.accumulate((len(part.lines) for part in parts), initial=0)
    return Examples(
        [text for part in parts for text in part.inputs],
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.owners + start for part, start in zip(parts, starts, strict=False)]),
        np.concatenate([part.lines for part in parts]),
        np.concatenate([part.is_row for part in parts]),
    )


class Mentions:
    """Counts the lines that have some flaw, for one warning at the end of the file."""

    def __init__(self) -> None:
        self.count = 0
        self._first = 0

    def add(self, lines: np.ndarray) -> None:
        if len(lines) and not self.count:
            self._first = lines[0]
        self.count += len(lines)

    def warn(self, name: str, flaw: str) -> None:
        if self.count:
            others = f" and {self.count - 1:,} more" * (self.count > 1)
            warnings.warn(f"{name}, line {self._first}{others}: {flaw}", stacklevel=2)


def with_labels(blocks: Iterable[Examples], name: str, lack: str, keep_all: bool = False) -> Iterator[Examples]:
    """Yield the blocks that have rows. Unless `keep_all`, rows without a label are skipped, as fastText skips them.

    `lack` says, in the terms of the file's format, that a row has no label.
    """
    unlabelled = Mentions()
    n_rows = 0
    for block in blocks:
        n_rows += len(block.lines)
        unlabelled.add(block.lines[block.label_counts == 0])
        kept = block if keep_all else block.labelled()
        if len(kept.lines):
            yield kept
    if not n_rows:
        raise FormatError(f"{name}: the file has no rows")
    if unlabelled.count == n_rows:
        raise FormatError(f"{name}: no row has a label ({lack})")
    if not keep_all:
        unlabelled.warn(name, f"skipped, because {lack}")
