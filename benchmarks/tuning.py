"""Tuning and simulation against scikit-learn and glmnet. Times are in milliseconds.

Run all the parts, or name some: python benchmarks/tuning.py lasso examples
The lasso part needs glmnet, through the Rscript on the PATH.
"""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHAPES, best_time, make_data, standardized
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, LassoLarsIC, LinearRegression, RidgeCV

import convexreg as cr
from convexreg import scenarios, studies

# Five folds, where cv.glmnet's own default of ten would take it about twice as long.
CV_GLMNET = """
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- matrix(values, as.integer(arguments[2]))
X <- data[, -1]; y <- data[, 1]; times <- c()
while (length(times) < 2 || sum(times) < 1) {
  started <- Sys.time()
  cv.glmnet(X, y, nfolds = 5)
  times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
}
cat(min(times))
"""


def fit_time(model, X, y):
    return 1e3 * best_time(partial(model.fit, X, y), budget=0.5)[0]


def glmnet_time(X, y):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "data"
        np.vstack([y, X.T]).tofile(file)
        command = ["Rscript", "-e", CV_GLMNET, file, str(len(y))]
        return 1e3 * float(subprocess.run(command, capture_output=True, check=True).stdout)


def lasso():
    rows = {}
    for shape in SHAPES:
        X, y = make_data(*shape)
        rows[str(shape)] = {
            "convexreg": fit_time(cr.Tuned(cr.Lasso()), X, y),
            "LassoCV": fit_time(LassoCV(), *standardized(X, y)),
            "cv.glmnet": glmnet_time(X, y),
        }
    return rows


def examples():
    def per_data_set(run, n_reps):
        return 1e3 * best_time(partial(run, n_reps), budget=0.5)[0] / n_reps

    rows = {}
    for example in range(1, 6):
        peer = partial(scikit_learn_loop, scenarios.devine(example))
        rows[f"example {example}"] = {
            "convexreg": per_data_set(partial(studies.five_examples, examples=[example]), 100),
            "scikit-learn": per_data_set(partial(peer, ridge_folds=5), 5),
            "with leave-one-out ridge": per_data_set(partial(peer, ridge_folds=None), 10),
        }
    return rows


def scikit_learn_loop(scenario, n_reps, ridge_folds):
    """The six methods. With folds, RidgeCV makes a separate fit for each fold and alpha."""
    plain, errors = {"fit_intercept": False}, []
    lags = np.arange(len(scenario.beta))
    covariance = scenario.covariance ** np.abs(lags - lags[:, None])
    for seed in range(n_reps):
        X, y = scenario.draw(seed)
        ols = LinearRegression(**plain).fit(X, y).coef_
        estimates = [
            ols,
            RidgeCV(np.geomspace(1e4, 1e-2, 100), cv=ridge_folds, **plain).fit(X, y).coef_,
            LassoLarsIC("aic", **plain).fit(X, y).coef_,
            LassoCV(**plain).fit(X, y).coef_,
            LassoLarsIC("aic", **plain).fit(X * np.abs(ols), y).coef_ * np.abs(ols),
            forward_stepwise(X, y),
        ]
        misses = np.array(estimates) - scenario.beta
        errors.append(np.vecdot(misses @ covariance, misses))
    return np.median(errors, axis=0)


def forward_stepwise(X, y):
    """By AIC, which scikit-learn's own selector does not offer."""
    (n, p), chosen = X.shape, []
    least, coef = np.log(y @ y / n), np.zeros(p)
    while len(chosen) < p:
        trials = []
        for columns in ([*chosen, j] for j in range(p) if j not in chosen):
            slopes = LinearRegression(fit_intercept=False).fit(X[:, columns], y).coef_
            aic = np.log(np.mean((y - X[:, columns] @ slopes) ** 2)) + 2 * len(columns) / n
            trials.append((aic, columns, slopes))
        aic, chosen, slopes = min(trials)
        if aic >= least:
            break
        least, coef[chosen] = aic, slopes
    return coef


def report(title, rows):
    times = pd.DataFrame(rows).T
    ratios = times.iloc[:, 1:].div(times["convexreg"], axis=0).add_prefix("× ")
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    table = pd.concat([times, ratios], axis=1)
    print(f"\n{title}\n{table.to_string(float_format='{:,.2f}'.format, na_rep='')}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    parts = {
        "lasso": ("Five-fold lasso", lasso),
        "examples": ("Six methods, for each data set", examples),
    }
    for name in sys.argv[1:] or parts:
        title, measure = parts[name]
        report(title, measure())
