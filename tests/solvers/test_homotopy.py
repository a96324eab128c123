import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, standardized
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, nnls
from sklearn.linear_model import lars_path

import convexreg as cr
from convexreg.solvers.homotopy import walk


def kkt_error(Z, y, betas, lams):
    """The lasso's optimality conditions, checked without the library."""
    correlations = (y - betas @ Z.T) @ Z
    on = np.abs(correlations - lams[:, None] * np.sign(betas))
    off = np.abs(correlations) - lams[:, None]
    return np.where(betas != 0, on, off).max() / (np.abs(y @ Z).max() + 1e-3)


@pytest.mark.parametrize("shape", [(60, 10), (30, 50), (40, 900)])
def test_knots_are_those_of_lars(shape):
    X, y = make_data(*shape)
    alphas, _, coefs = lars_path(*standardized(X, y), method="lasso", max_iter=5000)
    knots = cr.Lasso().knots(X, y)
    assert_close(knots.lams, alphas * len(y))
    assert_close(knots.standardized_coefs, coefs.T, 1e-7)


@pytest.mark.parametrize("shape", [(300, 280), (60, 3000), (2000, 400)])
@pytest.mark.parametrize("rho", [0.0, 0.95])
def test_batches_and_working_sets_lose_nothing(shape, rho):
    X, y = make_data(*shape, rho=rho)
    path = cr.Lasso(solver="homotopy").path(X, y, min_ratio=1e-4)
    assert kkt_error(*standardized(X, y), path.standardized_coefs, path.lams) < 1e-11
    assert_close(cr.Lasso(t=path.ts[70]).fit(X, y).coef_, path.coefs[70], 1e-8)
    assert_close(cr.Lasso(lam=path.lams[70]).fit(X, y).coef_, path.coefs[70], 1e-8)


@given(st.integers(0, 10**6), st.integers(2, 12), st.integers(1, 30))
def test_ties_and_duplicates(seed, n, p):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (n, p))[:, rng.integers(0, p, p)].astype(float)
    y = rng.integers(0, 3, n).astype(float)
    model = cr.Lasso(solver="homotopy", standardize=False)
    for path in (model.knots(X, y), model.path(X, y, ss=np.linspace(0, 1.2, 7))):
        assert kkt_error(X - X.mean(axis=0), y - y.mean(), path.coefs, path.lams) < 1e-9


@pytest.mark.parametrize("distance", [1e-3, 1e-5, 1e-7, 1e-9, 1e-12])
def test_near_duplicates(distance, rng):
    X, y = make_data(50, 10)
    X = np.hstack([X, X + distance * rng.normal(size=X.shape)])
    path = cr.Lasso(solver="homotopy").path(X, y)
    assert kkt_error(*standardized(X, y), path.standardized_coefs, path.lams) < 1e-9


@pytest.mark.parametrize("level", [{"lam": 0}, {"t": 1e4}, {"s": 1}])
@pytest.mark.parametrize("solver", ["homotopy", "clarabel", "osqp"])
def test_wide_data_without_shrinkage_gives_the_least_l1_interpolant(level, solver):
    X, y = make_data(15, 60)
    Z, centred = standardized(X, y)
    least = linprog(np.ones(120), A_eq=np.hstack([Z, -Z])[1:], b_eq=centred[1:]).fun
    fit = cr.Lasso(solver=solver, **level).fit(X, y)
    assert (fit.t_, fit.lam_) == (pytest.approx(least, rel=1e-8), 0)
    assert np.count_nonzero(fit.coef_) == 14
    assert_close(fit.predict(X), y)


def test_signs_stay_on_the_fast_path_and_end_at_non_negative_least_squares():
    X, y = make_data(50, 8)
    Z, centred = standardized(X, y)
    positive = cr.Lasso(constraints=lambda b: [b >= 0])
    path = positive.path(X, y, lams=[20, 0])
    assert path.solver == "homotopy"
    assert_close(path.standardized_coefs[1], nnls(Z, centred)[0])
    beta = cp.Variable(8, nonneg=True)
    optimum = minimum(0.5 * cp.sum_squares(centred - Z @ beta) + 20 * cp.sum(beta))
    assert path.losses[0] + 20 * path.ts[0] == pytest.approx(optimum)
    fits = [positive.set_params(lam=2, solver=s).fit(X, y).multipliers_[0] for s in ("auto", "scs")]
    assert fits[0].max() > 0
    assert_close(*fits)


def test_columns_of_wildly_different_scales_without_standardizing():
    X, y = make_data(50, 5)
    X = X * [1e8, 1, 1e-8, 1e4, 1e-4]
    knots = cr.Lasso(standardize=False, solver="homotopy").knots(X, y)
    np.testing.assert_allclose(knots.coefs[-1], cr.OLS().fit(X, y).coef_, rtol=1e-9)
    assert knots.gaps.max() < 1e-9


@pytest.fixture
def leaps(monkeypatch):
    """Whether each leap that is tried reaches the optimum."""
    reached, leap = [], walk.leap

    def watched(*arguments):
        found = leap(*arguments)
        reached.append(found is not None)
        return found

    monkeypatch.setattr(walk, "leap", watched)
    return reached


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_leap_lands_on_the_path_in_both_forms(leaps, order, weighted, rng):
    X, y = make_data(1301, 400, rho=0.0)
    X, rows = np.array(X, order=order), rng.uniform(0.5, 2, len(y)) if weighted else None
    model = cr.Lasso()
    if weighted:
        X[:, 7] = 3.0
        model.set_params(standardize=False, penalty_weights=rng.uniform(0.5, 2, 400))
    path = model.path(X, y, rows, lams=[100, 15])
    for level in ({"lam": 15}, {"lam": None, "t": path.ts[1]}):
        fit = model.set_params(**level).fit(X, y, rows)
        assert_close(fit.coef_, path.coefs[1], 1e-10)
        np.testing.assert_array_equal(fit.coef_ == 0, path.coefs[1] == 0)
        assert fit.lam_ == pytest.approx(15, rel=1e-9)
    assert leaps == [True, True]


def test_pivots_take_over_from_a_leap_that_is_too_slow(leaps):
    X, y = make_data(410, 400, rho=0.9)
    fit = cr.Lasso(lam=0.2).fit(X, y)
    assert leaps == [False]
    assert kkt_error(*standardized(X, y), fit.standardized_coef_[None], np.array([0.2])) < 1e-11


@pytest.mark.parametrize("shape", [(1303, 400), (30, 4001)])
def test_a_large_designs_products_are_those_of_its_matrix(shape, rng):
    X, y = rng.normal(0.5, size=shape), rng.normal(size=shape[0])
    design, (Z, centred) = cr.Lasso().prepare(X, y), standardized(X, y)
    betas = rng.normal(size=(5, shape[1])) * (rng.random(shape[1]) < 0.05)
    for some in (betas[:1], betas[:1], betas[1:2], betas):
        residuals, (losses, correlations) = centred - some @ Z.T, design.evaluate(some)
        assert_close(losses, (residuals**2).sum(axis=1) / 2, 1e-12)
        assert_close(correlations, residuals @ Z, 1e-12)
        correlations[:] = 0.0  # which must not reach the next caller
