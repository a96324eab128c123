"""The scikit-learn regressors: one base class, and a few lines for each named estimator."""
