"""The normality of OLS, the lasso's consistency, and the lasso's limit law."""

from convexreg import studies

study = studies.ols_normality()
print(study)
study.plot().savefig("ols_normality.png", dpi=80)

study = studies.lasso_consistency()
print(study)
study.plot().savefig("lasso_consistency.png", dpi=80)

study = studies.lasso_limit_law()
print(study)
study.plot().savefig("lasso_limit_law.png", dpi=80)
