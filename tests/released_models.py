"""The models that version 0.1.0 stored in fixtures/0.1.0, and the script that stored them.

Run this file only with that version (commit 48604e0) on the path: the fixtures are worth nothing if a later one
writes them.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import reference
from scipy import sparse, stats
from sklearn.pipeline import make_pipeline

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV
from fastlogit.text import HashedTfidf

FOLDER = Path(__file__).parent / "fixtures" / "0.1.0"
WORDS = np.array(["dull", "slow", "flat", "film", "café", "plot", "warm", "funny", "superb"])
SCRIPTS = [
    "I don't like a snake_case name",
    "love it ❤️ 🇫🇷 10/10",
    "这部电影很好看 真的",
    "यह फ़िल्म बहुत अच्छी है",
    "หนังสนุกมาก 정말 재미있다",
    "de\u0301ja\u0300 vu, ΟΔΟΣ Stra\xadße",
]

# Each model's name, with its unfitted estimator and the name of its data.
MODELS = {
    "binary": (LogisticRegression(C=3.0, class_weight="balanced"), "frame"),
    "multiclass": (LogisticRegression(l1_ratio=0.5, reference_class="b", upper_bounds=0.9), "three"),
    "probit": (LogisticRegression(link="probit"), "two"),
    "scipy-link": (LogisticRegression(link=stats.t(4)), "two"),
    "sparse": (LogisticRegression(C=10.0), "sparse"),
    "sparsified": (LogisticRegression(penalty="l1", C=2.0), "sparse"),
    "unpenalised": (LogisticRegression(C=np.inf), "frame"),
    "unpenalised-multiclass": (LogisticRegression(penalty=None), "three"),
    "search": (LogisticRegressionCV(Cs=[0.01, 1.0, 100.0], l1_ratios=[0.0, 0.5], cv=3), "three"),
    "legacy-search": (LogisticRegressionCV(Cs=3, l1_ratios=[0.0], cv=3, use_legacy_attributes=True), "two"),
    "text": (make_pipeline(HashedTfidf(), LogisticRegression(C=10.0)), "text"),
}
SUMMARISED = ("unpenalised", "unpenalised-multiclass")


def draw_arrays():
    """Return the raw data. It is stored too, since NumPy may change what a seed draws."""
    X, three = reference.gaussian(0, 90, 3, 3)
    counts, topics = reference.text(0, 90, 30, 3, length=5, tfidf=False)
    rng = np.random.default_rng(0)
    words = rng.integers(6, size=(90, 4)) + 3 * (three[:, None] == 0)
    return {"X": X, "three": three, "counts": counts.toarray(), "topics": topics, "words": words}


def dataset(arrays, name):
    X = arrays["X"]
    two = (arrays["three"] == 0).astype(int)
    return {
        "two": (X, two),
        "frame": (pd.DataFrame(X, columns=["age", "dose", "mass"]), np.array(["no", "yes"])[two]),
        "three": (X, np.array(["a", "b", "c"])[arrays["three"]]),
        "sparse": (sparse.csr_matrix(arrays["counts"]), arrays["topics"]),
        "text": ([" ".join(row) for row in WORDS[arrays["words"]]], two),
    }[name]


def summary_numbers(summary):
    """Return what a summary reports, in one vector."""
    effects = summary.marginal_effects
    tables = [summary.coef, summary.std_err, summary.p_value, summary.conf_int(), effects.coef, effects.std_err]
    totals = [summary.aic, summary.bic, summary.mcfadden_r2, summary.lr_p_value]
    return np.concatenate([*map(np.ravel, tables), totals])


def store():
    FOLDER.mkdir(exist_ok=True)
    arrays = draw_arrays()
    for name, (model, data) in MODELS.items():
        X, y = dataset(arrays, data)
        model.fit(X, y)
        if name == "sparsified":
            model.sparsify()
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))
        fastlogit.save(model, FOLDER / f"{name}.model")
        arrays[f"{name} probabilities"] = model.predict_proba(X)
        arrays[f"{name} labels"] = model.predict(X)
        arrays[f"{name} score"] = model.score(X, y)
        if name in SUMMARISED:
            summary = model.summary(X, y)
            (FOLDER / f"{name}-summary.pickle").write_bytes(pickle.dumps(summary))
            arrays[f"{name} summary"] = summary_numbers(summary)
            arrays[f"{name} table"] = str(summary)
    path = fastlogit.logistic_path(*dataset(arrays, "frame"), alphas=5)
    (FOLDER / "path.pickle").write_bytes(pickle.dumps(path))
    arrays["path coefs"] = path.coefs
    np.savez_compressed(FOLDER / "arrays.npz", **arrays)


def store_scripts():
    """Store a model of text on which tokenisers differ, with its features and probabilities."""
    model = make_pipeline(HashedTfidf(ngrams=2), LogisticRegression(C=10.0)).fit(SCRIPTS, np.arange(len(SCRIPTS)) % 3)
    (FOLDER / "scripts.pickle").write_bytes(pickle.dumps(model))
    fastlogit.save(model, FOLDER / "scripts.model")
    features = model[0].transform(SCRIPTS).toarray()
    np.savez_compressed(FOLDER / "scripts.npz", features=features, probabilities=model.predict_proba(SCRIPTS))


if __name__ == "__main__":
    store()
    store_scripts()
