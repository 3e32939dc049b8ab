"""The records of a CSV or TSV file.

Python's `csv` reads them. It refuses a quote that is never closed, which would otherwise swallow the rows below it.
"""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from .lines import Chunk, line_error

MAX_CELL_CHARACTERS = 1 << 26
_SEPARATORS = ",;\t|"
_HEADER_BYTES = 1 << 16  # enough to show the separator

Record = tuple[int, list[str]]  # the line on which it starts, and its cells


def _find_separator(header: str, expected: str) -> tuple[str, int]:
    """Return the separator that gives the first line the most cells, and how often it occurs there."""
    unquoted = re.sub('"[^"]*"', "", header)
    separator = expected if expected == "\t" and "\t" in unquoted else max(expected + _SEPARATORS, key=unquoted.count)
    return separator, header.count(separator)


def records(chunks: Iterator[Chunk], expected: str) -> Iterator[Iterator[Record]]:
    """Yield the records of about a chunk at a time. Each block must be read to its end before the next.

    The first line may show another separator than the `expected` one.
    """
    separator, n_separators = expected, 0
    seen = []
    for chunk in chunks:
        seen.append(chunk)
        if first_lines := chunk.text.lstrip(b" \r\n")[:_HEADER_BYTES].splitlines():
            separator, n_separators = _find_separator(first_lines[0].decode(errors="replace"), expected)
            break
    chunks = itertools.chain(seen, chunks)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    dialect: dict[str, Any] = {"delimiter": separator, "strict": True, "skipinitialspace": True}
    is_settled = separator != "\t"  # only in TSV may quotes be plain; the first chunk that has one decides
    pending: deque[str] = deque()
    line = 1  # of the next record

    def feed() -> Iterator[str]:
        """Yield the pending lines, and those of later chunks if a cell runs on into them."""
        while True:
            if not pending:
                if (more := next(chunks, None)) is None:
                    return
                pending.extend(_lines(more, before + reader.line_num))
            yield pending.popleft()

    def block(n_lines: int) -> Iterator[Record]:
        nonlocal line
        try:
            while reader.line_num < n_lines:
                yield line, next(reader)
                line = before + reader.line_num
        except csv.Error as error:
            raise line_error(chunk.name, line, _cause(error)) from None

    for chunk in chunks:
        pending.extend(_lines(chunk, line))
        if not is_settled and re.search(rb'(^|[\t\r\n]) *"', chunk.text):
            is_settled = True
            if _has_plain_quotes(pending, n_separators, dialect):
                for more in itertools.islice(chunks, 1):  # the chunk may only have ended inside a quoted cell
                    pending.extend(_lines(more, line + len(pending)))
                if _has_plain_quotes(pending, n_separators, dialect):
                    dialect["quoting"] = csv.QUOTE_NONE
        while pending:
            before = line  # a new reader counts its lines from 0
            reader = csv.reader(feed(), **dialect)
            yield block(len(pending))


def _lines(chunk: Chunk, first: int) -> list[str]:
    """Return a chunk's lines, which end with LF, CRLF or CR."""
    return list(map(chunk.decoded, chunk.text.splitlines(keepends=True), itertools.count(first)))


def _has_plain_quotes(lines: deque[str], n_tabs: int, dialect: dict[str, Any]) -> bool:
    """Return whether quotes in a TSV file are ordinary characters, as many programs write them.

    They are if all the lines have the first line's number of tabs, and quoting would break or join some of them.
    """
    if any(line.count("\t") != n_tabs for line in lines if line.strip()):
        return False
    try:
        return sum(1 for _ in csv.reader(lines, **dialect)) < len(lines) and n_tabs > 0
    except csv.Error:
        return True


def _cause(error: csv.Error) -> str:
    if "limit" in str(error):
        return f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters; is a quote not closed?"
    return 'a cell that starts with a quote must end with one, and have "" for each quote inside it'
