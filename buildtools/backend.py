"""Hatchling's build backend, except that a wheel's build also needs the package's own dependencies.

They are needed to compile the kernels. Hatchling's option for this would install them for editable builds too.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling import build


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    required = build.get_requires_for_build_wheel(config_settings)
    if os.environ.get("FASTLOGIT_LEVELS") == "none":
        return required
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [*required, *project["dependencies"]]


def __getattr__(name: str) -> Any:
    return getattr(build, name)
