"""Writes the pickles of a release, and what each answered, to a zip file.

With the release on the path, and from standard input so that no function records a file name:

    python - 0.1.0.zip < make.py                             # Python 3.11, the oldest dependencies
    python - 0.1.0-python3.13.zip lasso_constrained < make.py   # only the cases named
"""

import json
import pickle
import sys
import zipfile

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold

import convexreg as cr

STEPS = np.arange(24.0)
Z = np.column_stack([(j + 1) * np.sin(STEPS**2 * (j + 1) / 7 + j) + j for j in range(4)])
y = 2 + Z @ [3, -1, 0, 0.2] + np.cos(STEPS**3) + (STEPS % 3 == 1)
X = pd.DataFrame(Z, columns=list("abcd")).assign(site=pd.Categorical(list("uvw") * 8))
WEIGHTS = 1 + STEPS % 4


def models():
    """Each is fitted to X and y."""
    floor = -0.5
    return {
        "ols": cr.OLS(),
        "ridge": cr.Ridge(lam=2.0, fit_intercept=False),
        "lasso": cr.Lasso(t=3.0, penalty_weights=pd.Series({"a": 0.0, "c": np.inf})),
        "lasso_constrained": cr.Lasso(lam=2.0, constraints=lambda b: [b >= floor, cp.sum(b) <= 3]),
        "elastic_net": cr.ElasticNet(s=0.5, l1_ratio=0.7),
        "smooth_lasso": cr.SmoothLasso(lam=2.0, kind="huber"),
        "regression": cr.Regression(
            lam=2.0, penalty=cp.norm1, loss=lambda y, fit: cp.huber(y - fit), solver="clarabel"
        ),
        "group_lasso": cr.GroupLasso(lam=3.0, groups=[0, 0, 1, 1, 2], l1_ratio=0.2),
        "fused_lasso": cr.FusedLasso(lam=2.0),
        "generalized_lasso": cr.GeneralizedLasso(lam=2.0, D=np.diff(np.eye(6), axis=0)),
        "adaptive_lasso": cr.AdaptiveLasso(lam=1.0, pilot=cr.Ridge(lam=1.0)),
        "garrote": cr.Garrote(lam=1.0),
        "relaxed_lasso": cr.RelaxedLasso(lam=8.0, phi=0.3),
        "scad": cr.SCAD(lam=4.0),
        "mcp": cr.MCP(lam=4.0),
        "bridge": cr.Bridge(lam=2.0),
        "dantzig": cr.Dantzig(lam=3.0),
        "best_subset": cr.BestSubset(k=2, keep=["c"]),
        "best_subset_ruled": cr.BestSubset(k=2, selection_constraints=lambda z: [z[0] + z[1] <= 1]),
        "stepwise": cr.Stepwise(criterion="bic"),
        "tuned": cr.Tuned(cr.Lasso(), cv=KFold(3), grid=[0.5, 4.0, 20.0], rule="1se"),
        "tuned_grid": cr.Tuned(
            cr.ElasticNet(), cr.criteria.EBIC(), grid={"l1_ratio": [0.3, 0.9], "lam": [1.0, 9.0]}
        ),
        "tuned_function": cr.Tuned(cr.Ridge(), cr.criteria.GIC(lambda n: n**0.5), grid=[1.0, 9.0]),
        "tuned_subset": cr.Tuned(cr.BestSubset(), "bic"),
        "tuned_with_failures": cr.Tuned(
            cr.Lasso(constraints=lambda b: [b[0] >= 2]), over="t", grid=[0.1, 5.0]
        ),
    }


def results():
    """Each is made by calling it."""
    lasso, studies = cr.Lasso(t=3.0), cr.studies
    scenario = cr.Scenario([1.0, 0.0], n=8, covariance=0.5, sigma=1.0)
    twins, holes = np.column_stack([Z, Z[:, 0]]), sparse.csr_array(Z * (Z > 1))
    free = cr.Lasso(lam=3.0, penalty_weights=[0, 1, np.inf, 2, 1])
    return {
        "path": lambda: cr.Lasso().path(X, y, n_points=4),
        "knots": lambda: cr.Lasso().knots(X, y),
        "subset_path": lambda: cr.BestSubset(keep=["c"]).path(X, y, n_best=2),
        "stepwise_path": lambda: cr.Stepwise().path(X, y),
        "forms": lambda: cr.compare_forms(cr.Lasso(), X, y, n_points=3),
        "subset_forms": lambda: cr.compare_forms(cr.BestSubset(), X, y),
        "duality": lambda: cr.Duality(lasso, X, y),
        "duality_weighted": lambda: cr.Duality(free, X, y, WEIGHTS),
        "duality_sparse": lambda: cr.Duality(lasso, holes, y, WEIGHTS),
        "duality_wide": lambda: cr.Duality(lasso, Z[:4], y[:4]),
        "duality_tied": lambda: cr.Duality(cr.Lasso(lam=1.0, fit_intercept=False), twins, y),
        "duality_streamed": lambda: cr.Duality(lasso, streamed(twins), y, WEIGHTS),
        "certificate": lambda: lasso.fit(X, y).certificate_,
        "summary": lambda: cr.OLS().fit(X, y).summary(),
        "bootstrap": lambda: cr.bootstrap(lasso, X, y, n_resamples=4),
        "benchmark": lambda: cr.benchmark_solvers(lasso, Z, y, ["homotopy", "clarabel"], repeats=1),
        "scenario": lambda: scenario,
        "simulation": lambda: cr.simulate(scenario, {"OLS": cr.OLS(), "lasso": lasso}, 3),
        "bias_variance": lambda: studies.bias_variance(2),
        "collinearity": lambda: studies.collinearity(4),
        "five_examples": lambda: studies.five_examples(2, examples=[1]),
        "lasso_consistency": lambda: studies.lasso_consistency(3, sizes=[20, 40]),
        "lasso_limit_law": lambda: studies.lasso_limit_law(5, sizes=[10]),
        "ols_normality": lambda: studies.ols_normality(5, sizes=[6]),
        "signal_plus_noise": lambda: studies.signal_plus_noise(2, n=20, bounds=[0.5, 1.0]),
        "subset_or_lasso": lambda: studies.subset_or_lasso(2, snrs=[1.0, 2.0], n=20, p=4, s=2),
    }


def streamed(rows):
    import dask.array

    return dask.array.from_array(rows, chunks=(10, -1))


def answers(thing):
    """Its public attributes, and what its methods return, as JSON data."""
    found = {name: value for name, value in vars(thing).items() if not name.startswith("_")}
    for name in ("scores_", "ranking", "standardized_coefs", "names", "t0", "unique"):
        if hasattr(thing, name):
            found[name] = getattr(thing, name)
    for name in ("to_frame", "summary", "f", "h", "h_tilde", "inclusion", "bias_variance"):
        if hasattr(thing, name):
            found[f"{name}()"] = getattr(thing, name)()
    if hasattr(thing, "predict"):
        found["predict()"] = thing.predict(X[X.columns[::-1]])
    if isinstance(thing, cr.Duality):
        found["dual_function()"] = thing.dual_function([0.5, 5.0])
        found["h(1)"] = thing.h(np.ones(len(thing.beta)))
    if isinstance(thing, cr.Scenario):
        found["draw()"] = thing.draw(0)
    if "summary()" in found and hasattr(found["summary()"], "tables"):
        found["summary()"] = found["summary()"].tables
    return as_json(found)


def as_json(value):
    if isinstance(value, pd.DataFrame):
        return as_json({"index": value.index} | {str(k): v.tolist() for k, v in value.items()})
    if isinstance(value, pd.Series):
        return as_json(value.to_frame("values"))
    if isinstance(value, dict):
        return {str(key): as_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(entry) for entry in value]
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if pd.isna(value):
        return None
    if isinstance(value, int | float | str):
        return value
    if callable(value):
        return "a function"
    if isinstance(value, BaseEstimator):
        return as_json(value.get_params(deep=False))
    return as_json({k: v for k, v in vars(value).items() if not k.startswith("_")})


def main(file, *only):
    makers = {name: lambda m=model: m.fit(X, y) for name, model in models().items()}
    makers |= results() | {"unfitted": lambda: cr.Tuned(cr.Lasso(), grid=[1.0, 2.0])}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in only or makers:
            thing = makers[name]()
            archive.writestr(f"{name}.pickle", pickle.dumps(thing))
            if name != "unfitted":
                archive.writestr(f"{name}.json", json.dumps(answers(thing)))


if __name__ == "__main__":
    main(*sys.argv[1:])
