"""The ends of a path, for models whose optimum or multiplier is not unique there."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, named, standardized
from sklearn.base import clone

import convexreg as cr

X, y = make_data(41, 4)
MODELS = {
    "median lasso": cr.Lasso(loss="absolute"),
    "quantile groups": cr.GroupLasso(loss=cr.losses.Quantile(0.3), groups=[0, 0, 1, 1]),
    "huber fused": cr.FusedLasso(loss=cr.losses.Huber(1)),
    "tall D": cr.GeneralizedLasso(D=np.random.default_rng(0).normal(size=(7, 4))),
    "largest": cr.Regression(penalty=cp.norm_inf),
    "sum to zero": cr.Lasso(constraints=lambda b: [cp.sum(b) == 0]),
}
each = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
each_solver = pytest.mark.parametrize("solver", named("auto", "newton", "clarabel"))


def fit(model, **parameters):
    return clone(model).set_params(**parameters).fit(X, y)


@each
@each_solver
def test_the_budget_is_free_from_t0_on(model, solver):
    free = fit(model, lam=0, solver=solver)
    for level in {"s": 1}, {"t": free.t_}, {"s": 2}:
        found = fit(model, solver=solver, **level)
        assert found.lam_ == 0
        assert_close(found.coef_, free.coef_, 1e-8)


@each
@each_solver
def test_the_multiplier_at_a_budget_of_zero_is_the_least(model, solver):
    top = fit(model, t=0, solver=solver).lam_
    assert fit(model, lam=top * (1 + 1e-6)).t_ < 1e-12 < fit(model, lam=top * (1 - 1e-5)).t_


def test_a_squared_penalty_has_no_finite_multiplier_at_zero():
    found = fit(cr.Ridge(loss="absolute", t=0))
    assert found.lam_ == np.inf
    assert not found.coef_.any()
    assert found.intercept_ == pytest.approx(np.median(y))


@each_solver
@pytest.mark.parametrize("loss", ["absolute", cr.losses.Huber(1)])
def test_among_interpolants_the_least_penalty_is_returned(loss, solver):
    X, y = make_data(8, 14)
    (Z, centred), beta = standardized(X, y), cp.Variable(14)
    least = minimum(cp.norm(beta) + cp.norm1(beta), [Z @ beta == centred])
    model = cr.Regression(
        loss=loss, penalty=lambda b: cp.norm(b) + cp.norm1(b), lam=0, solver=solver
    )
    assert model.fit(X, y).t_ == pytest.approx(least, rel=1e-7)


@pytest.mark.parametrize("model", [cr.Ridge(), cr.Bridge(gamma=3), cr.SmoothLasso()])
def test_a_smooth_budget_of_zero_is_exact_on_the_conic_route(model):
    X, y = make_data(30, 5)
    fit = model.set_params(t=0, constraints=lambda b: [cp.pnorm(b, 3) <= 100]).fit(X, y)
    assert not fit.coef_.any()
    assert fit.lam_ == np.inf


def test_a_flat_unrecognized_penalty_cannot_hide_slopes_under_a_budget_of_zero():
    X, y = make_data(30, 5)
    with suppress(cr.SolverError):
        fit = cr.Regression(penalty=lambda b: cp.sum(cp.abs(b) ** 4), t=0).fit(X, y)
        assert np.abs(fit.standardized_coef_).max() < 1e-4 * y.std()
