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
SEPARATORS = ",;\t|"

Record = tuple[int, list[str]]  # the line on which it starts, and its cells


def find_separator(header: str, default: str) -> str:
    """Return the separator that gives the first line the most cells."""
    unquoted = re.sub('"[^"]*"', "", header)
    return default if default == "\t" and default in unquoted else max(default + SEPARATORS, key=unquoted.count)


def records(chunks: Iterator[Chunk], separator: str) -> Iterator[list[Record]]:
    """Yield the records of about a chunk at a time."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    dialect: dict[str, Any] = {"delimiter": separator, "strict": True, "skipinitialspace": True}
    is_settled = separator != "\t"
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

    for chunk in chunks:
        pending.extend(_lines(chunk, line))
        if not is_settled and re.search(rb'(^|[\t\r\n]) *"', chunk.text):
            is_settled = True
            if _has_plain_quotes(pending, dialect):
                for more in itertools.islice(chunks, 1):  # the chunk may only have ended inside a quoted cell
                    pending.extend(_lines(more, line + len(pending)))
                if _has_plain_quotes(pending, dialect):
                    dialect["quoting"] = csv.QUOTE_NONE
        while pending:
            reader = csv.reader(feed(), **dialect)
            before = line
            block = []
            n_lines = len(pending)
            try:
                while reader.line_num < n_lines:
                    block.append((line, next(reader)))
                    line = before + reader.line_num
            except csv.Error as error:
                raise line_error(chunk.name, line, _cause(error)) from None
            yield block


def _lines(chunk: Chunk, first: int) -> list[str]:
    """Return a chunk's lines, which end with LF, CRLF or CR."""
    return list(map(chunk.decoded, chunk.text.splitlines(keepends=True), itertools.count(first)))


def _has_plain_quotes(lines: deque[str], dialect: dict[str, Any]) -> bool:
    """Return whether quotes in a TSV file are ordinary characters, as many programs write them.

    They are if all the lines have the same number of tabs, and quoting would break or join some of them.
    """
    if len({line.count("\t") for line in lines if line.strip()}) > 1:
        return False
    try:
        return sum(1 for _ in csv.reader(lines, **dialect)) < len(lines)
    except csv.Error:
        return True


def _cause(error: csv.Error) -> str:
    if "limit" in str(error):
        return f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters; is a quote not closed?"
    return 'a cell that starts with a quote must end with one, and have "" for each quote inside it'
