"""What `train` notices about the labels and texts on its first pass, and tells the user before it fits."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..io.examples import Examples, Mentions
from .data import DataFile

_MANY = 0.1  # of the rows


class Survey:
    def __init__(self, data: DataFile) -> None:
        self.counts: Counter[Any] = Counter()  # the rows that have each label
        self._data = data
        self._n_rows = 0
        self._n_with_several = 0
        self._without_text = Mentions()

    def inputs(self, blocks: Iterable[Examples]) -> Iterator[Any]:
        """Yield the inputs of each block, and report once the last has been taken."""
        for examples in blocks:
            self._add(examples)
            yield examples.inputs
        self._report()

    def _add(self, examples: Examples) -> None:
        self.counts.update(examples.labels.tolist())
        self._n_rows += len(examples.lines)
        self._n_with_several += int(np.count_nonzero(examples.label_counts > 1))
        if self._data.is_text:
            self._without_text.add(examples.lines[[not text or text.isspace() for text in examples.inputs]])

    def _report(self) -> None:
        self._without_text.warn(self._data.name, "the text is empty")
        for message in (self._several_labels(), self._data.is_text and self._similar_labels()):
            if message:
                warnings.warn(f"{self._data.name}: {message}", stacklevel=1)

    def _several_labels(self) -> str | None:
        data = self._data
        if not data.multilabel and self._n_with_several >= _MANY * self._n_rows:
            return (
                f"{self._n_with_several:,} of {self._n_rows:,} rows have several labels, which share one probability; "
                "--multilabel gives each label its own"
            )
        if not data.is_table or self._n_with_several:
            return None
        lists = [label for label in self.counts if re.search(r"[,;|\s]" if data.multilabel else "[,;|]", label)]
        if sum(self.counts[label] for label in lists) < _MANY * self._n_rows:
            return None
        options = "--label-separator" if data.multilabel else "--multilabel, and --label-separator unless it is a comma"
        return f"{lists[0]!r} is read as one label; if such cells list several, give {options}"

    def _similar_labels(self) -> str | None:
        """Find labels that differ only as typing or a spreadsheet makes them differ: `Spam`, `spam.` or `1.0`."""
        spellings: dict[str, str] = {}
        for label in self.counts:
            plain = re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", label).casefold())
            if (other := spellings.setdefault(plain, label)) != label:
                return f"{other!r} and {label!r} are read as different labels"
        return None
