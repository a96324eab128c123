"""Ridge from products with X, against the normal equations and the factorization."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import convexreg as cr
from convexreg.design import Design, iterative, standardized
from convexreg.model import risk
from convexreg.solvers import factorization, krylov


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


@pytest.fixture
def no_factor(monkeypatch):
    """Small sparse data is treated as if it were too large to factor."""
    monkeypatch.setattr(iterative, "FEW_COLUMNS", 0)
    monkeypatch.setattr(standardized, "MAX_SPARSE_FACTOR_ENTRIES", 0)
    monkeypatch.setattr(Design, "can_factor", property(lambda d: d.factor_fits))
    monkeypatch.setattr(factorization, "MIN_ORDER", 0)
    monkeypatch.setattr(risk, "MANY_COLUMNS", 0)
    monkeypatch.setattr(risk, "MAX_DENSITY", 1)


def awkward(n, p, dependent):
    X, y = sparse_data(n, p, 0.1)
    if dependent:  # a repeated column, and a repeated row that nothing can interpolate
        X = sparse.hstack([X, X[:, :1]], format="csr")
        X, y = sparse.vstack([X, X[:1]], format="csc"), np.append(y, 0.0)
    return X, y, np.random.default_rng(2).uniform(0.5, 2, len(y))


@pytest.mark.parametrize(
    "model",
    [cr.OLS(), cr.Ridge(s=0.5), cr.AdaptiveLasso(lam=1), cr.Ridge(lam=0.1, loss="sqrt")],
    ids=repr,
)
@pytest.mark.parametrize("shape", [(200, 60), (60, 200)])
@pytest.mark.parametrize("dependent", [False, True])
def test_without_a_factor_the_fit_is_that_of_dense_data(no_factor, model, shape, dependent):
    X, y, weights = awkward(*shape, dependent)
    fit, dense = clone(model).fit(X, y, weights), clone(model).fit(X.toarray(), y, weights)
    np.testing.assert_allclose(fit.coef_, dense.coef_, atol=1e-8)
    assert fit.certificate_.gap < 1e-9
    if isinstance(model, cr.OLS):
        np.testing.assert_equal(fit.rank_, np.nan if dependent else dense.rank_)
        np.testing.assert_array_equal(np.isinf(fit.vif_), np.isinf(dense.vif_))
        assert dependent or fit.sigma_ == pytest.approx(dense.sigma_, nan_ok=True)
        assert ("least norm" in str(fit.summary())) == ("least norm" in str(dense.summary()))


def test_the_units_of_independent_columns_do_not_matter(no_factor):
    X, y = sparse_data(200, 60, 0.1)
    units, exact = np.geomspace(1e-6, 1e6, 60), cr.OLS().fit(X.toarray(), y).coef_
    np.testing.assert_allclose(cr.OLS(standardize=False).fit(X * units, y).coef_ * units, exact)


@pytest.mark.parametrize("distance", [1e-3, 1e-6, 1e-9, 1e-12])
def test_nearly_collinear_columns_give_the_least_loss_or_an_error(no_factor, distance):
    X, y = sparse_data(200, 60, 0.1)
    apart = X[:, [0]] * np.random.default_rng(1).normal(size=(200, 1))
    exact = cr.OLS().fit(sparse.hstack([X, apart]).toarray(), y).certificate_.primal
    X = sparse.hstack([X, X[:, [0]] + distance * apart], format="csc")
    if distance > 1e-8:
        assert cr.OLS().fit(X, y).certificate_.primal == pytest.approx(exact, rel=1e-9)
    else:
        with pytest.raises(cr.SolverError, match="nearly collinear"):
            cr.OLS().fit(X, y)


@pytest.mark.parametrize("shape", [(200, 60), (60, 200)])
def test_standard_errors_need_one_square_alone(no_factor, shape):
    X, y, weights = awkward(*shape, dependent=True)
    Z = (X.toarray() - weights @ X / weights.sum()) * weights[:, None] ** 0.5
    expected = np.linalg.norm(np.linalg.solve(Z.T @ Z + np.eye(Z.shape[1]), Z.T), axis=1)
    found = cr.standard_errors(cr.Ridge(lam=0.5, standardize=False), X, y, weights, sigma=1)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("dependent", [False, True])
def test_the_spectrum_of_a_thin_x_needs_no_dense_copy(monkeypatch, dependent):
    X, y, weights = awkward(60, 200, dependent)
    dense = Design.of(X.toarray(), y, weights).spectrum
    monkeypatch.setattr(iterative, "is_thin", lambda design: True)
    monkeypatch.delattr(Design, "matrix")
    found, row = Design.of(X, y, weights).spectrum, np.ones((1, X.shape[1]))
    np.testing.assert_allclose(found.values, dense.values)
    np.testing.assert_allclose(found.solution, dense.solution, atol=1e-10)
    np.testing.assert_allclose(found.split(row)[1], row - row @ dense.vectors.T @ dense.vectors)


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
