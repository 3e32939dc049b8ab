"""Saving and loading models, with no pickle. docs/model-format.md describes the file."""

import contextlib
import datetime
import json
import math
import os
import pkgutil
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from .. import __version__
from ..data.foreign import host_arrays
from .arrays import KINDS, Arrays
from .lines import FormatError

FORMAT, VERSION = "fastlogit-model", 2
MAX_DESCRIPTION_BYTES = 1 << 30
_DESCRIPTION = "model.json"
_REQUESTS = "metadata_requests"  # the entry of an estimator's state for what `set_fit_request` and its like have set
# The only classes that a file can name, by their public modules. None may run code that its attributes name.
_CLASSES = {
    "fastlogit": "LogisticRegression LogisticRegressionCV OneVsRestLogisticRegression SGDLogisticRegression",
    "fastlogit.text": "HashingVectorizer HashedTfidf SeenColumns",
    "sklearn.compose": "ColumnTransformer make_column_selector",
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.feature_extraction": "DictVectorizer",
    "sklearn.feature_extraction.text": "CountVectorizer TfidfTransformer TfidfVectorizer",
    "sklearn.feature_selection": "VarianceThreshold",
    "sklearn.impute": "MissingIndicator SimpleImputer",
    "sklearn.pipeline": "FeatureUnion Pipeline",
    "sklearn.preprocessing": (
        "Binarizer FunctionTransformer KBinsDiscretizer MaxAbsScaler MinMaxScaler Normalizer OneHotEncoder "
        "OrdinalEncoder PolynomialFeatures PowerTransformer QuantileTransformer RobustScaler StandardScaler "
        "TargetEncoder"
    ),
}
_HOMES = {name: module for module, names in _CLASSES.items() for name in names.split()}
# What the command line holds in place of these classes, so that it need not import scikit-learn.
_LEAN_FORMS = {
    "HashedTfidf": "fastlogit.text.lean.LeanHashedTfidf",
    "SeenColumns": "fastlogit.text.lean.LeanSeenColumns",
    "LogisticRegression": "fastlogit.estimators.lean_logistic.LeanLogisticRegression",
    "LogisticRegressionCV": "fastlogit.estimators.base.LeanExactClassifier",  # which only predicts
    "OneVsRestLogisticRegression": "fastlogit.estimators.lean_one_vs_rest.LeanOneVsRestLogisticRegression",
    "Pipeline": "fastlogit.estimators.lean_pipeline.LeanPipeline",
}
_LEAN_NAMES = {form: name for name, form in _LEAN_FORMS.items()}
_CONTAINERS = ("ColumnTransformer", "FeatureUnion", "Pipeline")  # whose first parameter has no default
# Types that select columns, and that the name of a dtype would not bring back.
_TYPES = {
    f"{kind.__module__}.{kind.__name__}": kind for kind in (bool, object, str, np.number, np.integer, np.floating)
}
_SPARSE = {kind.__name__: kind for kind in (sparse.csr_array, sparse.csr_matrix, sparse.csc_array, sparse.csc_matrix)}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # what zipfile raises
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError),  # what a wrong description causes
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file. The file appears whole or not at all.

    Parameters
    ----------
    model : estimator
        A fastlogit estimator or transformer, or a Pipeline of them and of scikit-learn's common transformers.
    path : path

    Raises
    ------
    TypeError
        If the model holds something that only pickle could store, such as a function. The message names it.
    """
    if not _stored_name(model):
        raise TypeError(f"Cannot save a {_full_name(model)}; save takes fastlogit's models and common transformers.")
    with _replacing(destination(path)) as file, zipfile.ZipFile(file, "w") as archive:
        arrays = Arrays(archive)
        header = {"format": FORMAT, "version": VERSION, "writer": f"fastlogit {__version__}"}
        text = json.dumps(header | {"model": _encode(model, arrays, type(model).__name__)}, allow_nan=False)
        _check_description(len(text))
        with arrays.create(_DESCRIPTION, zipfile.ZIP_DEFLATED) as member:
            member.write(text.encode())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` or the command line wrote. No code in the file is ever run.

    Parameters
    ----------
    path : path

    Returns
    -------
    estimator
        The command line's models are Pipelines.

    Raises
    ------
    FormatError
        A ValueError, if the file is not a model, is damaged or is in a newer format.
    """
    return _load(path, allows_lean=False)


def load_lean(path: str | os.PathLike[str]) -> Any:
    """Do as `load`, but return a model that `train` wrote in its lean form, which needs no scikit-learn."""
    return _load(path, allows_lean=True)


def _load(path: str | os.PathLike[str], allows_lean: bool) -> Any:
    name = os.fspath(path)
    with open(path, "rb") as file:
        foreign = FormatError(f"{name}: not a fastlogit model file")
        if file.read(2) != b"PK":
            raise foreign
        try:
            with zipfile.ZipFile(file) as archive:
                if _DESCRIPTION not in archive.namelist():
                    raise foreign
                _check_description(archive.getinfo(_DESCRIPTION).file_size)
                header = json.loads(archive.read(_DESCRIPTION))
                if not isinstance(header, dict) or header.get("format") != FORMAT:
                    raise foreign
                if header["version"] > VERSION:
                    raise FormatError(
                        f"{name}: the format is version {header['version']}, newer than the {VERSION} that "
                        f"fastlogit {__version__} reads; upgrade fastlogit"
                    )
                model = {"estimator": header["model"]["estimator"]}
                return _decode(model, Arrays(archive), allows_lean and _has_lean_form(model))
        except FormatError:
            raise
        except _DAMAGE as error:
            raise FormatError(f"{name}: the model file is truncated or damaged ({error})") from error


def destination(path: str | os.PathLike[str]) -> Path:
    """Return the file that saving to `path` would replace, or raise if it cannot."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {os.fspath(path)}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)}: its folder does not exist.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot save to {os.fspath(path)}: no permission to write there.")
    return target


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    draft = target.with_name(f".fastlogit-{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _check_description(size: int) -> None:
    if size > MAX_DESCRIPTION_BYTES:
        raise ValueError(f"the model's description is larger than the limit of {MAX_DESCRIPTION_BYTES:,} bytes")


def _class_named(name: str) -> Any:
    if name not in _HOMES:
        raise ValueError(f"unknown class {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def _stored_name(value: Any) -> str | None:
    """Return the name by which a file knows the class of `value`, if it does."""
    name = type(value).__name__
    return name if name in _HOMES and type(value) is _class_named(name) else _LEAN_NAMES.get(_full_name(value))


def _has_lean_form(model: Any) -> bool:
    """Return whether a description is that of a model that `train` wrote, and still needs nothing of scikit-learn."""

    def is_lean(step: Any, names: tuple[str, ...]) -> bool:
        match step:
            case {"tuple": [_, {"estimator": [name, state]}]}:
                return name in names and _REQUESTS not in state
        return False

    match model:
        case {"estimator": ["Pipeline", {"steps": [features, classifier], "data_options_": _} as state]}:
            return (
                _REQUESTS not in state
                and is_lean(features, ("HashedTfidf", "SeenColumns"))
                and is_lean(classifier, ("LogisticRegression", "LogisticRegressionCV", "OneVsRestLogisticRegression"))
            )
    return False


def _full_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _distribution_named(name: Any) -> Any:
    from scipy import stats

    found = getattr(stats, name, None) if isinstance(name, str) else None
    return found if isinstance(found, stats.rv_continuous) else None


def _state(model: Any) -> dict[str, Any]:
    """Return the model's attributes, with scikit-learn's metadata requests as {method: {parameter: request}}."""
    state = vars(model) | host_arrays(vars(model))
    if (requests := state.pop("_metadata_request", None)) is not None:
        methods = [match[1] for name in dir(type(model)) if (match := re.fullmatch(r"set_(\w+)_request", name))]
        state[_REQUESTS] = {
            method: {name: value for name, value in getattr(requests, method).requests.items() if value is not None}
            for method in methods
        }
    return state


def _set_state(model: Any, state: dict[str, Any]) -> None:
    """Undo `_state`."""
    if requests := state.pop(_REQUESTS, None):
        from sklearn import config_context

        with config_context(enable_metadata_routing=True):
            for method, request in requests.items():
                getattr(model, f"set_{method}_request")(**request)
    if type(model).__module__.startswith("fastlogit") and hasattr(model, "__setstate__"):
        model.__setstate__(state)  # which upgrades an older state, as it does for a pickle
    else:
        vars(model).update(state)  # scikit-learn's method would warn that the state has no version


def _encode(value: Any, arrays: Arrays, where: str) -> Any:
    """Return `value` as JSON data, in which an object's one key says what it stands for."""

    def inner(item: Any, step: str = "") -> Any:
        return _encode(item, arrays, where + step)

    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is float:
        return {"float": repr(value)}
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind is list:
        return [inner(item) for item in value]
    if kind in (tuple, range):
        return {"tuple": inner(list(value))}
    if kind is slice:
        return {"slice": inner([value.start, value.stop, value.step])}
    if kind in (set, frozenset):
        return {"set": inner(sorted(value, key=repr))}
    if isinstance(value, dict):
        return {"dict": [[inner(key), inner(item)] for key, item in value.items()]}
    if isinstance(value, np.generic) and value.dtype.kind in KINDS:
        return inner(value.item()) if value.dtype.kind in "US" else {"scalar": arrays.write(np.asarray(value))}
    if isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
        if value.dtype.kind in KINDS:
            return {"array": arrays.write(value)}
        if value.dtype.kind in "OT":
            return {"objects": [list(value.shape), inner(value.ravel().tolist())]}
    if kind in _SPARSE.values():
        return {"sparse": [kind.__name__, *inner([value.shape, value.data, value.indices, value.indptr])]}
    if isinstance(value, np.dtype):
        return {"dtype": value.str if value.kind in "US" else value.name}
    if kind is type and value in _TYPES.values():
        return {"type": f"{value.__module__}.{value.__name__}"}
    if kind is type and issubclass(value, np.number | float | int):
        return {"type": np.dtype(value).name}
    if kind is np.random.RandomState and (state := value.get_state(legacy=False))["bit_generator"] == "MT19937":
        return {"random_state": inner(state)}
    if stored_name := _stored_name(value):
        state = {name: inner(item, f".{name}") for name, item in _state(value).items()}
        return {"estimator": [stored_name, state]}
    if kind.__name__ == "NAType" and kind.__module__.startswith("pandas"):
        return {"missing": "pandas"}
    if kind.__module__.startswith("scipy.stats"):
        family = getattr(value, "dist", value)
        if type(_distribution_named(getattr(family, "name", None))) is type(family):
            arguments = None if family is value else inner([value.args, value.kwds])
            return {"distribution": [family.name, arguments]}
    elif kind.__module__.startswith("pandas") and kind.__name__ == "Interval" and isinstance(value.left, Real):
        return {"interval": inner([value.left, value.right, value.closed])}
    elif kind is datetime.date:
        return {"date": value.isoformat()}
    elif kind.__module__.startswith(("pandas", "polars")) and hasattr(value, "to_numpy"):
        return inner(value.to_numpy())
    raise TypeError(
        f"Cannot save {where}: a {_full_name(value)} cannot be stored without pickle. "
        "If prediction does not need it, replace it with a plain value first."
    )


def _decode(node: Any, arrays: Arrays, is_lean: bool) -> Any:
    def inner(item: Any) -> Any:
        return _decode(item, arrays, is_lean)

    if isinstance(node, list):
        return [inner(item) for item in node]
    if not isinstance(node, dict):
        return node
    match next(iter(node.items()), None):
        case "float", text:
            return float(text)
        case "bytes", text:
            return bytes.fromhex(text)
        case "date", text:
            return datetime.date.fromisoformat(text)
        case "interval", [left, right, closed]:
            return import_module("pandas").Interval(inner(left), inner(right), closed)
        case "tuple", items:
            return tuple(inner(items))
        case "slice", bounds:
            return slice(*inner(bounds))
        case "set", items:
            return frozenset(inner(items))
        case "missing", "pandas":
            return import_module("pandas").NA
        case "dict", pairs:
            return dict(inner(pairs))
        case "scalar", array:
            return arrays.read(array)[()]
        case "array", array:
            return arrays.read(array)
        case "objects", [shape, items]:
            return np.fromiter(inner(items), object).reshape(shape)
        case "sparse", [kind, shape, *parts]:
            matrix = _SPARSE[kind](tuple(inner(parts)), shape=inner(shape))
            matrix.check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("a sparse matrix has rows or columns of negative length")
            return matrix
        case "dtype", name:
            return np.dtype(name)
        case "type", name:
            return _TYPES.get(name) or np.dtype(name).type
        case "random_state", state:
            generator = np.random.RandomState(0)
            generator.set_state(inner(state))
            return generator
        case "distribution", [name, arguments] if family := _distribution_named(name):
            return family if arguments is None else family(*inner(arguments[0]), **inner(arguments[1]))
        case "estimator", [name, state]:
            # Built with its defaults first, so that a parameter added since the file was written has one.
            kind = pkgutil.resolve_name(_LEAN_FORMS[name]) if is_lean else _class_named(name)
            model = kind([]) if name in _CONTAINERS else kind()
            _set_state(model, {key: inner(item) for key, item in state.items()})
            return model
    raise ValueError(f"unknown entry {list(node)[:1]}")
