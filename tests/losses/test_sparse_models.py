"""Quadratic models of the losses whose Hessian would fill a sparse X."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_close
from scipy import sparse
from sklearn.base import clone

import convexreg as cr
from convexreg.losses.softmax import Softmax
from convexreg.model import responses, smooth


@pytest.mark.parametrize("count", [2, 3, 7])
def test_the_sparse_root_gives_back_the_hessian_and_the_gradient(count, rng):
    y, weights, eta = np.arange(9) % count, rng.uniform(1, 2, 9), rng.normal(size=(count, 9))
    root, pull = Softmax(y, weights, count, False).square_root(eta.ravel(), np.inf)
    shares, own = np.exp(eta) / np.exp(eta).sum(axis=0), y == np.arange(count)[:, None]
    blocks = weights * shares[:, None] * (np.eye(count)[:, :, None] - shares)
    hessian = np.block([[np.diag(block) for block in row] for row in blocks])
    assert_close((root.T @ root).toarray(), hessian, 1e-13)
    assert_close(pull @ root, (weights * (own - shares)).ravel(), 1e-13)


@pytest.mark.parametrize("loss", ["cox", "multinomial"])
@pytest.mark.parametrize(
    "model",
    [
        cr.Lasso(lam=1, constraints=lambda b: [cp.abs(b) <= 0.8]),
        cr.Ridge(t=0.5),
        cr.ElasticNet(lam=1, terms={"all": cr.Term(lambda b: cp.norm2(cp.vec(b, "F")), lam=2)}),
    ],
)
def test_a_bound_on_the_hessian_leads_to_the_same_fit(model, loss, rng, monkeypatch):
    """Dummies of two categories, whose sum is the constant that the bound gets most wrong."""
    levels = rng.integers(15, size=(2, 200))
    X = sparse.csc_array(np.hstack(np.eye(15)[levels]))
    eta, weights = levels[0] / 5 - 1.5, rng.uniform(1, 2, 200)
    y = np.argmax(np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(200, 3)), axis=1)
    y = np.column_stack([rng.exponential(np.exp(eta)), levels[1] > 2]) if loss == "cox" else y
    model = clone(model).set_params(loss=loss)
    expected = model.fit(X.toarray(), y, weights).coef_
    monkeypatch.setattr(smooth, "MAX_FACTORED_SPARSE_COLUMNS", 0)
    monkeypatch.setattr(smooth, "square_root", None)  # of a dense Hessian
    monkeypatch.setattr(responses, "MAX_HESSIAN_ENTRIES", 0)
    assert_close(model.set_params(solver="irls").fit(X, y, weights).coef_, expected, 1e-7)
