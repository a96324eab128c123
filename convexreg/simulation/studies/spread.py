"""How estimates scatter: under collinearity, and as shrinkage trades variance for bias."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from convexreg.estimators.convex import Lasso
from convexreg.estimators.ols import OLS
from convexreg.plots import studies as plots
from convexreg.simulation.scenarios import Scenario
from convexreg.simulation.studies.study import AS_DRAWN, Study, simulate_whole
from convexreg.tuning import Tuned


def collinearity(
    n_reps: int = 1000,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    correlations: Sequence[float] = (0.2, 0.99),
) -> Study:
    """The spread of OLS on two columns, beside var(β̂ⱼ) = σ² / ((1 − ρ²)(n − 3))."""
    beta, n, runs, slopes, rows = np.ones(2), 20, {}, {}, {}
    for rho in correlations:
        scenario = Scenario(beta, n=n, covariance=rho, sigma=1.0)
        runs[rho] = simulate_whole(scenario, {"OLS": OLS(**AS_DRAWN)}, n_reps, random_state, n_jobs)
        slopes[rho] = drawn = runs[rho].coefs["OLS"].to_numpy()
        rows[rho] = {
            "std": drawn[:, 0].std(ddof=1),
            "theory_std": ((1 - rho**2) * (n - 3)) ** -0.5,
            "std_of_sum": drawn.sum(axis=1).std(ddof=1),
            "correlation_of_estimates": np.corrcoef(drawn.T)[0, 1],
        }
    table = pd.DataFrame(rows).T.rename_axis("correlation")
    return Study(table, partial(plots.collinearity, slopes, beta), runs)


def bias_variance(n_reps: int = 100, random_state: Any = 0, n_jobs: int | None = None) -> Study:
    """MSE = bias² + variance for each slope of OLS and the tuned lasso, and along the λ path."""
    scenario = Scenario([2, 2, 2, 2, 0, 0, 0, 0], n=20, covariance=0.9, sigma=3.0)
    methods: dict[str, dict[Any, Any]] = {
        "tuned": {"OLS": OLS(**AS_DRAWN), "lasso, CV": Tuned(Lasso(**AS_DRAWN))},
        "path": {lam: Lasso(lam=lam, **AS_DRAWN) for lam in np.geomspace(300, 0.03, 25).tolist()},
    }
    runs = {
        name: simulate_whole(scenario, models, n_reps, random_state, n_jobs)
        for name, models in methods.items()
    }
    along = runs["path"].bias_variance()
    path = along.assign(squared_bias=along["bias"] ** 2).groupby("method").sum()
    fourth = {method: coefs["x3"].to_numpy() for method, coefs in runs["tuned"].coefs.items()}
    figure = partial(plots.bias_variance, path, fourth, 2.0, "β₄")
    return Study(runs["tuned"].bias_variance(), figure, runs)
