"""Reading a file, compressed or not, as chunks of whole lines."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

Source = str | os.PathLike[str] | IO[bytes]

MAX_LINE_BYTES = 1 << 28
BLOCK_BYTES = 1 << 25
TABLE_ADVICE = (
    "this looks like a table (CSV or TSV), not a LIBSVM or fastText file; "
    "read it with pandas or Polars and use the Python API"
)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class FormatError(ValueError):
    """A file's content is not what its format allows. The message names the file and the cause."""


class Chunk(NamedTuple):
    """Whole lines of a file, the last of which ends with a newline too."""

    text: bytes
    name: str
    first_line: int
    done: float = 1.0  # the share of the file read so far, where that can be known

    def error(self, position: int, cause: str) -> FormatError:
        line = self.first_line + self.text.count(b"\n", 0, position)
        return FormatError(f"{self.name}, line {line}: {cause}")

    def line_at(self, position: int) -> bytes:
        """Return the beginning of the line that holds `position`."""
        start = self.text.rfind(b"\n", 0, position) + 1
        return self.text[start : start + 1000].partition(b"\n")[0].rstrip()


def name_of(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "<file>"))


def quoted(token: bytes) -> str:
    """Show a piece of a user's file: short, and with control characters escaped."""
    return repr(token[:40].decode(errors="replace") + "..." * (len(token) > 40))


def read_chunks(source: Source, size: int) -> Iterator[Chunk]:
    """Yield about `size` bytes at a time, without a byte-order mark. A pipe yields what has arrived."""
    name, line = name_of(source), 1
    if size < 1:
        raise ValueError(f"A block must have at least 1 byte, got {size}.")
    if isinstance(source, io.TextIOBase):
        raise TypeError(f"{name} must be opened in binary mode.")
    with contextlib.ExitStack() as stack:
        raw: Any = source
        stream, total = raw, 0
        if isinstance(source, str | os.PathLike):
            raw = stream = stack.enter_context(open(source, "rb"))
            total = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
            if opener := _OPENERS.get(os.path.splitext(name)[1].lower()):
                stream = stack.enter_context(opener(raw))
        read = stream.read if stream.seekable() else getattr(stream, "read1", stream.read)
        try:
            while text := read(min(size, MAX_LINE_BYTES)):
                if not text.endswith(b"\n"):
                    room = MAX_LINE_BYTES - (len(text) - 1 - text.rfind(b"\n"))
                    rest = stream.readline(room + 1)
                    if len(rest) > room and not rest.endswith(b"\n"):
                        cause = f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes"
                        raise Chunk(text, name, line).error(len(text), cause)
                    text += rest if rest.endswith(b"\n") else rest + b"\n"
                if line == 1:
                    text = text.removeprefix(codecs.BOM_UTF8)
                    _check_start(Chunk(text, name, line))
                yield Chunk(text, name, line, min(raw.tell() / total, 1.0) if total else 1.0)
                line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            if stream is raw:
                raise
            raise FormatError(f"{name}: cannot be decompressed: {error}") from error


def _check_start(chunk: Chunk) -> None:
    """Refuse files whose lines cannot be told apart, since any later message would mislead."""
    if re.match(rb"\xff\xfe|\xfe\xff|.?\0|\x1f\x8b|BZh\d1AY|\xfd7zXZ|PK\x03\x04|PAR1\x15", chunk.text, re.DOTALL):
        cause = "this is not UTF-8 text; save it as UTF-8, and name a compressed file .gz, .bz2 or .xz"
        raise chunk.error(0, cause)
    if chunk.text.index(b"\n") == len(chunk.text) - 1 and b"\r" in chunk.text.strip():
        raise chunk.error(0, "lines end with a bare carriage return; save the file with LF or CRLF line ends")
