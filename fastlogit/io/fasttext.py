"""fastText's format: `__label__x some text` on each line."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .lines import TABLE_ADVICE, Chunk, FormatError, Source, name_of, quoted, read_chunks

PREFIX = "__label__"
_CHUNK_BYTES = 1 << 20
_LABEL = re.compile(rf"(?<!\S){PREFIX}(\S*)")
_TABLE_NAME = re.compile(r"\.[ct]sv(\.(gz|bz2|xz))?$", re.IGNORECASE)


class Documents(NamedTuple):
    """Documents, and a row for each of their labels."""

    texts: list[str]
    labels: np.ndarray
    owners: np.ndarray  # each label's document


def shared_weights(owners: np.ndarray) -> np.ndarray:
    """Return a weight for each label, such that each document's add up to 1."""
    return 1.0 / np.bincount(owners)[owners]


def read_fasttext(source: Source) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Read a UTF-8 file of labelled text in fastText's format.

    Every word that starts with `__label__` is a label. A line with several labels becomes that many rows,
    which share a weight of 1. Blank lines are skipped.

    Parameters
    ----------
    source : path or binary file
        A name ending in .gz, .bz2 or .xz is decompressed.

    Returns
    -------
    texts : list of str
    y : ndarray of str objects
        The labels, without their prefix.
    sample_weight : ndarray of float64

    Raises
    ------
    FormatError
        A ValueError that gives the file, the line and the cause.
    """
    texts, labels, owners = parse(read_chunks(source, _CHUNK_BYTES))
    if not texts:
        raise FormatError(f"{name_of(source)}: the file has no rows")
    return [texts[owner] for owner in owners.tolist()], labels, shared_weights(owners)


def parse(chunks: Iterable[Chunk], need_labels: bool = True) -> Documents:
    """Return the documents of all chunks."""
    texts: list[str] = []
    labels: list[str] = []
    owners: list[int] = []
    names: dict[str, str] = {}  # one object for each label, however many rows it has
    for chunk in chunks:
        _refuse_tables(chunk)
        for number, raw in enumerate(chunk.text.split(b"\n")):
            # Decoding by line keeps one emoji from making a whole chunk four bytes a character.
            try:
                words = raw.decode("utf-8-sig" if raw[:1] == b"\xef" else "utf-8").split(None, 1)
            except UnicodeDecodeError as error:
                cause = f"byte {error.object[error.start]:#x} is not valid UTF-8; save the file as UTF-8"
                raise _error(chunk, number, cause) from None
            if not words:
                continue
            text = words[1].rstrip() if len(words) > 1 else ""
            if words[0].startswith(PREFIX) and not ("_" in text and PREFIX in text):
                found: Iterable[str] = (words[0][len(PREFIX) :],)
            else:
                line = " ".join(words)
                found = dict.fromkeys(_LABEL.findall(line)) if PREFIX in line else ()
                text = (_LABEL.sub("", line) if found else line).strip()
                if need_labels and not found:
                    raise _error(chunk, number, f"no word starts with {PREFIX} in {quoted(raw)}")
            for label in found:
                if not label:
                    raise _error(chunk, number, f"{PREFIX} is not followed by a name")
                labels.append(names.setdefault(label, label))
                owners.append(len(texts))
            texts.append(text)
    return Documents(texts, np.array(labels, object), np.array(owners, np.int64))


def _error(chunk: Chunk, number: int, cause: str) -> FormatError:
    return chunk._replace(first_line=chunk.first_line + number).error(0, cause)


def _refuse_tables(chunk: Chunk) -> None:
    """Any text is a document, so only its name tells a table. Labels followed by a space or tab are fine."""
    if chunk.first_line == 1 and _TABLE_NAME.search(chunk.name):
        for word in itertools.islice(re.finditer(rb"\S+", chunk.text), 1):
            if not re.fullmatch(PREFIX.encode() + rb"[^,;]*", word[0]):
                raise chunk.error(word.start(), TABLE_ADVICE)
