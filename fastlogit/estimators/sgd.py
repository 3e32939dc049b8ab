"""The SGDLogisticRegression estimator: its parameters and attributes. fitting/sgd.py does the work."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from ..core import threads
from ..core.alerts import warn
from ..data import validation
from ..data.streaming import computed_together
from ..data.targets import require_two_classes
from ..fitting import sgd
from ..solvers.sgd.schedule import Schedule
from ..solvers.sgd.state import Model
from .base import Mode
from .parameters import choice, flag, number, seed, thread_count
from .protocol import LinearClassifier

_RATES = ("auto", "constant", "optimal", "invscaling", "adaptive")
_ELASTIC_NET_L1_RATIO = 0.15  # scikit-learn's default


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
        Strength of the penalty, per row. It also sets the "optimal" rate, even with no penalty.
    l1_ratio : float, optional
        The L1 share of the penalty. None is 0.15 for "elasticnet". Setting it makes "l2" an elastic net.
    fit_intercept : bool, default=True
    max_iter : int, default=1000
        The most epochs that `fit` runs.
    tol : float or None, default=1e-3
        `fit` stops after `n_iter_no_change` epochs in a row improve by less than this. None runs all epochs.
    shuffle : bool, default=True
    verbose : int, default=0
        If positive, print a line with the loss after each epoch.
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
        The share of the rows that `early_stopping` holds out.
    n_iter_no_change : int, default=5
        See `tol`.
    class_weight : dict or "balanced", optional
        As in `LogisticRegression`.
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
        The optimiser's arrays, from which `partial_fit` goes on. They hold sums over the rows and, in a stream, the
        outlying cells and the labels of outliers.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _takes_levels = False
    verbose: int = 0  # for models pickled before it was a parameter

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
        verbose: int = 0,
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
        self.verbose = verbose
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
        self.coef_ = sgd.coefficients(self.state_)
        return self.coef_

    def __sklearn_is_fitted__(self) -> bool:
        return "state_" in vars(self) or "coef_" in vars(self)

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
        with self._fitting(validation.is_tiny(X)):
            spec = self._spec()
            X, y, sample_weight = computed_together(X, y, sample_weight)
            y = self._labels(y)
            matrix, dtype = self._read(X, reset=True)
            classes, codes = sgd.encode(y)
            require_two_classes(classes)
            batch = sgd.Batch(matrix, dtype, classes, codes, sample_weight)
            start = self._fit_start(batch.coef_shape, coef_init, intercept_init)
            earlier = vars(self).get("state_") if start and coef_init is None else None
            fitted = sgd.fit(spec, batch, start, earlier)
            self._keep(fitted, classes)
            self.coef_ = sgd.coefficients(fitted.stored)
            self.t_ = 1.0 + self.n_iter_ * fitted.n_rows
            self.loss_curve_ = fitted.history.losses
            self.validation_curve_ = fitted.history.validation_losses
        if fitted.warning:
            warn(fitted.warning, ConvergenceWarning)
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
            spec = self._spec()
            X, y, sample_weight = computed_together(X, y, sample_weight)
            y = self._labels(y)
            if spec.validation_fraction is not None:
                raise ValueError("early_stopping should be False with partial_fit.")
            if isinstance(self.class_weight, str):
                raise ValueError(
                    f"class_weight {self.class_weight!r} is not supported for partial_fit, which never "
                    "sees all labels. Give a dict; sklearn.utils.compute_class_weight makes one."
                )
            is_new = not self.__sklearn_is_fitted__()
            matrix, dtype = self._read(X, reset=is_new)
            classes, codes = sgd.encode(y, self._stream_classes(classes, is_new))
            batch = sgd.Batch(matrix, dtype, classes, codes, sample_weight)
            start = None
            if not (is_new or self._state_holds_model(spec.schedule)):
                start = sgd.checked_start(batch.coef_shape, self._dense_coef(), self.intercept_)
            t = vars(self).get("t_", 1.0)
            fitted = sgd.partial_fit(spec, batch, start, vars(self).get("state_"), t)
            self._keep(fitted, classes)
            self.__dict__.pop("coef_", None)
            self.t_ = t + fitted.n_rows
            self.__dict__.setdefault("loss_curve_", []).extend(fitted.history.losses)
        if fitted.warning:
            warn(fitted.warning, ConvergenceWarning)
        return self

    def _keep(self, fitted: sgd.Fitted, classes: np.ndarray) -> None:
        self.state_ = fitted.stored
        self.classes_ = classes
        self.intercept_ = fitted.stored["intercept"].copy()
        self.n_iter_ = len(fitted.history.losses)

    def _state_holds_model(self, schedule: Schedule) -> bool:
        """Return whether `state_` suits this rate, and the user has changed neither `coef_` nor `intercept_`."""
        if "state_" not in vars(self) or self.state_["automatic"] != schedule.automatic:
            return False
        if not np.array_equal(self.intercept_, self.state_["intercept"]):
            return False
        return "coef_" not in vars(self) or np.array_equal(self._dense_coef(), sgd.coefficients(self.state_))

    def _fit_start(self, shape: tuple[int, int], coef: Any, intercept: Any) -> Model | None:
        if flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__() and self.coef_.shape == shape:
            coef = self._dense_coef() if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        return None if coef is None and intercept is None else sgd.checked_start(shape, coef, intercept)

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

    def _predict(self, X: Any, offset: Any, mode: Mode) -> Any:
        """Between calls of `partial_fit`, score a few sparse rows from only the coefficients they read."""
        if "coef_" in vars(self) or "state_" not in vars(self) or not sparse.issparse(X):
            return super()._predict(X, offset, mode)
        with threads.team(thread_count(self.n_jobs)):
            matrix, dtype = self._read(X, reset=False)
            narrowed = sgd.narrowed(self.state_, matrix)
            if narrowed is None:
                return super()._predict(X, offset, mode)
            matrix, coef = narrowed
            return self._apply(coef, matrix, dtype, offset, mode)

    def _spec(self) -> sgd.Spec:
        """Check the parameters."""
        fraction = None
        if flag("early_stopping", self.early_stopping):
            fraction = float(number("validation_fraction", self.validation_fraction, 0, 1, "()"))
        shuffle = flag("shuffle", self.shuffle)
        return sgd.Spec(self._schedule(), seed(self.random_state), shuffle, self.class_weight, fraction)

    def _schedule(self) -> Schedule:
        choice("loss", self.loss, ("log_loss",))
        penalty = choice("penalty", self.penalty, ("l2", "l1", "elasticnet", None))
        alpha = float(number("alpha", self.alpha, 0))
        strength = 0.0 if penalty is None else alpha
        ratio = _ELASTIC_NET_L1_RATIO * (penalty == "elasticnet") if self.l1_ratio is None else self.l1_ratio
        ratio = max(float(number("l1_ratio", ratio, 0, 1, "[]")), float(penalty == "l1"))
        rate = choice("learning_rate", self.learning_rate, _RATES)
        if rate == "optimal" and not alpha:
            raise ValueError("learning_rate='optimal' is 1 / (alpha * t), so it needs alpha > 0.")
        size = self.batch_size
        if size is not None and not (isinstance(size, str) and size == "auto"):
            size = int(number("batch_size", size, 1, integer=True))
        average = bool(self.average) if isinstance(self.average, np.bool_) else self.average
        return Schedule(
            learning_rate=rate,
            eta0=float(number("eta0", self.eta0, 0, ends="[)" if rate in ("auto", "optimal") else "()")),
            power_t=float(number("power_t", self.power_t, 0)),
            alpha=alpha,
            l1=strength * ratio,
            l2=strength * (1 - ratio),
            fit_intercept=flag("fit_intercept", self.fit_intercept),
            batch_size=size,
            average=int(number("average", average, 0, integer=True)),
            max_iter=number("max_iter", self.max_iter, 1, integer=True),
            tol=None if self.tol is None else float(number("tol", self.tol, 0)),
            patience=number("n_iter_no_change", self.n_iter_no_change, 1, integer=True),
            verbose=number("verbose", self.verbose, 0, integer=True) > 0,
        )

    def _sklearn_parameters(self) -> dict[str, Any]:
        return {"fit_intercept": self.fit_intercept, "class_weight": self.class_weight}
