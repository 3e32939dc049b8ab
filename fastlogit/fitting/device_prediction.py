"""A logit or a softmax applied to rows on a device. The results stay there; prediction.py is the same for the host."""

from typing import Any

import numpy as np

from ..core.devices import Array, DeviceMatrix
from ..data.validation import refuse_values
from ..kernels.predict import LABELS, PROBABILITIES, SCORES


def device_scores(matrix: DeviceMatrix, coef: Array, intercept: Array, offset: np.ndarray, dtype: Any) -> Array:
    """Return the scores in `dtype`, shaped (n_rows, n_outputs), or raise if one is not finite."""
    place = matrix.place
    xp = place.xp
    coef, intercept = (xp.astype(part, getattr(xp, np.dtype(dtype).name), copy=False) for part in (coef, intercept))
    scores = place.joined([values @ coef.T + intercept for _, values in matrix.chunks(dtype=dtype)], axis=0)
    if offset.size:
        scores = scores + place.put(offset.T.astype(dtype))
    if not xp.all(xp.isfinite(scores)):
        if not (xp.all(xp.isfinite(coef)) and xp.all(xp.isfinite(intercept))):
            raise ValueError("coef_ or intercept_ contains NaN or infinity.")
        refuse_values(matrix)
    return scores


def _class_scores(xp: Any, scores: Array) -> Array:
    """A binary model is a softmax whose first score is zero."""
    return xp.concat([xp.zeros_like(scores), scores], axis=1) if scores.shape[1] == 1 else scores


def respond(xp: Any, scores: Array, mode: int) -> Array:
    """Turn scores into what `mode` asks for: themselves, class numbers, or (log) probabilities."""
    if mode == SCORES:
        return scores[:, 0] if scores.shape[1] == 1 else scores
    scores = _class_scores(xp, scores)
    if mode == LABELS:
        return xp.argmax(scores, axis=1)
    shifted = scores - xp.max(scores, axis=1, keepdims=True)
    powers = xp.exp(shifted)
    # The sum of the powers less 1, with the top class left out, keeps the logarithm of a probability near 1 exact.
    is_top = xp.astype(shifted == 0, scores.dtype)
    others = xp.sum(powers - is_top, axis=1, keepdims=True) + (xp.sum(is_top, axis=1, keepdims=True) - 1.0)
    return powers / (1.0 + others) if mode == PROBABILITIES else shifted - xp.log1p(others)


def top_classes(xp: Any, scores: Array, k: int) -> tuple[Array, Array]:
    """Return the numbers and probabilities of each row's `k` most probable classes, or of all if that is fewer."""
    order = xp.argsort(-_class_scores(xp, scores), axis=1, stable=True)
    numbers = order[:, : min(k, order.shape[1])]
    return numbers, xp.take_along_axis(respond(xp, scores, PROBABILITIES), numbers, axis=1)
