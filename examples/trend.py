"""A trend and its kinks, from noisy points at uneven times, with λ chosen by BIC."""

import numpy as np
from matplotlib import pyplot
from scipy import sparse

import convexreg as cr

rng = np.random.default_rng(0)
times = np.sort(rng.uniform(0, 100, 1000))
truth = np.interp(times, [0, 20, 45, 60, 85, 100], [0, 6, 1, 1, 8, 4])
y = truth + rng.normal(scale=0.8, size=len(times))

D = cr.differences(times, order=2)  # each row is a change of slope
model = cr.GeneralizedLasso(D=D, fit_intercept=False)
fit = cr.Tuned(model, "bic").fit(sparse.eye_array(len(y)), y)
kinks = 1 + np.flatnonzero(np.abs(D @ fit.coef_) > 1e-8)
print(f"λ = {fit.lam_:.3g}, gap {fit.certificate_.gap:.0e}, kinks at {times[kinks].round(1)}")

figure, (top, bottom) = pyplot.subplots(
    2, sharex=True, figsize=(8, 5), height_ratios=[2.5, 1], layout="constrained"
)
top.plot(times, y, ".", color="0.75", markersize=3, label="data")
top.plot(times, truth, "k--", linewidth=1, label="truth")
top.plot(times, fit.coef_, label="trend")
top.plot(times[kinks], fit.coef_[kinks], "o", color="C3", markersize=5, label="kinks")
top.set(ylabel="y")
top.legend(frameon=False, ncols=4, loc="upper left")
bottom.stairs(np.diff(fit.coef_) / np.diff(times), times, baseline=None, linewidth=1.5)
bottom.set(xlabel="time", ylabel="slope")
figure.savefig("trend.png", dpi=90)
print("Saved trend.png")
