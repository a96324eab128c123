"""The Dantzig selector, whose two forms swap the objective and the constraint."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.design.standardized import require_room
from convexreg.problem.losses import MAX_CVXPY_ENTRIES, Loss
from convexreg.problem.regression import Form, Problem


class LargestCorrelation(Loss):
    """f(β) = ‖Z'r‖∞."""

    flat = True

    def __init__(self, design: Design) -> None:
        self.design, self.reach = design, (2 * design.null_loss) ** 0.5
        self.null_value, self.null_intercept = np.abs(design.xty).max(), design.centred.y_mean

    def expression(
        self, beta: cp.Expression, intercept: cp.Expression, reduced: bool
    ) -> tuple[cp.Expression, float]:
        design = self.design
        wide = reduced and design.p > 2 * design.n
        require_room(
            design.n if wide else design.p, design.p, "The CVXPY problem", MAX_CVXPY_ENTRIES
        )
        if not wide:
            return cp.norm_inf(design.xty - design.gram() @ beta), 0.0
        # Naming the residual keeps CVXPY from multiplying out a p×p matrix.
        matrix, reach, size = design.matrix(), self.reach or 1.0, self.null_value or 1.0
        residual = cp.Variable(design.n)
        named = cp.transforms.indicator(
            [residual == (design.response - matrix @ beta) / reach], 1e-6
        )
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

    def unpenalized_level(self) -> tuple[Form, float]:
        return "t", 1e100  # under constraints, λ = 0 may be infeasible
