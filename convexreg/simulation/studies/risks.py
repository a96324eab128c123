"""Signal plus noise: the worst risks of four estimators (Beran, on Shao 1997)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from convexreg.arrays import Floats
from convexreg.parameters import check_count, check_levels
from convexreg.plots import studies as plots
from convexreg.simulation.means import james_stein, nested_gic
from convexreg.simulation.studies.study import Study

NAMES = ("Y itself", "nested, λₙ = 2", "nested, λₙ = ln n", "James–Stein")


def signal_plus_noise(
    n_reps: int = 50,
    random_state: Any = 0,
    *,
    n: int = 10_000,
    bounds: Sequence[float] = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0),
) -> Study:
    """The worst of the risks at a flat, a falling and a rising μ with mean(μ²) = r, for σ = 1.

    As n grows these tend to 1, min(r, 1), r and r/(r + 1), which the flat signal attains.
    """
    radii, n = check_levels(bounds, "bounds"), check_count(n, "n")
    ramp = np.arange(1.0, n + 1)
    shapes = np.array([np.ones(n), ramp[::-1], ramp])
    shapes /= np.sqrt(np.mean(shapes**2, axis=1, keepdims=True))
    means = np.sqrt(radii)[:, None, None] * shapes
    rng, risks = np.random.default_rng(random_state), np.zeros((len(NAMES), *means.shape[:2]))
    for _ in range(check_count(n_reps, "n_reps")):
        y = means + rng.standard_normal(n)
        estimates = (y, nested_gic(y, 1.0), nested_gic(y, 1.0, np.log(n)), james_stein(y, 1.0))
        risks += [np.mean((estimate - means) ** 2, axis=-1) / n_reps for estimate in estimates]

    simulated = pd.DataFrame(risks.max(axis=-1).T, pd.Index(radii, name="r"), NAMES)
    parts = {"risk": simulated.unstack(), "limit": _limits(radii).unstack()}
    table = pd.DataFrame(parts).rename_axis(["estimator", "r"])
    return Study(table, partial(plots.risks, simulated, _limits(np.linspace(0, radii.max(), 301))))


def _limits(r: Floats) -> pd.DataFrame:
    limits = np.column_stack([np.ones(len(r)), np.minimum(r, 1), r, r / (r + 1)])
    return pd.DataFrame(limits, pd.Index(r, name="r"), NAMES)
