"""Strictly convex functions of single rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, xlogy

from convexreg import lazy_cvxpy as cp
from convexreg.arrays import Floats
from convexreg.atoms.base import Atom, Conjugate, Response
from convexreg.atoms.kinks import Kinks
from convexreg.atoms.profile import Profile, evaluate, pointer, proximal_points


@dataclass(frozen=True, eq=False)
class Curved(Atom):
    """Σ weightsᵢ·φ(vᵢ), with positive weights."""

    weights: Floats

    def optimal_set(self, v: Floats, slopes: Floats) -> Kinks:
        return Kinks.constraints(self.matrix, self.offset + v, True)


@dataclass(frozen=True, eq=False)
class Smooth(Curved):
    """Its curvature is moderate, so its multiplier is simply its gradient. For losses only."""

    @abstractmethod
    def derivatives(self, v: Floats) -> tuple[Floats, Any]:
        """φ′ and φ″."""

    def respond(self, u: Floats, v: Floats, sigma: Floats, lam: Any) -> Response:
        first, second = self.derivatives(v)
        slopes = self.weights * first
        return Response(slopes, slopes, lam * self.weights * second)


class Squares(Smooth):
    """φ(v) = ½v²."""

    def value(self, v: Floats) -> Floats:
        return (v * v) @ self.weights / 2

    def conjugate(self, slopes: Floats) -> Floats:
        return self.value(slopes / self.weights)

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        scaled = u if (self.weights == 1).all() else u / np.sqrt(self.weights)
        return Conjugate(cp.quad_over_lin(scaled, lam) / 2, [])

    def derivatives(self, v: Floats) -> tuple[Floats, Any]:
        return v, 1.0


class Softplus(Smooth):
    """φ(v) = ln(1 + eᵛ)."""

    def value(self, v: Floats) -> Floats:
        return np.logaddexp(0.0, v) @ self.weights

    def conjugate(self, slopes: Floats) -> Floats:
        shares = slopes / self.weights
        return (xlogy(shares, shares) + xlogy(1 - shares, 1 - shares)) @ self.weights

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        levels = lam * self.weights
        return Conjugate(cp.sum(cp.rel_entr(u, levels) + cp.rel_entr(levels - u, levels)), [])

    def derivatives(self, v: Floats) -> tuple[Floats, Any]:
        return expit(v), expit(v) * expit(-v)

    def into_domain(self, slopes: Floats) -> Floats:
        return np.clip(slopes, 0.0, self.weights)


class Exponentials(Smooth):
    """φ(v) = eᵛ."""

    def value(self, v: Floats) -> Floats:
        return self.derivatives(v)[0] @ self.weights

    def conjugate(self, slopes: Floats) -> Floats:
        return (xlogy(slopes, slopes / self.weights) - slopes).sum(axis=-1)

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        return Conjugate(cp.sum(cp.rel_entr(u, lam * self.weights) - u), [])

    def derivatives(self, v: Floats) -> tuple[Floats, Any]:
        means = np.exp(np.minimum(v, 230.0))  # 1e100, whose square is still finite
        return means, means

    def into_domain(self, slopes: Floats) -> Floats:
        return np.maximum(slopes, 0.0)


@dataclass(frozen=True, eq=False)
class Profiles(Curved):
    """φ(v) = profile(|v|), which is 0 at 0 and may bend sharply there."""

    profile: Profile
    constants: tuple[float, float]
    #: φ*, at slopes of at most `steepest`.
    unit_conjugate: Callable[[Floats], Floats]
    #: Σ levelsᵢ·φ*(uᵢ/levelsᵢ) for CVXPY, from u, the levels and the sizes of v.
    perspective: Callable[[Any, Any, Floats], Conjugate]
    steepest: float = np.inf

    def value(self, v: Floats) -> Floats:
        return self._terms(0, v).sum(axis=-1)

    def conjugate(self, slopes: Floats) -> Floats:
        return self.unit_conjugate(np.abs(slopes) / self.weights) @ self.weights

    def conjugate_expression(self, u: cp.Expression, lam: Any, sizes: Floats) -> Conjugate:
        return self.perspective(u, lam * self.weights, sizes)

    def respond(self, u: Floats, v: Floats, sigma: Floats, lam: Any) -> Response:
        target, levels, sigma = np.broadcast_arrays(v + u / sigma, lam * self.weights, sigma)
        flat = (each.flatten() for each in (np.abs(target), sigma, levels))
        sizes = proximal_points(pointer(self.profile), *flat, *self.constants).reshape(v.shape)
        # Each of the two formulas for the slope cancels where the other does not.
        moved = sigma * (np.abs(target) - sizes) / lam
        slopes = np.where(2 * sizes > np.abs(target), self._terms(1, sizes), moved)
        slopes *= np.sign(target)
        bend = lam * np.minimum(self._terms(2, sizes), 1e100)
        return Response(slopes, slopes * (sigma / (sigma + bend)), bend * (sigma / (sigma + bend)))

    def zero_set(self) -> Kinks:
        return Kinks.constraints(self.matrix, self.offset, True)

    def into_domain(self, slopes: Floats) -> Floats:
        return np.clip(slopes, -self.steepest * self.weights, self.steepest * self.weights)

    def _terms(self, order: int, v: Floats) -> Floats:
        rows = np.ascontiguousarray(np.atleast_2d(v))
        arguments = order, rows, np.ones(len(rows)), self.weights, *self.constants
        return evaluate(pointer(self.profile), *arguments).reshape(v.shape)
