"""The rules behind fastlogit/text/characters.npy. Run this file on Python 3.11, which has Unicode 14, to write it.

Stored models depend on the table, so it must never change. It is a file because each Python has its own Unicode.
"""

import sys
import unicodedata
from pathlib import Path

import numpy as np

from fastlogit.kernels import terms

UNICODE_VERSION = "14.0.0"
# How Unicode's names begin in the scripts that put no spaces between words. Hangul has spaces, but its words carry
# their particles.
_UNSPACED = (
    *("CJK ", "IDEOGRAPHIC ", "HIRAGANA ", "KATAKANA", "HALFWIDTH KATAKANA", "HENTAIGANA ", "BOPOMOFO ", "YI "),
    *("HANGUL ", "HALFWIDTH HANGUL ", "THAI ", "LAO ", "KHMER ", "MYANMAR ", "TIBETAN ", "TAI LE ", "NEW TAI LUE "),
    *("TAI THAM ", "TAI VIET ", "BALINESE ", "JAVANESE "),
)
_EMOJI_BLOCKS = range(0x1F000, 0x1FC00)
_ZERO_WIDTH_SPACE = "\u200b"
_ARABIC_TATWEEL = "\u0640"  # only stretches a word


def kind(character: str) -> int:
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if category == "Cn":  # later versions have added emoji, Han characters and small scripts
        return terms.SYMBOL if ord(character) in _EMOJI_BLOCKS else terms.UNSPACED
    if category[0] == "Z" or category in ("Cc", "Cs") or character == _ZERO_WIDTH_SPACE:
        return terms.SPACE
    if character in "\ufe0e\ufe0f":  # these choose between a symbol's plain and emoji forms
        return terms.SELECTOR
    if category == "Cf" or "VARIATION SELECTOR" in name or character == _ARABIC_TATWEEL:
        return terms.IGNORED
    if name.startswith("REGIONAL INDICATOR"):
        return terms.FLAG
    if category[0] == "M":
        return terms.MARK
    if category[0] in "LN":
        return terms.UNSPACED if category != "Nd" and name.startswith(_UNSPACED) else terms.LETTER
    return terms.SYMBOL


def folded(character: str) -> str:
    """Return the one character that stands for this one in any case, and in its full-width or styled forms."""
    if unicodedata.decomposition(character).startswith(("<wide>", "<font>")):
        character = chr(int(unicodedata.decomposition(character).split()[1], 16))
    # Where folding gives several characters, lower case keeps the German sharp s and makes the Turkish dotted I an i.
    return character.casefold() if len(character.casefold()) == 1 else character.lower()[0]


def runs() -> np.ndarray:
    """Return the table's entries and how many code points in a row have each."""
    entries = np.empty(sys.maxunicode + 1, np.int32)
    for code in range(len(entries)):
        character = chr(code)
        is_assigned = unicodedata.category(character) != "Cn"
        shift = ord(folded(character)) - code
        entries[code] = shift << terms.SHIFT_BITS | terms.ASSIGNED * is_assigned | kind(character)
    starts = np.flatnonzero(np.diff(entries, prepend=-1))
    return np.array([entries[starts], np.diff(starts, append=len(entries))], "<i4")


if __name__ == "__main__":
    if unicodedata.unidata_version != UNICODE_VERSION:
        sys.exit(f"This Python has Unicode {unicodedata.unidata_version}, and the table needs {UNICODE_VERSION}.")
    np.save(Path(__file__).parents[1] / "fastlogit" / "text" / "characters.npy", runs())
