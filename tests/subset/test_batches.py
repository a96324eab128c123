"""The batches of small fits and their bounds, against a certified fit on each subset."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import convexreg as cr
from convexreg.subset.batches.additions import Additions
from convexreg.subset.batches.fits import SubsetFits

LOSSES = {
    "quantile": cr.losses.Quantile(0.8),
    "huber": cr.losses.Huber(0.5),
    "poisson": "poisson",
    "multinomial": "multinomial",
    "cox": "cox",
}


def draw(name, n, p, density=1.0):
    rng = np.random.default_rng(0)
    X = (rng.random((n, p)) < density) * rng.normal(1, 1, (n, p))
    eta = (X[:, 0] - X[:, 1] + X[:, 2] / 2) / 2
    y = {
        "poisson": rng.poisson(np.exp(eta)),
        "multinomial": np.argmax(np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(n, 3)), axis=1),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)), rng.random(n) < 0.7]),
    }.get(name, np.round(2 * eta + rng.standard_t(3, n)))
    return X, y, rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("name", [*LOSSES, "sqrt"])
def test_pairs_prices_and_steps_match_enumeration(name):
    (X, y, weights), loss = draw(name, 60, 4), LOSSES.get(name, name)
    costs = {
        subset: cr.OLS(loss=loss).fit(X[:, subset], y, weights).certificate_.primal
        for size in range(1, 5)
        for subset in combinations(range(4), size)
    }
    proof = cr.BestSubset(k=2, loss=loss).fit(X, y, weights).certificate_
    assert proof.status == "optimal"
    assert proof.primal == pytest.approx(min(v for k, v in costs.items() if len(k) == 2))
    proof = cr.BestSubset(lam=0.3, loss=loss).fit(X, y, weights).certificate_
    assert proof.status == "optimal"
    assert proof.primal == pytest.approx(min(v + 0.3 * len(k) for k, v in costs.items()))
    (first,) = min((k for k in costs if len(k) == 1), key=costs.get)
    second = min(v for k, v in costs.items() if len(k) == 2 and first in k)
    steps = cr.Stepwise(k=2, loss=loss).fit(X, y, weights).steps_
    np.testing.assert_allclose(steps.objective[1:], [costs[first,], second], rtol=1e-7)


@pytest.mark.parametrize(("density", "ridge"), [(1.0, 0.0), (0.015, 0.0), (0.03, 0.1)])
@pytest.mark.parametrize("name", LOSSES)
def test_the_bounds_rule_out_most_columns_and_none_that_is_better(name, density, ridge):
    X, y, weights = draw(name, 300, 40, density)
    X[:, 0], X[:, 5], X[:, 6] = np.cos(np.arange(300)), X[:, 1], 0
    model = cr.BestSubset(k=2, loss=LOSSES[name], ridge=ridge)
    design = model.prepare(sparse.csc_array(X) if density < 1 else X, y, weights, None)
    fits, inside = SubsetFits(model.problem(design)), np.arange(40) == 0
    others, additions = np.arange(1, 40), Additions(fits, inside)
    costs = fits.fit(*fits.places(inside | np.eye(40, dtype=bool)[1:])).costs
    for rank in (20, 8, 3, 0):
        limit = np.sort(costs)[rank] * (1 + 1e-9)
        batches = list(additions.below(others, lambda limit=limit: limit))
        kept = [g for groups, found in batches for g in groups[found.bounds[: len(groups)] < limit]]
        assert set(kept) >= set(others[costs < limit])
    fitted = (
        kept
        if name in ("quantile", "huber") and density == 1
        else [*np.hstack([g for g, _ in batches])]
    )
    assert len(fitted) < 20


@pytest.mark.parametrize("kind", [cr.BestSubset, cr.Stepwise])
@pytest.mark.parametrize(("slope", "selected"), [(2.0, ["x1"]), (0.0, [])])
def test_an_exact_fit_gets_no_further_column(kind, slope, selected):
    X = draw("quantile", 40, 4)[0]
    fit = kind(k=3, loss=LOSSES["quantile"]).fit(X, 3 + slope * X[:, 1])
    assert fit.selected_ == selected
    assert fit.certificate_.status != "limit"


def test_the_last_column_of_many_is_found_by_additions():
    X, y, _ = draw("quantile", 30, 70)
    model = cr.BestSubset(k=2, loss="absolute")
    fits = SubsetFits(model.problem(model.prepare(X, y, None, None)))
    pairs = np.eye(70, dtype=bool)[list(combinations(range(70), 2))].any(axis=1)
    proof = model.fit(X, y).certificate_
    assert proof.status == "optimal"
    assert proof.primal == pytest.approx(fits.fit(*fits.places(pairs)).costs.min())
    with pytest.warns(ConvergenceWarning, match="gap"):
        stopped = model.set_params(time_limit=1e-6).fit(X, y).certificate_
    assert stopped.status == "limit"
    assert stopped.dual <= proof.primal <= stopped.primal


@pytest.mark.parametrize("loss", ["squared", "sqrt", "huber"])
def test_a_sparse_x_takes_the_steps_of_a_dense_one(loss):
    X, y, weights = draw(loss, 200, 520, 0.02)
    model = cr.Stepwise(k=4, direction="both", loss=LOSSES.get(loss, loss), keep=[7])
    dense = model.set_params(noise_variance=1.0).fit(X, y, weights).steps_
    steps = model.fit(sparse.csr_array(X), y, weights).steps_
    assert steps.added.tolist() == dense.added.tolist()
    np.testing.assert_allclose(steps.iloc[:, -1], dense.iloc[:, -1])
