"""How an estimator reads X, and what it remembers of X's columns."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from ..core.coded import Coded
from ..core.devices import DeviceMatrix, Place
from ..core.matrix import Matrix
from ..core.schema import Schema
from ..data import categorical, frames, validation
from ..data.categorical import Levels
from ..data.frames import Table
from . import dispatch

_COLUMN_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "categories_", "_estimated_levels")
_FEW_CODES = 2**15  # so small a table becomes sparse rows, and shares their compiled kernels
# A schema indexes its levels when it first matches them. That is kept outside the estimator, and so is never stored.
_SCHEMAS: WeakKeyDictionary[Any, Schema] = WeakKeyDictionary()


def _validated(model: Any, X: Any, reset: bool, **options: Any) -> Any:
    """Run scikit-learn's general checks. They cost more than a small fit, so they are kept for what needs them."""
    from sklearn.utils.validation import validate_data

    return validate_data(model, X, reset=reset, **options)


class FeatureReader:
    categorical_features: Any = categorical.FROM_DTYPE  # also of a model that was pickled without this parameter
    _takes_levels = True
    # See `categorical.matched_matrix`. An estimator has a value of its own only if a categorical column is unpenalised.
    _estimated_levels: Mapping[int, np.ndarray] = MappingProxyType({})

    def _read(self, X: Any, reset: bool, is_prediction: bool = False) -> tuple[Matrix, Any]:
        """Return X as a matrix, and the dtype of results. Records its columns if `reset`, else checks them."""
        matrix, dtype = self._read_part(X, reset, None, is_prediction)
        if isinstance(matrix, Coded) and matrix.n_entries <= _FEW_CODES:
            schema = matrix.schema
            matrix = matrix.to_sparse()
            matrix.schema = schema
        return matrix, dtype

    def _read_part(self, X: Any, reset: bool, levels: Levels | None, is_prediction: bool = False) -> tuple[Matrix, Any]:
        """Do the same for a part of the rows. The first part comes with the `levels` of them all."""
        X = validation.unwrapped(X)
        if reset:
            self._forget_columns()
        is_listed = bool(levels) or "categories_" in vars(self)
        is_listed |= reset and categorical.is_listed(self.categorical_features)
        names = None
        if not is_listed and validation.is_plain(X):
            self._note_columns(X, None, reset)
        elif not is_listed and (frame := frames.numeric_frame(X)):
            self._note_columns(X, frame.names, reset)
            X, names = frame
        else:
            if table := self._table(X, is_listed):
                names = table.names
                if matrix := self._read_levels(X, table, reset, levels, is_prediction):
                    return matrix, np.float64
            elif sparse.issparse(X):
                validation.check_structure(X)
            options = {"dtype": [np.float64, np.float32], "accept_sparse": True, "ensure_all_finite": False}
            X = _validated(self, X, reset, **options)
        matrix = validation.as_matrix(X)
        if names:
            matrix.schema = Schema(names)
        return matrix, self._result_dtype(X)

    def _read_on_device(self, X: Any, place: Place, reset: bool) -> DeviceMatrix:
        """Do as `_read` for an array that is not in host memory."""
        if categorical.is_listed(self.categorical_features) if reset else "categories_" in vars(self):
            dispatch.refuse("A model with categorical columns")
        matrix = dispatch.as_device_matrix(X, place)
        if reset:
            self._forget_columns()
        self._note_columns(X, None, reset)
        return matrix

    def _table(self, X: Any, is_listed: bool) -> Table | None:
        """Return X column by column, if it is a frame or is expected to have categorical columns."""
        if not sparse.issparse(X):
            return frames.as_table(X) if is_listed or frames.library_of(X) else None
        if is_listed and ("categories_" in vars(self) or np.size(self.categorical_features)):
            raise ValueError("A sparse X cannot have categorical columns. Pass a data frame or a dense array.")
        return None

    def _read_levels(
        self, X: Any, table: Table, reset: bool, levels: Levels | None, is_prediction: bool
    ) -> Matrix | None:
        """Return the matrix of a table with categorical columns. Of any other, check that it holds numbers."""
        remedy = self._remedy(reset)
        columns = self._categorical_columns(table) if reset else []
        if not (columns or levels or "categories_" in vars(self)):
            for column in range(table.shape[1]):
                if not table.has_numeric_dtype(column):
                    categorical.numbers_of(table, column, remedy)
            return None
        self._note_columns(X, table.names, reset)
        if reset and levels is None:
            matrix = categorical.first_matrix(table, columns, remedy)
            self._adopt(matrix.schema)
            return matrix
        if levels is not None:
            self._adopt(categorical.schema_of(table, levels))
        assert self._schema is not None
        estimated = self._estimated_levels if is_prediction else {}
        return categorical.matched_matrix(table, self._schema, estimated, remedy)

    def _categorical_columns(self, table: Table) -> list[int]:
        columns = categorical.chosen_columns(table, self.categorical_features)
        if columns and not self._takes_levels:
            raise ValueError(f"Column {table.labels[columns[0]]!r} of X is categorical. {self._remedy(True)}")
        return columns

    def _remedy(self, is_fit: bool) -> str:
        """Return what to do about a column that is not numeric."""
        if not is_fit:
            return "It was in the fit, so convert it to numbers."
        if not self._takes_levels:
            return (
                f"{type(self).__name__} takes only numbers: one-hot encode the column, convert it to numbers, or use "
                "LogisticRegression."
            )
        if isinstance(self.categorical_features, str):
            how = "give it a categorical dtype (astype('category') in pandas) or name it in categorical_features"
        else:
            how = "add it to categorical_features"
        return f"If it holds categories, {how}. Otherwise convert it to numbers, or drop it."

    def _find_levels(self, X: Any, columns: Any = None) -> Levels:
        """Return the levels that one part of the rows has in `columns`, or by default in its own categorical ones."""
        X = validation.unwrapped(X)
        table = self._table(X, columns is not None or categorical.is_listed(self.categorical_features))
        if table is None:
            return {}
        return categorical.find_levels(table, self._categorical_columns(table) if columns is None else columns)

    def _note_columns(self, X: Any, names: list[str] | None, reset: bool) -> None:
        """Record or check how many columns X has, and their `names` if those are distinct strings."""
        is_quick = hasattr(X, "shape") and (names or not hasattr(X, "columns"))
        if is_quick and reset:
            self.n_features_in_ = X.shape[1]
            if names:
                self.feature_names_in_ = np.array(names, object)
            return
        known = vars(self).get("feature_names_in_")
        has_same_names = names == (None if known is None else list(known))
        if not (is_quick and has_same_names and X.shape[1] == getattr(self, "n_features_in_", X.shape[1])):
            _validated(self, X, reset, skip_check_array=True)

    def _forget_columns(self) -> None:
        for name in _COLUMN_ATTRIBUTES:
            self.__dict__.pop(name, None)

    def _copy_columns(self, other: "FeatureReader") -> None:
        self._forget_columns()
        self.__dict__.update({name: value for name, value in vars(other).items() if name in _COLUMN_ATTRIBUTES})

    def _note_estimated(self, occurs: dict[int, np.ndarray] | None) -> None:
        """Record which levels of the unpenalised categorical columns have an estimate."""
        if occurs:
            self._estimated_levels = occurs

    def _adopt(self, schema: Schema | None) -> None:
        assert schema is not None
        self.categories_ = schema.categories
        _SCHEMAS[self] = schema

    @property
    def _schema(self) -> Schema | None:
        """Of the fitted columns, unless they are numeric and have no names."""
        names = vars(self).get("feature_names_in_")
        categories = vars(self).get("categories_")
        if categories is None:
            return None if names is None else Schema(names)
        if (schema := _SCHEMAS.get(self)) is None or schema.categories is not categories:
            schema = _SCHEMAS[self] = Schema(names, categories)
        return schema

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each column of `coef_`: a numeric column's own, or one such as "carrier[AA]" for a level."""
        schema = self._schema or Schema(None, [None] * self.n_features_in_)
        return np.array(schema.coef_names(), object)

    def _result_dtype(self, X: Any) -> Any:
        return validation.result_dtype(X)
