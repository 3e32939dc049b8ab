"""train, predict, evaluate and inspect."""

import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from scipy import sparse

from ..core.families import family_for
from ..data.factorising import factorise
from ..estimators.compression import compress_with_blocks
from ..estimators.lean_logistic import LeanLogisticRegression
from ..estimators.lean_one_vs_rest import LeanOneVsRestLogisticRegression
from ..estimators.lean_pipeline import LeanPipeline, steps_of
from ..io.examples import Examples
from ..io.models import destination, load_lean, save
from ..io.spool import Spool
from ..text.lean import LeanHashedTfidf, LeanSeenColumns
from . import TEXT_C, printable
from .data import DataFile
from .indices import aligned, checked_for_weights
from .inspection import strongest_terms
from .scores import Choice, Scores
from .survey import Survey

MAX_COEFFICIENTS = 1 << 28
_CHUNK_BYTES = 1 << 23
_BATCH_PROBABILITIES = 1 << 21  # bounds the memory of prediction, however many classes there are
_THRESHOLD = 0.5  # for independent labels


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Return the options that the user set, so that the rest keep the API's defaults."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def train(arguments: Namespace) -> None:
    path, target = arguments.data, destination(arguments.output)
    if path != "-" and target.exists() and os.path.samefile(path, target):
        raise ValueError(f"{path} is the training data; choose another name for the model")
    if arguments.stream and (path == "-" or (os.path.exists(path) and not os.path.isfile(path))):
        raise ValueError("--stream reads the data more than once, so it needs a regular file")
    data = DataFile(arguments, _CHUNK_BYTES, remembered={}, is_text=None, multilabel=arguments.multilabel)
    text_options = _given(arguments, "ngrams", "char_ngrams", "tokenizer", "min_df")
    features = LeanHashedTfidf(**text_options) if data.is_text else LeanSeenColumns()
    if text_options and not data.is_text:
        next(data.blocks())  # a malformed file is the likelier mistake
        raise ValueError(
            f"--char-ngrams, --tokenizer, --ngrams and --min-df apply to text, but {path} is in LIBSVM format"
        )
    estimator = _estimator(arguments, data.is_text)
    survey = Survey(data)
    if arguments.stream:
        features.fit_blocks(survey.inputs(data.blocks()))
        _check_size(arguments, data.name, len(features.columns_), len(survey.counts))
        # The solver may make over a hundred passes, and parsing a block costs far more than its arithmetic.
        with closing(Spool()) as spool:
            for part in data.blocks():
                spool.add(_rows(features.transform(part.inputs), part))
            del part  # the fit can use that memory
            estimator.fit_blocks(spool)
        matrices: Iterable[Any] = (features.transform(part.inputs) for part in data.blocks())
    else:
        (examples,) = data.blocks(whole=True)
        X = features.fit_transform(*survey.inputs([examples]))
        examples = examples._replace(inputs=None)  # the fit can use that memory
        _check_size(arguments, data.name, X.shape[1], len(survey.counts))
        if arguments.multilabel:
            _fit_labels(estimator, X, examples)
        else:
            _fit(estimator, X, examples, arguments.cv)
        matrices = [X]
    # These two were settings of this run, and not of the model.
    estimator.verbose = 0
    estimator.n_jobs = None
    model = LeanPipeline([("features", features), ("classifier", estimator)])
    model.data_options_ = data.remembered()
    save(compress_with_blocks(model, matrices) if arguments.compress else model, target)


def _estimator(arguments: Namespace, is_text: bool) -> Any:
    options = _given(arguments, "C", "l1_ratio", "class_weight", "tol", "max_iter", "sparse_threshold")
    options |= {"verbose": int(sys.stderr.isatty()), "n_jobs": arguments.threads}
    if not arguments.cv:
        if is_text:
            options.setdefault("C", TEXT_C)
        kind = LeanOneVsRestLogisticRegression if arguments.multilabel else LeanLogisticRegression
        return kind(**options)
    from ..estimators.cv import LogisticRegressionCV

    if "l1_ratio" in options:
        options["l1_ratios"] = (options.pop("l1_ratio"),)
    return LogisticRegressionCV(cv=arguments.cv, **options)


def _check_size(arguments: Namespace, path: str, n_features: int, n_classes: int) -> None:
    if n_classes < 2:
        raise ValueError(f"{path}: there is only one label; training needs at least two classes")
    n_outputs = n_classes if arguments.multilabel else family_for(n_classes).n_outputs
    if n_features * n_outputs > MAX_COEFFICIENTS and arguments.sparse_threshold is None:
        raise ValueError(
            f"{path}: {n_features:,} features for each of {n_classes:,} classes exceed the limit of "
            f"{MAX_COEFFICIENTS:,} coefficients; check the labels or, for text, raise --min-df"
            + ("; --sparse-threshold 0.1 keeps only the larger ones, and lifts the limit" * arguments.multilabel)
        )


def _rows(X: Any, examples: Examples) -> tuple[Any, ...]:
    """Return X, y and any weights, with a row for each label."""
    weights = examples.row_weights
    if len(examples.labels) == X.shape[0]:
        return (X, examples.labels) if weights is None else (X, examples.labels, weights)
    return X[examples.owners], examples.labels, examples.shares * (1.0 if weights is None else weights[examples.owners])


def _fit(estimator: Any, X: Any, examples: Examples, n_folds: int | None) -> None:
    if n_folds and len(examples.labels) > X.shape[0]:
        estimator.set_params(cv=_splits(examples, n_folds)).fit(*_rows(X, examples)).set_params(cv=n_folds)
    else:
        estimator.fit(*_rows(X, examples))


def _splits(examples: Examples, n_folds: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return folds that keep a document's rows together, and are stratified by its rarest label."""
    from sklearn.model_selection import StratifiedKFold

    owners = examples.owners
    codes = factorise(examples.labels).codes
    # Sorted by document and then by how common the label is, each document's first label is its rarest.
    by_rarity = np.lexsort((np.bincount(codes)[codes], owners))
    rarest = codes[by_rarity[np.searchsorted(owners, np.arange(len(examples.lines)))]]
    held_out = (np.isin(owners, test) for _, test in StratifiedKFold(n_folds).split(rarest, rarest))
    return [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in held_out]


def _fit_labels(estimator: Any, X: Any, examples: Examples) -> None:
    classes, codes = factorise(examples.labels)
    Y = sparse.csr_array((np.ones(len(codes), np.bool_), (examples.owners, codes)), shape=(X.shape[0], len(classes)))
    estimator.fit(X, Y, examples.row_weights)
    estimator.classes_ = classes  # the fit has only numbered the columns


def _label_name(label: Any) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _classifier(path: str) -> tuple[Any, list[str]]:
    """Return the model in a file, and the names of its classes."""
    model = load_lean(path)
    if not hasattr(model, "classes_"):
        raise ValueError(f"{path} does not hold a fitted classifier")
    return model, [_label_name(label) for label in model.classes_.tolist()]


def _takes_text(step: Any) -> bool:
    if isinstance(step, LeanHashedTfidf | LeanSeenColumns):
        return isinstance(step, LeanHashedTfidf)
    from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

    return isinstance(step, CountVectorizer | HashingVectorizer)


def _open(arguments: Namespace) -> tuple[Any, list[str], DataFile, Iterator[Examples]]:
    """Return the model, the names of its classes, the data file, and its blocks as the model takes them."""
    model, classes = _classifier(arguments.model)
    steps = steps_of(model)
    first, last = steps[0], steps[-1]
    is_text = _takes_text(first)
    if is_text and arguments.first_index is not None:
        raise ValueError(f"{arguments.model} was trained on text; leave out --first-index")
    if getattr(first, "input", "content") != "content":
        raise ValueError(f"{arguments.model} takes files as documents; the command line gives it lines")
    if not is_text and not isinstance(first, LeanSeenColumns) and arguments.first_index is None:
        raise ValueError(f"{arguments.model} does not record where LIBSVM indices start; give --first-index 0 or 1")
    remembered = getattr(model, "data_options_", {})
    data = DataFile(arguments, _CHUNK_BYTES, remembered, is_text, getattr(last, "multilabel_", False))
    blocks = data.blocks()
    if not is_text:
        if not data.multilabel:
            blocks = checked_for_weights(blocks, data.name, classes)
        blocks = aligned(blocks, data, first, remembered, arguments.first_index)
    return model, classes, data, blocks


def _batches(model: Any, examples: Examples) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first row and the log-probabilities of each batch."""
    step = max(1, _BATCH_PROBABILITIES // len(model.classes_))
    for start in range(0, len(examples.lines), step):
        yield start, model.predict_log_proba(examples.inputs[start : start + step])


def _choice(n_classes: int, multilabel: bool, top_k: int | None, threshold: float | None) -> Choice:
    if top_k is None and threshold is None:
        return Choice(n_classes, _THRESHOLD) if multilabel else Choice(1)
    return Choice(top_k or n_classes, threshold or 0.0)


def predict(arguments: Namespace) -> None:
    model, classes, data, blocks = _open(arguments)
    names = np.array([printable(name) for name in classes], object)
    top_k = arguments.top_k or (len(names) if arguments.proba else None)
    choice = _choice(len(names), data.multilabel, top_k, arguments.threshold)
    for examples in blocks:
        places = np.flatnonzero(examples.is_row)
        n_printed = 0
        for start, logs in _batches(model, examples):
            rows, columns = choice.of(logs)
            fields = names[columns].tolist()
            if arguments.proba:
                fields = list(map("{}\t{:.6g}".format, fields, np.exp(logs[rows, columns]).tolist()))
            # Each record up to this batch's last row prints the fields between two bounds. A blank one has none.
            stop = places[start + len(logs) - 1] + 1
            bounds = np.searchsorted(places[start + rows], np.arange(n_printed, stop + 1)).tolist()
            sys.stdout.write("\n".join(["\t".join(fields[a:b]) for a, b in itertools.pairwise(bounds)]) + "\n")
            n_printed = stop
        sys.stdout.write("\n" * (len(examples.is_row) - n_printed))
        sys.stdout.flush()  # a program that feeds us a line at a time is waiting for it


def evaluate(arguments: Namespace) -> None:
    model, classes, data, blocks = _open(arguments)
    choice = _choice(len(classes), data.multilabel, None, arguments.threshold)
    scores = Scores(classes, data.multilabel, choice, arguments.top_k)
    for examples in blocks:
        truth, shares = scores.numbered(map(str, examples.labels.tolist())), examples.shares
        for start, logs in _batches(model, examples):
            span = slice(*np.searchsorted(examples.owners, [start, start + len(logs)]))
            scores.add(logs, examples.owners[span] - start, truth[span], shares[span])
    print("\n".join(scores.report()))


def inspect(arguments: Namespace) -> None:
    for line in strongest_terms(*_classifier(arguments.model), arguments.top):
        print(line)
