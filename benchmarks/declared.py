"""Penalties written in CVXPY, against the named estimators that they are recognized as."""

from functools import partial

import cvxpy as cp
import numpy as np
from common import best_time, make_data
from tables import figure, heading, row, verdict

import convexreg as cr

SHAPES = [(2000, 200), (200, 2000)]
GROUP_SIZE = 10


def pairs(p):
    """Each penalty's name, its named estimator, and the same as a function."""
    weights, starts = np.linspace(0.5, 2, p), range(0, p, GROUP_SIZE)
    grouped, root = cr.GroupLasso(groups=np.arange(p) // GROUP_SIZE), GROUP_SIZE**0.5
    return [
        ("lasso", cr.Lasso(), cp.norm1),
        ("weighted lasso", cr.Lasso(penalty_weights=weights), lambda b: weights @ cp.abs(b)),
        ("ridge", cr.Ridge(), cp.sum_squares),
        ("elastic net", cr.ElasticNet(), lambda b: 0.5 * cp.norm1(b) + 0.25 * cp.sum_squares(b)),
        (
            "group lasso, norms along an axis",
            grouped,
            lambda b: root * cp.sum(cp.norm(cp.reshape(b, (-1, GROUP_SIZE), order="C"), axis=1)),
        ),
        (
            "group lasso, a Python sum of norms",
            grouped,
            lambda b: root * sum(cp.norm2(b[j : j + GROUP_SIZE]) for j in starts),
        ),
    ]


def declared(race):
    """penalties written in CVXPY against the named estimators"""
    columns = "task", "named, ms", "written, ms", "of which CVXPY builds it", "ratio", "target"
    heading("Written in CVXPY, against the named estimator", "n × p", "penalty", *columns)
    for n, p in SHAPES:
        X, y = make_data(n, p, 0.5, race.options.seed)
        for name, named, penalty in pairs(p):
            lam = named.path(X, y, n_points=3).lams[1]
            models = named.set_params(lam=lam), cr.Regression(penalty=penalty, lam=lam)
            building, _ = best_time(partial(penalty, cp.Variable(p)), 0.1)
            for task, slopes in (("fit", "coef_"), ("path", "coefs")):
                (theirs, first), (ours, second) = (
                    best_time(partial(getattr(model, task), X, y), 0.3) for model in models
                )
                np.testing.assert_allclose(
                    getattr(second, slopes), getattr(first, slopes), atol=1e-7
                )
                times = (figure(1e3 * seconds) for seconds in (theirs, ours, building))
                row(f"{n:,} × {p:,}", name, task, *times, *verdict(theirs / ours, 0.5))
