"""The SLOPE path against sortedl1 and skglm, with the Benjamini–Hochberg sequence."""

from functools import partial

import datasets
import numpy as np
from peers import MANY, TOLERANCES, Peer
from race import fastest
from scipy.stats import norm
from tables import against, heading, listing, mean, milliseconds, row

import convexreg as cr
from convexreg.benchmark import Task

SHAPES = ("10000x200", "500x500", "200x5000", "300x1000x0.9")
Q = 0.1


def sortedl1(Z, y, alphas, tol, kind, **options):
    from sortedl1 import Slope

    model = Slope(q=Q, fit_intercept=False, tol=tol, max_iter=MANY, **options)
    to_the_end = {"tol_dev_change": 0.0, "tol_dev_ratio": 1.0, "max_clusters": Z.shape[1] + 1}
    return model.path(Z, y, alphas=alphas, **to_the_end).coefs[:, 0].T


def skglm(Z, y, alphas, tol, kind):
    from skglm import datafits, penalties, solvers

    p, datafit = Z.shape[1], datafits.Quadratic()
    penalty = penalties.SLOPE(norm.isf(Q * np.arange(1, p + 1) / (2 * p)), 1.0)
    solver = solvers.FISTA(max_iter=MANY, tol=tol, opt_strategy="fixpoint")
    betas, beta = np.empty((len(alphas), p)), np.zeros(p)
    for point, penalty.alpha in enumerate(alphas):
        betas[point] = beta = solver.solve(Z, y, datafit, penalty, beta, Z @ beta)[0]
    return betas


FIELD = [
    Peer("sortedl1", sortedl1, TOLERANCES[2:], "slope"),
    Peer(
        "sortedl1, permuted", partial(sortedl1, hybrid_cd_type="permuted"), TOLERANCES[2:], "slope"
    ),
    Peer("skglm", skglm, TOLERANCES[2:], "slope"),
]


def slope(race):
    """the SLOPE path against the fastest peer that reaches gap 1e-6"""
    columns = "ours, ms", "fastest peer", "ms", "ratio", "target", "the others, ms"
    heading("SLOPE path of 100 points, against every peer at gap 1e-6", "data", *columns)
    options, pairs = race.options, []
    field = [peer for peer in FIELD if any(word.lower() in peer.name for word in options.peers)]
    for label, X, y in datasets.load(options.shapes or SHAPES, options.seed, options.data):
        task = Task.of(cr.SLOPE(q=Q), X, y, n_points=100)
        times = race.accurate(("slope", label), task, field)
        ours, best = race.ours(task), fastest(times)
        cells = milliseconds(ours), best.name, milliseconds(best), *against(ours, best, 2)
        row(label, *cells, listing(time for time in times if time is not best))
        pairs.append((ours, best))
    mean("SLOPE", pairs, 2)
