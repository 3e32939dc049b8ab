"""fastText's format: `__label__x some text` on each line."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from .examples import Documents, Examples, joined, with_labels
from .lines import Chunk, FormatError, Source, format_suffix, line_error, name_of, quoted, read_chunks

PREFIX = "__label__"
NO_LABEL = f"no word starts with {PREFIX}"
_LABEL = re.compile(rf"(?<!\S){PREFIX}(\S*)", re.ASCII)  # fastText splits at ASCII white space only
LABEL = re.compile(_LABEL.pattern.encode())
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
        counts.update(block.labels.tolist())
        first_lines = dict(zip(block.labels[::-1], block.lines[block.owners[::-1]].tolist(), strict=True)) | first_lines
        yield block
    if counts:
        _check_joined_labels(chunk.name, counts, first_lines)


def _documents(chunk: Chunk, labelled: bool) -> Examples:
    documents = Documents()
    lines = chunk.text.replace(b"\0", b" ").split(b"\n")[:-1]
    for number, line in enumerate(lines, chunk.first_line):
        # Decoding by line keeps one emoji from making a whole chunk four bytes a character.
        text = chunk.decoded(line, number).removeprefix("\ufeff")  # files that were joined keep their marks
        first = _LABEL.match(text)
        if first and not ("_" in (rest := text[first.end() :]) and PREFIX in rest):
            labels: Iterable[str] = (first[1],)
            text = rest
        elif PREFIX in text:
            labels = dict.fromkeys(_LABEL.findall(text))
            text = _LABEL.sub("", text)
        elif labelled and not text.strip():
            documents.add_blank()
            continue
        else:
            labels = ()
        if labelled and "" in labels:
            raise line_error(chunk.name, number, f"{PREFIX} is not followed by a name")
        documents.add(number, text.strip(), labels if labelled else ())
    return documents.finish()


def _check_joined_labels(name: str, counts: Counter[str], first_lines: dict[str, int]) -> None:
    """Refuse or report labels that have swallowed what follows them, as in `__label__good,first word`.

    Any character may be part of a label, so a file is refused only where the labels can hardly be meant.
    """

    def error(label: str) -> FormatError:
        cause = (
            f"the label {quoted(label.encode())} seems joined to what follows it; only a space or a tab ends a label"
        )
        return line_error(name, first_lines[label], cause)

    heads = {label: _JOINER.split(label, 1)[0] for label in counts if _JOINER.search(label)}
    with_commas = [label for label in heads if _COMMA.search(label)]
    for label in heads:
        if PREFIX in label or (_COMMA.search(label) and format_suffix(name) in (".csv", ".tsv")):
            raise error(label)
    is_common = 2 * sum(counts[label] for label in with_commas) > counts.total()
    if is_common and len(with_commas) >= 3 * len({heads[label] for label in with_commas}):
        raise error(with_commas[0])
    used_once = Counter(head for label, head in heads.items() if counts[label] == 1)
    for label, head in heads.items():
        if _COMMA.search(label) or head in counts or used_once[head] >= 3:
            warnings.warn(str(error(label)), stacklevel=2)
            return
