"""Subsets with names, further terms and other losses, against CVXPY on every subset."""

import itertools
from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from sklearn.exceptions import ConvergenceWarning

import convexreg as cr
from convexreg.errors import NoOptimumError

N, P = 40, 5
_rng = np.random.default_rng(5)
X = _rng.normal(size=(N, P)) + 0.7 * _rng.normal(size=(N, 1))
X = pd.DataFrame((X - X.mean(axis=0)) / X.std(axis=0), columns=list("abcde"))
ETA = X.to_numpy() @ [1.0, 0.0, -0.8, 0.4, 0.3]
y = ETA + _rng.standard_t(3, N)
LABELS, COUNTS = 1.0 * (y > 0), 1.0 * _rng.poisson(np.exp(2 + ETA / 3))


def logistic(y, eta):
    return cp.logistic(eta) - cp.multiply(y, eta)


def poisson(y, eta):  # negative at its optimum
    return cp.exp(eta) - cp.multiply(y, eta)


MODELS = {
    "price": ({"terms": {"l1": cr.Term(cp.norm1, lam=4.0)}}, y),
    "budget": ({"terms": {"fuse": cr.Term(cp.tv, t=1.5)}, "ridge": 0.5}, y),
    "unrecognized": ({"terms": {"lse": cr.Term(cp.log_sum_exp, lam=6.0)}}, y),
    "absolute": ({"loss": "absolute"}, y),
    "logistic": ({"loss": logistic, "ridge": 0.1}, LABELS),
    "poisson": ({"loss": poisson}, COUNTS),
    "mixed": (
        {
            "loss": "absolute",
            "terms": {"size": cr.Term(cp.norm2, t=0.9), "l1": cr.Term(cp.norm1, lam=1.0)},
            "constraints": lambda b: [cp.sum(b) <= 0.2],
        },
        y,
    ),
}


@cache
def costs(name):
    """Each subset's optimum. X is standardized, so the terms see the user's coefficients."""
    (model, target), mask = MODELS[name], cp.Parameter(P)
    b, intercept, loss = cp.Variable(P), cp.Variable(), model.get("loss", "squared")
    eta = X.to_numpy() @ b + intercept
    named = {"squared": cp.square(target - eta) / 2, "absolute": cp.abs(target - eta)}
    cost = cp.sum(named[loss] if loss in named else loss(target, eta))
    cost += model.get("ridge", 0) * cp.sum_squares(b)
    rules = [cp.multiply(mask, b) == 0, *model.get("constraints", lambda b: [])(b)]
    for term in model.get("terms", {}).values():
        cost += (term.lam or 0) * term.penalty(b)
        rules += [] if term.t is None else [term.penalty(b) <= term.t]
    problem, found = cp.Problem(cp.Minimize(cost), rules), {}
    for chosen in itertools.product([0, 1], repeat=P):
        mask.value = 1 - np.array(chosen)
        found[frozenset(np.flatnonzero(chosen).tolist())] = problem.solve("CLARABEL")
    return found


@pytest.mark.parametrize("name", MODELS)
def test_both_forms_equal_brute_force(name):
    (model, target), oracle = MODELS[name], costs(name)
    path = cr.BestSubset(**model).path(X, target)
    for k, (selected, gap) in enumerate(zip(path.selected, path.gaps, strict=True)):
        best = min(cost for subset, cost in oracle.items() if len(subset) <= k)
        assert oracle[frozenset(np.flatnonzero(selected))] == pytest.approx(best, rel=1e-7)
        assert selected.sum() <= k
        assert gap < 1e-7
    proof = cr.BestSubset(lam=1.5, **model).fit(X, target).certificate_
    best = min(cost + 1.5 * len(subset) for subset, cost in oracle.items())
    assert proof.status == "optimal"
    assert (proof.primal, proof.dual) == pytest.approx((best, best), rel=1e-7)


@pytest.mark.parametrize("name", ["price", "poisson", "mixed"])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_stepwise_takes_the_greedy_steps(name, direction):
    (model, target), oracle = MODELS[name], costs(name)
    walk = [frozenset(range(P) if direction == "backward" else ())]
    while len(walk[-1]) != 2:
        size = len(walk[-1]) + (1 if direction == "forward" else -1)
        steps = (walk[-1] ^ {column} for column in range(P))
        walk.append(min((step for step in steps if len(step) == size), key=oracle.get))
    fit = cr.Stepwise(k=2, direction=direction, **model).fit(X, target)
    assert set(np.flatnonzero(fit.support_)) == walk[-1]
    assert_close(fit.steps_.objective.to_numpy(), [oracle[step] for step in walk], 1e-6)
    assert fit.certificate_.status == "heuristic"


def test_stepwise_counts_the_degrees_of_freedom_of_a_term():
    terms = {"l2": cr.Term(cp.sum_squares, lam=5.0)}
    fit = cr.Stepwise(direction="both", criterion="bic", terms=terms).fit(X, y)

    def bic(subset):
        Z = X.to_numpy()[:, sorted(subset)]
        hat = Z @ np.linalg.solve(Z.T @ Z + 10 * np.eye(len(subset)), Z.T)
        rss = np.sum((y - y.mean() - hat @ y) ** 2)
        return N * np.log(rss / N) + np.log(N) * (np.trace(hat) + 1)

    chosen = set(np.flatnonzero(fit.support_))
    assert fit.steps_.bic.iloc[-1] == pytest.approx(bic(chosen))
    assert bic(chosen) < min(bic(chosen ^ {column}) for column in range(P))
    tuned = cr.Tuned(cr.BestSubset(terms=terms), "bic").fit(X, y)
    assert N * tuned.best_score_ == pytest.approx(bic(np.flatnonzero(tuned.coef_)))


def test_a_stepwise_path_starts_where_it_is_feasible():
    path = cr.Stepwise(constraints=lambda b: [cp.sum(b) == 1]).path(X, y)
    assert path.ks.tolist() == [1, 2, 3, 4, 5]
    assert_close(path.coefs.sum(axis=1), np.ones(P))


def test_a_budget_and_its_multiplier_give_the_same_fit():
    model = cr.BestSubset(k=2, terms={"l1": cr.Term(cp.norm1, t=1.0)})
    fit, price = model.fit(X, y), model.terms_.lam["l1"]
    lasso = cr.Lasso(lam=price).fit(X[fit.selected_], y)
    assert_close(lasso.coef_, fit.coef_[fit.support_], 1e-8)
    assert fit.terms_.t["l1"] == pytest.approx(1.0)
    assert fit.sensitivity().multiplier.to_dict() == {"l1": price}


def test_the_runners_up_of_another_loss():
    ranking = cr.BestSubset(loss="absolute").path(X, y, ks=[2], n_best=3).ranking
    pairs = sorted((s for s in costs("absolute") if len(s) == 2), key=costs("absolute").get)
    assert ranking.selected.tolist() == [tuple(X.columns[sorted(s)]) for s in pairs[:3]]


@pytest.mark.parametrize("kind", [cr.BestSubset, cr.Stepwise])
def test_tuning_keeps_the_loss(kind):
    wild = 3 * X.a + 0.1 * y
    wild[X.b.nlargest(2).index] += 1000
    tuned = cr.Tuned(kind(loss="absolute"), grid=[0, 1], cv=2).fit(X, wild)
    assert tuned.best_estimator_.selected_ == ["a"] != kind(k=1).fit(X, wild).selected_


def test_only_a_subset_that_separates_the_classes_has_no_optimum():
    labels = 1.0 * (X.a + X.b + X.c > 0)
    assert cr.BestSubset(k=1, loss=logistic).fit(X, labels).certificate_.status == "optimal"
    with pytest.raises(NoOptimumError):
        cr.BestSubset(k=3, loss=logistic).fit(X, labels)


def test_a_search_that_is_stopped_keeps_a_true_bound():
    model = cr.BestSubset(k=2, loss="absolute", solver_options={"gap": 0.3})
    with pytest.warns(ConvergenceWarning):
        proof = model.fit(X, y).certificate_
    best = min(cost for subset, cost in costs("absolute").items() if len(subset) <= 2)
    assert proof.status == "limit"
    assert proof.dual < best <= proof.primal + 1e-6


@pytest.mark.parametrize("name", ["price", "absolute"])
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:cvxpy")
def test_the_declaration_has_the_loss_and_the_terms(name):
    declared = cr.BestSubset(k=2, big_m=10, **MODELS[name][0]).declare(X, y)
    best = min(cost for subset, cost in costs(name).items() if len(subset) <= 2)
    assert declared.problem.solve("SCIP") == pytest.approx(best, rel=1e-5)
    assert declared.selected["a"].value == pytest.approx(1)


@pytest.mark.parametrize("solver", ["auto", "scip"])
def test_rules_take_labels_columns_and_lists(solver):
    frame = X.assign(site=pd.Categorical(np.resize(list("uvw"), N)))
    groups = {"a": "one", "b": "one", "c": "c", "d": "d", "e": "e", "site": "place"}

    def by_name(z):
        return {"in": z["site[v]"] == 1, "out": z["b"] <= 0, "few": cp.sum(z[["c", "place"]]) <= 1}

    def by_position(z):
        return [z[4] == 1, z[0] <= 0, z[1] + z[4] <= 1]

    model = cr.BestSubset(k=3, groups=groups, solver=solver)
    for rules in (by_name, by_position):
        fit = model.set_params(selection_constraints=rules).fit(frame, y)
        assert fit.selected_ == ["d", "e", "place"]
    with pytest.raises(KeyError, match="No group has the label 'z'"):
        model.set_params(selection_constraints=lambda z: [z["z"] == 1]).fit(frame, y)


@pytest.mark.parametrize("solver", ["auto", "scip"])
def test_the_multipliers_are_the_slopes_of_the_optimum(solver):
    def fit(total=1.0, cap=0.6):
        def rules(b):
            upper = np.r_[cap, np.full(P - 1, np.inf)]
            return {"total": cp.sum(b) == total, "cap": b <= upper, "long": b[["c", "d"]] >= 0}

        return cr.BestSubset(k=2, constraints=rules, solver=solver).fit(X, y)

    base, table = fit(), fit().sensitivity()
    for label, moved in {"total": fit(total=1 + 1e-6), "cap[a]": fit(cap=0.6 + 1e-6)}.items():
        slope = (base.certificate_.primal - moved.certificate_.primal) / 1e-6
        assert table.multiplier[label] == pytest.approx(slope, rel=1e-4)
    assert table.index[table.binding].tolist() == ["total", "cap[a]"]
    assert base.multipliers_["total"] == table.multiplier["total"]
