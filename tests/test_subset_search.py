"""The array-level search against brute force."""

import importlib
import itertools
import os
import signal
import threading

import numpy as np
import pytest

from convexreg.subsets import Factor, arrange, search, tasks

driver = importlib.import_module("convexreg.subsets.search")


def least_rss(X, y, columns, ridge=0.0):
    """By the singular value decomposition, which the search never uses."""
    A = np.vstack([X[:, columns], np.sqrt(ridge) * np.eye(len(columns))])
    b = np.concatenate([y, np.zeros(len(columns))])
    lengths = np.linalg.norm(A, axis=0)
    A = A[:, lengths > 0] / lengths[lengths > 0]
    if A.size:
        U, values, _ = np.linalg.svd(A, full_matrices=False)
        U = U[:, values > 1e-12]
        b = b - U @ (U.T @ b)
    return b @ b


def columns_of(groups, subset):
    return np.flatnonzero(np.isin(groups, [-1, *subset]))


def brute_force(X, y, groups, ridge, largest):
    """Every subset's RSS, sorted, for each size."""
    labels = range(groups.max() + 1)
    return [
        sorted(
            least_rss(X, y, columns_of(groups, s), ridge) for s in itertools.combinations(labels, k)
        )
        for k in range(min(largest, len(labels)) + 1)
    ]


def awkward_problem(seed, most=9):
    """X, y, groups, ridge, and the relative accuracy that its conditioning allows an RSS."""
    rng = np.random.default_rng(seed)
    p = rng.integers(1, most + 1)
    n = rng.choice([2, max(p - 2, 2), p + 1, 40], p=[0.05, 0.2, 0.2, 0.55])
    X = rng.standard_normal((n, p)) + rng.choice([0, 1, 10]) * rng.standard_normal((n, 1))
    y = X @ (rng.standard_normal(p) * (rng.random(p) < 0.5))
    noise = rng.standard_normal(n)
    y += rng.choice([0, 1e-6, 0.3, 3], p=[0.1, 0.1, 0.4, 0.4]) * noise
    kind = rng.integers(8)
    a, b, c = rng.integers(p, size=3)
    if kind == 0:  # duplicates
        X[:, a] = X[:, b] = X[:, c]
    elif kind == 1:  # ties
        X, y = (X > 0).astype(float), np.round(y)
    elif kind == 2:  # a dependency, and a zero column
        X[:, a] = X[:, b] - 2 * X[:, c]
        X[:, rng.integers(p)] = 0
    elif kind == 3:  # the signal hides in the difference of two nearly equal columns
        X[:, a] = X[:, b] + 10.0 ** -rng.integers(3, 9) * noise
    elif kind == 4:  # a polynomial
        X = np.vander(rng.random(n) + 0.5, p)[:, ::-1] if n > 20 and p < 10 else X
    if rng.random() < 0.5:
        X = X * 10.0 ** rng.integers(-6, 7, p)
    groups = np.arange(p)
    if rng.random() < 0.4:
        groups = np.unique(rng.integers(p, size=p), return_inverse=True)[1]
    if rng.random() < 0.3:
        groups = groups - 1  # one group is forced in
    return (
        X,
        y * 10.0 ** rng.integers(-6, 7),
        groups,
        rng.choice([0, 0, 0, 1e-3, 1, 30]),
        1e-4 if kind in (3, 4) else 1e-8,
    )


@pytest.fixture(params=["as shipped", "many tasks", "wide"])
def regime(request, monkeypatch):
    """Send small problems down the routes that large ones take."""
    if request.param != "as shipped":
        monkeypatch.setattr(tasks, "MIN_COUNT", 0)
        monkeypatch.setattr(tasks, "MAX_BUDGET", 1)
        monkeypatch.setattr(tasks, "STACK_BYTES", 1)
        monkeypatch.setattr(driver, "FIRST_POLISH", 0)
        monkeypatch.setattr(driver, "FIRST_BUDGET", 1)
    if request.param == "wide":
        monkeypatch.setattr(driver, "MAX_DENSE", 4)
        monkeypatch.setattr(driver, "MAX_DENSE_RIDGE", 4)
    return request.param


def check_against_brute_force(seed, most=9):
    X, y, groups, ridge, rtol = awkward_problem(seed, most)
    every = brute_force(X, y, groups, ridge, most)
    best = np.minimum.accumulate([values[0] for values in every])
    data, sizes = arrange(lambda c: X[:, c], y, groups, ridge), np.arange(len(best))
    close = {"rtol": rtol, "atol": 1e-13 * (y @ y), "err_msg": f"seed {seed}"}
    if seed % 2:
        goals = [(sizes, 0.0 * sizes), ([seed // 2 % len(best)], [0.0])]
    else:
        goals = [([most], [0.01 * (y @ y)]), ([most] * 3, (y @ y) * np.array([1e-5, 0.1, 2]))]
    for caps, prices in goals:
        found = search(data, np.array(caps), np.array(prices))
        expected = [
            np.min((best + price * sizes)[: cap + 1])
            for cap, price in zip(caps, prices, strict=True)
        ]
        reached = [
            least_rss(X, y, columns_of(groups, subset), ridge) + price * len(subset)
            for subset, price in zip(found.subsets, prices, strict=True)
        ]
        assert found.finished
        for values in (reached, found.objectives, found.bounds):
            np.testing.assert_allclose(values, expected, **close)
    if seed % 3 == 0:
        ranking = search(data, sizes[-1:], np.zeros(1), n_best=3).ranking
        assert len({tuple(subset) for subset, _ in ranking}) == len(ranking)
        expected = [value for values in every for value in values[:3]]
        np.testing.assert_allclose([rss for _, rss in ranking], expected, **close)


def test_equals_brute_force(regime):
    first = 1000 * len(regime)
    for seed in range(first, first + 100):
        check_against_brute_force(seed)
