"""Arrays and frames in memory that stand for a Dask collection: an example row, no rows, or all its chunks."""

from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from . import validation
from .categorical import find_levels, merged_levels
from .frames import as_table


def example(X: Any, row: list[Any] | None = None) -> Any:
    """Return one row with the columns of X, computing nothing: the values `row`, or zeros in X's precision."""
    if isinstance(X, da.Array):
        return np.array([row], object) if row else sparse.csr_array((1, X.shape[1]), dtype=validation.result_dtype(X))
    import pandas as pd

    if row and len(row) == len(X.columns):
        return pd.DataFrame([row], columns=X.columns)
    dtype = np.float32 if all(dtype == np.float32 for dtype in X.dtypes) else np.float64
    return pd.DataFrame(np.zeros((1, len(X.columns)), dtype), columns=X.columns)


def no_rows(X: Any) -> Any:
    """Return an empty array or frame with the columns and the dtypes of X."""
    return np.empty((0, X.shape[1]), X.dtype) if isinstance(X, da.Array) else X._meta


def concatenate(chunks: list[Any]) -> Any:
    if sparse.issparse(chunks[0]):
        return sparse.vstack(chunks, format="csr")
    if hasattr(chunks[0], "columns"):
        import pandas as pd

        whole = pd.concat(chunks)
        # pandas makes text of categorical columns whose categories differ.
        columns = [at for at, dtype in enumerate(chunks[0].dtypes) if isinstance(dtype, pd.CategoricalDtype)]
        for at, levels in merged_levels(find_levels(as_table(chunk), columns) for chunk in chunks).items():
            categories = [level for level in levels if level is not None]
            whole.isetitem(at, pd.Categorical(whole.iloc[:, at], categories))
        return whole
    return np.concatenate(chunks)
