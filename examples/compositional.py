"""Log-contrast regression: only the shares of 40 parts are measured, so the slopes must sum to 0.

With that constraint the fit is the same whatever each sample's total was (Lin et al. 2014).
"""

import cvxpy as cp
import numpy as np
import pandas as pd
from matplotlib import pyplot

import convexreg as cr

rng = np.random.default_rng(0)
amounts = np.exp(rng.normal(size=(120, 40)) + rng.normal(size=40))
shares = amounts / amounts.sum(axis=1, keepdims=True)
X = pd.DataFrame(np.log(shares), columns=[f"part {j}" for j in range(40)])
truth = np.zeros(40)
truth[[2, 9, 17, 25, 33]] = 1.2, -0.8, 0.6, -1.5, 0.5
y = X @ truth + 0.7 * rng.normal(size=120)

model = cr.Lasso(constraints=lambda b: [cp.sum(b) == 0], standardize=False)
tuned = cr.Tuned(model, criterion="bic").fit(X, y)
print(f"BIC keeps {', '.join(X.columns[tuned.coef_ != 0])}")
moved = np.abs(tuned.predict(X + np.log(amounts.sum(axis=1))[:, None]) - tuned.predict(X)).max()
print(f"Amounts in place of shares move the fit by {moved:.0e}")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10.5, 4.2), layout="constrained")
model.path(X, y).plot(ax=left)
left.axvline(tuned.lam_, color="black", linestyle=":")
left.set_title("The slopes sum to 0 at every λ; BIC's choice is dotted")
right.bar(range(40), truth, color="0.8", label="true")
right.plot(tuned.coef_, "o", markersize=4, label="fitted")
right.set(xlabel="part", ylabel="slope of the log share", title="The log-contrast at BIC's λ")
right.legend()
figure.savefig("compositional.png", dpi=110)
print("Saved compositional.png")
