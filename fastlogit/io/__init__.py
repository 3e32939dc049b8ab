"""Data files and model files."""

from io import BytesIO

from .fasttext import read_fasttext
from .lines import FormatError
from .svmlight import SvmlightBlocks, SvmlightData, read_svmlight

__all__ = ["FormatError", "SvmlightBlocks", "SvmlightData", "read_fasttext", "read_svmlight"]


def _warmup() -> None:
    read_svmlight(BytesIO(b"1 1:1\n"))
