"""The lasso trades variance for bias: slope by slope, and along its path."""

from convexreg import studies

study = studies.bias_variance()
print(study)
study.plot().savefig("bias_variance.png", dpi=80)
