"""A file of any format as blocks of examples, so that the commands need not tell the formats apart."""

import io
import itertools
import os
import re
import sys
import unicodedata
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from ..io import fasttext, svmlight, tables
from ..io.examples import Examples, joined, with_labels
from ..io.lines import PARQUET_START, Chunk, format_suffix, read_chunks
from ..io.svmlight_dialects import ROW, split_counts

_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_PARQUET_SUFFIXES = (".parquet", ".pq")
_TABLES = ("csv", "tsv", "jsonl", "parquet")
_FASTTEXT_ROW = re.compile(rb"\s*__label__[^\s,;]*(\s|$)")
_LIBSVM_ROW = re.compile(rb"\s*([-+]?[\d.][\d.,:]*\s+)?(qid:\d+\s+)?(?P<pairs>(\d+:[-+.\deE]+\s+)+)(#|\S*$)")
_LOOK_AHEAD = 10_000  # bytes that may show the format


class DataFile:
    """The DATA argument.

    Parameters
    ----------
    arguments : Namespace
    chunk_bytes : int
    remembered : dict
        The options that a model keeps from `remembered()`, for which the user's own take precedence.
    is_text : bool or None
        Whether the model takes text or LIBSVM rows; None in training, where the file decides.
    multilabel : bool
    """

    def __init__(
        self,
        arguments: Namespace,
        chunk_bytes: int,
        remembered: dict[str, Any],
        is_text: bool | None,
        multilabel: bool,
    ) -> None:
        self.path: str = arguments.data
        self.name = "<stdin>" if self.path == "-" else self.path
        self.multilabel = multilabel
        self.states_counts = False  # whether a LIBSVM file has the line of counts, and so is 0-based
        self._arguments = arguments
        self._chunk_bytes = chunk_bytes
        self._labelled = arguments.command != "predict"
        self._options = {
            name: getattr(arguments, name) or remembered.get(name)
            for name in ("text_column", "label_column", "label_separator")
        }
        self._unread: Iterator[Chunk] | None = None  # the first pass, which finding the format has begun
        self.format: str = arguments.format or self._find_format(is_text)
        self.is_text = self.format != "libsvm"
        self.is_table = self.format in _TABLES
        if is_text is not None and is_text != self.is_text:
            trained_on = "text" if is_text else "LIBSVM data"
            raise ValueError(f"{self.name} is in the format {self.format}, but the model was trained on {trained_on}")
        if not self.is_table and self._has_table_options():
            raise ValueError(f"{self.name} is in the format {self.format}, which has no columns to name or to split")
        if arguments.weighted and self.is_text:
            raise ValueError(f"--weighted applies to LIBSVM files, but {self.name} is in the format {self.format}")

    def remembered(self) -> dict[str, Any]:
        """Return what a model keeps, so that it reads other files as it read this one."""
        if not self.is_text:
            return {"first_index": 0} if self.states_counts else {}
        return {name: value for name, value in self._options.items() if value}

    def _has_table_options(self) -> bool:
        return any(getattr(self._arguments, name) for name in (*self._options, "no_header"))

    def _chunks(self, progress: bool) -> Iterator[Chunk]:
        """Yield the file's chunks, with a bar on a terminal once reading has taken a second."""
        is_hidden = not progress or (not self._labelled and sys.stdout.isatty())
        # With disable=None, tqdm shows the bar only on a terminal.
        with tqdm(desc="reading", unit="B", unit_scale=True, leave=False, delay=1, disable=is_hidden or None) as bar:
            for chunk in read_chunks(sys.stdin.buffer if self.path == "-" else self.path, self._chunk_bytes):
                yield chunk
                bar.update(len(chunk.text))

    def _is_parquet(self) -> bool:
        if self.path != "-" and os.path.isfile(self.path):
            with open(self.path, "rb") as file:
                if file.read(len(PARQUET_START)) == PARQUET_START:
                    return True
        return self.path.lower().endswith(_PARQUET_SUFFIXES)

    def _start(self) -> bytes:
        """Return some of the file, from its first line that is neither blank nor a comment."""
        chunks = self._chunks(progress=True)
        seen: list[Chunk] = []
        self._unread = itertools.chain(seen, chunks)
        for chunk in chunks:
            seen.append(chunk)
            if row := ROW.search(chunk.text):
                return chunk.text[row.start() : row.end() + _LOOK_AHEAD]
            if not self._labelled:  # a program that feeds us a line at a time is waiting for its answer
                break
        return b""

    def _find_format(self, is_text: bool | None) -> str:
        """Go by a first line that only one format can have, then by the name, then by a header, then by the model."""
        if self._is_parquet():
            return "parquet"
        start = self._start()
        first = re.split(rb"[\r\n]", start, maxsplit=1)[0]
        named = _SUFFIXES.get(format_suffix(self.path))
        has_label = fasttext.LABEL.search(first)
        row = _LIBSVM_ROW.match((first + b" ")[:_LOOK_AHEAD])
        if not self._has_table_options():
            if _FASTTEXT_ROW.match(first):
                return "fasttext"
            # For a model of text, a line such as `10:30 at 5` must still be a document. So there a LIBSVM row is known
            # only by a label and several pairs.
            if row and not has_label and (not is_text or (row[1] and row["pairs"].count(b":") > 1)):
                return "libsvm"
        if re.match(rb'\s*\{\s*"', first) and not has_label:
            return "jsonl"
        is_lone_label = is_text is False and re.fullmatch(rb"[-+\d.\s]*", first)  # a LIBSVM row with no features
        if named and not is_lone_label:
            return named
        cells = re.split(r'"?[,;\t]"?', first.decode(errors="replace").strip('"').casefold())
        is_header = len(cells) > 1 and (self._options["text_column"] or "text").casefold() in cells
        if is_header or self._has_table_options():
            return "csv"
        return "fasttext" if is_text or (is_text is None and fasttext.LABEL.search(start)) else "libsvm"

    def blocks(self, whole: bool = False) -> Iterator[Examples]:
        """Read the file once more, in blocks or as one. Where labels are needed, they are given as text or integers."""
        chunks = self._unread or self._chunks(progress=False)
        self._unread = None
        blocks = self._documents(chunks) if self.is_text else self._rows(chunks, whole)
        if not self._labelled:
            return blocks
        lack = "the label is empty" if self.is_table else fasttext.NO_LABEL if self.is_text else "none starts with one"
        blocks = with_labels(blocks, self.name, lack, keep_all=self.multilabel)
        if self.is_text:
            blocks = map(_with_composed_labels, blocks)
        return iter([joined(blocks)]) if whole else blocks

    def _documents(self, chunks: Iterator[Chunk]) -> Iterator[Examples]:
        options = self._options
        separator = options["label_separator"] or ("," if self.multilabel else None)
        columns = tables.Columns(options["text_column"], options["label_column"], self._labelled, separator)
        if self.format == "fasttext":
            yield from fasttext.parse(chunks, self._labelled)
        elif self.format == "jsonl":
            yield from tables.read_json_lines(chunks, columns)
        elif self.format == "parquet":
            with io.BytesIO(sys.stdin.buffer.read()) if self.path == "-" else open(self.path, "rb") as file:
                yield from tables.read_parquet(file, self.name, columns, self._chunk_bytes)
        else:
            expected = "," if self.format == "csv" else "\t"
            yield from tables.read_delimited(chunks, self.name, columns, expected, not self._arguments.no_header)

    def _rows(self, chunks: Iterator[Chunk], whole: bool) -> Iterator[Examples]:
        rules = svmlight.Rules(
            several_labels=True,
            needs_label=self._labelled and not self.multilabel,
            whole_labels=self._labelled,
            finite=True,
            weighted=self._arguments.weighted,
        )
        width, chunks = split_counts(chunks)
        self.states_counts = width is not None
        # A chunk that is parsed alone is the whole of its matrix, which then needs no spare room.
        for group in [chunks] if whole else ([chunk._replace(done=1.0)] for chunk in chunks):
            examples = svmlight.parse(group, rules).examples
            yield examples._replace(labels=examples.labels.astype(np.int64)) if self._labelled else examples


def _with_composed_labels(examples: Examples) -> Examples:
    """Make one label of `é` as one character and as two, which look the same."""
    labels = examples.labels.tolist()
    composed = {label: unicodedata.normalize("NFC", label) for label in set(labels)}
    if all(label == name for label, name in composed.items()):
        return examples
    pairs = dict.fromkeys(zip(examples.owners.tolist(), map(composed.get, labels), strict=True))
    owners, names = zip(*pairs, strict=True)
    return examples._replace(labels=np.array(names, object), owners=np.array(owners, np.int64))
