"""Certified points of one problem."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg.arrays import Floats, ratio
from convexreg.certificate import Assessment, Certificate
from convexreg.fitting import scaled
from convexreg.fitting.freedom import degrees_of_freedom, is_lasso
from convexreg.losses import SQUARED, SmoothLoss
from convexreg.model import Problem, Solution
from convexreg.model.root import RootRisk

# A loss below this share of the null loss has too few digits when it comes from a Gram matrix.
NEARLY_EXACT_FIT = 1e-5


@dataclass
class Result:
    """In the order of `levels`."""

    problem: Problem
    levels: Floats
    solution: Solution
    assessment: Assessment
    #: The answer as the solver gave it.
    raw: Solution
    solver: str
    tol: float
    seconds: float = 0.0

    @staticmethod
    def join(parts: list[Result]) -> Result:
        """The points of all the parts, whose problems differ in their levels alone."""
        first = parts[0]
        figures: dict[str, Any] = {
            name: np.concatenate([getattr(part.assessment, name) for part in parts])
            for name, value in vars(first.assessment).items()
            if isinstance(value, np.ndarray)
        }
        return replace(
            first,
            levels=np.concatenate([part.levels for part in parts]),
            solution=Solution.join([part.solution for part in parts]),
            assessment=replace(first.assessment, **figures),
            raw=Solution.join([part.raw for part in parts]),
            seconds=sum(part.seconds for part in parts),
        )

    def take(self, points: Any) -> Result:
        fields = vars(self.assessment).items()
        figures: dict[str, Any] = {k: v[points] for k, v in fields if isinstance(v, np.ndarray)}
        return replace(
            self,
            levels=self.levels[points],
            solution=self.solution.take(points),
            assessment=replace(self.assessment, **figures),
            raw=self.raw.take(points),
        )

    def deviance(self) -> Floats:
        """Twice the loss above the saturated model's."""
        return 2 * np.maximum(self.assessment.loss - self.problem.risk.least, 0.0)

    @property
    def null_deviance(self) -> float:
        return self.problem.risk.null_deviance

    def deviance_explained(self) -> Floats:
        """The share of the way from the null fit's loss to the saturated model's."""
        return ratio(self.null_deviance - self.deviance(), self.null_deviance)

    def coefficients(self) -> tuple[Floats, Floats]:
        """The slopes and intercepts in the user's units."""
        return self.problem.risk.user_units(self.solution.beta, self.solution.intercept)

    def multipliers(self) -> Floats:
        """Of the varied budget: minus the slope of the optimum. It is λ, except for Dantzig."""
        own = self.problem.plain or self.solution.lam is None
        return self.assessment.lam if own else self.solution.lam

    def residual_squares(self) -> Floats:
        """The weighted RSS at each point, whatever the loss is."""
        design, betas, intercepts = self.problem.design, self.solution.beta, self.solution.intercept
        squares = 2 * design.evaluate(betas)[0]
        if (close := squares < 2 * NEARLY_EXACT_FIT * design.null_loss).any():
            residuals = design.response - design.fitted(betas[close])
            squares[close] = np.vecdot(residuals, residuals)
        if intercepts is not None:
            squares += design.centred.total_weight * (intercepts - design.centred.y_mean) ** 2
        return squares

    def degrees_of_freedom(self) -> Floats | None:
        """Of the slopes at each point, or None where no formula is known."""
        problem = self.problem
        if isinstance(problem.risk, RootRisk):  # the same fits, at prices times ‖r‖
            found = replace(
                self.assessment, lams=self.assessment.lams * self.assessment.loss[:, None]
            )
            fits = scaled.with_duals_times(replace(self.solution, intercept=None), found.loss)
            return degrees_of_freedom(replace(problem, loss=SQUARED), fits, found)
        if not isinstance(problem.loss, SmoothLoss) or is_lasso(problem):
            return degrees_of_freedom(problem, self.solution, self.assessment)
        traces = []
        for point in (self.take([index]) for index in range(len(self.levels))):
            fit = point.solution
            model = problem.quadratic_model(fit.beta[0], fit.intercepts[0])[0]
            trace = degrees_of_freedom(model, replace(fit, intercept=None), point.assessment)
            if trace is None:
                return None
            traces.append(trace)
        return np.concatenate(traces)

    def certificate(self, point: int = 0) -> Certificate:
        found, problem, raw, duals = self.assessment, self.problem, self.raw, {}
        if raw.lam is not None and problem.budgeted:
            duals["budget"] = float(raw.lam[point])
        for part, (name, term) in enumerate(zip(problem.names, problem.terms[1:], strict=True), 2):
            if term.form == "t" and raw.prices is not None:
                duals[f"{name}__t"] = float(raw.prices[point, part])
        if problem.constraints and raw.duals is not None:
            parts = problem.constraints.split(raw.duals[point])
            for name, dual in zip(problem.constraints.names, parts, strict=True):
                duals[f"constraint[{name}]" if name == "budget" or name in duals else name] = dual
        figures = (found.primal, found.dual, found.gap, found.kkt, found.violation)
        primal, dual, gap, kkt, violation = [figure.item(point) for figure in figures]
        status = found.status
        if status == "limit" and found.error[point] <= self.tol:
            status = "optimal"
        return Certificate(
            status, found.basis, self.solver, primal, dual, gap, kkt, violation, duals, self.seconds
        )
