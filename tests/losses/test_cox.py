"""Cox's model, against R, CVXPY and a partial likelihood that is summed risk set by risk set."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

import convexreg as cr
from convexreg.losses import Cox

TIES = "efron", "breslow"
STRATIFIED = Cox(strata="site")


def draw(n=90, p=5, seed=0, ticks=6):
    """With ties, late entry and strata."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    start = rng.integers(0, 2 * ticks, n) * (rng.random(n) < 0.6)
    stop = start + np.ceil(ticks * rng.exponential(np.exp(-X[:, :3] @ [0.8, -0.6, 0.3])))
    event, site = rng.random(n) < 0.7, rng.choice(["a", "b", "c"], n)
    y = pd.DataFrame({"start": start, "stop": stop, "event": event, "site": site})
    return X * rng.uniform(0.5, 2, p) + rng.normal(size=p), y


def risk_sets(y, weights, ties):
    """For each event: its row, the weight of its logarithm, and that of each row in its sum."""
    start = np.asarray(y["start"]) if "start" in y else -np.inf
    site = np.asarray(y["site"]) if "site" in y else np.zeros(len(y))
    stop, event = np.asarray(y["stop"]), np.asarray(y["event"], dtype=bool)
    for row in np.flatnonzero(event):
        at_risk = (site == site[row]) & (start < stop[row]) & (stop[row] <= stop)
        tied = at_risk & event & (stop == stop[row])
        if ties == "efron":
            yield (
                row,
                weights[tied].mean(),
                weights * (at_risk - tied * tied[:row].sum() / tied.sum()),
            )
        else:
            yield row, weights[row], weights * at_risk


def brute_force(y, eta, weights=None, ties="efron"):
    """The value, the gradient and the Hessian."""
    weights = np.ones(len(y)) if weights is None else weights
    value, gradient, hessian = 0.0, np.zeros(len(y)), np.zeros((len(y), len(y)))
    for row, power, factors in risk_sets(y, weights, ties):
        logs = np.log(factors, where=factors > 0, out=np.full(len(y), -np.inf)) + eta
        shares = np.exp(logs - logsumexp(logs))
        value += power * logsumexp(logs) - weights[row] * eta[row]
        gradient += power * shares - weights[row] * (np.arange(len(y)) == row)
        hessian += power * (np.diag(shares) - np.outer(shares, shares))
    return value, gradient, hessian


def likelihood_of(y, weights, ties):
    loss = Cox(ties, "site" if "site" in y else None)
    return loss.likelihood(loss.read(y, len(y))[0], weights)


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(1, 70),
    ticks=st.sampled_from([1, 5, 1000]),
    dropped=st.sets(st.sampled_from(["start", "site"])),
    ties=st.sampled_from(TIES),
    spread=st.sampled_from([1.0, 40.0, 3000.0]),
)
def test_the_likelihood_is_the_sum_over_risk_sets(seed, n, ticks, dropped, ties, spread):
    y, rng = draw(n, 3, seed, ticks)[1].drop(columns=list(dropped)), np.random.default_rng(seed)
    y.loc[0, "event"] = True
    weights, etas = rng.uniform(0.2, 3, n), spread * (rng.normal(size=(2, n)) + 5)
    likelihood = likelihood_of(y, weights, ties)
    value, gradient, hessian = brute_force(y, etas[1], weights, ties)
    close = {"rtol": 1e-10, "atol": 1e-12 * n * spread}
    np.testing.assert_allclose(likelihood.values(etas)[1], value, **close)
    np.testing.assert_allclose(likelihood.residuals(etas)[1], -gradient, **close)
    np.testing.assert_allclose(likelihood.hessian_product(etas[1], np.eye(n)), hessian, **close)
    above = np.diag(likelihood.curvatures(etas)[1]) - hessian
    assert np.linalg.eigvalsh(above).min() > -1e-9
    saturated = -100 * (2 * y["stop"].rank(method="dense") - y["event"]).to_numpy()
    assert likelihood.least == pytest.approx(brute_force(y, saturated, weights, ties)[0], abs=1e-8)


@pytest.fixture(scope="module")
def veteran(public_data):
    table = pd.read_csv(public_data / "veteran.csv")
    return table[["trt", "karno", "diagtime", "age", "prior"]], table[
        ["time", "status", "celltype"]
    ]


def test_fits_match_glmnet_and_coxph(veteran, public_data):
    X, y = veteran[0], veteran[1][["time", "status"]]
    known = json.loads((public_data / "r_results.json").read_text())["veteran"]
    for point in known["lasso"]:
        fit = cr.Lasso(lam=point["lam"], loss=Cox("breslow")).fit(X, y)
        assert_close(fit.coef_, list(point["coef"].values()), 1e-5)
    for ties in TIES:
        fit = cr.Regression(loss=Cox(ties)).fit(X, y)
        assert_close(fit.coef_, list(known[ties]["coef"].values()), 1e-8)
        assert fit.certificate_.primal == pytest.approx(-known[ties]["log_likelihood"], rel=1e-11)
        assert fit.intercept_ == 0
