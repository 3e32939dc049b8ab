"""Features from text."""

from typing import TYPE_CHECKING

import numpy as np

from ..core.lazy import lazy_names

__all__ = ["HashedTfidf", "HashingVectorizer", "SeenColumns"]

# These import scikit-learn, which the command line does without. So at run time each name loads on first use.
if TYPE_CHECKING:
    from .features import HashedTfidf, SeenColumns
    from .hashing import HashingVectorizer

__getattr__ = lazy_names(
    __name__, {"HashedTfidf": "features", "HashingVectorizer": "hashing", "SeenColumns": "features"}
)


def __dir__() -> list[str]:
    return __all__


def _warmup() -> None:
    from .features import HashedTfidf
    from .hashing import HashingVectorizer

    for analyzer in ("char", "char_wb"):
        HashingVectorizer(analyzer=analyzer, dtype=np.float32).transform(["some text"])
    for tokenizer in ("unicode", "sklearn"):
        HashedTfidf(n_features=8, tokenizer=tokenizer, char_ngrams=(2, 3)).fit_transform(["some text"])
