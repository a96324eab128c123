"""No large or small number hides a better subset, from any solver."""

import itertools

import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.optimize import lsq_linear

import convexreg as cr

P = 6
SLOPES = np.array([3, 0, -1, 0.6, 0, 0.3])


def draw(seed, n=40):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, P)) + rng.normal(size=(n, 1))
    return X, X @ SLOPES + rng.normal(size=n), rng


def costs_by_subset(X, y, lower=-np.inf, upper=np.inf, ridge=0.0):
    """Each feasible subset's loss and ridge term, by SciPy's bounded least squares."""
    spread, costs = X.std(axis=0), {}
    Z, y = (X - X.mean(axis=0)) / spread, y - y.mean()
    Z, y = np.vstack([Z, (2 * ridge) ** 0.5 * np.eye(P)]), np.append(y, np.zeros(P))
    lower, upper = lower * spread, upper * spread
    for mask in map(np.array, itertools.product([False, True], repeat=P)):
        if (lower[~mask] <= 0).all() and (upper[~mask] >= 0).all():
            bounds, residual = (lower[mask], upper[mask]), y
            if mask.any():
                residual = y - Z[:, mask] @ lsq_linear(Z[:, mask], y, bounds, "bvls", 1e-30).x
            costs[tuple(np.flatnonzero(mask))] = residual @ residual / 2
    return costs


def assert_best(model, X, y, costs):
    fit, price = model.fit(X, y), model.lam or 0.0
    allowed = [s for s in costs if model.k is None or len(s) <= model.k]
    chosen = tuple(np.flatnonzero(fit.support_))
    regret = max(costs[chosen] - costs[s] + price * (len(chosen) - len(s)) for s in allowed)
    assert fit.certificate_.status == "optimal"
    assert chosen in allowed
    assert regret <= 1e-3 + 1e-12 * costs[chosen]
    reached = np.sum((y - fit.predict(X)) ** 2) / 2 + model.ridge * np.sum(
        fit.standardized_coef_**2
    )
    assert reached == pytest.approx(costs[chosen], rel=1e-4)
    assert fit.certificate_.primal == pytest.approx(reached + price * len(chosen), rel=1e-4)


def check_scaled_problem(seed):
    X, y, rng = draw(seed)
    y += rng.choice([0, 1e5, 1e6, -1e7, 1e8]) * X[:, 0] + rng.choice([0, 1e9])
    units = 10.0 ** rng.integers(-6, 7, P) if rng.random() < 0.5 else np.ones(P)
    X = X * units
    lower, upper = np.full(P, -1e9) / units, np.full(P, 1e9) / units
    kind = rng.integers(5)
    if kind == 1:
        lower[:] = 0
    elif kind == 2:
        lower[1] = 0.1 / units[1]
    elif kind == 3:
        lower[2:], upper[2:] = -0.5 / units[2:], 0.5 / units[2:]
    level = {"k": rng.integers(2, 5)} if seed % 2 else {"lam": rng.choice([0.5, 5, 1e9])}
    model = cr.BestSubset(**level, ridge=rng.choice([0, 0, 0, 1e-3, 0.1, 10]), solver="scip")
    costs = costs_by_subset(X, y, lower, upper, model.ridge)
    if kind < 4:
        model.constraints = lambda b: [b >= lower, b <= upper]
    assert_best(model, X, y, costs)
    assert_best(model.set_params(solver="auto"), X, y, costs)


@pytest.mark.parametrize("seed", [*range(16), 145])
def test_dominant_columns_levels_units_and_slack_bounds(seed):
    check_scaled_problem(seed)


@pytest.mark.parametrize("level", [{"k": 3}, {"lam": 3.0}, {"lam": 1e16}], ids=str)
@pytest.mark.parametrize("size", [1e5, 1e8, 1e12])
@pytest.mark.parametrize("n", [40, 2500])
def test_the_search_sees_past_a_dominant_column(n, size, level):
    X, y, _ = draw(n, n)
    y += size * X[:, 0]
    fit, costs = cr.BestSubset(**level).fit(X, y), costs_by_subset(X, y)
    allowed = [s for s in costs if len(s) <= level.get("k", P)]
    best = min(allowed, key=lambda s: costs[s] + level.get("lam", 0) * len(s))
    assert (tuple(np.flatnonzero(fit.coef_)), fit.certificate_.status) == (best, "optimal")
    assert fit.certificate_.primal == pytest.approx(
        costs[best] + level.get("lam", 0) * len(best), rel=1e-3
    )


def test_a_high_price_does_not_blur_two_subsets_of_one_size():
    X, _, rng = draw(0)
    X[:, 1] = X[:, 0] + 1e-9 * rng.normal(size=40)
    y = 1e9 * X[:, 1] + rng.normal(size=40)
    for solver in ("auto", "scip"):
        assert cr.BestSubset(lam=1e17, solver=solver).fit(X, y).selected_ == ["x1"]


@pytest.mark.parametrize("size", [1e5, 1e8, 1e12])
@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
@pytest.mark.parametrize("k", [3, None])
def test_stepwise_takes_the_same_steps_past_a_dominant_column(k, direction, size):
    X, y, _ = draw(1)
    model = cr.Stepwise(k=k, direction=direction)
    expected = model.fit(X, y + 100 * X[:, 0]).coef_
    assert np.count_nonzero(expected) >= 3
    np.testing.assert_allclose(model.fit(X, y + size * X[:, 0]).coef_[1:], expected[1:], atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        cr.BestSubset(k=3),
        cr.BestSubset(lam=3.0),
        cr.Stepwise(k=3),
        cr.BestSubset(k=3, solver="scip"),
    ],
    ids=str,
)
def test_a_level_that_no_column_can_fit_changes_nothing(model):
    X, y, _ = draw(2)
    X -= X.mean(axis=0)
    expected = model.set_params(fit_intercept=False).fit(X, y).coef_
    np.testing.assert_allclose(model.fit(X, y + 1e7).coef_, expected, atol=1e-5)


@pytest.mark.parametrize(
    "barred",
    [{"selection_constraints": lambda z: [z[0] == 0]}, {"constraints": lambda b: [b[0] == 0]}],
)
@pytest.mark.parametrize("solver", ["auto", "scip"])
def test_a_dominant_column_that_is_kept_out_hides_nothing(barred, solver):
    """It is orthogonal to the others, so it adds the same large number to every objective."""
    X, y, _ = draw(3, 32)
    X[:, 0] = hadamard(32)[1]
    X[:, 1:] -= np.outer(X[:, 0], X[:, 0] @ X[:, 1:] / 32)
    costs = costs_by_subset(X, y)
    best = min((s for s in costs if len(s) == 3 and 0 not in s), key=costs.get)
    fit = cr.BestSubset(k=3, solver=solver, **barred).fit(X, y + 1e5 * X[:, 0])
    assert tuple(np.flatnonzero(fit.coef_)) == best


@pytest.mark.parametrize("solver", ["auto", "scip"])
def test_a_small_gap_alone_is_not_optimal(solver):
    X, y, _ = draw(4)
    y += 1e6 * X[:, 0]
    model = cr.BestSubset(k=3, solver=solver, solver_options={"gap": 1e-6})
    assert_best(model, X, y, costs_by_subset(X, y))
