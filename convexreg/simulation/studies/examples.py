"""The five examples of D. DeVine's "Model Selection and Shrinkage", beside its figures."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from scipy.special import betaincinv

from convexreg.estimators.convex import Lasso, Ridge
from convexreg.estimators.ols import OLS
from convexreg.estimators.two_stage import AdaptiveLasso
from convexreg.plots import studies as plots
from convexreg.simulation.scenarios import devine
from convexreg.simulation.studies.study import AS_DRAWN, Study, simulate_whole
from convexreg.subset.stepwise import Stepwise
from convexreg.tuning import Tuned

# The paper's median errors and mean counts of zeros in examples 1 to 5, each from 25 data sets.
PAPER_ERRORS = {
    "OLS": (5.27, 4.35, 4.71, 6.6, 164.99),
    "ridge, CV": (1.43, 0.27, 1.07, 1.7, 10.81),
    "lasso, AIC": (1.77, 0.64, 0.26, 3.7, 111.83),
    "lasso, CV": (1.40, 0.75, 0.018, 3.4, 43.45),
    "adaptive lasso, AIC": (2.18, 1.92, 1.18, 5.89, 95.91),
    "forward stepwise, AIC": (2.45, 2.99, 2.41, 6.93, 305.22),
}
PAPER_ZEROS = {
    "lasso, AIC": (3.26, 5.76, 5.44, 2.4, 33.08),
    "lasso, CV": (3.44, 5.2, 5.68, 2.16, 21.2),
    "adaptive lasso, AIC": (3.5, 4.92, 5.12, 3.64, 20.72),
    "forward stepwise, AIC": (3.62, 5.08, 5.12, 4.0, 27.4),
}
# The median of 25 is the 13th of them, whose quantile in the population is Beta(13, 13).
RANGE_OF_25 = betaincinv(13, 13, [0.005, 0.995])


def six_methods() -> dict[str, Any]:
    """The paper's methods: no intercept, no standardizing, and five folds."""
    return {
        "OLS": OLS(**AS_DRAWN),
        "ridge, CV": Tuned(Ridge(**AS_DRAWN)),
        "lasso, AIC": Tuned(Lasso(**AS_DRAWN), "aic"),
        "lasso, CV": Tuned(Lasso(**AS_DRAWN)),
        "adaptive lasso, AIC": Tuned(AdaptiveLasso(**AS_DRAWN), "aic"),
        "forward stepwise, AIC": Stepwise(direction="forward", criterion="aic", **AS_DRAWN),
    }


def five_examples(
    n_reps: int = 1000,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    examples: Sequence[int] = (1, 2, 3, 4, 5),
) -> Study:
    """Median model errors and mean counts of zeros, for six methods in each example.

    `low_of_25` and `high_of_25` bound 99% of the medians of 25 data sets, the paper's number.
    """
    scenarios = {example: devine(example) for example in examples}
    runs, tables = {}, {}
    for example, scenario in scenarios.items():
        runs[example] = run = simulate_whole(scenario, six_methods(), n_reps, random_state, n_jobs)
        errors = run.results.groupby("method", sort=False)["model_error"]
        summary = run.summary()
        tables[example] = summary[["median_model_error", "median_model_error_se"]].assign(
            low_of_25=errors.quantile(RANGE_OF_25[0]),
            high_of_25=errors.quantile(RANGE_OF_25[1]),
            paper_model_error=pd.DataFrame(PAPER_ERRORS).iloc[example - 1],
            mean_zeros=summary["mean_zeros"],
            paper_zeros=pd.DataFrame(PAPER_ZEROS).iloc[example - 1],
        )
    table = pd.concat(tables, names=["example"])
    return Study(table, partial(plots.five_examples, table), runs)
