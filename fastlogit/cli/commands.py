"""train, predict and evaluate."""

import functools
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

import fastlogit

from ..core.families import family_for
from ..io.lines import FormatError
from ..io.models import destination, load, save
from ..text import HashedTfidf, HashingVectorizer, SeenColumns
from . import TEXT_C, printable
from .data import Examples, chunks_of, peek, read_rows, read_text
from .scores import Scores

MAX_COEFFICIENTS = 1 << 28
_CHUNK_BYTES = 1 << 23
_BATCH_PROBABILITIES = 1 << 21  # bounds the memory of prediction, however many classes there are


class _Passes:
    """Something that can be iterated repeatedly, made from a generator function."""

    def __init__(self, start: Callable[[], Iterator[Any]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Any]:
        return self._start()


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Return the options that the user set, so that the rest keep the API's defaults."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def train(arguments: Namespace) -> None:
    path, target = arguments.data, destination(arguments.output)
    if path != "-" and target.exists() and os.path.samefile(path, target):
        raise ValueError(f"{path} is the training data; choose another name for the model")
    if arguments.stream and (path == "-" or (os.path.exists(path) and not os.path.isfile(path))):
        raise ValueError("--stream reads the data many times, so it needs a regular file")
    is_text, chunks = peek(chunks_of(path, _CHUNK_BYTES), path)
    read: Any = read_text if is_text else read_rows
    text_options = _given(arguments, "ngrams", "min_df")
    features = HashedTfidf(**text_options) if is_text else SeenColumns()
    if text_options and not is_text:
        read(chunks)  # a malformed file is the likelier mistake
        raise ValueError(f"--ngrams and --min-df apply to text, but {path} is in LIBSVM format")
    estimator = _estimator(arguments, is_text)
    classes: set[Any] = set()

    def inputs(examples: Examples) -> Any:
        classes.update(examples.labels.tolist())
        return examples.inputs

    def blocks() -> Iterator[tuple[Any, ...]]:
        for chunk in chunks_of(path, _CHUNK_BYTES, progress=False):
            if len((block := read([chunk])).labels):
                yield _rows(features.transform(block.inputs), block)

    if arguments.stream:
        features.fit_blocks(inputs(block) for chunk in chunks if len((block := read([chunk])).labels))
        _check_size(path, len(features.columns_), len(classes))
        estimator.fit_blocks(_Passes(blocks))
    else:
        examples = read(chunks)
        X = features.fit_transform(inputs(examples))
        examples = examples._replace(inputs=None)  # the fit can use that memory
        _check_size(path, X.shape[1], len(classes))
        _fit(estimator, X, examples, arguments.cv)
    save(
        Pipeline([("features", features), ("classifier", estimator.set_params(verbose=0, n_jobs=None))]),
        target,
    )


def _estimator(arguments: Namespace, is_text: bool) -> Any:
    options = _given(arguments, "C", "l1_ratio", "class_weight", "tol", "max_iter")
    options |= {"verbose": int(sys.stderr.isatty()), "n_jobs": arguments.threads}
    if not arguments.cv:
        if is_text:
            options.setdefault("C", TEXT_C)
        return fastlogit.LogisticRegression(**options)
    if "l1_ratio" in options:
        options["l1_ratios"] = (options.pop("l1_ratio"),)
    return fastlogit.LogisticRegressionCV(cv=arguments.cv, **options)


def _check_size(path: str, n_features: int, n_classes: int) -> None:
    if n_classes < 2:
        raise ValueError(f"{path}: every row has the same label; training needs at least two classes")
    if n_features * family_for(n_classes).n_outputs > MAX_COEFFICIENTS:
        raise ValueError(
            f"{path}: {n_features:,} features for each of {n_classes:,} classes exceed the limit of "
            f"{MAX_COEFFICIENTS:,} coefficients; check the labels or, for text, raise --min-df"
        )


def _rows(X: Any, examples: Examples) -> tuple[Any, ...]:
    """Return X, y and any weights, with a row for each label."""
    if len(examples.labels) == X.shape[0]:
        return X, examples.labels
    return X[examples.owners], examples.labels, examples.weights


def _fit(estimator: Any, X: Any, examples: Examples, n_folds: int | None) -> None:
    if n_folds and len(examples.labels) > X.shape[0]:  # a document's rows must share a fold
        folds = examples.owners % n_folds
        splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(n_folds)]
        estimator.set_params(cv=splits).fit(*_rows(X, examples)).set_params(cv=n_folds)
    else:
        estimator.fit(*_rows(X, examples))


def _label_name(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _open_model(arguments: Namespace) -> tuple[Any, Any, list[str]]:
    """Return the model, the reader of its format, and the names of its classes."""
    model = load(arguments.model)
    if not hasattr(model, "classes_"):
        raise ValueError(f"{arguments.model} does not hold a fitted classifier")
    first = model[0] if isinstance(model, Pipeline) else model
    read: Any
    if isinstance(first, HashedTfidf | HashingVectorizer | SeenColumns):
        if arguments.first_index is not None:
            raise ValueError(f"{arguments.model} knows how to read its data; leave out --first-index")
        if getattr(first, "input", "content") != "content":
            raise ValueError(f"{arguments.model} takes files as documents; the command line gives it lines")
        is_text = not isinstance(first, SeenColumns)
        read = read_text if is_text else functools.partial(read_rows, zero_based=first.zero_based)
    elif arguments.first_index is None:
        raise ValueError(f"{arguments.model} does not record where LIBSVM indices start; give --first-index 0 or 1")
    else:
        read = functools.partial(read_rows, zero_based=not arguments.first_index, n_features=first.n_features_in_)
    return model, read, [_label_name(label) for label in model.classes_.tolist()]


def _batches(model: Any, examples: Examples) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first row and the log-probabilities of each batch."""
    X = examples.inputs
    step = max(1, _BATCH_PROBABILITIES // len(model.classes_))
    for start in range(0, len(X) if isinstance(X, list) else X.shape[0], step):
        yield start, model.predict_log_proba(X[start : start + step])


def predict(arguments: Namespace) -> None:
    model, read, classes = _open_model(arguments)
    names = np.array([printable(name) for name in classes], object)
    top_k = min(arguments.top_k or (len(names) if arguments.proba else 1), len(names))
    line = "\t".join(["%s\t%.6g" if arguments.proba else "%s"] * top_k) + "\n"
    for chunk in chunks_of(arguments.data, _CHUNK_BYTES, progress=not sys.stdout.isatty()):
        for _, logs in _batches(model, read([chunk], labelled=False)):
            best = logs.argmax(1, keepdims=True) if top_k == 1 else (-logs).argsort(1, kind="stable")[:, :top_k]
            fields = names[best]
            if arguments.proba:
                fields = np.stack([fields, np.exp(np.take_along_axis(logs, best, 1))], axis=2)
            sys.stdout.write(line * len(logs) % tuple(fields.ravel().tolist()))
        sys.stdout.flush()  # a program that feeds us a line at a time is waiting for it


def evaluate(arguments: Namespace) -> None:
    model, read, classes = _open_model(arguments)
    scores = Scores(classes)
    for chunk in chunks_of(arguments.data, _CHUNK_BYTES):
        examples = read([chunk])
        truth, weights = scores.numbered(map(str, examples.labels.tolist())), examples.weights
        for start, logs in _batches(model, examples):
            span = slice(*np.searchsorted(examples.owners, [start, start + len(logs)]))
            scores.add(logs, examples.owners[span] - start, truth[span], weights[span])
    if not scores.n_documents:
        raise FormatError(f"{arguments.data}: the file has no rows")
    print("\n".join(scores.report()))
