"""The Dantzig selector, whose two forms swap the objective and the constraint."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.design.standardized import require_room
from convexreg.problem.losses import MAX_CVXPY_ENTRIES, Loss
from convexreg.problem.regression import Problem


class LargestCorrelation(Loss):
    """f(β) = ‖Z'r‖∞."""

    def __init__(self, design: Design, constrained: bool) -> None:
        self.flat = constrained  # otherwise its minimizers are those of least squares
        self.design, self.reach = design, design.y_norm
        self.null_intercept = design.centred.y_mean
        # The floor keeps rounding noise from setting the scale, where y is orthogonal to X.
        self.null_value = max(np.abs(design.xty).max(), 1e-6 * self.reach * design.norms.max())

    def expression(
        self, beta: cp.Expression, intercept: cp.Expression, reduced: bool
    ) -> tuple[cp.Expression, float]:
        design = self.design
        rows = min(design.n, design.p) if reduced else design.p
        require_room(rows, design.p, "The CVXPY problem", MAX_CVXPY_ENTRIES)
        if not reduced:
            return cp.norm_inf(design.xty - design.gram() @ beta), 0.0
        # Naming the residual keeps CVXPY from forming Z'Z, which is large and ill-conditioned.
        (matrix, response, _), reach, size = (
            design.reduced,
            self.reach or 1.0,
            self.null_value or 1.0,
        )
        residual = cp.Variable(len(response))
        named = cp.transforms.indicator([residual == (response - matrix @ beta) / reach], 1e-6)
        return size * (cp.norm_inf(matrix.T * (reach / size) @ residual) + named), 0.0

    def value(self, betas: Floats, intercepts: Floats | None) -> Floats:
        return np.abs(self.design.evaluate(betas)[1]).max(axis=1)


class DantzigProblem(Problem):
    """min P(β) subject to f(β) ≤ λ, or min f(β) subject to P(β) ≤ t."""

    adds_penalty = False

    def combine(self, loss: Any, penalty: Any, level: Any) -> tuple[Any, Any]:
        return (penalty, loss <= level) if self.form == "lam" else (loss, penalty <= level)

    def sizes(self) -> tuple[float, float]:
        sizes = self.loss_size, self.typical_penalty
        return sizes[::-1] if self.form == "lam" else sizes

    def unpenalized(self) -> Problem:
        if self.constraints:
            return self.at("t", 1e100)  # λ = 0 may be infeasible
        return Problem(self.design, self.penalty)
