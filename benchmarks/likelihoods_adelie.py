"""Times adelie for likelihoods.py, with NumPy 1. likelihoods.R describes the exchange."""

import logging
import sys
import time

import adelie
import numpy as np

FAMILIES = {"binomial": adelie.glm.binomial, "poisson": adelie.glm.poisson}
FAMILIES["cox"] = lambda y: adelie.glm.cox(np.zeros(len(y)), y[:, 0].copy(), y[:, 1].copy())
FAMILIES |= {"multinomial": adelie.glm.multinomial, "mgaussian": adelie.glm.multigaussian}

logging.disable()
print("ready", flush=True)
for line in sys.stdin:
    folder, family, _, *sizes, tol = line.split("\t")
    n, p, count, responses, group_size = map(int, sizes)
    alphas, y, Z = np.split(np.fromfile(f"{folder}/in"), [count, count + n * responses])
    options = {"lmda_path": alphas, "groups": np.arange(0, p, group_size), "tol": float(tol)}
    options |= {"irls_tol": float(tol), "max_iters": 10**8, "early_exit": False}
    options["intercept"] = family != "cox"
    if several := family in ("multinomial", "mgaussian"):  # it divides the loss by their number
        options |= {"lmda_path": alphas / responses, "penalty": np.ones(p)}
    glm = FAMILIES[family](np.ascontiguousarray(y.reshape(responses, n).T.squeeze()))
    started = time.process_time()
    state = adelie.grpnet(Z.reshape(p, n).T, glm, progress_bar=False, **options)
    seconds = time.process_time() - started
    rows = responses if several else 1
    slopes = state.betas.toarray().reshape(-1, p, rows).swapaxes(1, 2)
    np.dstack([state.intercepts.reshape(-1, rows), slopes]).tofile(f"{folder}/out")
    print(seconds, flush=True)
