"""The check of a solver's primal-dual pair, for problems with no closed-form dual."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from convexreg.arrays import Floats, Matrix


@dataclass(frozen=True)
class ConicPair:
    """A point x of min ½x'Px + c'x subject to b − Ax ∈ K, and its multipliers y.

    `cones` gives the sizes of K's parts in their order: zero, nonneg, soc, psd, exp, p3d and pnd.
    The problem is scaled to be of order 1. Only the dual side is checked here, which is all that
    a bound needs: the coefficients themselves are checked against the model.
    """

    P: Matrix | None
    c: Floats
    A: Matrix
    b: Floats
    cones: Any
    x: Floats
    y: Floats
    #: Whether a semidefinite block lists its upper triangle by columns, and not its lower.
    upper_triangle: bool = True
    #: Where an exponential cone y·exp(x/y) ≤ z has its x, y and z.
    exp_order: tuple[int, int, int] = (0, 1, 2)

    def check(self) -> tuple[float, float]:
        """How far the objective at x may lie above the optimum, and the relative residual."""
        x, y = self.x, self._into_dual_cone(self.y.copy())
        curvature = np.zeros_like(x) if self.P is None else self.P @ x
        stationarity = np.abs(curvature + self.c + self.A.T @ y)
        terms = 1 + np.abs(curvature) + np.abs(self.c) + abs(self.A).T @ np.abs(y)
        # What is left of stationarity could hide this much, at points of the size of x.
        gap = x @ curvature + self.c @ x + self.b @ y + stationarity @ np.abs(x)
        return float(gap), float((stationarity / terms).max(initial=0.0))

    def _into_dual_cone(self, y: Floats) -> Floats:
        """Move y to a nearby point of K's dual, in place."""
        cones, rest = self.cones, y[self.cones.zero :]

        def take(count: int) -> Floats:
            nonlocal rest
            block, rest = rest[:count], rest[count:]
            return block

        block = take(cones.nonneg)
        np.maximum(block, 0.0, out=block)
        if cones.soc:
            block, heads = take(sum(cones.soc)), np.cumsum([0, *cones.soc[:-1]])
            squares = block**2
            squares[heads] = 0.0
            block[heads] = np.maximum(block[heads], np.sqrt(np.add.reduceat(squares, heads)))
        for size in cones.psd:
            self._into_semidefinite(take(size * (size + 1) // 2), size)
        triples = take(3 * cones.exp).reshape(-1, 3)
        _into_dual_exponential(*(triples[:, place] for place in self.exp_order))
        powers = np.array(cones.p3d)
        _into_dual_power(
            take(3 * len(powers)).reshape(-1, 3), np.column_stack([powers, 1 - powers])
        )
        for each in cones.pnd:
            _into_dual_power(take(len(each) + 1)[None], np.array([each]))
        return y

    def _into_semidefinite(self, block: Floats, size: int) -> None:
        rows, columns = (np.tril_indices if self.upper_triangle else np.triu_indices)(size)
        matrix = np.zeros((size, size))
        matrix[rows, columns] = matrix[columns, rows] = block / np.where(rows == columns, 1, 2**0.5)
        block[rows == columns] -= min(np.linalg.eigvalsh(matrix)[0], 0.0)


def _into_dual_exponential(u: Floats, v: Floats, w: Floats) -> None:
    """−u·exp(v/u − 1) ≤ w with u ≤ 0, by raising v or w, whichever moves less."""
    np.minimum(u, 0.0, out=u)
    np.maximum(w, 0.0, out=w)
    with np.errstate(all="ignore"):
        raise_v = np.maximum(u + xlogy(u, w) - xlogy(u, -u) - v, 0.0)
        raise_w = np.nan_to_num(np.maximum(-u * np.exp(v / u - 1) - w, 0.0), nan=np.inf)
    by_v = (raise_v <= raise_w) | (u == 0)
    v += np.where(by_v, raise_v, 0.0)
    w += np.where(by_v, 0.0, raise_w)


def _into_dual_power(blocks: Floats, powers: Floats) -> None:
    """Π (uᵢ/αᵢ)^αᵢ ≥ |w| with u ≥ 0, by shrinking w. Each row is one cone."""
    np.maximum(blocks[:, :-1], 0.0, out=blocks[:, :-1])
    limits = np.prod((blocks[:, :-1] / powers) ** powers, axis=1)
    blocks[:, -1] = np.clip(blocks[:, -1], -limits, limits)
