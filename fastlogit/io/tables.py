"""Tables with a column of text and a column of labels: CSV, TSV, JSON Lines and Parquet."""

import ast
import contextlib
import functools
import itertools
import json
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from . import delimited
from .examples import Documents, Examples
from .lines import Chunk, FormatError, line_error, quoted

_CACHED_CELLS = 1 << 12
_MOST_BATCH_ROWS = 1 << 14  # Parquet's stated sizes are too low where a text is repeated, so rows are limited too


class Columns(NamedTuple):
    """Which columns to read, and how."""

    text: str | None = None  # None stands for the usual name
    label: str | None = None
    labelled: bool = True  # whether to read the labels at all
    label_separator: str | None = None  # if set, a cell may hold several labels

    def find(self, names: Sequence[str], where: str, advice: str = "") -> tuple[int, int | None]:
        """Return the places of the text and of the labels among `names`."""
        text = _place(names, [self.text or "text"], "--text-column", where, advice)
        if not self.labelled:
            return text, None
        label = _place(names, [self.label] if self.label else ["label", "labels"], "--label-column", where, advice)
        if label == text:
            raise FormatError(f"{where}: the column {names[text]!r} cannot hold both the text and the labels")
        return text, label

    def labels_in(self, value: Any) -> Iterable[str]:
        """Return the distinct labels of a cell."""
        if isinstance(value, str) and self.label_separator:
            value = _listed(value.strip(), self.label_separator)
        names = [_text_of(item).strip() for item in (value if isinstance(value, list) else [value])]
        return dict.fromkeys(filter(None, names))


def _place(names: Sequence[str], wanted: list[str], option: str, where: str, advice: str) -> int:
    """Find a column by its exact name or else, if there is none, whatever its case and the spaces around it."""
    for name, is_exact in itertools.product(wanted, (True, False)):
        places = [
            at for at, other in enumerate(names) if (other == name if is_exact else _plain(other) == _plain(name))
        ]
        if len(places) > 1:
            raise FormatError(f"{where}: {len(places)} columns are named {name!r}")
        if places:
            return places[0]
    listed = ", ".join(quoted(name.encode(errors="replace")) for name in names[:12]) + ", ..." * (len(names) > 12)
    raise FormatError(f"{where}: no column is named {wanted[0]!r}; give {option} with one of {listed}{advice}")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _listed(cell: str, separator: str) -> list[Any]:
    """Split a cell into its labels. pandas writes a list as `['a', 'b']`."""
    if cell.startswith("[") and cell.endswith("]"):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # An array is written without commas, and Python would join its strings.
            items = ast.literal_eval(cell.replace("' '", "', '").replace("'\n '", "', '"))
            if all(isinstance(item, str | int | float | None) for item in items):
                return list(items)
    return cell.split(separator)


def _text_of(value: Any) -> str:
    """Return a cell as text. A missing value is empty, and a whole number has no decimal point."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
        case bytes():
            return value.decode()
        case list() | tuple() | dict():
            raise ValueError(f"expected a text or a number, got {quoted(ascii(value).encode())}")
    return str(value)


def read_delimited(
    chunks: Iterator[Chunk], name: str, columns: Columns, separator: str, has_header: bool
) -> Iterator[Examples]:
    """Yield blocks of a CSV or TSV file. `separator` is the one that its name suggests."""
    names: list[str] = []
    labels_in = functools.lru_cache(_CACHED_CELLS)(columns.labels_in)
    for block in delimited.records(chunks, separator):
        documents = Documents()
        for line, cells in block:
            is_blank = not (cells and cells[0].strip()) and not "".join(cells).strip()
            if not names:
                if is_blank or cells == ["sep=", ""]:  # a line such as `sep=;` tells Excel the separator
                    continue
                names = cells if has_header else [str(place + 1) for place in range(len(cells))]
                advice = "; the first line must name the columns, or else give --no-header" * has_header
                text, label = columns.find(names, f"{name}, line {line}", advice)
                # A row may leave out the last columns if they have no name and are not read.
                width = max(place + 1 for place, cell in enumerate(cells) if cell.strip() or place in (text, label))
                if has_header:
                    continue
            if is_blank and not (cells == [""] and width == 1):  # in a table of one column, `""` is an empty text
                documents.add_blank()
                continue
            if len(cells) < width or (len(cells) > len(names) and "".join(cells[len(names) :]).strip()):
                cause = (
                    f"expected {width} cells, got {len(cells)}; a cell with the separator or a line break needs quotes"
                )
                raise line_error(name, line, cause)
            documents.add(line, cells[text], () if label is None else labels_in(cells[label]))
        yield documents.finish()


def read_json_lines(chunks: Iterable[Chunk], columns: Columns) -> Iterator[Examples]:
    """Yield blocks of a file with a JSON object on each line. The first object must have both keys."""
    text = label = None
    for chunk in chunks:
        chunk.require_line_feeds()
        documents = Documents()
        for number, line in enumerate(chunk.text.split(b"\n")[:-1], chunk.first_line):
            if not line.strip():
                documents.add_blank()
                continue
            record = _json_object(chunk, line, number)
            if text is None:
                keys = list(record)
                text_place, label_place = columns.find(keys, f"{chunk.name}, line {number}")
                text = keys[text_place]
                label = None if label_place is None else keys[label_place]
            if text not in record:
                raise line_error(chunk.name, number, f"the object has no key {text!r}")
            try:
                documents.add(number, _text_of(record[text]), columns.labels_in(record.get(label)))
            except ValueError as error:
                raise line_error(chunk.name, number, str(error)) from None
        yield documents.finish()


def _json_object(chunk: Chunk, line: bytes, number: int) -> dict[Any, Any]:
    text = chunk.decoded(line, number).removeprefix("\ufeff")
    cause = "JSON Lines has one whole object on each line, such as " + '{"label": "good", "text": "a fine film"}'
    try:
        if isinstance(record := json.loads(text), dict):
            return record
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON ({getattr(error, 'msg', error)}); {cause}"
    raise line_error(chunk.name, number, cause)


def read_parquet(file: IO[bytes], name: str, columns: Columns, block_bytes: int) -> Iterator[Examples]:
    """Yield blocks of a Parquet file. Its rows count as lines, from 1."""
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise ValueError(f"{name}: reading Parquet needs PyArrow; run pip install 'fastlogit[parquet]'") from None
    n_rows = 0
    try:
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = table.schema_arrow.names
        used = [names[place] for place in columns.find(names, name) if place is not None]
        size = sum(table.metadata.row_group(group).total_byte_size for group in range(table.num_row_groups))
        height = min(block_bytes * table.metadata.num_rows // max(size, 1) + 1, _MOST_BATCH_ROWS)
        for batch in table.iter_batches(height, columns=used, use_threads=False):
            documents = Documents()
            labels = batch[used[1]].to_pylist() if columns.labelled else itertools.repeat(None)
            for text, label in zip(batch[used[0]].to_pylist(), labels, strict=False):
                n_rows += 1
                try:
                    documents.add(n_rows, _text_of(text), columns.labels_in(label))
                except ValueError as error:
                    raise line_error(name, n_rows, str(error)) from None
            yield documents.finish()
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise FormatError(f"{name}: cannot be read as Parquet: {error}") from error
