"""The spread of OLS estimates at correlations 0.2 and 0.99."""

from convexreg import studies

study = studies.collinearity()
print(study)
study.plot().savefig("collinearity.png", dpi=80)
