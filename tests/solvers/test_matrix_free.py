"""Newton's method from products alone, held to the solvers that factor."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_close
from scipy import sparse
from sklearn.base import clone

import convexreg as cr
from convexreg.fitting import irls, pipeline
from convexreg.solvers.irls import matrix_free, walk

FREE = np.arange(24).clip(0, 1)
MODELS = [
    cr.Ridge(),
    cr.ElasticNet(penalty_weights=FREE),
    cr.Bridge(gamma=1.2),
    cr.SmoothLasso(c=0.01, penalty_weights=FREE),
    cr.SmoothLasso(kind="huber"),
    cr.GroupLasso(groups=np.arange(24) % 6, l1_ratio=0.3),
]


def sample(loss, n, p, density):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=density, format="csc", rng=rng)
    eta = X[:, :8] @ np.arange(-2, 2, 0.5)
    return X, {
        "squared": eta + rng.normal(size=n),
        "logistic": eta > rng.logistic(size=n),
        "poisson": rng.poisson(np.exp(eta)),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)).round(1), rng.random(n) < 0.8]),
        "multinomial": np.argmax(np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(n, 3)), axis=1),
    }[loss]


def forbid_other_routes(monkeypatch):
    def refuse(*_):
        raise AssertionError("it stopped short")

    monkeypatch.setattr(irls, "converge", refuse)
    monkeypatch.setattr(pipeline, "refine", refuse)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "cox", "multinomial"])
@pytest.mark.parametrize("model", MODELS)
def test_it_agrees_with_a_factored_hessian(model, loss, monkeypatch):
    X, y = sample(loss, 120, 24, 0.3)
    model, given = clone(model).set_params(loss=loss), {"sample_weight": 1 + np.arange(120) % 3}
    given["offset"] = np.sin(np.arange(120)) if loss in ("poisson", "cox") else None
    expected = model.set_params(lam=2.0).fit(X, y, **given).coef_
    monkeypatch.setattr(matrix_free, "MAX_DENSE_COLUMNS", 0)
    monkeypatch.setattr(walk, "HESSIAN_PRODUCTS", np.inf)
    forbid_other_routes(monkeypatch)
    model.set_params(solver="newton_cg" if loss == "squared" else "irls")
    assert_close(model.fit(X, y, **given).coef_, expected, 1e-7)


@pytest.mark.parametrize("hessian_products", [np.inf, 1e5])
def test_a_walk_goes_on_once_its_working_set_is_too_wide(hessian_products, monkeypatch):
    monkeypatch.setattr(walk, "HESSIAN_PRODUCTS", hessian_products)
    X, y = sample("logistic", 150, 400, 0.05)
    model = cr.Lasso(loss="logistic", tol=1e-9)
    expected = model.path(X, y, n_points=12, min_ratio=0.1)
    monkeypatch.setattr(matrix_free, "MAX_DENSE_COLUMNS", 60)
    forbid_other_routes(monkeypatch)
    assert np.count_nonzero(expected.coefs[-1]) > 60
    assert_close(model.path(X, y, lams=expected.lams).coefs, expected.coefs, 1e-6)
    assert_close(model.set_params(t=expected.ts[-1]).fit(X, y).lam_, expected.lams[-1], 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        cr.Bridge(lam=30),
        cr.Ridge(lam=100, loss="cox"),
        cr.SmoothLasso(lam=20, loss="poisson"),
        cr.GroupLasso(lam=10, loss="multinomial"),
    ],
)
def test_memory_is_of_the_order_of_the_entries(model):
    X, y = sample(model.loss or "squared", 1500, 6000, 0.003)
    model.fit(X[:, :1100], y)  # compiling takes memory too
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.count_nonzero(model.coef_) > 1000
    assert peak < 8 * 1500 * 6000 / 2
