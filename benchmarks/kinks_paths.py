"""Paths under constraints, fusion and other losses, against the plain lasso and against peers.

    OMP_NUM_THREADS=1 python benchmarks/kinks_paths.py SEED [--classo PYTHON] [--release FOLDER]

Each of our times is a whole call for 100 λ: the data's checks, the grid and the certificate. A peer
gets the standardized columns and our grid for free. `excess` is its worst objective above ours,
over the null loss.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cvxpy as cp
import numpy as np
from common import best_time, make_data, standardized

import convexreg as cr

TALL, WIDE = (2_000, 200), (200, 2_000)
CONSTRAINTS = {
    "sum to zero": lambda b: [cp.sum(b) == 0],
    "box": lambda b: [b >= -0.5, b <= 0.5],
    "simplex": lambda b: [cp.sum(b) == 1, b >= 0],
}
QUANTILE, DELTA, GAP = 0.3, 3.0, 1e-6

# Each peer reads X, y and the levels from its folder, and leaves its seconds and coefficients.
PYTHON = """
import time, numpy as np
X, y, lams = (np.loadtxt(name) for name in ("X", "y", "lams"))
{}
seconds = []
while len(seconds) < 3 and sum(seconds) < 5:
    started = time.perf_counter()
    coefs = run()
    seconds.append(time.perf_counter() - started)
np.savetxt("coefs", np.real(coefs)), np.savetxt("seconds", [min(seconds)])
"""
C_LASSO = """
from classo.compact_func import pathlasso
sums = np.loadtxt("sums", ndmin=2)
run = lambda: pathlasso((X, sums, y), 2 * lams, true_lam=True)[0]
"""
RELEASE = """
import convexreg as cr
run = lambda: cr.Dantzig().path(X, y, lams=lams).coefs
"""
QUANTREG = f"""
suppressMessages(library(quantreg))
X <- cbind(1, as.matrix(read.table("X"))); y <- scan("y", quiet = TRUE)
fit <- function(lam) rq.fit.lasso(X, y, {QUANTILE}, c(0, rep(2 * lam, ncol(X) - 1)))$coefficients
seconds <- system.time(coefs <- sapply(scan("lams", quiet = TRUE), fit))[["elapsed"]]
write.table(t(coefs), "coefs", row.names = FALSE, col.names = FALSE); write(seconds, "seconds")
"""


def outside(command, script, environment=None, **arrays):
    """A peer's seconds and coefficients, from a process of its own."""
    with tempfile.TemporaryDirectory() as name:
        for key, array in arrays.items():
            np.savetxt(Path(name) / key, array)
        settings = {"cwd": name, "env": os.environ | (environment or {}), "text": True}
        subprocess.run([command, "-"], input=script, check=True, **settings)
        return float(np.loadtxt(Path(name) / "seconds")), np.loadtxt(Path(name) / "coefs", ndmin=2)


def report(what, shape, seconds, against, other, excess=None):
    ratio = (
        f"{seconds / other:.1f}× its time" if excess is None else f"{other / seconds:.1f}× faster"
    )
    print(
        f"{what:12} {shape[0]:>5,} × {shape[1]:<5,} {1e3 * seconds:7.1f} ms   "
        f"{against:28} {1e3 * other:11,.1f} ms   {ratio}"
        + ("" if excess is None else f"; excess {excess:.0e}"),
        flush=True,
    )


def timed(model, X, y):
    seconds, path = best_time(lambda: model.path(X, y), 0.5)
    if path.solver not in ("homotopy", "pivoting"):
        print(f"{model} fell back on {path.solver}.")
    return seconds, path


def excess(path, losses, coefs, points=slice(None)):
    theirs = losses + path.lams[points] * np.abs(coefs).sum(axis=1)
    return (theirs - (path.losses + path.lams * path.ts)[points]).max() / path.losses[0]


def constrained(shape, options):
    X, y = make_data(*shape, 0.5, options.seed)
    models = {name: cr.Lasso(constraints=rules) for name, rules in CONSTRAINTS.items()}
    models |= {"fused": cr.FusedLasso()} if shape == TALL else {}
    for name, model in models.items():
        plain, (seconds, path) = timed(cr.Lasso(), X, y)[0], timed(model, X, y)
        report(name, shape, seconds, "the plain lasso", plain)
        if name == "sum to zero" and not options.classo:
            print("c-lasso is skipped: --classo names no Python that has it.")
        elif name == "sum to zero":
            Z, centred = standardized(X, y)
            given = {"X": Z, "y": centred, "lams": path.lams, "sums": 1 / X.std(axis=0)[None]}
            other, coefs = outside(options.classo, PYTHON.format(C_LASSO), **given)
            losses = np.square(centred - coefs @ Z.T).sum(axis=1) / 2
            report(name, shape, seconds, "c-lasso", other, excess(path, losses, coefs))


def quantile(shape, options):
    ask = ["Rscript", "-e", "library(quantreg)"]
    if not shutil.which("Rscript") or subprocess.run(ask, capture_output=True).returncode:
        return print("quantreg is skipped: R or the package is not installed.")
    X, y = make_data(*shape, 0.5, options.seed)
    loss, Z = cr.losses.Quantile(QUANTILE), standardized(X, y)[0]
    seconds, path = timed(cr.Lasso(loss=loss), X, y)
    points = np.arange(5, 100, 10) if shape == TALL else np.array([50])
    other, coefs = outside("Rscript", QUANTREG, X=Z, y=y, lams=path.lams[points])
    losses = loss.value(y, coefs[:, :1] + coefs[:, 1:] @ Z.T).sum(axis=1)
    name, worst = (
        f"quantreg, from {len(points)} of its fits",
        excess(path, losses, coefs[:, 1:], points),
    )
    return report("quantile", shape, seconds, name, other * 100 / len(points), worst)


def huber(shape, options):
    """skglm runs at the loosest tolerance that proves the gap which we accept by default."""
    if importlib.util.find_spec("skglm") is None:
        return print("skglm is skipped: it is not installed.")
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    X, y = make_data(*shape, 0.5, options.seed)
    loss, Z = cr.losses.Huber(DELTA), standardized(X, y)[0]
    seconds, path = timed(cr.Lasso(loss=loss), X, y)

    def run(tol):
        solver = solvers.AndersonCD(tol=tol, fit_intercept=True, warm_start=True, max_iter=500)
        model, fits = GeneralizedLinearEstimator(datafits.Huber(DELTA), solver=solver), []
        for lam in path.lams:
            model.set_params(penalty=penalties.L1(lam / len(y))).fit(Z, y)
            fits.append([model.intercept_, *model.coef_])
        return np.array(fits)

    for tol in 10.0 ** -np.arange(4, 13):
        fits = run(tol)
        fitted = fits[:, :1] + fits[:, 1:] @ Z.T
        losses, slopes = loss.value(y, fitted).sum(axis=1), np.clip(y - fitted, -DELTA, DELTA)
        slopes -= slopes.mean(axis=1, keepdims=True)
        over = np.abs(slopes @ Z).max(axis=1) / path.lams, np.abs(slopes).max(axis=1) / DELTA
        slopes /= np.maximum(np.maximum(*over), 1.0)[:, None]
        primal = losses + path.lams * np.abs(fits[:, 1:]).sum(axis=1)
        gap = (primal - np.vecdot(slopes, y - slopes / 2)).max() / path.losses[0]
        if gap <= GAP:
            break
    other, name = best_time(lambda: run(tol))[0], f"skglm, at the gap {gap:.0e}"
    return report("huber", shape, seconds, name, other, excess(path, losses, fits[:, 1:]))


def dantzig(shape, options):
    if not options.release:
        return print("Release 0.1.0 is skipped: --release names no folder that holds it.")
    X, y = standardized(*make_data(*shape, 0.5, options.seed))
    seconds, path = timed(cr.Dantzig(), X, y)
    there = {"PYTHONPATH": str(options.release.resolve())}
    other, coefs = outside(sys.executable, PYTHON.format(RELEASE), there, X=X, y=y, lams=path.lams)
    worst = (np.abs(coefs).sum(axis=1) - path.ts).max() / path.ts.max()
    return report("dantzig", shape, seconds, "release 0.1.0", other, worst)


if __name__ == "__main__":
    races = {race.__name__: race for race in (constrained, quantile, huber, dantzig)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--classo", help="a Python that has c-lasso, which needs NumPy 1")
    parser.add_argument("--release", type=Path, help="a checkout of release 0.1.0")
    parser.add_argument("--only", choices=races, nargs="+", default=list(races))
    options = parser.parse_args()
    for name in options.only:
        for shape in (TALL,) if name == "dantzig" else (TALL, WIDE):
            races[name](shape, options)
