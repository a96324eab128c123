"""Results that others have printed."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import named
from scipy.linalg import solve_triangular

import convexreg as cr

each_solver = pytest.mark.parametrize(
    "solver", named("homotopy", "osqp", "ecos", "clarabel", "scs")
)
each_scale = pytest.mark.parametrize("factor", [1.0, 1e-6, 1e6])


def lasso2_data(folder, name):
    """With the columns on lasso2's scale: unit variance with divisor n − 1."""
    if name == "prostate":
        X = pd.read_csv(folder / "prostate_lasso2.csv")
        y = X.pop("lpsa")
    else:
        X = pd.read_csv(folder / "iowa.tab", sep="\t")
        y = X.pop("Yield")
    return (X - X.mean()) / X.std(), y, X


@each_solver
@each_scale
def test_lasso2s_prostate_example(public_data, solver, factor):
    Z, y, _ = lasso2_data(public_data, "prostate")
    fit = cr.Lasso(s=0.44, standardize=False, solver=solver).fit(Z, factor * y)
    assert fit.t_ / factor == pytest.approx(0.8113534, rel=1e-6)
    assert fit.lam_ / factor == pytest.approx(17.89198, rel=1e-6)
    assert fit.certificate_.duals["budget"] / factor == pytest.approx(17.89198, rel=1e-6)
    assert fit.intercept_ / factor == pytest.approx(2.478387, rel=1e-6)
    expected = [0.5587661, 0.09699974, 0, 0, 0.1555875, 0, 0, 0]
    np.testing.assert_allclose(fit.coef_ / factor, expected, rtol=1e-6, atol=0)
    assert fit.certificate_.gap <= 1e-9


@each_solver
@each_scale
@pytest.mark.parametrize("name", ["prostate", "iowa"])
def test_lasso2s_paths(public_data, name, solver, factor):
    Z, y, X = lasso2_data(public_data, name)
    printed = pd.read_csv(public_data / f"l1ce_{name}_path.csv")
    shares = np.linspace(1e-6, 1, 17) if name == "iowa" else np.r_[1e-6, np.arange(1, 17) / 16]
    np.testing.assert_allclose(shares, printed["rel.bound"], atol=1e-8)
    path = cr.Lasso(standardize=False, solver=solver).path(Z, factor * y, ss=shares)
    coefs = path.coefs / X.std().to_numpy() / factor
    np.testing.assert_allclose(path.ts / factor, printed["abs.bound"], rtol=1e-6)
    np.testing.assert_allclose(path.lams / factor, printed["Lagrangian"], rtol=1e-6, atol=1e-10)
    np.testing.assert_allclose(coefs, printed[X.columns], rtol=1e-6, atol=5e-8)
    np.testing.assert_array_equal(coefs == 0, printed[X.columns] == 0)
    intercepts = path.intercepts / factor - coefs @ X.mean().to_numpy()
    np.testing.assert_allclose(intercepts, printed["(Intercept)"], rtol=1e-6, atol=5e-8)
    assert path.gaps.max() <= 1e-9


def test_the_lasso_column_of_the_elements_of_statistical_learning(public_data):
    table = pd.read_csv(public_data / "prostate.data", sep="\t", index_col=0)
    train, y = table.pop("train") == 1, table.pop("lpsa")
    Z = (table - table.mean()) / table.std()
    fit = cr.Lasso(s=0.375).fit(Z[train], y[train])
    np.testing.assert_allclose(fit.coef_, [0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0], atol=1.5e-3)
    error = np.mean((cr.OLS().fit(Z[train], y[train]).predict(Z[~train]) - y[~train]) ** 2)
    assert error == pytest.approx(0.521, abs=5e-4)


def test_the_order_of_entry_on_the_diabetes_data(diabetes):
    active = cr.Lasso().knots(*diabetes).coefs != 0
    order = np.argsort(active.argmax(axis=0)) + 1
    assert [*order[:4], order[-1]] == [3, 9, 4, 7, 1]
    assert np.nonzero(active[:-1] & ~active[1:])[1].tolist() == [7 - 1]
    assert active[-1].all()


def nist(folder, name):
    """X, y, whether there is an intercept, and the certified estimates and standard errors."""
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    rows = [line.split() for line in lines[30:60] if re.match(r"\s*B\d+\s", line)]
    certified = np.array([row[1:] for row in rows], dtype=float)
    data = np.loadtxt(lines[60:])
    intercept, X = rows[0][0] == "B0", data[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(rows) + 1 - intercept)
    return X, data[:, 0], intercept, *certified.T


def digits(values, certified):
    return -np.log10(max(np.abs(values / certified - 1).max(), 1e-15))


@pytest.mark.parametrize(
    "name",
    ["Longley", "Norris", "Pontius", "Filip", "NoInt1", "NoInt2"]
    + [f"Wampler{index}" for index in range(1, 6)],
)
def test_nists_certified_least_squares(public_data, name):
    X, y, intercept, estimates, errors = nist(public_data, name)
    fit = cr.OLS(fit_intercept=intercept).fit(X, y)
    ours = digits(np.r_[[fit.intercept_] * intercept, fit.coef_], estimates)
    matrix, theirs = np.column_stack([np.ones(len(y)), X]) if intercept else X, []
    for seed in range(9):  # the order of the rows moves QR's last digit either way
        rows = np.random.default_rng(seed).permutation(len(y))
        Q, R = np.linalg.qr(matrix[rows])
        theirs.append(digits(solve_triangular(R, Q.T @ y[rows]), estimates))
    assert fit.rank_ == X.shape[1]
    assert ours >= np.median(theirs) - 1
    if name in ("Longley", "Norris", "Pontius"):
        assert ours >= 9
    if errors.all():
        assert digits(np.r_[[fit.intercept_std_error_] * intercept, fit.std_errors_], errors) >= 6
