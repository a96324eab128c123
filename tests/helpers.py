"""Data and reference answers that owe nothing to the library."""

import cvxpy as cp
import numpy as np
import pytest


def named(*solvers):
    """These solvers as test parameters; ECOS is optional on new Pythons."""
    no_ecos = pytest.mark.skipif("ECOS" not in cp.installed_solvers(), reason="ECOS is absent")
    return [pytest.param(s, marks=no_ecos) if s == "ecos" else s for s in solvers]


def make_data(n, p, seed=0, rho=0.5):
    """Correlated columns with unequal means and spreads, and a sparse truth."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - rho) * rng.normal(size=(n, p)) + np.sqrt(rho) * rng.normal(size=(n, 1))
    beta = np.zeros(p)
    beta[: min(p, 4)] = [3, -2, 1.5, 1][:p]
    y = 5 + X @ beta + rng.normal(size=n)
    return X * rng.uniform(0.5, 2, p) + rng.normal(size=p), y


def standardized(X, y):
    return (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()


def minimum(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
    return problem.value


def assert_close(actual, expected, tolerance=1e-9):
    """Equal to within a share of the largest expected entry."""
    scale = np.abs(expected).max() or 1.0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
