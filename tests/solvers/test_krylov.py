"""Ridge from products with X, against the normal equations and the factorization."""

import numpy as np
import pytest
from scipy import sparse

import convexreg as cr
from convexreg.solvers import krylov


def sparse_data(n, p, density, seed=0):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((n, p), density=density, format="csc", rng=rng)
    return X, X @ rng.normal(size=p) + rng.normal(size=n) + 3


@pytest.mark.parametrize("level", [{"lam": 2.0}, {"lam": 0.0}, {"s": 0.4}, {"t": 1e9}, {"t": 0.0}])
@pytest.mark.parametrize("shape", [(40, 150), (150, 40), (60, 61)])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("plain", [False, True])
def test_it_agrees_with_the_factorization(level, shape, dense, plain):
    X, y = sparse_data(*shape, 0.2)
    X, rng = sparse.vstack([X, X[:3]], format="csc"), np.random.default_rng(1)
    y, weights = np.append(y, [0.0, 1.0, 2.0]), None  # repeated rows that nothing can interpolate
    if not plain:
        factors = np.append([0.0, 0.0, np.inf], rng.uniform(0.5, 2, shape[1] - 3))
        level = level | {"penalty_weights": factors, "standardize": False, "fit_intercept": dense}
        weights = rng.uniform(0.5, 2, len(y))
    X, model = X.toarray() if dense else X, cr.Ridge(solver="krylov", **level)
    problem = model.posed(model.prepare(X, y, weights))
    raw = model.solve(problem, problem.form, np.array([problem.level])).raw  # before refinement
    exact = cr.Ridge(solver="factorization", **level).fit(X, y, weights)
    beta = exact.standardized_coef_
    np.testing.assert_allclose(raw.beta[0], beta, atol=1e-8 * np.abs(beta).max())
    assert raw.lam[0] == pytest.approx(exact.lam_, rel=1e-6)


def test_a_basis_that_is_not_kept_is_computed_again(monkeypatch):
    X, y = sparse_data(50, 200, 0.1)
    exact = cr.Ridge().path(X, y, n_points=5)
    monkeypatch.setattr(krylov, "MAX_BASIS_ENTRIES", 200)
    problem = cr.Ridge().problem(cr.Ridge().prepare(X, y))
    raw = krylov.Krylov().path(problem, exact.lams)
    np.testing.assert_allclose(raw.beta, exact.standardized_coefs, atol=1e-10)


@pytest.mark.parametrize("shape", [(2000, 30_000), (30_000, 8000)])
def test_sparse_ridge_beyond_any_factor(shape):
    X, y = sparse_data(*shape, 1e-3)
    fit = cr.Ridge(lam=0.5, standardize=False).fit(X, y)
    residuals = y - fit.predict(X)
    assert fit.certificate_.solver == "krylov"
    np.testing.assert_allclose(residuals @ X, fit.coef_, atol=1e-9)
    assert abs(residuals.mean()) < 1e-10

    by_budget = cr.Ridge(t=fit.t_, standardize=False).fit(X, y)
    assert by_budget.lam_ == pytest.approx(0.5, rel=1e-7)
    path = cr.Ridge().path(X, y, n_points=8)
    assert path.ts[0] < 1e-3 * path.ts[-1]
    assert cr.Ridge(s=0.5).fit(X, y).t_ == pytest.approx(path.ts[-1] / 2, rel=0.02)


def test_a_small_lam_is_exact_where_much_of_y_cannot_be_fitted():
    rng = np.random.default_rng(0)
    X, y = sparse.random_array((1000, 4000), density=5e-4, rng=rng), rng.normal(size=1000)
    problem = cr.Ridge().problem(cr.Ridge().prepare(X, y))
    beta = krylov.Krylov().path(problem, np.array([1e-5])).beta[0]
    Z = problem.design.matrix()
    assert np.abs((y - Z @ beta) @ Z - 2e-5 * beta).max() < 1e-9


def test_least_squares_beyond_any_factor_is_refused():
    with pytest.raises(ValueError, match="dense factor"):
        cr.Ridge(lam=0).fit(*sparse_data(30_000, 8000, 1e-3))


def test_tuning_needs_no_factor():
    X, y = sparse_data(2000, 30_000, 1e-3)
    tuned = cr.Tuned(cr.Ridge(), cv=2, grid=[1e6, 1e4, 1e2]).fit(X, y)
    assert tuned.certificate_.solver == "krylov"
    assert np.isfinite(tuned.scores_["score"]).all()


def test_auto_turns_to_the_factorization_where_steps_are_slow(monkeypatch):
    monkeypatch.setattr(krylov, "WORTH_A_FIT", 1)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 400)), rng.normal(size=400)
    assert cr.Ridge(lam=1e5).fit(X, y).certificate_.solver == "krylov"
    assert cr.Ridge(lam=1e-2).fit(X, y).certificate_.solver == "factorization"
    assert cr.Ridge(lam=1e-2, solver="krylov").fit(X, y).certificate_.solver == "krylov"


@pytest.mark.parametrize("shape", [(300, 400), (400, 300)])
@pytest.mark.parametrize("lam", [1.0, 1e-9])
def test_one_large_fit_needs_no_spectrum_unless_lam_is_tiny(shape, lam):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) + 2, rng.normal(size=shape[0])
    model = cr.Ridge(lam=lam, solver="factorization", penalty_weights=rng.uniform(1, 2, shape[1]))
    design = model.prepare(X, y)
    fit, path = model.fit_design(design), model.path(X, y, lams=[2 * lam, lam])
    assert (design.last_ridge is None) == (lam == 1)
    np.testing.assert_allclose(fit.coef_, path.coefs[1], atol=1e-11)
