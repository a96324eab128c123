"""A grouped design: a cubic in each diabetes predictor, which enters or leaves as a whole."""

import pandas as pd
from sklearn.datasets import load_diabetes

import convexreg as cr

raw, y = load_diabetes(return_X_y=True, as_frame=True)
terms = {
    (name, f"{name}^{degree}"): raw[name] ** degree
    for name in raw
    for degree in range(1, min(raw[name].nunique(), 4))
}
X = pd.DataFrame(terms).droplevel(0, axis=1)
groups = [name for name, _ in terms]

for model in (cr.GroupLasso(groups=groups), cr.Lasso()):
    tuned = cr.Tuned(model, rule="1se").fit(X, y)
    print(f"{type(model).__name__} keeps {', '.join(X.columns[tuned.coef_ != 0])}")

cr.GroupLasso(groups=groups).path(X, y).plot().savefig("groups.png", dpi=110)
print("Saved groups.png")
