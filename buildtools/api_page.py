"""Write docs/api.md from the public docstrings. Run this file after changing one, or a public signature.

The page must be the same with every supported Python and scikit-learn. It therefore shows no annotations, which each
Python prints in its own way, and nothing that a class inherits from another library.
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = ("fastlogit", "fastlogit.text", "fastlogit.io", "fastlogit.plot", "fastlogit.inference")
INTRODUCTION = """\
# API reference

<!-- `python buildtools/api_page.py` writes this page from the docstrings. Edit those, not the page. -->

This page lists every public class and function. The [other pages](../README.md#manual) show how to use them. Methods
that come from scikit-learn, such as `get_params` and `set_fit_request`, work as they do there and are not listed."""
_SIGNATURE_WIDTH = 100
_SECTION_HEADING = re.compile(r"^(\w[\w ]*)\n-+\n", re.MULTILINE)
_CODE = re.compile(r"(`+[^`]+`+)")


def _markdown(text: str) -> str:
    """Return reStructuredText as one line of Markdown. Both write code between backticks."""
    pieces = _CODE.split(" ".join(text.split()).replace(":class:", ""))
    pieces[::2] = [re.sub(r"[*<]", r"\\\g<0>", piece) for piece in pieces[::2]]
    return "".join(pieces)


def _entry(text: str, has_names: bool) -> str:
    """Return a list item for `names : type` and its indented description. A returned value may have only a type."""
    head, _, description = text.partition("\n")
    names, _, kind = head.partition(" : ")
    if kind or has_names:
        head = ", ".join(f"`{name}`" for name in names.split(", ")) + (f" ({kind})" if kind else "")
    return "- " + _markdown(f"{head}: {description}" if description.strip() else head)


def docstring(text: str) -> Iterator[str]:
    """Yield a NumPy-style docstring as blocks of Markdown, without its examples, which are not whole programs."""
    summary, *sections = _SECTION_HEADING.split(inspect.cleandoc(text))
    yield from map(_markdown, summary.strip().split("\n\n"))
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading != "Examples":
            yield f"**{heading}**"
            entries = re.split(r"\n+(?=\S)", body.strip())
            yield "\n".join(_entry(entry, has_names=heading != "Returns") for entry in entries)


def _signature(name: str, function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    call = re.sub(r"<class '(.+?)'>", r"\1", f"{name}{inspect.Signature(parameters)}")
    lines = textwrap.wrap(call, _SIGNATURE_WIDTH, subsequent_indent="    ")
    return "\n".join(["```text", *lines, "```"])


def _link(name: str, heading: str) -> str:
    return f"[`{name}`](#{heading.lower().replace('.', '')})"


def _is_ours(function: Any) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith("fastlogit")


def _members(kind: type) -> dict[str, Any]:
    """Return the public methods that fastlogit defines, and the properties that the class's docstring does not name."""
    description = " ".join(docstring(kind.__doc__ or ""))
    members = {}
    for name in dict.fromkeys(name for base in kind.__mro__ for name in vars(base)):
        member = inspect.getattr_static(kind, name)
        is_public = not name.startswith("_") or name == "__call__"
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            is_listed = _is_ours(getter) and f"`{name}`" not in description
        else:
            is_listed = _is_ours(member)
        if is_public and is_listed:
            members[name] = member
    return members


def _description(name: str, value: Any, function: Any) -> Iterator[str]:
    """Yield the signature of `function`, if fastlogit defines it, and the docstring of `value`."""
    if not value.__doc__:
        raise ValueError(f"{name} is public, and has no docstring.")
    if _is_ours(function):
        yield _signature(name, function)
    yield from docstring(value.__doc__)


def _class(name: str, kind: Any, headings: dict[Any, str]) -> Iterator[str]:
    """Describe a class. A member that it shares with an earlier one is only a link to its entry in `headings`."""
    is_result = dataclasses.is_dataclass(kind)  # which users do not construct
    yield from _description(name, kind, None if is_result else kind.__init__)
    members = _members(kind)
    if shared := [_link(key, headings[member]) for key, member in members.items() if member in headings]:
        yield f"It also has {', '.join(shared)}, as described above."
    for key, member in members.items():
        if member not in headings:
            headings[member] = f"{name}.{key}"
            yield f"#### `{name}.{key}`"
            yield from _description(key, member, member)


def _blocks() -> Iterator[str]:
    modules = [import_module(name) for name in MODULES]
    yield INTRODUCTION
    rows = [
        f"| `{module.__name__}` | {', '.join(_link(name, name) for name in module.__all__)} |" for module in modules
    ]
    yield "\n".join(["| Module | Names |", "|---|---|", *rows])
    headings: dict[Any, str] = {}
    for module in modules:
        yield f"## `{module.__name__}`"
        for name in module.__all__:
            value = getattr(module, name)
            yield f"### `{name}`"
            yield from _class(name, value, headings) if inspect.isclass(value) else _description(name, value, value)


def page() -> str:
    return "\n\n".join(_blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
