"""fastText's format: `__label__x some text` on each line."""

import itertools
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from .examples import Examples, joined, with_labels
from .lines import Chunk, FormatError, Source, format_suffix, line_error, name_of, quoted, read_chunks

PREFIX = "__label__"
NO_LABEL = f"no word starts with {PREFIX}"
_LABEL = re.compile(rf"(?<!\S){PREFIX}(\S*)", re.ASCII)  # fastText splits at ASCII white space only
LABEL = re.compile(_LABEL.pattern.encode())
# The label that starts a line, if any, and the rest. Files that were joined keep their byte-order marks.
_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?:%b(\S+) ?)?(.*)\n" % PREFIX.encode())
_CHUNK_BYTES = 1 << 20
_COMMA = re.compile("[,;\uff0c]")
_JOINER = re.compile(r"[,;\uff0c|:\s]")


def read_fasttext(source: Source) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Read a UTF-8 file of labelled text in fastText's format.

    Every word that starts with `__label__` is a label. A line with several labels becomes that many rows,
    which share a weight of 1. As in fastText, only ASCII white space ends a label, and lines without a label
    are skipped; a warning counts those that are not blank.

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
    examples = joined(with_labels(parse(read_chunks(source, _CHUNK_BYTES)), name_of(source), NO_LABEL))
    return [examples.inputs[owner] for owner in examples.owners.tolist()], examples.labels, examples.shares


def parse(chunks: Iterable[Chunk], labelled: bool = True) -> Iterator[Examples]:
    """Yield each chunk's documents. Unless `labelled`, labels are dropped and a blank line is a document too."""
    counts: Counter[str] = Counter()
    first_lines: dict[str, int] = {}
    for chunk in chunks:
        chunk.require_line_feeds()
        block = _documents(chunk, labelled)
        labels = block.labels.tolist()
        counts.update(labels)
        if len(counts) > len(first_lines):
            # Of a key's several values a dict keeps the last, so the lines go in backwards.
            first_lines = dict(zip(labels[::-1], block.lines[block.owners[::-1]].tolist(), strict=True)) | first_lines
        yield block
    if counts:
        _check_joined_labels(chunk.name, counts, first_lines)


def _documents(chunk: Chunk, labelled: bool) -> Examples:
    labels, texts = _labels_and_texts(chunk)
    if not labelled:
        labels = [()] * len(texts)
    counts = np.fromiter(map(len, labels), np.int64, len(labels))
    names = np.array(list(itertools.chain.from_iterable(labels)), object)
    is_row = (counts > 0) | np.fromiter(map(bool, texts), np.bool_, len(texts)) | (not labelled)
    lines = chunk.first_line + np.flatnonzero(is_row)
    owners = np.repeat(np.arange(len(lines)), counts[is_row])
    if (is_nameless := names == "").any():
        raise line_error(chunk.name, lines[owners[is_nameless.argmax()]], f"{PREFIX} is not followed by a name")
    return Examples(list(itertools.compress(texts, is_row.tolist())), names, owners, lines, is_row)


def _labels_and_texts(chunk: Chunk) -> tuple[list[tuple[str, ...]], list[str]]:
    """Return the distinct labels and the text of each line. Only lines with a later label are taken one by one."""
    pairs = _LINE.findall(chunk.text.replace(b"\0", b" "))
    firsts = [first for first, _ in pairs]
    try:
        # Decoding by line keeps one emoji from making a whole chunk four bytes a character.
        texts = [rest.decode() for _, rest in pairs]
        as_labels = {first: (sys.intern(first.decode()),) if first else () for first in set(firsts)}
    except UnicodeDecodeError:
        for number, line in enumerate(chunk.text.split(b"\n"), chunk.first_line):
            chunk.decoded(line, number)  # raises, and names the line
        raise
    labels: list[tuple[str, ...]] = [as_labels[first] for first in firsts]
    # The search for one character is the quicker, and rules out most lines.
    for at in [at for at, text in enumerate(texts) if "_" in text and PREFIX in text]:
        labels[at] = tuple(dict.fromkeys([*labels[at], *map(sys.intern, _LABEL.findall(texts[at]))]))
        texts[at] = _LABEL.sub("", texts[at])
    return labels, list(map(str.strip, texts))


def _check_joined_labels(name: str, counts: Counter[str], first_lines: dict[str, int]) -> None:
    """Refuse or report labels that have swallowed what follows them, as in `__label__good,first word`.

    Any character may be part of a label, so a file is refused only where the labels can hardly be meant.
    """

    def error(label: str) -> FormatError:
        cause = (
            f"the label {quoted(label.encode())} seems joined to what follows it; only a space or a tab ends a label"
        )
        return line_error(name, first_lines[label], cause)

    # A label's head is what stands before its first comma, colon or other joiner.
    heads = {label: _JOINER.split(label, 1)[0] for label in counts if _JOINER.search(label)}
    with_commas = [label for label in heads if _COMMA.search(label)]
    for label in heads:
        if PREFIX in label or (_COMMA.search(label) and format_suffix(name) in (".csv", ".tsv")):
            raise error(label)
    # Most rows have a label with a comma, and a few heads each have many endings.
    is_common = 2 * sum(counts[label] for label in with_commas) > counts.total()
    if is_common and len(with_commas) >= 3 * len({heads[label] for label in with_commas}):
        raise error(with_commas[0])
    # Otherwise it is only suspicious: a comma, a head that is a label too, or one that starts several rare labels.
    used_once = Counter(head for label, head in heads.items() if counts[label] == 1)
    for label, head in heads.items():
        if _COMMA.search(label) or head in counts or used_once[head] >= 3:
            warnings.warn(str(error(label)), stacklevel=2)
            return
