"""A non-convex penalty, as a sequence of weighted lassos."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, ratio
from convexreg.penalties import Elastic
from convexreg.penalties.concave import Concave
from convexreg.problem.constraints import Constraints
from convexreg.problem.regression import Declaration, Problem


@dataclass(frozen=True)
class SequenceDeclaration(Declaration):
    """One weighted lasso of the sequence. Solve it, call `reweight()`, and repeat.

    Attributes:
        thresholds: The parameter in Σ thresholdsⱼ·|βⱼ|: the penalty's slopes, λ included.
        reweight: Sets them from the values of `beta` and `level`; returns their relative change.
    """

    thresholds: cp.Parameter
    reweight: Callable[[], float]


class ConcaveProblem(Problem):
    """min f(β) + Σ φ(|βⱼ|; λ), to a stationary point."""

    penalty: Concave

    @cached_property
    def start(self) -> Floats:
        """Where the sequence starts: at 0, which makes its first step the lasso, if it can."""
        return self.design.pilot() if self.penalty.sticks_at_zero else np.zeros(self.design.p)

    @cached_property
    def lam_max(self) -> float | None:
        if self.constraints:
            return self.tangent(np.zeros(self.design.p), 0.0).lam_max
        if not self.penalty.sticks_at_zero:
            return self.penalty.lam_max(self.null_fit[1])
        # Where the first weighted lasso of the sequence keeps nothing.
        slopes = self.thresholds(self.start, 1.0)
        return float(ratio(np.abs(self.null_fit[1]), slopes).max())

    def thresholds(self, beta: Floats, lam: float) -> Floats:
        return self.penalty.thresholds(beta[None], np.array([lam]))[0]

    def tangent(self, beta: Floats, lam: float) -> Problem:
        """The weighted lasso that touches the objective at β and lies above it elsewhere."""
        weights = self.thresholds(beta, lam) / lam if lam > 0 else self.penalty.weights
        (design, weights), constraints = self.design.excluding(weights), self.constraints
        if constraints and design is not self.design:
            constraints = Constraints(constraints.function, design)
        return Problem(design, Elastic.lasso(weights), None, constraints).at("lam", lam)

    def as_seen(self, whole: bool) -> Problem:
        if whole:
            return self
        # A tangent may leave any column free, which matters to a solver that takes few constraints.
        weights = self.penalty.weights * (not self.constraints)
        return Problem(self.design, Elastic.lasso(weights), None, self.constraints)

    def declare(self) -> SequenceDeclaration:
        none = Elastic.none(self.design.p)
        plain = Problem(self.design, none, None, self.constraints).at("lam", self.level).declare()
        thresholds = cp.Parameter(self.design.p, nonneg=True, name="thresholds")
        # A threshold that no correlation can reach stands in for an infinite one.
        ceiling = 1e3 * self.reach / self.design.inverse_norms

        def slopes(beta: Floats) -> Floats:
            found = self.thresholds(beta, float(plain.level.value))
            return found if not self.penalty.sticks_at_zero else np.minimum(found, ceiling)

        def reweight() -> float:
            before, thresholds.value = thresholds.value, slopes(plain.beta.value)
            return float(ratio(np.abs(thresholds.value - before), before.max()).max())

        thresholds.value = slopes(self.start)
        loss, _ = self.loss.expression(plain.beta, cp.Constant(0.0), reduced=False)
        problem = cp.Problem(cp.Minimize(loss + thresholds @ cp.abs(plain.beta)), plain.constraints)
        fields = vars(plain) | {"problem": problem}
        return SequenceDeclaration(**fields, thresholds=thresholds, reweight=reweight)
