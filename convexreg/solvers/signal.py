"""Fused signal approximation (X is the identity), in linear time."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import brentq

from convexreg.arrays import Floats
from convexreg.jit import njit
from convexreg.model import Problem, Solution
from convexreg.solvers.base import Solver


class Signal(Solver):
    name = "signal"
    exact = reaches_zero = True

    def unsuited(self, problem: Problem) -> str | None:
        design, data, chain = problem.design, problem.design.data, problem.penalty.chain
        if chain is None or not problem.plain or problem.constraints:
            return "it needs a fused lasso with the squared loss and no constraints"
        if data is None or design.standardize or not design.is_identity:
            return "it needs X to be the identity, not standardized"
        if np.ptp(chain[0]) > 0 or (chain[0][0] > 0 and data.weights is not None):
            return "it takes no weights beside an ℓ1 term"
        return None

    def needs_search(self, problem: Problem) -> bool:
        return True

    def solve(self, problem: Problem, **options: Any) -> Solution:
        self.refuse_options(options)
        design, data, lam = problem.design, problem.design.data, problem.level
        assert data is not None
        assert problem.penalty.chain is not None
        l1, jump = problem.penalty.chain
        # Centred, since the sums in the recursion would round away a small signal on a large level.
        level = float(data.y.mean())
        beta = data.y - level
        if lam > 0:
            weights = np.ones(design.n) if data.weights is None else np.array(data.weights)
            beta = _denoise(beta, weights, lam * jump)
        # The ℓ1 term soft-thresholds the denoised signal, about the intercept.
        threshold = lam * l1[0]
        if not design.fit_intercept:
            beta += level
        elif l1[0] > 0:
            beta -= _huber_centre(beta, threshold)
        return Solution(beta - np.clip(beta, -threshold, threshold) if threshold else beta, lam)


def _huber_centre(values: Floats, threshold: float) -> float:
    """Where the residuals that thresholding leaves sum to 0; the median in the limit."""
    if threshold == 0 or np.ptp(values) == 0:
        return float(np.median(values))
    scratch = np.empty_like(values)

    def total(centre: float) -> float:
        np.subtract(values, centre, out=scratch)
        return np.clip(scratch, -threshold, threshold, out=scratch).sum()

    return brentq(total, values.min(), values.max(), xtol=1e-16 * np.ptp(values), maxiter=500)


@njit(cache=True, error_model="numpy")
def _denoise(y: Floats, weights: Floats, lam: float) -> Floats:
    """argmin ½ Σ wᵢ(yᵢ − βᵢ)² + λ Σ |βᵢ − βᵢ₋₁|, by Johnson's (2013) dynamic programme.

    The derivative of the least cost of the first i points, as a function of βᵢ, is piecewise
    linear and rising. Passing a jump clips it to ±λ, which drops knots at both ends and adds
    one at each. A knot holds the change there in the derivative's slope and offset.
    """
    n = len(y)
    knots = np.empty((2 * n + 1, 3))  # only the part that the deque visits is ever touched
    beta, ceilings = np.empty(n), np.empty(n)
    front, back, clipped = n, n - 1, 0.0
    for i in range(n):
        floor = -lam if i < n - 1 else 0.0
        slope, offset = weights[i], -weights[i] * y[i] - clipped
        while front <= back and slope * knots[front, 0] + offset < floor:
            slope, offset, front = slope + knots[front, 1], offset + knots[front, 2], front + 1
        beta[i] = (floor - offset) / slope
        front -= 1
        knots[front, 0], knots[front, 1], knots[front, 2] = beta[i], slope, offset + lam

        slope, offset = weights[i], -weights[i] * y[i] + clipped
        while back > front and slope * knots[back, 0] + offset > lam:
            slope, offset, back = slope - knots[back, 1], offset - knots[back, 2], back - 1
        ceilings[i] = (lam - offset) / slope
        back += 1
        knots[back, 0], knots[back, 1], knots[back, 2] = ceilings[i], -slope, lam - offset
        clipped = lam
    # So far beta holds each point's floor, and the last point's value.
    for i in range(n - 2, -1, -1):
        beta[i] = min(max(beta[i + 1], beta[i]), ceilings[i])
    return beta
