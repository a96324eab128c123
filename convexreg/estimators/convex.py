"""Estimators that are one convex penalty."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.errors import UnsuitedSolverError
from convexreg.estimators.base import estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.estimators.terms import term_names
from convexreg.parameters import check_choice, check_number
from convexreg.path import Path
from convexreg.penalties import Elastic, Penalty, read_penalty
from convexreg.penalties.responses import for_each_response
from convexreg.penalties.separable import Huber, Hyperbolic
from convexreg.solvers.homotopy import Homotopy
from convexreg.threads import sparing_threads


@estimator
class Ridge(Shrinkage):
    """P(β) = Σ vⱼ·βⱼ², with v the `penalty_weights`."""

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        return Elastic.ridge(weights)


@estimator
class Lasso(Shrinkage):
    """P(β) = Σ vⱼ·|βⱼ|, with v the `penalty_weights`."""

    @sparing_threads
    def knots(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Path:
        """The whole path, at each λ where a column enters or leaves. It is linear in between."""
        problem, homotopy = self.problem(self.prepare(X, y, sample_weight, offset)), Homotopy()
        if reason := homotopy.unsuited(problem):
            raise UnsuitedSolverError(f"The knots come from the homotopy, and {reason}.")
        return Path(self.solve(problem, "lam", homotopy.knots(problem)), self)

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
        penalty: A `Penalty`, or a function from β, times the `penalty_weights`, to a convex
            scalar. It may take coefficients by name. Without one, no level is needed.
    """

    penalty: Any = None

    @property
    def leading_term(self) -> str | None:
        return next(iter(term_names(self)), None) if self.penalty is None else None

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        if self.penalty is None:
            return Elastic.none(design.p)
        return read_penalty(for_each_response(self.penalty, design), design, weights)

    def _given_level(self) -> tuple[str, float]:
        if self.penalty is None and (self.lam, self.t, self.s) == (None, None, None):
            return "lam", 0.0
        return super()._given_level()

    def _facts(self) -> dict[str, str]:
        return {} if self.penalty is None else super()._facts()
