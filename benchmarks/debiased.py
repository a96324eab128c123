"""The debiased lasso on riboflavin, against the same loop of nodewise lassos in scikit-learn."""

import time

import numpy as np
import pandas as pd
from common import best_time, standardized
from sklearn.linear_model import Lasso
from tables import figure, heading, row, verdict
from tqdm.auto import trange

import convexreg as cr
from convexreg.inference.nodewise import nodewise_level, nodewise_residuals

# scikit-learn's loop is timed on every fourth column, and scaled up.
STRIDE = 4


def with_scikit_learn(Z, y, alpha, node_alphas):
    """It is handed the λ of each nodewise lasso, which we have to find. Its tol is the default."""
    n, p = Z.shape
    fit = Lasso(alpha, fit_intercept=False).fit(Z, y)
    residuals = (y - Z @ fit.coef_) * (n - 1) / (n - 1 - np.count_nonzero(fit.coef_))
    others, coefs = Z.copy(order="F"), []
    for j in trange(0, p, STRIDE, desc="scikit-learn's nodewise lassos"):
        others[:, j] = 0.0  # quicker than a copy without it
        node = Lasso(node_alphas[j], fit_intercept=False, copy_X=False)
        score = Z[:, j] - others @ node.fit(others, Z[:, j], check_input=False).coef_
        coefs.append(fit.coef_[j] + score @ residuals / (score @ Z[:, j]))
        others[:, j] = Z[:, j]
    return np.array(coefs)


def debiased(race):
    """the debiased lasso on riboflavin against the same loop in scikit-learn"""
    if race.options.data is None:
        race.skipped["the debiased lasso"] = "--data names no folder with riboflavin.csv.gz"
        return
    table = pd.read_csv(race.options.data / "riboflavin.csv.gz")
    Z, y = standardized(table.drop(columns="y").to_numpy(), table["y"].to_numpy())
    (n, p), model = Z.shape, cr.Tuned(cr.Lasso()).fit(Z, y).best_estimator_
    level = nodewise_level(n, p)
    node_alphas = level * np.linalg.norm(nodewise_residuals(Z.T / n**0.5, level), axis=1)

    def infer():
        return cr.infer(model, Z, y, method="debiased").to_frame()[::STRIDE]

    ours, found = best_time(infer, 3.0, time.process_time)
    theirs, coefs = best_time(
        lambda: with_scikit_learn(Z, y, model.lam_ / n, node_alphas), 0.1, time.process_time
    )
    apart = (np.abs(coefs - found["coef"]) / found["std_error"]).max()
    columns = "ours, CPU s", "scikit-learn, CPU s", "ratio", "target", "most apart, in std. errors"
    heading("The debiased lasso", "data", *columns)
    times = figure(ours), figure(theirs * STRIDE), *verdict(theirs * STRIDE / ours, 5)
    row(f"riboflavin, {n}×{p:,}", *times, figure(apart))
