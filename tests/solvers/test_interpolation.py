"""t₀ from products with X, against the exact solvers on dense data."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import convexreg as cr
from convexreg.design import iterative
from convexreg.fitting.search import by_products

WEIGHTS = np.append([0.0, np.inf], np.linspace(0.5, 2, 118))
MODELS = [
    cr.Lasso(penalty_weights=WEIGHTS),
    cr.ElasticNet(standardize=False, fit_intercept=False),
    cr.GroupLasso(groups=np.arange(120) % 25, l1_ratio=0.2),
    cr.Bridge(penalty_weights=WEIGHTS),
]


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(iterative, "FEW_COLUMNS", 0)
    monkeypatch.setattr(iterative, "MAX_DENSITY", 1)
    rng = np.random.default_rng(3)
    X = sparse.random_array((30, 120), density=0.15, format="csr", rng=rng)
    X = sparse.vstack([X, X[:2]], format="csc")  # so that nothing interpolates y
    return X, rng.normal(size=32) + 5, rng.uniform(0.5, 2, 32)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_the_least_penalty_is_that_of_dense_data(data, model):
    X, y, weights = data
    exact = clone(model).set_params(s=1).fit(X.toarray(), y, weights)
    problem = model.problem(model.prepare(X, y, weights))
    if problem.penalty.sparse:
        assert by_products(problem, 1e-6)[1] == pytest.approx(exact.t_, rel=1e-8)
    for share in (0.5, 1):
        fit = clone(model).set_params(s=share).fit(X, y, weights)
        assert fit.t_ == pytest.approx(share * exact.t_, rel=1e-8)
    np.testing.assert_allclose(fit.coef_, exact.coef_, atol=1e-7)
    np.testing.assert_array_equal(fit.coef_ == 0, exact.coef_ == 0)


def test_the_forms_are_compared_without_a_dense_copy(data):
    comparison = cr.compare_forms(cr.ElasticNet(), *data, n_points=3)
    table = comparison.to_frame()
    assert comparison.constrained.solver != "clarabel"
    np.testing.assert_allclose(table["t_back"], table["t"], rtol=1e-8)
