"""Large-sample laws of OLS and the lasso (Knight and Fu 2000), where X'X/n tends to C.

Their λₙ multiplies ‖β‖₁ beside the whole RSS, so it is twice this library's `lam`. With C = R'R,
both of their limits are lassos on the p rows of R, and so are solved and certified as any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from convexreg.arrays import Floats
from convexreg.estimators.convex import Lasso
from convexreg.estimators.ols import OLS
from convexreg.parameters import check_count, check_number
from convexreg.plots import studies as plots
from convexreg.simulation.results import Simulation
from convexreg.simulation.scenarios import Population, Scenario
from convexreg.simulation.studies.study import AS_DRAWN, Study, simulate_whole

SMALL_MODEL = Scenario([1.0, 0.0, -0.5], n=100, covariance=0.5, sigma=1.0, name="three slopes")


def lasso_limit(scenario: Scenario, lam0: float) -> Floats:
    """The lasso's limit if λₙ/n → λ₀: the minimizer of (b − β)'C(b − β) + λ₀‖b‖₁."""
    law = Population(scenario)
    model = Lasso(lam=check_number(lam0, "lam0") / 2, **AS_DRAWN)
    return model.fit(law.root, law.root @ law.beta).coef_


def sample_limit_law(
    scenario: Scenario, lam0: float, n_draws: int = 1000, random_state: Any = 0
) -> Floats:
    """Draws from the limit of √n·(lasso − β) if λₙ/√n → λ₀.

    Each minimizes u'Cu − 2u'W + λ₀ Σ gⱼ(uⱼ) for a W ~ N(0, σ²C), where gⱼ(u) is u·sign(βⱼ) if
    βⱼ ≠ 0 and |u| otherwise. The linear terms move into the response; the others are the penalty.
    """
    law, lam = Population(scenario), check_number(lam0, "lam0") / 2
    if np.linalg.matrix_rank(law.root) < law.p:
        raise ValueError("The limit law needs a covariance of full rank.")
    model = Lasso(lam=lam, penalty_weights=(law.beta == 0).astype(float), **AS_DRAWN)
    shape = (check_count(n_draws, "n_draws"), len(law.root))
    noise = law.sigma * np.random.default_rng(random_state).standard_normal(shape)
    responses = noise - np.linalg.lstsq(law.root.T, lam * np.sign(law.beta))[0]
    return np.array([model.fit(law.root, response).coef_ for response in responses])


def ols_normality(
    n_reps: int = 2000,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    sizes: Sequence[int] = (6, 20, 500),
) -> Study:
    """√n·(OLS − β) against N(0, σ²C⁻¹), under skewed noise. The table is for the first slope."""
    from scipy import stats

    law = Population(scenario := replace(SMALL_MODEL, noise=stats.expon()))
    spread = law.sigma * np.linalg.norm(np.linalg.inv(law.root)[0])
    runs, scores, rows = {}, {}, {}
    for n in sizes:
        methods = {"OLS": OLS(**AS_DRAWN)}
        runs[n] = simulate_whole(replace(scenario, n=n), methods, n_reps, random_state, n_jobs)
        scores[n] = z = n**0.5 * _errors(runs[n], "OLS")[:, 0] / spread
        rows[n] = {
            "variance_over_limit": z.var(ddof=1),
            "share_within_1.96": np.mean(np.abs(z) < 1.96),
            "ks_distance": stats.kstest(z, "norm").statistic,
        }
    return Study(pd.DataFrame(rows).T.rename_axis("n"), partial(plots.normality, scores), runs)


def lasso_consistency(
    n_reps: int = 200,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    sizes: Sequence[int] = (20, 100, 1000, 10_000),
    lam0: float = 0.5,
) -> Study:
    """The lasso tends to β if λₙ/n → 0, and to `lasso_limit` if λₙ/n → λ₀ > 0."""
    limits = {
        "λₙ = λ₀·√n": lasso_limit(SMALL_MODEL, 0.0),
        "λₙ = λ₀·n": lasso_limit(SMALL_MODEL, lam0),
    }
    runs, rows = {}, {}
    for n in sizes:
        lams = zip(limits, (lam0 * n**0.5 / 2, lam0 * n / 2), strict=True)
        methods = {growth: Lasso(lam=lam, **AS_DRAWN) for growth, lam in lams}
        runs[n] = simulate_whole(replace(SMALL_MODEL, n=n), methods, n_reps, random_state, n_jobs)
        for growth, limit in limits.items():
            slopes = runs[n].coefs[growth].to_numpy()
            rows[growth, n] = {
                f"distance_to_{name}": np.linalg.norm(slopes - target) / len(slopes) ** 0.5
                for name, target in (("truth", SMALL_MODEL.beta), ("limit", limit))
            }
    table = pd.DataFrame(rows).T.rename_axis(["growth", "n"]).sort_index()
    return Study(table, partial(plots.consistency, table), runs)


def lasso_limit_law(
    n_reps: int = 2000,
    random_state: Any = 0,
    n_jobs: int | None = None,
    *,
    sizes: Sequence[int] = (10, 1000),
    lam0: float = 2.0,
) -> Study:
    """√n·(lasso − β) at λₙ = λ₀√n, beside its limit, which has a point mass at 0 where βⱼ = 0."""
    runs, finite = {}, {}
    for n in sizes:
        methods = {"lasso": Lasso(lam=lam0 * n**0.5 / 2, **AS_DRAWN)}
        runs[n] = simulate_whole(replace(SMALL_MODEL, n=n), methods, n_reps, random_state, n_jobs)
        finite[n] = n**0.5 * _errors(runs[n], "lasso")
    limit = sample_limit_law(SMALL_MODEL, lam0, n_reps, random_state)
    tables = {
        n: pd.DataFrame(
            {
                "truth": SMALL_MODEL.beta,
                "mass_at_0": (draws == 0).mean(axis=0),
                "mean": draws.mean(axis=0),
                "std": draws.std(axis=0, ddof=1),
            },
            index=Population(SMALL_MODEL).names,
        )
        for n, draws in [*finite.items(), ("limit", limit)]
    }
    figure = partial(plots.limit_law, finite, limit, {0: "β₁ = 1", 1: "β₂ = 0"})
    return Study(pd.concat(tables, names=["n", "coefficient"]), figure, runs)


def _errors(simulation: Simulation, method: str) -> Floats:
    return (simulation.coefs[method] - simulation.truth).to_numpy()
