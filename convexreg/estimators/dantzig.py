"""The Dantzig selector."""

from __future__ import annotations

import numpy as np

from convexreg import fitting
from convexreg.arrays import Floats
from convexreg.certificate import Assessment, assess
from convexreg.design import Design
from convexreg.estimators.base import Shrinkage, estimator
from convexreg.penalties import Elastic, Penalty
from convexreg.problem import Problem, Solution
from convexreg.problem.dantzig import DantzigProblem, LargestCorrelation
from convexreg.summary import number


@estimator
class Dantzig(Shrinkage):
    """min ‖β‖₁ subject to ‖X'r‖∞ ≤ `lam`, or min ‖X'r‖∞ subject to ‖β‖₁ ≤ `t`.

    Each form's optimal value is the other's level. The dual variable, in the certificate's
    `duals["budget"]`, is minus the slope of that curve.
    """

    def problem(self, design: Design) -> Problem:
        design, weights = design.excluding(self._weights(design))
        parts = (
            self._penalty(design, weights),
            LargestCorrelation(design, self.constraints is not None),
            self._constraints(design),
        )
        return DantzigProblem(design, *parts)

    def grid(self, problem: Problem, n_points: int = 100, min_ratio: float | None = None) -> Floats:
        """The lasso's grid; under constraints, lifted to the λ that they leave feasible."""
        lams = super().grid(Problem(problem.design, problem.penalty), n_points, min_ratio)
        lams *= (np.abs(problem.design.xty).max() or lams[0]) / lams[0]
        if not problem.constraints:
            return lams
        top, least = self.solve(
            problem, "t", np.array(fitting.budget_range(problem))
        ).assessment.lam
        return least + lams / lams[0] * (top - least)

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)

    def _facts(self) -> dict[str, str]:
        return {"λ = ‖X'r‖∞": number(self.lam_), "t = ‖β‖₁": number(self.t_)}


@assess.register
def _assess(problem: DantzigProblem, levels: Floats, solution: Solution) -> Assessment:
    losses, values = problem.loss.value(solution.beta, None), problem.penalty.value(solution.beta)
    primal, bounded = (values, losses) if problem.form == "lam" else (losses, values)
    objective_size, level_size = problem.sizes()
    violation = np.maximum(bounded - levels, 0.0) / (levels + 1e-2 * level_size)
    if problem.constraints:
        violation = np.maximum(violation, problem.constraints.violation(solution.beta))
    dual = np.clip(solution.bound, 0.0, primal)
    gap = (primal - dual) / np.maximum(primal, objective_size)
    lams = (
        levels if problem.form == "lam" else np.where(losses > 1e-9 * objective_size, losses, 0.0)
    )
    return Assessment(
        "conic residuals", losses, values, lams, primal, dual, gap, solution.residual, violation
    )
