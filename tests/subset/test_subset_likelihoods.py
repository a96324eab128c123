"""Best subset and stepwise selection under a likelihood, against enumeration and R."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import xlogy
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

import convexreg as cr


def draw(loss, n, p, seed, strength=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    eta = strength * (X[:, 0] - X[:, 1] + X[:, 2] / 2)
    y = rng.binomial(1, 1 / (1 + np.exp(-eta))) if loss == "logistic" else rng.poisson(np.exp(eta))
    return X, y.astype(float)


def least_cost(loss, X, y, weights=1.0, offset=0.0, ridge=0.0):
    X, penalized = np.column_stack([np.ones(len(y)), X]), np.arange(X.shape[1] + 1) > 0

    def cost(b):
        eta = X @ b + offset
        mean = 1 / (1 + np.exp(-eta)) if loss == "logistic" else np.exp(eta)
        rows = np.logaddexp(0, eta) if loss == "logistic" else mean - y + xlogy(y, y)
        value = np.sum(weights * (rows - y * eta)) + ridge * b @ (penalized * b)
        return value, (weights * (mean - y)) @ X + 2 * ridge * penalized * b

    return minimize(cost, np.zeros(X.shape[1]), jac=True, options={"gtol": 1e-9}).fun


@settings(max_examples=6)
@given(
    loss=st.sampled_from(["logistic", "poisson"]),
    seed=st.integers(0, 10**6),
    ridge=st.sampled_from([0.0, 2.0]),
    grouped=st.booleans(),
    duplicate=st.booleans(),
)
def test_every_size_and_a_price_match_enumeration(loss, seed, ridge, grouped, duplicate):
    (X, y), rng = draw(loss, 90, 7, seed), np.random.default_rng(seed)
    X[:, 6] = X[:, 0] if duplicate else X[:, 6]
    rows = rng.uniform(0.5, 2, 90), rng.normal(size=90) / 3
    groups = np.array([0, 1, 1, 2, 3, 3, 4]) if grouped else np.arange(7)
    count, kept = groups.max(), groups[3]
    others = [group for group in range(count + 1) if group != kept]
    best = [
        min(
            least_cost(loss, X[:, np.isin(groups, [kept, *subset])], y, *rows, ridge)
            for subset in combinations(others, size)
        )
        for size in range(count + 1)
    ]
    model = cr.BestSubset(loss=loss, ridge=ridge, groups=groups, keep=[3], standardize=False)
    path = model.path(X, y, *rows)
    costs = path.losses + ridge * (path.coefs**2).sum(axis=1)
    np.testing.assert_allclose(costs, best[: len(costs)], rtol=1e-9)
    proof = model.set_params(lam=1.0).fit(X, y, *rows).certificate_
    assert proof.status == "optimal"
    assert proof.primal == pytest.approx(min(best + np.arange(count + 1)), rel=1e-9)


def test_runners_up_and_selection_rules_match_enumeration():
    X, y = draw("logistic", 120, 7, 3)
    pairs = sorted(combinations(range(7), 2), key=lambda s: least_cost("logistic", X[:, s], y))
    names = [tuple(f"x{j}" for j in pair) for pair in pairs]
    ranking = cr.BestSubset(loss="logistic").path(X, y, ks=[2], n_best=4).ranking
    assert ranking.selected.tolist() == names[:4]
    model = cr.BestSubset(loss="logistic", k=2, selection_constraints=lambda z: [z[0] == 0])
    assert tuple(model.fit(X, y).selected_) == next(each for each in names if "x0" not in each)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_thirty_columns_are_proved(loss):
    X, y = draw(loss, 300, 30, 0, strength=0.2)
    fit, greedy = (kind(k=8, loss=loss).fit(X, y) for kind in (cr.BestSubset, cr.Stepwise))
    assert fit.certificate_.status == "optimal"
    assert fit.certificate_.primal <= greedy.certificate_.primal


def test_a_small_subset_is_proved_though_all_the_columns_separate():
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    least = min(least_cost("logistic", X[:, pair], y) for pair in combinations(range(15, 30), 2))
    proof = cr.BestSubset(k=2, loss="logistic").fit(X, y).certificate_
    assert proof.status == "optimal"
    assert proof.primal <= least * (1 + 1e-9)


def test_beyond_reach_the_gap_is_reported():
    X, y = draw("logistic", 100, 400, 0, strength=2)
    with pytest.warns(ConvergenceWarning, match="gap"):
        fit = cr.BestSubset(k=5, loss="logistic", time_limit=0.5).fit(X, y)
    assert fit.certificate_.status == "limit"
    assert fit.certificate_.dual < fit.certificate_.primal


@pytest.mark.parametrize("kind", [cr.BestSubset, cr.Stepwise])
def test_a_path_stops_before_the_size_that_separates(kind):
    X = draw("logistic", 80, 5, 0)[0]
    with pytest.warns(cr.SeparationWarning, match="stops at k = 1"):
        assert kind(loss="logistic").path(X, X[:, 0] + X[:, 1] > 0).ks.tolist() == [0, 1]


def test_a_walk_by_criterion_stops_before_separation():
    X = draw("logistic", 80, 5, 0)[0]
    with pytest.warns(cr.SeparationWarning, match="before its step 2"):
        assert cr.Stepwise(loss="logistic").fit(X, X[:, 0] + X[:, 1] > 0).k_ == 1


def test_backward_selection_matches_r(public_data):
    X = pd.read_csv(public_data / "pima.csv")
    known, y = json.loads((public_data / "r_results.json").read_text())["pima"], X.pop("type")
    fit = cr.Stepwise(loss="logistic", direction="backward").fit(X, y)
    assert fit.selected_ == known["backward_aic"]
    loss = least_cost("logistic", ((X - X.mean()) / X.std())[fit.selected_], (y == "Yes") * 1.0)
    assert fit.steps_.aic.iloc[-1] == pytest.approx(2 * loss + 2 * 6)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "sqrt"])
@pytest.mark.parametrize("constraints", [None, lambda b: [b <= 100]])
def test_bic_finds_the_true_columns(loss, constraints):
    X, counts = draw("poisson", 300, 6, 1, strength=0.8)
    mean, rng = np.exp(X[:, 0] - X[:, 1] + X[:, 2] / 2), np.random.default_rng(0)
    y = {"poisson": counts, "gamma": rng.gamma(20, mean), "sqrt": np.log(rng.gamma(20, mean))}[loss]
    model = cr.Stepwise(loss=loss, criterion="bic", direction="both", constraints=constraints)
    assert model.fit(X, y).selected_ == ["x0", "x1", "x2"]


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
@pytest.mark.parametrize("n", [150, 1500])
def test_a_column_is_chosen_for_all_responses_at_once(loss, n):
    X, rng = draw("poisson", n, 5, 2)[0], np.random.default_rng(0)
    y = 2 * X[:, [0, 3]] @ [[1, 0, -1], [0, 1, -1]] + 2 * rng.gumbel(size=(n, 3))
    y = y if loss == "squared" else y.argmax(axis=1)
    costs = {
        pair: cr.OLS(loss=loss).fit(X[:, pair], y).certificate_.primal
        for pair in combinations(range(5), 2)
    }
    fit = cr.BestSubset(k=2, loss=loss).fit(X, y)
    assert fit.certificate_.primal == pytest.approx(min(costs.values()))
    assert fit.support_.tolist() == fit.coef_.any(axis=0).tolist()
    walk = cr.Stepwise(loss=loss, criterion="bic", direction="both").fit(X, y)
    assert walk.selected_ == fit.selected_ == ["x0", "x3"]
    assert walk.steps_.df.iloc[-1] == (9 if loss == "squared" else 6)
    assert "x3" in str(walk.summary())
    if loss == "multinomial":  # the errors are those of the chosen columns' own fit
        alone = cr.OLS(loss=loss).fit(X[:, [0, 3]], y).summary().tables["Coefficients"]
        shown = walk.summary().tables["Coefficients"]
        np.testing.assert_allclose(shown.std_error.dropna(), alone.std_error, rtol=1e-6)
    path = cr.BestSubset(loss=loss).path(X, y, ks=[1, 2])
    assert path.to_frame().k.tolist() == [1, 1, 1, 2, 2, 2]
    assert cr.Tuned(cr.Stepwise(loss=loss), "bic").fit(X, y).best_params_ == {"k": 2}
