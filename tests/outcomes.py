"""Outcomes for every named loss, and each loss written afresh in NumPy."""

import numpy as np
from scipy.special import logsumexp, softmax, xlogy

import convexreg as cr

LOSSES = {
    "logistic": "logistic",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": cr.losses.Tweedie(1.5),
    "sqrt": "sqrt",
    "efron": "cox",
    "breslow": cr.losses.Cox(ties="breslow"),
    "multinomial": "multinomial",
    "responses": "squared",
}


def draw(name, eta, rng):
    """A y that depends on η. Times are tied, and half of Breslow's rows enter late."""
    n, three = len(eta), np.column_stack([eta, -eta, 0 * eta])
    if name in ("efron", "breslow"):
        stop, event = np.ceil(4 * rng.exponential(np.exp(-eta))), rng.random(n) < 0.7
        start = np.floor(stop * rng.random(n)) * (rng.random(n) < 0.5)
        return np.column_stack([start, stop, event] if name == "breslow" else [stop, event])
    return {
        "logistic": lambda: 1.0 * (rng.logistic(size=n) < eta),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta)),
        "gamma": lambda: rng.gamma(2, np.exp(eta) / 2),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
        "sqrt": lambda: eta + rng.normal(size=n),
        "multinomial": lambda: (softmax(three, 1).cumsum(1) < rng.random((n, 1))).sum(1),
        "responses": lambda: three[:, 1:] + rng.normal(size=(n, 2)),
    }[name]()


def loss_of(name, y, eta, weights):
    if name in ("efron", "breslow"):
        return partial_likelihood(y, eta, weights, name == "efron")
    if name == "sqrt":
        return np.sqrt(weights @ (y - eta) ** 2)
    if name == "multinomial":
        y, eta, weights = (each[weights > 0] for each in (y, eta, weights))  # a class may go too
        codes = np.unique(y, return_inverse=True)[1]
        return weights @ (logsumexp(eta, axis=1) - eta[np.arange(len(y)), codes])
    rows = {
        "logistic": lambda: np.logaddexp(0, eta) - y * eta,
        "poisson": lambda: np.exp(eta) - y - y * eta + xlogy(y, y),
        "gamma": lambda: y * np.exp(-eta) - 1 + eta - np.log(y),
        "tweedie": lambda: 2 * (y * np.exp(-eta / 2) + np.exp(eta / 2) - 2 * np.sqrt(y)),
        "responses": lambda: ((y - eta) ** 2).sum(axis=1) / 2,
    }
    return weights @ rows[name]()


def partial_likelihood(y, eta, weights, efron):
    start = y[:, 0] if y.shape[1] == 3 else np.full(len(y), -np.inf)
    stop, event, total = y[:, -2], (y[:, -1] > 0) & (weights > 0), 0.0
    for time in np.unique(stop[event]):
        dying, at_risk = event & (stop == time), (start < time) & (time <= stop) & (weights > 0)
        for share in efron * np.arange(dying.sum()) / dying.sum():
            left = (weights * (1 - share * dying))[at_risk]
            total += weights[dying].mean() * logsumexp(eta[at_risk], b=left)
    return total - (weights * event) @ eta
