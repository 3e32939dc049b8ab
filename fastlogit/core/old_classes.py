"""Inert stand-ins for the private classes that old pickles name. A migration reads a few arrays from them."""

import importlib
import sys
from types import ModuleType
from typing import Any


class AnyObject:
    """Takes any attributes."""


class AnyTuple(tuple):
    """Takes the fields of any named tuple."""

    def __new__(cls, *fields: Any) -> "AnyTuple":
        return super().__new__(cls, fields)


def supply(stand_ins: dict[str, dict[str, type]]) -> None:
    """Let pickles find these classes, which are given by module and name. One that still exists is left alone."""
    for path, classes in stand_ins.items():
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
        for name, stand_in in classes.items():
            vars(module).setdefault(name, stand_in)
