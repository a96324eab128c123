"""Track an index of 60 assets with 8 of them, and see what each limit costs. Synthetic data."""

import cvxpy as cp
import numpy as np
import pandas as pd
from matplotlib import pyplot

import convexreg as cr

# Daily returns in percent: the market, a factor for each sector, and each asset's own noise.
rng = np.random.default_rng(3)
sectors = {name: [f"{name}{i}" for i in range(15)] for name in ("tech", "bank", "oil", "food")}
common = rng.normal(size=(750, 1)) + 0.7 * rng.normal(size=(750, 4)).repeat(15, axis=1)
X = pd.DataFrame(common + 1.3 * rng.normal(size=(750, 60)), columns=np.ravel([*sectors.values()]))
weights = rng.lognormal(0, 1.3, 60)
index = X @ weights / weights.sum()


def limits(w):
    return {
        "invested": cp.sum(w) == 1,
        "long": w >= 0,
        "cap": w <= 0.16,
        "food": cp.sum(w[sectors["food"]]) <= 0.35,
    }


def holdings(z):
    return {name: cp.sum(z[assets]) <= 3 for name, assets in sectors.items()}


model = cr.BestSubset(k=8, fit_intercept=False, constraints=limits, selection_constraints=holdings)
fit = model.fit(X[:500], index[:500])
error = (fit.predict(X[500:]) - index[500:]).std()
print(f"{fit.selected_}: {fit.certificate_.status}. Tracking error afterwards: {error:.2f}% a day.")

# Raising a limit by ε lowers ½·RSS by ε times its multiplier, with these assets held.
prices = fit.sensitivity().query("binding").multiplier
print(f"\n{prices.to_string(float_format='{:.1f}'.format)}")

figure, (growth, held, cost) = pyplot.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
for label, returns in {"index": index, "8 assets": fit.predict(X)}.items():
    growth.plot(np.cumprod(1 + returns / 100), label=label, linewidth=1)
growth.axvspan(500, 750, color="0.92", label="not fitted")
growth.set(xlabel="day", ylabel="value", title="Growth", xlim=(0, 750))
growth.legend(frameon=False)
held.barh(fit.selected_, fit.coef_[fit.support_])
held.axvline(0.16, color="0.4", linestyle=":")
held.set(xlabel="weight (the cap is dotted)", title="Holdings")
cost.barh(prices.index, prices / 100, height=0.5)
cost.set(xlabel="fall in ½·RSS for one more percentage point", title="Shadow prices")
figure.savefig("index_tracking.png", dpi=90)
print("Saved index_tracking.png")
