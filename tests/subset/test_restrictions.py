"""The compiled search under linear constraints and linear rules, against brute force."""

import itertools
import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import orth
from scipy.optimize import linprog, nnls

import convexreg as cr
from convexreg.errors import InfeasibleError
from convexreg.subset.search import driver


def least_cost(Z, y, ridge, G, h, A, b):
    """min ½‖y − Zβ‖² + ridge·‖β‖² with Gβ ≤ h and Aβ = b, by a steep penalty on violations."""
    if not Z.shape[1]:
        return y @ y / 2 if (h >= 0).all() and not b.any() else np.inf
    if linprog(np.zeros(Z.shape[1]), G, h, A, b, bounds=(None, None)).status == 2:
        return np.inf
    rows = np.vstack([Z, (2 * ridge) ** 0.5 * np.eye(Z.shape[1]), 1e6 * A, 1e6 * G])
    target = np.concatenate([y, np.zeros(Z.shape[1]), 1e6 * b, 1e6 * h])
    slacks = np.eye(len(rows))[:, -len(h) :]
    span = orth(rows, 1e-14)  # β is free, so its columns are projected out
    slacks, target = (each - span @ (span.T @ each) for each in (slacks, target))
    # This keeps a huge slack from fitting y with its rounding.
    slacks, target = np.vstack([slacks, 1e-12 * np.eye(len(h))]), np.append(target, 0 * h)
    return nnls(slacks, target, maxiter=1000)[1] ** 2 / 2


class Case:
    """A seeded problem with redundant and degenerate rows, and every subset's cost."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        p, n = rng.integers(3, 8), rng.choice([4, 9, 30, 30])
        X = rng.normal(size=(n, p)) + rng.choice([0, 2]) * rng.normal(size=(n, 1))
        self.y = X @ (rng.normal(size=p) * (rng.random(p) < 0.6)) + rng.normal(size=n)
        first, second, third = rng.permutation(p)[:3]
        X[:, first] = [X[:, first], X[:, second], X[:, second] - X[:, third], 1][
            rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])
        ]
        self.X, identity, ones = X, np.eye(p), np.ones((1, p))
        blocks = [
            (-identity, np.zeros(p)),
            (identity, np.full(p, rng.choice([0.25, 0.5, 1]))),
            (-identity[[second]], [-0.25]),
            (rng.integers(-1, 2, (3, p)), rng.integers(0, 2, 3)),
            (np.vstack([ones, -ones]), [1, -1]),
            (np.diff(identity, axis=0), np.zeros(p - 1)),
            (rng.normal(size=(2, p)), rng.normal(size=2)),
        ]
        blocks = [(0 * ones, [1])] + [blocks[i] for i in rng.integers(7, size=rng.integers(4))]
        self.G, self.h = (np.concatenate(part) * 1.0 for part in zip(*blocks, strict=True))
        self.A = [0 * ones, ones, np.vstack([ones, 2 * ones]), identity[[first]] - identity[third]][
            rng.integers(4)
        ]
        self.b = self.A.sum(axis=1) / p * rng.choice([0, 1, 1])

        groups = rng.integers(p, size=p) if rng.random() < 0.3 else np.arange(p)
        self.groups = np.array([list(dict.fromkeys(groups)).index(group) for group in groups])
        count, ridge = self.groups.max() + 1, rng.choice([0, 0, 0.01, 3])
        kept = self.groups[[third] if rng.random() < 0.25 else []]
        self.rules = rng.integers(-1, 2, (rng.choice([0, 0, 1, 3]), count))
        self.allowed, self.exactly = rng.integers(-1, 3, len(self.rules)), rng.random() < 0.2
        self.model = cr.BestSubset(
            ridge=ridge,
            groups=self.groups,
            keep=np.isin(self.groups, kept),
            standardize=False,
            constraints=lambda b: [self.G @ b <= self.h, self.A @ b == self.b],
            selection_constraints=self.obeys if len(self.rules) else None,
        )
        if len(self.rules) and rng.random() < 0.3:
            self.model.constraints = None
            self.G, self.h, self.A, self.b = 0 * self.G, 1 + 0 * self.h, 0 * self.A, 0 * self.b

        Z, y, self.costs = X - X.mean(axis=0), self.y - self.y.mean(), {}
        self.scale, self.sizes = y @ y / 2, range(count - len(kept) + 1)
        for z in map(np.array, itertools.product([0, 1], repeat=count)):
            if z[kept].all() and all(map(np.all, self.obeys(z))):
                inside = z[self.groups] > 0
                rows = self.G[:, inside], self.h, self.A[:, inside], self.b
                cost = least_cost(Z[:, inside], y, ridge, *rows)
                self.costs[tuple(z)] = z.sum() - len(kept), cost

    def obeys(self, z):
        values = self.rules @ z
        return [values <= self.allowed] + [values[:1] == self.allowed[:1]] * self.exactly

    def best(self, k=np.inf, lam=0.0):
        values = (cost + lam * size for size, cost in self.costs.values() if size <= k)
        return min(values, default=np.inf)

    def approx(self, value):
        return pytest.approx(value, rel=1e-6, abs=1e-7 * self.scale)


def check(seed):
    case = Case(seed)
    model, X, y = case.model, case.X, case.y
    feasible = [k for k in case.sizes if case.best(k) < np.inf]
    if infeasible := [k for k in case.sizes if k not in feasible]:
        with pytest.raises(InfeasibleError):
            model.path(X, y, ks=infeasible[-1:])
    if not feasible:
        return
    path = model.path(X, y, ks=feasible)
    assert path.solver == "branch_and_bound"
    costs = path.losses + model.ridge * (path.coefs**2).sum(axis=1)
    assert costs == case.approx([case.best(k) for k in feasible])
    assert costs == case.approx([case.costs[tuple(1 * row)][1] for row in path.selected])
    lam = 10.0 ** (seed % 4 - 2)
    proof = model.set_params(lam=lam).fit(X, y).certificate_
    assert proof.status == "optimal"
    assert (proof.primal, proof.dual) == case.approx((case.best(lam=lam),) * 2)


@pytest.mark.parametrize("seed", [*range(50), 136, 658])
def test_equals_brute_force(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(60, 70))
def test_equals_brute_force_in_many_subtrees(seed, monkeypatch):
    for name in ("ALWAYS_POLISH", "MAX_DENSE", "MAX_DENSE_RIDGE"):
        monkeypatch.setattr(driver, name, 4)
    check(seed)


def portfolio(p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 3)) @ rng.uniform(size=(3, p)) + rng.normal(size=(150, p))
    return X, X @ rng.dirichlet(np.full(p, 0.2)) + 0.1 * rng.normal(size=150)


def invested(cap):
    return lambda b: [cp.sum(b) == 1, b >= 0, b <= cap]


def test_the_runners_up_obey_the_constraints():
    X, y = portfolio(7)
    Z, rows = X - X.mean(axis=0), (np.vstack([np.eye(3), -np.eye(3)]), np.repeat([0.4, 0], 3))
    costs = [
        least_cost(Z[:, subset], y - y.mean(), 0, *rows, np.ones((1, 3)), np.ones(1))
        for subset in itertools.combinations(range(7), 3)
    ]
    path = cr.BestSubset(constraints=invested(0.4)).path(X, y, ks=[3], n_best=5)
    np.testing.assert_allclose(path.ranking.rss / 2, np.sort(costs)[:5], 1e-7)


def test_agrees_with_scip_on_more_columns():
    def rules(z):
        return [cp.sum(z[:8]) <= 1, z[15] == 1, z[9:12] <= z[8]]

    model = cr.BestSubset(k=5, constraints=invested(0.3), selection_constraints=rules)
    own, other = (
        model.set_params(solver=solver).fit(*portfolio(16)).coef_ for solver in ("auto", "scip")
    )
    np.testing.assert_allclose(own, other, atol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        {"k": 50, "constraints": lambda b: [b >= 0, cp.sum(b) == 0.3]},  # more than the fit uses
        {"k": 6, "selection_constraints": lambda z: [z[:5] == 1, z[5:20] == 0]},
        {"k": 4, "constraints": lambda b: [b[:3] >= 0.2]},
    ],
)
def test_ties_and_forced_choices_are_not_enumerated(model):
    model = cr.BestSubset(**model, time_limit=None)
    problem = model.posed(model.prepare(*portfolio(60)))
    assert model.solve(problem, "t", np.array([problem.level])).solution.iterations < 2000


def test_the_index_tracking_example_obeys_its_limits(tmp_path, monkeypatch):
    script = Path(__file__).parents[2] / "examples" / "index_tracking.py"
    monkeypatch.chdir(tmp_path)
    fit = runpy.run_path(str(script), run_name="__main__")["fit"]
    assert (fit.certificate_.status, fit.k_) == ("optimal", 8)
    assert (fit.coef_.sum(), fit.coef_.min(), fit.coef_.max()) == pytest.approx((1, 0, 0.16))
    assert (tmp_path / "index_tracking.png").stat().st_size > 10_000


def test_bounds_that_bind_on_absent_columns_do_not_hide_a_subset():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 14)) + 0.5 * rng.normal(size=(60, 1))
    y = X @ np.resize([1.0, -1.0], 14) + rng.normal(size=60)
    for ridge in (0, 5):
        model = cr.BestSubset(k=4, ridge=ridge, constraints=lambda b: [cp.abs(b - 0.1) <= 0.5])
        assert model.fit(X, y).certificate_.solver == "branch_and_bound"
        own, other = (model.set_params(solver=name).fit(X, y).coef_ for name in ("auto", "scip"))
        np.testing.assert_allclose(own, other, atol=1e-7)


@pytest.mark.parametrize("seed", [202, 631, 664, 759, 904, 1075])
def test_dependent_columns_in_odd_units(seed):
    case, rng = Case(seed), np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-4, 5, case.X.shape[1])
    case.model.constraints = lambda b: [case.G * units @ b <= case.h, case.A * units @ b == case.b]
    sizes = [k for k in case.sizes if case.best(k) < np.inf]
    path = case.model.path(case.X * units, case.y, ks=sizes)
    assert path.losses == case.approx([case.best(k) for k in sizes])
    assert path.gaps.max() < 1e-8


def test_caps_that_need_more_groups_are_found_infeasible_at_once():
    X, y = portfolio(60)
    with pytest.raises(InfeasibleError, match="k = 19"):
        cr.BestSubset(k=19, constraints=invested(0.05), time_limit=None).fit(X, y)
    assert cr.BestSubset(constraints=invested(0.34)).path(X[:, :6], y).ks[0] == 3
