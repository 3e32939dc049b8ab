"""What other tools add to the LIBSVM format, and what is mistaken for it."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator

import numpy as np

from .fasttext import LABEL
from .lines import TABLE_ADVICE, Chunk, line_error, quoted

WEIGHT_ADVICE = "; XGBoost's label:weight needs --weighted or weighted=True"
ROW = re.compile(rb"^[^\S\n]*([^\s#][^\n#]*)", re.MULTILINE)  # a line that is not blank, without its comment
_COUNTS = re.compile(rb"(\d{1,18})(?:\s+(\d{1,9})\s+\d+)?\s*")
_FIRST_TOKEN = re.compile(rb"^([^\S\n]*[^\s#][^\s#:]*)(?::([^\s#]*))?", re.MULTILINE)


def split_counts(chunks: Iterator[Chunk]) -> tuple[int | None, Iterator[Chunk]]:
    """Return the number of features that the first line states, if it does, and the chunks without that line.

    Files of the extreme-classification repository start with their numbers of rows, features and labels.
    """
    before: list[Chunk] = []
    for chunk in chunks:
        if not (row := ROW.search(chunk.text)):
            before.append(chunk)
            continue
        rest: Iterator[Chunk] = itertools.chain([chunk], chunks)
        if counts := _COUNTS.fullmatch(row[1]):
            chunk.require_line_feeds()
            line = chunk.first_line + chunk.text.count(b"\n", 0, row.start())
            if counts[2]:
                chunk = chunk._replace(text=chunk.text[row.end() :].partition(b"\n")[2], first_line=line + 1)
                return int(counts[2]), _counted(itertools.chain([chunk], chunks), int(counts[1]), line)
            rest = _not_a_count(rest, int(counts[1]), line)
        return None, itertools.chain(before, rest)
    return None, iter(before)


def _counted(chunks: Iterator[Chunk], stated: int, line: int) -> Iterator[Chunk]:
    """Warn if the file has not the number of rows that it states. A row without labels or features is blank."""
    n_rows = n_lines = 0
    for chunk in chunks:
        n_rows += sum(1 for _ in _FIRST_TOKEN.finditer(chunk.text))
        n_lines += chunk.text.count(b"\n")
        yield chunk
    if not n_rows <= stated <= n_lines:
        warnings.warn(f"{chunk.name}, line {line}: this states {stated:,} rows, but {n_rows:,} follow", stacklevel=2)


def _not_a_count(chunks: Iterator[Chunk], number: int, line: int) -> Iterator[Chunk]:
    """A lone number is a row without features, unless it counts the rows and is no other row's label."""
    label = re.compile(rb"(?<![\d.-])%d(\.0*)?(?![\d.])" % number)
    n_rows = n_uses = 0
    for chunk in chunks:
        for token in _FIRST_TOKEN.finditer(chunk.text) if n_uses < 2 else ():
            n_rows += 1
            n_uses += bool(label.search(token[1]))
        yield chunk
    if n_uses == 1 and number > 2 and number in (n_rows - 1, n_rows):
        raise line_error(chunk.name, line, f"{number} is the number of rows, not a label; delete this line")


def split_weights(chunk: Chunk) -> tuple[Chunk, np.ndarray]:
    """Return the chunk with `label` for each `label:weight`, and the rows' weights, which are 1 where not given."""
    weights = []

    def label_of(token: re.Match[bytes]) -> bytes:
        try:
            weight = 1.0 if token[2] is None else float(token[2])
        except ValueError:
            weight = math.nan
        if not 0 <= weight < math.inf:
            raise chunk.error(token.start(), f"the weight {quoted(token[2])} is not a finite number from 0")
        weights.append(weight)
        return token[1]

    return chunk._replace(text=_FIRST_TOKEN.sub(label_of, chunk.text)), np.array(weights)


def other_format(line: bytes) -> str | None:
    """Return what a line that cannot be read seems to be instead, if anything."""
    if LABEL.search(line):
        return "this is a line of fastText's format, not LIBSVM's"
    if re.match(rb"\s*\d+(\s+,|,\s|(,\d+)+,\s)[\d,\s]*\s\d+:", line):
        return "the labels must have commas between them, and no spaces"
    if re.fullmatch(rb"\s*\d+( +\d+){1,2}", line):
        return "expected index:value; a line of counts must come first, with the numbers of rows, features and labels"
    if not re.search(rb"\s\d+:\S+\s+(\d+:|$)|^\S+\s+\d+:[-+.\d]+$", line) and re.search(rb"[,;\t|]", line.strip()):
        return TABLE_ADVICE
    return None
