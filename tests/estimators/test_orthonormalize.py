"""The group lasso on each group's fitted values."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import convexreg as cr

GROUPS = np.array([2, 0, 1, 1, 0, 2, 2, 3, 1])


def data(n=60, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, 9)) + rng.normal(size=(n, 1))) * np.geomspace(0.1, 10, 9) + 3
    return X, X[:, 0] * 8 + X[:, 1] * 3 - X[:, 5] + rng.normal(size=n)


def by_hand(X, y, lam, weights=None, ratio=0.0, constraints=lambda b: [], loss=None):
    weights = np.ones(len(y)) if weights is None else weights
    shares = weights / weights.sum()
    Z = (X - shares @ X) * np.sqrt(shares)[:, None]
    b, a = cp.Variable(X.shape[1]), cp.Variable()
    penalty = ratio * np.linalg.norm(Z, axis=0) @ cp.abs(b)
    for own in (group == GROUPS for group in range(4)):
        rank = np.linalg.matrix_rank(Z[:, own], 1e-9)
        penalty += (1 - ratio) * rank**0.5 * cp.norm(Z[:, own] @ b[own])
    losses = (loss or (lambda r: cp.square(r) / 2))(y - a - X @ b)
    problem = cp.Problem(cp.Minimize(weights @ losses + lam * penalty), constraints(b))
    problem.solve("CLARABEL")
    return problem.value, a.value + X @ b.value


def lasso(**settings):
    return cr.GroupLasso(**{"groups": GROUPS, "orthonormalize": True} | settings)


@pytest.mark.parametrize("deficient", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"standardize": False}, {}),
        ({"solver": "clarabel"}, {}),
        ({"l1_ratio": 0.3}, {"ratio": 0.3}),
        ({"loss": "absolute"}, {"loss": cp.abs}),
        ({"constraints": (rules := lambda b: [b[0] <= 2, b[6] == 0.1])}, {"constraints": rules}),
    ],
)
def test_it_solves_the_problem_as_written_by_hand(ours, theirs, deficient):
    X, y = data()
    if deficient:
        X[:, 6], X[:, 3] = X[:, 0] - 2 * X[:, 5], 7.0
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    fit = lasso(lam=9.0, **ours).fit(X, y, weights)
    value, fitted = by_hand(X, y, 9.0, weights, **theirs)
    assert fit.certificate_.primal == pytest.approx(value, rel=1e-6)
    assert fit.predict(X) == pytest.approx(fitted, abs=2e-3)
    assert "solver" in ours or fit.certificate_.solver in ("descent", "interior", "newton")


def test_a_wide_path_is_the_plain_one_on_orthonormal_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 600)) + np.repeat(rng.normal(size=(40, 200)), 3, axis=1)
    y, groups = X[:, 0] - X[:, 4] + rng.normal(size=40), rng.permutation(600) // 3
    Q = np.empty_like(X)
    for own in (groups == group for group in range(200)):
        Q[:, own] = np.linalg.qr(X[:, own] - X[:, own].mean(axis=0))[0]
    plain = cr.GroupLasso(groups=groups).path(Q, y, n_points=20)
    for matrix in (X, sparse.csc_array(X)):
        path = lasso(groups=groups).path(matrix, y, n_points=20)
        assert path.solver == "descent"
        assert path.lams == pytest.approx(plain.lams)
        assert path.predict(X) == pytest.approx(plain.predict(Q), abs=1e-7)


@pytest.mark.parametrize("adaptive", [False, True])
def test_the_reference_level_does_not_matter(adaptive):
    rng = np.random.default_rng(0)
    site = pd.Categorical(rng.choice(list("abcd"), 200, p=[0.05, 0.15, 0.3, 0.5]))
    X = pd.DataFrame({"site": site, "x": rng.normal(size=200)})
    other = X.assign(site=site.reorder_categories(list("dcba")))
    y = (site == "a") * 1.5 + 0.3 * X["x"] + rng.normal(size=200)

    def change(orthonormalize):
        model = cr.GroupLasso(orthonormalize=orthonormalize, adaptive=adaptive)
        first, second = (model.path(each, y, lams=[1, 5, 20]).predict(each) for each in (X, other))
        return np.abs(first - second).max()

    assert change(True) < 1e-9 < 0.01 < change(False)


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_nor_with_several_responses(loss):
    X, y = data()
    Y = np.column_stack([y, X[:, 2]]) if loss == "squared" else pd.qcut(y, 3, labels=False)
    mixed = X @ (np.eye(9) + np.equal.outer(GROUPS, GROUPS))
    first, second = (lasso(lam=2.0, loss=loss).fit(each, Y) for each in (X, mixed))
    assert first.coef_.any()
    assert first.linear_predictor(X) == pytest.approx(second.linear_predictor(mixed), abs=1e-5)


def test_nor_does_an_ill_conditioned_basis():
    rng = np.random.default_rng(0)
    year, x = rng.uniform(1900, 2020, 100), rng.normal(size=100)
    y = np.sin(year / 20) + x + rng.normal(size=100)
    raw, tame = (np.column_stack([t, t**2, t**3, x]) for t in (year, (year - 1960) / 60))
    first, second = (lasso(groups=[0, 0, 0, 1], lam=5.0).fit(X, y).predict(X) for X in (raw, tame))
    assert first == pytest.approx(second, abs=1e-6)


def test_budgets_free_groups_and_tuning():
    X, y = data()
    settings = {"penalty_weights": np.array([0, 1, 1, np.inf])[GROUPS]}
    priced = lasso(lam=9.0, **settings).fit(X, y)
    budgeted = lasso(t=priced.t_, **settings).fit(X, y)
    assert budgeted.coef_ == pytest.approx(priced.coef_, abs=1e-7)
    assert budgeted.lam_ == pytest.approx(9.0)
    assert priced.coef_[7] == 0
    # The degrees of freedom are the divergence of the fitted values.
    df = cr.Tuned(lasso(), "aic", grid=[9.0]).fit(X, y).scores_["df"].item()
    base, steps = lasso(lam=9.0).fit(X, y).predict(X), 1e-5 * np.eye(len(y))
    moved = [lasso(lam=9.0).fit(X, y + step).predict(X)[i] for i, step in enumerate(steps)]
    assert df == pytest.approx((moved - base).sum() / 1e-5, rel=1e-3)
