"""Estimators that are, or can be, non-convex. Those report "stationary", never "optimal"."""

from __future__ import annotations

from convexreg.arrays import Floats
from convexreg.design import Design
from convexreg.estimators.base import estimator
from convexreg.estimators.shrinkage import Shrinkage
from convexreg.parameters import check_number
from convexreg.penalties import Elastic, Penalty
from convexreg.penalties.concave import Minimax, Root, Scad
from convexreg.penalties.separable import Power

SHAPED_BY_LAM = "λ sets the shape of its penalty, so there is no fixed P(β) to bound"


@estimator
class SCAD(Shrinkage):
    """n·Σ p(|βⱼ|; λ/n), where p'(x; μ) is μ up to x = μ and falls linearly to 0 at x = a·μ."""

    a: float = 3.7

    penalized_only = SHAPED_BY_LAM

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        a = check_number(self.a, "a", least=2, open_below=True)
        return Scad(weights, a, design.centred.total_weight)


@estimator
class MCP(Shrinkage):
    """n·Σ p(|βⱼ|; λ/n), where p'(x; μ) falls linearly from μ at 0 to 0 at x = gamma·μ."""

    gamma: float = 3.0

    penalized_only = SHAPED_BY_LAM

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        gamma = check_number(self.gamma, "gamma", least=1, open_below=True)
        return Minimax(weights, gamma, design.centred.total_weight)


@estimator
class Bridge(Shrinkage):
    """P(β) = Σ vⱼ·|βⱼ|^gamma.

    It is convex for gamma ≥ 1. Below 1 it takes `lam` only, and finds a local minimum from OLS
    (or a light ridge), since β = 0 is always one.
    """

    gamma: float = 1.5

    @property
    def penalized_only(self) -> str | None:  # type: ignore[override]
        if self.gamma >= 1:
            return None
        return "for gamma < 1 the set P(β) ≤ t is not convex, so no multiplier links t to λ"

    def _penalty(self, design: Design, weights: Floats) -> Penalty:
        gamma = check_number(self.gamma, "gamma", open_below=True)
        if gamma in (1, 2):
            return Elastic.mixing(gamma * weights, 2 - gamma)
        return (Power if gamma > 1 else Root)(weights, gamma)
