"""Estimators that fit a first stage on the data that they are given, and declare the second."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from convexreg import fitting
from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, ratio
from convexreg.design import Design
from convexreg.estimators.base import Estimator, Shrinkage, estimator
from convexreg.estimators.parameters import check_number
from convexreg.penalties import Elastic, Penalty
from convexreg.problem import Constraints, Form, Problem


def pilot_fit(pilot: Any, design: Design, weights: Floats) -> Floats:
    """The first stage's coefficients, on the standardized scale, with rounding noise made 0."""
    design, _ = design.excluding(weights)  # an excluded column plays no part in either stage
    beta = design.pilot() if pilot is None else ratio(_pilot_coefs(pilot, design), design.to_user)
    return beta * (np.abs(beta) * design.norms > 1e-12 * design.y_norm)


def _pilot_coefs(pilot: Any, design: Design) -> Floats:
    data = design.data
    if not hasattr(pilot, "fit"):
        coefs = design.columns.spread(pilot, "pilot")
    elif isinstance(pilot, Estimator) and (pilot.fit_intercept == design.fit_intercept or not data):
        coefs = clone(pilot).fit_design(design.rescaled(pilot.standardize)).coef_
    elif data is None:
        raise ValueError("A pilot from outside convexreg needs the rows of the data in memory.")
    else:
        weights = {} if data.weights is None else {"sample_weight": data.weights}
        coefs = clone(pilot).fit(data.X.copy(), data.y.copy(), **weights).coef_
    found = np.array(coefs, dtype=float)
    if found.shape != (design.p,) or not np.isfinite(found).all():
        raise ValueError(f"The pilot must give {design.p} finite coefficients.")
    return found


@estimator
class AdaptiveLasso(Shrinkage):
    """P(β) = Σ |βⱼ| / |pilotⱼ|^gamma. A column whose pilot coefficient is 0 is excluded.

    Parameters:
        gamma: How strongly small pilot coefficients are penalized.
        pilot: A regressor, which is cloned and fitted on the same data, or coefficients in the
            user's units. By default OLS, or a light ridge where OLS is not unique.
    """

    gamma: float = 1.0
    pilot: Any = None

    two_stage = True

    def _weights(self, design: Design) -> Floats:
        weights = super()._weights(design)
        sizes = np.abs(pilot_fit(self.pilot, design, weights)) ** check_number(self.gamma, "gamma")
        return np.where(weights == 0, 0.0, ratio(weights, sizes, np.inf))

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)


@estimator
class Garrote(Shrinkage):
    """Breiman's non-negative garrote: βⱼ = cⱼ·pilotⱼ with c ≥ 0, and P = Σ cⱼ.

    Parameters:
        pilot: As for `AdaptiveLasso`.
    """

    pilot: Any = None

    two_stage = True

    def problem(self, design: Design) -> Problem:
        weights = self._weights(design)
        pilot = pilot_fit(self.pilot, design, weights)
        design, weights = design.excluding(ratio(weights, np.abs(pilot), np.inf))

        def keeps_signs(coef: cp.Expression) -> cp.Constraint:
            return cp.multiply(np.sign(pilot), coef) >= 0

        constraints = Constraints(self.constraints, design, implied=keeps_signs)
        return Problem(design, self._penalty(design, weights), constraints=constraints)

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)


@estimator
class RelaxedLasso(Shrinkage):
    """The lasso at `lam` chooses the columns; the lasso on those alone, at phi·lam, fits them.

    Parameters:
        phi: From 0, least squares on the lasso's support, to 1, the lasso itself.
    """

    phi: float = 0.5

    two_stage = True
    penalized_only = "one λ sets both of its stages, and no single budget corresponds to that"

    def posed(self, design: Design) -> Problem:
        """The second stage."""
        first = super().posed(design)
        chosen = super().solve(first, "lam", np.array([first.level])).solution.beta[0] != 0
        design = first.design.without(~chosen)
        second = Problem(design, first.penalty, constraints=self._constraints(design))
        return second.at("lam", self._phi() * first.level)

    def solve(self, problem: Problem, form: Form, levels: Floats) -> fitting.Result:
        phi, first = self._phi(), super().solve(problem, form, levels)
        result = replace(first, raw=first.raw.take(np.arange(len(levels))))
        supports: dict[bytes, list[int]] = {}
        for point, beta in enumerate(first.solution.beta):
            if beta.any():
                supports.setdefault(np.flatnonzero(beta).tobytes(), []).append(point)
        for key, points in supports.items():
            support = np.frombuffer(key, dtype=np.intp)
            second = super().solve(self._on(problem, support), "lam", phi * levels[points])
            result.seconds += second.seconds
            result.solution.beta[np.array(points)[:, None], support] = second.solution.beta
            if result.solution.duals is not None and result.raw.duals is not None:
                result.solution.duals[points] = second.solution.duals
                result.raw.duals[points] = second.raw.duals
            for name in (field.name for field in fields(second.assessment)):
                if (
                    isinstance(figures := getattr(second.assessment, name), np.ndarray)
                    and name != "lam"
                ):
                    getattr(result.assessment, name)[points] = figures
        return result

    def _on(self, problem: Problem, support: Indices) -> Problem:
        design, constraints = problem.design.restrict(support), None
        if (function := self.constraints) is not None:
            embed = sparse.eye_array(problem.design.p, format="csc")[:, support]
            constraints = Constraints(lambda coef: function(embed @ coef), design)
        return Problem(design, problem.penalty.restrict(support), constraints=constraints)

    def _phi(self) -> float:
        return check_number(self.phi, "phi", most=1)

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)
