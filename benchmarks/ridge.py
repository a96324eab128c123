"""Ridge at scale, leave-one-out ridge, the round trip and warm starts, against their peers.

Run all the parts, or name some: python benchmarks/ridge.py sparse dense loo forms warm
With --cpu the clock is the process's own, for a machine that is not idle.
"""

import sys
import time
from functools import partial
from itertools import product

import cvxpy as cp
import numpy as np
from common import SHAPES, best_time, make_data, standardized
from peers import lasso_by_hand
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge, RidgeCV
from tables import figure, heading, row, verdict

import convexreg as cr

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def timed(work, *arguments):
    """Milliseconds, and the result."""
    seconds, result = best_time(partial(work, *arguments), 0.3, CLOCK)
    return 1e3 * seconds, result


def timed_once_compiled(work, *arguments):
    work(*arguments)
    return timed(work, *arguments)


def loosest_accurate(X, y, lam, solver):
    """scikit-learn's ridge, at the loosest tol with each column's KKT residual within 1e-6."""
    for tol in 10.0 ** -np.arange(8, 17):
        peer = Ridge(2 * lam, solver=solver, tol=tol).fit(X, y)
        residuals = y - peer.predict(X)
        pull, lengths = residuals @ X, np.sqrt(X.power(2).sum(axis=0))
        sizes = np.abs(pull) + 1e-7 * np.linalg.norm(y - y.mean()) * lengths
        if (np.abs(pull - 2 * lam * peer.coef_) <= 1e-6 * sizes).all():
            break
    return peer


def sparse_ridge():
    columns = "ours, ms", "scikit-learn, ms", "ratio", "target", "at its default tol, ms"
    heading("Sparse ridge, at equal accuracy", "data", *columns, "our path of 100 λ, ms")
    for n, p, density in (10_000, 100_000, 1e-3), (10_000, 100_000, 1e-4), (100_000, 10_000, 1e-3):
        rng = np.random.default_rng(0)
        X = sparse.random_array((n, p), density=density, format="csc", rng=rng)
        y, model = X @ rng.normal(size=p) + rng.normal(size=n), cr.Ridge(lam=0.5, standardize=False)
        ours, peers = timed_once_compiled(model.fit, X, y)[0], ("sparse_cg", "lsqr")
        theirs = min(timed(loosest_accurate(X, y, 0.5, each).fit, X, y)[0] for each in peers)
        others = figure(timed(Ridge().fit, X, y)[0]), figure(timed(model.path, X, y)[0])
        cells = figure(ours), figure(theirs), *verdict(theirs / ours, 1), *others
        row(f"{n:,}×{p:,}, density {density}", *cells)


def dense_ridge():
    heading("One dense ridge fit", "data", "λ", "solver", "ours, ms", "scikit-learn, ms", "ratio")
    for n, p, lam in (2000, 2000, 2000), (2000, 2000, 1), (1500, 6000, 100):
        X, y = make_data(n, p, 0.5)
        ours, fit = timed_once_compiled(cr.Ridge(lam=lam).fit, X, y)
        theirs = timed(Ridge(2 * lam).fit, *standardized(X, y))[0]
        cells = fit.certificate_.solver, figure(ours), figure(theirs), f"{figure(theirs / ours)}×"
        row(f"{n:,}×{p:,}", str(lam), *cells)


def leave_one_out():
    heading("Leave-one-out ridge", "data", "ours, ms", "RidgeCV, same grid, ms", "ratio", "target")
    for n, p, rho in SHAPES:
        X, y = make_data(n, p, rho)
        ours, fit = timed_once_compiled(cr.Tuned(cr.Ridge(), "loo").fit, X, y)
        alphas = 2 * fit.scores_["lam"].to_numpy()
        theirs = timed(RidgeCV(alphas[alphas > 0]).fit, *standardized(X, y))[0]
        row(f"{n:,}×{p:,}, ρ = {rho}", figure(ours), figure(theirs), *verdict(theirs / ours, 2))


def round_trip_by_hand(Z, y, budgets):
    for budget in budgets:
        lam = lasso_by_hand(Z, y, "t", budget, "clarabel")[1]
        lasso_by_hand(Z, y, "lam", lam, "clarabel")


def forms():
    heading("compare_forms: 20 round trips", "data", "ours, ms", "by hand, ms", "ratio", "target")
    for n, p, target in (442, 10, None), (50, 200, None), (200, 500, 3):
        X, y = make_data(n, p, 0.5)
        ours, found = timed_once_compiled(cr.compare_forms, cr.Lasso(), X, y)
        theirs = timed(round_trip_by_hand, *standardized(X, y), found.to_frame()["t"])[0]
        row(f"{n}×{p}", figure(ours), figure(theirs), *verdict(theirs / ours, target))


def portfolio(b):
    return [b >= 0, cp.sum(b) == 1]


ROLLING = {
    "OLS, long only, fully invested": cr.OLS(constraints=portfolio),
    "Ridge, long only, fully invested": cr.Ridge(lam=1, constraints=portfolio),
    "Lasso, t = 1.1, fully invested": cr.Lasso(t=1.1, constraints=lambda b: [cp.sum(b) == 1]),
    "Lasso, t = 0.8": cr.Lasso(t=0.8),
}
WINDOWS = 20


def roll(model, X, y):
    """The window moves on a row at a time, and then back, so that it can be run again."""
    starts, n = [*range(WINDOWS // 2), *range(WINDOWS // 2, 0, -1)], len(y) - WINDOWS
    return [model.fit(X[start : start + n], y[start : start + n]).coef_ for start in starts]


def warm():
    columns = "warm, ms", "cold, ms", "ratio", "target", "largest difference"
    heading("A fit whose window has moved by one row", "model", "data", *columns)
    for (label, model), (n, p) in product(ROLLING.items(), [(250, 50), (750, 100), (1000, 500)]):
        X, y = make_data(n + WINDOWS, p, 0.5)
        y /= 20
        ours, found = timed_once_compiled(roll, clone(model).set_params(warm_start=True), X, y)
        theirs, expected = timed(roll, model, X, y)
        cells = figure(ours / WINDOWS), figure(theirs / WINDOWS), *verdict(theirs / ours, 3)
        row(label, f"{n:,}×{p}", *cells, f"{np.abs(np.subtract(found, expected)).max():.0e}")


PARTS = {
    "sparse": sparse_ridge,
    "dense": dense_ridge,
    "loo": leave_one_out,
    "forms": forms,
    "warm": warm,
}

if __name__ == "__main__":
    for name in [word for word in sys.argv[1:] if word != "--cpu"] or PARTS:
        PARTS[name]()
