"""A long seeded run over awkward random problems: `python tests/fuzz.py [first] [count]`.

Each fit's loss is recomputed from its predictions, and every third convex fit is solved again
by another solver: neither's dual bound may exceed the other's objective.
"""

import faulthandler
import sys
import warnings
from collections import Counter

import cvxpy as cp
import numpy as np
from sklearn.base import clone

import convexreg as cr


def awkward_data(rng):
    n, p = rng.integers(2, 30), rng.integers(1, 25)
    kind = rng.integers(5)
    if kind == 0:
        X = rng.integers(0, 2, (n, p)).astype(float)
    elif kind == 1:
        X = np.eye(p)[rng.integers(0, p, n)]
    elif kind == 2:
        X = rng.integers(-2, 3, (n, 3)) @ rng.integers(-1, 2, (3, p)).astype(float)
    elif kind == 3:
        X = rng.normal(size=(n, 1)) + 10.0 ** -rng.integers(1, 4) * rng.normal(size=(n, p))
    else:
        X = rng.normal(size=(n, p))
    if rng.random() < 0.4:
        X = X[:, rng.integers(0, p, p)] * rng.choice([-1, 1], p)
    exact = X @ (rng.integers(-1, 2, p) * (rng.random(p) < 0.4))
    y = [exact, exact + rng.normal(size=n), rng.integers(0, 3, n)][rng.integers(3)]
    weights = np.r_[1, rng.integers(0, 4, n - 1)] if rng.random() < 0.25 else None
    return X, y * 10.0 ** rng.choice([0, 0, 0, -6, 6]), weights


def awkward_model(rng, X, y, weights):
    p = X.shape[1]
    models = [
        cr.Lasso(),
        cr.Lasso(),
        cr.Lasso(penalty_weights=rng.choice([0, 1, 1, 3, np.inf], p)),
        cr.Lasso(constraints=lambda b: [b >= 0]),
        cr.Lasso(constraints=lambda b: [cp.sum(b) == 0]),
        cr.Ridge(penalty_weights=rng.choice([0, 1, 1, 3], p)),
        cr.Ridge(),
        cr.ElasticNet(l1_ratio=rng.choice([0.1, 0.5, 0.99])),
        cr.AdaptiveLasso(),
        cr.Garrote(),
        cr.RelaxedLasso(phi=rng.choice([0, 0.5])),
        cr.GroupLasso(groups=rng.integers(0, 5, p), l1_ratio=rng.choice([0, 0.5])),
        cr.FusedLasso(l1_ratio=rng.choice([0, 0.5])),
        cr.GeneralizedLasso(D=rng.integers(-1, 2, (rng.integers(1, 2 * p + 1), p))),
        cr.Bridge(gamma=rng.choice([0.5, 1.5, 3])),
        cr.SmoothLasso(kind=rng.choice(["sqrt", "huber"])),
        cr.SCAD(),
        cr.MCP(),
        cr.Dantzig(),
        cr.Regression(penalty=cp.norm_inf),
        cr.OLS(),
        cr.BestSubset(k=int(rng.integers(0, min(p, 4) + 1))),
    ]
    model = models[rng.integers(len(models))]
    model.set_params(fit_intercept=rng.random() < 0.8, standardize=rng.random() < 0.7)
    if not isinstance(model, cr.Shrinkage):
        return model
    if model.penalized_only or rng.random() < 0.5:
        grid = model.grid(model.problem(model.prepare(X, y, weights)))
        return model.set_params(lam=rng.choice([*grid[::9], 0]))
    return model.set_params(s=rng.choice([0, 0.01, 0.25, 0.5, 0.9, 1, 1.5]))


def check(seed):
    """Raises if the problem with this seed is answered wrongly; returns the fit's status."""
    rng = np.random.default_rng(seed)
    X, y, weights = awkward_data(rng)
    fit = awkward_model(rng, X, y, weights).fit(X, y, weights)
    proof, row_weights = fit.certificate_, np.ones(len(y)) if weights is None else weights
    scale = row_weights @ y**2 + 1e-300
    assert max(proof.gap, proof.kkt, proof.violation) <= 1e-6, proof
    if not isinstance(fit, cr.Shrinkage) or fit.penalized_only:
        return proof.status
    if not isinstance(fit, cr.Dantzig):
        loss = row_weights @ (y - fit.predict(X)) ** 2 / 2
        objective = loss + (fit.lam or 0) * fit.t_
        assert abs(objective - proof.primal) <= 1e-8 * scale, (fit, objective, proof)
    if seed % 3 == 0:
        other = clone(fit).set_params(solver="scs" if proof.solver == "clarabel" else "clarabel")
        try:
            second = other.fit(X, y, weights).certificate_
        except cr.SolverError:
            return f"{proof.status}; the second solver declined"
        slack = 1e-6 * max(scale, proof.primal) if proof.basis != "closed form" else 1e-8 * scale
        if isinstance(fit, cr.Dantzig):
            slack = 1e-5 * max(proof.primal, scale**0.5)
        assert proof.dual <= second.primal + slack, (fit, proof, second)
        assert second.dual <= proof.primal + slack, (fit, proof, second)
    return proof.status


if __name__ == "__main__":
    first, count = (int(argument) for argument in [*sys.argv[1:], 0, 10_000][:2])
    warnings.simplefilter("error", RuntimeWarning)
    outcomes = Counter()
    for seed in range(first, first + count):
        faulthandler.dump_traceback_later(60, exit=True)  # a hang ends the run, and shows where
        try:
            outcomes[check(seed)] += 1
        except cr.SolverError:
            outcomes["refused, for want of a proof"] += 1
            print(seed, "refused", flush=True)
        except Exception as error:
            outcomes[type(error).__name__] += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
    print(dict(outcomes))
    sys.exit(any(name.endswith(("Error", "Warning")) for name in outcomes))
