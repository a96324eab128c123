"""How far one fitted model is from the truth."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit, xlogy
from scipy.stats import poisson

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
# A fit that is not linear, or is to a binary or count outcome, is judged on this many new rows.
TEST_ROWS = 2000
# The rows on which a regressor must agree with its slopes, to count as linear.
CHECK_ROWS = 50


def metrics_of(law: Population) -> tuple[str, ...]:
    further = {"binary": ("excess_deviance", "misclassification"), "count": ("excess_deviance",)}
    return METRICS + further.get(law.outcome, ())


def judge(fit: Any, law: Population, X: Floats, test_seed: int) -> tuple[Floats, Floats]:
    """The `metrics_of` the law, and the slopes. What needs slopes is NaN if the fit has none."""
    predict = partial(_linear_predictor, fit, law)
    rows = X[:: len(X) // CHECK_ROWS + 1]
    values = predict(np.vstack([law.means, rows]))

    def is_linear(slopes: Floats) -> bool:
        deviations = values[1:] - values[0] - (rows - law.means) @ slopes
        rounding = np.abs(law.means) @ np.abs(slopes) + abs(values[0])
        return bool(np.abs(deviations).max() <= 1e-6 * np.ptp(values) + 1e3 * EPSILON * rounding)

    slopes = np.asarray(getattr(fit, "coef_", ()), dtype=float).ravel()
    if len(slopes) != law.p or not is_linear(slopes):
        # A pipeline or a search hides its slopes, or holds them in other units.
        steps = np.linalg.norm(law.root, axis=0)
        changes = predict(law.means + np.diag(steps)) - values[0]
        slopes = ratio(changes * (np.abs(changes) > 8 * EPSILON * np.abs(values).max()), steps)
        if not is_linear(slopes):
            slopes = np.full(law.p, np.nan)

    chosen, true = slopes != 0, law.beta != 0
    support = [(~chosen).sum(), (chosen & true).sum(), (chosen & ~true).sum(), all(chosen == true)]
    error, linear, further = law.variance_along(slopes - law.beta), np.isfinite(slopes[0]), []
    if linear and not law.loss:
        offset = values[0] - law.intercept - law.means @ law.beta
        return np.array([error, law.noise_variance + error + offset**2, *support]), slopes
    new = law.rows(np.random.default_rng(test_seed), TEST_ROWS)
    fitted, truth = predict(new), law.intercept + new @ law.beta
    if not linear:
        error, support = (fitted - truth).var(), [np.nan] * 4
    expected = law.noise_variance + np.mean((fitted - truth) ** 2)
    if law.loss:
        expected, *further = _deviances(law, fitted, truth)
    return np.array([error, expected, *support, *further]), slopes


def _linear_predictor(fit: Any, law: Population, rows: Floats) -> Floats:
    """The link of the mean that the fit predicts."""
    if law.outcome == "binary" and hasattr(fit, "predict_proba"):
        means = np.asarray(fit.predict_proba(law.present(rows)))[:, list(fit.classes_).index(1)]
    else:
        means = np.asarray(fit.predict(law.present(rows)), dtype=float).reshape(len(rows))
    if not np.isfinite(means).all():
        raise ValueError("The fit predicts NaN or infinity.")
    if law.outcome != "binary":
        return np.log(np.maximum(means, EPSILON)) if law.loss else means
    if hasattr(fit, "decision_function"):  # if it is the log odds, it keeps their digits
        margins = np.ravel(fit.decision_function(law.present(rows)))
        if np.allclose(expit(margins), means, rtol=0, atol=1e-12):
            return margins
    return logit(means.clip(EPSILON, 1 - EPSILON))


def _deviances(law: Population, fitted: Floats, truth: Floats) -> list[float]:
    """Over the law of y at each row: the deviance, its excess over the truth's, any error rate."""
    assert law.loss is not None
    means = law.loss.inverse_link(truth)
    # In η a loss is linear in y, so its expectation follows from the mean of y.
    at_fit, at_truth = (2 * law.loss.value(means, eta).mean() for eta in (fitted, truth))
    if law.outcome == "binary":
        return [at_fit, at_fit - at_truth, np.where(fitted > 0, 1 - means, means).mean()]
    return [at_fit + _poisson_deviance(means).mean(), at_fit]


def _poisson_deviance(means: Floats) -> Floats:
    """The expected deviance of a count about its own mean: by a sum, or a series if it is large."""
    counts, small, large = np.arange(150.0), np.minimum(means, 50), np.maximum(means, 50)
    summed = poisson.pmf(counts, small[:, None]) @ xlogy(counts, counts) - xlogy(small, small)
    return np.where(means < 50, 2 * summed, 1 + (1 + 1 / large) / (6 * large))
