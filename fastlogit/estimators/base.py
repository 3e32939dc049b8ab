"""What all our classifiers share: reading X, and predicting.

A *lean* class is an estimator without scikit-learn's base classes, whose import would take longer than many a command
does. The command line uses the lean classes. Each public estimator adds `protocol.py` to one, and no attribute of its
own, so a model file is the same from either.
"""

import contextlib
import copy
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..core import links, threads
from ..core.alerts import require_fitted
from ..core.devices import DeviceMatrix, Place
from ..core.matrix import Matrix
from ..data import foreign, streaming, validation
from ..data.dataset import Dataset, Preparation, as_piece, prepare
from ..fitting.device_prediction import device_scores, respond, top_classes
from ..fitting.prediction import (
    LABELS,
    LOG_PROBABILITIES,
    PROBABILITIES,
    SCORES,
    LinearModel,
    predict,
    predict_top,
    without_transposing,
)
from ..fitting.spec import FitSpec
from . import dispatch
from .features import FeatureReader
from .parameters import SPECIFIED, specification, thread_count


def as_labels(owner: str, y: Any) -> np.ndarray:
    """Return y as one dimension, with scikit-learn's complaints about None and columns. `owner` is a class's name."""
    if y is None:
        raise ValueError(f"This {owner} estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("y must be a dense 1d array of labels, got a sparse matrix.")
    y = np.asarray(validation.readable(y, "y"))
    if y.ndim == 1:
        return y
    from sklearn.utils.validation import column_or_1d

    return column_or_1d(y, warn=True)


class Top(NamedTuple):
    """The mode of prediction that gives the `k` most probable classes."""

    k: int


Mode = int | Top


def _predict_chunk(model: "LeanClassifier", mode: Mode, X: Any, offset: Any = None) -> np.ndarray:
    """Return one array, so the two results of `Top` become the fields of its records."""
    out = model._predict(X, offset, mode)
    if not isinstance(mode, Top):
        return out
    labels, probabilities = out
    records = np.empty(labels.shape, [("label", labels.dtype), ("probability", probabilities.dtype)])
    records["label"] = labels
    records["probability"] = probabilities
    return records


class LeanClassifier(FeatureReader):
    """Prediction from `coef_`, `intercept_` and `classes_`, which users may overwrite."""

    coef_: Any
    intercept_: Any
    classes_: np.ndarray
    n_jobs: Any
    link: Any = "logit"

    @contextlib.contextmanager
    def _fitting(self, is_tiny: bool = False) -> Iterator[None]:
        """Set up the threads for a fit, and leave the estimator as it was if the fit fails.

        That set-up would be a tenth of a fit that `is_tiny`, so there it is left to a solver that has use for threads.
        """
        before = dict(self.__dict__)
        team = contextlib.nullcontext() if is_tiny and self.n_jobs is None else threads.team(thread_count(self.n_jobs))
        try:
            with team, np.errstate(all="ignore"):
                yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _labels(self, y: Any) -> np.ndarray:
        return as_labels(type(self).__name__, y)

    def _reader(self) -> streaming.Reader:
        """Return the reader of blocks, which records the first one's features on this estimator."""
        from sklearn import get_config

        working_memory = int(get_config()["working_memory"] * 2**20)
        return streaming.Reader(
            self._read_part, self._find_levels, partial(as_labels, type(self).__name__), working_memory
        )

    @contextlib.contextmanager
    def _dataset(self, preparation: Preparation, X: Any, y: Any, sample_weight: Any, offset: Any) -> Iterator[Dataset]:
        """Prepare the arguments of `fit`, and record X's features."""
        if not validation.is_dask(X):
            y = self._labels(y)
            if (place := dispatch.place_of(X)) and foreign.device_name(X):
                if getattr(self, "firth", False):
                    dispatch.refuse("firth=True")
                dispatch.require_float64(place, "Fitting")
                matrix: Matrix = self._read_on_device(X, place, reset=True)
                dtype = self._result_dtype(matrix)
            else:
                matrix, dtype = self._read(X, reset=True)
            yield prepare(as_piece(matrix, dtype, y, sample_weight, offset), preparation)
            return
        if y is None or sparse.issparse(y):
            self._labels(y)  # raises
        # The reader travels to the workers with its estimator, so that must not hold an earlier fit.
        unfitted = copy.copy(self)
        unfitted.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        companions = {"y": y, "sample_weight": sample_weight, "offset": offset}
        with streaming.dask_dataset(X, companions, unfitted._reader(), preparation, self.n_jobs) as dataset:
            self._copy_columns(unfitted)
            yield dataset

    def _read_on_device(self, X: Any, place: Place, reset: bool) -> DeviceMatrix:
        if not links.is_logit(self.link):
            dispatch.refuse("A link other than the logit")
        return super()._read_on_device(X, place, reset)

    def _predict(self, X: Any, offset: Any, mode: Mode) -> Any:
        require_fitted(self, "coef_")
        if place := dispatch.place_of(X):
            if foreign.device_name(X):
                return self._predict_on_device(self._read_on_device(X, place, reset=False), offset, mode)
            return dispatch.moved(self._predict(foreign.unwrapped(X), offset, mode), place)
        if foreign.is_foreign(self.coef_) or foreign.is_foreign(getattr(self, "classes_", None)):
            return dispatch.on_host(self)._predict(X, offset, mode)
        if validation.is_dask(X):
            from ..data import dask_chunks

            # The lazy result holds a copy, which a later fit does not change.
            function = partial(_predict_chunk, copy.deepcopy(self), mode)
            return dask_chunks.map_rows(function, X, {"offset": offset}, self._example_row())
        with contextlib.nullcontext() if self.n_jobs is None else threads.team(thread_count(self.n_jobs)):
            coef = self.coef_
            if "categories_" not in vars(self) and (product := without_transposing(X, coef)):
                self._note_columns(X, None, reset=False)
                return self._apply(*product, self._result_dtype(X), offset, mode)
            matrix, dtype = self._read(X, reset=False, is_prediction=True)
            if getattr(coef, "ndim", 0) != 2 or not (type(coef) is np.ndarray or sparse.issparse(coef)):
                coef = np.atleast_2d(np.asarray(coef))
            if coef.ndim != 2 or coef.shape[1] != matrix.shape[1]:
                raise ValueError(f"X has {matrix.shape[1]} features, but coef_ has shape {coef.shape}.")
            return self._apply(coef, matrix, dtype, offset, mode)

    def _predict_on_device(self, matrix: DeviceMatrix, offset: Any, mode: Mode) -> Any:
        place = matrix.place
        xp = place.xp
        coef = dispatch.moved(self._dense_coef() if sparse.issparse(self.coef_) else self.coef_, place)
        if coef.ndim != 2 or coef.shape[1] != matrix.shape[1]:
            raise ValueError(f"X has {matrix.shape[1]} features, but coef_ has shape {tuple(coef.shape)}.")
        is_float32 = not isinstance(coef, np.ndarray) and coef.dtype == xp.float32
        dtype = self._result_dtype(matrix) if is_float32 else np.float64
        if dtype == np.float64:
            dispatch.require_float64(place, "Unless both X and coef_ are float32, prediction")
        # One whose dtype the device lacks is still in NumPy.
        parts = (coef, dispatch.moved(self.intercept_, place))
        coef, intercept = (place.put(part.astype(dtype)) if isinstance(part, np.ndarray) else part for part in parts)
        offset = validation.as_offset(offset, matrix.shape[0], coef.shape[0])
        with np.errstate(all="ignore"):
            scores = device_scores(matrix, coef, intercept, offset, dtype)
        if isinstance(mode, Top):
            numbers, probabilities = top_classes(xp, scores, mode.k)
            return dispatch.take_labels(self.classes_, numbers, place), probabilities
        out = respond(xp, scores, mode)
        return dispatch.take_labels(self.classes_, out, place) if mode == LABELS else out

    def _example_row(self) -> list[Any] | None:
        """Return a row that can be predicted, unless one of zeros can."""
        if (schema := self._schema) is None or not schema.categorical:
            return None
        return schema.example_row(self._estimated_levels)

    def _apply(self, coef: Any, matrix: Matrix, dtype: Any, offset: Any, mode: Mode) -> Any:
        """Return what a predict method does, from coefficients for the columns of `matrix`."""
        intercept = np.empty(coef.shape[0])
        intercept[:] = self.intercept_
        model = LinearModel(coef, intercept, links.as_link(self.link))
        offset = validation.as_offset(offset, matrix.shape[0], len(intercept))
        return self._respond(model, matrix, mode, dtype if coef.dtype == np.float32 else np.float64, offset)

    def _respond(self, model: LinearModel, matrix: Matrix, mode: Mode, dtype: Any, offset: np.ndarray) -> Any:
        """Apply a model to checked input, and put the result in the user's terms."""
        if isinstance(mode, Top):
            labels, probabilities = predict_top(model, matrix, min(mode.k, len(self.classes_)), dtype, offset)
            return np.asarray(self.classes_).take(labels), probabilities
        out = predict(model, matrix, mode, dtype, offset)
        if mode == LABELS:
            return np.asarray(self.classes_).take(out[:, 0].astype(np.intp))
        return out[:, 0] if out.shape[1] == 1 else out

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """Return the scores: shape (n_rows,) for two classes, else (n_rows, n_classes).

        `offset`, of the same shape, is added to them; the other predict methods take it too.
        """
        return self._predict(X, offset, SCORES)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Return each row's most probable class."""
        return self._predict(X, offset, LABELS)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Return the probabilities, one column for each of `classes_`."""
        return self._predict(X, offset, PROBABILITIES)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """Return the logarithms of the probabilities, finite even where those round to zero."""
        return self._predict(X, offset, LOG_PROBABILITIES)

    def predict_top_k(self, X: Any, k: int, offset: Any = None) -> tuple[Any, Any]:
        """Return each row's `k` most probable classes, with no table of all the rows and classes.

        Classes are ranked by their scores, which still differ where probabilities round to 0 or 1. Of equal ones, the
        first in `classes_` comes first. A `k` above the number of classes gives them all.

        Returns
        -------
        labels : array of shape (n_rows, k)
            Members of `classes_`, the most probable first.
        probabilities : array of shape (n_rows, k)
            Their entries of `predict_proba`.
        """
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise ValueError(f"k must be a positive integer, got {k!r}.")
        top = self._predict(X, offset, Top(int(k)))
        return (top["label"], top["probability"]) if validation.is_dask(top) else top

    def _dense_coef(self) -> np.ndarray:
        coef = validation.readable(self.coef_, "coef_")
        return coef.toarray() if sparse.issparse(coef) else np.asarray(coef)


class LeanExactClassifier(LeanClassifier):
    """The estimators that go through the fit driver, and share `LogisticRegression`'s parameters."""

    solver: str
    fit_intercept: bool
    class_weight: Any
    intercept_scaling: Any
    verbose: int
    # A model that was pickled before its class had these parameters gets their defaults.
    penalty_factor: Any = None
    lower_bounds: Any = None
    upper_bounds: Any = None
    reference_class: Any = None

    def _specification(self) -> FitSpec:
        return specification({name: getattr(self, name, False) for name in SPECIFIED})

    def _result_dtype(self, X: Any) -> Any:
        return np.float64 if self.solver == "liblinear" else super()._result_dtype(X)  # as in scikit-learn
