"""A warm start changes how long a fit takes, and nothing else."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from sklearn.base import clone

import convexreg as cr


def data(n=90, p=12, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * rng.uniform(0.5, 2, p)
    return X, X[:, :4] @ [0.5, 0.4, 0.3, -0.2] + rng.normal(size=n)


def portfolio(b):
    return {"long": b >= 0, "invested": cp.sum(b) == 1, "cap": b <= 0.3, "pair": b[0] + b[1] <= 0.5}


def invested(b):
    return [cp.sum(b) == 1]


def assert_as_cold(warm, X, y):
    cold = clone(warm).fit(X, y)
    np.testing.assert_allclose(warm.coef_, cold.coef_, atol=1e-9)
    np.testing.assert_array_equal(warm.coef_ == 0, cold.coef_ == 0)
    np.testing.assert_allclose([warm.lam_, warm.t_], [cold.lam_, cold.t_], rtol=1e-7)
    ours, theirs = warm.sensitivity(), cold.sensitivity()
    assert list(ours.index) == list(theirs.index)
    np.testing.assert_allclose(ours.to_numpy(float), theirs.to_numpy(float), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        cr.OLS(constraints=portfolio),
        cr.Ridge(lam=3, constraints=portfolio),
        cr.Ridge(t=0.3, constraints=invested),
        cr.Lasso(lam=5, constraints=portfolio),
        cr.Lasso(t=1.8, constraints=invested),
        cr.Lasso(s=0.5, constraints=lambda b: [b >= -0.3, b <= 0.3]),
        cr.ElasticNet(t=1.0, constraints=invested, penalty_weights=[0, *[1] * 10, np.inf]),
    ],
)
def test_a_rolling_window_resumes_and_gives_the_cold_fit(model):
    (X, y), warm, solvers = data(), clone(model).set_params(warm_start=True), []
    for start in range(12):
        window = X[start : start + 70], y[start : start + 70]
        solvers.append(warm.fit(*window).certificate_.solver)
        assert_as_cold(warm, *window)
    assert solvers[0] != "active_set"
    assert solvers.count("active_set") >= 9


def test_values_that_the_constraints_close_over_are_read_afresh():
    X, y = data()
    caps, total, which = np.full(12, 0.3), cp.Parameter(value=1.0), [0, 1]
    warm = cr.Ridge(
        lam=1,
        warm_start=True,
        constraints=lambda b: [b <= caps, cp.sum(b) == total, b[which] <= 0.25],
    ).fit(X, y)
    caps[2] = 0.1
    assert warm.fit(X, y).coef_[2] == pytest.approx(0.1)
    total.value = 0.5
    assert warm.fit(X, y).coef_.sum() == pytest.approx(0.5)
    which[0] = 5
    assert warm.fit(X, y).coef_[0] > 0.26
    assert_as_cold(warm, X, y)


def test_other_data_and_other_models_start_afresh():
    X, y = data()
    warm = cr.Lasso(lam=2, constraints=portfolio, warm_start=True).fit(X, y)
    constant = np.column_stack([X[:, :-1], np.ones(90)])
    for other in (
        X[:, :6],
        X,
        X[:, ::-1] * 1e-2,
        constant,
        X,
        data(90, 150)[0],
        X[:, [*range(9), 2]],
    ):
        assert_as_cold(warm.fit(other, y), other, y)
    twins = X[:, [*range(9), 2]] + 0.0  # many optima: the start must not choose among them
    assert_as_cold(warm.fit(twins[1:], y[1:]), twins[1:], y[1:])
    for change in {"lam": 50}, {"constraints": invested}, {"lam": None, "t": 100.0}, {"t": 1.2}:
        assert_as_cold(warm.set_params(**change).fit(X, y), X, y)
    with pytest.raises(ValueError, match="infeasible"):
        warm.set_params(t=0.5).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        cr.MCP(lam=8, constraints=invested),
        cr.RelaxedLasso(lam=8, constraints=invested),
        cr.BestSubset(k=2),
        cr.Lasso(lam=2, constraints=invested, solver="clarabel"),
    ],
)
def test_it_is_harmless_where_it_cannot_help(model):
    warm = clone(model).set_params(warm_start=True).fit(*data(seed=1))
    np.testing.assert_allclose(warm.fit(*data()).coef_, model.fit(*data()).coef_, atol=1e-10)
    assert model.solver in ("auto", warm.certificate_.solver)


def test_a_pickled_fit_resumes():
    X, y = data()
    warm = cr.Ridge(lam=3, constraints=portfolio, warm_start=True).fit(X[1:], y[1:])
    loaded = pickle.loads(pickle.dumps(warm)).fit(X, y)
    assert loaded.certificate_.solver == "active_set"
    assert_as_cold(loaded, X, y)
