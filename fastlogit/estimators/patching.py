"""Switching scikit-learn's logistic regressions to our solver, here and in joblib's workers.

Only `fit` is replaced. The classes stay scikit-learn's, so that earlier imports, subclasses, `isinstance`, `clone`,
pickles and private attributes need no care.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from joblib.parallel import BatchedCalls
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

_USER = "patch_sklearn"
_lock = threading.RLock()
_holders: set[object] = set()  # who wants the patch in this process: the user, and each running task
_originals: dict[tuple[type, str], Any] = {}


def patch_sklearn() -> None:
    """Make scikit-learn's `LogisticRegression` and `LogisticRegressionCV` fit with fastlogit.

    It applies to the whole process and to the tasks that joblib sends to its workers, whenever the classes were
    imported or the estimators built. They keep scikit-learn's types, defaults, attributes and predictions, so their
    pickles open without fastlogit. A fit that fastlogit cannot do, such as one with callbacks, is left to
    scikit-learn. A second call changes nothing.
    """
    _hold(_USER)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, however often it was called. With no patch in place, do nothing."""
    _release(_USER)


def _hold(holder: object) -> None:
    with _lock:
        if not _holders:
            _replace(LogisticRegression, "fit", functools.partial(_our_fit, is_search=False))
            _replace(LogisticRegressionCV, "fit", functools.partial(_our_fit, is_search=True))
            _replace(BatchedCalls, "__init__", _patching_tasks)
        _holders.add(holder)


def _release(holder: object) -> None:
    with _lock:
        _holders.discard(holder)
        while _originals and not _holders:
            (owner, name), original = _originals.popitem()
            setattr(owner, name, original)


def _replace(owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
    original = _originals[owner, name] = getattr(owner, name)
    # scikit-learn reads the signature of `fit` to learn whether it takes weights, and `wraps` keeps that.
    setattr(owner, name, functools.wraps(original)(wrap(original)))


def _our_fit(original: Callable[..., Any], is_search: bool) -> Callable[..., Any]:
    def fit(self: Any, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Any:
        from .stand_in import fit_in_place  # a worker that fits nothing need not load Numba

        if fit_in_place(self, is_search, X, y, sample_weight, params):
            return self
        return original(self, X, y, sample_weight=sample_weight, **params)

    return fit


def _patching_tasks(original: Callable[..., None]) -> Callable[..., None]:
    """Wrap the constructor of joblib's batches, through which every back end gets its tasks.

    The patch then travels with each task and ends with it, so it does not matter when a worker was started.
    """

    def initialise(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        self.items = [(functools.partial(_run_patched, function), *rest) for function, *rest in self.items]

    return initialise


@contextlib.contextmanager
def _held() -> Iterator[None]:
    holder = object()
    _hold(holder)
    try:
        yield
    finally:
        _release(holder)


def _run_patched(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    with _held():
        return function(*arguments, **options)
