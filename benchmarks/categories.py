"""Time and peak memory for a category of 10,000 levels on 100,000 rows.

    python benchmarks/categories.py

Each model is fitted and predicts in a process of its own. Linux only.
"""

import time

import numpy as np
import pandas as pd
from scale import isolated

import convexreg as cr

ROWS, LEVELS = 100_000, 10_000
MODELS = [
    cr.Lasso(lam=2500.0),
    cr.Lasso(lam=2500.0, formula="shop * x"),
    cr.Lasso(lam=100.0),
    cr.GroupLasso(lam=500.0),
    cr.Ridge(lam=100.0),
]


def run(model):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, LEVELS, ROWS), rng.normal(size=ROWS)
    X = pd.DataFrame({"shop": pd.Categorical(codes), "x": x})
    y = x + rng.normal(size=LEVELS)[codes] + rng.normal(size=ROWS)
    started = time.process_time()
    try:
        model.fit(X, y).predict(X)
    except ValueError:
        return "refused | "
    return f"{np.count_nonzero(model.coef_):,} | {time.process_time() - started:.1f}"


if __name__ == "__main__":
    print("| Model | Non-zero slopes | Seconds | Peak MB |\n|---|---|---|---|")
    for model in MODELS:
        figures, peak = isolated(run, model)
        print(f"| `{model!r}` | {figures} | {peak:,.0f} |", flush=True)
