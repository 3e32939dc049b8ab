"""Features from text."""

import numpy as np

from .features import HashedTfidf, SeenColumns
from .hashing import HashingVectorizer

__all__ = ["HashedTfidf", "HashingVectorizer", "SeenColumns"]


def _warmup() -> None:
    for analyzer in ("char", "char_wb"):
        HashingVectorizer(analyzer=analyzer, dtype=np.float32).transform(["some text"])
    for tokenizer in ("unicode", "sklearn"):
        HashedTfidf(n_features=8, tokenizer=tokenizer, char_ngrams=(2, 3)).fit_transform(["some text"])
