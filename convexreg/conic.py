"""The check of a solver's primal-dual pair, for problems with no closed-form dual."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convexreg.arrays import Floats, Matrix


@dataclass(frozen=True)
class ConicPair:
    """A point x of min ½x'Px + c'x subject to b − Ax ∈ K, and its multipliers y.

    K starts with `equalities` zeros, then `inequalities` non-negative entries, then the
    second-order cones. Any other cone follows those. The problem is scaled to be of order 1.
    """

    P: Matrix | None
    c: Floats
    A: Matrix
    b: Floats
    equalities: int
    inequalities: int
    second_order: list[int]
    x: Floats
    y: Floats

    def check(self) -> tuple[float, float]:
        """How far the objective at x may lie above the optimum, and the relative residual."""
        x, y = self.x, self._into_cone(self.y)
        curvature = np.zeros_like(x) if self.P is None else self.P @ x
        pull, image = self.A.T @ y, self.A @ x
        stationarity = curvature + self.c + pull
        slack = self.b - image
        infeasibility = slack - self._into_cone(slack)
        infeasibility[: self.equalities] = slack[: self.equalities]
        # What is left of stationarity could hide this much, at points of the size of x.
        hidden = np.abs(stationarity) @ np.abs(x)
        gap = x @ curvature + self.c @ x + self.b @ y + hidden
        residual = max(
            _largest(stationarity) / max(1.0, _largest(curvature), _largest(self.c)),
            _largest(infeasibility / np.maximum(1.0, np.abs(self.b))) / max(1.0, _largest(x)),
        )
        return float(gap), residual

    def _into_cone(self, vector: Floats) -> Floats:
        """A nearby point of the non-negative and second-order cones, which are their own duals."""
        vector = vector.copy()
        start, end = self.equalities, self.equalities + self.inequalities
        vector[start:end] = np.maximum(vector[start:end], 0.0)
        if self.second_order:
            cones = vector[end : end + sum(self.second_order)]
            heads = np.cumsum([0, *self.second_order[:-1]])
            squares = cones**2
            squares[heads] = 0.0
            cones[heads] = np.maximum(cones[heads], np.sqrt(np.add.reduceat(squares, heads)))
        return vector


def _largest(vector: Floats) -> float:
    return float(np.abs(vector).max(initial=0.0))
