"""Links, summaries, Firth's fit and the checks of an unpenalised fit."""

import warnings

import numpy as np
from scipy import stats

from fastlogit import LogisticRegression


def generate(n_rows, n_features, n_classes=2):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features))
    scores = X @ rng.standard_normal((n_features, n_classes)) / np.sqrt(n_features)
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


class Links:
    params = (["logit", "probit", "cloglog", "cauchit", "scipy"],)
    param_names = ("link",)
    timeout = 300

    def setup(self, link):
        self.X, self.y = generate(200_000, 30)
        self.model = LogisticRegression(C=np.inf, link=stats.norm() if link == "scipy" else link)
        self.model.fit(self.X, self.y).predict_proba(self.X)

    def time_fit(self, link):
        self.model.fit(self.X, self.y)

    def time_predict_proba(self, link):
        self.model.predict_proba(self.X)


class Summaries:
    params = ([2, 5], ["observed", "sandwich", "cluster"])
    param_names = ("classes", "covariance")
    timeout = 300

    def setup(self, classes, covariance):
        self.X, self.y = generate(200_000, 30, classes)
        self.clusters = np.arange(len(self.y)) % 1000 if covariance == "cluster" else None
        self.model = LogisticRegression(C=np.inf).fit(self.X, self.y)
        self.time_summary(classes, covariance)

    def time_summary(self, classes, covariance):
        self.model.summary(self.X, self.y, covariance=covariance, clusters=self.clusters)

    def peakmem_summary(self, classes, covariance):
        self.time_summary(classes, covariance)


class Levels:
    params = ([0.0, 1.1],)
    param_names = ("skew",)  # of the levels' frequencies; with some, rare levels separate the classes
    timeout = 300

    def setup(self, skew):
        X, self.y = generate(60_000, 5)
        shares = 1.0 / np.arange(1, 1501) ** skew
        self.X = np.column_stack([X, np.random.default_rng(1).choice(1500, len(X), p=shares / shares.sum())])
        self.model = LogisticRegression(C=np.inf, categorical_features=[5])
        self.time_fit_and_summary(skew)

    def time_fit_and_summary(self, skew):
        with warnings.catch_warnings(action="ignore"):
            self.model.fit(self.X, self.y).summary(self.X, self.y)


class Firth:
    params = ([200, 20_000],)
    param_names = ("rows",)
    timeout = 300

    def setup(self, rows):
        self.X, self.y = generate(rows, 10)
        self.model = LogisticRegression(firth=True).fit(self.X, self.y)
        self.model.summary(self.X, self.y)

    def time_fit(self, rows):
        self.model.fit(self.X, self.y)

    def time_profile_intervals(self, rows):
        self.model.summary(self.X, self.y).conf_int()


class Separation:
    timeout = 300

    def setup(self):
        self.X, self.y = generate(200_000, 30)
        self.X[:, 0] = 0.0
        self.X[np.flatnonzero(self.y)[:3], 0] = 1.0
        self.time_quasi_separated_fit()

    def time_quasi_separated_fit(self):
        with warnings.catch_warnings(action="ignore"):
            LogisticRegression(C=np.inf).fit(self.X, self.y)
