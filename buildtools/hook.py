"""The build hook that puts compiled kernels in a wheel.

FASTLOGIT_LEVELS lists the instruction levels, with commas between them, or is "none". By default the level is this
processor's best.
"""

import os
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        levels = os.environ.get("FASTLOGIT_LEVELS", "").replace(",", " ").split()
        if version == "editable" or levels == ["none"]:
            return
        self._scratch = tempfile.TemporaryDirectory()  # it goes when the hook does, after the wheel is written
        # Settings such as NUMBA_OPT and NUMBA_DISABLE_JIT would change what is shipped.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        command = [sys.executable, "-m", "fastlogit.tools.ship", self._scratch.name, *levels]
        try:
            subprocess.run(command, cwd=self.root, env=environment, check=True)
        except (OSError, subprocess.CalledProcessError):
            if levels:  # a release must hold what was asked for
                raise
            self.app.display_warning("fastlogit's kernels could not be compiled now. They will compile on first use.")
            return
        build_data["force_include"][self._scratch.name] = "fastlogit/kernels"
        build_data["pure_python"] = False
        build_data["infer_tag"] = True  # this Python's minor version and this platform
