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
    "this looks like a table, not a LIBSVM or fastText file; the command line reads a table of text with "
    "--format csv, and any table can be read with pandas or Polars for the Python API"
)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
PARQUET_START = b"PAR1\x15"
_NOT_UTF8 = "this is not UTF-8 text; save it as UTF-8"
_OTHER_STARTS = {
    re.escape(PARQUET_START): "this is a Parquet file; the command line reads it by its name, or with --format parquet",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "this is a workbook or a zip archive; save it as CSV in UTF-8, or unpack it",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "this is compressed; unpack it, or name it .gz, .bz2 or .xz",
    rb"\xff\xfe|\xfe\xff|.?\0": _NOT_UTF8,
}


class FormatError(ValueError):
    """A file's content is not what its format allows. The message names the file and the cause."""


class Chunk(NamedTuple):
    """Whole lines of a file, the last of which ends with a newline too."""

    text: bytes
    name: str
    first_line: int
    done: float = 1.0  # the share of the file read so far, where that can be known

    def error(self, position: int, cause: str) -> FormatError:
        return line_error(self.name, self.first_line + self.text.count(b"\n", 0, position), cause)

    def line_at(self, position: int) -> bytes:
        """Return the beginning of the line that holds `position`."""
        start = self.text.rfind(b"\n", 0, position) + 1
        return self.text[start : start + 1000].partition(b"\n")[0].rstrip()

    def decoded(self, line: bytes, number: int) -> str:
        """Return the text of line `number` of the file, or of a part of it."""
        try:
            return line.decode()
        except UnicodeDecodeError as error:
            cause = f"byte {line[error.start]:#x} is not valid UTF-8; save the file as UTF-8"
            raise line_error(self.name, number, cause) from None

    def require_line_feeds(self) -> None:
        """Refuse a file that would be one long line, since any later message would mislead."""
        if self.first_line == 1 and self.text.find(b"\n") == len(self.text) - 1 and b"\r" in self.text.strip():
            raise self.error(0, "lines end with a bare carriage return; save the file with LF or CRLF line ends")


def line_error(name: str, line: int, cause: str) -> FormatError:
    return FormatError(f"{name}, line {line}: {cause}")


def format_suffix(name: str) -> str:
    """Return a file's extension in lower case, past any that stands for compression."""
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in _OPENERS else suffix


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
    """Refuse files that are not UTF-8 text, since any later message would mislead."""
    for start, cause in _OTHER_STARTS.items():
        if re.match(start, chunk.text, re.DOTALL):
            raise chunk.error(0, cause)
    # UTF-16 and UTF-32 often pass for UTF-8. They have a NUL beside each space and line end, and in most alphabets
    # every other byte is a control character.
    head = chunk.text[:4096]
    gaps = head.count(b" ") + head.count(b"\n")
    gaps_beside_nul = len(re.findall(rb"(?<=\0)[ \n]|[ \n](?=\0)", head))
    controls = len(re.findall(rb"[\x01-\x08\x0e-\x1a]", head))
    if 2 * gaps_beside_nul > gaps or 3 * controls > len(head):
        raise chunk.error(0, _NOT_UTF8)
