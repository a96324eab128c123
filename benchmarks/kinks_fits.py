"""Single fits of trends, images, fused and quantile models, against CVXPY and quantreg.

    python benchmarks/kinks_fits.py SEED [WORD ...]

The words choose rows by name. Times are processor seconds on one thread, certificate included.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cvxpy as cp
import numpy as np
from common import best_time, make_data, standardized
from scipy import sparse
from threadpoolctl import threadpool_limits

import convexreg as cr


def ours(model, X, y):
    """After a first fit, which loads or compiles the kernels."""
    model.fit(X, y)
    return best_time(lambda: model.fit(X, y).certificate_.primal, clock=time.process_time)


def by_hand(objective):
    return best_time(
        lambda: cp.Problem(cp.Minimize(objective())).solve(cp.CLARABEL), clock=time.process_time
    )


def broken_line(rng, n):
    """Its slope changes every 250 points or so."""
    bends = rng.normal(size=n) * (rng.random(n) < 1 / 250)
    slopes = 0.02 * bends[np.maximum.accumulate(np.arange(n) * (bends != 0))]
    return np.cumsum(slopes) + rng.normal(size=n)


def regression(rng, n, p):
    return standardized(*make_data(n, p, 0.5, rng))


def denoise(y, D, lam):
    model = cr.GeneralizedLasso(D=D, lam=lam, fit_intercept=False)
    return ours(model, sparse.eye_array(len(y), format="csc"), y)


def denoising_race(y, D, lam):
    b = cp.Variable(len(y))
    return denoise(y, D, lam), by_hand(lambda: cp.sum_squares(y - b) / 2 + lam * cp.norm1(D @ b))


def trend(rng, n):
    return denoising_race(broken_line(rng, n), cr.differences(n, 2), 1000.0)


def image(rng, side):
    rows, columns = np.mgrid[:side, :side] / side
    picture = rng.normal(scale=0.3, size=(side, side))
    for row, column, radius in rng.uniform(0.1, [0.9, 0.9, 0.3], (5, 3)):
        picture += np.hypot(rows - row, columns - column) < radius
    return denoising_race(picture.ravel(), cr.grid_differences(picture.shape), 0.4)


def fused(rng, n, p):
    (X, y), b, b0, lam = regression(rng, n, p), cp.Variable(p), cp.Variable(), n / 5
    return ours(cr.FusedLasso(lam=lam), X, y), by_hand(
        lambda: cp.sum_squares(y - b0 - X @ b) / 2 + lam * (cp.norm1(b) + cp.tv(b)) / 2
    )


def quantile(rng, n, p):
    (X, y), lam = regression(rng, n, p), n**0.5 / 2
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([y, X.T]).tofile(file.name)
        script = Path(__file__).with_name("quantreg.R")
        command = ["Rscript", script, file.name, *map(str, (n, p, 0.5, lam, 5))]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        theirs = subprocess.check_output(command, env=one_thread, text=True)
    model = cr.Lasso(lam=lam, loss=cr.losses.Quantile(0.5))
    return ours(model, X, y), tuple(map(float, theirs.split()))


RACES = {
    "trend, 5,000 points, CVXPY": lambda rng: trend(rng, 5_000),
    "trend, 100,000 points, CVXPY": lambda rng: trend(rng, 100_000),
    "image, 256 x 256, CVXPY": lambda rng: image(rng, 256),
    "fused, 200 x 2,000, CVXPY": lambda rng: fused(rng, 200, 2000),
    "quantile, 2,000 x 200, quantreg": lambda rng: quantile(rng, 2000, 200),
    "quantile, 200 x 1,000, quantreg": lambda rng: quantile(rng, 200, 1000),
}


def million(rng):
    """It goes first, so that the process's peak memory is its own."""
    times = [denoise(broken_line(rng, n), cr.differences(n, 2), 1000.0)[0] for n in (10**5, 10**6)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform != "darwin" or 2**-10)
    print(
        f"trend, a million points: {times[1]:.2f} s, {times[1] / times[0]:.1f} times that of "
        f"100,000; peak memory {peak / 2**20:.2f} GB\n"
    )


def main(seed, words):
    def chosen(name):
        return not words or any(word in name for word in words)

    if chosen("million"):
        million(np.random.default_rng(seed))
    print(f"{'fit and peer':34}{'ours, s':>9}{'peer, s':>9}{'ratio':>8}  peer's excess objective")
    for name in filter(chosen, RACES):
        (time_taken, value), (peer_time, peer_value) = RACES[name](np.random.default_rng(seed))
        figures = f"{time_taken:9.4f}{peer_time:9.3f}{peer_time / time_taken:8.1f}"
        print(f"{name:34}{figures}  {peer_value / value - 1:.0e}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(int(sys.argv[1]), sys.argv[2:])
