"""Plain NumPy and SciPy versions of the model, and seeded problems to try it on."""

import numpy as np
from scipy import optimize, sparse, special


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def loss_terms(X, y, coef, intercept, weight=None, offset=0.0):
    """Return the weighted loss, its slopes in the scores, and the probabilities."""
    scores = X @ np.asarray(coef, np.float64).T + intercept
    scores = scores + (np.reshape(offset, (len(y), -1)) if np.ndim(offset) else 0.0)
    full = np.column_stack([np.zeros(len(y)), scores]) if scores.shape[1] == 1 else scores
    log_p, weight = special.log_softmax(full, axis=1), np.ones(len(y)) if weight is None else weight
    slopes = weight[:, None] * (np.exp(log_p) - np.eye(full.shape[1])[y])
    width = scores.shape[1]
    return -weight @ log_p[np.arange(len(y)), y], slopes[:, -width:], np.exp(log_p)[:, -width:]


def hessian(X, p, weight=None):
    """Return the loss's Hessian, ordered output by output, each with its intercept last."""
    A = np.column_stack([dense(X), np.ones(len(p))])
    weight, outputs = 1.0 if weight is None else weight, range(p.shape[1])
    return np.block([[(A.T * (weight * p[:, k] * ((k == m) - p[:, m]))) @ A for m in outputs] for k in outputs])


def objective(X, y, coef, intercept, C=1.0, l1_ratio=0.0, weight=None, offset=0.0, factor=1.0):
    coef = np.asarray(coef, np.float64)
    penalty = np.sum(factor * (l1_ratio * np.abs(coef) + (1 - l1_ratio) / 2 * coef**2))
    return loss_terms(X, y, coef, intercept, weight, offset)[0] + penalty / C


def newton(X, y, C=1.0, weight=None, fit_intercept=True, offset=0.0):
    """Return the L2 optimum's coefficients and intercepts, by exact Newton on standardised columns."""
    X = dense(X)
    centre = np.median(X, axis=0) * fit_intercept
    scale = np.sqrt(((X - centre) ** 2).mean(axis=0)) + 1e-300 + 1e-3 / np.sqrt(C)
    Z, width = (X - centre) / scale, 1 if y.max() < 2 else y.max() + 1
    ridge = np.tile(np.append(1 / (C * scale**2), 0.0), width)
    free = np.tile(np.append(np.ones(X.shape[1], bool), fit_intercept), width)

    def evaluate(x):
        W = x.reshape(width, -1)
        loss, slopes, p = loss_terms(Z, y, W[:, :-1], W[:, -1], weight, offset)
        return (
            loss + ridge @ x**2 / 2,
            np.column_stack([slopes.T @ Z, slopes.sum(axis=0)]).ravel() + ridge * x,
            p,
        )

    x = np.zeros(len(ridge))
    for _ in range(200):
        value, gradient, p = evaluate(x)
        H = (hessian(Z, p, weight) + np.diag(ridge))[np.ix_(free, free)]
        root, step = np.sqrt(np.abs(H.diagonal())) + 1e-150, np.zeros(len(x))
        step[free] = -np.linalg.solve(H / np.outer(root, root) + 1e-13 * np.eye(len(H)), gradient[free] / root) / root
        if -step @ gradient < 1e-14 * value:
            x = x + step
            break
        length = next((t for t in 0.5 ** np.arange(60) if evaluate(x + t * step)[0] < value), 0.0)
        if not length:
            break
        x = x + length * step
    W = x.reshape(width, -1)
    W = W - W.mean(axis=0) * (width > 1)
    return W[:, :-1] / scale, W[:, -1] - W[:, :-1] @ (centre / scale)


def split_lbfgs(X, y, start, C, l1_ratio, weight=None, offset=0.0, factor=1.0, lower=-np.inf, upper=np.inf):
    """Return the least objective that L-BFGS-B finds from `start`, on the positive and negative parts."""
    X, shape = dense(X), start[0].shape
    centre, scale = X.mean(axis=0), X.std(axis=0) + 1e-3 * X.std(axis=0).min() + 1e-12
    Z = (X - centre) / scale

    def evaluate(x):
        (plus, minus), bias = x[: -shape[0]].reshape(2, *shape), x[-shape[0] :]
        loss, slopes, _ = loss_terms(Z, y, plus - minus, bias, weight, offset)
        l1, pull = factor * l1_ratio / C / scale, factor * (1 - l1_ratio) / C / scale**2 * (plus - minus)
        smooth = slopes.T @ Z + pull
        gradient = np.concatenate([(l1 + smooth).ravel(), (l1 - smooth).ravel(), slopes.sum(axis=0)])
        return loss + np.sum(l1 * (plus + minus) + pull * (plus - minus) / 2), gradient

    def parts(positive, negative, bias):
        halves = [np.maximum(np.broadcast_to(side * scale, shape), 0).ravel() for side in (positive, -negative)]
        return np.concatenate([*halves, np.broadcast_to(bias, shape[0])])

    bounds = optimize.Bounds(parts(lower, upper, -np.inf), parts(upper, lower, np.inf))
    x = parts(start[0], start[0], start[1] + start[0] @ centre)
    options = {"maxiter": 1500, "ftol": 1e-15, "gtol": 1e-12}
    return optimize.minimize(evaluate, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options).fun


def labels(rng, X, n_classes, strength=2.0, shift=0.0):
    """Draw classes from a softmax of the standardised columns."""
    Z = dense(X)
    Z = (Z - Z.mean(axis=0)) / (Z.std(axis=0) + 1e-300)
    scores = Z @ rng.standard_normal((Z.shape[1], n_classes)) * strength / np.sqrt(Z.shape[1])
    scores[:, 0] += shift
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return y


def gaussian(seed, n_rows, n_features, n_classes=2, **options):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    return X, labels(rng, X, n_classes, **options)


def text(seed, n_rows, n_features, n_classes=2, length=20, tfidf=True):
    """Return Zipf word counts of documents of uneven length, or their TF-IDF, with labels."""
    rng = np.random.default_rng(seed)
    lengths = 1 + rng.geometric(1 / length, n_rows)
    frequency = 1 / np.arange(1, n_features + 1)
    words = rng.choice(n_features, lengths.sum(), p=frequency / frequency.sum())
    X = sparse.csr_matrix((np.ones(len(words)), words, np.append(0, lengths.cumsum())), shape=(n_rows, n_features))
    X.sum_duplicates()
    if tfidf:
        X.data *= np.log((n_rows + 1) / (1 + np.bincount(X.indices)))[X.indices] + 1
        X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    scores = X @ rng.standard_normal((n_features, n_classes)) * (4 if tfidf else 0.5)
    y = (scores - scores.mean(axis=0) + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    return X, y


def awkward(seed, n_rows, n_features, n_classes):
    """Return a table with a random mix of real data's troubles: units, offsets, tails, rare and collinear columns."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    if rng.random() < 0.5:
        X = X @ (
            np.eye(n_features) * 10.0 ** rng.uniform(-2, 0)
            + rng.standard_normal((n_features, 3)) @ rng.standard_normal((3, n_features)) / n_features**0.5
        )
    for j in range(n_features):
        kind = rng.integers(10)
        if kind == 0:
            X[:, j] = np.exp(rng.standard_normal(n_rows) * 3)
        elif kind == 1:
            X[:, j] = rng.random(n_rows) < 10.0 ** rng.uniform(-3, -0.5)
        elif kind == 2 and j:
            X[:, j] = X[:, j - 1]
    y = labels(rng, X, n_classes, strength=10.0 ** rng.uniform(-0.5, 1), shift=rng.choice([0, 0, 3, 6]))
    if rng.random() < 0.5:
        X += (rng.random(n_features) < 0.3) * 10.0 ** rng.uniform(0, 5, n_features)
    if rng.random() < 0.7:
        X *= 10.0 ** rng.uniform(-3, 4, n_features)
    order = np.argsort(y, kind="stable") if rng.random() < 0.3 else np.arange(n_rows)
    return X[order], y[order]
