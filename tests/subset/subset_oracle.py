"""Brute force for subset selection, and awkward problems to try it on."""

import itertools

import numpy as np


def least_rss(X, y, columns, ridge=0.0):
    """min ‖y − Xβ‖² + ridge·‖β‖², by the SVD, which the search never uses."""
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
    chosen = {-1, *subset}
    return [column for column, group in enumerate(groups) if group in chosen]


def brute_force(X, y, groups, ridge, largest=99):
    """Every subset's RSS, sorted, for each size. Group −1 is in them all."""
    labels = range(groups.max() + 1)
    return [
        sorted(
            least_rss(X, y, columns_of(groups, subset), ridge)
            for subset in itertools.combinations(labels, size)
        )
        for size in range(min(largest, len(labels)) + 1)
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
