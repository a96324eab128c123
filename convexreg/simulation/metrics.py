"""How far one fitted regressor is from the truth."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import EPSILON, Floats, ratio
from convexreg.simulation.scenarios import Population

METRICS = (
    "model_error",
    "prediction_error",
    "zeros",
    "true_positives",
    "false_positives",
    "exact_support",
)
# A regressor that is not linear is judged on this many new rows.
TEST_ROWS = 2000
# The rows on which a regressor must agree with its slopes, to count as linear.
CHECK_ROWS = 50


def judge(fit: Any, law: Population, X: Floats, test_seed: int) -> tuple[Floats, Floats]:
    """The `METRICS` and the slopes. Whatever needs slopes is NaN for a fit that has none."""

    def predict(rows: Floats) -> Floats:
        values = np.asarray(fit.predict(law.present(rows)), dtype=float).reshape(len(rows))
        if not np.isfinite(values).all():
            raise ValueError("The fit predicts NaN or infinity.")
        return values

    rows = X[:: len(X) // CHECK_ROWS + 1]
    values = predict(np.vstack([law.means, rows]))

    def is_linear(slopes: Floats) -> bool:
        misses = values[1:] - values[0] - (rows - law.means) @ slopes
        rounding = np.abs(law.means) @ np.abs(slopes) + abs(values[0])
        return bool(np.abs(misses).max() <= 1e-6 * np.ptp(values) + 1e3 * EPSILON * rounding)

    slopes = np.asarray(getattr(fit, "coef_", ()), dtype=float).ravel()
    if len(slopes) != law.p or not is_linear(slopes):
        # A pipeline or a search hides its slopes, or holds them in other units.
        steps = np.linalg.norm(law.root, axis=0)
        changes = predict(law.means + np.diag(steps)) - values[0]
        slopes = ratio(changes * (np.abs(changes) > 8 * EPSILON * np.abs(values).max()), steps)
        if not is_linear(slopes):
            new = law.rows(np.random.default_rng(test_seed), TEST_ROWS)
            misses = predict(new) - law.intercept - new @ law.beta
            errors = [misses.var(), law.noise_variance + np.mean(misses**2)]
            return np.array(errors + [np.nan] * 4), np.full(law.p, np.nan)

    error = law.variance_along(slopes - law.beta)
    offset = values[0] - law.intercept - law.means @ law.beta
    chosen, true = slopes != 0, law.beta != 0
    support = [(~chosen).sum(), (chosen & true).sum(), (chosen & ~true).sum(), all(chosen == true)]
    return np.array([error, law.noise_variance + error + offset**2, *support]), slopes
