"""Classical results on shrinkage and selection, each simulated beside what is known of it."""

from convexreg.simulation.studies.asymptotics import (
    lasso_consistency,
    lasso_limit,
    lasso_limit_law,
    ols_normality,
    sample_limit_law,
)
from convexreg.simulation.studies.examples import five_examples, six_methods
from convexreg.simulation.studies.risks import signal_plus_noise
from convexreg.simulation.studies.sparsity import subset_or_lasso
from convexreg.simulation.studies.spread import bias_variance, collinearity
from convexreg.simulation.studies.study import Study

__all__ = [
    "Study",
    "bias_variance",
    "collinearity",
    "five_examples",
    "lasso_consistency",
    "lasso_limit",
    "lasso_limit_law",
    "ols_normality",
    "sample_limit_law",
    "signal_plus_noise",
    "six_methods",
    "subset_or_lasso",
]
