"""Inference beside its peers, the cost of the links and of the checks, coverage, and published tables.

python bench/inference.py ours                 # fit and summary times
python bench/inference.py statsmodels logit    # or probit, multinomial
python bench/inference.py levels               # 60,000 rows and 1,500 levels, beside glum
python bench/inference.py small                # 200 and 1,000 rows, beside statsmodels
python bench/inference.py coverage
python bench/inference.py tables FOLDER        # NAME.json beside NAME.csv
"""

import argparse
import json
import warnings
from decimal import Decimal
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from measures import best_time

from fastlogit import LogisticRegression
from fastlogit.fitting import driver

SHAPES = {"logit": (1_000_000, 100, 2), "probit": (1_000_000, 100, 2), "multinomial": (100_000, 50, 10)}


def generate(name, n_rows=None, seed=0):
    rng = np.random.default_rng(seed)
    default_rows, n_features, n_classes = SHAPES[name]
    X = rng.standard_normal((n_rows or default_rows, n_features))
    X[:, 1:] += 0.5 * X[:, :1]
    if n_classes > 2:
        scores = X @ rng.standard_normal((n_features, n_classes)) / np.sqrt(n_features)
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    noise = rng.logistic(size=len(X)) if name == "logit" else rng.standard_normal(len(X))
    return X, (X @ rng.standard_normal(n_features) / np.sqrt(n_features) + noise > 0.5).astype(int)


def least_seconds(function, repeats=3):
    return best_time(function, 0, repeats)[0]


def check_time(model, X, y):
    """Return the seconds that a fit spends looking for separation and collinearity."""
    with mock.patch.object(driver, "diagnose", wraps=driver.diagnose) as spy:
        model.fit(X, y)
    return least_seconds(lambda: driver.diagnose(*spy.call_args.args)) if spy.called else 0.0


def ours(name):
    X, y = generate(name)
    model = LogisticRegression(C=np.inf, link="probit" if name == "probit" else "logit")
    fit = least_seconds(lambda: model.fit(X, y))
    summary = least_seconds(lambda: model.summary(X, y))
    checks = check_time(model, X, y)
    print(f"{name}: fit {fit:.3f} s (checks {checks:.4f}), summary {summary:.3f} s, both {fit + summary:.3f} s")
    if name == "probit":
        logit = least_seconds(lambda: LogisticRegression(C=np.inf).fit(X, y))
        print(f"  a probit fit costs {fit / logit:.2f} logit fits of the same data")


def statsmodels(name):
    import statsmodels.api as sm

    X, y = generate(name)
    design = sm.add_constant(X)
    kind = {"logit": sm.Logit, "probit": sm.Probit, "multinomial": sm.MNLogit}[name]
    seconds = least_seconds(lambda: kind(y, design).fit(disp=0).summary(), 1)
    print(f"{name}: statsmodels fit and summary {seconds:.2f} s")


def with_levels(has_rare_levels, n_rows=60_000):
    """Return five numeric columns and three categorical ones. Rare levels follow Zipf's law; some have one class."""
    import pandas as pd

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((n_rows, 5)), columns=list("abcde"))
    scores = 0.3 * X.sum(axis=1) - 0.3
    for name, n_levels in {"shop": 1000, "town": 400, "product": 100}.items():
        shares = 1.0 / np.arange(1, n_levels + 1) ** (1.1 * has_rare_levels)
        codes = rng.choice(n_levels, n_rows, p=shares / shares.sum())
        X[name] = pd.Categorical(codes)
        scores += 0.3 * rng.standard_normal(n_levels)[codes]
    return X, (scores + rng.logistic(size=n_rows) > 0).to_numpy(int)


def levels():
    """Time a fit and its standard errors, from the frame. The target is twice glum's speed."""
    from glum import GeneralizedLinearRegressor

    def with_glum(X, y):
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True).fit(X, y)
        return model.std_errors(X, y, robust=False, expected_information=True, dispersion=1.0)

    def with_ours(X, y):
        return LogisticRegression(C=np.inf).fit(X, y).summary(X, y)

    for has_rare_levels in (False, True):
        X, y = with_levels(has_rare_levels)
        with warnings.catch_warnings(action="ignore"):
            summary, errors = with_ours(X, y), with_glum(X, y)
            own, peer = (least_seconds(partial(job, X, y)) for job in (with_ours, with_glum))
        errors *= np.sqrt(1 - len(errors) / len(y))  # undoes glum's small-sample correction
        difference = np.nanmedian(np.abs(summary.std_err / errors - 1))
        print(
            f"{len(summary.names):,} terms, {np.isinf(summary.coef).sum()} infinite: {own:.3f} s, glum {peer:.3f} s, "
            f"{peer / own:.1f}x; the errors' median relative difference is {difference:.0e}"
        )


def small():
    """Time a fit and its standard errors on few rows. The target is twice statsmodels' speed."""
    import statsmodels.api as sm

    for n_rows in (200, 1000):
        X, y = generate("logit", n_rows)
        X = X[:, :8].copy()
        design = sm.add_constant(X)
        own = least_seconds(lambda X=X, y=y: LogisticRegression(C=np.inf).fit(X, y).summary(X, y).std_err, 1000)
        peer = least_seconds(lambda design=design, y=y: sm.Logit(y, design).fit(disp=0).bse, 1000)
        print(f"{n_rows:,} x 8: {1e6 * own:.0f} us, statsmodels {1e6 * peer:.0f} us, {peer / own:.1f}x")


def coverage(n_trials=4000, n_rows=1000):
    truth = np.array([0.3, 1.0, -0.5, 0.0])
    for link in ("logit", "probit"):
        rng, hits = np.random.default_rng(0), np.zeros(len(truth))
        for _ in range(n_trials):
            X = rng.standard_normal((n_rows, len(truth) - 1))
            noise = rng.logistic(size=n_rows) if link == "logit" else rng.standard_normal(n_rows)
            y = truth[0] + X @ truth[1:] + noise > 0
            lower, upper = LogisticRegression(C=np.inf, link=link).fit(X, y).summary(X, y).conf_int().T
            hits += (lower < truth) & (truth < upper)
        print(f"{link}: 95% intervals cover {hits / n_trials} (standard error {np.sqrt(0.0475 / n_trials):.4f})")


_FIELDS = {
    "se": "std_err",
    "loglik": "log_likelihood",
    "loglik_null": "null_log_likelihood",
    "penalized_loglik": "penalized_log_likelihood",
}


def tables(folder):
    """Print each figure's largest error, absolute and in units of its last printed digit."""
    import pandas as pd

    for path in sorted(Path(folder).glob("*.json")):
        study = json.loads(path.read_text(), parse_float=Decimal)
        frame = pd.read_csv(path.with_name(study["data"]))
        for name, table in study["models"].items():
            # Stata stores its variables in single precision.
            data = frame.astype(np.float32).astype(float) if table["source"].startswith("Stata") else frame
            X, y, trials = data[study["terms"][1:]], data[study["response"]], data.get(study.get("trials"))
            model = LogisticRegression(
                C=np.inf, link=name if name in ("probit", "cloglog") else "logit", firth=name == "firth"
            )
            model = model.fit(X, y) if trials is None else model.fit_grouped(X, y, trials)
            kind = "expected" if "expected" in table.get("se_kind", "") else "observed"
            summary, errors = model.summary(X, y, trials=trials, covariance=kind), []
            for key in [key for key in table if key not in ("source", "se_kind")]:
                value = summary.conf_int() if key == "profile_ci95" else getattr(summary, _FIELDS.get(key, key))
                printed = np.ravel(table[key])
                error = np.abs(np.ravel(value) - printed.astype(float))
                digits = error / [10.0 ** figure.as_tuple().exponent for figure in printed]
                errors.append(f"{key} {error.max():.0e} ({digits.max():.1f})")
            print(f"{path.stem} {name}: {', '.join(errors)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["ours", "statsmodels", "levels", "small", "coverage", "tables"])
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    if job := {"levels": levels, "small": small, "coverage": coverage}.get(arguments.job):
        job()
    else:
        for name in arguments.names or ([] if arguments.job == "tables" else SHAPES):
            {"ours": ours, "statsmodels": statsmodels, "tables": tables}[arguments.job](name)
