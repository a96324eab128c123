"""The lasso in both forms on the diabetes data: the same coefficients, and no duality gap."""

import numpy as np
from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

# Solve with a budget t, and read λ from the budget's dual variable.
constrained = cr.Lasso(t=60.0).fit(X, y)
print(constrained.summary())

# The penalized form at that λ has the same solution.
penalized = cr.Lasso(lam=constrained.lam_).fit(X, y)
difference = np.abs(penalized.coef_ - constrained.coef_).max()
print(f"\nAt λ = {penalized.lam_:.6g} the penalized form spends t = {penalized.t_:.6g}.")
print(f"The coefficients differ by at most {difference:.1e}.\n")

# The same round trip over all budgets, each form solved on its own through CVXPY.
comparison = cr.compare_forms(cr.Lasso(), X, y)
print(comparison)
comparison.plot().savefig("quickstart.png", dpi=110)
print("\nSaved quickstart.png")
