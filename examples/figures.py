"""Draw the manual's figures on duality, thresholding and tuning into the current folder."""

from matplotlib import pyplot
from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

cr.compare_forms(cr.Lasso(), X, y).plot().savefig("round_trip.png", dpi=80)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10.5, 4.6), layout="constrained")
cr.Duality(cr.Lasso(t=60), X, y).plot(left)
cr.plot_geometry(cr.Lasso(s=0.3), X[["bmi", "s3"]], y, ax=right)
figure.savefig("duality.png", dpi=80)

rules = [cr.Lasso(lam=1), cr.Ridge(lam=0.5), cr.Garrote(lam=1), cr.SCAD(lam=1)]
cr.plot_thresholding([*rules, cr.Bridge(gamma=0.5, lam=1)]).savefig("thresholding.png", dpi=80)

cr.Tuned(cr.Lasso(), rule="1se").fit(X, y).plot().savefig("tuning.png", dpi=90)
