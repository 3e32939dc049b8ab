"""Either file format as blocks of examples, so that the commands need not tell them apart."""

import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..io import fasttext, svmlight
from ..io.lines import Chunk, FormatError, read_chunks

_FIRST_ROW = re.compile(rb"^[^\S\n]*[^\s#].*", re.MULTILINE)
_LABELLED = re.compile(rb"(?<!\S)" + fasttext.PREFIX.encode())
_LIBSVM_ROW = re.compile(rb"[-+]?[\d.]+\s+(qid:\d+\s+)?(\d+:[-+.\deE]+\s+){2}")


class Examples(NamedTuple):
    """Documents or rows of features. Label i belongs to `inputs[owners[i]]`."""

    inputs: Any
    labels: np.ndarray
    owners: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return fasttext.shared_weights(self.owners)


def chunks_of(path: str, size: int, progress: bool = True) -> Iterator[Chunk]:
    """Yield a file's chunks, with a bar on a terminal once reading has taken a second."""
    with tqdm(
        desc="reading", unit="B", unit_scale=True, leave=False, delay=1, disable=None if progress else True
    ) as bar:
        for chunk in read_chunks(sys.stdin.buffer if path == "-" else path, size):
            yield chunk
            bar.update(len(chunk.text))


def peek(chunks: Iterator[Chunk], path: str) -> tuple[bool, Iterator[Chunk]]:
    """Say whether the file is in fastText's format, and return the chunks again."""
    seen = []
    for chunk in chunks:
        seen.append(chunk)
        if row := _FIRST_ROW.search(chunk.text):
            # If only later lines have labels, the first is better reported as a line of text without one.
            is_text = _LABELLED.search(row[0]) or b"\n" + fasttext.PREFIX.encode() in chunk.text[: row.end() + 10_000]
            return bool(is_text), itertools.chain(seen, chunks)
    raise FormatError(f"{path}: the file has no rows")


def read_text(chunks: Iterable[Chunk], labelled: bool = True) -> Examples:
    return Examples(*fasttext.parse(map(_not_libsvm, chunks), labelled))


def read_rows(
    chunks: Iterable[Chunk], labelled: bool = True, zero_based: bool = True, n_features: int | None = None
) -> Examples:
    rules = svmlight.Rules(int(not zero_based), "class" if labelled else "ignored", finite=True)
    X, y = svmlight.parse(chunks, rules, n_features, zero_based)
    return Examples(X, y.astype(np.int64) if labelled else y, np.arange(len(y)))


def _not_libsvm(chunk: Chunk) -> Chunk:
    """Any line would pass for unlabelled text, and get a meaningless label."""
    row = _FIRST_ROW.search(chunk.text) if chunk.first_line == 1 else None
    if row and _LIBSVM_ROW.match(row[0].strip() + b" ") and not _LABELLED.search(row[0]):
        raise chunk.error(row.start(), "this is LIBSVM data, but the model was trained on text")
    return chunk
