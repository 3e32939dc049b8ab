"""The SGDLogisticRegression estimator."""

import copy
import warnings
from typing import Any, NoReturn, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from ..core.matrix import Matrix, Sparse
from ..data import validation
from ..data.dataset import class_factors, require_two_classes
from ..solvers.sgd.epochs import Descent, Rows, by_rows
from ..solvers.sgd.schedule import STREAM_HEAT, Schedule, descend, epoch_seed, has_diverged
from ..solvers.sgd.split import is_few
from ..solvers.sgd.state import State
from .base import LinearClassifier, as_labels
from .parameters import choice, flag, number

_RATES = ("auto", "constant", "optimal", "invscaling", "adaptive")
_NO_WEIGHTS = np.empty(0)
_NO_ROWS = np.empty(0, np.intp)
Start = tuple[np.ndarray, np.ndarray]  # coefficients (features, outputs) and intercepts


class SGDLogisticRegression(LinearClassifier):
    """Logistic regression by minibatch stochastic gradient descent, for streams and for quick fits.

    Minimises ``mean(s_i * logloss_i) + alpha * (l1_ratio * |W|_1 + (1 - l1_ratio) * |W|^2 / 2)`` with an
    unpenalised intercept, where ``s`` is the sample weight times the class weight. Three or more classes use
    softmax. Parameters that `sklearn.linear_model.SGDClassifier` also has mean the same.

    Parameters
    ----------
    loss : "log_loss"
        Accepted for compatibility.
    penalty : {"l2", "l1", "elasticnet", None}, default="l2"
    alpha : float, default=1e-4
        Strength of the penalty, per row.
    l1_ratio : float, optional
        The L1 share of the penalty. None is 0.15 for "elasticnet". Setting it makes "l2" an elastic net.
    fit_intercept : bool, default=True
    max_iter : int, default=1000
        The most epochs that `fit` runs.
    tol : float or None, default=1e-3
        `fit` stops after `n_iter_no_change` epochs in a row improve by less than this. None runs all epochs.
    shuffle : bool, default=True
    n_jobs : int, optional
        Threads. None uses all that outer limits allow.
    random_state : int or RandomState, optional
        Seeds the order of rows and the validation split. None is a fixed seed.
    learning_rate : {"auto", "constant", "optimal", "invscaling", "adaptive"}, default="auto"
        "auto" measures the data and needs neither tuning nor scaled columns; with it, a sample weight
        counts as that many rows in the mean. The others are scikit-learn's, with time counted in steps.
    eta0 : float, default=0.01
        The first rate of "constant", "invscaling" and "adaptive".
    power_t : float, default=0.5
        The exponent of "invscaling".
    early_stopping : bool, default=False
        Stop on the log-loss of held-out rows, in place of the objective.
    validation_fraction : float, default=0.1
    n_iter_no_change : int, default=5
    class_weight : dict or "balanced", optional
    warm_start : bool, default=False
        Start `fit` from the current coefficients.
    average : bool or int, default=False
        Give the mean of the iterates. An integer starts it after that many rows.
    batch_size : int, None or "auto", default="auto"
        Rows per step; None is all of them. "auto" is 16 at the automatic rate and 1 at the others.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    n_iter_ : int
        Epochs in the last call.
    t_ : float
        One more than the rows stepped through.
    loss_curve_ : list of float
        Each epoch's mean log-loss, with every row scored just before its step. `partial_fit` adds one.
    validation_curve_ : list of float
        Each epoch's held-out log-loss, with `early_stopping`.
    state_ : dict
        The optimiser's arrays, from which `partial_fit` goes on.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = None,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: bool | int = False,
        batch_size: int | str | None = "auto",
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.average = average
        self.batch_size = batch_size

    def __getattr__(self, name: str) -> Any:
        """Work out `coef_` when it is first read after `partial_fit`, so that no call costs the width."""
        if name != "coef_" or "state_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self.coef_ = self._current_coef()
        return self.coef_

    def __sklearn_is_fitted__(self) -> bool:
        return "state_" in vars(self) or "coef_" in vars(self)

    def _current_coef(self) -> np.ndarray:
        state = State(self.state_)
        return state.widened(state.model()[0].astype(self.state_["dtype"], copy=False)).T

    def fit(self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        coef_init, intercept_init : array-like with the shape of `coef_` and of `intercept_`, optional
            Where to start.
        sample_weight : array-like of shape (n_rows,), optional
        """
        with self._fitting():
            schedule, seed, y = self._schedule(), self._seed(), as_labels(self, y)
            matrix, dtype = self._read(X, reset=True)
            classes, codes = validation.encode_labels(y)
            validation.check_length("y", len(codes), matrix.shape[0])
            require_two_classes(classes)
            shape = _coef_shape(classes, matrix)
            start = self._start(shape, coef_init, intercept_init)
            used = None if start else _used_columns(matrix, shape[0])
            held = self._held_out(codes, seed) if flag("early_stopping", self.early_stopping) else None
            narrow = by_rows(matrix) if used is None else matrix.take_columns(used)
            rows, weight = self._rows(narrow, classes, codes, sample_weight, held)
            totals = np.bincount(codes, rows.weight if len(rows.weight) else None, len(classes))
            require_two_classes(classes, totals)
            state = State.empty(narrow.shape[1], shape[0], schedule.automatic, isinstance(matrix, Sparse))
            if start and coef_init is None and "state_" in vars(self):
                state.inherit_age(State(self.state_))
            descent = Descent(state, rows, schedule)
            _prime(descent, matrix, start, totals / totals.sum() + 1e-9)
            validate = None if held is None else lambda: descent.loss(held, weight)
            outcome = descend(descent, schedule, seed if self.shuffle else None, descent.empty_loss, validate)
            if outcome.stop == "diverged" or descent.has_blown_up():
                self._refuse(matrix)
            if schedule.automatic and schedule.fit_intercept and not schedule.average:
                descent.settle_intercepts()
            descent.release()
            if used is not None:
                state.arrays |= {"columns": used, "n_features": shape[1]}
            self._store(state, dtype, seed)
            self.coef_, self.classes_, self.n_iter_ = self._current_coef(), classes, len(outcome.losses)
            self.t_ = 1.0 + self.n_iter_ * len(rows.order)
            self.loss_curve_, self.validation_curve_ = outcome.losses, outcome.validation_losses
        if outcome.stop == "max_iter" and schedule.tol is not None:
            message = f"SGD had not stalled after max_iter={self.max_iter} epochs. Raise it, or set tol=None."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch on these rows, going on from the last call. A call that fails changes nothing.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        classes : array-like of shape (n_classes,), optional
            Every label of the stream. The first call needs it.
        sample_weight : array-like of shape (n_rows,), optional
        """
        with self._fitting():
            schedule, y, is_new = self._schedule(), as_labels(self, y), not self.__sklearn_is_fitted__()
            if flag("early_stopping", self.early_stopping):
                raise ValueError("early_stopping should be False with partial_fit.")
            if isinstance(self.class_weight, str):
                raise ValueError(
                    f"class_weight {self.class_weight!r} is not supported for partial_fit, which never "
                    "sees all labels. Give a dict; sklearn.utils.compute_class_weight makes one."
                )
            matrix, dtype = self._read(X, reset=is_new)
            self.classes_ = self._stream_classes(classes, is_new)
            codes, shape = _encode(y, self.classes_), _coef_shape(self.classes_, matrix)
            validation.check_length("y", len(codes), matrix.shape[0])
            rows = self._rows(by_rows(matrix), self.classes_, codes, sample_weight, None)[0]
            state, start = (None, None) if is_new else self._resume(shape, schedule)
            shares, seed = None, self.state_["seed"] if "state_" in vars(self) else self._seed()
            if state is None:
                state = State.empty(shape[1], shape[0], schedule.automatic, isinstance(matrix, Sparse))
                totals = np.bincount(codes, rows.weight if len(rows.weight) else None, len(self.classes_))
                shares = totals / (totals.sum() or 1.0) + 1 / len(codes)
            state.suit(isinstance(matrix, Sparse))
            descent, t = Descent(state, rows, schedule), vars(self).get("t_", 1.0)
            with descent.undoable():
                _prime(descent, matrix, start, shares)
                heat = STREAM_HEAT if schedule.automatic else 1.0
                loss = descent.epoch(epoch_seed(seed if self.shuffle else None, t), heat, heat)
                if has_diverged(schedule, loss, descent.empty_loss) or descent.has_blown_up():
                    self._refuse(matrix)
                descent.release()
                self._store(state, state.arrays.get("dtype", dtype), seed)
                self.__dict__.pop("coef_", None)
                self.n_iter_, self.t_ = 1, t + len(codes)
                self.__dict__.setdefault("loss_curve_", []).append(loss)
        return self

    def _store(self, state: State, dtype: Any, seed: int) -> None:
        self.intercept_ = state.model(_NO_ROWS)[1].astype(dtype)
        given = {"dtype": self.intercept_.dtype.char, "seed": seed, "intercept": self.intercept_.copy()}
        self.state_ = state.arrays | given

    def _resume(self, shape: tuple[int, int], schedule: Schedule) -> tuple[State | None, Start | None]:
        """Return the state to go on from, if it suits the rate, and the model, if the user has changed it."""
        if "state_" not in vars(self) or self.state_["automatic"] != schedule.automatic:
            return None, _checked_start(shape, self._dense_coef(), self.intercept_)
        state = State(self.state_)
        same = np.array_equal(self.intercept_, self.state_["intercept"])
        if same and ("coef_" not in vars(self) or np.array_equal(self._dense_coef(), self._current_coef())):
            return state.fork(), None
        return state.fork(), _checked_start(shape, self._dense_coef(), self.intercept_)

    def _stream_classes(self, classes: Any, is_new: bool) -> np.ndarray:
        if is_new:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            classes = validation.encode_labels(classes)[0]
            if len(classes) < 2:
                raise ValueError(f"classes must hold at least 2 labels, got {len(classes)} class.")
            return classes
        if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"`classes={classes!r}` is not the same as on last call: {self.classes_!r}.")
        return np.asarray(self.classes_)

    def _predict(self, X: Any, offset: Any, mode: int) -> Any:
        """Between calls of `partial_fit`, score a few sparse rows from only the coefficients they read."""
        if "coef_" in vars(self) or "state_" not in vars(self) or not sparse.issparse(X):
            return super()._predict(X, offset, mode)
        matrix = self._read(X, reset=False)[0]
        if not (isinstance(matrix, Sparse) and is_few(matrix) and matrix.n_entries):
            return super()._predict(X, offset, mode)
        narrow, used = matrix.renumbered()
        if not np.isfinite(narrow.layout.data[: len(used)]).all():
            validation.refuse_values(matrix)
        model = copy.copy(self)
        model.coef_ = State(self.state_).model(used)[0].astype(self.state_["dtype"], copy=False).T
        model.n_features_in_ = len(used)
        model.__dict__.pop("feature_names_in_", None)
        return model._predict(narrow.to_array(), offset, mode)

    def _schedule(self) -> Schedule:
        choice("loss", self.loss, ("log_loss",))
        penalty = choice("penalty", self.penalty, ("l2", "l1", "elasticnet", None))
        alpha = float(number("alpha", self.alpha, 0)) * (penalty is not None)
        ratio = 0.15 * (penalty == "elasticnet") if self.l1_ratio is None else self.l1_ratio
        ratio = max(float(number("l1_ratio", ratio, 0, 1, "[]")), float(penalty == "l1"))
        rate = choice("learning_rate", self.learning_rate, _RATES)
        if rate == "optimal" and not alpha:
            raise ValueError("learning_rate='optimal' is 1 / (alpha * t), so it needs a penalty and alpha > 0.")
        size = self.batch_size
        if size is not None and not (isinstance(size, str) and size == "auto"):
            size = int(number("batch_size", size, 1, integer=True))
        flag("shuffle", self.shuffle)
        average = bool(self.average) if isinstance(self.average, np.bool_) else self.average
        return Schedule(
            rate,
            float(number("eta0", self.eta0, 0, ends="[)" if rate in ("auto", "optimal") else "()")),
            float(number("power_t", self.power_t, 0)),
            alpha * ratio,
            alpha * (1 - ratio),
            flag("fit_intercept", self.fit_intercept),
            size,
            int(number("average", average, 0, integer=True)),
            number("max_iter", self.max_iter, 1, integer=True),
            None if self.tol is None else float(number("tol", self.tol, 0)),
            number("n_iter_no_change", self.n_iter_no_change, 1, integer=True),
        )

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return (
            0 if self.random_state is None else int(number("random_state", self.random_state, 0, 2**32, integer=True))
        )

    def _rows(
        self, matrix: Matrix, classes: np.ndarray, codes: np.ndarray, sample_weight: Any, held: Any
    ) -> tuple[Rows, np.ndarray]:
        """Return the rows to train on, which are all but `held`, and every row's weight (empty for ones)."""
        counts, order = validation.as_weights(sample_weight, len(codes)), np.arange(len(codes))
        weight = training = _NO_WEIGHTS if counts is None else counts
        if self.class_weight is not None:
            factors = class_factors(self.class_weight, classes, np.bincount(codes, counts, len(classes)))[codes]
            weight = training = factors if counts is None else factors * counts
        if held is not None:
            order, training = np.delete(order, held), weight.copy() if len(weight) else np.ones(len(codes))
            training[held] = 0.0
        mass = float(len(order) if counts is None else counts[order].sum())
        if not mass:
            raise ValueError("Sample weights must contain at least one non-zero number; all weights are zero.")
        return Rows(matrix, codes, training, order, mass), weight

    def _held_out(self, codes: np.ndarray, seed: int) -> np.ndarray:
        """Return `validation_fraction` of each class's rows, but never all of them."""
        fraction = number("validation_fraction", self.validation_fraction, 0, 1, "()")
        rows = np.random.default_rng(seed).permutation(len(codes))
        rows, counts = rows[np.argsort(codes[rows], kind="stable")], np.bincount(codes)
        rank = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        held = np.sort(rows[rank < np.repeat(np.minimum(np.ceil(fraction * counts), counts - 1), counts)])
        if not len(held):
            raise ValueError("early_stopping needs a class with at least 2 rows, to hold one out.")
        return held

    def _start(self, shape: tuple[int, int], coef: Any, intercept: Any) -> Start | None:
        if flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__() and self.coef_.shape == shape:
            coef = self._dense_coef() if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        return None if coef is None and intercept is None else _checked_start(shape, coef, intercept)

    def _refuse(self, matrix: Matrix) -> NoReturn:
        """Name the cause of a loss that is not finite, or is far too large."""
        if self.learning_rate == "auto" or not np.isfinite(matrix.scores(np.zeros((matrix.shape[1] + 1, 1)))).all():
            validation.refuse_values(matrix)
        raise ValueError(
            f"SGD diverged with learning_rate={self.learning_rate!r}, eta0={self.eta0} and "
            f"alpha={self.alpha}; the model is left as it was. Lower the rate, scale the columns, or use "
            "learning_rate='auto'."
        )

    def _sklearn_parameters(self) -> dict[str, Any]:
        return {"fit_intercept": self.fit_intercept, "class_weight": self.class_weight}


def _coef_shape(classes: np.ndarray, matrix: Matrix) -> tuple[int, int]:
    return len(classes) if len(classes) > 2 else 1, matrix.shape[1]


def _checked_start(shape: tuple[int, int], coef: Any, intercept: Any) -> Start:
    coef = np.zeros(shape) if coef is None else np.atleast_2d(validation.finite_floats(coef, "coef_init"))
    intercept = validation.finite_floats(0.0 if intercept is None else intercept, "intercept_init")
    if coef.shape != shape:
        raise ValueError(f"coef_init (or coef_) must have shape {shape}, got {coef.shape}.")
    if intercept.shape not in ((), shape[:1]):
        raise ValueError(f"intercept_init (or intercept_) must have shape {shape[:1]}, got {intercept.shape}.")
    return coef.T, intercept


def _used_columns(matrix: Matrix, n_outputs: int) -> np.ndarray | None:
    """Return the columns that have entries, if leaving the others out saves more than it costs."""
    if not (isinstance(matrix, Sparse) and 4 * n_outputs * matrix.shape[1] > matrix.n_entries > 0):
        return None
    used = matrix.used_columns()
    return used if len(used) < 0.5 * matrix.shape[1] - 1000 else None


def _encode(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`."""
    labels, codes = validation.encode_labels(y)
    numbers = {label: at for at, label in enumerate(classes.tolist())}
    positions = [numbers.get(label, -1) for label in labels.tolist()]
    if -1 in positions:
        raise ValueError(f"y has the label {labels.tolist()[positions.index(-1)]!r}, which is not in classes.")
    return np.array(positions, np.int32)[codes]


def _prime(descent: Descent, matrix: Matrix, start: Start | None, shares: np.ndarray | None) -> None:
    """Measure the rows for the automatic rate, and set the model to `start` or to the classes' `shares`."""
    state, schedule = descent.state, descent.schedule
    if schedule.automatic and not descent.measure():
        validation.refuse_values(matrix)
    if start:
        state.adopt(*start)
    elif shares is not None and schedule.automatic and schedule.fit_intercept:
        logs = np.log(shares)
        state.bias[:] = logs[1] - logs[0] if len(logs) == 2 else logs - logs.mean()
