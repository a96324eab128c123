"""Penalties that are concave in each |βⱼ|: SCAD, MCP and the bridge below 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, ratio
from convexreg.design import Design
from convexreg.penalties.separable import Profiled, power


class Concave(Profiled):
    """Σ φ(|βⱼ|; λ·weightsⱼ), which need not be λ times anything.

    Its tangent at any β is a weighted ℓ1 norm that lies above it, so minimizing with the
    tangent in its place always lowers the objective.
    """

    convex = False
    atoms: Any = None
    sparse = separable = True

    def expression(self, beta: cp.Expression) -> cp.Expression:
        raise ValueError("A non-convex penalty has no CVXPY expression; its tangents have.")

    def thresholds(self, betas: Floats, lams: Floats) -> Floats:
        """The weights of the tangent, λ included."""
        return self.terms(1, betas, lams)

    def shrinkage(self, lams: Floats) -> Floats:
        """The slope at 0, where it is finite: the size of this penalty's part in a condition."""
        return np.outer(lams, self.weights * (not self.sticks_at_zero))

    def entry_levels(self, correlations: Floats) -> Floats:
        return ratio(np.abs(correlations) * (not self.sticks_at_zero), self.weights, np.inf)

    def dual_norm(self, correlations: Floats) -> Floats:
        return ratio(np.abs(correlations), self.weights).max(axis=1)

    def degrees_of_freedom(self, design: Design, betas: Floats, lams: Floats) -> Floats:
        return np.minimum(np.count_nonzero(betas, axis=1), design.max_rank).astype(float)


def scad(order: int, size: float, level: float, a: float, n: float) -> float:
    if n * size <= level:
        return level * size if order == 0 else level if order == 1 else 0.0
    if n * size >= a * level:
        return (a + 1) * level**2 / (2 * n) if order == 0 else 0.0
    if order == 0:
        return level * size - (n * size - level) ** 2 / (2 * n * (a - 1))
    return (a * level - n * size) / (a - 1) if order == 1 else -n / (a - 1)


class Scad(Concave):
    """n·Σ p(|βⱼ|; λ/n) with Fan and Li's p; its constants are a and n."""

    profile = staticmethod(scad)


def minimax(order: int, size: float, level: float, gamma: float, n: float) -> float:
    if n * size >= gamma * level:
        return gamma * level**2 / (2 * n) if order == 0 else 0.0
    if order == 0:
        return level * size - n * size**2 / (2 * gamma)
    return level - n * size / gamma if order == 1 else -n / gamma


class Minimax(Concave):
    """n·Σ p(|βⱼ|; λ/n) with Zhang's minimax concave p; its constants are γ and n."""

    profile = staticmethod(minimax)


class Root(Concave):
    """λ·Σ weightsⱼ·|βⱼ|^a, with a < 1."""

    profile = staticmethod(power)
    sticks_at_zero = True
