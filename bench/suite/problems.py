"""Seeded problems for the benchmarks."""

import numpy as np
import pandas as pd
from scipy import ndimage, sparse


def labels(X, n_classes, rng, strength=2.0, positives=None):
    """Draw classes from a softmax of random scores; `positives` sets the share of class 1 of two."""
    scores = X @ rng.standard_normal((X.shape[1], n_classes), np.float32)
    scores = strength * (scores - scores.mean(axis=0)) / scores.std() + rng.gumbel(size=scores.shape)
    if positives:
        margin = scores[:, 1] - scores[:, 0]
        return (margin > np.quantile(margin, 1 - positives)).astype(int)
    y = scores.argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return y


def table(n_rows, n_features, n_classes=2, correlated=True, **options):
    """Return Gaussian columns, by default with a few common factors, and labels."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features))
    if correlated:
        X += rng.standard_normal((n_rows, 4)) @ rng.standard_normal((4, n_features)) / 2
    return X, labels(X, n_classes, rng, **options)


def embeddings(n_rows, n_features, n_classes=2):
    """Return float32 rows of length 1 with a falling spectrum and a common direction, and labels."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    X = (
        (rng.standard_normal((n_rows, n_features)) + np.eye(n_features)[0])
        / np.sqrt(np.arange(1, n_features + 1))
        @ rotation
    )
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    return X, labels(X, n_classes, rng, strength=4.0)


def pictures(n_rows, side, n_classes):
    """Return blurred pictures of a few shapes, whose corners are nearly always blank, and their classes."""
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    shapes = rng.standard_normal((n_classes, side, side))
    noisy = 0.5 * shapes[y] + rng.standard_normal((n_rows, side, side))
    blurred = 2 * ndimage.gaussian_filter(noisy, (0, 2, 2))
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, side)] * 2))
    return np.maximum(blurred + 0.4 - 0.9 * radius**2, 0).reshape(n_rows, -1), y


def tags(X, n_labels):
    """Return a sparse indicator matrix whose labels have from 2 positives to a fifth of the rows."""
    rng = np.random.default_rng(0)
    scores = X @ rng.standard_normal((X.shape[1], n_labels), np.float32)
    scores = 3 * scores / scores.std(axis=0) + rng.logistic(size=scores.shape)
    counts = rng.permutation(np.geomspace(2, X.shape[0] / 5, n_labels).astype(int))
    return sparse.csr_matrix(scores >= np.sort(scores, axis=0)[-counts, np.arange(n_labels)])


def mixed_units(n_rows=300, n_features=400):
    """Return a wide table whose columns' units span eight powers of ten, with one outlying row."""
    X, y = table(n_rows, n_features)
    X *= np.geomspace(1e-3, 1e5, n_features)
    X[0] *= 1e4
    return X, y


def text(n_rows, n_features, n_classes=2, length=100, spread=0.5, unit=True, **options):
    """Return hashed words with Zipf's frequencies, as unit-length weights or as counts, and labels.

    Document lengths are log-normal, with `spread` the standard deviation of their logarithm.
    """
    rng = np.random.default_rng(0)
    lengths = np.ceil(rng.lognormal(np.log(length) - spread**2 / 2, spread, n_rows)).astype(np.int64)
    words = np.exp(rng.uniform(0, np.log(1e6), lengths.sum())).astype(np.int64)
    values = np.log(words + 1.0) if unit else np.ones(len(words))
    X = sparse.csr_matrix(
        (values, words * 2654435761 % n_features, np.append(0, lengths.cumsum())), (n_rows, n_features)
    )
    X.sum_duplicates()
    if unit:
        X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X, labels(X, n_classes, rng, **options)


def repeated_text(n_rows, n_features, n_classes):
    """Return `text` in which one document in 200 comes twice, with unrelated labels."""
    X, y = text(n_rows, n_features, n_classes)
    rows = np.arange(n_rows)
    rows[::200] += 1
    return X[rows], y


def documents(n_rows, length=100):
    """Return texts of made-up words, and labels that depend on them."""
    rng = np.random.default_rng(0)
    words = np.exp(rng.uniform(0, np.log(50_000), (n_rows, length))).astype(np.int64)
    vocabulary = np.array([np.base_repr(number * 7919 + 1000, 36).lower() for number in range(50_000)], object)
    y = rng.standard_normal(50_000)[words].sum(axis=1)
    return [" ".join(row) for row in vocabulary[words]], (y > np.median(y)).astype(int)


def frame(n_rows, level_counts, n_numeric=0, seed=0):
    """Return a table like a log of clicks, in which a few levels of each column are common, and its labels."""
    rng = np.random.default_rng(seed)
    columns = {}
    scores = rng.logistic(-1.5, size=n_rows).astype(np.float32)
    for number, count in enumerate(level_counts):
        codes = np.minimum(count * rng.random(n_rows, np.float32) ** 3, count - 1).astype(np.int32)
        scores += rng.normal(0, 0.3, count).astype(np.float32)[codes]
        columns[f"c{number}"] = pd.Categorical.from_codes(codes, np.arange(count))
    for number in range(n_numeric):
        values = rng.standard_normal(n_rows)
        scores += 0.3 * values
        columns[f"x{number}"] = 40 + 12 * values
    return pd.DataFrame(columns), scores > 0
