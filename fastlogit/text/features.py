"""The first step of the command line's models, as scikit-learn's transformers. `lean.py` does their work."""

from typing import Any

from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from ..io.growing import in_sklearn_class
from .lean import LeanHashedTfidf, LeanSeenColumns


# The output is sparse, so neither class lets scikit-learn's `set_output` try to make a data frame of it.
class SeenColumns(LeanSeenColumns, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Keep the columns of a sparse matrix that the training data uses, whatever the matrix's width.

    A model is then only as large as its features are many, however high their indices.

    Parameters
    ----------
    zero_based : bool, default=True
        The `zero_based` with which to read LIBSVM files for this model. It is True in the command line's models,
        whose column i is index i of the training file.

    Attributes
    ----------
    columns_ : ndarray of int32
        The input column of each output column.
    """


class HashedTfidf(LeanHashedTfidf, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """TF-IDF of hashed terms: (1 + log count) * (1 + log((1 + n) / (1 + df))), in rows of length 1.

    Apart from hash collisions, the weights are those of scikit-learn's `TfidfVectorizer(sublinear_tf=True)`. Unlike a
    HashingVectorizer before a TfidfTransformer, it ignores terms that training never saw.

    Parameters
    ----------
    ngrams : int, default=1
        The longest run of tokens to count.
    min_df : int, default=1
        Keep the terms that at least this many documents use.
    n_features : int, default=2**22
        The number of hash buckets. Empty ones cost nothing in the model.
    tokenizer : {"unicode", "sklearn"}, default="unicode"
        "unicode" keeps words of any length with their marks, and each emoji or other symbol. In scripts without
        spaces it counts characters and pairs of them. "sklearn" keeps only runs of two or more letters or digits.
    char_ngrams : (int, int), optional
        Also count the pieces of words that have from this many to that many characters, at most 10. Either edge of
        a word counts as a character.

    Attributes
    ----------
    columns_ : ndarray of int32
        The hash bucket of each output column.
    idf_ : ndarray of float64
        The inverse document frequency of each output column.
    terms_ : ndarray of uint8
        The columns' terms in UTF-8, with a newline after each. `get_feature_names_out` makes strings of them.
    """

    def _as_output(self, X: sparse.csr_array) -> Any:
        return in_sklearn_class(X)
