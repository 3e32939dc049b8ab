"""What the processor that the kernels are compiled for can do."""

import platform

import numba
from numba.core import codegen

_LISTED = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
_FEATURES = set(_LISTED.split(","))

HAS_MASKS = "+avx512f" in _FEATURES  # masked memory access is free, and there are 32 vector registers
# Whether an instruction widens float16. Every 64-bit ARM processor has one.
WIDENS_FLOAT16 = {"+avx", "+f16c"} <= _FEATURES or platform.machine().lower() in ("aarch64", "arm64")
