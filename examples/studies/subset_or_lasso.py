"""Best subset, the lasso and the relaxed lasso, from weak signals to strong ones."""

from convexreg import studies

study = studies.subset_or_lasso()
print(study)
study.plot().savefig("subset_or_lasso.png", dpi=80)
