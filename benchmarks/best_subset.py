"""BestSubset against R's leaps, SCIP and L0BnB, and on problems at the edge of what it can prove.

    python benchmarks/best_subset.py peers [--diabetes64 FILE] [--only NAME]
    python benchmarks/best_subset.py wide --l0bnb PYTHON
    python benchmarks/best_subset.py hard [--diabetes64 FILE]
    python benchmarks/best_subset.py tracking [--seed SEED]

`peers` needs Rscript with leaps. L0BnB needs NumPy 1, so PYTHON is another environment's. FILE is
the quadratic diabetes design of Efron et al. (2004), from the R package lars, as a CSV with a
column y.
"""

import argparse
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from common import best_time, standardized

import convexreg as cr

# Rows, columns, correlation of neighbours, signal-to-noise, k. There are k true columns.
PROBLEMS = [
    (100, 20, 0.5, 2, 5),
    (100, 40, 0.5, 1, 10),
    (200, 60, 0.7, 1, 8),
    (200, 50, 0.8, 0.7, 15),
    (500, 100, 0.5, 2, 10),
    (2000, 300, 0.5, 1, 10),
]
LEAPS = """
arguments <- commandArgs(TRUE); library(leaps)
data <- as.matrix(read.csv(arguments[1], header = FALSE)); X <- data[, -1]; y <- data[, 1]
runs <- 0; started <- Sys.time()
while ((seconds <- as.numeric(Sys.time() - started, units = "secs")) < 0.5) {
  fit <- regsubsets(X, y, nvmax = as.integer(arguments[2]), really.big = TRUE); runs <- runs + 1
}
started <- Sys.time(); for (run in 1:20) coef(fit, seq_len(as.integer(arguments[2])))
fitting <- as.numeric(Sys.time() - started, units = "secs") / 20
cat(sprintf("%.15g", c(seconds / runs, fitting, fit$ress[-1, 1])))
"""
# Its objective is ours on unit columns and a unit y. It is told the true coefficients, as a warm
# start and for its bound M on them, which it assumes and does not prove.
L0BNB = """
import sys, time, numpy as np
from l0bnb import BNBTree
data = np.load(sys.argv[1]); X, y = data["X"], data["y"]
lam, ridge, limit = map(float, sys.argv[2:])
def solve(X, y):
    started = time.perf_counter()
    X, y = np.asfortranarray(X - X.mean(axis=0)), y - y.mean()
    X /= np.linalg.norm(X, axis=0); scale = y @ y
    truth = np.zeros(X.shape[1])
    truth[np.linspace(0, len(truth) - 1, 10).astype(int)] = (len(y) / scale) ** 0.5
    found = BNBTree(X, y / scale**0.5).solve(
        lam / scale, ridge / len(y), 1.5 * truth.max(), warm_start=truth, time_limit=limit
    )
    return time.perf_counter() - started, found.cost * scale, found.gap
solve(X[:, ::1111], y)  # compiles
runs = [solve(X, y)]
print(*min(runs + [solve(X, y) for _ in range(2 * (runs[0][0] < 2))]))
"""


def make_data(n, p, rho, signal_to_noise, k, seed=0):
    """AR(1) columns, and k evenly spaced true coefficients of 1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    signal = X[:, np.linspace(0, p - 1, k).astype(int)].sum(axis=1)
    return X, signal + rng.normal(size=n) * signal.std() / np.sqrt(signal_to_noise)


def read_diabetes64(file):
    table = pd.read_csv(file)
    return table.drop(columns="y").to_numpy(), table.y.to_numpy()


def leaps(X, y, k, limit, folder):
    """Seconds and the RSS of each size, or None if it needs more than `limit`."""
    np.savetxt(folder / "data.csv", np.column_stack([y, X]), delimiter=",")
    (folder / "leaps.R").write_text(LEAPS)
    command = ["Rscript", folder / "leaps.R", folder / "data.csv", str(k)]
    try:  # two more seconds, for starting R and reading the file
        seconds, fitting, *rss = map(
            float, subprocess.check_output(command, timeout=limit + 2).split()
        )
    except subprocess.TimeoutExpired:
        return None
    print(f"  (leaps needs {fitting * 1e3:.2f} ms more for the coefficients)")
    return seconds, rss


def scip(X, y, k, limit):
    """The same for size k alone, by a big-M model as one would write it by hand."""
    Z, centred = standardized(X, y)
    beta, chosen = cp.Variable(Z.shape[1]), cp.Variable(Z.shape[1], boolean=True)
    big_m = 2 * np.abs(np.linalg.lstsq(Z, centred)[0]).max()
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(Z @ beta - centred) / centred.var()),
        [cp.abs(beta) <= big_m * chosen, cp.sum(chosen) <= k],
    )
    data, chain, _ = problem.get_problem_data("SCIP")
    found = chain.solve_via_data(problem, data, solver_opts={"limits/time": limit})
    if found["scip_status"] != "optimal":
        return None
    return found["solve_time"], [found["value"] * centred.var()]


def peers(options, folder):
    problems = {f"{n}x{p}": (*make_data(n, p, *rest), rest[-1]) for n, p, *rest in PROBLEMS}
    if options.diabetes64:
        problems["diabetes64"] = (*read_diabetes64(options.diabetes64), 8)
    for name, (X, y, k) in problems.items():
        if options.only not in (None, name):
            continue
        ours, path = best_time(lambda: cr.BestSubset().path(X, y, ks=range(1, k + 1)))  # noqa: B023
        assert path.gaps.max() < 1e-9
        limit = max(15, 1050 * ours)
        with ThreadPoolExecutor() as pool:  # each peer uses one core
            in_r = pool.submit(leaps, X, y, k, limit, folder)
            results = {"SCIP": scip(X, y, k, limit), "leaps": in_r.result()}
        line = f"{name}, k = {k}: {ours * 1e3:.2f} ms"
        for peer, result in results.items():
            seconds, sign = (limit, "> ") if result is None else (result[0], "")
            if result is not None:
                np.testing.assert_allclose(2 * path.losses[-len(result[1]) :], result[1], rtol=1e-5)
            line += f"; {peer} {sign}{seconds:.4g} s ({sign}{seconds / ours:,.1f}×)"
        print(line, flush=True)


def wide(options, folder):
    lam = 100.0
    for signal_to_noise, ridge in [(5, 100), (5, 40), (5, 20), (10, 10), (5, 10)]:
        X, y = make_data(1000, 10_000, 0.1, signal_to_noise, 10)
        np.savez(folder / "data.npz", X=X, y=y)
        command = [options.l0bnb, "-c", L0BNB, folder / "data.npz", str(lam), str(ridge), "10"]
        theirs, cost, their_gap = map(float, subprocess.check_output(command).split()[-3:])
        # L0BnB's gap is a share of the objective, 1% by default. Ours is of the null loss.
        gap = 0.01 * cost / (len(y) * y.var() / 2)
        model = cr.BestSubset(lam=lam, ridge=ridge, time_limit=10, tol=1)  # the gap alone stops it
        model.set_params(solver_options={"gap": gap, "progress": False})
        ours, fit = best_time(lambda: model.fit(X, y), 0.5)  # noqa: B023
        proof = fit.certificate_
        print(
            f"signal-to-noise {signal_to_noise}, ridge {ridge}: {ours:.3f} s, objective "
            f"{proof.primal:.3f}, gap {1 - proof.dual / proof.primal:.2%}; L0BnB {theirs:.3f} s, "
            f"{cost:.3f}, {their_gap:.2%} ({theirs / ours:.1f}×)",
            flush=True,
        )


def hard(options, folder):
    for seed in range(5):
        X, y = make_data(300, 100, 0.7, 0.5, 10, seed)
        seconds, fit = best_time(lambda: cr.BestSubset(k=10).fit(X, y))  # noqa: B023
        print(f"300x100, seed {seed}: {seconds:.2f} s, {fit.certificate_.status}", flush=True)
    if options.diabetes64:
        X, y = read_diabetes64(options.diabetes64)
        model = cr.BestSubset(time_limit=None, solver_options={"progress": False})
        started = time.perf_counter()
        path = model.path(X, y, ks=range(1, 65))
        print(f"diabetes64, all sizes: {time.perf_counter() - started:.1f} s, {path}")


def make_returns(n, p, seed):
    """Daily returns from a market and four more factors, and an index of unequal weights."""
    rng = np.random.default_rng(seed)
    loadings = np.vstack([rng.uniform(0.5, 1.5, p), 0.4 * rng.normal(size=(4, p))])
    X = 0.01 * rng.normal(size=(n, 5)) @ loadings
    X += rng.normal(size=(n, p)) * rng.uniform(0.01, 0.025, p)
    weights = rng.lognormal(0, 1.5, p)
    return X, X @ weights / weights.sum() + 1e-4 * rng.normal(size=n)


def tracking(options, folder):
    """10 of 100 assets, long only and fully invested, against a search with Σβ = 1 as a row."""
    first = int(options.seed or np.random.default_rng().integers(10**6))
    settings = {"k": 10, "fit_intercept": False, "solver_options": {"progress": False}}
    invested = cr.BestSubset(**settings, constraints=lambda b: [b >= 0, cp.sum(b) == 1])
    invested.fit(*make_returns(50, 12, 0))  # compiles
    for seed in range(first, first + 5):
        X, y = make_returns(750, 100, seed)
        heavy = np.vstack([X, np.full(100, 100.0)]), np.append(y, 100.0)
        ours, fit = best_time(lambda: invested.fit(X, y), 0.3)  # noqa: B023
        theirs, free = best_time(lambda: cr.BestSubset(**settings).fit(*heavy), 0.3)  # noqa: B023
        assert fit.certificate_.status == "optimal"
        assert free.certificate_.dual <= fit.certificate_.primal  # that one is a relaxation
        print(
            f"seed {seed}: {ours:.3f} s; with a heavy row {theirs:.3f} s, "
            f"{free.certificate_.status} (ratio {ours / theirs:.2f}); the same assets: "
            f"{fit.selected_ == free.selected_}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"peers": peers, "wide": wide, "hard": hard, "tracking": tracking}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=parts)
    for option in ("--diabetes64", "--l0bnb", "--only", "--seed"):
        parser.add_argument(option)
    options = parser.parse_args()
    if options.part == "wide" and not options.l0bnb:
        parser.error("wide needs --l0bnb")
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](options, Path(folder))
