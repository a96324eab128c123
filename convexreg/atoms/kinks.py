"""Piecewise linear and quadratic functions of single rows, linear constraints among them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats, Mask, Matrix, ratio
from convexreg.atoms.base import Atom, Conjugate, Response

# A multiplier this near its bound, relative to their size, is at it.
AT_BOUND = 1e-9


@dataclass(frozen=True, eq=False)
class Kinks(Atom):
    """Σᵢ max over lowerᵢ ≤ u ≤ upperᵢ of u·vᵢ − ½·softnessᵢ·u².

    | lower, upper | softness 0 | softness 1 |
    |---|---|---|
    | −1, 1 | abs(v) | Huber's function |
    | 0, ∞ | the constraint v ≤ 0 | ½·max(v, 0)² |
    | −∞, ∞ | the constraint v = 0 | ½v² |
    | c, c | c·v | |
    """

    lower: Floats
    upper: Floats
    softness: Floats

    @classmethod
    def of(cls, matrix: Matrix, offset: Any, lower: Any, upper: Any, softness: Any = 0.0) -> Kinks:
        """From scalars or vectors."""
        zeros = np.zeros(matrix.shape[0])
        return cls(matrix, *(zeros + each for each in (offset, lower, upper, softness)))

    @classmethod
    def constraints(cls, matrix: Matrix, bound: Any, equality: Any) -> Kinks:
        """matrix @ x ≤ bound, with equality where asked."""
        return cls.of(matrix, bound, np.where(equality, -np.inf, 0.0), np.inf)

    def value(self, v: Floats) -> Floats:
        """A constraint counts as 0, whether it is met or not."""
        slopes = np.where(v > 0, self.upper, self.lower)
        if self.softness.any():
            soft = self.softness > 0
            inside = np.clip(v / np.where(soft, self.softness, 1.0), self.lower, self.upper)
            slopes = np.where(soft, inside, slopes)
        slopes[np.isinf(slopes)] = 0.0
        return np.vecdot(slopes, v - 0.5 * self.softness * slopes)

    def conjugate(self, slopes: Floats) -> Floats:
        return np.vecdot(slopes, 0.5 * self.softness * slopes)

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        lower, upper, value = self.lower, self.upper, 0.0
        if (soft := self.softness > 0).any():
            slopes = np.minimum(ratio(sizes, self.softness), np.maximum(-lower, upper))
            usual = (float(self.conjugate(slopes)) if isinstance(lam, cp.Variable) else 0) or 1.0
            roots = np.sqrt(self.softness[soft] / (2 * usual))
            value = usual * cp.quad_over_lin(cp.multiply(roots, u[soft]), lam)
        if (lower == -1).all() and (upper == 1).all():
            return Conjugate(value, [cp.norm_inf(u) <= lam])
        fixed = lower == upper
        floors, caps = np.isfinite([lower, upper]) & ~fixed
        bounds = [u[fixed] == lam * upper[fixed]] if fixed.any() else []
        bounds += [u[floors] >= lam * lower[floors]] if floors.any() else []
        bounds += [u[caps] <= lam * upper[caps]] if caps.any() else []
        return Conjugate(value, bounds)

    @property
    def homogeneous(self) -> bool:
        return not self.softness.any()

    def respond(self, u: Floats, v: Floats, sigma: Floats, lam: Any) -> Response:
        give = sigma * self.softness
        free = (u + sigma * v) / (lam + give)
        slopes = self.into_domain(free)
        inside = (slopes == free) & (self.lower < self.upper)
        share = inside * (lam / (lam + give))
        rates = np.where(inside, slopes * (give / (lam + give)), slopes)
        return Response(slopes, rates, sigma * share)

    def optimal_set(self, v: Floats, slopes: Floats) -> Kinks:
        near = AT_BOUND * np.nan_to_num(self.upper - self.lower, posinf=0.0)
        rises, falls = slopes >= self.upper - near, slopes <= self.lower + near
        edges = self.softness * slopes
        edges = np.where(rises, np.minimum(edges, v), np.where(falls, np.maximum(edges, v), v))
        lower, upper = np.where(falls, 0.0, -np.inf), np.where(rises, 0.0, np.inf)
        return Kinks.of(self.matrix, self.offset + edges, lower, upper)

    def zero_set(self) -> Kinks | None:
        if (self.lower > 0).any() or (self.upper < 0).any():
            return None
        lower, upper = np.where(self.lower < 0, -np.inf, 0.0), np.where(self.upper > 0, np.inf, 0.0)
        return replace(self, lower=lower, upper=upper, softness=np.zeros(len(self)))

    def gauge(self, u: Floats) -> float:
        if u[self.softness > 0].any():  # the slope of a square is 0 there, at any price
            return np.inf
        return float(np.maximum(ratio(u, self.upper), ratio(-u, -self.lower)).max())

    def into_domain(self, slopes: Floats) -> Floats:
        return np.minimum(np.maximum(slopes, self.lower), self.upper)

    @property
    def _can_hold(self) -> Mask:
        return self.makes_zeros

    def kinked(self, v: Floats, noise: Floats) -> Mask:
        return (np.abs(v) <= noise) & (self.softness == 0) & (self.lower < self.upper)
