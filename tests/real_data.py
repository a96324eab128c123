"""Every estimator, alone and tuned, on every public data set: `python tests/real_data.py`.

The test suite runs the quick part of this grid; the whole of it takes minutes.
"""

import sys
import time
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
    text = table.columns.difference(table.select_dtypes("number").columns)
    return table.astype(dict.fromkeys(text, "category")), y


def fit_once(model, X, y):
    """At a middling level. The loss is checked against the predictions."""
    if isinstance(model, cr.Shrinkage):
        level = {"lam": model.grid(model.problem(model.prepare(X, y)))[40]}
    else:
        level = {} if isinstance(model, cr.OLS) else {"k": 1}
    fit = clone(model).set_params(**level).fit(X, y)
    assert fit.certificate_.status != "limit"
    assert np.sum((y - fit.predict(X)) ** 2) <= len(y) * np.var(y) * (1 + 1e-9)
    return fit


def fit_tuned(model, X, y):
    """On the automatic grid, unless the data is wide and the model's solver is a slow one."""
    options = {"cv": min(5, len(y))}
    if isinstance(model, cr.BestSubset) and X.shape[1] > 30:
        options["grid"] = [0, 1, 2]
    elif isinstance(model, SLOW) and X.shape[1] > 100:
        options = {"cv": 2, "grid": model.grid(model.problem(model.prepare(X, y)), 3)}
    if not isinstance(model, cr.OLS):
        assert np.isfinite(cr.Tuned(model, **options).fit(X, y).predict(X)).all()


if __name__ == "__main__":
    folder, failures = Path(__file__).parents[2] / "shared" / "data", 0
    for name in sys.argv[1:] or [*TABLES, *NIST]:
        X, y = load(folder, name)
        for model in MODELS:
            for step in (fit_once, fit_tuned):
                started, outcome = time.perf_counter(), "ok"
                try:
                    step(model, X, y)
                except (cr.SolverError, ValueError) as error:
                    outcome, failures = f"refused: {error}"[:250], failures + 1
                seconds, label = time.perf_counter() - started, str(model)[:24]
                print(
                    f"{name:12} {label:24} {step.__name__:9} {seconds:6.1f} s  {outcome}",
                    flush=True,
                )
    print(f"{failures} refused")
