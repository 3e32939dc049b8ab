"""The soft threshold, through which dual epochs and stochastic descent read coefficients under an L1 penalty."""

from typing import Any

from .simd import Vector, emit_splat, intrinsic


@intrinsic
def soft_threshold(typingctx: Any, value: Any, threshold: Any) -> Any:
    """Return a number, or each lane of a vector, moved toward zero by up to `threshold`.

    A vector keeps its dtype, and two numbers give the wider of theirs.
    """
    kind = value if isinstance(value, Vector) else typingctx.unify_pairs(value, threshold)
    is_shared = isinstance(value, Vector) and threshold != value  # one threshold for all the lanes

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored, high = args
        high = emit_splat(builder, high, kind.width) if is_shared else high
        low = builder.fneg(high)
        clipped = builder.select(builder.fcmp_ordered("<", stored, high), stored, high)
        clipped = builder.select(builder.fcmp_ordered(">", clipped, low), clipped, low)
        return builder.fsub(stored, clipped)

    return kind(kind, kind.dtype if is_shared else kind), generate
