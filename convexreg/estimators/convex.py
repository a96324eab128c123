"""Estimators that are one convex penalty."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.errors import UnsuitedSolverError
from convexreg.estimators.base import Shrinkage, estimator
from convexreg.estimators.parameters import check_choice, check_number
from convexreg.path import Path
from convexreg.penalties import CustomPenalty, Elastic, Penalty
from convexreg.penalties.separable import Huber, Hyperbolic
from convexreg.problem import CustomLoss, Loss
from convexreg.solvers.homotopy import Homotopy


@estimator
class Ridge(Shrinkage):
    """P(β) = Σ vⱼ·βⱼ², with v the `penalty_weights`."""

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.ridge(weights)


@estimator
class Lasso(Shrinkage):
    """P(β) = Σ vⱼ·|βⱼ|, with v the `penalty_weights`."""

    def knots(self, X: Any, y: Any, sample_weight: Any = None) -> Path:
        """The whole path, at each λ where a column enters or leaves. It is linear in between."""
        problem, homotopy = self.problem(self.prepare(X, y, sample_weight)), Homotopy()
        if reason := homotopy.unsuited(problem):
            raise UnsuitedSolverError(f"The knots come from the homotopy, and {reason}.")
        return Path(self.solve(problem, "lam", homotopy.knots(problem)))

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.lasso(weights)


@estimator
class ElasticNet(Shrinkage):
    """P(β) = Σ vⱼ·(ρ·|βⱼ| + ½(1 − ρ)·βⱼ²), with ρ the `l1_ratio`."""

    l1_ratio: float = 0.5

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.mixing(weights, check_number(self.l1_ratio, "l1_ratio", most=1))


@estimator
class SmoothLasso(Shrinkage):
    """The lasso with the corner of |βⱼ| rounded off, so that no coefficient is exactly 0.

    Parameters:
        c: The width of the rounding.
        kind: "sqrt" for √(βⱼ² + c²) − c; "huber" for βⱼ²/2c up to |βⱼ| = c, then |βⱼ| − c/2.
    """

    c: float = 0.1
    kind: str = "sqrt"

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        check_choice(self.kind, "kind", ("sqrt", "huber"))
        width = check_number(self.c, "c", open_below=True)
        if self.kind == "huber":
            return Huber(weights, width)
        size = design.y_norm * float(np.median(design.inverse_norms))
        return Hyperbolic(weights, width, size or width)


@estimator
class Regression(Shrinkage):
    """Any convex penalty and loss, written in CVXPY.

    Parameters:
        penalty: A function from β, times the `penalty_weights`, to a convex scalar.
            Without one, no level is needed.
        loss: A function `loss(y, fitted)` that is convex and elementwise; the library weights
            and sums it. The default is half the squared error.
    """

    penalty: Callable[[Any], Any] | None = None
    loss: Callable[[Any, Any], Any] | None = None

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        if self.penalty is None:
            return Elastic.none(design.p)
        if not callable(self.penalty):
            raise TypeError("penalty must be a function, such as lambda b: cp.norm1(b).")
        return CustomPenalty(self.penalty, weights)

    def _loss(self, design: Design) -> Loss | None:
        if self.loss is not None and not callable(self.loss):
            raise TypeError("loss must be a function, such as lambda y, fit: cp.abs(y - fit).")
        return None if self.loss is None else CustomLoss(design, self.loss)

    def _given_level(self) -> tuple[str, float]:
        if self.penalty is None and (self.lam, self.t, self.s) == (None, None, None):
            return "lam", 0.0
        return super()._given_level()
