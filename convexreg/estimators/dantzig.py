"""The Dantzig selector."""

from __future__ import annotations

import numpy as np

from convexreg import fitting
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators.base import estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.losses import Squared, get_loss
from convexreg.model import Problem
from convexreg.model.dantzig import DantzigProblem
from convexreg.penalties import Elastic, Penalty
from convexreg.summary import number


@estimator
class Dantzig(Shrinkage):
    """min ‖β‖₁ subject to ‖X'r‖∞ ≤ `lam`, or min ‖X'r‖∞ subject to ‖β‖₁ ≤ `t`.

    Each form's optimal value is the other's level. The dual variable, in the certificate's
    `duals["budget"]`, is minus the slope of that curve.
    """

    def problem(self, design: Design) -> Problem:
        if not isinstance(get_loss(self.loss), Squared):
            raise ValueError(
                "Dantzig takes no loss: it bounds the residuals' correlations instead."
            )
        design, weights = design.excluding(self._weights(design))
        return self._assemble(design, self._penalty(design, weights), DantzigProblem)

    def grid(self, problem: Problem, n_points: int = 100, min_ratio: float | None = None) -> Floats:
        """The lasso's grid; under constraints, lifted to the λ that they leave feasible."""
        if problem.varied:
            return super().grid(problem, n_points, min_ratio)
        lams = super().grid(Problem.of(problem.design, problem.penalty), n_points, min_ratio)
        lams *= (np.abs(problem.design.xty).max() or lams[0]) / lams[0]
        if not problem.constraints and not problem.names:
            return lams
        top, least = self.solve(
            problem, "t", np.array(fitting.budget_range(problem))
        ).assessment.lam
        return least + lams / lams[0] * (top - least)

    def prices(self, over: str | None) -> dict[str, float]:
        """Where the objective is ‖β‖₁, the terms' prices have nothing to do with the weight."""
        prices = super().prices(over)
        return {"lam": prices["lam"]} if "lam" in prices else prices

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)

    def _facts(self) -> dict[str, str]:
        return {"λ = ‖X'r‖∞": number(self.lam_), "t = ‖β‖₁": number(self.t_)}
