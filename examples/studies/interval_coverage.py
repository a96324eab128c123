"""How often 90% intervals cover after selection, and how long they are.

Usage: interval_coverage.py [data sets, 1000] [tall] [wide]
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib import pyplot
from scipy import linalg, stats

import convexreg as cr

SHAPES = {"tall": (100, 20), "wide": (100, 200)}
CORRELATION, SLOPES = 0.5, {0: 1.0, 3: -0.8, 6: 0.6, 9: -0.5}
CONFIDENCE, RESAMPLES = 0.9, 100


def one_data_set(n, p, seed):
    """A row for each interval of each method."""
    rng, covariance = np.random.default_rng([p, seed]), linalg.toeplitz(CORRELATION ** np.arange(p))
    truth = np.zeros(p)
    truth[list(SLOPES)] = list(SLOPES.values())
    X = rng.normal(size=(n, p)) @ linalg.cholesky(covariance)
    y = X @ truth + rng.normal(size=n)
    lasso, tuned = cr.Lasso(lam=np.sqrt(n * np.log(p))), cr.Tuned(cr.Lasso())
    known = {"sigma": 1.0} if p >= n else {}
    chosen = np.flatnonzero(lasso.fit(X, y).coef_)

    def infer(model, **options):
        return cr.infer(model, X, y, confidence=CONFIDENCE, **options).to_frame()

    # What each method aims at is a regression of the true mean, under one of these covariances.
    sample, full = np.cov(X.T), np.eye(p)
    refit = cr.infer(cr.OLS(), X[:, chosen], y).to_frame(CONFIDENCE)
    spread = cr.bootstrap(lasso, X, y, n_resamples=RESAMPLES, random_state=seed)
    results = {
        "selective, lasso": (infer(lasso, method="selective", **known), sample),
        "selective, lasso, given signs": (infer(lasso, condition="signs", **known), sample),
        "selective, stepwise": (infer(cr.Stepwise(k=6), method="selective", **known), sample),
        "split, lasso": (infer(lasso, method="split"), covariance),
        "default, tuned lasso": (infer(tuned), covariance),
        "debiased, tuned lasso": (infer(tuned, method="debiased"), full),
        "naive refit, lasso": (refit.set_axis([f"x{j}" for j in chosen]), sample),
        "bootstrap, lasso": (spread.to_frame(CONFIDENCE).iloc[chosen], full),
    }
    rows = []
    for method, (table, gram) in results.items():
        columns = [int(name[1:]) for name in table.index]
        targets = np.linalg.solve(gram[np.ix_(columns, columns)], gram[columns] @ truth)
        lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
        # One null p-value, picked blindly, so that those of different data sets are independent.
        null_p, nulls = np.full(len(table), np.nan), np.flatnonzero(np.abs(targets) < 1e-10)
        if len(nulls) and "p_value" in table:
            pick = rng.choice(nulls)
            null_p[pick] = table["p_value"].iloc[pick]
        covers, active = (lower <= targets) & (targets <= upper), truth[columns] != 0
        rows += [
            (method, seed, *row) for row in zip(covers, active, upper - lower, null_p, strict=True)
        ]
    return pd.DataFrame(rows, columns=["method", "seed", "covers", "active", "length", "null_p"])


def describe(intervals):
    coverage, null_p = intervals["covers"].mean(), intervals["null_p"].dropna()
    # The intervals of one data set are dependent, so its misses count together.
    misses = (intervals["covers"] - coverage).groupby(intervals["seed"]).sum()
    figures = {
        "coverage": coverage,
        "its standard error": np.linalg.norm(misses) / len(intervals),
        "of true slopes": intervals["covers"][intervals["active"]].mean(),
        "median length": intervals["length"].median(),
        "null p-values": len(null_p),
        "below 0.1": (null_p < 0.1).mean() if len(null_p) else np.nan,
        "Kolmogorov's p": stats.kstest(null_p, "uniform").pvalue if len(null_p) else np.nan,
    }
    return pd.Series(figures)


def study(shape, count):
    data_sets = (delayed(one_data_set)(*SHAPES[shape], seed) for seed in range(count))
    return pd.concat(Parallel(-1)(data_sets), ignore_index=True).groupby("method", sort=False)


def plot_null_p_values(ax, by_method):
    for method, intervals in by_method:
        if len(null_p := np.sort(intervals["null_p"].dropna())):
            ax.plot(null_p, np.linspace(0, 1, len(null_p)), linewidth=1.2, label=method)
    ax.plot([0, 1], [0, 1], ":", color="black")
    ax.set(xlabel="null p-value", ylabel="share at or below it")
    ax.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    count, shapes = int((sys.argv[1:] or [1000])[0]), sys.argv[2:] or list(SHAPES)
    size = 4.2 * len(shapes) + 2.6, 4
    figure, axes = pyplot.subplots(
        1, len(shapes), figsize=size, layout="constrained", squeeze=False
    )
    for shape, ax in zip(shapes, axes[0], strict=True):
        by_method, title = study(shape, count), "{}: {} × {}".format(shape, *SHAPES[shape])
        print(f"\n{title}\n{by_method.apply(describe).round(3).to_string()}", flush=True)
        plot_null_p_values(ax, by_method)
        ax.set_title(title)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig("interval_coverage.png", dpi=80)
