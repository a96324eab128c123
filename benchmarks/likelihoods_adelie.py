"""Times adelie for likelihoods.py, with NumPy 1. likelihoods.R describes the exchange."""

import logging
import sys
import time

import adelie
import numpy as np

FAMILIES = {"binomial": adelie.glm.binomial, "poisson": adelie.glm.poisson}
FAMILIES["cox"] = lambda y: adelie.glm.cox(np.zeros(len(y)), y[:, 0].copy(), y[:, 1].copy())

logging.disable()
print("ready", flush=True)
for line in sys.stdin:
    folder, family, _, *sizes, tol = line.split("\t")
    n, p, count, responses, group_size = map(int, sizes)
    alphas, y, Z = np.split(np.fromfile(f"{folder}/in"), [count, count + n * responses])
    options = {"lmda_path": alphas, "groups": np.arange(0, p, group_size), "tol": float(tol)}
    options |= {"irls_tol": float(tol), "max_iters": 10**8, "early_exit": False}
    options["intercept"] = family != "cox"
    glm = FAMILIES[family](y.reshape(responses, n).T.squeeze())
    started = time.process_time()
    state = adelie.grpnet(Z.reshape(p, n).T, glm, progress_bar=False, **options)
    seconds = time.process_time() - started
    np.column_stack([state.intercepts, state.betas.toarray()]).tofile(f"{folder}/out")
    print(seconds, flush=True)
