"""Times adelie for peers.py, in an environment with NumPy 1. glmnet.R describes the exchange."""

import logging
import signal
import sys
import time
from contextlib import suppress

import adelie
import numpy as np


def solve(Z, y, variant, **options):
    """The variant is "gram", or a number of threads."""
    if variant == "gram":
        gram = np.asfortranarray(Z.T @ Z / len(y))
        # This solver's tolerance is absolute, where the other's is a share of y's variance.
        options["tol"] *= y.var()
        return adelie.gaussian_cov(gram, y @ Z / len(y), rdev_tol=0, **options)
    glm = adelie.glm.gaussian(y)
    return adelie.grpnet(Z, glm, intercept=False, n_threads=int(variant), adev_tol=1, **options)


logging.disable()
# adelie heeds Ctrl-C, so the cap acts as one, and spares this process a slow restart.
signal.signal(signal.SIGALRM, signal.default_int_handler)
print("ready", flush=True)
for line in sys.stdin:
    folder, variant, *numbers = line.split("\t")
    n, p, count, tol, group_size, l1_ratio, cap = map(float, numbers)
    alphas, y, Z = np.split(np.fromfile(f"{folder}/in"), [int(count), int(count + n)])
    Z, times = Z.reshape(int(p), int(n)).T, []
    options = {"lmda_path": alphas, "groups": np.arange(0, int(p), int(group_size)), "tol": tol}
    options |= {"alpha": l1_ratio, "max_iters": 10**8, "early_exit": False, "progress_bar": False}
    while sum(times) < 0.02:
        started = time.perf_counter()
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, cap)
            state = solve(Z, y, variant, **options)
            signal.setitimer(signal.ITIMER_REAL, 0)
        times.append(time.perf_counter() - started)
    if min(times) < cap:
        state.betas.toarray().tofile(f"{folder}/out")
    print(min(times), flush=True)
