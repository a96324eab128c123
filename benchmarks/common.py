"""The benchmarks' data and clock."""

import time

import numpy as np
from scipy.signal import lfilter

# Rows, columns, and the correlation of neighbouring columns.
SHAPES = [
    (20, 8, 0.5),
    (442, 10, 0.5),
    (20_000, 300, 0.5),
    (1_000, 1_000, 0.5),
    (200, 20_000, 0.5),
    (500, 2_000, 0.95),
]


def make_data(n, p, rho, seed=0, signal_to_noise=3.0):
    """AR(1) columns, and up to 20 evenly spaced true coefficients of 1."""
    rng = np.random.default_rng(seed)
    shocks = rng.normal(size=(n, p))
    shocks[:, 1:] *= np.sqrt(1 - rho**2)
    X = np.ascontiguousarray(lfilter([1], [1, -rho], shocks, axis=1))
    signal = X[:, np.linspace(0, p - 1, min(p // 2, 20)).astype(int)].sum(axis=1)
    return X, signal + rng.normal(size=n) * signal.std() / np.sqrt(signal_to_noise)


def standardized(X, y):
    """What a peer is given, outside its timing: standardized columns in Fortran order."""
    return np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0)), y - y.mean()


def best_time(work, budget=1.0, clock=time.perf_counter):
    """The least time in seconds, and the result. A first run is untimed unless it is long."""
    time.sleep(0.15)  # lets the threads of the previous contestant's BLAS stop spinning
    times = []
    while not times or sum(times) < budget or (len(times) < 4 and sum(times) < 3 * budget):
        started = clock()
        result = work()
        times.append(clock() - started)
    return min(times[1:] or times), result
