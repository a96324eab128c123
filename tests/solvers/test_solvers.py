import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, named, standardized
from scipy.optimize import linprog
from sklearn import linear_model

import convexreg as cr
from convexreg.solvers import registry

X, y = make_data(50, 8)


class ProximalGradient(cr.Solver):
    name = "ista"

    def unsuited(self, problem):
        return None if problem.lam is not None else "it needs the penalized form"

    def solve(self, problem, steps=3000):
        gram, beta = problem.design.gram(), np.zeros(problem.design.p)
        rate = 1 / np.linalg.norm(gram, 2)
        for _ in range(steps):
            moved = beta + rate * (problem.design.xty - gram @ beta)
            beta = np.sign(moved) * np.maximum(np.abs(moved) - rate * problem.lam, 0)
        return cr.Solution(beta)


class Liar(cr.Solver):
    def __init__(self, value):
        self.value = value

    def solve(self, problem):
        return cr.Solution(np.full(problem.design.p, self.value), lam=1.0)


def test_a_users_solver_plugs_in(monkeypatch):
    monkeypatch.setattr(registry, "_solvers", dict(registry._solvers))
    cr.register_solver(ProximalGradient())
    assert "ista" in cr.available_solvers()
    fit = cr.Lasso(lam=10, solver="ista").fit(X, y)
    assert fit.certificate_.solver == "ista"
    assert_close(fit.coef_, cr.Lasso(lam=10).fit(X, y).coef_)
    assert cr.Lasso(solver=ProximalGradient()).path(X, y, n_points=3).gaps.max() < 1e-9
    with pytest.raises(cr.UnsuitedSolverError, match="needs the penalized form"):
        cr.Lasso(t=1, solver="ista").fit(X, y)


@pytest.mark.parametrize("value", [0.0, np.nan])
@pytest.mark.parametrize("level", [{"lam": 1}, {"t": 3}])
@pytest.mark.parametrize("model", [cr.Lasso(), cr.Regression(penalty=cp.norm1)])
def test_a_wrong_answer_is_never_called_optimal(model, level, value):
    with pytest.raises(cr.SolverError):
        type(model)(**model.get_params() | level | {"solver": Liar(value)}).fit(X, y)


def test_a_solver_stopped_early_is_not_trusted():
    options = {"solver": "scs", "solver_options": {"max_iters": 5}}
    model = cr.Regression(penalty=lambda b: cp.pnorm(b, 3), t=3, **options)
    with pytest.raises(cr.SolverError, match="scs"):
        model.fit(X, y)


def test_the_named_solver_gets_a_reduced_problem_compiled_once(monkeypatch):
    calls, original = [], cp.Problem.get_problem_data

    def spy(problem, solver, **options):
        calls.append((problem, solver))
        return original(problem, solver, **options)

    monkeypatch.setattr(cp.Problem, "get_problem_data", spy)
    cr.Lasso(solver="osqp").path(*make_data(500, 8), ts=[1, 2, 3])
    assert [solver for _, solver in calls] == ["OSQP"] * 3
    assert calls[0][0] is calls[2][0]
    assert calls[0][0].is_dpp()
    assert max(constant.size for constant in calls[0][0].constants()) == 64


@pytest.mark.parametrize("solver", named("osqp", "ecos", "clarabel", "scs", "highs"))
def test_wide_data_through_cvxpy_has_the_same_zeros(solver):
    X, y = make_data(40, 600)
    exact = cr.Lasso().path(X, y, n_points=6)
    for levels in ({"lams": exact.lams}, {"ts": exact.ts}):
        path = cr.Lasso(solver=solver).path(X, y, **levels)
        np.testing.assert_array_equal(path.coefs != 0, exact.coefs != 0)
        assert_close(path.coefs, exact.coefs)
        assert_close(path.lams, exact.lams)


@pytest.mark.parametrize("shape", [(50, 8), (10, 30)])
def test_the_conversions_to_scikit_learn(shape):
    X, y = make_data(*shape)
    ridge = linear_model.Ridge(alpha=6).fit(X, y)
    assert_close(cr.Ridge(lam=3, standardize=False).fit(X, y).coef_, ridge.coef_)
    lasso = linear_model.Lasso(alpha=0.1, tol=1e-13, max_iter=10**6).fit(X, y)
    assert_close(cr.Lasso(lam=0.1 * len(y), standardize=False).fit(X, y).coef_, lasso.coef_)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_the_ends_of_the_budget(solver):
    Z, centred = standardized(X, y)
    ols = np.linalg.lstsq(Z, centred)[0]
    ends = [(cr.Lasso, np.abs(centred @ Z).max(), np.abs(ols).sum()), (cr.Ridge, np.inf, ols @ ols)]
    for model, lam_max, t0 in ends:
        path = model(solver=solver).path(X, y, ts=[0, t0, 2 * t0, 1e15])
        np.testing.assert_allclose(path.lams, [lam_max, 0, 0, 0], atol=1e-9)
        np.testing.assert_allclose(path.ts, [0, t0, t0, t0])
        assert not path.coefs[0].any()


@pytest.mark.parametrize("factor", [1e-6, 1, 1e6])
def test_a_custom_loss_gets_its_own_intercept_and_weights(factor, rng):
    weights = rng.uniform(0.5, 2, len(y))
    fit = cr.Regression(loss=lambda y, fitted: cp.abs(y - fitted)).fit(X, factor * y, weights)
    rows = np.hstack([np.ones((50, 1)), X, np.eye(50), -np.eye(50)])
    bounds = [(None, None)] * 9 + [(0, None)] * 100
    exact = linprog(np.r_[np.zeros(9), weights, weights], A_eq=rows, b_eq=y, bounds=bounds)
    assert fit.certificate_.basis == "closed form"
    assert fit.certificate_.primal == pytest.approx(factor * exact.fun)
    assert_close(np.r_[fit.intercept_, fit.coef_], factor * exact.x[:9], 1e-5)


def test_a_loss_on_a_link_scale(rng):
    counts = rng.poisson(np.exp(6 + 0.2 * X[:, 0]))
    fit = cr.Regression(loss=lambda y, eta: cp.exp(eta) - cp.multiply(y, eta)).fit(X, counts)
    peer = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    assert_close(fit.coef_, peer.fit(X, counts).coef_, 1e-4)


def test_a_custom_penalty_gets_exact_zeros():
    fit, exact = cr.Regression(penalty=cp.norm1, lam=20).fit(X, y), cr.Lasso(lam=20).fit(X, y)
    np.testing.assert_array_equal(fit.coef_ == 0, exact.coef_ == 0)
    assert 0 < np.count_nonzero(fit.coef_) < 8


def test_a_custom_penalty_at_a_budget_of_zero_has_the_least_multiplier():
    Z, centred = standardized(X, y)
    fit = cr.Regression(penalty=cp.norm_inf, t=0).fit(X, y)
    assert fit.lam_ == pytest.approx(np.abs(centred @ Z).sum(), rel=1e-5)


@pytest.mark.parametrize("solver", named("osqp", "ecos", "scs", "descent"))
def test_wide_data_at_a_tiny_lam_is_not_just_any_interpolant(solver):
    X, y = make_data(20, 300)
    fit = cr.Lasso(lam=1e-9, solver=solver).fit(X, y)
    assert_close(fit.coef_, cr.Lasso(lam=0).fit(X, y).coef_, 1e-6)


def test_a_curved_constraint_and_its_multiplier():
    ridge = cr.Ridge(t=2.0, standardize=False).fit(X, y)
    ball = cr.OLS(constraints=lambda b: cp.sum_squares(b) <= 2).fit(X, y)
    assert_close(ball.coef_, ridge.coef_, 1e-4)
    assert ball.multipliers_[0] == pytest.approx(ridge.lam_, rel=1e-4)


def test_a_budget_below_what_the_constraints_need():
    model = cr.Lasso(standardize=False, constraints=lambda b: [cp.sum(b) == 1])
    with pytest.raises(ValueError, match="t_min = 1"):
        model.set_params(t=0.5).fit(X, y)
    assert model.set_params(t=None, s=0).fit(X, y).t_ == pytest.approx(1)
    assert model.coef_.min() >= 0


def test_a_plain_fit_imports_no_library_that_it_does_not_use():
    script = """
import sys, numpy as np, convexreg as cr
cr.Lasso(s=0.5).fit([[0], [1], [3]], [0, 1, 2])
X = np.vander(np.arange(9.0), 3)
cr.Tuned(cr.Ridge()).fit(X, X[:, 0]).predict(X)
print({'cvxpy', 'dask', 'distributed', 'formulaic', 'matplotlib'} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_newton_converges_on_wide_groups_under_a_constraint():
    X, y = make_data(40, 200)
    model = cr.GroupLasso(groups=np.arange(200) // 5, constraints=lambda b: [cp.sum(b) == 0])
    design = model.prepare(X, y)
    lam = 0.05 * cr.GroupLasso(groups=model.groups).problem(design).lam_max
    result = model.set_params(solver="newton").solve(model.problem(design), "lam", np.array([lam]))
    assert result.raw.iterations < 100
    assert result.assessment.exact.all()


def test_a_maximum_of_very_many_coefficients_goes_to_interior():
    X, y = make_data(10, 450)
    fit = cr.Regression(penalty=cp.norm_inf, lam=100).fit(X, y)
    assert fit.certificate_.solver == "interior"
    declared = fit.declare(X, y).problem
    assert declared.solve("CLARABEL") == pytest.approx(fit.certificate_.primal, rel=1e-6)
