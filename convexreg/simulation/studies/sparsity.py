"""Best subset against the lasso and the relaxed lasso (Hastie, Tibshirani and Tibshirani)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from convexreg.estimators.convex import Lasso
from convexreg.estimators.two_stage import RelaxedLasso
from convexreg.plots import studies as plots
from convexreg.simulation.scenarios import SIGNAL_TO_NOISE, Population, hastie
from convexreg.simulation.studies.study import Study, simulate_whole
from convexreg.subset.best_subset import BestSubset
from convexreg.tuning import Tuned


def subset_or_lasso(
    n_reps: int = 100,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    snrs: Sequence[float] = SIGNAL_TO_NOISE,
    n: int = 100,
    p: int = 20,
    s: int = 5,
    rho: float = 0.35,
) -> Study:
    """Test error over σ², and model size, across signal-to-noise. Each is tuned on five folds."""
    methods = {
        "best subset": Tuned(BestSubset()),
        "lasso": Tuned(Lasso()),
        "relaxed lasso": Tuned(RelaxedLasso(), grid={"phi": [1.0, 0.5, 0.0]}),
    }
    runs, tables = {}, {}
    for snr in snrs:
        scenario = hastie(snr, n=n, p=p, s=s, rho=rho)
        runs[snr] = simulate_whole(scenario, methods, n_reps, random_state, n_jobs)
        summary, variance = runs[snr].summary(), Population(scenario).noise_variance
        tables[snr] = pd.DataFrame(
            {
                "relative_test_error": summary["mean_prediction_error"] / variance,
                "relative_test_error_se": summary["mean_prediction_error_se"] / variance,
                "nonzeros": p - summary["mean_zeros"],
                "nonzeros_se": summary["mean_zeros_se"],
                "exact_support": summary["exact_support"],
            }
        )
    table = pd.concat(tables, names=["snr"])
    return Study(table, partial(plots.signal_to_noise, table, s), runs)
