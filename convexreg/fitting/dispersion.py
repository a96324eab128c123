"""The unknown factor in the variance of a gamma or Tweedie outcome."""

from __future__ import annotations

from convexreg.fitting.levels import unpenalized_fit
from convexreg.model import Problem
from convexreg.model.smooth import SmoothRisk


def pearson_dispersion(problem: Problem) -> float:
    """Pearson's χ² over its degrees of freedom, at the unpenalized fit on all columns."""
    design = problem.design
    result = unpenalized_fit(design, problem.loss)
    fit, risk = result.solution, result.problem.risk
    assert isinstance(risk, SmoothRisk)
    spare = design.n - design.spectrum.rank - design.fit_intercept
    return risk.pearson(fit.beta[0], fit.intercepts[0]) / spare
