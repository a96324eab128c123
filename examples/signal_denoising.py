"""A piecewise-constant signal, recovered by the fused lasso from a budget on its jumps."""

import numpy as np
from matplotlib import pyplot
from scipy import sparse

import convexreg as cr

truth = np.repeat([0.0, 2.0, 0.5, -1.5, 0.0], [300, 150, 250, 100, 200])
y = truth + np.random.default_rng(0).normal(scale=0.7, size=len(truth))

# The truth's jumps add up to 7.
model = cr.FusedLasso(t=7.0, l1_ratio=0, fit_intercept=False)
fit = model.fit(sparse.eye_array(len(y)), y)
pieces = 1 + np.count_nonzero(np.diff(fit.coef_))
print(f"λ = {fit.lam_:.4g}, {pieces} pieces, gap {fit.certificate_.gap:.0e}")
print(f"error: {np.std(y - truth):.3f} before, {np.std(fit.coef_ - truth):.3f} after")

figure, ax = pyplot.subplots(figsize=(8, 3.5), layout="constrained")
ax.plot(y, ".", color="0.75", markersize=3, label="data")
ax.plot(truth, "k--", linewidth=1, label="truth")
ax.plot(fit.coef_, label="fused lasso")
ax.legend(frameon=False)
figure.savefig("signal.png", dpi=110)
print("Saved signal.png")
