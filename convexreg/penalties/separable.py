"""Penalties that are one function of each |βⱼ|: the bridge and the smooth lassos."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Indices, Mask, Matrix, ratio, selection
from convexreg.atoms import Atom, AtomSum, Conjugate, Kinks, Profiles
from convexreg.atoms.profile import evaluate, pointer
from convexreg.design import Design, Subspace
from convexreg.design.allowance import Allowance
from convexreg.penalties.base import Penalty
from convexreg.penalties.blocks import Blocks


class Profiled(Penalty):
    """Σ φ(|βⱼ|; weightsⱼ), for the φ in `profile`. Its value and derivatives follow from that."""

    closed_form = True
    #: The largest slope of φ, at a weight of 1.
    steepest = np.inf

    def __init__(self, weights: Floats, a: float, b: float = 0.0) -> None:
        self.weights, self.a, self.b = weights, a, b
        if not weights.all():
            self.null_space = Subspace(len(weights), np.flatnonzero(weights == 0))
            self.sparse |= not weights.any()  # with nothing penalized, every λ gives the null fit

    def terms(self, order: int, betas: Floats, lams: Floats | None = None) -> Floats:
        """φ or its derivative at each |βⱼ|, for λ = 1 or for each point's λ."""
        lams = np.ones(len(betas)) if lams is None else lams
        return evaluate(pointer(self.profile), order, betas, lams, self.weights, self.a, self.b)

    def value(self, betas: Floats) -> Floats:
        return self.terms(0, betas).sum(axis=1)

    def gradient(self, betas: Floats) -> Floats:
        return self.terms(1, betas) * np.sign(betas)

    def hessian(self, beta: Floats, columns: Indices) -> Floats:
        return np.diag(self.terms(2, beta[None])[0, columns])

    def degrees_of_freedom(self, design: Design, betas: Floats, lams: Floats) -> Floats | None:
        """On wide data, the trace of K(K + I)⁻¹ with K = Z·(λφ″)⁻¹·Z', in time linear in p."""
        if design.p <= len(design.response):
            return super().degrees_of_freedom(design, betas, lams)
        Z, traces = design.matrix(), np.full(len(lams), float(design.spectrum.rank))
        for point in np.flatnonzero(lams):
            # A trace of ridge stands in for no curvature.
            curvatures = self.terms(2, betas[[point]], lams[[point]])[0] + 1e-8 * design.lengths**2
            scaled = Z / np.sqrt(curvatures)
            values = np.linalg.eigvalsh(scaled @ scaled.T).clip(0)
            traces[point] = (values / (values + 1)).sum()
        return traces

    def kkt(
        self, betas: Floats, correlations: Floats, lams: Floats, allowance: Allowance
    ) -> Floats:
        # Where φ curvatures sharply, a large residual is only a tiny error in β.
        residuals = correlations - lams[:, None] * self.gradient(betas)
        residuals /= 1 + self.terms(2, betas, lams) / allowance.lengths**2
        return allowance.worst(residuals, np.abs(correlations))

    @cached_property
    def atoms(self) -> AtomSum:  # type: ignore[override]
        used = np.flatnonzero(self.weights)
        rows = selection(used, len(self.weights)), np.zeros(len(used))
        return AtomSum((self._atom(*rows, self.weights[used]),) if len(used) else ())

    def conjugate(self, correlations: Floats, shrink: Floats, lams: Floats) -> Floats:
        levels = np.outer(lams, self.weights)
        slopes = np.minimum(ratio(np.abs(correlations) * shrink[:, None], levels), self.steepest)
        return np.vecdot(levels, self._unit_conjugate(slopes))

    def dual_norm(self, correlations: Floats) -> Floats:
        return ratio(np.abs(correlations), self.weights).max(axis=1) / self.steepest

    def blocks(self) -> Blocks:
        none = np.zeros(len(self.weights))
        return Blocks.singletons(self.weights, none, none, self.a, self.b)

    def restrict(self, columns: Indices) -> Self:
        return type(self)(self.weights[columns], self.a, self.b)

    def _unit_conjugate(self, slopes: Floats) -> Floats:
        """φ*, at a weight of 1."""
        raise NotImplementedError

    def _perspective(self, u: cp.Expression, levels: Any, sizes: Floats) -> Conjugate:
        """Σ levelsⱼ·φ*(uⱼ/levelsⱼ), for CVXPY."""
        raise NotImplementedError

    def _atom(self, rows: Matrix, offset: Floats, weights: Floats) -> Atom:
        shape = self.profile, (self.a, self.b), self._unit_conjugate, self._perspective
        return Profiles(rows, offset, weights, *shape, self.steepest)

    def _penalized(self, function: Callable[[Any], Any], beta: cp.Expression) -> cp.Expression:
        used = np.flatnonzero(self.weights)
        return self.weights[used] @ function(beta[used]) if len(used) else cp.Constant(0.0)


def power(order: int, size: float, level: float, gamma: float, _: float) -> float:
    factor = 1.0 if order == 0 else gamma if order == 1 else gamma * (gamma - 1)
    return level * factor * size ** (gamma - order)


class Power(Profiled):
    """P(β) = Σ weightsⱼ·|βⱼ|^a, with a > 1."""

    profile = staticmethod(power)

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self._penalized(lambda used: cp.power(cp.abs(used), self.a), beta)

    def _unit_conjugate(self, slopes: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (1 - 1 / self.a) * slopes * (slopes / self.a) ** (1 / (self.a - 1))

    def _perspective(self, u: cp.Expression, levels: Any, sizes: Floats) -> Conjugate:
        """φ*(s) = (a − 1)·|s/a|^q, where 1/q = 1 − 1/a."""
        powers = cp.Variable(u.size)
        cone = cp.PowCone3D(powers, levels, u / (self.a * sizes ** (self.a - 1)), 1 - 1 / self.a)
        return Conjugate((self.a - 1) * sizes**self.a @ powers, [cone])

    def kinks(self, beta: Floats, scale: Floats) -> Floats:
        """Below a = 2 the curvature at 0 is infinite, which is a kink to Newton's method."""
        return (beta / scale)[(self.weights > 0) & (self.a < 2)]

    def face(self, held: Mask, p: int) -> Subspace:
        kinked = np.flatnonzero((self.weights > 0) & (self.a < 2))
        return Subspace(p, np.delete(np.arange(p), kinked[held]))


def hyperbola(order: int, size: float, level: float, c: float, _: float) -> float:
    root = np.hypot(size, c)
    if order == 0:
        return level * size**2 / (root + c)
    return level * size / root if order == 1 else level * c**2 / root**3


class Hyperbolic(Profiled):
    """P(β) = Σ weightsⱼ·(√(βⱼ² + a²) − a), for coefficients of about the size b."""

    profile = staticmethod(hyperbola)
    steepest = 1.0

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self._penalized(self._textbook if self.b > self.a / 100 else self._near_zero, beta)

    def _textbook(self, beta: cp.Expression) -> cp.Expression:
        return cp.norm(cp.vstack([beta, np.full(beta.size, self.a)]), axis=0) - self.a

    def _near_zero(self, beta: cp.Expression) -> cp.Expression:
        """The least u with β² ≤ u·(u + 2a). Subtracting a would cancel every digit here."""
        scaled = cp.Variable(beta.size)
        other = 2 + scaled * (self.b / self.a) ** 2
        cone = cp.SOC(scaled + other, cp.vstack([2 * beta / self.b, scaled - other]), axis=0)
        return self.b**2 / self.a * (scaled + cp.transforms.indicator([cone]))

    def _unit_conjugate(self, slopes: Floats) -> Floats:
        return self.a * slopes**2 / (1 + np.sqrt(np.maximum(1 - slopes**2, 0.0)))

    def _perspective(self, u: cp.Expression, levels: Any, sizes: Floats) -> Conjugate:
        """φ*(s) = a·(1 − √(1 − s²)): a times the least d with s² ≤ d·(2 − d)."""
        slopes, scaled = np.minimum(sizes / self.a, 1.0), cp.Variable(u.size)
        other = cp.multiply(slopes, 2 * levels - cp.multiply(slopes, scaled))
        cone = cp.SOC(scaled + other, cp.vstack([2 * u, scaled - other]), axis=0)
        return Conjugate(self.a * slopes @ scaled, [cone])


def huber(order: int, size: float, level: float, c: float, _: float) -> float:
    if size > c:
        return level * (size - c / 2 if order == 0 else 1.0 if order == 1 else 0.0)
    return level / c * (size**2 / 2 if order == 0 else size if order == 1 else 1.0)


class Huber(Profiled):
    """P(β) = Σ weightsⱼ·(βⱼ²/2a up to |βⱼ| = a, and |βⱼ| − a/2 beyond)."""

    profile = staticmethod(huber)
    steepest = 1.0

    def expression(self, beta: cp.Expression) -> cp.Expression:
        return self._penalized(lambda used: cp.huber(used, self.a) / (2 * self.a), beta)

    def _unit_conjugate(self, slopes: Floats) -> Floats:
        return self.a * slopes**2 / 2

    def _atom(self, rows: Matrix, offset: Floats, weights: Floats) -> Atom:
        return Kinks(rows, offset, -weights, weights, self.a / weights)
