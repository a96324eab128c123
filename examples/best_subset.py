"""Exact best subset on the diabetes data: every size, the runners-up, and what stepwise misses."""

import numpy as np
from sklearn.datasets import load_diabetes

import convexreg as cr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

print(cr.BestSubset(k=5).fit(X, y).summary())

# One search gives the three best subsets of each size.
path = cr.BestSubset().path(X, y, ks=range(1, 7), n_best=3)
print(f"\n{path.ranking.to_string(index=False)}")
path.plot().savefig("best_subsets.png", dpi=110)

greedy = cr.Stepwise().path(X, y, ks=range(1, 7))
missed = path.ks[~np.isclose(greedy.losses, path.losses)]
print(f"\nForward stepwise misses the best subset at k = {missed.tolist()}.")

# Non-negative slopes, and not both of bmi and bp.
constrained = cr.BestSubset(
    k=3, constraints=lambda b: [b >= 0], selection_constraints=lambda z: [z["bmi"] + z["bp"] <= 1]
).fit(X, y)
print(f"Under constraints: {constrained.selected_}, {constrained.certificate_.status}.")

# Unlike the lasso's, the two forms are not equivalent.
comparison = cr.compare_forms(cr.BestSubset(), X, y)
table = comparison.to_frame()
print(f"No λ gives the sizes {table.k[~table.reached].tolist()}.")
comparison.plot().savefig("subset_forms.png", dpi=110)
print("Saved best_subsets.png and subset_forms.png")
