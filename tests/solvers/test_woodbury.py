import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close, make_data, minimum, standardized
from scipy import sparse
from sklearn.base import clone

import convexreg as cr

# Each model and the slope of its penalty.
SMOOTH = [
    (cr.Bridge(gamma=1.1), lambda b: 1.1 * np.sign(b) * np.abs(b) ** 0.1),
    (cr.Bridge(gamma=1.5), lambda b: 1.5 * np.sign(b) * np.abs(b) ** 0.5),
    (cr.Bridge(gamma=4), lambda b: 4 * b**3),
    (cr.SmoothLasso(c=1e-3), lambda b: b / np.hypot(b, 1e-3)),
    (cr.SmoothLasso(kind="huber"), lambda b: np.clip(b / 0.1, -1, 1)),
]


@pytest.mark.parametrize(("model", "slope"), SMOOTH)
def test_its_own_answers_are_stationary_past_two_thousand_columns(model, slope):
    X, y = make_data(20, 2500)
    Z, centred = standardized(X, y)
    problem = model.problem(model.prepare(X, y))
    result = model.solve(problem, "lam", model.grid(problem, 12))
    assert result.solver == "woodbury"
    for beta, lam in zip(result.raw.beta, result.levels, strict=True):
        pulls, large = (centred - Z @ beta) @ Z, np.abs(beta) > 1e-9 * np.abs(beta).max()
        assert np.abs(pulls - lam * slope(beta))[large].max() < 1e-7 * np.abs(pulls).max()


@pytest.mark.parametrize("model", [model for model, _ in SMOOTH])
def test_weights_free_columns_and_budgets_agree_with_the_descent(model, rng):
    X, y = make_data(15, 40)
    X[:, 5], weights = 1.0, rng.uniform(0.5, 2, 15)
    model = clone(model).set_params(penalty_weights=[0, np.inf, *rng.uniform(0.5, 2, 38)])
    other = clone(model).set_params(lam=2.0, solver="descent").fit(X, y, weights)
    for level, data in (({"lam": 2.0}, sparse.csr_array(X)), ({"t": other.t_}, X)):
        fit = clone(model).set_params(**level, solver="woodbury").fit(data, y, weights)
        assert_close(fit.coef_, other.coef_, 1e-7)


def test_without_shrinkage_it_finds_the_least_penalty_even_with_repeated_rows():
    X, y = make_data(12, 50)
    X[1] = X[0]
    Z, centred = standardized(X, y)
    beta, fitted = cp.Variable(50), Z @ np.linalg.lstsq(Z, centred)[0]
    least = minimum(cp.sum(cp.abs(beta) ** 1.5), [Z[2:] @ beta == fitted[2:]])
    assert cr.Bridge(lam=0, solver="woodbury").fit(X, y).t_ == pytest.approx(least)


@pytest.mark.parametrize("model", [cr.Bridge(), cr.SmoothLasso(kind="huber", c=0.02)])
def test_wide_degrees_of_freedom_are_the_divergence_of_the_fit(model):
    X, y = make_data(8, 30)
    model.set_params(lam=1.0)
    fitted = clone(model).fit(X, y).predict(X)
    nudged = [clone(model).fit(X, y + 1e-6 * row).predict(X) @ row for row in np.eye(8)]
    found = cr.Tuned(model, "aic", grid=[1.0], noise_variance=1.0).fit(X, y).scores_["df"][0]
    assert found == pytest.approx((nudged - fitted).sum() / 1e-6, rel=1e-4)


@pytest.mark.parametrize("model", [cr.Bridge(), cr.SmoothLasso()])
def test_a_nearly_exact_fit_takes_few_steps(model):
    X, y = make_data(40, 600)
    problem, lams = model.problem(model.prepare(X, y)), np.geomspace(1e-2, 1e-8, 30)
    result = model.solve(problem, "lam", lams)
    assert result.solver == "woodbury"
    assert result.raw.iterations < 10 * len(lams)
