"""The distribution function F in P(y = 1 | x) = F(score), and the back end that fits it."""

from typing import Any

from .backends.memory import Memory
from .kernels.families import Logit, Softmax, Targets
from .matrix import Matrix
from .sketch import Sketch


def is_logit(link: Any) -> bool:
    return isinstance(link, str) and link == "logit"


def make_backend(
    link: Any, matrix: Matrix, targets: Targets, n_classes: int, sketch: Sketch | None = None
) -> Memory:
    """Return the back end of the model with this link."""
    if not is_logit(link):
        raise ValueError(f"link must be 'logit', got {link!r}.")
    if n_classes > 2:
        return Memory(matrix, Softmax(), targets, n_classes, sketch)
    return Memory(matrix, Logit(), targets, 1, sketch)
