"""The unknown factor in the variance of a gamma or Tweedie outcome."""

from __future__ import annotations

import numpy as np

from convexreg.fitting.pipeline import Settings, solve
from convexreg.model import Problem, Term
from convexreg.model.smooth import SmoothRisk
from convexreg.penalties import Elastic


def pearson_dispersion(problem: Problem) -> float:
    """Pearson's χ² over its degrees of freedom, at the unpenalized fit on all columns."""
    design = problem.design
    free = Problem(design, (Term(Elastic.ridge(design.lengths**2)),), problem.loss)
    fit, risk = solve(free, np.zeros(1), Settings()).solution, free.risk
    assert isinstance(risk, SmoothRisk)
    spare = design.n - design.spectrum.rank - design.fit_intercept
    return risk.pearson(fit.beta[0], fit.intercepts[0]) / spare
