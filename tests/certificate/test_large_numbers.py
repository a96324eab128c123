"""One large number must not hide a wrong answer, and the right one must be found beside it."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from fuzz import Opaque
from helpers import assert_close, make_data, named, standardized
from sklearn.base import clone

import convexreg as cr
from convexreg.certificate import assess

X, y = make_data(80, 5, rho=0.3)
SOLVERS = named("auto", "clarabel", "ecos")


def pseudo_huber(y, fitted):
    return cp.norm(cp.vstack([y - fitted, np.ones(len(y))]), axis=0)


def log_cosh(y, fitted):
    return cp.log_sum_exp(cp.vstack([y - fitted, fitted - y]), axis=0)


def cubic(b):
    return cp.pnorm(b, 3)


ROBUST = {
    "median": cr.Regression(loss="absolute"),
    "quantile lasso": cr.Lasso(loss=cr.losses.Quantile(0.7), lam=3),
    "huber ridge": cr.Ridge(loss=cr.losses.Huber(1), t=4),
    "huber groups": cr.GroupLasso(loss=cr.losses.Huber(1), groups=[0, 0, 1, 1, 2], s=0.5),
    "adaptive": cr.AdaptiveLasso(loss="absolute", lam=2),
    "mcp": cr.MCP(loss=cr.losses.Huber(1), lam=8),
    "pseudo-huber": cr.Lasso(loss=pseudo_huber, lam=3),
    "cubic norm": cr.Regression(loss=lambda y, fit: cp.huber(y - fit), penalty=cubic, t=2),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("model", ROBUST.values(), ids=ROBUST)
@pytest.mark.parametrize("count", [1, 12])
def test_sentinels_in_y_leave_a_robust_fit_alone(model, solver, count):
    model = clone(model).set_params(solver=solver)
    near = model.fit(X, np.r_[np.full(count, 3e3), y[count:]]).coef_
    assert np.abs(near).max() > 0.3
    assert_close(model.fit(X, np.r_[np.full(count, 999_999_999_999), y[count:]]).coef_, near, 1e-4)


def test_a_sentinel_under_a_loss_with_exponential_cones():
    model = cr.Lasso(loss=log_cosh, lam=3)
    near = model.fit(X, np.r_[100, y[1:]]).coef_
    assert_close(model.fit(X, np.r_[1e10, y[1:]]).coef_, near, 1e-4)


def lasso_by_formula(y, lam):
    """Every slope keeps the sign that it has without the penalty, as the test asserts."""
    Z, centred = standardized(X[:, :4], y)
    signs = np.sign(np.linalg.solve(Z.T @ Z, centred @ Z))
    beta = np.linalg.solve(Z.T @ Z, centred @ Z - lam * signs)
    assert (np.sign(beta) == signs).all()
    return beta / X[:, :4].std(axis=0)


def own_variables(b):
    size = cp.Variable(2)
    return [b[1:3] <= size, -b[1:3] <= size, cp.sum(size) <= 100]


@pytest.mark.parametrize("size", [1e5, 1e8, 1e11])
@pytest.mark.parametrize(
    "solver", named("auto", "descent", "newton", "clarabel", "ecos", "osqp", "scs")
)
def test_a_dominant_column_leaves_the_lasso_exact(solver, size):
    big = y + size * X[:, 0]
    fit = cr.Lasso(lam=10, solver=solver).fit(X[:, :4], big)
    np.testing.assert_allclose(
        fit.coef_, lasso_by_formula(big, 10), rtol=0, atol=1e-7 + 1e-14 * size
    )
    budgeted = cr.Lasso(t=fit.t_, solver=solver)
    try:
        budgeted.fit(X[:, :4], big)
    except cr.SolverError:  # the budget binds in its eleventh digit, which these two do not reach
        assert size == 1e11
        assert solver in {"ecos", "osqp"}
        return
    np.testing.assert_allclose(budgeted.coef_, fit.coef_, rtol=0, atol=1e-6 + 1e-13 * size)


@pytest.mark.parametrize("size", [1e4, 1e6, 1e8])
@pytest.mark.parametrize(
    "model",
    [
        cr.Lasso(constraints=lambda b: [cp.norm(b[1:]) <= 100]),
        cr.Lasso(constraints=lambda b: [b[1] <= 1e9, b[2] >= -100]),
        cr.Lasso(constraints=own_variables),
        cr.Lasso(constraints=lambda b: [cp.log_sum_exp(b[1:]) <= 100]),
        cr.Regression(penalty=Opaque(cp.norm1)),
        cr.GroupLasso(),
        cr.GeneralizedLasso(D=np.eye(4), standardize=True),
    ],
    ids=["ball", "bounds", "own variables", "exponential", "opaque", "groups", "generalized"],
)
def test_a_dominant_column_under_every_route(model, size):
    big = y + size * X[:, 0]
    fit = clone(model).set_params(lam=10).fit(X[:, :4], big)
    np.testing.assert_allclose(fit.coef_, lasso_by_formula(big, 10), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        cr.Ridge(lam=20),
        cr.ElasticNet(lam=20),
        cr.Bridge(lam=10),
        cr.SmoothLasso(lam=10),
        cr.SCAD(lam=15),
        cr.FusedLasso(lam=0, l1_ratio=1),
        cr.Dantzig(lam=15),
        cr.Lasso(loss="absolute", lam=4),
        cr.Lasso(t=2),
        cr.Regression(penalty=cp.norm_inf, t=1),
        cr.Regression(penalty=cubic, lam=20),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_huge_multiple_of_a_free_column_moves_its_slope_alone(model):
    model = clone(model).set_params(penalty_weights=[0, 1, 1, 1, 1])
    base = model.fit(X, y).coef_ + 1e8 * np.eye(5)[0]
    np.testing.assert_allclose(model.fit(X, y + 1e8 * X[:, 0]).coef_, base, rtol=0, atol=1e-4)


@pytest.mark.parametrize("factor", [1e6, 1e12])
@pytest.mark.parametrize("solver", named("auto", "clarabel"))
def test_a_large_y_does_not_loosen_a_constraint(solver, factor):
    fit = cr.Lasso(lam=1, constraints=lambda b: [cp.sum(b) == 1, b >= 0], solver=solver)
    coef = fit.fit(X, factor * y).coef_
    assert coef.min() == 0
    assert coef.sum() == pytest.approx(1, abs=1e-9)


def test_a_signal_beside_a_sentinel():
    signal = np.repeat([0.0, 2, -1, 1], 25) + np.random.default_rng(0).normal(size=100) / 4
    model = cr.FusedLasso(lam=1, l1_ratio=0, fit_intercept=False)
    near = model.fit(np.eye(100), np.r_[100, signal[1:]]).coef_[1:]
    assert_close(model.fit(np.eye(100), np.r_[1e9, signal[1:]]).coef_[1:], near, 1e-5)


class Careless(cr.Solver):
    """Exact for the dominant column, and 0 for the others: the gap cannot tell."""

    exact = True

    def solve(self, problem):
        beta = np.zeros(problem.design.p)
        beta[0] = (problem.design.xty[0] - (problem.lam or 0)) / problem.design.norms[0] ** 2
        return cr.Solution(beta, lam=problem.lam or 0.0)


@pytest.mark.parametrize(
    "model",
    [
        cr.Lasso(lam=10),
        cr.Ridge(lam=0),
        cr.GroupLasso(lam=10),
        cr.FusedLasso(lam=10, l1_ratio=0.9, standardize=True),
        cr.SmoothLasso(lam=10),
        cr.Regression(penalty=Opaque(cp.norm1), lam=10),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_answer_that_only_the_gap_would_pass_is_rejected(model):
    problem = model.posed(model.prepare(X, y + 1e6 * X[:, 0]))
    levels = np.array([problem.level])
    right = model.solve(problem, "lam", levels)
    wrong = replace(right.solution, beta=Careless().solve(problem).beta)
    found = assess(problem, levels, wrong)
    assert found.primal[0] - right.assessment.primal[0] < 1e-8 * problem.design.null_loss
    assert found.kkt[0] > 0.1


class TooSmallDualNorm(cr.Penalty):
    """The lasso, with a mistake that lifts its bound above the optimum."""

    closed_form = True

    def expression(self, beta):
        return cp.norm1(beta)

    def value(self, betas):
        return np.abs(betas).sum(axis=1)

    def gradient(self, betas):
        return np.sign(betas)

    def dual_norm(self, correlations):
        return np.abs(correlations).max(axis=1)

    def conjugate(self, correlations, shrink, lams):
        return np.full(len(lams), -1e-3)


def test_a_bound_above_the_objective_is_an_error():
    with pytest.raises(cr.SolverError, match="lies above the objective"):
        cr.Regression(penalty=TooSmallDualNorm(), lam=1, solver="clarabel").fit(X[:, :4], y)


class SlightlyNegative(cr.Solver):
    """Breaks b ≥ 0 by so little that rounding to 0 would mend it."""

    def solve(self, problem):
        beta = (
            cr.Lasso(lam=problem.lam, constraints=lambda b: [b >= 0]).fit(X, y).standardized_coef_
        )
        return cr.Solution(np.where(beta == 0, -2e-6, beta))


def test_rounding_to_zero_does_not_rescue_a_rejected_answer():
    model = cr.Regression(
        penalty=Opaque(cp.norm1), lam=10, constraints=lambda b: [b >= 0], tol=1e-7
    )
    with pytest.raises(cr.SolverError, match="certified"):
        model.set_params(solver=SlightlyNegative()).fit(X, y)
