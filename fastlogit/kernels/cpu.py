"""What the processor can do, and the instruction level whose shipped kernels it runs."""

import platform
from typing import NamedTuple

import numba
from numba.core import codegen

from . import shipped


class Level(NamedTuple):
    """A set of instructions that many processors share. `name` is LLVM's name for the least such processor."""

    name: str
    instructions: frozenset[str]
    tuning: tuple[str, ...] = ()

    @property
    def features(self) -> str:
        """The value of NUMBA_CPU_FEATURES that compiles for this level."""
        return ",".join([*(f"+{name}" for name in sorted(self.instructions)), *self.tuning])


def _enabled(features: str) -> frozenset[str]:
    return frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))


# The x86 levels are those of the x86-64 psABI. The generic one is the architecture's baseline, which on ARM has NEON.
GENERIC = Level("generic", frozenset())
V2 = Level("x86-64-v2", _enabled("+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"))
V3 = Level("x86-64-v3", V2.instructions | _enabled("+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"))
V4 = Level(
    "x86-64-v4",
    V3.instructions | _enabled("+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"),
    ("-prefer-256-bit",),  # or LLVM would vectorise plain loops at half the width of those in simd.py
)

_HOST = _enabled(codegen.get_host_cpu_features())
# NUMBA_CPU_FEATURES can take instructions away, but cannot add any that the processor lacks.
_USABLE = _HOST if numba.config.CPU_FEATURES is None else _HOST & _enabled(numba.config.CPU_FEATURES)
RUNNABLE = [level for level in (V4, V3, V2, GENERIC) if level.instructions <= _USABLE]  # best first


def _choose_level() -> Level:
    """Return the best level, unless only AVX2 kernels were shipped to an AVX-512 processor.

    Kernels of a still lower level would be several times slower than compiling afresh.
    """
    best = RUNNABLE[0]
    return V3 if best is V4 and not shipped.folder(V4.name) and shipped.folder(V3.name) else best


LEVEL = _choose_level()
# Whether masked memory access is free, and there are 32 vector registers. It sets the shapes of vectors and tiles, on
# which shipped kernels, fresh ones and Python must agree, so it follows the level and not the processor.
HAS_MASKS = LEVEL is V4
LINE_BYTES = 64  # of the caches
FLOATS_PER_LINE = LINE_BYTES // 4  # in float32
# Whether an instruction widens float16. Every 64-bit ARM processor has one.
WIDENS_FLOAT16 = {"avx", "f16c"} <= _USABLE or platform.machine().lower() in ("aarch64", "arm64")
