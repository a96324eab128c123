"""Every estimator, alone and tuned, on every public data set: `python tests/real_data.py`.

The test suite runs the quick part of this grid; the whole of it takes minutes. It fails on a fit
that explains too little, and on any refusal.
"""

import sys
import time
from itertools import product
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

import convexreg as cr

# The file, its response, and the columns that are not predictors.
TABLES = {
    "prostate": ("prostate_lasso2.csv", "lpsa", []),
    "prostate corrected": ("prostate.data", "lpsa", ["Unnamed: 0", "train"]),
    "iowa": ("iowa.tab", "Yield", []),
    "hitters": ("hitters.csv", "Salary", ["Player"]),
    "birthwt": ("birthwt.csv", "bwt", ["low"]),
    "diabetes64": ("diabetes64.csv", "y", []),
    "eyedata": ("eyedata.csv", "y", []),
    "gasoline": ("gasoline.csv", "octane", []),
    "riboflavin": ("riboflavin.csv.gz", "y", []),
    "cgh": ("cgh_gbm.csv", "y", []),
}
NIST = ["Longley", "Norris", "Pontius", "Filip", "NoInt1", "NoInt2"]
NIST += [f"Wampler{index}" for index in range(1, 6)]


def differences(p):
    return sparse.eye_array(p - 1, p, k=1) - sparse.eye_array(p - 1, p) if p > 1 else [[1.0]]


MODELS = [
    cr.OLS(),
    cr.Ridge(),
    cr.Lasso(),
    cr.ElasticNet(),
    cr.Bridge(),
    cr.Bridge(gamma=0.5),
    cr.AdaptiveLasso(),
    cr.GroupLasso(),
    cr.SLOPE(),
    cr.FusedLasso(),
    cr.GeneralizedLasso(D=differences),
    cr.SmoothLasso(),
    cr.RelaxedLasso(),
    cr.Garrote(),
    cr.SCAD(),
    cr.MCP(),
    cr.Dantzig(),
    cr.BestSubset(),
    cr.Stepwise(),
    cr.Regression(penalty=cp.norm_inf),
]


SLOW = (cr.Bridge, cr.SmoothLasso, cr.FusedLasso, cr.GeneralizedLasso, cr.Dantzig, cr.Regression)


def load(folder, name):
    if name in NIST:
        lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
        data = np.loadtxt(lines[60:])
        degree = {"Pontius": 2, "Filip": 10, "Wampler": 5}.get(name.rstrip("12345"), 1)
        return data[:, 1:] ** np.arange(1, degree + 1), data[:, 0]
    file, response, others = TABLES[name]
    table = pd.read_csv(folder / file, sep="," if ".csv" in file else "\t")
    table = table.drop(columns=others).dropna()
    y = table.pop(response)
    if table.shape[1] == 0:  # a signal
        return sparse.eye_array(len(y), format="csr"), y.to_numpy()
    for text in table.select_dtypes(exclude="number"):
        table[text] = table[text].astype("category")
    return table, y


def best_single_r_squared(X, y):
    """What least squares explains with the best one of the columns."""
    dense = X.toarray() if sparse.issparse(X) else pd.get_dummies(pd.DataFrame(X)).to_numpy(float)
    columns, response = dense - dense.mean(axis=0), np.asarray(y - np.mean(y))
    return np.max((response @ columns) ** 2 / np.sum(columns**2, axis=0)) / (response @ response)


def r_squared(fit, X, y):
    return 1 - np.mean((y - fit.predict(X)) ** 2) / np.var(y)


def fit_once(model, X, y):
    """At a middling level, where a fit explains a fair share of what the best column does."""
    if isinstance(model, cr.Shrinkage):
        level = {"lam": model.grid(model.problem(model.prepare(X, y)))[40]}
        if isinstance(model, cr.ElasticNet):  # its ridge part does not follow the units of y
            level["lam"] = min(level["lam"], len(y))
    else:
        level = {} if isinstance(model, cr.OLS) else {"k": 1}
    fit = clone(model).set_params(**level).fit(X, y)
    assert fit.certificate_.status != "limit", "stopped at a limit"
    assert r_squared(fit, X, y) > 0.2 * best_single_r_squared(X, y), "explains too little"
    return fit


def fit_tuned(model, X, y):
    """On the automatic grid, unless the data is wide and the model's solver is a slow one."""
    options = {"cv": min(5, len(y))}
    if isinstance(model, cr.BestSubset) and X.shape[1] > 30:
        options["grid"] = [0, 1, 2]
    elif isinstance(model, SLOW) and X.shape[1] > 100:
        options = {"cv": 2, "grid": model.grid(model.problem(model.prepare(X, y)), 3)}
    if isinstance(model, cr.OLS):
        return
    fit, best = cr.Tuned(model, **options).fit(X, y), best_single_r_squared(X, y)
    # Zero is a fair choice where no column is significant, or where each row has its own.
    predictable = best * (len(y) - 2) > 10 * (1 - best) and not sparse.issparse(X)
    assert r_squared(fit, X, y) > (0.5 * best if predictable else -1e-9), "explains too little"


def run(folder, names, models=MODELS):
    """Print every outcome, and return the number of failures."""
    failures = 0
    for name in names:
        X, y = load(folder, name)
        for model, step in product(models, (fit_once, fit_tuned)):
            started, outcome = time.perf_counter(), "ok"
            try:
                step(model, X, y)
            except AssertionError as error:
                outcome = f"WRONG: {error}"
            except (cr.SolverError, ValueError) as error:
                outcome = f"REFUSED: {error}"[:250]
            failures += outcome != "ok"
            seconds, label = time.perf_counter() - started, str(model)[:24]
            print(f"{name:12} {label:24} {step.__name__:9} {seconds:6.1f} s  {outcome}", flush=True)
    return failures


if __name__ == "__main__":
    failed = run(Path(__file__).parents[2] / "shared" / "data", sys.argv[1:] or [*TABLES, *NIST])
    sys.exit(f"{failed} failed" if failed else 0)
